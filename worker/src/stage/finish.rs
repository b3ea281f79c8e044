//! Clean: keeps the run's report as the receipt, and removes what the run staged.

use super::{Context, cut::Cut, failure, seal::Seal, summary, write};
use crate::{
    error::Result,
    report::Report,
    staging::{self, Execution, Staging},
};

/// Fails unless every load and every verification has been committed.
pub async fn clean(context: &Context, cut: &Cut) -> Result<Report> {
    let report = summary::loaded(context, cut).await?;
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
    let mut report = summary::written(context, cut).await?;
    for (index, table) in report.tables.iter_mut().enumerate() {
        table.path = Some(context.root.child(write::unloaded_folder(context, index)).to_string());
    }
    for folder in ["scan", "write", "lookups"] {
        context.root.child(folder).remove_folder().await?;
    }
    Ok(report)
}
