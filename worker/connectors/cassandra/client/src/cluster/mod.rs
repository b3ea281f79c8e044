//! A running cluster, over CQL: its nodes, their state and its tables.

mod error;
mod hazards;
mod routes;
pub mod scan;
mod table;
mod vitals;

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use bulkload_sstable::token::PARTITIONER;
use futures::future::try_join_all;
use scylla::{
    client::{
        execution_profile::ExecutionProfile, session::Session, session_builder::SessionBuilder,
    },
    cluster::metadata::Peer,
    deserialize::row::DeserializeRow,
    policies::{
        host_filter::HostFilter,
        load_balancing::{LoadBalancingPolicy, NodeIdentifier, SingleTargetLoadBalancingPolicy},
    },
    statement::{Consistency, Statement, prepared::PreparedStatement},
};
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep, timeout},
};
use uuid::Uuid;

pub use self::{
    error::ClusterError,
    routes::{Detour, Routes},
    table::{Lifetime, LiveTable},
};
use crate::ring::{Node, NodeName, Replication, Ring};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The driver notices a node that takes a connection and then says nothing only by its heartbeat.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(20);
/// Longer than a node's own timeouts, whose errors say more.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Any schema change makes the nodes disagree for a moment.
const AGREEMENT_TIMEOUT: Duration = Duration::from_secs(20);
const AGREEMENT_INTERVAL: Duration = Duration::from_millis(250);

/// Gossip remembers such a node for days.
const GONE: &str = "gone, but still listed";

