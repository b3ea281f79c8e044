//! HDFS: its client, and its files as objects that are only read. Keys are absolute paths.

mod name_nodes;

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use async_trait::async_trait;
use bulkload_base::error::{At, Error, Reason, Result};
use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use hdfs_native::{Client, ClientBuilder, HdfsError, client::FileStatus};
use tokio::{runtime::Handle, sync::OnceCell};

use self::name_nodes::{NameNodes, Space};
use super::{Backend, ByteStream, Object, changed, is_version, writer::Upload};

const DEFAULTS: [(&str, &str); 3] = [
    ("fs.permissions.umask-mode", "000"),
    // The library's own patience is minutes, and a task that fails is tried again anyway.
    ("dfs.client.failover.max.attempts", "4"),
    ("ipc.client.connect.timeout", "5000"),
];
const CHECKS_AT_ONCE: usize = 32;

/// A cluster and how to log in to it. It connects when it is first used.
pub struct Cluster {
    /// `hdfs://` and the NameNode or name service.
    pub server: String,
    settings: BTreeMap<String, String>,
    /// The principal and the keytab's path.
    login: Option<(String, String)>,
    /// Goes before `kerberos` and `hdfs` where a message names those fields.
    fields: &'static str,
    client: OnceCell<Client>,
    name_nodes: OnceCell<NameNodes>,
}

impl Cluster {
    pub fn new(
        server: String,
        own_settings: &BTreeMap<String, String>,
        login: Option<(String, String)>,
        fields: &'static str,
    ) -> Self {
        let kerberos = login
            .iter()
            .map(|_| ("hadoop.security.authentication", "kerberos"));
        let defaults = DEFAULTS.into_iter().chain(kerberos);
        let defaults = defaults.map(|(key, value)| (key.to_owned(), value.to_owned()));
        Self {
            server,
            settings: defaults.chain(own_settings.clone()).collect(),
            login,
            fields,
            client: OnceCell::new(),
            name_nodes: OnceCell::new(),
        }
    }

    pub fn has_login(&self) -> bool {
        self.login.is_some()
    }

    /// The client, if anything has asked for it yet.
    pub fn connected(&self) -> Option<&Client> {
        self.client.get()
    }

    pub async fn client(&self) -> Result<&Client> {
        let connect = async || {
            let mut builder = ClientBuilder::new()
                .with_url(&self.server)
                .with_config(self.settings.clone());
            if let Some((principal, keytab)) = &self.login {
                builder = builder
                    .with_kerberos_principal(principal)
                    .with_kerberos_keytab(keytab);
            }
            builder.build_async().await.map_err(|it| self.failure(it))
        };
        self.client.get_or_try_init(connect).await
    }

    pub async fn space(&self) -> Result<Space> {
        let space = async { self.name_nodes().await?.space().await };
        space.await.map_err(|error| self.failure(error))
    }

    async fn name_nodes(&self) -> Result<&NameNodes, HdfsError> {
        let open = || NameNodes::new(&self.server, &self.settings, self.login.clone());
        self.name_nodes.get_or_try_init(open).await
    }

    /// DataNodes hang up on a client that does not protect its data as they do.
    pub fn transfer_failure(&self, error: HdfsError) -> Error {
        let mut error = self.failure(error);
        error.message += &format!(
            "; the DataNodes must be reachable, and `{}hdfs` have their `dfs.data.transfer.protection`",
            self.fields
        );
        error
    }

    pub fn failure(&self, error: HdfsError) -> Error {
        let fields = self.fields;
        let login = &format!("; see `{fields}kerberos`, and Hadoop's settings in `{fields}hdfs`");
        let (reason, advice): (_, &str) = match &error {
            HdfsError::PermissionDenied(_) => (Reason::AccessDenied, ""),
            HdfsError::RPCError(class, _) | HdfsError::FatalRPCError(class, _)
                if class.ends_with("AccessControlException")
                    || class.ends_with("SaslException") =>
            {
                (Reason::AccessDenied, login)
            }
            HdfsError::SASLError(_) | HdfsError::GSSAPIError(..) | HdfsError::NoSASLMechanism => {
                (Reason::AccessDenied, login)
            }
            HdfsError::InvalidArgument(_)
            | HdfsError::InvalidPath(_)
            | HdfsError::UrlParseError(_)
            | HdfsError::UnsupportedFeature(_) => (Reason::InvalidSpec, ""),
            _ => (Reason::Unavailable, ""),
        };
        // A remote exception comes with its stack trace.
        let text = error.to_string();
        let first_line = text.lines().next().unwrap_or_default();
        Error::new(reason, format!("{first_line}{advice}"))
    }

    fn if_found<T>(&self, result: Result<T, HdfsError>) -> Result<Option<T>> {
        match result {
            Err(HdfsError::FileNotFound(_)) => Ok(None),
            other => other.map(Some).map_err(|error| self.failure(error)),
        }
    }

