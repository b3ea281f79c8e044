//! One load session for all of a table's regions, since each costs the server a folder in HDFS.

use std::collections::HashSet;

use bulkload_hbase_client::{Error, LoadSession, Region, Table};
use tokio::sync::{Mutex, OnceCell};

#[derive(Default)]
pub struct SharedSession<'a> {
    session: OnceCell<LoadSession<'a>>,
    /// Regions ask one at a time, so a server that hangs would otherwise cost a timeout for each of its regions.
    silent_servers: Mutex<HashSet<&'a str>>,
}

impl<'a> SharedSession<'a> {
    /// The first region that answers begins it. The error is `None` if an earlier call has given the cause.
    pub async fn get(
        &self,
        table: &'a Table,
        region: &'a Region,
    ) -> Result<&LoadSession<'a>, Option<Error>> {
        let begin = || async {
            let mut silent = self.silent_servers.lock().await;
            if silent.contains(region.server.as_str()) {
                return Err(None);
            }
            table.begin_load(region).await.map_err(|error| {
                if !matches!(error, Error::Remote { .. }) {
                    silent.insert(&region.server);
                }
                Some(error)
            })
        };
        self.session.get_or_try_init(begin).await
    }

    pub async fn end(self) {
        if let Some(session) = self.session.into_inner()
            && let Err(error) = session.end().await
        {
            tracing::warn!(%error, "a folder was left in HBase's own staging directory");
        }
    }
}
