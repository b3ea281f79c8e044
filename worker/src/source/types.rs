//! The type names of `columns`, and the Arrow types that SQL sees.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields, TimeUnit};
use itertools::Itertools;

use super::limits;

const NAMES: &str = "text, boolean, tinyint, smallint, int, bigint, float, double, decimal(p,s), date, time, \
                     timestamp, timestamp(9), binary, array<type>, map<type,type> and struct<name type, ...>";

pub fn list_of(item: DataType) -> DataType {
    DataType::new_list(item, true)
}

pub fn map_of(key: DataType, value: DataType) -> DataType {
    let entry = Fields::from(vec![Field::new("key", key, false), Field::new("value", value, true)]);
    DataType::Map(Arc::new(Field::new("entries", DataType::Struct(entry), false)), false)
}

/// The fields of a map's entries: its key, then its value.
pub fn entry_fields(entries: &Field) -> &Fields {
    match entries.data_type() {
        DataType::Struct(fields) => fields,
        other => unreachable!("a map's entries are structs, not {other}"),
    }
}

/// Reads a type as users write it. Timestamps are given the run's time `zone`.
pub fn parse(text: &str, zone: &str) -> Result<DataType, String> {
    let mut parser = Parser { rest: text, zone };
    let parsed = parser.data_type(0)?;
    match parser.rest.trim() {
        "" => Ok(parsed),
        rest => Err(format!("unexpected `{rest}` in the type `{text}`; the types are {NAMES}")),
    }
}

struct Parser<'a> {
    rest: &'a str,
    zone: &'a str,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        let rest = self.rest.trim_start();
        let found = rest.get(..token.len()).is_some_and(|head| head.eq_ignore_ascii_case(token));
        if found {
            self.rest = &rest[token.len()..];
        }
        found
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        if self.eat(token) { Ok(()) } else { Err(format!("expected `{token}` in the type; the types are {NAMES}")) }
    }

    fn word(&mut self) -> &'a str {
        let rest = self.rest.trim_start();
        let end = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        self.rest = &rest[end..];
        &rest[..end]
    }

    fn arguments(&mut self) -> Result<Vec<u32>, String> {
        let mut numbers = Vec::new();
        if self.eat("(") {
            while numbers.is_empty() || self.eat(",") {
                let word = self.word();
                numbers.push(word.parse().map_err(|_| format!("expected a number in the type, not `{word}`"))?);
            }
            self.expect(")")?;
        }
        Ok(numbers)
    }

    fn data_type(&mut self, mut depth: usize) -> Result<DataType, String> {
        let too_deep = || format!("the type is nested deeper than the limit of {}", limits::NESTING);
        if depth > limits::NESTING {
            return Err(too_deep());
        }
        let name = self.word().to_lowercase();
        let mut parsed = match name.as_str() {
            "array" | "list" | "map" | "struct" => self.nested(&name, depth + 1)?,
            _ => self.scalar(&name)?,
        };
        while self.eat("[]") {
            depth += 1;
            if depth > limits::NESTING {
                return Err(too_deep());
            }
            parsed = list_of(parsed);
        }
        Ok(parsed)
    }

    fn nested(&mut self, name: &str, depth: usize) -> Result<DataType, String> {
        let close = if self.eat("(") { ")" } else { self.expect("<").map(|()| ">")? };
        let parsed = match name {
            "map" => {
                let key = self.data_type(depth)?;
                if key.is_nested() {
                    return Err("a map's key cannot be an array, a map or a struct".into());
                }
                self.expect(",")?;
                map_of(key, self.data_type(depth)?)
            }
            "struct" => {
                let mut fields = Vec::new();
                while fields.is_empty() || self.eat(",") {
                    let name = self.word();
                    self.eat(":");
                    fields.push(Field::new(name, self.data_type(depth)?, true));
                }
                if let Some(name) = fields.iter().map(Field::name).duplicates().next() {
                    return Err(format!("the struct has two fields named `{name}`"));
                }
                DataType::Struct(fields.into())
            }
            _ => list_of(self.data_type(depth)?),
        };
        self.expect(close)?;
        Ok(parsed)
    }

    fn scalar(&mut self, name: &str) -> Result<DataType, String> {
        if name == "double" {
            self.eat("precision");
        }
        let timestamp = |unit| DataType::Timestamp(unit, Some(self.zone.into()));
        let (micros, nanos) = (timestamp(TimeUnit::Microsecond), timestamp(TimeUnit::Nanosecond));
        let most = u32::from(DECIMAL128_MAX_PRECISION);
        Ok(match (name, self.arguments()?.as_slice()) {
            ("text" | "string" | "varchar", [] | [_]) => DataType::Utf8,
            ("boolean" | "bool", []) => DataType::Boolean,
            ("tinyint", []) => DataType::Int8,
            ("smallint", []) => DataType::Int16,
            ("int" | "integer", []) => DataType::Int32,
            ("bigint" | "long", []) => DataType::Int64,
            ("float" | "real", []) => DataType::Float32,
            ("double", []) => DataType::Float64,
            ("decimal" | "numeric", &[p]) if (1..=most).contains(&p) => DataType::Decimal128(p as u8, 0),
            ("decimal" | "numeric", &[p, s]) if (1..=most).contains(&p) && s <= p => {
                DataType::Decimal128(p as u8, s as i8)
            }
            ("decimal" | "numeric", _) => {
                return Err(format!(
                    "write decimal(p,s): p digits in all, at most {most}, and s of them after the point"
                ));
            }
            ("date", []) => DataType::Date32,
            ("time", []) => DataType::Time64(TimeUnit::Nanosecond),
            ("timestamp" | "timestamptz" | "datetime", [] | [0..=6]) => micros,
            ("timestamp" | "timestamptz" | "datetime", [7..=9]) => nanos,
            ("binary" | "bytea" | "blob", []) => DataType::Binary,
            _ => return Err(format!("unknown type `{name}`; the types are {NAMES}")),
        })
    }
}

