//! The Jobs. Their pods pass the restricted Pod Security level and hold no API token.

use bulkload_crds::{
    BulkLoad, BulkLoadRun, BulkLoadRunStatus, BulkLoadSpec, Scratch,
    protocol::{ASSIGNMENT_PATH, Assignment, EXIT_PERMANENT, OUTCOME_PATH, SCRATCH_PATH, SECRETS_PATH, Stage},
};
use k8s_openapi::api::batch::v1::Job;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::decide::spec;
use crate::{Settings, names};

pub const CONTAINER: &str = "worker";
const USER: u32 = 65_532;
const DEFAULT_PARALLELISM: u32 = 8;
/// Kubernetes waits 10 s before the first and doubles that, so a task outlasts a fault of two and a half minutes.
const TASK_RETRIES: u32 = 4;
/// Finished pods keep their logs over a weekend.
const KEEP_SECONDS: u32 = 3 * 86_400;
/// A pod that holds a volume, or whose BulkLoad has gone, is not worth keeping.
const BRIEF_KEEP_SECONDS: u32 = 300;
const FORGET_DEADLINE_SECONDS: u32 = 3_600;

fn current_stage(status: &BulkLoadRunStatus) -> Stage {
    status.progress.stage.unwrap_or(Stage::Plan)
}

/// The name of the current stage's Job.
pub fn name(run: &BulkLoadRun, status: &BulkLoadRunStatus) -> String {
    names::job(&run.name_any(), &run.uid().unwrap_or_default(), current_stage(status), status.retries)
}

/// The Job of the current stage.
pub fn stage(run: &BulkLoadRun, status: &BulkLoadRunStatus, settings: &Settings) -> Job {
    let stage = current_stage(status);
    let assignment = Assignment {
        namespace: run.namespace().unwrap_or_default(),
        name: run.spec.bulk_load.clone(),
        slot: run.spec.slot,
        identity: format!("{}{}", run.spec.request, run.spec.snapshot.fingerprint()),
        receipt_prefix: run.spec.request.clone(),
        plan: status.plan.clone(),
        spec: spec(run, status).clone(),
    };
    let tasks = status.stages.iter().find(|entry| entry.name == stage).map_or(1, |entry| entry.tasks);
    let labels =
        [(names::RUN, run.name_any())].into_iter().chain((tasks == 1).then(|| (names::SOLE_TASK, "true".into())));
    let mut job = build(assignment, stage, tasks, labels, &status.image, settings);
    job.metadata.name = Some(name(run, status));
    // Blocking, so that a deleted run stays until its pods have stopped.
    let mut owner = run.controller_owner_ref(&());
    owner.iter_mut().for_each(|owner| owner.block_owner_deletion = Some(true));
    job.metadata.owner_references = Some(owner.into_iter().collect());
    job
}

/// What the `forget` Job is told: only where files may be, so that it needs few Secrets.
pub fn forgetting(load: &BulkLoad) -> BulkLoadSpec {
    let mut spec = BulkLoadSpec { sources: Vec::new(), ..load.spec.clone() };
    spec.targets.retain(|target| target.hbase.as_ref().is_some_and(|hbase| hbase.load_from.is_some()));
    spec.workers.scratch = None;
    spec
}

/// It has no owner, because a foreground deletion of the BulkLoad would delete it at once.
pub fn forget(load: &BulkLoad, settings: &Settings) -> Job {
    let assignment = Assignment {
        namespace: load.namespace().unwrap_or_default(),
        name: load.name_any(),
        slot: None,
        identity: String::new(),
        receipt_prefix: String::new(),
        plan: None,
        spec: forgetting(load),
    };
    let mut job = build(assignment, Stage::Forget, 1, [], &settings.worker_image, settings);
    job.metadata.name = Some(names::job(&load.name_any(), &load.uid().unwrap_or_default(), Stage::Forget, 0));
    if let Some(spec) = &mut job.spec {
        spec.active_deadline_seconds = Some(FORGET_DEADLINE_SECONDS.into());
    }
    job
}

