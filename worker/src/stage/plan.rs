//! Plan: decides whether this is a new execution, checks the spec, pins the input and sizes the scan tasks.

use std::sync::Arc;

use chrono::Utc;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Context, Request, blocking, deliver::Seal, failure, lookup, survey::Survey};
use crate::{
    budget::MAX_TASKS,
    error::{At, Error, Reason, Result},
    mapping::MAX_PIECES,
    report::Report,
    source::{Piece, Pinned},
    staging::{self, Execution, Shelf, Staging},
    storage::Object,
    target::PlannedTable,
};

/// Opening an object costs about as much as reading this many bytes.
const OBJECT_COST: u64 = 16 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub execution: Execution,
    /// False under `--no-load`.
    pub loads: bool,
    pub sources: Vec<SourcePlan>,
    pub tables: Vec<TablePlan>,
    /// Of [`ScanTask`]s, in source order.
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

/// Whole small objects, or one piece of a large one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScanTask {
    pub source: usize,
    /// The first piece's number among all of the run's.
    pub first_piece: u64,
    pub pieces: Vec<Piece>,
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

fn is_scanned(survey: &Survey, source: usize) -> bool {
    survey.tables.iter().any(|table| table.mapping.query.reads(source))
}

pub fn scan_tasks(request: &Request, survey: &Survey) -> Result<Vec<ScanTask>> {
    let sources = &survey.sources;
    let scanned = || (0..sources.objects.len()).filter(|&source| is_scanned(survey, source));
    let total = scanned().flat_map(|source| &sources.objects[source]).map(|object| object.size + OBJECT_COST).sum();
    let size = request.budget.task_size(total);
    let mut tasks = Vec::new();
    for source in scanned() {
        let split = |object: &Object| sources.inputs[source].split(&sources.pinned[source], object, size);
        // A live table's range has no known size, so each is a task while there are not too many.
        let ranges_per_task = (sources.objects[source].len() as u64).div_ceil(MAX_TASKS);
        let size = if request.spec.sources[source].is_live() { ranges_per_task * OBJECT_COST } else { size };
        bundle(source, sources.objects[source].iter().map(split), size, &mut tasks);
    }
    match tasks.last().map(|task| task.first_piece + task.pieces.len() as u64) {
        Some(count) if count > MAX_PIECES => Err(Error::new(
            Reason::BadInput,
            format!("the sources have {count} objects and splits, and the limit for one run is {MAX_PIECES}"),
        )),
        _ => Ok(tasks),
    }
}

/// Appends the tasks of one source, given each object's pieces. A source with no objects still gets a task, since an
/// aggregate without GROUP BY gives a row even then.
pub fn bundle(source: usize, objects: impl Iterator<Item = Vec<Piece>>, size: u64, tasks: &mut Vec<ScanTask>) {
    let open = |tasks: &mut Vec<ScanTask>| {
        let first_piece = tasks.last().map_or(0, |task| task.first_piece + task.pieces.len() as u64);
        tasks.push(ScanTask { source, first_piece, pieces: Vec::new() });
    };
    open(tasks);
    let (mut room, mut is_empty) = (size, true);
    for pieces in objects {
        let is_split = pieces.len() > 1;
        for piece in pieces {
            let cost = if is_split { size } else { piece.object.size + OBJECT_COST };
            if cost > room && !is_empty {
                open(tasks);
                room = size;
            }
            (room, is_empty) = (room.saturating_sub(cost), false);
            let last = tasks.len() - 1;
            tasks[last].pieces.push(piece);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_objects_share_a_task_and_a_split_has_its_own() {
        let object = |size, parts| vec![Piece::whole(&Object { key: "k".into(), size, version: "v".into() }); parts];
        let objects = [object(1, 1), object(1, 1), object(9 << 20, 2), object(1, 1), object(5 << 20, 1), object(1, 1)];
        let mut tasks = Vec::new();
        bundle(0, objects.into_iter(), 1 << 20, &mut tasks);
        bundle(1, std::iter::empty(), 1 << 20, &mut tasks);
        let shape: Vec<_> = tasks.iter().map(|task| (task.source, task.first_piece, task.pieces.len())).collect();
        assert_eq!(shape, [(0, 0, 2), (0, 2, 1), (0, 3, 1), (0, 4, 1), (0, 5, 1), (0, 6, 1), (1, 7, 0)]);
    }
}
