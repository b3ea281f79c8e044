//! Syncs, rollbacks and repairs against twin tables that get a `replace` of the same rows. `SEEDS` names the histories.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bulkload_e2e::{
    assert_says,
    cassandra::Row,
    hbase::Family,
    output,
    s3::Bucket,
    s3_proxy::{Fate, Proxy},
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;
use crate::faults::{kills::kill_at_each_commit, scenario::Processes, soak};

const LOCKS: &str = "load/staging/default/.locks/";
const STEPS: usize = 7;
const HBASE_SELECT: &str = r#"SELECT p || k AS rowkey, a AS "f:a", b AS "f:b", map([coalesce(b, '-')], [s]) AS "wide:"
    FROM input WHERE k IS NOT NULL"#;

/// The lines of the input, as `p,k,s,a,b,tags`.
type Lines = Vec<[String; 6]>;
type Content = (Vec<String>, Vec<Row>);

/// A table in each store, with partitions, statics, collections and a wide family.
struct Pair {
    hbase: Table,
    keyspace: Keyspace,
    files: Load,
}

impl Pair {
    fn new(cluster: Cassandra) -> Self {
        let hbase = Table::create(&[Family::new("f"), Family::new("wide")], &[b"p2"]);
        hbase.allow_compaction();
        let keyspace =
            cluster.keyspace_with("{'class': 'SimpleStrategy', 'replication_factor': 1}");
        keyspace.query(
            "CREATE TABLE $ks.t (p text, k text, s text STATIC, a text, b text, tags list<text>, PRIMARY KEY (p, k))
             WITH CLUSTERING ORDER BY (k DESC) AND gc_grace_seconds = 0",
        );
        let files = Load::new("{}");
        files.log_in();
        Self {
            hbase,
            keyspace,
            files,
        }
    }

    fn prepare(&self, fields: Value, mut spec: Value, lines: &Lines) {
        let table = |name: &str, select: &str| {
            let mut table = fields.clone();
            (table["name"], table["select"], table["maxDeletedPercent"]) =
                (name.into(), select.into(), 100.into());
            [table]
        };
        spec["sources"] = json!([{"name": "input", "uri": "input.csv"}]);
        spec["targets"] = json!([
            {"name": "hbase", "hbase": {"masters": [hbase::master()]}, "tables": table(&self.hbase.name, HBASE_SELECT)},
            {"name": "cassandra", "cassandra": self.keyspace.cluster.connection(),
             "tables": table(&format!("{}.t", self.keyspace.name), "SELECT * FROM input")},
        ]);
        self.files.edit(spec);
        let lines = String::from_iter(lines.iter().map(|line| line.join(",") + "\n"));
        self.files
            .write("input.csv", format!("p,k,s,a,b,tags\n{lines}"));
    }

    fn read(&self) -> Content {
        (
            self.hbase.dump(),
            self.keyspace.query("SELECT * FROM $ks.t"),
        )
    }
}

