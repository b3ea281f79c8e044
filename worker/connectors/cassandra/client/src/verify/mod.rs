//! Reads loaded rows back and proves that they are there.
//!
//! Every read is at ONE, because a higher level would repair the row and hide a replica that lacks it. Each replica
//! coordinates in turn, but its snitch picks the replica that serves, so only a trace can say whom a read vouches
//! for. Tracing costs the node more than the read, so it is kept for that question and for cells that look wrong.
//!
//! CQL shows no tombstones. A cell that is gone counts as superseded only if the traces point to one.

mod compare;
mod ranges;
mod reads;
mod trace;

use std::{
    collections::BTreeSet, net::IpAddr, slice, sync::atomic::Ordering::Relaxed, time::SystemTime,
};

use bulkload_sstable::{
    expected::{ExpectedPartition, ExpectedRow},
    schema::TableSchema,
};
use bulkload_values::private;

pub use self::compare::Counts;
use self::{
    compare::{Comparer, Comparison, shown},
    reads::{MAX_RUN, Read, Reads, StoredRow},
};
use crate::{
    cluster::{Cluster, ClusterError},
    ring::Node,
};

/// A coordinator asks a second replica when the first is slow, which a traced read often is.
const TRACED_TRIES: u32 = 3;
/// A flush or a compaction between two traced reads can spoil their evidence.
const INQUIRIES: usize = 2;

#[derive(Debug, thiserror::Error)]
pub enum VerifyError {
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error("{}: {fault}, by {read} on {node}", private(.key))]
    Wrong {
        key: String,
        fault: String,
        read: &'static str,
        node: IpAddr,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effort {
    /// Each row is read once from each coordinator, in the cheapest way.
    Once,
    /// The same for a later run of a wide partition, whose tombstone and static cells came with the first.
    RowsOnce,
    /// By a point read, a slice and a reversed slice.
    EveryWay,
    /// The same, and traced, to learn which replicas serve.
    Traced,
}

#[derive(Clone, Debug, Default)]
pub struct Checked {
    /// Each cell counts once, however often it was read.
    pub counts: Counts,
    /// The replicas that are known to have served a read.
    pub served_by: BTreeSet<IpAddr>,
}

impl Checked {
    pub fn add(&mut self, other: Self) {
        self.counts += other.counts;
        self.served_by.extend(other.served_by);
    }
}

/// The nodes that own a partition.
pub struct Replicas<'a> {
    pub loaded: Vec<&'a Node>,
    /// Those that were left out of the load. What they serve proves nothing.
    pub skipped: Vec<IpAddr>,
}

pub struct Verifier<'a> {
    cluster: &'a Cluster,
    schema: &'a TableSchema,
    reads: Reads<'a>,
}

/// One way of reading one partition.
#[derive(Clone, Copy)]
struct Question<'a> {
    read: Read,
    partition: &'a ExpectedPartition,
    coordinator: &'a Node,
    replicas: &'a Replicas<'a>,
}

impl<'a> Verifier<'a> {
    pub async fn new(cluster: &'a Cluster, schema: &'a TableSchema) -> Result<Self, ClusterError> {
        Ok(Self {
            cluster,
            schema,
            reads: Reads::prepare(cluster, schema).await?,
        })
    }

    /// The bytes that the nodes have answered with since the last call.
    pub fn take_received(&self) -> usize {
        self.reads.received.swap(0, Relaxed)
    }

