//! The part of a table's ledger that bears on one execution, and whether that execution may load.

use bulkload_base::{
    compute::blocking,
    error::{Error, Reason, Result},
};
use bulkload_connector::sink::TableIdentity;
use bulkload_storage::Location;
use chrono::{DateTime, TimeDelta, Utc};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Entry, Ledger, MarkFile, Span, marks::Mark};
use crate::staging::Staging;

/// A marker must outlast the load that relies on it.
const GRACE_MARGIN: TimeDelta = TimeDelta::hours(1);

/// Of how many executions, the nearest in time, the puts are looked at.
const NEIGHBOURS: usize = 8;

/// Cut fixes it, so that every attempt of a write task gives the same cells.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Past {
    pub table: TableIdentity,
    pub read_at: DateTime<Utc>,
    pub revision: u64,
    /// From each of these write times on, so many earlier loads may have written at the same time.
    pub(super) loads: Vec<(i64, u32)>,
    /// Whether the execution gives the same rows as the last one did.
    pub repeats: bool,
    /// Whether it has write times between two milliseconds.
    pub(super) is_fine: bool,
    /// The deletes and puts that may outrank its rows, in a file of the execution's own.
    pub(super) marks: Option<(String, MarkFile)>,
    /// The executions that those deletes are from.
    known: Vec<String>,
    /// The digests of rows which, if they are its own, need no loading.
    pub loaded_rows: Vec<String>,
    /// The rows of the BulkLoad's last execution that finished.
    #[serde(default)]
    pub previous_rows: Option<u64>,
}

impl Past {
    /// `own` is the execution's entry so far, and `span` holds its write times. The marks go to `path` in `root`.
    pub async fn new(
        staging: &Staging,
        ledger: Ledger,
        own: &Entry,
        span: Span,
        root: &Location,
        path: String,
    ) -> Result<Self> {
        let last = ledger.entries.iter().rposition(|entry| entry.loads > 0);
        let repeated = last.filter(|&last| ledger.entries[last].has_same_rows_as(own));
        let earlier = ledger.entries[..repeated.unwrap_or(ledger.entries.len())].iter();
        let spans = earlier.filter_map(|entry| Some((entry.span?, entry.loads)));
        let loads = count_loads(spans.filter(|(other, _)| other.overlaps(&span)));

        let (folder, mut marks, mut known) =
            (staging.ledger(&ledger.table.name), Vec::new(), Vec::new());
        let is_later = |entry: &Entry| entry.write_time > own.write_time;
        let mut read = async |entry: &Entry, file: MarkFile, path: String| {
            let all = file
                .read(&folder.child(path))
                .await?
                .into_iter()
                .filter(|mark| mark.next >= span.first);
            marks.extend(all.map(|mark| Mark {
                is_of_later_slot: is_later(entry),
                ..mark
            }));
            Ok::<_, Error>(())
        };
        let mut neighbours = Vec::new();
        for entry in ledger.valid_entries() {
            // A row may have been postponed a little past the delete's time.
            let is_relevant = |latest: i64| latest.saturating_add(1_000_000) >= span.first;
            if let Some(file) = entry
                .deletes
                .filter(|all| is_relevant(all.latest))
                .and_then(|all| all.file)
            {
                read(entry, file, entry.deletes_path()).await?;
                known.push(entry.key.clone());
            }
            if let Some((puts, whole)) = entry.puts.zip(entry.span)
                && (puts.has_order || is_later(entry))
                && span.overlaps(&Span {
                    last: puts.latest,
                    ..whole
                })
            {
                neighbours.push((entry, puts.file));
            }
        }
        neighbours.sort_by_key(|(entry, _)| (entry.write_time - own.write_time).abs());
        for (entry, file) in neighbours.into_iter().take(NEIGHBOURS) {
            read(entry, file, entry.puts_path()).await?;
        }
        let location = root.child(&path);
        let file = blocking(move || {
            (!marks.is_empty())
                .then(|| MarkFile::write(marks, &location))
                .transpose()
        });
        let candidates = ledger.candidates(&own.bulk_load, own.slot, &own.origin.request);
        Ok(Self {
            loaded_rows: candidates
                .into_iter()
                .filter_map(|entry| entry.rows.clone())
                .collect(),
            previous_rows: ledger
                .entries
                .iter()
                .rev()
                .filter(|entry| entry.is_finished && entry.bulk_load == own.bulk_load)
                .find_map(|entry| entry.row_count),
            marks: file.await?.map(|file| (path, file)),
            table: ledger.table,
            read_at: Utc::now(),
            revision: ledger.revision,
            loads,
            repeats: repeated.is_some(),
            is_fine: span.is_fine,
            known,
        })
    }

