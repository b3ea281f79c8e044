//! Loads with the input and staging in an S3 that is as slow to answer as AWS's, against the same with no delay.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use bulkload_e2e::{
    cli::{Load, Report},
    s3::Bucket,
    stack,
};
use serde_json::{Value, json};

use crate::{Readings, Round, Trial, cassandra, measure::timed};

pub static LARGE: Trial = Trial {
    name: "a few CSV objects, near and far",
    parts: &[],
    run: |round| compare(round, &round.workload.events().folder),
};
pub static SMALL: Trial = Trial {
    name: "4,000 gzip objects, near and far",
    parts: &[],
    run: |round| compare(round, &round.workload.small_objects(4000)),
};
pub static PARQUET: Trial = Trial {
    name: "Parquet objects, near and far",
    parts: &[],
    run: |round| compare(round, &round.workload.events_as("parquet")),
};
pub static MERGE: Trial = Trial {
    name: "a merge of 2,000 runs, near and far",
    parts: &[],
    run: merge,
};
pub static LOAD: Trial = Trial {
    name: "a load of Cassandra, near and far",
    parts: &["cassandra"],
    run: load,
};

const DELAY: Duration = Duration::from_millis(30);
const BYTES_PER_SECOND: f64 = 90e6;

/// Writes SSTables, which takes no server.
fn spec(bucket: &Bucket, is_far: bool, columns: &str) -> Value {
    let table =
        json!({"name": "ads.events", "ddl": format!("CREATE TABLE ads.events ({columns})")});
    json!({
        "s3": {"endpoint": start_proxy(is_far)},
        "staging": {"uri": bucket.uri("staging")},
        "sources": [{"name": "events", "uri": bucket.uri("input/"), "columns": cassandra::event_types()}],
        "targets": [{"name": "cassandra", "cassandra": {}, "tables": [table]}],
    })
}

fn stage_seconds(report: &Report, name: &str) -> f64 {
    let mut stages = report["stages"].as_array().unwrap().iter();
    let stage = stages.find(|stage| stage["name"] == name).unwrap();
    stage["seconds"].as_f64().unwrap()
}

fn run(round: &Round, spec: Value) -> (Report, f64) {
    let load = Load::new(spec);
    let (report, seconds) = timed(|| load.run_with(&["--no-load"]));
    assert_eq!(
        report["tables"][0]["written"],
        round.workload.events().rows()
    );
    (report, seconds)
}

fn compare(round: &Round, input: &Path) -> Readings {
    let bucket = Bucket::create();
    bucket.upload(input, "input");
    let seconds = |is_far| {
        let (_, seconds) = run(round, spec(&bucket, is_far, cassandra::EVENTS));
        bucket.remove("staging");
        seconds
    };
    // The first run over new objects is slower, which would flatter the second.
    seconds(false);
    vec![("near", seconds(false)), ("far", seconds(true))]
}

/// The write stage alone. Each object makes a run, and one partition makes one task.
fn merge(round: &Round) -> Readings {
    let bucket = Bucket::create();
    bucket.upload(&round.workload.small_objects(2000), "input");
    let columns = cassandra::EVENTS.replace(" PRIMARY KEY", "")
        + ", owner text, PRIMARY KEY (owner, event_id)";
    let [near, far] = [false, true].map(|is_far| {
        let mut spec = spec(&bucket, is_far, &columns);
        spec["targets"][0]["tables"][0]["select"] =
            "SELECT *, 'everyone' AS owner FROM events".into();
        // With more memory, the runs would stay in it.
        spec["workers"] = json!({"taskSize": "1", "resources": {"limits": {"memory": "768Mi"}}});
        let (report, _) = run(round, spec);
        let mut checksums = bucket.keys("staging");
        checksums.retain(|key| key.ends_with("Digest.crc32"));
        assert_eq!(checksums.len(), 1, "there must be one SSTable");
        let checksum = bucket.text(&checksums[0]);
        bucket.remove("staging");
        (stage_seconds(&report, "write"), checksum)
    });
    assert_eq!(near.1, far.1, "the sides wrote different rows");
    vec![("near", near.0), ("far", far.0)]
}

/// The load stage alone.
fn load(round: &Round) -> Readings {
    cassandra::warm_up(round);
    let sides = [("near", false), ("far", true)].map(|(side, is_far)| {
        let (bucket, table) = (
            Bucket::create(),
            cassandra::Table::create(cassandra::EVENTS),
        );
        let mut spec = table.fields(&round.workload.events().folder, cassandra::event_types());
        spec["staging"]["uri"] = bucket.uri("staging").into();
        spec["s3"] = json!({"endpoint": start_proxy(is_far)});
        let report = Load::new(spec).run();
        table.check(round, cassandra::SAMPLE_STEP);
        (side, stage_seconds(&report, "load"))
    });
    sides.into()
}

/// Returns its endpoint, which is on S3's own address, so that pods reach it too. It serves until the process ends.
pub fn start_proxy(is_far: bool) -> String {
    let s3 = stack::variable("AWS_ENDPOINT_URL");
    let s3: SocketAddr = s3.trim_start_matches("http://").parse().unwrap();
    let listener = TcpListener::bind((s3.ip(), 0)).unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || {
                let server = TcpStream::connect(s3).unwrap();
                let is_asked = AtomicBool::new(false);
                thread::scope(|scope| {
                    scope.spawn(|| {
                        relay(&client, &server, is_far, || is_asked.store(true, Relaxed))
                    });
                    _ = relay(&server, &client, is_far, || {
                        if is_far && is_asked.swap(false, Relaxed) {
                            thread::sleep(DELAY);
                        }
                    });
                });
            });
        }
    });
    endpoint
}

fn relay(
    mut from: &TcpStream,
    mut to: &TcpStream,
    is_paced: bool,
    before_each: impl Fn(),
) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (mut buffer, mut due) = (vec![0; 256 << 10], Instant::now());
    while let count @ 1.. = from.read(&mut buffer)? {
        before_each();
        // A sleep that overran is made up for, and an idle connection saves nothing up.
        due = due.max(Instant::now() - Duration::from_millis(2))
            + Duration::from_secs_f64(count as f64 / BYTES_PER_SECOND);
        if is_paced {
            thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        to.write_all(&buffer[..count])?;
    }
    to.shutdown(Shutdown::Write)
}
