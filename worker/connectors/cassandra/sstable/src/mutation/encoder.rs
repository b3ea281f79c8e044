//! Turns one INSERT or DELETE into records.

use bulkload_values::escape::escape;

use super::{IS_FURTHER, Kind, Mutation, route, stamp};
use crate::{
    bytes::{fill_vint_length, put_vint, put_with_short_length},
    expected::Stamp,
    schema::Column,
    sstable::{
        Header,
        row::{CELL_IS_EMPTY, Cell, Tally, VALUES_PER_MASK, inherited_flags, put_subset},
    },
    token::{MAX_KEY_LENGTH, Token, token},
    value::{for_each_cell, put_sortable},
};

/// Cassandra's limit of 20 years, in seconds.
pub const MAX_TTL: i32 = 20 * 365 * 24 * 60 * 60;
/// With its default `max_value_size`, a node takes a file with a longer value for corrupt.
const MAX_VALUE_LENGTH: usize = 256 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Statement {
    /// Microseconds since 1970, above `i64::MIN + 1`.
    pub write_time: i64,
    /// Seconds from the epoch's second, or 0 for none. The sum must be below `i32::MAX`.
    pub ttl: i32,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Insert,
    DeleteRow,
    /// The clustering values are not looked at.
    DeletePartition,
}

/// The values of one statement.
pub trait Values {
    /// Appends the valid, serialised value of the column at `index` of [`Header::columns`]. Returns false, having
    /// appended nothing, for NULL. An error is the reason why the value does not fit.
    fn put(&mut self, index: usize, out: &mut Vec<u8>) -> Result<bool, String>;

    /// Whether a static or regular column is left to another part of the statement.
    #[inline]
    fn omits(&self, _index: usize) -> bool {
        false
    }

    /// The first column from `index` on that may not be NULL, or any index past the last.
    #[inline]
    fn next_filled(&self, index: usize) -> usize {
        index
    }

    #[inline]
    fn part(&self) -> Part {
        Part::First
    }
}

/// A statement whose cells differ in write time or TTL is encoded in parts, of which only the first is counted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    First,
    Further,
    /// A further part that leaves the row unmarked.
    Statics,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("column {column}: {cause}")]
pub struct BadValue {
    pub column: String,
    pub cause: String,
}

#[cold]
fn bad(column: &Column, cause: impl Into<String>) -> BadValue {
    BadValue {
        column: column.name.clone(),
        cause: cause.into(),
    }
}

/// Reuses its memory from one statement to the next.
pub struct Encoder<'a> {
    header: &'a Header,
    has_deletes: bool,
    partition_key: Vec<u8>,
    clustering: Vec<u8>,
    clustering_values: Vec<u8>,
    key: Vec<u8>,
    value: Vec<u8>,
    scratch: Vec<u8>,
    statics: Columns<'a>,
    regulars: Columns<'a>,
}

