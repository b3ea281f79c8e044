//! Converts Arrow values and text to serialised CQL values: exactly, or not at all.

mod datum;
mod fit;
mod json;
mod number;
#[cfg(test)]
mod tests;
mod time;

use std::{io::Write, net::IpAddr};

use bulkload_cassandra::{
    bytes::{fill_vint_length, put_signed_vint},
    schema::{CqlType, UserType},
    value::{NULL_ITEM, Sorter, put_item},
};
use chrono_tz::Tz;
use itertools::Itertools;
use uuid::Uuid;

use self::number::Numbers;
pub use self::{
    datum::{Datum, Reader},
    fit::check,
    time::in_units,
};

/// The error is a clause about the value, for a bad record.
type Converted = Result<(), String>;

/// Why a single value is not stored.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Misfit {
    #[error("is not a valid")]
    Malformed,
    #[error("is outside the range of")]
    OutOfRange,
    #[error("would have to be rounded to fit")]
    Rounded,
    #[error("has more than {0} digits, the limit for")]
    TooManyDigits(usize),
    #[error("mixes signs, and so is not a valid")]
    MixedSigns,
    #[error("is not 0x and pairs of hexadecimal digits, as text must be for a")]
    NotHexadecimal,
}

/// The position of `name`: exact, or else the only one that differs just in case.
pub fn find_name<'a>(name: &str, names: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    let similar = || names.clone().positions(|other| other.eq_ignore_ascii_case(name)).exactly_one().ok();
    names.clone().position(|other| other == name).or_else(similar)
}

/// Reuses its memory from one value to the next.
pub struct Converter {
    /// Of times that name none.
    zone: Tz,
    numbers: Numbers,
    sorter: Sorter,
    /// The fields of the user types that are being converted, innermost last: where each lies in the output.
    fields: Vec<Option<[usize; 2]>>,
}

impl Converter {
    pub fn new(zone: Tz) -> Self {
        Self { zone, numbers: Numbers::default(), sorter: Sorter::default(), fields: Vec::new() }
    }

    /// Appends a column's value, or returns false for NULL. The commonest types skip the general conversion.
    #[inline(always)]
    pub fn put(&mut self, cql_type: &CqlType, datum: Datum<'_>, out: &mut Vec<u8>) -> Result<bool, String> {
        match (datum, cql_type) {
            (Datum::Null, _) => return Ok(false),
            (Datum::Text(text), CqlType::Text) => out.extend_from_slice(text.as_bytes()),
            (Datum::Integer(number), CqlType::BigInt) if let Ok(number) = i64::try_from(number) => {
                out.extend_from_slice(&number.to_be_bytes());
            }
            (Datum::Timestamp(nanoseconds), CqlType::Timestamp) if let Ok(time) = in_units(nanoseconds, 1_000_000) => {
                out.extend_from_slice(&time.to_be_bytes());
            }
            (Datum::Text("null"), _) if is_composite(cql_type) => return Ok(false),
            _ => self.put_value(cql_type, datum, out)?,
        }
        Ok(true)
    }

    fn put_value(&mut self, cql_type: &CqlType, datum: Datum<'_>, out: &mut Vec<u8>) -> Converted {
        if matches!(datum, Datum::Null) {
            return Err("a collection cannot hold NULL".into());
        }
        if is_composite(cql_type) {
            return self.put_composite(cql_type, datum, out);
        }
        self.put_scalar(cql_type, datum, out).map_err(|misfit| format!("{datum} {misfit} {cql_type}"))
    }

