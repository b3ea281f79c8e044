//! Verification catches what went wrong, and nothing else.

use std::{
    fs,
    path::{Path, PathBuf},
};

use bulkload_e2e::{
    cassandra::{Cassandra, Keyspace},
    cassandra_proxy::{Fate, Faults, Proxy, replace},
    cli::Report,
};
use serde_json::json;

use super::{
    Load, TABLE, assert_says, files_below, keys, load, load_rows, mentions, node, on_reply,
    on_session, stored, table,
};

/// Changes the staged file whose name ends in `component` on its way to the node, after the loader has checked it.
fn damaging(staging: PathBuf, component: &'static str, damage: fn(&mut [u8])) -> Faults {
    on_session(move |_| {
        let file = files_below(&staging)
            .into_iter()
            .find(|file| file.to_string_lossy().ends_with(component));
        let original = fs::read(file.unwrap()).unwrap();
        let mut damaged = original.clone();
        damage(&mut damaged);
        Fate::Replace(original, damaged)
    })
}

fn through(load: Load, keyspace: &Keyspace, faults: impl FnOnce(&Path) -> Faults) -> Load {
    let proxy = Proxy::start(&keyspace.cluster, faults(&load.staging()));
    load.with(
        "/targets/0/cassandra/contactPoints",
        json!([proxy.contact()]),
    )
}

/// Matched, superseded and expired cells.
fn counts(report: &Report) -> [u64; 3] {
    ["matched", "superseded", "expired"]
        .map(|class| table(report)["verified"][class].as_u64().unwrap())
}

#[test]
fn a_wrong_bloom_filter_is_caught_although_a_scan_finds_every_row() {
    for cluster in [Cassandra::v5(), Cassandra::v4()] {
        let keyspace = cluster.keyspace();
        keyspace.query(TABLE);
        let clear_bits =
            |staging: &Path| damaging(staging.into(), "Filter.db", |filter| filter[8..].fill(0));
        let error = through(load(&keyspace, "", 50), &keyspace, clear_bits).fail();
        assert_says(&error, &["k = ", "column v is missing, by a point read"]);
        assert_eq!(keyspace.dump("t").len(), 50);
    }
}

#[test]
fn full_verification_catches_one_changed_value_among_thousands() {
    let keyspace = Cassandra::v5().keyspace();
    keyspace.query(&format!("{TABLE} AND compression = {{'enabled': false}}"));
    let changing =
        |_: &Path| on_session(|_| Fate::Replace(b"value 1234".into(), b"value 9999".into()));
    let error = through(load(&keyspace, "", 2000), &keyspace, changing)
        .with("/verify", json!("full"))
        .fail();
    assert_says(&error, &["k = 1234", "value 9999", "value 1234"]);
}

#[test]
fn a_row_out_of_order_is_caught() {
    let keyspace = Cassandra::v5().keyspace();
    keyspace
        .query("CREATE TABLE $ks.t (k int, c text, v text, PRIMARY KEY (k, c)) WITH compression = {'enabled': false}");
    let rows = load_rows(&keyspace, "", "k,c,v\n1,row-a,x\n1,row-b,y\n1,row-c,z\n");
    let swap = |staging: &Path| {
        damaging(staging.into(), "Data.db", |data| {
            replace(data, b"row-a", b"row-z")
        })
    };
    assert_says(
        &through(rows, &keyspace, swap).fail(),
        &["k = 1, c = ", "is missing, by a slice"],
    );
}

