//! What a table may have that makes a load or a read of it go wrong with no error.

use bulkload_sstable::schema::{TableSchema, quote};
use scylla::value::{CqlValue, Row};

use super::{Cluster, ClusterError, of_table, text};
use crate::ring::Node;

impl Cluster {
    /// The columns for which our role would get a mask in place of the value.
    pub async fn masked_columns(&self, table: &TableSchema) -> Result<Vec<String>, ClusterError> {
        // Masks came with 5.0, and hide nothing without a login.
        let Some(role) = self.role.as_deref().filter(|_| self.times_collections) else {
            return Ok(Vec::new());
        };
        let query = format!(
            "SELECT column_name FROM system_schema.column_masks {}",
            of_table(&table.keyspace, &table.name)
        );
        let columns: Vec<(String,)> = self.rows(None, &query).await?;
        if columns.is_empty() || self.may_unmask(&text(role), table).await? {
            return Ok(Vec::new());
        }
        Ok(columns.into_iter().map(|(name,)| name).collect())
    }

    async fn may_unmask(&self, role: &str, table: &TableSchema) -> Result<bool, ClusterError> {
        let (keyspace, name) = (quote(&table.keyspace), quote(&table.name));
        let grants = format!("LIST UNMASK ON TABLE {keyspace}.{name} OF {role}");
        match self.rows::<Row>(None, &grants).await {
            Ok(grants) if grants.is_empty() => {}
            Ok(_) => return Ok(true),
            // A cluster without an authenticator, or without an authorizer, allows everything.
            Err(error)
                if ["not anonymous", "AllowAllAuthorizer"]
                    .iter()
                    .any(|words| error.to_string().contains(words)) =>
            {
                return Ok(true);
            }
            Err(error) => return Err(error),
        }
        // The second column says whether it is a superuser's.
        let roles: Vec<Row> = self.rows(None, &format!("LIST ROLES OF {role}")).await?;
        Ok(roles
            .iter()
            .any(|role| role.columns.get(1) == Some(&Some(CqlValue::Boolean(true)))))
    }

    pub async fn has_cdc(&self, table: &TableSchema) -> Result<bool, ClusterError> {
        let query = format!(
            "SELECT cdc FROM system_schema.tables {}",
            of_table(&table.keyspace, &table.name)
        );
        let (cdc,): (Option<bool>,) = self.row(None, &query).await?;
        Ok(cdc == Some(true))
    }

    /// The names of the table's materialized views.
    pub async fn views(&self, table: &TableSchema) -> Result<Vec<String>, ClusterError> {
        let query = format!(
            "SELECT view_name, base_table_name FROM system_schema.views WHERE keyspace_name = {}",
            text(&table.keyspace)
        );
        let views: Vec<(String, String)> = self.rows(None, &query).await?;
        let own = views.into_iter().filter(|(_, base)| *base == table.name);
        Ok(own.map(|(view, _)| view).collect())
    }

    /// Whether the node is known to leave views as they are when it takes a stream.
    pub async fn streams_past_views(&self, node: &Node) -> Result<bool, ClusterError> {
        let query = "SELECT value FROM system_views.settings WHERE name = 'materialized_views_on_repair_enabled'";
        match self.rows::<(String,)>(Some(node.host_id), query).await {
            Ok(values) => Ok(values.iter().any(|(value,)| value != "true")),
            Err(ClusterError::Unauthorized(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}