    #[inline]
    fn put_scalar(&mut self, cql_type: &CqlType, datum: Datum<'_>, out: &mut Vec<u8>) -> Result<(), Misfit> {
        fn narrow<T: TryFrom<i128>>(value: Result<i128, Misfit>) -> Result<T, Misfit> {
            value?.try_into().map_err(|_| Misfit::OutOfRange)
        }
        let numbers = &mut self.numbers;
        match cql_type {
            CqlType::TinyInt => out.extend_from_slice(&narrow::<i8>(numbers.integer(datum))?.to_be_bytes()),
            CqlType::SmallInt => out.extend_from_slice(&narrow::<i16>(numbers.integer(datum))?.to_be_bytes()),
            CqlType::Int => out.extend_from_slice(&narrow::<i32>(numbers.integer(datum))?.to_be_bytes()),
            CqlType::BigInt => out.extend_from_slice(&narrow::<i64>(numbers.integer(datum))?.to_be_bytes()),
            CqlType::VarInt => numbers.put_varint(datum, out)?,
            CqlType::Decimal => numbers.put_decimal(datum, out)?,
            CqlType::Float => out.extend_from_slice(&numbers.float(datum)?.to_be_bytes()),
            CqlType::Double => out.extend_from_slice(&numbers.double(datum)?.to_be_bytes()),
            CqlType::Boolean => out.push(boolean(datum).ok_or(Misfit::Malformed)?.into()),
            CqlType::Timestamp => out.extend_from_slice(&time::timestamp(datum, self.zone)?.to_be_bytes()),
            CqlType::Date => out.extend_from_slice(&(time::date(datum, self.zone)? ^ i32::MIN).to_be_bytes()),
            CqlType::Time => out.extend_from_slice(&time::time(datum)?.to_be_bytes()),
            CqlType::Duration => time::duration(datum)?.into_iter().for_each(|part| put_signed_vint(out, part)),
            CqlType::Blob => put_blob(datum, out)?,
            CqlType::Inet => put_inet(datum, out).ok_or(Misfit::Malformed)?,
            CqlType::Uuid | CqlType::TimeUuid => {
                let uuid = uuid(datum).filter(|uuid| *cql_type == CqlType::Uuid || uuid.get_version_num() == 1);
                out.extend_from_slice(uuid.ok_or(Misfit::Malformed)?.as_bytes());
            }
            _ => {
                let start = out.len();
                put_text(datum, out)
                    .filter(|()| *cql_type == CqlType::Text || out[start..].is_ascii())
                    .ok_or(Misfit::Malformed)?;
            }
        }
        Ok(())
    }

    fn put_composite(&mut self, cql_type: &CqlType, datum: Datum<'_>, out: &mut Vec<u8>) -> Converted {
        let start = out.len();
        let mut count = 0;
        let expect = |count: usize, expected: usize| match count == expected {
            true => Ok(()),
            false => Err(format!("{datum} has {count} items, but {cql_type} takes {expected}")),
        };
        match cql_type {
            CqlType::List { element, .. } | CqlType::Set { element, .. } => {
                out.extend_from_slice(&[0; 4]);
                datum.for_each_item(&mut |item| {
                    count += 1;
                    put_item(out, |out| self.put_value(element, item, out))
                })?;
                if matches!(cql_type, CqlType::Set { .. }) {
                    count = self.sorter.sort(out, start + 4, element, 1);
                }
            }
            CqlType::Map { key: key_type, value: value_type, .. } => {
                out.extend_from_slice(&[0; 4]);
                datum.for_each_entry(&mut |key, value| {
                    put_item(out, |out| self.put_value(key_type, key, out))?;
                    put_item(out, |out| self.put_value(value_type, value, out))
                })?;
                count = self.sorter.sort(out, start + 4, key_type, 2);
            }
            CqlType::Vector { element, dimension } => {
                let has_lengths = element.fixed_length().is_none();
                datum.for_each_item(&mut |item| {
                    count += 1;
                    let placeholder = out.len();
                    out.extend(has_lengths.then_some(0));
                    self.put_value(element, item, out)?;
                    if has_lengths {
                        fill_vint_length(out, placeholder);
                    }
                    Ok(())
                })?;
                return expect(count, *dimension);
            }
            CqlType::User { definition, .. } => return self.put_user_type(definition, datum, out),
            _ => {
                datum.for_each_item(&mut |item| {
                    count += 1;
                    cql_type.field(count - 1).map_or(Ok(()), |field| self.put_field(field, item, out))
                })?;
                return expect(count, cql_type.fields().count());
            }
        }
        out[start..start + 4].copy_from_slice(&(count as u32).to_be_bytes());
        Ok(())
    }

    fn put_field(&mut self, cql_type: &CqlType, datum: Datum<'_>, out: &mut Vec<u8>) -> Converted {
        if matches!(datum, Datum::Null) {
            out.extend_from_slice(&NULL_ITEM);
            return Ok(());
        }
        put_item(out, |out| self.put_value(cql_type, datum, out))
    }

