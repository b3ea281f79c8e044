//! The versions of a `sync` table. Each holds what one execution's SELECT gave, under `versions/<key>/<table>/`:
//!
//! ```text
//! <task>-<attempt>.rows      a write task's sorted records, which a rollback loads from
//! <task>-<attempt>.states    its rows' states, which the next execution is compared with
//! version.json               the manifest, which clean commits
//! ```

mod keeper;
mod sample;

use std::{cmp::Reverse, collections::BTreeSet};

use arrow::datatypes::SchemaRef;
use bulkload_base::error::{Error, Reason, Result};
use bulkload_crds::{Nulls, Table};
use bulkload_shuffle::Run;
use bulkload_storage::{Location, document};
use chrono::{DateTime, Utc};
use futures::{TryStreamExt, future::try_join_all};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use self::{
    keeper::{RowKeeper, StateKeeper},
    sample::{SAMPLES, Sample},
};
use crate::{
    ledger::{Entry, Ledger},
    staging::Staging,
};

const MANIFEST: &str = "version.json";
const DEFAULT_KEPT: u32 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    #[serde(flatten)]
    pub summary: Summary,
    /// In the order of their keys.
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// That of the execution that made it.
    pub key: String,
    /// Its write time, which is its slot unless a rerun or a rollback came before it.
    pub name: DateTime<Utc>,
    pub slot: Option<DateTime<Utc>>,
    /// The rows that the SELECT gave.
    pub mapped: u64,
    /// The sum of its rows' digests.
    pub content: u64,
    /// What the records were encoded from and with.
    pub columns: SchemaRef,
    pub nulls: Nulls,
    /// See [`bulkload_connector::sink::Layout::format`].
    pub format: String,
}

/// What one write task kept.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub rows: Run,
    pub states: Run,
    pub samples: Vec<Sample>,
    /// Its term of [`Summary::content`].
    pub content: u64,
}

/// The versions of one table of a BulkLoad.
pub struct Versions {
    folder: Location,
    table: String,
    bulk_load: String,
}

impl Versions {
    pub fn new(staging: &Staging, target: &str, table: &Table) -> Self {
        Self {
            folder: staging.versions(),
            table: bulkload_crds::digest(&format!("{target} {}", table.name)),
            bulk_load: staging.name().into(),
        }
    }

    /// Below [`Staging::versions`].
    pub fn path(&self, key: &str, name: &str) -> String {
        format!("{key}/{}/{name}", self.table)
    }

    pub async fn find(&self, key: &str) -> Result<Option<Version>> {
        document::find_intact(&self.folder.child(self.path(key, MANIFEST))).await
    }

    /// The runs that a rollback loads from.
    pub async fn rows(&self, Summary { key, name, .. }: &Summary) -> Result<Vec<Run>> {
        let gone = || {
            Error::new(
                Reason::CorruptStaging,
                format!("the version {name:?} is gone"),
            )
        };
        let parts = self.find(key).await?.ok_or_else(gone)?.parts;
        Ok(parts.into_iter().map(|part| part.rows).collect())
    }

    pub async fn commit(&self, version: Version) -> Result<()> {
        document::commit(
            &self.folder.child(self.path(&version.summary.key, MANIFEST)),
            version,
        )
        .await
        .map(drop)
    }

    pub async fn remove(&self, key: &str) -> Result<()> {
        // The manifest goes first, so that no version is ever half there.
        self.folder.child(self.path(key, MANIFEST)).remove().await?;
        self.folder.child(self.path(key, "")).remove_folder().await
    }

