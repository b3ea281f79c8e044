//! What a load costs a steady reader of the same table, and how closely it holds a set rate.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    sync::mpsc::{self, TryRecvError::Empty},
    thread,
    time::{Duration, Instant},
};

use bulkload_e2e::{
    cli::{Load, Report},
    jvm::Jvm,
    output,
    s3::Bucket,
    stack,
};
use serde_json::{Value, json};

use crate::{
    Readings, Round, Trial, cassandra,
    hbase::{self, Route},
    measure::{await_idle, run_command, server_pid},
    setting,
};

pub static HBASE_LOAD: Trial = Trial {
    name: "HBase is read beside bulkload",
    parts: &["hbase"],
    run: |round| on_hbase(round, Route::Copy, beside_a_load),
};
pub static HBASE_RENAME: Trial = Trial {
    name: "HBase is read beside bulkload, through its HDFS",
    parts: hbase::ON_HDFS,
    run: |round| on_hbase(round, Route::Rename, beside_a_load),
};
pub static HBASE_WRITES: Trial = Trial {
    name: "HBase is read beside Puts",
    parts: &["hbase"],
    run: |round| on_hbase(round, Route::Copy, beside_writes),
};
pub static HBASE_RATE: Trial = Trial {
    name: "HBase is loaded at a set rate",
    parts: &["hbase"],
    run: |round| on_hbase(round, Route::Copy, at_a_set_rate),
};
pub static CASSANDRA_LOAD: Trial = Trial {
    name: "Cassandra is read beside bulkload",
    parts: &["cassandra"],
    run: |round| on_cassandra(round, beside_a_load),
};
pub static CASSANDRA_WRITES: Trial = Trial {
    name: "Cassandra is read beside INSERTs",
    parts: &["cassandra"],
    run: |round| on_cassandra(round, beside_writes),
};
pub static CASSANDRA_RATE: Trial = Trial {
    name: "Cassandra is loaded at a set rate",
    parts: &["cassandra"],
    run: |round| on_cassandra(round, at_a_set_rate),
};

const READ_INTERVAL: Duration = Duration::from_millis(4);
/// The first events are in the table beforehand, and the reader goes round their keys.
const LIVE_ROWS: usize = 10_000;
/// For so long a new server gets other loads beside the reader. Until then its JIT takes more of its core than a load.
const WARM_TIME: Duration = Duration::from_secs(60);
const IDLE_TIME: Duration = Duration::from_secs(15);
/// The idle p99 is also taken for each of so many parts of that time, to show its own spread.
const IDLE_PARTS: usize = 3;
/// The reader's too: on the loader's it would measure its own waits for the core.
const SERVER_CORE: &str = "0";
const LOADER_CORE: &str = "1";

/// An empty table, and the ways to fill it.
struct Subject<'a> {
    round: &'a Round<'a>,
    /// The database, and what stores its files.
    parts: &'static [&'static str],
    table: &'a str,
    load: Load,
    writer: Command,
    check: &'a dyn Fn(),
    warm_up: &'a dyn Fn(),
}

fn on_hbase(round: &Round, route: Route, measure: fn(Subject) -> Readings) -> Readings {
    let (table, bucket, input) = (route.table(), Bucket::create(), round.workload.events());
    measure(Subject {
        round,
        parts: match route {
            Route::Copy => &["hbase"],
            Route::Rename => hbase::ON_HDFS,
        },
        table: &table.name,
        load: route.spec(input, &table, &bucket.uri("staging")),
        writer: route.writer(round, &table),
        check: &|| route.check(round, input, &table.name),
        warm_up: &|| hbase::warm_up(round, route),
    })
}

fn on_cassandra(round: &Round, measure: fn(Subject) -> Readings) -> Readings {
    let table = cassandra::Table::create(cassandra::EVENTS);
    let (load, writer) = (
        table.events_spec(&round.workload.events().folder),
        table.peer("inserts", round),
    );
    let check = || table.check(round, cassandra::SAMPLE_STEP);
    measure(Subject {
        round,
        parts: &["cassandra"],
        warm_up: &|| cassandra::warm_up(round),
        table: &table.name,
        load,
        writer,
        check: &check,
    })
}