impl<'a> Encoder<'a> {
    /// With `nulls_delete` a NULL is a tombstone, and otherwise unset. `has_deletes` must be true if any record of the
    /// same files may be a DELETE.
    pub fn new(header: &'a Header, nulls_delete: bool, has_deletes: bool) -> Self {
        let first_static = header.partition_key.len() + header.clustering.len();
        let columns = |columns: &'a [Column], first| Columns {
            header,
            columns,
            first,
            nulls_delete,
            shapes: columns.iter().map(Shape::of).collect(),
            present: Vec::new(),
            bytes: Vec::new(),
            whole: Vec::new(),
        };
        Self {
            header,
            has_deletes,
            partition_key: Vec::new(),
            clustering: Vec::new(),
            clustering_values: Vec::new(),
            key: Vec::new(),
            value: Vec::new(),
            scratch: Vec::new(),
            statics: columns(&header.statics, first_static),
            regulars: columns(&header.regulars, first_static + header.statics.len()),
        }
    }

    /// The token of the partition key in `values`.
    #[inline]
    pub fn token(&mut self, values: &mut impl Values) -> Result<Token, BadValue> {
        let columns = &self.header.partition_key;
        self.partition_key.clear();
        for (index, column) in columns.iter().enumerate() {
            self.scratch.clear();
            let out = if columns.len() == 1 {
                &mut self.partition_key
            } else {
                &mut self.scratch
            };
            if !values.put(index, out).map_err(|cause| bad(column, cause))? {
                return Err(bad(column, "a key cannot be NULL"));
            }
            if columns.len() > 1 {
                put_with_short_length(&mut self.partition_key, &self.scratch);
                self.partition_key.push(0);
            }
            match self.partition_key.len() {
                0 => return Err(bad(column, "a partition key cannot be empty")),
                length if length > MAX_KEY_LENGTH => {
                    return Err(bad(column, too_long("partition key", length)));
                }
                _ => {}
            }
        }
        Ok(token(&self.partition_key))
    }

    /// The key that the records of the row in `values` have, and its clustering unless that is all NULL.
    pub fn locate(&mut self, values: &mut impl Values) -> Result<(&[u8], Option<&[u8]>), BadValue> {
        self.start_key(values)?;
        let has_clustering = self.put_clustering(values)?;
        Ok((&self.key, has_clustering.then_some(&self.clustering)))
    }

    #[inline]
    fn start_key(&mut self, values: &mut impl Values) -> Result<(), BadValue> {
        let token = self.token(values)?;
        self.key.clear();
        self.key.extend_from_slice(&route(token));
        escape(&self.partition_key, &mut self.key);
        self.clustering.clear();
        Ok(())
    }

    /// Gives `emit` the key and the value of each of the statement's records, or of none if it fails.
    #[inline]
    pub fn encode(
        &mut self,
        statement: Statement,
        values: &mut impl Values,
        mut emit: impl FnMut(&[u8], &[u8]),
    ) -> Result<(), BadValue> {
        let header = self.header;
        self.start_key(values)?;
        let partition_length = self.key.len();
        let has_clustering =
            statement.action != Action::DeletePartition && self.put_clustering(values)?;

        let is_delete = statement.action != Action::Insert;
        let stamp = stamp(
            &header.epoch,
            statement.write_time,
            if is_delete { 0 } else { statement.ttl },
        );
        let part = values.part();
        let mut emit = |key: &[u8], kind, tally, clustering: &[u8], columns: &[u8]| {
            self.value.clear();
            Mutation {
                kind,
                tally,
                clustering,
                columns,
            }
            .put(&mut self.value, &header.epoch);
            if part != Part::First {
                self.value[0] |= IS_FURTHER;
            }
            emit(key, &self.value);
        };
        if statement.action == Action::DeleteRow && !has_clustering {
            return Err(bad(
                &header.clustering[0],
                "the key of a deleted row cannot be NULL",
            ));
        }
        if is_delete {
            emit(
                &self.key,
                Kind::Delete,
                Tally {
                    stamp,
                    ..Tally::default()
                },
                &self.clustering,
                &[],
            );
            return Ok(());
        }
        let (statics, _) = self.statics.encode(stamp, values)?;
        let (regulars, has_regular_value) = self.regulars.encode(stamp, values)?;
        if part == Part::Statics {
            emit(
                &self.key[..partition_length],
                Kind::Notice,
                statics,
                &[],
                &self.statics.bytes,
            );
            return Ok(());
        }
        if !has_clustering {
            let has_later_statics =
                (0..header.statics.len()).any(|index| values.omits(self.statics.first + index));
            let is_only_statics =
                has_later_statics || (header.regulars.is_empty() && !header.statics.is_empty());
            if has_regular_value || (statics.columns == 0 && !is_only_statics) {
                return Err(bad(&header.clustering[0], "a key cannot be NULL"));
            }
            emit(&self.key, Kind::Insert, statics, &[], &self.statics.bytes);
            return Ok(());
        }
        let (partition, sortable) = self.key.split_at(partition_length);
        if statics.columns > 0 || (self.has_deletes && !sortable.is_empty()) {
            emit(
                partition,
                Kind::Notice,
                statics,
                if self.has_deletes { sortable } else { &[] },
                &self.statics.bytes,
            );
        }
        emit(
            &self.key,
            Kind::Insert,
            regulars,
            &self.clustering,
            &self.regulars.bytes,
        );
        Ok(())
    }

    /// Fills `clustering` and completes `key`. Returns false if there are clustering columns and all are NULL.
    #[inline]
    fn put_clustering(&mut self, values: &mut impl Values) -> Result<bool, BadValue> {
        let first = self.header.partition_key.len();
        let (mut index, mut length) = (first, 0);
        let (mut first_null, mut has_value) = (None, false);
        for columns in self.header.clustering.chunks(VALUES_PER_MASK) {
            let mut empty = 0;
            self.clustering_values.clear();
            for (column, shift) in columns.iter().zip((0..).step_by(2)) {
                self.scratch.clear();
                index += 1;
                if !values
                    .put(index - 1, &mut self.scratch)
                    .map_err(|cause| bad(column, cause))?
                {
                    first_null = first_null.or(Some(column));
                    continue;
                }
                has_value = true;
                length += self.scratch.len();
                if length > MAX_KEY_LENGTH {
                    return Err(bad(column, too_long("clustering key", length)));
                }
                if self.scratch.is_empty() {
                    empty |= 1 << shift;
                } else if column.cql_type.fixed_length().is_none() {
                    put_vint(&mut self.clustering_values, self.scratch.len() as u64);
                }
                self.clustering_values.extend_from_slice(&self.scratch);
                put_sortable(
                    &mut self.key,
                    &column.cql_type,
                    column.is_descending(),
                    &self.scratch,
                );
            }
            put_vint(&mut self.clustering, empty);
            self.clustering.extend_from_slice(&self.clustering_values);
        }
        match first_null {
            Some(column) if has_value => Err(bad(column, "a key cannot be NULL")),
            null => Ok(null.is_none()),
        }
    }
}

