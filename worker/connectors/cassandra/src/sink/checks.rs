//! What must hold for a load to be right: checked in plan, and again before and after streaming.

use std::time::Duration;

use bulkload_base::error::{Error, Reason, Result};
use bulkload_cassandra_client::{
    cluster::{ClusterError, LiveTable},
    ring::{Node, Ring},
    stream,
    verify::Verifier,
};
use bulkload_sstable::schema::TableSchema;
use futures::future::{join_all, try_join_all};
use itertools::Itertools;

use super::{CassandraSink, Definition};
use crate::connect::{explain, masked};

/// A message has to fit a pod's termination message.
const NODES_NAMED: usize = 20;
const RING_POLL: Duration = Duration::from_secs(1);

impl CassandraSink {
    pub(super) async fn describe_live(
        &self,
        keyspace: &str,
        name: &str,
        will_load: bool,
    ) -> Result<Definition> {
        let cluster = self.cluster().await?;
        let ring = uncontested(cluster.ring(keyspace).await?)?;
        let replicas = match will_load {
            true => self.checked_replicas(&ring).await?,
            false => Vec::new(),
        };
        let witness = replicas.first().copied();
        let LiveTable { id, schema, .. } = cluster.table(keyspace, name, witness).await?;
        if let Some(witness) = witness {
            Verifier::new(cluster, &schema)
                .await?
                .rehearse(witness)
                .await?;
            self.check_hazards(&schema, &replicas).await?;
        }
        Ok(Definition::new(Some(id), schema))
    }

    /// Those that are not ignored, once they are found ready for a load.
    pub(super) async fn checked_replicas<'ring>(
        &self,
        ring: &'ring Ring,
    ) -> Result<Vec<&'ring Node>> {
        let cluster = self.cluster().await?;
        self.check_ignored_nodes(ring)?;
        let mut replicas = ring.replicas();
        replicas.retain(|node| !self.ignores(node));
        self.check_reachable(&replicas).await?;
        cluster.await_schema_agreement(&replicas).await?;
        // This also shows that the role may read the gossip.
        self.check_room(&replicas).await?;
        Ok(replicas)
    }

    pub(super) async fn check_hazards(
        &self,
        schema: &TableSchema,
        replicas: &[&Node],
    ) -> Result<()> {
        let cluster = self.cluster().await?;
        let (masks, has_cdc, views) = tokio::try_join!(
            cluster.masked_columns(schema),
            cluster.has_cdc(schema),
            cluster.views(schema)
        )?;
        if let Some(column) = masks.first() {
            return Err(masked(
                schema,
                column,
                "what was loaded could not be read back",
            ));
        }
        if has_cdc && !self.load.allow_cdc {
            return Err(Error::spec(
                "the table has CDC, so every row goes through the commit log, and a full `cdc_total_space` blocks \
                 writes to all such tables. If your consumer keeps up, set `load.allowCdc`",
            ));
        }
        let Some(view) = views.first() else {
            return Ok(());
        };
        if !self.load.allow_views {
            return Err(Error::spec(format!(
                "the table has the materialized view {view}, so a node confirms a load before the rows are on disk, and \
                 loses them if it crashes then. Set `load.allowViews`, and run `nodetool flush` on each node afterwards"
            )));
        }
        let settings =
            try_join_all(replicas.iter().map(|node| cluster.streams_past_views(node))).await?;
        match replicas.iter().zip(settings).find(|(_, is_off)| *is_off) {
            Some((node, _)) => Err(Error::spec(format!(
                "{node} has `materialized_views_on_repair_enabled: false`, so the view {view} would not get the rows"
            ))),
            None => Ok(()),
        }
    }

    /// A node takes streams past its disk's guardrail, and stops serving when the disk is full.
    pub(super) async fn check_room(&self, nodes: &[&Node]) -> Result<()> {
        let full = self.cluster().await?.full_nodes().await?;
        match nodes.iter().find(|node| full.contains(&node.address.ip())) {
            Some(node) => Err(Error::new(
                Reason::LoadFailed,
                format!(
                    "the disk of {node} is past `data_disk_usage_percentage_fail_threshold`; make room, and retry"
                ),
            )),
            None => Ok(()),
        }
    }

    fn check_ignored_nodes(&self, ring: &Ring) -> Result<()> {
        if let Some(stranger) = self
            .ignored
            .iter()
            .find(|name| !ring.nodes().iter().any(|node| name.names(node)))
        {
            let nodes = ring.nodes().iter().take(NODES_NAMED).join(", ");
            return Err(
                Error::spec(format!("{stranger} is not a node; the cluster has {nodes}"))
                    .at("load.ignoreNodes"),
            );
        }
        ring.spans()
            .try_for_each(|(_, owners)| self.split_owners(owners).map(drop))
    }

    async fn check_reachable(&self, replicas: &[&Node]) -> Result<()> {
        let cluster = self.cluster().await?;
        let fault = async |node: &Node| {
            let storage = cluster.routes.storage(node);
            match tokio::join!(stream::probe(&storage), cluster.schema_version(node)) {
                (Err(error), _) => Some((
                    format!("storage port: {}", explain(&error)),
                    storage.address.to_string(),
                )),
                (_, Err(error)) => Some((
                    format!("CQL port: {error}"),
                    node.client_address.to_string(),
                )),
                _ => None,
            }
        };
        let faults = join_all(replicas.iter().map(|node| fault(node)))
            .await
            .into_iter()
            .flatten()
            .collect_vec();
        if faults.is_empty() {
            return Ok(());
        }
        let by_cause = faults
            .iter()
            .take(NODES_NAMED)
            .cloned()
            .into_group_map()
            .into_iter()
            .sorted();
        let message = format!(
            "{} of {} replicas cannot be reached: {}. Every replica must get its data, unless `load.ignoreNodes` names it",
            faults.len(),
            replicas.len(),
            by_cause
                .map(|(cause, nodes)| format!("{} ({cause})", nodes.join(", ")))
                .join("; ")
        );
        Err(Error::new(Reason::Unreachable, message))
    }

    /// A node that gains ranges copies them once, at the start, so it would miss what is streamed to the old owners.
    pub(super) async fn await_ring_at_rest(&self, keyspace: &str) -> Result<Ring> {
        let mut reported = Vec::new();
        loop {
            let moving = match self.cluster().await?.ring_at_rest(keyspace).await? {
                Ok(ring) => return uncontested(ring),
                Err(moving) => moving,
            };
            if moving != reported {
                let nodes = moving
                    .iter()
                    .take(NODES_NAMED)
                    .map(|(node, state)| format!("{node} is {state}"))
                    .join(", ");
                tracing::warn!("waiting until the ring is at rest: {nodes}");
                reported = moving;
            }
            tokio::time::sleep(RING_POLL).await;
        }
    }

    /// The table as `node` knows it now, provided that the files still fit it.
    pub(super) async fn unchanged_table(
        &self,
        planned: &Definition,
        node: Option<&Node>,
    ) -> Result<LiveTable> {
        let change = match self
            .cluster()
            .await?
            .table(&planned.schema.keyspace, &planned.schema.name, node)
            .await
        {
            Ok(live) => match (
                planned.id == Some(live.id),
                alteration(&planned.schema, &live.schema),
            ) {
                (true, None) => return Ok(live),
                (true, Some(alteration)) => format!("altered ({alteration})"),
                (false, None) => "dropped and made again".to_owned(),
                (false, Some(alteration)) => format!("dropped and made again ({alteration})"),
            },
            Err(ClusterError::UnknownKeyspace(_) | ClusterError::UnknownTable { .. }) => {
                "dropped".to_owned()
            }
            Err(error) => return Err(error.into()),
        };
        Err(Error::new(
            Reason::TableChanged,
            format!("the table was {change} after the run began"),
        ))
    }
}

