//! Input as users have it: every format, large objects and many small ones, bad records and damage.

mod bad_records;
mod exports;
mod finding;
mod formats;
pub mod hdfs;
mod lake;
mod limits;
mod sparse;

use std::process::Command;

use bulkload_e2e::{cli::Load, output, stack::checkout};
use serde_json::{Value, json};

/// A load whose folder holds what a function of `write.py` writes. It has no spec yet.
fn written_by(function: &str) -> Load {
    let load = Load::new("");
    output(
        Command::new("python")
            .arg(checkout("e2e/tests/e2e/input/write.py"))
            .arg(function)
            .arg(load.folder()),
    );
    load
}

/// A spec with one source, `input`, and one table, `t`, that needs no cluster. `more` adds to or replaces its fields.
fn spec(mut source: Value, select: &str, more: Value) -> Value {
    source["name"] = "input".into();
    // With no families, `preview` shows the values of a SELECT that fits no table.
    let families = if select.contains("rowkey") {
        json!({"f": {}})
    } else {
        json!({})
    };
    let table = json!({"name": "t", "select": select, "families": families});
    let mut spec = json!({"sources": [source], "targets": [{"name": "files", "hbase": {}, "tables": [table]}]});
    spec.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    spec
}

/// The `targets` that fill an HBase table.
fn into_hbase(table: &bulkload_e2e::hbase::Table, select: &str) -> Value {
    let tables = json!([{"name": table.name, "select": select}]);
    json!([{"name": "hbase", "hbase": {"masters": [bulkload_e2e::hbase::master()]}, "tables": tables}])
}

fn rows(load: &Load) -> Vec<Value> {
    load.preview()
        .into_iter()
        .map(|mut line| line["row"].take())
        .collect()
}
