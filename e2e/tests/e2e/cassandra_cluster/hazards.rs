//! The features of tables and nodes that a load or a read would get wrong with no error.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use bulkload_cassandra_client::cluster::Cluster;
use bulkload_e2e::{
    cassandra::{Cassandra, text},
    cassandra_proxy::{Fate, Proxy, replace},
    output,
};
use serde_json::json;

use super::{
    TABLE, assert_says, eventually, keys, load, load_rows, mentions, on_reply, on_session, pairs,
    simple, stored, table,
};

#[test]
fn a_masked_column_is_neither_loaded_nor_read_by_a_role_without_unmask() {
    let keyspace = Cassandra::ring().keyspace();
    keyspace.query("CREATE TABLE $ks.t (k int PRIMARY KEY, v text MASKED WITH DEFAULT)");
    keyspace.query("CREATE ROLE $ks WITH LOGIN = true AND PASSWORD = 'planted'");
    keyspace.query("GRANT SELECT ON system_views.gossip_info TO $ks");
    keyspace.query("GRANT SELECT ON $ks.t TO $ks");
    let contact = &keyspace.cluster.contacts[0];
    load(&keyspace, contact, 1).run();

    let writer = load(&keyspace, contact, 2).login(&keyspace.name, "planted");
    let target = &writer.spec["targets"][0];
    let source = json!({"name": "t", "cassandra": target["cassandra"], "table": target["tables"][0]["name"]});
    let reader = load(&keyspace, contact, 0).login(&keyspace.name, "planted");
    reader.files.edit(json!({"sources": [source]}));
    let query = |sql: &str| {
        let mut command = reader.files.command(&["query", "--json"]);
        command.arg(sql);
        command
    };
    eventually(|| writer.fail().contains("the column v is masked"));
    let refused = query("SELECT v FROM t").output().unwrap();
    assert_says(
        &String::from_utf8_lossy(&refused.stderr),
        &["the column v is masked", "UNMASK"],
    );
    assert_eq!(output(&mut query("SELECT k FROM t")).trim(), r#"{"k":0}"#);

    keyspace.query("GRANT UNMASK ON KEYSPACE $ks TO $ks");
    // Each node caches a role's rights for a moment.
    eventually(|| {
        writer
            .files
            .command(&["run"])
            .output()
            .unwrap()
            .status
            .success()
    });
    eventually(|| output(&mut query("SELECT v FROM t WHERE k = 1")).contains("value 1"));
    keyspace.query("DROP ROLE $ks");
}

#[test]
fn a_table_with_cdc_or_a_view_is_loaded_only_if_the_spec_allows_it_and_streams_reach_views() {
    let keyspace = Cassandra::ring().keyspace();
    keyspace.query(&format!("{TABLE} AND cdc = true"));
    keyspace.query(
        "CREATE MATERIALIZED VIEW $ks.by_v AS SELECT k, v FROM $ks.t \
         WHERE k IS NOT NULL AND v IS NOT NULL PRIMARY KEY (v, k)",
    );
    let allowing =
        |contact: &str, allowed| load(&keyspace, contact, 5).with("/targets/0/load", allowed);
    let (contact, both) = (
        &keyspace.cluster.contacts[0],
        json!({"allowCdc": true, "allowViews": true}),
    );
    assert_says(
        &allowing(contact, json!({})).fail(),
        &["has CDC", "load.allowCdc"],
    );
    assert_says(
        &allowing(contact, json!({"allowCdc": true})).fail(),
        &["view by_v", "load.allowViews"],
    );
    let turned_off = on_reply(|_, reply| {
        if mentions(reply, "settings") {
            replace(reply, b"true", b"nope");
        }
    });
    assert_says(
        &allowing(
            &Proxy::start(&keyspace.cluster, turned_off).contact(),
            both.clone(),
        )
        .fail(),
        &["materialized_views_on_repair_enabled"],
    );
    assert_eq!(keyspace.dump("t"), []);
    allowing(contact, both).run();
    assert_eq!(stored(&keyspace, "SELECT k, v FROM $ks.t"), pairs(5));
}

#[test]
fn a_view_or_a_dropped_column_that_comes_between_two_attempts_stops_the_second() {
    let view = "CREATE MATERIALIZED VIEW $ks.by_v AS SELECT k, v FROM $ks.t \
                WHERE k IS NOT NULL AND v IS NOT NULL PRIMARY KEY (v, k)";
    let again = ["ALTER TABLE $ks.t DROP v", "ALTER TABLE $ks.t ADD v text"];
    for (changes, cause) in [
        (&[view][..], "load.allowViews"),
        (&again, "v was dropped at"),
    ] {
        let keyspace = Cassandra::v5().keyspace();
        keyspace.query(TABLE);
        let (cluster, sessions) = (keyspace.cluster.clone(), AtomicUsize::new(0));
        let changes = Vec::from_iter(changes.iter().map(|cql| cql.replace("$ks", &keyspace.name)));
        let changing = on_session(move |_| match sessions.fetch_add(1, SeqCst) {
            0 => {
                changes.iter().for_each(|cql| drop(cluster.query(cql)));
                Fate::CutAfter(0)
            }
            _ => Fate::Forward,
        });
        let proxy = Proxy::start(&keyspace.cluster, changing);
        assert_says(&load(&keyspace, &proxy.contact(), 5).fail(), &[cause]);
        assert_eq!(proxy.sessions(), [1]);
    }
}

#[test]
fn verification_asks_for_little_at_a_time_where_other_columns_are_large() {
    const ROWS: usize = 400;
    let keyspace = Cassandra::v5().keyspace();
    keyspace.query("CREATE TABLE $ks.t (k int PRIMARY KEY, v text, large text)");
    let (contact, large) = (&keyspace.cluster.contacts[0], "x".repeat(50_000));
    let rows: String = (0..ROWS).map(|key| format!("{key},{large}\n")).collect();
    let first = load_rows(&keyspace, contact, &format!("k,large\n{rows}"));
    first.with("/verify", json!("none")).run();

    let largest = Arc::new(AtomicUsize::new(0));
    let noted = largest.clone();
    let noting = on_reply(move |_, reply| _ = noted.fetch_max(reply.len(), SeqCst));
    let proxy = Proxy::start(&keyspace.cluster, noting);
    let second = load(&keyspace, &proxy.contact(), ROWS).with("/verify", json!("full"));
    assert_eq!(table(&second.run())["verified"]["matched"], ROWS);
    assert!(largest.load(SeqCst) < 3 << 20, "{largest:?}");
}

#[test]
fn one_cell_among_thousands_that_a_dropped_column_would_hide_stops_the_load() {
    let keyspace = Cassandra::v5().keyspace();
    keyspace.query(TABLE);
    keyspace.query("ALTER TABLE $ks.t DROP v");
    keyspace.query("ALTER TABLE $ks.t ADD v text");
    let rows: String = (0..5000).map(|key| format!("{key},x\n")).collect();
    let select = "SELECT k, v, CASE WHEN k = '1234' THEN TIMESTAMP '2020-01-01' END AS _timestamp FROM input";
    let load = load_rows(
        &keyspace,
        &keyspace.cluster.contacts[0],
        &format!("k,v\n{rows}"),
    );
    assert_says(
        &load
            .with("/targets/0/tables/0/select", json!(select))
            .fail(),
        &["the column v was dropped at"],
    );
    assert_eq!(keyspace.dump("t"), []);
}

#[test]
fn a_node_whose_disk_is_past_its_guardrail_gets_no_files() {
    let keyspace = Cassandra::v5().keyspace();
    keyspace.query(TABLE);
    // The one node's row ends the reply: its address, and then its usage.
    let full = on_reply(|_, reply| {
        if mentions(reply, "gossip_info") && mentions(reply, "disk_usage") {
            let address = reply.windows(5).rposition(|it| it == [0, 0, 0, 4, 127]);
            reply.truncate(address.unwrap() + 8);
            reply.extend(b"\0\0\0\x04FULL");
        }
    });
    let proxy = Proxy::start(&keyspace.cluster, full);
    assert_says(
        &load(&keyspace, &proxy.contact(), 5).fail(),
        &["is past `data_disk_usage_percentage_fail_threshold`"],
    );
    assert_eq!(proxy.sessions(), [0]);
}

/// The pacer takes a failure of these for no news.
#[tokio::test]
async fn both_versions_show_their_reads_and_their_compactions() {
    for server in [Cassandra::v5(), Cassandra::v4()] {
        let connecting = Cluster::connect(&server.contacts, None, Default::default(), &[]);
        let (cluster, keyspace) = (connecting.await.unwrap(), server.keyspace());
        let node = keyspace.query("SELECT host_id FROM system.local");
        let node = text(&node[0], "host_id").parse().unwrap();
        cluster.has_queued_compactions(node).await.unwrap();
        cluster.ping(node).await.unwrap();
        keyspace.query(TABLE);
        keyspace.query("SELECT v FROM $ks.t WHERE k = 1");
        assert!(cluster.reads_served(node).await.unwrap() > 0);
    }
}

#[test]
fn a_node_can_be_ignored_by_its_host_id() {
    let keyspace = Cassandra::ring().keyspace_with(&simple(3));
    keyspace.query(TABLE);
    let hosts = keyspace.cluster.hosts();
    let nodes = keyspace.query("SELECT address, host_id FROM system_views.gossip_info");
    let third = nodes
        .iter()
        .find(|node| text(node, "address").contains(hosts[2]));
    let ignoring = json!({"ignoreNodes": [text(third.unwrap(), "host_id")]});
    load(&keyspace, &keyspace.cluster.contacts[0], 5)
        .with("/targets/0/load", ignoring)
        .run();
    assert_eq!(keyspace.holders("t", &keys(5)), vec![&hosts[..2]; 5]);
}

#[test]
fn a_node_that_breaks_many_sessions_in_a_row_gets_its_rows_in_the_end() {
    let keyspace = Cassandra::v5().keyspace();
    keyspace.query(TABLE);
    let sessions = AtomicUsize::new(0);
    let restarting = on_session(move |_| match sessions.fetch_add(1, SeqCst) {
        0..5 => Fate::CutAfter(0),
        _ => Fate::Forward,
    });
    load(
        &keyspace,
        &Proxy::start(&keyspace.cluster, restarting).contact(),
        20,
    )
    .run();
    assert_eq!(stored(&keyspace, "SELECT k, v FROM $ks.t"), pairs(20));
}

#[test]
fn full_verification_reads_small_partitions_by_token_range_and_a_few_among_many_by_key() {
    let keyspace = Cassandra::ring().keyspace_with(&simple(2));
    keyspace.query(TABLE);
    let replies = Arc::new(AtomicUsize::new(0));
    let counted = replies.clone();
    let counting =
        on_reply(move |_, reply| _ = counted.fetch_add(mentions(reply, "value ").into(), SeqCst));
    let proxy = Proxy::start(&keyspace.cluster, counting);
    for rows in [5000, 200] {
        replies.store(0, SeqCst);
        let report = load(&keyspace, &proxy.contact(), rows)
            .with("/verify", json!("full"))
            .run();
        assert_eq!(table(&report)["verified"]["matched"], rows);
        assert!(replies.load(SeqCst) < 1500, "{replies:?}");
    }
}
