//! Servers that really restart, join and leave in the middle of a load.

use std::{
    sync::{Mutex, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

use bulkload_e2e::{
    cassandra::{Cassandra, text},
    output,
    s3_proxy::Fate,
    stack::{self, Outage},
};
use serde_json::json;

use super::{
    assert_says,
    scenario::{HANG, Scenario, Tables},
};

const JOINER: &str = "cassandra-joiner";

#[test]
fn the_region_servers_restart_between_two_load_calls() {
    let tables = Tables::new();
    let mut scenario = Scenario::new(&tables, 1);
    // The second call waits for its turn while the servers stop.
    scenario.spec["targets"][0]["load"] = json!({"maxBytesPerSecond": 2000, "concurrency": 1});
    let (restarting, restart) = mpsc::channel();
    scenario.once(
        |request| request.is("PUT", "/loaded/"),
        move || {
            restarting
                .send(thread::spawn(|| drop(Outage::of("hbase"))))
                .map_or(Fate::Refuse, |()| Fate::Pass)
        },
    );
    let ended = scenario.processes.run([scenario.command()]).remove(0);
    restart.recv_timeout(HANG).unwrap().join().unwrap();
    scenario.spec["targets"][0]["load"] = json!({});
    if scenario
        .judge(if ended.status.success() {
            Ok(())
        } else {
            Err(ended.message.clone())
        })
        .is_err()
    {
        assert_says(
            &ended.message,
            &[
                "PartiallyLoaded",
                "resumes with the same files",
                "exit status: 1",
            ],
        );
        scenario.attempt().unwrap();
    }
}

#[test]
fn a_load_outwaits_the_restart_of_its_only_cassandra_node() {
    let tables = Tables::new();
    let scenario = Scenario::new(&tables, 1);
    let (restarting, restart) = mpsc::channel();
    scenario.once(
        |request| request.is("PUT", "admitted.json"),
        move || {
            let outage = Outage::of("cassandra");
            restarting.send(thread::spawn(|| drop(outage))).unwrap();
            Fate::Pass
        },
    );
    let ended = scenario.processes.run([scenario.command()]).remove(0);
    restart.recv_timeout(HANG).unwrap().join().unwrap();
    tables.keyspace.cluster.await_driver();
    assert!(ended.status.success(), "{}", ended.message);
    scenario.judge(Ok(())).unwrap();
}

/// Runs a load whose files are all cut for the old ring, and which starts to load while `change` is in this state.
fn load_while(tables: &Tables, seed: u64, state: &'static str, change: fn()) -> String {
    let scenario = Scenario::new(tables, seed);
    let changing: &Mutex<Option<JoinHandle<()>>> = Box::leak(Box::default());
    let (has_begun, awaits_beginning) = mpsc::channel();
    scenario.once(
        |request| request.is("PUT", "admitted.json"),
        move || {
            *changing.lock().unwrap() = Some(thread::spawn(change));
            let states =
                || Cassandra::v5().query("SELECT status_with_port FROM system_views.gossip_info");
            let is_changing = || {
                states()
                    .iter()
                    .flat_map(|row| &row["status_with_port"])
                    .any(|it| it.starts_with(state))
            };
            while !is_changing() && !changing.lock().unwrap().as_ref().unwrap().is_finished() {
                thread::sleep(Duration::from_millis(100));
            }
            has_begun.send(()).map_or(Fate::Refuse, |()| Fate::Pass)
        },
    );
    let ended = scenario.processes.run([scenario.command()]).remove(0);
    awaits_beginning.recv_timeout(HANG).unwrap();
    let change = changing.lock().unwrap().take();
    change.unwrap().join().unwrap();
    scenario
        .judge(if ended.status.success() {
            Ok(())
        } else {
            Err(ended.message.clone())
        })
        .unwrap();
    ended.message
}

/// With one replica, a row that went to its old owner is a row that a reader does not find.
#[test]
fn a_load_waits_while_a_node_joins_or_leaves_and_then_streams_to_the_new_owners() {
    let tables = Tables::new();
    let join = || drop(output(stack::command("up").arg(JOINER)));
    assert_says(
        &load_while(&tables, 1, "BOOT", join),
        &["waiting until the ring is at rest", "is joining"],
    );
    assert_eq!(
        text(
            &tables
                .keyspace
                .query("SELECT count(*) AS peers FROM system.peers")[0],
            "peers"
        ),
        "1"
    );

    let leave = || {
        let mut nodetool = stack::java("cassandra", "org.apache.cassandra.tools.NodeTool");
        output(nodetool.args(["-p", "7206", "decommission", "--force"]));
        output(stack::command("stop").arg(JOINER));
    };
    assert_says(
        &load_while(&tables, 2, "LEAVING", leave),
        &["waiting until the ring is at rest", "is leaving"],
    );
}
