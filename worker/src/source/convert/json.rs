//! Columns from JSON values. Each value stays in its own spelling until its type is known, so no digit is lost.

use std::{borrow::Cow, fmt, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, ListArray, MapArray, NullBufferBuilder, StructArray},
    buffer::{NullBuffer, OffsetBuffer},
    datatypes::{DataType, FieldRef, Fields},
};
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{Converted, Rules, excerpt, from_text, lift, number::Separators, unseen_field, within};
use crate::source::{columns::Matcher, limits, types};

/// Calls `each` with the key and the value's JSON of every member of an object, or says why `json` is not one
/// of at most `most`.
pub fn members<'a>(json: &'a str, most: usize, each: impl FnMut(Cow<'a, str>, &'a str)) -> serde_json::Result<()> {
    #[derive(Deserialize)]
    struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

    struct Members<F>(F, usize);
    impl<'a, F: FnMut(Cow<'a, str>, &'a str)> Visitor<'a> for Members<F> {
        type Value = ();

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
            while let Some((key, value)) = map.next_entry::<Key, &RawValue>()? {
                self.1 = self.1.checked_sub(1).ok_or_else(too_many_items)?;
                self.0(key.0, value.get());
            }
            Ok(())
        }
    }
    let mut parser = serde_json::Deserializer::from_str(json);
    parser.deserialize_map(Members(each, most))?;
    parser.end()
}

/// Calls `each` with the JSON of every item of an array, or says why `json` is not one of at most `most`.
pub fn items<'a>(json: &'a str, most: usize, each: impl FnMut(&'a str)) -> serde_json::Result<()> {
    struct Items<F>(F, usize);
    impl<'a, F: FnMut(&'a str)> Visitor<'a> for Items<F> {
        type Value = ();

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an array")
        }

        fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
            while let Some(item) = items.next_element::<&RawValue>()? {
                self.1 = self.1.checked_sub(1).ok_or_else(too_many_items)?;
                self.0(item.get());
            }
            Ok(())
        }
    }
    let mut parser = serde_json::Deserializer::from_str(json);
    parser.deserialize_seq(Items(each, most))?;
    parser.end()
}

fn too_many_items<E: de::Error>() -> E {
    E::custom(format!("it has more nested values than the limit of {}", limits::ITEMS))
}

/// The parser's message without its position, which counts from the start of one value.
pub fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let words = message.rsplit_once(" at line ").map_or(&*message, |(words, _)| words);
    // The parser quotes a whole string that it did not expect.
    words.chars().take(200).collect()
}

/// Reads JSON values, `None` being a missing one, as values of the type `to`.
pub fn from_json(values: &[Option<&str>], to: &DataType, rules: Rules) -> Converted {
    let rules = Rules { separators: Separators::default(), ..rules };
    match to {
        DataType::List(item) => lists(values, item, to, rules),
        DataType::Map(entries, _) => maps(values, entries, to, rules),
        DataType::Struct(fields) => structs(values, fields, to, rules),
        _ => scalars(values, to, rules),
    }
}

fn scalars(values: &[Option<&str>], to: &DataType, rules: Rules) -> Converted {
    let mut faults = Vec::new();
    let texts = values.iter().enumerate().map(|(row, value)| {
        let json = value.filter(|&json| json != "null")?;
        let Some(text) = json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
            return Some(Cow::Borrowed(json));
        };
        if !rules.declared && to != &DataType::Utf8 {
            faults.push((row, format!("{} is a string, unlike the source's first values", excerpt(text))));
            return None;
        }
        if !text.contains('\\') {
            return Some(Cow::Borrowed(text));
        }
        let unescaped = serde_json::from_str(json).map(Cow::Owned);
        unescaped.map_err(|error| faults.push((row, super::refusal(text, to, &cause(&error))))).ok()
    });
    let texts: Vec<Option<Cow<str>>> = texts.collect();
    let mut converted = from_text(texts.iter().map(Option::as_deref), to, rules);
    converted.faults.append(&mut faults);
    if !rules.declared {
        converted.faults.iter_mut().for_each(|(_, cause)| cause.push_str("; give the column's type in `columns`"));
    }
    converted
}

