//! Reads one range of keys, in short queries that each go on from the last key of the one before.

use std::time::Duration;

use arrow::array::BinaryArray;
use bulkload_base::{
    compute::Feed,
    error::{Reason, Result},
    retry::Backoff,
};
use itertools::Itertools;

use crate::{
    server::{Connection, Key, Page, Table},
    source::Remote,
};

const PAGE_ROWS: usize = 8192;
/// A query holds back the server's clean-up, and its changes to the table, for as long as it runs.
const PAGES_PER_QUERY: usize = 8;
pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct Rows {
    pub count: usize,
    /// As in [`Scan::selected`].
    pub columns: Vec<BinaryArray>,
}

pub struct Scan {
    pub selected: Vec<String>,
    /// The positions of the key's columns in `selected`.
    pub key: Vec<usize>,
    pub filter: Option<String>,
    /// The last key that has been handed on, or that lies before the range.
    pub after: Option<Key>,
    pub through: Option<Key>,
}

impl Scan {
    /// A page that a fault cuts short is dropped and asked for again, so no row is lost or repeated.
    pub async fn run(mut self, remote: &Remote, table: &Table, feed: Feed<Rows>) -> Result<()> {
        let mut backoff = Backoff::within(PATIENCE);
        loop {
            let mut has_sent = false;
            let error = match self.attempt(remote, table, &feed, &mut has_sent).await {
                Err(error) if error.reason == Reason::Unavailable => error,
                outcome => return outcome,
            };
            if has_sent {
                if self.key.is_empty() {
                    return Err(error.at("a scan with no primary key can't resume"));
                }
                backoff = Backoff::within(PATIENCE);
            }
            tracing::debug!(%error, "resuming the scan");
            backoff.after(error).await?;
        }
    }

    async fn attempt(
        &mut self,
        remote: &Remote,
        table: &Table,
        feed: &Feed<Rows>,
        has_sent: &mut bool,
    ) -> Result<()> {
        let mut connection: Box<dyn Connection> = remote.connect().await?;
        let page_rows = remote.limit.rows_per_reply(PAGE_ROWS);
        let query_rows = page_rows * PAGES_PER_QUERY;
        loop {
            connection
                .start(&self.sql(remote, table, query_rows))
                .await?;
            let (mut total, mut has_ended) = (0, false);
            while !has_ended {
                let mut page = Page::new(page_rows);
                has_ended = connection.fill(&mut page).await?;
                let (count, columns) = (page.rows, page.finish());
                if count > 0 {
                    let last = |&column: &usize| columns[column].value(count - 1).to_vec();
                    self.after = Some(self.key.iter().map(last).collect());
                    remote.limit.pay(|| count as u64).await;
                    feed.send(Rows { count, columns }).await?;
                    (total, *has_sent) = (total + count, true);
                }
            }
            if self.key.is_empty() || total < query_rows {
                return Ok(());
            }
        }
    }

    pub fn sql(&self, remote: &Remote, table: &Table, limit: usize) -> String {
        let (name, hint) = (&table.name, table.hint);
        let selected = match self.selected.is_empty() {
            true => "1".into(),
            false => self.selected.join(", "),
        };
        let filter = self.filter.as_deref().unwrap_or("TRUE");
        if self.key.is_empty() {
            return format!("SELECT {selected} FROM {name} WHERE {filter}");
        }
        let bounds = [(&self.after, true), (&self.through, false)]
            .into_iter()
            .filter_map(|(key, after)| Some(remote.server.compare(table, key.as_ref()?, after)));
        format!(
            "SELECT {selected} FROM {name} {hint} WHERE {} ORDER BY {} LIMIT {limit}",
            bounds.chain([filter.into()]).join(" AND "),
            table.key_list()
        )
    }
}
