//! The stack's Cassandra clusters, seen through Cassandra's own Java driver, its JMX calls and sstableloader.
//!
//! Reads and writes are at ALL. A failed call panics.

use std::{collections::BTreeMap, path::Path, sync::LazyLock, thread, time::Duration};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{jvm::Jvm, stack};

/// The superuser's name, and also its password.
pub const SUPERUSER: &str = "cassandra";

static JUDGE: LazyLock<Jvm> = LazyLock::new(|| Jvm::start(&mut stack::java("cassandra", "Judge")));

/// Each column's value by its name. `None` is null.
pub type Row = BTreeMap<String, Option<String>>;

/// CQL and the values of its markers: text for a text column or `fromJson(?)`, else a CQL literal. `None` is unset.
pub type Prepared = (String, Vec<Option<String>>);

#[derive(Clone)]
pub struct Cassandra {
    /// Each node's CQL address, as `host:port`.
    pub contacts: Vec<String>,
    jmx: Vec<String>,
}

impl Cassandra {
    /// One node of Cassandra 5.0.
    pub fn v5() -> Self {
        Self::from_stack("CASSANDRA_CONTACT", "CASSANDRA_JMX")
    }

    /// Cassandra 4.1.
    pub fn v4() -> Self {
        Self::from_stack("CASSANDRA_41_CONTACT", "CASSANDRA_41_JMX")
    }

    /// Three nodes, the last in a rack of its own.
    pub fn ring() -> Self {
        Self::from_stack("CASSANDRA_RING_CONTACTS", "CASSANDRA_RING_JMX")
    }

    /// One node that demands a password, and TLS with a client certificate.
    pub fn secure() -> Self {
        Self::from_stack("CASSANDRA_SECURE_CONTACT", "CASSANDRA_SECURE_JMX")
    }

    fn from_stack(contacts: &str, jmx: &str) -> Self {
        let list = |name| {
            stack::variable(name)
                .split(',')
                .map(str::to_owned)
                .collect()
        };
        Self {
            contacts: list(contacts),
            jmx: list(jmx),
        }
    }

    /// Each node's IP address, in the order of [`Self::contacts`].
    pub fn hosts(&self) -> Vec<&str> {
        self.contacts
            .iter()
            .map(|contact| contact.rsplit_once(':').expect("a port").0)
            .collect()
    }

    /// A spec's `cassandra`. [`crate::cli::Load::log_in`] writes its Secret.
    pub fn connection(&self) -> Value {
        json!({"contactPoints": self.contacts, "credentialsSecret": "login"})
    }

    /// A new keyspace with a copy of each row on every node.
    pub fn keyspace(&self) -> Keyspace {
        self.keyspace_with(&format!(
            "{{'class': 'SimpleStrategy', 'replication_factor': {}}}",
            self.contacts.len()
        ))
    }

    /// A new keyspace, whose `replication` is a CQL map.
    pub fn keyspace_with(&self, replication: &str) -> Keyspace {
        let name = format!("ks_{}", &Uuid::new_v4().simple().to_string()[..12]);
        self.query(&format!(
            "CREATE KEYSPACE {name} WITH replication = {replication}"
        ));
        Keyspace {
            cluster: self.clone(),
            name,
        }
    }

    /// Runs any statement. Text comes back as it is, and other values as CQL literals.
    pub fn query(&self, cql: &str) -> Vec<Row> {
        self.try_query(cql, false).unwrap()
    }

    /// After a restart, until the driver has found the node again.
    pub fn await_driver(&self) {
        let answers = |_| {
            thread::sleep(Duration::from_millis(200));
            self.try_query("SELECT key FROM system.local", false)
                .is_ok()
        };
        assert!((0..600).any(answers), "the driver did not reconnect");
    }

    fn try_query(&self, cql: &str, raw: bool) -> Result<Vec<Row>> {
        let request = json!({"op": "query", "address": self.contacts[0], "cql": cql, "raw": raw});
        JUDGE.call(&request).with_context(|| cql.to_owned())
    }

    /// Runs the statements with rising write times, so that the table ends as if each had waited for the last.
    pub fn write(&self, statements: &[Prepared]) {
        JUDGE
            .call(&json!({"op": "write", "address": self.contacts[0], "statements": statements}))
            .unwrap()
    }

    /// Streams a folder that ends in `keyspace/table` with the stock tool.
    pub fn sstableloader(&self, folder: &Path) {
        let mut loader = stack::java("cassandra", "org.apache.cassandra.tools.BulkLoader");
        loader.args(["--no-progress", "-u", SUPERUSER, "-pw", SUPERUSER]);
        let output = loader
            .args(["-d", &self.contacts[0]])
            .arg(folder)
            .output()
            .expect("java starts");
        let printed =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        // It also succeeds when it skips every file.
        let has_streamed =
            printed.contains("Streaming relevant part") && !printed.contains("Skipping");
        assert!(
            output.status.success() && has_streamed,
            "sstableloader failed: {printed}"
        );
    }
}

/// Dropped with this value. Its methods take a table's exact name, without keyspace or quotes.
pub struct Keyspace {
    pub cluster: Cassandra,
    pub name: String,
}

impl Keyspace {
    /// [`Cassandra::query`], with `$ks` standing for this keyspace.
    pub fn query(&self, cql: &str) -> Vec<Row> {
        self.cluster.query(&cql.replace("$ks", &self.name))
    }

