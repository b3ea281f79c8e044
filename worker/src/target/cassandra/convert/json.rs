//! Walks one level of JSON text. Numbers stay text, so they lose no digit, and only as many levels are entered as the
//! column's type has.

use std::fmt;

use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{Converted, Datum};

pub fn for_each_item(text: &str, visit: &mut dyn FnMut(Datum<'_>) -> Converted) -> Converted {
    walk(text, false, &mut |_, item| with_datum(item, visit))
}

pub fn for_each_entry(text: &str, visit: &mut dyn FnMut(Datum<'_>, Datum<'_>) -> Converted) -> Converted {
    walk(text, true, &mut |key, value| with_datum(key, &mut |key| with_datum(value, &mut |value| visit(key, value))))
}

fn with_datum(json: &RawValue, visit: &mut dyn FnMut(Datum<'_>) -> Converted) -> Converted {
    let text = json.get();
    match text.as_bytes()[0] {
        b'"' if text.contains('\\') => {
            let unescaped: String = serde_json::from_str(text).map_err(|error| format!("bad JSON string: {error}"))?;
            visit(Datum::Text(&unescaped))
        }
        b'"' => visit(Datum::Text(&text[1..text.len() - 1])),
        b'[' | b'{' => visit(Datum::Json(text)),
        b'n' => visit(Datum::Null),
        first @ (b't' | b'f') => visit(Datum::Boolean(first == b't')),
        _ => visit(Datum::Number(text)),
    }
}

/// Gets each key and value. The key of an array's item is null.
type Visit<'a> = dyn FnMut(&RawValue, &RawValue) -> Converted + 'a;

fn walk(text: &str, is_object: bool, visit: &mut Visit<'_>) -> Converted {
    let expected = if is_object { "a JSON object" } else { "a JSON array" };
    if !text.trim_ascii_start().starts_with(if is_object { '{' } else { '[' }) {
        return Err(format!("{} is not {expected}", Datum::Text(text)));
    }
    let mut walker = Walker { visit, failure: None };
    let mut parser = serde_json::Deserializer::from_str(text);
    let parsed = parser.deserialize_any(&mut walker).and_then(|()| parser.end());
    parsed
        .map_err(|error| walker.failure.unwrap_or_else(|| format!("{} is not {expected}: {error}", Datum::Text(text))))
}

struct Walker<'a, 'b> {
    visit: &'a mut Visit<'b>,
    failure: Option<String>,
}

impl Walker<'_, '_> {
    fn step<E: Error>(&mut self, key: &RawValue, value: &RawValue) -> Result<(), E> {
        (self.visit)(key, value).map_err(|cause| E::custom(self.failure.insert(cause)))
    }
}

impl<'json> Visitor<'json> for &mut Walker<'_, '_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an array or an object")
    }

    fn visit_seq<A: SeqAccess<'json>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            self.step(RawValue::NULL, item)?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'json>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some((key, value)) = entries.next_entry()? {
            self.step(key, value)?;
        }
        Ok(())
    }
}
