//! Pods that the kubelet evicts or turns away.

use bulkload_e2e::kubernetes::{holds, object, verdict};

use super::*;

#[test]
#[ignore = "the kubelet measures a volume only once a minute"]
fn a_task_that_fills_its_scratch_fails_the_run_at_once_and_names_the_field_to_raise() {
    let (namespace, table) = (Namespace::with_operator(), versioned_table());
    // Gigabytes to sort on a fifth of a core, so that the task is still at it when the kubelet looks.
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
        "targets": [hbase_target(&table, select)],
        "workers": {"scratch": {"size": "1Mi"}, "taskSize": "1Gi", "resources": resources},
    });
    namespace.apply(&simple_load(&namespace, "load", &table, changes));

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
