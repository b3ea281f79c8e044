//! Cassandra as a target.

mod binding;
mod cell_times;
mod checks;
mod convert;
mod create;
mod errors;
mod files;
mod history;
mod inspect;
mod layout;
mod load;
mod row_states;
mod timeline;
mod verify;
mod write;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use arrow::datatypes::Schema;
use async_trait::async_trait;
use bulkload_base::{
    access::Access,
    error::{At, Error, Result},
    retry,
};
use bulkload_cassandra_client::{
    cluster::Lifetime,
    ring::{Node, NodeName, Ring},
    verify::Replicas,
};
use bulkload_connector::{
    reserved::timed_column,
    sink::{
        Catalog, FileSet, Layout, LiveRows, LiveScan, Loaded, PlannedTable, Receivers, ServerRange,
        Sink, StoreFile, TableIdentity, Throttle, Transport, TypeMeaning, Verified,
        definition_notes,
    },
};
use bulkload_crds::{Cassandra, LoadSettings, Table, Verify};
use bulkload_sstable::schema::{CqlType, TableSchema};
use bulkload_storage::Location;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use uuid::Uuid;

pub use self::inspect::inspect;
use self::layout::CassandraLayout;
use crate::{connect, gauge::PacedCluster};

/// A node takes a whole file for far less CPU than sections of one, so so many files are cut for any load.
const FEW_RANGES: usize = 256;
const SMALL_RANGE_BYTES: u64 = 8 << 20;
const COARSE_RANGE_BYTES: u64 = 1 << 30;

pub fn open(settings: &Cassandra, load: &LoadSettings, access: &Access) -> Result<Arc<dyn Sink>> {
    if load.blocking_store_files.is_some() {
        return Err(Error::spec("it is for HBase").at("load.blockingStoreFiles"));
    }
    if load.allow_replicated {
        return Err(Error::spec("it is for HBase").at("load.allowReplicated"));
    }
    let node = |text: &String| {
        NodeName::parse(text).ok_or_else(|| {
            Error::spec(format!(
                "`{text}` is not an IP address or a host ID, as `nodetool status` shows them"
            ))
        })
    };
    let ignored = load.ignore_nodes.iter().map(node);
    Ok(Arc::new(CassandraSink {
        settings: settings.clone(),
        load: load.clone(),
        ignored: ignored.collect::<Result<_>>().at("load.ignoreNodes")?,
        access: access.clone(),
        cluster: OnceCell::new(),
        commits: AtomicU64::new(0),
    }))
}

struct CassandraSink {
    settings: Cassandra,
    load: LoadSettings,
    ignored: Vec<NodeName>,
    access: Access,
    cluster: OnceCell<PacedCluster>,
    /// How many sessions nodes have committed.
    commits: AtomicU64,
}

/// What plan saw of a table.
#[derive(Serialize, Deserialize)]
struct Definition {
    /// Absent without a cluster.
    id: Option<Uuid>,
    schema: TableSchema,
    /// Whether it is yet to be made, from the spec's `ddl`.
    #[serde(default)]
    is_missing: bool,
    /// Where it differs from that.
    #[serde(default)]
    contradictions: Vec<String>,
}

impl Definition {
    fn new(id: Option<Uuid>, schema: TableSchema) -> Self {
        Self {
            id,
            schema,
            is_missing: false,
            contradictions: Vec::new(),
        }
    }
}

#[async_trait]
impl Sink for CassandraSink {
    fn has_cluster(&self) -> bool {
        !self.settings.contact_points.is_empty()
    }

