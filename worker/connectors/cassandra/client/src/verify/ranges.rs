//! Proves many small partitions with one read of their token range.

use bulkload_sstable::expected::ExpectedPartition;

use super::{
    Counts, Replicas, Verifier, has_head,
    reads::{Reply, StoredRow},
};
use crate::cluster::ClusterError;

impl Verifier<'_> {
    /// Takes whole partitions in order, which share their replicas. Gives the counts of each that every coordinator
    /// shows as it should. The others need [`Self::check`]: they look wrong, or too many other rows lie among them.
    pub async fn check_range(
        &self,
        partitions: &[ExpectedPartition],
        replicas: &Replicas<'_>,
    ) -> Result<Vec<Option<Counts>>, ClusterError> {
        let mut proven = vec![Some(Counts::default()); partitions.len()];
        let Some((first, last)) = partitions.first().zip(partitions.last()) else {
            return Ok(proven);
        };
        // A scanned row costs a node a small part of a read by key, so the limit can be generous.
        let limit = 4 * partitions
            .iter()
            .map(|own| own.rows.len().max(1))
            .sum::<usize>();
        for coordinator in &replicas.loaded {
            let reply = match self
                .reads
                .range([first.token, last.token], limit, coordinator)
                .await
            {
                // As among many tombstones, which a read by key does not meet.
                Err(ClusterError::Request(_)) => return Ok(vec![None; partitions.len()]),
                reply => reply?,
            };
            let Reply { rows, tokens, .. } = &reply;
            let cut_off = tokens.last().filter(|_| reply.is_cut);
            for (partition, proven) in partitions.iter().zip(&mut proven) {
                let own = tokens.partition_point(|token| *token < partition.token)
                    ..tokens.partition_point(|token| *token <= partition.token);
                let is_whole = cut_off.is_none_or(|token| partition.token < *token);
                let stored = rows.get(own).filter(|_| is_whole && proven.is_some());
                *proven = stored.and_then(|stored| self.account_for(partition, stored));
            }
        }
        Ok(proven)
    }

    fn account_for(&self, partition: &ExpectedPartition, stored: &[StoredRow]) -> Option<Counts> {
        let mut counts = Counts::default();
        let head = has_head(partition).then_some(None);
        for row in partition.rows.iter().map(Some).chain(head) {
            counts += self.find_right(partition, row, stored)?;
        }
        Some(counts)
    }
}
