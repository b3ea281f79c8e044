//! Random schedules of faults. `make test` runs the first few, and `make soak` those that `SEEDS` names.
//!
//! A seed fixes the input, the way of running, and each fault with the number of the request that meets it. Requests
//! race, so a replay can meet a neighbour of the first run's.

use std::{
    env,
    ops::RangeInclusive,
    panic::{self, AssertUnwindSafe},
    sync::{Arc, Mutex},
    time::Instant,
};

use bulkload_e2e::{
    cassandra::Cassandra,
    cassandra_proxy::{self, Faults},
    s3_proxy,
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::json;

use super::{
    pods::Pods,
    scenario::{Scenario, Tables},
};
use crate::hbase::proxy::{self, Call};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    S3(s3_proxy::Fate),
    HBase(proxy::Fate),
    Split(u32),
    Merge,
    Move,
    CutStream(u64),
}

/// The kinds of request that are counted.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    S3Read,
    S3Write,
    /// Of a run or a store file.
    Upload,
    /// A write of the load or the verification.
    Journal,
    HBaseCall,
    LoadCall,
    Stream,
}

/// Each fault with the number of such events that are still to pass before it.
#[derive(Debug)]
struct Schedule(Mutex<Vec<(Event, u32, Fault)>>);

impl Schedule {
    fn draw(random: &mut StdRng) -> Self {
        use s3_proxy::Fate::{self, Corrupt, CutBody, LoseReply, Refuse};
        let draw = |_| {
            let s3 = Fault::S3(
                *[Fate::BUSY, Refuse, LoseReply, CutBody]
                    .choose(random)
                    .unwrap(),
            );
            let hbase = [
                proxy::Fate::Busy,
                proxy::Fate::Refuse,
                proxy::Fate::LoseReply,
            ];
            let hbase = Fault::HBase(*hbase.choose(random).unwrap());
            let reshaping = [
                Fault::Split(random.random_range(1..149)),
                Fault::Merge,
                Fault::Move,
            ];
            let choices = [
                (Event::S3Read, 60, s3),
                (Event::S3Write, 40, s3),
                (Event::S3Write, 40, Fault::Kill),
                (Event::Journal, 12, Fault::Kill),
                (Event::Journal, 12, s3),
                (Event::Upload, 20, Fault::S3(Corrupt)),
                (Event::HBaseCall, 40, hbase),
                (Event::LoadCall, 2, hbase),
                (Event::LoadCall, 2, Fault::Kill),
                (Event::LoadCall, 2, *reshaping.choose(random).unwrap()),
                (
                    Event::Stream,
                    1,
                    Fault::CutStream(random.random_range(0..9000)),
                ),
                (Event::Stream, 1, Fault::Kill),
            ];
            let &(event, usual_count, fault) = choices.choose(random).unwrap();
            (event, random.random_range(0..usual_count), fault)
        };
        Self(Mutex::new((0..4).map(draw).collect()))
    }

    /// Counts the events, and takes one fault that is due.
    fn meet(&self, events: &[Option<Event>]) -> Option<Fault> {
        let mut faults = self.0.lock().unwrap();
        let due = faults
            .iter()
            .position(|(event, left, _)| events.contains(&Some(*event)) && *left == 0);
        for (_, left, _) in faults
            .iter_mut()
            .filter(|(event, ..)| events.contains(&Some(*event)))
        {
            *left = left.saturating_sub(1);
        }
        due.map(|due| faults.remove(due).2)
    }

    fn faults(&self) -> Vec<Fault> {
        self.0
            .lock()
            .unwrap()
            .iter()
            .map(|(.., fault)| *fault)
            .collect()
    }
}

