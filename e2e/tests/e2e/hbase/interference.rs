//! The cluster changes, or fails, between write and the end of load.

use std::{
    fs,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use bulkload_e2e::{
    cli::Load,
    hbase::{Family, Mutation, Table},
};

use super::{
    KEY_AND_VALUE, load, numbered_cells, numbered_rows,
    proxy::{Call, Fate, Proxy, staged_files},
    spec_for,
};

fn proxied(table: &Table, select: &str, csv: String) -> (Proxy, Load) {
    let mut spec = spec_for(table, select);
    spec["verify"] = "full".into();
    (Proxy::new(&mut spec, table), load(&spec, csv))
}

/// Gives `fate` to the load calls whose number, from 0, is `chosen`.
fn for_loads(
    loads: &AtomicUsize,
    chosen: impl Fn(usize) -> bool,
    fate: Fate,
) -> impl Fn(&Call<'_>) -> Fate {
    move |call| {
        if call.is_load() && chosen(loads.fetch_add(1, SeqCst)) {
            fate
        } else {
            Fate::Pass
        }
    }
}

#[test]
fn only_the_file_of_a_region_that_splits_is_recut_and_it_keeps_its_markers() {
    let table = Table::create(
        &[Family::new("f").with("COMPRESSION", "SNAPPY")],
        &[b"r0080"],
    );
    let select = r#"SELECT k AS rowkey, v AS "f:v", 9000 AS _ttl, v = '50' AS _delete FROM input"#;
    let (proxy, load) = proxied(&table, select, numbered_rows(100));
    let split = || {
        table.split("r0020");
        table.split("r0040");
        table.write(&[Mutation::put("r0050").set("f:old", "x").at(1)]);
    };
    let report = proxy.before("PrepareBulkLoad", split, || load.run());
    assert_eq!(report["tables"][0]["files"], 2);

    let mut expected = numbered_cells(100);
    expected.remove(50);
    assert_eq!(table.dump(), expected);
    // One for each region, and the flush of the Put.
    assert_eq!(table.store_files(), 5);
}

#[test]
fn a_rerun_after_a_recut_loads_only_the_pieces_that_are_not_in() {
    let table = Table::new(&["f"]);
    let (proxy, load) = proxied(&table, KEY_AND_VALUE, numbered_rows(100));
    let (once, loads) = (std::sync::Once::new(), AtomicUsize::new(0));
    let refuse_all_but_one = for_loads(&loads, |number| number > 0, Fate::Refuse);
    let fate = |call: &Call<'_>| {
        if call.is("PrepareBulkLoad") {
            once.call_once(|| table.split("r0050"));
        }
        refuse_all_but_one(call)
    };
    proxy.during(fate, || {
        load.assert_fails(&["partly loaded", "resumes with the same files"])
    });
    assert_eq!(table.dump().len(), 50);

    let loads = AtomicUsize::new(0);
    let report = proxy.during(for_loads(&loads, |_| false, Fate::Pass), || load.run());
    assert_eq!(report["stages"][1]["name"], "load");
    assert_eq!((table.dump(), loads.into_inner()), (numbered_cells(100), 1));
}

#[test]
fn a_server_that_does_not_answer_is_not_asked_for_a_session_by_each_of_its_regions() {
    let splits: [&[u8]; 5] = [b"r0010", b"r0020", b"r0030", b"r0040", b"r0050"];
    let table = Table::create(&[Family::new("f")], &splits);
    let (proxy, load) = proxied(&table, KEY_AND_VALUE, numbered_rows(60));
    let [refusals, look_ups] = [0, 0].map(AtomicUsize::new);
    let refuse_until_a_look_up = |call: &Call<'_>| {
        if call.is("Scan") && refusals.load(SeqCst) > 0 {
            look_ups.fetch_add(1, SeqCst);
        } else if call.is("PrepareBulkLoad") && look_ups.load(SeqCst) == 0 {
            refusals.fetch_add(1, SeqCst);
            return Fate::Refuse;
        }
        Fate::Pass
    };
    proxy.during(refuse_until_a_look_up, || load.run());
    assert_eq!(table.dump(), numbered_cells(60));
    assert!((1..=table.region_servers().len()).contains(&refusals.into_inner()));
}

