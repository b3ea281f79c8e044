//! What has become of a Job. However many tasks it has, this reads at most two pages of its pods.

use bulkload_crds::protocol::{EXIT_PERMANENT, Outcome};
use chrono::TimeDelta;
use k8s_openapi::api::{
    batch::v1::{Job, JobStatus},
    core::v1::{
        ContainerState, ContainerStateTerminated, ContainerStatus, Event, Pod, PodCondition,
    },
};
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, ListParams},
};

use super::pod::CONTAINER;
use crate::{
    Time,
    cluster::{Cluster, Result, now, unless_gone},
    conditions::INVALID_SPEC,
    from_kubernetes, names,
};

/// The reason of a task that filled its disk.
pub const EVICTED: &str = "Evicted";
/// The reason of a pod that ended without a report.
pub const WORKER_FAILED: &str = "WorkerFailed";
const PODS_READ: u32 = 50;
/// How long a node may be silent about a pod before the pod counts as lost.
const SILENCE: TimeDelta = TimeDelta::seconds(45);
/// A Job repeats a task without end when its node evicts it, even if the task is what fills each node's disk.
const MOST_DISK_EVICTIONS: usize = 3;
const SIDECAR_GRACE_SECONDS: u32 = 30;

#[derive(Debug, PartialEq)]
pub enum Observed {
    Missing,
    /// A queue holds the Job until there is quota.
    Suspended,
    /// `obstacle` says why no pod is running, or what holds a running one back, where that is known.
    Active {
        done: u32,
        running: bool,
        /// Whether any pod has started, even one that has ended since.
        has_run: bool,
        obstacle: Option<String>,
    },
    /// Through no fault of its tasks, only a new Job can finish them.
    Lost(String),
    /// With the report of its only pod, if that still exists.
    Succeeded(Option<Outcome>),
    Failed {
        reason: String,
        message: String,
        outcome: Outcome,
    },
}

impl Observed {
    /// Whether a pod of the Job is known to have started, or may have.
    pub fn has_run(&self) -> bool {
        match self {
            Self::Missing | Self::Suspended => false,
            Self::Active { has_run, .. } => *has_run,
            Self::Lost(_) | Self::Succeeded(_) | Self::Failed { .. } => true,
        }
    }

    /// Of a Job that the API server would not create. An error that says nothing of the Job is passed on.
    pub fn refused(error: kube::Error) -> Result<Self> {
        const BAD_REQUEST: u16 = 400;
        match error {
            kube::Error::Api(status) if status.is_invalid() || status.code == BAD_REQUEST => {
                let outcome = Outcome {
                    untouched: true,
                    ..Outcome::default()
                };
                let message = format!("spec.workers: {}", status.message);
                Ok(Self::Failed {
                    reason: INVALID_SPEC.into(),
                    message,
                    outcome,
                })
            }
            kube::Error::Api(status) if status.is_forbidden() => Ok(Self::Active {
                done: 0,
                running: false,
                has_run: false,
                obstacle: Some(status.message),
            }),
            error => Err(error),
        }
    }
}

/// Also stops the pods that only a sidecar keeps running, since their Job would wait for them for ever.
pub async fn observe(
    cluster: &Cluster,
    beside: &(impl Resource + Sync),
    name: &str,
) -> Result<Observed> {
    let Some(job) = cluster.beside::<Job>(beside).get_opt(name).await? else {
        return Ok(Observed::Missing);
    };
    let status = job.status.clone().unwrap_or_default();
    let api = cluster.beside::<Pod>(beside);
    let mut params = ListParams::default().limit(PODS_READ);
    params = params.labels(&format!(
        "batch.kubernetes.io/controller-uid={}",
        job.uid().unwrap_or_default()
    ));
    let mut pods = Vec::new();
    if is_sole(&job) {
        pods.extend(api.list(&params).await?);
    } else {
        pods.extend(
            api.list(&params.clone().fields("status.phase=Failed"))
                .await?,
        );
        if status.ready.unwrap_or(0) < status.active.unwrap_or(0).max(1) {
            pods.extend(
                api.list(&params.fields("status.phase!=Succeeded,status.phase!=Failed"))
                    .await?,
            );
        }
    }

    let mut observed = classify(&job, &pods, now());
    for pod in pods.iter().filter(|pod| lingers(pod)) {
        let params = DeleteParams::default().grace_period(SIDECAR_GRACE_SECONDS);
        unless_gone(api.delete(&pod.name_any(), &params).await)?;
    }
    if let Observed::Active {
        running,
        obstacle: obstacle @ None,
        ..
    } = &mut observed
        && (!*running || has_hold_probe(&job))
    {
        let warnings = async |fields: String| {
            let params = ListParams::default().fields(&format!("type=Warning,{fields}"));
            let mut events = cluster.beside::<Event>(beside).list(&params).await?.items;
            events.sort_by_key(|event| event.last_timestamp.clone());
            Ok::<_, kube::Error>(events)
        };
        *obstacle = if *running {
            hold(&warnings("reason=Unhealthy".into()).await?, name, now())
        } else {
            // A missing Secret is reported on the pod; a quota or a Pod Security refusal on the Job, which has no pod.
            // Scheduling is read from the pod's condition instead, which unlike an event does not outlive its cause.
            let pending = pods.iter().find(|pod| phase(pod) == "Pending");
            let uid = pending
                .map_or_else(|| job.uid(), Pod::uid)
                .unwrap_or_default();
            let fields = format!("reason!=FailedScheduling,involvedObject.uid={uid}");
            warnings(fields).await?.pop().and_then(|it| it.message)
        };
    }
    Ok(observed)
}