/// A type as users write it.
pub fn name(data_type: &DataType) -> String {
    match data_type {
        DataType::Utf8 => "text".into(),
        DataType::Int8 => "tinyint".into(),
        DataType::Int16 => "smallint".into(),
        DataType::Int32 => "int".into(),
        DataType::Int64 => "bigint".into(),
        DataType::Float32 => "float".into(),
        DataType::Float64 => "double".into(),
        DataType::Decimal128(p, s) | DataType::Decimal256(p, s) => format!("decimal({p},{s})"),
        DataType::Date32 => "date".into(),
        DataType::Time64(_) => "time".into(),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => "timestamp(9)".into(),
        DataType::Timestamp(..) => "timestamp".into(),
        DataType::List(item) => format!("array<{}>", name(item.data_type())),
        DataType::Map(entries, _) => {
            format!("map<{}>", entry_fields(entries).iter().map(|field| name(field.data_type())).join(","))
        }
        DataType::Struct(fields) => {
            let mut fields = fields.iter().map(|field| format!("{} {}", field.name(), name(field.data_type())));
            format!("struct<{}>", fields.join(", "))
        }
        other => other.to_string().to_lowercase(),
    }
}

/// The type that SQL sees for a Parquet or Avro field. It holds every value of the field, and it is the same
/// whichever of Arrow's layouts and units the writer chose.
pub fn of_field(field: &Field, zone: &str) -> DataType {
    if field.metadata().get("logicalType").is_some_and(|logical| logical == "uuid") {
        return DataType::Utf8;
    }
    match field.data_type() {
        DataType::Null | DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView | DataType::FixedSizeBinary(_) => DataType::Binary,
        DataType::UInt8 => DataType::Int16,
        DataType::UInt16 => DataType::Int32,
        DataType::UInt32 => DataType::Int64,
        DataType::UInt64 => DataType::Decimal128(20, 0),
        DataType::Float16 => DataType::Float32,
        DataType::Time32(_) | DataType::Time64(_) => DataType::Time64(TimeUnit::Nanosecond),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => DataType::Timestamp(TimeUnit::Nanosecond, Some(zone.into())),
        DataType::Timestamp(..) => DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into())),
        DataType::Dictionary(_, values) => of_field(&Field::new("", values.as_ref().clone(), true), zone),
        DataType::List(item) => list_of(of_field(item, zone)),
        DataType::Map(entries, _) => {
            let entry = entry_fields(entries);
            map_of(of_field(&entry[0], zone), of_field(&entry[1], zone))
        }
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|f| Field::new(f.name(), of_field(f, zone), true)).collect())
        }
        // An Avro union becomes a struct with a field for each branch, of which one is set.
        DataType::Union(branches, _) => {
            let branches = branches.iter().map(|(_, f)| f).filter(|f| !f.data_type().is_null());
            DataType::Struct(branches.map(|f| Field::new(f.name(), of_field(f, zone), true)).collect())
        }
        other => other.clone(),
    }
}

/// The number of scalar columns that a value of this type is stored in, and how deep they lie.
pub fn width_and_depth(data_type: &DataType) -> (usize, usize) {
    match data_type {
        DataType::List(item) => {
            let (width, depth) = width_and_depth(item.data_type());
            (width, depth + 1)
        }
        DataType::Map(entries, _) => width_and_depth(entries.data_type()),
        DataType::Struct(fields) => fields
            .iter()
            .map(|field| width_and_depth(field.data_type()))
            .fold((0, 1), |(width, depth), (w, d)| (width + w, depth.max(d + 1))),
        _ => (1, 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_type_gives_the_same_type() {
        for (written, plain) in [
            ("BIGINT", "bigint"),
            (" Double Precision ", "double"),
            ("varchar(255)", "text"),
            ("numeric( 10 , 2 )", "decimal(10,2)"),
            ("timestamp(3)", "timestamp"),
            ("timestamp(9)", "timestamp(9)"),
            ("int[][]", "array<array<int>>"),
            ("map(string, list<long>)", "map<text,array<bigint>>"),
            ("struct<Lat: double, tags text[]>", "struct<Lat double, tags array<text>>"),
        ] {
            assert_eq!(name(&parse(written, "UTC").unwrap()), plain);
        }
    }

    #[test]
    fn a_bad_type_says_what_is_wrong() {
        let deep = format!("{}int{}", "array<".repeat(10_000), ">".repeat(10_000));
        for (written, cause) in [
            ("bigitn", "unknown type `bigitn`"),
            ("decimal", "write decimal(p,s)"),
            ("decimal(39,0)", "at most 38"),
            ("int unsigned", "unexpected `unsigned`"),
            ("array<int", "expected `>`"),
            ("struct<a int, a text>", "two fields named `a`"),
            (&deep, "limit of 32"),
            (&format!("int{}", "[]".repeat(10_000)), "limit of 32"),
        ] {
            let message = parse(written, "UTC").unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }
}
