//! How a ledger is stored. A change creates the next revision, so none is lost to a race.

use std::collections::HashSet;

use bulkload_base::error::{At, Result};
use bulkload_storage::{Location, document};
use futures::TryStreamExt;

use super::{Entry, Ledger};

impl Ledger {
    /// `change` may be applied more than once.
    pub(super) async fn update(folder: &Location, change: impl Fn(&mut Self)) -> Result<()> {
        loop {
            let before = Self::latest(folder).await?;
            let mut ledger = Self {
                revision: before.revision + 1,
                ..before.clone()
            };
            change(&mut ledger);
            let location = revision(folder, ledger.revision);
            // After a lost reply, what is in the way is our own.
            if !document::create(&location, &ledger).await?
                && document::find(&location).await?.as_ref() != Some(&ledger)
            {
                continue;
            }
            // A writer that was held up may have taken a number that was used and removed meanwhile.
            let revisions = revisions(folder).await?;
            if revisions.iter().any(|&other| other > ledger.revision) {
                continue;
            }
            for path in before.files().difference(&ledger.files()) {
                folder.child(path).remove().await?;
            }
            for older in revisions
                .into_iter()
                .filter(|&other| other < ledger.revision)
            {
                revision(folder, older).remove().await?;
            }
            return Ok(());
        }
    }

    pub(super) fn files(&self) -> HashSet<String> {
        let files = |entry: &Entry| {
            let deletes = entry
                .deletes
                .and_then(|deletes| deletes.file)
                .map(|_| entry.deletes_path());
            deletes
                .into_iter()
                .chain(entry.puts.map(|_| entry.puts_path()))
        };
        self.entries.iter().flat_map(files).collect()
    }

    pub(super) async fn latest(folder: &Location) -> Result<Self> {
        loop {
            let Some(number) = revisions(folder).await?.into_iter().max() else {
                return Ok(Self::default());
            };
            if let Some(ledger) = document::find(&revision(folder, number))
                .await
                .at("the table's ledger")?
            {
                return Ok(ledger);
            }
        }
    }
}

fn revision(folder: &Location, number: u64) -> Location {
    folder.child(format!("executions/{number:010}.json"))
}

pub(super) async fn revisions(folder: &Location) -> Result<Vec<u64>> {
    let number = |key: String| {
        key.rsplit('/')
            .next()?
            .strip_suffix(".json")?
            .parse::<u64>()
            .ok()
    };
    let listing = folder.child("executions/").list();
    listing
        .try_filter_map(|object| std::future::ready(Ok(number(object.key))))
        .try_collect()
        .await
}
