//! An SSTable in staging.

use std::io;

use bulkload_cassandra::{
    sstable::{Component, SsTable},
    stream::Outgoing,
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use serde::Deserialize;

use super::layout::FileDetails;
use crate::{
    error::{Error, Reason, Result},
    storage::Location,
    target::Delivery,
};

pub struct StagedFile {
    folder: Location,
    pub details: FileDetails,
}

impl StagedFile {
    pub fn all(delivery: &Delivery<'_>) -> Result<Vec<Self>> {
        let files = delivery.files.iter().map(|file| {
            let corrupt = |error| Error::new(Reason::CorruptStaging, error).at(&file.path);
            let folder = delivery.root.child(file.path.rsplit_once('/').map_or("", |(folder, _)| folder));
            Ok(Self { folder, details: FileDetails::deserialize(&file.details).map_err(corrupt)? })
        });
        files.collect()
    }

    pub fn location(&self, component: Component) -> Location {
        self.folder.child(component.file_name(self.details.generation))
    }
}

impl Outgoing for StagedFile {
    fn sstable(&self) -> &SsTable {
        &self.details.sstable
    }

    fn read(&self, component: Component, size: u64) -> BoxStream<'_, io::Result<Bytes>> {
        self.location(component).stream(0..size, None).map_err(io::Error::from).boxed()
    }
}
