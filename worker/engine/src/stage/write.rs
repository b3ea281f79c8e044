//! Write: merges a task's slices of the runs, finishes its groups, and streams each range into store files.

use std::sync::Arc;

use bulkload_base::error::{At, Error, Reason, Result};
use bulkload_connector::{
    record::Records,
    sink::{LiveScan, Output, StoreFile, Times},
};
use bulkload_shuffle::{Blocks, Merge, Slice, Sorter};
use bulkload_storage::{
    Location, document,
    names::{attempt_name, path_segment},
};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{
    Context, FETCHES, Share,
    cut::{Cut, WriteTask},
    share::Running,
};
use crate::{
    compare::{Comparison, Difference, Sends, Tally, Walk, live_states},
    ledger::{Changes, Reconciler, RowDigest},
    order::Unpacked,
    version::{Part, RowKeeper, StateKeeper},
};

/// For each run of a version.
const MARKS: u64 = 32;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WriteManifest {
    pub table: usize,
    /// The rows of the aggregates that this task finished.
    pub mapped: u64,
    pub written: u64,
    pub merged: u64,
    pub expired: u64,
    #[serde(rename = "replaced")]
    pub tally: Tally,
    #[serde(default)]
    pub differences: Vec<Difference>,
    /// Of the table's new version.
    #[serde(default)]
    pub part: Option<Part>,
    /// Whether it read the live table, because its part of the last version was damaged.
    #[serde(default)]
    pub met_damage: bool,
    /// See [`super::checkpoint::TableBooks::changes`].
    #[serde(default)]
    pub changes: Option<Changes>,
    /// Its part of the digest of the rows.
    #[serde(default)]
    pub digest: u64,
    /// Each with the server of its server range.
    pub files: Vec<(String, StoreFile)>,
}

pub async fn run(context: &Arc<Context>, share: &Share, cut: Arc<Cut>) -> Result<()> {
    let tasks = cut.write_tasks.clone();
    let work = move |context: &Context, mut task: WriteTask, running: &Running| {
        running.await_core()?;
        let manifest = match write(context, &cut, running.number, &task) {
            Err(error)
                if error.reason == Reason::CorruptStaging && task.states.take().is_some() =>
            {
                write(context, &cut, running.number, &task).map(|manifest| WriteManifest {
                    met_damage: true,
                    ..manifest
                })
            }
            written => written,
        };
        let manifest = manifest.at(&context.tables[task.table].place)?;
        for slice in task.lanes.iter().flatten() {
            context.runs.release(slice, task.range());
        }
        let rows = manifest.written + manifest.merged;
        tracing::info!(task = running.number, rows, "wrote");
        Ok(manifest)
    };
    share.compute(context, (&tasks, manifest_path), work).await
}

fn manifest_path(task: usize) -> String {
    format!("write/{task}.json")
}

pub(super) fn manifests(
    root: &Location,
    tasks: impl IntoIterator<Item = usize>,
) -> stream::BoxStream<'_, Result<WriteManifest>> {
    let read = move |task| async move { document::read(&root.child(manifest_path(task))).await };
    Box::pin(
        stream::iter(Vec::from_iter(tasks))
            .map(read)
            .buffered(FETCHES),
    )
}

/// Where `--no-load` leaves a table's files. They can share a folder, since no task of such a run is repeated.
pub fn unloaded_folder(context: &Context, table: usize) -> String {
    let target = &context.request.spec.targets[context.plan.tables[table].target];
    format!(
        "tables/{}/{}",
        path_segment(&target.name),
        context.tables[table].layout.folder()
    )
}

/// Starts comparing with the last version's states, or else with the live table's.
fn walk<'a>(
    context: &'a Context,
    cut: &Cut,
    task: &'a WriteTask,
    comparison: Comparison,
) -> Result<Walk<'a>> {
    let (table, (start, _)) = (&context.tables[task.table], task.range());
    let (catalog, resolver) = (
        table.sink.clone().catalog(),
        table.layout.resolver(comparison.detail),
    );
    let (catalog, resolver) = catalog
        .zip(resolver)
        .ok_or_else(|| Error::internal("its rows can't be compared"))?;
    let baseline = match &task.states {
        Some(slices) => Blocks::new(
            Vec::from_iter(slices.iter().map(|slice| context.kept.read(slice)))
                .into_iter()
                .flatten(),
        ),
        None => {
            let only = comparison
                .is_partial
                .then(|| table.mapping.query.schema.clone());
            let scan = LiveScan {
                start: start.to_vec(),
                end: task.end.clone(),
                detail: comparison.detail,
                only,
            };
            live_states(catalog.live_rows(&context.plan.tables[task.table].table, scan)?)
        }
    };
    let may_expire = task.states.is_none() && cut.baseline(task.table).may_expire;
    Walk::new((comparison, may_expire), resolver, baseline, task.range())
}

