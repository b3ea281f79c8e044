//! Regions that merge, move, are busy or are full. The `hbase` module has those that split.

use std::sync::{
    Once,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use bulkload_e2e::hbase::{Family, Mutation, Table};
use serde_json::json;

use super::{
    assert_says,
    scenario::{Scenario, Tables},
};
use crate::hbase::{
    KEY_AND_VALUE, load, numbered_cells, numbered_rows,
    proxy::{Call, Fate, Proxy},
    spec_for,
};

#[test]
fn regions_that_move_and_merge_and_a_busy_server_cost_no_retry_and_no_recut() {
    let tables = Tables::new();
    let mut scenario = Scenario::new(&tables, 1);
    let proxy = Proxy::new(&mut scenario.spec, &tables.hbase);
    scenario.once(|request| request.is("PUT", "/pieces/"), || bulkload_e2e::s3_proxy::Fate::Corrupt);
    let loads = AtomicUsize::new(0);
    scenario.spec["targets"][0]["load"] = json!({"concurrency": 1});
    let fate = |call: &Call<'_>| {
        match call.is_load().then(|| loads.fetch_add(1, SeqCst)) {
            Some(0) => ["r000", "r299"].into_iter().for_each(|row| tables.hbase.move_region(row)),
            Some(1 | 3 | 4) => return Fate::Busy,
            Some(2) => tables.hbase.merge_regions(),
            _ => {}
        }
        Fate::Pass
    };
    proxy.during(fate, || scenario.attempt().unwrap());
    assert!(loads.into_inner() > 5);
}

/// It compacts only when it is told to do so in full.
fn blocking_at(count: usize) -> Table {
    let family = Family::new("f").with("hbase.hstore.blockingStoreFiles", count);
    let table = Table::create(&[family.with("hbase.hstore.compaction.min", 99)], &[]);
    table.allow_compaction();
    table
}

#[test]
fn a_store_near_its_blocking_count_gets_no_file_until_it_has_been_compacted() {
    let table = blocking_at(6);
    for _ in 0..4 {
        table.write(&[Mutation::put("r0000").set("f:v", "old").at(1)]);
        table.flush();
    }
    let mut spec = spec_for(&table, KEY_AND_VALUE);
    let (proxy, looks, compacted) = (Proxy::new(&mut spec, &table), AtomicUsize::new(0), Once::new());
    let fate = |call: &Call<'_>| {
        if call.is("GetStoreFile") && looks.fetch_add(1, SeqCst) == 2 {
            compacted.call_once(|| table.compact());
        }
        if call.is_load() && !compacted.is_completed() { Fate::Refuse } else { Fate::Pass }
    };
    proxy.during(fate, || load(&spec, numbered_rows(10)).run());
    assert_eq!((table.dump(), table.store_files()), (numbered_cells(10), 2));
}

#[test]
fn files_that_alone_would_block_a_store_stop_the_run_with_split_points_that_let_it_resume() {
    let table = blocking_at(4);
    let mut spec = spec_for(&table, KEY_AND_VALUE);
    spec["workers"] = json!({"taskSize": "64Ki"});
    let rows = load(&spec, (0..1000).fold("k,v\n".to_owned(), |csv, row| csv + &format!("r{row:04},{row:0900}\n")));
    let message = rows.error(&["run"]);
    assert_says(&message, &["6 files for the family `f`", "above 4", "no file of this execution has been loaded"]);
    assert_eq!(table.store_files(), 0);

    let points = message.split_once("and retry: ").unwrap().1.lines().next().unwrap();
    points.split(", ").for_each(|point| table.split(point.trim_matches('`')));
    let report = rows.run();
    assert_eq!((&report["stages"][1]["name"], table.scan().len(), table.store_files()), (&json!("load"), 1000, 6));
}
