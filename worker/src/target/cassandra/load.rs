//! Streams a delivery's SSTables to every replica.
//!
//! # Flow
//! Check the ring, send each replica the files that the journal does not list for it, and check the ring again. Each
//! session is framed by a look at the table on its node, and then journaled.
//!
//! # Guarantees
//! On success, every node that owns a file's tokens at the end, and is not ignored, has committed that file to the
//! planned table. If the process dies between a commit and its journal entry, the session is sent again, which
//! writes the same cells.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use bulkload_cassandra::{
    ring::{Node, Ring},
    stream::{self, Outgoing},
};
use chrono::Utc;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{CassandraStore, Definition, files::StagedFile, layout::check_not_expired};
use crate::{
    error::{At, Error, Reason, Result},
    storage::Location,
    target::{Delivery, Loaded, NodeLoad},
};

/// A session cannot be resumed, so this bounds what a failure repeats.
const SESSION_BYTES: u64 = 1 << 30;
/// Each stream holds a few chunks of a staged file in memory.
const NODES_AT_ONCE: usize = 8;
/// A dropped connection should not cost a run, and a node that is down should not hold one for long.
const ATTEMPTS: u32 = 3;
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// A journal entry: a session that a node has committed.
#[derive(Serialize, Deserialize)]
struct Committed {
    host_id: Uuid,
    generations: Vec<u64>,
    load: NodeLoad,
}

struct Loader<'a> {
    store: &'a CassandraStore,
    definition: Definition,
    files: Vec<StagedFile>,
    journal: &'a Location,
}

/// A replica and the files that it lacks.
type Debt<'a> = (&'a Node, Vec<&'a StagedFile>);

