//! Encodes a table's rows as records.

use std::sync::atomic::{AtomicI64, Ordering};

use arrow::{
    array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Int64Array, MapArray},
    datatypes::Schema,
    record_batch::RecordBatch,
};
use bulkload_base::error::{Error, Result};
use bulkload_connector::{
    record::{RecordBuffer, Records},
    reserved::{TIMESTAMP, TTL},
    sink::{BadValue, Detail, Layout, Output, PlannedTable, Resolver, Timeline, Written},
    sparse::filled_columns,
};
use bulkload_crds::{Nulls, OnDuplicate};
use bulkload_hbase_client::TableName;
use bulkload_hfile::{MAX_CELL_BYTES, MAX_ROW_BYTES};
use bulkload_values::private;

use super::{
    cell_times::CellTimes,
    columns::{Columns, FamilyColumns},
    merge,
    merge::Merger,
    record,
    record::Stamp,
    row_states::Seen,
    timeline::HBaseTimeline,
    values,
};
use crate::definition::{Definition, ROW_KEY};

/// The end of the year 9999. A later time is a mistake of unit, and would hide every write to its column for good.
const LATEST_TIMESTAMP: i64 = 253_402_300_799_999;
/// Leaves the rest of a cell to its value.
const MAX_QUALIFIER_BYTES: usize = 1 << 20;
const MAX_VALUE_BYTES: usize = MAX_CELL_BYTES - MAX_QUALIFIER_BYTES;

pub struct HBaseLayout {
    name: TableName,
    pub columns: Columns,
    /// Both in milliseconds.
    pub write_time: i64,
    pub started: i64,
    pub nulls_delete: bool,
    pub duplicates_fail: bool,
    pub drops_expired: bool,
    /// How many rows have been encoded: see [`Stamp::turn`]. Only its order within one ordinal is ever used.
    turns: AtomicI64,
}

impl HBaseLayout {
    pub fn new(table: &PlannedTable, schema: &Schema) -> Result<Self> {
        let columns = Columns::new(table.definition::<Definition>()?, schema, table.sweeps())?;
        let (write_time, started) = (
            table.write_time.timestamp_millis(),
            table.started.timestamp_millis(),
        );
        if !(0..=LATEST_TIMESTAMP).contains(&write_time) {
            return Err(Error::spec("HBase has no times before 1970").at("writeTime"));
        }
        for target in columns
            .families
            .iter()
            .filter(|target| columns.timestamp.is_none() && target.has_values())
        {
            let has_own_timestamps = target.times.values().any(|times| times.timestamp.is_some());
            if !has_own_timestamps
                && target
                    .family
                    .expiry(write_time, None)
                    .is_some_and(|expiry| expiry < started)
            {
                return Err(Error::spec(format!(
                    "every cell would arrive already expired: the TTL of the family `{}` has run out for the write \
                     time {}; set `writeTime` or select a `{TIMESTAMP}`",
                    target.name, table.write_time
                )));
            }
        }
        Ok(Self {
            name: super::table_name(&table.spec)?,
            columns,
            write_time,
            started,
            nulls_delete: table.spec.nulls == Nulls::Delete,
            duplicates_fail: table.spec.on_duplicate == OnDuplicate::Fail,
            drops_expired: table.reads_live,
            turns: AtomicI64::new(0),
        })
    }

    fn stamps(&self, rows: &RecordBatch) -> Result<Stamps, BadValue> {
        let column = |position: Option<usize>| position.map(|position| rows.column(position));
        let needs_turns = self.columns.delete.is_some() && self.columns.has_wide_family();
        Ok(Stamps {
            deletes: column(self.columns.delete).and_then(|array| array.as_boolean_opt().cloned()),
            timestamps: column(self.columns.timestamp)
                .map(timestamps)
                .transpose()
                .map_err(bad(TIMESTAMP))?,
            ttls: column(self.columns.ttl)
                .map(ttls)
                .transpose()
                .map_err(bad(TTL))?,
            first_turn: needs_turns.then(|| {
                self.turns
                    .fetch_add(rows.num_rows() as i64, Ordering::Relaxed)
            }),
        })
    }
}

impl Layout for HBaseLayout {
    fn encodings(&self) -> Vec<(String, String)> {
        self.columns.encodings.clone()
    }

    fn route_columns(&self) -> Vec<usize> {
        vec![self.columns.row_key]
    }

    fn routes(&self, columns: &[ArrayRef], emit: &mut dyn FnMut(&[u8])) -> Result<(), BadValue> {
        let mut route = Vec::new();
        for row in row_keys(&columns[0])?.iter().flatten() {
            route.clear();
            record::escape(row, &mut route);
            emit(&route);
        }
        Ok(())
    }

