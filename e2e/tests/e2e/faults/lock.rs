//! Two runs and one table.

use std::{
    fs,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc,
    },
    thread,
};

use bulkload_e2e::s3_proxy::Fate;

use super::{
    assert_says,
    scenario::{HANG, Scenario, Tables},
};

/// A BulkLoad of another name, with the same tables and staging URI.
fn rival_of<'a>(first: &Scenario<'a>) -> Scenario<'a> {
    let mut rival = Scenario::new(first.tables, 2);
    rival.spec["staging"] = first.spec["staging"].clone();
    rival
}

fn renamed(rival: &Scenario<'_>) -> Command {
    let (command, path) = (rival.command(), rival.files.folder().join("spec.yaml"));
    fs::write(
        &path,
        fs::read_to_string(&path)
            .unwrap()
            .replace("{name: test}", "{name: rival}"),
    )
    .unwrap();
    command
}

#[test]
fn a_run_waits_while_another_loads_its_table() {
    let tables = Tables::new();
    let first = Scenario::new(&tables, 1);
    let rival = rival_of(&first);
    let ((is_loading, awaits_loading), (has_waited, awaits_waiting)) =
        (mpsc::channel(), mpsc::channel());
    first.once(
        |request| request.is("PUT", "/load/"),
        move || {
            is_loading.send(()).unwrap();
            awaits_waiting.recv().map_or(Fate::Refuse, |()| Fate::Pass)
        },
    );
    let (looks, early_loads) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let counted = early_loads.clone();
    rival.s3.set(move |request| {
        if request.is("GET", "/.locks/test/") && looks.fetch_add(1, SeqCst) == 3 {
            has_waited.send(()).unwrap();
        }
        if request.path.contains("journal") && looks.load(SeqCst) <= 3 {
            counted.fetch_add(1, SeqCst);
            has_waited.send(()).ok();
        }
        Fate::Pass
    });
    let ended = thread::scope(|scope| {
        let holder = scope.spawn(|| first.processes.run([first.command()]).remove(0));
        awaits_loading.recv_timeout(HANG).unwrap();
        [
            rival.processes.run([renamed(&rival)]).remove(0),
            holder.join().unwrap(),
        ]
    });
    assert_says(
        &ended[0].message,
        &["waiting for test (once-1-", "exit status: 0"],
    );
    assert_says(&ended[1].message, &["exit status: 0"]);
    assert_eq!(early_loads.load(SeqCst), 0);
    rival.judge(Ok(())).unwrap();
}

#[test]
fn a_dead_runs_lock_frees_itself() {
    let tables = Tables::new();
    let first = Scenario::new(&tables, 1);
    let (rival, processes) = (rival_of(&first), first.processes.clone());
    first.once(
        |request| request.is("PUT", "/journal/"),
        move || processes.kill(),
    );
    assert_says(&first.attempt().unwrap_err(), &["SIGKILL"]);
    assert!(first.leftovers().iter().any(|key| key.contains("/.locks/")));

    assert_says(
        &rival.processes.run([renamed(&rival)])[0].message,
        &["exit status: 0"],
    );
    rival.judge(Ok(())).unwrap();
    assert!(!first.leftovers().iter().any(|key| key.contains("/.locks/")));
}

#[test]
fn a_run_that_cannot_renew_its_lock_stops_loading() {
    let tables = Tables::new();
    let mut scenario = Scenario::new(&tables, 1);
    scenario.spec["targets"][0]["load"] =
        serde_json::json!({"maxBytesPerSecond": 1000, "concurrency": 1});
    let renewals = AtomicUsize::new(0);
    scenario.s3.set(move |request| {
        match request.is("PUT", "/.locks/") && renewals.fetch_add(1, SeqCst) > 0 {
            true => Fate::BUSY,
            false => Fate::Pass,
        }
    });
    assert_says(
        &scenario.attempt().unwrap_err(),
        &[
            "could not be renewed",
            "PartiallyLoaded",
            &tables.hbase.name,
        ],
    );
}
