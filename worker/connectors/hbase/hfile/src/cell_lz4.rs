//! LZ4 for a block of plain cells. Most of such a block is keys, whose repeats need no search:
//!
//! ```text
//! the two lengths            as in the last cell with these lengths
//! row | family               as in the cell before
//! qualifier | time | kind    as in the column's last cell, or its last whose value starts alike
//! time | kind                otherwise as in the cell before
//! ```
//!
//! Each of these is only a guess, which is compared before it is used. The output is a series of:
//!
//! ```text
//! two nibbles: the literals' length, the match's less 4 | the rest of the first | literals
//! the match's distance (2, little-endian) | the rest of the second
//! ```

use std::hint::select_unpredictable;

use crate::cell::KEY_TAIL_BYTES;

const MIN_MATCH: usize = 4;
const FULL_NIBBLE: usize = 15;
/// The block's last bytes stay literals. The format asks for 12, and more lets whole words be read.
const MARGIN: usize = 64;
const LENGTHS_BYTES: usize = 8;
const TABLE_BITS: u32 = 12;
/// What is left of a value is searched at every so many bytes, while it has a word.
const STEP: usize = 4;
const WORD: usize = 16;

/// `room` must exceed `cells` by a sixth and 128 bytes. Returns how much of it was filled.
pub(super) fn compress(cells: &[u8], has_tags: bool, room: &mut [u8]) -> usize {
    let mut block = Block {
        cells,
        done: 0,
        room,
        filled: 0,
    };
    let mut table = [0_u16; 1 << TABLE_BITS];
    // How far back the key was last seen. It is never more than `at`.
    let mut distance = |key: u64, at: usize| {
        let slot = key.wrapping_mul(0x9E37_79B1_85EB_CA87) >> (64 - TABLE_BITS);
        let last = std::mem::replace(&mut table[slot as usize], at as u16);
        usize::from((at as u16).wrapping_sub(last))
    };
    let (limit, mut cell) = (cells.len().saturating_sub(MARGIN), 0);
    let (mut previous, mut previous_value) = (0, 0);
    while cell < limit {
        let (lengths, key) = (block.long(cell), cell + LENGTHS_BYTES);
        let value = key + (lengths as u32).swap_bytes() as usize;
        let tags = value + lengths.swap_bytes() as u32 as usize;
        if value >= limit {
            break;
        }
        let (end, family) = (tags.min(limit), key + 2 + block.short(key));
        let qualifier = family + 1 + usize::from(cells[family]);

        let (back, start) = (distance(lengths, cell), cell.max(block.done));
        if start + MIN_MATCH <= key && back != 0 && block.long(cell - back) == lengths {
            block.put_match(start, key - start, back);
        }
        if cell - previous <= usize::from(u16::MAX) {
            block.repeat(key..qualifier, cell - previous);
        }
        let (column, first) = (block.long(qualifier), block.long(value));
        let second = select_unpredictable(end - value >= WORD, block.long(value + 8), 0);
        let alike = distance(
            column ^ first.rotate_left(7) ^ second.rotate_left(13),
            value,
        );
        let any = distance(column, value);
        let back = select_unpredictable(block.long(value - alike) == first, alike, any);
        if back <= qualifier {
            block.repeat(qualifier..end + LENGTHS_BYTES, back);
        }
        // Rows have their own times.
        if block.done < value {
            let near = value - previous_value;
            if previous_value > 0 && near <= usize::from(u16::MAX) {
                block.repeat(block.done.max(value - KEY_TAIL_BYTES)..value, near);
            }
            let start = block.done.max(value - 1);
            if back <= start {
                block.repeat(start..end + LENGTHS_BYTES, back);
            }
        }

        let mut at = block.done.max(value);
        while at + WORD <= end {
            let back = distance(block.long(at), at);
            if back != 0 && block.long(at - back) == block.long(at) {
                while at > block.done.max(back) && cells[at - 1] == cells[at - 1 - back] {
                    at -= 1;
                }
                block.repeat(at..end, back);
            }
            at = block.done.max(at + STEP);
        }
        (previous, previous_value) = (cell, value);
        cell = tags + if has_tags { 2 + block.short(tags) } else { 0 };
    }
    block.put_literals(cells.len(), 0);
    block.filled
}

struct Block<'a> {
    cells: &'a [u8],
    /// How much of `cells` has been written.
    done: usize,
    room: &'a mut [u8],
    filled: usize,
}

