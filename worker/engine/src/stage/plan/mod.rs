//! Plan: decides whether this is a new execution, checks the spec, pins the input and sizes the scan tasks.

mod earlier;
mod manifest;
mod skip;
mod write_times;

use std::sync::Arc;

use bulkload_base::error::{At, Error, Reason, Result};
use bulkload_crds::{Mode, protocol::Action};
use chrono::{DateTime, Utc};

use self::earlier::Earlier;
pub use self::{
    manifest::{Plan, SourcePlan, TablePlan},
    skip::Skip,
};
use super::{
    Context, Request,
    checks::{Checked, Described},
    history, leftovers,
    leftovers::Lease,
    summary,
};
use crate::{
    ledger::Ledger,
    report::Report,
    staging,
    staging::{Execution, Staging},
    version::Versions,
};

/// Who asks, which decides what an earlier execution means.
pub enum Caller<'a> {
    /// See [`bulkload_crds::protocol::Assignment`].
    Operator {
        identity: &'a str,
        receipt_prefix: &'a str,
    },
    /// Resumes an execution whose files are complete, if the spec, the input and the tables are as they were.
    Command { loads: bool },
}

impl Caller<'_> {
    fn loads(&self) -> bool {
        !matches!(self, Self::Command { loads: false })
    }
}

pub enum Planned {
    New(Arc<Context>),
    Resumed(Arc<Context>),
    Finished { key: String, receipt: Report },
}

pub async fn run(request: Request, caller: Caller<'_>) -> Result<Planned> {
    find_or_make(request, caller).await.map_err(fail_fast)
}

/// Nothing has been done yet, so a server that does not answer is reported at once, not tried for minutes.
pub fn fail_fast(error: Error) -> Error {
    if error.reason == Reason::Unavailable {
        Error {
            reason: Reason::Unreachable,
            ..error
        }
    } else {
        error
    }
}

async fn find_or_make(request: Request, caller: Caller<'_>) -> Result<Planned> {
    check_caller(&request, &caller)?;
    let (action, loads) = (request.action, caller.loads() && request.action.loads());
    let staging = request.staging().await?;
    // It goes round again if another process claims the execution's number first.
    loop {
        let (latest, mut finished) = (staging.latest(request.slot).await?, None);
        if let Caller::Operator {
            identity,
            receipt_prefix,
        } = caller
            && let Some(latest) = &latest
        {
            match earlier::find(&staging, latest, identity, receipt_prefix).await? {
                Earlier::Finished(receipt) => finished = Some((latest, receipt)),
                Earlier::Unfinished => {
                    if let Some(resumed) = earlier::resume(&request, &staging, latest).await? {
                        return Ok(Planned::Resumed(resumed));
                    }
                }
                Earlier::Unrelated => {}
            }
        }

        let mut execution = Execution::after(latest.as_ref(), request.slot, Utc::now());
        let mut described = describe(&request, &staging, &execution, loads).await?;
        let mut skips = skip::by_action(&request, &described);
        if loads || action == Action::DryRun {
            let ledgers = history::ledgers(&request, &staging, &described).await?;
            let identities = ledgers.iter().flatten().map(|ledger| ledger.table.clone());
            execution.tables = Some(identities.collect());
            write_times::follow_ledgers(action, &mut execution, &mut described.tables, &ledgers);

            let is_in_receipt = |ledger| {
                finished
                    .as_ref()
                    .is_some_and(|(latest, _)| earlier::has_loaded(latest, ledger))
            };
            if let Some((latest, receipt)) = &finished
                && ledgers.iter().all(is_in_receipt)
            {
                let (key, receipt) = (latest.key.clone(), receipt.clone());
                return Ok(Planned::Finished { key, receipt });
            }
            let input = Default::default();
            for ((skip, table), ledger) in skips.iter_mut().zip(&described.tables).zip(&ledgers) {
                if is_in_receipt(ledger) {
                    *skip = Some(Skip::loaded("an earlier run"));
                } else if let Some(ledger) = ledger {
                    *skip = skip::by_ledger(&request, &caller, &execution, &input, table, ledger)
                        .await?;
                }
            }
            if let Action::Rollback { to } = action {
                choose_versions(&request, &staging, to, &mut described, &ledgers).await?;
            }
            if skips.iter().all(Option::is_some) {
                let receipt = summary::skipped(&request, &described.tables, skips);
                return Ok(Planned::Finished {
                    key: execution.key,
                    receipt,
                });
            }
        }

        let mut checked = Checked::new(&request, &execution, described, true).await?;
        let root = staging.run(&execution.key);
        if let Caller::Operator { identity, .. } = caller {
            execution.identity = identity.to_owned();
        } else {
            execution.identity = earlier::command_identity(&request, &checked, loads)?;
            if let Some(latest) = &latest
                && loads
                && latest.identity == execution.identity
                // Nothing says whether a live table is as it was.
                && !request.spec.sources.iter().any(|source| source.is_live())
                && earlier::awaits_loading(&staging, latest).await?
                && let Some(resumed) = earlier::resume(&request, &staging, latest).await?
                && !earlier::is_outdated(&resumed).await
            {
                Lease::take(&staging.run(&latest.key)).await?;
                return Ok(Planned::Resumed(resumed));
            }
            Lease::take(&root).await.at("staging")?;
        }

        let plan =
            manifest::commit(&request, &caller, &staging, execution, &mut checked, skips).await?;
        if staging.claim(&plan.execution).await? {
            let (inputs, tables) = (checked.sources.inputs, checked.tables);
            let context = Context::new(request, staging, plan, inputs, tables, checked.flow);
            leftovers::remove_others(&context, true).await?;
            return Ok(Planned::New(context));
        }
        root.remove_folder().await?;
    }
}

