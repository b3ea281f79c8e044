//! Plan: decides whether this is a new execution, checks the spec, pins the input and sizes the scan tasks.

use std::sync::Arc;

use bulkload_base::{
    compute::blocking,
    error::{At, Error, Reason, Result},
};
use bulkload_connector::{sink::PlannedTable, source::Pinned};
use bulkload_crds::{
    Mode,
    protocol::{Action, Stage},
};
use bulkload_storage::{document, document::Pack};
use chrono::{DateTime, SubsecRound, Utc};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    Context, Request,
    checkpoint::Checkpoint,
    checks::{Checked, Described},
    failure, history,
    history::Skip,
    listing, lookup, summary, sweep,
    sweep::Lease,
};
use crate::{
    ledger::{Ledger, Origin},
    report::{Outcome, Report},
    staging,
    staging::{Execution, Staging, TICK},
    version::{Summary, Versions},
};

/// What the identity of an execution by `bulkload run` starts with.
pub const COMMAND_IDENTITY: &str = "command-";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub execution: Execution,
    /// False under `--no-load`, and for an action that only compares.
    pub loads: bool,
    /// What follows plan, in order.
    #[serde(default = "with_no_round")]
    pub stages: Vec<Stage>,
    pub sources: Vec<SourcePlan>,
    pub tables: Vec<TablePlan>,
    /// Of [`super::tasks::ScanTask`]s, in source order.
    pub scan_tasks: Pack,
    pub scan_pods: usize,
    /// Whether rows that the same request has loaded before are found by their digest, and not loaded again.
    #[serde(default)]
    pub digests_rows: bool,
}

fn with_no_round() -> Vec<Stage> {
    Stage::of_run(0).split_off(1)
}

impl Plan {
    pub const PATH: &str = "plan.json";

