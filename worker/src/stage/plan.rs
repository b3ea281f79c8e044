//! Plan: decides whether this is a new execution, checks the spec, pins the input and sizes the scan tasks.

use std::sync::Arc;

use chrono::Utc;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    Context, Request, blocking, failure, lookup,
    seal::Seal,
    survey::Survey,
    tasks::{is_scanned, scan_tasks},
};
use crate::{
    error::{At, Error, Reason, Result},
    report::Report,
    source::Pinned,
    staging::{self, Execution, Shelf, Staging},
    target::PlannedTable,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub execution: Execution,
    /// False under `--no-load`.
    pub loads: bool,
    pub sources: Vec<SourcePlan>,
    pub tables: Vec<TablePlan>,
    /// Of [`super::tasks::ScanTask`]s, in source order.
    pub scan_tasks: Shelf,
    pub scan_pods: usize,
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
}

impl TablePlan {
    pub fn select_place(&self) -> String {
        format!("{}: {}", self.place, if self.table.spec.select.is_some() { "select" } else { "with no `select`" })
    }
}

/// Who asks, which decides what an earlier execution means.
pub enum Caller<'a> {
    /// See [`bulkload_crds::protocol::Assignment`].
    Operator { identity: &'a str, receipt_prefix: &'a str },
    /// Resumes an execution whose files are complete, if the spec, the input and the tables are as they were.
    Command { loads: bool },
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
    if error.reason == Reason::Unavailable { Error { reason: Reason::Unreachable, ..error } } else { error }
}

async fn find_or_make(request: Request, caller: Caller<'_>) -> Result<Planned> {
    let loads = !matches!(caller, Caller::Command { loads: false });
    if let Some(target) = request.stores()?.iter().position(|store| loads && !store.has_cluster()) {
        return Err(Error::spec("it names no server; name one, or run with --no-load").at(format!("targets[{target}]")));
    }
    let staging = request.staging().await?;
    loop {
        let latest = staging.latest(request.slot).await?;
        if let (Caller::Operator { identity, receipt_prefix }, Some(latest)) = (&caller, &latest) {
            // Clean writes the receipt before it removes the plan, so looking in the other order misses neither.
            let has_plan = staging.run(&latest.key).child(Plan::PATH).head().await?.is_some();
            let is_ours = latest.identity == *identity;
            match staging::find_intact(&staging.receipt(&latest.key)).await? {
                Some(receipt) if is_ours || latest.identity.starts_with(receipt_prefix) => {
                    return Ok(Planned::Finished { key: latest.key.clone(), receipt });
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
        let survey = survey(&request, &staging, &execution, loads, true).await?;
        execution.identity = match caller {
            Caller::Operator { identity, .. } => identity.to_owned(),
            Caller::Command { .. } => content_identity(&request, &survey, loads)?,
        };
        if let (Caller::Command { loads: true }, Some(latest)) = (&caller, &latest)
            && latest.identity == execution.identity
            // Nothing says whether a live table is as it was.
            && !request.spec.sources.iter().any(|source| source.is_live())
            && awaits_loading(&staging, latest).await?
            && let Some(resumed) = resume(&request, &staging, latest).await?
        {
            return Ok(resumed);
        }

        let root = staging.run(&execution.key);
        let plan = write_plan(&request, &staging, execution, loads, &survey).await?;
        if staging.claim(&plan.execution).await? {
            return Ok(Planned::New(Context::new(request, staging, plan, survey.sources.inputs, survey.tables)));
        }
        root.remove_folder().await?;
    }
}

/// All of plan's checks. It leaves nothing in staging.
pub async fn survey(
    request: &Request,
    staging: &Staging,
    execution: &Execution,
    loads: bool,
    wait: bool,
) -> Result<Survey> {
    let root = staging.run(&execution.key);
    let probes = loads.then(|| root.child("probe"));
    let survey = async {
        let survey = Survey::new(request, execution, probes.as_ref(), wait).await?;
        if let Some(probes) = &probes {
            staging::check_conditional_writes(&probes.child("condition")).await.at("staging")?;
        }
        Ok(survey)
    };
    let survey: Result<Survey> = survey.await;
    let removed = if loads { root.remove_folder().await.at("staging") } else { Ok(()) };
    survey.and_then(|survey| removed.map(|()| survey))
}

fn content_identity(request: &Request, survey: &Survey, loads: bool) -> Result<String> {
    let definitions: Vec<_> = survey.plans.iter().map(|plan| &plan.table.definition).collect();
    let content = (request.spec.fingerprint(), &request.spec.rerun_token, &survey.sources.objects, definitions, loads);
    let digest = Sha256::digest(serde_json::to_vec(&content).map_err(Error::internal)?);
    Ok(format!("command-{}", hex::encode(&digest[..16])))
}

/// `None` if the execution has been abandoned, or must be.
async fn resume(request: &Request, staging: &Staging, execution: &Execution) -> Result<Option<Planned>> {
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
    Ok(root.child(Seal::PATH).head().await?.is_some() && staging.receipt(&execution.key).head().await?.is_none())
}

async fn write_plan(
    request: &Request,
    staging: &Staging,
    execution: Execution,
    loads: bool,
    survey: &Survey,
) -> Result<Plan> {
    let (root, tasks) = (staging.run(&execution.key), scan_tasks(request, survey)?);
    let mut sources = Vec::new();
    for (index, relation) in survey.sources.catalog.relations.iter().enumerate() {
        lookup::stage(&root, index, relation).await?;
        let objects = &survey.sources.objects[index];
        sources.push(SourcePlan {
            pinned: survey.sources.pinned[index].clone(),
            objects: objects.len() as u64,
            bytes: objects.iter().map(|object| object.size).sum(),
            scanned: is_scanned(survey, index),
            lookup_rows: relation.lookup.as_ref().map(|rows| rows.iter().map(|batch| batch.num_rows() as u64).sum()),
        });
    }
    let (scan_pods, folder) = (request.budget.pods_for(tasks.len()), root.clone());
    let scan_tasks = blocking(move || Shelf::write(&folder, "scan-tasks".into(), tasks.iter())).await.at("staging")?;
    let plan = Plan { execution, loads, sources, tables: survey.plans.clone(), scan_tasks, scan_pods };
    staging::commit(&root.child(Plan::PATH), plan).await
}