/// Without one, no event tells of a hold.
pub fn has_hold_probe(job: &Job) -> bool {
    let pod = job.spec.iter().flat_map(|spec| &spec.template.spec);
    pod.flat_map(|pod| &pod.containers)
        .any(|it| it.name == CONTAINER && it.readiness_probe.is_some())
}

/// What the probe of a pod of `job` has lately said holds it back. The newest event is the last.
pub fn hold(events: &[Event], job: &str, now: Time) -> Option<String> {
    events.iter().rev().find_map(|event| {
        // After 25 events of a pod, the kubelet reports only one in five minutes.
        let seconds = if event.count < Some(20) { 40 } else { 330 };
        let is_recent =
            now - from_kubernetes(event.last_timestamp.as_ref()?) < TimeDelta::seconds(seconds);
        let is_ours = event
            .involved_object
            .name
            .as_ref()?
            .starts_with(&format!("{job}-"));
        let message = event.message.as_ref().filter(|_| is_recent && is_ours)?;
        Some(message[message.find("held back by ")?..].trim().into())
    })
}

pub fn classify(job: &Job, pods: &[Pod], now: Time) -> Observed {
    let status = job.status.clone().unwrap_or_default();
    // A sole pod's end is known a second or two before its Job says so, which a short run would feel.
    let ended_with = |code: u8| {
        pods.iter()
            .filter_map(termination)
            .find(|end| end.exit_code == i32::from(code))
    };
    if let Some(end) = ended_with(0).filter(|_| is_sole(job)) {
        let cut_short =
            "the pod's report was cut short, because over five other containers share its space";
        return report(end).map_or_else(
            || failure(INVALID_SPEC, cut_short.into()),
            |it| Observed::Succeeded(Some(it)),
        );
    }
    if condition(&status, "Complete").is_some() {
        return Observed::Succeeded(None);
    }
    let verdict = condition(&status, "Failed");
    let is_permanent = ended_with(EXIT_PERMANENT).is_some();
    if let Some(refusal) = pods
        .iter()
        .find_map(rejection)
        .filter(|_| verdict.is_some() && !is_permanent)
    {
        return Observed::Lost(refusal);
    }
    if verdict.is_some() || is_permanent {
        let telling = pods
            .iter()
            .filter_map(explain)
            .max_by_key(|(weight, _)| *weight);
        let mut failed = telling.map_or_else(
            || failure(WORKER_FAILED, verdict.unwrap_or_default()),
            |(_, it)| it,
        );
        if let Observed::Failed { outcome, .. } = &mut failed {
            // After one pod's passing fault, another may have begun to load.
            let says_so = |pod| {
                termination(pod)
                    .and_then(report)
                    .is_some_and(|report| report.untouched)
            };
            outcome.untouched &= is_permanent || pods.iter().all(says_so);
        }
        return failed;
    }
    if let Some((_, failed)) = keeps_filling_disks(pods).and_then(explain) {
        return failed;
    }
    if job.spec.as_ref().and_then(|spec| spec.suspend) == Some(true) {
        return Observed::Suspended;
    }
    let is_working = |pod: &Pod| phase(pod) == "Running" && silent_since(pod).is_none();
    let running = status.ready.unwrap_or(0) > 0 || pods.iter().any(is_working);
    // The Job's other pods finish first, since a new Job would stop them.
    let mut stopped = pods.iter().filter(|_| !running);
    if let Some(pod) = stopped
        .clone()
        .find(|pod| silent_since(pod).is_some_and(|since| now - since >= SILENCE))
    {
        return Observed::Lost(format!(
            "the node of the pod {} does not answer",
            pod.name_any()
        ));
    }
    let obstacle = stopped.find_map(obstacle);
    let done = status.succeeded.unwrap_or(0).unsigned_abs();
    let has_started = |pod: &Pod| phase(pod) != "Pending" || termination(pod).is_some();
    let has_run = running || done > 0 || status.failed > Some(0) || pods.iter().any(has_started);
    Observed::Active {
        done,
        running,
        has_run,
        obstacle,
    }
}

fn is_sole(job: &Job) -> bool {
    job.spec.as_ref().and_then(|spec| spec.completions) == Some(1)
}

/// The message of the condition, if it holds.
fn condition(status: &JobStatus, kind: &str) -> Option<String> {
    let holding = status
        .conditions
        .iter()
        .flatten()
        .find(|it| it.type_ == kind && it.status == "True")?;
    Some(holding.message.clone().unwrap_or_default())
}

