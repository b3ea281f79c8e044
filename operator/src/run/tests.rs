//! A run's decisions, and the Jobs that it reads and makes.

use bulkload_crds::{
    BulkLoadRun, BulkLoadRunSpec, BulkLoadRunStatus, Phase,
    protocol::{Assignment, Stage},
};
use chrono::TimeDelta;
use kube::ResourceExt;
use serde_json::{Value, from_value, json};

use super::{
    decide::{self, Step},
    has_work, job,
    observe::{Observed, classify, has_hold_probe, hold},
};
use crate::{
    Settings, Time,
    conditions::Health,
    fixtures::{settings, spec, time},
    names,
};

struct Run {
    run: BulkLoadRun,
    now: Time,
}

impl Run {
    fn new(fields: &str) -> Self {
        let mut run = BulkLoadRun::new(
            "load-1",
            BulkLoadRunSpec {
                snapshot: spec(fields),
                ..Default::default()
            },
        );
        (run.metadata.uid, run.metadata.namespace) = (Some("1".into()), Some("ads".into()));
        let now = time("01-01 00:00");
        run.status = Some(decide::start(&run, None, &settings(), now).status);
        Self { run, now }
    }

    /// At the start of scan, which has `tasks` tasks and a MiB for each.
    fn scanning(fields: &str, tasks: u64) -> Self {
        let mut run = Self::new(fields);
        run.report(json!({"plan": "p", "completions": {"scan": tasks}, "totals": {"inputBytes": tasks << 20}}));
        run
    }

    /// At the start of load, which has three tasks.
    fn loading(fields: &str) -> Self {
        let mut run = Self::scanning(fields, 1);
        for outcome in [
            json!({}),
            json!({"completions": {"write": 1, "load": 3}}),
            json!({}),
        ] {
            run.report(outcome);
        }
        run
    }

    fn see(&mut self, seconds_later: i64, observed: Observed) -> Option<Step> {
        self.now += TimeDelta::seconds(seconds_later);
        let decision = decide::advance(&self.run, observed, &settings(), self.now);
        self.run.status = Some(decision.status);
        decision.step
    }

    fn report(&mut self, outcome: Value) {
        self.see(1, Observed::Succeeded(Some(from_value(outcome).unwrap())));
    }

    fn status(&self) -> &BulkLoadRunStatus {
        self.run.status.as_ref().unwrap()
    }

    fn health(&self) -> Health {
        Health::of(&self.status().conditions).unwrap()
    }

    fn job(&self) -> Value {
        json!(job::stage(&self.run, self.status(), &settings()))
    }

    fn assignment(&self) -> Assignment {
        let job = self.job();
        serde_json::from_str(
            job["spec"]["template"]["metadata"]["annotations"][names::ASSIGNMENT]
                .as_str()
                .unwrap(),
        )
        .unwrap()
    }
}

fn active(done: u32) -> Observed {
    Observed::Active {
        done,
        running: true,
        has_run: true,
        obstacle: None,
    }
}

fn blocked() -> Observed {
    Observed::Active {
        done: 0,
        running: false,
        has_run: false,
        obstacle: Some("ImagePullBackOff: no such image".into()),
    }
}

#[test]
fn stages_follow_each_other_with_the_sizes_that_plan_and_cut_report() {
    let mut run = Run::scanning("", 3);
    let mut jobs = Vec::new();
    while has_work(&run.run) {
        assert_eq!(run.see(0, Observed::Missing), Some(Step::CreateJob));
        let (stage, job) = (run.status().progress.stage.unwrap(), run.job());
        jobs.push(format!(
            "{stage} {} {}",
            job["spec"]["completions"],
            job["spec"]["completionMode"] == "Indexed"
        ));
        assert_eq!(run.assignment().plan.as_deref(), Some("p"));
        run.report(match stage {
            Stage::Cut => json!({"completions": {"write": 5, "load": 2, "verify": 0}}),
            Stage::Clean => {
                json!({"finished": true, "totals": {"read": 9, "rejected": 1, "written": 8}})
            }
            _ => json!({}),
        });
    }
    assert_eq!(
        jobs,
        [
            "scan 3 true",
            "cut 1 false",
            "write 5 true",
            "load 2 true",
            "clean 1 false"
        ]
    );
    assert_eq!(
        run.health().message,
        "read 9 records, rejected 1, wrote 8 rows"
    );
}

