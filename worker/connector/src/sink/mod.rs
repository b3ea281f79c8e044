//! A sink describes a table and gives its [`Layout`], which only computes. Its [`Transport`] hands the files over, and a
//! database also has a [`Catalog`]. Opening one makes no connection.

mod row_state;
mod throttle;
mod timeline;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use arrow::{array::ArrayRef, datatypes::Schema, record_batch::RecordBatch};
use async_trait::async_trait;
use bulkload_base::error::{Error, Reason, Result};
use bulkload_crds::{Table, Verify};
use bulkload_storage::Location;
use chrono::{DateTime, Utc};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::Semaphore;

pub use self::{
    row_state::{Detail, LiveRows, LiveScan, Resolver, RowState},
    throttle::{Allowance, Limits, Throttle, Turn, batch_length},
    timeline::{Change, TableIdentity, Timeline, Times, Traits},
};
use crate::{
    record::{RecordBuffer, Records},
    reserved::TIMESTAMP_OF,
};

/// Of one file set, or in HBase of each family in it. So a sample's cost has a ceiling, however large the load.
const SAMPLED_FILES: usize = 256;

/// One target. The caller puts the target's and the table's place in the spec in front of each error.
#[async_trait]
pub trait Sink: Send + Sync {
    /// Whether the spec names a cluster. Without one, only `--no-load` works.
    fn has_cluster(&self) -> bool;

    /// Reads the table's definition from the cluster, or from the spec if there is none. If the run is to load, it
    /// gets a `scratch` folder in staging for probes, and also finds every fault that would stop the load later.
    async fn describe(
        &self,
        table: &Table,
        scratch: Option<&Location>,
    ) -> Result<serde_json::Value>;

    /// What a person should know of the table: that it is missing, or differs from what the spec says of it.
    fn notes(&self, _table: &PlannedTable) -> Vec<String> {
        Vec::new()
    }

    /// Plain files have none.
    fn catalog(self: Arc<Self>) -> Option<Arc<dyn Catalog>> {
        None
    }

    fn transport(&self) -> &dyn Transport;

    /// Whether the table could take a column of this name. A table without a `select` gets only such folder columns.
    fn has_column(&self, table: &PlannedTable, name: &str) -> bool;

    /// What the SELECT's types mean to it.
    fn type_meaning(&self) -> TypeMeaning {
        TypeMeaning::Plain
    }

    /// Checks the SELECT's columns against the table. Does no I/O.
    fn layout(&self, table: &PlannedTable, columns: &Schema) -> Result<Arc<dyn Layout>>;

    /// The same for an aggregate, given the positions of the columns that its groups decide.
    fn grouped_layout(
        &self,
        table: &PlannedTable,
        columns: &Schema,
        _groups: Vec<usize>,
    ) -> Result<Arc<dyn Layout>> {
        self.layout(table, columns)
    }
}

/// What a database knows of its tables, whose cells have write times.
#[async_trait]
pub trait Catalog: Send + Sync {
    /// The table as it is now. Plan, cut and load each ask.
    async fn identify(&self, table: &PlannedTable) -> Result<TableIdentity>;

    /// Makes a table that plan found missing, unless another attempt has. `starts` are routes that cut its rows evenly.
    async fn create(&self, _table: &PlannedTable, _starts: &[Vec<u8>]) -> Result<()> {
        Ok(())
    }

    /// The ranges that no file may cross, as they are now, in order. The first starts at the empty route.
    async fn server_ranges(&self, table: &PlannedTable) -> Result<Vec<ServerRange>>;

    /// Joins neighbouring ranges where a load of so many bytes would give too many small files, and the transport
    /// can take files that cross them.
    fn coarsen(&self, ranges: Vec<ServerRange>, _bytes: u64) -> Vec<ServerRange> {
        ranges
    }

    /// Whether an earlier load had the same write time, in a store where the later one does not always win. Only a
    /// full verification can then prove the table.
    async fn may_lose_ties(&self, _table: &PlannedTable, _files: &[StoreFile]) -> Result<bool> {
        Ok(false)
    }

    /// Starts reading the rows that the table has now.
    fn live_rows(self: Arc<Self>, table: &PlannedTable, scan: LiveScan) -> Result<LiveRows>;
}

/// The nodes that get one file or a part of it, each with how many bytes.
pub type Receivers = Vec<(String, u64)>;

