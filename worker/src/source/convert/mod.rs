//! Builds Arrow columns of the types that SQL sees. A value that would lose information becomes a fault.

pub mod json;
pub mod number;
mod plain_time;
pub mod time;
pub mod typed;

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, BinaryArray, BooleanArray, PrimitiveBuilder, StringBuilder},
    datatypes::*,
};

use self::{number::Separators, time::Calendar};
use super::types;

/// Why a text is not a value of its type.
pub type Flaw = &'static str;

/// A column, and the rows that it has no value for, each with its cause.
pub struct Converted {
    pub array: ArrayRef,
    pub faults: Vec<(usize, String)>,
}

impl From<ArrayRef> for Converted {
    fn from(array: ArrayRef) -> Self {
        Self { array, faults: Vec::new() }
    }
}

/// How to read the values of one column.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub separators: Separators,
    pub calendar: &'a Calendar,
    /// Whether the user gave the type. If not, it came from the first records, and what does not fit it exactly is
    /// a fault: the user has not agreed to convert text or to drop a field.
    pub declared: bool,
}

/// A value as messages show it: quoted, on one line and short.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

fn refusal(text: &str, to: &DataType, flaw: &str) -> String {
    format!("cannot read {} as {}: {flaw}", excerpt(text), types::name(to))
}

/// Reads texts as values of the type `to`. Spaces around a typed value don't count, and a nested one is JSON.
pub fn from_text<'a>(
    texts: impl ExactSizeIterator<Item = Option<&'a str>> + Clone,
    to: &DataType,
    rules: Rules,
) -> Converted {
    if to == &DataType::Utf8 {
        let mut builder = StringBuilder::with_capacity(texts.len(), texts.clone().flatten().map(str::len).sum());
        texts.for_each(|text| builder.append_option(text));
        return Converted::from(Arc::new(builder.finish()) as ArrayRef);
    }
    if to == &DataType::Binary {
        return Converted::from(Arc::new(texts.collect::<BinaryArray>()) as ArrayRef);
    }
    let texts = texts.map(|text| text.map(str::trim).filter(|text| !text.is_empty()));
    let Rules { separators, calendar, .. } = rules;
    let (mut plain, mut printed) = (String::new(), String::new());
    macro_rules! numbers {
        ($arrow:ty, $parse:expr) => {
            parse_each::<$arrow>(texts, to, |text| $parse(separators.normalize(text, &mut plain)?))
        };
    }
    match *to {
        DataType::Int8 => numbers!(Int8Type, number::integer),
        DataType::Int16 => numbers!(Int16Type, number::integer),
        DataType::Int32 => numbers!(Int32Type, number::integer),
        DataType::Int64 => numbers!(Int64Type, number::integer),
        DataType::Float32 => numbers!(Float32Type, |text| number::float(text, &mut printed)),
        DataType::Float64 => numbers!(Float64Type, |text| number::float(text, &mut printed)),
        DataType::Decimal128(p, s) => numbers!(Decimal128Type, |text| number::decimal(text, p, s)),
        DataType::Decimal256(p, s) => numbers!(Decimal256Type, |text| number::wide_decimal(text, p, s)),
        DataType::Date32 => parse_each::<Date32Type>(texts, to, |text| calendar.date(text)),
        DataType::Time64(_) => parse_each::<Time64NanosecondType>(texts, to, |text| calendar.time(text)),
        DataType::Timestamp(unit @ TimeUnit::Nanosecond, _) => {
            parse_each::<TimestampNanosecondType>(texts, to, |text| calendar.timestamp(text, unit))
        }
        DataType::Timestamp(unit, _) => {
            parse_each::<TimestampMicrosecondType>(texts, to, |text| calendar.timestamp(text, unit))
        }
        DataType::Boolean => {
            let mut faults = Vec::new();
            let values = texts.enumerate().map(|(row, text)| {
                let text = text?;
                number::boolean(text).map_err(|flaw| faults.push((row, refusal(text, to, flaw)))).ok()
            });
            Converted { array: Arc::new(values.collect::<BooleanArray>()), faults }
        }
        DataType::List(_) | DataType::Map(..) | DataType::Struct(_) => {
            json::from_json(&texts.collect::<Vec<_>>(), to, rules)
        }
        _ => Converted {
            array: arrow::array::new_null_array(to, texts.len()),
            faults: texts
                .enumerate()
                .filter_map(|(row, text)| Some((row, refusal(text?, to, "the type has no spelling as text"))))
                .collect(),
        },
    }
}

fn parse_each<'a, T: ArrowPrimitiveType>(
    texts: impl ExactSizeIterator<Item = Option<&'a str>>,
    to: &DataType,
    mut parse: impl FnMut(&str) -> Result<T::Native, Flaw>,
) -> Converted {
    let mut builder = PrimitiveBuilder::<T>::with_capacity(texts.len()).with_data_type(to.clone());
    let mut faults = Vec::new();
    for (row, text) in texts.enumerate() {
        let value = text.and_then(|text| parse(text).map_err(|flaw| faults.push((row, refusal(text, to, flaw)))).ok());
        builder.append_option(value);
    }
    Converted { array: Arc::new(builder.finish()), faults }
}

/// Moves the faults of a list's items or a map's entries to the rows that hold them.
fn lift(faults: Vec<(usize, String)>, offsets: &[i32]) -> impl Iterator<Item = (usize, String)> {
    faults.into_iter().map(|(item, cause)| (offsets.partition_point(|&start| start as usize <= item) - 1, cause))
}

/// Says which field of a struct its faults are in.
fn within(faults: Vec<(usize, String)>, field: &Field) -> impl Iterator<Item = (usize, String)> {
    faults.into_iter().map(|(row, cause)| (row, format!("in `{}`, {cause}", field.name())))
}

fn unseen_field(name: &str) -> String {
    format!(
        "it has a field {} that the source's first records lack; give the column's type in `columns`, as a struct \
         of the fields to keep or as a map",
        excerpt(name)
    )
}
