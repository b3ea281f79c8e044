use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray, TimestampMillisecondArray};
use bulkload_connector::{
    record::RecordBuffer,
    sink::{Layout, PlannedTable},
};
use bulkload_hfile::{Kind, ZstdFraming};
use bulkload_storage::Location;
use chrono::DateTime;
use serde_json::{Value, json};

use super::*;
use crate::{definition::Definition, sink::read::read_cells};

const WRITE_TIME: i64 = 100;

/// Loads the columns `f:a` and `f:b`, and shows the file's cells. With more than one version the family is wide.
///
/// Each write is `ROW TIME A B`, `ROW TIME del` or `ROW sweep`, where `-` is NULL.
fn merged(mut spec: Value, versions: u32, writes: &[&str]) -> Result<String> {
    let writes = writes
        .iter()
        .map(|write| write.split(' ').collect::<Vec<_>>());
    let (sweeps, writes): (Vec<_>, Vec<_>) = writes.partition(|words| words[1] == "sweep");
    let words = |at: usize| {
        writes
            .iter()
            .map(move |words| words.get(at).copied().filter(|word| *word != "-"))
    };
    let text = |at| Arc::new(StringArray::from_iter(words(at))) as ArrayRef;
    let times = TimestampMillisecondArray::from_iter(
        words(1).map(|time| time.map(|time| time.parse::<i64>().unwrap())),
    );
    let deletes = BooleanArray::from_iter(words(2).map(|word| Some(word == Some("del"))));
    let rows = RecordBatch::try_from_iter([
        ("rowkey", text(0)),
        ("_timestamp", Arc::new(times) as _),
        ("_delete", Arc::new(deletes) as _),
        ("f:a", text(2)),
        ("f:b", text(3)),
    ])
    .unwrap();

    (spec["name"], spec["families"]) = ("t".into(), json!({"f": {"versions": versions}}));
    let (spec, now) = (
        serde_json::from_value(spec).unwrap(),
        DateTime::from_timestamp_millis(WRITE_TIME).unwrap(),
    );
    let definition = json!(Definition::from_spec(&spec, ZstdFraming::HBase)?);
    let table = PlannedTable {
        spec,
        definition,
        write_time: now,
        started: now,
        time_zone: "UTC".into(),
        reads_live: false,
        is_repair: false,
    };
    let layout = HBaseLayout::new(&table, &rows.schema())?;
    assert_eq!(layout.columns.has_wide_family(), versions > 1);

    let mut buffer = RecordBuffer::default();
    sweeps.iter().for_each(|words| {
        buffer.push(&record::lowest_route(words[0].as_bytes()), 0, record::SWEEP)
    });
    layout.encode(&rows, &Vec::from_iter(1..=writes.len() as u64), &mut buffer)?;
    let mut records = Vec::from_iter(buffer.iter());
    records.sort_by_key(|record| (record.key, record.ordinal));

    let (runtime, folder) = (tokio::runtime::Runtime::new()?, tempfile::tempdir()?);
    let root = runtime.block_on(async { Location::local(folder.path()) });
    let output = Output {
        root: &root,
        folder: "t",
        number: 1,
        samples: 0,
        is_base: false,
    };
    let written = write(&layout, &mut records.into_iter(), &output)?;
    assert_eq!(written.rows + written.merged, writes.len() as u64);
    let mut cells = Vec::new();
    read_cells(
        &root.child(&written.files[0].path),
        written.files[0].bytes,
        |cell| {
            let [row, qualifier, value] = [cell.row, cell.qualifier, cell.value].map(Escaped);
            cells.push(match cell.kind {
                Kind::Put => format!("{row}.{qualifier}@{}={value}", cell.timestamp),
                Kind::DeleteColumn => format!("{row}.{qualifier}@{} deleted", cell.timestamp),
                Kind::DeleteFamily => format!("{row}@{} deleted", cell.timestamp),
                other => panic!("a load writes no {other:?}"),
            });
            Ok(())
        },
    )?;
    Ok(cells.join(", "))
}

#[track_caller]
fn assert_cells(spec: Value, versions: &[u32], cases: &[(&[&str], &str)]) {
    for &versions in versions {
        for (writes, cells) in cases {
            assert_eq!(
                merged(spec.clone(), versions, writes).unwrap(),
                *cells,
                "{writes:?}, {versions} versions"
            );
        }
    }
}