impl<'a> Block<'a> {
    #[inline(always)]
    fn bytes<const N: usize>(&self, at: usize) -> &'a [u8; N] {
        self.cells[at..at + N].try_into().expect("it has N bytes")
    }

    #[inline(always)]
    fn short(&self, at: usize) -> usize {
        u16::from_be_bytes(*self.bytes(at)).into()
    }

    #[inline(always)]
    fn long(&self, at: usize) -> u64 {
        u64::from_le_bytes(*self.bytes(at))
    }

    /// Writes a match for the start of `range`, as far as it equals the bytes that lie `back` before it.
    #[inline(always)]
    fn repeat(&mut self, range: std::ops::Range<usize>, back: usize) {
        let mut end = range.start;
        loop {
            let [own, earlier] = [end, end - back].map(|at| self.bytes::<{ 2 * WORD }>(at));
            let [first, second] = [0, 1].map(|half| {
                let word = |bytes: &[u8]| u128::from_le_bytes(bytes.as_chunks().0[half]);
                (word(own) ^ word(earlier)).trailing_zeros() as usize / 8
            });
            let equal = select_unpredictable(first == WORD, first + second, first);
            end += equal;
            if equal < 2 * WORD || end >= range.end {
                break;
            }
        }
        let length = end.min(range.end) - range.start;
        if length >= MIN_MATCH && back != 0 {
            self.put_match(range.start, length, back);
        }
    }

    #[inline(always)]
    fn put_match(&mut self, start: usize, length: usize, back: usize) {
        let (literals, more) = (start - self.done, length - MIN_MATCH);
        if literals < FULL_NIBBLE && more < FULL_NIBBLE + 255 {
            // Copies of fixed lengths, whose excess the next match overwrites.
            let word = self.bytes::<WORD>(self.done);
            let out = &mut self.room[self.filled..self.filled + 2 * WORD];
            let tail = back as u32 | (more.wrapping_sub(FULL_NIBBLE) as u32) << 16;
            out[0] = (literals << 4 | more.min(FULL_NIBBLE)) as u8;
            out[1..1 + WORD].copy_from_slice(word);
            out[1 + literals..5 + literals].copy_from_slice(&tail.to_le_bytes());
            self.filled += 3 + literals + usize::from(more >= FULL_NIBBLE);
        } else {
            self.put_literals(start, more.min(FULL_NIBBLE) as u8);
            self.room[self.filled..][..2].copy_from_slice(&(back as u16).to_le_bytes());
            self.filled += 2;
            self.put_rest(more);
        }
        self.done = start + length;
    }

    #[inline(always)]
    fn put_literals(&mut self, end: usize, match_nibble: u8) {
        let length = end - self.done;
        self.room[self.filled] = (length.min(FULL_NIBBLE) as u8) << 4 | match_nibble;
        self.filled += 1;
        self.put_rest(length);
        self.room[self.filled..][..length].copy_from_slice(&self.cells[self.done..end]);
        self.filled += length;
    }

    /// The part of a length that its nibble can't hold.
    #[inline(always)]
    fn put_rest(&mut self, length: usize) {
        let Some(mut rest) = length.checked_sub(FULL_NIBBLE) else {
            return;
        };
        while rest >= 255 {
            self.room[self.filled] = 255;
            (self.filled, rest) = (self.filled + 1, rest - 255);
        }
        self.room[self.filled] = rest as u8;
        self.filled += 1;
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    /// Few letters, so that guesses hold for some of their bytes. Lengths go past each of the format's steps.
    fn text(random: &mut StdRng, least: usize, longest: usize) -> Vec<u8> {
        let longest = longest.min([3, 20, 300, 70_000][random.random_range(0..100_usize) / 33]);
        let letters = [0, 1, 3, 255][random.random_range(0..4)];
        let length = random.random_range(least..=longest);
        Vec::from_iter((0..length).map(|_| random.random_range(0..=letters)))
    }

    #[test]
    fn the_library_reads_back_cells_of_any_shape() {
        for seed in 0..150 {
            let random = &mut StdRng::seed_from_u64(seed);
            let (has_tags, size) = (seed % 2 == 0, [1, 300, 80_000][seed as usize % 3]);
            let (mut cells, mut row, family) = (Vec::new(), vec![0], text(random, 1, 127));
            while cells.len() < size {
                if random.random_ratio(1, 4) {
                    row = text(random, 1, 32_767);
                }
                let [qualifier, value, tags] = [300, 70_000, 11].map(|most| text(random, 0, most));
                let cell = crate::Cell {
                    row: &row,
                    family: &family,
                    qualifier: &qualifier,
                    timestamp: random.random_range(0..3),
                    kind: crate::Kind::Put,
                    value: &value,
                    ttl: None,
                };
                let lengths = [cell.key().len(), value.len()].map(|it| (it as u32).to_be_bytes());
                cells.extend([lengths.as_flattened(), &cell.key(), &value].concat());
                if has_tags {
                    cells.extend([&(tags.len() as u16).to_be_bytes(), &tags[..]].concat());
                }
            }
            let mut room = vec![0; cells.len() + cells.len() / 6 + 128];
            let length = compress(&cells, has_tags, &mut room);
            let read = lz4::block::decompress(&room[..length], Some(cells.len() as i32));
            assert!(read.is_ok_and(|read| read == cells), "seed {seed}");
        }
    }
}
