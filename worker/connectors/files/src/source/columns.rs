//! Resolves a source's columns, and finds them in each object whatever their order and spelling.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use bulkload_base::error::{Error, Result};
use bulkload_connector::source::{Demand, FILE_COLUMN, Pinned, Untyped};
use bulkload_crds::Format;
use bulkload_values::{Matcher, fold, private, types, types::entry_fields};
use itertools::Itertools;

use super::{
    limits,
    settings::{Settings, conventions},
    unreadable,
};

/// Adds one object's columns to those seen so far. A struct gains the fields that it lacked.
pub fn merge(seen: &mut Vec<FieldRef>, own: Vec<Field>) {
    let mut matcher = Matcher::new(seen);
    let twins: Vec<String> = own
        .iter()
        .map(|field| fold(field.name()))
        .duplicates()
        .collect();
    for field in own {
        let is_same = |&index: &usize| {
            seen[index].name() == field.name() || !twins.contains(&fold(field.name()))
        };
        match matcher.find(field.name()).filter(is_same) {
            Some(index) => seen[index] = grown(&seen[index], &field),
            None => seen.push(Arc::new(field)),
        }
    }
}

/// `seen`, whose structs have gained the fields that only `own` has. A type that is not known yet becomes its.
fn grown(seen: &FieldRef, own: &Field) -> FieldRef {
    let data_type = match (seen.data_type(), own.data_type()) {
        (same, other) if same == other => return seen.clone(),
        (DataType::Null, _) => return Arc::new(own.clone()),
        (DataType::List(item), DataType::List(other)) => DataType::List(grown(item, other)),
        // Writers name a map's key and value as they like.
        (DataType::Map(entries, sorted), DataType::Map(other, _)) => {
            let pair = entry_fields(entries)
                .iter()
                .zip(entry_fields(other))
                .map(|(seen, own)| grown(seen, own));
            DataType::Map(
                Arc::new(
                    entries
                        .as_ref()
                        .clone()
                        .with_data_type(DataType::Struct(pair.collect())),
                ),
                *sorted,
            )
        }
        (DataType::Struct(fields), DataType::Struct(others)) => {
            let mut fields = fields.to_vec();
            merge(
                &mut fields,
                others.iter().map(|field| field.as_ref().clone()).collect(),
            );
            DataType::Struct(fields.into())
        }
        _ => return seen.clone(),
    };
    Arc::new(seen.as_ref().clone().with_data_type(data_type))
}

/// What plan fixes about a source of objects.
///
/// `seen` are the columns of the objects that plan looked at. Unless `complete`, others may turn up.
pub fn pin(
    seen: &[FieldRef],
    complete: bool,
    folders: &[String],
    format: Format,
    settings: &Settings,
) -> Result<Pinned> {
    let folders = folders
        .iter()
        .map(|name| Arc::new(Field::new(name, DataType::Utf8, true)));
    let mut matcher = Matcher::new(seen);
    let folders: Vec<_> = folders
        .filter(|folder| matcher.find(folder.name()).is_none())
        .collect();
    let found = [seen, &folders].concat();

    let twins: Vec<String> = found
        .iter()
        .map(|field| fold(field.name()))
        .duplicates()
        .collect();
    let zone = settings.notation.zone.name();
    let plain = found.iter().map(|field| {
        // HBase's families and qualifiers are told apart by their case.
        let keeps_spelling = field.name().contains(':') || twins.contains(&fold(field.name()));
        let name = if keeps_spelling {
            field.name().clone()
        } else {
            fold(field.name())
        };
        Arc::new(Field::new(name, types::of_field(field, zone), true))
    });
    let mut fields: Vec<FieldRef> = plain.collect();

    let (mut matcher, mut named) = (Matcher::new(&found), vec![false; found.len()]);
    for declared in &settings.declared {
        let refuse =
            |cause: String| Err(Error::spec(cause).at(format!("columns.{}", declared.name())));
        match matcher.find(declared.name()) {
            Some(index) if std::mem::replace(&mut named[index], true) => {
                return refuse(format!("`{}` names the same column", fields[index].name()));
            }
            Some(index) => fields[index] = declared.clone(),
            None if complete => {
                return refuse(lacks(
                    declared.name(),
                    found.iter().map(|field| field.name().as_str()),
                ));
            }
            None => fields.push(declared.clone()),
        }
    }
    let folder_columns = fields[seen.len()..found.len()]
        .iter()
        .map(|field| field.name().clone())
        .collect();
    if fields.iter().any(|field| field.name() == FILE_COLUMN) {
        return Err(unreadable(format!(
            "the input has a column named `{FILE_COLUMN}`, which is the object's key"
        )));
    }
    check_size(&fields)?;
    let mut untyped = Untyped {
        conventions: conventions(&settings.source),
        ..Untyped::default()
    };
    for (field, _) in fields[..seen.len()]
        .iter_mut()
        .zip(named)
        .filter(|(_, named)| format == Format::Json && !named)
    {
        untyped
            .guesses
            .insert(field.name().clone(), field.data_type().clone());
        *field = Arc::new(Field::new(field.name(), DataType::Utf8, true));
    }
    fields.push(Arc::new(Field::new(FILE_COLUMN, DataType::Utf8, true)));
    Ok(Pinned {
        schema: Arc::new(Schema::new(fields)),
        folder_columns,
        format: Some(format),
        untyped,
        details: Default::default(),
    })
}

