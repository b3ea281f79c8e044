//! Rows and cells in Data.db. Every number is a vint, and times count from the header's [`Epoch`].
//!
//! ```text
//! row          flags | 01 if static, or else clustering | size of the rest | distance back to the previous row
//!              [write time [TTL, expiry]] | [deletion] | [subset] | columns
//! clustering   for each 32 values: a mask of the empty ones, two bits each | the others
//! value        bytes, behind a length unless the type's is fixed
//! deletion     write time | second
//! subset       under 64 columns in the header: a mask of the missing ones
//!              otherwise: how many are missing | the positions of the present ones if under half, or of the missing
//! column       a cell; if unfrozen: [deletion] | count | cells
//! cell         flags | [write time] | [second [TTL]] | [length and path] | [value]
//! ```

use std::io;

use super::Epoch;
use crate::{
    bytes::{
        Input, corrupt, fill_vint_length, put_vint, put_with_vint_length, take,
        take_with_vint_length,
    },
    expected::{Expiry, Stamp, Value},
    schema::{Column, CqlType},
};

pub(super) const END_OF_PARTITION: u8 = 0x01;
pub(super) const IS_RANGE_TOMBSTONE: u8 = 0x02;
pub(super) const HAS_WRITE_TIME: u8 = 0x04;
pub(super) const HAS_TTL: u8 = 0x08;
pub(super) const HAS_DELETION: u8 = 0x10;
pub(super) const HAS_ALL_COLUMNS: u8 = 0x20;
pub(super) const HAS_COLUMN_DELETIONS: u8 = 0x40;
pub(super) const HAS_MORE_FLAGS: u8 = 0x80;
const IS_STATIC: u8 = 0x01;

const CELL_IS_DELETED: u8 = 0x01;
const CELL_EXPIRES: u8 = 0x02;
pub(crate) const CELL_IS_EMPTY: u8 = 0x04;
const CELL_HAS_ROW_WRITE_TIME: u8 = 0x08;
const CELL_HAS_ROW_EXPIRY: u8 = 0x10;

pub(crate) const VALUES_PER_MASK: usize = 32;
const MAX_MASKED_COLUMNS: usize = 63;

/// A row whose columns are serialised already.
#[derive(Clone, Copy, Default)]
pub(crate) struct Row<'a> {
    pub clustering: &'a [u8],
    pub inserted: Option<Stamp>,
    pub deleted_at: Option<i64>,
    /// The subset, unless every column is present, and the columns. Each unfrozen one has a deletion.
    pub columns: &'a [u8],
    pub tallies: &'a [Tally],
}

/// Counts the columns of a row that share a stamp.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub stamp: Stamp,
    pub columns: u64,
    pub live_cells: u64,
    pub tombstones: u64,
    /// Unfrozen columns, whose earlier elements are deleted a microsecond before the stamp.
    pub unfrozen: u64,
}

impl Row<'_> {
    /// `distance` is from the start of the previous row, or of the partition. A static row has none.
    #[inline]
    pub(super) fn put(
        &self,
        out: &mut Vec<u8>,
        epoch: &Epoch,
        header_columns: usize,
        distance: Option<u64>,
    ) {
        let (columns, unfrozen) = self.tallies.iter().fold((0, 0), |sums, tally| {
            (sums.0 + tally.columns, sums.1 + tally.unfrozen)
        });
        let expiry = self.inserted.and_then(|stamp| stamp.expiry);
        out.push(
            flag(self.inserted.is_some(), HAS_WRITE_TIME)
                | flag(expiry.is_some(), HAS_TTL)
                | flag(self.deleted_at.is_some(), HAS_DELETION)
                | flag(columns == header_columns as u64, HAS_ALL_COLUMNS)
                | flag(unfrozen > 0, HAS_COLUMN_DELETIONS)
                | flag(distance.is_none(), HAS_MORE_FLAGS),
        );
        out.extend_from_slice(if distance.is_none() {
            &[IS_STATIC]
        } else {
            self.clustering
        });

        let size = out.len();
        out.push(0);
        put_vint(out, distance.unwrap_or(0));
        if let Some(stamp) = self.inserted {
            epoch.put_write_time(out, stamp.write_time);
        }
        if let Some(expiry) = expiry {
            epoch.put_ttl(out, expiry.ttl);
            epoch.put_second(out, expiry.at);
        }
        if let Some(time) = self.deleted_at {
            epoch.put_deletion(out, time);
        }
        out.extend_from_slice(self.columns);
        fill_vint_length(out, size);
    }
}

#[inline]
fn flag(condition: bool, flag: u8) -> u8 {
    if condition { flag } else { 0 }
}

pub(crate) fn read_clustering(
    input: &mut impl Input,
    columns: &[Column],
) -> io::Result<Vec<Value>> {
    let mut values = Vec::with_capacity(columns.len());
    for columns in columns.chunks(VALUES_PER_MASK) {
        let mask = input.vint()?;
        for (index, column) in columns.iter().enumerate() {
            let length = match column.cql_type.fixed_length() {
                _ if mask >> (2 * index) & 0b11 != 0 => 0,
                Some(length) => length as u64,
                None => input.vint()?,
            };
            values.push(Value(input.owned(length)?));
        }
    }
    Ok(values)
}

