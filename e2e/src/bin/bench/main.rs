//! `make bench`: this project and its peers side by side. docs/performance.md has the method.
//!
//! A trial runs one side once and takes readings. A benchmark sets the medians of two readings against each other, so
//! benchmarks that share a trial run it only once a round.

mod cassandra;
mod engines;
mod far;
mod gentleness;
mod growth;
mod hbase;
mod live;
mod measure;
mod multi_table;
mod operator;
mod rounds;
mod shapes;
mod sources;
mod sync;
mod workload;

use std::{collections::BTreeMap, env, fs, process::ExitCode};

use bulkload_e2e::{output, stack};
use serde::Serialize;

use self::Side::{Limit, Reading};
use crate::{
    gentleness::{
        CASSANDRA_LOAD, CASSANDRA_RATE, CASSANDRA_WRITES, HBASE_LOAD, HBASE_RATE, HBASE_RENAME,
        HBASE_WRITES,
    },
    measure::MEMORY_LIMIT_MIB,
    workload::Workload,
};

/// Name, unit, our side, and the peer's side or the limit to stay under.
const BENCHMARKS: &[(&str, &str, Side, Side)] = &[
    (
        "hfile-write",
        "s",
        Reading(&hbase::WRITE, "seconds"),
        Reading(&hbase::STOCK_TOOLS, "write seconds"),
    ),
    (
        "hfile-vs-engines",
        "s",
        Reading(&hbase::WRITE, "seconds"),
        Reading(&engines::SORT_BESIDE_HBASE, "best"),
    ),
    (
        "hbase-end-to-end",
        "s",
        Reading(&hbase::LOAD, "seconds"),
        Reading(&hbase::STOCK_TOOLS, "seconds"),
    ),
    (
        "hbase-vs-puts",
        "s",
        Reading(&hbase::LOAD, "seconds"),
        Reading(&hbase::PUTS, "seconds"),
    ),
    (
        "multi-table",
        "s",
        Reading(&multi_table::WRITE, "seconds"),
        Reading(&multi_table::MAP_REDUCE, "seconds"),
    ),
    (
        "dedupe-total",
        "s",
        Reading(&rounds::DEDUPE, "seconds"),
        Reading(&rounds::DEDUPE, "pyspark"),
    ),
    (
        "dedupe-total-duckdb",
        "s",
        Reading(&rounds::DEDUPE, "seconds"),
        Reading(&rounds::DEDUPE, "duckdb"),
    ),
    (
        "latest-row",
        "s",
        Reading(&rounds::LATEST, "seconds"),
        Reading(&rounds::LATEST, "pyspark"),
    ),
    (
        "latest-row-duckdb",
        "s",
        Reading(&rounds::LATEST, "seconds"),
        Reading(&rounds::LATEST, "duckdb"),
    ),
    (
        "large-join",
        "s",
        Reading(&rounds::JOIN, "seconds"),
        Reading(&rounds::JOIN, "pyspark"),
    ),
    (
        "large-join-duckdb",
        "s",
        Reading(&rounds::JOIN, "seconds"),
        Reading(&rounds::JOIN, "duckdb"),
    ),
    (
        "rounds-scaling",
        "×",
        Reading(&rounds::SCALING, "growth"),
        Limit(1.3),
    ),
    (
        "file-size",
        "MB",
        Reading(&hbase::WRITE, "MB"),
        Reading(&hbase::STOCK_TOOLS, "MB"),
    ),
    (
        "scaling",
        "µs",
        Reading(&growth::LIMITED_TENFOLD, "µs a row"),
        Reading(&growth::LIMITED, "µs a row"),
    ),
    (
        "cores",
        "s",
        Reading(&growth::TWO_CORES, "seconds"),
        Reading(&growth::ONE_CORE, "seconds"),
    ),
    (
        "skew",
        "×",
        Reading(&growth::SKEW, "largest over mean"),
        Limit(2.0),
    ),
    (
        "peak-memory",
        "MiB",
        Reading(&hbase::LIMITED_LOAD, "peak MiB"),
        Limit(MEMORY_LIMIT_MIB as f64),
    ),
    (
        "hbase-live-read-p99",
        "×",
        Reading(&HBASE_RENAME, "slowdown"),
        Limit(1.5),
    ),
    (
        "hbase-server-cpu",
        "s",
        Reading(&hbase::RENAME, "server CPU"),
        Reading(&hbase::PUTS_ON_HDFS, "server CPU"),
    ),
    (
        "hbase-datanode-cpu",
        "s",
        Reading(&hbase::RENAME, "HDFS CPU"),
        Reading(&hbase::PUTS_ON_HDFS, "HDFS CPU"),
    ),
    (
        "hbase-copy-read-p99",
        "×",
        Reading(&HBASE_LOAD, "slowdown"),
        Limit(3.0),
    ),
    (
        "hbase-live-load-time",
        "s",
        Reading(&HBASE_LOAD, "seconds"),
        Reading(&HBASE_WRITES, "seconds"),
    ),
    (
        "hbase-set-rate",
        "%",
        Reading(&HBASE_RATE, "% off"),
        Limit(10.0),
    ),
    (
        "hbase-count",
        "s",
        Reading(&live::HBASE, "count seconds"),
        Reading(&live::HBASE, "RowCounter seconds"),
    ),
    (
        "hbase-scan-cpu",
        "s",
        Reading(&live::HBASE, "scan CPU"),
        Reading(&live::HBASE, "Java scan CPU"),
    ),
    (
        "hbase-count-large",
        "µs",
        Reading(&live::LARGE, "µs of a core a row"),
        Limit(live::PUBLISHED_MICROSECONDS),
    ),
    (
        "hbase-count-memory",
        "MiB",
        Reading(&live::LARGE, "peak MiB"),
        Limit(256.0),
    ),
    (
        "sync-bytes",
        "MB",
        Reading(&sync::HBASE, "MB"),
        Reading(&sync::HBASE, "replace MB"),
    ),
    (
        "sync-server-cpu",
        "s",
        Reading(&sync::HBASE, "server CPU"),
        Reading(&sync::HBASE, "replace server CPU"),
    ),
    (
        "sync-time",
        "s",
        Reading(&sync::HBASE, "seconds"),
        Reading(&sync::HBASE, "first seconds"),
    ),
    (
        "rollback",
        "s",
        Reading(&sync::HBASE, "rollback seconds"),
        Reading(&sync::HBASE, "seconds"),
    ),
    (
        "diff",
        "s",
        Reading(&sync::HBASE, "diff seconds"),
        Reading(&sync::HBASE, "scan seconds"),
    ),
    (
        "sync-memory",
        "MiB",
        Reading(&sync::TENFOLD, "peak MiB"),
        Limit(MEMORY_LIMIT_MIB as f64),
    ),
    (
        "cassandra-sync-bytes",
        "MB",
        Reading(&sync::CASSANDRA, "MB"),
        Reading(&sync::CASSANDRA, "replace MB"),
    ),
    (
        "cassandra-sync-server-cpu",
        "s",
        Reading(&sync::CASSANDRA, "server CPU"),
        Reading(&sync::CASSANDRA, "replace server CPU"),
    ),
    (
        "cassandra-sync-time",
        "s",
        Reading(&sync::CASSANDRA, "seconds"),
        Reading(&sync::CASSANDRA, "first seconds"),
    ),
    (
        "cassandra-rollback",
        "s",
        Reading(&sync::CASSANDRA, "rollback seconds"),
        Reading(&sync::CASSANDRA, "seconds"),
    ),
    (
        "cassandra-diff",
        "s",
        Reading(&sync::CASSANDRA, "diff seconds"),
        Reading(&sync::CASSANDRA, "scan seconds"),
    ),
    (
        "cassandra-count",
        "s",
        Reading(&live::CASSANDRA, "seconds"),
        Reading(&live::CASSANDRA, "Java seconds"),
    ),
    (
        "sstable-write",
        "s",
        Reading(&cassandra::WRITE, "seconds"),
        Reading(&cassandra::STOCK_TOOLS, "write seconds"),
    ),
    (
        "sstable-vs-engines",
        "s",
        Reading(&cassandra::WRITE, "seconds"),
        Reading(&engines::SORT_BESIDE_CASSANDRA, "best"),
    ),
    (
        "cassandra-end-to-end",
        "s",
        Reading(&cassandra::LOAD, "seconds"),
        Reading(&cassandra::STOCK_TOOLS, "seconds"),
    ),
    (
        "cassandra-vs-inserts",
        "s",
        Reading(&cassandra::LOAD, "seconds"),
        Reading(&cassandra::INSERTS, "seconds"),
    ),
    (
        "cassandra-vs-dsbulk",
        "s",
        Reading(&cassandra::LOAD, "seconds"),
        Reading(&cassandra::DSBULK, "seconds"),
    ),
    (
        "cassandra-server-cpu",
        "s",
        Reading(&cassandra::LOAD, "server CPU"),
        Reading(&cassandra::INSERTS, "server CPU"),
    ),
    (
        "sstable-file-size",
        "MB",
        Reading(&cassandra::WRITE, "MB"),
        Reading(&cassandra::STOCK_TOOLS, "MB"),
    ),
    (
        "wide-partition",
        "MiB",
        Reading(&cassandra::WIDE_PARTITION, "peak MiB"),
        Limit(MEMORY_LIMIT_MIB as f64),
    ),
    (
        "parquet-input",
        "s",
        Reading(&cassandra::WRITE_FROM_PARQUET, "seconds"),
        Reading(&cassandra::WRITE, "seconds"),
    ),
    (
        "json-input",
        "s",
        Reading(&cassandra::WRITE_FROM_JSON, "seconds"),
        Reading(&cassandra::WRITE, "seconds"),
    ),
    (
        "delta-input",
        "s",
        Reading(&sources::LAKE, "delta"),
        Reading(&sources::LAKE, "parquet"),
    ),
    (
        "iceberg-input",
        "s",
        Reading(&sources::LAKE, "iceberg"),
        Reading(&sources::LAKE, "parquet"),
    ),
    (
        "lake-plan",
        "s",
        Reading(&sources::LAKE_PLAN, "seconds"),
        Limit(30.0),
    ),
    (
        "lake-plan-memory",
        "MiB",
        Reading(&sources::LAKE_PLAN, "peak MiB"),
        Limit(MEMORY_LIMIT_MIB as f64),
    ),
    (
        "postgres-input",
        "s",
        Reading(&sources::POSTGRES, "seconds"),
        Reading(&sources::POSTGRES, "pyspark"),
    ),
    (
        "postgres-input-duckdb",
        "s",
        Reading(&sources::POSTGRES, "seconds"),
        Reading(&sources::POSTGRES, "duckdb"),
    ),
    (
        "mysql-input",
        "s",
        Reading(&sources::MYSQL, "seconds"),
        Reading(&sources::MYSQL, "pyspark"),
    ),
    (
        "mysql-input-duckdb",
        "s",
        Reading(&sources::MYSQL, "seconds"),
        Reading(&sources::MYSQL, "duckdb"),
    ),
    (
        "secure-overhead",
        "s",
        Reading(&cassandra::LOAD_OVER_TLS, "seconds"),
        Reading(&cassandra::LOAD_IN_THE_CLEAR, "seconds"),
    ),
    (
        "cassandra-live-read-p99",
        "×",
        Reading(&CASSANDRA_LOAD, "slowdown"),
        Limit(1.5),
    ),
    (
        "cassandra-live-load-time",
        "s",
        Reading(&CASSANDRA_LOAD, "seconds"),
        Reading(&CASSANDRA_WRITES, "seconds"),
    ),
    (
        "cassandra-set-rate",
        "%",
        Reading(&CASSANDRA_RATE, "% off"),
        Limit(10.0),
    ),
    (
        "far-large",
        "s",
        Reading(&far::LARGE, "far"),
        Reading(&far::LARGE, "near"),
    ),
    (
        "far-small",
        "s",
        Reading(&far::SMALL, "far"),
        Reading(&far::SMALL, "near"),
    ),
    (
        "far-parquet",
        "s",
        Reading(&far::PARQUET, "far"),
        Reading(&far::PARQUET, "near"),
    ),
    (
        "far-merge",
        "s",
        Reading(&far::MERGE, "far"),
        Reading(&far::MERGE, "near"),
    ),
    (
        "slowest-shape",
        "s/GB",
        Reading(&shapes::ALL, "slowest"),
        Reading(&shapes::ALL, "events"),
    ),
    (
        "operator-scale",
        "MiB",
        Reading(&operator::SCALE, "peak MiB"),
        Limit(64.0),
    ),
    (
        "operator-overhead",
        "s",
        Reading(&operator::OVERHEAD, "seconds"),
        Limit(5.0),
    ),
    (
        "worker-throughput",
        "s/GB",
        Reading(&multi_table::JOBS, "CPU seconds a GB"),
        Limit(1000.0 / 100.0),
    ),
    (
        "plan-25tb",
        "s",
        Reading(&growth::PLAN, "seconds"),
        Limit(60.0),
    ),
    (
        "plan-25tb-memory",
        "MiB",
        Reading(&growth::PLAN, "peak MiB"),
        Limit(1024.0),
    ),
    (
        "plan-25tb-reads",
        "/GiB",
        Reading(&growth::PLAN, "reads a GiB"),
        Limit(1024.0),
    ),
];

