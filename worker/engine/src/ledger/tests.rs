//! What a ledger keeps, and what it answers.

use bulkload_storage::Location;
use chrono::TimeDelta;

use super::{revisions::revisions, *};

fn hour(number: i64) -> DateTime<Utc> {
    DateTime::UNIX_EPOCH + TimeDelta::hours(number)
}

fn slot(number: i64) -> Entry {
    let time = hour(number);
    Entry {
        key: number.to_string(),
        bulk_load: "hourly".into(),
        slot: Some(time),
        write_time: time,
        is_finished: true,
        span: Some(Span::at(time.timestamp_micros())),
        loads: 1,
        ..Entry::default()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_update_is_lost_to_a_race_and_one_revision_stays() {
    let folder = tempfile::tempdir().unwrap();
    let folder = Location::local(folder.path());
    let updates = (0..16).map(|number| {
        let folder = folder.clone();
        tokio::spawn(async move {
            Ledger::update(&folder, |ledger| ledger.enter(slot(number), hour(0))).await
        })
    });
    futures::future::try_join_all(updates)
        .await
        .unwrap()
        .into_iter()
        .for_each(Result::unwrap);
    assert_eq!(Ledger::latest(&folder).await.unwrap().entries.len(), 16);
    Ledger::update(&folder, |_| {}).await.unwrap();
    assert_eq!(revisions(&folder).await.unwrap().len(), 1);
}

#[test]
fn a_long_history_stays_small_and_keeps_its_one_offs_deletes_and_replaces() {
    let deletes = |latest, count| {
        Some(Deletes {
            latest,
            file: Some(MarkFile { count, checksum: 0 }),
            grace_seconds: 0,
        })
    };
    let mut ledger = Ledger::default();
    ledger.enter(
        Entry {
            bulk_load: "once".into(),
            slot: None,
            rows: Some("r".into()),
            ..slot(0)
        },
        hour(0),
    );
    ledger.enter(
        Entry {
            deletes: deletes(7, 1),
            ..slot(1)
        },
        hour(0),
    );
    ledger.enter(
        Entry {
            replaces: true,
            ..slot(2)
        },
        hour(0),
    );
    (3..1500).for_each(|number| ledger.enter(slot(number), hour(0)));
    assert_eq!(ledger.entries.len(), MAX_ENTRIES);
    assert_eq!(
        ledger.candidates("once", None, "")[0].rows.as_deref(),
        Some("r")
    );
    assert!(ledger.later_replace(hour(1)).is_some() && ledger.later_replace(hour(2)).is_none());
    assert_eq!(
        ledger.entries[1].deletes,
        Some(Deletes {
            latest: 7,
            file: None,
            grace_seconds: 0
        })
    );
    assert_eq!(ledger.entries[1].loads, 1);

    for number in [1500, 1501] {
        ledger.enter(
            Entry {
                deletes: deletes(9, MAX_DELETES - 1),
                ..slot(number)
            },
            hour(0),
        );
    }
    assert!(ledger.files().iter().eq(["deletes/1501"]));
}

#[test]
fn a_new_name_counts_as_loaded_only_until_another_load_follows() {
    let once = |name: &str| Entry {
        key: name.into(),
        bulk_load: name.into(),
        slot: None,
        ..slot(0)
    };
    let candidates = |entries: &[Entry], name| {
        let ledger = Ledger {
            entries: entries.into(),
            ..Ledger::default()
        };
        Vec::from_iter(
            ledger
                .candidates(name, None, "")
                .into_iter()
                .map(|entry| entry.key.clone()),
        )
    };
    assert_eq!(candidates(&[once("a"), slot(1)], "new"), ["a"]);
    assert_eq!(candidates(&[once("a"), once("b")], "new"), ["b"]);
    assert_eq!(candidates(&[once("a"), once("b")], "a"), ["a"]);
    assert!(
        candidates(
            &[
                once("a"),
                Entry {
                    replaces: true,
                    ..slot(1)
                }
            ],
            "new"
        )
        .is_empty()
    );
}

#[test]
fn a_failed_execution_counts_until_its_slot_has_been_loaded() {
    let failed = |number| Entry {
        key: format!("failed {number}"),
        is_finished: false,
        ..slot(number)
    };
    let ledger = Ledger {
        entries: vec![failed(1), failed(2), slot(1), failed(1)],
        ..Ledger::default()
    };
    assert!(
        ledger
            .valid_entries()
            .map(|entry| &entry.key)
            .eq(["failed 2", "1", "failed 1"])
    );
}

#[test]
fn a_table_that_was_made_since_its_last_load_has_no_past() {
    let table = |made| TableIdentity {
        name: "t".into(),
        made: Some(hour(made)),
        ..TableIdentity::default()
    };
    // The server's clock is ahead of ours.
    let ledger = Ledger {
        table: table(6),
        revision: 1,
        seen: hour(5),
        entries: vec![slot(1)],
    };
    for (made, entries) in [(2, 1), (6, 1), (7, 0)] {
        assert_eq!(
            ledger.clone().continued_by(&table(made)).entries.len(),
            entries,
            "made at {made}"
        );
    }
}
