//! What busy clusters do, and the features of tables that a load would get wrong.

use std::{
    sync::{
        Once,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use bulkload_e2e::{
    assert_says,
    cli::Load,
    hbase::{Family, Mutation, Table},
    output,
};
use serde_json::{Value, json};

use super::{
    KEY_AND_VALUE, load, numbered_cells, numbered_rows,
    proxy::{Call, Fate, Proxy, staged_files},
    spec_for,
};

/// Reads the target's table as the source `live`, with the target's settings.
fn reading(spec: &Value) -> Load {
    let target = &spec["targets"][0];
    let source =
        json!({"name": "live", "hbase": target["hbase"], "table": target["tables"][0]["name"]});
    Load::new(json!({"sources": [source]}))
}

#[test]
fn a_family_whose_deletes_go_by_arrival_is_refused_and_a_replicated_one_until_it_is_allowed() {
    let families = [
        Family::new("f").with("REPLICATION_SCOPE", 1),
        Family::new("g").with("NEW_VERSION_BEHAVIOR", true),
    ];
    let table = Table::create(&families, &[]);
    let mut spec = spec_for(&table, r#"SELECT k AS rowkey, v AS "g:v" FROM input"#);
    load(&spec, numbered_rows(3)).assert_fails(&["`g` has NEW_VERSION_BEHAVIOR"]);
    spec["targets"][0]["tables"][0]["select"] = KEY_AND_VALUE.into();
    load(&spec, numbered_rows(3))
        .assert_fails(&["`f` has a REPLICATION_SCOPE", "load.allowReplicated"]);
    assert_eq!(table.store_files(), 0);

    spec["targets"][0]["load"] = json!({"allowReplicated": true});
    load(&spec, numbered_rows(3)).run();
    assert_eq!(table.dump(), numbered_cells(3));
}

/// The proxy makes the master name cell visibility among its capabilities.
#[test]
fn with_visibility_labels_deletes_and_copies_are_refused_unless_the_table_has_none() {
    const CELL_VISIBILITY: u8 = 4;
    let table = Table::new(&["f"]);
    let mut spec = spec_for(&table, KEY_AND_VALUE);
    let proxy = Proxy::new(&mut spec, &table);
    let fate = |call: &Call<'_>| match call.is("getSecurityCapabilities") {
        true => Fate::EndWith(CELL_VISIBILITY),
        false if call.is("GetActiveMaster") => Fate::TakeOver,
        false => Fate::Pass,
    };
    proxy.during(fate, || {
        load(&spec, numbered_rows(3)).run();
        spec["targets"][0]["tables"][0]["select"] =
            "SELECT k AS rowkey, true AS _delete FROM input".into();
        load(&spec, numbered_rows(3)).assert_fails(&[
            "visibility labels",
            "a loaded delete",
            "hbase.unlabelled",
        ]);
        let copy = reading(&spec)
            .command(&["query"])
            .arg("SELECT * FROM live")
            .output()
            .unwrap();
        assert_says(
            &String::from_utf8_lossy(&copy.stderr),
            &["visibility labels", "a copy"],
        );
        assert_eq!(table.dump(), numbered_cells(3));

        spec["targets"][0]["hbase"]["unlabelled"] = true.into();
        load(&spec, numbered_rows(3)).run();
    });
    assert_eq!(table.scan(), []);
}

/// The outcome must be the same whether or not the call meets the flush, which it nearly always does.
#[test]
fn a_file_that_arrives_during_a_flush_still_wins_a_tie() {
    let table = Table::create(&[Family::new("f").with("COMPRESSION", "GZ")], &[]);
    let ballast = (0..8).map(|row| {
        let noise: Vec<u8> = (0..1 << 20)
            .map(|_| rand::random_range(b'a'..=b'd'))
            .collect();
        Mutation::put(format!("z{row}")).set("f:v", noise)
    });
    let old = Mutation::put("r0000").set("f:v", "old").at(86_400_000);
    table.write(&ballast.chain([old]).collect::<Vec<_>>());
    let mut spec = spec_for(&table, KEY_AND_VALUE);
    spec["targets"][0]["tables"][0]["writeTime"] = "1970-01-02T00:00:00Z".into();
    spec["verify"] = "none".into();
    let (proxy, once) = (Proxy::new(&mut spec, &table), Once::new());
    thread::scope(|scope| {
        let fate = |call: &Call<'_>| {
            if call.is_load() {
                once.call_once(|| {
                    scope.spawn(|| table.flush());
                    thread::sleep(Duration::from_millis(300));
                });
            }
            Fate::Pass
        };
        proxy.during(fate, || load(&spec, numbered_rows(1)).run());
    });
    let cell = table.get_column("r0000", "f:v").unwrap();
    assert_eq!((cell.timestamp, cell.value), (86_400_000, b"0".into()));
}

#[test]
fn a_load_outlasts_a_master_that_is_away_and_a_fault_that_the_server_says_may_pass() {
    let table = Table::new(&["f"]);
    let mut spec = spec_for(&table, KEY_AND_VALUE);
    let (proxy, load) = (Proxy::new(&mut spec, &table), load(&spec, numbered_rows(5)));
    let has_written = || load.folder().join("staging").exists() && !staged_files(&load).is_empty();
    let [look_ups, sessions] = [0, 0].map(AtomicUsize::new);
    let fate = |call: &Call<'_>| {
        if call.is("GetActiveMaster") && look_ups.load(SeqCst) < 4 && has_written() {
            match look_ups.fetch_add(1, SeqCst) {
                0 | 1 => Fate::Refuse,
                _ => Fate::Raise("MasterStoppedException"),
            }
        } else if call.is("PrepareBulkLoad") && sessions.fetch_add(1, SeqCst) < 2 {
            Fate::Raise("SafeModeException")
        } else {
            Fate::Pass
        }
    };
    proxy.during(fate, || load.run());
    assert!(look_ups.into_inner() >= 4);
    assert_eq!(
        (table.dump(), sessions.into_inner()),
        (numbered_cells(5), 3)
    );
}

