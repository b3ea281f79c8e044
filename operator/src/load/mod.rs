//! The controller of BulkLoads: it decides which runs exist.

pub mod calendar;
mod check;
mod decide;
pub mod deletion;
mod dependencies;
mod endings;
mod health;
mod one_off;
mod requests;
mod rollback;
mod slots;
mod stuck;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use bulkload_crds::{
    BulkLoad, BulkLoadRun, BulkLoadRunSpec, BulkLoadSpec, BulkLoadStatus, RunRecord,
};
use k8s_openapi::api::batch::v1::Job;
use kube::{
    Resource, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
    runtime::controller::Action,
};
use serde_json::{Value, json};

use self::decide::{Step, Surroundings, decide};
use crate::{
    cluster::{CachedLoad, CachedRun, Cluster, Result, now, patch_metadata, wake_at},
    conditions::{Health, INVALID_SPEC, Notice, State},
    names,
};

pub async fn reconcile(cached: Arc<CachedLoad>, cluster: Arc<Cluster>) -> Result<Action> {
    if cluster.runs.wait_until_ready().await.is_err() {
        return Ok(Action::await_change());
    }
    let namespace = &cached.meta().namespace;
    let neighbours = cluster
        .runs
        .state_filter(|run| run.meta().namespace == *namespace);
    let runs: Vec<&BulkLoadRun> = neighbours
        .iter()
        .filter_map(|run| run.0.as_ref().ok())
        .collect();
    if cached.meta().deletion_timestamp.is_some() {
        return deletion::finish(&cached, &runs, &cluster).await;
    }
    let load = match &cached.0 {
        Ok(load) => load,
        Err(invalid) => return report_undecodable(&cached, &invalid.error, &cluster).await,
    };

    let check = check::run(load, &cluster).await?;
    let others = match load.spec.depends_on[..] {
        [] => Vec::new(),
        _ => cluster
            .loads
            .state_filter(|other| other.meta().namespace == *namespace),
    };
    let loads: Vec<&BulkLoad> = others
        .iter()
        .filter_map(|other| other.0.as_ref().ok())
        .collect();
    let decision = decide(
        load,
        Surroundings {
            runs: &runs,
            loads: &loads,
            check,
        },
        &cluster.settings,
        now(),
    );
    if load.status.as_ref() != Some(&decision.status) {
        cluster.write_status(load, &decision.status).await?;
        cluster.announce(load, decision.notices).await;
    } else if !decision.steps.is_empty() && !cluster.is_current(load).await? {
        // An old status may list a run that has since ended and been removed.
        return Ok(Action::await_change());
    }
    for step in decision.steps {
        match step {
            Step::Create(record) => {
                deletion::hold(load, &cluster).await?;
                if let Err(error) = cluster.create(&build_run(load, &record)).await {
                    cluster
                        .announce(load, [Notice::warning("RunNotCreated", error.to_string())])
                        .await;
                    return Err(error);
                }
            }
            Step::Instruct(record) => {
                let annotations = json!({"annotations": instructions(&record)});
                patch_metadata(
                    &cluster.beside::<CachedRun>(load),
                    &record.name,
                    annotations,
                )
                .await?;
            }
            Step::DeleteCheck(name) => cluster.delete::<Job>(load, &name).await?,
            Step::Delete(name) => cluster.delete::<CachedRun>(load, &name).await?,
        }
    }
    Ok(wake_at(decision.wake))
}

/// What a run is told after its creation, as annotations.
fn instructions(record: &RunRecord) -> BTreeMap<String, String> {
    [
        (names::RETRIES.into(), record.retries.to_string()),
        (names::CANCELLED.into(), record.cancelled.to_string()),
        (
            names::IGNORES_EXPECT.into(),
            record.ignores_expect.to_string(),
        ),
    ]
    .into()
}

fn build_run(load: &BulkLoad, record: &RunRecord) -> BulkLoadRun {
    BulkLoadRun {
        metadata: ObjectMeta {
            name: Some(record.name.clone()),
            namespace: load.namespace(),
            labels: Some([(names::LOAD.into(), load.name_any())].into()),
            annotations: Some(instructions(record)),
            owner_references: Some(load.controller_owner_ref(&()).into_iter().collect()),
            ..ObjectMeta::default()
        },
        spec: BulkLoadRunSpec {
            bulk_load: load.name_any(),
            number: record.number,
            trigger: record.trigger,
            slot: record.slot,
            request: record.request.clone(),
            snapshot: load.spec.clone(),
        },
        status: None,
    }
}

/// Marks a spec that the CRD admits and our types don't, and leaves the rest of its status as it is.
async fn report_undecodable(load: &CachedLoad, error: &str, cluster: &Cluster) -> Result<Action> {
    #[derive(Clone, Debug, serde::Deserialize, Resource)]
    #[resource(inherit = BulkLoad)]
    struct Undecoded {
        metadata: ObjectMeta,
        spec: Value,
        status: BulkLoadStatus,
    }
    let api = cluster.beside::<Undecoded>(load);
    let Undecoded {
        spec,
        status: BulkLoadStatus {
            conditions: old, ..
        },
        ..
    } = api.get(&load.name_any()).await?;
    let placed = serde_path_to_error::deserialize::<_, BulkLoadSpec>(spec).err();
    let error = &placed.map_or_else(|| error.into(), |error| format!("spec.{error}"));
    let (mut conditions, generation) = (old.clone(), load.meta().generation.unwrap_or_default());
    Health::new(State::Stalled, INVALID_SPEC, error).write(&mut conditions, generation, now());
    if conditions != old {
        let patch = json!({
            "metadata": {"resourceVersion": load.resource_version()},
            "status": {"observedGeneration": generation, "conditions": conditions},
        });
        api.patch_status(
            &load.name_any(),
            &PatchParams::default(),
            &Patch::Merge(patch),
        )
        .await?;
        cluster
            .announce(load, [Notice::warning(INVALID_SPEC, error)])
            .await;
    }
    Ok(Action::await_change())
}
