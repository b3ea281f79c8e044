//! A source gives a schema. Then, knowing what the SQL needs, it gives splits, and reads each as Arrow batches.

use std::{collections::BTreeMap, sync::Arc};

use arrow::{
    datatypes::{DataType, Schema, SchemaRef},
    record_batch::RecordBatch,
};
use bulkload_base::{
    access::Access,
    error::{Error, Reason, Result},
};
use bulkload_crds::{Format, S3};
use bulkload_storage::Object;
use bulkload_values::Conventions;
use bytes::Bytes;
use chrono::{DateTime, Utc};
use chrono_tz::Tz;
use datafusion::physical_expr::PhysicalExpr;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

/// What reading a source needs from the rest of the run. The caller puts `sources[i]` in front of errors from plan.
pub struct Surroundings<'a> {
    /// The spec's settings, for a source that has none of its own.
    pub s3: Option<&'a S3>,
    pub access: &'a Access,
    /// The cron slot, or a one-off's start.
    pub slot: DateTime<Utc>,
    /// When the execution began, which TTLs count from.
    pub started: DateTime<Utc>,
    pub time_zone: Tz,
    /// How many processes read at once, and so share a rate limit.
    pub processes: usize,
}

impl<'a> Surroundings<'a> {
    /// For a command that has no spec.
    pub fn now(access: &'a Access) -> Self {
        let now = Utc::now();
        Self {
            s3: None,
            access,
            slot: now,
            started: now,
            time_zone: Tz::UTC,
            processes: 1,
        }
    }
}

/// What plan fixes about a source. Every pod reads it, so it does not grow with the input.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pinned {
    /// That of files ends with [`FILE_COLUMN`].
    pub schema: SchemaRef,
    /// The columns that come from `key=value` folders.
    pub folder_columns: Vec<String>,
    /// `None` for a live table.
    pub format: Option<Format>,
    #[serde(default)]
    pub untyped: Untyped,
    /// Whatever else the source's own readers need.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub details: Value,
}

/// What it takes to read the values that `columns` gives no type.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Untyped {
    pub conventions: Conventions,
    /// The columns whose text is JSON, each with the type that its first values suggest.
    pub guesses: BTreeMap<String, DataType>,
}

impl Pinned {
    pub fn live(schema: Schema) -> Self {
        Self {
            schema: Arc::new(schema),
            folder_columns: Vec::new(),
            format: None,
            untyped: Untyped::default(),
            details: Value::Null,
        }
    }
}

/// The object's key. `*` leaves it out.
pub const FILE_COLUMN: &str = "_file";

/// Whether `*` leaves out this column of a source: the object's key, or a live cell's write time or TTL.
pub fn is_hidden(source: &Schema, name: &str) -> bool {
    let is_files = source
        .fields()
        .last()
        .is_some_and(|field| field.name() == FILE_COLUMN);
    if is_files {
        name == FILE_COLUMN
    } else {
        crate::reserved::is_cell_time(name)
    }
}

/// What the SQL needs of a source.
#[derive(Clone, Debug)]
pub struct Demand {
    /// Positions in the pinned schema, ascending. A batch has these columns. There may be none.
    pub columns: Vec<usize>,
    /// Rows for which this is not true reach no table, so a reader may skip them. It is over the pinned schema.
    pub filter: Option<Arc<dyn PhysicalExpr>>,
    /// Whether a table takes every column, so that one which plan did not see would be lost.
    pub wildcard: bool,
}

