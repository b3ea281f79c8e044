//! Loads into Cassandra as a cluster: who gets what, what is refused, and what verification proves.

mod commands;
mod create;
mod faults;
mod hazards;
mod outage;
mod placement;
mod refusals;
mod verification;

use std::{path::PathBuf, thread, time::Duration};

use bulkload_e2e::{
    assert_says,
    cassandra::{Keyspace, SUPERUSER, text},
    cassandra_proxy::{Fate, Faults},
    cli::{self, Report},
    files_below, output,
};
use serde_json::{Value, json};

/// On a busy machine a coordinator would ask a second replica, and a trace then credits neither.
const TABLE: &str =
    "CREATE TABLE $ks.t (k int PRIMARY KEY, v text) WITH speculative_retry = 'NONE'";

/// One CSV file into the table `t`.
struct Load {
    files: cli::Load,
    spec: Value,
}

/// The rows of [`pairs`].
fn load(keyspace: &Keyspace, contact: &str, count: usize) -> Load {
    let rows: String = pairs(count)
        .iter()
        .map(|(key, value)| format!("{key},{value}\n"))
        .collect();
    load_rows(keyspace, contact, &format!("k,v\n{rows}"))
}

fn load_rows(keyspace: &Keyspace, contact: &str, csv: &str) -> Load {
    let spec = json!({
        "staging": {"uri": "staging"},
        "sources": [{"name": "input", "uri": "rows.csv"}],
        "targets": [{
            "name": "cluster",
            "cassandra": {"contactPoints": [contact], "credentialsSecret": "login"},
            "tables": [{"name": format!("{}.t", keyspace.name)}],
        }],
    });
    Load {
        files: cli::Load::new(&spec).with("rows.csv", csv),
        spec,
    }
    .login(SUPERUSER, SUPERUSER)
}

impl Load {
    /// Sets the field of the spec at a JSON pointer.
    fn with(mut self, pointer: &str, value: Value) -> Self {
        let (parent, field) = pointer.rsplit_once('/').unwrap();
        self.spec.pointer_mut(parent).unwrap()[field] = value;
        self.files.edit(&self.spec);
        self
    }

    fn login(self, username: &str, password: &str) -> Self {
        self.files.write("secrets/login/username", username);
        self.files.write("secrets/login/password", password);
        self
    }

    fn staging(&self) -> PathBuf {
        self.files.folder().join("staging")
    }

    #[track_caller]
    fn run(&self) -> Report {
        self.files.run()
    }

    #[track_caller]
    fn fail(&self) -> String {
        self.files.error(&["run"])
    }

    fn passes_check(&self) -> bool {
        self.files
            .command(&["check"])
            .output()
            .unwrap()
            .status
            .success()
    }

    #[track_caller]
    fn check(&self) -> String {
        output(&mut self.files.command(&["check"]))
    }
}

fn pairs(count: usize) -> Vec<(i32, String)> {
    (0..count as i32)
        .map(|key| (key, format!("value {key}")))
        .collect()
}

fn keys(count: usize) -> Vec<String> {
    (0..count).map(|key| key.to_string()).collect()
}

/// The `k` and `v` of a query's rows, sorted.
fn stored(keyspace: &Keyspace, query: &str) -> Vec<(i32, String)> {
    let rows = keyspace.query(query);
    let mut pairs: Vec<_> = rows
        .iter()
        .map(|row| (text(row, "k").parse().unwrap(), text(row, "v").into()))
        .collect();
    pairs.sort();
    pairs
}

fn simple(factor: usize) -> String {
    format!("{{'class': 'SimpleStrategy', 'replication_factor': {factor}}}")
}

fn table(report: &Report) -> &Value {
    &report["tables"][0]
}

fn nodes(report: &Report) -> &[Value] {
    table(report)["nodes"].as_array().unwrap()
}

fn node<'report>(report: &'report Report, host: &str) -> &'report Value {
    nodes(report)
        .iter()
        .find(|node| node["node"] == host)
        .unwrap_or_else(|| panic!("{host} is not in {report:?}"))
}

fn on_session(fate: impl Fn(usize) -> Fate + Send + Sync + 'static) -> Faults {
    Faults {
        on_session: Some(Box::new(fate)),
        ..Faults::default()
    }
}

fn on_reply(change: impl Fn(usize, &mut Vec<u8>) + Send + Sync + 'static) -> Faults {
    Faults {
        on_reply: Some(Box::new(change)),
        ..Faults::default()
    }
}

fn mentions(bytes: &[u8], words: &str) -> bool {
    bytes
        .windows(words.len())
        .any(|window| window == words.as_bytes())
}

/// For what Cassandra does in the background.
#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    for _ in 0..120 {
        if holds() {
            return;
        }
        thread::sleep(Duration::from_millis(500));
    }
    panic!("the condition never held");
}
