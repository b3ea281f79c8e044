//! The operator's calls to the API server.

use std::fmt::Debug;

use bulkload_crds::{BulkLoad, BulkLoadRun, digest};
use chrono::{SubsecRound, Utc};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
    core::DeserializeGuard,
    runtime::{
        controller::Action,
        events::{Event, EventType, Recorder},
        reflector::Store,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    Settings, Time,
    conditions::{Notice, clipped},
    metrics::Metrics,
};

const MAX_EVENT_BYTES: usize = 1_024;

pub type Result<T> = std::result::Result<T, kube::Error>;
/// Guarded, because one object that can't be decoded would otherwise stop the whole watch.
pub type CachedLoad = DeserializeGuard<BulkLoad>;
/// Cached without its snapshot.
pub type CachedRun = DeserializeGuard<BulkLoadRun>;

pub trait Object:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

impl<K> Object for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

pub struct Cluster {
    pub client: Client,
    pub settings: Settings,
    pub loads: Store<CachedLoad>,
    pub runs: Store<CachedRun>,
    pub recorder: Recorder,
    pub metrics: Metrics,
}

impl Cluster {
    /// The API of `K` in the namespace of `object`.
    pub fn beside<K: Object>(&self, object: &impl Resource) -> Api<K> {
        Api::namespaced(
            self.client.clone(),
            object.meta().namespace.as_deref().unwrap_or_default(),
        )
    }

    /// Fails with a conflict if the object has changed since it was read.
    pub async fn write_status<K: Object>(&self, object: &K, status: &impl Serialize) -> Result<()> {
        let patch = serde_json::from_value(json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": object.resource_version()},
            {"op": "add", "path": "/status", "value": status},
        ]));
        let patch = Patch::<()>::Json(patch.map_err(kube::Error::SerdeError)?);
        self.beside::<K>(object)
            .patch_status(&object.name_any(), &PatchParams::default(), &patch)
            .await
            .map(drop)
    }

    /// Whether the cache's copy is the server's.
    pub async fn is_current<K: Object>(&self, object: &K) -> Result<bool> {
        let live = self
            .beside::<K>(object)
            .get_metadata_opt(&object.name_any())
            .await?;
        Ok(live.is_some_and(|live| live.resource_version() == object.resource_version()))
    }

    /// A child's name is its lock, so meeting it already made is success.
    pub async fn create<K: Object + Serialize>(&self, child: &K) -> Result<()> {
        match self
            .beside::<K>(child)
            .create(&PostParams::default(), child)
            .await
        {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            result => result.map(drop),
        }
    }

    /// The object stays until its pods have gone, so its absence proves that they have stopped.
    pub async fn delete<K: Object>(&self, beside: &impl Resource, name: &str) -> Result<()> {
        let api = self.beside::<K>(beside);
        unless_gone(api.delete(name, &DeleteParams::foreground()).await)
    }

    /// Events are a courtesy: failing to record one fails nothing.
    pub async fn announce(&self, object: &impl Object, notices: impl IntoIterator<Item = Notice>) {
        let (namespace, name) = (object.namespace(), object.name_any());
        for Notice {
            warning,
            reason,
            note,
        } in notices
        {
            if warning {
                tracing::warn!(namespace, name, reason, "{note}");
            } else {
                tracing::info!(namespace, name, reason, "{note}");
            }
            let event = Event {
                type_: if warning {
                    EventType::Warning
                } else {
                    EventType::Normal
                },
                // The recorder folds events of one reason and action into a series, whatever their notes.
                action: format!("Reconcile-{}", digest(&note)),
                reason,
                note: Some(clipped(&note, MAX_EVENT_BYTES)),
                secondary: None,
            };
            if let Err(error) = self.recorder.publish(&event, &object.object_ref(&())).await {
                tracing::debug!(%error, "could not record an event");
            }
        }
    }
}

/// The API of one namespace, or of all.
pub fn watched<K: Object>(client: &Client, namespace: Option<&str>) -> Api<K> {
    namespace.map_or_else(
        || Api::all(client.clone()),
        |namespace| Api::namespaced(client.clone(), namespace),
    )
}

/// Takes it for success that the object has gone.
pub fn unless_gone<T>(result: Result<T>) -> Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        result => result.map(drop),
    }
}

pub async fn patch_metadata<K: Object>(api: &Api<K>, name: &str, metadata: Value) -> Result<K> {
    api.patch(
        name,
        &PatchParams::default(),
        &Patch::Merge(json!({"metadata": metadata})),
    )
    .await
}

/// Whole seconds, so that a status equals itself when it is read back.
pub fn now() -> Time {
    Utc::now().trunc_subsecs(0)
}

/// Timers do not follow a clock that is set or a machine that sleeps, so none is longer than ten minutes.
pub fn wake_at(time: Option<Time>) -> Action {
    time.map_or_else(Action::await_change, |time| {
        Action::requeue(
            (time - Utc::now())
                .to_std()
                .unwrap_or_default()
                .min(std::time::Duration::from_secs(600)),
        )
    })
}