#[test]
fn a_receipt_ends_the_run_at_plan() {
    let mut run = Run::new("");
    run.report(json!({"finished": true}));
    assert_eq!(
        (run.status().phase, run.health().reason.as_str()),
        (Some(Phase::Succeeded), "AlreadyLoaded")
    );
}

#[test]
fn a_report_that_was_lost_with_its_pod_is_asked_for_again() {
    let mut run = Run::new("");
    assert_eq!(run.see(1, Observed::Succeeded(None)), Some(Step::DeleteJob));
    assert_eq!(
        (run.see(1, Observed::Missing), run.status().progress.stage),
        (Some(Step::CreateJob), Some(Stage::Plan))
    );
}

/// argo-workflows 1186.
#[test]
fn status_shows_progress_and_stays_small_at_ten_thousand_tasks() {
    let mut run = Run::scanning("", 10_000);
    run.see(100, active(2_500));
    let progress = &run.status().progress;
    assert_eq!(progress.tasks, "2500/10000");
    assert_eq!(
        (progress.rate.as_deref(), progress.time_left.as_deref()),
        (Some("25.00 MiB/s"), Some("5m"))
    );
    assert!(json!(run.status()).to_string().len() < 1_500);

    let before = run.status().clone();
    run.see(60, active(2_500));
    assert_eq!(run.status(), &before, "time alone writes nothing");
}

/// kubernetes 101584.
#[test]
fn a_pod_that_cannot_start_is_named_then_fails_the_run_and_a_retry_takes_the_corrected_image() {
    let mut run = Run::new("");
    assert_eq!(run.see(899, blocked()), None);
    assert_eq!(
        run.health().message,
        "plan: ImagePullBackOff: no such image"
    );
    assert_eq!(
        (run.see(1, blocked()), run.health().reason.as_str()),
        (Some(Step::DeleteJob), "PodNotStarted")
    );

    let corrected = Settings {
        worker_image: "bulkload:2".into(),
        ..settings()
    };
    assert_eq!(
        decide::start(&run.run, None, &corrected, run.now)
            .status
            .image,
        "bulkload:2"
    );
}

#[test]
fn the_pending_deadline_starts_anew_whenever_a_pod_has_run() {
    let mut run = Run::scanning("", 2);
    run.see(800, blocked());
    run.see(1, active(0));
    run.see(5_000, blocked());
    assert_eq!(run.see(899, blocked()), None);
}

#[test]
fn a_retry_after_the_deadline_resumes_at_its_stage_with_the_pinned_image_and_the_current_workers() {
    let mut run = Run::scanning("activeDeadlineSeconds: 60", 2);
    let (first, identity) = (run.job(), run.assignment().identity);
    assert_eq!(
        (run.see(60, active(1)), run.health().reason.as_str()),
        (Some(Step::DeleteJob), "DeadlineExceeded")
    );
    assert!(!has_work(&run.run));

    run.run
        .annotations_mut()
        .insert(names::RETRIES.into(), "1".into());
    assert!(has_work(&run.run));
    let upgraded = Settings {
        worker_image: "bulkload:2".into(),
        ..settings()
    };
    let current = spec("workers: {parallelism: 1}, badRecords: {max: 5}");
    run.run.status = Some(decide::start(&run.run, Some(&current), &upgraded, run.now).status);
    assert_eq!(run.see(1, Observed::Missing), Some(Step::CreateJob));
    let second = run.job();
    assert_ne!(first["metadata"]["name"], second["metadata"]["name"]);
    assert_eq!(
        (
            &first["spec"]["parallelism"],
            &second["spec"]["parallelism"]
        ),
        (&json!(2), &json!(1))
    );
    assert_eq!(
        second["spec"]["template"]["spec"]["containers"][0]["image"],
        "bulkload:1"
    );
    assert_eq!(
        (
            run.assignment().identity,
            run.assignment().spec.bad_records.max
        ),
        (identity, None)
    );
}

