//! Objects in S3, in a folder that stands in for it, or in HDFS.
//!
//! It knows nothing of tables, sources or stages.

mod checked;
pub mod document;
mod folder;
pub mod hdfs;
pub mod lock;
pub mod names;
mod reader;
mod s3;
mod tenancy;
mod writer;

use std::{fmt, ops::Range, path::Path, sync::Arc};

use async_trait::async_trait;
use bulkload_base::{
    access::Access,
    error::{At, Error, Reason, Result},
};
use bulkload_crds::S3;
use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

pub use self::{
    reader::Reader,
    s3::{PART_BYTES, Uploads},
    writer::Writer,
};

/// An entry of a listing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    /// The whole key, as [`Location::at`] takes it. In a folder it is the absolute path.
    pub key: String,
    pub size: u64,
    /// The ETag, or a file's size and time of change.
    pub version: String,
    /// For a source with several URIs: the position of the one that found it.
    #[serde(default, skip_serializing_if = "is_first")]
    pub origin: usize,
}

impl Object {
    /// The version of an input that is known never to change, and so is not checked.
    pub const ANY_VERSION: &str = "*";

    pub fn new(key: String, size: u64, version: String) -> Self {
        Self {
            key,
            size,
            version,
            origin: 0,
        }
    }
}

fn is_first(position: &usize) -> bool {
    *position == 0
}

fn is_version(found: &str, wanted: Option<&str>) -> bool {
    wanted.is_none_or(|wanted| wanted == found || wanted == Object::ANY_VERSION)
}

/// S3 takes about 30 ms to answer, and then gives each connection about 90 MB/s.
pub const RANGE_BYTES: u64 = 3 << 20;
const RANGES_AT_ONCE: usize = 8;

pub type ByteStream = BoxStream<'static, Result<Bytes>>;

#[async_trait]
trait Backend: Send + Sync {
    fn uri(&self, key: &str) -> String;
    fn hadoop_uri(&self, key: &str) -> String;
    fn list(&self, prefix: &str) -> BoxStream<'static, Result<Object>>;
    async fn head(&self, key: &str) -> Result<Option<Object>>;
    async fn get(&self, key: &str) -> Result<Option<Bytes>>;
    fn stream(&self, key: &str, range: Range<u64>, version: Option<&str>) -> ByteStream;
    async fn create(&self, key: &str, content: Bytes) -> Result<bool>;
    async fn put(&self, key: &str, content: Bytes) -> Result<()>;
    async fn remove(&self, key: &str) -> Result<()>;
    fn upload(&self, key: &str, runtime: &Handle) -> Result<Box<dyn writer::Upload>>;
    async fn remove_folder(&self, folder: &str) -> Result<()>;

    async fn keeps_removed(&self, _folder: &str) -> Result<bool> {
        Ok(false)
    }

    async fn check_closed(&self, _objects: &[Object]) -> Result<()> {
        Ok(())
    }

    /// Whether one connection is slower than a core can read.
    fn needs_connections(&self) -> bool {
        false
    }
}

/// An object or a prefix. Cheap to clone. The errors of its methods name it.
#[derive(Clone)]
pub struct Location {
    backend: Arc<dyn Backend>,
    runtime: Handle,
    key: String,
}

impl Location {
    /// Takes `s3://bucket/key`, `s3a://bucket/key` or a local path. Sends no request.
    pub async fn open(uri: &str, settings: Option<&S3>, access: &Access) -> Result<Self> {
        let (scheme, rest) = uri.split_once("://").unwrap_or(("file", uri));
        let (backend, key): (Arc<dyn Backend>, _) = match scheme.to_ascii_lowercase().as_str() {
            "s3" | "s3a" => {
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                if bucket.is_empty() {
                    return Err(Error::spec(format!("`{uri}` names no bucket")));
                }
                (
                    Arc::new(s3::Bucket::connect(bucket, settings, access).await?),
                    key.to_owned(),
                )
            }
            "file" => return Ok(Self::local(&access.local_path(rest)?)),
            _ => {
                return Err(Error::spec(format!(
                    "`{uri}` is neither an s3:// URI nor a local path"
                )));
            }
        };
        Ok(Self::guarded(backend, key, access))
    }

    /// The top of a cluster's files.
    pub fn hdfs(cluster: hdfs::Cluster, access: &Access) -> Self {
        Self::guarded(Arc::new(Arc::new(cluster)), "/".into(), access)
    }

    fn guarded(backend: Arc<dyn Backend>, key: String, access: &Access) -> Self {
        let backend = match &access.namespace {
            Some(namespace) => Arc::new(tenancy::Guarded::new(backend, namespace)),
            None => backend,
        };
        Self {
            backend,
            runtime: Handle::current(),
            key,
        }
    }

