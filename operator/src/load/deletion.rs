//! Deleting a BulkLoad: its runs stop, then a `forget` Job removes its staged files and receipts.
//!
//! The finalizer never outlasts the chance of doing that. It is released when the namespace is being deleted, when the
//! Job fails or can't start, when the operator is uninstalled, and when the operator's own namespace is deleted.

use std::time::Duration;

use bulkload_crds::{BulkLoad, BulkLoadRun};
use chrono::TimeDelta;
use k8s_openapi::api::batch::v1::Job;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, PostParams},
    runtime::controller::Action,
};
use serde_json::json;

use crate::{
    cluster::{
        CachedLoad, CachedRun, Cluster, Object, Result, now, patch_metadata, unless_gone, watched,
    },
    conditions::Notice,
    from_kubernetes, names,
    run::{
        job,
        observe::{Observed, observe},
    },
};

/// How long a deletion waits for pods that don't stop, or for one that doesn't start.
const PATIENCE: TimeDelta = TimeDelta::minutes(2);
const POLL: Duration = Duration::from_secs(1);

enum Forgetting {
    InProgress,
    Done,
    Abandoned(String),
}

/// Called before a run is created, so that a load which has staged nothing is deleted at once.
pub async fn hold(load: &BulkLoad, cluster: &Cluster) -> Result<()> {
    if is_held(load) {
        return Ok(());
    }
    let api = cluster.beside::<CachedLoad>(load);
    set_finalizer(&api, &api.get(&load.name_any()).await?, true).await
}

pub async fn finish(
    cached: &CachedLoad,
    runs: &[&BulkLoadRun],
    cluster: &Cluster,
) -> Result<Action> {
    if !is_held(cached) {
        return Ok(Action::await_change());
    }
    let forgetting = match &cached.0 {
        Ok(load) => forget(load, runs, cluster).await?,
        Err(invalid) => Forgetting::Abandoned(invalid.error.clone()),
    };
    if let Forgetting::InProgress = forgetting {
        return Ok(Action::requeue(POLL));
    }
    set_finalizer(&cluster.beside(cached), cached, false).await?;
    if let (Forgetting::Done, Ok(load)) = (&forgetting, &cached.0) {
        // It has no owner, and would stand beside the Jobs of a new BulkLoad of the same name.
        cluster
            .delete::<Job>(load, &job::forget(load, &cluster.settings).name_any())
            .await?;
    }
    if let Forgetting::Abandoned(cause) = forgetting {
        let note = format!("staged files and receipts may remain: {cause}");
        cluster
            .announce(cached, [Notice::warning("StagingNotCleaned", note)])
            .await;
    }
    Ok(Action::await_change())
}

async fn forget(load: &BulkLoad, runs: &[&BulkLoadRun], cluster: &Cluster) -> Result<Forgetting> {
    if !cluster.is_current(load).await? {
        // The name may already belong to a new BulkLoad, whose runs and files these would be.
        return Ok(Forgetting::InProgress);
    }
    let overdue = load
        .metadata
        .deletion_timestamp
        .as_ref()
        .is_some_and(|at| now() > from_kubernetes(at) + PATIENCE);
    let wait = |cause: String| {
        if overdue {
            Forgetting::Abandoned(cause)
        } else {
            Forgetting::InProgress
        }
    };

    let own: Vec<_> = runs
        .iter()
        .filter(|run| run.spec.bulk_load == load.name_any())
        .collect();
    for run in own
        .iter()
        .filter(|run| run.metadata.deletion_timestamp.is_none())
    {
        cluster.delete::<CachedRun>(load, &run.name_any()).await?;
    }
    if let Some(run) = own.first() {
        return Ok(wait(format!(
            "the pods of {} have not stopped",
            run.name_any()
        )));
    }
    if let Some(refusal) = cluster.settings.refusal(load, &job::forgetting(load)) {
        return Ok(Forgetting::Abandoned(refusal));
    }

    let job = job::forget(load, &cluster.settings);
    let forgetting = match observe(cluster, load, &job.name_any()).await? {
        Observed::Missing => match cluster.create(&job).await {
            Ok(()) => Forgetting::InProgress,
            Err(error) if is_namespace_terminating(&error) => {
                Forgetting::Abandoned("the namespace is going".into())
            }
            Err(error) => wait(error.to_string()),
        },
        Observed::Active { running: true, .. } => Forgetting::InProgress,
        Observed::Active { obstacle, .. } => {
            wait(obstacle.unwrap_or_else(|| "no pod started".into()))
        }
        Observed::Suspended => wait("a queue holds its Job".into()),
        Observed::Lost(cause) => Forgetting::Abandoned(cause),
        Observed::Succeeded(_) => Forgetting::Done,
        Observed::Failed { message, .. } => Forgetting::Abandoned(message),
    };
    if let Forgetting::Abandoned(_) = forgetting {
        // Were it to start later, it could remove the files of a new BulkLoad of the same name.
        cluster.delete::<Job>(load, &job.name_any()).await?;
    }
    Ok(forgetting)
}

/// Holds or releases every BulkLoad that has started a run.
pub async fn set_finalizers(client: &Client, namespace: Option<&str>, held: bool) -> Result<()> {
    let mut page = ListParams::default().limit(100);
    loop {
        let list = watched::<CachedLoad>(client, namespace).list(&page).await?;
        for load in &list {
            let has_run = load
                .0
                .as_ref()
                .is_ok_and(|load| load.status.as_ref().is_some_and(|it| it.run_count > 0));
            if !held || has_run && load.meta().deletion_timestamp.is_none() {
                let api = watched(client, load.namespace().as_deref());
                let mut result = set_finalizer(&api, load, held).await;
                while matches!(&result, Err(kube::Error::Api(status)) if status.is_conflict()) {
                    result = async {
                        set_finalizer(&api, &api.get(&load.name_any()).await?, held).await
                    }
                    .await;
                }
                unless_gone(result)?;
            }
        }
        page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(());
        }
    }
}

fn is_held(load: &impl Resource) -> bool {
    load.finalizers()
        .iter()
        .any(|finalizer| finalizer == names::FINALIZER)
}

async fn set_finalizer<K: Object>(api: &Api<K>, load: &K, held: bool) -> Result<()> {
    if is_held(load) != held {
        let others = load
            .finalizers()
            .iter()
            .map(String::as_str)
            .filter(|other| *other != names::FINALIZER);
        let finalizers: Vec<_> = others.chain(held.then_some(names::FINALIZER)).collect();
        let metadata =
            json!({"resourceVersion": load.resource_version(), "finalizers": finalizers});
        patch_metadata(api, &load.name_any(), metadata).await?;
    }
    Ok(())
}

/// Asks with a dry run, which needs no right to read namespaces.
pub async fn own_namespace_is_terminating(client: &Client) -> bool {
    let probe = BulkLoadRun::new("probe", Default::default());
    let dry_run = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    let result = Api::<BulkLoadRun>::default_namespaced(client.clone())
        .create(&dry_run, &probe)
        .await;
    result.is_err_and(|error| is_namespace_terminating(&error))
}

fn is_namespace_terminating(error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else {
        return false;
    };
    status
        .details
        .iter()
        .flat_map(|details| &details.causes)
        .any(|cause| cause.reason == "NamespaceTerminating")
}
