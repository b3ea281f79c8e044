//! One value of an Arrow array or of nested text, whatever its type.

use std::fmt;

use arrow::{
    array::*,
    buffer::{NullBuffer, OffsetBuffer, ScalarBuffer},
    compute::{CastOptions, cast_with_options},
    datatypes::*,
    error::ArrowError,
};
use bulkload_values::{Part, Syntax};
use chrono::DateTime;

pub const NANOSECONDS_PER_DAY: i128 = 86_400_000_000_000;

#[derive(Clone, Copy)]
pub enum Datum<'a> {
    Null,
    Boolean(bool),
    Integer(i128),
    Float(f32),
    Double(f64),
    /// The unscaled value and the scale.
    Decimal(i256, i8),
    Text(&'a str, Syntax),
    Bytes(&'a [u8]),
    /// Nanoseconds from 1970 to the start of the day, in no time zone.
    Date(i128),
    /// Nanoseconds since midnight.
    Time(i128),
    /// Nanoseconds since 1970.
    Timestamp(i128),
    /// Months, days and nanoseconds.
    Duration([i128; 3]),
    /// The items, and the range of them that is this list's.
    List(&'a Reader, [usize; 2]),
    Map(&'a [Reader; 2], [usize; 2]),
    Struct(&'a [(String, Reader)], usize),
}

impl<'a> From<Option<&'a Part<'_>>> for Datum<'a> {
    fn from(part: Option<&'a Part<'_>>) -> Self {
        part.map_or(Self::Null, |part| Self::Text(&part.text, part.syntax))
    }
}

/// A number has the shortest digits that identify it. The rest is for messages.
impl fmt::Display for Datum<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Null => write!(out, "NULL"),
            Self::Boolean(value) => write!(out, "{value}"),
            Self::Integer(value) | Self::Time(value) => write!(out, "{value}"),
            Self::Float(value) => write!(out, "{value:?}"),
            Self::Double(value) => write!(out, "{value:?}"),
            Self::Decimal(unscaled, scale) => write!(
                out,
                "{}",
                Decimal256Type::format_decimal(unscaled, 76, scale)
            ),
            Self::Text(text, _) => write!(out, "{text}"),
            Self::Bytes(bytes) => write!(out, "a value of {} bytes", bytes.len()),
            Self::Date(nanoseconds) | Self::Timestamp(nanoseconds) => {
                let seconds =
                    i64::try_from(nanoseconds.div_euclid(1_000_000_000)).unwrap_or(i64::MAX);
                match DateTime::from_timestamp(
                    seconds,
                    nanoseconds.rem_euclid(1_000_000_000) as u32,
                ) {
                    Some(time) => write!(out, "{time:?}"),
                    None => write!(out, "the time {nanoseconds} ns from 1970"),
                }
            }
            Self::Duration([months, days, nanoseconds]) => {
                write!(out, "{months} months, {days} days and {nanoseconds} ns")
            }
            Self::List(..) => write!(out, "a list"),
            Self::Map(..) => write!(out, "a map"),
            Self::Struct(..) => write!(out, "a struct"),
        }
    }
}

/// An array, cast once to one of a few types without loss.
pub struct Reader {
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Null,
    Boolean(BooleanArray),
    Signed(ScalarBuffer<i64>),
    Unsigned(ScalarBuffer<u64>),
    Float(ScalarBuffer<f32>),
    Double(ScalarBuffer<f64>),
    Decimal(ScalarBuffer<i256>, i8),
    Text(StringArray, Syntax),
    Bytes(BinaryArray),
    /// Counts of a unit of so many nanoseconds, and what they stand for.
    Temporal(ScalarBuffer<i64>, i64, fn(i128) -> Datum<'static>),
    Interval(ScalarBuffer<IntervalMonthDayNano>),
    List(OffsetBuffer<i32>, Box<Reader>),
    Map(OffsetBuffer<i32>, Box<[Reader; 2]>),
    Struct(Vec<(String, Reader)>),
}

impl Reader {
    /// A column that is always NULL.
    pub const NULL: Self = Self {
        nulls: None,
        values: Values::Null,
    };

    pub fn new(array: &dyn Array) -> Result<Self, ArrowError> {
        use DataType::*;
        let strictly = CastOptions {
            safe: false,
            ..CastOptions::default()
        };
        // Arrow would rebuild an array that has the type already, which tells with thousands of columns.
        let cast = |to: &DataType| match array.data_type() == to {
            true => Ok(array.slice(0, array.len())),
            false => cast_with_options(array, to, &strictly),
        };
        let longs = || cast(&Int64).map(|array| array.as_primitive::<Int64Type>().values().clone());
        let nanoseconds = |unit: &TimeUnit| match unit {
            TimeUnit::Second => 1_000_000_000,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1_000,
            TimeUnit::Nanosecond => 1,
        };
        let values = match array.data_type() {
            Null => Values::Null,
            Boolean => Values::Boolean(array.as_boolean().clone()),
            Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 => Values::Signed(longs()?),
            UInt64 => Values::Unsigned(array.as_primitive::<UInt64Type>().values().clone()),
            Float16 | Float32 => Values::Float(
                cast(&Float32)?
                    .as_primitive::<Float32Type>()
                    .values()
                    .clone(),
            ),
            Float64 => Values::Double(array.as_primitive::<Float64Type>().values().clone()),
            Decimal32(_, scale)
            | Decimal64(_, scale)
            | Decimal128(_, scale)
            | Decimal256(_, scale) => {
                let wide = cast(&Decimal256(DECIMAL256_MAX_PRECISION, *scale))?;
                Values::Decimal(
                    wide.as_primitive::<Decimal256Type>().values().clone(),
                    *scale,
                )
            }
            Utf8 | LargeUtf8 | Utf8View => {
                Values::Text(cast(&Utf8)?.as_string().clone(), Syntax::Field)
            }
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
                Values::Bytes(cast(&Binary)?.as_binary().clone())
            }
            Date32 => Values::Temporal(longs()?, NANOSECONDS_PER_DAY as i64, Datum::Date),
            Date64 => Values::Temporal(longs()?, 1_000_000, Datum::Date),
            Time32(unit) | Time64(unit) => {
                Values::Temporal(longs()?, nanoseconds(unit), Datum::Time)
            }
            Timestamp(unit, _) => Values::Temporal(longs()?, nanoseconds(unit), Datum::Timestamp),
            Duration(unit) => Values::Temporal(longs()?, nanoseconds(unit), |length| {
                Datum::Duration([0, 0, length])
            }),
            Interval(_) => {
                let intervals = cast(&Interval(IntervalUnit::MonthDayNano))?;
                Values::Interval(
                    intervals
                        .as_primitive::<IntervalMonthDayNanoType>()
                        .values()
                        .clone(),
                )
            }
            List(item)
            | LargeList(item)
            | ListView(item)
            | LargeListView(item)
            | FixedSizeList(item, _) => {
                let lists = cast(&DataType::new_list(item.data_type().clone(), true))?;
                let lists = lists.as_list::<i32>();
                Values::List(lists.offsets().clone(), Self::new(lists.values())?.into())
            }
            Map(..) => {
                let maps = array.as_map();
                Values::Map(
                    maps.offsets().clone(),
                    [Self::new(maps.keys())?, Self::new(maps.values())?].into(),
                )
            }
            Struct(fields) => {
                let fields = fields.iter().zip(array.as_struct().columns());
                let readers =
                    fields.map(|(field, column)| Ok((field.name().clone(), Self::new(column)?)));
                Values::Struct(readers.collect::<Result<_, ArrowError>>()?)
            }
            Dictionary(_, values) => return Self::new(&cast(values)?),
            other => {
                return Err(ArrowError::NotYetImplemented(format!(
                    "values of the type {other}"
                )));
            }
        };
        Ok(Self {
            nulls: array
                .nulls()
                .filter(|nulls| nulls.null_count() > 0)
                .cloned(),
            values,
        })
    }

    /// Of text whose every value is JSON.
    pub fn json(array: &dyn Array) -> Self {
        Self {
            nulls: array.nulls().cloned(),
            values: Values::Text(array.as_string().clone(), Syntax::Json),
        }
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Datum<'_> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Datum::Null;
        }
        let range =
            |offsets: &OffsetBuffer<i32>| [offsets[row] as usize, offsets[row + 1] as usize];
        match &self.values {
            Values::Null => Datum::Null,
            Values::Boolean(values) => Datum::Boolean(values.value(row)),
            Values::Signed(values) => Datum::Integer(values[row].into()),
            Values::Unsigned(values) => Datum::Integer(values[row].into()),
            Values::Float(values) => Datum::Float(values[row]),
            Values::Double(values) => Datum::Double(values[row]),
            Values::Decimal(values, scale) => Datum::Decimal(values[row], *scale),
            Values::Text(values, syntax) => Datum::Text(values.value(row), *syntax),
            Values::Bytes(values) => Datum::Bytes(values.value(row)),
            Values::Temporal(counts, unit, datum) => {
                datum(i128::from(counts[row]) * i128::from(*unit))
            }
            Values::Interval(values) => {
                let IntervalMonthDayNano {
                    months,
                    days,
                    nanoseconds,
                } = values[row];
                Datum::Duration([months.into(), days.into(), nanoseconds.into()])
            }
            Values::List(offsets, items) => Datum::List(items, range(offsets)),
            Values::Map(offsets, entries) => Datum::Map(entries, range(offsets)),
            Values::Struct(fields) => Datum::Struct(fields, row),
        }
    }
}
