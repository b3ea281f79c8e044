//! Reads a table by token ranges, a page at a time, and takes up again after the last page when a node goes away.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
    time::Duration,
};

use bulkload_base::retry::Backoff;
use bulkload_sstable::{
    bytes::take_with_vint_length,
    schema::{TableSchema, quote},
    token::{Token, token},
    value::items,
};
use bytes::Bytes;
pub use scylla::statement::Consistency;
use scylla::{
    deserialize::row::ColumnIterator,
    errors::{DbError, ExecutionError, RequestAttemptError},
    response::{PagingState, PagingStateResponse, query_result::QueryResult},
    statement::prepared::PreparedStatement,
};
use tokio::time::Instant;
use uuid::Uuid;

use super::{Cluster, ClusterError, of_table, only};
use crate::ring::{Node, Ring};

/// A page is asked for in rows, so the first is small in case they are large.
pub(crate) const FIRST_PAGE_ROWS: usize = 32;
const PAGE_BYTES: usize = 2 << 20;
pub const MAX_PAGE_ROWS: usize = 8192;
/// Well inside a node's timeout, and mostly inside one second of its clock.
const PAGE_TIME: Duration = Duration::from_millis(400);
/// A replica that fails a read, as it does among too many tombstones, may manage fewer tokens or a smaller page.
const NARROWING: u64 = 16;
const READ_FAILURES: u32 = 6;
const AMONG_TOMBSTONES: &str = "the usual cause is a partition with more adjacent tombstones than \
    `tombstone_failure_threshold`, which the replica's log would say: compact them away, or raise it";
/// How often a page is read again to learn which second its TTLs count from.
const CLOCK_TRIES: u32 = 4;

/// How many rows to ask for next, after so many have taken so many bytes.
pub(crate) fn rows_for_a_page(rows: usize, bytes: usize) -> usize {
    PAGE_BYTES * rows.max(1) / bytes.max(1)
}

#[derive(Clone, Debug, PartialEq)]
pub struct ScanSettings {
    /// What to select, as CQL. The first is a column of the partition key.
    pub selectors: Vec<String>,
    /// The positions of the selectors that give a TTL.
    pub ttls: Vec<usize>,
    pub consistency: Consistency,
    /// Whose nodes coordinate, which is what makes a consistency level local.
    pub datacenter: String,
    pub most_page_rows: usize,
    /// For a node that is away.
    pub patience: Duration,
}

/// A prepared scan. Clones are cheap.
#[derive(Clone)]
pub struct TableScan {
    statement: PreparedStatement,
    settings: ScanSettings,
}

pub struct Page {
    pub rows: usize,
    /// How many values each row has: those selected, and perhaps one more.
    pub width: usize,
    values: Bytes,
    /// The second since 1970 that the page's TTLs count from.
    pub second: i64,
}

impl Page {
    /// The driver gives the reply's bytes only by way of a value in them. The first is a key's, and so never null.
    fn new(result: QueryResult) -> Result<Self, ClusterError> {
        let result = result.into_rows_result().map_err(ClusterError::reply)?;
        let mut values = Bytes::new();
        if let Some(mut row) = result
            .maybe_first_row::<ColumnIterator>()
            .map_err(ClusterError::reply)?
        {
            let key = row.next().and_then(|column| column.ok()?.slice);
            let frame = key
                .ok_or_else(|| ClusterError::reply("a row has no key"))?
                .as_original_frame_bytes();
            values = frame.slice(frame.len() - result.rows_bytes_size()..);
        }
        Ok(Self {
            rows: result.rows_num(),
            width: result.column_specs().len(),
            values,
            second: 0,
        })
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.values.len()
    }

    /// Row after row.
    pub fn values(&self) -> impl Iterator<Item = Option<&[u8]>> {
        items(&self.values)
    }

    /// Sets `second`, and says whether it is certain. A node counts TTLs from the second in which the request reached
    /// it, and tells only the time at which it gave each row.
    fn read_clock(&mut self, ttls: &[usize], elapsed: Duration) -> bool {
        let millis = |bytes: &[u8]| bytes.last_chunk().copied().map(i64::from_be_bytes);
        let first = self.values().nth(self.width - 1).flatten().and_then(millis);
        let (Some(first), Some(last)) = (first, millis(&self.values)) else {
            return true;
        };
        self.second = (last - elapsed.as_millis() as i64 - 1).div_euclid(1000);
        let is_ttl = |index: usize| ttls.contains(&(index % self.width));
        self.second == first.div_euclid(1000)
            || !self
                .values()
                .enumerate()
                .any(|(index, value)| value.is_some() && is_ttl(index))
    }
}

impl Cluster {
    pub async fn prepare_scan(
        &self,
        table: &TableSchema,
        settings: ScanSettings,
    ) -> Result<TableScan, ClusterError> {
        let key: Vec<_> = table
            .partition_key
            .iter()
            .map(|column| quote(&column.name))
            .collect();
        let query = format!(
            "SELECT {}{} FROM {}.{} WHERE token({key}) >= ? AND token({key}) <= ?",
            settings.selectors.join(", "),
            if settings.ttls.is_empty() {
                ""
            } else {
                ", currentTimestamp()"
            },
            quote(&table.keyspace),
            quote(&table.name),
            key = key.join(", "),
        );
        let mut statement = self.session.prepare(query).await?;
        statement.set_consistency(settings.consistency);
        statement.set_is_idempotent(true);
        Ok(TableScan {
            statement,
            settings,
        })
    }

