//! Scan: reads a task's splits once, maps them for every table, and leaves one sorted run for each lane.

use std::sync::Arc;

use bulkload_base::error::{Reason, Result};
use bulkload_connector::source::Extent;
use bulkload_sql::Mapper;
use bulkload_storage::{Location, names::attempt_name};
use serde::{Deserialize, Serialize};

use super::{
    Context, Share,
    produce::Product,
    read::{Batch, Counts, Reader},
    rejects,
    rejects::{RejectLog, Rejected},
    share::Running,
    tasks::ScanTask,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScanManifest {
    /// Of the last split. `None` if its start was a guess and it failed, which the guess may be to blame for.
    pub extent: Option<Extent>,
    pub counts: Counts,
    pub rejected: Rejected,
    /// Where a guessed split's rejects wait for their true line numbers.
    pub unnumbered_rejects: Option<String>,
    #[serde(flatten)]
    pub product: Product,
}

pub async fn run(context: &Arc<Context>, share: &Share) -> Result<()> {
    let work = |context: &Context, task, running: &Running| match scan(context, &task, running) {
        Err(error)
            if is_guess(&task) && matches!(error.reason, Reason::BadInput | Reason::BadRecords) =>
        {
            Ok(ScanManifest::default())
        }
        other => other,
    };
    let tasks = (&context.plan.scan_tasks, manifest_path);
    share.compute(context, tasks, work).await
}

pub fn manifest_path(task: usize) -> String {
    format!("scan/{task}.json")
}

pub fn rejects_location(context: &Context, task: usize) -> Location {
    context
        .staging
        .rejects(&context.plan.execution.key)
        .child(format!("{task:06}.jsonl"))
}

fn is_guess(task: &ScanTask) -> bool {
    task.splits.iter().any(|split| split.guesses_start)
}

/// Blocks.
pub(super) fn scan(context: &Context, task: &ScanTask, running: &Running) -> Result<ScanManifest> {
    let number = running.number;
    let folder = format!("scan/{number}-{}", attempt_name());
    let unnumbered = is_guess(task).then(|| format!("{folder}/rejects.jsonl"));
    let log = unnumbered.as_ref().map_or_else(
        || rejects_location(context, number),
        |path| context.root.child(path),
    );
    let (limits, memory) = (
        &context.request.spec.bad_records,
        context.request.budget.task_memory,
    );
    let (name, pinned) = (
        &context.request.spec.sources[task.source].name,
        &context.plan.sources[task.source].pinned,
    );
    if number == 0 || !context.inputs[task.source].may_open_early(pinned) {
        running.await_core()?;
    }
    let demand = context.flow.demand(task.source, &pinned.schema);
    let input = (&*context.inputs[task.source], pinned);
    let mut reader = Reader::new(name, input, demand, RejectLog::new(Some(log)));
    let (mut mapper, mut extent) = (Mapper::new(&context.flow, memory), Extent::default());
    if number == 0 {
        mapper.push_constants()?;
    }
    for (split, number) in reader
        .fetched_ahead(&task.splits, 1)
        .zip(task.first_split..)
    {
        let map = |batch: &mut Batch<'_>| {
            running.await_core()?;
            batch.map(&mut mapper, task.source, number).map(|()| true)
        };
        match reader.read(&split?, rejects::most_allowed(limits), map)? {
            Some(whole) => extent = whole,
            None => break,
        }
    }
    running.await_core()?;
    let Reader { log, counts, .. } = reader;
    let rejected = log.finish()?;
    rejected.check(
        limits,
        None,
        Some(&context.staging.rejects(&context.plan.execution.key)),
    )?;

    let product = Product::store(
        context,
        mapper.finish()?,
        &folder,
        context.plan.scan_tasks.count(),
    )?;
    let unnumbered_rejects = unnumbered.filter(|_| rejected.count > 0);
    Ok(ScanManifest {
        extent: Some(extent),
        counts,
        rejected,
        unnumbered_rejects,
        product,
    })
}
