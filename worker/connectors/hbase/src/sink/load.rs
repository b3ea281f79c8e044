//! Hands files to their regions.
//!
//! ```text
//!              ┌──── region moved, server busy, or reply lost ────┐
//!              ▼                                                  │
//!  file ─► fits its region? ── yes ─► load call ─► refused? ─► probe ─► fails with the server's cause
//!              │ no                       │ loaded
//!              ▼                          ▼
//!     recut/NAME lists its parts     loaded/NAME        (both in the journal)
//! ```
//!
//! A call waits until its store has room and the throttle gives it a turn.
//!
//! A region that is flushing takes files without giving them a sequence id, and their cells then lose every tie. The
//! id shows in a store file's name, so files that got none are sent again.
//!
//! A process that dies between a call and its journal entry loads that file again. So does a lost reply, a bounded
//! number of times. A repeat adds a store file with the very same cells, which readers see once.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use bulkload_base::error::{Error, Reason, Result};
use bulkload_connector::sink::{
    FileSet, Loaded, NodeLoad, Throttle, Turn, batch_length, journaled,
};
use bulkload_hbase_client as client;
use bulkload_hbase_client::{Client, LoadSession, Probe, Region, Regions};
use bulkload_storage::Location;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use itertools::Itertools;

use super::{
    HBaseSink,
    blocking_files::{BlockingFiles, COMPACTION_PATIENCE},
    file::Details,
    hdfs::{Hdfs, Original},
    probe,
    recheck::check_table,
    recut,
    recut::Staged,
    session::SharedSession,
};
use crate::{connect::cluster_error, gauge::PacedTable};

/// While one region's files are copied, those of the next are checked.
const REGIONS_AT_ONCE: usize = 4;
/// Each call flushes the region, so files share one; but a repeat repeats them all.
const FILES_PER_CALL: usize = 8;
/// The server copies a call's files at full speed, so several large ones would be a long burst.
const BYTES_PER_CALL: u64 = 256 << 20;
/// How often a file is sent when the outcome is unknown, or is a refusal without a cause.
const MAX_SENDS: u32 = 3;
const SEQUENCE_ID: &str = "_SeqId_";
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

pub async fn load(
    sink: &HBaseSink,
    (client, table): (&Client, PacedTable),
    file_set: &FileSet<'_>,
    throttle: &Throttle,
) -> Result<Loaded> {
    let began = Instant::now();
    let name = super::table_name(&file_set.table.spec)?;
    let (mut files, mut rows) = (Vec::new(), Vec::new());
    for file in file_set.files {
        let details: Details = file.details()?;
        let key = file_set.root.child(&file.path).key().to_owned();
        files.push(Staged {
            key,
            bytes: file.bytes,
            contents: details.contents,
        });
        rows.push(details.rows);
    }
    let families = client.families(&name).await.map_err(cluster_error)?;
    let notes = check_table(client, &name, &families, &files).await?;

    let loader = Loader {
        client,
        table,
        hdfs: sink.hdfs.as_ref(),
        journal: file_set.journal,
        throttle,
        blocking_files: BlockingFiles::new(&families, sink.load.blocking_store_files),
        created: file_set.table.started.timestamp_millis(),
    };
    let regions = loader.load_all(&files).await?;

    let loads = files.iter().zip(rows).map(|(file, rows)| {
        let node = regions.holding(&file.contents.first_row).server.clone();
        NodeLoad {
            node,
            rows,
            bytes: file.bytes,
            seconds: 0.0,
        }
    });
    let mut nodes = NodeLoad::totals(loads.collect_vec().iter());
    nodes
        .iter_mut()
        .for_each(|node| node.seconds = began.elapsed().as_secs_f64());
    Ok(Loaded { nodes, notes })
}

struct Loader<'a> {
    client: &'a Client,
    table: PacedTable,
    hdfs: Option<&'a Hdfs>,
    journal: &'a Location,
    throttle: &'a Throttle,
    blocking_files: BlockingFiles,
    created: i64,
}

