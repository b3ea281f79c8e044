//! Builds Arrow columns of the types that SQL sees. A value that would lose information becomes a fault.

mod nested;
#[cfg(test)]
mod tests;
pub mod typed;

use std::sync::Arc;

use arrow::{
    array::{
        Array, ArrayRef, BinaryBuilder, BooleanArray, BooleanBufferBuilder, PrimitiveArray,
        PrimitiveBuilder, StringBuilder, UInt32Array, downcast_primitive_array, new_null_array,
        timezone,
    },
    buffer::NullBuffer,
    compute::take,
    datatypes::*,
};
use chrono::Utc;

pub use self::nested::split_json;
use crate::{Digits, Flaw, Notation, Part, Syntax, Written, excerpt, refusal, types};

/// A column, and the rows that it has no value for, each with its cause.
pub struct Converted {
    pub array: ArrayRef,
    pub faults: Vec<(usize, String)>,
}

impl From<ArrayRef> for Converted {
    fn from(array: ArrayRef) -> Self {
        Self {
            array,
            faults: Vec::new(),
        }
    }
}

impl Converted {
    /// Makes a column of `length` rows, which has these values at the ascending `rows`, and NULL elsewhere.
    pub fn spread(mut self, rows: &[usize], length: usize) -> Self {
        if rows.len() == length {
            return self;
        } else if rows.is_empty() {
            return new_null_array(self.array.data_type(), length).into();
        }
        let array = &self.array;
        let mut valid = BooleanBufferBuilder::new(length);
        valid.append_n(length, false);
        for (index, &row) in rows.iter().enumerate() {
            valid.set_bit(row, array.is_valid(index));
        }
        let valid = valid.finish().into();
        // `take` looks at every row, which in a sparse column costs more than all else.
        self.array = downcast_primitive_array!(
            array => Arc::new(scatter(array, rows, valid)),
            _ => {
                let indices = UInt32Array::from_iter_values(0..rows.len() as u32);
                take(array, &scatter(&indices, rows, valid), None).expect("each value is taken once")
            }
        );
        self.faults
            .iter_mut()
            .for_each(|(row, _)| *row = rows[*row]);
        self
    }
}

fn scatter<T: ArrowPrimitiveType>(
    array: &PrimitiveArray<T>,
    rows: &[usize],
    valid: NullBuffer,
) -> PrimitiveArray<T> {
    let mut values = vec![T::Native::default(); valid.len()];
    for (&row, &value) in rows.iter().zip(array.values()) {
        values[row] = value;
    }
    PrimitiveArray::new(values.into(), Some(valid)).with_data_type(array.data_type().clone())
}

/// Where a column's type comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Typing {
    /// The user named it.
    Declared,
    /// A cast, which asks for a float, a decimal or a timestamp to be rounded, and for the day of a timestamp.
    Cast,
    /// The first records. What does not fit exactly is a fault: the user has not agreed to convert text or to drop a field.
    Guessed,
}

/// How to read the values of one column.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub notation: &'a Notation,
    pub typing: Typing,
}

/// Reads fields as values of the type `to`.
pub fn from_text<'a>(
    texts: impl ExactSizeIterator<Item = Option<&'a str>> + Clone,
    to: &DataType,
    rules: Rules,
) -> Converted {
    build(
        texts.map(|text| {
            Some(Written {
                text: text?,
                syntax: Syntax::Field,
                notation: rules.notation,
            })
        }),
        to,
        rules,
    )
}

/// Reads JSON values, `None` being a missing one, as values of the type `to`.
pub fn from_json<'a>(
    values: impl Iterator<Item = Option<&'a str>>,
    to: &DataType,
    rules: Rules,
) -> Converted {
    from_parts(values.map(|json| Part::json(json?)).collect(), to, rules)
}

fn from_parts(mut parts: Vec<Option<Part>>, to: &DataType, rules: Rules) -> Converted {
    let (is_guessed, mut faults) = (rules.typing == Typing::Guessed, Vec::new());
    for (row, slot) in parts.iter_mut().enumerate() {
        let Some(part) = slot.take() else { continue };
        let unquoted = match part.unquoted() {
            Ok(Part {
                text,
                syntax: Syntax::Inner,
            }) if is_guessed && to != &DataType::Utf8 => Err(format!(
                "{} is a string, unlike the source's first values",
                excerpt(&text)
            )),
            other => other,
        };
        *slot = unquoted.map_err(|cause| faults.push((row, cause))).ok();
    }
    let mut converted = build(
        parts
            .iter()
            .map(|part| Some(part.as_ref()?.written(rules.notation))),
        to,
        rules,
    );
    converted.faults.append(&mut faults);
    if is_guessed && !to.is_nested() {
        converted
            .faults
            .iter_mut()
            .for_each(|(_, cause)| cause.push_str("; give the column's type in `columns`"));
    }
    converted
}