    /// Whether the execution's records can be written as they are.
    pub fn is_empty(&self) -> bool {
        self.loads.is_empty() && self.marks.is_none()
    }

    pub(super) fn loads_at(&self, time: i64) -> u32 {
        self.loads[..self.loads.partition_point(|(from, _)| *from <= time)]
            .last()
            .map_or(0, |(_, loads)| *loads)
    }

    /// Refuses files that were written for this past, if `ledger` shows that they would now make the table wrong.
    /// `earliest_put` is the oldest write time of their values, where that has to be checked.
    pub fn check(
        &self,
        ledger: &Ledger,
        own: &Entry,
        earliest_put: Option<i64>,
        now: DateTime<Utc>,
    ) -> Result<()> {
        let changed = |cause: String| {
            Err(Error::new(
                Reason::TableChanged,
                format!("{cause} after the run began"),
            ))
        };
        if self.revision > 0 && !ledger.table.continues(Some(&self.table), self.read_at) {
            return changed("the table was truncated, or dropped and made again,".into());
        }
        // Its files hold only the difference from what the table was.
        let has_come_between = |entry: &&Entry| {
            entry.key != own.key
                && (entry.revision > self.revision || entry.write_time >= own.write_time)
        };
        if let Some(entry) = ledger
            .entries
            .iter()
            .find(has_come_between)
            .filter(|_| own.is_forward())
        {
            return changed(format!("{entry} loaded the table"));
        }
        for entry in ledger.valid_entries().filter(|entry| entry.key != own.key) {
            if own.replaces && entry.replaces && entry.write_time > own.write_time {
                if entry.is_finished {
                    return changed(format!("{entry} replaced the table"));
                }
                let cause =
                    format!("{entry} has begun to replace the table, and must finish first");
                return Err(Error::new(Reason::TableChanged, cause));
            }
            let is_new = entry.revision > self.revision;
            if is_new
                && own.replaces
                && entry
                    .span
                    .is_some_and(|span| span.first < own.write_time.timestamp_micros())
            {
                return changed(format!("{entry} loaded older rows"));
            }
            // Slots that share a fixed `writeTime` list no puts, and have no order to keep.
            let is_same_log = entry.bulk_load == own.bulk_load
                && (entry.puts.is_some() || entry.deletes.is_some());
            if is_new && entry.overlaps(own) && is_same_log && entry.slot != own.slot {
                return changed(format!("{entry} loaded changes with the same write times"));
            }
            let Some((deletes, earliest)) = entry.deletes.zip(earliest_put) else {
                continue;
            };
            let earliest_time = DateTime::from_timestamp_micros(earliest).unwrap_or_default();
            let grace = TimeDelta::seconds(deletes.grace_seconds.min(ledger.table.grace_seconds));
            let since = if ledger.table.is_grace_from_load {
                entry.started
            } else {
                entry.started.min(earliest_time)
            };
            let has_markers = now + GRACE_MARGIN - since < grace;
            let is_known = self.known.contains(&entry.key) || entry.has_same_rows_as(own);
            match deletes.file {
                _ if earliest > deletes.latest || has_markers || is_known => {}
                // Two BulkLoads that run side by side at one write time have no order.
                Some(_) if earliest == deletes.latest => {}
                Some(_) => return changed(format!("{entry} loaded later deletes")),
                None => return Err(older_than_deletes(entry, earliest_time, deletes.latest)),
            }
        }
        Ok(())
    }
}

fn older_than_deletes(entry: &Entry, earliest: DateTime<Utc>, latest: i64) -> Error {
    let latest = DateTime::from_timestamp_micros(latest).unwrap_or_default();
    let deleted = if entry.replaces {
        "replaced the table"
    } else {
        "deleted more rows, columns or elements of collections than the ledger can list"
    };
    let message = format!(
        "this run writes as early as {earliest:?}, and {entry} {deleted}, as of {latest:?}. The store may have dropped \
         those markers, so deleted rows could come back. Leave the older rows out with a WHERE, or give them a later \
         `writeTime` or `_timestamp`. If none of them was deleted, set `load.allowOlderThanDeletes` and retry"
    );
    Error::new(Reason::OlderThanDeletes, message)
}