struct History {
    synced: Pair,
    replaced: Pair,
    bucket: Bucket,
    s3: Proxy,
    processes: Processes,
    random: StdRng,
    lines: Lines,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut history = Self {
            synced: Pair::new(soak::cluster(seed)),
            replaced: Pair::new(soak::cluster(seed)),
            bucket: Bucket::create(),
            s3: Proxy::start(),
            processes: Processes::default(),
            random: StdRng::seed_from_u64(seed),
            lines: Vec::new(),
        };
        (0..3).for_each(|_| history.change_input());
        history
    }

    /// Adds, repeats, changes and drops a few rows. A row with no `k` has only its partition's static.
    fn change_input(&mut self) {
        let random = &mut self.random;
        let pick =
            |random: &mut StdRng, values: &[&str]| values.choose(random).unwrap().to_string();
        let line = |random: &mut StdRng| {
            let mut line = [
                &["p0", "p1", "p2", "p3"][..],
                &["a", "b", "c", "d", "e", ""],
                &["", "", "s1", "s2"],
                &["", "1", "2"],
                &["", "x", "y"],
                &["", "[]", r#""[""t""]""#, r#""[""u"",""t""]""#],
            ]
            .map(|values| pick(random, values));
            if line[1].is_empty() {
                line[2..].clone_from_slice(&["bare", "", "", ""].map(String::from));
            }
            line
        };
        let gone = pick(random, &["p0", "p1", "p2", "p3", "", "", "", ""]);
        self.lines
            .retain(|line| line[0] != gone && random.random_bool(0.85));
        for old in &mut self.lines {
            let (new, column) = (line(random), random.random_range(2..6));
            if random.random_bool(0.2) && !old[1].is_empty() {
                old[column] = new[column].clone();
            }
        }
        self.lines
            .extend((0..random.random_range(1..5)).map(|_| line(random)));
    }

    fn prepare(&self, fields: Value) {
        let spec = json!({"s3": {"endpoint": self.s3.endpoint}, "staging": {"uri": self.bucket.uri("load/staging")}});
        self.synced.prepare(fields, spec, &self.lines);
    }

    /// Readies a sync of the input, and gives what a `replace` of it leaves.
    fn expect(&self) -> Content {
        self.prepare(json!({"mode": "sync", "keepVersions": 30}));
        self.replaced
            .prepare(json!({"mode": "replace"}), json!({}), &self.lines);
        self.replaced.files.run();
        self.replaced.read()
    }

    /// Whether it ended by itself.
    #[track_caller]
    fn attempt(&self, arguments: &[&str]) -> bool {
        let ended = self
            .processes
            .run([self.synced.files.command(arguments)])
            .remove(0);
        if !ended.status.success() {
            assert_says(&ended.message, &["SIGKILL"]);
        }
        ended.status.success()
    }

    /// Starts the command, and kills it at one of its commits unless it has too few.
    fn interrupt(&mut self, arguments: &[&str]) {
        let (left, processes) = (
            AtomicU32::new(self.random.random_range(1..30)),
            self.processes.clone(),
        );
        self.s3.set(move |request| {
            match request.is_conditional && left.fetch_sub(1, Relaxed) == 1 {
                true => processes.kill(),
                false => Fate::Pass,
            }
        });
        self.attempt(arguments);
        self.s3.set(|_| Fate::Pass);
        // Another execution would wait for the dead one's lease to end.
        if !self.bucket.keys(LOCKS).is_empty() {
            self.bucket.remove(LOCKS);
        }
    }

    /// Returns the version that the tables now hold.
    #[track_caller]
    fn finish(&self, arguments: &[&str]) -> String {
        let printed = output(
            &mut self
                .synced
                .files
                .command(&[arguments, &["--json"]].concat()),
        );
        let report: Value = serde_json::from_str(&printed).unwrap();
        report["tables"][0]["versions"][0]
            .as_str()
            .unwrap_or_default()
            .into()
    }

    /// As the application would: a new row, a new value and a delete.
    fn tamper(&mut self) {
        let [p, k] = [&["p0", "p1", "p2", "p3"], &["a", "b", "c", "d"]]
            .map(|values| values.choose(&mut self.random).unwrap());
        let Pair {
            hbase, keyspace, ..
        } = &self.synced;
        hbase.write(&[
            Mutation::put("stray").set("f:a", "live"),
            Mutation::put(format!("{p}{k}")).set("wide:live", "live"),
            Mutation::delete(format!("{p}e")),
        ]);
        keyspace.query("INSERT INTO $ks.t (p, s) VALUES ('stray', 'live')");
        keyspace.query(&format!(
            "UPDATE $ks.t SET tags = tags + ['live'] WHERE p = '{p}' AND k = '{k}'"
        ));
        keyspace.query(&format!("DELETE FROM $ks.t WHERE p = '{p}' AND k = 'e'"));
    }
}

