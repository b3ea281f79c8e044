//! What a task of the scan or of a round leaves: one sorted run for each lane that it has fed.

use bulkload_base::error::{At, Result};
use bulkload_connector::{
    record::records_in,
    sink::{Timeline, Times},
};
use bulkload_shuffle::{Blocks, Run, Sorted};
use bulkload_sql::Output;
use serde::{Deserialize, Serialize};

use super::Context;
use crate::ledger::Span;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Product {
    pub tables: Vec<TableProduct>,
    /// For later rounds: each lane's number, its run and how many records that has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<(usize, Run, u64)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TableProduct {
    pub mapped: u64,
    pub lanes: Vec<Option<Run>>,
    /// The write times in the first lane, where rows have their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub span: Option<Span>,
}

impl Product {
    /// Stores the runs in `folder`, for one of a stage's `tasks`. Blocks.
    pub fn store(context: &Context, output: Output, folder: &str, tasks: usize) -> Result<Self> {
        let (memory, mut product) = (context.request.budget.task_memory / 4, Self::default());
        let sorters = output
            .tables
            .iter()
            .flat_map(|table| &table.lanes)
            .chain(&output.inputs);
        let total = sorters.map(|sorter| sorter.size()).sum();
        for (lane, sorter) in output
            .inputs
            .into_iter()
            .enumerate()
            .filter(|(_, sorter)| sorter.size() > 0)
        {
            let marks = marks(tasks, sorter.size(), total);
            let (Sorted { blocks, size, .. }, mut records) = (sorter.finish(memory)?, 0);
            let blocks = blocks.inspect(|block| {
                records += block.as_ref().map_or(0, |it| records_in(it).count() as u64);
            });
            let path = format!("{folder}/input-{lane}.run");
            let run = context.runs.write(&path, size, blocks, marks, &|key| {
                context.flow.route_of(lane, key)
            })?;
            product.inputs.push((lane, run, records));
        }
        for (index, (output, table)) in output.tables.into_iter().zip(&context.tables).enumerate() {
            let mut own = TableProduct::default();
            if context.plan.tables[index].skip.is_some() {
                product.tables.push(own);
                continue;
            }
            let timeline = table
                .layout
                .timeline()
                .filter(|it| context.plan.loads && it.traits().times != Times::Run);
            for (lane, sorter) in output.lanes.into_iter().enumerate() {
                let (path, size) = (format!("{folder}/{index}-{lane}.run"), sorter.size());
                let write = || {
                    let timeline = timeline.as_deref().filter(|_| lane == 0);
                    let blocks = note_times(sorter.finish(memory)?.blocks, timeline, &mut own.span);
                    context
                        .runs
                        .write(&path, size, blocks, marks(tasks, size, total), &|key| {
                            table.layout.route_of(key)
                        })
                };
                let run = (size > 0).then(write).transpose().at(&table.place)?;
                own.lanes.push(run);
            }
            product.tables.push(TableProduct {
                mapped: output.mapped,
                ..own
            });
        }
        Ok(product)
    }
}

/// Widens `span` by the records' write times as they pass.
fn note_times(
    blocks: Blocks,
    timeline: Option<&dyn Timeline>,
    span: &mut Option<Span>,
) -> impl Iterator<Item = Result<bytes::Bytes>> {
    blocks.map(move |block| {
        let block = block?;
        if let Some(timeline) = timeline {
            for record in records_in(&block) {
                *span = Span::union(*span, Some(Span::at(timeline.change(&record)?.time)));
            }
        }
        Ok(block)
    })
}

/// The length of the index of a run with `size` of its task's `total` bytes. There will be about as many write tasks as
/// scan tasks, and with four marks for each, they read an eighth more than is their own.
pub fn marks(tasks: usize, size: u64, total: u64) -> u64 {
    (4 * tasks as u64 * size / total).max(256)
}
