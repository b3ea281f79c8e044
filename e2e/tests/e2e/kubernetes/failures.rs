//! What goes wrong shows in status, with field and cause, and stops no other load.

use bulkload_e2e::{
    cassandra::Cassandra,
    json_lines,
    kubernetes::{holds, object, verdict},
    output,
};

use super::*;

#[test]
fn each_fault_is_named_in_status_and_a_retry_takes_the_corrected_credentials() {
    let (namespace, table) = (Namespace::with_operator(), versioned_table());
    namespace.bucket.put("input/rows.csv", "k,v\na,1\n");
    namespace
        .bucket
        .put("input/bad.csv", "k,v\na,1\nb,ann@example.com\n");
    namespace.secret(
        "bulkload-wrong",
        json!({"AWS_ACCESS_KEY_ID": "nobody", "AWS_SECRET_ACCESS_KEY": "not-the-key"}),
    );
    let select = |select: &str| json!({"targets": [hbase_target(&table, select)]});
    let target = |changes: Value| {
        let mut target = hbase_target(&table, r#"SELECT k AS rowkey, v AS "f:v" FROM input"#);
        merge(&mut target, changes);
        json!({"targets": [target]})
    };
    let source = |key: &str| json!({"sources": [{"name": "input", "uri": namespace.bucket.uri(key), "columns": {"v": "int"}}]});
    let closed_port = format!("{}:1", hbase::master().rsplit_once(':').unwrap().0);
    // Cassandra keeps the greater of two values with one write time, so this load can't be verified.
    let keyspace = Cassandra::v5().keyspace();
    keyspace.query("CREATE TABLE $ks.t (k text PRIMARY KEY, v text)");
    keyspace.query("INSERT INTO $ks.t (k, v) VALUES ('a', '2') USING TIMESTAMP 1000000");
    let tied = json!({"name": format!("{}.t", keyspace.name), "writeTime": "1970-01-01T00:00:01Z"});
    let tied = json!({"name": "cassandra", "cassandra": {"contactPoints": keyspace.cluster.contacts}, "tables": [tied]});
    let faults: [(&str, Value, &[&str]); 17] = [
        (
            "unmarked",
            json!({"s3": {"credentialsSecret": "payroll"}}),
            &["InvalidSpec", "named bulkload-payroll"],
        ),
        (
            "undecodable",
            json!({"workers": {"affinity": {"nodeAffinity": 5}}}),
            &["InvalidSpec", "spec.workers.affinity.nodeAffinity"],
        ),
        (
            "cron",
            json!({"schedule": "0 0 30 2 *"}),
            &["InvalidSpec", "spec.schedule", "no time that ever comes"],
        ),
        (
            "role",
            json!({"s3": {"credentialsSecret": null}}),
            &["Unreachable", "give the pod a role"],
        ),
        (
            "account",
            json!({"workers": {"serviceAccountName": "bulkload"}}),
            &["spec.workers.serviceAccountName"],
        ),
        (
            "annotation",
            json!({"workers": {"podTemplate": {"metadata": {"annotations": {"iam.amazonaws.com/role": "admin"}}}}}),
            &["InvalidSpec", "iam.amazonaws.com/role", "workers.permit"],
        ),
        (
            "label",
            json!({"workers": {"labels": {"not a key": "x"}}}),
            &["InvalidSpec", "not a key"],
        ),
        (
            "sql",
            select("SELEC k FROM input"),
            &["InvalidSpec", "targets[0].tables[0]", "select", "SELEC"],
        ),
        (
            "column",
            select(r#"SELECT k AS rowkey, w AS "f:v" FROM input"#),
            &["targets[0].tables[0]", "select", "no column `w`"],
        ),
        (
            "family",
            select(r#"SELECT k AS rowkey, v AS "g:v" FROM input"#),
            &["targets[0].tables[0]", "family"],
        ),
        (
            "table",
            target(json!({"tables": [{"name": "e2e:absent"}]})),
            &["targets[0].tables[0]", "e2e:absent"],
        ),
        (
            "server",
            target(json!({"hbase": {"masters": [closed_port]}})),
            &["Unreachable", "targets[0]", &closed_port],
        ),
        (
            "nothing",
            source("input/absent-*.csv"),
            &["MissingInput", "sources[0]", "absent-*.csv"],
        ),
        (
            "record",
            source("input/bad.csv"),
            &["BadRecords", "bad.csv", "line 3", "column v"],
        ),
        (
            "keys",
            json!({"s3": {"credentialsSecret": "bulkload-wrong"}}),
            &["AccessDenied", "staging"],
        ),
        (
            "partly",
            json!({"targets": [tied]}),
            &["PartiallyLoaded", "VerificationFailed", "files all in"],
        ),
        (
            "deadline",
            json!({"activeDeadlineSeconds": 1}),
            &["DeadlineExceeded", "spec.activeDeadlineSeconds"],
        ),
    ];
    let pending = [
        (
            "secret",
            json!({"s3": {"credentialsSecret": "bulkload-absent"}}),
            r#"secret "bulkload-absent" not found"#,
        ),
        (
            "node",
            json!({"workers": {"nodeSelector": {"disk": "none"}}}),
            "Unschedulable",
        ),
    ];
    let nightly = ("nightly", json!({"schedule": "0 0 29 2 *"}));
    let specs = faults.iter().map(|(name, spec, _)| (*name, spec.clone()));
    let specs = specs
        .chain(pending.iter().map(|(name, spec, _)| (*name, spec.clone())))
        .chain([nightly]);
    let no_retry = json!({"retry": {"limit": 0}});
    let loads: Vec<_> = specs
        .map(|(name, spec)| simple_load(&namespace, name, &table, merged(spec, no_retry.clone())))
        .collect();
    namespace.apply(&object("v1", "List", json!({"items": loads})));
    let prometheus = monitoring::Prometheus::scraping(&namespace);

    let verdicts = faults
        .each_ref()
        .map(|(name, ..)| verdict(&namespace.await_status(name, |it| holds(it, "Stalled"))));
    for (verdict, (.., phrases)) in verdicts.iter().zip(&faults) {
        assert_says(verdict, phrases);
    }
    for (name, _, cause) in pending {
        let status = namespace.await_status(name, |status| verdict(status).contains(cause));
        assert!(holds(&status, "Reconciling") && verdict(&status).starts_with("PodPending"));
    }
    assert!(table.raw().is_empty());
    let rejects = output(&mut namespace.plugin("rejects record"));
    assert_says(
        &rejects,
        &[
            "line 3",
            "b,ann@example.com",
            &namespace.bucket.uri("staging"),
        ],
    );
    let outsider = namespace
        .plugin("rejects record")
        .env("AWS_SECRET_ACCESS_KEY", "another")
        .output()
        .unwrap();
    assert_says(
        &String::from_utf8_lossy(&outsider.stderr),
        &["SignatureDoesNotMatch"],
    );
    let shown = String::from_utf8_lossy(&outsider.stdout).into_owned()
        + &output(&mut namespace.plugin("logs record"))
        + &namespace
            .get("bulkloads,bulkloadruns,jobs,pods,events")
            .to_string()
        + &namespace.kubectl("logs deployment/bulkload");
    assert!(shown.contains("line 3") && !shown.contains("ann@example.com"));
    assert!(
        !namespace
            .plugin("status record --watch")
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_says(
        &namespace.kubectl("events --for bulkload/record"),
        &["RunStarted", "RunFailed", "line 3"],
    );

    namespace.apply(&simple_load(&namespace, "keys", &table, json!({})));
    assert!(holds(&namespace.await_status("keys", |_| true), "Stalled"));
    output(&mut namespace.plugin("retry keys"));
    assert_says(
        &output(&mut namespace.plugin("status keys --watch")),
        &["keys: Ready", "clean  ████", "1 rows"],
    );
    assert_eq!(history(&table, "a"), ["1"]);
    assert_says(
        &output(&mut namespace.plugin("logs keys")),
        &["[plan] ", "AccessDenied", "[load 0] "],
    );
    assert_says(
        &output(&mut namespace.plugin("logs keys --stage scan")),
        &[r#""stage":"scan""#],
    );
    assert_says(
        &output(&mut namespace.plugin("rejects partly")),
        &["verify failed", "'2'"],
    );
    assert!(
        !namespace.get("bulkload/partly")["status"]
            .to_string()
            .contains("'2'")
    );
    assert!(
        !namespace
            .plugin("retry keys")
            .output()
            .unwrap()
            .status
            .success()
    );

    for (command, reason) in [("suspend", "Suspended"), ("resume", "Scheduled")] {
        output(&mut namespace.plugin(&format!("{command} nightly")));
        namespace.await_reason("nightly", reason, &[]);
    }
    assert_says(
        &namespace.kubectl("get bulkload keys"),
        &["READY", "True", "Loaded", "clean", "1/1"],
    );
    let log = namespace.kubectl("logs deployment/bulkload");
    assert!(
        json_lines(&log)
            .iter()
            .any(|line| line["reason"] == "RunFailed" && line["name"] == "keys")
    );
    assert!(
        !(log + &namespace.get("bulkloads,bulkloadruns,events").to_string())
            .contains("not-the-key")
    );
    prometheus.assert_sees_failures_and_fills_the_dashboard();

    // The operator goes with its namespace, and must take its finalizers along.
    namespace.kubectl(&format!("delete namespace {} --timeout 3m", namespace.name));
}

/// kubernetes 101584.
#[test]
fn a_bad_image_and_a_quota_are_named_and_end_the_run_at_the_pending_deadline() {
    let (namespace, table) = (Namespace::with_operator(), versioned_table());
    namespace.set_worker_image("localhost/absent:1");
    let impatient = json!({"workers": {"pendingDeadlineSeconds": 15}, "retry": {"limit": 0}});
    namespace.apply(&simple_load(&namespace, "image", &table, impatient.clone()));
    namespace.await_status("image", |status| {
        verdict(status).contains("localhost/absent:1")
    });
    gitops::quota(&namespace, json!({"pods": "0"}));
    namespace.apply(&simple_load(&namespace, "quota", &table, impatient));

    for (name, cause) in [("image", "localhost/absent:1"), ("quota", "exceeded quota")] {
        let status = namespace.await_status(name, |status| holds(status, "Stalled"));
        assert_says(&verdict(&status), &["PodNotStarted", cause]);
    }
    namespace.until("the Jobs to go", || {
        namespace.list("jobs").is_empty().then_some(())
    });
}

#[test]
fn a_pod_that_is_killed_for_memory_names_the_field_to_raise() {
    let (namespace, table) = (Namespace::with_operator(), versioned_table());
    namespace.bucket.put("input/rows.csv", "k,v\na,1\n");
    let limited = |memory: &str| {
        let resources = json!({"requests": {"memory": memory}, "limits": {"memory": memory}});
        let select = r#"SELECT k AS rowkey, v AS "f:v" FROM input
            WHERE repeat(v, 60000000) || repeat(k, 60000000) <> k"#;
        let changes =
            json!({"workers": {"resources": resources}, "targets": [hbase_target(&table, select)]});
        simple_load(&namespace, "load", &table, changes)
    };
    namespace.apply(&limited("96Mi"));
    let status = namespace.await_status("load", |status| holds(status, "Stalled"));
    assert_says(&verdict(&status), &["OutOfMemory", "workers.resources"]);

    namespace.apply(&limited("1Gi"));
    output(&mut namespace.plugin("retry load"));
    output(&mut namespace.plugin("status load --watch"));
    assert_eq!(history(&table, "a"), ["1"]);
}
