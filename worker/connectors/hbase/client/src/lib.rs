//! A client of HBase's own RPC, for what a bulk load needs: descriptors, regions, loading, Get and Scan.
//!
//! It knows nothing of specs, S3 or SQL.

mod cells;
mod channel;
mod connection;
mod discovery;
mod error;
mod get;
mod lifetime;
mod load;
mod master;
mod name;
mod proto;
mod rows;
mod scan;
mod stores;
mod table;

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, Mutex},
    time::Duration,
};

use bulkload_base::retry::Backoff;
use prost::Message;

use self::connection::{Connection, Method};
pub use self::{
    cells::Cells,
    channel::{Kerberos, Protection, Security},
    discovery::Discovery,
    error::{Error, Result},
    get::Get,
    load::{LoadSession, Probe, STOPPER},
    master::FamilyDescriptor,
    name::TableName,
    rows::{Content, RowScan, RowScanner, Rows},
    scan::{Scan, Scanner},
    stores::ServerLoad,
    table::{Region, Regions, Table},
};
pub use crate::proto::FileSystemToken;

const CLIENT_SERVICE: &str = "ClientService";

/// Idle connections, by server and service.
type Pool = HashMap<(String, &'static str), Vec<Connection>>;

/// Connects when it first needs to. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    discovery: Arc<Discovery>,
    security: Security,
    idle: Arc<Mutex<Pool>>,
    patience: Duration,
    awaits_masters: bool,
}

impl Client {
    /// A request is repeated for up to `patience` while regions move or servers are busy or away.
    pub fn new(discovery: Discovery, patience: Duration) -> Self {
        Self {
            discovery: Arc::new(discovery),
            security: Security::default(),
            idle: Arc::default(),
            patience,
            awaits_masters: false,
        }
    }

    /// A client whose every connection is protected like this, or fails.
    pub fn secured(self, security: Security) -> Self {
        Self {
            security,
            idle: Arc::default(),
            ..self
        }
    }

    /// For a cluster that has answered before, so that silence means a restart and not a wrong address.
    pub fn awaiting_masters(self) -> Self {
        Self {
            awaits_masters: true,
            ..self
        }
    }

    pub fn table(&self, name: TableName) -> Table {
        Table::new(self.clone(), name)
    }

    pub fn backoff(&self) -> Backoff {
        Backoff::within(self.patience)
    }

    /// One attempt.
    async fn call<R: Message + Default>(
        &self,
        server: &str,
        method: Method,
        request: &impl Message,
    ) -> Result<(R, Cells)> {
        let key = (server.to_owned(), method.service);
        let reused = {
            let mut pool = self.idle.lock().expect("no holder panics");
            let mut idle = std::iter::from_fn(|| pool.get_mut(&key)?.pop());
            idle.find_map(|mut connection| connection.is_open().then_some(connection))
        };
        let mut connection = match reused {
            Some(connection) => connection,
            None => Connection::open(server, method.service, &self.security).await?,
        };
        let reply = connection.call(method, request).await?;
        self.idle
            .lock()
            .expect("no holder panics")
            .entry(key)
            .or_default()
            .push(connection);
        Ok(reply)
    }
}

/// The cells of a row that a Get or a Scan asks for.
#[derive(Clone, Debug)]
pub struct Selection {
    pub family: Vec<u8>,
    /// Empty for all.
    pub qualifiers: Vec<Vec<u8>>,
    pub time: Range<i64>,
    pub versions: u32,
}

impl Selection {
    /// The latest version of each column.
    pub fn family(family: impl Into<Vec<u8>>) -> Self {
        Self {
            family: family.into(),
            qualifiers: Vec::new(),
            time: 0..i64::MAX,
            versions: 1,
        }
    }

    fn column(&self) -> proto::Column {
        proto::Column {
            family: self.family.clone(),
            qualifiers: self.qualifiers.clone(),
        }
    }

    fn time_range(&self) -> proto::TimeRange {
        proto::TimeRange {
            from: self.time.start,
            to: self.time.end,
        }
    }
}