fn pod_condition<'a>(pod: &'a Pod, kind: &str, status: &str) -> Option<&'a PodCondition> {
    pod.status
        .as_ref()?
        .conditions
        .iter()
        .flatten()
        .find(|it| it.type_ == kind && it.status == status)
}

fn phase(pod: &Pod) -> &str {
    pod.status
        .as_ref()
        .and_then(|status| status.phase.as_deref())
        .unwrap_or_default()
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| &status.container_statuses)
        .flatten()
}

fn worker_state(pod: &Pod) -> Option<&ContainerState> {
    containers(pod)
        .find(|container| container.name == CONTAINER)?
        .state
        .as_ref()
}

fn termination(pod: &Pod) -> Option<&ContainerStateTerminated> {
    worker_state(pod)?.terminated.as_ref()
}

fn report(end: &ContainerStateTerminated) -> Option<Outcome> {
    serde_json::from_str(end.message.as_ref()?).ok()
}

fn failure(reason: &str, message: String) -> Observed {
    Observed::Failed {
        reason: reason.into(),
        message,
        outcome: Outcome::default(),
    }
}

/// Whether the worker has ended while a plain container that was injected beside it runs on.
fn lingers(pod: &Pod) -> bool {
    let runs = |container: &ContainerStatus| {
        container
            .state
            .as_ref()
            .is_some_and(|state| state.running.is_some())
    };
    pod.metadata.deletion_timestamp.is_none()
        && termination(pod).is_some()
        && containers(pod).any(runs)
}

/// Since when its node should have spoken of it. Only the node ends a pod that is deleted, and only the control plane
/// calls a pod unready whose containers were last known to be ready.
fn silent_since(pod: &Pod) -> Option<Time> {
    let unready = || {
        pod_condition(pod, "ContainersReady", "True")?;
        pod_condition(pod, "Ready", "False")?
            .last_transition_time
            .as_ref()
    };
    let since = unready().or(pod.metadata.deletion_timestamp.as_ref());
    since
        .filter(|_| !matches!(phase(pod), "Succeeded" | "Failed"))
        .map(from_kubernetes)
}

/// Why its node turned it away before it started, if so.
fn rejection(pod: &Pod) -> Option<String> {
    pod.status
        .as_ref()?
        .message
        .clone()
        .filter(|message| message.starts_with("Pod was rejected"))
}

fn disk_eviction(pod: &Pod) -> Option<&str> {
    let status = pod
        .status
        .as_ref()
        .filter(|status| status.reason.as_deref() == Some("Evicted"))?;
    status
        .message
        .as_deref()
        .filter(|cause| cause.contains("ephemeral") || cause.contains("EmptyDir"))
}

/// A task that passed its own limit would pass it on any node.
fn keeps_filling_disks(pods: &[Pod]) -> Option<&Pod> {
    let task = |pod: &Pod| pod.labels().get(names::TASK).cloned();
    let evicted = || pods.iter().filter(|pod| disk_eviction(pod).is_some());
    evicted().find(|pod| {
        disk_eviction(pod)
            .is_some_and(|cause| cause.starts_with("Usage of EmptyDir volume \"scratch\""))
            || evicted().filter(|other| task(other) == task(pod)).count() >= MOST_DISK_EVICTIONS
    })
}

/// Why a pod failed, with a weight. The pods that a failing Job stops say least.
fn explain(pod: &Pod) -> Option<(u8, Observed)> {
    let name = pod.name_any();
    if let Some(cause) = disk_eviction(pod) {
        let message = format!(
            "pod {name} was evicted: {}; raise spec.workers.scratch.size and retry",
            cause.trim()
        );
        return Some((2, failure(EVICTED, message)));
    }
    let end = termination(pod).filter(|end| end.exit_code != 0)?;
    if end.reason.as_deref() == Some("OOMKilled") {
        let message = format!(
            "pod {name} ran out of memory: raise spec.workers.resources.limits.memory and retry"
        );
        return Some((3, failure("OutOfMemory", message)));
    }
    let mut outcome = report(end).unwrap_or_default();
    Some(match outcome.failure.take() {
        Some(cause) => {
            let weight = if end.exit_code == i32::from(EXIT_PERMANENT) {
                4
            } else {
                2
            };
            (
                weight,
                Observed::Failed {
                    reason: format!("{:?}", cause.reason),
                    message: cause.message,
                    outcome,
                },
            )
        }
        None => {
            let last_words = end.message.as_deref().unwrap_or_default().trim();
            let message = format!(
                "pod {name} exited with code {}: {last_words}",
                end.exit_code
            );
            (
                u8::from(end.exit_code < 128),
                failure(WORKER_FAILED, message),
            )
        }
    })
}

fn obstacle(pod: &Pod) -> Option<String> {
    let unscheduled =
        pod_condition(pod, "PodScheduled", "False").map(|it| (&it.reason, &it.message));
    let waiting = || {
        worker_state(pod)?
            .waiting
            .as_ref()
            .map(|waiting| (&waiting.reason, &waiting.message))
    };
    let (reason, message) = unscheduled
        .or_else(waiting)
        .filter(|_| phase(pod) != "Failed")?;
    Some(format!("{}: {}", reason.as_ref()?, message.as_ref()?))
}