fn run_history(seed: u64) {
    let mut history = History::new(seed);
    let (mut versions, mut slot) = (Vec::<(String, Content)>::new(), 1);
    for step in 0..STEPS {
        let (kind, is_interrupted) = (
            history.random.random_range(0..10),
            history.random.random_bool(0.5),
        );
        println!("seed {seed}: step {step} of kind {kind}, interrupted: {is_interrupted}");
        let (arguments, expected) = match kind {
            0..3 if let Some((version, content)) = versions.choose(&mut history.random) => (
                vec!["rollback".into(), "--to".into(), version.clone()],
                content.clone(),
            ),
            3 | 4 => {
                history.tamper();
                (vec!["diff".into(), "--repair".into()], history.expect())
            }
            _ => {
                if kind == 5 {
                    history.change_input();
                    history.prepare(json!({}));
                    history.finish(&["run"]);
                }
                history.change_input();
                slot += u32::from(kind != 6);
                (
                    vec!["run".into(), "--slot".into(), day(slot)],
                    history.expect(),
                )
            }
        };
        println!("{arguments:?} of {:?}", history.lines);
        let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
        if is_interrupted {
            history.interrupt(&arguments);
            // Nobody retries it, and the next step meets whatever it left. But only a repair finds an application's new rows.
            if history.random.random_bool(0.5) && arguments[0] != "diff" {
                continue;
            }
        }
        let version = history.finish(&arguments);
        if step % 3 == 2 {
            history.synced.hbase.compact();
            // With no grace, a compaction that races a flush purges a tombstone whose row is being flushed.
            history.synced.keyspace.flush("t");
            history.synced.keyspace.compact("t");
        }
        assert_eq!(
            history.synced.read(),
            expected,
            "seed {seed}: after step {step}"
        );
        if arguments[0] == "run" {
            versions.push((version, expected));
        }
    }
}

#[test]
fn after_each_sync_rollback_and_repair_the_table_equals_what_a_replace_gives() {
    let fails = |seed: &u64| std::panic::catch_unwind(|| run_history(*seed)).is_err();
    let failed = Vec::from_iter(soak::seeds().filter(fails));
    assert!(
        failed.is_empty(),
        "the seeds {failed:?} failed; `make soak SEEDS={}` replays one",
        failed[0]
    );
}

#[test]
fn a_killed_rollback_that_is_asked_for_again_after_another_sync_starts_anew() {
    let mut history = History::new(0);
    let first = history.expect();
    let version = history.finish(&["run", "--slot", &day(1)]);
    history.change_input();
    assert_ne!(history.expect(), first);
    history.finish(&["run", "--slot", &day(2)]);
    let (rollback, processes) = (["rollback", "--to", &version], history.processes.clone());
    history
        .s3
        .set(move |request| match request.is("PUT", "/verify/") {
            true => processes.kill(),
            false => Fate::Pass,
        });
    assert!(!history.attempt(&rollback));
    history.s3.set(|_| Fate::Pass);
    history.finish(&["run", "--slot", &day(3)]);
    assert_ne!(history.synced.read(), first);

    history.finish(&rollback);
    assert_eq!(history.synced.read(), first);
}

#[test]
fn a_sync_a_rollback_and_a_repair_are_killed_at_every_commit() {
    let mut history = History::new(0);
    let first = history.expect();
    history.finish(&["run"]);
    history.change_input();
    let second = history.expect();
    assert_ne!(first, second);
    for (arguments, expected, point) in [
        (&["run"][..], &second, "version.json"),
        (&["rollback"], &first, "admitted"),
        (&["diff", "--repair"], &second, "version.json"),
    ] {
        let points = kill_at_each_commit(&history.s3, &history.processes);
        while !history.attempt(arguments) {}
        assert_says(
            &format!("{:?}", points.lock().unwrap()),
            &[point, "write/0.json", "load/0-0.json", "receipts"],
        );
        assert_eq!(history.synced.read(), *expected, "after {arguments:?}");
    }
    let staged = history.bucket.keys("load/staging/default/test/versions/");
    let count = |ending: &str| staged.iter().filter(|key| key.ends_with(ending)).count();
    let folders = std::collections::BTreeSet::from_iter(
        staged.iter().map(|key| key.rsplit_once('/').unwrap().0),
    );
    assert_eq!(
        count("version.json"),
        folders.len(),
        "a killed run has left a part of a version: {staged:?}"
    );
}
