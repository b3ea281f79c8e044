//! A worker's pod. It passes the restricted Pod Security level and holds no API token.

use bulkload_crds::{
    BulkLoadSpec, Resources, Scratch, Variable, Workers,
    protocol::{ASSIGNMENT_PATH, OUTCOME_PATH, SCRATCH_PATH, SECRETS_PATH, Stage},
};
use serde_json::{Value, json};

use crate::{Settings, names};

pub const CONTAINER: &str = "worker";
const PROGRAM: &str = "/usr/local/bin/bulkload";
const USER: u32 = 65_532;
const DEFAULT_PROGRESS_SECONDS: u32 = 600;
const DISK: &str = "ephemeral-storage";

pub fn build(spec: &BulkLoadSpec, stage: Stage, image: &str, settings: &Settings) -> Value {
    let (workers, template) = (&spec.workers, &spec.workers.pod_template.spec);
    let (folder, file) = ASSIGNMENT_PATH
        .rsplit_once('/')
        .expect("the path is absolute");
    let annotation = format!("metadata.annotations['{}']", names::ASSIGNMENT);
    let mut volumes = vec![
        json!({"name": "assignment", "downwardAPI": {"items": [{"path": file, "fieldRef": {"fieldPath": annotation}}]}}),
        scratch_volume(workers.scratch.as_ref(), settings),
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
    let pull_secrets = settings
        .worker_pull_secrets
        .iter()
        .chain(template.image_pull_secrets.iter().map(|it| &it.name));
    let architecture = settings
        .worker_architecture
        .iter()
        .map(|name| ("kubernetes.io/arch", name));
    let selected = workers
        .node_selector
        .iter()
        .chain(&template.node_selector)
        .map(|(key, value)| (key.as_str(), value));
    let user = (!settings.assigned_ids).then_some(USER);
    // The image of a run from before an upgrade may not.
    let answers_probes = image == settings.worker_image;
    json!({
        "restartPolicy": "Never",
        // Any task may be killed at any moment, so there is nothing to wait for.
        "terminationGracePeriodSeconds": 1,
        "serviceAccountName": workers.service_account_name,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "imagePullSecrets": pull_secrets.map(|name| json!({"name": name})).collect::<Value>(),
        "nodeSelector": architecture.chain(selected).map(|(key, value)| (key, value.as_str())).collect::<Value>(),
        "tolerations": workers.tolerations.iter().chain(&template.tolerations).collect::<Vec<_>>(),
        "affinity": template.affinity.as_ref().or(workers.affinity.as_ref()),
        "topologySpreadConstraints": template.topology_spread_constraints,
        "priorityClassName": template.priority_class_name,
        "schedulerName": template.scheduler_name,
        "securityContext": {
            "runAsNonRoot": true, "runAsUser": user, "runAsGroup": user, "fsGroup": user,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [{
            "name": CONTAINER,
            "image": image,
            "imagePullPolicy": settings.worker_pull_policy,
            "command": [PROGRAM, "stage", stage],
            "env": variables(workers, settings),
            "resources": resources(workers),
            "volumeMounts": mounts,
            "livenessProbe": answers_probes.then(|| progress_probe(workers)),
            "readinessProbe": (answers_probes && stage.is_indexed()).then(hold_probe),
            "terminationMessagePath": OUTCOME_PATH,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]},
            },
        }],
        "volumes": volumes,
    })
}

fn variables(workers: &Workers, settings: &Settings) -> Vec<Variable> {
    let own: Vec<_> = workers.pod_template.variables().cloned().collect();
    let given = settings
        .worker_env
        .iter()
        .cloned()
        .chain([("TMPDIR".into(), SCRATCH_PATH.into())]);
    let given = given.filter(|(name, _)| own.iter().all(|variable| variable.name != *name));
    given
        .map(|(name, value)| Variable {
            name,
            value: Some(value),
            value_from: None,
        })
        .chain(own.clone())
        .collect()
}

/// An `emptyDir`'s limit reserves nothing by itself.
fn resources(workers: &Workers) -> Resources {
    let mut resources = workers.resources.clone().unwrap_or_default();
    if let Some(Scratch {
        size,
        storage_class_name: None,
    }) = &workers.scratch
        && !resources.limits.contains_key(DISK)
    {
        resources
            .requests
            .entry(DISK.into())
            .or_insert_with(|| size.clone());
    }
    resources
}

fn progress_probe(workers: &Workers) -> Value {
    let seconds = workers
        .progress_deadline_seconds
        .unwrap_or(DEFAULT_PROGRESS_SECONDS);
    let period = (seconds / 10).clamp(2, 60);
    json!({
        "exec": {"command": [PROGRAM, "alive", seconds.to_string()]},
        "initialDelaySeconds": period, "periodSeconds": period, "timeoutSeconds": 30, "failureThreshold": 2,
    })
}

/// It only makes events. A pod that turned unready would hide a dead node, block drains and be evicted by Kueue.
fn hold_probe() -> Value {
    json!({
        "exec": {"command": [PROGRAM, "held"]},
        "periodSeconds": 15, "timeoutSeconds": 10, "failureThreshold": i32::MAX,
    })
}

fn scratch_volume(scratch: Option<&Scratch>, settings: &Settings) -> Value {
    match scratch {
        Some(Scratch {
            size,
            storage_class_name: Some(class),
        }) => {
            let claim = json!({
                "accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": {"requests": {"storage": size}},
            });
            json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}})
        }
        _ => {
            let size = scratch
                .map(|scratch| &scratch.size.0)
                .or(settings.worker_scratch_size.as_ref());
            json!({"name": "scratch", "emptyDir": {"sizeLimit": size}})
        }
    }
}
