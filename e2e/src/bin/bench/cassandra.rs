//! Loads of the events into one table on one Cassandra 5.0 node: a partition for each event, with LZ4.

use std::{path::Path, process::Command};

use bulkload_e2e::{
    cassandra::{Cassandra, Keyspace, SUPERUSER},
    cli::Load,
    output,
    s3::Bucket,
    stack,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Readings, Round, Trial,
    measure::{await_idle, folder_bytes, run_with_little_memory, timed, timed_with_server},
    workload::{COLUMNS, WIDE_COLUMNS},
};

const PARTS: &[&str] = &["cassandra"];
const BOTH_WAYS: &[&str] = &["cassandra", "cassandra-secure", "s3-secure"];

pub static WRITE: Trial = Trial {
    name: "bulkload writes SSTables",
    parts: PARTS,
    run: |round| write(round, &round.workload.events().folder),
};
pub static WRITE_FROM_PARQUET: Trial = Trial {
    name: "bulkload writes SSTables from Parquet",
    parts: PARTS,
    run: |round| write(round, &round.workload.events_as("parquet")),
};
pub static WRITE_FROM_JSON: Trial = Trial {
    name: "bulkload writes SSTables from JSON Lines",
    parts: PARTS,
    run: |round| write(round, &round.workload.events_as("jsonl")),
};
pub static LOAD: Trial = Trial {
    name: "bulkload loads Cassandra",
    parts: PARTS,
    run: load,
};
pub static WIDE_PARTITION: Trial = Trial {
    name: "bulkload loads a wide partition",
    parts: PARTS,
    run: wide_partition,
};
pub static STOCK_TOOLS: Trial = Trial {
    name: "CQLSSTableWriter and sstableloader",
    parts: PARTS,
    run: stock_tools,
};
pub static INSERTS: Trial = Trial {
    name: "prepared INSERTs",
    parts: PARTS,
    run: inserts,
};
pub static DSBULK: Trial = Trial {
    name: "dsbulk",
    parts: PARTS,
    run: dsbulk,
};

pub static LOAD_IN_THE_CLEAR: Trial = Trial {
    name: "bulkload loads through S3 without TLS",
    parts: BOTH_WAYS,
    run: |round| through_s3(round, false),
};
pub static LOAD_OVER_TLS: Trial = Trial {
    name: "bulkload loads through S3 with TLS",
    parts: BOTH_WAYS,
    run: |round| through_s3(round, true),
};

pub const EVENTS: &str = "event_id text PRIMARY KEY, ts timestamp, user_id text, campaign_id text, ad_id text, type text, \
    cost bigint, url text";
/// Our own loads are read back whole. Of the other tables, one slice of the ring in this many is.
pub const SAMPLE_STEP: usize = 8;

pub struct Table {
    keyspace: Keyspace,
    pub name: String,
    ddl: String,
}

impl Table {
    pub fn create(columns: &str) -> Self {
        Self::create_in(&Cassandra::v5(), columns)
    }

    fn create_in(cluster: &Cassandra, columns: &str) -> Self {
        let keyspace = cluster.keyspace();
        let name = format!("{}.events", keyspace.name);
        let ddl = format!("CREATE TABLE {name} ({columns})");
        keyspace.query(&ddl);
        await_idle("cassandra");
        Self {
            keyspace,
            name,
            ddl,
        }
    }

    fn spec(&self, input: &Path, types: Value) -> Load {
        Load::new(self.fields(input, types))
    }

    pub fn fields(&self, input: &Path, types: Value) -> Value {
        let cassandra = json!({"contactPoints": self.keyspace.cluster.contacts});
        json!({
            "staging": {"uri": "staging"},
            "sources": [{"name": "events", "uri": input.join("*"), "columns": types}],
            "targets": [{"name": "cassandra", "cassandra": cassandra, "tables": [{"name": self.name}]}],
        })
    }

    pub fn events_spec(&self, input: &Path) -> Load {
        self.spec(input, event_types())
    }

    pub fn peer(&self, program: &str, round: &Round) -> Command {
        let mut peer = stack::java("cassandra", "Peers");
        peer.arg(program).arg(format!(
            "INSERT INTO {} ({COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            self.name
        ));
        peer.arg(&round.workload.events().folder);
        peer
    }

    pub fn digest(&self, columns: &str, step: usize) -> Command {
        let mut digest = stack::java("cassandra", "Digest");
        digest
            .args([&self.name, columns, &step.to_string()])
            .env("CONTACT", &self.keyspace.cluster.contacts[0]);
        digest
    }

