//! Resolves each row's records into the cells that writing them one by one would have left.
//!
//! The highest timestamp wins, and source order breaks ties. What a delete of this run hides is not written at all.
//! Its marker is, for what the table already holds, and a tick early if it would otherwise hide a cell that follows it.

#[cfg(test)]
mod tests;

use std::cell::Cell;

use bulkload_base::error::{Error, Reason, Result};
use bulkload_connector::{
    record::{OwnedRecord, Record, Records},
    sink::{Output, Written},
};
use bulkload_hfile::Escaped;
use bulkload_values::private;

use super::{file::FamilyFile, layout::HBaseLayout, record, record::Stamp};

pub fn write(
    layout: &HBaseLayout,
    records: &mut dyn Records,
    output: &Output<'_>,
) -> Result<Written> {
    let files = layout
        .columns
        .families
        .iter()
        .map(|family| FamilyFile::new(layout, family, output));
    let mut merger = Merger::new(layout, Vec::from_iter(files));
    while let Some(record) = records.next()? {
        merger.add(&record)?;
    }
    merger.end_row()?;
    let mut written = merger.written;
    for file in merger.families {
        written.expired += file.expired;
        written.files.extend(file.finish()?);
    }
    Ok(written)
}

/// Takes each row's cells and markers, in order within a family. A family is given by its position.
pub trait Families {
    fn put(
        &mut self,
        family: usize,
        row: &Row,
        qualifier: &[u8],
        timestamp: i64,
        value: &[u8],
        ttl: Option<i64>,
    ) -> Result<()>;

    fn delete_column(
        &mut self,
        family: usize,
        row: &Row,
        qualifier: &[u8],
        timestamp: i64,
    ) -> Result<()>;

    /// Ends a row that has a marker.
    fn delete_row(&mut self, row: &Row) -> Result<()>;
}

impl Families for Vec<FamilyFile<'_>> {
    #[inline]
    fn put(
        &mut self,
        family: usize,
        row: &Row,
        qualifier: &[u8],
        timestamp: i64,
        value: &[u8],
        ttl: Option<i64>,
    ) -> Result<()> {
        self[family].put(row, qualifier, timestamp, value, ttl)
    }

    fn delete_column(
        &mut self,
        family: usize,
        row: &Row,
        qualifier: &[u8],
        timestamp: i64,
    ) -> Result<()> {
        self[family].delete_column(row, qualifier, timestamp)
    }

    fn delete_row(&mut self, row: &Row) -> Result<()> {
        self.iter_mut().try_for_each(|file| file.delete_family(row))
    }
}

/// The row that is being written.
#[derive(Default)]
pub struct Row {
    pub key: Vec<u8>,
    /// Differs from row to row.
    pub number: u64,
    /// The timestamp of its marker in each family.
    pub deleted: Option<i64>,
    /// Whether a file has counted it.
    pub counted: Cell<bool>,
}

/// A write's place among those of its row: timestamp, [`Record::place`], [`Record::tie`], turn.
type Order<Tie> = (i64, u128, Tie, Option<i64>);

/// What the writes to one column have come to.
#[derive(Default)]
struct Slot {
    /// The timestamp and the TTL of `value`.
    put: Option<(i64, Option<i64>)>,
    value: Vec<u8>,
    /// Up to when the column is deleted.
    deleted: Option<i64>,
}

/// Holds one row record, or one value of each column, and one cell of a wide family.
pub struct Merger<'a, F> {
    layout: &'a HBaseLayout,
    pub families: F,
    pub written: Written,
    /// The columns of a row record: each one's file and qualifier.
    inline: Vec<(usize, &'a [u8])>,
    has_cell_records: bool,
    route: Vec<u8>,
    row: Row,
    phase: Phase,
    /// The row's first record. Most rows have no other, and are written straight from it.
    first: OwnedRecord,
    /// One for each of `inline`.
    slots: Vec<Slot>,
    /// The row's latest delete.
    delete: Option<Order<Vec<u8>>>,
    column: WideColumn,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The row's only record so far is in `first`.
    First,
    /// Its records are in `slots`.
    Merging,
    /// Its row records have been written, or it has had only a sweep.
    Cells,
}

/// The column of a wide family whose versions are passing, newest first.
#[derive(Default)]
struct WideColumn {
    /// What its records' keys have after the route: the family's position and the escaped qualifier.
    key: Vec<u8>,
    file: usize,
    qualifier: Vec<u8>,
    /// How many more versions the family keeps. `None` once a delete hides the rest.
    versions_left: Option<u32>,
    /// The version that `slot` is resolving.
    timestamp: i64,
    slot: Slot,
}

