//! MySQL's and MariaDB's catalog and spelling.

mod login;
mod wire;

use arrow::datatypes::{DataType, TimeUnit};
use bulkload_base::error::Result;
use bulkload_values::{Dialect, types::list_of};
use itertools::Itertools;

use crate::server::{
    Column, Connection, Key, Kind, Login, RANGE_BYTES, Server, Table, USUAL_RANGES, decimal,
};

/// The server's own defaults could pad values, shift times, cut a result short or show uncommitted rows. A key
/// may be a day such as 30 February, which MySQL otherwise refuses to compare with.
const SETTINGS: [&str; 2] = [
    "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES', autocommit = 1, \
     sql_auto_is_null = 0, sql_select_limit = 18446744073709551615, max_sort_length = 16384, \
     net_write_timeout = 3600",
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY",
];
const SMALLEST_RANGE_ROWS: u64 = 4096;
/// Each of their characters comes back from Unicode as itself.
const REVERSIBLE_CHARSETS: [&str; 5] = ["utf8mb4", "utf8mb3", "utf8", "latin1", "ascii"];

pub struct Mysql;

#[async_trait::async_trait]
impl Server for Mysql {
    fn dialect(&self) -> Dialect {
        Dialect::Mysql
    }

    async fn connect(&self, login: &Login) -> Result<Box<dyn Connection>> {
        let mut connection: Box<dyn Connection> = Box::new(login::connect(login).await?);
        for setting in SETTINGS {
            connection.rows(setting).await?;
        }
        Ok(connection)
    }

    async fn describe(
        &self,
        connection: &mut dyn Connection,
        parts: &[String],
        zone: &str,
    ) -> Result<Table> {
        let name = parts.iter().map(|part| quote(part)).join(".");
        let columns = connection
            .texts(&format!("SHOW FULL COLUMNS FROM {name}"))
            .await?;
        let described = columns.iter().map(|row| column(row, zone)).collect_vec();
        let indexes = connection.texts(&format!("SHOW KEYS FROM {name}")).await?;
        let position = |part: &Vec<String>| {
            let (name, order, prefix) = (&part[4], &part[5], &part[7]);
            let position = columns.iter().position(|row| row[0] == *name)?;
            let (column, charset) = (&described[position], columns[position][2].split('_').next());
            // An enum sorts by its number and compares by its name, and a float's text may not find it again.
            let resumes = match column.kind {
                Kind::Text => charset.is_some_and(|it| REVERSIBLE_CHARSETS.contains(&it)),
                Kind::Other => {
                    ["uuid", "inet4", "inet6", "time", "year"].contains(&base(&column.stored))
                }
                Kind::Set => false,
                _ => column.selected == column.quoted,
            };
            (resumes && order == "A" && prefix.is_empty()).then_some(position)
        };
        let key = indexes.iter().filter(|part| part[2] == "PRIMARY");
        Ok(Table {
            name,
            parts: parts.into(),
            hint: "FORCE INDEX (PRIMARY)",
            key: Option::from_iter(key.map(position)).unwrap_or_default(),
            columns: described,
        })
    }

    /// The server can't sample, so it walks the key.
    async fn boundaries(&self, connection: &mut dyn Connection, table: &Table) -> Result<Vec<Key>> {
        let Table {
            name, parts, hint, ..
        } = table;
        let key = table.key_list();
        let schema = match &parts[..] {
            [schema, _] => self.text(schema),
            _ => "DATABASE()".into(),
        };
        let size = format!(
            "SELECT max(table_rows), max(avg_row_length) FROM information_schema.tables \
             WHERE table_schema = {schema} AND table_name = {}",
            self.text(&parts[parts.len() - 1])
        );
        let size = connection.texts(&size).await?;
        let [estimate, row_bytes] = [0, 1].map(|part| size[0][part].parse().unwrap_or(0_u64));
        let (mut boundaries, mut walked) = (Vec::new(), 0);
        loop {
            // The estimate may be far too low.
            let rows = (estimate / USUAL_RANGES)
                .max(walked / 4)
                .max(SMALLEST_RANGE_ROWS)
                .min(RANGE_BYTES / row_bytes.clamp(64, RANGE_BYTES));
            let after = boundaries
                .last()
                .map_or("TRUE".into(), |last| self.compare(table, last, true));
            let next = format!(
                "SELECT {key} FROM {name} {hint} WHERE {after} ORDER BY {key} LIMIT 1 OFFSET {}",
                rows - 1
            );
            match connection.rows(&next).await?.pop() {
                Some(next) => boundaries.push(next),
                None => return Ok(boundaries),
            }
            walked += rows;
        }
    }