fn build(
    mut assignment: Assignment,
    stage: Stage,
    tasks: u32,
    more_labels: impl IntoIterator<Item = (&'static str, String)>,
    image: &str,
    settings: &Settings,
) -> Job {
    // A worker sizes its threads and its memory from these.
    assignment.spec.workers.resources.get_or_insert_with(|| settings.worker_resources.clone());
    let workers = &assignment.spec.workers;
    let mut labels = workers.labels.clone();
    let own = [(names::LOAD, assignment.name.clone()), (names::STAGE, stage.to_string())];
    labels.extend(own.into_iter().chain(more_labels).map(|(key, value)| (key.to_owned(), value)));
    let holds_volume = workers.scratch.as_ref().is_some_and(|scratch| scratch.storage_class_name.is_some());

    let mut spec = json!({
        "completions": tasks,
        "parallelism": workers.parallelism.unwrap_or(DEFAULT_PARALLELISM).min(tasks),
        "ttlSecondsAfterFinished": if holds_volume || stage == Stage::Forget { BRIEF_KEEP_SECONDS } else { KEEP_SECONDS },
        "podFailurePolicy": {"rules": [
            {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
            {"action": "FailJob", "onExitCodes": {"containerName": CONTAINER, "operator": "In", "values": [EXIT_PERMANENT]}},
        ]},
        "template": {
            "metadata": {"labels": labels, "annotations": {names::ASSIGNMENT: json!(assignment).to_string()}},
            "spec": pod(&assignment.spec, stage, image, settings),
        },
    });
    if stage.is_indexed() {
        spec["completionMode"] = json!("Indexed");
        spec["backoffLimitPerIndex"] = json!(TASK_RETRIES);
        spec["maxFailedIndexes"] = json!(0);
    } else {
        spec["backoffLimit"] = json!(TASK_RETRIES);
    }
    let job = json!({"metadata": {"namespace": assignment.namespace, "labels": labels}, "spec": spec});
    serde_json::from_value(job).expect("every value has its field's type")
}

fn pod(spec: &BulkLoadSpec, stage: Stage, image: &str, settings: &Settings) -> Value {
    let workers = &spec.workers;
    let (folder, file) = ASSIGNMENT_PATH.rsplit_once('/').expect("the path is absolute");
    let annotation = format!("metadata.annotations['{}']", names::ASSIGNMENT);
    let mut volumes = vec![
        json!({"name": "assignment", "downwardAPI": {"items": [{"path": file, "fieldRef": {"fieldPath": annotation}}]}}),
        scratch_volume(workers.scratch.as_ref()),
    ];
    let mut mounts = vec![
        json!({"name": "assignment", "mountPath": folder, "readOnly": true}),
        json!({"name": "scratch", "mountPath": SCRATCH_PATH}),
    ];
    for (index, secret) in spec.secrets().into_iter().enumerate() {
        let name = format!("secret-{index}");
        volumes.push(json!({"name": name, "secret": {"secretName": secret}}));
        mounts.push(json!({"name": name, "mountPath": format!("{SECRETS_PATH}/{secret}"), "readOnly": true}));
    }
    let env = settings.worker_env.iter().cloned().chain([("TMPDIR".into(), SCRATCH_PATH.into())]);
    json!({
        "restartPolicy": "Never",
        // Any task may be killed at any moment, so there is nothing to wait for.
        "terminationGracePeriodSeconds": 1,
        "serviceAccountName": workers.service_account_name,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "imagePullSecrets": settings.worker_pull_secrets.iter().map(|name| json!({"name": name})).collect::<Value>(),
        "nodeSelector": workers.node_selector,
        "tolerations": workers.tolerations,
        "affinity": workers.affinity,
        "securityContext": {
            "runAsNonRoot": true, "runAsUser": USER, "runAsGroup": USER, "fsGroup": USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [{
            "name": CONTAINER,
            "image": image,
            "imagePullPolicy": settings.worker_pull_policy,
            "command": ["/usr/local/bin/bulkload", "stage", stage.name()],
            "env": env.map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>(),
            "resources": workers.resources,
            "volumeMounts": mounts,
            "terminationMessagePath": OUTCOME_PATH,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]},
            },
        }],
        "volumes": volumes,
    })
}

fn scratch_volume(scratch: Option<&Scratch>) -> Value {
    match scratch {
        Some(Scratch { size, storage_class_name: Some(class) }) => {
            let claim = json!({
                "accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": {"requests": {"storage": size}},
            });
            json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}})
        }
        _ => json!({"name": "scratch", "emptyDir": {"sizeLimit": scratch.map(|scratch| &scratch.size)}}),
    }
}