impl<'a, F: Families> Merger<'a, F> {
    pub fn new(layout: &'a HBaseLayout, families: F) -> Self {
        let inline: Vec<_> = (layout
            .columns
            .families
            .iter()
            .enumerate()
            .filter(|(_, family)| !family.wide))
        .flat_map(|(file, family)| {
            family
                .fixed
                .iter()
                .map(move |(qualifier, _)| (file, qualifier.as_slice()))
        })
        .collect();
        Self {
            layout,
            families,
            written: Written::default(),
            slots: inline.iter().map(|_| Slot::default()).collect(),
            inline,
            has_cell_records: layout.columns.has_wide_family(),
            route: Vec::new(),
            row: Row::default(),
            phase: Phase::Cells,
            first: Default::default(),
            delete: None,
            column: WideColumn::default(),
        }
    }

    #[inline]
    pub fn add(&mut self, record: &Record<'_>) -> Result<()> {
        if self.route.is_empty() || !record.key.starts_with(&self.route) {
            self.end_row()?;
            self.start_row(record)?;
            self.written.rows += u64::from(self.phase == Phase::First);
        } else if record.key.len() == self.route.len() && self.phase == Phase::Cells {
            self.hold_first(record);
            self.written.rows += 1;
        } else if record.key.len() == self.route.len() {
            self.merge_row_record(record)?;
            self.written.merged += 1;
        } else {
            self.add_cell_record(record)?;
        }
        Ok(())
    }

    #[inline]
    fn start_row(&mut self, record: &Record<'_>) -> Result<()> {
        record.key.clone_into(&mut self.route);
        record::unescape(record.key, &mut self.row.key);
        self.row.number += 1;
        self.row.counted.set(false);
        self.delete = None;
        if record.value == record::SWEEP {
            self.row.deleted = tick_before(self.layout.write_time);
        } else if self.has_cell_records
            && record::escaped_prefix(record.key).len() < record.key.len()
        {
            // An earlier load's delete hides the row's record, but not this cell, whose own timestamp is later.
            self.route
                .truncate(record::escaped_prefix(record.key).len());
            return self.add_cell_record(record);
        } else {
            self.hold_first(record);
        }
        Ok(())
    }

    #[inline]
    fn hold_first(&mut self, record: &Record<'_>) {
        self.phase = Phase::First;
        self.first.set(&Record {
            key: &[],
            ..*record
        });
    }

    fn merge_row_record(&mut self, record: &Record<'_>) -> Result<()> {
        self.fold_first();
        let overlaps = self.fold(record);
        // In a wide row many rows of the SELECT share a key by design, and only a cell can be repeated.
        if self.layout.duplicates_fail && (overlaps || !self.layout.columns.has_wide_family()) {
            return Err(self.duplicate());
        }
        Ok(())
    }

    fn fold_first(&mut self) {
        if self.phase == Phase::First {
            self.phase = Phase::Merging;
            let first = std::mem::take(&mut self.first);
            self.fold(&first.get());
            self.first = first;
        }
    }

    /// Applies the row's next record to the slots, and says whether it met an earlier write.
    fn fold(&mut self, record: &Record<'_>) -> bool {
        let mut values = record.value;
        let stamp = Stamp::take(&mut values);
        let timestamp = stamp.timestamp.unwrap_or(self.layout.write_time);
        let deleted = self.delete.as_ref().map(|(deleted, ..)| *deleted);
        if deleted.is_some_and(|deleted| timestamp < deleted) {
            return true;
        }
        if stamp.delete {
            (self.delete, self.row.deleted) = (
                Some((timestamp, record.place(), record.tie.into(), stamp.turn)),
                Some(timestamp),
            );
            self.slots
                .iter_mut()
                .for_each(|slot| slot.drop_up_to(timestamp));
            return true;
        }
        if deleted == Some(timestamp) {
            self.row.deleted = tick_before(timestamp);
        }
        let mut overlaps = deleted.is_some();
        for (column, value) in record::writes(values, self.layout.nulls_delete) {
            overlaps |= self.slots[column].apply(timestamp, stamp.ttl, value);
        }
        overlaps
    }

    #[inline]
    fn write_row_records(&mut self) -> Result<()> {
        if self.phase == Phase::First {
            let mut values = self.first.value.as_slice();
            let stamp = Stamp::take(&mut values);
            if stamp.delete {
                self.fold_first();
            } else {
                let timestamp = stamp.timestamp.unwrap_or(self.layout.write_time);
                for (column, value) in record::writes(values, self.layout.nulls_delete) {
                    let (file, qualifier) = self.inline[column];
                    match value {
                        Some(value) => self
                            .families
                            .put(file, &self.row, qualifier, timestamp, value, stamp.ttl)?,
                        None => self
                            .families
                            .delete_column(file, &self.row, qualifier, timestamp)?,
                    }
                }
            }
        }
        if self.phase == Phase::Merging {
            for (&(file, qualifier), slot) in self.inline.iter().zip(&mut self.slots) {
                slot.write((&mut self.families, file), &self.row, qualifier)?;
            }
        }
        self.phase = Phase::Cells;
        Ok(())
    }

