//! Clean: adds up the run's report, keeps it as the receipt, and removes what the run staged.

use std::collections::BTreeMap;

use bulkload_crds::Verify;
use itertools::Itertools;

use super::{
    Context,
    cut::Cut,
    deliver::{self, Done, Seal},
    failure, write,
};
use crate::{
    error::Result,
    report::{NodeReport, Rate, Report, TableReport, TargetReport, VerifiedCells},
    staging::{self, Execution, Staging},
    target::{Loaded, NodeLoad, Verified},
};

/// Fails unless every load and every verification has been committed.
pub async fn clean(context: &Context, cut: &Cut) -> Result<Report> {
    let mut report = files_report(context, cut).await?;
    let loads: Vec<Done<Loaded>> = deliver::results(&context.root, deliver::LOAD).await?;
    let verifies = context.request.spec.verify != Verify::None;
    let checks = if verifies { deliver::results(&context.root, deliver::VERIFY).await? } else { Vec::new() };
    for (index, table) in report.tables.iter_mut().enumerate() {
        let own_checks = checks.iter().filter(|done: &&Done<Verified>| done.table == index).map(|done| &done.result);
        let own_checks = own_checks.collect_vec();
        add_load(table, &loads.iter().filter(|done| done.table == index).collect_vec(), &own_checks);
        let presumed: u64 = own_checks.iter().map(|check| check.presumed_deleted).sum();
        if presumed > 0 {
            report.notes.push(format!(
                "{}: {presumed} cells did not read back, from partitions that show only later writes or none. A later \
                 delete of the partition looks so, and only the completion of the load proves that they arrived",
                table.name
            ));
        }
        let unread = table.nodes.iter().filter(|node| !node.read_back).map(|node| &node.node).join(", ");
        if verifies && !unread.is_empty() {
            let proof = "served none of the verifying reads, so only the completion of the load proves their data";
            report.notes.push(format!("{}: these replicas {proof}: {unread}", table.name));
        }
    }
    for (index, target) in context.request.spec.targets.iter().enumerate() {
        let own = loads.iter().filter(|done| context.plan.tables[done.table].target == index).collect_vec();
        let nodes = own.iter().flat_map(|done| &done.result.nodes);
        let (rows, bytes) = nodes.fold((0, 0), |(rows, bytes), node| (rows + node.rows, bytes + node.bytes));
        let rate = Rate::new(rows, bytes, seconds(&own));
        report.targets.push(TargetReport { name: target.name.clone(), rows, bytes, rate });
    }
    report.notes.extend(loads.iter().flat_map(|done| &done.result.notes).unique().cloned());

    let key = &context.plan.execution.key;
    sweep(&context.staging, &context.plan.execution).await?;
    context.request.remove_copies(Some(key)).await?;
    let receipt = staging::commit(&context.staging.receipt(key), report).await?;
    remove(&context.staging, key).await?;
    Ok(receipt)
}

/// Removes what earlier tries at this very load left, which nothing can resume, and finishes an interrupted clean.
async fn sweep(staging: &Staging, finished: &Execution) -> Result<()> {
    let mut execution = finished.clone();
    loop {
        for key in staging.rivals(&execution).await? {
            staging.run(&key).remove_folder().await?;
        }
        let Some(previous) = staging.previous(&execution).await? else { return Ok(()) };
        let root = staging.run(&previous.key);
        if staging.receipt(&previous.key).head().await?.is_some() {
            return remove(staging, &previous.key).await;
        }
        if previous.identity != finished.identity {
            return Ok(());
        }
        if root.child(Seal::PATH).head().await?.is_none() || failure::is_abandoned(&root).await? {
            remove(staging, &previous.key).await?;
        }
        execution = previous;
    }
}

async fn remove(staging: &Staging, key: &str) -> Result<()> {
    let (tickets, root) = (staging.tickets(key), staging.run(key));
    tokio::try_join!(tickets.remove_folder(), root.remove_folder()).map(drop)
}

/// The receipt of an execution whose clean has begun, which this finishes.
pub async fn resume_clean(staging: &Staging, key: &str) -> Result<Option<Report>> {
    let receipt = staging::find(&staging.receipt(key)).await?;
    if receipt.is_some() {
        remove(staging, key).await?;
    }
    Ok(receipt)
}

/// Ends a `--no-load` run: only its store files stay.
pub async fn keep_files(context: &Context, cut: &Cut) -> Result<Report> {
    let mut report = files_report(context, cut).await?;
    for (index, table) in report.tables.iter_mut().enumerate() {
        table.path = Some(context.root.child(write::unloaded_folder(context, index)).to_string());
    }
    for folder in ["scan", "write", "lookups"] {
        context.root.child(folder).remove_folder().await?;
    }
    Ok(report)
}

/// What is known once the input has been read.
pub fn input_report(context: &Context, cut: &Cut) -> Report {
    let rejects = context.staging.rejects(&context.plan.execution.key);
    Report {
        sources: cut.sources.clone(),
        shuffled_bytes: cut.shuffled_bytes,
        rejects: (cut.rejected.count > 0).then(|| rejects.to_string()),
        notes: cut.rejected.first.iter().map(|record| format!("left out {record}")).collect(),
        ..Report::default()
    }
}

async fn files_report(context: &Context, cut: &Cut) -> Result<Report> {
    let seal = Seal::make(context, cut).await?;
    let tables = seal.tables.iter().zip(&context.plan.tables).map(|(books, plan)| TableReport {
        name: plan.table.spec.name.clone(),
        target: context.request.spec.targets[plan.target].name.clone(),
        mapped: books.mapped,
        written: books.written,
        merged: books.merged,
        deleted: books.replaced.deleted,
        expired: books.expired,
        files: books.files,
        bytes: books.bytes,
        write_time: plan.table.write_time,
        ..TableReport::default()
    });
    Ok(Report { tables: tables.collect(), ..input_report(context, cut) })
}

fn add_load(table: &mut TableReport, loads: &[&Done<Loaded>], checks: &[&Verified]) {
    table.rate = Rate::new(table.written, table.bytes, seconds(loads));
    let sum = |field: fn(&Verified) -> u64| checks.iter().map(|check| field(check)).sum();
    table.verified = VerifiedCells {
        matched: sum(|check| check.matched),
        superseded: sum(|check| check.superseded),
        expired: sum(|check| check.expired),
    };
    let mut nodes = BTreeMap::<&String, NodeLoad>::new();
    for load in loads.iter().flat_map(|done| &done.result.nodes) {
        let total = nodes.entry(&load.node).or_default();
        total.rows += load.rows;
        total.bytes += load.bytes;
        total.seconds += load.seconds;
    }
    // A node may take several deliveries at once, and then it was busy for less than their sum.
    let report = |(node, load): (&String, NodeLoad)| NodeReport {
        node: node.clone(),
        rows: load.rows,
        bytes: load.bytes,
        rate: Rate::new(load.rows, load.bytes, load.seconds.min(seconds(loads))),
        read_back: checks.iter().any(|check| check.nodes.contains(node)),
    };
    table.nodes = nodes.into_iter().map(report).collect();
}

/// From the first load's start to the last one's end.
fn seconds(loads: &[&Done<Loaded>]) -> f64 {
    let span = loads.iter().map(|done| done.started).min().zip(loads.iter().map(|done| done.ended).max());
    span.map_or(0.0, |(start, end)| (end - start).as_seconds_f64())
}
