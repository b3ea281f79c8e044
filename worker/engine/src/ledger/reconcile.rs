//! Fits an execution's sorted records to the table's past, and notes what the ledger must learn of them.
//!
//! - What an earlier load's delete hides is left out, since a compaction may have dropped its marker.
//! - Of two changes with one write time, the higher `_order` wins, then the later slot, then the later load. Where the
//!   store would decide otherwise, a winner is *postponed*, or written a few ticks later, and a loser one tick earlier.

use std::collections::BTreeMap;

use bulkload_base::error::Result;
use bulkload_connector::{
    record::{OwnedRecord, Record, Records},
    sink::{Change, Timeline, Times, Traits},
};
use bulkload_storage::Location;
use serde::{Deserialize, Serialize};

use super::{
    MAX_DELETES, MAX_PUTS, MarkFile, Past,
    marks::{Mark, Subject, keep_earliest},
};

const MICROS_PER_MILLI: i64 = 1000;
const MICROS_PER_SECOND: i64 = 1_000_000;

/// Write times, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Span {
    pub first: i64,
    pub last: i64,
    /// Whether any lies between two milliseconds. A postponed change could then pass the next one.
    pub is_fine: bool,
}

impl Span {
    pub const ALL: Self = Self {
        first: i64::MIN,
        last: i64::MAX,
        is_fine: false,
    };

    pub fn at(time: i64) -> Self {
        Self {
            first: time,
            last: time,
            is_fine: time % MICROS_PER_MILLI != 0,
        }
    }

    pub fn union(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one.into_iter().chain(other).reduce(|one, other| Self {
            first: one.first.min(other.first),
            last: one.last.max(other.last),
            is_fine: one.is_fine || other.is_fine,
        })
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

/// What a write task's files do to the table, or all of a table's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Changes {
    pub span: Option<Span>,
    pub earliest_put: Option<i64>,
    pub latest_delete: Option<i64>,
    /// Below the execution's folder.
    pub delete_files: Vec<(String, MarkFile)>,
    /// Whether some deletes are in none of those.
    pub has_unlisted_deletes: bool,
    /// The earliest puts of each task, below the execution's folder.
    pub put_files: Vec<(String, MarkFile)>,
    /// Cells that were left out, because an earlier load's delete hides them.
    pub superseded: u64,
}

impl Changes {
    /// Of values that all have one write time.
    pub fn at(time: i64) -> Self {
        Self {
            span: Some(Span::at(time)),
            earliest_put: Some(time),
            ..Self::default()
        }
    }

    pub fn add(&mut self, other: Self) {
        self.span = Span::union(self.span, other.span);
        self.earliest_put = self
            .earliest_put
            .into_iter()
            .chain(other.earliest_put)
            .min();
        self.latest_delete = self.latest_delete.max(other.latest_delete);
        self.superseded += other.superseded;
        self.put_files.extend(other.put_files);
        self.delete_files.extend(other.delete_files);
        let listed: u64 = self.delete_files.iter().map(|(_, file)| file.count).sum();
        self.has_unlisted_deletes |= other.has_unlisted_deletes || listed > MAX_DELETES;
        if self.has_unlisted_deletes {
            self.delete_files.clear();
        }
    }
}

/// One write task's walk.
pub struct Reconciler<'a> {
    timeline: Box<dyn Timeline + 'a>,
    traits: Traits,
    past: &'a Past,
    /// By digest.
    earlier: Vec<Mark>,
    /// None of them bears on a change from this time on.
    earlier_end: i64,
    deletes: Vec<Mark>,
    most_deletes: usize,
    puts: Vec<Mark>,
    most_puts: usize,
    /// No put from this time on is among the earliest.
    puts_end: i64,
    /// The row that `postponed` is about.
    row: Vec<u8>,
    /// By write time: the place after which the row's changes are postponed, and to when.
    postponed: BTreeMap<i64, (u128, i64)>,
    held: OwnedRecord,
    changes: Changes,
    /// The rows of the SELECT that were left out.
    pub dropped: u64,
}

