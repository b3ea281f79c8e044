//! Asks the RegionServers to open a tiny HFile in staging, so that plan finds what would stop the load.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use bulkload_base::error::{At, Error, Reason, Result};
use bulkload_hbase_client as client;
use bulkload_hbase_client::{Client, Get, Probe, Region, STOPPER, Selection, Table};
use bulkload_hfile as hfile;
use bulkload_hfile::{Compression, Kind, Settings, ZstdFraming};
use bulkload_storage::{Location, names::execution_folder};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use uuid::Uuid;

use super::hdfs::{Copies, Hdfs, Original};
use crate::definition::Definition;

const SERVERS_AT_ONCE: usize = 32;
const NO_HFILE: &str = "This is no HFile.";

/// One table's servers, in plan.
pub struct Prober<'a> {
    pub client: &'a Client,
    pub table: &'a Table,
    pub staging: &'a Location,
    pub hdfs: Option<&'a Hdfs>,
    /// Names the field that led to a server.
    pub in_plan: &'a (dyn Fn(client::Error) -> Error + Sync),
}

impl Prober<'_> {
    /// Also sets the families' ZSTD framing to the one that the servers read.
    pub async fn check(
        &self,
        definition: &mut Definition,
        stated: Option<ZstdFraming>,
    ) -> Result<()> {
        let mut copies = Vec::new();
        let checked = self.check_with(definition, stated, &mut copies).await;
        let (Some(hdfs), Some(folder)) = (self.hdfs, execution_folder(self.staging.key())) else {
            return checked;
        };
        for copy in copies {
            hdfs.withdraw(copy).await;
        }
        checked.and(hdfs.remove(&folder).await)
    }

    async fn check_with(
        &self,
        definition: &mut Definition,
        stated: Option<ZstdFraming>,
        copies: &mut Vec<Copies>,
    ) -> Result<()> {
        let family = definition
            .families
            .keys()
            .next()
            .cloned()
            .unwrap_or_default();
        let regions = self.table.regions().await.map_err(self.in_plan)?;
        // Without the right to read, a run would only fail in verify, after its load.
        let get = Get {
            row: b"probe".into(),
            selection: Selection::family(family.clone()),
            limit: Some(1),
        };
        self.table.get(&[get]).await.map_err(self.in_plan)?;
        let file = self.write(&family, Compression::None, copies).await?;
        let servers = regions.iter().unique_by(|region| &region.server);
        let checks: Vec<_> = servers
            .map(|region| self.check_readable(region, &family, &file))
            .collect();
        stream::iter(checks)
            .buffer_unordered(SERVERS_AT_ONCE)
            .try_collect::<()>()
            .await?;

        let mut framings = Vec::new();
        for family in definition.families.values_mut() {
            if let Compression::Zstd(framing) = &mut family.settings.compression {
                framings.push(framing);
            }
        }
        if framings.is_empty() {
            return Ok(());
        }
        // Never the other way round: HBase's codec takes a plain stream's first bytes for a length to allocate.
        let file = self
            .write(&family, Compression::Zstd(ZstdFraming::HBase), copies)
            .await?;
        let (found, name) = match self.ask(&regions[0], &family, &file).await? {
            Probe::Unknown => return Ok(()),
            Probe::Opened => (ZstdFraming::HBase, "hbase"),
            Probe::Undecodable(_) => (ZstdFraming::Hadoop, "hadoop"),
            Probe::Unreadable(error) => return Err(unreadable(&file, &error)),
        };
        if stated.is_some_and(|stated| stated != found) {
            let cause = format!("the servers' codec needs `{name}`; leave the field out");
            return Err(Error::spec(cause).at("hbase.zstdFraming"));
        }
        framings.into_iter().for_each(|framing| *framing = found);
        Ok(())
    }

    async fn check_readable(&self, region: &Region, family: &str, file: &str) -> Result<()> {
        match self.ask(region, family, file).await? {
            Probe::Opened | Probe::Unknown => Ok(()),
            Probe::Undecodable(error) | Probe::Unreadable(error) => Err(unreadable(file, &error)),
        }
    }

    /// Follows the region if it moves.
    async fn ask(&self, region: &Region, family: &str, file: &str) -> Result<Probe> {
        let mut backoff = self.client.backoff();
        loop {
            let regions = self.table.regions().await.map_err(self.in_plan)?;
            match self
                .table
                .probe(regions.holding(&region.start), family.as_bytes(), file)
                .await
            {
                Ok(probe) => return Ok(probe),
                Err(error) => self
                    .table
                    .recover(error, &regions, &mut backoff)
                    .await
                    .map_err(self.in_plan)?,
            }
        }
    }

    /// Returns the URI by which a server opens the file.
    async fn write(
        &self,
        family: &str,
        compression: Compression,
        copies: &mut Vec<Copies>,
    ) -> Result<String> {
        let bytes = || {
            let settings = Settings {
                compression,
                ..Settings::default()
            };
            let mut writer = hfile::Writer::new(Vec::new(), family.as_bytes(), settings)?;
            writer.start_row(b"probe")?;
            // A marker for one version at time 0 would change nothing even if it were loaded.
            writer.append(b"probe", 0, Kind::Delete, &[], None)?;
            writer.finish(0)
        };
        let file = self.staging.child(Uuid::new_v4().simple());
        let bytes = bytes().map_err(Error::internal)?;
        let size = bytes.len() as u64;
        file.create(bytes.into()).await?;
        let stopper = put_stopper(&file).await?;
        if let Some(hdfs) = self.hdfs {
            let files = [(file, size), (stopper, NO_HFILE.len() as u64)];
            let files = files.map(|(location, bytes)| Original {
                location,
                bytes,
                checksum: None,
            });
            let copy = hdfs.offer_probe(&files).await?;
            let uri = copy.uris[0].clone();
            copies.push(copy);
            return Ok(uri);
        }
        // A server wants write permission too: its own for a probe, and ours for a load.
        if let Some(path) = file.hadoop_uri().strip_prefix("file://") {
            fs::set_permissions(path, Permissions::from_mode(0o666)).at(&file)?;
        }
        Ok(file.hadoop_uri())
    }
}

/// What [`Table::probe`] needs beside the file.
pub async fn put_stopper(file: &Location) -> Result<Location> {
    let stopper = file.at(format!("{}{STOPPER}", file.key()));
    stopper.put(NO_HFILE.into()).await.map(|()| stopper)
}

/// The error for a staged file that is there, and that a server can't open.
pub fn unreadable(uri: &str, error: &client::Error) -> Error {
    let remedy = if uri.starts_with("s3a:") {
        "Each RegionServer needs hadoop-aws on its classpath, and the bucket's endpoint and keys (fs.s3a.*) in its \
         core-site.xml: a load does not see those in hbase-site.xml. Or set `hbase.loadFrom` to pass the files \
         through HDFS"
    } else if uri.starts_with("hdfs:") {
        "Each RegionServer must reach `hbase.loadFrom` by this name, and its user be allowed to pass through the folders"
    } else {
        "Each RegionServer must see this folder at the same path, and be allowed to read its files; or \
         stage in S3, with the fs.s3a.* settings in the servers' core-site.xml"
    };
    Error::new(
        Reason::AccessDenied,
        format!(
            "the RegionServers can't read staging. {remedy}. Asked to open {uri}, {}",
            error.in_full()
        ),
    )
}
