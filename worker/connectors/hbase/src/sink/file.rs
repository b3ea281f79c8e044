//! One family's HFile for one key range, in staging.

use bulkload_base::error::{Error, Reason, Result};
use bulkload_connector::sink::{Output, StoreFile};
use bulkload_hfile as hfile;
use bulkload_hfile::{Escaped, Kind, Settings};
use bulkload_storage as storage;
use bulkload_storage::Location;
use bulkload_values::private;
use chrono::DateTime;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    columns::FamilyColumns,
    file_error,
    layout::HBaseLayout,
    merge::Row,
    sample::{ExpectedRow, Sampler},
};

/// What the manifest says about an HFile.
#[derive(Serialize, Deserialize)]
pub struct Details {
    #[serde(flatten)]
    pub contents: Contents,
    /// The rows that are counted with this file. One with cells in several families is counted once.
    pub rows: u64,
    pub samples: Vec<ExpectedRow>,
}

/// What it takes to load or to recut a file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contents {
    pub family: String,
    pub settings: Settings,
    #[serde(with = "hex")]
    pub first_row: Vec<u8>,
    #[serde(with = "hex")]
    pub last_row: Vec<u8>,
    /// Of the whole file. A server takes one with a damaged block, and then fails its readers.
    pub checksum: u32,
}

/// An HFile on its way into staging.
pub struct Upload {
    pub location: Location,
    pub writer: hfile::Writer<storage::Writer>,
    contents: Contents,
}

impl Upload {
    pub fn start(
        location: Location,
        family: &str,
        settings: Settings,
        first_row: &[u8],
    ) -> Result<Self> {
        let writer = hfile::Writer::new(location.writer()?, family.as_bytes(), settings)
            .map_err(|error| file_error(error, Reason::Internal, &location))?;
        let contents = Contents {
            family: family.into(),
            settings,
            first_row: first_row.into(),
            last_row: Vec::new(),
            checksum: 0,
        };
        Ok(Self {
            location,
            writer,
            contents,
        })
    }

    pub fn error(&self, error: hfile::Error) -> Error {
        file_error(error, Reason::Internal, &self.location)
    }

    /// `created` is in milliseconds. Also returns the file's size.
    pub fn finish(mut self, created: i64) -> Result<(Contents, u64)> {
        self.contents.last_row = self.writer.row().to_vec();
        let out = self
            .writer
            .finish(created)
            .map_err(|error| file_error(error, Reason::Internal, &self.location))?;
        self.contents.checksum = out.checksum();
        Ok((self.contents, out.finish()?))
    }
}

/// Takes a row's cells in order, and puts the row's marker in its place among them. Without a cell there is no file.
pub struct FamilyFile<'a> {
    layout: &'a HBaseLayout,
    target: &'a FamilyColumns,
    root: &'a Location,
    path: String,
    settings: Settings,
    upload: Option<Upload>,
    sampler: Sampler,
    /// The number of the row that the last cell was in.
    row: u64,
    /// That row's marker, until it is written.
    marker: Option<i64>,
    rows: u64,
    /// Cells that expire before this are too late.
    now: i64,
    pub expired: u64,
}

impl<'a> FamilyFile<'a> {
    pub fn new(layout: &'a HBaseLayout, target: &'a FamilyColumns, output: &Output<'a>) -> Self {
        // Some servers keep a loaded file's name, so no other load may have it. Like theirs, it is hexadecimal.
        let identity = format!(
            "{} {} {} {}",
            output.root, output.folder, output.number, layout.started
        );
        let name = hex::encode(&Sha256::digest(format!("{identity} {}", target.name))[..16]);
        Self {
            layout,
            target,
            root: output.root,
            path: format!("{}/{}/{name}", output.folder, target.name),
            settings: Settings {
                skips_minor_compactions: output.is_base,
                ..target.family.settings
            },
            upload: None,
            sampler: Sampler::new(
                output.samples.div_ceil(layout.columns.families.len()),
                output.number.into(),
            ),
            row: 0,
            marker: None,
            rows: 0,
            now: if layout.drops_expired {
                chrono::Utc::now().timestamp_millis()
            } else {
                layout.started
            },
            expired: 0,
        }
    }