fn build<'a>(
    values: impl ExactSizeIterator<Item = Option<Written<'a>>> + Clone,
    to: &DataType,
    rules: Rules,
) -> Converted {
    let (rounds, mut faults) = (rules.typing == Typing::Cast, Vec::new());
    let mut refuse = |row, value: Written, flaw: Flaw| {
        faults.push((row, refusal(value.text, types::name(to), flaw)))
    };
    let trimmed = values.clone().map(|value| value?.trimmed()).enumerate();
    macro_rules! each {
        ($arrow:ty, $read:expr) => {{
            let mut builder =
                PrimitiveBuilder::<$arrow>::with_capacity(values.len()).with_data_type(to.clone());
            for (row, value) in trimmed {
                builder.append_option(
                    value.and_then(|value| {
                        $read(value).map_err(|flaw| refuse(row, value, flaw)).ok()
                    }),
                );
            }
            Arc::new(builder.finish())
        }};
    }
    let array: ArrayRef = match *to {
        DataType::Utf8 => {
            let bytes = values.clone().flatten().map(|value| value.text.len()).sum();
            let mut builder = StringBuilder::with_capacity(values.len(), bytes);
            values.for_each(|value| builder.append_option(value.map(|value| value.text)));
            Arc::new(builder.finish())
        }
        DataType::Binary => {
            let (mut builder, mut bytes) = (BinaryBuilder::new(), Vec::new());
            for (row, value) in values.enumerate() {
                bytes.clear();
                let read = |value: Written| {
                    value
                        .bytes(true, &mut bytes)
                        .map_err(|flaw| refuse(row, value, flaw))
                        .ok()
                };
                builder.append_option(value.and_then(read).map(|()| &bytes));
            }
            Arc::new(builder.finish())
        }
        DataType::Boolean => {
            let read = |(row, value): (_, Option<Written>)| {
                value.and_then(|value| {
                    value
                        .boolean()
                        .map_err(|flaw| refuse(row, value, flaw))
                        .ok()
                })
            };
            Arc::new(trimmed.map(read).collect::<BooleanArray>())
        }
        DataType::Int8 => each!(Int8Type, Written::integer),
        DataType::Int16 => each!(Int16Type, Written::integer),
        DataType::Int32 => each!(Int32Type, Written::integer),
        DataType::Int64 => each!(Int64Type, Written::integer),
        DataType::UInt64 => each!(UInt64Type, Written::integer),
        DataType::Float32 => each!(Float32Type, |value: Written| value.float(rounds)),
        DataType::Float64 => each!(Float64Type, |value: Written| value.float(rounds)),
        DataType::Decimal128(p, s) => each!(Decimal128Type, |value: Written| {
            let text = value.number()?;
            let digits = Digits::scan(&text)?;
            digits
                .scaled(p, s)
                .or_else(|_| digits.wide(p, s, rounds).map(i256::as_i128))
        }),
        DataType::Decimal256(p, s) => {
            each!(Decimal256Type, |value: Written| Digits::scan(
                &value.number()?
            )?
            .wide(p, s, rounds))
        }
        DataType::Date32 => each!(Date32Type, |value: Written| value.date(rounds)),
        DataType::Time64(TimeUnit::Nanosecond) => each!(Time64NanosecondType, Written::time),
        DataType::Timestamp(unit, ref name) => {
            // UTC needs no search among a zone's changes.
            let zone = name
                .as_deref()
                .filter(|&name| name != "UTC")
                .map(str::parse::<timezone::Tz>);
            let count = |value: Written| {
                let instant = match &zone {
                    _ if name.is_none() => value.wall_clock()?,
                    None => value.timestamp(&Utc)?,
                    Some(zone) => {
                        value.timestamp(zone.as_ref().map_err(|_| "the time zone is unknown")?)?
                    }
                };
                if rounds {
                    instant.rounded(unit)
                } else {
                    instant
                }
                .in_unit(unit)
            };
            match unit {
                TimeUnit::Second => each!(TimestampSecondType, count),
                TimeUnit::Millisecond => each!(TimestampMillisecondType, count),
                TimeUnit::Microsecond => each!(TimestampMicrosecondType, count),
                TimeUnit::Nanosecond => each!(TimestampNanosecondType, count),
            }
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            let read = |(row, value): (_, Option<Written>)| {
                let (months, days, nanos) = value.and_then(|value| {
                    value
                        .duration()
                        .map_err(|flaw| refuse(row, value, flaw))
                        .ok()
                })??;
                Some(IntervalMonthDayNano::new(months, days, nanos))
            };
            Arc::new(
                values
                    .enumerate()
                    .map(read)
                    .collect::<arrow::array::IntervalMonthDayNanoArray>(),
            )
        }
        DataType::List(_) | DataType::Map(..) | DataType::Struct(_) => {
            return nested::build(values.collect(), to, rules, from_parts);
        }
        _ => {
            trimmed.for_each(|(row, value)| {
                value
                    .into_iter()
                    .for_each(|value| refuse(row, value, "the type has no spelling as text"))
            });
            new_null_array(to, values.len())
        }
    };
    Converted { array, faults }
}