/// How many of the spans hold each time, as steps.
fn count_loads(spans: impl Iterator<Item = (Span, u32)>) -> Vec<(i64, u32)> {
    let edges = spans
        .flat_map(|(span, loads)| [(span.first, loads as i32), (span.last + 1, -(loads as i32))]);
    let step = |count: &mut u32, (time, change)| {
        *count = count.saturating_add_signed(change);
        Some((time, *count))
    };
    edges.sorted().scan(0, step).collect()
}

#[cfg(test)]
mod tests {
    use super::{super::Deletes, *};

    fn day(number: i64) -> DateTime<Utc> {
        DateTime::UNIX_EPOCH + TimeDelta::days(number)
    }

    fn entry(number: i64) -> Entry {
        let (time, key) = (day(number), number.to_string());
        let span = Some(Span::at(time.timestamp_micros()));
        Entry {
            key,
            started: time,
            write_time: time,
            span,
            revision: 2,
            is_finished: true,
            ..Entry::default()
        }
    }

    #[test]
    fn loads_are_counted_where_they_overlap() {
        let span = |first, last| Span {
            first,
            last,
            is_fine: false,
        };
        let past = Past {
            loads: count_loads([(span(0, 5), 1), (span(5, 9), 2)].into_iter()),
            ..Past::default()
        };
        assert_eq!(
            [-1, 0, 5, 6, 9, 10].map(|time| past.loads_at(time)),
            [0, 1, 3, 2, 2, 0]
        );
    }

    #[test]
    fn files_are_refused_only_where_they_could_make_the_table_wrong() {
        use Reason::{OlderThanDeletes, TableChanged};
        let deleting = |number, is_listed: bool, grace_days: i64| {
            let file = is_listed.then_some(MarkFile {
                count: 1,
                checksum: 0,
            });
            let (latest, grace_seconds) = (day(number).timestamp_micros(), grace_days * 86_400);
            Entry {
                deletes: Some(Deletes {
                    latest,
                    file,
                    grace_seconds,
                }),
                ..entry(number)
            }
        };
        let replacing = |number| Entry {
            replaces: true,
            ..entry(number)
        };
        let late = Entry {
            key: "late".into(),
            ..entry(5)
        };
        for (case, other, own, refusal) in [
            ("no deletes", entry(6), entry(5), None),
            ("older deletes", deleting(4, false, 0), entry(5), None),
            (
                "later deletes that are not listed",
                deleting(6, false, 0),
                entry(5),
                Some(OlderThanDeletes),
            ),
            (
                "whose markers are kept",
                deleting(6, false, 10),
                entry(5),
                None,
            ),
            (
                "or were",
                deleting(6, false, 2),
                entry(5),
                Some(OlderThanDeletes),
            ),
            (
                "listed deletes that came since",
                deleting(6, true, 0),
                entry(5),
                Some(TableChanged),
            ),
            (
                "listed deletes that were applied",
                deleting(7, true, 0),
                entry(5),
                None,
            ),
            (
                "a later replace",
                replacing(6),
                replacing(5),
                Some(TableChanged),
            ),
            (
                "one that has only begun",
                Entry {
                    is_finished: false,
                    ..replacing(6)
                },
                replacing(5),
                Some(TableChanged),
            ),
            (
                "another slot with the same times",
                Entry {
                    slot: Some(day(1)),
                    ..deleting(5, true, 0)
                },
                late.clone(),
                Some(TableChanged),
            ),
            (
                "that was known",
                Entry {
                    slot: Some(day(1)),
                    revision: 1,
                    ..deleting(5, true, 0)
                },
                late.clone(),
                None,
            ),
            (
                "older rows that a replace has not seen",
                entry(4),
                replacing(5),
                Some(TableChanged),
            ),
            (
                "older rows that it has",
                Entry {
                    revision: 1,
                    ..entry(4)
                },
                replacing(5),
                None,
            ),
            ("later rows", entry(6), replacing(5), None),
        ] {
            let table = TableIdentity {
                grace_seconds: i32::MAX.into(),
                ..TableIdentity::default()
            };
            let ledger = Ledger {
                table,
                revision: 2,
                seen: day(8),
                entries: vec![other],
            };
            let past = Past {
                revision: 1,
                known: vec!["7".into()],
                ..Past::default()
            };
            let checked = past.check(
                &ledger,
                &own,
                Some(own.write_time.timestamp_micros()),
                day(8),
            );
            assert_eq!(checked.err().map(|error| error.reason), refusal, "{case}");
        }
    }
}
