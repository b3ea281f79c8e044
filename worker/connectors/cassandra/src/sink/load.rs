//! Streams a file set's SSTables to every replica.
//!
//! # Flow
//! Wait until the ring is at rest, send each replica what the journal does not list for it, and go round again until
//! nothing is owed. Each session is framed by a look at the table on its node, and then journaled. On a ring of many
//! small ranges, or one that has changed since the cut, a node owns only sections of a file, and gets those.
//!
//! # Guarantees
//! On success, every node that owns a file's tokens at the end, and is not ignored, has committed their rows to the
//! planned table. If the process dies between a commit and its journal entry, the session is sent again, which
//! writes the same cells.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::atomic::Ordering::Relaxed,
    time::Instant,
};

use bulkload_base::error::{At, Error, Reason, Result};
use bulkload_cassandra_client::{
    ring::{Node, Ring},
    stream,
    stream::{Outgoing, StreamError},
};
use bulkload_connector::sink::{FileSet, Loaded, NodeLoad, Throttle, batch_length, journaled};
use bulkload_sstable::sstable::SsTable;
use bulkload_storage::document;
use chrono::Utc;
use futures::StreamExt;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    CassandraSink, Definition,
    errors::stream_error,
    files::{Paced, Positions, StagedFile, Tokens},
    write::check_not_expired,
};

/// A session cannot be resumed, so this bounds what a failure repeats.
const SESSION_BYTES: u64 = 1 << 30;
/// Each stream holds a few chunks of a staged file in memory.
const NODES_AT_ONCE: usize = 8;

/// A journal entry: a session that a node has committed.
#[derive(Serialize, Deserialize)]
struct Committed {
    host_id: Uuid,
    /// By the file's generation.
    parts: Vec<(u64, Tokens)>,
    load: NodeLoad,
}

struct Loader<'a> {
    sink: &'a CassandraSink,
    definition: Definition,
    files: Vec<StagedFile>,
    file_set: &'a FileSet<'a>,
    throttle: &'a Throttle,
}

/// The rows of a file that lie in these ranges, which are in order.
type Part<'a> = (&'a StagedFile, Vec<Tokens>);
/// By the file's generation, for the files that some node gets only sections of.
type Located = HashMap<u64, Positions>;
/// A replica and what it lacks.
type Unsent<'a> = (&'a Node, Vec<Part<'a>>);

pub async fn load(
    sink: &CassandraSink,
    file_set: &FileSet<'_>,
    throttle: &Throttle,
) -> Result<Loaded> {
    let (definition, files) = (
        file_set.table.definition::<Definition>()?,
        StagedFile::all(file_set.root, file_set.files)?,
    );
    let loader = Loader {
        sink,
        definition,
        files,
        file_set,
        throttle,
    };
    let mut committed = loader.read_journal().await?;
    loop {
        let ring = loader.ring_at_rest().await?;
        let unsent = loader.unsent(&ring, &committed)?;
        if unsent.is_empty() {
            return Ok(loader.report(&ring, &committed));
        }
        for (file, _) in unsent.iter().flat_map(|(_, parts)| parts) {
            check_not_expired(file.sstable(), Utc::now())?;
        }
        let located = loader.locate(&unsent).await?;
        let local = ring.datacenter_of(&sink.settings.contact_points).await;
        // One node's failure must not cut off the others' sessions, which would have to be sent again.
        let sends: Vec<_> = unsent
            .into_iter()
            .map(|(node, parts)| {
                let is_remote = local != Some(&node.datacenter);
                loader.send_all((node, is_remote), parts, &located)
            })
            .collect();
        let outcomes: Vec<_> = futures::stream::iter(sends)
            .buffer_unordered(NODES_AT_ONCE)
            .collect()
            .await;
        for outcome in outcomes {
            committed.extend(outcome?);
        }
    }
}

fn tokens_of(file: &StagedFile) -> Tokens {
    (file.sstable().first_token(), file.sstable().last_token())
}

