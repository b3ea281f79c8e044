//! `bulkload count`: the number of rows in a live table.

use bulkload_crds::{Cassandra, ConsistencyLevel, HBase, ScanSettings, Source};
use chrono::Utc;
use clap::{ArgGroup, Args};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IntoDeserializer},
};

use crate::{
    access::{self, Access},
    error::{Error, Result},
    source::{Surroundings, live},
    stage::plan,
};

#[derive(Args)]
#[command(group = ArgGroup::new("cluster").required(true))]
pub struct CountArguments {
    /// HBase's masters, as host:port with commas between
    #[arg(long, value_name = "HOST", group = "cluster")]
    hbase: Option<String>,
    /// HBase's ZooKeeper servers, and perhaps its parent znode
    #[arg(long, value_name = "HOST", group = "cluster")]
    zookeeper: Option<String>,
    /// Cassandra's contact points. It logs in if CASSANDRA_USERNAME and CASSANDRA_PASSWORD are set
    #[arg(long, value_name = "HOST", group = "cluster")]
    cassandra: Option<String>,
    /// More of a spec's `hbase` or `cassandra` fields, as YAML: '{tls: {caSecret: ca}}'
    #[arg(long, value_name = "FIELDS", default_value = "{}")]
    connection: String,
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

fn settings<T: DeserializeOwned>(yaml: &str) -> Result<T> {
    serde_saphyr::from_str(yaml).map_err(|error| Error::spec(error).at("--connection"))
}

pub async fn count(arguments: CountArguments) -> Result<String> {
    let CountArguments {
        hbase,
        zookeeper,
        cassandra,
        connection,
        table,
        consistency,
        datacenter,
        max_rows_per_second,
        json,
    } = arguments;
    let scan = ScanSettings { consistency, datacenter, max_rows_per_second, time_range: None };
    let mut source = Source { table: Some(table.clone()), scan, ..Source::default() };
    match cassandra {
        Some(hosts) => {
            let mut cluster: Cassandra = settings(&connection)?;
            cluster.contact_points = hosts.split(',').map(|host| host.trim().to_owned()).collect();
            if std::env::var_os("CASSANDRA_USERNAME").is_some() {
                cluster.credentials_secret.get_or_insert_with(|| access::ENVIRONMENT.into());
            }
            source.cassandra = Some(cluster);
        }
        None => {
            let (masters, zookeeper) = (Vec::from_iter(hbase), Vec::from_iter(zookeeper));
            source.hbase = Some(HBase { masters, zookeeper, ..settings(&connection)? });
        }
    }
    let (access, now) = (Access::local("."), Utc::now());
    let surroundings =
        Surroundings { s3: None, access: &access, slot: now, started: now, time_zone: chrono_tz::UTC, processes: 1 };
    let rows = live::count(&source, &surroundings).await.map_err(plan::early)?;
    Ok(if json { format!("{}\n", serde_json::json!({"table": table, "rows": rows})) } else { format!("{rows}\n") })
}