    /// Whether a scan can ask for the write times and TTLs of an unfrozen collection or user type.
    pub fn times_collections(&self) -> bool {
        self.times_collections
    }

    /// One node's estimate of the bytes in the ranges that it owns first. It lags, and is 0 for a new table.
    pub async fn estimated_bytes(&self, table: &TableSchema) -> Result<u64, ClusterError> {
        let query = format!(
            "SELECT mean_partition_size, partitions_count FROM system.size_estimates {}",
            of_table(&table.keyspace, &table.name)
        );
        let ranges: Vec<(i64, i64)> = self.rows(None, &query).await?;
        Ok(ranges
            .into_iter()
            .map(|(size, count)| size.saturating_mul(count).max(0) as u64)
            .fold(0, u64::saturating_add))
    }
}

impl Ring {
    /// Those that hold replicas.
    pub fn datacenters(&self) -> Vec<&str> {
        let names: BTreeSet<_> = self
            .replicas()
            .into_iter()
            .map(|node| node.datacenter.as_str())
            .collect();
        names.into_iter().collect()
    }

    /// The only datacenter with replicas, or else that of the first contact point that is a node in one of them.
    pub async fn datacenter_of(&self, contact_points: &[String]) -> Option<&str> {
        let datacenters = self.datacenters();
        if let [only] = datacenters[..] {
            return Some(only);
        }
        for contact in contact_points {
            let resolved = match contact.parse::<IpAddr>() {
                Ok(ip) => vec![SocketAddr::new(ip, 0)],
                Err(_) => {
                    let contact = if contact.contains(':') {
                        contact.clone()
                    } else {
                        format!("{contact}:0")
                    };
                    tokio::net::lookup_host(contact)
                        .await
                        .into_iter()
                        .flatten()
                        .collect()
                }
            };
            if let Some(node) = self
                .nodes()
                .iter()
                .find(|node| resolved.iter().any(|at| node.has_address(at.ip())))
                && datacenters.contains(&node.datacenter.as_str())
            {
                return Some(&node.datacenter);
            }
        }
        None
    }

    /// The whole ring, in order, as at least `count` ranges that each have one set of replicas.
    pub fn ranges(&self, count: u64) -> Vec<RangeInclusive<Token>> {
        let mut starts: Vec<Token> = self.spans().map(|(start, _)| start).collect();
        let even = |index: u64| {
            (i128::from(Token::MIN) + (i128::from(index) << 64) / i128::from(count)) as Token
        };
        starts.extend((1..count).map(even));
        starts.sort_unstable();
        starts.dedup();
        let ends = starts
            .iter()
            .skip(1)
            .map(|next| next - 1)
            .chain([Token::MAX]);
        starts
            .iter()
            .zip(ends)
            .map(|(&start, end)| start..=end)
            .collect()
    }
}

impl TableScan {
    pub fn pages<'a>(
        &self,
        cluster: &'a Cluster,
        ring: &Ring,
        tokens: RangeInclusive<Token>,
    ) -> Pages<'a> {
        let (first, last) = tokens.into_inner();
        // No key has the least token, and as the end of a range it would stand for the end of the ring.
        let state = (first <= last && last > Token::MIN).then(PagingState::start);
        let is_local = |node: &&Node| node.datacenter == self.settings.datacenter;
        let mut replicas: Vec<_> = ring
            .replicas_of(first)
            .into_iter()
            .filter(is_local)
            .collect();
        // Where every node has every row the ring is one span, whose ranges must not all go to one node.
        let turn = token(&first.to_be_bytes()).unsigned_abs() as usize;
        let count = replicas.len().max(1);
        replicas.rotate_left(turn % count);
        let others = ring
            .nodes()
            .iter()
            .filter(is_local)
            .filter(|node| !replicas.contains(node));
        let coordinators = replicas
            .iter()
            .copied()
            .chain(others)
            .map(|node| (node.host_id, node.address.ip()))
            .collect();
        let page_rows = FIRST_PAGE_ROWS.min(self.settings.most_page_rows);
        Pages {
            cluster,
            scan: self.clone(),
            tokens: (first, last),
            last,
            state,
            coordinators,
            page_rows,
        }
    }
}

pub struct Pages<'a> {
    cluster: &'a Cluster,
    scan: TableScan,
    /// Those that are asked for. After a failed read they end before `last`.
    tokens: (Token, Token),
    last: Token,
    /// `None` after the last page. Any node can take it up.
    state: Option<PagingState>,
    /// The first is asked.
    coordinators: Vec<(Uuid, IpAddr)>,
    page_rows: usize,
}

