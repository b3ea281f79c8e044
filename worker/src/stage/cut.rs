//! Cut: checks that the scan read every record once, applies the bad-record budget, and plans the write tasks.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    Context, FETCHES, blocking,
    plan::ScanTask,
    ranges::{self, Range},
    rejects::{self, Rejected},
    scan::{self, ScanManifest},
};
use crate::{
    error::{At, Error, Reason, Result},
    report::SourceReport,
    shuffle::{Run, Slice},
    source::Piece,
    staging::{self, Shelf, attempt_name},
    storage::Location,
};

/// How many random rows of a table verification reads back, besides each file's first and last.
const SAMPLED_ROWS: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cut {
    pub sources: Vec<SourceReport>,
    pub rejected: Rejected,
    /// By table: the rows that scan gave it, which leaves out those of aggregates.
    pub mapped: Vec<u64>,
    pub shuffled_bytes: u64,
    /// Of [`WriteTask`]s.
    pub write_tasks: Shelf,
    pub write_pods: usize,
    pub destinations: Vec<Destination>,
    pub load_pods: usize,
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

    pub async fn read(root: &Location) -> Result<Self> {
        staging::read(&Self::location(root)).await
    }
}

pub async fn run(context: &Arc<Context>) -> Result<Cut> {
    let (root, budget) = (&context.root, context.request.budget);
    if let Some(cut) = staging::find(&Cut::location(root)).await? {
        return Ok(cut);
    }
    let (manifests, sources, rejected) = settle_scan(context).await?;
    check_books(context, &sources, &rejected)?;

    let lanes = |table: usize| manifests.iter().map(move |manifest| manifest.tables[table].lanes.as_slice());
    let shuffled_bytes = (0..context.tables.len()).flat_map(lanes).flatten().flatten().map(Run::size).sum();
    let mut tasks = Vec::new();
    for (index, (table, plan)) in context.tables.iter().zip(&context.plan.tables).enumerate() {
        let shards = table.store.shards(&plan.table).await.at(&table.place)?;
        tasks.extend(write_tasks(index, &shards, &lanes(index).collect_vec(), budget.task_size(shuffled_bytes)));
    }
    let destinations = destinations(&tasks, |table| context.plan.tables[table].target);
    let mapped = |table: usize| manifests.iter().map(|manifest| manifest.tables[table].mapped).sum();
    let (folder, path) = (root.clone(), format!("write-tasks-{}", attempt_name()));
    let cut = Cut {
        sources,
        rejected,
        mapped: (0..context.tables.len()).map(mapped).collect(),
        shuffled_bytes,
        write_pods: budget.pods_for(tasks.len()),
        write_tasks: blocking(move || Shelf::write(&folder, path, tasks.iter())).await?,
        load_pods: destinations.len().div_ceil(super::deliver::SERVERS_AT_ONCE).clamp(1, budget.processes),
        destinations,
    };
    staging::commit(&Cut::location(root), cut).await
}