    fn text(&self, value: &str) -> String {
        format!("_utf8mb4 X'{}'", hex::encode(value))
    }

    /// The server seeks for no comparison of whole rows, so this one is spelled out.
    fn compare(&self, table: &Table, key: &Key, after: bool) -> String {
        let parts = table.key_columns().zip(key).collect_vec();
        let (strictly, last) = if after { (">", ">") } else { ("<", "<=") };
        let condition = parts.iter().rev().fold(None, |rest, (column, value)| {
            let (name, value) = (&column.quoted, self.constant(column, value));
            Some(match rest {
                None => format!("{name} {last} {value}"),
                Some(rest) => {
                    format!("({name} {strictly} {value} OR {name} = {value} AND {rest})")
                }
            })
        });
        condition.expect("a key has a column")
    }
}

impl Mysql {
    /// A number that stood in quotes would be compared as a double.
    fn constant(&self, column: &Column, value: &[u8]) -> String {
        let is_number = column.kind == Kind::WideNumber
            || column.own.as_ref().is_some_and(DataType::is_numeric);
        let text = String::from_utf8_lossy(value);
        if column.kind == Kind::Bytes {
            format!("X'{}'", hex::encode(value))
        } else if is_number && value.iter().all(|byte| b"-.0123456789".contains(byte)) {
            text.into()
        } else {
            self.text(&text)
        }
    }
}

fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// `int` of `int(10) unsigned`.
fn base(stored: &str) -> &str {
    stored.split(['(', ' ']).next().unwrap_or_default()
}

/// `row` starts with the name and the type.
fn column(row: &[String], zone: &str) -> Column {
    use DataType::*;
    let (quoted, stored) = (quote(&row[0]), row[1].as_str());
    let mut sizes = stored.split(['(', ',', ')']).skip(1);
    let [size, scale] = [(); 2].map(|()| sizes.next().and_then(|it| it.parse().ok()).unwrap_or(0));
    let timestamp = Timestamp(TimeUnit::Microsecond, Some(zone.into()));
    let known = match (base(stored), stored.contains(" unsigned")) {
        ("tinyint", false) => Some((Int8, Kind::Exact)),
        ("tinyint", true) | ("smallint", false) | ("year", _) => Some((Int16, Kind::Exact)),
        ("smallint", true) | ("mediumint", _) | ("int", false) => Some((Int32, Kind::Exact)),
        ("int", true) | ("bigint", false) => Some((Int64, Kind::Exact)),
        ("bigint", true) => Some(decimal(20, 0)),
        ("decimal", _) => Some(decimal(size, scale)),
        ("bit", _) if size == 1 => Some((Boolean, Kind::Other)),
        ("bit", _) if size < 64 => Some((Int64, Kind::Other)),
        ("bit", _) => Some((Decimal128(20, 0), Kind::Other)),
        ("float", _) => Some((Float32, Kind::Other)),
        ("double", _) => Some((Float64, Kind::Other)),
        ("char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext", _) => {
            Some((Utf8, Kind::Text))
        }
        ("enum" | "json" | "uuid" | "inet4" | "inet6", _) => Some((Utf8, Kind::Other)),
        ("set", _) => Some((list_of(Utf8), Kind::Set)),
        ("binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob", _) => {
            Some((Binary, Kind::Bytes))
        }
        ("date", _) => Some((Date32, Kind::Exact)),
        ("time", _) => Some((Time64(TimeUnit::Nanosecond), Kind::Other)),
        ("datetime", _) => Some((timestamp, Kind::WallClock)),
        ("timestamp", _) => Some((timestamp, Kind::Moment)),
        _ => None,
    };
    let (own, kind) = known.unzip();
    Column {
        name: row[0].clone(),
        selected: match base(stored) {
            // A float is printed with six digits, and a `double(m,d)` with d places. A sum would lose -0.
            "float" | "double" => format!("{quoted} * 1e0"),
            "bit" => format!("CAST({quoted} AS UNSIGNED)"),
            _ => quoted.clone(),
        },
        quoted,
        stored: stored.into(),
        own,
        // The server takes a year below 100 in a comparison for one near 2000.
        kind: match base(stored) {
            "year" => Kind::Other,
            _ => kind.unwrap_or(Kind::Other),
        },
    }
}
