//! Finds the live files of an Iceberg table: its metadata names a list of manifests, and those name the files.

mod catalog;
mod manifests;
mod metadata;

use std::{collections::HashMap, io::Read, sync::Arc};

use bulkload_base::{
    compute::blocking,
    error::{At, Error, Reason, Result},
};
use bulkload_crds::Source as SourceSpec;
use bulkload_storage::Location;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use self::{
    manifests::{Entry, Kind},
    metadata::Metadata,
};
use super::{
    Choice, FETCHES_AT_ONCE, Snapshot, damaged, deletes::Delete, fetch, key_in, missing, respelled,
    unchanging,
};
use crate::source::{limits, stores::Stores, table_formats::iceberg_version};

pub(super) async fn from_catalog(
    source: &SourceSpec,
    stores: &Stores,
    choice: Choice,
) -> Result<Snapshot> {
    let metadata = catalog::load(source, &stores.access).await?;
    let folder = stores.open(&respelled(&metadata.location)).await;
    snapshot(folder.at("table")?, metadata, choice).await
}

/// `place` is the table's folder, or a metadata file.
pub(super) async fn from_files(place: Location, choice: Choice) -> Result<Snapshot> {
    let file = match iceberg_version(place.key().rsplit('/').next().unwrap_or_default()) {
        Some(_) => place.clone(),
        None => latest_metadata(&place.child("metadata/")).await?,
    };
    let mut json = fetch(&file).await?;
    if json.starts_with(&[0x1F, 0x8B]) {
        let mut plain = Vec::new();
        let mut inflated =
            flate2::read::GzDecoder::new(&json[..]).take(limits::METADATA_BYTES as u64);
        inflated
            .read_to_end(&mut plain)
            .map_err(damaged)
            .at(&file)?;
        json = plain.into();
    }
    let metadata = serde_json::from_slice(&json).map_err(damaged).at(&file)?;
    snapshot(place, metadata, choice).await
}

/// Only the catalog knows which of two files with one number was committed, or which of two tables in a folder it has.
async fn latest_metadata(folder: &Location) -> Result<Location> {
    let versions = folder.list().try_filter_map(async |object| {
        let version = iceberg_version(&object.key[folder.key().len()..]);
        Ok(version.map(|version| (version, object.key)))
    });
    let mut versions: Vec<_> = versions.try_collect().await?;
    versions.sort();
    match &versions[..] {
        [] => Err(Error::new(Reason::MissingInput, "there is no Iceberg metadata here").at(folder)),
        [.., (one, _), (other, _)] | [(one @ 0, _), (other, _), ..] if one == other => {
            Err(Error::spec(format!(
                "two files claim to be the table's version {one}; read the table through its catalog, or let `uri` \
                 name the right metadata file"
            ))
            .at(folder))
        }
        [.., (_, latest)] => Ok(folder.at(latest)),
    }
}

async fn snapshot(place: Location, metadata: Metadata, choice: Choice) -> Result<Snapshot> {
    let version = Arc::new(metadata.choose(choice).at(&place)?);
    let mut entries = Vec::new();
    if let Some(list) = &version.manifest_list {
        let list = place.at(key_in(&place, list)?);
        let size = list.head().await?.ok_or_else(|| missing(&list))?.size;
        let manifests =
            blocking(move || manifests::list(&list, &unchanging(list.key(), size))).await?;
        let reads = manifests.into_iter().map(|manifest| {
            let (store, version) = (place.clone(), version.clone());
            blocking(move || manifests::entries(&store, &manifest, &version))
        });
        let reads = stream::iter(Vec::from_iter(reads)).buffered(FETCHES_AT_ONCE);
        entries = reads.try_concat().await?;
    }
    let (mut data, deletes): (Vec<_>, Vec<_>) = entries
        .into_iter()
        .partition(|it| matches!(it.kind, Kind::Data));
    data.sort_by(|one, other| (one.sequence, &one.path).cmp(&(other.sequence, &other.path)));
    let deletes = deletes
        .iter()
        .into_group_map_by(|delete| match &delete.kind {
            Kind::Vector { of, .. } | Kind::Positions { of: Some(of) } => Scope::File(of.clone()),
            Kind::Equal { .. } if delete.partition.is_none() => Scope::Table,
            _ => Scope::Partition(delete.partition.clone()),
        });
    let files = data.into_iter().map(|mut entry| {
        entry.file.content.deletes = deletes_for(&entry, &deletes);
        entry.file
    });
    Ok(Snapshot {
        place,
        identity: version.identity.clone(),
        columns: version.columns.clone(),
        visible: version.visible,
        files: files.collect(),
    })
}

/// The data files that a delete file is about.
#[derive(PartialEq, Eq, Hash)]
enum Scope {
    Table,
    Partition(Option<String>),
    File(String),
}

/// Positions may be deleted by the commit that adds them. Values are only deleted from earlier commits.
fn deletes_for(data: &Entry, deletes: &HashMap<Scope, Vec<&Entry>>) -> Vec<Delete> {
    let scopes = [
        Scope::Table,
        Scope::Partition(data.partition.clone()),
        Scope::File(data.path.clone()),
    ];
    let deletes = scopes
        .iter()
        .filter_map(|scope| deletes.get(scope))
        .flatten();
    let applicable = deletes
        .filter(|delete| delete.sequence >= data.sequence)
        .filter_map(|delete| {
            let (key, size) = (delete.file.key.clone(), delete.file.size);
            match &delete.kind {
                Kind::Vector { bytes, .. } => Some(Delete::Vector {
                    key,
                    bytes: bytes.clone(),
                }),
                Kind::Positions { .. } => Some(Delete::Positions {
                    key,
                    size,
                    path: data.path.clone(),
                }),
                Kind::Equal { columns } if delete.sequence > data.sequence => Some(Delete::Equal {
                    key,
                    size,
                    columns: columns.clone(),
                }),
                Kind::Equal { .. } | Kind::Data => None,
            }
        });
    applicable.collect()
}
