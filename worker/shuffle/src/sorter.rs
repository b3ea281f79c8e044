//! Sorts the records of one stream, spilling when told to.

use bulkload_base::error::Result;
use bulkload_connector::record::{Record, RecordBuffer, prefix, records_in};

use super::{BLOCK_BYTES, BLOCK_CAPACITY, Blocks, Merge, scratch::Scratch};

/// Smaller groups of equal prefixes, and keys that agree for longer, are compared whole.
const MIN_GROUP: usize = 16;
const MAX_DEPTH: usize = 256;
/// How many records are fetched from memory at once while a block is filled.
const FETCH_AHEAD: usize = 32;

/// Only so many of each group's records are of use: the first.
#[derive(Clone, Copy)]
pub struct Limit {
    pub records: u64,
    /// The part of a key that names its group.
    pub group_of: fn(&[u8]) -> &[u8],
}

/// All that a [`Sorter`] has kept.
pub struct Sorted {
    pub blocks: Blocks,
    /// These two include what is past the limit.
    pub size: u64,
    pub records: u64,
}

#[derive(Default)]
pub struct Sorter {
    limit: Option<Limit>,
    records: u64,
    buffers: Vec<Vec<u8>>,
    entries: Vec<Entry>,
    memory: usize,
    size: u64,
    spills: Vec<Blocks>,
    scratch: Scratch,
}

impl Sorter {
    /// It may drop the records past `limit`.
    pub fn new(limit: Option<Limit>) -> Self {
        Self {
            limit,
            ..Self::default()
        }
    }

    pub fn add(&mut self, RecordBuffer { mut bytes, count }: RecordBuffer) {
        if count == 0 {
            return;
        }
        if bytes.capacity() > bytes.len() + bytes.len() / 4 {
            bytes = bytes.to_vec();
        }
        // Now, while the records are in the processor's cache.
        let mut position = (self.buffers.len() as u64) << OFFSET_BITS;
        self.entries.reserve(count);
        for record in records_in(&bytes) {
            let prefix = prefix(record.key, 0);
            self.entries.push(Entry { prefix, position });
            position += record.size() as u64;
        }
        self.records += count as u64;
        self.memory += bytes.capacity();
        self.size += bytes.len() as u64;
        self.buffers.push(bytes);
    }

    /// What sorting the held records takes, and what [`Self::spill`] frees.
    pub fn memory(&self) -> usize {
        self.memory + self.entries.capacity() * size_of::<Entry>()
    }

    /// The bytes of all records, the spilled ones included.
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn spill(&mut self) -> Result<()> {
        let sorted = self.sort();
        self.spills.push(self.scratch.spill(sorted)?.blocks());
        Ok(())
    }

    /// `memory` bounds the merge of the spills.
    pub fn finish(mut self, memory: usize) -> Result<Sorted> {
        let blocks = if self.spills.is_empty() {
            self.sort()
        } else {
            self.spill()?;
            drop(self.scratch);
            Merge::new(self.spills, &[], memory)?.into_blocks()
        };
        Ok(Sorted {
            blocks,
            size: self.size,
            records: self.records,
        })
    }

    fn sort(&mut self) -> Blocks {
        let buffers = Buffers(std::mem::take(&mut self.buffers));
        let mut entries = std::mem::take(&mut self.entries);
        self.memory = 0;
        entries.sort_unstable_by_key(|entry| entry.prefix);
        // Ties are sorted as the blocks are filled, so that each record comes from memory once.
        let (limit, mut group, mut seen) = (self.limit, Vec::new(), 0);
        let (mut next, mut fetched, mut sorted) = (0, 0, 0);
        Blocks::new(std::iter::from_fn(move || {
            let mut block = Vec::with_capacity(BLOCK_CAPACITY);
            while next < entries.len() && block.len() < BLOCK_BYTES {
                if fetched < entries.len().min(next + MIN_GROUP) {
                    let end = entries.len().min(fetched + FETCH_AHEAD);
                    buffers.fetch(&entries[fetched..end]);
                    fetched = end;
                }
                if next == sorted {
                    let rest = &mut entries[next..];
                    let is_tied = |entry: &&Entry| entry.prefix == rest[0].prefix;
                    let tied = rest.iter().take_while(is_tied).count();
                    buffers.sort_ties(&mut rest[..tied], 0);
                    sorted += tied;
                }
                let bytes = buffers.bytes(&entries[next]);
                let record = Record::at(bytes);
                next += 1;
                if let Some(Limit { records, group_of }) = limit {
                    if group_of(record.key) != group {
                        group_of(record.key).clone_into(&mut group);
                        seen = 0;
                    }
                    seen += 1;
                    if seen > records {
                        continue;
                    }
                }
                block.extend_from_slice(&bytes[..record.size()]);
            }
            (!block.is_empty()).then(|| Ok(block.into()))
        }))
    }
}

const OFFSET_BITS: u32 = 36;

#[derive(Clone, Copy)]
struct Entry {
    prefix: u64,
    /// The buffer's number, then the offset in it. So it is also the order of arrival.
    position: u64,
}

struct Buffers(Vec<Vec<u8>>);

impl Buffers {
    #[inline]
    fn bytes(&self, entry: &Entry) -> &[u8] {
        &self.0[(entry.position >> OFFSET_BITS) as usize]
            [(entry.position & ((1 << OFFSET_BITS) - 1)) as usize..]
    }

    #[inline]
    fn record(&self, entry: &Entry) -> Record<'_> {
        Record::at(self.bytes(entry))
    }

    /// Sorted order is random order in memory. These loads do not depend on each other, so their cache misses overlap.
    fn fetch(&self, entries: &[Entry]) {
        let touch = |entry| {
            let bytes = self.bytes(entry);
            [0, 64, 128]
                .iter()
                .fold(0, |sum, &offset| sum ^ bytes[offset.min(bytes.len() - 1)])
        };
        std::hint::black_box(entries.iter().map(touch).fold(0, |sum, byte| sum ^ byte));
    }

    /// Takes entries whose keys agree up to eight bytes past `depth`. It sorts eight more at a time, so that nearly all
    /// comparisons stay inside `entries`.
    #[inline]
    fn sort_ties(&self, entries: &mut [Entry], depth: usize) {
        let deeper = depth + 8;
        if entries.len() >= MIN_GROUP && deeper < MAX_DEPTH && self.load_prefixes(entries, deeper) {
            entries.sort_unstable_by_key(|entry| entry.prefix);
            for tied in entries.chunk_by_mut(|a, b| a.prefix == b.prefix) {
                self.sort_ties(tied, deeper);
            }
        } else if entries.len() > 1 {
            entries.sort_unstable_by_key(|entry| {
                let record = self.record(entry);
                (record.key, record.ordinal, record.tie, entry.position)
            });
        }
    }

    /// Says whether any key reaches `depth`.
    fn load_prefixes(&self, entries: &mut [Entry], depth: usize) -> bool {
        let mut reached = false;
        for entry in entries {
            let key = self.record(entry).key;
            entry.prefix = prefix(key, depth);
            reached |= key.len() > depth;
        }
        reached
    }
}
