//! General engines, which run a SELECT over the events and write its rows as sorted Parquet.

use std::path::Path;

use bulkload_e2e::{cli::Load, output, stack};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Readings, Round, Trial, measure::timed, workload::Input};

const EVERY_EVENT: &str =
    "SELECT event_id AS rowkey, ts, user_id, campaign_id, ad_id, type, cost, url FROM events";

/// With the parts of our side, so that the two sides take turns.
pub static SORT_BESIDE_HBASE: Trial = Trial {
    name: "engines sort the events, beside HBase",
    parts: &["hbase"],
    run: sort,
};
pub static SORT_BESIDE_CASSANDRA: Trial = Trial {
    name: "engines sort the events, beside Cassandra",
    parts: &["cassandra"],
    run: sort,
};

fn sort(round: &Round) -> Readings {
    let rows = round.workload.events().rows();
    let mut readings = time_engines(round, &["duckdb", "polars", "chdb"], EVERY_EVENT, rows);
    let times = readings.iter().map(|(_, seconds)| *seconds);
    readings.push(("best", times.fold(f64::MAX, f64::min)));
    readings
}

pub fn load(input: &Input, target: Value) -> Load {
    let source = json!({"name": "events", "uri": input.folder.join("*.csv"), "columns": {"ts": "timestamp", "cost": "bigint"}});
    Load::new(json!({"sources": [source], "targets": [target]}))
}

/// Each engine must give `rows` rows, and the same ones as we do.
pub fn time_engines(round: &Round, names: &[&'static str], select: &str, rows: u64) -> Readings {
    let (input, scratch) = (round.workload.events(), TempDir::new().unwrap());
    let run = |command| engines(command, &input.folder, select, scratch.path());
    let readings = Vec::from_iter(names.iter().map(|&name| (name, timed(|| run(name)).1)));
    if round.checks_data {
        let table = json!({"name": "bulkload", "select": select});
        let target = json!({"name": "files", "files": {"uri": scratch.path()}, "tables": [table]});
        load(input, target).run();
        assert_eq!(run("compare").trim(), format!("{} {rows}", names.len() + 1));
    }
    readings
}

fn engines(command: &str, input: &Path, select: &str, folder: &Path) -> String {
    let script = stack::checkout("e2e/src/bin/bench/engines.py");
    output(
        stack::command("python")
            .arg("engines")
            .arg(script)
            .arg(command)
            .arg(input)
            .arg(select)
            .arg(folder),
    )
}