#[test]
fn a_replica_that_commits_but_lacks_the_rows_is_caught_and_not_repaired() {
    let keyspace = Cassandra::ring().keyspace();
    let ids = ["t", "decoy"].map(|name| {
        // The error names the coordinator, which must therefore not ask another replica.
        keyspace.query(&TABLE.replace("$ks.t", &format!("$ks.{name}")));
        let id = format!("SELECT id FROM system_schema.tables WHERE keyspace_name = '$ks' AND table_name = '{name}'");
        hex::decode(keyspace.query_raw(&id)[0]["id"].as_ref().unwrap()).unwrap()
    });
    let diverting = on_session(move |node| {
        if node == 2 {
            Fate::Replace(ids[0].clone(), ids[1].clone())
        } else {
            Fate::Forward
        }
    });
    let proxy = Proxy::start(&keyspace.cluster, diverting);
    assert_says(
        &load(&keyspace, &proxy.contact(), 20).fail(),
        &["is missing", &format!("on {}", proxy.hosts[2])],
    );
    keyspace.flush("t");
    assert_eq!(
        keyspace.holders("t", &keys(20)),
        vec![&keyspace.cluster.hosts()[..2]; 20]
    );
}

#[test]
fn a_replica_that_no_trace_names_is_reported_as_proven_only_by_its_stream() {
    let keyspace = Cassandra::ring().keyspace();
    keyspace.query(TABLE);
    // The stack's snitch has each coordinator serve itself. In these traces the first node serves for the last.
    let served_by_first = |_, reply: &mut Vec<u8>| {
        if mentions(reply, "live rows") {
            for start in 0..reply.len() {
                if let [0, 0, 0, 4, 127, _, _, number @ 3, ..] = &mut reply[start..] {
                    *number = 1;
                }
            }
        }
    };
    let proxy = Proxy::start(&keyspace.cluster, on_reply(served_by_first));
    let report = load(&keyspace, &proxy.contact(), 20).run();
    let read_back: Vec<_> = proxy
        .hosts
        .iter()
        .map(|host| &node(&report, &host.to_string())["readBack"])
        .collect();
    assert_eq!(read_back, [true, true, false]);
    assert_says(
        &report["notes"].to_string(),
        &[&format!("proves their data: {}", proxy.hosts[2])],
    );
}

#[test]
fn later_writes_and_every_kind_of_later_delete_supersede_a_backfill() {
    for cluster in [Cassandra::v5(), Cassandra::v4()] {
        let keyspace = cluster.keyspace();
        keyspace
            .query("CREATE TABLE $ks.t (k int, c int, v text, tags set<int>, PRIMARY KEY (k, c))");
        for statement in [
            "UPDATE $ks.t SET v = 'later', tags = {9} WHERE k = 1 AND c = 0",
            "DELETE v, tags FROM $ks.t WHERE k = 2 AND c = 0",
            "DELETE FROM $ks.t WHERE k = 3 AND c = 0",
            "DELETE FROM $ks.t WHERE k = 4 AND c >= 0",
            "DELETE FROM $ks.t WHERE k IN (5, 6)",
            "INSERT INTO $ks.t (k, c, v) VALUES (6, 1, 'later')",
        ] {
            keyspace.query(statement);
        }
        keyspace.flush("t");
        keyspace.query("DELETE FROM $ks.t WHERE k = 7");

        let rows: String = (0..8).map(|key| format!("{key},0,old,[1]\n")).collect();
        let report = load_rows(
            &keyspace,
            &cluster.contacts[0],
            &format!("k,c,v,tags\n{rows}"),
        )
        .with(
            "/targets/0/tables/0/writeTime",
            json!("2020-01-01T00:00:00Z"),
        )
        .with("/verify", json!("full"))
        .run();
        assert_eq!(counts(&report), [2, 14, 0], "{report:?}");
        assert_says(&report["notes"].to_string(), &["cells did not read back"]);
    }
}

#[test]
fn full_verification_reads_every_cell_of_a_wide_partition_among_older_rows() {
    let keyspace = Cassandra::v5().keyspace();
    keyspace.query(
        "CREATE TABLE $ks.t (k int, a int, b int, s text STATIC, v text, PRIMARY KEY (k, a, b)) \
         WITH CLUSTERING ORDER BY (a ASC, b DESC)",
    );
    let insert = format!(
        "INSERT INTO {}.t (k, a, b, v) VALUES (1, 0, ?, 'older')",
        keyspace.name
    );
    let older: Vec<_> = (0..500)
        .map(|b| (insert.clone(), vec![Some((2 * b + 1).to_string())]))
        .collect();
    keyspace.cluster.write(&older);

    let rows: String = (0..1500)
        .map(|row| format!("1,{},{},shared,{row:0100}\n", row / 500, row % 500 * 2))
        .collect();
    let loading = load_rows(
        &keyspace,
        &keyspace.cluster.contacts[0],
        &format!("k,a,b,s,v\n{rows}"),
    );
    assert_eq!(
        counts(&loading.with("/verify", json!("full")).run()),
        [1501, 0, 0]
    );
}