fn write(context: &Context, cut: &Cut, number: usize, task: &WriteTask) -> Result<WriteManifest> {
    let (plan, past, tasks) = (
        &context.plan.tables[task.table],
        cut.past(task.table),
        cut.write_tasks.count(),
    );
    let runs = if plan.restores.is_some() {
        &context.kept
    } else {
        &context.runs
    };
    let (table, memory) = (
        &context.tables[task.table],
        context.request.budget.task_memory,
    );
    let (start, end) = task.range();
    let open = |slices: &[Slice]| {
        slices
            .iter()
            .map(|slice| runs.read(slice))
            .collect::<Vec<Blocks>>()
    };
    let mut manifest = WriteManifest {
        table: task.table,
        ..WriteManifest::default()
    };

    // Only a row's route follows from its group. The rest of its key may be a total, so the rows are sorted again.
    let mut finished = Sorter::default();
    for (lane, slices) in task.lanes.iter().enumerate().skip(1) {
        let mut groups = Merge::new(open(slices), start, memory / 2)?;
        manifest.mapped += table.mapping.finish_groups(
            lane,
            &mut groups.until(end),
            memory / 2,
            &mut |records| {
                finished.add(records);
                if finished.memory() > memory / 4 {
                    finished.spill()
                } else {
                    Ok(())
                }
            },
        )?;
    }
    let mut streams = open(&task.lanes[0]);
    if finished.size() > 0 {
        streams.push(finished.finish(memory / 4)?.blocks);
    }

    let folder = match context.plan.loads {
        true => format!(
            "write/{number}-{}/{}",
            attempt_name(),
            table.layout.folder()
        ),
        false => unloaded_folder(context, task.table),
    };
    let mut merge = Merge::new(streams, start, memory / 4 * 3)?;
    let mut walk = table
        .comparison
        .map(|comparison| walk(context, cut, task, comparison))
        .transpose()?;
    let is_first = table.writes_version() && cut.baseline(task.table).is_first;
    let is_base = is_first && walk.as_ref().is_some_and(Walk::has_no_baseline);
    let mut kept_rows = None;
    if let Some(walk) = walk
        .as_mut()
        .filter(|_| context.plan.loads && table.writes_version())
    {
        let bytes: u64 = task.lanes.iter().flatten().map(Slice::size).sum();
        let path = context.versions(task.table).path(
            &context.plan.execution.key,
            &format!("{number}-{}", attempt_name()),
        );
        let writer = |kind: &str| {
            context
                .kept
                .writer(&format!("{path}.{kind}"), bytes / MARKS)
        };
        kept_rows = Some(writer("rows")?);
        walk.keeper = Some(StateKeeper::new(
            writer("states")?,
            &*table.layout,
            start,
            tasks.div_ceil(context.tables.len()),
        ));
    }
    let timeline = table.layout.timeline().filter(|timeline| {
        let traits = timeline.traits();
        // A sync is later than all its past.
        context.plan.loads
            && !plan.table.is_forward()
            && (traits.times != Times::Run || traits.may_delete || !past.is_empty())
    });
    let mut reconciler = timeline
        .map(|timeline| Reconciler::new(timeline, past, &context.root, tasks))
        .transpose()?;
    let mut digest = context.plan.digests_rows.then(RowDigest::default);
    for (index, range) in task.ranges.iter().enumerate() {
        let end = task
            .ranges
            .get(index + 1)
            .map(|next| next.start.as_slice())
            .or(end);
        let mut merged = merge.until(end);
        if merged.is_empty()? && walk.is_none() && !table.layout.writes_empty_ranges() {
            continue;
        }
        let mut records: Box<dyn Records> = Box::new(merged);
        if let Some(writer) = &mut kept_rows {
            records = Box::new(RowKeeper {
                writer,
                layout: &*table.layout,
                records,
            });
        }
        if table.packs_order {
            records = Box::new(Unpacked::new(&*table.layout, records));
        }
        if let Some(digest) = &mut digest {
            records = Box::new(digest.over(&*table.layout, records));
        }
        if let Some(reconciler) = &mut reconciler {
            records = Box::new(reconciler.over(records));
        }
        if let Some(walk) = &mut walk {
            records = Box::new(walk.over(records, end));
        }
        if table
            .comparison
            .is_some_and(|comparison| comparison.sends == Sends::Nothing)
        {
            records.next()?;
            continue;
        }
        let output = Output {
            root: &context.root,
            folder: &folder,
            number: range.number,
            samples: task.samples,
            is_base: is_base && range.is_whole,
        };
        let written = table.layout.write(&mut *records, &output)?;
        manifest.expired += written.expired;
        manifest.written += written.rows;
        manifest.merged += written.merged;
        manifest.files.extend(
            written
                .files
                .into_iter()
                .map(|file| (range.server.clone(), file)),
        );
    }
    if let Some(mut walk) = walk {
        if let Some((rows, keeper)) = kept_rows.zip(walk.keeper.take()) {
            manifest.part = Some(keeper.finish(rows, end)?);
        }
        (manifest.tally, manifest.differences) =
            (walk.tally, std::mem::take(&mut walk.differences));
        let books = walk.finish()?;
        (manifest.written, manifest.merged) = (books.rows, books.merged);
    }
    manifest.digest = digest.map_or(0, |digest| digest.sum);
    if let Some(reconciler) = reconciler {
        manifest.merged += reconciler.dropped;
        manifest.changes =
            Some(reconciler.finish(&context.root, &format!("write/{number}-{}", attempt_name()))?);
    }
    Ok(manifest)
}
