//! Pods that the kubelet evicts, turns away or finds not ready.

use bulkload_e2e::kubernetes::{holds, object, process_of, verdict};

use super::*;

/// Gigabytes on a fifth of a core, so that the scan is still at it when the kubelet looks.
fn apply_slow_sort(namespace: &Namespace, table: &Table, scratch: &str) {
    let rows: String = (1_000_000..9_000_000)
        .map(|row| format!("r{row},1\n"))
        .collect();
    namespace
        .bucket
        .put("input/rows.csv", format!("k,v\n{rows}"));
    let select = r#"SELECT k AS rowkey, repeat(k, 250) AS "f:v" FROM input"#;
    let resources =
        json!({"requests": {"cpu": "10m"}, "limits": {"cpu": "200m", "memory": "384Mi"}});
    let changes = json!({
        "targets": [hbase_target(table, select)],
        "workers": {"scratch": {"size": scratch}, "taskSize": "1Gi", "resources": resources},
    });
    namespace.apply(&simple_load(namespace, "load", table, changes));
}

/// No server of the stack holds a debug build back for certain, so the test leaves the worker's word.
#[test]
#[ignore = "it waits for probes"]
fn the_status_names_the_server_while_a_worker_says_that_it_is_held_back() {
    let (namespace, table) = (Namespace::with_operator(), versioned_table());
    apply_slow_sort(&namespace, &table, "10Gi");
    let worker = process_of(&namespace.await_pod("bulkload.dev/stage=scan"));
    let scratch = std::path::PathBuf::from(format!("/proc/{worker}/root/scratch"));
    namespace.until("the worker", || {
        scratch.join(".worker").exists().then_some(())
    });
    let hold = "held back by rs1:16020 to spare its readers";
    std::fs::write(scratch.join(".held"), hold).unwrap();
    // It outlasts two probes, since the first one always passes.
    let end = std::time::SystemTime::now() + std::time::Duration::from_secs(15);
    let file = std::fs::File::open(scratch.join(".held")).unwrap();
    file.set_modified(end).unwrap();
    namespace.await_reason("load", "HeldBack", &[&format!("scan 0/1: {hold}")]);
    let pod = namespace.await_pod("bulkload.dev/stage=scan");
    assert_eq!(pod["status"]["containerStatuses"][0]["ready"], true);
    namespace.await_reason("load", "Running", &["scan 0/1"]);
}

#[test]
#[ignore = "the kubelet measures a volume only once a minute"]
fn a_task_that_fills_its_scratch_fails_the_run_at_once_and_names_the_field_to_raise() {
    let (namespace, table) = (Namespace::with_operator(), versioned_table());
    apply_slow_sort(&namespace, &table, "1Mi");
    let status = namespace.await_status("load", |it| holds(it, "Stalled") || holds(it, "Ready"));
    assert_says(
        &verdict(&status),
        &["Evicted", "1Mi", "raise spec.workers.scratch.size"],
    );
    assert_eq!(
        namespace
            .list("events --field-selector reason=Evicted,involvedObject.kind=Pod")
            .len(),
        1
    );
    namespace.until("its pods to stop", || {
        let unfinished =
            "pods --selector bulkload.dev/run --field-selector status.phase!=Succeeded";
        namespace.list(unfinished).is_empty().then_some(())
    });
    assert!(status["history"][0]["retries"] == 0 && table.raw().is_empty());
}

#[test]
#[ignore = "a Job waits for two and a half minutes between its five tries"]
fn a_task_outlasts_a_node_that_turns_away_all_its_tries() {
    let (namespace, table) = (Namespace::with_operator(), versioned_table());
    namespace.bucket.put("input/rows.csv", "k,v\na,1\n");
    let pod = json!({"schedulerName": "careless", "nodeSelector": {&namespace.name: "yes"}});
    let changes = json!({"workers": {"podTemplate": {"spec": pod}}, "retry": {"limit": 0}});
    namespace.apply(&simple_load(&namespace, "load", &table, changes));
    // The test is that scheduler, and it pays no heed to the selector.
    let schedule = || {
        for pod in namespace.list("pods --field-selector spec.nodeName=") {
            let fields =
                json!({"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": "stack"}});
            let path = format!("pods/{}/binding", text(&pod["metadata"]["name"]));
            namespace.post(&path, &object("v1", "Binding", fields));
        }
    };
    let replaced = namespace.until("a new Job", || {
        schedule();
        namespace
            .list("events --field-selector reason=JobReplaced")
            .pop()
    });
    assert_says(text(&replaced["message"]), &["Pod was rejected"]);

    namespace.kubectl(&format!("label node/stack {}=yes", namespace.name));
    namespace.await_status("load", |status| {
        schedule();
        status["active"].is_null()
    });
    namespace.kubectl(&format!("label node/stack {}-", namespace.name));
    namespace.await_runs("load", 1);
    assert_eq!(history(&table, "a"), ["1"]);
}
