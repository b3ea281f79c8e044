//! Cut: resolves the scan and the rounds, and plans the write tasks.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use bulkload_base::{
    compute::blocking,
    error::{At, Result},
};
use bulkload_connector::sink::{ServerRange, Times};
use bulkload_shuffle::{Run, Slice};
use bulkload_storage::{Location, document, document::Pack, names::attempt_name};
use futures::TryStreamExt;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    Context,
    baseline::Baseline,
    history,
    produce::Product,
    ranges,
    ranges::{Range, Weights},
    rejects::Rejected,
    round,
    round::Produced,
};
use crate::{
    ledger::{Past, Span},
    report::{RoundReport, SourceReport},
    version::Version,
};

/// How many random rows of a table verification reads back, besides each file's first and last.
const SAMPLED_ROWS: usize = 64;
/// Of a new table. By default that is one region for each of the workers' threads, of 64 MiB to 4 GiB.
const TASKS_PER_REGION: u64 = 4;
const MAX_REGIONS: u64 = 10_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cut {
    pub sources: Vec<SourceReport>,
    pub rejected: Rejected,
    /// By table: the rows that it has so far, which leaves out the groups that write finishes.
    pub mapped: Vec<u64>,
    #[serde(default)]
    pub rounds: Vec<RoundReport>,
    pub shuffled_bytes: u64,
    /// Of [`WriteTask`]s.
    pub write_tasks: Pack,
    pub write_pods: usize,
    pub destinations: Vec<Destination>,
    pub load_pods: usize,
    /// By table. The first release knew of none.
    #[serde(default)]
    pasts: Vec<Past>,
    #[serde(default)]
    baselines: Vec<Baseline>,
}

/// Neighbouring ranges of one table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteTask {
    pub table: usize,
    pub ranges: Vec<Range>,
    /// Where the last range ends. `None` is the end of the table.
    pub end: Option<Vec<u8>>,
    /// By lane, in source order.
    pub lanes: Vec<Vec<Slice>>,
    /// For each range.
    pub samples: usize,
    /// Its part of the last version, if that stands for the live table.
    #[serde(default)]
    pub states: Option<Vec<Slice>>,
}

/// A server, and the write tasks that may have files for it. It is one task of load, and one of verify.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Destination {
    pub server: String,
    pub write_tasks: Vec<usize>,
}

impl Cut {
    pub fn location(root: &Location) -> Location {
        root.child("cut.json")
    }

    pub fn past(&self, table: usize) -> &Past {
        static NONE: LazyLock<Past> = LazyLock::new(Past::default);
        self.pasts.get(table).unwrap_or(&NONE)
    }

    pub(super) fn baseline(&self, table: usize) -> Baseline {
        self.baselines.get(table).cloned().unwrap_or_default()
    }

    pub async fn read(root: &Location) -> Result<Self> {
        document::read(&Self::location(root)).await
    }
}

pub async fn run(context: &Arc<Context>) -> Result<Cut> {
    let server_ranges_of = async |table: usize| match context.tables[table].sink.clone().catalog() {
        Some(catalog) => {
            catalog
                .server_ranges(&context.plan.tables[table].table)
                .await
        }
        None => Ok(vec![ServerRange::default()]),
    };
    along(context, server_ranges_of).await
}

