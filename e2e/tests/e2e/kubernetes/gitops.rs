//! A one-off through its whole life: applied, crashed on, applied again, edited, reverted, rebuilt and deleted.

use bulkload_e2e::{
    cassandra::{Cassandra, SUPERUSER},
    kubernetes::{holds, object, verdict},
    output, unique,
};

use super::*;

pub fn quota(namespace: &Namespace, hard: Value) {
    namespace.apply(&object(
        "v1",
        "ResourceQuota",
        json!({"metadata": {"name": "limit"}, "spec": {"hard": hard}}),
    ));
    namespace.until("the quota", || {
        (namespace.get("resourcequota/limit")["status"]["hard"] == hard).then_some(())
    });
}

fn uids(namespace: &Namespace, what: &str) -> Vec<Value> {
    namespace
        .list(what)
        .iter()
        .map(|object| object["metadata"]["uid"].clone())
        .collect()
}

#[test]
fn one_read_fills_new_hbase_and_cassandra_tables_though_the_operator_dies_and_tasks_run_twice() {
    let (namespace, table, keyspace) = (
        Namespace::with_operator(),
        Table::adopt(&unique("t")),
        Cassandra::ring().keyspace(),
    );
    namespace.secret(
        "bulkload-login",
        json!({"username": SUPERUSER, "password": SUPERUSER}),
    );
    let inputs = ["k,v\na,1\nb,2\n", "k,v\na,3\n"];
    namespace.bucket.put("input/1.csv", inputs[0]);
    namespace.bucket.put("input/2.csv", inputs[1]);
    // With two scan tasks, each stage up to load has a Job of its own.
    let sources = json!([{"name": "input", "uri": namespace.bucket.uri("input/*.csv")}]);
    let mut load = simple_load(
        &namespace,
        "both",
        &table,
        json!({"sources": sources, "workers": {"taskSize": "1Ki"}}),
    );
    let created = json!({"create": true, "families": {"f": {"versions": 100}}});
    merge(&mut load["spec"]["targets"][0]["tables"][0], created);
    let ddl = "CREATE TABLE t (k text PRIMARY KEY, v text)";
    load["spec"]["targets"].as_array_mut().unwrap().push(json!({
        "name": "cassandra",
        "cassandra": {"contactPoints": keyspace.cluster.contacts, "credentialsSecret": "bulkload-login"},
        "tables": [{"name": format!("{}.t", keyspace.name), "create": true, "ddl": ddl}],
    }));
    let log = namespace.bucket.log();

    quota(&namespace, json!({"count/jobs.batch": "0"}));
    namespace.apply(&load);
    namespace.await_status("both", |status| verdict(status).contains("exceeded quota"));
    die_between_creating_a_job_and_writing_status(&namespace);
    for stage in ["write", "load"] {
        run_a_twin_of(&namespace, stage);
    }
    let status = namespace.await_runs("both", 1);
    namespace.kubectl(
        "wait --for=jsonpath={.status.phase}=Succeeded pod/twin-write pod/twin-load --timeout 2m",
    );

    assert_eq!(uids(&namespace, "jobs").len(), 5);
    assert_eq!([history(&table, "a"), history(&table, "b")], [["3"], ["2"]]);
    let mut rows: Vec<_> = keyspace
        .query("SELECT k, v FROM $ks.t")
        .iter()
        .map(|row| json!(row).to_string())
        .collect();
    rows.sort();
    assert_eq!(rows, [r#"{"k":"a","v":"3"}"#, r#"{"k":"b","v":"2"}"#]);
    // Plan reads the start of an object for its header, and here that is all of it.
    assert_eq!(
        log.bytes_fetched("input/"),
        2 * inputs.concat().len() as u64
    );
    let totals = &status["progress"]["totals"];
    assert_eq!(
        [
            &totals["read"],
            &totals["mapped"],
            &totals["written"],
            &totals["merged"]
        ],
        [3, 6, 4, 2]
    );
}

/// spark-operator 2788. The operator is denied its status write, so it is certain to die with the Job unrecorded.
fn die_between_creating_a_job_and_writing_status(namespace: &Namespace) {
    let rules = namespace.get("role/bulkload")["rules"].clone();
    let set_rules = |rules: &Value| {
        output(
            namespace
                .command("patch role/bulkload --type merge --patch")
                .arg(json!({"rules": rules}).to_string()),
        );
    };
    let is_status = |rule: &&Value| rule["resources"].to_string().contains("/status");
    set_rules(
        &rules
            .as_array()
            .unwrap()
            .iter()
            .filter(|rule| !is_status(rule))
            .cloned()
            .collect(),
    );
    namespace.kubectl("delete resourcequota/limit");
    let job = namespace.until("the first Job", || uids(namespace, "jobs").pop());
    assert_says(
        &verdict(&namespace.list("bulkloadruns")[0]["status"]),
        &["exceeded quota"],
    );

    namespace.kubectl(&format!("delete {OPERATOR_PODS} --grace-period 0 --force"));
    set_rules(&rules);
    namespace.await_status("both", |status| status["progress"]["stage"] != "plan");
    assert_eq!(
        uids(namespace, "jobs --selector bulkload.dev/stage=plan"),
        [job]
    );
}

/// spark-k8s-operator 646: an evicted pod may live on beside its replacement.
fn run_a_twin_of(namespace: &Namespace, stage: &str) {
    let pod = namespace.until(stage, || {
        namespace
            .list(&format!("pods --selector bulkload.dev/stage={stage}"))
            .pop()
    });
    let index = &pod["metadata"]["labels"]["batch.kubernetes.io/job-completion-index"];
    let metadata = json!({
        "name": format!("twin-{stage}"),
        "annotations": pod["metadata"]["annotations"],
        "labels": {"batch.kubernetes.io/job-completion-index": index},
    });
    namespace.apply(&object(
        "v1",
        "Pod",
        json!({"metadata": metadata, "spec": pod["spec"]}),
    ));
}

#[test]
fn only_a_change_of_data_loads_again_and_deletion_leaves_only_the_table() {
    let (namespace, table) = (Namespace::with_operator(), versioned_table());
    namespace.bucket.put("input/rows.csv", "k,v\na,1\n");
    let original = simple_load(&namespace, "load", &table, json!({}));
    let marked = hbase_target(
        &table,
        r#"SELECT k AS rowkey, v || '!' AS "f:v" FROM input"#,
    );

    // An edit waits for the run in progress, and a revert loads again.
    namespace.apply(&original);
    namespace.await_status("load", |status| status["runCount"] == 1);
    namespace.apply(&simple_load(
        &namespace,
        "load",
        &table,
        json!({"targets": [marked]}),
    ));
    namespace.await_status("load", |status| status["runCount"] == 2);
    namespace.apply(&original);
    namespace.kubectl("wait --for=condition=Ready bulkload/load --timeout 6m");
    assert_eq!(history(&table, "a"), ["1", "1!", "1"]);
    assert_eq!(namespace.get("bulkload/load")["spec"], original["spec"]);

    // airbyte 15202 and spark-k8s-operator 457: neither missing Jobs nor missing runs nor a restart start anything.
    namespace.kubectl("delete jobs --all");
    namespace.kubectl(&format!(
        "delete bulkloadrun/{}",
        text(&namespace.get("bulkload/load")["status"]["lastRun"])
    ));
    namespace.kubectl(&format!("delete {OPERATOR_PODS}"));
    namespace.apply(&original);
    let workers = json!({"parallelism": 2, "resources": {"limits": {"memory": "600Mi"}}});
    namespace.apply(&simple_load(
        &namespace,
        "load",
        &table,
        json!({"workers": workers}),
    ));
    assert!(
        holds(&namespace.await_runs("load", 3), "Ready") && uids(&namespace, "jobs").is_empty()
    );

    // A cluster that is lost runs no finalizer.
    namespace
        .kubectl(r#"patch bulkload/load --type merge --patch {"metadata":{"finalizers":null}}"#);
    namespace.kubectl("delete bulkload/load");
    namespace.apply(&original);
    let run = namespace.await_runs("load", 1)["lastRun"].clone();
    assert_says(
        &verdict(&namespace.get(&format!("bulkloadrun/{}", text(&run)))["status"]),
        &["AlreadyLoaded"],
    );

    // Deleted in mid-run, with staged files.
    output(&mut namespace.plugin("run load"));
    namespace.await_status("load", |status| {
        status["runCount"] == 2
            && status["progress"]["stage"] != "plan"
            && status["progress"]["stage"].is_string()
    });
    let staged = || {
        namespace
            .bucket
            .keys("staging/")
            .into_iter()
            .filter(|key| !key.contains("/executions/") && !key.contains("/.ledger/"))
            .count()
    };
    assert!(staged() > 0);
    namespace.kubectl("delete bulkload/load --cascade=foreground --timeout 3m");
    assert_eq!(staged(), 0);
    assert!(
        namespace
            .list("bulkloadruns,jobs,pods --selector bulkload.dev/run")
            .is_empty()
    );
    assert!(history(&table, "a").ends_with(&["1", "1!", "1"].map(String::from)));
}
