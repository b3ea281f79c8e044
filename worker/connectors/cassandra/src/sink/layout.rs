//! Arrow rows as INSERTs and DELETEs.

use arrow::{
    array::{ArrayRef, BinaryBuilder, RecordBatch},
    datatypes::Schema,
};
use bulkload_base::error::{At, Error, Result};
use bulkload_connector::{
    record::{RecordBuffer, Records},
    reserved::{DELETE, DELETE_PARTITION, TIMESTAMP, TIMESTAMP_OF, TTL, TTL_OF},
    sink as target,
    sink::{BadValue, Detail, Layout, Output, PlannedTable, Resolver, Timeline, Written},
    sparse::filled_columns,
};
use bulkload_crds::{Nulls, OnDuplicate};
pub use bulkload_sstable::mutation::route;
use bulkload_sstable::{
    mutation,
    mutation::{Action, Encoder, MAX_TTL, ROUTE_LENGTH, Statement, Values},
    schema::{Column, CqlType, TableSchema},
    sstable::{Epoch, Header},
};
use bulkload_values::{OUT_OF_RANGE, private, refusal};
use chrono_tz::Tz;

use super::{
    binding::Binding,
    cell_times,
    cell_times::Times,
    convert::{Converter, Datum, Source, Spelling, in_units},
    row_states::CassandraResolver,
    timeline::CassandraTimeline,
    write,
};
use crate::decode::{Decoder, sql_type};

const PAST_2038: &str = "SSTables of version nb cannot hold an expiry past 2038-01-19";

pub struct CassandraLayout {
    pub(super) table: TableSchema,
    binding: Binding,
    pub(super) header: Header,
    /// For each of the header's columns, its position in the SELECT.
    positions: Vec<Option<usize>>,
    pub(super) write_time: i64,
    time_zone: Tz,
    nulls: Nulls,
    pub(super) on_duplicate: OnDuplicate,
    pub(super) drops_expired: bool,
}

impl CassandraLayout {
    pub fn new(table: TableSchema, planned: &PlannedTable, select: &Schema) -> Result<Self> {
        let time_zone = planned.time_zone.parse().map_err(Error::spec)?;
        let binding = Binding::new(&table, select, time_zone)?;
        let write_time = planned.write_time.timestamp_micros();
        let has_own_times = binding
            .times
            .values()
            .any(|times| times.timestamp.is_some());
        let epoch = epoch(planned, binding.timestamp.is_some() || has_own_times)?;
        let header = Header::new(&table, |column| binding.position(column).is_some(), epoch);
        let positions = header.columns().map(|it| binding.position(it)).collect();
        let layout = Self {
            positions,
            table,
            binding,
            header,
            write_time,
            time_zone,
            nulls: planned.spec.nulls,
            on_duplicate: planned.spec.on_duplicate,
            drops_expired: planned.reads_live,
        };
        if layout.binding.ttl.is_none() {
            let default = layout.table.options.default_time_to_live;
            layout
                .checked_ttl(default)
                .map_err(Error::spec)
                .at("the table's default_time_to_live")?;
        }
        Ok(layout)
    }

