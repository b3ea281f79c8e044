//! The SELECTs that read a partition's rows back, as raw bytes with their write times.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use bulkload_sstable::{
    expected::{ExpectedPartition, ExpectedRow},
    schema::{Column, TableSchema, quote},
    token::Token,
};
use bytes::Bytes;
use scylla::{
    deserialize::row::ColumnIterator,
    response::{PagingState, PagingStateResponse},
    serialize::{
        SerializationError,
        row::{RowSerializationContext, SerializeRow},
        writers::RowWriter,
    },
    statement::prepared::PreparedStatement,
};
use tokio::time::timeout;
use uuid::Uuid;

use crate::{
    cluster::{
        Cluster, ClusterError, REQUEST_TIMEOUT, only,
        scan::{FIRST_PAGE_ROWS, MAX_PAGE_ROWS, rows_for_a_page},
    },
    ring::Node,
};

/// The most rows that one read looks for.
pub const MAX_RUN: usize = 100;
/// Any number of older rows may lie between ours. Those of ours that the limit cuts off are read one by one.
const SLICE_ROWS: usize = 2 * MAX_RUN;
/// The table's rows may be far larger than what was loaded into them, so a read stops at the page that passes this.
const REPLY_BYTES: usize = 8 << 20;

/// Each takes another path through an SSTable, so each can miss a row that the others find.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Read {
    /// The static columns and the first row.
    Head,
    /// One row, by its whole key.
    Point,
    /// From one row to another that differs only in the last clustering column.
    Slice,
    Reversed,
    /// The partition's token as a range, which no bloom filter is asked about.
    Scan,
    /// The first rows from one token to another.
    Range,
}

impl Read {
    pub fn name(self) -> &'static str {
        match self {
            Self::Head => "a read of the partition",
            Self::Point => "a point read",
            Self::Slice => "a slice",
            Self::Reversed => "a reversed slice",
            Self::Scan | Self::Range => "a scan",
        }
    }
}

#[derive(Debug, Default)]
pub struct StoredRow {
    pub clustering: Vec<Option<Bytes>>,
    /// The columns that are not null, the static ones first.
    pub cells: Vec<StoredCell>,
}

#[derive(Debug)]
pub struct StoredCell {
    /// The position among the static and then the regular columns.
    pub column: usize,
    pub value: Bytes,
    /// Cassandra 4.1 has none for an unfrozen collection.
    pub write_time: Option<i64>,
    /// Unknown for an unfrozen collection.
    pub expires: Option<bool>,
}

impl StoredRow {
    pub fn is(&self, row: &ExpectedRow) -> bool {
        self.clustering
            .iter()
            .map(Option::as_deref)
            .eq(row.clustering.iter().map(|value| Some(value.0.as_slice())))
    }
}

#[derive(Default)]
pub struct Reply {
    pub rows: Vec<StoredRow>,
    /// That of each row.
    pub tokens: Vec<Token>,
    /// Of the first page.
    pub trace: Option<Uuid>,
    /// Whether a limit of rows or bytes may have left rows out.
    pub is_cut: bool,
}

pub struct Reads<'a> {
    cluster: &'a Cluster,
    schema: &'a TableSchema,
    statements: HashMap<Read, PreparedStatement>,
    page_rows: AtomicUsize,
    /// The replies' bytes.
    pub received: AtomicUsize,
}

impl<'a> Reads<'a> {
    pub async fn prepare(
        cluster: &'a Cluster,
        schema: &'a TableSchema,
    ) -> Result<Self, ClusterError> {
        let mut statements = HashMap::new();
        for (read, query) in queries(schema, cluster.times_collections) {
            // The driver sets no limit of its own on a PREPARE.
            let prepared = timeout(REQUEST_TIMEOUT, cluster.session.prepare(query)).await;
            statements.insert(
                read,
                prepared.map_err(|_| ClusterError::Request("PREPARE timed out".into()))??,
            );
        }
        Ok(Self {
            cluster,
            schema,
            statements,
            page_rows: FIRST_PAGE_ROWS.into(),
            received: 0.into(),
        })
    }