impl<'a> Reconciler<'a> {
    /// `tasks` share the limits on marks. Blocks.
    pub fn new(
        timeline: Box<dyn Timeline + 'a>,
        past: &'a Past,
        root: &Location,
        tasks: usize,
    ) -> Result<Self> {
        let read = |(path, file): &(String, MarkFile)| root.block_on(file.read(&root.child(path)));
        let earlier = past
            .marks
            .as_ref()
            .map(read)
            .transpose()?
            .unwrap_or_default();
        Ok(Self {
            past,
            earlier_end: earlier
                .iter()
                .map(|delete| delete.next)
                .max()
                .unwrap_or(i64::MIN),
            earlier,
            deletes: Vec::new(),
            // Deletes may crowd in a few tasks, so each gets more than its share.
            most_deletes: (MAX_DELETES as usize * 8 / tasks).min(MAX_DELETES as usize),
            puts: Vec::new(),
            most_puts: (MAX_PUTS * 8 / tasks).min(MAX_PUTS),
            puts_end: if timeline.traits().times == Times::Row {
                i64::MAX
            } else {
                i64::MIN
            },
            traits: timeline.traits(),
            timeline,
            row: Vec::new(),
            postponed: BTreeMap::new(),
            held: OwnedRecord::default(),
            changes: Changes::default(),
            dropped: 0,
        })
    }

