//! The files of `_delta_log`, and the actions in them.
//!
//! Version N is made by the commit `N.json`. A checkpoint holds all that is left of the commits up to its version.

use std::collections::{BTreeMap, HashMap};

use arrow::json::LineDelimitedWriter;
use bulkload_base::error::{At, Error, Reason, Result};
use bulkload_storage::Location;
use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures::TryStreamExt;
use parquet::arrow::ProjectionMask;
use serde::Deserialize;

use crate::source::{
    lake::{Choice, damaged, fetch, missing, open_parquet},
    reader::guarded,
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Action {
    pub add: Option<File>,
    pub remove: Option<File>,
    pub meta_data: Option<Metadata>,
    pub protocol: Option<Protocol>,
    pub sidecar: Option<File>,
    commit_info: Option<CommitInfo>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct File {
    pub path: String,
    pub size: Option<u64>,
    pub modification_time: Option<i64>,
    pub partition_values: Option<HashMap<String, Option<String>>>,
    pub stats: Option<String>,
    pub deletion_vector: Option<Vector>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Vector {
    pub storage_type: String,
    pub path_or_inline_dv: String,
    pub offset: Option<u32>,
    pub size_in_bytes: u32,
    pub cardinality: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub id: String,
    pub schema_string: String,
    #[serde(default)]
    pub partition_columns: Vec<String>,
    pub configuration: Option<HashMap<String, Option<String>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Protocol {
    pub min_reader_version: u32,
    pub reader_features: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CommitInfo {
    in_commit_timestamp: Option<i64>,
    timestamp: Option<i64>,
}

pub struct Log {
    pub folder: Location,
    commits: Vec<i64>,
    /// The parts that there are of each checkpoint, by its version, the number of its parts, and any UUID.
    checkpoints: BTreeMap<(i64, usize, String), Vec<String>>,
}

impl Log {
    pub async fn list(table: &Location) -> Result<Self> {
        let folder = table.child("_delta_log/");
        let (mut listing, mut commits, mut checkpoints) =
            (folder.list(), Vec::new(), BTreeMap::new());
        while let Some(object) = listing.try_next().await? {
            let name = &object.key[folder.key().len()..];
            let parts: Vec<_> = name.split('.').collect();
            let Some(version) = parts[0].parse().ok().filter(|_| parts[0].len() == 20) else {
                continue;
            };
            let (count, uuid) = match parts[1..] {
                ["json"] => {
                    commits.push(version);
                    continue;
                }
                _ if object.size == 0 => continue,
                ["checkpoint", "parquet"] => (1, ""),
                ["checkpoint", uuid, "json" | "parquet"] => (1, uuid),
                ["checkpoint", _, count, "parquet"] => (count.parse().unwrap_or(0), "parts"),
                _ => continue,
            };
            let parts: &mut Vec<_> = checkpoints
                .entry((version, count, uuid.into()))
                .or_default();
            parts.push(name.to_owned());
        }
        commits.sort_unstable();
        checkpoints.retain(|(_, count, _), parts| parts.len() == *count);
        Ok(Self {
            folder,
            commits,
            checkpoints,
        })
    }

    pub async fn choose(&self, choice: Choice) -> Result<i64> {
        let checkpoints = self.checkpoints.keys().map(|(version, ..)| version);
        let Some(&latest) = self.commits.iter().chain(checkpoints).max() else {
            let cause = "there is no Delta Lake log here";
            return Err(Error::new(Reason::MissingInput, cause).at(&self.folder));
        };
        match choice {
            Choice::Latest => Ok(latest),
            Choice::Version(version) if (0..=latest).contains(&version) => Ok(version),
            Choice::Version(version) => {
                let cause = format!("the table has no version {version}; its latest is {latest}");
                Err(Error::new(Reason::MissingInput, cause).at("version"))
            }
            Choice::AsOf(time) => self.latest_by(time).await.at("asOf"),
        }
    }

    async fn latest_by(&self, time: DateTime<Utc>) -> Result<i64> {
        let (mut commits, mut found) = (&self.commits[..], None);
        while !commits.is_empty() {
            let middle = commits.len() / 2;
            let (file, mut made) = (self.commit(commits[middle]), None);
            read(&file, fetch(&file).await?, &mut |action| {
                made = made.or(action
                    .commit_info
                    .and_then(|it| it.in_commit_timestamp.or(it.timestamp)));
            })?;
            let made = made.ok_or_else(|| Error::spec("it has no time; set `version`").at(file))?;
            if made <= time.timestamp_millis() {
                (found, commits) = (Some(commits[middle]), &commits[middle + 1..]);
            } else {
                commits = &commits[..middle];
            }
        }
        let cause = format!(
            "the table's log has no version as old as {}",
            time.to_rfc3339()
        );
        found.ok_or_else(|| Error::new(Reason::MissingInput, cause))
    }

    fn commit(&self, version: i64) -> Location {
        self.folder.child(format!("{version:020}.json"))
    }

    /// The parts of the latest checkpoint up to a version, and the commits from there to it.
    pub fn files_for(&self, version: i64) -> Result<(Vec<Location>, Vec<Location>)> {
        let checkpoint = self
            .checkpoints
            .iter()
            .rfind(|((own, ..), _)| *own <= version);
        let after = checkpoint.map_or(0, |((own, ..), _)| own + 1)..=version;
        if let Some(lost) = after
            .clone()
            .find(|it| self.commits.binary_search(it).is_err())
        {
            return Err(missing(&self.commit(lost)));
        }
        let parts = checkpoint.into_iter().flat_map(|(_, parts)| parts);
        Ok((
            parts.map(|name| self.folder.child(name)).collect(),
            after.map(|version| self.commit(version)).collect(),
        ))
    }
}

/// Gives `take` each action of a commit, a checkpoint or a sidecar.
pub fn read(file: &Location, bytes: Bytes, take: &mut dyn FnMut(Action)) -> Result<()> {
    let mut lines = |json: &[u8]| {
        let mut actions = serde_json::Deserializer::from_slice(json).into_iter();
        actions.try_for_each(|action| action.map(&mut *take).map_err(damaged))
    };
    if file.key().ends_with(".json") {
        return match bytes.is_empty() {
            true => Err(damaged("it is empty")),
            false => lines(&bytes),
        }
        .at(file);
    }
    let batches = || {
        let builder = open_parquet(bytes)?;
        let leaves = builder.parquet_schema().columns().iter().enumerate();
        let leaves = leaves.filter(|(_, leaf)| {
            let path = leaf.path().parts();
            ["add", "metaData", "protocol", "sidecar"].contains(&path[0].as_str())
                && path
                    .get(1)
                    .is_some_and(|field| !field.ends_with("_parsed") && field != "tags")
        });
        let mask = ProjectionMask::leaves(builder.parquet_schema(), leaves.map(|(at, _)| at));
        for batch in builder.with_projection(mask).build().map_err(damaged)? {
            let mut json = LineDelimitedWriter::new(Vec::new());
            json.write(&batch.map_err(damaged)?).map_err(damaged)?;
            lines(json.get_ref())?;
        }
        Ok(())
    };
    guarded(batches).at(file)
}
