//! The source: a table's schema, its ranges, and their rows as Arrow batches.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use arrow::datatypes::{DataType, Field, Schema};
use bulkload_base::{
    access::Access,
    error::{At, Error, Reason, Result},
    retry,
};
use bulkload_connector::{
    live::{
        self, RowLimit,
        reader::{Decoded, RangeReader},
    },
    number_text::NumberText,
    source::{Demand, Pinned, Source, Split, SplitReader, Surroundings},
};
use bulkload_crds::{Database, ScanSettings, Source as SourceSpec};
use bulkload_storage::Object;
use bulkload_values::{Conventions, Notation, types};
use chrono_tz::Tz;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::{
    decode::decode,
    filter::Filter,
    mysql::Mysql,
    postgres::Postgres,
    scan::{PATIENCE, Rows, Scan},
    server::{Column, Connection, Key, Kind, Login, Server, Table},
};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);

struct TableSource(Arc<Remote>);

/// A table on its server, and how to reach it. All of a process's scans share it.
pub struct Remote {
    pub server: &'static dyn Server,
    pub limit: RowLimit,
    field: &'static str,
    settings: Database,
    access: Access,
    /// As the spec has it.
    name: String,
    declared: BTreeMap<String, DataType>,
    notation: Notation,
    table: OnceCell<Table>,
}

/// A split. Its keys' values are in hexadecimal.
#[derive(Serialize, Deserialize)]
struct Range {
    key: Vec<String>,
    after: Option<Vec<String>>,
    through: Option<Vec<String>>,
}

pub fn open(source: &SourceSpec, surroundings: &Surroundings<'_>) -> Result<Arc<dyn Source>> {
    let only_limit = ScanSettings {
        max_rows_per_second: source.scan.max_rows_per_second,
        ..ScanSettings::default()
    };
    let fault = "scan: only `maxRowsPerSecond` applies to PostgreSQL and MySQL";
    live::check_settings(source, &[(source.scan != only_limit, fault)])?;
    let (field, server, settings): (_, &dyn Server, _) = match &source.postgres {
        Some(settings) => ("postgres", &Postgres, settings.clone()),
        None => ("mysql", &Mysql, source.mysql.clone().unwrap_or_default()),
    };
    let zone = surroundings.time_zone;
    let declared = source.columns.iter().map(|(name, written)| {
        let to = types::parse(written, zone.name()).map_err(Error::spec);
        Ok((name.clone(), to.at(format!("columns.{name}"))?))
    });
    let conventions = Conventions {
        dialect: Some(server.dialect()),
        ..Conventions::default()
    };
    Ok(Arc::new(TableSource(Arc::new(Remote {
        server,
        limit: RowLimit::new(source, surroundings),
        field,
        settings,
        access: surroundings.access.clone(),
        name: source.table.clone().unwrap_or_default(),
        declared: declared.collect::<Result<_>>()?,
        notation: Notation::new(&conventions, zone).map_err(Error::internal)?,
        table: OnceCell::new(),
    }))))
}

/// `schema.table` or `table`. A part with a dot stands in double quotes or backticks.
fn name_parts(name: &str) -> Result<Vec<String>> {
    let (mut parts, mut quote) = (vec![String::new()], None);
    let mut characters = name.chars().peekable();
    while let Some(character) = characters.next() {
        let part = parts.last_mut().expect("it starts with one");
        match (character, quote) {
            ('"' | '`', None) if part.is_empty() => quote = Some(character),
            ('.', None) => parts.push(String::new()),
            _ if quote == Some(character) && characters.next_if_eq(&character).is_none() => {
                quote = None;
            }
            _ => part.push(character),
        }
    }
    if quote.is_some() || parts.len() > 2 || parts.contains(&String::new()) || name.contains('\0') {
        let cause =
            "write `table` or `schema.table`, with double quotes around a name that has a dot";
        return Err(Error::spec(cause));
    }
    Ok(parts)
}

