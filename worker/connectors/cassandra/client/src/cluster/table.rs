//! A table's definition, from `system_schema`.

use std::collections::BTreeMap;

use bulkload_sstable::schema::{
    Column, ColumnKind, Compression, CqlType, TableOptions, TableSchema, UserTypes,
};
use uuid::Uuid;

use super::{Cluster, ClusterError, of_table, text};
use crate::{ring::Node, stream::Form};

#[derive(Clone, Debug)]
pub struct LiveTable {
    /// A table that is dropped and made again gets another.
    pub id: Uuid,
    pub schema: TableSchema,
    /// The cheapest form of stream that leaves the table's indexes right.
    pub form: Form,
}

pub struct Lifetime {
    pub cluster: String,
    /// When the table was made or last truncated, in milliseconds, if the node that was asked can tell.
    pub emptied: Option<i64>,
    pub grace_seconds: i32,
}

impl Cluster {
    /// The table as `node` knows it, or as any node does.
    pub async fn table(
        &self,
        keyspace: &str,
        name: &str,
        node: Option<&Node>,
    ) -> Result<LiveTable, ClusterError> {
        let node = node.map(|node| node.host_id);
        let of_table = of_table(keyspace, name);

        let query = format!(
            "SELECT id, flags, compression, bloom_filter_fp_chance, default_time_to_live, min_index_interval \
             FROM system_schema.tables {of_table}"
        );
        type Options = (Uuid, Vec<String>, BTreeMap<String, String>, f64, i32, i32);
        let mut tables: Vec<Options> = self.rows(node, &query).await?;
        let Some((
            id,
            flags,
            compression,
            bloom_filter_fp_chance,
            default_time_to_live,
            min_index_interval,
        )) = tables.pop()
        else {
            return Err(self.why_absent(keyspace, name, node).await?);
        };
        if !flags.iter().any(|flag| flag == "compound") || flags.iter().any(|flag| flag == "dense")
        {
            return Err(ClusterError::CompactStorage);
        }
        let compression = Compression::from_options(&compression)?;
        let options = TableOptions {
            compression,
            bloom_filter_fp_chance,
            default_time_to_live,
            min_index_interval,
        };

        let indexes = format!("SELECT kind FROM system_schema.indexes {of_table}");
        let (columns, indexes) = tokio::try_join!(
            self.columns(keyspace, name, node, "counter"),
            self.rows::<(String,)>(node, &indexes)
        )?;
        let schema = TableSchema::new(keyspace, name, columns, options)?;

        // SAI and its kin keep files beside each SSTable, and a node makes them only while it writes one itself.
        let form = if indexes.iter().any(|(kind,)| kind == "CUSTOM") {
            Form::Partial
        } else {
            Form::Entire
        };
        Ok(LiveTable { id, schema, form })
    }

    /// One node takes every change, so that it can tell which of two attempts came first.
    pub async fn change_schema(
        &self,
        statement: &str,
        nodes: &[&Node],
    ) -> Result<(), ClusterError> {
        self.rows::<(String,)>(nodes.first().map(|node| node.host_id), statement)
            .await?;
        self.await_schema_agreement(nodes).await
    }

    /// What tells the table from an earlier one of its name, and for how long it keeps tombstones.
    pub async fn lifetime(&self, table: &TableSchema, id: Uuid) -> Result<Lifetime, ClusterError> {
        let grace = format!(
            "SELECT gc_grace_seconds FROM system_schema.tables {}",
            of_table(&table.keyspace, &table.name)
        );
        type Local = (String, Option<BTreeMap<Uuid, Vec<u8>>>);
        let local = self.row::<Local>(None, "SELECT cluster_name, truncated_at FROM system.local");
        let ((cluster, truncations), (grace_seconds,)) =
            tokio::try_join!(local, self.row::<(i32,)>(None, &grace))?;
        // A position in the commit log, and then the time.
        let truncated =
            truncations.and_then(|all| all.get(&id)?.last_chunk().copied().map(i64::from_be_bytes));
        let created = id.get_timestamp().map(|time| time.to_unix());
        let created = created.map(|(seconds, nanoseconds)| {
            seconds as i64 * 1000 + i64::from(nanoseconds / 1_000_000)
        });
        Ok(Lifetime {
            cluster,
            emptied: truncated.max(created),
            grace_seconds,
        })
    }