/// Calls `read` for each row with its value, if it has one, and gives the rows' validity and faults.
fn for_each_row<'a>(
    values: &[Option<&'a str>],
    to: &DataType,
    mut read: impl FnMut(usize, &'a str) -> serde_json::Result<()>,
) -> (Option<NullBuffer>, Vec<(usize, String)>) {
    let (mut valid, mut faults) = (NullBufferBuilder::new(values.len()), Vec::new());
    for (row, value) in values.iter().enumerate() {
        let value = value.filter(|&json| json != "null");
        valid.append(value.is_some());
        if let Some(json) = value
            && let Err(error) = read(row, json)
        {
            faults.push((row, super::refusal(json, to, &cause(&error))));
        }
    }
    (valid.finish(), faults)
}

fn lists(values: &[Option<&str>], item: &FieldRef, to: &DataType, rules: Rules) -> Converted {
    let (mut inner, mut lengths, most) = (Vec::new(), vec![0; values.len()], most_items(item));
    let (valid, mut faults) = for_each_row(values, to, |row, json| {
        let before = inner.len();
        let outcome = items(json, most - before, |item| inner.push(Some(item)));
        lengths[row] = inner.len() - before;
        outcome
    });
    let (inner, offsets) = (from_json(&inner, item.data_type(), rules), OffsetBuffer::from_lengths(lengths));
    faults.extend(lift(inner.faults, &offsets));
    Converted { array: Arc::new(ListArray::new(item.clone(), offsets, inner.array, valid)), faults }
}

/// An item takes memory for every field of its type, even those that it leaves out.
fn most_items(item: &FieldRef) -> usize {
    limits::ITEMS / types::width_and_depth(item.data_type()).0.max(1)
}

fn maps(values: &[Option<&str>], entries: &FieldRef, to: &DataType, rules: Rules) -> Converted {
    let (mut keys, mut inner, mut lengths) = (Vec::new(), Vec::new(), vec![0; values.len()]);
    let fields = types::entry_fields(entries);
    let most = most_items(&fields[1]);
    let (valid, mut faults) = for_each_row(values, to, |row, json| {
        let before = inner.len();
        let outcome = members(json, most - before, |key, value| {
            keys.push(key);
            inner.push(Some(value));
        });
        lengths[row] = inner.len() - before;
        outcome
    });
    let keys = from_text(keys.iter().map(|key| Some(key.as_ref())), fields[0].data_type(), rules);
    let inner = from_json(&inner, fields[1].data_type(), rules);
    let mut converted = assemble_map(entries, OffsetBuffer::from_lengths(lengths), keys, inner, valid);
    faults.append(&mut converted.faults);
    Converted { faults, ..converted }
}

/// Arrow allows no NULL key, so an entry whose key could not be read is left out, and its row is a fault.
pub fn assemble_map(
    entries: &FieldRef,
    mut offsets: OffsetBuffer<i32>,
    mut keys: Converted,
    mut values: Converted,
    valid: Option<NullBuffer>,
) -> Converted {
    let keyless = (0..keys.array.len()).filter(|&entry| keys.array.is_null(entry));
    keys.faults.extend(keyless.map(|entry| (entry, "it has an empty key".into())));
    let faults = lift(keys.faults, &offsets).chain(lift(values.faults, &offsets)).collect();
    if let Some(keyed) = keys.array.nulls().cloned() {
        let kept = |ends: &[i32]| (ends[0]..ends[1]).filter(|&entry| keyed.is_valid(entry as usize)).count();
        offsets = OffsetBuffer::from_lengths(offsets.windows(2).map(kept));
        let keyed = keyed.into_inner().into();
        let keep = |array: &ArrayRef| arrow::compute::filter(array, &keyed).expect("the mask is as long as the array");
        (keys.array, values.array) = (keep(&keys.array), keep(&values.array));
    }
    let pairs = StructArray::new(types::entry_fields(entries).clone(), vec![keys.array, values.array], None);
    Converted { array: Arc::new(MapArray::new(entries.clone(), offsets, pairs, valid, false)), faults }
}

fn structs(values: &[Option<&str>], fields: &Fields, to: &DataType, rules: Rules) -> Converted {
    let mut matcher = Matcher::new(fields);
    let mut cells = vec![vec![None; values.len()]; fields.len()];
    let mut misfits = Vec::new();
    let (valid, mut faults) = for_each_row(values, to, |row, json| {
        members(json, limits::ITEMS, |key, value| match matcher.find(&key) {
            Some(field) if cells[field][row].replace(value).is_some() => {
                misfits.push((row, format!("it has the key {} twice", excerpt(&key))));
            }
            None if !rules.declared && value != "null" => misfits.push((row, unseen_field(&key))),
            _ => {}
        })
    });
    faults.append(&mut misfits);
    let columns = fields.iter().zip(cells).map(|(field, cells)| {
        let column = from_json(&cells, field.data_type(), rules);
        faults.extend(within(column.faults, field));
        column.array
    });
    let array = Arc::new(StructArray::new(fields.clone(), columns.collect(), valid));
    Converted { array, faults }
}