impl Subject<'_> {
    fn spec(&self) -> Value {
        let resource = fs::read_to_string(self.load.folder().join("spec.yaml")).unwrap();
        serde_saphyr::from_str::<Value>(&resource).unwrap()["spec"].take()
    }

    /// Loads the live rows, and returns their keys.
    fn seed(&self) -> Vec<String> {
        let file = fs::read_dir(&self.round.workload.events().folder)
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path();
        let lines = BufReader::new(File::open(file).unwrap())
            .lines()
            .take(1 + LIVE_ROWS);
        let (lines, mut spec): (Vec<_>, _) = (lines.map(Result::unwrap).collect(), self.spec());
        spec["sources"][0]["uri"] = "live.csv".into();
        spec["staging"]["uri"] =
            format!("{}-live", spec["staging"]["uri"].as_str().unwrap()).into();
        let whole = self.spec();
        self.load.write("live.csv", lines.join("\n"));
        self.load.edit(spec);
        output(&mut run_command(&self.load));
        self.load.edit(whole);
        lines[1..]
            .iter()
            .map(|line| line.split(',').take(1).collect())
            .collect()
    }

    /// The reads while the server is idle, and those while `disturb` runs.
    fn read_beside<T: Send>(
        &self,
        warm_time: Duration,
        disturb: impl FnOnce() -> T + Send,
    ) -> (Vec<Read>, Vec<Read>, T) {
        let (keys, mut java) = (self.seed(), stack::java(self.parts[0], "Reader"));
        // With the full JIT, the reader's own compiler would take the server's core now and then.
        let reader =
            Jvm::start(on_core(SERVER_CORE, java.arg(self.table)).env("STACK_TUNING", "light"));
        let mut reads = keys
            .iter()
            .cycle()
            .map(|key| Duration::from_nanos(reader.call(&json!(key)).unwrap()));
        reads.by_ref().take(3 * keys.len()).for_each(drop);
        let warm = Instant::now() + warm_time;
        while Instant::now() < warm {
            thread::scope(|scope| {
                let ((_warming, over), reads) = (mpsc::channel::<()>(), &mut reads);
                scope.spawn(move || steadily(reads, || over.try_recv() == Err(Empty)));
                (self.warm_up)();
            });
        }
        let _placement = Placement::apart(self.parts);
        await_idle(self.parts[0]);
        let began = Instant::now();
        let idle = steadily(&mut reads, || began.elapsed() < IDLE_TIME);
        thread::scope(|scope| {
            let disturbance = scope.spawn(disturb);
            (
                idle,
                steadily(&mut reads, || !disturbance.is_finished()),
                disturbance.join().unwrap(),
            )
        })
    }
}

struct Read {
    due: Instant,
    latency: Duration,
}

/// A read that is due while an earlier one is still out counts that wait too, as a queue of customers would.
fn steadily(reads: &mut impl Iterator<Item = Duration>, goes_on: impl Fn() -> bool) -> Vec<Read> {
    let (mut due, mut latency, mut all) = (Instant::now(), Duration::ZERO, Vec::new());
    while goes_on() {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        latency = latency.saturating_sub(READ_INTERVAL) + reads.next().unwrap();
        all.push(Read { due, latency });
        due += READ_INTERVAL;
    }
    all
}

fn p99_millis(reads: &[Read]) -> f64 {
    let mut latencies: Vec<_> = reads.iter().map(|read| read.latency).collect();
    latencies.sort();
    latencies[(latencies.len() - 1) * 99 / 100].as_secs_f64() * 1000.0
}

fn slowdown(idle: &[Read], busy: &[Read]) -> Readings {
    let parts = || idle.chunks(idle.len().div_ceil(IDLE_PARTS)).map(p99_millis);
    vec![
        ("idle p99 ms", p99_millis(idle)),
        ("lowest idle p99 ms", parts().fold(f64::MAX, f64::min)),
        ("highest idle p99 ms", parts().fold(0.0, f64::max)),
        ("reads", busy.len() as f64),
        ("p99 ms", p99_millis(busy)),
        ("slowdown", p99_millis(busy) / p99_millis(idle)),
    ]
}