    /// Every name that a dropped column has had, with the time of its last drop in microseconds.
    pub async fn dropped_columns(
        &self,
        table: &TableSchema,
    ) -> Result<Vec<(String, i64)>, ClusterError> {
        let query = format!(
            "SELECT column_name, toUnixTimestamp(dropped_time) FROM system_schema.dropped_columns {}",
            of_table(&table.keyspace, &table.name)
        );
        let columns: Vec<(String, i64)> = self.rows(None, &query).await?;
        Ok(columns
            .into_iter()
            .map(|(name, millis)| (name, millis.saturating_mul(1000)))
            .collect())
    }

    /// The columns of anything that can be read: a view too, and a table of counters, which are read as `bigint`.
    pub async fn readable_table(
        &self,
        keyspace: &str,
        name: &str,
    ) -> Result<TableSchema, ClusterError> {
        let columns = self.columns(keyspace, name, None, "bigint").await?;
        if columns.is_empty() {
            return Err(self.why_absent(keyspace, name, None).await?);
        }
        Ok(TableSchema::new(
            keyspace,
            name,
            columns,
            TableOptions::default(),
        )?)
    }

    /// A counter is given the type `counter_type`.
    async fn columns(
        &self,
        keyspace: &str,
        name: &str,
        node: Option<Uuid>,
        counter_type: &str,
    ) -> Result<Vec<Column>, ClusterError> {
        let in_keyspace = format!("WHERE keyspace_name = {}", text(keyspace));
        let types = format!(
            "SELECT type_name, field_names, field_types FROM system_schema.types {in_keyspace}"
        );
        let columns = format!(
            "SELECT position, column_name, kind, clustering_order, type FROM system_schema.columns {}",
            of_table(keyspace, name)
        );
        let (types, mut columns) = tokio::try_join!(
            self.rows::<(String, Vec<String>, Vec<String>)>(node, &types),
            self.rows::<(i32, String, String, String, String)>(node, &columns),
        )?;

        let fields = types
            .into_iter()
            .map(|(name, fields, types)| (name, fields.into_iter().zip(types).collect()));
        let user_types = UserTypes {
            keyspace: keyspace.to_owned(),
            fields: fields.collect(),
        };
        columns.sort();
        let columns = columns.into_iter().map(|(_, name, kind, order, cql_type)| {
            let kind = match kind.as_str() {
                "partition_key" => ColumnKind::PartitionKey,
                "clustering" => ColumnKind::Clustering {
                    descending: order == "desc",
                },
                "static" => ColumnKind::Static,
                _ => ColumnKind::Regular,
            };
            let cql_type = if cql_type == "counter" {
                counter_type
            } else {
                &cql_type
            };
            CqlType::parse(cql_type, &user_types).map(|cql_type| Column {
                name,
                kind,
                cql_type,
            })
        });
        Ok(columns.collect::<Result<_, _>>()?)
    }

    async fn why_absent(
        &self,
        keyspace: &str,
        name: &str,
        node: Option<Uuid>,
    ) -> Result<ClusterError, ClusterError> {
        let in_keyspace = format!("WHERE keyspace_name = {}", text(keyspace));
        let names = async |column: &str, table: &str, condition: &str| {
            let query =
                format!("SELECT {column} FROM system_schema.{table} {in_keyspace} {condition}");
            let rows: Vec<(String,)> = self.rows(node, &query).await?;
            Ok::<Vec<String>, ClusterError>(rows.into_iter().map(|(name,)| name).collect())
        };
        if names("keyspace_name", "keyspaces", "").await?.is_empty() {
            return Ok(ClusterError::UnknownKeyspace(keyspace.to_owned()));
        }
        if let Some(base) = names(
            "base_table_name",
            "views",
            &format!("AND view_name = {}", text(name)),
        )
        .await?
        .pop()
        {
            return Ok(ClusterError::View(base));
        }
        let known = names("table_name", "tables", "").await?;
        Ok(ClusterError::UnknownTable {
            keyspace: keyspace.to_owned(),
            table: name.to_owned(),
            known,
        })
    }
}