pub async fn load(store: &CassandraStore, delivery: &Delivery<'_>) -> Result<Loaded> {
    let (definition, files) = (Definition::of(delivery.table)?, StagedFile::all(delivery)?);
    let loader = Loader { store, definition, files, journal: delivery.journal };
    for _ in 1..ATTEMPTS {
        match loader.attempt().await {
            Err(error) if error.reason == Reason::Unavailable => tracing::warn!("{error}; trying again"),
            outcome => return outcome,
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
    loader.attempt().await
}

impl Loader<'_> {
    async fn attempt(&self) -> Result<Loaded> {
        let mut committed = self.read_journal().await?;
        let ring = self.checked_ring().await?;
        let debts = self.debts(&ring, &committed)?;
        for file in debts.iter().flat_map(|(_, files)| files) {
            check_not_expired(file.sstable(), Utc::now())?;
        }

        // One node's failure must not cut off the others' sessions, which would have to be sent again.
        let payments: Vec<_> = debts.into_iter().map(|(node, files)| self.send_all(node, files)).collect();
        let outcomes: Vec<_> = futures::stream::iter(payments).buffer_unordered(NODES_AT_ONCE).collect().await;
        for outcome in outcomes {
            committed.extend(outcome?);
        }

        let ring = self.checked_ring().await?;
        if let Some((node, _)) = self.debts(&ring, &committed)?.first() {
            return Err(Error::new(Reason::Unavailable, format!("{node} became a replica during the load")));
        }
        self.report(&ring, committed)
    }

    /// Movement is looked for first: a node that has stopped moving by then is in the ring that is read next.
    async fn checked_ring(&self) -> Result<Ring> {
        self.store.unchanged_table(&self.definition, None).await?;
        self.store.check_ring_at_rest().await?;
        self.store.ring(&self.definition).await
    }

    fn debts<'a>(&'a self, ring: &'a Ring, committed: &[Committed]) -> Result<Vec<Debt<'a>>> {
        let sent = committed.iter().flat_map(|session| session.generations.iter().map(|&file| (session.host_id, file)));
        let sent: BTreeSet<(Uuid, u64)> = sent.collect();
        let mut debts: BTreeMap<Uuid, Debt<'a>> = BTreeMap::new();
        for file in &self.files {
            for node in self.store.replicas(ring, file)?.loaded {
                if !sent.contains(&(node.host_id, file.details.generation)) {
                    debts.entry(node.host_id).or_insert((node, Vec::new())).1.push(file);
                }
            }
        }
        Ok(debts.into_values().collect())
    }

    async fn send_all(&self, node: &Node, files: Vec<&StagedFile>) -> Result<Vec<Committed>> {
        let mut committed = Vec::new();
        let mut rest = files.as_slice();
        while !rest.is_empty() {
            let session = rest.split_off(..session_length(rest.iter().map(|file| file.sstable().bytes())));
            committed.push(self.send(node, session.unwrap_or_default()).await.at(format_args!("node {node}"))?);
        }
        Ok(committed)
    }

    async fn send(&self, node: &Node, files: &[&StagedFile]) -> Result<Committed> {
        let table = self.store.unchanged_table(&self.definition, Some(node)).await?;
        let outgoing: Vec<&dyn Outgoing> = files.iter().map(|&file| file as _).collect();
        let started = Instant::now();
        let sent = stream::send(self.store.storage_address(node), table.id, table.form, &outgoing).await;
        let seconds = started.elapsed().as_secs_f64();

        // A node gives no reason for a refusal, and even commits to a table that is being dropped.
        match (sent, self.store.unchanged_table(&self.definition, Some(node)).await) {
            (Ok(()), Ok(_)) => {}
            (Err(_), Ok(now)) if now.form != table.form => {
                return Err(Error::new(Reason::Unavailable, "the table's indexes changed during the load"));
            }
            (Ok(()), Err(error)) | (_, Err(error @ Error { reason: Reason::LoadFailed, .. })) => return Err(error),
            (Err(error), _) => return Err(error.into()),
        }

        let rows = files.iter().map(|file| file.sstable().rows).sum();
        let bytes = files.iter().map(|file| table.form.bytes(file.sstable())).sum();
        let committed = Committed {
            host_id: node.host_id,
            generations: files.iter().map(|file| file.details.generation).collect(),
            load: NodeLoad { node: node.to_string(), rows, bytes, seconds },
        };
        // Two attempts at once give a session the same name, so that the report counts it once.
        let entry = self.journal.child(format_args!("{}-{}.json", node.host_id, committed.generations[0]));
        entry.create(serde_json::to_vec(&committed).map_err(Error::internal)?.into()).await?;
        Ok(committed)
    }

    async fn read_journal(&self) -> Result<Vec<Committed>> {
        let entries: Vec<_> = self.journal.child("").list().try_collect().await?;
        let mut committed = Vec::new();
        for entry in entries.into_iter().filter(|entry| entry.key.ends_with(".json")) {
            let entry = self.journal.at(entry.key);
            let parsed = serde_json::from_slice(&entry.get().await?.unwrap_or_default());
            committed.push(parsed.map_err(|error| Error::new(Reason::CorruptStaging, error).at(entry))?);
        }
        Ok(committed)
    }

    fn report(&self, ring: &Ring, committed: Vec<Committed>) -> Result<Loaded> {
        let mut nodes: BTreeMap<String, NodeLoad> = BTreeMap::new();
        for Committed { load, .. } in committed {
            let total = nodes.entry(load.node.clone()).or_insert(NodeLoad { node: load.node, ..NodeLoad::default() });
            total.rows += load.rows;
            total.bytes += load.bytes;
            total.seconds += load.seconds;
        }
        let mut skipped = BTreeSet::new();
        for file in &self.files {
            skipped.extend(self.store.replicas(ring, file)?.skipped);
        }
        let (keyspace, table) = (&self.definition.schema.keyspace, &self.definition.schema.name);
        let repair = format!("needs a repair: run `nodetool repair --full {keyspace} {table}` on it");
        let notes = skipped.iter().map(|node| format!("Node {node} was left out and {repair}.")).collect();
        Ok(Loaded { nodes: nodes.into_values().collect(), notes })
    }
}

/// How many of the files go into the next session: at least one.
fn session_length(sizes: impl Iterator<Item = u64>) -> usize {
    let totals = sizes.scan(0, |total, size| {
        *total += size;
        Some(*total)
    });
    totals.take_while(|total| *total <= SESSION_BYTES).count().max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_takes_the_files_that_fit_and_at_least_one() {
        assert_eq!(session_length([SESSION_BYTES / 2; 3].into_iter()), 2);
        assert_eq!(session_length([SESSION_BYTES + 1, 1].into_iter()), 1);
    }
}