    #[inline]
    pub fn put(
        &mut self,
        row: &Row,
        qualifier: &[u8],
        timestamp: i64,
        value: &[u8],
        ttl: Option<i64>,
    ) -> Result<()> {
        if self
            .target
            .family
            .expiry(timestamp, ttl)
            .is_some_and(|expiry| expiry < self.now)
        {
            self.expired += 1;
            return if self.layout.drops_expired {
                Ok(())
            } else {
                Err(self.expired(row, qualifier, timestamp, ttl))
            };
        }
        self.enter(row, qualifier)?;
        self.append(qualifier, timestamp, Kind::Put, value, ttl)
    }

    pub fn delete_column(&mut self, row: &Row, qualifier: &[u8], timestamp: i64) -> Result<()> {
        if row.deleted >= Some(timestamp) {
            return Ok(());
        }
        self.enter(row, qualifier)?;
        self.append(qualifier, timestamp, Kind::DeleteColumn, &[], None)
    }

    /// Ends a deleted row: writes its marker unless a cell has already called for that.
    pub fn delete_family(&mut self, row: &Row) -> Result<()> {
        self.enter(row, &[])?;
        self.write_marker()
    }

    pub fn finish(self) -> Result<Option<StoreFile>> {
        let Some(upload) = self.upload else {
            return Ok(None);
        };
        let samples = self.sampler.finish(
            &upload
                .writer
                .last_cell()
                .expect("a file starts with a cell"),
        );
        let (contents, bytes) = upload.finish(self.layout.started)?;
        let details = serde_json::to_value(Details {
            contents,
            rows: self.rows,
            samples,
        })
        .map_err(Error::internal)?;
        Ok(Some(StoreFile {
            path: self.path,
            bytes,
            details,
        }))
    }

    /// The marker's qualifier is empty, and what we write is newer. So only an empty qualifier comes before it.
    #[inline]
    fn enter(&mut self, row: &Row, qualifier: &[u8]) -> Result<()> {
        if self.row != row.number {
            self.start_row(row)?;
        }
        if self.marker.is_some() && !qualifier.is_empty() {
            self.write_marker()
        } else {
            Ok(())
        }
    }

    fn start_row(&mut self, row: &Row) -> Result<()> {
        (self.row, self.marker) = (row.number, row.deleted);
        self.rows += u64::from(!row.counted.replace(true));
        let upload = match &mut self.upload {
            Some(upload) => upload,
            None => self.upload.insert(Upload::start(
                self.root.child(&self.path),
                &self.target.name,
                self.settings,
                &row.key,
            )?),
        };
        self.sampler.start_row(&row.key);
        upload
            .writer
            .start_row(&row.key)
            .map_err(|error| upload.error(error))
    }

    fn write_marker(&mut self) -> Result<()> {
        self.marker.take().map_or(Ok(()), |timestamp| {
            self.append(&[], timestamp, Kind::DeleteFamily, &[], None)
        })
    }

    #[inline]
    fn append(
        &mut self,
        qualifier: &[u8],
        timestamp: i64,
        kind: Kind,
        value: &[u8],
        ttl: Option<i64>,
    ) -> Result<()> {
        let upload = self.upload.as_mut().expect("a row has been started");
        upload
            .writer
            .append(qualifier, timestamp, kind, value, ttl)
            .map_err(|error| upload.error(error))?;
        if self.sampler.wants_cell() {
            self.sampler
                .add(&upload.writer.last_cell().expect("a cell was just appended"));
        }
        Ok(())
    }

    #[cold]
    fn expired(&self, row: &Row, qualifier: &[u8], timestamp: i64, ttl: Option<i64>) -> Error {
        let lifetime = self.target.family.expiry(0, ttl).unwrap_or_default();
        let message = format!(
            "the cell {}:{} of the row {} would arrive already expired: its timestamp is {}, and {} is {} s",
            self.target.name,
            private(Escaped(qualifier)),
            private(Escaped(&row.key)),
            DateTime::from_timestamp_millis(timestamp).unwrap_or_default(),
            if ttl == Some(lifetime) {
                "its `_ttl`"
            } else {
                "the family's TTL"
            },
            lifetime / 1000,
        );
        Error::new(Reason::BadInput, message)
    }
}