    async fn describe(
        &self,
        table: &Table,
        scratch: Option<&Location>,
    ) -> Result<serde_json::Value> {
        let (keyspace, name) = split_name(&table.name).at("name")?;
        if !table.splits.is_empty() || !table.families.is_empty() {
            return Err(Error::spec("`splits` and `families` are for HBase tables"));
        }
        let definition = match (&table.ddl, self.has_cluster()) {
            (None, _) if table.create => return Err(Error::spec("`create` needs it").at("ddl")),
            (None, true) => {
                self.describe_live(&keyspace, &name, scratch.is_some())
                    .await?
            }
            (Some(ddl), false) => Definition::new(None, from_ddl(ddl, &keyspace, &name).at("ddl")?),
            (Some(ddl), true) if table.create => {
                let stated = from_ddl(ddl, &keyspace, &name).at("ddl")?;
                self.describe_or_plan(stated, ddl, scratch.is_some())
                    .await?
            }
            (Some(_), true) => {
                return Err(Error::spec(
                    "remove `ddl`, or set `create`: with `contactPoints` the cluster defines the table",
                ));
            }
            (None, false) => {
                return Err(Error::spec(
                    "set `cassandra.contactPoints`, or for `--no-load` the table's `ddl`",
                ));
            }
        };
        serde_json::to_value(definition).map_err(Error::internal)
    }

    fn notes(&self, table: &PlannedTable) -> Vec<String> {
        let definition = table.definition::<Definition>();
        definition.map_or(Vec::new(), |it| {
            definition_notes(it.is_missing, &it.contradictions)
        })
    }

    fn catalog(self: Arc<Self>) -> Option<Arc<dyn Catalog>> {
        Some(self)
    }

    fn transport(&self) -> &dyn Transport {
        self
    }

    fn has_column(&self, table: &PlannedTable, name: &str) -> bool {
        let column = timed_column(name);
        let has = |schema: TableSchema| {
            // A key has no times of its own.
            let columns = schema
                .columns()
                .filter(|own| column.is_none() || !own.is_key());
            convert::find_name(
                column.unwrap_or(name),
                columns.map(|column| column.name.as_str()),
            )
            .is_some()
        };
        table.takes_time(name)
            && table
                .definition::<Definition>()
                .is_ok_and(|definition| has(definition.schema))
    }

    fn type_meaning(&self) -> TypeMeaning {
        TypeMeaning::Typed
    }

    fn layout(&self, table: &PlannedTable, columns: &Schema) -> Result<Arc<dyn Layout>> {
        Ok(Arc::new(CassandraLayout::new(
            table.definition::<Definition>()?.schema,
            table,
            columns,
        )?))
    }
}

#[async_trait]
impl Catalog for CassandraSink {
    async fn identify(&self, table: &PlannedTable) -> Result<TableIdentity> {
        let definition = table.definition::<Definition>()?;
        let identify = || async {
            if self.is_still_missing(&definition).await? {
                return Ok(TableIdentity::missing());
            }
            let id = self.unchanged_table(&definition, None).await?.id;
            let Lifetime {
                cluster,
                emptied,
                grace_seconds,
            } = self
                .cluster()
                .await?
                .lifetime(&definition.schema, id)
                .await?;
            let made = emptied.and_then(chrono::DateTime::from_timestamp_millis);
            Ok(TableIdentity {
                name: format!("cassandra {cluster} {id}"),
                made,
                grace_seconds: grace_seconds.into(),
                is_grace_from_load: true,
            })
        };
        self.persist(identify).await
    }

    async fn create(&self, table: &PlannedTable, _: &[Vec<u8>]) -> Result<()> {
        let ddl = table.spec.ddl.as_deref().unwrap_or_default();
        self.create_table(&table.definition()?, ddl).await
    }

    async fn server_ranges(&self, table: &PlannedTable) -> Result<Vec<ServerRange>> {
        if !self.has_cluster() {
            return Ok(vec![ServerRange {
                start: Vec::new(),
                server: String::new(),
            }]);
        }
        let definition = table.definition::<Definition>()?;
        let ring = self.persist(|| async {
            if !self.is_still_missing(&definition).await? {
                self.unchanged_table(&definition, None).await?;
            }
            self.ring(&definition).await
        });
        Ok(server_ranges_of(&ring.await?))
    }

    fn coarsen(&self, ranges: Vec<ServerRange>, bytes: u64) -> Vec<ServerRange> {
        coarsen(ranges, bytes)
    }

