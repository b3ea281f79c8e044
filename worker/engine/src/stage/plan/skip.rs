//! Which tables a run leaves out.

use bulkload_base::error::{Error, Result};
use bulkload_connector::sink::PlannedTable;
use bulkload_crds::{Mode, protocol::Action};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::Caller;
use crate::{
    ledger::{Entry, Ledger},
    report::Outcome,
    stage::{Request, checks::Described, history, listing},
    staging::Execution,
};

/// Why a table is not loaded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Skip {
    pub outcome: Outcome,
    pub cause: String,
}

impl Skip {
    pub fn loaded(by: impl std::fmt::Display) -> Self {
        let cause = format!("{by} has loaded it already; to load it again, change `rerunToken`");
        Self {
            outcome: Outcome::AlreadyLoaded,
            cause,
        }
    }
}

/// For each table. A diff and a repair are only for the tables of a database.
pub fn by_action(request: &Request, described: &Described) -> Vec<Option<Skip>> {
    let compares = matches!(request.action, Action::Diff | Action::Repair);
    let skip = |target: usize| {
        (compares && described.sinks[target].clone().catalog().is_none()).then(|| Skip {
            outcome: Outcome::Skipped,
            cause: "it is no table of a database, and was left alone".into(),
        })
    };
    request.tables().map(|(target, ..)| skip(target)).collect()
}

/// Whether the table is overtaken or loaded already. `input` keeps the input's digest for the next table.
pub async fn by_ledger(
    request: &Request,
    caller: &Caller<'_>,
    execution: &Execution,
    input: &OnceCell<Option<String>>,
    table: &PlannedTable,
    ledger: &Ledger,
) -> Result<Option<Skip>> {
    let later = match table.spec.mode {
        _ if table.is_forward() => ledger.later_slot(execution.as_of()),
        Mode::Replace => ledger.later_replace(table.write_time),
        _ => None,
    };
    if let Some(later) = later.filter(|_| !request.action.is_rollback()) {
        let cause =
            format!("nothing was loaded, because it was overtaken: {later} has replaced the table");
        return Ok(Some(Skip {
            outcome: Outcome::Overtaken,
            cause,
        }));
    }
    if matches!(caller, Caller::Command { .. }) || request.action != Action::Load {
        return Ok(None);
    }
    let origin = history::origin(request, caller, &table.spec);
    let candidates = ledger.candidates(&request.name, request.slot, &origin.request);
    let has_same_rejects =
        |entry: &Entry| !entry.has_rejects || entry.origin.selects == origin.selects;
    for entry in candidates
        .into_iter()
        .filter(|entry| entry.origin.spec == origin.spec && has_same_rejects(entry))
    {
        // Under another name, the same spec may well be meant for new input.
        let list = || async {
            let listing = listing::now(request, execution.started).await?;
            Ok::<_, Error>(listing::digest_of(&listing))
        };
        if entry.bulk_load == request.name
            || (entry.origin.input.is_some()
                && entry.origin.input == *input.get_or_try_init(list).await?)
        {
            return Ok(Some(Skip::loaded(entry)));
        }
    }
    Ok(None)
}