    /// Those that the table has had most recently come first.
    pub async fn list(&self, ledger: &Ledger) -> Result<Vec<Summary>> {
        let objects: Vec<_> = self.folder.list().try_collect().await?;
        let own = format!("/{}/{MANIFEST}", self.table);
        let manifests = objects.iter().filter(|object| object.key.ends_with(&own));
        let manifests = manifests.map(|it| self.folder.at(&it.key)).collect_vec();
        let versions = try_join_all(manifests.iter().map(document::find_intact::<Summary>));
        let mut versions = versions.await?.into_iter().flatten().collect_vec();
        let loaded = |version: &Summary| {
            let has_it =
                |entry: &Entry| entry.is_finished && entry.version.as_ref() == Some(&version.key);
            ledger.entries.iter().rposition(has_it)
        };
        versions.sort_by_key(|version| Reverse((loaded(version), version.name)));
        Ok(versions)
    }

    /// Removes the versions past `keepVersions`, and returns the names of the others.
    pub async fn prune(&self, ledger: &Ledger, table: &Table) -> Result<Vec<DateTime<Utc>>> {
        let versions = self.list(ledger).await?;
        let kept = table.keep_versions.unwrap_or(DEFAULT_KEPT) as usize;
        for version in versions.iter().skip(kept) {
            self.remove(&version.key).await?;
        }
        Ok(versions
            .iter()
            .take(kept)
            .map(|version| version.name)
            .collect())
    }

    /// The version with this name, or else the latest of this slot. Without one, the version that the table had before
    /// its latest load, so that a rollback can be repeated.
    pub async fn choose(&self, ledger: &Ledger, name: Option<DateTime<Utc>>) -> Result<Summary> {
        let versions = self.list(ledger).await?;
        let own = ledger
            .entries
            .iter()
            .filter(|entry| entry.bulk_load == self.bulk_load && entry.version.is_some());
        let mut own = own.rev().skip_while(|entry| entry.action.is_rollback());
        let chosen = match name {
            Some(name) => {
                let of_slot = versions.iter().filter(|version| version.slot == Some(name));
                versions
                    .iter()
                    .find(|version| version.name == name)
                    .or(of_slot.max_by_key(|version| version.name))
            }
            None => {
                let latest = own.next().and_then(|entry| entry.version.as_ref());
                let of = |key| versions.iter().find(|version| Some(&version.key) == key);
                match own.find(|entry| entry.is_finished && entry.version.as_ref() != latest) {
                    Some(earlier) => of(earlier.version.as_ref()),
                    // The ledger starts again with a table that is truncated.
                    None => {
                        let newest = versions.iter().max_by_key(|version| version.name);
                        // A run that has not finished has no version.
                        let limit = if latest.is_some() { of(latest) } else { newest };
                        let older = versions
                            .iter()
                            .filter(|version| limit.is_none_or(|limit| version.name < limit.name));
                        older.max_by_key(|version| version.name)
                    }
                }
            }
        };
        chosen.cloned().ok_or_else(|| {
            let wanted = name.map_or("before the latest".into(), |name| format!("{name:?}"));
            let kept = versions
                .iter()
                .map(|version| format!("{:?}", version.name))
                .join(", ");
            let kept = if kept.is_empty() {
                "none is kept".into()
            } else {
                format!("those kept are {kept}")
            };
            Error::spec(format!("it has no version {wanted}; {kept}"))
        })
    }
}

/// Removes what executions that will never finish have written of their versions.
pub async fn remove_unfinished(staging: &Staging) -> Result<()> {
    let (folder, mut unfinished) = (staging.versions(), BTreeSet::new());
    let objects: Vec<_> = folder.list().try_collect().await?;
    // After the listing, since an execution has its folder before it writes a version and commits it before that goes.
    let running = staging.runs().await?;
    for object in &objects {
        let path = &object.key[folder.key().len()..];
        let is_running = running.contains(path.split('/').next().unwrap_or_default());
        unfinished.extend(
            path.rsplit_once('/')
                .filter(|_| !is_running)
                .map(|(version, _)| version),
        );
    }
    for version in unfinished {
        if folder
            .child(version)
            .child(MANIFEST)
            .head()
            .await?
            .is_none()
        {
            folder.child(version).remove_folder().await?;
        }
    }
    Ok(())
}