/// A replacement shows like this for a moment, and for good on a node that missed it.
pub fn uncontested(ring: Ring) -> Result<Ring> {
    let Some([one, other]) = ring.rivals() else {
        return Ok(ring);
    };
    let cause = format!(
        "a node's `system.peers_v2` gives {one} and {other} the same token, so the replicas are not known. If one has \
         replaced the other, remove the old one's row there"
    );
    Err(Error::new(Reason::Unavailable, cause))
}

/// A change that makes files for `planned` wrong for `live`. A new column or another codec does not.
fn alteration(planned: &TableSchema, live: &TableSchema) -> Option<String> {
    let changed_column = planned
        .columns()
        .find_map(|column| match live.column(&column.name) {
            None => Some(format!("column {} is gone", column.name)),
            Some(now) => {
                (now != column).then(|| format!("column {} has another type or role", column.name))
            }
        });
    let has_other_ttl = planned.options.default_time_to_live != live.options.default_time_to_live;
    changed_column.or_else(|| has_other_ttl.then(|| "it has another default TTL".to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_changes_that_make_the_files_wrong_are_alterations() {
        let table = |rest| {
            TableSchema::from_ddl(&format!("CREATE TABLE ks.t (k int PRIMARY KEY{rest}"), "ks")
                .unwrap()
        };
        for (live, want) in [
            (
                ", v text, added int) WITH bloom_filter_fp_chance = 0.5",
                None,
            ),
            (")", Some("column v is gone")),
            (", v blob)", Some("column v has another type or role")),
            (
                ", v text) WITH default_time_to_live = 5",
                Some("it has another default TTL"),
            ),
        ] {
            assert_eq!(
                alteration(&table(", v text)"), &table(live)).as_deref(),
                want
            );
        }
    }
}