/// About how many of the file's bytes lie in these ranges of its tokens, which hashing fills evenly.
pub fn share_of(sstable: &SsTable, ranges: &[Tokens]) -> u64 {
    let width = |(first, last): Tokens| u128::from(last.abs_diff(first)) + 1;
    let part: u128 = ranges.iter().copied().map(width).sum();
    let whole = width((sstable.first_token(), sstable.last_token()));
    (u128::from(sstable.bytes()) * part).div_ceil(whole) as u64
}

impl Loader<'_> {
    async fn ring_at_rest(&self) -> Result<Ring> {
        let ring = self
            .sink
            .await_ring_at_rest(&self.definition.schema.keyspace)
            .await;
        // A keyspace that is gone has no ring, and this says so better.
        self.sink.unchanged_table(&self.definition, None).await?;
        ring
    }

    fn unsent<'a>(&'a self, ring: &'a Ring, committed: &[Committed]) -> Result<Vec<Unsent<'a>>> {
        let mut sent: HashMap<(Uuid, u64), Vec<Tokens>> = HashMap::new();
        for session in committed {
            for &(generation, tokens) in &session.parts {
                sent.entry((session.host_id, generation))
                    .or_default()
                    .push(tokens);
            }
        }
        let mut unsent: BTreeMap<Uuid, Unsent<'a>> = BTreeMap::new();
        for file in &self.files {
            for (node, (first, last)) in self.shares(ring, file) {
                self.sink.split_owners(ring.replicas_of(first))?;
                let mut has = sent
                    .get(&(node.host_id, file.details.generation))
                    .into_iter()
                    .flatten();
                if !self.sink.ignores(node) && !has.any(|&(from, to)| from <= first && last <= to) {
                    let (_, parts) = unsent.entry(node.host_id).or_insert((node, Vec::new()));
                    match parts.last_mut().filter(|(own, _)| std::ptr::eq(*own, file)) {
                        Some((_, ranges)) => ranges.push((first, last)),
                        None => parts.push((file, vec![(first, last)])),
                    }
                }
            }
        }
        Ok(unsent.into_values().collect())
    }

    fn shares<'ring>(&self, ring: &'ring Ring, file: &StagedFile) -> Vec<(&'ring Node, Tokens)> {
        let (first, last) = tokens_of(file);
        ring.shares_of(first..=last)
    }

    async fn locate(&self, unsent: &[Unsent<'_>]) -> Result<Located> {
        let mut located = Located::new();
        for file in &self.files {
            let parts = unsent.iter().flat_map(|(_, parts)| parts);
            let own = parts
                .filter(|(own, ranges)| std::ptr::eq(*own, file) && *ranges != [tokens_of(file)]);
            let ranges = own.flat_map(|(_, ranges)| ranges.clone()).collect_vec();
            if !ranges.is_empty() {
                located.insert(
                    file.details.generation,
                    file.locate(ranges.into_iter()).await?,
                );
            }
        }
        Ok(located)
    }

    async fn send_all(
        &self,
        (node, is_remote): (&Node, bool),
        parts: Vec<Part<'_>>,
        located: &Located,
    ) -> Result<Vec<Committed>> {
        let mut committed = Vec::new();
        let mut rest = parts.as_slice();
        while !rest.is_empty() {
            let session = rest.split_off(
                ..batch_length(
                    rest.iter()
                        .map(|(file, ranges)| share_of(file.sstable(), ranges)),
                    SESSION_BYTES,
                ),
            );
            committed.push(
                self.send((node, is_remote), session.unwrap_or_default(), located)
                    .await
                    .at(format_args!("node {node}"))?,
            );
        }
        Ok(committed)
    }

    async fn send(
        &self,
        (node, is_remote): (&Node, bool),
        parts: &[Part<'_>],
        located: &Located,
    ) -> Result<Committed> {
        let mut sections = Vec::new();
        for (file, ranges) in parts {
            if *ranges == [tokens_of(file)] {
                sections.push((*file, None));
            } else if let Some(own) = located[&file.details.generation].sections(ranges) {
                sections.push((*file, Some(own)));
            }
        }
        let pacer = self.sink.cluster().await?.pacer(node);
        let remote = is_remote.then_some(node.datacenter.as_str());
        let turn = self
            .throttle
            .paced_turn(&node.to_string(), pacer, remote)
            .await;
        let files = sections
            .into_iter()
            .map(|(file, sections)| Paced {
                file,
                sections,
                turn: &turn,
            })
            .collect_vec();
        let started = Instant::now();
        let bytes = if files.is_empty() {
            0
        } else {
            self.stream(node, &files).await?
        };
        let rows = files.iter().map(|paced| {
            let (whole, part) = (paced.sstable(), paced.sections.as_ref());
            part.map_or(whole.rows, |part| {
                whole.rows * part.partitions / whole.partitions
            })
        });
        let rows = rows.sum();
        turn.end().await;

        let parts = parts
            .iter()
            .flat_map(|(file, ranges)| {
                ranges
                    .iter()
                    .map(|tokens| (file.details.generation, *tokens))
            })
            .collect_vec();
        // Two attempts at once give a session the same name, so that the report counts it once.
        let name = bulkload_crds::digest(&format!("{parts:?}"));
        let load = NodeLoad {
            node: node.to_string(),
            rows,
            bytes,
            seconds: started.elapsed().as_secs_f64(),
        };
        let entry = self
            .file_set
            .journal
            .child(format_args!("{}-{name}.json", node.host_id));
        self.sink.commits.fetch_add(1, Relaxed);
        document::commit(
            &entry,
            Committed {
                host_id: node.host_id,
                parts,
                load,
            },
        )
        .await
    }

    /// Returns how many bytes the node has committed.
    async fn stream(&self, node: &Node, files: &[Paced<'_>]) -> Result<u64> {
        let table = self
            .sink
            .unchanged_table(&self.definition, Some(node))
            .await?;
        let (sink, nodes) = (self.sink, [node]);
        tokio::try_join!(
            sink.check_room(&nodes),
            sink.check_hazards(&self.definition.schema, &nodes),
            sink.check_dropped_columns(&self.definition, self.file_set.files)
        )?;
        let outgoing: Vec<&dyn Outgoing> = files.iter().map(|file| file as _).collect();
        let storage = self.sink.cluster().await?.routes.storage(node);
        let sent = stream::send(&storage, table.id, table.form, &outgoing).await;

        // A node gives no reason for a refusal, and even commits to a table that is being dropped.
        match (
            sent,
            self.sink
                .unchanged_table(&self.definition, Some(node))
                .await,
        ) {
            (Ok(()), Ok(_)) => Ok(outgoing.iter().map(|&file| table.form.bytes(file)).sum()),
            (Err(_), Ok(now)) if now.form != table.form => Err(Error::new(
                Reason::Unavailable,
                "the table's indexes changed during the load",
            )),
            // A node that is stopping refuses too.
            (Ok(()) | Err(StreamError::Refused), Err(error))
            | (
                _,
                Err(
                    error @ Error {
                        reason: Reason::TableChanged,
                        ..
                    },
                ),
            ) => Err(error),
            (Err(error), _) => Err(stream_error(error)),
        }
    }

    async fn read_journal(&self) -> Result<Vec<Committed>> {
        let mut committed = Vec::new();
        for name in journaled(self.file_set.journal)
            .await?
            .iter()
            .filter(|name| name.ends_with(".json"))
        {
            committed.push(document::read(&self.file_set.journal.child(name)).await?);
        }
        Ok(committed)
    }

    fn report(&self, ring: &Ring, committed: &[Committed]) -> Loaded {
        let owners = self
            .files
            .iter()
            .flat_map(|file| self.shares(ring, file))
            .map(|(node, _)| node);
        let skipped: BTreeSet<_> = owners
            .filter(|node| self.sink.ignores(node))
            .map(Node::to_string)
            .collect();
        let (keyspace, table) = (
            &self.definition.schema.keyspace,
            &self.definition.schema.name,
        );
        let repair =
            format!("needs a repair: run `nodetool repair --full {keyspace} {table}` on it");
        let notes = skipped
            .iter()
            .map(|node| format!("Node {node} was left out and {repair}."))
            .collect();
        Loaded {
            nodes: NodeLoad::totals(committed.iter().map(|session| &session.load)),
            notes,
        }
    }
}