    fn encoder(&self) -> Encoder<'_> {
        Encoder::new(
            &self.header,
            self.nulls == Nulls::Delete,
            self.binding.has_deletes(),
        )
    }

    /// `arrays` holds an array, or none for NULL, for the first so many of the header's columns.
    fn cursor<'a>(
        &self,
        arrays: impl Iterator<Item = Option<Selected<'a>>>,
    ) -> Result<Cursor<'_>, BadValue> {
        let readers = self
            .header
            .columns()
            .zip(arrays)
            .map(|(column, array)| Ok((&column.cql_type, reader(&column.name, array)?)));
        Ok(Cursor {
            columns: readers.collect::<Result<_, BadValue>>()?,
            converter: Converter::default(),
            row: 0,
            filled: None,
        })
    }

    #[inline]
    fn write_time(&self, datum: Datum<'_>) -> Result<i64, String> {
        let Datum::Timestamp(nanoseconds) = datum else {
            return Ok(self.write_time);
        };
        // Cassandra reserves the least, and a deletion needs the next.
        let usable = |time| {
            if time > i64::MIN + 1 {
                Ok(time)
            } else {
                Err(OUT_OF_RANGE)
            }
        };
        in_units(nanoseconds, 1000)
            .and_then(usable)
            .map_err(|flaw| refusal(&datum.to_string(), "a write time in microseconds", flaw))
    }

    /// Those of the header's column at `index`, in the cursor's row.
    fn cell_times(
        &self,
        cursor: &mut Cursor<'_>,
        index: usize,
        own: &OwnTimes<'_>,
        row: Statement,
        scratch: &mut Vec<u8>,
    ) -> Result<Option<Times>, BadValue> {
        let is_null = matches!(cursor.columns[index].1.get(cursor.row), Datum::Null);
        if own.column.is_key() || (is_null && self.nulls == Nulls::Unset) {
            return Ok(None);
        }
        let bad = |prefix: &str, cause| bad(&format!("{prefix}{}", own.column.name), cause);
        let write_time = match own.write_times.get(cursor.row) {
            Datum::Null => row.write_time,
            datum => self
                .write_time(datum)
                .map_err(|cause| bad(TIMESTAMP_OF, cause))?,
        };
        let Some(ttls) = &own.ttls else {
            return Ok(Some((write_time, row.ttl)));
        };
        // NULL is a cell that never expires, which the table's default must not change.
        let ttl = cursor.optional(ttls, &CqlType::Int, scratch);
        let ttl = ttl.and_then(|ttl| self.checked_ttl(ttl.map_or(0, i32::from_be_bytes)));
        Ok(Some((write_time, ttl.map_err(|cause| bad(TTL_OF, cause))?)))
    }

    #[inline]
    fn checked_ttl(&self, ttl: i32) -> Result<i32, String> {
        match ttl {
            ..0 => Err(format!(
                "a TTL of {} seconds has expired already",
                private(ttl)
            )),
            _ if ttl > MAX_TTL => Err(format!(
                "a TTL of {} seconds is past Cassandra's limit of {MAX_TTL}",
                private(ttl)
            )),
            _ if ttl >= i32::MAX - self.header.epoch.second => Err(format!(
                "a TTL of {} seconds is too long: {PAST_2038}",
                private(ttl)
            )),
            _ => Ok(ttl),
        }
    }
}

pub fn epoch(planned: &PlannedTable, has_timestamps: bool) -> Result<Epoch> {
    Ok(Epoch {
        // A deletion may be a microsecond early.
        write_time: if has_timestamps {
            0
        } else {
            planned.write_time.timestamp_micros() - 1
        },
        second: planned
            .started
            .timestamp()
            .try_into()
            .map_err(|_| Error::spec(PAST_2038))?,
        ttl: 0,
    })
}

/// A column's own write times and TTLs in a batch.
struct OwnTimes<'a> {
    column: &'a Column,
    write_times: Source,
    ttls: Option<Source>,
}

fn bad(column: &str, cause: impl ToString) -> BadValue {
    BadValue {
        column: column.into(),
        cause: cause.to_string(),
    }
}

/// One of the SELECT's columns in a batch.
type Selected<'a> = (&'a ArrayRef, &'a Spelling);

fn refused(mutation::BadValue { column, cause }: mutation::BadValue) -> BadValue {
    BadValue { column, cause }
}

fn reader(name: &str, selected: Option<Selected<'_>>) -> Result<Source, BadValue> {
    selected.map_or(Ok(Source::null()), |(array, spelling)| {
        Source::new(array, spelling).map_err(|error| bad(name, error))
    })
}

/// One row of a batch.
struct Cursor<'a> {
    columns: Vec<(&'a CqlType, Source)>,
    converter: Converter,
    row: usize,
    /// See [`filled_columns`].
    filled: Option<Vec<Vec<usize>>>,
}

impl Values for Cursor<'_> {
    #[inline(always)]
    fn put(&mut self, index: usize, out: &mut Vec<u8>) -> Result<bool, String> {
        let (cql_type, reader) = &self.columns[index];
        self.converter.put(
            cql_type,
            reader.get(self.row),
            reader.notation(self.row),
            out,
        )
    }

    #[inline(always)]
    fn next_filled(&self, index: usize) -> usize {
        let Some(filled) = &self.filled else {
            return index;
        };
        let filled = &filled[self.row];
        let next = filled.get(filled.partition_point(|&column| column < index));
        next.copied().unwrap_or(usize::MAX)
    }
}

impl Cursor<'_> {
    /// An optional column's value, serialised as `cql_type`, which is `N` bytes long.
    #[inline]
    fn optional<const N: usize>(
        &mut self,
        reader: &Source,
        cql_type: &CqlType,
        scratch: &mut Vec<u8>,
    ) -> Result<Option<[u8; N]>, String> {
        scratch.clear();
        self.converter.put(
            cql_type,
            reader.get(self.row),
            reader.notation(self.row),
            scratch,
        )?;
        Ok(scratch.first_chunk().copied())
    }
}

