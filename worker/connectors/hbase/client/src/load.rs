//! Hands store files to a region. The RegionServer opens each path itself, with its own configuration and keys.
//!
//! Nothing here is repeated: a load has no request id, so the caller decides what a repeat may cost.

use super::{CLIENT_SERVICE, Error, FileSystemToken, Region, Result, Table, connection::Method};
use crate::proto;

const PREPARE: Method = Method::new(CLIENT_SERVICE, "PrepareBulkLoad", 60);
/// The server copies the files within the call.
const LOAD: Method = Method::new(CLIENT_SERVICE, "BulkLoadHFile", 30 * 60);
const PROBE: Method = Method::new(CLIENT_SERVICE, "BulkLoadHFile", 45);
const CLEAN_UP: Method = Method::new(CLIENT_SERVICE, "CleanupBulkLoad", 60);
/// Ends the name of the file that stops a probe. It shows in the server's log.
pub const STOPPER: &str = ".hfile-absent-so-that-this-probe-loads-nothing";

/// A folder under HBase's root that files pass through, to any of the table's regions. Within one family, their names
/// must differ.
pub struct LoadSession<'a> {
    table: &'a Table,
    /// The one that was asked for the folder.
    region: &'a Region,
    token: String,
}

/// What a server makes of a file.
#[derive(Debug)]
pub enum Probe {
    Opened,
    /// HBase 3 takes no load outside a session.
    Unknown,
    /// It read the file and could not make sense of it, as when it lacks the codec.
    Undecodable(Error),
    Unreadable(Error),
}

impl Table {
    pub async fn begin_load<'a>(&'a self, region: &'a Region) -> Result<LoadSession<'a>> {
        let request = proto::PrepareLoadRequest {
            table: self.name.to_proto(),
            region: region.specifier(),
        };
        let (response, _): (proto::PrepareLoadResponse, _) =
            self.client.call(&region.server, PREPARE, &request).await?;
        Ok(LoadSession {
            table: self,
            region,
            token: response.token,
        })
    }

    /// Has the region's server open a file without loading it.
    ///
    /// A load in a session keeps the cause of a failure in the server's log. One outside a session reports it, and
    /// checks all its files before it takes any. So a second file, which is no HFile, stops this one in time. The
    /// caller puts that at `path` with [`STOPPER`] added: a server with quotas looks for each file before it opens one.
    pub async fn probe(&self, region: &Region, family: &[u8], path: &str) -> Result<Probe> {
        let request = load_request(
            region,
            family,
            &[path.to_owned(), format!("{path}{STOPPER}")],
            None,
        );
        let error = match self
            .client
            .call::<proto::LoadResponse>(&region.server, PROBE, &request)
            .await
        {
            Ok(_) => return Ok(Probe::Unknown),
            Err(error) => error,
        };
        match &error {
            // S3A tries an endpoint that it can't reach for minutes.
            Error::Timeout { .. } => Ok(Probe::Unreadable(error)),
            _ if is_unmeasured(&error) => Ok(Probe::Unreadable(error)),
            Error::Remote { class, .. } if class == "SpaceLimitingException" => Err(error),
            Error::Remote { message, .. } if message.contains(STOPPER) => Ok(Probe::Opened),
            Error::Remote { class, .. } if class == "CorruptHFileException" => {
                Ok(Probe::Undecodable(error))
            }
            // HBase's access control and the file systems' have exceptions of one name.
            Error::Remote { message, .. } if message.starts_with("Insufficient permissions") => {
                Err(error)
            }
            Error::Remote { .. } if !error.is_known_to_pass() => Ok(Probe::Unreadable(error)),
            _ => Err(error),
        }
    }
}

impl LoadSession<'_> {
    /// Takes one family, because a call with several blocks the region's readers and writers while it copies.
    ///
    /// `false` means that a file does not fit the region, or any failure at all: see [`Table::probe`].
    /// A Kerberized file system needs a token, with which the server reads the files as us. Unless it must `copy`
    /// them, a server takes away files that are on its own HDFS, whatever the outcome.
    pub async fn load(
        &self,
        (region, family): (&Region, &[u8]),
        paths: &[String],
        file_system: Option<FileSystemToken>,
        copy: bool,
    ) -> Result<bool> {
        let request = load_request(region, family, paths, Some(self.token.clone()));
        let request = proto::LoadRequest {
            file_system,
            copy,
            ..request
        };
        let (client, server) = (&self.table.client, &region.server);
        match client
            .call::<proto::LoadResponse>(server, LOAD, &request)
            .await
        {
            Err(error) if is_unmeasured(&error) => Ok(false),
            reply => reply.map(|(response, _)| response.loaded),
        }
    }

    /// Removes the folder. Any open region will do for that, as this one may have split.
    pub async fn end(self) -> Result<()> {
        let mut backoff = self.table.client.backoff();
        loop {
            let regions = self.table.regions().await?;
            let region = regions.holding(&self.region.start);
            let request = proto::CleanUpLoadRequest {
                token: self.token.clone(),
                region: region.specifier(),
            };
            match self
                .table
                .client
                .call::<()>(&region.server, CLEAN_UP, &request)
                .await
            {
                Ok(_) => return Ok(()),
                Err(error) => self.table.recover(error, &regions, &mut backoff).await?,
            }
        }
    }
}

/// How a server with quotas says that it can't reach a file.
fn is_unmeasured(error: &Error) -> bool {
    matches!(error, Error::Remote { message, .. } if message.contains("Could not verify length"))
}

fn load_request(
    region: &Region,
    family: &[u8],
    paths: &[String],
    token: Option<String>,
) -> proto::LoadRequest {
    proto::LoadRequest {
        region: region.specifier(),
        files: paths
            .iter()
            .map(|path| proto::FamilyPath {
                family: family.to_vec(),
                path: path.clone(),
            })
            .collect(),
        assign_sequence_id: true,
        file_system: None,
        token,
        copy: true,
    }
}