impl Remote {
    pub async fn connect(&self) -> Result<Box<dyn Connection>> {
        let login = Login::new(self.field, &self.settings, &self.access)?;
        tokio::time::timeout(LOGIN_TIMEOUT, self.server.connect(&login))
            .await
            .unwrap_or_else(|_| Err(Error::new(Reason::Unavailable, "the server did not answer")))
            .at(format!("{} ({})", self.field, self.settings.host))
    }

    async fn table(&self) -> Result<&Table> {
        let describe = async || {
            let (parts, zone) = (name_parts(&self.name).at("table")?, self.notation.zone);
            let mut connection = self.connect().await?;
            let table = self.server.describe(&mut *connection, &parts, zone.name());
            table.await.at("table")
        };
        self.table.get_or_try_init(describe).await
    }

    fn field(&self, column: &Column) -> Field {
        let declared = self.declared.get(&column.name);
        let to = declared.or(column.own.as_ref()).unwrap_or(&DataType::Utf8);
        let field = Field::new(&column.name, to.clone(), true);
        if declared.is_some() || column.kind != Kind::WideNumber {
            return field;
        }
        let numbers = NumberText {
            column: column.name.clone(),
            suggested: "decimal(38,10)".into(),
            is_canonical: false,
            parts: Vec::new(),
        };
        numbers.mark(field)
    }

    /// A scan of the whole table, whose first columns are the demand's.
    fn scan(&self, table: &Table, pinned: &Pinned, demand: &Demand) -> Result<(Scan, Vec<Column>)> {
        let unchanged = |field: &Field| {
            let mut columns = table.columns.iter();
            columns.find(|it| it.name == *field.name() && self.field(it) == *field)
        };
        let wanted = demand.columns.iter().map(|&position| {
            let field = pinned.schema.field(position);
            let name = field.name();
            match unchanged(field) {
                None => Err(Error::spec(format!(
                    "the table's column {name} has changed since plan"
                ))),
                Some(column) if column.own.is_none() && !self.declared.contains_key(name) => {
                    Err(Error::spec(format!(
                        "the column {name} is a {}, which SQL has no type for; leave it out, or read what the server \
                         sends with `columns: {{{name}: text}}` or `binary`",
                        column.stored
                    )))
                }
                Some(column) => Ok(column.clone()),
            }
        });
        let wanted: Vec<_> = wanted.collect::<Result<_>>()?;
        let mut selected = wanted.iter().map(|it| it.selected.clone()).collect_vec();
        let mut position = |column: &Column| {
            let position = selected.iter().position(|it| *it == column.selected);
            position.unwrap_or_else(|| {
                selected.push(column.selected.clone());
                selected.len() - 1
            })
        };
        let key = table.key_columns().map(&mut position).collect();
        let as_stored = |field: &Arc<Field>| {
            unchanged(field).filter(|column| column.own.as_ref() == Some(field.data_type()))
        };
        let filter = Filter {
            server: self.server,
            columns: pinned.schema.fields().iter().map(as_stored).collect(),
            is_utc: self.notation.zone == Tz::UTC,
        };
        let scan = Scan {
            selected,
            key,
            filter: demand.filter.as_ref().and_then(|it| filter.condition(it)),
            after: None,
            through: None,
        };
        Ok((scan, wanted))
    }

    fn decode(&self, rows: Rows, wanted: &[Column], key: &[usize]) -> Decoded {
        let mut faults = Vec::new();
        let columns = wanted.iter().enumerate().map(|(position, column)| {
            let (raw, field) = (&rows.columns[position], self.field(column));
            let mut refuse = |row, cause| faults.push((row, position, cause));
            decode(raw, column, field.data_type(), &self.notation, &mut refuse)
        });
        let columns = columns.collect();
        let key = key.iter().map(|&at| rows.columns[at].clone()).collect_vec();
        let show = |value: &[u8]| match str::from_utf8(value) {
            Ok(text) => text.to_owned(),
            Err(_) => format!("0x{}", hex::encode(value)),
        };
        Decoded {
            rows: rows.count,
            columns,
            faults,
            key: Box::new(move |row| key.iter().map(|it| show(it.value(row))).join(", ")),
        }
    }
}

