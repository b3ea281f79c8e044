//! Checks a SELECT's columns against the table, and decides how each family's cells are shuffled.

use std::collections::{BTreeMap, HashSet};

use arrow::datatypes::{DataType, Field, Schema};
use bulkload_base::error::{Error, Result};
use bulkload_connector::{
    reserved::{DELETE, ORDER, TIMESTAMP, TTL, TTL_OF, timed_column},
    sink::TimeColumns,
};
use bulkload_values::{Origin, types};
use itertools::Itertools;

use super::{cell_times::time_type, values};
use crate::definition::{Definition, Family, ROW_KEY};

/// Columns are given by their position in the SELECT.
pub struct Columns {
    pub row_key: usize,
    pub timestamp: Option<usize>,
    pub ttl: Option<usize>,
    pub delete: Option<usize>,
    /// Those that get a cell or a marker, by name.
    pub families: Vec<FamilyColumns>,
    /// Each column's name and how it is stored.
    pub encodings: Vec<(String, String)>,
}

pub struct FamilyColumns {
    pub name: String,
    pub family: Family,
    /// By qualifier.
    pub fixed: Vec<(Vec<u8>, usize)>,
    pub map: Option<usize>,
    /// By the position of the column whose times they are.
    pub times: BTreeMap<usize, TimeColumns>,
    /// Whether a row can have any number of cells here, through a map or through versions, or cells with times of their
    /// own. Each cell is then a record, so that the shuffle sorts them. Otherwise they travel in their row's record.
    pub wide: bool,
}

pub fn could_take(definition: &Definition, name: &str) -> bool {
    [ROW_KEY, TIMESTAMP, TTL, DELETE].contains(&name)
        || name
            .split_once(':')
            .is_some_and(|(family, _)| definition.families.contains_key(family))
}

impl Columns {
    /// With `replaces`, any row may be deleted.
    pub fn new(definition: Definition, schema: &Schema, replaces: bool) -> Result<Self> {
        let position = |name| schema.index_of(name).ok();
        let row_key = position(ROW_KEY).ok_or_else(|| {
            let names = schema
                .fields()
                .iter()
                .map(|field| format!("`{}`", field.name()))
                .join(", ");
            Error::spec(format!(
                "no column is named `{ROW_KEY}`; the columns are {names}"
            ))
        })?;
        let families = definition.families.into_iter();
        let mut columns = Self {
            row_key,
            timestamp: position(TIMESTAMP),
            ttl: position(TTL),
            delete: position(DELETE),
            families: families
                .map(|(name, family)| FamilyColumns {
                    name,
                    family,
                    fixed: Vec::new(),
                    map: None,
                    times: BTreeMap::new(),
                    wide: false,
                })
                .collect(),
            encodings: Vec::new(),
        };
        let mut seen = HashSet::new();
        for (position, field) in schema.fields().iter().enumerate() {
            let encoding = match seen.insert(field.name()) {
                true if let Some(name) =
                    timed_column(field.name()).filter(|name| name.contains(':')) =>
                {
                    columns.add_time(position, name, schema)
                }
                true if let Some(column) = Origin::of(field)
                    .guess
                    .filter(|_| field.name() == ROW_KEY || field.name().contains(':')) =>
                {
                    Err(format!("its bytes {}", Origin::asks_for_type(&column)))
                }
                true => columns.add(position, field),
                false => Err("there are two of this name".to_owned()),
            };
            let encoding = encoding
                .map_err(|cause| Error::spec(cause).at(format!("column `{}`", field.name())))?;
            columns.encodings.push((field.name().clone(), encoding));
        }

        // A row's delete is a marker in every family.
        columns
            .families
            .retain(|family| replaces || columns.delete.is_some() || family.has_values());
        if columns.delete.is_none() && !columns.families.iter().any(FamilyColumns::has_values) {
            return Err(Error::spec(
                "there is nothing to write: name a column \"family:qualifier\"",
            ));
        }
        for target in &mut columns.families {
            target
                .family
                .refuse_if_unfit(&target.name)
                .map_err(Error::spec)?;
            target.fixed.sort();
            let has_versions =
                columns.timestamp.is_some() && target.family.versions > 1 && target.has_values();
            target.wide = target.map.is_some() || has_versions || !target.times.is_empty();
            target.family.settings.tags =
                columns.ttl.is_some() || target.times.values().any(|times| times.ttl.is_some());
        }
        Ok(columns)
    }

    /// Whether the SELECT could fill this column.
    pub fn has(&self, family: &[u8], qualifier: &[u8]) -> bool {
        let mut own = self
            .families
            .iter()
            .filter(|own| own.name.as_bytes() == family);
        own.any(|own| own.map.is_some() || own.fixed.iter().any(|(fixed, _)| fixed == qualifier))
    }

    pub fn has_wide_family(&self) -> bool {
        self.families.iter().any(|family| family.wide)
    }

    /// Returns how the column is stored.
    fn add(&mut self, position: usize, field: &Field) -> Result<String, String> {
        use DataType::*;
        let data_type = field.data_type();
        let (fits, wanted, meaning) = match field.name().as_str() {
            ROW_KEY => match data_type {
                Utf8 | Binary | FixedSizeBinary(_) => {
                    return Ok(format!("the row key, {}", scalar(data_type)?));
                }
                _ => (
                    false,
                    "text or binary: cast it to VARCHAR, or use to_bytes(…)",
                    "",
                ),
            },
            TIMESTAMP => {
                return check_time(data_type, false)
                    .map(|()| "the cells' timestamp, in milliseconds".into());
            }
            TTL => {
                return check_time(data_type, true)
                    .map(|()| "the cells' TTL, counted from their timestamp".into());
            }
            DELETE => (
                matches!(data_type, Boolean | Null),
                "a boolean: cast it to BOOLEAN",
                "deletes the row if true",
            ),
            ORDER => return Ok("breaks ties of the timestamp".into()),
            name => return self.add_value(position, name, data_type),
        };
        if fits {
            Ok(meaning.to_owned())
        } else {
            Err(wrong_type(data_type, wanted))
        }
    }