    fn live_rows(self: Arc<Self>, table: &PlannedTable, scan: LiveScan) -> Result<LiveRows> {
        row_states::scan(self, table, scan)
    }

    async fn may_lose_ties(&self, table: &PlannedTable, files: &[StoreFile]) -> Result<bool> {
        // No earlier load can have had this run's start for its write time.
        Ok(table.write_time != table.started
            && self
                .persist(|| self.has_rows_at_write_time(table, files))
                .await?)
    }
}

#[async_trait]
impl Transport for CassandraSink {
    async fn place(&self, FileSet { table, files, .. }: &FileSet<'_>) -> Result<Vec<Receivers>> {
        let definition = table.definition::<Definition>()?;
        let ring = self.persist(|| async {
            self.unchanged_table(&definition, None).await?;
            self.check_dropped_columns(&definition, files).await?;
            self.ring(&definition).await
        });
        let ring = ring.await?;
        let receivers = |file: &StoreFile| {
            let sstable = file.details::<write::FileDetails>()?.sstable;
            let shares = ring.shares_of(sstable.first_token()..=sstable.last_token());
            let shares = shares.into_iter().filter(|(node, _)| !self.ignores(node));
            let by_node = shares
                .map(|(node, tokens)| (node.address.ip(), tokens))
                .into_group_map();
            let bytes = by_node
                .iter()
                .map(|(node, ranges)| (node.to_string(), load::share_of(&sstable, ranges)));
            Ok(bytes.collect())
        };
        files.iter().map(receivers).collect()
    }

    async fn load(&self, file_set: &FileSet<'_>, throttle: &Throttle) -> Result<Loaded> {
        self.persist(|| load::load(self, file_set, throttle)).await
    }

    async fn verify(&self, file_set: &FileSet<'_>, depth: Verify) -> Result<Verified> {
        self.persist(|| verify::verify(self, file_set, depth)).await
    }
}

pub fn server_ranges_of(ring: &Ring) -> Vec<ServerRange> {
    let server_range = |(index, (start, replicas)): (usize, (_, Vec<&Node>))| ServerRange {
        start: if index == 0 {
            Vec::new()
        } else {
            layout::route(start).to_vec()
        },
        // One task for each first replica, as there may be thousands of replica sets.
        server: replicas[0].to_string(),
    };
    ring.spans().enumerate().map(server_range).collect()
}

/// Few enough boundaries that each file is worth its place on a node. See [`Catalog::coarsen`].
fn coarsen(ranges: Vec<ServerRange>, bytes: u64) -> Vec<ServerRange> {
    if ranges.len() <= FEW_RANGES || bytes / ranges.len() as u64 >= SMALL_RANGE_BYTES {
        return ranges;
    }
    let stride = ranges
        .len()
        .div_ceil(bytes.div_ceil(COARSE_RANGE_BYTES).max(1) as usize);
    ranges.into_iter().step_by(stride).collect()
}

impl CassandraSink {
    /// Tries again while a node is overloaded or restarting. The patience starts anew when a session is committed.
    async fn persist<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        retry::persist(self.load.patience(), || self.commits.load(Relaxed), attempt).await
    }

    async fn cluster(&self) -> Result<&PacedCluster> {
        self.cluster
            .get_or_try_init(|| connect::cluster(&self.settings, &self.access, &self.ignored))
            .await
    }

    async fn ring(&self, definition: &Definition) -> Result<Ring> {
        checks::uncontested(
            self.cluster()
                .await?
                .ring(&definition.schema.keyspace)
                .await?,
        )
    }

    fn ignores(&self, node: &Node) -> bool {
        self.ignored.iter().any(|name| name.names(node))
    }

    /// At least one of them is not ignored.
    fn split_owners<'ring>(&self, owners: Vec<&'ring Node>) -> Result<Replicas<'ring>> {
        let (skipped, loaded): (Vec<_>, Vec<_>) =
            owners.into_iter().partition(|node| self.ignores(node));
        if loaded.is_empty() {
            let nodes = itertools::join(skipped, ", ");
            let cause = format!(
                "some rows have no replica but {nodes}, so no repair could bring them back"
            );
            return Err(Error::spec(cause).at("load.ignoreNodes"));
        }
        Ok(Replicas {
            loaded,
            skipped: skipped.iter().map(|node| node.address.ip()).collect(),
        })
    }
}