#[test]
fn a_run_made_by_hand_gets_no_service_account_that_a_bulkload_could_not() {
    let mut run = Run::new("workers: {serviceAccountName: admin}");
    assert_ne!(run.see(0, Observed::Missing), Some(Step::CreateJob));
    assert_eq!(run.status().phase, Some(Phase::Failed));
}

#[test]
fn pods_take_the_specs_placement_scratch_and_secrets_but_keep_our_labels() {
    let job = Run::new(
        "s3: {credentialsSecret: keys}, workers: {labels: {team: ads, bulkload.dev/run: other}, \
         nodeSelector: {disk: ssd}, tolerations: [{key: spot}], scratch: {size: 5Gi, storageClassName: fast}}",
    )
    .job();
    let (labels, pod) = (
        &job["spec"]["template"]["metadata"]["labels"],
        &job["spec"]["template"]["spec"],
    );
    assert_eq!(
        (&labels["team"], &labels[names::RUN]),
        (&json!("ads"), &json!("load-1"))
    );
    assert_eq!(
        (&pod["nodeSelector"], &pod["tolerations"]),
        (&json!({"disk": "ssd"}), &json!([{"key": "spot"}]))
    );
    assert_eq!(
        pod["volumes"][1]["ephemeral"]["volumeClaimTemplate"]["spec"]["storageClassName"],
        "fast"
    );
    assert_eq!(
        pod["containers"][0]["volumeMounts"][2]["mountPath"],
        "/etc/bulkload-secrets/keys"
    );
    assert_eq!(pod["automountServiceAccountToken"], false);
}

#[test]
fn a_failed_job_is_explained_by_its_most_telling_pod() {
    let ended = |code: i32, reason: &str, message: &str| {
        let state = json!({"terminated": {"exitCode": code, "reason": reason, "message": message}});
        json!({"containerStatuses": [{"name": "worker", "state": state}]})
    };
    let report =
        |reason: &str| json!({"failure": {"reason": reason, "message": "cause"}}).to_string();
    let mut statuses = Vec::new();
    for (status, expected_reason, expected_text) in [
        (json!({}), "WorkerFailed", "has failed indexes"),
        (ended(137, "Error", ""), "WorkerFailed", "code 137"),
        (ended(101, "Error", "panicked"), "WorkerFailed", "panicked"),
        (
            ended(1, "Error", &report("Unavailable")),
            "Unavailable",
            "cause",
        ),
        (
            ended(137, "OOMKilled", ""),
            "OutOfMemory",
            "spec.workers.resources.limits.memory",
        ),
        (ended(2, "Error", &report("BadInput")), "BadInput", "cause"),
    ] {
        statuses.insert(0, json!({"metadata": {"name": "pod"}, "status": status}));
        let failed = json!({"type": "Failed", "status": "True", "message": "has failed indexes"});
        let job = from_value(json!({"status": {"conditions": [failed]}})).unwrap();
        let observed = classify(
            &job,
            &from_value::<Vec<_>>(json!(statuses)).unwrap(),
            time("01-01 00:00"),
        );
        let Observed::Failed {
            reason, message, ..
        } = observed
        else {
            panic!("{observed:?}")
        };
        assert!(
            reason == expected_reason && message.contains(expected_text),
            "{reason}: {message}"
        );
    }
}