/// A load needs a server, and `--no-load` needs files that hold every row.
fn check_caller(request: &Request, caller: &Caller<'_>) -> Result<()> {
    let sinks = request.sinks()?;
    if caller.loads() {
        if let Some(target) = sinks.iter().position(|sink| !sink.has_cluster()) {
            let cause = "it names no server; name one, or run with --no-load";
            return Err(Error::spec(cause).at(format!("targets[{target}]")));
        }
    } else if let Some((.., place)) = request.tables().find(|it| it.1.mode == Mode::Sync) {
        let cause = "mode: the files of `sync` hold only a difference, so it can't be combined with --no-load";
        return Err(Error::spec(cause).at(place));
    }
    Ok(())
}

async fn choose_versions(
    request: &Request,
    staging: &Staging,
    name: Option<DateTime<Utc>>,
    described: &mut Described,
    ledgers: &[Option<Ledger>],
) -> Result<()> {
    for (((target, _, place), table), ledger) in
        request.tables().zip(&mut described.tables).zip(ledgers)
    {
        let versions = Versions::new(staging, &request.spec.targets[target].name, &table.spec);
        let version = versions
            .choose(&ledger.clone().unwrap_or_default(), name)
            .await
            .at(place)?;
        (table.spec.nulls, table.spec.on_duplicate) = (version.nulls, Default::default());
        described.restored.push(version);
    }
    Ok(())
}

/// All of plan's checks. It leaves nothing in staging.
pub async fn check(
    request: &Request,
    staging: &Staging,
    execution: &Execution,
    loads: bool,
    wait: bool,
) -> Result<Checked> {
    let described = describe(request, staging, execution, loads).await?;
    Checked::new(request, execution, described, wait).await
}

async fn describe(
    request: &Request,
    staging: &Staging,
    execution: &Execution,
    loads: bool,
) -> Result<Described> {
    let root = staging.run(&execution.key);
    let probes = loads.then(|| root.child("probe"));
    let described = async {
        let described = Described::new(request, execution, probes.as_ref()).await?;
        if let Some(probes) = &probes {
            staging::check_conditional_writes(&probes.child("condition"))
                .await
                .at("staging")?;
        }
        Ok(described)
    };
    let described: Result<Described> = described.await;
    let removed = if loads {
        root.remove_folder().await.at("staging")
    } else {
        Ok(())
    };
    described.and_then(|described| removed.map(|()| described))
}
