//! Matches a SELECT's columns with a table's.

use std::collections::{BTreeMap, HashMap};

use arrow::datatypes::{DataType, Schema};
use bulkload_base::error::{At, Error, Result};
use bulkload_connector::{
    reserved::{
        DELETE, DELETE_PARTITION, ORDER, TIMESTAMP, TIMESTAMP_OF, TTL, TTL_OF, timed_column,
    },
    sink::TimeColumns,
};
use bulkload_sstable::schema::{Column, ColumnKind, CqlType, TableSchema};
use chrono_tz::Tz;
use itertools::Itertools;

use super::{
    convert,
    convert::{Spelling, find_name},
};

/// Where in the SELECT each column is.
#[derive(Debug, Default)]
pub struct Binding {
    columns: Vec<(Column, usize)>,
    /// The same, by name.
    positions: HashMap<String, usize>,
    pub timestamp: Option<usize>,
    pub ttl: Option<usize>,
    pub delete: Option<usize>,
    pub delete_partition: Option<usize>,
    order: Option<usize>,
    /// By the name of the table's column whose times they are.
    pub times: BTreeMap<String, TimeColumns>,
    /// By position.
    pub spellings: Vec<Spelling>,
}

impl Binding {
    pub fn new(table: &TableSchema, select: &Schema, zone: Tz) -> Result<Self> {
        let mut binding = Self::default();
        let columns = table.columns().collect_vec();
        let exact: HashMap<_, _> = columns
            .iter()
            .map(|&column| (column.name.as_str(), column))
            .collect();
        let find = |name: &str| {
            let names = columns.iter().map(|column| column.name.as_str());
            let similar = || Some(columns[find_name(name, names)?]);
            exact.get(name).copied().or_else(similar)
        };
        for (position, field) in select.fields().iter().enumerate() {
            let mut bind = || {
                binding.bind(table, find, field.name(), field.data_type(), position)?;
                let column = binding.columns.last().filter(|(_, last)| *last == position);
                // Of the other columns only a TTL has digits to read.
                let other = if field.name().starts_with(TTL) {
                    &CqlType::Int
                } else {
                    &CqlType::Boolean
                };
                Spelling::new(
                    field,
                    column.map_or(other, |(column, _)| &column.cql_type),
                    zone,
                )
                .map_err(Error::spec)
            };
            let spelling = bind().at(format_args!("column {}", field.name()))?;
            binding.spellings.push(spelling);
        }
        if let Some(name) = binding
            .times
            .keys()
            .find(|name| !binding.positions.contains_key(*name))
        {
            return Err(Error::spec(format!(
                "the rows have a write time or a TTL for {name}, but not its value"
            )));
        }
        let is_bound = |column: &Column| binding.position(column).is_some();
        // Statics and the delete of a partition need only the partition key.
        let is_for_partitions = !table.clustering.iter().chain(&table.regulars).any(is_bound)
            && (binding.has_deletes() || table.statics.iter().any(is_bound));
        let is_needed =
            |column: &&Column| column.kind == ColumnKind::PartitionKey || !is_for_partitions;
        let mut key = table
            .partition_key
            .iter()
            .chain(&table.clustering)
            .filter(is_needed);
        match key.find(|column| !is_bound(column)) {
            Some(column) => Err(Error::spec(format!(
                "the rows lack the key column {}",
                column.name
            ))),
            None => Ok(binding),
        }
    }

    fn bind<'a>(
        &mut self,
        table: &TableSchema,
        find: impl Fn(&str) -> Option<&'a Column>,
        name: &str,
        data_type: &DataType,
        position: usize,
    ) -> Result<()> {
        if let Some(column) = find(name) {
            if self.position(column).is_some() {
                return Err(Error::spec(format!(
                    "an earlier column fills {} already",
                    column.name
                )));
            }
            convert::check(data_type, &column.cql_type).map_err(Error::spec)?;
            self.columns.push((column.clone(), position));
            self.positions.insert(column.name.clone(), position);
            return Ok(());
        }
        let (timestamp, ttl, role) = match timed_column(name).and_then(find) {
            Some(column) if column.is_key() => {
                return Err(Error::spec("a key column has no write time or TTL"));
            }
            Some(column) => {
                let times = self.times.entry(column.name.clone()).or_default();
                (
                    &mut times.timestamp,
                    &mut times.ttl,
                    if name.starts_with(TTL_OF) {
                        TTL
                    } else {
                        TIMESTAMP
                    },
                )
            }
            None => (&mut self.timestamp, &mut self.ttl, name),
        };
        let (slot, fits, expected) = match role {
            TIMESTAMP => (
                timestamp,
                matches!(data_type, DataType::Timestamp(..)),
                "a SQL timestamp",
            ),
            TTL => (
                ttl,
                data_type.is_numeric() || data_type.is_string(),
                "a number of seconds",
            ),
            DELETE => (
                &mut self.delete,
                *data_type == DataType::Boolean || data_type.is_string(),
                "a boolean",
            ),
            DELETE_PARTITION => (
                &mut self.delete_partition,
                *data_type == DataType::Boolean || data_type.is_string(),
                "a boolean",
            ),
            ORDER => (&mut self.order, true, ""),
            _ => {
                let names = table.columns().map(|column| &column.name).join(", ");
                return Err(Error::spec(format!(
                    "the table has no such column; it has {names}"
                )));
            }
        };
        *slot = Some(position);
        if fits || data_type.is_null() {
            Ok(())
        } else {
            Err(Error::spec(format!(
                "it is {data_type}, but must be {expected}"
            )))
        }
    }

    pub fn has_deletes(&self) -> bool {
        self.delete.or(self.delete_partition).is_some()
    }

    /// The table's columns that the SELECT fills, each with its position there.
    pub fn columns(&self) -> &[(Column, usize)] {
        &self.columns
    }

    pub fn position(&self, column: &Column) -> Option<usize> {
        self.positions.get(&column.name).copied()
    }

    /// Each column's name and how it is stored, in the SELECT's order.
    pub fn encodings(&self) -> Vec<(String, String)> {
        let columns = self.columns.iter().map(|(column, position)| {
            let role = match column.kind {
                ColumnKind::PartitionKey => ", partition key",
                ColumnKind::Clustering { descending: false } => ", clustering key",
                ColumnKind::Clustering { descending: true } => ", clustering key, descending",
                ColumnKind::Static => ", static",
                ColumnKind::Regular => "",
            };
            (
                *position,
                column.name.clone(),
                format!("{}{role}", column.cql_type),
            )
        });
        let optional = [
            (self.timestamp, TIMESTAMP, "the write time"),
            (self.ttl, TTL, "seconds to live"),
            (self.delete, DELETE, "deletes the row or the partition"),
            (
                self.delete_partition,
                DELETE_PARTITION,
                "deletes the partition",
            ),
            (self.order, ORDER, "breaks ties of the write time"),
        ];
        let optional = optional
            .into_iter()
            .filter_map(|(position, name, role)| Some((position?, name.into(), role.into())));
        let times = self.times.iter().flat_map(|(name, times)| {
            let both = [
                (times.timestamp, TIMESTAMP_OF, "its write time"),
                (times.ttl, TTL_OF, "its seconds to live"),
            ];
            both.into_iter()
                .filter_map(move |(position, prefix, role)| {
                    Some((position?, format!("{prefix}{name}"), role.into()))
                })
        });
        columns
            .chain(optional)
            .chain(times)
            .sorted()
            .map(|(_, name, encoding)| (name, encoding))
            .collect()
    }
}
