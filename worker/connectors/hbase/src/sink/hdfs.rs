//! Passes staged files through HDFS. A RegionServer whose own HDFS that is only renames them, so the work is our
//! upload, which can be paced.
//!
//! Each call to a server gets copies of its own, under `<loadFrom>/<namespace>/<name>/runs/<key>/`, and they go when
//! it returns. Clean removes what a process that died has left.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use bulkload_base::{
    access::Access,
    error::{At, Error, Reason, Result},
    retry::Backoff,
};
use bulkload_connector::sink::Turn;
use bulkload_crds::HBase;
use bulkload_hbase_client::FileSystemToken;
use bulkload_storage::{
    Location,
    hdfs::Cluster,
    names::{attempt_name, execution_folder},
};
use futures::{TryStreamExt, future::try_join_all};
use hdfs_native::{Token, WriteOptions};

use super::recut::base_name;
use crate::connect;

const FIELD: &str = "hbase.loadFrom";
/// Servers open a file as the user who loads it, so no one else needs it.
const PRIVATE: u32 = 0o600;
/// A probe is opened as the server's own user. It holds no data.
const PUBLIC: u32 = 0o666;
/// Others may pass through a folder, and not list it.
const FOLDER: u32 = 0o711;
/// Of HDFS's capacity. A RegionServer stops if it has no room for its log.
const PERCENT_KEPT_FREE: u64 = 2;
/// Other uploads, of any pod, take room during ours. DataNodes report theirs this often.
const ROOM_INTERVAL: Duration = Duration::from_secs(3);

pub struct Hdfs {
    cluster: Cluster,
    /// Empty, or starts with a slash and does not end with one.
    folder: String,
    /// Whether the first file that a server took was renamed. Between encryption zones it takes only copies.
    pub renames: OnceLock<bool>,
}

/// A file in staging.
pub struct Original {
    pub location: Location,
    pub bytes: u64,
    /// A probe has none.
    pub checksum: Option<u32>,
}

/// Files where a server can open them.
pub struct Copies {
    pub uris: Vec<String>,
    folder: String,
    token: Option<Token>,
}

impl Copies {
    /// Lets the server read the files as us.
    pub fn token(&self) -> Option<FileSystemToken> {
        self.token.as_ref().map(|token| FileSystemToken {
            identifier: token.identifier().to_vec(),
            password: token.password().to_vec(),
            kind: token.kind().to_owned(),
            service: token.service().to_owned(),
        })
    }
}

impl Hdfs {
    /// `None` if the servers read staging themselves.
    pub fn open(spec: &HBase, access: &Access) -> Result<Option<Self>> {
        let Some(uri) = &spec.load_from else {
            return if spec.hdfs.is_empty() {
                Ok(None)
            } else {
                Err(Error::spec("it needs `loadFrom`").at("hbase.hdfs"))
            };
        };
        let (server, folder) = split(uri).at(FIELD)?;
        let mut login = None;
        if let Some(kerberos) = &spec.kerberos {
            let keytab = connect::keytab(kerberos, access)?;
            login = Some((
                kerberos.principal.clone(),
                keytab.to_string_lossy().into_owned(),
            ));
        }
        Ok(Some(Self {
            cluster: Cluster::new(server, &spec.hdfs, login, "hbase."),
            folder,
            renames: OnceLock::new(),
        }))
    }

    /// Copies staged files, and checks them on the way. The caller gives them to [`Self::withdraw`] afterwards.
    pub async fn offer(
        &self,
        files: &[Original],
        turn: &mut Turn,
        mut backoff: Backoff,
    ) -> Result<Copies> {
        loop {
            match self.copy_all(files, PRIVATE, Some(turn)).await {
                Err(error) if error.reason == Reason::Unavailable => {
                    tracing::warn!("an upload to HDFS failed: {error}");
                    backoff.after(error).await?;
                }
                outcome => return outcome,
            }
        }
    }

    pub async fn offer_probe(&self, files: &[Original]) -> Result<Copies> {
        self.copy_all(files, PUBLIC, None).await
    }

    /// A failure only leaves work for clean, and a token that expires by itself.
    pub async fn withdraw(&self, copies: Copies) {
        let Some(client) = self.cluster.connected() else {
            return;
        };
        if let Err(error) = client.delete(&copies.folder, true).await {
            tracing::warn!(%error, folder = copies.folder, "copies were left in HDFS");
        }
        if let Some(token) = &copies.token
            && client.cancel_delegation_token(token).await.is_err()
        {
            tracing::warn!("an HDFS delegation token was not cancelled");
        }
    }

    /// Removes the copies of what staging has in `folder`, which starts at the namespace.
    pub async fn remove(&self, folder: &str) -> Result<()> {
        let client = self.cluster.client().await.at(FIELD)?;
        let removed = client
            .delete(&format!("{}/{folder}", self.folder), true)
            .await;
        removed
            .map(drop)
            .map_err(|error| self.cluster.failure(error).at(FIELD))
    }

