//! Keeps two executions of one namespace from loading a table at once.
//!
//! A process puts down a ticket with its tables, and then lists the namespace's tickets. It holds the lock if no other
//! execution has a live one for any of them. Of two that arrive together at least one sees the other, takes its own
//! ticket back and tries again later. All of a process's tables are on one ticket, so there is no deadlock.
//!
//! A ticket lives for [`LEASE`] unless it is renewed, which frees a dead run's lock. A holder that can't renew stops
//! before then, with a margin for clocks that differ.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use chrono::{DateTime, Utc};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Staging, attempt_name, document};
use crate::{
    error::{At, Error, Reason, Result},
    storage::Location,
};

const LEASE: Duration = Duration::from_secs(30);
const CLOCK_MARGIN: Duration = Duration::from_secs(8);
const RENEWAL: Duration = Duration::from_secs(4);

#[derive(Serialize, Deserialize)]
struct Ticket {
    /// The BulkLoad's name and the execution's key.
    holder: String,
    tables: BTreeSet<String>,
    expires: DateTime<Utc>,
}

struct Lock<'a> {
    staging: &'a Staging,
    /// The execution's tickets. Its processes share the lock.
    own: Location,
    ticket: Location,
    holder: String,
    tables: BTreeSet<String>,
}

impl Staging {
    /// Runs `work` while the execution `key` holds the lock on `tables`, after waiting for it as long as it takes.
    pub async fn locking<T>(
        &self,
        key: &str,
        tables: BTreeSet<String>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let own = self.tickets(key);
        let ticket = own.child(format!("{}.json", attempt_name()));
        let lock = Lock { staging: self, own, ticket, holder: format!("{} ({key})", self.name), tables };
        let outcome = async {
            let renewed = lock.acquire().await.at("the table lock")?;
            tokio::select! {
                // A process that was frozen must learn that its lease has ended before it sends anything more.
                biased;
                Err(error) = lock.keep(renewed) => Err(error),
                outcome = work => outcome,
            }
        };
        let outcome = outcome.await;
        if let Err(error) = lock.ticket.remove().await {
            tracing::warn!(%error, "the table lock stays until its lease ends");
        }
        outcome
    }
}

impl Lock<'_> {
    /// Returns when the lease began.
    async fn acquire(&self) -> Result<Instant> {
        let mut awaited = None;
        loop {
            let renewed = self.renew().await?;
            let mut rival = self.rival().await?;
            if rival.is_none() && renewed.elapsed() < LEASE / 2 {
                return Ok(renewed);
            }
            self.ticket.remove().await?;
            while let Some(Ticket { holder, tables, .. }) = rival {
                if awaited.as_ref() != Some(&holder) {
                    let shared = itertools::join(tables.intersection(&self.tables), ", ");
                    tracing::warn!("waiting for {holder}, which is loading {shared}");
                    awaited = Some(holder);
                }
                sleep(Duration::from_millis(rand::random_range(200..1500))).await;
                rival = self.rival().await?;
            }
        }
    }

    async fn renew(&self) -> Result<Instant> {
        let began = Instant::now();
        let ticket = Ticket { holder: self.holder.clone(), tables: self.tables.clone(), expires: Utc::now() + LEASE };
        self.ticket.put(document::encode(&ticket)?).await.map(|()| began)
    }

    async fn keep(&self, mut renewed: Instant) -> Result<Infallible> {
        loop {
            let next = async {
                sleep(RENEWAL).await;
                loop {
                    match timeout(RENEWAL * 2, self.renew()).await {
                        Ok(Ok(renewed)) => return renewed,
                        _ => sleep(RENEWAL / 4).await,
                    }
                }
            };
            let deadline = renewed + LEASE - CLOCK_MARGIN;
            // A timeout lets through what is ready at once, however late it is.
            let in_time = timeout_at(deadline, next).await.ok().filter(|_| Instant::now() < deadline);
            renewed = in_time
                .ok_or_else(|| Error::new(Reason::Unavailable, "the table lock could not be renewed in time"))?;
        }
    }

    /// Also removes the dead tickets that it meets.
    async fn rival(&self) -> Result<Option<Ticket>> {
        let (entries, own): (Vec<_>, _) =
            (self.staging.locks.child("").list().try_collect().await?, self.own.child(""));
        for entry in entries.iter().filter(|entry| entry.key.ends_with(".json") && !entry.key.starts_with(own.key())) {
            let location = own.at(&entry.key);
            match document::find_intact::<Ticket>(&location).await? {
                Some(ticket) if ticket.expires < Utc::now() => location.remove().await?,
                Some(ticket) if !ticket.tables.is_disjoint(&self.tables) => return Ok(Some(ticket)),
                _ => {}
            }
        }
        Ok(None)
    }
}