    fn route_of<'key>(&self, key: &'key [u8]) -> &'key [u8] {
        record::escaped_prefix(key)
    }

    fn encode(
        &self,
        rows: &RecordBatch,
        ordinals: &[u64],
        records: &mut RecordBuffer,
    ) -> Result<(), BadValue> {
        let row_keys = row_keys(rows.column(self.columns.row_key))?;
        let stamps = self.stamps(rows)?;
        let (mut inline, mut wide) = (Vec::new(), Vec::new());
        for (position, family) in self.columns.families.iter().enumerate() {
            let cells = FamilyCells::new(family, rows)?;
            if family.wide {
                wide.push((position as u16, cells));
            } else {
                inline.extend(cells.fixed.into_iter().map(|(_, values)| values));
            }
        }

        let families = self.columns.families.iter().filter(|family| !family.wide);
        let arrays = families.flat_map(|family| &family.fixed);
        let filled = filled_columns(
            arrays.map(|(_, position)| Some(rows.column(*position))),
            rows.num_rows(),
        );

        let every_column = Vec::from_iter(0..inline.len());
        let (mut key, mut value) = (Vec::new(), Vec::new());
        for (row, &ordinal) in ordinals.iter().enumerate() {
            let stamp = stamps.at(row);
            key.clear();
            record::escape(row_keys.value(row), &mut key);
            value.clear();
            stamp.put(&mut value);
            if stamp.delete {
                records.push(&key, ordinal, &value);
                continue;
            }
            let columns = filled.as_ref().map_or(&every_column, |it| &it[row]);
            let values = columns.iter().map(|&at| (at, bytes_at(&inline[at], row)));
            record::put_values(values, inline.len(), &mut value);
            records.push(&key, ordinal, &value);

            let route_length = key.len();
            for (position, cells) in &wide {
                for (qualifier, bytes, times, entry) in cells
                    .of(row)
                    .filter(|cell| cell.1.is_some() || self.nulls_delete)
                {
                    let stamp = times.stamp(stamp, (row, entry), self.write_time, self.started);
                    key.truncate(route_length);
                    key.extend_from_slice(&position.to_be_bytes());
                    record::escape(qualifier, &mut key);
                    if stamps.timestamps.is_some() || cells.has_times {
                        key.extend_from_slice(
                            &(!stamp.timestamp.unwrap_or(self.write_time)).to_be_bytes(),
                        );
                    }
                    value.clear();
                    Stamp {
                        delete: bytes.is_none(),
                        ..stamp
                    }
                    .put(&mut value);
                    value.extend_from_slice(bytes.unwrap_or_default());
                    records.push(&key, ordinal, &value);
                }
            }
        }
        Ok(())
    }

    fn folder(&self) -> String {
        format!("{}/{}", self.name.namespace(), self.name.table())
    }

    fn timeline(&self) -> Option<Box<dyn Timeline + '_>> {
        Some(Box::new(HBaseTimeline::new(self)))
    }

    fn resolver(&self, detail: Detail) -> Option<Box<dyn Resolver + '_>> {
        Some(Box::new(Merger::new(self, Seen::new(self, detail))))
    }

    /// A cell record names its family by position.
    fn format(&self) -> String {
        let wide = self
            .columns
            .families
            .iter()
            .enumerate()
            .filter(|(_, family)| family.wide);
        format!(
            "{:?} {:?}",
            self.encodings(),
            Vec::from_iter(wide.map(|(position, family)| (position, &family.name)))
        )
    }

    fn write(&self, records: &mut dyn Records, output: &Output<'_>) -> Result<Written> {
        merge::write(self, records, output)
    }
}

/// A batch's optional columns.
struct Stamps {
    deletes: Option<BooleanArray>,
    timestamps: Option<Int64Array>,
    ttls: Option<Int64Array>,
    first_turn: Option<i64>,
}

impl Stamps {
    #[inline]
    fn at(&self, row: usize) -> Stamp {
        let number = |array: &Option<Int64Array>| {
            Some(
                array
                    .as_ref()
                    .filter(|array| array.is_valid(row))?
                    .value(row),
            )
        };
        Stamp {
            delete: self
                .deletes
                .as_ref()
                .is_some_and(|deletes| deletes.is_valid(row) && deletes.value(row)),
            timestamp: number(&self.timestamps),
            ttl: number(&self.ttls),
            turn: self.first_turn.map(|first| first + row as i64),
        }
    }
}

/// One family's values in a batch.
struct FamilyCells<'a> {
    fixed: Vec<(&'a [u8], BinaryArray)>,
    map: Option<Entries<'a>>,
    /// One for each of `fixed`, and then the map's.
    times: Vec<CellTimes>,
    has_times: bool,
}

struct Entries<'a> {
    map: &'a MapArray,
    /// Both start at the map's first offset.
    qualifiers: BinaryArray,
    values: BinaryArray,
}

