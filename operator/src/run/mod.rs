//! The controller of BulkLoadRuns: it makes one Job for each stage, in turn.

mod decide;
pub mod job;
pub mod observe;
pub mod parent;
mod pod;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use bulkload_crds::{BulkLoadRun, BulkLoadRunStatus, Phase};
use k8s_openapi::api::batch::v1::Job;
use kube::{
    ResourceExt,
    api::ListParams,
    runtime::{controller::Action, reflector::ObjectRef},
};

use self::{
    decide::{Decision, Step},
    observe::{Observed, observe},
    parent::Claim,
};
use crate::{
    cluster::{CachedRun, Cluster, Result, now, wake_at},
    conditions::{OVERTAKEN, has_reason},
    metrics::RunResult,
    names,
};

pub fn granted_retries(run: &BulkLoadRun) -> u32 {
    run.annotations()
        .get(names::RETRIES)
        .and_then(|count| count.parse().ok())
        .unwrap_or(0)
}

pub fn is_cancelled(run: &BulkLoadRun) -> bool {
    run.annotations()
        .get(names::CANCELLED)
        .is_some_and(|value| value == "true")
}

/// Whether the run is new, or has failed and was granted a retry.
fn awaits_start(run: &BulkLoadRun) -> bool {
    run.status.as_ref().is_none_or(|status| match status.phase {
        None => true,
        Some(phase) => phase == Phase::Failed && status.retries < granted_retries(run),
    })
}

fn has_work(run: &BulkLoadRun) -> bool {
    let running = run
        .status
        .as_ref()
        .is_some_and(|status| status.phase == Some(Phase::Running));
    run.metadata.deletion_timestamp.is_none() && (running || awaits_start(run))
}

pub async fn reconcile(cached: Arc<CachedRun>, cluster: Arc<Cluster>) -> Result<Action> {
    // A run that has ended costs no call, and does not care whether its Jobs still exist.
    if !cached.0.as_ref().is_ok_and(has_work) {
        return Ok(Action::await_change());
    }
    let run: BulkLoadRun = cluster.beside(&*cached).get(&cached.name_any()).await?;
    if !has_work(&run) {
        return Ok(Action::await_change());
    }

    let old = run.status.clone().unwrap_or_default();
    let load = cluster
        .loads
        .get(&ObjectRef::new(&run.spec.bulk_load).within(&run.namespace().unwrap_or_default()));
    let load = load.as_ref().and_then(|load| load.0.as_ref().ok());
    let mut decision = match parent::ask(&run, load, &cluster).await? {
        Claim::Dismissed => return Ok(Action::await_change()),
        Claim::Orphaned => {
            delete_jobs(&run, &cluster).await?;
            decide::disown(&run, now())
        }
        Claim::Wanted if awaits_start(&run) => {
            decide::start(&run, load.map(|load| &load.spec), &cluster.settings, now())
        }
        Claim::Wanted => {
            let observed = observe(&cluster, &run, &job::name(&run, &old)).await?;
            decide::advance(&run, observed, &cluster.settings, now())
        }
    };
    // The stored status already names this Job, so it is made before the write, which can then report a refusal.
    if decision.step == Some(Step::CreateJob)
        && let Err(error) = cluster
            .create(&job::stage(&run, &old, &cluster.settings))
            .await
    {
        decision = decide::advance(&run, Observed::refused(error)?, &cluster.settings, now());
    }
    let Decision {
        status,
        step,
        notices,
        wake,
    } = decision;
    if step == Some(Step::DeleteJob) {
        // Before the status write: a crash between the two must not leave a failed run with running pods.
        cluster.delete::<Job>(&run, &job::name(&run, &old)).await?;
    }
    if status != old {
        cluster.write_status(&run, &status).await?;
        record_metrics(&old, &status, &cluster);
        cluster.announce(&run, notices).await;
    }
    Ok(wake_at(wake))
}

/// Those of a restored run have names from its former UID.
async fn delete_jobs(run: &BulkLoadRun, cluster: &Cluster) -> Result<()> {
    let labelled = ListParams::default().labels(&format!("{}={}", names::RUN, run.name_any()));
    for job in cluster.beside::<Job>(run).list_metadata(&labelled).await? {
        cluster.delete::<Job>(run, &job.name_any()).await?;
    }
    Ok(())
}

fn record_metrics(old: &BulkLoadRunStatus, new: &BulkLoadRunStatus, cluster: &Cluster) {
    let result = match new.phase {
        Some(Phase::Succeeded) if has_reason(&new.conditions, OVERTAKEN) => {
            Some(RunResult::Overtaken)
        }
        Some(Phase::Succeeded) => Some(RunResult::Succeeded),
        Some(Phase::Failed) => Some(RunResult::Failed),
        _ => None,
    };
    if let Some(result) = result {
        cluster.metrics.runs(result).inc();
    }
    let stage = new
        .stages
        .iter()
        .find(|stage| Some(stage.name) == old.progress.stage);
    if let Some((name, start, end)) =
        stage.and_then(|it| Some((it.name, it.start_time?, it.completion_time?)))
    {
        cluster
            .metrics
            .stage_seconds(name)
            .observe((end - start).as_seconds_f64());
    }
}