enum Side {
    Reading(&'static Trial, &'static str),
    Limit(f64),
}

pub struct Trial {
    pub name: &'static str,
    /// The parts of the stack that run meanwhile, besides S3.
    pub parts: &'static [&'static str],
    /// Panics if the load fails, or leaves the wrong data.
    pub run: fn(&Round) -> Readings,
}

pub type Readings = Vec<(&'static str, f64)>;

pub struct Round<'a> {
    pub workload: &'a Workload,
    /// Reading the data back takes longer than loading it, so only the first round does.
    pub checks_data: bool,
}

/// Every value taken, by trial and reading.
type Samples = BTreeMap<(&'static str, &'static str), Vec<f64>>;

#[derive(Serialize)]
struct Figure {
    name: &'static str,
    ours: f64,
    peer: f64,
    unit: &'static str,
    ratio: f64,
}

fn main() -> ExitCode {
    let names: Vec<String> = env::args()
        .skip(1)
        .flat_map(|list| split_names(&list))
        .collect();
    let known: Vec<_> = BENCHMARKS.iter().map(|(name, ..)| *name).collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        eprintln!(
            "there is no benchmark named {unknown}; there are {}",
            known.join(", ")
        );
        return ExitCode::FAILURE;
    }
    let chosen = || {
        BENCHMARKS
            .iter()
            .filter(|(name, ..)| names.is_empty() || names.iter().any(|one| one == name))
    };

    let mut trials: Vec<&Trial> = Vec::new();
    for side in chosen().flat_map(|(_, _, ours, peer)| [ours, peer]) {
        match side {
            Reading(trial, _) if trials.iter().all(|listed| listed.name != trial.name) => {
                trials.push(trial)
            }
            _ => {}
        }
    }

    let workload = Workload::new();
    let (mut samples, mut figures) = (Samples::new(), Vec::new());
    for group in trials.chunk_by(|one, next| one.parts == next.parts) {
        run_rounds(group, &workload, &mut samples);
        // Written as they come, so that a failure does not cost the earlier figures.
        figures = chosen()
            .filter_map(|benchmark| figure(benchmark, &samples))
            .collect();
        fs::write(
            stack::checkout("target/bench.json"),
            serde_json::to_string_pretty(&figures).unwrap(),
        )
        .unwrap();
    }

    println!(
        "\n{:<26}{:>10}{:>10}{:>5}{:>8}",
        "name", "ours", "peer", "unit", "ratio"
    );
    for Figure {
        name,
        ours,
        peer,
        unit,
        ratio,
    } in figures
    {
        println!("{name:<26}{ours:>10.2}{peer:>10.2}{unit:>5}{ratio:>8.2}");
    }
    ExitCode::SUCCESS
}

