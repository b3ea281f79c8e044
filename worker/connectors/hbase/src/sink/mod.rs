//! HBase as a target.
//!
//! ```text
//! plan    definition (the families) and columns (the SELECT against them); probe (can the servers read staging?)
//! scan    layout encodes rows as records, with values
//! write   merge resolves each row's cells, and file writes them; row_states compares them
//! load    load, with recut for regions that have split, and blocking_files for stores that are full
//! verify  verify
//! ```

mod blocking_files;
mod cell_times;
mod columns;
mod create;
mod file;
mod hdfs;
mod layout;
mod load;
mod merge;
mod probe;
mod read;
mod recheck;
mod record;
mod recut;
mod row_states;
mod sample;
mod session;
mod timeline;
mod values;
mod verify;

use std::{sync::Arc, time::Duration};

use arrow::datatypes::Schema;
use async_trait::async_trait;
use bulkload_base::{
    access::Access,
    error::{At, Error, Reason, Result},
};
use bulkload_connector::{
    pace::Pacers,
    reserved::timed_column,
    sink::{
        Catalog, FileSet, Layout, LiveRows, LiveScan, Loaded, PlannedTable, Receivers, ServerRange,
        Sink, TableIdentity, Throttle, Transport, TypeMeaning, Verified, definition_notes,
    },
};
use bulkload_crds::{HBase, LoadSettings, Table, Verify};
use bulkload_hbase_client as client;
use bulkload_hbase_client::{Client, Discovery, Security, TableName};
use bulkload_hfile as hfile;
use bulkload_hfile::ZstdFraming;
use bulkload_storage::Location;

pub use self::read::inspect;
use self::{blocking_files::BlockingFiles, hdfs::Hdfs, layout::HBaseLayout, probe::Prober};
use crate::{
    connect,
    connect::{PLAN_PATIENCE, cluster_error, enabled_families},
    definition,
    definition::Definition,
    gauge::PacedTable,
};

/// In milliseconds: how long after its timestamp a major compaction still keeps a marker.
const PURGE_DELAY: &str = "hbase.hstore.time.to.purge.deletes";

pub fn open(spec: &HBase, load: &LoadSettings, access: &Access) -> Result<Arc<dyn Sink>> {
    let foreign = [
        (!load.ignore_nodes.is_empty(), "load.ignoreNodes"),
        (
            load.max_remote_bytes_per_second.is_some(),
            "load.maxRemoteBytesPerSecond",
        ),
        (load.allow_views, "load.allowViews"),
        (load.allow_cdc, "load.allowCdc"),
    ];
    if let Some((_, field)) = foreign.iter().find(|(is_set, _)| *is_set) {
        return Err(Error::spec("it is for Cassandra").at(field));
    }
    let zstd_framing = spec.zstd_framing.map(|framing| match framing {
        bulkload_crds::ZstdFraming::Hadoop => ZstdFraming::Hadoop,
        bulkload_crds::ZstdFraming::Hbase => ZstdFraming::HBase,
    });
    Ok(Arc::new(HBaseSink {
        spec: spec.clone(),
        discovery: connect::discovery(spec)?,
        security: connect::security(spec, access)?,
        hdfs: Hdfs::open(spec, access)?,
        zstd_framing,
        load: load.clone(),
        pacers: Arc::default(),
    }))
}

struct HBaseSink {
    spec: HBase,
    /// `None` for `hbase: {}`.
    discovery: Option<Discovery>,
    security: Security,
    hdfs: Option<Hdfs>,
    zstd_framing: Option<ZstdFraming>,
    load: LoadSettings,
    pacers: Arc<Pacers>,
}

impl HBaseSink {
    fn client_with(&self, patience: Duration) -> Result<Client> {
        let discovery = self
            .discovery
            .clone()
            .ok_or_else(|| Error::spec("set `masters` or `zookeeper`").at("hbase"))?;
        Ok(Client::new(discovery, patience).secured(self.security.clone()))
    }

    /// For the stages after plan.
    fn client(&self) -> Result<Client> {
        Ok(self.client_with(self.load.patience())?.awaiting_masters())
    }

    fn paced(&self, client: &Client, table: &PlannedTable) -> Result<PacedTable> {
        Ok(PacedTable {
            table: client.table(table_name(&table.spec)?),
            pacers: self.pacers.clone(),
        })
    }