#[test]
fn a_mob_family_is_read_in_small_replies_and_a_quota_costs_the_scan_no_new_scanner() {
    let family = Family::new("f")
        .with("IS_MOB", true)
        .with("MOB_THRESHOLD", 10);
    let table = Table::create(&[family], &[]);
    let put = |row| Mutation::put(format!("r{row:03}")).set("f:v", [b'x'; 100]);
    table.write(&(0..100).map(put).collect::<Vec<_>>());
    table.flush();
    let mut spec = spec_for(&table, KEY_AND_VALUE);
    let proxy = Proxy::new(&mut spec, &table);
    let [opened, continued] = [0, 0].map(AtomicUsize::new);
    let fate = |call: &Call<'_>| {
        if !call.is("Scan") || call.mentions("hbase:meta") {
            Fate::Pass
        } else if call.mentions(&table.name) {
            opened.fetch_add(1, SeqCst);
            Fate::Pass
        } else if continued.fetch_add(1, SeqCst) % 2 == 0 {
            Fate::Raise("RpcThrottlingException")
        } else {
            Fate::Pass
        }
    };
    let rows = proxy.during(fate, || {
        output(
            reading(&spec)
                .command(&["query", "--json"])
                .arg("SELECT * FROM live"),
        )
    });
    assert_eq!(
        (
            rows.lines().count(),
            opened.into_inner(),
            continued.into_inner()
        ),
        (100, 1, 2 * (100 / 16))
    );
}

#[test]
fn a_server_whose_read_count_moves_is_probed_and_gets_one_file_a_call() {
    let table = Table::new(&["f"]);
    table.write(&[Mutation::put("read").set("f:v", "x")]);
    let mut spec = spec_for(
        &table,
        r#"SELECT k AS rowkey, repeat(v, 4000) AS "f:v" FROM input"#,
    );
    spec["workers"] = json!({"taskSize": "4Mi"});
    spec["verify"] = "full".into();
    let proxy = Proxy::new(&mut spec, &table);
    let [probes, loads] = [0, 0].map(AtomicUsize::new);
    let fate = |call: &Call<'_>| {
        if call.is("GetRegionLoad") {
            // Another test's dropped table takes its reads off the count, and could cancel a single one.
            table.get(["read"; 97]);
        }
        probes.fetch_add(call.is("\x03Get").into(), SeqCst);
        loads.fetch_add(call.is_load().into(), SeqCst);
        Fate::Pass
    };
    let report = proxy.during(fate, || load(&spec, numbered_rows(1500)).run());
    assert_eq!(report["tables"][0]["verified"]["matched"], 1500);
    assert!(probes.into_inner() > 0);
    let loads = loads.into_inner();
    assert!(
        loads > 2 && report["tables"][0]["files"] == loads,
        "{loads} calls: {report:?}"
    );
}