/// The slowdown is that of the load stage alone.
fn beside_a_load(subject: Subject) -> Readings {
    let warm_time = WARM_TIME * u32::from(subject.round.checks_data);
    let mut loader = on_core(LOADER_CORE, &run_command(&subject.load));
    let (idle, busy, (report, ended)) = subject.read_beside(warm_time, || {
        (Report::parse(&output(&mut loader)), Instant::now())
    });
    (subject.check)();
    let first_read_of = |last_stages: &[&str]| {
        let seconds = last_stages.iter().map(|name| seconds(&report, name)).sum();
        busy.partition_point(|read| read.due < ended - Duration::from_secs_f64(seconds))
    };
    let loading = first_read_of(&["load", "verify", "clean"])..first_read_of(&["verify", "clean"]);
    let mut readings = slowdown(&idle, &busy[loading]);
    readings.extend([
        (
            "slowdown over the whole run",
            p99_millis(&busy) / p99_millis(&idle),
        ),
        ("load seconds", seconds(&report, "load")),
        ("seconds", (ended - busy[0].due).as_secs_f64()),
    ]);
    readings
}

/// A writer that is stopped early gives a lower bound for its seconds.
fn beside_writes(subject: Subject) -> Readings {
    let mut writer = on_core(LOADER_CORE, &subject.writer);
    let limit = Duration::from_secs(setting("WRITE_SECONDS", 120));
    let (idle, busy, taken) = subject.read_beside(Duration::ZERO, || {
        let (mut writer, began) = (
            writer.stdout(Stdio::null()).spawn().expect("java starts"),
            Instant::now(),
        );
        while began.elapsed() < limit && writer.try_wait().unwrap().is_none() {
            thread::sleep(Duration::from_millis(100));
        }
        assert!(
            writer
                .try_wait()
                .unwrap()
                .is_none_or(|status| status.success()),
            "the writer failed"
        );
        writer.kill().and_then(|()| writer.wait()).unwrap();
        began.elapsed().as_secs_f64()
    });
    [slowdown(&idle, &busy), vec![("seconds", taken)]].concat()
}

/// The rate is one at which the load stage takes about twenty seconds.
fn at_a_set_rate(subject: Subject) -> Readings {
    let (rate, mut spec) = (setting("ROWS", 4_000_000) * 5, subject.spec());
    spec["targets"][0]["load"] = json!({"maxBytesPerSecond": rate});
    subject.load.edit(spec);
    let report = subject.load.run();
    (subject.check)();
    let held = report["targets"][0]["bytes"].as_f64().unwrap() / seconds(&report, "load");
    vec![
        ("MB/s", held / 1e6),
        ("% off", (held / rate as f64 - 1.0).abs() * 100.0),
    ]
}

fn seconds(report: &Report, stage: &str) -> f64 {
    let mut stages = report["stages"].as_array().unwrap().iter();
    stages.find(|entry| entry["name"] == stage).unwrap()["seconds"]
        .as_f64()
        .unwrap()
}

fn on_core(core: &str, command: &Command) -> Command {
    let mut pinned = Command::new("taskset");
    pinned
        .args(["--cpu-list", core])
        .arg(command.get_program())
        .args(command.get_args())
        .envs(
            command
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
    if let Some(folder) = command.get_current_dir() {
        pinned.current_dir(folder);
    }
    pinned
}

/// Keeps the database on one core and S3 on the loader's, until it is dropped.
struct Placement(&'static [&'static str]);

impl Placement {
    fn apart(parts: &'static [&'static str]) -> Self {
        parts.iter().for_each(|part| place(part, SERVER_CORE));
        place("s3", LOADER_CORE);
        Self(parts)
    }
}

impl Drop for Placement {
    fn drop(&mut self) {
        let all = fs::read_to_string("/sys/devices/system/cpu/online").unwrap();
        self.0
            .iter()
            .chain(&["s3"])
            .for_each(|part| place(part, all.trim()));
    }
}

/// A thread that ends meanwhile fails `taskset`, so it gets a few tries.
fn place(part: &str, cores: &str) {
    let mut taskset = Command::new("taskset");
    taskset.args([
        "--all-tasks",
        "--cpu-list",
        "--pid",
        cores,
        &server_pid(part),
    ]);
    assert!(
        (0..5).any(|_| taskset.output().unwrap().status.success()),
        "{part} could not be placed"
    );
}