#[test]
fn a_lost_reply_repeats_the_file_and_readers_see_each_cell_once() {
    let table = Table::create(&[Family::new("f").with("VERSIONS", 5)], &[]);
    let (proxy, load) = proxied(&table, KEY_AND_VALUE, numbered_rows(20));
    proxy.during(
        for_loads(&AtomicUsize::new(0), |number| number == 0, Fate::LoseReply),
        || load.run(),
    );
    assert_eq!(
        table
            .versions()
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>(),
        numbered_cells(20)
    );
    assert_eq!(table.store_files(), 2);

    proxy.during(
        for_loads(&AtomicUsize::new(0), |_| true, Fate::LoseReply),
        || load.assert_fails(&["was sent 3 times"]),
    );
    assert_eq!(table.store_files(), 2 + 3);
}

#[test]
fn after_an_outage_between_write_and_load_the_retry_starts_at_load_with_the_same_files() {
    let table = Table::new(&["f"]);
    let mut spec = spec_for(&table, KEY_AND_VALUE);
    spec["targets"][0]["load"] = serde_json::json!({"patienceSeconds": 5});
    let (proxy, load) = (
        Proxy::new(&mut spec, &table),
        load(&spec, numbered_rows(20)),
    );
    let has_written = || load.folder().join("staging").exists() && !staged_files(&load).is_empty();
    proxy.during(
        |_| {
            if has_written() {
                Fate::Refuse
            } else {
                Fate::Pass
            }
        },
        || load.assert_fails(&["no master answers"]),
    );
    assert_eq!(table.store_files(), 0);

    let files = staged_files(&load);
    let report = proxy.before(
        "PrepareBulkLoad",
        || assert_eq!(staged_files(&load), files),
        || load.run(),
    );
    assert_eq!(report["stages"][1]["name"], "load");
    assert_eq!(table.dump(), numbered_cells(20));
}

#[test]
fn a_refused_file_fails_with_the_cause_that_the_server_keeps_to_itself() {
    let table = Table::new(&["f"]);
    let (proxy, load) = proxied(&table, KEY_AND_VALUE, numbered_rows(20));
    let remove = || fs::remove_file(&staged_files(&load)[0]).unwrap();
    proxy.before("PrepareBulkLoad", remove, || {
        load.assert_fails(&["the file is missing or cut short"])
    });

    let damage = || {
        let path = &staged_files(&load)[0];
        fs::write(path, vec![7; fs::read(path).unwrap().len()]).unwrap();
    };
    proxy.before("PrepareBulkLoad", damage, || {
        load.assert_fails(&["the file is damaged", "CorruptHFileException"])
    });
    assert_eq!(table.store_files(), 0);
}

#[test]
fn a_scan_that_breaks_inside_a_wide_row_goes_on_after_its_last_cell() {
    let table = Table::create(&[Family::new("f").with("COMPRESSION", "LZ4")], &[]);
    let select =
        r#"SELECT substr(k, 1, 2) AS rowkey, make_map(k, repeat('x', 3000)) AS "f:" FROM input"#;
    let (proxy, load) = proxied(&table, select, numbered_rows(2000));
    // After the sample's Gets, each call is one of the full check's.
    let [gets, scans] = [0, 0].map(AtomicUsize::new);
    let fate = |call: &Call<'_>| {
        gets.fetch_add(call.is("Multi").into(), SeqCst);
        if gets.load(SeqCst) > 0 && call.is("Scan") && scans.fetch_add(1, SeqCst) == 2 {
            Fate::LoseReply
        } else {
            Fate::Pass
        }
    };
    let report = proxy.during(fate, || load.run());
    assert_eq!(report["tables"][0]["verified"]["matched"], 2000);
    assert!(scans.into_inner() > 3);
    assert_eq!(
        gets.into_inner(),
        1,
        "a cell that the scan missed would have been looked up"
    );
}