    /// Takes an absolute path.
    pub fn local(path: &Path) -> Self {
        Self {
            backend: Arc::new(folder::Folder),
            runtime: Handle::current(),
            key: path.to_string_lossy().into_owned(),
        }
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    /// Another key of the same bucket.
    pub fn at(&self, key: impl Into<String>) -> Self {
        Self {
            backend: self.backend.clone(),
            runtime: self.runtime.clone(),
            key: key.into(),
        }
    }

    pub fn child(&self, path: impl fmt::Display) -> Self {
        self.at(format!("{}{path}", self.folder_prefix()))
    }

    /// The `s3a://` or `file://` form, for a server that opens the object itself.
    pub fn hadoop_uri(&self) -> String {
        self.backend.hadoop_uri(&self.key)
    }

    /// Waits for a future from a compute thread.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// Every object whose key starts with this key, in no fixed order.
    pub fn list(&self) -> BoxStream<'static, Result<Object>> {
        let place = self.to_string();
        Box::pin(
            self.backend
                .list(&self.key)
                .map_err(move |error| error.at(&place)),
        )
    }

    pub async fn head(&self) -> Result<Option<Object>> {
        self.backend.head(&self.key).await.at(self)
    }

    /// Fails if a writer has not finished with one of these objects, which a listing of this store gave.
    pub async fn check_closed(&self, objects: &[Object]) -> Result<()> {
        self.backend.check_closed(objects).await
    }

    /// A small object, whole.
    pub async fn get(&self) -> Result<Option<Bytes>> {
        self.backend.get(&self.key).await.at(self)
    }

    /// Exactly the bytes of `range`, or an error. With a `version`, an object that has changed is an error.
    /// Nothing is requested before the first poll, and a broken transfer resumes where it stopped.
    pub fn stream(&self, range: Range<u64>, version: Option<&str>) -> ByteStream {
        let place = self.to_string();
        Box::pin(
            self.backend
                .stream(&self.key, range, version)
                .map_err(move |error| error.at(&place)),
        )
    }

    /// [`Self::stream`] over so many connections, for each of which it holds up to 3 MiB.
    fn wide_stream(&self, range: Range<u64>, version: Option<&str>, width: usize) -> ByteStream {
        if !self.backend.needs_connections() || range.end <= range.start + RANGE_BYTES {
            return self.stream(range, version);
        }
        let (location, version, end) = (self.clone(), version.map(str::to_owned), range.end);
        let fetch = move |start: u64| {
            let part = location.stream(start..end.min(start + RANGE_BYTES), version.as_deref());
            location.runtime.spawn(part.try_collect::<Vec<_>>())
        };
        let parts = stream::iter(range.step_by(RANGE_BYTES as usize))
            .map(fetch)
            .buffered(width);
        let chunks = parts.map(|part| {
            part.map_err(Error::internal)?
                .map(|chunks| stream::iter(chunks).map(Ok))
        });
        Box::pin(chunks.try_flatten())
    }

    /// [`Self::stream`], collected.
    pub async fn get_range(&self, range: Range<u64>, version: Option<&str>) -> Result<Bytes> {
        let mut content = BytesMut::with_capacity(range.end.saturating_sub(range.start) as usize);
        let mut chunks = self.wide_stream(range, version, RANGES_AT_ONCE);
        while let Some(chunk) = chunks.try_next().await? {
            content.extend_from_slice(&chunk);
        }
        Ok(content.freeze())
    }

    /// [`Self::stream`] for a compute thread.
    pub fn reader(&self, range: Range<u64>, version: Option<&str>) -> Reader {
        Reader::new(self.stream(range, version), &self.runtime)
    }

    /// [`Self::reader`] for the one stream that a core is at work on. It holds up to 24 MiB.
    pub fn fast_reader(&self, range: Range<u64>, version: Option<&str>) -> Reader {
        Reader::new(
            self.wide_stream(range, version, RANGES_AT_ONCE),
            &self.runtime,
        )
    }

    /// Streams a new object from a compute thread.
    pub fn writer(&self) -> Result<Writer> {
        Ok(Writer::new(
            self.backend.upload(&self.key, &self.runtime).at(self)?,
            self.to_string(),
        ))
    }

    /// Writes a small object in one step unless it exists, and says whether this call wrote it.
    pub async fn create(&self, content: Bytes) -> Result<bool> {
        self.backend.create(&self.key, content).await.at(self)
    }

    /// Writes or replaces a small object in one step.
    pub async fn put(&self, content: Bytes) -> Result<()> {
        self.backend.put(&self.key, content).await.at(self)
    }

    pub async fn remove(&self) -> Result<()> {
        self.backend.remove(&self.key).await.at(self)
    }

    /// Removes everything below this folder.
    pub async fn remove_folder(&self) -> Result<()> {
        self.backend
            .remove_folder(&self.folder_prefix())
            .await
            .at(self)
    }

    /// Whether what is removed below this folder stays for good as an old version, as far as we may ask.
    pub async fn keeps_removed(&self) -> bool {
        self.backend
            .keeps_removed(&self.folder_prefix())
            .await
            .unwrap_or(false)
    }

    fn folder_prefix(&self) -> String {
        if self.key.is_empty() || self.key.ends_with('/') {
            self.key.clone()
        } else {
            format!("{}/", self.key)
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.backend.uri(&self.key))
    }
}

/// A read found other bytes than were promised. Only inputs are read with a version.
fn changed(version: Option<&str>) -> Error {
    match version {
        Some(Object::ANY_VERSION) => {
            Error::new(Reason::MissingInput, "the object is missing or cut short")
        }
        Some(_) => Error::new(
            Reason::BadInput,
            "the object was replaced or removed after plan pinned it",
        ),
        None => Error::new(Reason::CorruptStaging, "the object is missing or cut short"),
    }
}
