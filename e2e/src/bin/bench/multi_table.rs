//! The three tables of examples/ad-events: as files, against one MapReduce job, and as Jobs through a far S3.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use bulkload_e2e::{
    cli::Load,
    hbase::{self, Family, Table},
    json_lines,
    kubernetes::Namespace,
    output,
    stack::{self, checkout},
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Readings, Round, Trial, far,
    hbase::{job_settings, table},
    measure::{folder_bytes, timed},
};

pub static WRITE: Trial = Trial {
    name: "bulkload writes three tables",
    parts: &["hbase"],
    run: write,
};
pub static MAP_REDUCE: Trial = Trial {
    name: "MapReduce writes three tables",
    parts: &["hbase"],
    run: map_reduce,
};
pub static JOBS: Trial = Trial {
    name: "Jobs load three tables",
    parts: &["hbase", "kubernetes"],
    run: jobs,
};

const FAMILIES: [&str; 3] = ["e", "c", "c"];
const COLUMNS: &str = "rowkey,ad,campaign,cost,type,url,user,clicks,impressions,spend";

fn tables() -> [Table; 3] {
    let counters = || Table::create(&[Family::new("c").with("COMPRESSION", "LZ4")], &[]);
    let (ads, sites) = (counters(), counters());
    [table(), ads, sites]
}

fn spec(tables: &[Table; 3], input: &str) -> Value {
    let example = fs::read_to_string(checkout("examples/ad-events/bulkload.yaml")).unwrap();
    let mut spec = serde_saphyr::from_str::<Value>(&example).unwrap()["spec"].take();
    spec.as_object_mut()
        .unwrap()
        .retain(|field, _| field != "s3" && field != "staging");
    spec["sources"][0]["uri"] = format!("{input}/*.csv").into();
    spec["targets"][0]["hbase"]["masters"] = json!([hbase::master()]);
    for (index, table) in tables.iter().enumerate() {
        spec["targets"][0]["tables"][index]["name"] = table.name.as_str().into();
    }
    spec
}

fn write(round: &Round) -> Readings {
    let tables = tables();
    let load = Load::new(spec(
        &tables,
        round.workload.events().folder.to_str().unwrap(),
    ));
    let (report, seconds) = timed(|| load.run_with(&["--no-load"]));
    check(
        round,
        tables
            .iter()
            .zip(FAMILIES)
            .map(|(table, family)| report.path(&table.name).join(family)),
    );
    vec![("seconds", seconds)]
}

fn map_reduce(round: &Round) -> Readings {
    let (tables, scratch) = (tables(), TempDir::new().unwrap());
    let files = scratch.path().join("files");
    let mut job = stack::java("hbase", "org.apache.hadoop.hbase.mapreduce.ThreeTables");
    job.args(job_settings(scratch.path()))
        .arg(round.workload.events().folder.join("*.csv"))
        .arg(&files);
    let (_, seconds) = timed(|| output(job.args(tables.iter().map(|table| &table.name))));
    let folder =
        |(table, family): (&Table, &str)| files.join(table.name.replace(':', "/")).join(family);
    check(round, tables.iter().zip(FAMILIES).map(folder));
    vec![("seconds", seconds)]
}

fn jobs(round: &Round) -> Readings {
    let (tables, namespace, input) = (
        tables(),
        Namespace::with_operator(),
        &round.workload.events().folder,
    );
    namespace.bucket.upload(input, "input");
    let mut spec = spec(&tables, &namespace.bucket.uri("input"));
    spec["s3"] = json!({"endpoint": far::start_proxy(true)});
    spec["workers"] = json!({"parallelism": 2, "resources": {"limits": {"memory": "2Gi"}}});
    let (_, seconds) = timed(|| {
        namespace.apply(&namespace.load("load", spec));
        namespace.await_runs("load", 1)
    });
    let log = json_lines(&namespace.kubectl("logs --selector bulkload.dev/stage --tail -1"));
    let times: Vec<_> = log
        .iter()
        .filter_map(|line| line["cpu_seconds"].as_f64())
        .collect();
    assert_eq!(
        times.len(),
        namespace.list("pods --selector bulkload.dev/stage").len(),
        "a pod gave no CPU time"
    );
    check(round, tables.iter().map(|table| PathBuf::from(&table.name)));
    namespace.kubectl(&format!("delete namespace {}", namespace.name));
    vec![
        (
            "CPU seconds a GB",
            times.iter().sum::<f64>() * 1e9 / folder_bytes(input),
        ),
        ("seconds", seconds),
    ]
}

/// Every side must give the cells that the first gave, in tables or in families' folders.
fn check(round: &Round, tables: impl Iterator<Item = impl AsRef<Path>>) {
    static FIRST: OnceLock<Vec<String>> = OnceLock::new();
    if round.checks_data {
        let digest = |rows: &Path| output(stack::java("hbase", "Digest").arg(rows).arg(COLUMNS));
        let digests: Vec<_> = tables.map(|rows| digest(rows.as_ref())).collect();
        assert!(
            digests[0].starts_with(&format!("{} ", round.workload.events().rows())),
            "{digests:?}"
        );
        assert_eq!(
            FIRST.get_or_init(|| digests.clone()),
            &digests,
            "the sides wrote different cells"
        );
    }
}