struct Pending {
    file: Staged,
    /// The calls that may have loaded it.
    sends: u32,
    was_refused: bool,
    is_checked: bool,
}

/// Files that a round did not load, and why.
struct Setback {
    files: Vec<Pending>,
    /// `None` for a refusal that the server gave no cause for, or where another region's setback has it.
    cause: Option<client::Error>,
}

/// What a server made of a call.
enum Answer {
    Loaded,
    /// The files are in, but were not seen to have sequence ids. A compaction may have taken them first.
    Unnumbered,
    Refused,
}

impl Loader<'_> {
    /// Returns the regions as they were at the end.
    async fn load_all(&self, files: &[Staged]) -> Result<Regions> {
        let loaded = journaled(&self.journal.child("loaded")).await?;
        let recut = journaled(&self.journal.child("recut")).await?;
        let mut pending: Vec<_> = files
            .iter()
            .map(|file| Pending {
                file: file.clone(),
                sends: 0,
                was_refused: false,
                is_checked: false,
            })
            .collect();
        let mut backoff = self.client.backoff();
        loop {
            let regions = self.table.regions().await.map_err(cluster_error)?;
            let mut batches: BTreeMap<usize, Vec<Pending>> = BTreeMap::new();
            while let Some(next) = pending.pop() {
                let Staged { contents, .. } = &next.file;
                let region = regions.position(&contents.first_row);
                if loaded.contains(next.file.name()) {
                    continue;
                }
                // Regions may have merged again since a recut, and some of its parts may be in.
                if regions[region].contains(&contents.last_row) && !recut.contains(next.file.name())
                {
                    batches.entry(region).or_default().push(next);
                } else {
                    let (folder, record) = (
                        self.journal.child("pieces"),
                        self.entry("recut", &next.file),
                    );
                    let parts =
                        recut::recut(&next.file, &regions, &folder, &record, self.created).await?;
                    pending.extend(parts.into_iter().map(|file| Pending {
                        file,
                        sends: next.sends,
                        was_refused: false,
                        is_checked: false,
                    }));
                }
            }

            let sent: usize = batches.values().map(Vec::len).sum();
            let session = SharedSession::default();
            let loads: Vec<_> = batches
                .into_iter()
                .map(|(at, files)| self.load_region(&session, &regions[at], files))
                .collect();
            let setbacks: Result<Vec<_>> = stream::iter(loads)
                .buffer_unordered(REGIONS_AT_ONCE)
                .try_collect()
                .await;
            session.end().await;
            let mut causes = Vec::new();
            for setback in setbacks?.into_iter().flatten() {
                pending.extend(setback.files);
                causes.extend(setback.cause);
            }
            if pending.is_empty() {
                return Ok(regions);
            }
            if pending.len() < sent {
                backoff = self.client.backoff();
            }
            match causes.pop() {
                Some(cause) => cause.wait_out(&mut backoff).await.map_err(cluster_error)?,
                None => tokio::time::sleep(PAUSE_AFTER_REFUSAL).await,
            }
            self.table.forget(&regions).await;
        }
    }

    async fn load_region<'a>(
        &'a self,
        session: &SharedSession<'a>,
        region: &'a Region,
        mut files: Vec<Pending>,
    ) -> Result<Option<Setback>> {
        // An upload to HDFS checks what it reads.
        let is_due = |next: &&mut Pending| self.hdfs.is_none() && !next.is_checked;
        for next in files.iter_mut().filter(is_due) {
            self.journal
                .at(&next.file.key)
                .check(next.file.bytes, next.file.contents.checksum)
                .await?;
            next.is_checked = true;
        }
        let session = match session.get(&self.table, region).await {
            Ok(session) => session,
            Err(Some(error)) if !error.may_pass() => return Err(cluster_error(error)),
            Err(cause) => return Ok(Some(Setback { files, cause })),
        };
        files.sort_by(|one, other| one.file.contents.family.cmp(&other.file.contents.family));
        self.send_all(session, region, files).await
    }

    /// Takes files that are sorted by family, and stops at the first call that does not load.
    async fn send_all(
        &self,
        session: &LoadSession<'_>,
        region: &Region,
        mut files: Vec<Pending>,
    ) -> Result<Option<Setback>> {
        while let Some(first) = files.first() {
            let family = first.file.contents.family.clone();
            let room = match self
                .blocking_files
                .wait(&self.table, region, family.as_bytes())
                .await
            {
                Ok(0) => return Err(no_compaction(region, &family)),
                Ok(room) => room.min(FILES_PER_CALL),
                Err(error) if error.may_pass() => {
                    return Ok(Some(Setback {
                        files,
                        cause: Some(error),
                    }));
                }
                Err(error) => return Err(cluster_error(error)),
            };
            let of_family = files
                .iter()
                .take(room)
                .take_while(|next| next.file.contents.family == family);
            let pacer = self.table.pacer(region);
            let mut turn = self.throttle.paced_turn(&region.server, pacer, None).await;
            let sizes = of_family.map(|next| next.file.bytes).collect_vec();
            let count = match turn.would_hold(sizes.iter().sum()).await {
                true => 1,
                false => batch_length(sizes.into_iter(), BYTES_PER_CALL),
            };
            let call = &mut files[..count];
            let path = self.journal.at(&call[0].file.key).hadoop_uri();
            let is_last_send = call.iter().any(|next| next.sends + 1 >= MAX_SENDS);
            let cause = match self
                .send((session, region), &family, call, &mut turn)
                .await?
            {
                Ok(Answer::Unnumbered) if is_last_send => {
                    return Err(Error::new(
                        Reason::Unavailable,
                        always_flushing(region, &path),
                    ));
                }
                Ok(Answer::Unnumbered) => {
                    tracing::info!("sending {path} again, as it may have got no sequence id");
                    call.iter_mut().for_each(|next| next.sends += 1);
                    continue;
                }
                Ok(Answer::Loaded) => {
                    let entries = files
                        .drain(..count)
                        .map(|done| self.entry("loaded", &done.file))
                        .collect_vec();
                    let journaling =
                        try_join_all(entries.iter().map(|entry| entry.create(Bytes::new())));
                    tokio::join!(journaling, turn.end()).0?;
                    continue;
                }
                // A probe runs as the server's own user, who may not read our copies.
                Ok(Answer::Refused) if self.hdfs.is_some() => {
                    call.iter_mut().for_each(|next| next.was_refused = true);
                    None
                }
                Ok(Answer::Refused) => self.explain_refusal(region, call).await?,
                Err(error) if error.may_pass() => Some(error),
                Err(error) => return Err(cluster_error(error)),
            };
            if cause.as_ref().is_none_or(client::Error::lost_reply) {
                call.iter_mut().for_each(|next| next.sends += 1);
            }
            if call.iter().any(|next| next.sends >= MAX_SENDS) {
                return Err(match cause {
                    Some(error) => {
                        cluster_error(error).at(format!("{path} was sent {MAX_SENDS} times"))
                    }
                    None => Error::new(Reason::LoadFailed, refused(region, &path)),
                });
            }
            return Ok(Some(Setback { files, cause }));
        }
        Ok(None)
    }

    /// One call. The inner error is the server's.
    async fn send(
        &self,
        (session, region): (&LoadSession<'_>, &Region),
        family: &str,
        call: &[Pending],
        turn: &mut Turn,
    ) -> Result<client::Result<Answer>> {
        let (table, family) = (&self.table, family.as_bytes());
        let load = async |paths: &[String], token, copy| {
            let before = table.store_files(region, family).await?;
            if !session.load((region, family), paths, token, copy).await? {
                return Ok(Answer::Refused);
            }
            let after = table.store_files(region, family).await?;
            let numbered = after
                .iter()
                .filter(|path| path.contains(SEQUENCE_ID) && !before.contains(path));
            Ok(match numbered.count() >= paths.len() {
                true => Answer::Loaded,
                false => Answer::Unnumbered,
            })
        };
        let files = call
            .iter()
            .map(|next| Original {
                location: self.journal.at(&next.file.key),
                bytes: next.file.bytes,
                checksum: Some(next.file.contents.checksum),
            })
            .collect_vec();
        let Some(hdfs) = self.hdfs else {
            turn.spend(files.iter().map(|file| file.bytes).sum()).await;
            let paths = files.iter().map(|file| file.location.hadoop_uri());
            return Ok(load(&paths.collect_vec(), None, true).await);
        };
        // Each call has copies of its own, so a rename that takes them away costs a retry nothing.
        let copies = hdfs.offer(&files, turn, self.client.backoff()).await?;
        let was_refused = call.iter().any(|next| next.was_refused);
        let copy = was_refused || hdfs.renames.get() == Some(&false);
        let answer = load(&copies.uris, copies.token(), copy).await;
        if matches!(answer, Ok(Answer::Loaded)) && hdfs.renames.set(!copy).is_ok() && copy {
            tracing::warn!(
                "{} did not rename files from `hbase.loadFrom`, so it is asked to copy them",
                region.server
            );
        }
        hdfs.withdraw(copies).await;
        Ok(answer)
    }

    /// Fails if the cause will last. Otherwise returns it, if there is one to be found.
    async fn explain_refusal(
        &self,
        region: &Region,
        call: &[Pending],
    ) -> Result<Option<client::Error>> {
        for Pending { file, .. } in call {
            let location = self.journal.at(&file.key);
            if location
                .head()
                .await?
                .is_none_or(|object| object.size != file.bytes)
            {
                return Err(
                    Error::new(Reason::CorruptStaging, "the file is missing or cut short")
                        .at(location),
                );
            }
            let stopper = probe::put_stopper(&location).await?;
            let (family, uri) = (file.contents.family.as_bytes(), location.hadoop_uri());
            let probed = self.table.probe(region, family, &uri).await;
            stopper.remove().await?;
            match probed {
                Ok(Probe::Opened | Probe::Unknown) => {}
                Ok(Probe::Unreadable(error)) => {
                    return Err(probe::unreadable(&uri, &error));
                }
                Ok(Probe::Undecodable(error)) => {
                    let codec = file.contents.settings.compression.name();
                    let cause = format!(
                        "the file is damaged, or the server can't decompress its {codec}: {error}"
                    );
                    return Err(Error::new(Reason::LoadFailed, cause).at(location));
                }
                Err(error) if error.may_pass() => return Ok(Some(error)),
                Err(error) => return Err(cluster_error(error)),
            }
        }
        Ok(None)
    }

    fn entry(&self, step: &str, file: &Staged) -> Location {
        self.journal.child(format!("{step}/{}", file.name()))
    }
}

fn no_compaction(region: &Region, family: &str) -> Error {
    let cause = format!(
        "the family `{family}` of the region {} has stayed near its blocking file count for {} minutes; compact it, \
         or if the servers allow more files, set `load.blockingStoreFiles`",
        bulkload_values::private(bulkload_hfile::Escaped(&region.name)),
        COMPACTION_PATIENCE.as_secs() / 60
    );
    Error::new(Reason::Unavailable, cause)
}

fn always_flushing(region: &Region, path: &str) -> String {
    format!(
        "{} was sent {path} {MAX_SENDS} times, and took the last during a flush or a compaction, so its cells might \
         lose to stored ones of the same timestamp",
        region.server
    )
}

fn refused(region: &Region, path: &str) -> String {
    format!(
        "{} refused {path} {MAX_SENDS} times, and the cause is only in its log, under `Failed to complete bulk load`. \
         To read staging it needs the fs.s3a.* settings in its core-site.xml, or in a folder, files that the calling \
         user (HADOOP_USER_NAME, or else ours) may read and write",
        region.server
    )
}