    /// Reads at ONE. `rows` are one for a point read, and for a slice a run that differs only in the last column.
    pub async fn run(
        &self,
        read: Read,
        partition: &ExpectedPartition,
        rows: &[ExpectedRow],
        coordinator: &Node,
        traced: bool,
    ) -> Result<Reply, ClusterError> {
        let token = partition.token.to_be_bytes();
        let mut values: Vec<&[u8]> = partition
            .key
            .iter()
            .map(|value| value.0.as_slice())
            .collect();
        match (read, rows.first(), rows.last()) {
            (Read::Scan, ..) => values = vec![&token, &token],
            (Read::Point | Read::Slice | Read::Reversed, Some(first), Some(last)) => {
                let descending = self
                    .schema
                    .clustering
                    .last()
                    .is_some_and(Column::is_descending);
                let (low, high) = if descending {
                    (last, first)
                } else {
                    (first, last)
                };
                values.extend(low.clustering.iter().map(|value| value.0.as_slice()));
                values.extend(
                    high.clustering
                        .last()
                        .filter(|_| read != Read::Point)
                        .map(|value| value.0.as_slice()),
                );
            }
            _ => {}
        }

        self.execute((read, SLICE_ROWS), values, coordinator, traced)
            .await
    }

    pub async fn range(
        &self,
        tokens: [Token; 2],
        limit: usize,
        coordinator: &Node,
    ) -> Result<Reply, ClusterError> {
        let ([first, last], most) = (tokens.map(Token::to_be_bytes), (limit as i32).to_be_bytes());
        self.execute(
            (Read::Range, limit),
            vec![&first, &last, &most],
            coordinator,
            false,
        )
        .await
    }

    async fn execute(
        &self,
        (read, limit): (Read, usize),
        values: Vec<&[u8]>,
        coordinator: &Node,
        traced: bool,
    ) -> Result<Reply, ClusterError> {
        let mut statement = self.statements[&read].clone();
        statement.set_tracing(traced);
        statement.set_load_balancing_policy(Some(only(coordinator.host_id)));
        let (values, mut state) = (RawValues(values), PagingState::start());
        let (mut reply, mut bytes) = (Reply::default(), 0);
        loop {
            let asked = self.page_rows.load(Relaxed);
            statement.set_page_size(asked as i32);
            let session = &self.cluster.session;
            let (page, next) = session
                .execute_single_page(&statement, &values, state)
                .await?;
            reply.trace = reply.trace.or(page.tracing_id());
            let page = page.into_rows_result().map_err(ClusterError::reply)?;
            for row in page.rows::<ColumnIterator>().map_err(ClusterError::reply)? {
                let (token, row) = self.decode(row.map_err(ClusterError::reply)?)?;
                reply.tokens.push(token);
                reply.rows.push(row);
            }
            let (rows, size) = (page.rows_num(), page.rows_bytes_size());
            // A few small rows say little of the others. With a page of one row, a point read would take two.
            let fitting = rows_for_a_page(rows, size).min(asked.max(16 * rows));
            self.page_rows
                .store(fitting.clamp(2, MAX_PAGE_ROWS), Relaxed);
            self.received.fetch_add(size, Relaxed);
            bytes += size;
            match next {
                PagingStateResponse::HasMorePages { state: rest } if bytes < REPLY_BYTES => {
                    state = rest
                }
                _ => {
                    reply.is_cut = !next.finished() || reply.rows.len() >= limit;
                    return Ok(reply);
                }
            }
        }
    }