#[inline(always)]
fn put_bounded(values: &mut impl Values, index: usize, out: &mut Vec<u8>) -> Result<bool, String> {
    let start = out.len();
    let is_set = values.put(index, out)?;
    if out.len() - start > MAX_VALUE_LENGTH {
        return Err(format!(
            "the value is past the limit of {} MiB",
            MAX_VALUE_LENGTH >> 20
        ));
    }
    Ok(is_set)
}

fn too_long(what: &str, length: usize) -> String {
    format!("the {what} has {length} bytes, and Cassandra's limit is {MAX_KEY_LENGTH}")
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Fixed,
    Variable,
    Unfrozen,
}

impl Shape {
    fn of(column: &Column) -> Self {
        match column.cql_type.fixed_length() {
            Some(_) => Self::Fixed,
            None if column.cql_type.is_multi_cell() => Self::Unfrozen,
            None => Self::Variable,
        }
    }
}

/// Serialises the static or the regular columns.
struct Columns<'a> {
    header: &'a Header,
    columns: &'a [Column],
    /// The index of the first among the statement's values.
    first: usize,
    nulls_delete: bool,
    shapes: Vec<Shape>,
    present: Vec<usize>,
    /// The subset and the columns.
    bytes: Vec<u8>,
    whole: Vec<u8>,
}

impl Columns<'_> {
    /// Fills `bytes`. Also returns whether any value is not NULL.
    #[inline]
    fn encode(
        &mut self,
        stamp: Stamp,
        values: &mut impl Values,
    ) -> Result<(Tally, bool), BadValue> {
        let (out, epoch) = (&mut self.bytes, &self.header.epoch);
        out.clear();
        self.present.clear();
        let mut tally = Tally {
            stamp,
            ..Tally::default()
        };
        let mut has_value = false;
        let flags = inherited_flags(&stamp);
        let mut next = 0;
        while let Some(column) = self.columns.get(next) {
            let (index, shape) = (next, self.shapes[next]);
            let filled = values.next_filled(self.first + index) - self.first;
            if filled > index && !self.nulls_delete {
                next = filled;
                continue;
            }
            next += 1;
            if values.omits(self.first + index) {
                continue;
            }
            let is_set;
            if shape == Shape::Unfrozen {
                self.whole.clear();
                is_set = put_bounded(values, self.first + index, &mut self.whole)
                    .map_err(|cause| bad(column, cause))?;
                if is_set || self.nulls_delete {
                    // As in an INSERT, the earlier elements go.
                    epoch.put_deletion(out, stamp.write_time - 1);
                    let mut count = 0;
                    for_each_cell(&column.cql_type, &self.whole, |_, _| count += 1);
                    put_vint(out, count);
                    for_each_cell(&column.cql_type, &self.whole, |path, value| {
                        Cell {
                            stamp,
                            path,
                            value: Some(value),
                        }
                        .put(out, epoch, &column.cql_type, Some(stamp));
                    });
                    tally.unfrozen += 1;
                    tally.live_cells += count;
                }
            } else {
                // The value is converted straight into its place.
                let start = out.len();
                out.push(flags);
                if shape == Shape::Variable {
                    out.push(0);
                }
                is_set = put_bounded(values, self.first + index, out)
                    .map_err(|cause| bad(column, cause))?;
                tally.live_cells += u64::from(is_set);
                if !is_set {
                    out.truncate(start);
                    if self.nulls_delete {
                        Cell {
                            stamp,
                            path: &[],
                            value: None,
                        }
                        .put(out, epoch, &column.cql_type, Some(stamp));
                        tally.tombstones += 1;
                    }
                } else if shape == Shape::Variable && out.len() == start + 2 {
                    out.pop();
                    out[start] |= CELL_IS_EMPTY;
                } else if shape == Shape::Variable {
                    fill_vint_length(out, start + 1);
                }
            }
            has_value |= is_set;
            if is_set || self.nulls_delete {
                self.present.push(index);
            }
        }
        tally.columns = self.present.len() as u64;
        if tally.columns < self.columns.len() as u64 {
            let columns_length = out.len();
            put_subset(out, &self.present, self.columns.len());
            out.rotate_left(columns_length);
        }
        Ok((tally, has_value))
    }
}