    pub fn over<'b>(&'b mut self, records: Box<dyn Records + 'b>) -> impl Records {
        Reconciled {
            reconciler: self,
            records,
        }
    }

    /// Writes the task's marks to files in `root` whose paths start with `stem`. Blocks.
    pub fn finish(mut self, root: &Location, stem: &str) -> Result<Changes> {
        keep_earliest(&mut self.puts, self.most_puts);
        let Changes {
            delete_files,
            put_files,
            ..
        } = &mut self.changes;
        for (marks, kind, files) in [
            (self.deletes, "deletes", delete_files),
            (self.puts, "puts", put_files),
        ] {
            if !marks.is_empty() {
                let path = format!("{stem}.{kind}");
                files.push((path.clone(), MarkFile::write(marks, &root.child(path))?));
            }
        }
        Ok(self.changes)
    }

    /// Says whether the record is to be written, and leaves in `held` what is left of it.
    fn take(&mut self, record: &Record<'_>) -> Result<bool> {
        let change = self.timeline.change(record)?;
        let (time, row, store) = (change.time, &record.key[..change.row], self.traits);
        let loads = self.past.loads_at(time);
        // Among finer times, a whole millisecond is chance, and a whole second is a clock that counts no finer.
        let step = if self.past.is_fine {
            MICROS_PER_SECOND
        } else {
            MICROS_PER_MILLI
        };
        let has_room = store.times != Times::Cell && time % step == 0;
        let lead = if has_room && !store.later_wins {
            i64::from(loads).min(MICROS_PER_MILLI - 1)
        } else {
            0
        };
        let (mut written, mut hidden) = (time + lead, Vec::new());
        if time < self.earlier_end {
            match self.after_deletes(record, &change, &mut hidden)? {
                Some(earliest) => written = written.max(earliest),
                None => return Ok(false),
            }
        }
        if let Some(&(after, earliest)) = self.postponed.get(&time)
            && self.row == row
            && record.place() > after
        {
            written = written.max(earliest);
        }
        let is_outranked = |put: Mark| put.outranks(time, record.order);
        if (store.tick..self.earlier_end).contains(&time)
            && self.find(Subject::Put(row, time)).is_some_and(is_outranked)
        {
            written = time - store.tick;
        }

        self.held.set(record);
        if written != time || !hidden.is_empty() {
            self.held.value.clear();
            if !self
                .timeline
                .amend(record, written, &hidden, &mut self.held.value)?
            {
                return Ok(false);
            }
        }
        self.changes.span = Span::union(self.changes.span, Some(Span::at(time)));
        let (rank, next) = ((time, record.order), written.max(time) + store.tick);
        if change.deletes {
            self.note_delete(Mark::new(Subject::Row(row), rank, next));
            // The merger would step the marker back for a put that follows, and so spare an earlier load's cells.
            if store.later_wins && loads > 0 {
                self.postpone(row, time, (record.place(), next));
            }
            return Ok(true);
        }
        self.changes.earliest_put = Some(
            self.changes
                .earliest_put
                .map_or(time, |earliest| earliest.min(time)),
        );
        if time < self.puts_end {
            self.note_put(row, &change, rank);
        }
        if written > time + lead {
            self.note_delete(Mark::new(
                Subject::Postponed(row, time),
                rank,
                if store.later_wins { written } else { next },
            ));
            self.postpone(row, time, (record.place(), written));
        }
        if change.may_clear && self.changes.has_unlisted_deletes {
            self.changes.latest_delete = self.changes.latest_delete.max(Some(time));
        } else if change.may_clear {
            let mut cleared = Vec::new();
            self.timeline.columns(record, &mut |column, clears| {
                cleared.extend(clears.then(|| column.to_vec()))
            })?;
            cleared.iter().for_each(|column| {
                self.note_delete(Mark::new(Subject::Column(row, column), rank, next))
            });
        }
        Ok(true)
    }

    /// The earliest write time at which the change follows the earlier loads' deletes, or `None` if one of them hides
    /// it. The columns that one hides go into `hidden`.
    fn after_deletes(
        &mut self,
        record: &Record<'_>,
        change: &Change,
        hidden: &mut Vec<Vec<u8>>,
    ) -> Result<Option<i64>> {
        let (time, row) = (change.time, &record.key[..change.row]);
        let find = |subject: Subject<'_>| self.find(subject);
        let partition = (change.partition < change.row).then(|| &row[..change.partition]);
        let mut is_hidden = false;
        let mut earliest = find(Subject::Postponed(row, time)).map_or(time, |it| it.next);
        for delete in partition
            .into_iter()
            .chain([row])
            .filter_map(|key| find(Subject::Row(key)))
        {
            is_hidden |= delete.outranks(time, record.order);
            earliest = earliest.max(if change.deletes { time } else { delete.next });
        }
        let mut cells = 0;
        self.timeline
            .columns(
                record,
                &mut |column, clears| match find(Subject::Column(row, column)) {
                    _ if is_hidden => cells += 1,
                    Some(delete) if delete.outranks(time, record.order) => {
                        hidden.push(column.to_vec())
                    }
                    Some(delete) if !clears => earliest = earliest.max(delete.next),
                    _ => {}
                },
            )?;
        self.changes.superseded += cells + hidden.len() as u64;
        self.dropped += u64::from(is_hidden && change.is_counted);
        Ok((!is_hidden).then_some(earliest))
    }

    fn find(&self, subject: Subject<'_>) -> Option<Mark> {
        self.earlier
            .binary_search_by_key(&subject.digest(), |mark| mark.digest)
            .ok()
            .map(|at| self.earlier[at])
    }

    fn note_put(&mut self, row: &[u8], change: &Change, rank: (i64, u64)) {
        // The partition's mark is for a delete of all of it.
        for key in [row]
            .into_iter()
            .chain((change.partition < change.row).then(|| &row[..change.partition]))
        {
            self.puts.push(Mark::new(
                Subject::Put(key, change.time),
                rank,
                change.time + 1,
            ));
        }
        if self.puts.len() >= 2 * self.most_puts {
            keep_earliest(&mut self.puts, self.most_puts);
            self.puts_end = self
                .puts
                .iter()
                .map(|put| put.time)
                .max()
                .unwrap_or(i64::MIN);
        }
    }

    fn postpone(&mut self, row: &[u8], time: i64, (after, to): (u128, i64)) {
        if self.row != row {
            row.clone_into(&mut self.row);
            self.postponed.clear();
        }
        let known = self.postponed.entry(time).or_insert((after, to));
        if to > known.1 {
            *known = (after, to);
        }
    }

    fn note_delete(&mut self, delete: Mark) {
        self.changes.latest_delete = self.changes.latest_delete.max(Some(delete.time));
        if self.deletes.len() == self.most_deletes {
            (self.deletes, self.changes.has_unlisted_deletes) = (Vec::new(), true);
        }
        if !self.changes.has_unlisted_deletes {
            self.deletes.push(delete);
        }
    }
}

struct Reconciled<'a, 'b> {
    reconciler: &'b mut Reconciler<'a>,
    records: Box<dyn Records + 'b>,
}

impl Records for Reconciled<'_, '_> {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        while let Some(record) = self.records.next()? {
            if self.reconciler.take(&record)? {
                return Ok(Some(self.reconciler.held.get()));
            }
        }
        Ok(None)
    }
}