    /// Follows [`selectors`].
    fn decode(
        &self,
        mut columns: ColumnIterator<'_, '_>,
    ) -> Result<(Token, StoredRow), ClusterError> {
        let mut next = || -> Result<Option<Bytes>, ClusterError> {
            let column = columns
                .next()
                .ok_or_else(|| ClusterError::reply("a row has too few columns"))?;
            Ok(column
                .map_err(ClusterError::reply)?
                .slice
                .map(|slice| slice.to_bytes()))
        };
        let time = |bytes: Bytes| {
            bytes[..]
                .try_into()
                .map(i64::from_be_bytes)
                .map_err(ClusterError::reply)
        };

        let token = time(next()?.unwrap_or_default())?;
        let clustering = self
            .schema
            .clustering
            .iter()
            .map(|_| next())
            .collect::<Result<_, _>>()?;
        let mut cells = Vec::new();
        for (column, definition) in self
            .schema
            .statics
            .iter()
            .chain(&self.schema.regulars)
            .enumerate()
        {
            let is_single = !definition.cql_type.is_multi_cell();
            let value = next()?;
            let write_time = if is_single || self.cluster.times_collections {
                next()?
            } else {
                None
            };
            let expires = if is_single {
                Some(next()?.is_some())
            } else {
                None
            };
            if let Some(value) = value {
                cells.push(StoredCell {
                    column,
                    value,
                    write_time: write_time.map(time).transpose()?,
                    expires,
                });
            }
        }
        Ok((token, StoredRow { clustering, cells }))
    }
}

fn selectors(schema: &TableSchema, token: &str, times_collections: bool) -> String {
    let mut selectors = vec![token.to_owned()];
    selectors.extend(schema.clustering.iter().map(|column| quote(&column.name)));
    for column in schema.statics.iter().chain(&schema.regulars) {
        let name = quote(&column.name);
        selectors.push(match (column.cql_type.is_multi_cell(), times_collections) {
            (false, _) => format!("{name}, writetime({name}), ttl({name})"),
            (true, true) => format!("{name}, maxwritetime({name})"),
            (true, false) => name,
        });
    }
    selectors.join(", ")
}

fn queries(schema: &TableSchema, times_collections: bool) -> Vec<(Read, String)> {
    let (keyspace, table) = (quote(&schema.keyspace), quote(&schema.name));
    let names = |columns: &[Column]| {
        columns
            .iter()
            .map(|column| quote(&column.name))
            .collect::<Vec<_>>()
    };
    let key = names(&schema.partition_key);
    let equal = |clustering: &[Column]| {
        [key.clone(), names(clustering)].concat().join(" = ? AND ") + " = ?"
    };
    let token = format!("token({})", key.join(", "));
    let select = format!(
        "SELECT {} FROM {keyspace}.{table} WHERE",
        selectors(schema, &token, times_collections)
    );

    let mut queries = vec![
        (
            Read::Range,
            format!("{select} {token} >= ? AND {token} <= ? LIMIT ?"),
        ),
        (Read::Head, format!("{select} {} LIMIT 1", equal(&[]))),
        (
            Read::Point,
            format!("{select} {}", equal(&schema.clustering)),
        ),
        (
            Read::Scan,
            format!("{select} {token} >= ? AND {token} <= ? LIMIT 1"),
        ),
    ];
    if let (Some(first), Some((last, prefix))) =
        (schema.clustering.first(), schema.clustering.split_last())
    {
        let last = quote(&last.name);
        let slice = format!("{select} {} AND {last} >= ? AND {last} <= ?", equal(prefix));
        let backwards = format!(
            "{} {}",
            quote(&first.name),
            if first.is_descending() { "ASC" } else { "DESC" }
        );
        queries.push((Read::Slice, format!("{slice} LIMIT {SLICE_ROWS}")));
        queries.push((
            Read::Reversed,
            format!("{slice} ORDER BY {backwards} LIMIT {SLICE_ROWS}"),
        ));
    }
    queries
}

/// Values that are serialised already.
struct RawValues<'a>(Vec<&'a [u8]>);

impl SerializeRow for RawValues<'_> {
    fn serialize(
        &self,
        _: &RowSerializationContext<'_>,
        writer: &mut RowWriter,
    ) -> Result<(), SerializationError> {
        for value in &self.0 {
            writer
                .make_cell_writer()
                .set_value(value)
                .map_err(SerializationError::new)?;
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
