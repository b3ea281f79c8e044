//! Faults during the load never end in a false success.

use std::sync::{
    Arc, Mutex, Once,
    atomic::{AtomicBool, AtomicUsize, Ordering},
};

use bulkload_e2e::{
    cassandra::Cassandra,
    cassandra_proxy::{Fate, Faults, Proxy, replace},
};
use serde_json::json;

use super::{
    TABLE, assert_says, keys, load, mentions, node, on_reply, on_session, pairs, simple, stored,
    table,
};

/// Runs the statements when the first session opens: after the loader's last look at the table and the ring.
fn during_the_load(cluster: &Cassandra, keyspace: &str, statements: &[&str]) -> Faults {
    let statements: Vec<String> = statements
        .iter()
        .map(|cql| cql.replace("$ks", keyspace))
        .collect();
    let (cluster, once) = (cluster.clone(), Once::new());
    on_session(move |_| {
        once.call_once(|| statements.iter().for_each(|cql| drop(cluster.query(cql))));
        Fate::Forward
    })
}

#[test]
fn a_table_that_changes_during_the_load_fails_the_run_and_says_how() {
    let keyspace = Cassandra::v5().keyspace();
    let remade = ["DROP TABLE $ks.t", "CREATE TABLE $ks.t (k int PRIMARY KEY)"];
    for (statements, cause) in [
        (&remade[..], "dropped and made again (column v is gone)"),
        (&["ALTER TABLE $ks.t DROP v"], "altered (column v is gone)"),
        (&["DROP TABLE $ks.t"], "was dropped after"),
    ] {
        keyspace.query("DROP TABLE IF EXISTS $ks.t");
        keyspace.query(TABLE);
        let proxy = Proxy::start(
            &keyspace.cluster,
            during_the_load(&keyspace.cluster, &keyspace.name, statements),
        );
        assert_says(
            &load(&keyspace, &proxy.contact(), 20)
                .with("/verify", json!("none"))
                .fail(),
            &[cause],
        );
    }
}

#[test]
fn a_storage_attached_index_that_is_made_during_the_load_gets_the_rows() {
    let keyspace = Cassandra::v5().keyspace();
    keyspace.query(TABLE);
    let index = during_the_load(
        &keyspace.cluster,
        &keyspace.name,
        &["CREATE INDEX ON $ks.t (v) USING 'sai'"],
    );
    load(
        &keyspace,
        &Proxy::start(&keyspace.cluster, index).contact(),
        20,
    )
    .run();
    assert_eq!(
        stored(&keyspace, "SELECT k, v FROM $ks.t WHERE v = 'value 0'"),
        pairs(1)
    );
}

#[test]
fn after_a_change_of_ownership_each_new_owner_gets_its_rows_and_no_others() {
    // Small chunks, so that sections start and end inside chunks and span several.
    for (compression, factor) in [
        ("{'class': 'LZ4Compressor', 'chunk_length_in_kb': 1}", 2),
        ("{'class': 'LZ4Compressor', 'chunk_length_in_kb': 1}", 1),
        ("{'enabled': false}", 2),
    ] {
        let keyspace = Cassandra::ring().keyspace_with(&simple(3));
        keyspace.query(&format!("{TABLE} AND compression = {compression}"));
        let alter = format!("ALTER KEYSPACE $ks WITH replication = {}", simple(factor));
        let cut =
            load(&keyspace, &keyspace.cluster.contacts[0], 2000).with("/verify", json!("full"));
        let cut = cut.with("/targets/0/load", json!({"maxBytesPerNode": 1}));
        assert_says(
            &cut.fail(),
            &["3 nodes would get more", "resumes with the same files"],
        );
        keyspace.query(&alter);
        let report = cut.with("/targets/0/load", json!({})).run();
        assert_eq!(
            (&report["stages"][1]["name"], &table(&report)["files"]),
            (&json!("load"), &json!(1))
        );
        assert_eq!(
            keyspace.holders("t", &keys(200)),
            keyspace.owners("t", &keys(200))
        );
        assert_eq!(stored(&keyspace, "SELECT k, v FROM $ks.t"), pairs(2000));
        assert_eq!(keyspace.metric("t", "LiveSSTableCount"), [1.0; 3]);
    }
}

#[test]
fn nodes_that_become_owners_while_the_files_are_streamed_get_them_too() {
    let keyspace = Cassandra::ring().keyspace_with(&simple(2));
    keyspace.query(TABLE);
    let alter = format!("ALTER KEYSPACE $ks WITH replication = {}", simple(3));
    let proxy = Proxy::start(
        &keyspace.cluster,
        during_the_load(&keyspace.cluster, &keyspace.name, &[&alter]),
    );
    load(&keyspace, &proxy.contact(), 60)
        .with("/verify", json!("none"))
        .run();
    assert_eq!(
        keyspace.holders("t", &keys(60)),
        vec![keyspace.cluster.hosts(); 60]
    );
}