/// Hands files over, and reads them back.
#[async_trait]
pub trait Transport: Send + Sync {
    /// The nodes that would get each of these files, which are all of the table's. Refuses files that would swamp
    /// the cluster, or take the place of another writer's.
    async fn place(&self, file_set: &FileSet<'_>) -> Result<Vec<Receivers>>;

    /// Loads the files of one server's server ranges. It may be called again, even at the same time, for the same files.
    async fn load(&self, file_set: &FileSet<'_>, throttle: &Throttle) -> Result<Loaded>;

    /// Reads those files' cells back. A missing or different cell is an error. `depth` is never `None`.
    async fn verify(&self, file_set: &FileSet<'_>, depth: Verify) -> Result<Verified>;

    /// Removes the store's own copies of a folder of staging, whose path is given from the namespace on.
    async fn remove_copies(&self, _folder: &str) -> Result<()> {
        Ok(())
    }
}

/// What a SELECT's types mean to whoever takes its rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TypeMeaning {
    /// They are shown, or stored with the values.
    Plain,
    /// Its columns have types of their own, and read text and JSON as their [`bulkload_values::Origin`] says.
    Typed,
    /// They decide the bytes, and nothing records them.
    Bytes,
}

/// One table's encoding. Every record's key starts with its *route*: the row key or the partition's token, in a form
/// that sorts as the store does and is never a prefix of another route. One route's records reach one `write` call.
///
/// Columns come in the types that the SQL gave them, except that text is always `Utf8`, bytes are always `Binary`,
/// and nothing is a dictionary, at the top level. A bare `NULL` has the type `Null`.
pub trait Layout: Send + Sync {
    /// Each column's name and how it is stored, for `check`.
    fn encodings(&self) -> Vec<(String, String)>;

    /// The positions of the columns that make the route.
    fn route_columns(&self) -> Vec<usize>;

    /// Gives `emit` each row's route, from the arrays of [`Self::route_columns`]. Aggregates are shuffled by it.
    fn routes(&self, columns: &[ArrayRef], emit: &mut dyn FnMut(&[u8])) -> Result<(), BadValue>;

    /// The route at the start of `key`, whatever follows it.
    fn route_of<'key>(&self, key: &'key [u8]) -> &'key [u8];

    /// Pushes one or more records for each row, with that row's ordinal. After an error the caller drops what was
    /// pushed, and finds the bad rows by trying slices of the batch.
    fn encode(
        &self,
        rows: &RecordBatch,
        ordinals: &[u64],
        records: &mut RecordBuffer,
    ) -> Result<(), BadValue>;

    /// Whether each key is the row's ordinal, big-endian, so that the rows stay in source order.
    fn is_keyed_by_ordinal(&self) -> bool {
        false
    }

    /// The rows, which `encode` has taken, as a reader of the table would get them. For `preview`.
    fn as_stored(&self, rows: &RecordBatch) -> Result<RecordBatch, BadValue> {
        Ok(rows.clone())
    }

    /// The folder, relative and safe as a path, that the store's stock loader expects the table's files in.
    fn folder(&self) -> String;

    fn timeline(&self) -> Option<Box<dyn Timeline + '_>> {
        None
    }

    /// A database's layout has one.
    fn resolver(&self, _detail: Detail) -> Option<Box<dyn Resolver + '_>> {
        None
    }

    /// Two layouts of one SELECT can write each other's records if they agree in this.
    fn format(&self) -> String {
        format!("{:?}", self.encodings())
    }

    /// Whether a key range without records gets a file too.
    fn writes_empty_ranges(&self) -> bool {
        false
    }

    /// Writes one key range, which lies in one server range, in bounded memory.
    fn write(&self, records: &mut dyn Records, output: &Output<'_>) -> Result<Written>;
}

/// What plan fixed about a table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedTable {
    pub spec: Table,
    /// From [`Sink::describe`].
    pub definition: serde_json::Value,
    /// The write time of rows without `_timestamp`, in whole milliseconds. The millisecond before it is this
    /// execution's too, for its deletes.
    pub write_time: DateTime<Utc>,
    /// When the execution began: the "now" of expiry, the same on every retry.
    pub started: DateTime<Utc>,
    /// The name of the run's time zone, in which text without an offset is read.
    pub time_zone: String,
    /// Whether its SELECT reads a live table, whose cells may expire on the way, and are then counted and dropped.
    pub reads_live: bool,
    /// Whether the run repairs it. Whatever the table's mode, a repair is written as a sync is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_repair: bool,
}

/// Where a SELECT has `"_timestamp:column"` and `"_ttl:column"` for one column.
#[derive(Clone, Copy, Debug, Default)]
pub struct TimeColumns {
    pub timestamp: Option<usize>,
    pub ttl: Option<usize>,
}

impl PlannedTable {
    pub fn definition<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.definition).map_err(|error| Error::new(Reason::CorruptStaging, error))
    }

    /// Whether the run deletes rows that are older than its write time.
    pub fn sweeps(&self) -> bool {
        self.is_repair || self.spec.mode != bulkload_crds::Mode::Upsert
    }

    /// Whether the run writes later than all before it, whatever its slot, and sends only differences.
    pub fn is_forward(&self) -> bool {
        self.is_repair || self.spec.mode == bulkload_crds::Mode::Sync
    }

    /// Whether a copy with no `select` keeps this write time or TTL.
    pub fn takes_time(&self, name: &str) -> bool {
        !self.sweeps() || !name.starts_with(TIMESTAMP_OF)
    }
}

/// A value that can't be stored. Its record is a bad record.
#[derive(Clone, Debug, PartialEq)]
pub struct BadValue {
    pub column: String,
    pub cause: String,
}

impl From<BadValue> for Error {
    fn from(BadValue { column, cause }: BadValue) -> Self {
        Self::new(Reason::BadInput, cause).at(format!("column {column}"))
    }
}

