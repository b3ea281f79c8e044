//! A Cassandra table as a source, read by token ranges.

mod pages;

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use bulkload_base::{
    access::Access,
    compute::Feed,
    error::{At, Error, Result},
};
use bulkload_cassandra_client::{
    cluster::scan::{Consistency, MAX_PAGE_ROWS, Pages, ScanSettings, TableScan},
    ring::Ring,
};
use bulkload_connector::{
    live,
    live::{RowLimit, bounds::KeyColumn, reader::RangeReader},
    reserved::{TIMESTAMP_OF, TTL_OF},
    source::{Demand, Pinned, Source, Split, SplitReader, Surroundings},
};
use bulkload_crds::{ConsistencyLevel, Source as SourceSpec};
use bulkload_sstable::{
    schema::{Column, CqlType, TableSchema, quote},
    token::{Token, join_key, token},
};
use bulkload_storage::Object;
use bulkload_values::types;
use chrono_tz::Tz;
use datafusion::common::ScalarValue;
use itertools::Itertools;
use tokio::sync::{Mutex, OnceCell};

use self::pages::Wanted;
use crate::{
    connect,
    decode::{number_text, sql_type},
    gauge::PacedCluster,
    sink::{serialise, split_name},
};

/// The nodes' estimates lag, so even a table that seems empty is cut into this many ranges.
const MIN_RANGES: u64 = 16;
const MAX_RANGES: u64 = 1 << 16;
const RANGE_BYTES: u64 = 128 << 20;

struct CassandraTable(Arc<Shared>);

struct Shared {
    source: SourceSpec,
    access: Access,
    keyspace: String,
    name: String,
    declared: BTreeMap<String, DataType>,
    zone: Tz,
    started: i64,
    limit: RowLimit,
    connection: OnceCell<Connection>,
    /// Preparing asks every node, so the ranges share it.
    prepared: Mutex<BTreeMap<Vec<String>, TableScan>>,
}

struct Connection {
    cluster: PacedCluster,
    schema: TableSchema,
    ring: Ring,
    datacenter: String,
}

pub fn open(source: &SourceSpec, surroundings: &Surroundings<'_>) -> Result<Arc<dyn Source>> {
    let fault = (
        source.scan.time_range.is_some(),
        "scan.timeRange: it is for HBase; filter on \"_timestamp:column\"",
    );
    live::check_settings(source, &[fault])?;
    let (keyspace, name) = split_name(source.table.as_deref().unwrap_or_default()).at("table")?;
    let zone = surroundings.time_zone;
    let declared = source.columns.iter().map(|(name, written)| {
        Ok((
            name.clone(),
            types::parse(written, zone.name())
                .map_err(Error::spec)
                .at(format!("columns.{name}"))?,
        ))
    });
    Ok(Arc::new(CassandraTable(Arc::new(Shared {
        source: source.clone(),
        access: surroundings.access.clone(),
        keyspace,
        name,
        declared: declared.collect::<Result<_>>()?,
        zone,
        started: surroundings.started.timestamp(),
        limit: RowLimit::new(source, surroundings),
        connection: OnceCell::new(),
        prepared: Mutex::default(),
    }))))
}

impl Shared {
    async fn connection(&self) -> Result<&Connection> {
        let connect = async || {
            let settings = self.source.cassandra.clone().unwrap_or_default();
            if settings.contact_points.is_empty() {
                return Err(Error::spec("set `cassandra.contactPoints`"));
            }
            let cluster = connect::cluster(&settings, &self.access, &[]).await?;
            let schema = cluster
                .readable_table(&self.keyspace, &self.name)
                .await
                .at("table")?;
            let ring = cluster.ring(&self.keyspace).await?;
            let holders = ring.datacenters();
            let unclear = || {
                let cause = format!(
                    "the contact points don't show which to read; name one of {}",
                    holders.join(", ")
                );
                Error::spec(cause).at("scan.datacenter")
            };
            let datacenter = match &self.source.scan.datacenter {
                Some(name) => name.clone(),
                None => ring
                    .datacenter_of(&settings.contact_points)
                    .await
                    .ok_or_else(unclear)?
                    .to_owned(),
            };
            if !holders.contains(&datacenter.as_str()) {
                let cause = format!(
                    "the keyspace has no replica in `{datacenter}`, only in {}",
                    holders.join(", ")
                );
                return Err(Error::spec(cause).at("scan.datacenter"));
            }
            Ok(Connection {
                cluster,
                schema,
                ring,
                datacenter,
            })
        };
        self.connection.get_or_try_init(connect).await
    }