    /// Shows that the role may read the table, without the need for a row.
    pub async fn rehearse(&self, coordinator: &Node) -> Result<(), ClusterError> {
        let nothing = ExpectedPartition {
            token: 0,
            key: vec![],
            deleted_at: None,
            statics: vec![],
            rows: vec![],
        };
        match self
            .reads
            .run(Read::Scan, &nothing, &[], coordinator, false)
            .await
        {
            // The token may belong to a node that is down and ignored.
            Ok(_) | Err(ClusterError::Request(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Whether the table has a cell of this write time in the partition's first expected row, or else at its head.
    pub async fn has_cell_of(
        &self,
        write_time: i64,
        partition: &ExpectedPartition,
        coordinator: &Node,
    ) -> Result<bool, ClusterError> {
        let (read, rows) = partition
            .rows
            .get(..1)
            .map_or((Read::Head, &[][..]), |row| (Read::Point, row));
        let reply = self
            .reads
            .run(read, partition, rows, coordinator, false)
            .await?;
        Ok(reply
            .rows
            .iter()
            .flat_map(|row| &row.cells)
            .any(|cell| cell.write_time == Some(write_time)))
    }

    pub async fn check(
        &self,
        partition: &ExpectedPartition,
        replicas: &Replicas<'_>,
        effort: Effort,
    ) -> Result<Checked, VerifyError> {
        let ways: &[Read] = match (self.schema.clustering.is_empty(), effort) {
            (true, _) => &[Read::Point],
            (false, Effort::Once | Effort::RowsOnce) => &[Read::Slice],
            (false, _) => &[Read::Slice, Read::Reversed, Read::Point],
        };
        let mut parts: Vec<(&[Read], &[ExpectedRow])> =
            runs(&partition.rows).map(|run| (ways, run)).collect();
        if effort != Effort::RowsOnce && has_head(partition) {
            parts.push((&[Read::Head], &[]));
        }

        let mut checked = Checked::default();
        let is_alone = replicas.loaded.len() + replicas.skipped.len() == 1;
        for (index, (ways, rows)) in parts.into_iter().enumerate() {
            let mut counts = None;
            for &coordinator in &replicas.loaded {
                for (way, &read) in ways.iter().enumerate() {
                    let question = Question {
                        read,
                        partition,
                        coordinator,
                        replicas,
                    };
                    let traced = effort == Effort::Traced && !is_alone && index == 0 && way == 0;
                    let asked = if read == Read::Point {
                        &rows[..1]
                    } else {
                        rows
                    };
                    let found = self
                        .ask(question, asked, traced, &mut checked.served_by)
                        .await?;
                    // Reads differ only in the cells that a skipped replica served.
                    let cells =
                        |counts: &Counts| counts.matched + counts.superseded + counts.expired;
                    counts = [Some(found), counts]
                        .into_iter()
                        .flatten()
                        .max_by_key(cells);
                }
                checked
                    .served_by
                    .extend(is_alone.then_some(coordinator.address.ip()));
            }
            checked.counts += counts.unwrap_or_default();
        }
        Ok(checked)
    }

    /// Reads a run of rows, or without any the partition's head, and inquires into each that does not look right.
    async fn ask(
        &self,
        question: Question<'_>,
        rows: &[ExpectedRow],
        traced: bool,
        served_by: &mut BTreeSet<IpAddr>,
    ) -> Result<Counts, VerifyError> {
        let Question {
            read,
            partition,
            coordinator,
            ..
        } = question;
        let mut tries = 0;
        let reply = loop {
            let reading = self.reads.run(read, partition, rows, coordinator, traced);
            let reply = reading.await?;
            if !traced {
                break reply;
            }
            let servers = trace::fetch(self.cluster, reply.trace).await?;
            // Where two replicas served, it is not known whose answer this is.
            let is_sure =
                |node: &IpAddr| servers.len() == 1 && !question.replicas.skipped.contains(node);
            served_by.extend(servers.keys().copied().filter(is_sure));
            tries += 1;
            if servers.len() < 2 || tries == TRACED_TRIES {
                break reply;
            }
        };

        let mut counts = Counts::default();
        for row in rows.iter().map(Some).chain(rows.is_empty().then_some(None)) {
            // A row that was cut off would pass for deleted.
            let cut_off = row.filter(|row| reply.is_cut && !reply.rows.iter().any(|it| it.is(row)));
            let alone = match cut_off.map(slice::from_ref) {
                Some(row) => Some(
                    self.reads
                        .run(read, partition, row, coordinator, false)
                        .await?,
                ),
                None => None,
            };
            counts += match self.find_right(partition, row, &alone.as_ref().unwrap_or(&reply).rows)
            {
                Some(right) => right,
                None => self.inquire_patiently(question, row).await?,
            };
        }
        Ok(counts)
    }

    async fn inquire_patiently(
        &self,
        question: Question<'_>,
        row: Option<&ExpectedRow>,
    ) -> Result<Counts, VerifyError> {
        for _ in 1..INQUIRIES {
            if let Ok(counts) = self.inquire(question, row).await {
                return Ok(counts);
            }
        }
        self.inquire(question, row).await
    }

    /// Reads one row, or the head, with a trace, and decides.
    async fn inquire(
        &self,
        question: Question<'_>,
        row: Option<&ExpectedRow>,
    ) -> Result<Counts, VerifyError> {
        let Question {
            read,
            partition,
            coordinator,
            replicas,
        } = question;
        let reply = self
            .reads
            .run(
                read,
                partition,
                row.map_or(&[], slice::from_ref),
                coordinator,
                true,
            )
            .await?;
        let servers = trace::fetch(self.cluster, reply.trace).await?;
        if servers.keys().any(|node| replicas.skipped.contains(node)) {
            return Ok(Counts::default());
        }
        let Some(&node) = servers.keys().next() else {
            return Err(
                ClusterError::Request("a read's trace never reached system_traces".into()).into(),
            );
        };
        let wrong = |fault| VerifyError::Wrong {
            key: self.key(partition, row),
            fault,
            read: read.name(),
            node,
        };

        // Equal keys may differ in their bytes, as the decimals 1.0 and 1.00 do, so any row that comes back is ours.
        let Comparison {
            mut counts,
            absent,
            mut faults,
        } = self.compare(partition, row, reply.rows.first());
        if !faults.is_empty() {
            return Err(wrong(faults.swap_remove(0)));
        }
        if let Some(latest) = absent.iter().max_by_key(|absent| absent.write_time) {
            let met_tombstones = servers.values().all(|served| served.tombstones > 0);
            if !met_tombstones
                && !self
                    .is_partition_deleted(question, latest.write_time)
                    .await?
            {
                return Err(wrong(format!("{} is missing", latest.what)));
            }
            counts.superseded += absent.len() as u64;
            if !met_tombstones {
                counts.presumed_deleted += absent.len() as u64;
            }
        }
        Ok(counts)
    }

    /// A trace does not count a partition's tombstone. It shows in this: nothing as old as our write is left, and yet
    /// some SSTable that spans the token was not found to lack the partition, because it has it or was never asked.
    async fn is_partition_deleted(
        &self,
        question: Question<'_>,
        write_time: i64,
    ) -> Result<bool, ClusterError> {
        let Question {
            partition,
            coordinator,
            ..
        } = question;
        let head = self
            .reads
            .run(Read::Head, partition, &[], coordinator, true)
            .await?;
        let earliest = |row: &StoredRow| row.cells.iter().filter_map(|cell| cell.write_time).min();
        if head
            .rows
            .iter()
            .any(|row| earliest(row).is_none_or(|time| time <= write_time))
        {
            return Ok(false);
        }
        let scan = self
            .reads
            .run(Read::Scan, partition, &[], coordinator, true)
            .await?;
        let (head, scan) = tokio::try_join!(
            trace::fetch(self.cluster, head.trace),
            trace::fetch(self.cluster, scan.trace)
        )?;
        Ok(head.iter().any(|(node, head)| {
            scan.get(node)
                .is_some_and(|scan| scan.sstables_spanning > head.sstables_without)
        }))
    }

    /// The counts of a row, or without one of the head, if it is among `stored` as it should be.
    fn find_right(
        &self,
        partition: &ExpectedPartition,
        row: Option<&ExpectedRow>,
        stored: &[StoredRow],
    ) -> Option<Counts> {
        let stored = stored.iter().find(|it| row.is_none_or(|row| it.is(row)));
        let found = self.compare(partition, row, stored);
        (found.absent.is_empty() && found.faults.is_empty()).then_some(found.counts)
    }

    fn compare(
        &self,
        partition: &ExpectedPartition,
        row: Option<&ExpectedRow>,
        stored: Option<&StoredRow>,
    ) -> Comparison {
        let now = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_secs() as i64;
        let comparer = Comparer {
            schema: self.schema,
            partition,
            now,
        };
        match row {
            Some(row) => comparer.row(row, stored),
            None => comparer.head(stored),
        }
    }

    fn key(&self, partition: &ExpectedPartition, row: Option<&ExpectedRow>) -> String {
        let values = partition
            .key
            .iter()
            .chain(row.into_iter().flat_map(|row| &row.clustering));
        let parts = self.schema.columns().zip(values);
        parts
            .map(|(column, value)| format!("{} = {}", column.name, shown(column, &value.0)))
            .collect::<Vec<_>>()
            .join(", ")
    }
}

/// Whether it has a tombstone or static cells, which are read apart from its rows.
fn has_head(partition: &ExpectedPartition) -> bool {
    partition.deleted_at.is_some() || !partition.statics.is_empty()
}

/// The rows in runs that one slice can read.
fn runs(rows: &[ExpectedRow]) -> impl Iterator<Item = &[ExpectedRow]> {
    let prefix_length = rows
        .first()
        .map_or(0, |row| row.clustering.len().saturating_sub(1));
    let share_prefix = move |a: &ExpectedRow, b: &ExpectedRow| {
        a.clustering.get(..prefix_length) == b.clustering.get(..prefix_length)
    };
    rows.chunk_by(share_prefix)
        .flat_map(|run| run.chunks(MAX_RUN))
}