    pub fn check(&self, round: &Round, step: usize) {
        if round.checks_data {
            round
                .workload
                .events()
                .assert_found_by(&mut self.digest(COLUMNS, step), step);
        }
    }
}

pub fn event_types() -> Value {
    json!({"ts": "timestamp", "cost": "bigint"})
}

fn write(round: &Round, input: &Path) -> Readings {
    let table = Table::create(EVENTS);
    let load = table.events_spec(input);
    let (report, seconds) = timed(|| load.run_with(&["--no-load"]));
    if round.checks_data {
        table
            .keyspace
            .cluster
            .sstableloader(&report.path(&table.name));
    }
    table.check(round, SAMPLE_STEP);
    vec![
        ("seconds", seconds),
        ("MB", folder_bytes(&report.path(&table.name)) / 1e6),
    ]
}

/// Lets the server compile what a load runs.
pub fn warm_up(round: &Round) {
    let table = Table::create(EVENTS);
    table.events_spec(&round.workload.events().folder).run();
}

fn load(round: &Round) -> Readings {
    warm_up(round);
    let table = Table::create(EVENTS);
    let load = table.events_spec(&round.workload.events().folder);
    let readings = timed_with_server("cassandra", || load.run());
    table.check(round, 1);
    readings
}

fn through_s3(round: &Round, uses_tls: bool) -> Readings {
    let (cluster, part, bucket) = match uses_tls {
        true => (Cassandra::secure(), "cassandra-secure", Bucket::secure()),
        false => (Cassandra::v5(), "cassandra", Bucket::create()),
    };
    let table = Table::create_in(&cluster, EVENTS);
    let mut spec = table.fields(&round.workload.events().folder, event_types());
    spec["staging"]["uri"] = bucket.uri("staging").into();
    if uses_tls {
        spec["s3"] = json!({"endpoint": stack::variable("S3_SECURE_ENDPOINT"), "caSecret": "ca"});
        let cassandra = &mut spec["targets"][0]["cassandra"];
        cassandra["tls"] = json!({"caSecret": "ca", "certificateSecret": "client"});
        cassandra["credentialsSecret"] = "login".into();
    }
    let load = Load::new(spec).with_secrets(&["ca", "client"]);
    let load = load
        .with("secrets/login/username", SUPERUSER)
        .with("secrets/login/password", SUPERUSER);
    let readings = timed_with_server(part, || load.run());
    table.check(round, SAMPLE_STEP);
    readings
}

fn wide_partition(round: &Round) -> Readings {
    let input = round.workload.wide_partition();
    let table =
        Table::create("owner text, position bigint, payload text, PRIMARY KEY (owner, position)");
    let readings =
        run_with_little_memory(&table.spec(&input.folder, json!({"position": "bigint"})));
    if round.checks_data {
        input.assert_found_by(&mut table.digest(WIDE_COLUMNS, 1), 1);
    }
    readings
}

fn stock_tools(round: &Round) -> Readings {
    let (table, scratch) = (Table::create(EVENTS), TempDir::new().unwrap());
    let files = scratch.path().join(table.name.replace('.', "/"));
    let mut writer = table.peer("sstables", round);
    let (_, write_seconds) = timed(|| output(writer.arg(&table.ddl).arg(&files)));
    let (_, load_seconds) = timed(|| table.keyspace.cluster.sstableloader(&files));
    table.check(round, SAMPLE_STEP);
    vec![
        ("write seconds", write_seconds),
        ("seconds", write_seconds + load_seconds),
        ("MB", folder_bytes(&files) / 1e6),
    ]
}

fn inserts(round: &Round) -> Readings {
    let table = Table::create(EVENTS);
    let mut client = table.peer("inserts", round);
    let readings = timed_with_server("cassandra", || output(&mut client));
    table.check(round, SAMPLE_STEP);
    readings
}

fn dsbulk(round: &Round) -> Readings {
    let (table, logs) = (Table::create(EVENTS), TempDir::new().unwrap());
    let mut client = stack::java(
        "dsbulk",
        "com.datastax.oss.dsbulk.runner.DataStaxBulkLoader",
    );
    client.args([
        "load",
        "-h",
        table.keyspace.cluster.hosts()[0],
        "-k",
        &table.keyspace.name,
        "-t",
        "events",
    ]);
    client.args([
        "--batch.mode",
        "DISABLED",
        "--engine.maxConcurrentQueries",
        "512",
        "-cl",
        "LOCAL_ONE",
    ]);
    client
        .arg("-url")
        .arg(&round.workload.events().folder)
        .arg("-logDir")
        .arg(logs.path());
    let readings = timed_with_server("cassandra", || output(&mut client));
    table.check(round, SAMPLE_STEP);
    readings
}