    async fn file(&self, path: &str) -> Result<Option<Object>> {
        let status = self.if_found(self.client().await?.get_file_info(path).await)?;
        Ok(status.filter(|status| !status.isdir).map(|status| Object {
            key: path.to_owned(),
            ..object(status)
        }))
    }

    /// The length of an open file leaves out its last block, which is often all of it.
    async fn check_whole(&self, file: &Object) -> Result<()> {
        let is_closed = async { self.name_nodes().await?.is_closed(&file.key).await };
        let cause = match is_closed.await.map_err(|error| self.failure(error))? {
            false => {
                "a writer still has this file open, so its end is not known; wait until it is closed, or leave it out \
                 of `uri`. If the writer has died, run `hdfs debug recoverLease`"
            }
            // It may have been closed since it was listed.
            true => match self.file(&file.key).await? {
                Some(now) if now.version == file.version => return Ok(()),
                _ => "the file changed while it was listed",
            },
        };
        Err(Error::new(Reason::Unavailable, cause))
    }

    /// What is in a folder, whose path ends with a slash.
    async fn entries(&self, folder: &str) -> Result<Vec<FileStatus>> {
        let listed = self.client().await?.list_status(folder, false).await;
        let mut entries = self.if_found(listed)?.unwrap_or_default();
        // A file is listed as itself.
        entries.retain(|entry| entry.path.len() > folder.len() && entry.path.starts_with(folder));
        Ok(entries)
    }
}

fn object(status: FileStatus) -> Object {
    let version = format!("{}-{}", status.length, status.modification_time);
    Object::new(status.path, status.length as u64, version)
}

fn read_only<T>() -> Result<T> {
    Err(Error::spec("only a source can be in HDFS"))
}

#[async_trait]
impl Backend for Arc<Cluster> {
    fn uri(&self, key: &str) -> String {
        format!("{}{key}", self.server)
    }

    fn hadoop_uri(&self, key: &str) -> String {
        self.uri(key)
    }

    fn list(&self, prefix: &str) -> BoxStream<'static, Result<Object>> {
        let top = prefix.rsplit_once('/').map_or("", |(folder, _)| folder);
        let walk = (self.clone(), prefix.to_owned(), vec![format!("{top}/")]);
        let batches = stream::try_unfold(walk, async |(cluster, prefix, mut folders)| {
            let Some(folder) = folders.pop() else {
                return Ok(None);
            };
            let mut files = Vec::new();
            for entry in cluster.entries(&folder).await? {
                match entry.isdir {
                    _ if !entry.path.starts_with(&prefix) => {}
                    true => folders.push(format!("{}/", entry.path)),
                    false => files.push(Ok(object(entry))),
                }
            }
            Ok::<_, Error>(Some((stream::iter(files), (cluster, prefix, folders))))
        });
        batches.try_flatten().boxed()
    }

    async fn head(&self, key: &str) -> Result<Option<Object>> {
        self.file(key).await
    }

    async fn check_closed(&self, files: &[Object]) -> Result<()> {
        let check = async |file: &Object| self.check_whole(file).await.at(self.uri(&file.key));
        let checks = stream::iter(Vec::from_iter(files.iter().map(check)));
        checks.buffered(CHECKS_AT_ONCE).try_collect().await
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        let Some(file) = self.file(key).await? else {
            return Ok(None);
        };
        self.check_whole(&file).await?;
        let chunks = self.stream(key, 0..file.size, Some(&file.version));
        Ok(Some(chunks.try_collect::<Vec<_>>().await?.concat().into()))
    }

    fn stream(&self, key: &str, range: Range<u64>, version: Option<&str>) -> ByteStream {
        let (cluster, key, version) = (self.clone(), key.to_owned(), version.map(str::to_owned));
        let open = async move {
            if range.is_empty() {
                return Ok(stream::empty().boxed());
            }
            // Blocks never change, so a file that is still the pinned one once they are known gives the pinned bytes.
            let reader = cluster.if_found(cluster.client().await?.read(&key).await)?;
            let file = cluster.file(&key).await?;
            let is_same = file.is_some_and(|file| is_version(&file.version, version.as_deref()));
            let reader = reader.filter(|it| is_same && it.file_length() as u64 >= range.end);
            let reader = reader.ok_or_else(|| changed(version.as_deref()))?;
            let chunks =
                reader.read_range_stream(range.start as usize, (range.end - range.start) as usize);
            let chunks = chunks.map_err(move |error| cluster.transfer_failure(error));
            Ok::<_, Error>(chunks.boxed())
        };
        stream::once(open).try_flatten().boxed()
    }

    async fn create(&self, _: &str, _: Bytes) -> Result<bool> {
        read_only()
    }

    async fn put(&self, _: &str, _: Bytes) -> Result<()> {
        read_only()
    }

    async fn remove(&self, _: &str) -> Result<()> {
        read_only()
    }

    fn upload(&self, _: &str, _: &Handle) -> Result<Box<dyn Upload>> {
        read_only()
    }

    async fn remove_folder(&self, _: &str) -> Result<()> {
        read_only()
    }
}
