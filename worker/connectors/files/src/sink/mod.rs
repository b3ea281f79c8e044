//! Plain Parquet or CSV files as a target.
//!
//! Write leaves a table's parts in staging, and load publishes them:
//!
//! ```text
//! <uri>/<table>/part-00001.parquet    in source order, or for a GROUP BY in the order of the group columns
//! <uri>/<table>/_SUCCESS              lists the parts, and is absent while they change
//! ```

mod csv;
mod layout;
mod parts;

use std::{io::Write, sync::Arc};

use arrow::datatypes::Schema;
use async_trait::async_trait;
use bulkload_base::{
    access::Access,
    compute::blocking,
    error::{At, Error, Reason, Result},
};
use bulkload_connector::{
    reserved::is_cell_time,
    sink::{
        FileSet, Layout, Loaded, NodeLoad, PlannedTable, Sink, StoreFile, Throttle, Transport,
        Verified,
    },
    template,
};
use bulkload_crds::{Files, S3, Table, Verify};
use bulkload_storage::{
    Location,
    lock::Lock,
    names::{attempt_name, path_segment},
};
use bytes::Bytes;
use chrono::DateTime;
use chrono_tz::Tz;
use futures::{StreamExt, TryStreamExt, stream};

use self::{
    layout::{Details, FilesLayout},
    parts::Folder,
};

/// To the limits of `load`, the whole target is one node.
const NODE: &str = "files";
const COPIES_AT_ONCE: usize = 4;
/// The buffers of an upload, and as much again for the ranges that are read ahead.
const COPY_MEMORY: u32 = 48 << 20;

/// `s3` is the BulkLoad's, and serves unless the target has its own.
pub fn open(spec: &Files, s3: Option<&S3>, slot: DateTime<Tz>, access: &Access) -> Arc<dyn Sink> {
    Arc::new(FilesSink {
        spec: spec.clone(),
        s3: spec.s3.as_ref().or(s3).cloned(),
        access: access.clone(),
        slot,
    })
}

struct FilesSink {
    spec: Files,
    s3: Option<S3>,
    access: Access,
    /// Only plan looks at it.
    slot: DateTime<Tz>,
}

impl FilesSink {
    /// A table's definition is the URI with its templates filled in.
    async fn folder(&self, definition: &serde_json::Value, table: &Table) -> Result<Location> {
        let uri = definition
            .as_str()
            .ok_or_else(|| Error::internal("the plan has no URI"))?;
        Ok(Location::open(uri, self.s3.as_ref(), &self.access)
            .await
            .at("files.uri")?
            .child(path_segment(&table.name)))
    }
}

#[async_trait]
impl Sink for FilesSink {
    fn has_cluster(&self) -> bool {
        true
    }

    async fn describe(
        &self,
        table: &Table,
        scratch: Option<&Location>,
    ) -> Result<serde_json::Value> {
        if *table
            != (Table {
                name: table.name.clone(),
                select: table.select.clone(),
                expect: table.expect.clone(),
                ..Table::default()
            })
        {
            return Err(Error::spec(
                "a table of files has only `name`, `select` and `expect`; each run replaces all of its parts",
            ));
        }
        let definition = template::expand(&self.spec.uri, self.slot)
            .at("files.uri")?
            .into();
        let folder = self.folder(&definition, table).await?;
        if scratch.is_some() {
            let probe = folder.child(format!("_probe-{}", attempt_name()));
            probe.put(Bytes::new()).await.at("files.uri")?;
            probe.remove().await.at("files.uri")?;
        }
        Ok(definition)
    }

    fn transport(&self) -> &dyn Transport {
        self
    }

    fn has_column(&self, _: &PlannedTable, name: &str) -> bool {
        !is_cell_time(name)
    }

    fn layout(&self, table: &PlannedTable, columns: &Schema) -> Result<Arc<dyn Layout>> {
        Ok(Arc::new(FilesLayout::new(
            &table.spec.name,
            self.spec.format,
            columns,
            None,
        )?))
    }

    fn grouped_layout(
        &self,
        table: &PlannedTable,
        columns: &Schema,
        groups: Vec<usize>,
    ) -> Result<Arc<dyn Layout>> {
        Ok(Arc::new(FilesLayout::new(
            &table.spec.name,
            self.spec.format,
            columns,
            Some(groups),
        )?))
    }
}

#[async_trait]
impl Transport for FilesSink {
    async fn place(&self, file_set: &FileSet<'_>) -> Result<Vec<Vec<(String, u64)>>> {
        let folder = self
            .folder(&file_set.table.definition, &file_set.table.spec)
            .await?;
        lock(&folder, file_set)
            .holding(Folder::inspect(&folder, file_set))
            .await?;
        Ok(Vec::from_iter(
            file_set
                .files
                .iter()
                .map(|file| vec![(NODE.into(), file.bytes)]),
        ))
    }

