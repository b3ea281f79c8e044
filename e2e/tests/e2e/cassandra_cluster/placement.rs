//! Each replica gets exactly its own partitions, in the form that its indexes need.

use bulkload_e2e::cassandra::{Cassandra, Keyspace, text};
use serde_json::json;

use super::{TABLE, eventually, keys, load, load_rows, node, nodes, pairs, simple, stored};

fn assert_each_node_holds_what_it_owns(keyspace: &Keyspace, factor: usize) {
    keyspace.query(TABLE);
    let report = load(keyspace, &keyspace.cluster.contacts[0], 100).run();

    let owners = keyspace.owners("t", &keys(100));
    assert!(
        owners.iter().all(|owners| owners.len() == factor),
        "{owners:?}"
    );
    assert_eq!(keyspace.holders("t", &keys(100)), owners);
    assert_eq!(stored(keyspace, "SELECT k, v FROM $ks.t"), pairs(100));
    keyspace.verify("t");
    for host in keyspace.cluster.hosts() {
        let owned = owners
            .iter()
            .flatten()
            .filter(|owner| *owner == host)
            .count();
        let node = node(&report, host);
        assert_eq!(
            (&node["rows"], &node["readBack"]),
            (&json!(owned), &json!(true)),
            "{node}"
        );
        assert!(
            node["rowsPerSecond"].as_u64() > Some(0) && node["bytesPerSecond"].as_u64() > Some(0),
            "{node}"
        );
    }
    assert_eq!(report["targets"][0]["rows"], 100 * factor);
}

#[test]
fn with_one_replica_each_node_holds_exactly_the_partitions_that_it_owns() {
    assert_each_node_holds_what_it_owns(&Cassandra::ring().keyspace_with(&simple(1)), 1);
}

#[test]
fn with_two_replicas_each_node_holds_exactly_the_partitions_that_it_owns() {
    assert_each_node_holds_what_it_owns(&Cassandra::ring().keyspace_with(&simple(2)), 2);
}

#[test]
fn with_racks_the_node_that_is_alone_in_its_rack_holds_every_partition() {
    let keyspace =
        Cassandra::ring().keyspace_with("{'class': 'NetworkTopologyStrategy', 'datacenter1': 2}");
    assert_each_node_holds_what_it_owns(&keyspace, 2);
    let alone = keyspace.cluster.hosts()[2].to_owned();
    assert!(
        keyspace
            .holders("t", &keys(100))
            .iter()
            .all(|holders| holders.contains(&alone))
    );
}

#[test]
fn one_row_loads_although_two_nodes_get_nothing() {
    let keyspace = Cassandra::ring().keyspace_with(&simple(1));
    keyspace.query(TABLE);
    let report = load(&keyspace, &keyspace.cluster.contacts[0], 1).run();
    assert_eq!(stored(&keyspace, "SELECT k, v FROM $ks.t"), pairs(1));
    assert_eq!(nodes(&report).len(), 1, "{report:?}");
}

#[test]
fn a_storage_attached_index_finds_the_loaded_rows_whatever_the_compression() {
    let small_chunks = "{'class': 'ZstdCompressor', 'chunk_length_in_kb': 1}";
    for (cluster, compression) in [
        (Cassandra::ring(), small_chunks),
        (Cassandra::v5(), "{'enabled': false}"),
    ] {
        let keyspace = cluster.keyspace_with(&simple(cluster.contacts.len().min(2)));
        keyspace.query(&format!("{TABLE} AND compression = {compression}"));
        keyspace.query("CREATE INDEX ON $ks.t (v) USING 'sai'");
        // More than one frame of an uncompressed stream.
        load(&keyspace, &cluster.contacts[0], 4000).run();
        assert_eq!(stored(&keyspace, "SELECT k, v FROM $ks.t"), pairs(4000));
        assert_eq!(
            stored(&keyspace, "SELECT k, v FROM $ks.t WHERE v = 'value 7'"),
            [pairs(8).remove(7)]
        );
    }
}

#[test]
fn a_legacy_index_finds_the_loaded_rows() {
    for cluster in [Cassandra::v5(), Cassandra::v4()] {
        let keyspace = cluster.keyspace();
        keyspace.query(TABLE);
        keyspace.query("CREATE INDEX ON $ks.t (v)");
        load(&keyspace, &cluster.contacts[0], 50).run();
        assert_eq!(
            stored(&keyspace, "SELECT k, v FROM $ks.t WHERE v = 'value 7'"),
            [pairs(8).remove(7)]
        );
    }
}

#[test]
fn a_materialized_view_gains_the_new_rows_and_loses_those_that_they_replace() {
    for cluster in [Cassandra::ring(), Cassandra::v4()] {
        let keyspace = cluster.keyspace_with(&simple(cluster.contacts.len().min(2)));
        keyspace.query(TABLE);
        keyspace.query(
            "CREATE MATERIALIZED VIEW $ks.by_v AS SELECT k, v FROM $ks.t \
             WHERE k IS NOT NULL AND v IS NOT NULL PRIMARY KEY (v, k)",
        );
        keyspace.query("INSERT INTO $ks.t (k, v) VALUES (3, 'stale') USING TIMESTAMP 1");
        load(&keyspace, &cluster.contacts[0], 50)
            .with("/targets/0/load", serde_json::json!({"allowViews": true}))
            .run();
        // A base replica does not wait for a view's replica on another node.
        eventually(|| stored(&keyspace, "SELECT k, v FROM $ks.by_v") == pairs(50));
    }
}

#[test]
fn names_that_need_quotes_stay_names() {
    let keyspace = Cassandra::v5().keyspace();
    keyspace
        .query(r#"CREATE TABLE $ks."Mixed" ("select" int, "it's ""x""" text, PRIMARY KEY ("select", "it's ""x"""))"#);
    load_rows(&keyspace, &keyspace.cluster.contacts[0], "k,v\n1,one\n")
        .with(
            "/targets/0/tables/0/name",
            json!(format!("{}.\"Mixed\"", keyspace.name)),
        )
        .with(
            "/targets/0/tables/0/select",
            json!(r#"SELECT k AS "select", v AS "it's ""x""" FROM input"#),
        )
        .run();
    assert_eq!(
        text(
            &keyspace.query(r#"SELECT * FROM $ks."Mixed""#)[0],
            r#"it's "x""#
        ),
        "one"
    );
}
