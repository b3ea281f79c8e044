//! Faults that pass need no person, and those that don't show when the spec is applied.

use std::process::{Command, Stdio};

use bulkload_e2e::{
    kubernetes::{holds, object, process_of, verdict},
    output,
    s3_proxy::{Fate, Proxy},
};

use super::*;

#[test]
fn a_misspelt_column_shows_on_apply_and_a_slot_outlasts_503s_and_a_missing_one_counts_until_waived()
{
    let (namespace, table, proxy) = (
        Namespace::with_operator(),
        versioned_table(),
        Proxy::for_pods(),
    );
    let today = chrono::Utc::now().date_naive();
    let [yesterday, long_ago] = [1, 9].map(|days| today - chrono::Days::new(days));
    namespace
        .bucket
        .put(&format!("input/{yesterday}.csv"), "k,v\na,1\n");
    let nightly = |column: &str| {
        let select = format!(r#"SELECT k AS rowkey, {column} AS "f:v" FROM input"#);
        let changes = json!({
            "schedule": "0 0 * * *",
            "s3": {"endpoint": proxy.endpoint},
            "sources": [{"name": "input", "uri": namespace.bucket.uri("input/{{ slot | %F }}.csv")}],
            "targets": [hbase_target(&table, &select)],
        });
        simple_load(&namespace, "nightly", &table, changes)
    };
    namespace.apply(&nightly("misspelt"));
    let status = namespace.await_status("nightly", |status| {
        holds(status, "Stalled") || holds(status, "Ready")
    });
    assert_says(
        &verdict(&status),
        &["InvalidSpec", "check failed", "misspelt"],
    );
    namespace.apply(&nightly("v"));
    assert!(holds(
        &namespace.await_status("nightly", |status| holds(status, "Ready")),
        "Checked"
    ));

    proxy.set(|_| Fate::BUSY);
    let mut pipeline = namespace.plugin(&format!("run nightly --slot {yesterday} --wait -o json"));
    let pipeline = pipeline
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    namespace.await_reason("nightly", "Retrying", &["Unreachable", "503"]);
    proxy.set(|_| Fate::Pass);
    let ended = pipeline.wait_with_output().unwrap();
    let report: Value = serde_json::from_slice(&ended.stdout).unwrap();
    assert!(
        ended.status.success() && report["reason"] == "Loaded" && report["retries"] != 0,
        "{report}"
    );
    assert_eq!(
        (history(&table, "a"), &report["totals"]["written"]),
        (vec!["1".into()], &json!(1))
    );

    let failed = namespace
        .plugin(&format!("run nightly --slot {long_ago} --wait -o json"))
        .output()
        .unwrap();
    let report: Value = serde_json::from_slice(&failed.stdout).unwrap();
    assert!(
        !failed.status.success() && report["reason"] == "MissingInput",
        "{report}"
    );
    let off_the_line = namespace
        .plugin(&format!("run nightly --slot {yesterday}T01:00"))
        .output()
        .unwrap();
    assert_says(
        &String::from_utf8_lossy(&off_the_line.stderr),
        &["no slot of the schedule"],
    );
    output(&mut namespace.plugin(&format!("run nightly --slot {yesterday} --wait")));
    namespace.await_reason("nightly", "SlotsMissing", &[&long_ago.to_string()]);
    output(&mut namespace.plugin(&format!("waive nightly --slot {long_ago}")));
    namespace.await_reason("nightly", "Scheduled", &[]);

    let listed = output(&mut namespace.plugin("history nightly"));
    let results: Vec<_> = listed
        .lines()
        .map(|line| line.split_whitespace().skip(1).take(2).collect::<Vec<_>>())
        .collect();
    assert_eq!(
        results,
        [
            ["RESULT", "ROWS"],
            ["Loaded", "1"],
            ["MissingInput", "0"],
            ["Loaded", "1"]
        ]
    );
}

/// A node that no kubelet serves. It takes only the pods that ask for it.
struct DeadNode<'a>(&'a Namespace);

impl<'a> DeadNode<'a> {
    fn beside(namespace: &'a Namespace) -> Self {
        let labels = json!({"dead": namespace.name, "kubernetes.io/arch": "amd64"});
        let room = json!({"cpu": "8", "memory": "8Gi", "pods": "9"});
        let fields = json!({
            "metadata": {"name": namespace.name, "labels": labels},
            "spec": {"taints": [{"key": "dead", "effect": "NoSchedule"}]},
            "status": {"capacity": room, "allocatable": room},
        });
        namespace.apply(&object("v1", "Node", fields));
        Self(namespace)
    }