/// A region, or a token range with one replica set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServerRange {
    /// The server range holds the routes from this one up to the next server range's.
    pub start: Vec<u8>,
    /// Files with the same server are loaded by one task.
    pub server: String,
}

/// Where one key range's files go.
pub struct Output<'a> {
    /// The execution's folder in staging.
    pub root: &'a Location,
    /// Below `root`, and ending in [`Layout::folder`]. Other ranges of the table may write there too.
    pub folder: &'a str,
    /// From 1, and unique among the table's ranges: for file names, and as the seed of the samples.
    pub number: u32,
    /// How many random rows to remember for verification, beside each file's first and last.
    pub samples: usize,
    /// Whether these are a server range's first and only files, and later ones will hold only differences.
    pub is_base: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Written {
    pub files: Vec<StoreFile>,
    /// The distinct rows that were written or deleted.
    pub rows: u64,
    /// The encoded rows that went into another of those. Both are counted here, so that the books are a real check.
    pub merged: u64,
    /// The cells that no reader will see, because they expired on the way.
    pub expired: u64,
}

/// An HFile, or an SSTable with all its components.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoreFile {
    /// Below the execution's folder.
    pub path: String,
    pub bytes: u64,
    /// The store's own facts: key range, components, samples.
    pub details: serde_json::Value,
}

impl StoreFile {
    pub fn details<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.details)
            .map_err(|error| Error::new(Reason::CorruptStaging, error).at(&self.path))
    }
}

/// Files to load or to verify.
pub struct FileSet<'a> {
    pub table: &'a PlannedTable,
    /// The BulkLoad's name, and the folder of its receipts.
    pub bulk_load: &'a str,
    pub receipts: Location,
    /// The execution's.
    pub key: &'a str,
    /// The execution's folder in staging, which the files' paths start from.
    pub root: &'a Location,
    pub files: &'a [StoreFile],
    /// A folder of this file set's own, for its journal and recut files. Clean removes it.
    pub journal: &'a Location,
    /// The bytes of [`crate::budget::Budget::transfer_memory`], which the process's file sets share.
    pub memory: &'a Semaphore,
}

/// A database's [`Sink::notes`].
pub fn definition_notes(is_missing: bool, contradictions: &[String]) -> Vec<String> {
    match (is_missing, contradictions.join("; ")) {
        (true, _) => {
            vec!["the plan stage found no such table, so a run that loads creates it".into()]
        }
        (_, found) if found.is_empty() => Vec::new(),
        (_, found) => vec![format!(
            "the table differs from the spec, and is left as it is: {found}"
        )],
    }
}

/// The names of the entries in a folder of a journal.
pub async fn journaled(folder: &Location) -> Result<BTreeSet<String>> {
    let folder = folder.child("");
    folder
        .list()
        .map_ok(|entry| entry.key[folder.key().len()..].to_owned())
        .try_collect()
        .await
}

/// The files whose rows are read back: evenly apart, the first and the last among them.
pub fn files_to_verify<T>(files: &[T], depth: Verify) -> Vec<&T> {
    let count = if depth == Verify::Full {
        files.len()
    } else {
        files.len().min(SAMPLED_FILES)
    };
    (0..count)
        .map(|number| &files[number * (files.len() - 1) / (count - 1).max(1)])
        .collect()
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Loaded {
    pub nodes: Vec<NodeLoad>,
    /// Sentences for the report. Equal ones are shown once.
    pub notes: Vec<String>,
}

/// What one server received.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeLoad {
    pub node: String,
    pub rows: u64,
    pub bytes: u64,
    pub seconds: f64,
}

impl NodeLoad {
    /// Adds up each node's, in the order of their names.
    pub fn totals<'a>(loads: impl Iterator<Item = &'a Self>) -> Vec<Self> {
        let mut totals = BTreeMap::new();
        for load in loads {
            let total = totals.entry(&load.node).or_insert(Self {
                node: load.node.clone(),
                ..Self::default()
            });
            total.rows += load.rows;
            total.bytes += load.bytes;
            total.seconds += load.seconds;
        }
        totals.into_values().collect()
    }
}

/// Cells that were read back, by what was found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verified {
    pub matched: u64,
    /// A later write or delete has replaced the cell.
    pub superseded: u64,
    pub expired: u64,
    /// Those of `superseded` whose delete was inferred, and not seen.
    pub presumed_deleted: u64,
    /// The nodes that served those reads. The report names the loaded nodes that no file set lists here.
    pub nodes: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_has_both_ends_of_many_files_and_a_full_check_has_them_all() {
        for count in [0, 1, 2, 256, 257, 100_000] {
            let files = Vec::from_iter(0..count);
            assert!(files_to_verify(&files, Verify::Full).into_iter().eq(&files));
            let sample = files_to_verify(&files, Verify::Sample);
            assert!(sample.len() == count.min(256) && sample.is_sorted_by(|one, next| one < next));
            assert_eq!(
                [sample.first().copied(), sample.last().copied()],
                [files.first(), files.last()]
            );
        }
    }
}