impl Pages<'_> {
    /// The host id and the address of the node that gave the latest page.
    pub fn coordinator(&self) -> Option<(Uuid, IpAddr)> {
        self.coordinators.first().copied()
    }

    /// A page may be empty.
    pub async fn next(&mut self) -> Result<Option<Page>, ClusterError> {
        let Some(state) = self.state.clone() else {
            return Ok(None);
        };
        let mut backoff = Backoff::within(self.scan.settings.patience);
        let (mut read_failures, mut clock_tries) = (0, 0);
        loop {
            let statement = &mut self.scan.statement;
            statement.set_page_size(self.page_rows as i32);
            statement.set_load_balancing_policy(self.coordinators.first().map(|(id, _)| only(*id)));
            let began = Instant::now();
            let session = &self.cluster.session;
            let reply = session.execute_single_page(statement, self.tokens, state.clone());
            let error = match reply.await {
                Ok((result, next)) => {
                    let elapsed = began.elapsed();
                    let mut page = Page::new(result)?;
                    self.resize(&page, elapsed);
                    let ttls = &self.scan.settings.ttls;
                    if !ttls.is_empty()
                        && !page.read_clock(ttls, elapsed)
                        && clock_tries < CLOCK_TRIES
                    {
                        clock_tries += 1;
                        self.page_rows =
                            self.page_rows.min(page.rows).div_ceil(clock_tries as usize);
                        continue;
                    }
                    self.state = match next {
                        PagingStateResponse::HasMorePages { state } => Some(state),
                        PagingStateResponse::NoMorePages => self.move_on(),
                    };
                    return Ok(Some(page));
                }
                Err(error) => error,
            };
            if let ExecutionError::LastAttemptError(RequestAttemptError::DbError(cause, _)) = &error
            {
                match cause {
                    DbError::ReadFailure { .. } if self.narrow(&state) => continue,
                    DbError::ReadFailure { .. } => read_failures += 1,
                    DbError::Invalid | DbError::SyntaxError | DbError::Unauthorized => {
                        return Err(error.into());
                    }
                    _ => {}
                }
            }
            if read_failures > READ_FAILURES {
                return Err(ClusterError::Request(format!(
                    "{error}; {AMONG_TOMBSTONES}"
                )));
            }
            self.page_rows = self.page_rows.div_ceil(4);
            let next = self.coordinators.len().min(1);
            self.coordinators.rotate_left(next);
            backoff.after(error).await?;
        }
    }

    /// Asks for fewer tokens, unless it is down to one.
    fn narrow(&mut self, state: &PagingState) -> bool {
        let (first, end) = self.tokens;
        // A paging state starts with the partition key that it stands at.
        let reached = state.as_bytes_slice().map_or(Some(first), |state| {
            take_with_vint_length(&mut &state[..]).ok().map(token)
        });
        let Some(reached) = reached.filter(|reached| (first..end).contains(reached)) else {
            return false;
        };
        let narrower = reached.saturating_add_unsigned(end.abs_diff(reached) / NARROWING);
        self.tokens.1 = narrower.max(Token::MIN + 1);
        self.tokens.1 < end
    }

    /// Turns to the tokens that follow, and twice as many.
    fn move_on(&mut self) -> Option<PagingState> {
        let (first, end) = self.tokens;
        let next = end.checked_add(1).filter(|next| *next <= self.last)?;
        let width = next.abs_diff(first).saturating_mul(2);
        self.tokens = (next, next.saturating_add_unsigned(width).min(self.last));
        Some(PagingState::start())
    }

    fn resize(&mut self, page: &Page, elapsed: Duration) {
        let by_bytes = rows_for_a_page(page.rows, page.size());
        // A slow network alone must not make the pages tiny.
        let by_time = if elapsed > PAGE_TIME {
            (self.page_rows / 2).max(self.page_rows.min(1024))
        } else {
            self.page_rows * 16
        };
        self.page_rows = by_bytes
            .min(by_time)
            .clamp(1, self.scan.settings.most_page_rows);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rows of a TTL and the node's time in milliseconds.
    fn page(rows: &[(Option<i32>, i64)]) -> Page {
        let mut values = Vec::new();
        for (ttl, millis) in rows {
            values.extend(ttl.map_or(vec![0xFF; 4], |ttl| [4, ttl].map(i32::to_be_bytes).concat()));
            values.extend([&8_i32.to_be_bytes()[..], &millis.to_be_bytes()].concat());
        }
        Page {
            rows: rows.len(),
            width: 2,
            values: values.into(),
            second: 0,
        }
    }

    #[test]
    fn a_page_with_ttls_is_certain_of_its_second_only_if_the_request_lay_within_one() {
        for (rows, elapsed, want) in [
            (&[(Some(9), 7_900), (None, 8_050)], 200, (true, 7)),
            (&[(None, 8_010), (Some(9), 8_050)], 200, (false, 7)),
            (&[(None, 8_010), (None, 8_050)], 200, (true, 7)),
            (&[(Some(9), 8_010), (None, 8_050)], 45, (true, 8)),
        ] {
            let mut page = page(rows);
            assert_eq!(
                (
                    page.read_clock(&[0], Duration::from_millis(elapsed)),
                    page.second
                ),
                want,
                "{rows:?}"
            );
        }
    }
}