fn split_names(list: &str) -> Vec<String> {
    list.split(',').map(str::to_owned).collect()
}

/// A number from the environment, where `make` puts its variables.
pub fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().ok().filter(|number| *number > 0);
    env::var(name)
        .map_or(Some(default), parse)
        .unwrap_or_else(|| panic!("{name} is not a positive whole number"))
}

/// Only the servers that these trials need are up, because idle ones take CPU too. The order reverses each round.
fn run_rounds(trials: &[&Trial], workload: &Workload, samples: &mut Samples) {
    let mut trials = trials.to_vec();
    let parts = trials[0].parts;
    output(stack::command("up").arg("s3").args(parts));
    for number in 1..=setting("RUNS", 3) {
        for trial in &trials {
            let readings = (trial.run)(&Round {
                workload,
                checks_data: number == 1,
            });
            eprintln!("round {number}, {}: {readings:.2?}", trial.name);
            for (reading, value) in readings {
                samples
                    .entry((trial.name, reading))
                    .or_default()
                    .push(value);
            }
        }
        trials.reverse();
    }
    for part in parts {
        output(stack::command("stop").arg(part));
    }
}

fn figure(
    (name, unit, ours, peer): &(&'static str, &'static str, Side, Side),
    samples: &Samples,
) -> Option<Figure> {
    let value = |side: &Side| match side {
        Reading(trial, reading) => samples.get(&(trial.name, *reading)).cloned().map(median),
        Limit(limit) => Some(*limit),
    };
    let (ours, peer) = (value(ours)?, value(peer)?);
    Some(Figure {
        name,
        ours,
        peer,
        unit,
        ratio: peer / ours,
    })
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}
