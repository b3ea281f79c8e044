//! One write task's walk along its records and the baseline's states.

use bulkload_base::error::{Error, Reason, Result};
use bulkload_connector::{
    record::{Record, Records},
    sink::{Detail, LiveRows, Resolver, RowState, Written},
};
use bulkload_shuffle::{Blocks, Merge};
use bulkload_values::private;

use super::{Comparison, Difference, SHOWN_DIFFERENCES, Sends, Tally, spool::Spool};
use crate::version::StateKeeper;

/// How much is gathered before the layout gets it.
const BATCH_BYTES: usize = 64 << 10;

pub fn live_states(mut rows: LiveRows) -> Blocks {
    let batches = std::iter::from_fn(move || rows.receive().transpose());
    let batches = batches.filter(|batch| !batch.as_ref().is_ok_and(|batch| batch.count == 0));
    Blocks::new(batches.map(|batch| Ok(batch?.bytes.into())))
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Added,
    Changed,
    Deleted,
    Unchanged,
    /// The SELECT lacks it, and it stays.
    Spared,
}

pub struct Walk<'a> {
    comparison: Comparison,
    /// Whether the baseline's rows may expire without its saying so.
    may_expire: bool,
    resolver: Box<dyn Resolver + 'a>,
    baseline: Merge,
    /// The route at which the task ends.
    end: Option<&'a [u8]>,
    /// The baseline's next row, if it exists.
    old: RowState,
    /// The run's row that is being read, if it has a key, and its records.
    new: RowState,
    records: Spool,
    partition: Partition,
    out: Spool,
    sweep: Vec<u8>,
    pub keeper: Option<StateKeeper<'a>>,
    pub tally: Tally,
    pub differences: Vec<Difference>,
}

#[derive(Default)]
struct Partition {
    key: Vec<u8>,
    /// Whether all that it held is deleted, so that each of its rows must be sent.
    is_swept: bool,
    /// Whether the run's own records delete it.
    is_deleted: bool,
    /// That of its shared columns, which count as a row only while it has no other.
    shared: Option<Fate>,
    has_rows: bool,
}

impl<'a> Walk<'a> {
    pub fn new(
        (comparison, may_expire): (Comparison, bool),
        resolver: Box<dyn Resolver + 'a>,
        baseline: Blocks,
        (start, end): (&[u8], Option<&'a [u8]>),
    ) -> Result<Self> {
        let mut walk = Self {
            comparison,
            may_expire,
            resolver,
            baseline: Merge::new(vec![baseline], start, 0)?,
            end,
            old: RowState::new(comparison.detail),
            new: RowState::new(comparison.detail),
            records: Spool::default(),
            partition: Partition::default(),
            out: Spool::default(),
            sweep: Vec::new(),
            keeper: None,
            tally: Tally::default(),
            differences: Vec::new(),
        };
        walk.advance().map(|()| walk)
    }

    /// What is to be written of the next key range, which ends before the route `end`.
    pub fn over<'b>(
        &'b mut self,
        records: Box<dyn Records + 'b>,
        end: Option<&'b [u8]>,
    ) -> impl Records {
        Sent {
            walk: self,
            records: Some(records),
            end,
            block: Vec::new(),
            at: 0,
        }
    }

    /// At the start, that is: whether the task's key range has had no rows.
    pub fn has_no_baseline(&self) -> bool {
        self.old.key.is_empty()
    }

    /// The books of all the run's records, sent or not.
    pub fn finish(self) -> Result<Written> {
        self.resolver.finish()
    }

    #[inline]
    fn advance(&mut self) -> Result<()> {
        match self.baseline.next_below(self.end)? {
            Some(record) => self.old.set(&record),
            None => self.old.start(&[]),
        }
        Ok(())
    }