impl Layout for CassandraLayout {
    fn encodings(&self) -> Vec<(String, String)> {
        self.binding.encodings()
    }

    fn route_columns(&self) -> Vec<usize> {
        self.table
            .partition_key
            .iter()
            .filter_map(|column| self.binding.position(column))
            .collect()
    }

    fn routes(&self, columns: &[ArrayRef], emit: &mut dyn FnMut(&[u8])) -> Result<(), BadValue> {
        let spellings = self
            .route_columns()
            .into_iter()
            .map(|position| &self.binding.spellings[position]);
        let (mut encoder, mut cursor) = (
            self.encoder(),
            self.cursor(columns.iter().zip(spellings).map(Some))?,
        );
        for row in 0..columns[0].len() {
            cursor.row = row;
            emit(&route(encoder.token(&mut cursor).map_err(refused)?));
        }
        Ok(())
    }

    fn route_of<'key>(&self, key: &'key [u8]) -> &'key [u8] {
        key.get(..ROUTE_LENGTH).unwrap_or(key)
    }

    fn encode(
        &self,
        rows: &RecordBatch,
        ordinals: &[u64],
        records: &mut RecordBuffer,
    ) -> Result<(), BadValue> {
        let array = |position: Option<usize>| {
            position.map(|at| (rows.column(at), &self.binding.spellings[at]))
        };
        let selected = Vec::from_iter(self.positions.iter().copied().map(array));
        let mut cursor = self.cursor(selected.iter().copied())?;
        cursor.filled = filled_columns(
            selected.iter().map(|&selected| Some(selected?.0)),
            rows.num_rows(),
        );
        let write_times = reader(TIMESTAMP, array(self.binding.timestamp))?;
        let ttls = reader(TTL, array(self.binding.ttl))?;
        let deletes = reader(DELETE, array(self.binding.delete))?;
        let partition_deletes = reader(DELETE_PARTITION, array(self.binding.delete_partition))?;
        // A NULL in a clustering column must not widen a row's delete to its whole partition.
        let names_rows = self
            .table
            .clustering
            .iter()
            .any(|column| self.binding.position(column).is_some());
        let (mut encoder, mut scratch) = (self.encoder(), Vec::new());
        let (mut own_times, mut times) = (Vec::new(), Vec::new());
        for column in self
            .header
            .columns()
            .filter(|_| !self.binding.times.is_empty())
        {
            let own = self
                .binding
                .times
                .get(&column.name)
                .copied()
                .unwrap_or_default();
            let ttls = own
                .ttl
                .map(|position| reader(TTL, array(Some(position))))
                .transpose()?;
            own_times.push(OwnTimes {
                column,
                write_times: reader(TIMESTAMP, array(own.timestamp))?,
                ttls,
            });
        }
        for (row, &ordinal) in ordinals.iter().enumerate() {
            cursor.row = row;
            let write_time = self
                .write_time(write_times.get(row))
                .map_err(|cause| bad(TIMESTAMP, cause))?;
            let mut statement = Statement {
                write_time,
                ttl: 0,
                action: Action::Insert,
            };
            if self.binding.has_deletes() {
                let mut holds = |name, flags| {
                    let flag = cursor.optional(flags, &CqlType::Boolean, &mut scratch);
                    flag.map(|flag| flag == Some([1]))
                        .map_err(|cause| bad(name, cause))
                };
                statement.action = match (
                    holds(DELETE_PARTITION, &partition_deletes)?,
                    holds(DELETE, &deletes)?,
                ) {
                    (false, false) => Action::Insert,
                    (false, true) if names_rows => Action::DeleteRow,
                    _ => Action::DeletePartition,
                };
            }
            if statement.action == Action::Insert {
                let default = self.table.options.default_time_to_live;
                let ttl = cursor.optional(&ttls, &CqlType::Int, &mut scratch);
                let ttl =
                    ttl.and_then(|ttl| self.checked_ttl(ttl.map_or(default, i32::from_be_bytes)));
                statement.ttl = ttl.map_err(|cause| bad(TTL, cause))?;
            }
            let emit = |key: &[u8], value: &[u8]| records.push(key, ordinal, value);
            if own_times.is_empty() || statement.action != Action::Insert {
                encoder
                    .encode(statement, &mut cursor, emit)
                    .map_err(refused)?;
                continue;
            }
            times.clear();
            for (index, own) in own_times.iter().enumerate() {
                times.push(self.cell_times(&mut cursor, index, own, statement, &mut scratch)?);
            }
            cell_times::encode(
                &mut encoder,
                &self.header,
                (statement, &times),
                &mut cursor,
                emit,
            )
            .map_err(refused)?;
        }
        Ok(())
    }

    fn as_stored(&self, rows: &RecordBatch) -> Result<RecordBatch, BadValue> {
        let (mut arrays, mut converter, mut bytes) =
            (rows.columns().to_vec(), Converter::default(), Vec::new());
        for (Column { name, cql_type, .. }, position) in self.binding.columns() {
            let input = reader(
                name,
                Some((rows.column(*position), &self.binding.spellings[*position])),
            )?;
            let mut values = BinaryBuilder::new();
            for row in 0..rows.num_rows() {
                bytes.clear();
                // `encode` has taken the row, so a value that does not fit is one that a delete ignores.
                let is_set =
                    converter.put(cql_type, input.get(row), input.notation(row), &mut bytes)
                        == Ok(true);
                values.append_option(is_set.then_some(&bytes));
            }
            let to = sql_type(cql_type, self.time_zone.name());
            arrays[*position] = Decoder {
                empty_is_null: true,
            }
            .decode(&values.finish(), cql_type, &to, &mut |_, _| {});
        }
        let names = rows.schema_ref().fields().iter().map(|field| field.name());
        RecordBatch::try_from_iter(names.zip(arrays)).map_err(|error| bad("*", error))
    }

    fn folder(&self) -> String {
        format!("{}/{}", self.table.keyspace, self.table.name)
    }

    fn timeline(&self) -> Option<Box<dyn Timeline + '_>> {
        let has_cell_times = self
            .binding
            .times
            .values()
            .any(|times| times.timestamp.is_some());
        Some(Box::new(CassandraTimeline {
            header: &self.header,
            times: target::Times::of(self.binding.timestamp.is_some(), has_cell_times),
            has_deletes: self.binding.has_deletes() || self.nulls == Nulls::Delete,
        }))
    }

    fn resolver(&self, _: Detail) -> Option<Box<dyn Resolver + '_>> {
        Some(Box::new(CassandraResolver::new(self)))
    }

    /// A record holds the table's default TTL as its own.
    fn format(&self) -> String {
        format!(
            "{:?} {}",
            self.encodings(),
            self.table.options.default_time_to_live
        )
    }

    fn write(&self, records: &mut dyn Records, output: &Output<'_>) -> Result<Written> {
        write::write(self, records, output)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::StringArray;
    use bulkload_base::access::Access;
    use bulkload_storage::Location;
    use chrono::{TimeDelta, Utc};

    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn cells_that_expired_since_the_run_started_stop_it() {
        let ddl = "CREATE TABLE t (k text PRIMARY KEY) WITH default_time_to_live = 3600";
        let rows =
            RecordBatch::try_from_iter([("k", Arc::new(StringArray::from(vec!["a"])) as ArrayRef)])
                .unwrap();
        let folder = tempfile::tempdir().unwrap();
        let root = Location::open(folder.path().to_str().unwrap(), None, &Access::local("."))
            .await
            .unwrap();
        let write = |minutes_ago| {
            let started = Utc::now() - TimeDelta::minutes(minutes_ago);
            let (spec, definition) = Default::default();
            let planned = PlannedTable {
                spec,
                definition,
                write_time: started,
                started,
                time_zone: "UTC".into(),
                reads_live: false,
                is_repair: false,
            };
            let layout = CassandraLayout::new(
                TableSchema::from_ddl(ddl, "ks").unwrap(),
                &planned,
                &rows.schema(),
            )?;
            let mut records = RecordBuffer::default();
            layout.encode(&rows, &[0], &mut records).unwrap();
            let output = Output {
                root: &root,
                folder: "ks/t",
                number: minutes_ago as u32,
                samples: 0,
                is_base: false,
            };
            tokio::task::block_in_place(|| {
                layout.write(&mut records.iter().collect::<Vec<_>>().into_iter(), &output)
            })
        };
        assert_eq!(write(30).unwrap().rows, 1);
        assert!(
            write(90)
                .unwrap_err()
                .message
                .contains("would arrive already expired")
        );
    }
}
