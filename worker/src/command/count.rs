//! `bulkload count`: the number of rows in a live table.

use bulkload_base::{access::Access, error::Result};
use bulkload_connector::source::Surroundings;
use bulkload_crds::{ConsistencyLevel, ScanSettings, Source as SourceSpec};
use bulkload_engine::stage::{Connectors, plan};
use clap::{ArgGroup, Args};
use serde::{Deserialize, de::IntoDeserializer};

use super::cluster::ClusterArguments;
use crate::connectors::BuiltIn;

#[derive(Args)]
#[command(group = ArgGroup::new("cluster").required(true))]
pub struct CountArguments {
    #[command(flatten)]
    database: ClusterArguments,
    /// namespace:table in HBase, keyspace.table in Cassandra
    table: String,
    /// Cassandra's consistency level [default: LOCAL_QUORUM]
    #[arg(long, value_name = "LEVEL", value_parser = consistency_level)]
    consistency: Option<ConsistencyLevel>,
    /// The Cassandra datacenter to read [default: the first contact point's]
    #[arg(long, value_name = "NAME")]
    datacenter: Option<String>,
    /// Reads no faster than this
    #[arg(long, value_name = "ROWS")]
    max_rows_per_second: Option<u64>,
    /// Prints {table, rows}
    #[arg(long)]
    json: bool,
}

fn consistency_level(text: &str) -> Result<ConsistencyLevel, serde::de::value::Error> {
    ConsistencyLevel::deserialize(text.to_uppercase().into_deserializer())
}

pub async fn count(arguments: CountArguments) -> Result<String> {
    let CountArguments {
        database,
        table,
        consistency,
        datacenter,
        max_rows_per_second,
        json,
    } = arguments;
    let scan = ScanSettings {
        consistency,
        datacenter,
        max_rows_per_second,
        time_range: None,
    };
    let source = SourceSpec {
        scan,
        ..database.source(&table)?
    };
    let input = BuiltIn
        .source(&source, &Surroundings::now(&Access::local(".")))
        .await?;
    let rows = input.count().await.map_err(plan::fail_fast)?;
    Ok(if json {
        format!("{}\n", serde_json::json!({"table": table, "rows": rows}))
    } else {
        format!("{rows}\n")
    })
}