#[test]
fn the_highest_timestamp_wins_and_source_order_breaks_ties() {
    let ties: [(&[_], _); 2] = [
        (&["r 5 z z", "r 5 x -"], "r.a@5=x, r.b@5=z"),
        (&["s 5 x -", "r 5 y -"], "r.a@5=y, s.a@5=x"),
    ];
    assert_cells(json!({}), &[1, 2], &ties);
    let times: [(&[_], _); 3] = [
        (&["r 7 x -", "r 5 y y"], "r.a@7=x, r.b@5=y"),
        (&["r 5 y y", "r 7 x -"], "r.a@7=x, r.b@5=y"),
        (&["r - x -", "r 99 y -"], "r.a@100=x"),
    ];
    assert_cells(json!({}), &[1], &times);
}

#[test]
fn a_row_delete_hides_what_came_before_it_and_never_what_follows() {
    let cases: [(&[_], _); 7] = [
        (&["r 5 del"], "r@5 deleted"),
        (&["r 5 x x", "r 5 del"], "r@5 deleted"),
        (&["r 5 x x", "r 5 del", "r 5 y -"], "r@4 deleted, r.a@5=y"),
        (&["r 5 del", "r 5 y -", "r 5 del"], "r@5 deleted"),
        (&["r 7 x -", "r 5 del", "r 3 - y"], "r@5 deleted, r.a@7=x"),
        (&["r 5 del", "r 3 del", "s 1 x -"], "r@5 deleted, s.a@1=x"),
        (&["r 0 del", "r 0 x -"], "r.a@0=x"),
    ];
    assert_cells(json!({}), &[1, 2], &cases);
}

#[test]
fn a_null_deletes_its_column_if_the_spec_says_so() {
    let cases: [(&[_], _); 6] = [
        (&["r 5 x -"], "r.a@5=x, r.b@5 deleted"),
        (&["r 5 x x", "r 5 - y"], "r.a@5 deleted, r.b@5=y"),
        (&["r 5 - x", "r 5 y y"], "r.a@5=y, r.a@4 deleted, r.b@5=y"),
        (
            &["r 7 x -", "r 5 - y"],
            "r.a@7=x, r.a@5 deleted, r.b@7 deleted",
        ),
        (
            &["r 5 del", "r 5 x -"],
            "r@4 deleted, r.a@5=x, r.b@5 deleted",
        ),
        (&["r 5 x -", "r 5 del"], "r@5 deleted"),
    ];
    assert_cells(json!({"nulls": "delete"}), &[1, 2], &cases);
}

#[test]
fn a_wide_family_keeps_its_newest_versions_down_to_a_delete() {
    let cases: [(&[_], _); 2] = [
        (
            &["r 1 x x", "r 3 z -", "r 2 y -", "r 2 w -"],
            "r.a@3=z, r.a@2=w, r.b@1=x",
        ),
        (&["r 1 x -", "r 3 z -", "r 2 del"], "r@2 deleted, r.a@3=z"),
    ];
    assert_cells(json!({}), &[2], &cases);
    let cells = "r.a@3=z, r.a@2 deleted, r.b@3=z, r.b@2=y, r.b@1=x";
    assert_cells(
        json!({"nulls": "delete"}),
        &[3],
        &[(&["r 1 x x", "r 2 - y", "r 3 z z"], cells)],
    );
}

#[test]
fn a_sweep_deletes_up_to_the_tick_before_the_write_time() {
    let cases: [(&[_], _); 4] = [
        (&["r sweep", "s - x -"], "r@99 deleted, s.a@100=x"),
        (&["r sweep", "r - x -"], "r@99 deleted, r.a@100=x"),
        (
            &["r sweep", "r - x x", "r - y -"],
            "r@99 deleted, r.a@100=y, r.b@100=x",
        ),
        (&["r sweep", "r - del"], "r@100 deleted"),
    ];
    assert_cells(json!({"mode": "replace"}), &[1, 2], &cases);
}

#[test]
fn a_repeated_row_can_be_refused_and_in_a_wide_family_a_repeated_cell() {
    let cases: [(_, &[_], _); 9] = [
        (1, &["r 5 x x", "s 5 x x"], false),
        (1, &["r sweep", "r - x x"], false),
        (1, &["r 5 x -", "r 6 - y"], true),
        (1, &["r 5 x -", "r 6 del"], true),
        (2, &["r 5 x -", "r 5 - y"], false),
        (2, &["r 5 x -", "r 6 y -"], false),
        (2, &["r 5 x -", "r 5 y -"], true),
        (2, &["r 5 x -", "r 6 y -", "r 7 z -"], true),
        (2, &["r 5 x -", "r 6 del"], true),
    ];
    let refusal = format!(
        "the row key {} is written twice, and `onDuplicate` is `fail`",
        private("r")
    );
    for (versions, writes, is_refused) in cases {
        let error = merged(json!({"onDuplicate": "fail"}), versions, writes)
            .err()
            .map(|error| error.message);
        assert_eq!(
            error.as_ref(),
            is_refused.then_some(&refusal),
            "{writes:?}, {versions} versions"
        );
    }
}