/// The array's first value as a column of this type would store it.
pub fn serialise(
    array: &dyn arrow::array::Array,
    cql_type: &CqlType,
    zone: chrono_tz::Tz,
) -> Option<Vec<u8>> {
    let (reader, mut bytes) = (convert::Reader::new(array).ok()?, Vec::new());
    let notation = bulkload_values::Notation::plain(zone);
    convert::Converter::default()
        .put(cql_type, reader.get(0), &notation, &mut bytes)
        .ok()?
        .then_some(bytes)
}

/// As in CQL, a name is folded to lower case unless it is in double quotes.
pub fn split_name(text: &str) -> Result<(String, String)> {
    let name = |part: &str| {
        let quoted = part
            .strip_prefix('"')
            .and_then(|part| part.strip_suffix('"'));
        let name = quoted.map_or_else(|| part.to_ascii_lowercase(), str::to_owned);
        (!name.is_empty()
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))
        .then_some(name)
    };
    let parts = text
        .split_once('.')
        .and_then(|(keyspace, table)| name(keyspace).zip(name(table)));
    parts.ok_or_else(|| Error::spec(format!("`{text}` is not of the form keyspace.table")))
}

fn from_ddl(ddl: &str, keyspace: &str, name: &str) -> Result<TableSchema> {
    let schema = TableSchema::from_ddl(ddl, keyspace).map_err(Error::spec)?;
    if (schema.keyspace.as_str(), schema.name.as_str()) != (keyspace, name) {
        return Err(Error::spec(format!(
            "it creates {}.{}, not {keyspace}.{name}",
            schema.keyspace, schema.name
        )));
    }
    Ok(schema)
}

#[cfg(test)]
mod tests {
    use bulkload_cassandra_client::ring::Replication;
    use bulkload_sstable::token::token;

    use super::*;

    /// Three datacenters of 24 nodes, with 256 tokens each and three replicas in each datacenter.
    fn large_ring() -> Ring {
        let node = |number: u8| Node {
            host_id: Uuid::from_u128(number.into()),
            address: ([10, 0, 0, number], 7000).into(),
            client_address: [10, 0, 0, number].into(),
            datacenter: (number % 3).to_string(),
            rack: "r".into(),
            tokens: (0..=u8::MAX).map(|vnode| token(&[number, vnode])).collect(),
        };
        let factors = (0..3).map(|datacenter| (datacenter.to_string(), 3));
        Ring::new(
            (0..72).map(node).collect(),
            &Replication::NetworkTopology(factors.collect()),
        )
        .unwrap()
    }

    #[test]
    fn on_a_large_ring_the_ranges_follow_the_data_until_each_is_worth_a_file() {
        let ranges = server_ranges_of(&large_ring());
        assert!(ranges.len() > 16_000);
        for (bytes, count) in [
            (0, 1),
            (1_000_000_000, 1),
            (50 << 30, 50),
            (200 << 30, ranges.len()),
        ] {
            let coarse = coarsen(ranges.clone(), bytes);
            assert_eq!((coarse.len(), &coarse[0]), (count, &ranges[0]));
        }
        assert_eq!(coarsen(ranges[..FEW_RANGES].into(), 0).len(), FEW_RANGES);
    }

    #[test]
    fn a_table_is_named_as_in_cql() {
        assert_eq!(
            split_name("Ads.\"Events\"").unwrap(),
            ("ads".to_owned(), "Events".to_owned())
        );
        for wrong in [
            "events",
            "ads.",
            "ads.a.b",
            "ads.\"x",
            "../ads.events",
            "ads.e' OR 1",
        ] {
            assert!(split_name(wrong).is_err(), "{wrong}");
        }
    }
}