    /// Appends the fields as they come, then again in the type's order, and drops the first copy.
    fn put_user_type(&mut self, definition: &UserType, datum: Datum<'_>, out: &mut Vec<u8>) -> Converted {
        let (start, first_field) = (out.len(), self.fields.len());
        self.fields.resize(first_field + definition.fields.len(), None);
        let converted = datum.for_each_entry(&mut |key, value| {
            let names = definition.fields.iter().map(|(name, _)| name.as_str());
            let index = match key {
                // Cassandra's own JSON puts quotes around a name with capitals.
                Datum::Text(name) => {
                    find_name(name, names.clone()).or_else(|| find_name(name.trim_matches('"'), names))
                }
                _ => None,
            };
            let index = index.ok_or_else(|| format!("the type {} has no field {key}", definition.name))?;
            let (name, cql_type) = &definition.fields[index];
            let field_start = out.len();
            self.put_field(cql_type, value, out).map_err(|cause| format!("field {name}: {cause}"))?;
            self.fields[first_field + index] = Some([field_start, out.len()]);
            Ok(())
        });
        let end = out.len();
        for field in self.fields.drain(first_field..) {
            match field {
                Some([start, end]) => out.extend_from_within(start..end),
                None => out.extend_from_slice(&NULL_ITEM),
            }
        }
        out.drain(start..end);
        converted
    }
}

#[inline]
fn is_composite(cql_type: &CqlType) -> bool {
    use CqlType::*;
    matches!(cql_type, List { .. } | Set { .. } | Map { .. } | Tuple(_) | User { .. } | Vector { .. })
}

fn boolean(datum: Datum<'_>) -> Option<bool> {
    const WORDS: [[&str; 2]; 4] = [["false", "true"], ["f", "t"], ["no", "yes"], ["0", "1"]];
    match datum {
        Datum::Boolean(value) => Some(value),
        Datum::Integer(value @ (0 | 1)) => Some(value == 1),
        Datum::Text(text) | Datum::Number(text) => {
            let found = WORDS.as_flattened().iter().position(|word| word.eq_ignore_ascii_case(text.trim_ascii()));
            found.map(|index| index % 2 == 1)
        }
        _ => None,
    }
}

fn put_text(datum: Datum<'_>, out: &mut Vec<u8>) -> Option<()> {
    match datum {
        Datum::Text(text) | Datum::Number(text) => out.write_all(text.as_bytes()).ok(),
        Datum::Bytes(bytes) => out.write_all(simdutf8::basic::from_utf8(bytes).ok()?.as_bytes()).ok(),
        Datum::Boolean(_) | Datum::Integer(_) => write!(out, "{datum}").ok(),
        _ => None,
    }
}

fn put_blob(datum: Datum<'_>, out: &mut Vec<u8>) -> Result<(), Misfit> {
    match datum {
        Datum::Bytes(bytes) => out.extend_from_slice(bytes),
        Datum::Text(text) => {
            let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).ok_or(Misfit::NotHexadecimal)?;
            let start = out.len();
            out.resize(start + digits.len() / 2, 0);
            hex::decode_to_slice(digits, &mut out[start..]).map_err(|_| Misfit::NotHexadecimal)?;
        }
        _ => return Err(Misfit::Malformed),
    }
    Ok(())
}

fn put_inet(datum: Datum<'_>, out: &mut Vec<u8>) -> Option<()> {
    match datum {
        Datum::Bytes(bytes) if matches!(bytes.len(), 4 | 16) => out.extend_from_slice(bytes),
        // Java, and so CQL, reads `::ffff:1.2.3.4` as `1.2.3.4`.
        Datum::Text(text) => match text.trim_ascii().parse::<IpAddr>().ok()?.to_canonical() {
            IpAddr::V4(address) => out.extend_from_slice(&address.octets()),
            IpAddr::V6(address) => out.extend_from_slice(&address.octets()),
        },
        _ => return None,
    }
    Some(())
}

fn uuid(datum: Datum<'_>) -> Option<Uuid> {
    match datum {
        Datum::Bytes(bytes) => Uuid::from_slice(bytes).ok(),
        Datum::Text(text) => Uuid::try_parse(text.trim_ascii()).ok(),
        _ => None,
    }
}
