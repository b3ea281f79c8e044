//! Sorted runs at rest, in staging or in memory. In staging a run is a sequence of frames.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bulkload_base::error::{Error, Reason, Result};
use bulkload_connector::record::{Record, records_in};
use bulkload_storage::{Location, Writer};
use bytes::Bytes;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{BLOCK_BYTES, BLOCK_CAPACITY, Blocks, frame, frame::Packer, oversize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub path: Arc<str>,
    /// Sparse, from the first record on. The last mark has the last record's route and the end of the last frame.
    pub index: Vec<Mark>,
    /// By how much a long record has made its largest block larger than usual. A merge needs room for that.
    #[serde(default)]
    pub oversize: usize,
}

/// The route of the first record of a frame, the frame's offset, and the bytes that compression has saved before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark(
    #[serde(with = "hex")] pub Vec<u8>,
    pub u64,
    #[serde(default, skip_serializing_if = "is_zero")] pub u64,
);

impl Mark {
    fn bytes_before(&self) -> u64 {
        self.1 + self.2
    }
}

/// Whole frames of a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slice {
    pub path: Arc<str>,
    pub start: u64,
    pub end: u64,
    /// The bytes that compression has saved in it.
    #[serde(default, skip_serializing_if = "is_zero")]
    saved: u64,
    /// The run's.
    #[serde(default, skip_serializing_if = "is_zero")]
    oversize: usize,
}

impl Slice {
    /// Before compression.
    pub fn size(&self) -> u64 {
        self.end - self.start + self.saved
    }
}

fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}

impl Run {
    /// Before compression.
    pub fn size(&self) -> u64 {
        self.index.last().map_or(0, Mark::bytes_before)
    }

    /// Each mark's route, and the bytes between it and the next, before compression.
    pub fn spans(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let marks = self.index.iter().tuple_windows();
        marks.map(|(mark, next)| (&*mark.0, next.bytes_before() - mark.bytes_before()))
    }

    /// The frames that may hold routes from `start` up to `end`.
    pub fn slice(&self, start: &[u8], end: Option<&[u8]>) -> Option<Slice> {
        let marks_below =
            |route: &[u8]| self.index.partition_point(|mark| mark.0.as_slice() < route);
        let first = self.index.get(marks_below(start).saturating_sub(1))?;
        let after = end.and_then(|end| self.index.get(marks_below(end)));
        let after = after.or(self.index.last())?;
        (first.1 < after.1).then(|| Slice {
            path: self.path.clone(),
            start: first.1,
            end: after.1,
            saved: after.2 - first.2,
            oversize: self.oversize,
        })
    }
}

/// Keeps runs in memory while they fit, and the rest in a folder of staging.
pub struct RunStore {
    folder: Location,
    room: AtomicU64,
    /// Blocks by path, each with the offset that its frame would have.
    kept: Mutex<HashMap<String, Vec<(u64, Bytes)>>>,
}

impl RunStore {
    /// `room` must be zero if another process is to read the runs.
    pub fn new(folder: Location, room: u64) -> Self {
        Self {
            folder,
            room: room.into(),
            kept: Mutex::default(),
        }
    }

    /// Stores `size` bytes of records, with an index of about `marks` entries.
    pub fn write(
        &self,
        path: &str,
        size: u64,
        blocks: impl Iterator<Item = Result<Bytes>>,
        marks: u64,
        route_of: RouteOf<'_>,
    ) -> Result<Run> {
        let fits = self
            .room
            .fetch_update(Relaxed, Relaxed, |room| room.checked_sub(size + size / 8))
            .is_ok();
        let file = (!fits)
            .then(|| self.folder.child(path).writer())
            .transpose()?;
        let mut writer = RunWriter::new(path, file, size / marks);
        for block in blocks {
            writer.add(block?, route_of)?;
        }
        if fits {
            self.kept()
                .insert(path.to_owned(), std::mem::take(&mut writer.kept));
        }
        writer.finish(route_of)
    }

    /// For a run that must reach the folder, with a mark every `stride` bytes.
    pub fn writer(&self, path: &str, stride: u64) -> Result<RunWriter> {
        Ok(RunWriter::new(
            path,
            Some(self.folder.child(path).writer()?),
            stride,
        ))
    }