/// `present` are the positions, in order, of those of the header's `columns` that a row has. Appends nothing for all.
#[inline]
pub(crate) fn put_subset(out: &mut Vec<u8>, present: &[usize], columns: usize) {
    if present.len() == columns {
        return;
    }
    if columns <= MAX_MASKED_COLUMNS {
        let all = (1_u64 << columns) - 1;
        return put_vint(out, present.iter().fold(all, |mask, at| mask ^ 1 << at));
    }
    put_vint(out, (columns - present.len()) as u64);
    if present.len() < columns / 2 {
        return present.iter().for_each(|&at| put_vint(out, at as u64));
    }
    let mut present = present.iter().peekable();
    (0..columns)
        .filter(|at| present.next_if_eq(&at).is_none())
        .for_each(|at| put_vint(out, at as u64));
}

/// Fills `present` with a flag for each of the header's `columns`.
pub(crate) fn read_subset(
    input: &mut &[u8],
    columns: usize,
    has_all: bool,
    present: &mut Vec<bool>,
) -> io::Result<()> {
    let missing = if has_all { 0 } else { input.vint()? };
    present.clear();
    if columns <= MAX_MASKED_COLUMNS {
        present.extend((0..columns).map(|index| missing >> index & 1 == 0));
        return Ok(());
    }
    let unknown = || corrupt("a row has a column that the header lacks");
    let count = columns.checked_sub(missing as usize).ok_or_else(unknown)?;
    let listed = count < columns / 2;
    present.resize(columns, !listed);
    for _ in 0..if listed { count } else { missing as usize } {
        *present
            .get_mut(input.vint()? as usize)
            .ok_or_else(unknown)? = listed;
    }
    Ok(())
}

pub(crate) struct Cell<'a> {
    /// A tombstone's has no expiry.
    pub stamp: Stamp,
    /// Empty unless the column is unfrozen.
    pub path: &'a [u8],
    /// `None` for a tombstone.
    pub value: Option<&'a [u8]>,
}

/// The flags of a live cell that has its row's stamp.
#[inline]
pub(crate) fn inherited_flags(stamp: &Stamp) -> u8 {
    CELL_HAS_ROW_WRITE_TIME | flag(stamp.expiry.is_some(), CELL_EXPIRES | CELL_HAS_ROW_EXPIRY)
}

impl<'a> Cell<'a> {
    pub fn put(&self, out: &mut Vec<u8>, epoch: &Epoch, cql_type: &CqlType, row: Option<Stamp>) {
        let value = self.value.unwrap_or_default();
        let expiry = self.value.and(self.stamp.expiry);
        let has_row_write_time = row.is_some_and(|row| row.write_time == self.stamp.write_time);
        let has_row_expiry = expiry.is_some() && row.is_some_and(|row| row.expiry == expiry);
        out.push(
            flag(self.value.is_none(), CELL_IS_DELETED)
                | flag(expiry.is_some(), CELL_EXPIRES)
                | flag(value.is_empty(), CELL_IS_EMPTY)
                | flag(has_row_write_time, CELL_HAS_ROW_WRITE_TIME)
                | flag(has_row_expiry, CELL_HAS_ROW_EXPIRY),
        );
        if !has_row_write_time {
            epoch.put_write_time(out, self.stamp.write_time);
        }
        if self.value.is_none() {
            epoch.put_second(out, epoch.second);
        }
        if let (Some(expiry), false) = (expiry, has_row_expiry) {
            epoch.put_second(out, expiry.at);
            epoch.put_ttl(out, expiry.ttl);
        }
        if cql_type.is_multi_cell() {
            put_with_vint_length(out, self.path);
        }
        if !value.is_empty() && cql_type.fixed_length().is_none() {
            put_vint(out, value.len() as u64);
        }
        out.extend_from_slice(value);
    }

    pub fn read(
        input: &mut &'a [u8],
        epoch: &Epoch,
        cql_type: &CqlType,
        row: Stamp,
    ) -> io::Result<Self> {
        let flags = input.byte()?;
        let has = |flag: u8| flags & flag != 0;
        let write_time = if has(CELL_HAS_ROW_WRITE_TIME) {
            row.write_time
        } else {
            epoch.read_write_time(input)?
        };
        let expiry = if has(CELL_HAS_ROW_EXPIRY) {
            row.expiry
        } else if has(CELL_EXPIRES) {
            Some(Expiry {
                at: epoch.read_second(input)?,
                ttl: epoch.read_ttl(input)?,
            })
        } else {
            if has(CELL_IS_DELETED) {
                epoch.read_second(input)?;
            }
            None
        };
        let path = if cql_type.is_multi_cell() {
            take_with_vint_length(input)?
        } else {
            &[]
        };
        let value = match cql_type.fixed_length() {
            _ if has(CELL_IS_EMPTY) => &[],
            Some(length) => take(input, length as u64)?,
            None => take_with_vint_length(input)?,
        };
        Ok(Self {
            stamp: Stamp { write_time, expiry },
            path,
            value: (!has(CELL_IS_DELETED)).then_some(value),
        })
    }
}