fn key_names(table: &Table) -> Vec<String> {
    table.key_columns().map(|it| it.name.clone()).collect()
}

#[async_trait::async_trait]
impl Source for TableSource {
    async fn pin(&self) -> Result<(Pinned, Option<Vec<Object>>)> {
        let columns = &self.0.table().await?.columns;
        let names = columns.iter().map(|column| &column.name).collect_vec();
        if let Some(name) = self.0.declared.keys().find(|name| !names.contains(name)) {
            let names = names.iter().join(", ");
            let cause = format!("the table has no such column; it has {names}");
            return Err(Error::spec(cause).at(format!("columns.{name}")));
        }
        let fields = columns.iter().map(|column| self.0.field(column));
        Ok((Pinned::live(Schema::new(fields.collect_vec())), None))
    }

    async fn splits(
        &self,
        pinned: &Pinned,
        _: &[Object],
        demand: &Demand,
        bytes: u64,
    ) -> Result<Vec<Split>> {
        let table = self.0.table().await?;
        let (mut scan, _) = self.0.scan(table, pinned, demand)?;
        let mut connection = self.0.connect().await?;
        // The server says whether it can give these columns.
        scan.filter = Some("FALSE".into());
        let probe = scan.sql(&self.0, table, 0);
        connection.rows(&probe).await.at("table")?;
        // Finding boundaries takes longer than a look at the first rows should.
        let boundaries = match table.key.is_empty() || bytes == u64::MAX {
            true => Vec::new(),
            false => self.0.server.boundaries(&mut *connection, table).await?,
        };
        let spelled = |key: Key| Some(key.iter().map(hex::encode).collect_vec());
        let ends = itertools::chain!([None], boundaries.into_iter().map(spelled), [None]);
        let split = |(after, through)| {
            let key = key_names(table);
            let range = Range {
                key,
                after,
                through,
            };
            Split::new(&range, None)
        };
        ends.tuple_windows().map(split).collect()
    }

    fn uri(&self, _: &Split) -> Result<String> {
        Ok(self.0.name.clone())
    }

    fn read(
        &self,
        pinned: &Pinned,
        split: &Split,
        demand: &Demand,
    ) -> Result<Box<dyn SplitReader>> {
        let (range, place): (Range, _) = (split.details()?, self.0.name.clone());
        let table = retry::persist(PATIENCE, || 0, || self.0.table());
        let table = tokio::runtime::Handle::current().block_on(table)?;
        if key_names(table) != range.key {
            return Err(Error::spec("its primary key has changed since plan").at(place));
        }
        let (mut scan, wanted) = self.0.scan(table, pinned, demand)?;
        let bytes = |key: Option<Vec<String>>| {
            key.map(|key| key.iter().map(hex::decode).collect())
                .transpose()
                .map_err(|error| Error::new(Reason::CorruptStaging, error))
        };
        (scan.after, scan.through) = (bytes(range.after)?, bytes(range.through)?);
        let (fetcher, decoder, key) = (self.0.clone(), self.0.clone(), scan.key.clone());
        let fetch = async move |feed| scan.run(&fetcher, fetcher.table().await?, feed).await;
        RangeReader::start(place, (pinned, demand), fetch, move |rows| {
            Ok(decoder.decode(rows, &wanted, &key))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tables_name_has_one_or_two_parts() {
        for (name, parts) in [
            ("Users", &["Users"][..]),
            ("shop.it's", &["shop", "it's"]),
            (r#""a.b"."c""d""#, &["a.b", "c\"d"]),
            ("`a.b`", &["a.b"]),
        ] {
            assert_eq!(name_parts(name).unwrap(), parts);
        }
        for name in ["", "a.", "a.b.c", "\"a"] {
            assert!(name_parts(name).is_err(), "{name}");
        }
    }
}
