//! Gives the Parquet reader the column chunks that it needs, each byte fetched once and few of them held.

use std::{
    io::{self, Read},
    ops::Range,
    sync::{Arc, Mutex, MutexGuard},
};

use bulkload_base::{
    compute::Prefetch,
    error::{Error, Result},
};
use bytes::Bytes;
use itertools::Itertools;
use parquet::{
    errors::ParquetError,
    file::reader::{ChunkReader, Length},
};

use crate::source::{corrupt, limits, stored::Stored, unreadable};

/// How much of the object is held. Chunks that are larger together are fetched a part at a time.
pub const HELD_BYTES: u64 = 32 << 20;
/// Chunks that are this close are fetched in one request.
const GAP_BYTES: u64 = 4 << 10;

/// Bytes of the object, and where they start.
#[derive(Clone, Default)]
pub struct Window {
    pub start: u64,
    pub bytes: Bytes,
}

impl Window {
    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    fn get(&self, range: &Range<u64>) -> Option<Bytes> {
        let holds = self.start <= range.start && range.end <= self.end();
        holds.then(|| {
            self.bytes
                .slice((range.start - self.start) as usize..(range.end - self.start) as usize)
        })
    }
}

/// A range of the object. One part of it is held, and the next is on its way.
struct Span {
    range: Range<u64>,
    window: Window,
    step: u64,
    ahead: Option<Prefetch<Bytes>>,
}

impl Span {
    fn new(range: Range<u64>, step: u64, stored: &Stored, tail: &Window) -> Self {
        let mut span = Self {
            window: Window {
                start: range.start,
                bytes: tail.get(&range).unwrap_or_default(),
            },
            range,
            step,
            ahead: None,
        };
        span.fetch_ahead(stored);
        span
    }

    fn fetch_ahead(&mut self, stored: &Stored) {
        let next = self.window.end()..self.range.end.min(self.window.end() + self.step);
        self.ahead = (!next.is_empty()).then(|| stored.fetch_ahead(next));
    }

    fn get(&mut self, range: Range<u64>, stored: &Stored) -> Result<Bytes> {
        if let Some(bytes) = self.window.get(&range) {
            return Ok(bytes);
        }
        let (start, mut parts) = (range.start, Vec::new());
        if let Some(kept) = self.window.get(&(start..self.window.end().max(start))) {
            parts.push(kept);
            parts.extend(self.ahead.take().map_or(Ok(None), |mut it| it.receive())?);
        }
        // A page may be longer than a step.
        let missing = start + parts.iter().map(Bytes::len).sum::<usize>() as u64..range.end;
        if !missing.is_empty() {
            parts.push(stored.fetch(missing)?);
        }
        parts.retain(|part| !part.is_empty());
        let bytes = match &parts[..] {
            [only] => only.clone(),
            _ => parts.concat().into(),
        };
        self.window = Window { start, bytes };
        self.fetch_ahead(stored);
        Ok(self.window.bytes.slice(..(range.end - start) as usize))
    }
}

struct State {
    stored: Stored,
    /// In order.
    spans: Vec<Span>,
    /// The size of the pages that were opened for the current batch.
    opened: usize,
    /// The library keeps only the text of an error.
    failure: Option<Error>,
}

#[derive(Clone)]
pub struct Pages(Arc<Mutex<State>>);

impl Pages {
    /// Starts to fetch. `tail` is what was fetched with the footer.
    pub fn new(stored: &Stored, mut chunks: Vec<Range<u64>>, tail: &Window) -> Self {
        chunks.sort_by_key(|chunk| chunk.start);
        let total: u64 = chunks.iter().map(|chunk| chunk.end - chunk.start).sum();
        let join = |a: Range<u64>, b: Range<u64>| match total <= HELD_BYTES
            && b.start <= a.end + GAP_BYTES
        {
            true => Ok(a.start..a.end.max(b.end)),
            false => Err((a, b)),
        };
        // The columns are read side by side, so each is fetched in the same number of steps.
        let steps = match total <= HELD_BYTES {
            true => 1,
            false => total.div_ceil(HELD_BYTES / 3),
        };
        let least = HELD_BYTES / 3 / chunks.len().max(1) as u64;
        let spans = chunks.into_iter().coalesce(join).map(|range| {
            let step = (range.end - range.start).div_ceil(steps).max(least);
            Span::new(range, step, stored, tail)
        });
        Self(Arc::new(Mutex::new(State {
            stored: stored.clone(),
            spans: spans.collect(),
            opened: 0,
            failure: None,
        })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub fn start_batch(&self) {
        self.state().opened = 0;
    }

    /// The reason behind an error of the library's.
    pub fn explain(&self, error: impl std::fmt::Display) -> Error {
        self.state()
            .failure
            .take()
            .unwrap_or_else(|| corrupt(bulkload_values::private(error)))
    }

    fn attempt<T>(&self, act: impl FnOnce(&mut State) -> Result<T>) -> Result<T, ParquetError> {
        let mut state = self.state();
        act(&mut state)
            .map_err(|error| ParquetError::General(state.failure.insert(error).to_string()))
    }
}

impl State {
    /// Up to `length` bytes, fewer only where the chunk ends.
    fn get(&mut self, start: u64, length: usize) -> Result<Bytes> {
        if length > limits::PAGE_BYTES {
            return Err(too_large());
        }
        let index = self
            .spans
            .partition_point(|span| span.range.start <= start)
            .checked_sub(1);
        let found = index
            .map(|index| &mut self.spans[index])
            .filter(|span| start <= span.range.end);
        let span = found.ok_or_else(|| corrupt("a page lies outside its column"))?;
        let end = span.range.end.min(start + length as u64);
        span.get(start..end, &self.stored)
    }

    /// Counts the page at `start` before the library allocates what its header claims.
    fn open_page(&mut self, start: u64) -> Result<()> {
        // In Thrift's compact form, 0x15 opens each of the header's first fields: the type, then the size in zigzag.
        if let [0x15, _, 0x15, size @ ..] = &self.get(start, 8)?[..] {
            let length = size
                .iter()
                .position(|&byte| byte < 0x80)
                .map_or(size.len(), |last| last + 1);
            self.opened += size[..length]
                .iter()
                .rfold(0, |size, byte| size << 7 | usize::from(byte & 0x7f))
                >> 1;
        }
        if self.opened > limits::PAGE_BYTES {
            Err(too_large())
        } else {
            Ok(())
        }
    }
}

fn too_large() -> Error {
    let limit = limits::in_mib(limits::PAGE_BYTES);
    unreadable(format!(
        "its pages are larger together than the limit of {limit}; write it with smaller pages"
    ))
}

impl Length for Pages {
    fn len(&self) -> u64 {
        self.state().stored.object.size
    }
}

impl ChunkReader for Pages {
    type T = PageHeader;

    fn get_read(&self, start: u64) -> Result<PageHeader, ParquetError> {
        self.attempt(|state| state.open_page(start))?;
        Ok(PageHeader {
            pages: self.clone(),
            position: start,
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.attempt(|state| match state.get(start, length)? {
            bytes if bytes.len() == length => Ok(bytes),
            _ => Err(corrupt("a page is longer than its column")),
        })
    }
}

pub struct PageHeader {
    pages: Pages,
    position: u64,
}

impl Read for PageHeader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self
            .pages
            .attempt(|state| state.get(self.position, buffer.len()))?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }
}
