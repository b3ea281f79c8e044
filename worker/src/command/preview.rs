//! `bulkload preview`: runs the SQL as a load would, and shows the rows as their table would hold them. It needs no
//! staging, and without the table's definition it shows the SELECT's own values.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use arrow::{array::ArrayRef, record_batch::RecordBatch};
use bulkload_base::{
    compute::blocking,
    error::{At, Error, Result},
};
use bulkload_connector::{
    record::{RecordBuffer, Records},
    sink::{BadValue, Layout, TypeMeaning},
};
use bulkload_engine::{
    stage::{
        BoundTable, Request,
        checks::{Described, Sources},
        plan, rejects,
        rejects::Rejected,
    },
    staging::Execution,
};
use bulkload_shuffle::{Merge, Sorter};
use bulkload_sql::{Dataflow, Encoder, Mapper, Mapping};
use chrono::Utc;
use indicatif::HumanCount;
use itertools::Itertools;

use super::rows;

/// A preview of terabytes must still be quick, so it reads only this much of a source, or `--limit` if that is more.
const MAX_RECORDS: u64 = 1_000_000;

pub async fn preview(request: Request, limit: u64, json: bool) -> Result<String> {
    let execution = Execution::after(None, request.slot, Utc::now());
    let sources = Sources::pin(&request, execution.started, false)
        .await
        .map_err(plan::fail_fast)?;
    let shown = |table| {
        Arc::new(Shown {
            table,
            json,
            is_full: false.into(),
        })
    };
    let mut queries = Vec::new();
    match Described::new(&request, &execution, None).await {
        Ok(described) => {
            let mut plans = sources.table_plans(&request, &described)?;
            for table in BoundTable::all(&request, &sources.catalog, &mut plans, &described.sinks)
                .await?
                .0
            {
                queries.push((
                    table.mapping.query,
                    shown(Some((table.mapping.encoder, table.layout))),
                ));
            }
        }
        Err(cause) => {
            for (_, table, place) in request.tables() {
                let select = sources.select(table, |_| true).at(&place)?;
                let compiled = sources
                    .catalog
                    .compile(&[(&select, TypeMeaning::Plain)])
                    .await;
                let compiled = compiled.map_err(|(_, error)| error.at("select").at(&place))?;
                queries.extend(compiled.into_iter().map(|query| (query, shown(None))));
                eprintln!(
                    "note: the rows of {} are not checked against the table: {cause}",
                    table.name
                );
            }
        }
    }
    let mut tables = Vec::new();
    for ((_, table, place), (query, shown)) in request.tables().zip(queries) {
        tables.push((
            Mapping::new(&table.name, query, shown.clone())
                .at("select")
                .at(place)?,
            shown,
        ));
    }
    blocking(move || {
        let mut text = String::new();
        for ((mapping, _), rows) in tables
            .iter()
            .zip(first_rows(&request, &sources, &tables, limit)?)
        {
            text += &if json {
                as_json(mapping, &rows)
            } else {
                as_table(mapping, &rows)?
            };
        }
        Ok(text)
    })
    .await
}

/// Each table's rows in source order, as [`Shown`] encodes them.
fn first_rows(
    request: &Request,
    sources: &Sources,
    tables: &[(Mapping, Arc<Shown>)],
    limit: u64,
) -> Result<Vec<Vec<String>>> {
    let (limits, memory) = (&request.spec.bad_records, request.budget.task_memory);
    let mappings = tables.iter().map(|(mapping, _)| mapping);
    let relations = &sources.catalog.relations;
    let flow = Dataflow::new(mappings.clone(), relations.len())?;
    let (mut numbers, mut rejected, mut read) = (0.., Rejected::default(), Some(0));
    let mut mapper = Mapper::new(&flow, memory);
    mapper.push_constants()?;
    for (source, relation) in relations
        .iter()
        .enumerate()
        .filter(|(source, _)| flow.reads(*source))
    {
        let demand = flow.demand(source, &relation.schema);
        let splits = tokio::runtime::Handle::current().block_on(sources.splits(
            source,
            &demand,
            u64::MAX,
        ))?;
        let mut reader = sources.reader(source, demand);
        let is_satisfied = |mapper: &Mapper| {
            let satisfied = tables
                .iter()
                .enumerate()
                .map(|(index, (mapping, encoder))| {
                    let is_full = mapping.query.streams() && mapper.mapped(index) >= limit;
                    encoder.is_full.fetch_or(is_full, Relaxed)
                        || is_full
                        || !mapping.query.reads(source)
                });
            satisfied.fold(true, |all, this| all & this)
        };
        let most = rejects::most_allowed(limits);
        for (split, number) in splits.iter().zip(&mut numbers) {
            let whole = reader.read(split, most, |batch| {
                batch.map(&mut mapper, source, number)?;
                Ok(!is_satisfied(&mapper) && batch.read < MAX_RECORDS.max(limit))
            })?;
            if whole.is_none() {
                if !is_satisfied(&mapper) && reader.log.count() <= most {
                    let count = HumanCount(reader.counts.read);
                    eprintln!(
                        "note: rows and totals cover only the first {count} records of {}",
                        relation.name
                    );
                }
                read = None;
                break;
            }
        }
        read = read.map(|read| read + reader.counts.read);
        rejected.add(reader.log.finish()?);
    }
    rejected.check(limits, read, None)?;
    rejected
        .first
        .iter()
        .for_each(|record| eprintln!("note: left out {record}"));
    (0..flow.nodes.len()).try_for_each(|node| mapper.complete(node))?;
    mappings
        .zip(mapper.finish()?.tables)
        .map(|(mapping, output)| finish(mapping, output.lanes, limit, memory).at(&mapping.name))
        .collect()
}