/// Returns whether the regions are still as they were made.
fn run_schedule(seed: u64, tables: &Tables) -> bool {
    let (mut random, began) = (StdRng::seed_from_u64(seed), Instant::now());
    let schedule = Arc::new(Schedule::draw(&mut random));
    let mut scenario = Scenario::new(tables, seed);
    // Without verification, nothing but the load itself stands between a fault and a false success.
    scenario.spec["verify"] = json!(["none", "none", "sample"].choose(&mut random));
    let copies = *[0, 0, 0, 0, 1, 2].choose(&mut random).unwrap();
    println!(
        "seed {seed}: pods for each task {copies}, {:?}",
        schedule.0.lock().unwrap()
    );
    let faults = schedule.faults().len();

    disturb_s3_and_cassandra(&mut scenario, &schedule);
    let (hbase, reshaped) = (
        proxy::Proxy::new(&mut scenario.spec, &tables.hbase),
        Mutex::new(false),
    );
    let fate = |call: &Call<'_>| {
        match schedule.meet(&[
            Some(Event::HBaseCall),
            call.is_load().then_some(Event::LoadCall),
        ]) {
            Some(Fault::HBase(fate)) => return fate,
            Some(Fault::Kill) => drop(scenario.processes.kill()),
            // A region that has just been made can't be changed again before it is compacted.
            Some(change) if !std::mem::replace(&mut *reshaped.lock().unwrap(), true) => {
                match change {
                    Fault::Split(row) => tables.hbase.split(format!("r{row:03}")),
                    Fault::Merge => tables.hbase.merge_regions(),
                    _ => tables.hbase.move_region("r000"),
                }
            }
            _ => {}
        }
        proxy::Fate::Pass
    };
    let mut pods = Pods::new(&scenario, copies);
    let attempts = (0..=faults).map(|_| {
        if copies == 0 {
            scenario.attempt()
        } else {
            pods.attempt()
        }
    });
    let failures: Vec<_> = hbase.during(fate, || attempts.map_while(Result::err).collect());
    assert!(
        failures.len() <= faults,
        "more attempts failed than there were faults: {failures:#?}"
    );
    let met = faults - schedule.faults().len();
    println!(
        "seed {seed}: right after {met} faults and {} retries, in {:.1?}",
        failures.len(),
        began.elapsed()
    );
    !reshaped.into_inner().unwrap()
}

fn disturb_s3_and_cassandra(scenario: &mut Scenario<'_>, schedule: &Arc<Schedule>) {
    let (faults, processes) = (schedule.clone(), scenario.processes.clone());
    scenario.s3.set(move |request| {
        let writes = !["GET", "HEAD"].contains(&request.method.as_str());
        let is_upload = request.is("PUT", "/runs/") && !request.is_conditional;
        let is_journal = ["/journal/", "/load/", "/verify/", "/receipts/"]
            .iter()
            .any(|path| request.is("PUT", path));
        let kind = if writes {
            Event::S3Write
        } else {
            Event::S3Read
        };
        match faults.meet(&[
            Some(kind),
            is_upload.then_some(Event::Upload),
            is_journal.then_some(Event::Journal),
        ]) {
            Some(Fault::S3(fate)) => fate,
            Some(_) => processes.kill(),
            None => s3_proxy::Fate::Pass,
        }
    });
    let (faults, processes) = (schedule.clone(), scenario.processes.clone());
    let on_session = move |_| match faults.meet(&[Some(Event::Stream)]) {
        Some(Fault::CutStream(bytes)) => cassandra_proxy::Fate::CutAfter(bytes),
        fault => {
            fault.inspect(|_| _ = processes.kill());
            cassandra_proxy::Fate::Forward
        }
    };
    let faults = Faults {
        on_session: Some(Box::new(on_session)),
        ..Faults::default()
    };
    let proxy = cassandra_proxy::Proxy::start(&scenario.tables.keyspace.cluster, faults);
    scenario.spec["targets"][1]["cassandra"]["contactPoints"] = json!([proxy.contact()]);
}

/// Such as `17` or `1-200`.
pub fn seeds() -> RangeInclusive<u64> {
    let text = env::var("SEEDS").unwrap_or_else(|_| "1-3".into());
    let (first, last) = text.split_once('-').unwrap_or((&text, &text));
    first.parse().expect("SEEDS starts with a number")
        ..=last.parse().expect("SEEDS ends with a number")
}

/// Every other ten seeds run on three nodes.
pub fn cluster(seed: u64) -> Cassandra {
    if seed / 10 % 2 == 1 {
        Cassandra::ring()
    } else {
        Cassandra::v5()
    }
}

#[test]
fn no_schedule_of_faults_ends_in_a_wrong_table_or_a_false_success() {
    let (mut tables, mut failed) = (None, Vec::new());
    for seed in seeds() {
        // Making tables takes longer than loading them, so they serve until their regions change or files pile up.
        let own = tables
            .take()
            .filter(|_| seed % 10 != 0)
            .unwrap_or_else(|| Tables::on(cluster(seed)));
        match panic::catch_unwind(AssertUnwindSafe(|| run_schedule(seed, &own))) {
            Ok(is_unchanged) => tables = is_unchanged.then_some(own),
            Err(_) => failed.push(seed),
        }
    }
    assert!(
        failed.is_empty(),
        "the seeds {failed:?} failed; `make soak SEEDS={}` replays one",
        failed[0]
    );
}
