//! The input of a load.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{Cassandra, Database, Duration, HBase, KerberosLogin, S3, ScanSettings, is_default};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Source {
    /// The table name that the SQL uses for this source.
    pub name: String,
    /// An object, a prefix or a glob in S3 or HDFS, or a list of them. `{{ slot - 1d | %Y-%m-%d }}` stands for a time
    /// relative to the run's slot, and `{{ slot - 7d .. slot | %Y-%m-%d }}` for each in a range. A source has this, or
    /// a `table` and its database.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uri: Uris,
    /// The HBase cluster of a live table.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hbase: Option<HBase>,
    /// The Cassandra cluster of a live table.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cassandra: Option<Cassandra>,
    /// The PostgreSQL server of a live table.
    #[serde(default, skip_serializing_if = "is_default")]
    pub postgres: Option<Database>,
    /// The MySQL or MariaDB server of a live table.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mysql: Option<Database>,
    /// The REST catalog of an Iceberg table.
    #[serde(default, skip_serializing_if = "is_default")]
    pub iceberg: Option<IcebergCatalog>,
    /// The table: `namespace:table` in HBase, `keyspace.table` in Cassandra, `namespace.table` in Iceberg, and otherwise
    /// `table` or `schema.table`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub table: Option<String>,
    /// The version of a Delta Lake table, or the id of an Iceberg snapshot. Default: the latest when the run is planned.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: Option<i64>,
    /// Reads a Delta Lake or Iceberg table as it was then: an RFC 3339 time, a date, or a template such as `{{ slot }}`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub as_of: Option<String>,
    /// The IANA time zone in which a Delta Lake table's writer spelled timestamp partitions that have no offset.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partition_time_zone: Option<String>,
    /// How the live table is read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scan: ScanSettings,
    /// Replaces `spec.s3` for this source.
    #[serde(default, skip_serializing_if = "is_default")]
    pub s3: Option<S3>,
    /// Hadoop's client settings for `hdfs://` URIs, such as `dfs.ha.namenodes.NAME`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hdfs: BTreeMap<String, String>,
    /// Logs in to HDFS.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kerberos: Option<KerberosLogin>,
    /// The format of the objects. Default: by their extension, or by a table's log.
    #[serde(default, skip_serializing_if = "is_default")]
    pub format: Option<Format>,
    /// The tool that wrote the objects. It sets the defaults of the other fields, and how values are spelled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dialect: Option<Dialect>,
    /// The compression of CSV, TSV and JSON objects. Default: by their extension.
    #[serde(default, skip_serializing_if = "is_default")]
    pub compression: Option<Codec>,
    /// SQL types by column name. A text column stays text unless it is named here.
    #[serde(default, skip_serializing_if = "is_default")]
    pub columns: BTreeMap<String, String>,
    /// The text between fields. Default: a comma for CSV, a tab for TSV.
    #[serde(default, skip_serializing_if = "is_default")]
    pub delimiter: Option<String>,
    /// The character around a quoted field, or an empty text for none. Default: `"`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub quote: Option<String>,
    /// The character that escapes a quote inside a quoted field. Default: the quote is doubled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub escape: Option<String>,
    /// The text that starts a line to skip, such as `#`. Default: none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub comment: Option<String>,
    /// Whether each object's first line names its columns. Default: true, or as the `dialect` writes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub header: Option<bool>,
    /// The columns' names in order, in place of a header's. Default without a header: `column1`, `column2` and so on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub column_names: Vec<String>,
    /// How many lines to skip at the top of each object, before the header.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip_rows: u32,
    /// Whether a last record such as `Total,,12` is a totals row to skip. Default: it is a bad record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub totals_row: Option<bool>,
    /// Words that mean NULL, besides an empty field without quotes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub null_values: Vec<String>,
    /// The text encoding, such as `windows-1252`. Default: `utf-8`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub encoding: Option<String>,
    /// The character before a number's fraction. Default: a point.
    #[serde(default, skip_serializing_if = "is_default")]
    pub decimal_separator: Option<String>,
    /// The character between groups of three digits. Default: none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub thousands_separator: Option<String>,
    /// The strftime format of dates, such as `%d/%m/%Y`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub date_format: Option<String>,
    /// The strftime format of times of day.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_format: Option<String>,
    /// The strftime format of timestamps, or `epochSeconds`, `epochMillis`, `epochMicros` or `epochNanos`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timestamp_format: Option<String>,
    /// Holds the run until a marker object exists.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait_for: Option<WaitFor>,
    /// Takes the objects that are there in plan, and leaves out later ones. Default: a later one stops the run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub growing: bool,
    /// Stops the run if the source has fewer records. Default: 1, or 0 for a live table.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_records: Option<u64>,
    /// Marks a small table that a `select` may join to. Every task holds it in memory.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lookup: bool,
}

impl Source {
    pub fn is_live(&self) -> bool {
        self.hbase.is_some() || self.cassandra.is_some() || self.databases().next().is_some()
    }

    pub fn databases(&self) -> impl Iterator<Item = &Database> {
        self.postgres.iter().chain(&self.mysql)
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(untagged, expecting = "it must be a URI or a list of URIs")]
pub enum Uris {
    One(String),
    Several(Vec<String>),
}

impl Uris {
    pub fn all(&self) -> &[String] {
        match self {
            Self::One(uri) if uri.is_empty() => &[],
            Self::One(uri) => std::slice::from_ref(uri),
            Self::Several(uris) => uris,
        }
    }
}

impl Default for Uris {
    fn default() -> Self {
        Self::One(String::new())
    }
}

impl JsonSchema for Uris {
    fn schema_name() -> Cow<'static, str> {
        "Uris".into()
    }

    fn inline_schema() -> bool {
        true
    }

    /// Kubernetes has no choice of types, only a field with none.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-preserve-unknown-fields": true, "items": {"type": "string"}, "minItems": 1})
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Format {
    Csv,
    Tsv,
    Json,
    Parquet,
    Avro,
    Delta,
    Iceberg,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct IcebergCatalog {
    /// Its URL, without `/v1`.
    pub catalog: String,
    /// The warehouse to ask for, if the catalog has several.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warehouse: Option<String>,
    /// A Secret with a bearer `token`, or with an OAuth2 `credential` as `id:secret` and perhaps its `scope`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub credentials_secret: Option<String>,
    /// A Secret whose `ca.crt` holds the authorities to trust. Default: the system's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca_secret: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Dialect {
    Cqlsh,
    Dsbulk,
    Postgres,
    Mysql,
    Hive,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Codec {
    None,
    Gzip,
    Zstd,
    Bzip2,
    Xz,
    Snappy,
    Lz4,
    Deflate,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct WaitFor {
    /// The marker, such as `s3://logs/dt={{ slot | %Y-%m-%d }}/_SUCCESS`.
    pub uri: String,
    /// How long to wait before the run fails, such as `30m`. Default: `1h`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Option<Duration>,
}

impl WaitFor {
    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(3_600))
    }
}
