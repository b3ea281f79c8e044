//! Delta Lake and Iceberg tables. A table's log says which files and rows are live, and the Parquet reader reads them.
//!
//! Plan reads the log once. Each split then carries all that there is to know of its file, so no task reads the log.

mod deletes;
mod delta;
mod file;
mod iceberg;
mod prune;
mod schema;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use arrow::record_batch::RecordBatch;
use bulkload_base::error::{At, Error, Reason, Result};
use bulkload_connector::{
    source::{Chunk, Demand, Extent, Fetch, Pinned, Split, SplitReader},
    template,
};
use bulkload_crds::Format;
use bulkload_storage::{Location, Object};
use bytes::Bytes;
use chrono::{DateTime, Utc};
use chrono_tz::Tz;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use serde::{Deserialize, Serialize};
use tokio::{runtime::Handle, sync::OnceCell};

pub use self::file::TableFile;
use self::{deletes::Delete, schema::Column};
use super::{
    FileSplit,
    columns::{self, Selection},
    parquet::Parquet,
    reader::{Reader, Reading, name_object},
    settings::{Settings, check},
    stored::Stored,
    stores::Stores,
    unreadable,
};

const FETCHES_AT_ONCE: usize = 8;

/// Where a table's log is found.
pub enum Origin {
    Delta(Location),
    /// The table's folder, or one of its metadata files.
    Iceberg(Location),
    Catalog,
}

#[derive(Clone, Copy)]
enum Choice {
    Latest,
    Version(i64),
    AsOf(DateTime<Utc>),
}

/// A table at one version.
struct Snapshot {
    /// The table's folder or a file of it.
    place: Location,
    /// Differs between any two versions or tables.
    identity: String,
    /// The first `visible` are the table's. The rest were dropped, and delete files may still compare them.
    columns: Vec<Column>,
    visible: usize,
    /// From the oldest.
    files: Vec<DataFile>,
}

struct DataFile {
    key: String,
    size: u64,
    /// Without those that are known to be deleted.
    rows: Option<u64>,
    content: Content,
    bounds: Vec<Bounds>,
}

/// What the log says of a file's rows.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Content {
    /// By the column's position, as text.
    partition: BTreeMap<usize, Option<String>>,
    deletes: Vec<Delete>,
}

/// No value of a column of integers, days or microseconds lies outside these.
struct Bounds {
    column: usize,
    least: i64,
    greatest: i64,
}

/// [`Pinned::details`]
#[derive(Serialize, Deserialize)]
struct Layout {
    place: String,
    columns: Vec<Column>,
}

#[derive(Serialize, Deserialize)]
struct LakeSplit {
    #[serde(flatten)]
    range: FileSplit,
    content: Content,
    /// If set, the split stands for all files that the WHERE rules out, which have this many rows.
    skipped: Option<u64>,
}

pub struct Lake {
    settings: Arc<Settings>,
    stores: Arc<Stores>,
    choice: Choice,
    partition_zone: Option<Tz>,
    runtime: Handle,
    /// Only where it was pinned.
    snapshot: OnceCell<Snapshot>,
    /// Only where it is read.
    layout: OnceCell<(Location, Arc<[Column]>)>,
}

impl Lake {
    pub fn new(settings: Arc<Settings>, stores: Arc<Stores>, slot: DateTime<Tz>) -> Result<Self> {
        let choice = match (settings.source.version, &settings.source.as_of) {
            (None, None) => Choice::Latest,
            (Some(version), None) => Choice::Version(version),
            (None, Some(time)) => Choice::AsOf(template::moment(time, slot).at("asOf")?),
            _ => return Err(Error::spec("set `version` or `asOf`, not both")),
        };
        let zone = |name: &str| {
            let unknown = |_| format!("`{name}` is not an IANA name such as Europe/Paris");
            name.parse().map_err(unknown)
        };
        Ok(Self {
            partition_zone: check(
                "partitionTimeZone",
                &settings.source.partition_time_zone,
                zone,
            )?,
            settings,
            stores,
            choice,
            runtime: Handle::current(),
            snapshot: OnceCell::new(),
            layout: OnceCell::new(),
        })
    }

    pub async fn pin(&self, origin: Origin) -> Result<(Pinned, Vec<Object>)> {
        let format = match origin {
            Origin::Delta(_) => Format::Delta,
            _ => Format::Iceberg,
        };
        self.settings.check_for(format)?;
        let read = async || match origin {
            Origin::Delta(folder) => {
                delta::snapshot(folder, self.choice, self.partition_zone).await
            }
            Origin::Iceberg(place) => iceberg::from_files(place, self.choice).await,
            Origin::Catalog => {
                iceberg::from_catalog(&self.settings.source, &self.stores, self.choice).await
            }
        };
        let snapshot = self.snapshot.get_or_try_init(read).await?;
        let (place, columns) = (snapshot.place.to_string(), snapshot.columns.clone());
        tracing::info!(place, version = snapshot.identity, "pinned a table");
        let fields = columns[..snapshot.visible].iter();
        let fields: Vec<_> = fields.map(|column| Arc::new(column.field())).collect();
        let pinned = Pinned {
            details: serde_json::json!(Layout { place, columns }),
            ..columns::pin(&fields, true, &[], format, &self.settings)?
        };
        let object =
            |file: &DataFile| Object::new(file.key.clone(), file.size, snapshot.identity.clone());
        Ok((pinned, snapshot.files.iter().map(object).collect()))
    }