    async fn describe_live(
        &self,
        (name, spec): (&TableName, &Table),
        staging: Option<&Location>,
    ) -> Result<Definition> {
        let client = self.client_with(PLAN_PATIENCE)?;
        let in_plan = |error| connect::first_contact_error(&self.spec, error);
        if spec.create {
            create::check(spec)?;
            match client.families(name).await {
                Err(client::Error::NoTable(_)) => {
                    let namespaces = client.namespaces().await.map_err(in_plan)?;
                    if namespaces.iter().any(|known| known == name.namespace()) {
                        return create::definition(spec, self.zstd_framing);
                    }
                }
                Err(error) => return Err(in_plan(error)),
                // Another run may be making it.
                Ok(_) => self.client()?.await_creation(name).await.map_err(in_plan)?,
            }
        }
        let families = enabled_families(&self.spec, &client, name, "name").await?;
        if staging.is_some() && is_read_only(&families) {
            return Err(Error::spec(format!(
                "the table `{name}` is read-only (READONLY => true)"
            ))
            .at("name"));
        }
        let mut definition = Definition::from_cluster(&families, self.default_framing())?;
        if staging.is_none() || self.load.allow_replicated {
            definition.allow_replication();
        }
        definition.has_labels =
            !self.spec.unlabelled && client.has_labels().await.map_err(in_plan)?;
        let table = client.table(name.clone());
        let regions = table.regions().await.map_err(in_plan)?;
        definition.contradictions = create::contradictions(spec, &families, &regions)?;
        if let Some(staging) = staging {
            let prober = Prober {
                client: &client,
                table: &table,
                staging,
                hdfs: self.hdfs.as_ref(),
                in_plan: &in_plan,
            };
            prober.check(&mut definition, self.zstd_framing).await?;
        }
        Ok(definition)
    }

    async fn is_still_missing(&self, table: &PlannedTable) -> Result<bool> {
        Ok(table.definition::<Definition>()?.is_missing
            && matches!(
                self.client()?.families(&table_name(&table.spec)?).await,
                Err(client::Error::NoTable(_))
            ))
    }

    /// For when no server can be asked. A server with the other codec refuses this framing more gracefully.
    fn default_framing(&self) -> ZstdFraming {
        self.zstd_framing.unwrap_or(ZstdFraming::HBase)
    }
}

#[async_trait]
impl Sink for HBaseSink {
    fn has_cluster(&self) -> bool {
        self.discovery.is_some()
    }

    async fn describe(
        &self,
        table: &Table,
        staging: Option<&Location>,
    ) -> Result<serde_json::Value> {
        let name = table_name(table)?;
        if table.ddl.is_some() {
            return Err(Error::spec("`ddl` is for Cassandra tables"));
        }
        let definition = if self.has_cluster() {
            self.describe_live((&name, table), staging).await?
        } else {
            definition::splits(table)?;
            Definition::from_spec(table, self.default_framing())?
        };
        serde_json::to_value(definition).map_err(Error::internal)
    }

    fn notes(&self, table: &PlannedTable) -> Vec<String> {
        let definition = table.definition::<Definition>().unwrap_or_default();
        definition_notes(definition.is_missing, &definition.contradictions)
    }

    fn catalog(self: Arc<Self>) -> Option<Arc<dyn Catalog>> {
        Some(self)
    }

    fn transport(&self) -> &dyn Transport {
        self
    }

    fn has_column(&self, table: &PlannedTable, name: &str) -> bool {
        let column = timed_column(name).unwrap_or(name);
        table.takes_time(name)
            && table
                .definition::<Definition>()
                .is_ok_and(|definition| columns::could_take(&definition, column))
    }

    fn type_meaning(&self) -> TypeMeaning {
        TypeMeaning::Bytes
    }

    fn layout(&self, table: &PlannedTable, columns: &Schema) -> Result<Arc<dyn Layout>> {
        let layout = HBaseLayout::new(table, columns)?;
        let deletes = layout.nulls_delete || layout.columns.delete.is_some() || table.sweeps();
        if deletes && table.definition::<Definition>()?.has_labels {
            return Err(connect::labels_error(
                "a loaded delete leaves the cells that have one",
            ));
        }
        Ok(Arc::new(layout))
    }
}

#[async_trait]
impl Catalog for HBaseSink {
    async fn identify(&self, table: &PlannedTable) -> Result<TableIdentity> {
        let (client, name, planned) = (
            self.client()?,
            table_name(&table.spec)?,
            table.definition::<Definition>()?,
        );
        if self.is_still_missing(table).await? {
            return Ok(TableIdentity::missing());
        }
        let live = client.table(name.clone());
        let (cluster, families) =
            tokio::try_join!(client.cluster_id(), client.families(&name)).map_err(cluster_error)?;
        let present = planned
            .families
            .keys()
            .filter(|own| families.iter().any(|family| family.name == own.as_bytes()));
        let made = live
            .made(present.collect::<Vec<_>>().into_iter())
            .await
            .map_err(cluster_error)?;
        let grace = |family: &client::FamilyDescriptor| {
            family.settings.get(PURGE_DELAY)?.parse::<i64>().ok()
        };
        Ok(TableIdentity {
            is_grace_from_load: false,
            name: format!("hbase {cluster} {name}"),
            made: made.and_then(chrono::DateTime::from_timestamp_millis),
            grace_seconds: families.iter().map(grace).min().flatten().unwrap_or(0) / 1000,
        })
    }

