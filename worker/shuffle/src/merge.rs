//! Merges sorted streams. Records that tie come in the order of their streams.

use bulkload_base::error::Result;
use bulkload_connector::record::{Record, Records, prefix};
use bytes::Bytes;
use itertools::Itertools;

use super::{BLOCK_BYTES, BLOCK_CAPACITY, Blocks, scratch::Scratch};

/// What an open stream holds: a block, and the chunks that its reader has fetched ahead.
const STREAM_MEMORY: usize = 2 << 20;
const MIN_FAN_IN: usize = 4;
/// Each stream from S3 is a connection, and 256 open files is a common limit.
const MAX_FAN_IN: usize = 96;

pub struct Merge {
    cursors: Vec<Cursor>,
    /// A tournament: the loser at each inner node, and the overall winner at 0. Cursor `i` is leaf `len + i`.
    tree: Vec<usize>,
    /// The winner's record has been handed out.
    taken: bool,
}

impl Merge {
    /// Starts at the first key that is not below `start`. Streams that `memory` can't hold open are first merged
    /// into spills.
    pub fn new(mut streams: Vec<Blocks>, start: &[u8], memory: usize) -> Result<Self> {
        let oversize = streams.iter().map(|it| it.oversize).max().unwrap_or(0);
        let fan_in = (memory / (STREAM_MEMORY + oversize)).clamp(MIN_FAN_IN, MAX_FAN_IN);
        let (mut next, mut scratch) = (0, Scratch::default());
        // Neighbours only, to keep ties in order, and no more of them than it takes.
        let count = |streams: usize| (fan_in / 2).min((streams + 1).saturating_sub(fan_in));
        while streams.len() > fan_in {
            let own = count(streams.len());
            if next + own > streams.len() {
                // A file for each pass, so that the last one's is freed.
                (next, scratch) = (0, Scratch::default());
            }
            // The next group's transfers run while this one's arrive and are merged.
            let following = count(streams.len() + 1 - own);
            let requested = streams[next..].iter().take(own + following);
            requested.for_each(Blocks::request);
            let merged = Self::open(streams.drain(next..next + own).collect(), start)?;
            let spill = scratch.spill(merged.into_blocks())?;
            streams.insert(next, spill.blocks());
            next += 1;
        }
        Self::open(streams, start)
    }

    fn open(mut streams: Vec<Blocks>, start: &[u8]) -> Result<Self> {
        if streams.is_empty() {
            streams.push(Blocks::new(std::iter::empty()));
        }
        streams.iter().for_each(Blocks::request);
        let cursors = streams.into_iter().map(|it| Cursor::open(it, start));
        let cursors: Vec<_> = cursors.try_collect()?;
        let mut merge = Self {
            tree: vec![0; cursors.len()],
            cursors,
            taken: false,
        };
        merge.tree[0] = merge.play(1);
        Ok(merge)
    }

    /// The records below `end`. The rest stay for the next call.
    pub fn until<'a>(&'a mut self, end: Option<&'a [u8]>) -> Until<'a> {
        Until {
            merge: self,
            end: end.map(|end| (prefix(end, 0), end)),
        }
    }

