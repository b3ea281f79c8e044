//! The reserved columns that every database takes alike: `_order`, and the limit on write times.
//!
//! The shuffle sorts by key and then by source order, so `_order` travels in the key:
//!
//! ```text
//! route | the rest of the key, escaped | `_order` (8), big-endian and with its sign flipped
//! ```

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, Int64Array},
    compute::{CastOptions, cast, cast_with_options, max},
    datatypes::{DataType, Int64Type, Schema, TimeUnit},
    record_batch::RecordBatch,
};
use bulkload_base::error::{Error, Result};
use bulkload_connector::{
    escape::{escape, unescape},
    record::{OwnedRecord, Record, RecordBuffer, Records},
    reserved::{ORDER, TIMESTAMP, TIMESTAMP_OF},
    sink::{BadValue, Layout, PlannedTable},
};
use bulkload_sql::Encoder;
use bulkload_values::private;
use chrono::{DateTime, TimeDelta};

/// How far ahead a row's write time may be. A mistake of time zone stays within it, and one of unit or year does not.
const MOST_AHEAD: TimeDelta = TimeDelta::days(1);

pub struct OrderedEncoder {
    layout: Arc<dyn Layout>,
    order: Option<usize>,
    /// The columns of write times that come from files, and the latest second that they may hold.
    times: Vec<usize>,
    latest: i64,
}

impl OrderedEncoder {
    /// `is_reserved` says whether a name has its special meaning, and is no column of the table.
    pub fn new(
        layout: Arc<dyn Layout>,
        table: &PlannedTable,
        columns: &Schema,
        is_reserved: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        use DataType::*;
        let order = columns
            .column_with_name(ORDER)
            .filter(|_| is_reserved(ORDER));
        if let Some(other) = order.map(|(_, field)| field.data_type())
            && !(other.is_integer()
                || matches!(
                    other,
                    Utf8 | Null | Timestamp(..) | Date32 | Decimal128(_, 0)
                ))
        {
            let other = bulkload_values::types::name(other);
            let cause = format!("its type is {other}, and it must be a whole number or a time");
            return Err(Error::spec(cause).at(format!("column `{ORDER}`")));
        }
        let is_time = |name: &str| name == TIMESTAMP || name.starts_with(TIMESTAMP_OF);
        let is_checked = !table.reads_live && layout.timeline().is_some();
        let times = (0..columns.fields().len())
            .filter(|&at| is_checked && is_time(columns.field(at).name()));
        let (times, latest) = (times.collect(), (table.started + MOST_AHEAD).timestamp());
        Ok(Self {
            layout,
            order: order.map(|(position, _)| position),
            times,
            latest,
        })
    }

    /// Whether its records need [`Unpacked`].
    pub fn packs_order(&self) -> bool {
        self.order.is_some()
    }

    fn check_times(&self, rows: &RecordBatch) -> Result<(), BadValue> {
        for &position in &self.times {
            let second = latest_second(rows.column(position));
            if let Some(second) = second.filter(|&second| second > self.latest) {
                let time = DateTime::from_timestamp(second, 0)
                    .map_or(format!("{second} s"), |time| time.to_string());
                let cause = format!(
                    "{} is over a day ahead, and would hide every write until then",
                    private(time)
                );
                return Err(BadValue {
                    column: rows.schema_ref().field(position).name().clone(),
                    cause,
                });
            }
        }
        Ok(())
    }
}

/// `None` for NULLs, and for what is no time, which the layout refuses.
fn latest_second(times: &ArrayRef) -> Option<i64> {
    let (factor, divisor) = match times.data_type() {
        DataType::Map(..) => {
            let (map, offsets) = (times.as_map(), times.as_map().value_offsets());
            return latest_second(&map.values().slice(
                offsets[0] as usize,
                (offsets[map.len()] - offsets[0]) as usize,
            ));
        }
        DataType::Date32 => (86_400, 1),
        DataType::Timestamp(TimeUnit::Second, _) => (1, 1),
        DataType::Timestamp(TimeUnit::Millisecond, _) | DataType::Date64 => (1, 1000),
        DataType::Timestamp(TimeUnit::Microsecond, _) => (1, 1_000_000),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => (1, 1_000_000_000),
        _ => return None,
    };
    Some(
        max(cast(times, &DataType::Int64)
            .ok()?
            .as_primitive::<Int64Type>())?
            * factor
            / divisor,
    )
}

fn orders(column: &ArrayRef) -> Result<Int64Array, BadValue> {
    let exactly = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    let bad = |error| BadValue {
        column: ORDER.into(),
        cause: format!("it is not a BIGINT: {}", private(error)),
    };
    Ok(cast_with_options(column, &DataType::Int64, &exactly)
        .map_err(bad)?
        .as_primitive()
        .clone())
}

impl Encoder for OrderedEncoder {
    fn route_columns(&self) -> Vec<usize> {
        self.layout.route_columns()
    }

    fn routes(&self, columns: &[ArrayRef], emit: &mut dyn FnMut(&[u8])) -> Result<(), BadValue> {
        self.layout.routes(columns, emit)
    }

    fn route_of<'key>(&self, key: &'key [u8]) -> &'key [u8] {
        self.layout.route_of(key)
    }

    fn is_keyed_by_ordinal(&self) -> bool {
        self.layout.is_keyed_by_ordinal()
    }

    fn encode(
        &self,
        rows: &RecordBatch,
        ordinals: &[u64],
        records: &mut RecordBuffer,
    ) -> Result<(), BadValue> {
        self.check_times(rows)?;
        let Some(position) = self.order else {
            return self.layout.encode(rows, ordinals, records);
        };
        let (orders, mut by_row, mut key) = (
            orders(rows.column(position))?,
            RecordBuffer::default(),
            Vec::new(),
        );
        self.layout.encode(
            rows,
            &Vec::from_iter(0..rows.num_rows() as u64),
            &mut by_row,
        )?;
        for record in by_row.iter() {
            let (row, route) = (record.ordinal as usize, self.route_of(record.key));
            let order = if orders.is_valid(row) {
                orders.value(row)
            } else {
                i64::MIN
            };
            route.clone_into(&mut key);
            escape(&record.key[route.len()..], &mut key);
            key.extend_from_slice(&(order ^ i64::MIN).to_be_bytes());
            records.push(&key, ordinals[row], record.value);
        }
        Ok(())
    }
}

/// Sorted records with their own keys again, and their `_order` beside them.
pub struct Unpacked<'a> {
    layout: &'a dyn Layout,
    records: Box<dyn Records + 'a>,
    held: OwnedRecord,
    rest: Vec<u8>,
}

impl<'a> Unpacked<'a> {
    pub fn new(layout: &'a dyn Layout, records: Box<dyn Records + 'a>) -> Self {
        Self {
            layout,
            records,
            held: OwnedRecord::default(),
            rest: Vec::new(),
        }
    }
}

impl Records for Unpacked<'_> {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        let Some(record) = self.records.next()? else {
            return Ok(None);
        };
        let (key, order) = record
            .key
            .split_last_chunk()
            .expect("a packed key ends with its order");
        let route = self.layout.route_of(key);
        self.held.set(&Record {
            key: route,
            order: u64::from_be_bytes(*order),
            ..record
        });
        unescape(&key[route.len()..], &mut self.rest);
        self.held.key.extend_from_slice(&self.rest);
        Ok(Some(self.held.get()))
    }
}