    #[inline]
    fn take(&mut self, record: &Record<'_>) -> Result<()> {
        let row = &record.key[..self.resolver.lengths(record.key).1];
        if row != self.new.key {
            self.end_row()?;
            self.new.start(row);
        }
        self.resolver.push(record)?;
        if self.comparison.sends == Sends::Nothing {
            Ok(())
        } else {
            self.records.push(record)
        }
    }

    fn end_row(&mut self) -> Result<()> {
        if self.new.key.is_empty() {
            return Ok(());
        }
        self.resolver.resolve(&mut self.new)?;
        while self.old.exists && self.old.key < self.new.key {
            self.settle(true, false)?;
        }
        self.settle(self.old.key == self.new.key, true)?;
        match &mut self.keeper {
            Some(keeper) if self.new.exists => keeper.add(&mut self.new),
            _ => Ok(()),
        }
    }

    fn end_range(&mut self, end: Option<&[u8]>) -> Result<()> {
        self.end_row()?;
        self.new.start(&[]);
        while self.old.exists && end.is_none_or(|end| *self.old.key < *end) {
            self.settle(true, false)?;
        }
        self.end_partition();
        Ok(())
    }

    /// Deals with the next key, which the baseline has, or the run's records, or both.
    #[inline]
    fn settle(&mut self, is_old: bool, is_new: bool) -> Result<()> {
        let state = if is_new { &self.new } else { &self.old };
        let is_shared = state.is_shared;
        if self.partition.key.is_empty() || !state.key.starts_with(&self.partition.key) {
            self.start_partition(is_new)?;
        }
        if is_shared && is_new && self.new.deletes {
            (self.partition.is_swept, self.partition.is_deleted) = (true, true);
        }
        let fate = self.fate(is_old, is_new);
        let is_stale = is_old && fate != Some(Fate::Unchanged);
        // A table with other columns or rows is only mended, and keeps its TTLs.
        let expires = !self.comparison.is_partial
            && (self.new.expires || (is_old && (self.old.expires || self.may_expire)));
        // In HBase the old cells would show again once the new ones have expired.
        let would_return = is_old && expires && self.new.expires;
        if (is_stale || would_return) && !self.partition.is_swept {
            // No tombstone deletes just the shared columns, whichever they are.
            self.send_sweep(is_shared)?;
        }
        if is_old && self.old.has_other_columns && (is_stale || self.partition.is_swept) {
            self.refuse_to_sweep()?;
        }

        let is_due =
            matches!(fate, Some(Fate::Added | Fate::Changed)) || expires || self.partition.is_swept;
        match is_due || self.comparison.sends == Sends::Everything {
            true if is_new => self.out.append(&mut self.records)?,
            false if is_new => self.records.clear(),
            _ => {}
        }

        self.tally.outrun += u64::from(is_stale && self.old.is_newer);
        self.tally.newer += u64::from(is_old && self.old.is_newer);
        if let Some(fate) = fate {
            self.note(fate, is_shared);
        }
        if is_old { self.advance() } else { Ok(()) }
    }

    #[inline]
    fn fate(&self, is_old: bool, is_new: bool) -> Option<Fate> {
        let is_named = self.partition.is_deleted || (is_new && self.new.deletes);
        match (is_old, is_new && self.new.exists) {
            (false, exists) => exists.then_some(Fate::Added),
            (true, true) if self.old.digest == self.new.digest => Some(Fate::Unchanged),
            (true, true) => Some(Fate::Changed),
            _ if self.old.is_newer || (self.comparison.keeps_others && !is_named) => {
                Some(Fate::Spared)
            }
            _ => Some(Fate::Deleted),
        }
    }

    #[inline]
    fn start_partition(&mut self, is_new: bool) -> Result<()> {
        self.end_partition();
        let key = if is_new { &self.new.key } else { &self.old.key };
        key[..self.resolver.lengths(key).0].clone_into(&mut self.partition.key);
        let [is_old, is_new] =
            [&self.old, &self.new].map(|state| state.key.starts_with(&self.partition.key));
        if is_old && (!is_new || self.comparison.sends == Sends::Everything) {
            self.send_sweep(true)
        } else {
            Ok(())
        }
    }