#[test]
fn a_failure_once_loading_has_begun_is_a_partial_load_and_an_abandoned_execution_is_planned_anew() {
    for (cause, outcome, reason, resumed_at) in [
        (
            "BadInput",
            json!({"untouched": true}),
            "BadInput",
            Stage::Load,
        ),
        ("OutOfMemory", json!({}), "PartiallyLoaded", Stage::Load),
        (
            "CorruptStaging",
            json!({"abandoned": true}),
            "PartiallyLoaded",
            Stage::Plan,
        ),
    ] {
        let (mut run, abandoned) = (Run::loading(""), resumed_at == Stage::Plan);
        run.see(1, active(0));
        let outcome = from_value(outcome).unwrap();
        run.see(
            1,
            Observed::Failed {
                reason: cause.into(),
                message: "why".into(),
                outcome,
            },
        );
        let Health {
            reason: found,
            message,
            ..
        } = run.health();
        assert!(
            found == reason
                && message.ends_with("why")
                && format!("{found} {message}").contains(cause)
        );

        run.run.status = Some(decide::start(&run.run, None, &settings(), run.now).status);
        assert_eq!(
            (run.status().progress.stage, run.assignment().plan.is_none()),
            (Some(resumed_at), abandoned)
        );
        run.see(900, blocked());
        assert_eq!(
            run.health().reason == "PartiallyLoaded",
            reason == "PartiallyLoaded",
            "a retry undoes nothing"
        );
    }
}

#[test]
fn a_load_stage_whose_pods_never_started_is_no_partial_load() {
    let mut run = Run::loading("");
    run.see(900, blocked());
    assert_eq!(run.health().reason, "PodNotStarted");

    let mut run = Run::loading("");
    let job = from_value(json!({"status": {"failed": 1}})).unwrap();
    run.see(900, classify(&job, &[], run.now));
    assert_eq!(
        run.health().reason,
        "PartiallyLoaded",
        "a pod ran and died unseen"
    );
}

#[test]
fn an_overtaken_run_is_done_but_not_loaded() {
    let mut run = Run::new("");
    run.report(json!({"finished": true, "overtaken": true}));
    assert_eq!(
        (run.status().phase, run.health().reason.as_str()),
        (Some(Phase::Succeeded), "Overtaken")
    );
}

#[test]
fn a_small_load_takes_two_jobs_and_a_retry_resumes_where_the_pod_had_come_to() {
    let mut run = Run::new("");
    assert_eq!(run.assignment().through, Some(Stage::Write));
    run.report(json!({"plan": "p", "reached": "write", "completions": {"scan": 1, "write": 3}, "totals": {}}));
    assert_eq!(
        (run.status().progress.stage, run.assignment().through),
        (Some(Stage::Load), Some(Stage::Clean))
    );
    assert!(
        run.status().stages[..4]
            .iter()
            .all(|stage| stage.done == stage.tasks)
    );

    let outcome = from_value(json!({"reached": "verify"})).unwrap();
    run.see(
        1,
        Observed::Failed {
            reason: "Unavailable".into(),
            message: "why".into(),
            outcome,
        },
    );
    assert!(run.status().transient && run.health().message.starts_with("verify failed"));
    assert_eq!(
        decide::start(&run.run, None, &settings(), run.now)
            .status
            .progress
            .stage,
        Some(Stage::Verify)
    );
}

#[test]
fn only_load_waits_for_the_window_and_the_wait_does_not_count_toward_the_deadline() {
    let mut run = Run::loading("activeDeadlineSeconds: 600");
    let window = from_value(json!({"from": "03:00", "to": "03:05"})).unwrap();
    run.run.spec.snapshot.targets[0].load.window = Some(window);
    assert_eq!(
        (
            run.see(5_000, Observed::Missing),
            run.health().reason.as_str()
        ),
        (None, "WaitingForWindow")
    );
    assert_eq!(run.see(5_800, Observed::Missing), Some(Step::CreateJob));
    assert_eq!(
        run.see(400, Observed::Suspended),
        Some(Step::DeleteJob),
        "the window has closed"
    );
    assert_eq!(run.see(86_000, Observed::Missing), Some(Step::CreateJob));
    run.see(1, active(0));
    assert_eq!(
        (run.see(400, blocked()), run.health().reason.as_str()),
        (None, "PodPending"),
        "it has begun"
    );
}