    async fn create(&self, table: &PlannedTable, starts: &[Vec<u8>]) -> Result<()> {
        if !table.definition::<Definition>()?.is_missing {
            return Ok(());
        }
        let (name, splits) = (
            table_name(&table.spec)?,
            create::splits(&table.spec, starts)?,
        );
        let created = self
            .client()?
            .create_table(&name, &create::families(&table.spec), splits)
            .await;
        created.map_err(cluster_error).at("create")
    }

    async fn server_ranges(&self, table: &PlannedTable) -> Result<Vec<ServerRange>> {
        let server_range = |start: &[u8], server: &str| ServerRange {
            start: record::lowest_route(start),
            server: server.to_owned(),
        };
        if !self.has_cluster() || self.is_still_missing(table).await? {
            let starts = [Vec::new()]
                .into_iter()
                .chain(definition::splits(&table.spec)?);
            return Ok(starts.map(|start| server_range(&start, "")).collect());
        }
        let table = self.client()?.table(table_name(&table.spec)?);
        let regions = table.regions().await.map_err(cluster_error)?;
        Ok(regions
            .iter()
            .map(|region| server_range(&region.start, &region.server))
            .collect())
    }

    fn live_rows(self: Arc<Self>, table: &PlannedTable, scan: LiveScan) -> Result<LiveRows> {
        row_states::scan(self.paced(&self.client()?, table)?, table, scan)
    }
}

#[async_trait]
impl Transport for HBaseSink {
    async fn place(&self, FileSet { table, files, .. }: &FileSet<'_>) -> Result<Vec<Receivers>> {
        let (client, name) = (self.client()?, table_name(&table.spec)?);
        let families = client.families(&name).await.map_err(cluster_error)?;
        recheck::refuse_if_read_only(&families)?;
        let blocking_files = BlockingFiles::new(&families, self.load.blocking_store_files);
        let regions = client.table(name).regions().await.map_err(cluster_error)?;
        let contents = files
            .iter()
            .map(|file| Ok(file.details::<file::Details>()?.contents))
            .collect::<Result<Vec<_>>>()?;
        blocking_files.check(&regions, &contents)?;
        Ok(contents
            .iter()
            .zip(*files)
            .map(|(contents, file)| {
                vec![(
                    regions.holding(&contents.first_row).server.clone(),
                    file.bytes,
                )]
            })
            .collect())
    }

    async fn load(&self, file_set: &FileSet<'_>, throttle: &Throttle) -> Result<Loaded> {
        let client = self.client()?;
        let table = self.paced(&client, file_set.table)?;
        load::load(self, (&client, table), file_set, throttle).await
    }

    async fn verify(&self, file_set: &FileSet<'_>, depth: Verify) -> Result<Verified> {
        let table = self.paced(&self.client()?, file_set.table)?;
        verify::verify(&table, file_set, depth).await
    }

    async fn remove_copies(&self, folder: &str) -> Result<()> {
        match &self.hdfs {
            Some(hdfs) => hdfs.remove(folder).await,
            None => Ok(()),
        }
    }
}

/// A bulk load is not refused by the servers, as a Put is.
fn is_read_only(families: &[client::FamilyDescriptor]) -> bool {
    families
        .iter()
        .filter_map(|family| family.settings.get("READONLY"))
        .any(|set| set.eq_ignore_ascii_case("true"))
}

fn table_name(table: &Table) -> Result<TableName> {
    table
        .name
        .parse()
        .map_err(|cause| Error::spec(format!("`{}` is not valid: {cause}", table.name)).at("name"))
}

/// `reason` is for a fault in the file's content.
fn file_error(error: hfile::Error, reason: Reason, file: &Location) -> Error {
    match error {
        hfile::Error::Io(error) => error.into(),
        hfile::Error::OutOfOrder { .. } => {
            Error::internal(bulkload_values::private(error)).at(file)
        }
        hfile::Error::Misuse(_) => Error::internal(error).at(file),
        _ => Error::new(reason, error).at(file),
    }
}
