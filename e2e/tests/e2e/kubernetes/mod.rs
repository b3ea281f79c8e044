//! The operator on the real API server and kubelet. Pods are costly, so each scenario shows several things.

mod clusters;
mod failures;
mod gitops;
mod healing;
mod ipv6;
mod kubelet;
mod live;
mod manifests;
mod monitoring;
mod outage;
mod pipelines;
mod restores;
mod rounds;
mod schedules;
mod soak;
mod upgrade;
mod versions;

use bulkload_e2e::{
    assert_says,
    hbase::{self, Family, Table},
    kubernetes::{Namespace, merge},
};
use serde_json::{Value, json};

/// Keeps a version for each execution that loads it, since each has a write time of its own.
fn versioned_table() -> Table {
    Table::create(&[Family::new("f").with("VERSIONS", 100)], &[])
}

/// The values in a table, the latest write first.
fn history(table: &Table, row: &str) -> Vec<String> {
    let cells = table
        .versions()
        .into_iter()
        .filter(|cell| cell.row == row.as_bytes());
    cells
        .map(|cell| String::from_utf8(cell.value).unwrap())
        .collect()
}

fn hbase_target(table: &Table, select: &str) -> Value {
    json!({"name": "hbase", "hbase": {"masters": [hbase::master()]}, "tables": [{"name": table.name, "select": select}]})
}

/// Loads the columns `k` and `v` of `input/rows.csv` into `table`. `changes` are merged into the spec.
fn simple_load(namespace: &Namespace, name: &str, table: &Table, changes: Value) -> Value {
    let mut spec = json!({
        "sources": [{"name": "input", "uri": namespace.bucket.uri("input/rows.csv")}],
        "targets": [hbase_target(table, r#"SELECT k AS rowkey, v AS "f:v" FROM input"#)],
    });
    merge(&mut spec, changes);
    namespace.load(name, spec)
}

/// [`simple_load`]'s changes for a run that stays in plan until the object `marker` exists.
fn held_by(namespace: &Namespace, marker: &str) -> Value {
    let [uri, marker] = ["input/rows.csv", marker].map(|key| namespace.bucket.uri(key));
    json!({"sources": [{"name": "input", "uri": uri, "waitFor": {"uri": marker}}]})
}

fn merged(mut value: Value, more: Value) -> Value {
    merge(&mut value, more);
    value
}

fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is not text"))
}

const OPERATOR_PODS: &str = "pods --selector app.kubernetes.io/component=operator";