impl<'a> FamilyCells<'a> {
    fn new(family: &'a FamilyColumns, rows: &'a RecordBatch) -> Result<Self, BadValue> {
        let name = |position: usize| rows.schema_ref().field(position).name().as_str();
        let fixed = |(qualifier, position): &'a (Vec<u8>, usize)| {
            let values = bounded(rows.column(*position), MAX_VALUE_BYTES, "a value")
                .map_err(bad(name(*position)))?;
            Ok((qualifier.as_slice(), values))
        };
        let map =
            |position| Entries::new(rows.column(position).as_map()).map_err(bad(name(position)));
        let times = |position| {
            CellTimes::new(
                family.times.get(&position).copied().unwrap_or_default(),
                position,
                rows,
            )
        };
        let positions = family
            .fixed
            .iter()
            .map(|(_, position)| *position)
            .chain(family.map);
        Ok(Self {
            times: positions.map(times).collect::<Result<_, BadValue>>()?,
            has_times: !family.times.is_empty(),
            fixed: family
                .fixed
                .iter()
                .map(fixed)
                .collect::<Result<_, BadValue>>()?,
            map: family.map.map(map).transpose()?,
        })
    }

    /// A map's entry comes after a named column, and so wins over one with its qualifier.
    /// Each cell comes with its column's times and its place among the map's entries.
    fn of(&self, row: usize) -> impl Iterator<Item = (&[u8], Option<&[u8]>, &CellTimes, usize)> {
        let fixed = self.fixed.iter().zip(&self.times);
        let fixed = fixed
            .map(move |((qualifier, values), times)| (*qualifier, bytes_at(values, row), times, 0));
        let entries = self
            .map
            .iter()
            .filter(move |entries| entries.map.is_valid(row))
            .flat_map(move |entries| {
                let offsets = entries.map.value_offsets();
                let range =
                    (offsets[row] - offsets[0]) as usize..(offsets[row + 1] - offsets[0]) as usize;
                let times = &self.times[self.fixed.len()];
                range.map(move |entry| {
                    (
                        entries.qualifiers.value(entry),
                        bytes_at(&entries.values, entry),
                        times,
                        entry,
                    )
                })
            });
        fixed.chain(entries)
    }
}

impl<'a> Entries<'a> {
    /// A slice of a batch still holds the other rows' entries, which must not count against it.
    fn new(map: &'a MapArray) -> Result<Self, String> {
        let offsets = map.value_offsets();
        let own = |array: &ArrayRef| {
            array.slice(
                offsets[0] as usize,
                (offsets[map.len()] - offsets[0]) as usize,
            )
        };
        Ok(Self {
            map,
            qualifiers: bounded(&own(map.keys()), MAX_QUALIFIER_BYTES, "a qualifier")?,
            values: bounded(&own(map.values()), MAX_VALUE_BYTES, "a value")?,
        })
    }
}

#[inline]
fn bytes_at(values: &BinaryArray, row: usize) -> Option<&[u8]> {
    values.is_valid(row).then(|| values.value(row))
}

pub fn bad(column: &str) -> impl Fn(String) -> BadValue {
    move |cause| BadValue {
        column: column.to_owned(),
        cause,
    }
}

fn bounded(array: &ArrayRef, limit: usize, what: &str) -> Result<BinaryArray, String> {
    let values = values::to_bytes(array)?;
    if values.values().len() <= limit {
        return Ok(values);
    }
    match values.offsets().lengths().max() {
        Some(length) if length > limit => Err(format!(
            "{what} of {length} bytes is over the limit of {limit}"
        )),
        _ => Ok(values),
    }
}

fn row_keys(array: &ArrayRef) -> Result<BinaryArray, BadValue> {
    let keys = bounded(array, MAX_ROW_BYTES, "a row key").map_err(bad(ROW_KEY))?;
    if keys.null_count() > 0 {
        return Err(bad(ROW_KEY)("the row key is NULL".into()));
    }
    if keys.offsets().lengths().any(|length| length == 0) {
        return Err(bad(ROW_KEY)("the row key is empty".into()));
    }
    Ok(keys)
}

pub fn timestamps(array: &ArrayRef) -> Result<Int64Array, String> {
    let millis = values::millis(array)?;
    match millis
        .iter()
        .flatten()
        .find(|millis| !(0..=LATEST_TIMESTAMP).contains(millis))
    {
        Some(millis) => Err(format!(
            "{} ms from 1970 is outside the years 1970 to 9999",
            private(millis)
        )),
        None => Ok(millis),
    }
}

/// From seconds to milliseconds.
pub fn ttls(array: &ArrayRef) -> Result<Int64Array, String> {
    values::integers(array)?.try_unary(|seconds| match i32::try_from(seconds) {
        Ok(1..) => Ok(seconds * 1000),
        _ => Err(format!(
            "a TTL is from 1 to {} seconds, or NULL for none, and not {}",
            i32::MAX,
            private(seconds)
        )),
    })
}