/// How many bytes are to come, and the request for them.
pub type Fetch = (u64, BoxFuture<'static, Result<Bytes>>);

/// An open source. Opening one sends no request.
#[async_trait::async_trait]
pub trait Source: Send + Sync {
    /// Returns once the source's input is complete. Plan calls it first, and the commands that only look do not.
    async fn wait(&self) -> Result<()> {
        Ok(())
    }

    /// The objects that it has now, in order, of which none is read. `None` unless a listing decides its rows.
    async fn list(&self) -> Result<Option<Vec<Object>>> {
        Ok(None)
    }

    /// Fixes the schema, and gives the objects that it was fixed for.
    async fn pin(&self) -> Result<(Pinned, Option<Vec<Object>>)>;

    /// Divides the source, in source order. `objects` are those of [`Self::pin`], and are cut at about `bytes`. It
    /// fails if the source can't give what the SQL needs.
    async fn splits(
        &self,
        pinned: &Pinned,
        objects: &[Object],
        demand: &Demand,
        bytes: u64,
    ) -> Result<Vec<Split>>;

    /// Where a split's records are, for messages.
    fn uri(&self, split: &Split) -> Result<String>;

    /// Starts reading, on a compute thread. A split may be read again, and by another process.
    fn read(&self, pinned: &Pinned, split: &Split, demand: &Demand)
    -> Result<Box<dyn SplitReader>>;

    /// Whether a reader may be opened and then left waiting: it holds little, and no server gives up on it.
    fn may_open_early(&self, _pinned: &Pinned) -> bool {
        false
    }

    /// Gets a split's [`Split::content`], so that it can be on its way while earlier splits are read. Blocks.
    fn fetch(&self, _pinned: &Pinned, _split: &Split) -> Option<Fetch> {
        None
    }

    /// The number of rows, where the source can tell without giving them.
    async fn count(&self) -> Result<u64> {
        Err(Error::spec("only a live table can be counted"))
    }
}

/// A part of a source, which only that source can read. It is staged as the JSON object of its details.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Box<RawValue>", into = "Box<RawValue>")]
pub struct Split {
    details: Box<RawValue>,
    /// Its size, where plan knows it.
    pub bytes: Option<u64>,
    /// The details' `guess_start`: whether the reader has to guess where the first record starts.
    pub guesses_start: bool,
    /// What the splits before it have turned out to cover, when cut reads it again after a wrong guess.
    pub after: Option<Extent>,
    /// From [`Source::fetch`].
    pub content: Option<Bytes>,
}

impl Split {
    pub fn new(details: &impl Serialize, bytes: Option<u64>) -> Result<Self> {
        let split = serde_json::value::to_raw_value(details)
            .and_then(Self::try_from)
            .map_err(Error::internal)?;
        Ok(Self { bytes, ..split })
    }

    pub fn details<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(self.details.get())
            .map_err(|error| Error::new(Reason::CorruptStaging, error))
    }
}

impl TryFrom<Box<RawValue>> for Split {
    type Error = serde_json::Error;

    fn try_from(details: Box<RawValue>) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Start {
            #[serde(default)]
            guess_start: bool,
        }
        let guesses_start = serde_json::from_str::<Start>(details.get())?.guess_start;
        Ok(Self {
            details,
            bytes: None,
            guesses_start,
            after: None,
            content: None,
        })
    }
}

impl From<Split> for Box<RawValue> {
    fn from(split: Split) -> Self {
        split.details
    }
}

pub trait SplitReader {
    /// The next records, up to a few MiB of them. An error is about the whole object, and names it.
    fn next(&mut self) -> Result<Option<Chunk>>;

    /// The line and the raw text of a row of the latest chunk.
    fn locate(&self, row: usize) -> (u64, String);

    /// What has been read. It is final once `next` has given `None`.
    fn extent(&self) -> Extent;

    /// Roughly how many of a whole object's stored bytes lie behind the chunks so far, if that can be told.
    fn bytes_read(&self) -> Option<u64> {
        None
    }
}

pub struct Chunk {
    /// The good records.
    pub rows: RecordBatch,
    pub rejects: Vec<Reject>,
    /// Records that the demand's filter ruled out unread.
    pub skipped: u64,
}

/// A bad record. In a binary format a line is a record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reject {
    pub line: u64,
    pub column: Option<String>,
    pub cause: String,
    pub raw: String,
}

impl Reject {
    /// The `line` of a live table's row, whose `raw` is its key.
    pub const NO_LINE: u64 = 0;
}

/// The part of its object that a split turned out to be. Where starts are guessed, a split was read rightly if the
/// one before it was and ended where it starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub start: u64,
    pub end: u64,
    /// From `start` to `end`.
    pub lines: u64,
}