    async fn copy_all(
        &self,
        files: &[Original],
        permission: u32,
        turn: Option<&mut Turn>,
    ) -> Result<Copies> {
        let execution = files
            .first()
            .and_then(|file| execution_folder(file.location.key()));
        let execution =
            execution.ok_or_else(|| Error::internal("only staged files are copied to HDFS"))?;
        let folder = format!("{}/{execution}/{}", self.folder, attempt_name());
        let mut copies = Copies {
            uris: Vec::new(),
            folder,
            token: None,
        };
        match self.fill(&mut copies, files, permission, turn).await {
            Ok(()) => Ok(copies),
            Err(error) => {
                self.withdraw(copies).await;
                Err(error)
            }
        }
    }

    async fn check_room(&self, bytes: u64, replicas: u32) -> Result<()> {
        let space = self.cluster.space().await?;
        let needed = bytes * u64::from(replicas);
        if space.remaining.saturating_sub(needed) >= space.capacity / 100 * PERCENT_KEPT_FREE {
            return Ok(());
        }
        let cause = format!(
            "HDFS has {} MiB free of {} MiB, an upload needs {} MiB more at a replication of {replicas}, and a load leaves \
             {PERCENT_KEPT_FREE}% for HBase's logs and compactions; make room, and retry",
            space.remaining >> 20,
            space.capacity >> 20,
            needed.div_ceil(1 << 20)
        );
        Err(Error::new(Reason::LoadFailed, cause))
    }

    async fn fill(
        &self,
        copies: &mut Copies,
        files: &[Original],
        permission: u32,
        turn: Option<&mut Turn>,
    ) -> Result<()> {
        let client = self.cluster.client().await.at(FIELD)?;
        let failure = |error| self.cluster.failure(error).at(FIELD);
        let transfer_failure = |error| self.cluster.transfer_failure(error).at(FIELD);
        client
            .mkdirs(&copies.folder, FOLDER, true)
            .await
            .map_err(failure)?;
        let mut closings = Vec::new();
        for file in files {
            let path = format!("{}/{}", copies.folder, base_name(file.location.key()));
            let mut writer = client
                .create(&path, WriteOptions::default().permission(permission))
                .await
                .map_err(failure)?;
            let created = client.get_file_info(&path).await.map_err(failure)?;
            let replicas = created.replication.unwrap_or_default().max(1);
            self.check_room(file.bytes, replicas).await.at(FIELD)?;
            let mut chunks = match file.checksum {
                Some(checksum) => file.location.checked_stream(file.bytes, checksum),
                None => file.location.stream(0..file.bytes, None),
            };
            let (mut unsent, mut checked) = (file.bytes, Instant::now());
            while let Some(chunk) = chunks.try_next().await? {
                if checked.elapsed() >= ROOM_INTERVAL {
                    self.check_room(unsent, replicas).await.at(FIELD)?;
                    checked = Instant::now();
                }
                unsent -= chunk.len() as u64;
                let Some(turn) = &turn else {
                    writer.write_bytes(chunk).await.map_err(transfer_failure)?;
                    continue;
                };
                for slice in turn.slices(chunk) {
                    turn.spend(slice.len() as u64).await;
                    writer.write_bytes(slice).await.map_err(transfer_failure)?;
                }
            }
            closings.push(tokio::spawn(async move { writer.close().await }));
            copies.uris.push(format!("{}{path}", self.cluster.server));
        }
        // Most files take half a second to close: the client sleeps if it reaches the NameNode before the DataNode does.
        let closings = try_join_all(closings);
        let closed = match turn {
            Some(turn) => turn.lend_during(closings).await,
            None => closings.await,
        };
        for outcome in closed.map_err(Error::internal)? {
            outcome.map_err(transfer_failure)?;
        }
        if self.cluster.has_login() {
            // With no renewer, no one can make it last longer.
            copies.token = client
                .get_delegation_tokens("")
                .await
                .map_err(failure)?
                .pop();
        }
        Ok(())
    }
}

fn split(uri: &str) -> Result<(String, String)> {
    let parts = uri
        .strip_prefix("hdfs://")
        .map(|rest| rest.split_at(rest.find('/').unwrap_or(rest.len())));
    let (server, folder) = parts
        .filter(|(server, _)| !server.is_empty())
        .ok_or_else(|| {
            Error::spec(format!(
                "`{uri}` does not look like hdfs://namenode:8020/path"
            ))
        })?;
    let folder = folder.trim_end_matches('/');
    if folder
        .split('/')
        .skip(1)
        .any(|segment| ["", ".", ".."].contains(&segment) || segment.contains(':'))
    {
        return Err(Error::spec(format!(
            "the path of `{uri}` may hold no `.`, `..`, `//` or `:`"
        )));
    }
    Ok((format!("hdfs://{server}"), folder.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_folder_is_a_plain_path_on_hdfs() {
        assert_eq!(
            split("hdfs://nn:8020/a/b/").unwrap(),
            ("hdfs://nn:8020".into(), "/a/b".into())
        );
        assert_eq!(
            split("hdfs://service").unwrap(),
            ("hdfs://service".into(), String::new())
        );
        for wrong in [
            "file:///tmp",
            "hdfs:///tmp",
            "s3://a/b",
            "hdfs://nn/a/../b",
            "hdfs://nn//a",
        ] {
            assert!(split(wrong).is_err(), "{wrong}");
        }
    }
}