    #[inline]
    fn end_partition(&mut self) {
        let Partition {
            key,
            is_swept,
            is_deleted,
            shared,
            has_rows,
        } = &mut self.partition;
        let alone = shared.take().filter(|_| !*has_rows);
        key.clear();
        (*is_swept, *is_deleted, *has_rows) = (false, false, false);
        alone.into_iter().for_each(|fate| self.count(fate));
    }

    /// Of the partition, or of the baseline's row.
    fn send_sweep(&mut self, is_whole: bool) -> Result<()> {
        self.partition.is_swept |= is_whole;
        if self.comparison.sends == Sends::Nothing {
            return Ok(());
        }
        let (key, handle) = if is_whole {
            (&self.partition.key, &[][..])
        } else {
            (&self.old.key, &*self.old.handle)
        };
        self.sweep.clear();
        self.resolver.sweep(handle, &mut self.sweep);
        self.out.push(&Record {
            key,
            value: &self.sweep,
            ..Record::default()
        })
    }

    fn refuse_to_sweep(&self) -> Result<()> {
        if self.comparison.sends == Sends::Nothing {
            return Ok(());
        }
        let cause = format!(
            "a repair would delete the row {}, and with it columns that the SELECT does not have; nothing was loaded. \
             Select all of the table's columns, or load the rows with `bulkload run`",
            private(self.resolver.show_key(&self.old))
        );
        Err(Error::new(Reason::BadInput, cause))
    }

    #[inline]
    fn note(&mut self, fate: Fate, is_shared: bool) {
        let shows = self.comparison.detail == Detail::Shown;
        if fate != Fate::Unchanged && shows && self.differences.len() < SHOWN_DIFFERENCES {
            let expected = matches!(fate, Fate::Added | Fate::Changed).then_some(&self.new);
            let found = (fate != Fate::Added).then_some(&self.old);
            self.differences
                .push(Difference::new(&*self.resolver, expected, found));
        }
        if is_shared {
            self.partition.shared = Some(fate);
            return;
        }
        self.partition.has_rows = true;
        // A reader sees the shared columns in each row.
        let shared_differ = self
            .partition
            .shared
            .is_some_and(|shared| !matches!(shared, Fate::Unchanged | Fate::Spared));
        self.count(if fate == Fate::Unchanged && shared_differ {
            Fate::Changed
        } else {
            fate
        });
    }

    #[inline]
    fn count(&mut self, fate: Fate) {
        self.tally.existing += u64::from(fate != Fate::Added);
        match fate {
            Fate::Added => self.tally.added += 1,
            Fate::Changed => self.tally.changed += 1,
            Fate::Deleted => self.tally.deleted += 1,
            Fate::Unchanged => self.tally.unchanged += 1,
            Fate::Spared => {}
        }
    }
}

struct Sent<'a, 'b> {
    walk: &'b mut Walk<'a>,
    /// `None` once the range has ended.
    records: Option<Box<dyn Records + 'b>>,
    end: Option<&'b [u8]>,
    block: Vec<u8>,
    at: usize,
}

impl Records for Sent<'_, '_> {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        while self.at == self.block.len() {
            while self.walk.out.holds_under(BATCH_BYTES)
                && let Some(records) = &mut self.records
            {
                match records.next()? {
                    Some(record) => self.walk.take(&record)?,
                    None => {
                        self.records = None;
                        self.walk.end_range(self.end)?;
                    }
                }
            }
            self.at = 0;
            if !self.walk.out.take(&mut self.block)? && self.records.is_none() {
                return Ok(None);
            }
        }
        let (record, size) = Spool::record_at(&self.block[self.at..]);
        self.at += size;
        Ok(Some(record))
    }
}