fn finish(
    mapping: &Mapping,
    mut lanes: Vec<Sorter>,
    limit: u64,
    memory: usize,
) -> Result<Vec<String>> {
    let mut groups = Sorter::default();
    for (sorter, lane) in lanes.drain(1..).zip(1..) {
        mapping.finish_groups(
            lane,
            &mut Merge::new(vec![sorter.finish(memory)?.blocks], &[], memory)?.until(None),
            memory / 2,
            &mut |records| {
                groups.add(records);
                Ok(())
            },
        )?;
    }
    let streams = lanes
        .into_iter()
        .chain([groups])
        .map(|sorter| sorter.finish(memory).map(|sorted| sorted.blocks))
        .try_collect()?;
    let (mut merge, mut rows) = (Merge::new(streams, &[], memory)?, Vec::new());
    let mut records = merge.until(None);
    while (rows.len() as u64) < limit
        && let Some(record) = records.next()?
    {
        rows.push(String::from_utf8_lossy(record.value).into_owned());
    }
    Ok(rows)
}

fn as_json(mapping: &Mapping, rows: &[String]) -> String {
    let name = serde_json::Value::from(mapping.name.as_str());
    rows.iter()
        .map(|row| format!("{{\"table\":{name},\"row\":{row}}}\n"))
        .collect()
}

fn as_table(mapping: &Mapping, rows: &[String]) -> Result<String> {
    let cells: Vec<_> = rows
        .iter()
        .map(|row| serde_json::from_str(row))
        .try_collect()
        .map_err(Error::internal)?;
    Ok(format!(
        "{}\n{}\n",
        mapping.name,
        rows::table(&mapping.query.schema, &cells)?
    ))
}

/// Encodes a row as a JSON object, or as a JSON array of a table's cells. Every row has the same key, so that they stay
/// in source order.
struct Shown {
    /// What a load would encode the rows with.
    table: Option<(Arc<dyn Encoder>, Arc<dyn Layout>)>,
    json: bool,
    is_full: AtomicBool,
}

impl Encoder for Shown {
    fn route_columns(&self) -> Vec<usize> {
        self.table
            .iter()
            .flat_map(|(encoder, _)| encoder.route_columns())
            .collect()
    }

    fn routes(&self, columns: &[ArrayRef], emit: &mut dyn FnMut(&[u8])) -> Result<(), BadValue> {
        self.table
            .iter()
            .try_for_each(|(encoder, _)| encoder.routes(columns, emit))
    }

    fn route_of<'key>(&self, key: &'key [u8]) -> &'key [u8] {
        self.table
            .as_ref()
            .map_or(&[], |(encoder, _)| encoder.route_of(key))
    }

    fn encode(
        &self,
        rows: &RecordBatch,
        ordinals: &[u64],
        records: &mut RecordBuffer,
    ) -> Result<(), BadValue> {
        if let Some((encoder, _)) = &self.table {
            encoder.encode(rows, ordinals, &mut RecordBuffer::default())?;
        }
        if self.is_full.load(Relaxed) {
            return Ok(());
        }
        let stored = self
            .table
            .as_ref()
            .map_or(Ok(rows.clone()), |(_, layout)| layout.as_stored(rows))?;
        let mut ordinals = ordinals.iter();
        let mut push = |row: &str| {
            records.push(
                &[],
                *ordinals.next().expect("each row has one"),
                row.as_bytes(),
            )
        };
        match self.json {
            true => rows::json(&stored, &mut push),
            false => rows::cells(&stored, &mut |cells| {
                push(&serde_json::json!(cells).to_string())
            }),
        }
    }
}