    async fn load(&self, file_set: &FileSet<'_>, throttle: &Throttle) -> Result<Loaded> {
        let folder = self
            .folder(&file_set.table.definition, &file_set.table.spec)
            .await?;
        let checks = file_set.files.iter().map(|file| async move {
            let (part, details) = (file_set.root.child(&file.path), file.details::<Details>()?);
            part.check(file.bytes, details.checksum).await
        });
        stream::iter(Vec::from_iter(checks))
            .buffer_unordered(COPIES_AT_ONCE)
            .try_collect::<()>()
            .await?;
        let copies: Vec<_> = file_set
            .files
            .iter()
            .map(|file| copy(file_set, file, folder.child(name(file)), throttle))
            .collect();
        let copying = stream::iter(copies)
            .buffer_unordered(COPIES_AT_ONCE)
            .try_collect::<()>();
        let publish = async {
            Folder::inspect(&folder, file_set)
                .await?
                .replace_parts(copying)
                .await
        };
        let began = std::time::Instant::now();
        lock(&folder, file_set).holding(publish).await?;
        let mut sent = NodeLoad {
            node: NODE.into(),
            seconds: began.elapsed().as_secs_f64(),
            ..NodeLoad::default()
        };
        for file in file_set.files {
            sent.rows += file.details::<Details>()?.rows;
            sent.bytes += file.bytes;
        }
        Ok(Loaded {
            nodes: vec![sent],
            notes: vec![format!(
                "the files of {} are in {folder}",
                file_set.table.spec.name
            )],
        })
    }

    async fn verify(&self, file_set: &FileSet<'_>, depth: Verify) -> Result<Verified> {
        let folder = self
            .folder(&file_set.table.definition, &file_set.table.spec)
            .await?;
        let checks = file_set.files.iter().enumerate().map(|(index, file)| {
            verify_part(
                folder.child(name(file)),
                file,
                depth == Verify::Full || index == 0,
            )
        });
        let matched = stream::iter(Vec::from_iter(checks))
            .buffered(COPIES_AT_ONCE)
            .try_fold(0, async |sum, cells| Ok(sum + cells));
        Ok(Verified {
            matched: matched.await?,
            nodes: vec![NODE.into()],
            ..Verified::default()
        })
    }
}

/// Returns how many cells it has read back.
async fn verify_part(part: Location, file: &StoreFile, reads_whole: bool) -> Result<u64> {
    if part
        .head()
        .await?
        .is_none_or(|found| found.size != file.bytes)
    {
        let cause = "it is missing, or has another size";
        return Err(Error::new(Reason::VerificationFailed, cause).at(part));
    }
    if !reads_whole {
        return Ok(0);
    }
    let details: Details = file.details()?;
    match part.check(file.bytes, details.checksum).await {
        Err(error) if error.reason == Reason::CorruptStaging => Err(Error {
            reason: Reason::VerificationFailed,
            ..error
        }),
        outcome => outcome.map(|()| details.cells),
    }
}

/// It lies in the folder itself, so that it also holds off runs that stage elsewhere.
fn lock(folder: &Location, file_set: &FileSet<'_>) -> Lock {
    let (all, own) = (
        folder.child("_lock-"),
        folder.child(format!("_lock-{}-", file_set.key)),
    );
    Lock::new(
        (all, own),
        format!("{} ({})", file_set.bulk_load, file_set.key),
        ["this folder".into()].into(),
    )
}

fn name(file: &StoreFile) -> &str {
    file.path.rsplit('/').next().unwrap_or_default()
}

async fn copy(
    file_set: &FileSet<'_>,
    file: &StoreFile,
    to: Location,
    throttle: &Throttle,
) -> Result<()> {
    let from = file_set.root.child(&file.path);
    let mut chunks = from.checked_stream(file.bytes, file.details::<Details>()?.checksum);
    // S3 is no one server, so only a `load.concurrency` that is set holds parts back.
    let turn = throttle.turn(to.key()).await;
    let _memory = file_set
        .memory
        .acquire_many(COPY_MEMORY)
        .await
        .map_err(Error::internal)?;
    // The thread outlives this future, which is dropped when the folder's lock goes.
    let (publishing, _awaited) = tokio::sync::oneshot::channel::<()>();
    blocking(move || {
        let mut writer = to.writer()?;
        loop {
            let chunk = from.block_on(chunks.try_next())?;
            if publishing.is_closed() {
                return Err(Error::internal("the folder is no longer ours"));
            }
            let Some(chunk) = chunk else { break };
            from.block_on(turn.spend(chunk.len() as u64));
            writer.write_all(&chunk)?;
        }
        writer.finish()?;
        from.block_on(turn.end());
        Ok(())
    })
    .await
}