#[test]
fn a_suspended_job_waits_past_the_pending_deadline_and_a_lost_one_is_replaced_at_no_cost() {
    let mut run = Run::scanning("", 2);
    assert_eq!(
        (
            run.see(5_000, Observed::Suspended),
            run.health().reason.as_str()
        ),
        (None, "Queued")
    );
    assert_eq!(run.see(1, blocked()), None);
    let first = run.job()["metadata"]["name"].take();
    assert_eq!(
        run.see(1, Observed::Lost("why".into())),
        Some(Step::DeleteJob)
    );
    assert!(
        run.job()["metadata"]["name"] != first && has_work(&run.run) && run.status().retries == 0
    );
}

#[test]
fn a_cancelled_run_waits_for_its_pods_and_says_what_it_loaded() {
    let stop = |mut run: Run| {
        run.run
            .annotations_mut()
            .insert(names::CANCELLED.into(), "true".into());
        assert_eq!(
            [run.see(1, active(0)), run.see(1, active(0))],
            [Some(Step::DeleteJob), None]
        );
        run.see(1, Observed::Missing);
        run
    };
    assert_eq!(
        stop(Run::scanning("", 2)).health().message,
        "scan stopped: it was cancelled; nothing was loaded"
    );
    for (tally, reason, end) in [
        (
            json!({"untouched": true}),
            "Cancelled",
            "nothing was loaded",
        ),
        (
            json!({"notes": ["not in: t"]}),
            "PartiallyLoaded",
            "cancelled; not in: t",
        ),
        (json!({"finished": true}), "Loaded", "rows"),
    ] {
        let mut run = stop(Run::loading(""));
        assert_eq!(run.see(1, Observed::Missing), Some(Step::CreateJob));
        assert_eq!(run.job()["metadata"]["labels"][names::STAGE], "tally");
        run.report(tally);
        assert!(
            run.health().reason == reason && run.health().message.ends_with(end),
            "{:?}",
            run.health()
        );
    }
}

#[test]
fn pods_that_fail_through_no_fault_of_their_own_are_told_from_those_that_fill_disks() {
    let see = |has_failed: bool, statuses: &[&Value], now: &str| {
        let conditions =
            Vec::from_iter(has_failed.then(|| json!({"type": "Failed", "status": "True"})));
        let job = from_value(json!({"status": {"conditions": conditions}})).unwrap();
        let pods: Vec<_> = statuses
            .iter()
            .map(|status| from_value(json!({"status": status})).unwrap())
            .collect();
        format!("{:?}", classify(&job, &pods, time(now)))
    };
    let silent = json!({"phase": "Running", "conditions": [
        {"type": "ContainersReady", "status": "True"},
        {"type": "Ready", "status": "False", "lastTransitionTime": "2026-01-01T00:00:00Z"},
    ]});
    assert!(see(false, &[&silent], "01-01 00:00").contains("running: false"));
    assert!(see(false, &[&silent], "01-01 00:01").starts_with("Lost"));
    assert!(
        see(
            false,
            &[&silent, &json!({"phase": "Running"})],
            "01-01 00:01"
        )
        .contains("running: true")
    );

    let rejected =
        json!({"phase": "Failed", "reason": "OutOfpods", "message": "Pod was rejected: no room"});
    assert!(see(true, &[&rejected], "01-01 00:00").starts_with("Lost"));
    let full = json!({"phase": "Failed", "reason": "Evicted", "message": "low on resource: ephemeral-storage."});
    assert!(see(false, &[&full; 2], "01-01 00:00").starts_with("Active"));
    assert!(see(false, &[&full; 3], "01-01 00:00").contains("spec.workers.scratch.size"));
    let message = r#"Usage of EmptyDir volume "scratch" exceeds the limit "1Mi". "#;
    let over = json!({"phase": "Failed", "reason": "Evicted", "message": message});
    assert!(see(false, &[&over], "01-01 00:00").contains("spec.workers.scratch.size"));
}