    async fn prepare(&self, selectors: Vec<String>, ttls: Vec<usize>) -> Result<TableScan> {
        let Connection {
            cluster,
            schema,
            datacenter,
            ..
        } = self.connection().await?;
        let mut prepared = self.prepared.lock().await;
        if let Some(scan) = prepared.get(&selectors) {
            return Ok(scan.clone());
        }
        let settings = ScanSettings {
            selectors: selectors.clone(),
            ttls,
            consistency: consistency(self.source.scan.consistency.unwrap_or_default()),
            datacenter: datacenter.clone(),
            most_page_rows: self.limit.rows_per_reply(MAX_PAGE_ROWS),
            patience: bulkload_crds::LoadSettings::default().patience(),
        };
        let scan = cluster.prepare_scan(schema, settings).await?;
        Ok(prepared.entry(selectors).or_insert(scan).clone())
    }

    async fn pages(
        &self,
        selectors: Vec<String>,
        ttls: Vec<usize>,
        tokens: RangeInclusive<Token>,
    ) -> Result<Pages<'_>> {
        let Connection { cluster, ring, .. } = self.connection().await?;
        Ok(self
            .prepare(selectors, ttls)
            .await?
            .pages(cluster, ring, tokens))
    }

    /// The nodes' own `count(*)` would have to get through a whole range within one timeout.
    async fn count(&self, tokens: RangeInclusive<Token>) -> Result<u64> {
        let Connection {
            cluster, schema, ..
        } = self.connection().await?;
        let key = quote(&schema.partition_key[0].name);
        let (mut pages, mut total) = (self.pages(vec![key], Vec::new(), tokens).await?, 0);
        while let Some(page) = cluster.next_page(&mut pages).await? {
            total += page.rows as u64;
            self.limit.pay(|| page.rows as u64).await;
        }
        Ok(total)
    }

    fn place(&self, tokens: &RangeInclusive<Token>) -> String {
        format!(
            "{}.{}, tokens {} to {}",
            self.keyspace,
            self.name,
            tokens.start(),
            tokens.end()
        )
    }

    fn schema(&self, table: &TableSchema) -> Result<Schema> {
        if let Some(name) = self
            .declared
            .keys()
            .find(|name| table.column(name).is_none())
        {
            let names = table.columns().map(|column| &column.name).join(", ");
            return Err(
                Error::spec(format!("the table has no such column; it has {names}"))
                    .at(format!("columns.{name}")),
            );
        }
        let value = |column: &Column| {
            let field = Field::new(&column.name, self.type_of(column)?, true);
            let numbers = number_text(&column.name, &column.cql_type);
            Ok(
                match numbers.filter(|_| !self.declared.contains_key(&column.name)) {
                    Some(numbers) => numbers.mark(field),
                    None => field,
                },
            )
        };
        let values = table.columns().map(value).collect::<Result<Vec<_>>>()?;
        let timestamp = DataType::Timestamp(TimeUnit::Microsecond, Some(self.zone.name().into()));
        let times = table
            .columns()
            .filter(|column| !column.is_key() && !self.source.lookup);
        let times = times.cartesian_product([(TIMESTAMP_OF, timestamp), (TTL_OF, DataType::Int64)]);
        let times = times.map(|(column, (prefix, time))| {
            Field::new(format!("{prefix}{}", column.name), time, true)
        });
        Ok(Schema::new(values.into_iter().chain(times).collect_vec()))
    }

    fn type_of(&self, column: &Column) -> Result<DataType> {
        let own = sql_type(&column.cql_type, self.zone.name());
        match (self.declared.get(&column.name), &column.cql_type) {
            (
                Some(to @ (DataType::Decimal128(..) | DataType::Int64)),
                CqlType::Decimal | CqlType::VarInt,
            ) => Ok(to.clone()),
            (Some(to), stored) if types::name(to) != types::name(&own) => {
                let cause = format!(
                    "a CQL {stored} is read as {}; cast it in the SQL",
                    types::name(&own)
                );
                Err(Error::spec(cause).at(format!("columns.{}", column.name)))
            }
            _ => Ok(own),
        }
    }

    /// The token of the one partition that the filter can take, if it names one.
    fn only_token(&self, table: &TableSchema, demand: &Demand) -> Option<Token> {
        let value = |(position, column): (usize, &Column)| {
            // Equal numbers of these types can have several forms.
            let is_exact = !matches!(
                column.cql_type,
                CqlType::Float
                    | CqlType::Double
                    | CqlType::Decimal
                    | CqlType::VarInt
                    | CqlType::Inet
                    | CqlType::Boolean
            ) && !sql_type(&column.cql_type, "UTC").is_nested();
            let encode = |value: &ScalarValue| {
                serialise(&value.to_array().ok()?, &column.cql_type, self.zone).filter(|_| is_exact)
            };
            KeyColumn {
                position,
                encode: &encode,
                is_ordered: false,
            }
            .bounds(demand.filter.as_ref()?)
            .only_value()
        };
        let values: Vec<_> = table
            .partition_key
            .iter()
            .enumerate()
            .map(value)
            .collect::<Option<_>>()?;
        Some(token(&join_key(&values)))
    }

    async fn wanted(&self, pinned: &Pinned, demand: &Demand) -> Result<(&Connection, Wanted)> {
        let connection = self.connection().await?;
        let now = self.schema(&connection.schema)?;
        let fields = demand
            .columns
            .iter()
            .map(|&column| pinned.schema.field(column))
            .collect_vec();
        let type_now = |field: &Field| now.field_with_name(field.name()).ok().map(Field::data_type);
        if let Some(field) = fields
            .iter()
            .find(|field| type_now(field) != Some(field.data_type()))
        {
            return Err(Error::spec(format!(
                "the table's column {} has changed since plan",
                field.name()
            )));
        }
        Ok((
            connection,
            Wanted::new(
                &connection.schema,
                &fields,
                connection.cluster.times_collections(),
                self.started,
            )?,
        ))
    }
}

