//! The columns of JSON, from the first records of some objects. Strings are text: nothing is guessed from them.

use arrow::datatypes::{DataType, Field};
use bulkload_base::error::Result;
use bulkload_values::{
    Matcher, fold,
    json::{items, members},
    types,
};
use hashbrown::HashMap;
use itertools::Itertools;

use super::{Framing, why_not_a_record};
use crate::source::{columns, limits, settings::Settings, stored::Stored, text::Text, unreadable};

/// The records that start in this much of an object's text are looked at.
const SAMPLE_BYTES: usize = 128 << 10;

/// What the values in one place have been.
#[derive(Default)]
enum Shape {
    #[default]
    Null,
    Text,
    Boolean,
    Integer,
    Fraction,
    List(Box<Shape>),
    Object(Members),
    /// Values of kinds that only their own JSON can hold.
    Mixed,
}

#[derive(Default)]
struct Members {
    fields: Vec<(String, Shape)>,
    exact: HashMap<String, usize>,
    folded: HashMap<String, usize>,
}

impl Members {
    /// Notes one object's members. Keys that differ only in spelling are one column, unless a record has both.
    /// Deeper keys are data, and keep their spelling.
    fn note(&mut self, members: &[(String, &str)], depth: usize, width: &mut usize) -> Result<()> {
        let twins: Vec<_> = members
            .iter()
            .map(|(key, _)| fold(key))
            .duplicates()
            .collect();
        for (key, value) in members {
            let folded = fold(key);
            let known = self.exact.get(key).or_else(|| {
                self.folded
                    .get(&folded)
                    .filter(|_| depth == 0 && !twins.contains(&folded))
            });
            let index = known.copied().unwrap_or(self.fields.len());
            if index == self.fields.len() {
                *width += 1;
                if *width > limits::COLUMNS {
                    return Err(columns::too_wide());
                }
                self.exact.insert(key.clone(), index);
                self.folded.entry(folded).or_insert(index);
                self.fields.push((key.clone(), Shape::Null));
            }
            let noted = self.fields[index].1.note(value, depth, width);
            noted.map_err(|error| match depth {
                0 => unreadable(format!(
                    "column `{key}`: {error}; give it a type in `columns`, such as a map or text"
                )),
                _ => error,
            })?;
        }
        Ok(())
    }

    fn fields(&self) -> Vec<Field> {
        self.fields
            .iter()
            .map(|(name, shape)| Field::new(name, shape.data_type(), true))
            .collect()
    }
}

fn members_of(json: &str) -> serde_json::Result<Vec<(String, &str)>> {
    let mut found = Vec::new();
    members(json, |key, value| {
        found.push((key.into_owned(), value));
        found.len() <= limits::ITEMS
    })?;
    Ok(found)
}

impl Shape {
    fn note(&mut self, json: &str, depth: usize, width: &mut usize) -> Result<()> {
        use Shape::*;
        let own = match json.as_bytes()[0] {
            b'n' => return Ok(()),
            b'[' | b'{' if depth == limits::NESTING => return Err(columns::too_deep()),
            b'[' => List(Box::default()),
            b'{' => Object(Members::default()),
            b'"' => Text,
            b't' | b'f' => Boolean,
            _ if json.contains(['.', 'e', 'E']) => Fraction,
            _ => Integer,
        };
        // One stray "n/a" must not change a column's type, and with it the bytes that are stored: it is a bad record.
        *self = match (std::mem::take(self), own) {
            (Null | Text, own) | (Integer, own @ Fraction) => own,
            (known, Text) | (known @ Fraction, Integer) => known,
            (known, own) if std::mem::discriminant(&known) == std::mem::discriminant(&own) => known,
            _ => Mixed,
        };
        // A value that is past the limit on items is a bad record when it is read.
        match self {
            List(item) => {
                let mut found = Vec::new();
                _ = items(json, |item| {
                    found.push(item);
                    found.len() <= limits::ITEMS
                });
                found
                    .into_iter()
                    .try_for_each(|json| item.note(json, depth + 1, width))
            }
            Object(fields) => fields.note(&members_of(json).unwrap_or_default(), depth + 1, width),
            _ => Ok(()),
        }
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Null | Self::Text | Self::Mixed => DataType::Utf8,
            Self::Boolean => DataType::Boolean,
            Self::Integer => DataType::Int64,
            Self::Fraction => DataType::Float64,
            Self::List(item) => types::list_of(item.data_type()),
            Self::Object(members) if members.fields.is_empty() => {
                types::map_of(DataType::Utf8, DataType::Utf8)
            }
            Self::Object(members) => DataType::Struct(members.fields().into()),
        }
    }
}

#[derive(Default)]
pub struct Inference {
    columns: Members,
    /// The number of fields, at every depth.
    width: usize,
}

impl Inference {
    /// Returns the columns of all the objects so far.
    pub fn sample(&mut self, stored: &Stored, settings: &Settings) -> Result<Vec<Field>> {
        let mut text = Text::open(stored, settings, SAMPLE_BYTES as u64)?;
        let mut framing = Framing::of(&mut text)?;
        let mut declared = Matcher::new(&settings.declared);
        let (mut sampled, mut first_failure) = (0, None);
        while sampled < SAMPLE_BYTES {
            framing.gather(&mut text, (1, 0))?;
            if text.rows.is_empty() {
                break;
            }
            let (line, record) = text.locate(0);
            sampled += record.len() + 1;
            match members_of(record.trim_start_matches('\u{feff}')) {
                Ok(mut members) => {
                    for (key, value) in &mut members {
                        if declared.find(key).is_some()
                            || settings.is_null_word(value.trim_matches('"'))
                        {
                            *value = "null";
                        }
                    }
                    self.columns
                        .note(&members, 0, &mut self.width)
                        .map_err(|error| error.at(format!("line {line}")))?;
                }
                Err(error) => {
                    _ = first_failure.get_or_insert_with(|| {
                        format!("line {line}: {}", why_not_a_record(&record, &error))
                    })
                }
            }
        }
        match first_failure {
            Some(failure) if self.columns.fields.is_empty() => Err(unreadable(failure)),
            _ => Ok(self.columns.fields()),
        }
    }
}