    /// [`Self::query`], with each value as its bytes in hexadecimal.
    pub fn query_raw(&self, cql: &str) -> Vec<Row> {
        self.cluster
            .try_query(&cql.replace("$ks", &self.name), true)
            .unwrap()
    }

    /// Every row in the table's order, each value as its bytes in hexadecimal.
    pub fn dump(&self, table: &str) -> Vec<Row> {
        self.query_raw(&format!("SELECT * FROM $ks.\"{table}\""))
    }

    /// For each row of [`Self::dump`], `writetime(column)` and `ttl(column)` in decimal. Cassandra 4.1 has neither
    /// for an unfrozen collection or user type, and 5.0 gives a list.
    pub fn dump_times(&self, table: &str) -> Vec<Row> {
        let version = self.query("SELECT release_version FROM system.local");
        let times_elements = !text(&version[0], "release_version").starts_with('4');
        let user_types =
            self.query("SELECT type_name FROM system_schema.types WHERE keyspace_name = '$ks'");
        let is_multi_cell = |cql_type: &str| {
            ["list<", "set<", "map<"]
                .iter()
                .any(|start| cql_type.starts_with(start))
                || user_types
                    .iter()
                    .any(|row| text(row, "type_name") == cql_type.trim_matches('"'))
        };
        let columns = format!(
            "FROM system_schema.columns WHERE keyspace_name = '$ks' AND table_name = '{table}'"
        );
        let mut selectors = Vec::new();
        for column in self.query(&format!("SELECT column_name, kind, type {columns}")) {
            let name = text(&column, "column_name").replace('"', "\"\"");
            if !["regular", "static"].contains(&text(&column, "kind")) {
                continue;
            }
            if times_elements || !is_multi_cell(text(&column, "type")) {
                selectors.extend(
                    ["writetime", "ttl"]
                        .map(|time| format!("{time}(\"{name}\") AS \"{time}({name})\"")),
                );
            }
        }
        if selectors.is_empty() {
            return vec![Row::new(); self.dump(table).len()];
        }
        self.query(&format!(
            "SELECT {} FROM $ks.\"{table}\"",
            selectors.join(", ")
        ))
    }

    pub fn flush(&self, table: &str) {
        self.on_each_node::<()>("flush", table, Value::Null);
    }

    /// A major compaction.
    pub fn compact(&self, table: &str) {
        self.on_each_node::<()>("compact", table, Value::Null);
    }

    /// Asserts that `nodetool verify` passes on every node, in its extended mode and with its check of tokens.
    pub fn verify(&self, table: &str) {
        let statuses: Vec<i32> = self.on_each_node("verify", table, Value::Null);
        assert!(
            statuses.iter().all(|status| *status == 0),
            "verify of {table} gave {statuses:?}"
        );
    }

    /// A gauge of the table on each node, such as `BloomFilterFalsePositives` or `LiveSSTableCount`.
    pub fn metric(&self, table: &str, name: &str) -> Vec<f64> {
        self.on_each_node("metric", table, json!(name))
    }

    /// For each partition key, written as for `nodetool getsstables`, the hosts that have it in an SSTable.
    pub fn holders(&self, table: &str, keys: &[String]) -> Vec<Vec<String>> {
        let held: Vec<Vec<bool>> = self.on_each_node("holds", table, json!(keys));
        let holders = |key: usize| {
            let nodes = self.cluster.hosts().into_iter().zip(&held);
            sorted(nodes.filter(|(_, held)| held[key]).map(|(host, _)| host))
        };
        (0..keys.len()).map(holders).collect()
    }

    /// For each partition key, the hosts that Cassandra says own it. Sorted like those of [`Self::holders`].
    pub fn owners(&self, table: &str, keys: &[String]) -> Vec<Vec<String>> {
        let owners: Vec<Vec<String>> =
            self.on_node(&self.cluster.jmx[0], "owners", table, &json!(keys));
        owners
            .iter()
            .map(|nodes| {
                sorted(
                    nodes
                        .iter()
                        .map(|node| node.rsplit_once(':').expect("a port").0),
                )
            })
            .collect()
    }

    fn on_each_node<T: DeserializeOwned>(
        &self,
        operation: &str,
        table: &str,
        input: Value,
    ) -> Vec<T> {
        self.cluster
            .jmx
            .iter()
            .map(|node| self.on_node(node, operation, table, &input))
            .collect()
    }

    fn on_node<T: DeserializeOwned>(
        &self,
        node: &str,
        operation: &str,
        table: &str,
        input: &Value,
    ) -> T {
        let request = json!({"op": operation, "address": node, "keyspace": self.name, "table": table, "input": input});
        JUDGE
            .call(&request)
            .with_context(|| format!("{operation} of {}.{table} on {node}", self.name))
            .unwrap()
    }
}

impl Drop for Keyspace {
    fn drop(&mut self) {
        // A panic here would abort the process and hide the test's own failure.
        if let Err(error) = self
            .cluster
            .try_query(&format!("DROP KEYSPACE IF EXISTS {}", self.name), false)
        {
            eprintln!("{error:#}");
        }
    }
}

/// A column that must not be null.
pub fn text<'row>(row: &'row Row, column: &str) -> &'row str {
    row[column]
        .as_deref()
        .unwrap_or_else(|| panic!("{column} is null in {row:?}"))
}

fn sorted<'a>(hosts: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut hosts: Vec<_> = hosts.map(str::to_owned).collect();
    hosts.sort();
    hosts
}