#[async_trait::async_trait]
impl Source for CassandraTable {
    async fn pin(&self) -> Result<(Pinned, Option<Vec<Object>>)> {
        Ok((
            Pinned::live(self.0.schema(&self.0.connection().await?.schema)?),
            None,
        ))
    }

    async fn splits(
        &self,
        pinned: &Pinned,
        _: &[Object],
        demand: &Demand,
        _: u64,
    ) -> Result<Vec<Split>> {
        let (
            Connection {
                cluster,
                schema,
                ring,
                ..
            },
            wanted,
        ) = self.0.wanted(pinned, demand).await?;
        let is_read = |name: &&String| {
            demand
                .columns
                .iter()
                .any(|&at| pinned.schema.field(at).name() == *name)
        };
        if let Some(column) = cluster.masked_columns(schema).await?.iter().find(is_read) {
            return Err(connect::masked(
                schema,
                column,
                "the mask would be read in place of its values",
            ));
        }
        // The server says whether it can give these columns.
        self.0
            .pages(wanted.selectors, wanted.ttls, 0..=0)
            .await?
            .next()
            .await?;
        // Only a hint, which a role may have no right to read.
        let bytes = cluster
            .estimated_bytes(schema)
            .await
            .unwrap_or(0)
            .saturating_mul(ring.nodes().len() as u64);
        let ranges = ring.ranges((bytes / RANGE_BYTES).clamp(MIN_RANGES, MAX_RANGES));
        ranges
            .iter()
            .map(|tokens| live::split(format!("{} {}", tokens.start(), tokens.end())))
            .collect()
    }

    fn uri(&self, _: &Split) -> Result<String> {
        Ok(format!("{}.{}", self.0.keyspace, self.0.name))
    }

    async fn count(&self) -> Result<u64> {
        let ring = &self.0.connection().await?.ring;
        let scans = live::scans_for(ring.replicas().len());
        let counts = ring.ranges(4 * scans as u64).into_iter().map(|tokens| {
            let (shared, place) = (self.0.clone(), self.0.place(&tokens));
            async move { shared.count(tokens).await.at(place) }
        });
        live::total(counts.collect(), scans).await
    }

    fn read(
        &self,
        pinned: &Pinned,
        split: &Split,
        demand: &Demand,
    ) -> Result<Box<dyn SplitReader>> {
        let range = live::range_of(split)?;
        let tokens = range
            .split_once(' ')
            .and_then(|(first, last)| first.parse().ok().zip(last.parse().ok()));
        let (first, last): (Token, Token) =
            tokens.ok_or_else(|| Error::internal(format!("`{range}` is not a token range")))?;
        let (connection, wanted) =
            tokio::runtime::Handle::current().block_on(self.0.wanted(pinned, demand))?;
        let only = self.0.only_token(&connection.schema, demand);
        let tokens = only.map_or(first..=last, |token| first.max(token)..=last.min(token));
        let (shared, place) = (self.0.clone(), self.0.place(&tokens));
        let (selectors, ttls) = (wanted.selectors.clone(), wanted.ttls.clone());
        let fetch = async move |feed: Feed<_>| {
            let mut pages = shared.pages(selectors, ttls, tokens).await?;
            let cluster = &shared.connection().await?.cluster;
            while let Some(page) = cluster.next_page(&mut pages).await? {
                shared.limit.pay(|| page.rows as u64).await;
                feed.send(page).await?;
            }
            Ok(())
        };
        RangeReader::start(place, (pinned, demand), fetch, move |page| {
            wanted.decode(&page)
        })
    }
}

fn consistency(level: ConsistencyLevel) -> Consistency {
    match level {
        ConsistencyLevel::One => Consistency::One,
        ConsistencyLevel::Two => Consistency::Two,
        ConsistencyLevel::Three => Consistency::Three,
        ConsistencyLevel::LocalOne => Consistency::LocalOne,
        ConsistencyLevel::LocalQuorum => Consistency::LocalQuorum,
        ConsistencyLevel::Quorum => Consistency::Quorum,
        ConsistencyLevel::EachQuorum => Consistency::EachQuorum,
        ConsistencyLevel::All => Consistency::All,
    }
}
