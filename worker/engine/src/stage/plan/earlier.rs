//! Whether the slot's latest execution is the one that is asked for, and how far it came.

use std::sync::Arc;

use bulkload_base::error::{Error, Reason, Result};
use bulkload_crds::protocol::Action;
use bulkload_storage::document;
use sha2::{Digest, Sha256};

use super::Plan;
use crate::{
    ledger::Ledger,
    report::{Outcome, Report},
    stage::{Context, Request, checkpoint::Checkpoint, checks::Checked, failure, history},
    staging::{Execution, Staging},
};

/// What the identity of an execution by `bulkload run` starts with.
const COMMAND_IDENTITY: &str = "command-";

impl Execution {
    /// Whether `bulkload run` started it, and not the operator.
    pub(crate) fn is_by_command(&self) -> bool {
        self.identity.starts_with(COMMAND_IDENTITY)
    }
}

/// What an execution means for the operator's request.
pub enum Earlier {
    Unrelated,
    Unfinished,
    Finished(Report),
}

pub async fn find(
    staging: &Staging,
    latest: &Execution,
    identity: &str,
    receipt_prefix: &str,
) -> Result<Earlier> {
    // Clean writes the receipt before it removes the plan, so looking in the other order misses neither.
    let plan = staging.run(&latest.key).child(Plan::PATH).head().await?;
    let receipt = document::find_intact::<Report>(&staging.receipt(&latest.key)).await?;
    let is_ours = latest.identity == identity;
    let is_akin = latest.identity.starts_with(receipt_prefix);
    Ok(match receipt {
        Some(receipt) if is_ours || is_akin && is_whole(&receipt) => Earlier::Finished(receipt),
        None if is_ours && plan.is_some() => Earlier::Unfinished,
        _ => Earlier::Unrelated,
    })
}

/// A repair leaves a `files` target as it is, so its receipt does not stand for the slot.
fn is_whole(receipt: &Report) -> bool {
    receipt
        .tables
        .iter()
        .all(|table| table.outcome != Outcome::Skipped)
}

/// Whether the table that `execution` loaded is the one that is there now.
pub fn has_loaded(execution: &Execution, ledger: &Option<Ledger>) -> bool {
    ledger
        .as_ref()
        .is_none_or(|Ledger { table, .. }| match &execution.tables {
            Some(tables) => tables
                .iter()
                .any(|then| table.continues(Some(then), execution.started)),
            None => table.continues(None, execution.started),
        })
}

/// The identity of an execution by `bulkload run`: a digest of all that decides its files.
pub fn command_identity(request: &Request, checked: &Checked, loads: bool) -> Result<String> {
    let definitions: Vec<_> = checked
        .plans
        .iter()
        .map(|plan| &plan.table.definition)
        .collect();
    let content = (
        request.spec.fingerprint(),
        &request.spec.rerun_token,
        &checked.sources.objects,
        definitions,
        loads,
    );
    let content = match request.action {
        Action::Load => serde_json::to_vec(&content),
        action => serde_json::to_vec(&(content, action)),
    };
    let digest = Sha256::digest(content.map_err(Error::internal)?);
    Ok(format!("{COMMAND_IDENTITY}{}", hex::encode(&digest[..16])))
}

/// `None` if the execution has been abandoned, or must be.
pub async fn resume(
    request: &Request,
    staging: &Staging,
    execution: &Execution,
) -> Result<Option<Arc<Context>>> {
    let root = staging.run(&execution.key);
    if failure::is_abandoned(&root).await? {
        return Ok(None);
    }
    match Context::open(request.clone(), staging.clone(), &execution.key).await {
        Err(error) if failure::abandon_for(&root, &error).await => Ok(None),
        opened => opened.map(Some),
    }
}

pub async fn awaits_loading(staging: &Staging, execution: &Execution) -> Result<bool> {
    let root = staging.run(&execution.key);
    Ok(root.child(Checkpoint::PATH).head().await?.is_some()
        && staging.receipt(&execution.key).head().await?.is_none())
}

/// Whether its files hold a difference from a table that another execution has loaded since.
pub async fn is_outdated(context: &Context) -> bool {
    if !context.plan.tables.iter().any(|it| it.table.is_forward()) {
        return false;
    }
    let clear = async {
        history::clear(context, &*context.cut().await?, context.checkpoint().await?).await
    };
    // The load stage meets any other fault again, and reports it.
    clear
        .await
        .is_err_and(|error| error.reason == Reason::TableChanged)
}