#[test]
fn a_replica_that_stops_in_mid_stream_fails_the_run_and_a_retry_may_leave_it_out() {
    let keyspace = Cassandra::ring().keyspace();
    keyspace.query(TABLE);
    let stopping = on_session(|node| {
        if node == 1 {
            Fate::CutAfter(1000)
        } else {
            Fate::Forward
        }
    });
    let proxy = Proxy::start(&keyspace.cluster, stopping);
    let load = load(&keyspace, &proxy.contact(), 300)
        .with("/verify", json!("none"))
        .with("/targets/0/load", json!({"patienceSeconds": 2}));
    assert_says(
        &load.fail(),
        &[
            &format!("node {}", proxy.hosts[1]),
            "before the node had committed",
        ],
    );
    assert_eq!(keyspace.metric("t", "LiveSSTableCount"), [1.0, 0.0, 1.0]);

    let sessions = proxy.sessions();
    let report = load
        .with("/targets/0/load", json!({"ignoreNodes": [proxy.hosts[1]]}))
        .run();
    assert_eq!(
        (&report["stages"][1]["name"], proxy.sessions()),
        (&json!("load"), sessions)
    );
    assert_says(
        &report["notes"].to_string(),
        &[&format!("Node {} was left out", proxy.hosts[1])],
    );
}

/// Only a node with one token can really move, so the proxy says that it does.
#[test]
fn nothing_is_streamed_while_a_node_is_moving() {
    nothing_is_streamed_while_the_status_is(b"MOVING,");
}

/// As a node that has just left says of itself.
#[test]
fn nothing_is_streamed_while_a_node_that_has_left_is_still_listed() {
    nothing_is_streamed_while_the_status_is(b"LEFT,,,");
}

fn nothing_is_streamed_while_the_status_is(status: &'static [u8]) {
    const LOOKS_WHILE_MOVING: usize = 4;
    let keyspace = Cassandra::v5().keyspace();
    keyspace.query(TABLE);
    let looks = Arc::new(AtomicUsize::new(0));
    let counted = looks.clone();
    let moving = on_reply(move |_, body| {
        if mentions(body, "NORMAL,") && counted.fetch_add(1, Ordering::SeqCst) < LOOKS_WHILE_MOVING
        {
            replace(body, b"NORMAL,", status);
        }
    });
    let looks_at_sessions = Arc::new(Mutex::new(Vec::new()));
    let noted = looks_at_sessions.clone();
    let noting = on_session(move |_| {
        noted.lock().unwrap().push(looks.load(Ordering::SeqCst));
        Fate::Forward
    });
    let proxy = Proxy::start(
        &keyspace.cluster,
        Faults {
            on_reply: moving.on_reply,
            ..noting
        },
    );
    load(&keyspace, &proxy.contact(), 20).run();
    assert_eq!(*looks_at_sessions.lock().unwrap(), [LOOKS_WHILE_MOVING + 1]);
    assert_eq!(stored(&keyspace, "SELECT k, v FROM $ks.t"), pairs(20));
}

#[test]
fn after_a_broken_session_only_that_session_is_sent_again() {
    let keyspace = Cassandra::ring().keyspace();
    keyspace.query(TABLE);
    let has_broken = AtomicBool::new(false);
    let breaking =
        on_session(
            move |node| match node == 1 && !has_broken.swap(true, Ordering::Relaxed) {
                true => Fate::CutAfter(1000),
                false => Fate::Forward,
            },
        );
    let proxy = Proxy::start(&keyspace.cluster, breaking);
    let report = load(&keyspace, &proxy.contact(), 300).run();
    assert_eq!(proxy.sessions(), [1, 2, 1]);
    assert_eq!(
        keyspace.holders("t", &keys(30)),
        vec![keyspace.cluster.hosts(); 30]
    );
    assert!(
        proxy
            .hosts
            .iter()
            .all(|host| node(&report, &host.to_string())["rows"] == 300),
        "{report:?}"
    );
}

#[test]
fn an_ignored_node_gets_nothing_and_the_report_asks_for_its_repair() {
    let keyspace = Cassandra::ring().keyspace_with(&simple(2));
    keyspace.query(TABLE);
    let proxy = Proxy::start(
        &keyspace.cluster,
        Faults {
            unreachable: vec![2],
            ..Faults::default()
        },
    );
    let ignoring = json!({"ignoreNodes": [proxy.hosts[2]]});
    let report = load(&keyspace, &proxy.contact(), 100)
        .with("/targets/0/load", ignoring)
        .run();

    let mut owners = keyspace.owners("t", &keys(100));
    owners
        .iter_mut()
        .for_each(|owners| owners.retain(|owner| owner != keyspace.cluster.hosts()[2]));
    assert_eq!(keyspace.holders("t", &keys(100)), owners);
    assert_says(
        &report["notes"].to_string(),
        &[&format!(
            "Node {} was left out and needs a repair",
            proxy.hosts[2]
        )],
    );
}