    pub fn input_bytes(&self) -> u64 {
        self.sources.iter().map(|source| source.bytes).sum()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SourcePlan {
    pub pinned: Pinned,
    pub objects: u64,
    pub bytes: u64,
    /// Whether scan reads it.
    pub scanned: bool,
    pub lookup_rows: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TablePlan {
    pub target: usize,
    pub place: String,
    pub select: String,
    pub table: PlannedTable,
    #[serde(default)]
    pub origin: Origin,
    /// Its SELECT still runs, so that the other tables get the same records as they would beside it.
    #[serde(default)]
    pub skip: Option<Skip>,
    /// For a rollback, the version whose rows stand for those of the SELECT.
    #[serde(default)]
    pub restores: Option<Summary>,
}

impl TablePlan {
    pub fn select_place(&self) -> String {
        format!(
            "{}: {}",
            self.place,
            if self.table.spec.select.is_some() {
                "select"
            } else {
                "with no `select`"
            }
        )
    }
}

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
    find_or_make(request, caller).await.map_err(early)
}

/// Nothing has been done yet, so a server that does not answer is reported at once, not tried for minutes.
pub fn early(error: Error) -> Error {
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
    let (action, loads) = (request.action, caller.loads() && request.action.loads());
    if let Some(target) = request
        .sinks()?
        .iter()
        .position(|sink| caller.loads() && !sink.has_cluster())
    {
        return Err(
            Error::spec("it names no server; name one, or run with --no-load")
                .at(format!("targets[{target}]")),
        );
    }
    if let Some((.., place)) = request
        .tables()
        .find(|(_, table, _)| table.mode == Mode::Sync && !caller.loads())
    {
        let cause = "mode: the files of `sync` hold only a difference, so it can't be combined with --no-load";
        return Err(Error::spec(cause).at(place));
    }
    let staging = request.staging().await?;
    loop {
        let (latest, mut receipt) = (staging.latest(request.slot).await?, None);
        if let (
            Caller::Operator {
                identity,
                receipt_prefix,
            },
            Some(latest),
        ) = (&caller, &latest)
        {
            // Clean writes the receipt before it removes the plan, so looking in the other order misses neither.
            let has_plan = staging
                .run(&latest.key)
                .child(Plan::PATH)
                .head()
                .await?
                .is_some();
            let is_ours = latest.identity == *identity;
            match document::find_intact::<Report>(&staging.receipt(&latest.key)).await? {
                Some(found)
                    if is_ours
                        || latest.identity.starts_with(receipt_prefix) && is_whole(&found) =>
                {
                    receipt = Some((latest, found))
                }
                None if is_ours && has_plan => {
                    if let Some(resumed) = resume(&request, &staging, latest).await? {
                        return Ok(resumed);
                    }
                }
                _ => {}
            }
        }

        let mut execution = Execution::after(latest.as_ref(), request.slot, Utc::now());
        let mut described = describe(&request, &staging, &execution, loads).await?;
        let is_no_database = |target: usize| described.sinks[target].clone().catalog().is_none();
        let skip = || Skip {
            outcome: Outcome::Skipped,
            cause: "it is no table of a database, and was left alone".into(),
        };
        let skips = request.tables().map(|(target, ..)| {
            (matches!(action, Action::Diff | Action::Repair) && is_no_database(target)).then(skip)
        });
        let mut skips = Vec::from_iter(skips);
        if loads || action == Action::DryRun {
            let ledgers = history::ledgers(&request, &staging, &described).await?;
            follow_ledgers(action, &mut execution, &mut described, &ledgers);
            let is_in_receipt = |ledger| {
                receipt
                    .as_ref()
                    .is_some_and(|(latest, _)| has_loaded(latest, ledger))
            };
            if let Some((latest, receipt)) = receipt
                .as_ref()
                .filter(|_| ledgers.iter().all(is_in_receipt))
            {
                return Ok(Planned::Finished {
                    key: latest.key.clone(),
                    receipt: receipt.clone(),
                });
            }
            let input = Default::default();
            for ((skip, table), ledger) in skips.iter_mut().zip(&described.tables).zip(&ledgers) {
                *skip = match ledger {
                    _ if is_in_receipt(ledger) => Some(Skip::loaded("an earlier run")),
                    Some(ledger) => {
                        history::skip((&request, &caller), (&execution, &input), table, ledger)
                            .await?
                    }
                    None => skip.take(),
                };
            }
            if let Action::Rollback { to } = action {
                choose_versions((&request, &staging), to, &mut described, &ledgers).await?;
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
        execution.identity = match caller {
            Caller::Operator { identity, .. } => identity.to_owned(),
            Caller::Command { .. } => content_identity(&request, &checked, loads)?,
        };
        if let (Caller::Command { .. }, Some(latest), true) = (&caller, &latest, loads)
            && latest.identity == execution.identity
            // Nothing says whether a live table is as it was.
            && !request.spec.sources.iter().any(|source| source.is_live())
            && awaits_loading(&staging, latest).await?
            && let Some(resumed) = resume(&request, &staging, latest).await?
        {
            Lease::take(&staging.run(&latest.key)).await?;
            return Ok(resumed);
        }

        let root = staging.run(&execution.key);
        if matches!(caller, Caller::Command { .. }) {
            Lease::take(&root).await.at("staging")?;
        }
        let plan = write_plan(
            (&request, &caller),
            &staging,
            execution,
            &mut checked,
            skips,
        )
        .await?;
        if staging.claim(&plan.execution).await? {
            let context = Context::new(
                request,
                staging,
                plan,
                checked.sources.inputs,
                checked.tables,
                checked.flow,
            );
            sweep::others(&context, true).await?;
            return Ok(Planned::New(context));
        }
        root.remove_folder().await?;
    }
}

async fn choose_versions(
    (request, staging): (&Request, &Staging),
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

/// Makes the execution write later than every other of its slot, under whatever name those ran, and makes its `sync`
/// tables write later than all that their ledgers list.
fn follow_ledgers(
    action: Action,
    execution: &mut Execution,
    described: &mut Described,
    ledgers: &[Option<Ledger>],
) {
    let entries = ledgers.iter().flatten().flat_map(|ledger| &ledger.entries);
    let taken = entries
        .filter(|entry| entry.slot == execution.slot && !entry.is_forward())
        .map(|entry| entry.write_time + TICK);
    execution.write_time = taken.fold(execution.write_time, Ord::max);
    execution.tables = Some(
        ledgers
            .iter()
            .flatten()
            .map(|ledger| ledger.table.clone())
            .collect(),
    );
    let synced = described
        .tables
        .iter()
        .zip(ledgers)
        .filter(|(table, _)| table.is_forward());
    let earlier = Vec::from_iter(
        synced
            .flat_map(|(_, ledger)| ledger)
            .flat_map(|ledger| &ledger.entries),
    );
    // An execution that loaded nothing does not move a version's name off its slot. The first release's are in no ledger.
    let earliest = match action {
        Action::Repair => execution.write_time.max(execution.started),
        _ if earlier.is_empty() => execution.write_time,
        _ => execution.as_of().trunc_subsecs(3),
    };
    let forward = earlier
        .iter()
        .map(|entry| entry.latest_write(execution.started) + TICK)
        .fold(earliest, Ord::max);
    for (table, ledger) in described.tables.iter_mut().zip(ledgers) {
        let own = match ledger {
            _ if table.is_forward() => forward,
            Some(ledger) => ledger.write_time_for(execution.as_of(), execution.write_time),
            None => execution.write_time,
        };
        table.write_time = table.spec.write_time.unwrap_or(own);
    }
}

/// A repair leaves a `files` target as it is, so its receipt does not stand for the slot.
fn is_whole(receipt: &Report) -> bool {
    receipt
        .tables
        .iter()
        .all(|table| table.outcome != Outcome::Skipped)
}

/// Whether the table that `execution` loaded is the one that is there now.
fn has_loaded(execution: &Execution, ledger: &Option<Ledger>) -> bool {
    ledger
        .as_ref()
        .is_none_or(|Ledger { table, .. }| match &execution.tables {
            Some(tables) => tables
                .iter()
                .any(|then| table.continues(Some(then), execution.started)),
            None => table.continues(None, execution.started),
        })
}

/// All of plan's checks. It leaves nothing in staging.
pub async fn check(
    request: &Request,
    staging: &Staging,
    execution: &Execution,
    loads: bool,
    wait: bool,
) -> Result<Checked> {
    Checked::new(
        request,
        execution,
        describe(request, staging, execution, loads).await?,
        wait,
    )
    .await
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

fn content_identity(request: &Request, checked: &Checked, loads: bool) -> Result<String> {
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
async fn resume(
    request: &Request,
    staging: &Staging,
    execution: &Execution,
) -> Result<Option<Planned>> {
    let root = staging.run(&execution.key);
    if failure::is_abandoned(&root).await? {
        return Ok(None);
    }
    match Context::open(request.clone(), staging.clone(), &execution.key).await {
        Err(error) if failure::abandon_for(&root, &error).await => Ok(None),
        opened => opened.map(|context| Some(Planned::Resumed(context))),
    }
}

async fn awaits_loading(staging: &Staging, execution: &Execution) -> Result<bool> {
    let root = staging.run(&execution.key);
    Ok(root.child(Checkpoint::PATH).head().await?.is_some()
        && staging.receipt(&execution.key).head().await?.is_none())
}

async fn write_plan(
    (request, caller): (&Request, &Caller<'_>),
    staging: &Staging,
    execution: Execution,
    checked: &mut Checked,
    skips: Vec<Option<Skip>>,
) -> Result<Plan> {
    let sizes: Vec<_> = (0..checked.sources.pinned.len())
        .map(|source| checked.size(source))
        .collect();
    let (root, tasks) = (
        staging.run(&execution.key),
        std::mem::take(&mut checked.scan_tasks),
    );
    let mut sources = Vec::new();
    for (index, relation) in checked.sources.catalog.relations.iter().enumerate() {
        lookup::stage(&root, index, relation).await?;
        let (objects, bytes) = sizes[index];
        sources.push(SourcePlan {
            pinned: checked.sources.pinned[index].clone(),
            objects,
            bytes,
            scanned: tasks.iter().any(|task| task.source == index),
            lookup_rows: relation
                .lookup
                .as_ref()
                .map(|rows| rows.iter().map(|batch| batch.num_rows() as u64).sum()),
        });
    }
    let splits = tasks.iter().flat_map(|task| &task.splits);
    let bytes = splits.map(|split| split.bytes).sum();
    let (scan_pods, folder) = (request.budget.pods_for(tasks.len(), bytes), root.clone());
    let scan_tasks = blocking(move || Pack::write(&folder, "scan-tasks".into(), tasks.iter()))
        .await
        .at("staging")?;
    let (loads, listing) = (
        caller.loads() && request.action.loads(),
        listing::of(&checked.sources.objects),
    );
    if loads {
        listing::stage(&root, &listing).await?;
    }
    let input = listing::digest_of(&listing).filter(|_| request.action == Action::Load);
    let tables = checked.plans.iter().zip(skips).map(|(plan, skip)| {
        let origin = Origin {
            input: input.clone(),
            ..history::origin(request, caller, &plan.table.spec)
        };
        TablePlan {
            origin,
            skip,
            ..plan.clone()
        }
    });
    let mut stages = Stage::of_run(checked.flow.rounds() as u8).split_off(1);
    stages.retain(|stage| loads || !matches!(stage, Stage::Load | Stage::Verify));
    stages.retain(|stage| *stage != Stage::Scan || !request.action.is_rollback());
    let digests_rows = matches!(caller, Caller::Operator { .. })
        && request.slot.is_none()
        && request.action == Action::Load;
    let plan = Plan {
        execution,
        loads,
        stages,
        sources,
        tables: tables.collect(),
        scan_tasks,
        scan_pods,
        digests_rows,
    };
    document::commit(&root.child(Plan::PATH), plan).await
}