    /// Takes a write time or a TTL for the column `name`.
    fn add_time(&mut self, position: usize, name: &str, schema: &Schema) -> Result<String, String> {
        let (field, is_map) = (schema.field(position), |field: &Field| {
            matches!(field.data_type(), DataType::Map(..))
        });
        let (values, column) = schema
            .column_with_name(name)
            .ok_or_else(|| format!("the SELECT has no column `{name}`"))?;
        if is_map(field) && !is_map(column) {
            return Err(format!("it is a map, and `{name}` is not"));
        }
        let is_ttl = field.name().starts_with(TTL_OF);
        check_time(time_type(field.data_type()), is_ttl)?;
        // An unknown family is refused with the column itself.
        if let Some(family) = self
            .families
            .iter_mut()
            .find(|family| name.split(':').next() == Some(&family.name))
        {
            let times = family.times.entry(values).or_default();
            *(if is_ttl {
                &mut times.ttl
            } else {
                &mut times.timestamp
            }) = Some(position);
        }
        Ok(format!(
            "the {} of `{name}`",
            if is_ttl {
                "seconds from the run's start to the expiry"
            } else {
                "timestamp"
            }
        ))
    }

    fn add_value(
        &mut self,
        position: usize,
        name: &str,
        data_type: &DataType,
    ) -> Result<String, String> {
        let known = self
            .families
            .iter()
            .map(|family| format!("`{}`", family.name))
            .join(", ");
        let Some((family, qualifier)) = name.split_once(':') else {
            return Err(format!(
                "name it \"family:qualifier\", in double quotes; the table's families are {known}, and the other \
                 names are `{ROW_KEY}`, `{TIMESTAMP}`, `{TTL}`, `{DELETE}` and `{ORDER}`"
            ));
        };
        let Some(target) = self
            .families
            .iter_mut()
            .find(|target| target.name == family)
        else {
            return Err(format!(
                "the table has no family `{family}`; it has {known}"
            ));
        };
        match data_type {
            DataType::Map(entries, _) if qualifier.is_empty() => {
                let DataType::Struct(parts) = entries.data_type() else {
                    unreachable!("a map's entries are structs")
                };
                target.map = Some(position);
                let (key, value) = (scalar(parts[0].data_type())?, scalar(parts[1].data_type())?);
                Ok(format!(
                    "a cell for each entry; qualifier: {key}; value: {value}"
                ))
            }
            DataType::Map(..) => Err(format!(
                "a map gives a cell for each entry, so name it \"{family}:\""
            )),
            _ => {
                target.fixed.push((qualifier.into(), position));
                scalar(data_type).map(str::to_owned)
            }
        }
    }
}

impl FamilyColumns {
    pub fn has_values(&self) -> bool {
        self.map.is_some() || !self.fixed.is_empty()
    }
}

fn check_time(data_type: &DataType, is_ttl: bool) -> Result<(), String> {
    let wanted = match data_type {
        DataType::Null => return Ok(()),
        DataType::Timestamp(..) | DataType::Date32 | DataType::Date64 if !is_ttl => return Ok(()),
        _ if !is_ttl => {
            "a timestamp: convert a number with to_timestamp_millis(…) or to_timestamp_seconds(…)"
        }
        _ if data_type.is_integer() => return Ok(()),
        _ => "a whole number of seconds: cast it to BIGINT",
    };
    Err(wrong_type(data_type, wanted))
}

fn wrong_type(found: &DataType, wanted: &str) -> String {
    let found = types::name(found);
    format!("its type is {found}, and it must be {wanted}")
}

fn scalar(data_type: &DataType) -> Result<&'static str, String> {
    values::encoding(data_type).ok_or_else(|| {
        let name = types::name(data_type);
        format!(
            "HBase has no usual bytes for {name}: make it text, binary or a number in the SELECT"
        )
    })
}

#[cfg(test)]
mod tests {
    use bulkload_hfile::ZstdFraming;

    use super::*;

    fn family(attributes: &[(&str, &str)]) -> Family {
        Family::from_cluster(
            &attributes
                .iter()
                .map(|&(key, value)| (key.into(), value.into()))
                .collect(),
            ZstdFraming::HBase,
        )
    }

    #[test]
    fn an_encrypted_family_is_refused_if_it_would_get_a_cell_or_a_marker() {
        let families = [
            ("plain".to_owned(), family(&[])),
            ("secret".to_owned(), family(&[("ENCRYPTION", "AES")])),
        ];
        let refusal = |name, data_type| {
            let fields = [("rowkey", DataType::Utf8), (name, data_type)]
                .map(|(name, of)| Field::new(name, of, true));
            let definition = Definition {
                families: families.clone().into(),
                ..Definition::default()
            };
            Columns::new(definition, &Schema::new(fields.to_vec()), false)
                .err()
                .map(|error| error.message)
        };
        assert!(
            refusal("secret:q", DataType::Utf8)
                .unwrap()
                .contains("`secret` is encrypted")
        );
        assert!(
            refusal("_delete", DataType::Boolean)
                .unwrap()
                .contains("`secret` is encrypted")
        );
        assert_eq!(refusal("plain:q", DataType::Utf8), None);
    }
}