/// `server_ranges_of` gives a table's server ranges as they are when it is called.
pub async fn along(
    context: &Arc<Context>,
    server_ranges_of: impl AsyncFn(usize) -> Result<Vec<ServerRange>>,
) -> Result<Cut> {
    let (root, budget) = (&context.root, context.request.budget);
    if let Some(cut) = document::find(&Cut::location(root)).await? {
        return Ok(cut);
    }
    // All the indexes together grow with the square of the tasks, so they are read twice and never held.
    let count = context.tables.len();
    let (mut weights, mut mapped, mut shuffled_bytes) =
        (vec![Weights::default(); count], vec![0; count], 0);
    let mut spans = vec![None; count];
    let mut weigh = |manifest: &Product| {
        for (index, table) in manifest.tables.iter().enumerate() {
            mapped[index] += table.mapped;
            // The groups' rows are not made yet.
            let is_unknown = |(lane, run): (usize, &Option<Run>)| {
                run.is_some() && (lane > 0 || table.span.is_none())
            };
            let unknown = table
                .lanes
                .iter()
                .enumerate()
                .any(is_unknown)
                .then_some(Span::ALL);
            spans[index] = Span::union(spans[index], Span::union(table.span, unknown));
            for run in table.lanes.iter().flatten() {
                weights[index].add(run);
                shuffled_bytes += run.size();
            }
        }
    };
    let Produced {
        scan,
        manifests,
        rounds,
    } = round::produced(context, context.flow.rounds(), &mut weigh).await?;

    let mut restored = Vec::new();
    for (index, plan) in context.plan.tables.iter().enumerate() {
        let Some(version) = &plan.restores else {
            continue;
        };
        mapped[index] = version.mapped;
        for run in context
            .versions(index)
            .rows(version)
            .await
            .at(&plan.place)?
        {
            weights[index].add(&run);
            shuffled_bytes += run.size();
            restored.push((index, [Some(run)]));
        }
    }

    let (mut tasks, mut pasts, mut baselines) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (table, weights)) in context.tables.iter().zip(weights).enumerate() {
        let plan = &context.plan.tables[index];
        let size = budget.task_size(shuffled_bytes);
        create_if_asked(context, index, &weights, size)
            .await
            .at(&table.place)?;
        let has_own_times = table
            .layout
            .timeline()
            .is_some_and(|timeline| timeline.traits().times != Times::Run);
        let span = spans[index]
            .filter(|_| has_own_times)
            .unwrap_or(Span::at(plan.table.write_time.timestamp_micros()));
        let ledger = history::ledger_to_follow(context, index)
            .await
            .at(&table.place)?;
        let (baseline, version) = Baseline::choose(context, index, ledger.as_ref())
            .await
            .at(&table.place)?;
        baselines.push(baseline);
        pasts.push(
            history::past(context, index, ledger, span)
                .await
                .at(&table.place)?,
        );
        if plan.skip.is_some() {
            continue;
        }
        let mut server_ranges = server_ranges_of(index).await.at(&table.place)?;
        if let Some(catalog) = table.sink.clone().catalog() {
            server_ranges = catalog.coarsen(server_ranges, weights.bytes());
        }
        let first = tasks.len();
        tasks.extend(write_tasks(
            index,
            table.mapping.lanes(),
            &server_ranges,
            weights,
            size,
        ));
        for task in &mut tasks[first..] {
            let states = |version: &Version| {
                version
                    .parts
                    .iter()
                    .filter_map(|part| task.slice(&part.states))
                    .collect()
            };
            task.states = version.as_ref().map(states);
            restored
                .iter()
                .filter(|(table, _)| *table == index)
                .for_each(|(_, rows)| task.add_slices(rows));
        }
    }
    let mut fetched = round::products(root, &manifests);
    while let Some(manifest) = fetched.try_next().await? {
        tasks
            .iter_mut()
            .for_each(|task| task.add_slices(&manifest.tables[task.table].lanes));
    }
    tasks.retain(|task| {
        context.tables[task.table].comparison.is_some()
            || context.tables[task.table].layout.writes_empty_ranges()
            || task.lanes.iter().any(|slices| !slices.is_empty())
    });

    let destinations = destinations(&tasks, |table| context.plan.tables[table].target);
    let (folder, path) = (root.clone(), format!("write-tasks-{}", attempt_name()));
    let cut = Cut {
        sources: scan.sources,
        rejected: scan.rejected,
        mapped,
        rounds,
        shuffled_bytes,
        write_pods: budget.pods_for(tasks.len(), Some(shuffled_bytes)),
        write_tasks: blocking(move || Pack::write(&folder, path, tasks.iter())).await?,
        load_pods: destinations
            .len()
            .div_ceil(super::load::SERVERS_AT_ONCE)
            .clamp(1, budget.processes),
        destinations,
        pasts,
        baselines,
    };
    document::commit(&Cut::location(root), cut).await
}

/// Splits a new table by the keys that it is about to get.
async fn create_if_asked(
    context: &Context,
    table: usize,
    weights: &Weights,
    task_size: u64,
) -> Result<()> {
    let planned = &context.plan.tables[table].table;
    let catalog = context.tables[table].sink.clone().catalog();
    let Some(catalog) = catalog.filter(|_| planned.spec.create && context.plan.loads) else {
        return Ok(());
    };
    let size = (TASKS_PER_REGION * task_size).max(weights.bytes() / MAX_REGIONS);
    catalog
        .create(planned, &ranges::starts(weights.clone(), size))
        .await
}

/// A table's tasks, with no slices yet.
fn write_tasks(
    table: usize,
    lanes: usize,
    server_ranges: &[ServerRange],
    weights: Weights,
    size: u64,
) -> Vec<WriteTask> {
    let ranges = ranges::choose(server_ranges, weights, size);
    let samples =
        SAMPLED_ROWS.div_ceil(ranges.iter().filter(|range| range.bytes > 0).count().max(1));
    let groups = ranges::group(ranges, size);
    let ends = groups
        .iter()
        .skip(1)
        .map(|next| Some(next[0].start.clone()))
        .chain([None])
        .collect_vec();
    let task = |(ranges, end)| WriteTask {
        table,
        ranges,
        end,
        lanes: vec![Vec::new(); lanes],
        samples,
        states: None,
    };
    groups.into_iter().zip(ends).map(task).collect()
}

impl WriteTask {
    pub(super) fn range(&self) -> (&[u8], Option<&[u8]>) {
        (&self.ranges[0].start, self.end.as_deref())
    }

    /// Takes its part of one scan task's runs.
    fn add_slices(&mut self, runs: &[Option<Run>]) {
        for (lane, run) in runs.iter().enumerate() {
            let slice = run.as_ref().and_then(|run| self.slice(run));
            self.lanes[lane].extend(slice);
        }
    }

    fn slice(&self, run: &Run) -> Option<Slice> {
        let (start, end) = self.range();
        run.slice(start, end)
    }
}

fn destinations(tasks: &[WriteTask], target_of: impl Fn(usize) -> usize) -> Vec<Destination> {
    let mut by_server = BTreeMap::<_, Vec<usize>>::new();
    for (number, task) in tasks.iter().enumerate() {
        for server in task.ranges.iter().map(|range| &range.server).unique() {
            by_server
                .entry((target_of(task.table), server))
                .or_default()
                .push(number);
        }
    }
    by_server
        .into_iter()
        .map(|((_, server), write_tasks)| Destination {
            server: server.clone(),
            write_tasks,
        })
        .collect()
}