#[test]
fn full_verification_finds_a_row_that_is_not_deleted_beyond_more_rows_than_it_reads_at_once() {
    const LATE: i64 = 4_102_444_800_000_000;
    let keyspace = Cassandra::v5().keyspace();
    keyspace.query("CREATE TABLE $ks.t (k int, c int, v text, PRIMARY KEY (k, c))");
    let insert = format!(
        "INSERT INTO {}.t (k, c, v) VALUES (0, ?, 'older')",
        keyspace.name
    );
    let older = (0..3000).map(|c| (insert.clone(), vec![Some(c.to_string())]));
    keyspace.cluster.write(&Vec::from_iter(older));
    // It outlives the delete, and the proxy makes it look older than that.
    keyspace.query(&format!(
        "INSERT INTO $ks.t (k, c, v) VALUES (0, 3000, 'kept') USING TIMESTAMP {LATE}"
    ));
    let ageing = on_reply(|_, reply| replace(reply, &LATE.to_be_bytes(), &1_i64.to_be_bytes()));
    let proxy = Proxy::start(&keyspace.cluster, ageing);

    // So many others that it is hardly ever a sample.
    let others: String = (1..5000).map(|key| format!("{key},0\n")).collect();
    let rows = format!("k,c\n0,0\n0,3000\n{others}");
    let select = "SELECT k, c, true AS _delete FROM input";
    let loading = load_rows(&keyspace, &proxy.contact(), &rows)
        .with("/targets/0/tables/0/select", json!(select))
        .with("/verify", json!("full"));
    assert_says(&loading.fail(), &["c = 3000", "is not deleted"]);
}

#[test]
fn a_correction_that_ties_with_a_load_from_other_staging_is_caught_and_its_retry_wins() {
    const SLOT: [&str; 2] = ["--slot", "2026-01-01T00:00:00Z"];
    let keyspace = Cassandra::v5().keyspace();
    keyspace.query(TABLE);
    load(&keyspace, &keyspace.cluster.contacts[0], 2000)
        .files
        .run_with(&SLOT);

    let correction = load(&keyspace, &keyspace.cluster.contacts[0], 2000).files;
    let rows = fs::read_to_string(correction.folder().join("rows.csv")).unwrap();
    correction.write("rows.csv", rows.replace("value 1234", "less"));
    assert_says(
        &correction.error(&["run", SLOT[0], SLOT[1]]),
        &["k = 1234", "at the same write time"],
    );
    correction.run_with(&SLOT);
    assert_eq!(
        stored(&keyspace, "SELECT k, v FROM $ks.t WHERE k = 1234"),
        [(1234, "less".to_owned())]
    );
}

#[test]
fn cells_that_an_earlier_drop_of_their_column_would_hide_are_not_loaded() {
    let keyspace = Cassandra::v5().keyspace();
    keyspace.query("CREATE TABLE $ks.t (k int PRIMARY KEY, v text, tags set<int>)");
    keyspace.query("ALTER TABLE $ks.t DROP tags");
    keyspace.query("ALTER TABLE $ks.t ADD tags set<int>");
    let loading = load_rows(
        &keyspace,
        &keyspace.cluster.contacts[0],
        "k,v,tags\n1,a,[1]\n",
    )
    .files;
    assert_says(
        &loading.error(&["run", "--slot", "2020-01-01"]),
        &["the column tags was dropped at", "`writeTime`"],
    );
    assert!(keyspace.dump("t").is_empty());
    assert_eq!(counts(&loading.run()), [2, 0, 0]);
}
