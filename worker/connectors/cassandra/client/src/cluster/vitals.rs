//! What a node says of its own work and its disk.

use std::net::IpAddr;

use uuid::Uuid;

use super::{Cluster, ClusterError, only};

impl Cluster {
    /// How many reads, by key or by range, the node has served from users' tables.
    pub async fn reads_served(&self, node: Uuid) -> Result<u64, ClusterError> {
        let counts = async |view| {
            let query = format!(r#"SELECT keyspace_name, "count" FROM system_views.{view}"#);
            self.rows::<(String, i64)>(Some(node), &query).await
        };
        let (by_key, by_range) =
            tokio::try_join!(counts("local_read_latency"), counts("local_scan_latency"))?;
        let tables = [by_key, by_range].concat();
        let is_own = |keyspace: &str| keyspace == "system" || keyspace.starts_with("system_");
        let of_users = tables.iter().filter(|(keyspace, _)| !is_own(keyspace));
        Ok(of_users.fold(0, |sum, (_, reads)| sum.wrapping_add_signed(*reads)))
    }

    /// Whether compactions are waiting for a thread. CQL shows no more of the backlog.
    pub async fn has_queued_compactions(&self, node: Uuid) -> Result<bool, ClusterError> {
        let query =
            "SELECT pending_tasks FROM system_views.thread_pools WHERE name = 'CompactionExecutor'";
        let (pending,): (i32,) = self.row(Some(node), query).await?;
        Ok(pending > 0)
    }

    /// One read that any role may make and that finds nothing, to be timed.
    pub async fn ping(&self, node: Uuid) -> Result<(), ClusterError> {
        let prepare = || {
            self.session
                .prepare("SELECT key FROM system.local WHERE key = 'ping'")
        };
        let mut statement = self.probe.get_or_try_init(prepare).await?.clone();
        statement.set_load_balancing_policy(Some(only(node)));
        self.session.execute_unpaged(&statement, ()).await?;
        Ok(())
    }

    /// The nodes that are past `data_disk_usage_percentage_fail_threshold`, as far as gossip knows.
    pub async fn full_nodes(&self) -> Result<Vec<IpAddr>, ClusterError> {
        let query = "SELECT address, disk_usage FROM system_views.gossip_info";
        let nodes: Vec<(IpAddr, Option<String>)> = self.rows(None, query).await?;
        let full = nodes
            .into_iter()
            .filter(|(_, usage)| usage.as_deref() == Some("FULL"));
        Ok(full.map(|(address, _)| address).collect())
    }
}