#[test]
fn a_template_reaches_the_pod_but_not_the_worker_and_an_older_image_gets_no_probe() {
    let run = Run::new(
        "workers: {scratch: {size: 5Gi}, podTemplate: {metadata: {annotations: {a: b, bulkload.dev/assignment: x}}, \
         spec: {priorityClassName: batch, containers: [{name: worker, env: [{name: HTTPS_PROXY, value: own}]}]}}}",
    );
    let chart = Settings {
        worker_env: vec![("HTTPS_PROXY".into(), "shared".into())],
        worker_architecture: Some("arm64".into()),
        worker_image: "bulkload:2".into(),
        assigned_ids: true,
        ..settings()
    };
    let template = json!(job::stage(&run.run, run.status(), &chart))["spec"]["template"].take();
    let (pod, worker) = (&template["spec"], &template["spec"]["containers"][0]);
    assert_eq!(
        (
            &template["metadata"]["annotations"]["a"],
            &pod["priorityClassName"]
        ),
        (&json!("b"), &json!("batch"))
    );
    assert_eq!(
        worker["env"],
        json!([{"name": "TMPDIR", "value": "/scratch"}, {"name": "HTTPS_PROXY", "value": "own"}])
    );
    assert_eq!(
        (
            &pod["nodeSelector"]["kubernetes.io/arch"],
            &pod["securityContext"]["fsGroup"]
        ),
        (&json!("arm64"), &Value::Null)
    );
    assert_eq!(
        (
            &worker["resources"]["requests"]["ephemeral-storage"],
            &worker["livenessProbe"]
        ),
        (&json!("5Gi"), &Value::Null)
    );
    assert_eq!(
        run.assignment().spec.workers.pod_template,
        Default::default()
    );
}

#[test]
fn a_hold_shows_while_it_lasts_and_is_no_pod_that_cannot_start() {
    let event = |(pod, count, words): (&str, i32, &str)| {
        from_value(json!({
            "involvedObject": {"name": pod}, "count": count, "lastTimestamp": "2026-01-01T00:00:00Z",
            "message": format!("Readiness probe failed: {words}"),
        }))
        .unwrap()
    };
    let events = [
        ("job-0-x", 30, "held back by a:16020 to spare its readers"),
        ("job-1-x", 1, "held back by b:16020 to spare its readers"),
        ("other-0-x", 1, "held back by c:16020 to spare its readers"),
        ("job-1-x", 1, "command timed out"),
    ]
    .map(event);
    let at = |time: &str| {
        hold(
            &events,
            "job",
            format!("2026-01-01T{time}Z").parse().unwrap(),
        )
    };
    assert!(at("00:05:00").is_some_and(|hold| hold.contains("a:16020")));
    assert_eq!(at("00:06:00"), None);
    let held = || Observed::Active {
        done: 1,
        running: true,
        has_run: true,
        obstacle: at("00:00:30"),
    };
    let mut run = Run::loading("workers: {pendingDeadlineSeconds: 60}");
    run.see(1, held());
    assert_eq!(run.see(600, held()), None);
    let Health {
        reason, message, ..
    } = run.health();
    assert_eq!(
        [reason, message],
        [
            "HeldBack",
            "load 1/3: held back by b:16020 to spare its readers"
        ]
    );
    run.see(1, active(1));
    assert_eq!(run.health().reason, "Running");
}

#[test]
fn only_the_jobs_of_stages_with_tasks_can_be_held() {
    let can_be_held = |run: Run| has_hold_probe(&from_value(run.job()).unwrap());
    assert!(!can_be_held(Run::new("")));
    assert!(can_be_held(Run::scanning("", 1)) && can_be_held(Run::loading("")));
}
