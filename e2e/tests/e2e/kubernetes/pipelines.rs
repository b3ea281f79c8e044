//! Loads that wait for each other and for their hour, and that a person stops.

use std::process::Stdio;

use bulkload_e2e::{
    cassandra::Cassandra,
    cli::Load,
    kubernetes::{holds, object},
    output,
    running::Running,
    unique,
};
use chrono::{DurationRound, TimeDelta, Utc};

use super::*;

#[test]
fn a_load_waits_for_its_dependency_and_then_its_window_in_pods_of_its_own_shape() {
    let (namespace, users, orders) = (
        Namespace::with_operator(),
        versioned_table(),
        versioned_table(),
    );
    namespace.bucket.put("input/rows.csv", "k,v\na,1\n");
    namespace.secret("bulkload-level", json!({"level": "debug"}));
    let after = |other: &str| json!({"dependsOn": [{"name": other}]});
    let opening = (Utc::now() + TimeDelta::seconds(45))
        .duration_round_up(TimeDelta::minutes(1))
        .unwrap();
    let [from, to] =
        [opening, opening + TimeDelta::hours(1)].map(|time| time.format("%H:%M").to_string());
    let variable = json!({"name": "BULKLOAD_LOG", "valueFrom": {"secretKeyRef": {"name": "bulkload-level", "key": "level"}}});
    let spread = json!({"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"});
    let toleration = json!({"key": "spot", "operator": "Exists"});
    let linux = json!({"matchExpressions": [{"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]}]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [linux]}}});
    let template = json!({
        "metadata": {"annotations": {"sidecar.istio.io/inject": "false"}, "labels": {"team": "ads"}},
        "spec": {
            "topologySpreadConstraints": [spread], "tolerations": [toleration], "affinity": affinity,
            "containers": [{"name": "worker", "env": [variable]}],
        },
    });
    let workers = json!({"workers": {"podTemplate": template, "scratch": {"size": "64Mi"}}});
    let mut load = simple_load(
        &namespace,
        "orders",
        &orders,
        merged(after("users"), workers),
    );
    load["spec"]["targets"][0]["load"] = json!({"window": {"from": from, "to": to}});
    let cyclic = simple_load(&namespace, "users", &users, after("orders"));
    namespace.apply(&object("v1", "List", json!({"items": [load, cyclic]})));
    namespace.await_reason("users", "InvalidSpec", &["users -> orders -> users"]);

    namespace.apply(&simple_load(
        &namespace,
        "users",
        &users,
        held_by(&namespace, "marker"),
    ));
    namespace.await_reason("orders", "WaitingForDependency", &["users is not loaded"]);
    namespace.await_pod("bulkload.dev/load=users,bulkload.dev/stage=plan");
    let follower = namespace
        .plugin("logs users --follow")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    namespace.bucket.put("marker", "");
    assert_says(
        &String::from_utf8_lossy(&follower.wait_with_output().unwrap().stdout),
        &["[plan] ", "[load 0] "],
    );
    namespace.await_runs("orders", 1);
    assert_eq!(
        [history(&users, "a"), history(&orders, "a")],
        [["1"], ["1"]]
    );

    let pods = namespace.list("pods --selector bulkload.dev/load=orders,bulkload.dev/run");
    let [plan, load] = &pods[..] else {
        panic!("a small load takes two pods, not {}", pods.len())
    };
    let began = |pod: &Value| {
        text(&pod["metadata"]["creationTimestamp"])
            .parse::<chrono::DateTime<Utc>>()
            .unwrap()
    };
    let loaded = namespace.get("bulkload/users")["status"]["lastSuccessfulTime"].take();
    assert!(
        text(&plan["metadata"]["creationTimestamp"]) >= text(&loaded) && began(load) >= opening
    );
    let worker = &load["spec"]["containers"][0];
    assert_eq!(
        load["metadata"]["annotations"]["sidecar.istio.io/inject"],
        "false"
    );
    assert_eq!(load["spec"]["topologySpreadConstraints"], json!([spread]));
    assert_eq!(load["metadata"]["labels"]["team"], "ads");
    assert_eq!(load["spec"]["tolerations"][0], toleration);
    assert_eq!(load["spec"]["affinity"], affinity);
    assert_eq!(load["spec"]["nodeSelector"]["kubernetes.io/arch"], "amd64");
    assert!(worker["env"].as_array().unwrap().contains(&variable));
    assert_eq!(worker["resources"]["requests"]["ephemeral-storage"], "64Mi");
}

#[test]
fn cancel_says_what_was_loaded_and_a_retry_finishes_it() {
    let (namespace, table, keyspace) = (
        Namespace::with_operator(),
        versioned_table(),
        Cassandra::v5().keyspace(),
    );
    keyspace.query("CREATE TABLE $ks.t (k text PRIMARY KEY, v text)");
    // Enough for minutes at the lowest rate.
    let rows: Vec<_> = (0..400)
        .map(|row| {
            format!(
                "r{row},{}\n",
                (0..100).map(|_| unique("")).collect::<String>()
            )
        })
        .collect();
    namespace
        .bucket
        .put("input/rows.csv", format!("k,v\n{}", rows.concat()));
    let limited = |rate: &str| {
        let mut load = simple_load(&namespace, "load", &table, held_by(&namespace, "marker"));
        load["spec"]["targets"].as_array_mut().unwrap().push(json!({
            "name": "cassandra", "cassandra": {"contactPoints": keyspace.cluster.contacts},
            "load": {"maxBytesPerSecond": rate}, "tables": [{"name": format!("{}.t", keyspace.name)}],
        }));
        load
    };
    namespace.apply(&limited("1k"));
    namespace.await_pod("bulkload.dev/stage=plan");
    assert_says(
        &output(&mut namespace.plugin("cancel load")),
        &["Cancelled", "nothing was loaded"],
    );
    assert!(
        namespace
            .list("pods --selector bulkload.dev/run")
            .is_empty()
    );
    assert!(
        !namespace
            .plugin("cancel load")
            .output()
            .unwrap()
            .status
            .success()
    );

    namespace.bucket.put("marker", "");
    output(&mut namespace.plugin("retry load"));
    namespace.until("HBase's files", || {
        namespace
            .bucket
            .keys("staging/")
            .into_iter()
            .find(|key| key.contains("/load/0-0"))
    });
    let all_in = format!(
        "files all in, though not verified: {}; not in: {}.t",
        table.name, keyspace.name
    );
    assert_says(
        &output(&mut namespace.plugin("cancel load")),
        &["PartiallyLoaded", "cancelled", &all_in],
    );
    assert!(
        holds(&namespace.await_status("load", |_| true), "Stalled")
            && keyspace.dump("t").is_empty()
    );

    namespace.apply(&limited("100Mi"));
    output(&mut namespace.plugin("retry load"));
    output(&mut namespace.plugin("status load --watch"));
    assert_eq!(
        (table.versions().len(), keyspace.dump("t").len()),
        (rows.len(), rows.len())
    );
}

#[test]
fn the_command_writes_its_files_and_then_waits_for_the_window() {
    let table = versioned_table();
    let spec = |[from, to]: [i64; 2]| {
        let [from, to] = [from, to].map(|hours| {
            (Utc::now() + TimeDelta::hours(hours))
                .format("%H:%M")
                .to_string()
        });
        let target = hbase_target(&table, r#"SELECT k AS rowkey, v AS "f:v" FROM input"#);
        let target = merged(
            target,
            json!({"load": {"window": {"from": from, "to": to}}}),
        );
        json!({"sources": [{"name": "input", "uri": "rows.csv"}], "targets": [target]})
    };
    let load = Load::new(spec([2, 3])).with("rows.csv", "k,v\na,1\n");
    let mut waiting = Running::start(&mut load.command(&["run"]));
    waiting.await_log("load.window opens at");
    assert!(table.raw().is_empty());
    drop(waiting);

    load.edit(spec([-1, 1]));
    load.run();
    assert_eq!(history(&table, "a"), ["1"]);
}
