//! Removes what a BulkLoad's other executions left, once nothing will resume them.

use std::{convert::Infallible, fs, path::Path, time::Duration};

use bulkload_base::error::Result;
use bulkload_storage::{Location, document, names::parse_key};
use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::{BoundTable, Context, checkpoint::Checkpoint, failure, plan::Plan};
use crate::{staging::Staging, version};

/// For so long a failed execution waits for its retry. A later one starts anew.
const KEPT_FOR: TimeDelta = TimeDelta::days(7);
const LEASE: Duration = Duration::from_secs(60);
const RENEWAL: Duration = Duration::from_secs(15);

/// Shows that a `bulkload run` is at work. The operator needs none, as it runs one execution of a slot at a time.
#[derive(Serialize, Deserialize)]
pub struct Lease {
    expires: DateTime<Utc>,
    /// Where `process` means something.
    machine: Option<String>,
    process: u32,
}

impl Lease {
    pub fn location(root: &Location) -> Location {
        root.child("lease.json")
    }

    pub(super) async fn take(root: &Location) -> Result<()> {
        let lease = Self {
            expires: Utc::now() + LEASE,
            machine: machine(),
            process: std::process::id(),
        };
        document::put(&Self::location(root), &lease).await
    }

    pub async fn keep(root: &Location) -> Infallible {
        loop {
            tokio::time::sleep(RENEWAL).await;
            if let Err(error) = Self::take(root).await {
                tracing::debug!(%error, "could not renew the lease");
            }
        }
    }

    fn is_held(&self) -> bool {
        let is_here = self.machine.is_some() && self.machine == machine();
        if is_here {
            Path::new(&format!("/proc/{}", self.process)).exists()
        } else {
            self.expires > Utc::now()
        }
    }
}

fn machine() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!(
        "{} {}",
        boot.trim(),
        fs::read_link("/proc/self/ns/pid").ok()?.display()
    ))
}

/// Plan does this too, so that executions which keep failing do not pile up. It spares the plans that still vie with its own.
pub(super) async fn remove_others(context: &Context, spares_rivals: bool) -> Result<()> {
    let (staging, own) = (&context.staging, &context.plan.execution);
    for key in staging
        .runs()
        .await?
        .into_iter()
        .filter(|key| *key != own.key)
    {
        let is_rival = parse_key(&key) == Some((own.slot, own.number));
        if !(is_rival && spares_rivals) && is_left_over(context, &key).await? {
            if context.plan.loads {
                context.request.remove_copies(Some(&key)).await?;
            }
            remove(staging, &key).await?;
        }
    }
    remove_versions(context).await
}

pub(super) async fn remove_versions(context: &Context) -> Result<()> {
    if context.tables.iter().any(BoundTable::writes_version) {
        version::remove_unfinished(&context.staging).await?;
    }
    Ok(())
}

async fn is_left_over(context: &Context, key: &str) -> Result<bool> {
    let (staging, root) = (&context.staging, context.staging.run(key));
    let Some((slot, number)) = parse_key(key) else {
        return Ok(false);
    };
    if staging.receipt(key).head().await?.is_some() {
        return Ok(true);
    }
    if document::find_intact::<Lease>(&Lease::location(&root))
        .await?
        .is_some_and(|lease| lease.is_held())
    {
        return Ok(false);
    }
    let latest = staging.latest(slot).await?;
    let Some(plan) = document::find_intact::<Plan>(&root.child(Plan::PATH)).await? else {
        return Ok(latest.is_some_and(|latest| latest.number >= number));
    };
    let is_command = |plan: &Plan| plan.execution.is_by_command();
    let has_successor = latest.is_some_and(|latest| latest.number >= number && latest.key != key);
    Ok(match plan.loads {
        // The files of `--no-load` are the user's.
        false => root.child(Checkpoint::PATH).head().await?.is_none(),
        true if has_successor && (is_command(&plan) || !is_command(&context.plan)) => true,
        true => {
            plan.execution.started + KEPT_FOR < Utc::now() || failure::is_abandoned(&root).await?
        }
    })
}

pub(super) async fn remove(staging: &Staging, key: &str) -> Result<()> {
    let (tickets, root) = (staging.tickets(key), staging.run(key));
    tokio::try_join!(tickets.remove_folder(), root.remove_folder()).map(drop)
}