/// Collects the scan's manifests. A piece whose start was guessed counts only if the piece before it ended there.
async fn settle_scan(context: &Arc<Context>) -> Result<(Vec<ScanManifest>, Vec<SourceReport>, Rejected)> {
    let (root, tasks) = (&context.root, &context.plan.scan_tasks);
    let sources = context.request.spec.sources.iter().zip(&context.plan.sources).map(|(source, plan)| {
        let read = plan.lookup_rows.filter(|_| !plan.scanned).unwrap_or(0);
        let (name, objects, bytes) = (source.name.clone(), plan.objects, plan.bytes);
        SourceReport { name, objects, bytes, read, accepted: read, rejected: 0 }
    });
    let (mut sources, mut manifests, mut rejected) = (sources.collect_vec(), Vec::new(), Rejected::default());
    let fetch = |number| async move {
        let manifest: ScanManifest = staging::read(&scan::manifest_location(root, number)).await?;
        Ok::<_, Error>((number, tasks.get::<ScanTask>(root, number).await?, manifest))
    };
    let mut fetched = stream::iter(0..tasks.count()).map(fetch).buffered(FETCHES);
    let (mut end, mut lines_before) = (0, 0);
    while let Some((number, mut task, mut manifest)) = fetched.try_next().await? {
        let (source, shared) = (task.source, context.clone());
        match task.pieces.last_mut() {
            Some(piece @ Piece { guess_start: true, .. }) if manifest.extent.is_none_or(|found| found.start != end) => {
                (piece.guess_start, piece.start, piece.lines_before) = (false, end, lines_before);
                manifest = blocking(move || scan::scan(&shared, number, &task, &|| false)).await?;
            }
            Some(Piece { guess_start: true, .. }) => {
                if let Some(path) = &manifest.unnumbered_rejects {
                    let (from, to) = (root.child(path), scan::rejects_location(context, number));
                    manifest.rejected = blocking(move || rejects::renumber(&from, to, lines_before)).await?;
                }
            }
            _ => lines_before = 0,
        }
        let extent = manifest.extent.ok_or_else(|| Error::internal(format!("scan task {number} has no extent")))?;
        (end, lines_before) = (extent.end, lines_before + extent.lines);
        sources[source].read += manifest.counts.read;
        sources[source].accepted += manifest.counts.accepted;
        sources[source].rejected += manifest.rejected.count;
        rejected.add(std::mem::take(&mut manifest.rejected));
        manifests.push(manifest);
    }
    Ok((manifests, sources, rejected))
}

fn check_books(context: &Context, sources: &[SourceReport], rejected: &Rejected) -> Result<()> {
    let (spec, plans) = (&context.request.spec, &context.plan.sources);
    let scanned = sources.iter().zip(plans).filter(|(_, plan)| plan.scanned).map(|(source, _)| source.read).sum();
    rejected.check(&spec.bad_records, Some(scanned), Some(&context.staging.rejects(&context.plan.execution.key)))?;
    for (index, SourceReport { read, accepted, rejected, .. }) in sources.iter().enumerate() {
        let place = context.request.source_place(index);
        if *read != accepted + rejected {
            let cause = format!("the books do not balance: {read} read, {accepted} accepted, {rejected} rejected");
            return Err(Error::internal(cause).at(place));
        }
        let least = spec.sources[index].min_records.unwrap_or(1);
        if *read < least && (plans[index].scanned || plans[index].lookup_rows.is_some()) {
            let cause = format!("it has {read} records, and `minRecords` asks for {least}");
            return Err(Error::new(Reason::MissingInput, cause).at(place));
        }
    }
    Ok(())
}

/// `scanned` has each scan task's runs of this table, by lane.
pub fn write_tasks(
    table: usize,
    shards: &[crate::target::Shard],
    scanned: &[&[Option<Run>]],
    size: u64,
) -> Vec<WriteTask> {
    let ranges = ranges::choose(shards, scanned.iter().copied().flatten().flatten(), size);
    let samples = SAMPLED_ROWS.div_ceil(ranges.iter().filter(|range| range.bytes > 0).count().max(1));
    let groups = ranges::group(ranges, size);
    let ends = groups.iter().skip(1).map(|next| Some(next[0].start.clone())).chain([None]).collect_vec();
    let task = |(ranges, end): (Vec<Range>, Option<Vec<u8>>)| {
        let slices = |lane: usize| {
            let runs = scanned.iter().filter_map(|lanes| lanes[lane].as_ref());
            runs.filter_map(|run| run.slice(&ranges[0].start, end.as_deref())).collect()
        };
        let lanes = (0..scanned.first().map_or(0, |lanes| lanes.len())).map(slices).collect();
        WriteTask { table, ranges, end, lanes, samples }
    };
    groups.into_iter().zip(ends).map(task).filter(|task| task.lanes.iter().any(|slices| !slices.is_empty())).collect()
}

fn destinations(tasks: &[WriteTask], target_of: impl Fn(usize) -> usize) -> Vec<Destination> {
    let mut by_server = BTreeMap::<_, Vec<usize>>::new();
    for (number, task) in tasks.iter().enumerate() {
        for server in task.ranges.iter().map(|range| &range.server).unique() {
            by_server.entry((target_of(task.table), server)).or_default().push(number);
        }
    }
    by_server
        .into_iter()
        .map(|((_, server), write_tasks)| Destination { server: server.clone(), write_tasks })
        .collect()
}
