//! The bytes of one pinned object.

use std::{
    io::{self, BufRead, Read},
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bulkload_base::{compute::Prefetch, error::Result};
use bulkload_connector::source::Fetch;
use bulkload_storage::{Location, Object, Reader};
use bytes::Bytes;
use futures::FutureExt;
use tokio::sync::Semaphore;

/// How far a reader goes at first when it only wants a header, or the end of its last record.
pub const GLANCE: u64 = 4 << 10;
const REQUESTS_AT_ONCE: usize = 32;

#[derive(Clone)]
pub struct Stored {
    pub location: Location,
    pub object: Object,
    /// Its end, or all of it, if that was fetched ahead.
    content: Option<Bytes>,
    streamed: Arc<AtomicU64>,
    requests: Arc<Semaphore>,
}

impl Stored {
    /// `origins` has a location in the store of each of the source's URIs.
    pub fn new(origins: &[Location], object: &Object) -> Self {
        Self {
            location: origins[object.origin].at(&object.key),
            object: object.clone(),
            content: None,
            streamed: Arc::default(),
            requests: Arc::new(Semaphore::new(REQUESTS_AT_ONCE)),
        }
    }

    /// Its last bytes, for [`Self::holding`], and how many they are.
    pub fn ending(self, bytes: u64) -> Option<Fetch> {
        let range = self.object.size - bytes..self.object.size;
        (bytes > 0).then(|| (bytes, async move { self.get(range).await }.boxed()))
    }

    pub fn holding(self, content: Option<Bytes>) -> Self {
        Self { content, ..self }
    }

    fn held(&self, range: &Range<u64>) -> Option<Bytes> {
        let content = self.content.as_ref()?;
        let start = self.object.size - content.len() as u64;
        content
            .get(range.start.checked_sub(start)? as usize..range.end.checked_sub(start)? as usize)
            .map(|part| content.slice_ref(part))
    }

    /// How far the latest stream has got.
    pub fn streamed(&self) -> u64 {
        self.streamed.load(Relaxed)
    }

    pub fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        self.location.block_on(self.get(range))
    }

    async fn get(&self, range: Range<u64>) -> Result<Bytes> {
        match self.held(&range) {
            Some(bytes) => Ok(bytes),
            None => {
                self.location
                    .get_range(range, Some(&self.object.version))
                    .await
            }
        }
    }

    /// [`Self::fetch`] in the background.
    pub fn fetch_ahead(&self, range: Range<u64>) -> Prefetch<Bytes> {
        let stored = self.clone();
        Prefetch::start(|feed| async move {
            let _turn = stored.requests.acquire().await;
            feed.send(stored.get(range).await?).await
        })
    }

    /// Reads from `start` to the object's end, but asks for what lies past `likely_end` only when it gets there.
    pub fn read(&self, start: u64, likely_end: u64) -> Onward {
        let start = start.min(self.object.size);
        let end = likely_end
            .max(start)
            .saturating_add(GLANCE)
            .min(self.object.size);
        Onward {
            stored: self.clone(),
            reader: self.request(start..end),
            position: start,
            end,
            step: GLANCE,
        }
    }

    fn request(&self, range: Range<u64>) -> Reader {
        match self.held(&range) {
            Some(bytes) => bytes.into(),
            None => self.location.fast_reader(range, Some(&self.object.version)),
        }
    }
}

pub struct Onward {
    stored: Stored,
    reader: Reader,
    position: u64,
    /// Where the current request ends.
    end: u64,
    step: u64,
}

impl Onward {
    pub fn position(&self) -> u64 {
        self.position
    }
}

impl BufRead for Onward {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let size = self.stored.object.size;
        if self.position == size {
            return Ok(&[]);
        }
        if self.position == self.end {
            self.step = self.step.saturating_mul(4);
            self.end = size.min(self.end.saturating_add(self.step));
            self.reader = self.stored.request(self.position..self.end);
        }
        self.reader.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.position += amount as u64;
        self.stored.streamed.store(self.position, Relaxed);
        self.reader.consume(amount);
    }
}

impl Read for Onward {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