    fn add_cell_record(&mut self, record: &Record<'_>) -> Result<()> {
        self.write_row_records()?;
        let mut value = record.value;
        let stamp = Stamp::take(&mut value);
        let timestamp = stamp.timestamp.unwrap_or(self.layout.write_time);
        let delete = self
            .delete
            .as_ref()
            .map(|(time, place, tie, turn)| (*time, *place, tie.as_slice(), *turn));
        if delete > Some((timestamp, record.place(), record.tie, stamp.turn)) {
            return Ok(());
        }

        let key = &record.key[self.route.len()..];
        if self.column.key.is_empty() || !key.starts_with(&self.column.key) {
            self.write_version()?;
            let (position, qualifier) = key
                .split_first_chunk()
                .expect("a cell record names its family");
            let column = &mut self.column;
            key[..2 + record::escaped_prefix(qualifier).len()].clone_into(&mut column.key);
            record::unescape(qualifier, &mut column.qualifier);
            column.file = u16::from_be_bytes(*position).into();
            column.versions_left = Some(self.layout.columns.families[column.file].family.versions);
        } else if timestamp != self.column.timestamp {
            self.write_version()?;
        }
        self.column.timestamp = timestamp;
        let overlaps =
            self.column
                .slot
                .apply(timestamp, stamp.ttl, (!stamp.delete).then_some(value));
        if self.layout.duplicates_fail
            && (overlaps || matches!(self.column.versions_left, None | Some(0)))
        {
            return Err(self.duplicate());
        }
        Ok(())
    }

    fn write_version(&mut self) -> Result<()> {
        let WideColumn {
            file,
            qualifier,
            versions_left,
            slot,
            ..
        } = &mut self.column;
        let Some(versions) = *versions_left else {
            slot.drop_up_to(i64::MAX);
            return Ok(());
        };
        if versions == 0 {
            slot.put = None;
        }
        *versions_left = slot.deleted.is_none().then(|| versions.saturating_sub(1));
        slot.write((&mut self.families, *file), &self.row, qualifier)
    }

    #[inline]
    pub fn end_row(&mut self) -> Result<()> {
        self.write_row_records()?;
        if !self.column.key.is_empty() {
            self.write_version()?;
            self.column.key.clear();
        }
        if self.row.deleted.is_some() {
            self.families.delete_row(&self.row)?;
            self.row.deleted = None;
        }
        Ok(())
    }

    fn duplicate(&self) -> Error {
        let row = private(Escaped(&self.row.key));
        Error::new(
            Reason::BadInput,
            format!("the row key {row} is written twice, and `onDuplicate` is `fail`"),
        )
    }
}

impl Slot {
    /// Takes the next write in source order, where `None` deletes, and says whether there was an earlier one.
    fn apply(&mut self, timestamp: i64, ttl: Option<i64>, value: Option<&[u8]>) -> bool {
        let latest = self.put.map(|(put, _)| put).max(self.deleted);
        match value {
            Some(value) if latest <= Some(timestamp) => {
                self.put = Some((timestamp, ttl));
                value.clone_into(&mut self.value);
            }
            Some(_) => {}
            None => {
                self.drop_up_to(timestamp);
                self.deleted = self.deleted.or(Some(timestamp));
            }
        }
        latest.is_some()
    }

    fn drop_up_to(&mut self, timestamp: i64) {
        self.put.take_if(|(put, _)| *put <= timestamp);
        self.deleted.take_if(|deleted| *deleted <= timestamp);
    }

    /// Leaves the slot empty.
    fn write(
        &mut self,
        (families, family): (&mut impl Families, usize),
        row: &Row,
        qualifier: &[u8],
    ) -> Result<()> {
        let mut deleted = self.deleted.take();
        if let Some((timestamp, ttl)) = self.put.take() {
            families.put(family, row, qualifier, timestamp, &self.value, ttl)?;
            if deleted == Some(timestamp) {
                deleted = tick_before(timestamp);
            }
        }
        deleted.map_or(Ok(()), |deleted| {
            families.delete_column(family, row, qualifier, deleted)
        })
    }
}

/// Before time 0 there is nothing to delete.
fn tick_before(timestamp: i64) -> Option<i64> {
    (timestamp > 0).then(|| timestamp - 1)
}