/// A node, and whether it is joining, leaving or moving.
pub type Movement = (IpAddr, &'static str);

pub struct Credentials {
    pub username: String,
    pub password: String,
}

pub struct Cluster {
    pub(crate) session: Session,
    pub routes: Routes,
    /// Whether `MAXWRITETIME` exists, which times an unfrozen collection.
    pub(crate) times_collections: bool,
    role: Option<String>,
    probe: OnceCell<PreparedStatement>,
}

struct Avoid(Vec<NodeName>);

impl HostFilter for Avoid {
    fn accept(&self, peer: &Peer) -> bool {
        let names = [
            NodeName::Address(peer.address.ip()),
            NodeName::HostId(peer.host_id),
        ];
        !names.iter().any(|name| self.0.contains(name))
    }
}

impl Cluster {
    /// Connects to every node but those to `avoid`, and refuses a cluster that cannot be loaded.
    pub async fn connect(
        contact_points: &[String],
        credentials: Option<Credentials>,
        routes: Routes,
        avoid: &[NodeName],
    ) -> Result<Self, ClusterError> {
        let profile = ExecutionProfile::builder()
            .consistency(Consistency::One)
            .request_timeout(Some(REQUEST_TIMEOUT));
        let mut builder = SessionBuilder::new()
            .known_nodes(contact_points)
            .connection_timeout(CONNECT_TIMEOUT)
            .keepalive_interval(HEARTBEAT_INTERVAL)
            .keepalive_timeout(HEARTBEAT_TIMEOUT)
            .fetch_schema_metadata(false)
            .auto_await_schema_agreement(false)
            .tls_context(routes.cql_tls.clone())
            .address_translator(Arc::new(routes.clone()))
            .host_filter(Arc::new(Avoid(avoid.to_vec())))
            .default_execution_profile_handle(profile.build().into_handle());
        let role = credentials.as_ref().map(|login| login.username.clone());
        if let Some(Credentials { username, password }) = credentials {
            builder = builder.user(username, password);
        }
        // The driver tries one contact point after another, and then all the nodes at once.
        let patience = REQUEST_TIMEOUT
            + (HEARTBEAT_INTERVAL + HEARTBEAT_TIMEOUT) * (contact_points.len() as u32 + 1);
        let session = timeout(patience, builder.build()).await;
        let session =
            session.map_err(|_| ClusterError::NoContact("the connection timed out".into()))??;

        let mut cluster = Self {
            session,
            routes,
            times_collections: true,
            role,
            probe: OnceCell::new(),
        };
        let local = "SELECT partitioner, release_version FROM system.local";
        let (partitioner, version): (String, String) = cluster.row(None, local).await?;
        if partitioner != PARTITIONER {
            return Err(ClusterError::Partitioner(partitioner));
        }
        let peers: Vec<(Option<String>,)> = cluster
            .rows(None, "SELECT release_version FROM system.peers")
            .await?;
        for version in peers
            .into_iter()
            .filter_map(|(version,)| version)
            .chain([version])
        {
            if !version.starts_with("4.1.") && !version.starts_with("5.0") {
                return Err(ClusterError::Version(version));
            }
            cluster.times_collections &= version.starts_with('5');
        }
        Ok(cluster)
    }

    /// The keyspace's placement as it is now.
    pub async fn ring(&self, keyspace: &str) -> Result<Ring, ClusterError> {
        self.ring_seen_by(None, keyspace).await
    }

    /// The placement, or else the nodes whose ranges are changing, each with what it is doing.
    ///
    /// One node is asked both, and about movement first: whatever has come to rest by then is in the ring that it gives.
    pub async fn ring_at_rest(
        &self,
        keyspace: &str,
    ) -> Result<Result<Ring, Vec<Movement>>, ClusterError> {
        let (witness,) = self.row(None, "SELECT host_id FROM system.local").await?;
        let mut moving = self.moving_nodes(witness).await?;
        if moving.iter().any(|(_, state)| *state != GONE) {
            moving.retain(|(_, state)| *state != GONE);
            return Ok(Err(moving));
        }
        // A node that has left still answers for a while, and then counts itself as a member.
        let ring = self.ring_seen_by(witness, keyspace).await?;
        moving.retain(|(gone, _)| ring.nodes().iter().any(|node| node.address.ip() == *gone));
        Ok(if moving.is_empty() {
            Ok(ring)
        } else {
            Err(moving)
        })
    }

    async fn ring_seen_by(
        &self,
        witness: Option<Uuid>,
        keyspace: &str,
    ) -> Result<Ring, ClusterError> {
        let query = format!(
            "SELECT replication FROM system_schema.keyspaces WHERE keyspace_name = {}",
            text(keyspace)
        );
        let Some((replication,)) = self.rows(None, &query).await?.pop() else {
            return Err(ClusterError::UnknownKeyspace(keyspace.to_owned()));
        };
        Ok(Ring::new(
            self.nodes(witness).await?,
            &Replication::from_options(replication)?,
        )?)
    }

    async fn nodes(&self, witness: Option<Uuid>) -> Result<Vec<Node>, ClusterError> {
        type Member = (
            Option<Uuid>,
            IpAddr,
            i32,
            Option<IpAddr>,
            Option<String>,
            Option<String>,
            Option<Vec<String>>,
        );
        let place = "data_center, rack, tokens";
        let local = format!(
            "SELECT host_id, broadcast_address, broadcast_port, rpc_address, {place} FROM system.local"
        );
        let local: Member = self.row(witness, &local).await?;
        // Only one node's own row and its peers together list every node once.
        let peers = format!(
            "SELECT host_id, peer, peer_port, native_address, {place} FROM system.peers_v2"
        );
        let peers: Vec<Member> = self.rows(local.0, &peers).await?;

        let mut nodes = Vec::new();
        for (host_id, ip, port, client_address, datacenter, rack, tokens) in
            peers.into_iter().chain([local])
        {
            // A node without tokens is joining, or is what remains of one that left.
            let Some(tokens) = tokens.filter(|tokens| !tokens.is_empty()) else {
                continue;
            };
            let incomplete =
                || ClusterError::Reply(format!("the peers table's row for {ip} is incomplete"));
            nodes.push(Node {
                host_id: host_id.ok_or_else(incomplete)?,
                address: SocketAddr::new(ip, port.try_into().map_err(ClusterError::reply)?),
                client_address: client_address.unwrap_or(ip),
                datacenter: datacenter.ok_or_else(incomplete)?,
                rack: rack.ok_or_else(incomplete)?,
                tokens: tokens
                    .iter()
                    .map(|token| token.parse().map_err(ClusterError::reply))
                    .collect::<Result<_, _>>()?,
            });
        }
        nodes.sort_by_key(|node| node.address);
        Ok(nodes)
    }

    /// As the node with this host id, or any node, sees them. The peers tables show none of this.
    async fn moving_nodes(&self, witness: Option<Uuid>) -> Result<Vec<Movement>, ClusterError> {
        let states: Vec<(IpAddr, Option<String>)> = self
            .rows(
                witness,
                "SELECT address, status_with_port FROM system_views.gossip_info",
            )
            .await?;
        let movement =
            |(address, status): (IpAddr, Option<String>)| match status?.split(',').next()? {
                "BOOT" | "BOOT_REPLACE" => Some((address, "joining")),
                "LEAVING" | "removing" => Some((address, "leaving")),
                "LEFT" | "removed" => Some((address, GONE)),
                "MOVING" => Some((address, "moving")),
                _ => None,
            };
        Ok(states.into_iter().filter_map(movement).collect())
    }

    /// Also shows that the node answers over CQL.
    pub async fn schema_version(&self, node: &Node) -> Result<Uuid, ClusterError> {
        let (version,) = self
            .row(
                Some(node.host_id),
                "SELECT schema_version FROM system.local",
            )
            .await?;
        Ok(version)
    }

    pub async fn await_schema_agreement(&self, nodes: &[&Node]) -> Result<(), ClusterError> {
        let deadline = Instant::now() + AGREEMENT_TIMEOUT;
        loop {
            let versions = try_join_all(nodes.iter().map(|node| self.schema_version(node))).await?;
            let mut camps: BTreeMap<Uuid, Vec<String>> = BTreeMap::new();
            for (node, version) in nodes.iter().zip(versions) {
                camps.entry(version).or_default().push(node.to_string());
            }
            if camps.len() <= 1 {
                return Ok(());
            }
            if Instant::now() >= deadline {
                let camps = camps
                    .iter()
                    .map(|(version, nodes)| format!("version {version} on {}", nodes.join(", ")));
                return Err(ClusterError::SchemaDisagreement(
                    camps.collect::<Vec<_>>().join("; "),
                ));
            }
            sleep(AGREEMENT_INTERVAL).await;
        }
    }

    /// Asks the node with this host id, or any node.
    pub(crate) async fn rows<R>(
        &self,
        node: Option<Uuid>,
        query: &str,
    ) -> Result<Vec<R>, ClusterError>
    where
        R: for<'frame, 'metadata> DeserializeRow<'frame, 'metadata>,
    {
        let mut statement = Statement::new(query);
        statement.set_load_balancing_policy(node.map(only));
        let result = self.session.query_unpaged(statement, ()).await?;
        // As from a LIST that finds nothing.
        if !result.is_rows() {
            return Ok(Vec::new());
        }
        let result = result.into_rows_result().map_err(ClusterError::reply)?;
        result
            .rows()
            .map_err(ClusterError::reply)?
            .map(|row| row.map_err(ClusterError::reply))
            .collect()
    }

    async fn row<R>(&self, node: Option<Uuid>, query: &str) -> Result<R, ClusterError>
    where
        R: for<'frame, 'metadata> DeserializeRow<'frame, 'metadata>,
    {
        self.rows(node, query)
            .await?
            .pop()
            .ok_or_else(|| ClusterError::Reply(format!("`{query}` gave no row")))
    }
}

/// Makes this node the coordinator.
pub(crate) fn only(host_id: Uuid) -> Arc<dyn LoadBalancingPolicy> {
    SingleTargetLoadBalancingPolicy::new(NodeIdentifier::HostId(host_id), None)
}

/// The clause that picks a table's rows in a system table.
fn of_table(keyspace: &str, name: &str) -> String {
    let (keyspace, name) = (text(keyspace), text(name));
    format!("WHERE keyspace_name = {keyspace} AND table_name = {name}")
}

/// A string as CQL text, which stays a string whatever it holds. Binding it would cost a PREPARE.
fn text(value: &str) -> String {
    format!("'{}'", value.replace('\'', "''"))
}