    /// Opens nothing until a merge or its first block needs it.
    pub fn read(&self, slice: &Slice) -> Blocks {
        let range = slice.start..slice.end;
        if let Some(blocks) = self.kept().get(&*slice.path) {
            let within = blocks.iter().filter(|(offset, _)| range.contains(offset));
            let within = within.map(|(_, block)| Ok(block.clone()));
            return Blocks::new(within.collect_vec().into_iter());
        }
        let location = self.folder.child(&*slice.path);
        let request = move || {
            let mut reader = location.reader(range, None);
            Box::new(std::iter::from_fn(move || {
                let damaged = |error| {
                    Error::from_io(error, Reason::CorruptStaging).at(format!("reading {location}"))
                };
                frame::read(&mut reader).map_err(damaged).transpose()
            })) as _
        };
        Blocks::fetched(request, slice.oversize)
    }

    /// Frees the blocks in memory that hold only keys from `start` up to `end`, which nobody may read again.
    pub fn release(&self, slice: &Slice, (start, end): (&[u8], Option<&[u8]>)) {
        if let Some(blocks) = self.kept().get_mut(&*slice.path) {
            let below = |key| blocks.partition_point(|(_, block)| Record::at(block).key < key);
            // The last one that starts below the end may reach past it.
            let last = end.map_or(blocks.len(), |end| below(end).saturating_sub(1));
            let first = below(start).min(last);
            blocks.drain(first..last);
        }
    }

    fn kept(&self) -> std::sync::MutexGuard<'_, HashMap<String, Vec<(u64, Bytes)>>> {
        self.kept
            .lock()
            .expect("no thread panics while it holds the map")
    }
}

type RouteOf<'a> = &'a dyn Fn(&[u8]) -> &[u8];

/// Takes sorted records, and makes the index.
#[derive(Default)]
pub struct RunWriter {
    run: Run,
    file: Option<Writer>,
    packer: Packer,
    /// The blocks, if there is no file.
    kept: Vec<(u64, Bytes)>,
    stride: u64,
    offset: u64,
    saved: u64,
    last: Bytes,
    open: Vec<u8>,
}

impl RunWriter {
    fn new(path: &str, file: Option<Writer>, stride: u64) -> Self {
        Self {
            run: Run {
                path: path.into(),
                ..Run::default()
            },
            file,
            stride,
            ..Self::default()
        }
    }

    #[inline]
    pub fn push(&mut self, record: &Record<'_>, route_of: RouteOf<'_>) -> Result<()> {
        record.append_to(&mut self.open);
        if self.open.len() < BLOCK_BYTES {
            return Ok(());
        }
        let block = std::mem::replace(&mut self.open, Vec::with_capacity(BLOCK_CAPACITY));
        self.add(block.into(), route_of)
    }

    pub fn finish(mut self, route_of: RouteOf<'_>) -> Result<Run> {
        if !self.open.is_empty() {
            let block = std::mem::take(&mut self.open);
            self.add(block.into(), route_of)?;
        }
        let last = records_in(&self.last).last();
        self.run.index.extend(
            last.map(|record| Mark(route_of(record.key).to_vec(), self.offset, self.saved)),
        );
        self.file.map(Writer::finish).transpose()?;
        Ok(self.run)
    }

    fn add(&mut self, block: Bytes, route_of: RouteOf<'_>) -> Result<()> {
        if self.offset + self.saved >= self.stride * self.run.index.len() as u64 {
            self.run.index.push(Mark(
                route_of(Record::at(&block).key).to_vec(),
                self.offset,
                self.saved,
            ));
        }
        let whole = frame::HEADER_BYTES + block.len();
        let stored = match &mut self.file {
            Some(file) => self.packer.write(file, &block)?,
            None => {
                self.kept.push((self.offset, block.clone()));
                whole
            }
        };
        self.offset += stored as u64;
        self.saved += (whole - stored) as u64;
        self.run.oversize = self.run.oversize.max(oversize(&block));
        self.last = block;
        Ok(())
    }
}
