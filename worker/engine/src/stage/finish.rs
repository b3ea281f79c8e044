//! Clean: keeps the run's report as the receipt, and removes what the run staged.

use bulkload_base::error::Result;
use bulkload_crds::{Mode, protocol::FAILURE_SUFFIX};
use bulkload_storage::{Location, document};
use futures::{TryStreamExt, future::try_join_all};
use itertools::Itertools;

use super::{
    BoundTable, Context,
    admission::Admission,
    cut::Cut,
    history,
    leftovers::{self, Lease, remove},
    summary, write,
};
use crate::{
    ledger::Ledger,
    report::{Outcome, Report},
    staging::Staging,
    version::{Summary, Version},
};

/// Fails unless every load and every verification has been committed.
pub(super) async fn clean(context: &Context, cut: &Cut) -> Result<Report> {
    let mut report = summary::loaded(context, cut).await?;
    let key = &context.plan.execution.key;
    let admission: Admission = document::read(&Admission::location(&context.root)).await?;
    commit_versions(context, cut).await?;
    let outrun = report
        .tables
        .iter()
        .positions(|table| table.verified.superseded > 0);
    let outrun = outrun
        .map(|table| &cut.past(table).table.name)
        .collect_vec();
    history::finish(context, &admission.ledgers, &outrun).await?;
    for (index, (table, plan)) in context.tables.iter().zip(&context.plan.tables).enumerate() {
        if table.spec.mode == Mode::Sync && plan.skip.is_none() {
            let ledger = Ledger::read(&context.staging, &cut.past(index).table).await?;
            report.tables[index].versions =
                context.versions(index).prune(&ledger, &table.spec).await?;
        }
    }
    leftovers::remove_others(context, false).await?;
    context.request.remove_copies(Some(key)).await?;
    let receipt = document::commit(&context.staging.receipt(key), report).await?;
    remove(&context.staging, key).await?;
    Ok(receipt)
}

async fn commit_versions(context: &Context, cut: &Cut) -> Result<()> {
    if !context.tables.iter().any(BoundTable::writes_version) {
        return Ok(());
    }
    let execution = &context.plan.execution;
    let checkpoint = context.checkpoint().await?;
    let manifests = write::manifests(&context.root, 0..cut.write_tasks.count());
    let parts = manifests.map_ok(|manifest| manifest.part.map(|part| (manifest.table, part)));
    let parts: Vec<_> = parts.try_collect().await?;
    for (table, parts) in parts.into_iter().flatten().into_group_map() {
        let versions = context.versions(table);
        // A repair that restores the current version makes no other.
        let ledger = Ledger::read(&context.staging, &cut.past(table).table).await?;
        let own = ledger.entries.iter().find(|it| it.key == execution.key);
        if own.is_some_and(|entry| entry.version.as_ref() != Some(&execution.key)) {
            versions.remove(&execution.key).await?;
            continue;
        }
        let (bound, planned) = (&context.tables[table], &context.plan.tables[table].table);
        let summary = Summary {
            key: execution.key.clone(),
            name: planned.write_time,
            slot: execution.slot,
            mapped: checkpoint.tables[table].mapped,
            content: checkpoint.tables[table].content,
            columns: bound.mapping.query.schema.clone(),
            nulls: planned.spec.nulls,
            format: bound.layout.format(),
        };
        versions.commit(Version { summary, parts }).await?;
    }
    Ok(())
}

/// Ends a run that only compares. A pod's leaves a receipt, and the rows that differ beside the bad records.
pub(super) async fn compared(context: &Context, cut: &Cut) -> Result<Report> {
    let mut report = summary::written(context, cut).await?;
    let execution = &context.plan.execution;
    for table in report
        .tables
        .iter_mut()
        .filter(|table| table.outcome == Outcome::Loaded)
    {
        table.outcome = Outcome::Compared;
    }
    if !execution.is_by_command() {
        if report.differs() {
            let folder = context.staging.rejects(&execution.key);
            folder
                .child(format!("diff{FAILURE_SUFFIX}"))
                .put(report.diff_text().into())
                .await?;
            report.rejects = Some(folder.to_string());
        }
        report = document::commit(&context.staging.receipt(&execution.key), report).await?;
    }
    remove(&context.staging, &execution.key)
        .await
        .map(|()| report)
}

/// Removes all that an execution has staged, if nothing can resume it.
pub async fn discard(context: &Context) -> Result<()> {
    context.root.remove_folder().await?;
    leftovers::remove_versions(context).await
}

/// The receipt of an execution whose clean has begun, which this finishes.
pub async fn resume_clean(staging: &Staging, key: &str) -> Result<Option<Report>> {
    let receipt = document::find(&staging.receipt(key)).await?;
    if receipt.is_some() {
        remove(staging, key).await?;
    }
    Ok(receipt)
}

/// Ends a `--no-load` run: only its store files stay.
pub(super) async fn keep_files(context: &Context, cut: &Cut) -> Result<Report> {
    let mut report = summary::written(context, cut).await?;
    for (index, table) in report.tables.iter_mut().enumerate() {
        table.outcome = Outcome::Written;
        let folder = context.root.child(write::unloaded_folder(context, index));
        table.path = Some(folder.to_string());
    }
    let folders = ["scan", "rounds", "write", "lookups"].map(|name| context.root.child(name));
    let folders = try_join_all(folders.iter().map(Location::remove_folder));
    let lease = Lease::location(&context.root);
    tokio::try_join!(folders, lease.remove())?;
    Ok(report)
}