    fn preferred(&self) -> Value {
        let term = json!({"matchExpressions": [{"key": "dead", "operator": "In", "values": [self.0.name]}]});
        let preference = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]});
        let tolerations = ["dead", "node.kubernetes.io/not-ready"]
            .map(|key| json!({"key": key, "operator": "Exists"}));
        json!({"workers": {"affinity": {"nodeAffinity": preference}, "tolerations": tolerations}})
    }
}

impl Drop for DeadNode<'_> {
    fn drop(&mut self) {
        let _ = self
            .0
            .command(&format!("delete node {}", self.0.name))
            .output();
    }
}

/// By a pod of the default priority that will not share a node with the load's pods.
fn preempt(namespace: &Namespace, load: &str) {
    let victim = namespace.await_pod(&format!("bulkload.dev/load={load}"));
    let apart = json!({
        "labelSelector": {"matchLabels": {"bulkload.dev/load": load}}, "topologyKey": "kubernetes.io/hostname",
    });
    let container = json!({
        "name": "urgent", "image": "localhost/pause:stack",
        "securityContext": victim["spec"]["containers"][0]["securityContext"],
    });
    let spec = json!({
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
        "containers": [container], "securityContext": victim["spec"]["securityContext"],
        "terminationGracePeriodSeconds": 0,
    });
    namespace.apply(&object(
        "v1",
        "Pod",
        json!({"metadata": {"name": "urgent"}, "spec": spec}),
    ));
    let events = format!(
        "events --field-selector reason=Preempted,involvedObject.name={}",
        text(&victim["metadata"]["name"])
    );
    namespace.until("the preemption", || namespace.list(&events).pop());
    namespace.kubectl("delete pod/urgent");
}

#[test]
fn a_run_outlasts_a_dead_node_a_frozen_worker_an_eviction_a_preemption_and_a_wrong_secret_that_is_corrected()
 {
    let namespace = Namespace::with_operator();
    namespace.bucket.put("input/rows.csv", "k,v\na,1\n");
    let (node, names) = (
        DeadNode::beside(&namespace),
        ["lost", "frozen", "evicted", "corrected", "preempted"],
    );
    let tables = names.map(|_| versioned_table());
    let apply = |index: usize, changes: Value| {
        let changes = merged(changes, json!({"retry": {"limit": 0}}));
        namespace.apply(&simple_load(
            &namespace,
            names[index],
            &tables[index],
            changes,
        ));
    };
    apply(0, node.preferred());
    apply(
        1,
        merged(
            held_by(&namespace, "thawed"),
            json!({"workers": {"progressDeadlineSeconds": 20}}),
        ),
    );
    apply(2, held_by(&namespace, "thawed"));
    apply(3, json!({"s3": {"credentialsSecret": "bulkload-misspelt"}}));
    let low = json!({"metadata": {"name": namespace.name}, "value": -10});
    namespace.apply_owned(object("scheduling.k8s.io/v1", "PriorityClass", low));
    let template = json!({"spec": {"priorityClassName": namespace.name}});
    apply(
        4,
        merged(
            held_by(&namespace, "thawed"),
            json!({"workers": {"podTemplate": template}}),
        ),
    );

    // The control plane does this to a node that has stopped answering.
    let on_node = format!("pods --field-selector spec.nodeName={}", namespace.name);
    namespace.until("a pod on the node", || namespace.list(&on_node).pop());
    namespace.kubectl(&format!("cordon {}", namespace.name));
    namespace.kubectl(&format!("delete {on_node} --wait=false"));

    let frozen = namespace.await_pod("bulkload.dev/load=frozen");
    let logs = format!("logs {}", text(&frozen["metadata"]["name"]));
    namespace.until("the worker", || {
        namespace.kubectl(&logs).contains("starting").then_some(())
    });
    output(Command::new("kill").args(["-STOP", &process_of(&frozen).to_string()]));

    let evicted = namespace.await_pod("bulkload.dev/load=evicted")["metadata"]["name"].take();
    namespace.post(
        &format!("pods/{}/eviction", text(&evicted)),
        &object(
            "policy/v1",
            "Eviction",
            json!({"metadata": {"name": evicted}}),
        ),
    );
    preempt(&namespace, "preempted");

    namespace.await_reason("corrected", "PodPending", &["bulkload-misspelt"]);
    apply(3, json!({}));
    namespace.bucket.put("thawed", "");
    for ((name, table), runs) in names.iter().zip(&tables).zip([1, 1, 1, 2, 1]) {
        namespace.await_runs(name, runs);
        assert_eq!(history(table, "a"), ["1"]);
    }
    assert!(
        namespace
            .list("jobs --selector bulkload.dev/load!=lost,bulkload.dev/load!=frozen,bulkload.dev/load!=corrected")
            .iter()
            .all(|job| job["status"]["failed"].is_null())
    );
    assert_says(
        &namespace.kubectl("events"),
        &["JobReplaced", "progressDeadlineSeconds", "RunReplaced"],
    );
}