    pub fn splits(&self, pinned: &Pinned, demand: &Demand, bytes: u64) -> Result<Vec<Split>> {
        let snapshot = self.snapshot.get();
        let snapshot = snapshot.ok_or_else(|| Error::internal("the table was not pinned"))?;
        let needed = prune::may_match(snapshot, pinned, demand, &self.settings);
        let (mut splits, mut skipped) = (Vec::new(), 0);
        let mut add = |key: &str, size, content: &Content, skipped| {
            for range in FileSplit::cut(&unchanging(key, size), bytes) {
                let (bytes, content) = (range.end - range.start, content.clone());
                let split = LakeSplit {
                    range,
                    content,
                    skipped,
                };
                splits.push(Split::new(&split, Some(bytes)));
            }
        };
        for (file, is_needed) in snapshot.files.iter().zip(needed) {
            match file.rows.filter(|_| !is_needed) {
                Some(rows) => skipped += rows,
                None => add(&file.key, file.size, &file.content, None),
            }
        }
        if skipped > 0 {
            add(snapshot.place.key(), 0, &Content::default(), Some(skipped));
        }
        splits.into_iter().collect()
    }

    /// `None` until a table has been read.
    pub fn store(&self) -> Option<&Location> {
        self.layout.get().map(|(store, _)| store)
    }

    /// Blocks.
    fn layout(&self, pinned: &Pinned) -> Result<&(Location, Arc<[Column]>)> {
        let open = async || {
            let layout = Layout::deserialize(&pinned.details);
            let layout = layout.map_err(|error| Error::new(Reason::CorruptStaging, error))?;
            Ok::<_, Error>((
                self.stores.open(&layout.place).await?,
                layout.columns.into(),
            ))
        };
        self.runtime.block_on(self.layout.get_or_try_init(open))
    }

    pub fn fetch(&self, pinned: &Pinned, split: &Split) -> Option<Fetch> {
        let (store, _) = self.layout(pinned).ok()?;
        let LakeSplit { range, skipped, .. } = split.details().ok()?;
        let bytes = skipped.map_or(super::parquet::bytes_ahead(&range.object), |_| 0);
        Stored::new(std::slice::from_ref(store), &range.object).ending(bytes)
    }

    pub fn read(
        &self,
        pinned: &Pinned,
        split: &Split,
        demand: &Demand,
    ) -> Result<Box<dyn SplitReader>> {
        let (store, columns) = self.layout(pinned)?;
        let LakeSplit {
            range,
            content,
            skipped,
        } = split.details()?;
        if let Some(skipped) = skipped {
            let schema = pinned.schema.project(&demand.columns);
            return Ok(Box::new(Skipped(Some(Chunk {
                rows: RecordBatch::new_empty(Arc::new(schema.map_err(Error::internal)?)),
                rejects: Vec::new(),
                skipped,
            }))));
        }
        let range = range.following(split.after);
        let is_delta = pinned.format == Some(Format::Delta);
        let reading = Arc::new(Reading {
            stored: Stored::new(std::slice::from_ref(store), &range.object)
                .holding(split.content.clone()),
            settings: self.settings.clone(),
            selection: Selection::new(pinned, demand, &self.settings),
            table: Some(TableFile::open(store, columns.clone(), content, is_delta)?),
        });
        let reader = Parquet::open(reading.clone(), &range, demand)
            .and_then(|records| Reader::new(reading.clone(), Box::new(records), demand));
        Ok(Box::new(
            reader.map_err(|error| name_object(error, &reading.stored))?,
        ))
    }
}

struct Skipped(Option<Chunk>);

impl SplitReader for Skipped {
    fn next(&mut self) -> Result<Option<Chunk>> {
        Ok(self.0.take())
    }

    fn locate(&self, _: usize) -> (u64, String) {
        unreachable!("it has no rows")
    }

    fn extent(&self) -> Extent {
        Extent::default()
    }
}

/// A table never rewrites a file, and its log has no ETags.
fn unchanging(key: &str, size: u64) -> Object {
    Object::new(key.into(), size, Object::ANY_VERSION.into())
}

/// A URI as we spell it. Hadoop has other schemes for S3, and one for local files.
fn respelled(uri: &str) -> String {
    match uri.split_once(':') {
        Some(("s3a" | "s3n", rest)) => format!("s3:{rest}"),
        Some(("file", rest)) => rest.strip_prefix("//").unwrap_or(rest).into(),
        _ => uri.into(),
    }
}

/// The key of a file that a log names by its URI. A log can't lead a worker to another store than its own.
fn key_in(store: &Location, uri: &str) -> Result<String> {
    let plain = respelled(uri);
    let (top, has_paths) = (store.at("").to_string(), store.key().starts_with('/'));
    let key = plain.strip_prefix(&top);
    let key = key.filter(|key| !has_paths || key.starts_with('/'));
    let key = key.or(Some(uri).filter(|uri| has_paths && uri.starts_with('/')));
    key.map(String::from).ok_or_else(|| {
        unreadable(format!(
            "the table names {uri}, and only files in the same bucket or cluster as {store} are read"
        ))
    })
}

async fn fetch(file: &Location) -> Result<Bytes> {
    file.get().await?.ok_or_else(|| missing(file))
}

/// For a checkpoint or a file of deletes, which is read whole.
fn open_parquet(bytes: Bytes) -> Result<ParquetRecordBatchReaderBuilder<Bytes>> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    ParquetRecordBatchReaderBuilder::try_new_with_options(bytes, options).map_err(damaged)
}

fn missing(file: &Location) -> Error {
    let cause =
        "the table needs this file, and it is missing; old versions may have been cleaned up";
    Error::new(Reason::MissingInput, cause).at(file)
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    unreadable(format!("the table uses {what}, which is not supported"))
}

/// A parser's message may quote a column's least or greatest value.
fn damaged(cause: impl std::fmt::Display) -> Error {
    super::corrupt(bulkload_values::private(cause))
}