    /// The next record, if it is below `end`.
    #[inline]
    pub fn next_below(&mut self, end: Option<&[u8]>) -> Result<Option<Record<'_>>> {
        let is_past = self.until(end).is_empty()?;
        Ok(self.take(is_past))
    }

    #[inline]
    fn take(&mut self, is_past: bool) -> Option<Record<'_>> {
        self.taken = !is_past;
        self.cursors[self.tree[0]].record().filter(|_| !is_past)
    }

    pub(super) fn into_blocks(mut self) -> Blocks {
        let mut fill = move || {
            let mut block = Vec::with_capacity(BLOCK_CAPACITY);
            let mut records = self.until(None);
            while block.len() < BLOCK_BYTES
                && let Some(record) = records.next()?
            {
                record.append_to(&mut block);
            }
            Ok((!block.is_empty()).then(|| block.into()))
        };
        Blocks::new(std::iter::from_fn(move || fill().transpose()))
    }

    /// Fills the tree below `node` and returns its winner.
    fn play(&mut self, node: usize) -> usize {
        if node >= self.cursors.len() {
            return node - self.cursors.len();
        }
        let (left, right) = (self.play(2 * node), self.play(2 * node + 1));
        let (winner, loser) = if self.precedes(left, right) {
            (left, right)
        } else {
            (right, left)
        };
        self.tree[node] = loser;
        winner
    }

    #[inline]
    fn winner(&mut self) -> Result<&Cursor> {
        if std::mem::take(&mut self.taken) {
            let mut winner = self.tree[0];
            self.cursors[winner].advance()?;
            let mut node = (self.cursors.len() + winner) / 2;
            while node > 0 {
                let rival = self.tree[node];
                // Either is as likely to win, so a branch would be mispredicted half of the time.
                let overtaken = self.precedes(rival, winner);
                self.tree[node] = std::hint::select_unpredictable(overtaken, winner, rival);
                winner = std::hint::select_unpredictable(overtaken, rival, winner);
                node /= 2;
            }
            self.tree[0] = winner;
        }
        Ok(&self.cursors[self.tree[0]])
    }

    #[inline(always)]
    fn precedes(&self, a: usize, b: usize) -> bool {
        let (first, second) = (&self.cursors[a], &self.cursors[b]);
        if first.prefix != second.prefix {
            return first.prefix < second.prefix;
        }
        self.precedes_in_tie(a, b)
    }

    fn precedes_in_tie(&self, a: usize, b: usize) -> bool {
        match (self.cursors[a].record(), self.cursors[b].record()) {
            (Some(first), Some(second)) => {
                (first.key, first.ordinal, first.tie, a)
                    < (second.key, second.ordinal, second.tie, b)
            }
            (first, _) => first.is_some(),
        }
    }
}

pub struct Until<'a> {
    merge: &'a mut Merge,
    end: Option<(u64, &'a [u8])>,
}

impl Until<'_> {
    #[inline]
    pub fn is_empty(&mut self) -> Result<bool> {
        let cursor = self.merge.winner()?;
        Ok(match self.end {
            Some(end) if cursor.prefix >= end.0 => cursor
                .record()
                .is_none_or(|record| (cursor.prefix, record.key) >= end),
            _ => cursor.block.is_empty(),
        })
    }
}

impl Records for Until<'_> {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        let is_past = self.is_empty()?;
        Ok(self.merge.take(is_past))
    }
}

struct Cursor {
    blocks: Blocks,
    /// Empty at the end.
    block: Bytes,
    offset: usize,
    /// These two are of the record at `offset`. The prefix is the highest at the end.
    size: usize,
    prefix: u64,
}

impl Cursor {
    fn open(blocks: Blocks, start: &[u8]) -> Result<Self> {
        let mut cursor = Self {
            blocks,
            block: Bytes::new(),
            offset: 0,
            size: 0,
            prefix: 0,
        };
        cursor.advance()?;
        while cursor.record().is_some_and(|record| record.key < start) {
            cursor.advance()?;
        }
        Ok(cursor)
    }

    #[inline]
    fn record(&self) -> Option<Record<'_>> {
        (self.offset < self.block.len()).then(|| Record::at(&self.block[self.offset..]))
    }

    #[inline]
    fn advance(&mut self) -> Result<()> {
        self.offset += self.size;
        if self.offset == self.block.len() {
            // The old one goes first, as both may be large.
            (self.block, self.offset) = (Bytes::new(), 0);
            self.block = self.blocks.next().transpose()?.unwrap_or_default();
        }
        (self.prefix, self.size) = self
            .record()
            .map_or((u64::MAX, 0), |it| (prefix(it.key, 0), it.size()));
        Ok(())
    }
}