pub fn check_size(fields: &[FieldRef]) -> Result<()> {
    match types::width_and_depth(&DataType::Struct(Fields::from(fields))) {
        (width, _) if width > limits::COLUMNS => Err(too_wide()),
        (_, depth) if depth > limits::NESTING + 1 => Err(too_deep()),
        _ => Ok(()),
    }
}

pub fn too_wide() -> Error {
    unreadable(format!(
        "there are more columns than the limit of {}, nested ones included",
        limits::COLUMNS
    ))
}

pub fn too_deep() -> Error {
    unreadable(format!(
        "values are nested deeper than the limit of {}",
        limits::NESTING
    ))
}

/// A column's name as messages show it: on one line and short.
pub fn quoted(name: &str) -> String {
    format!("{:?}", &name[..name.floor_char_boundary(60)])
}

/// Where a header is missing, `names` are data.
fn lacks<'a>(name: &str, names: impl Iterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.collect();
    let shown = private(names.iter().take(20).map(|name| quoted(name)).join(", "));
    let more = if names.len() > 20 { ", ..." } else { "" };
    format!("the input has no column `{name}`; its columns are {shown}{more}")
}

/// A column that is read from each object.
pub struct Wanted {
    /// Its place in the pinned schema.
    pub index: usize,
    pub field: FieldRef,
    pub declared: bool,
    /// If its text is JSON, the type that the SQL may read it as.
    pub guess: Option<DataType>,
}

impl Wanted {
    pub fn widest_type(&self) -> &DataType {
        self.guess.as_ref().unwrap_or(self.field.data_type())
    }
}

/// What to read from each object: the columns that the SQL needs, and those that the user typed, to check them.
pub struct Selection {
    pub schema: SchemaRef,
    pub wanted: Vec<Wanted>,
    /// Whether a column that is not in the schema would be missed.
    pub wildcard: bool,
}

impl Selection {
    pub fn new(pinned: &Pinned, demand: &Demand, settings: &Settings) -> Self {
        let fields = pinned.schema.fields().iter().enumerate();
        let wanted = fields
            .filter(|(_, field)| {
                field.name() != FILE_COLUMN && !pinned.folder_columns.contains(field.name())
            })
            .map(|(index, field)| Wanted {
                index,
                field: field.clone(),
                declared: settings.source.columns.contains_key(field.name()),
                guess: pinned.untyped.guesses.get(field.name()).cloned(),
            })
            .filter(|column| {
                column.declared || demand.columns.binary_search(&column.index).is_ok()
            });
        Self {
            schema: pinned.schema.clone(),
            wanted: wanted.collect(),
            wildcard: demand.wildcard,
        }
    }

    /// How much text to convert at once. An item of a list takes as little as two bytes, so this much can't reach the
    /// limit on items, which then binds only a record on its own.
    pub fn batch_bytes(&self) -> usize {
        let nested = self
            .wanted
            .iter()
            .map(Wanted::widest_type)
            .filter(|to| to.is_nested());
        let width: usize = nested.map(|to| types::width_and_depth(to).0).sum();
        limits::BATCH_BYTES.min(2 * limits::ITEMS / width.max(1))
    }

    /// The place of each wanted column among an object's columns.
    pub fn places<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> Result<Vec<usize>> {
        let places = self
            .places_if_any(names.clone())?
            .into_iter()
            .zip(&self.wanted);
        places
            .map(|(place, column)| {
                place.ok_or_else(|| unreadable(lacks(column.field.name(), names.clone())))
            })
            .collect()
    }

    /// As [`Self::places`], for an object that may be older than some columns.
    pub fn places_if_any<'a>(
        &self,
        names: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<Option<usize>>> {
        let mut matcher = Matcher::new(self.schema.fields());
        let mut places = vec![Vec::new(); self.schema.fields().len()];
        for (place, name) in names.enumerate() {
            match matcher.find(name) {
                Some(index) => places[index].push(place),
                None if self.wildcard => return Err(unreadable(unseen_column(name))),
                None => {}
            }
        }
        let place = |column: &Wanted| match places[column.index][..] {
            [place] => Ok(Some(place)),
            [] => Ok(None),
            _ => Err(unreadable(format!(
                "it has more than one column named `{}`",
                column.field.name()
            ))),
        };
        self.wanted.iter().map(place).collect()
    }
}

fn unseen_column(name: &str) -> String {
    format!(
        "it has a column {} that the source's first records lack, and a table takes every column; name the \
         columns to load in a `select`",
        quoted(name)
    )
}
