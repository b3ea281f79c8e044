//! Writes one family's sorted cells in one forward pass. A data block is a series of:
//!
//! ```text
//! cell | if the file has tags: their length (2) | for a TTL: tag length 9 (2) | tag type 8 (1) | milliseconds (8)
//! ```

use std::{cmp::Ordering, io::Write};

use super::{
    Bloom, Encoding, Error, MAX_BLOCK_SIZE, MAX_CELL_BYTES, Result, Settings, TTL_TAG, block,
    block::BlockWriter,
    bloom::{BloomWriter, row_column_key},
    index::IndexWriter,
    trailer,
    trailer::{COMPARATOR, FileInfo, TRAILER_BYTES, Trailer},
};
use crate::{Cell, Escaped, Kind, MAX_ROW_BYTES, cell::KEY_TAIL_BYTES, input::Input};

/// The lengths of key and value.
const CELL_HEADER_BYTES: usize = 8;
const TTL_TAG_BYTES: u8 = 11;

/// Call [`Self::start_row`] and [`Self::append`] in HBase's order, then [`Self::finish`]. After an error, drop it.
///
/// It holds one data block, one chunk of each bloom filter and the index above the leaves, however wide a row is.
pub struct Writer<W> {
    settings: Settings,
    family: Vec<u8>,
    blocks: BlockWriter<W>,
    /// The open data block. It closes only when another cell comes, so it always holds the last cell.
    data: Vec<u8>,
    encoded: Vec<u8>,
    /// Where the last cell starts in `data`.
    last_start: usize,
    /// What every key of this row starts with: the row and the family, each behind its length.
    key_prefix: Vec<u8>,
    row_is_new: bool,
    index: IndexWriter,
    bloom: BloomWriter,
    /// The rows with a family marker. A ROWCOL filter serves for them too.
    delete_bloom: BloomWriter,
    bloom_key: Vec<u8>,
    last_data_offset: u64,
    statistics: Statistics,
}

struct Statistics {
    cells: u64,
    key_bytes: u64,
    value_bytes: u64,
    earliest_put: i64,
    earliest_hidden: i64,
    latest: i64,
    family_markers: u64,
    has_ttl: bool,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, family: &[u8], settings: Settings) -> Result<Self> {
        if !(1..=i8::MAX as usize).contains(&family.len()) {
            return Err(Error::Misuse(
                "a family name that is empty or longer than 127 bytes",
            ));
        }
        Ok(Self {
            settings: Settings {
                block_size: settings.block_size.clamp(1, MAX_BLOCK_SIZE),
                ..settings
            },
            family: family.to_vec(),
            blocks: BlockWriter::new(out, settings)?,
            data: Vec::new(),
            encoded: Vec::new(),
            last_start: 0,
            key_prefix: Vec::new(),
            row_is_new: true,
            index: IndexWriter::new(settings.index_block_size),
            bloom: BloomWriter::default(),
            delete_bloom: BloomWriter::default(),
            bloom_key: Vec::new(),
            last_data_offset: 0,
            statistics: Statistics {
                cells: 0,
                key_bytes: 0,
                value_bytes: 0,
                earliest_put: i64::MAX,
                earliest_hidden: i64::MAX,
                latest: 0,
                family_markers: 0,
                has_ttl: false,
            },
        })
    }

    /// The row of the cells that follow. It must be above the last.
    #[inline]
    pub fn start_row(&mut self, row: &[u8]) -> Result<()> {
        if !(1..=MAX_ROW_BYTES).contains(&row.len()) {
            return Err(Error::Misuse(
                "a row key that is empty or longer than 32,767 bytes",
            ));
        }
        if row <= self.row() {
            return Err(Error::OutOfOrder {
                previous: Escaped(self.row()).to_string(),
                next: Escaped(row).to_string(),
            });
        }
        self.key_prefix.clear();
        self.key_prefix
            .extend_from_slice(&(row.len() as u16).to_be_bytes());
        self.key_prefix.extend_from_slice(row);
        self.key_prefix.push(self.family.len() as u8);
        self.key_prefix.extend_from_slice(&self.family);
        self.row_is_new = true;
        Ok(())
    }

    /// The row that was started last. It is empty before the first.
    #[inline]
    pub fn row(&self) -> &[u8] {
        row_of(&self.key_prefix, &self.family)
    }

    /// Adds a cell to the row: by qualifier, then newest first, then markers before puts.
    #[inline]
    pub fn append(
        &mut self,
        qualifier: &[u8],
        timestamp: i64,
        kind: Kind,
        value: &[u8],
        ttl: Option<i64>,
    ) -> Result<()> {
        if !(0..i64::MAX).contains(&timestamp) {
            return Err(Error::Misuse(
                "a timestamp that is negative or stands for `latest`",
            ));
        }
        if qualifier.len() + value.len() > MAX_CELL_BYTES {
            return Err(Error::Misuse("a cell of more than 64 MiB"));
        }
        if ttl.is_some() && !self.settings.tags {
            return Err(Error::Misuse("a TTL unless its settings allow tags"));
        }
        let mut tail = [kind as u8; KEY_TAIL_BYTES];
        tail[..8].copy_from_slice(&timestamp.to_be_bytes());
        if self.row_is_new {
            if self.key_prefix.is_empty() {
                return Err(Error::Misuse("a cell without a row"));
            }
        } else if !self.follows_last(qualifier, &tail) {
            let last = self.last_cell().expect("the row has a cell");
            let next = Cell {
                qualifier,
                timestamp,
                kind,
                ..last
            };
            return Err(Error::OutOfOrder {
                previous: last.to_string(),
                next: next.to_string(),
            });
        }
        if self.data.len() >= self.settings.block_size {
            self.close_block()?;
        }

        let key_length = self.key_prefix.len() + qualifier.len() + KEY_TAIL_BYTES;
        self.last_start = self.data.len();
        self.data
            .extend_from_slice(&((key_length as u64) << 32 | value.len() as u64).to_be_bytes());
        self.data.extend_from_slice(&self.key_prefix);
        self.data.extend_from_slice(qualifier);
        self.data.extend_from_slice(&tail);
        self.data.extend_from_slice(value);
        match ttl {
            Some(ttl) => {
                self.data
                    .extend_from_slice(&[0, TTL_TAG_BYTES, 0, TTL_TAG_BYTES - 2, TTL_TAG]);
                self.data.extend_from_slice(&ttl.to_be_bytes());
                self.statistics.has_ttl = true;
            }
            None if self.settings.tags => self.data.extend_from_slice(&[0, 0]),
            None => {}
        }

        if self.row_is_new || self.settings.bloom == Bloom::RowColumn {
            self.add_to_bloom(qualifier);
            self.row_is_new = false;
        }
        let statistics = &mut self.statistics;
        statistics.cells += 1;
        statistics.key_bytes += key_length as u64;
        statistics.value_bytes += value.len() as u64;
        statistics.latest = statistics.latest.max(timestamp);
        match kind {
            Kind::Put => statistics.earliest_put = statistics.earliest_put.min(timestamp),
            _ => self.note_marker(timestamp, kind),
        }
        Ok(())
    }

    /// [`Self::append`] for a whole cell, which starts its row if need be.
    pub fn push(&mut self, cell: &Cell<'_>) -> Result<()> {
        if cell.family != self.family {
            return Err(Error::Misuse("two families"));
        }
        if cell.row != self.row() {
            self.start_row(cell.row)?;
        }
        self.append(
            cell.qualifier,
            cell.timestamp,
            cell.kind,
            cell.value,
            cell.ttl,
        )
    }

    /// The cell that was appended last.
    pub fn last_cell(&self) -> Option<Cell<'_>> {
        super::encoding::read_plain(
            &mut Input(&self.data[self.last_start..]),
            self.settings.tags,
            false,
        )
        .ok()
    }

    /// `created` is in milliseconds. Servers refuse a file without cells, so this does too.
    pub fn finish(mut self, created: i64) -> Result<W> {
        let info = self.file_info(created)?;
        let cells = self.statistics.cells;
        self.close_block()?;
        let Self {
            mut blocks,
            index,
            mut bloom,
            mut delete_bloom,
            settings,
            ..
        } = self;
        bloom.flush(&mut blocks)?;
        delete_bloom.flush(&mut blocks)?;
        let root = index.finish(&mut blocks)?;
        // The index of meta blocks, which we have none of.
        blocks.write(block::ROOT_INDEX, &[])?;
        let file_info_offset = blocks.write(block::FILE_INFO, &info.into_bytes())?.offset;
        bloom.write_metadata(block::BLOOM_METADATA, settings.bloom, &mut blocks)?;
        delete_bloom.write_metadata(block::DELETE_BLOOM_METADATA, Bloom::Row, &mut blocks)?;
        let trailer = Trailer {
            file_info_offset,
            load_on_open_offset: root.offset,
            raw_index_bytes: root.raw_bytes,
            raw_bytes: blocks.raw_bytes + TRAILER_BYTES as u64,
            root_entries: root.entries,
            meta_entries: 0,
            cells,
            index_levels: root.levels,
            first_data_offset: 0,
            last_data_offset: self.last_data_offset,
            comparator: COMPARATOR.to_owned(),
            compression: settings.compression.code(),
            encryption_key: None,
        };
        blocks.out.write_all(&trailer.to_bytes())?;
        Ok(blocks.out)
    }

    /// Whether a key of the last cell's row comes after that cell's.
    #[inline]
    fn follows_last(&self, qualifier: &[u8], tail: &[u8; KEY_TAIL_BYTES]) -> bool {
        let last = &key_at(&self.data, self.last_start)[self.key_prefix.len()..];
        let (last_qualifier, last_tail) = last.split_at(last.len() - KEY_TAIL_BYTES);
        // Qualifiers are short and differ early, where a loop beats a call of `memcmp`.
        match qualifier.iter().cmp(last_qualifier) {
            Ordering::Equal => tail.as_slice() < last_tail,
            order => order.is_gt(),
        }
    }

    #[inline]
    fn add_to_bloom(&mut self, qualifier: &[u8]) {
        let row = row_of(&self.key_prefix, &self.family);
        match self.settings.bloom {
            Bloom::None => {}
            Bloom::Row => self.bloom.add(row),
            Bloom::RowPrefix(length) => self.bloom.add(&row[..row.len().min(length.into())]),
            Bloom::RowColumn => {
                row_column_key(row, qualifier, &mut self.bloom_key);
                self.bloom.add(&self.bloom_key);
            }
        }
    }

    fn note_marker(&mut self, timestamp: i64, kind: Kind) {
        // A read of any earlier time must open this file to find a marker that reaches back.
        let earliest = if matches!(kind, Kind::DeleteColumn | Kind::DeleteFamily) {
            0
        } else {
            timestamp
        };
        self.statistics.earliest_hidden = self.statistics.earliest_hidden.min(earliest);
        if matches!(kind, Kind::DeleteFamily | Kind::DeleteFamilyVersion) {
            self.statistics.family_markers += 1;
            if self.settings.bloom != Bloom::RowColumn {
                self.delete_bloom
                    .add(row_of(&self.key_prefix, &self.family));
            }
        }
    }

    fn close_block(&mut self) -> Result<()> {
        let extent =
            match self
                .settings
                .encoding
                .encode(&self.data, self.settings.tags, &mut self.encoded)
            {
                Some(encoded) => self.blocks.write(block::ENCODED_DATA, encoded)?,
                None => self.blocks.write(block::DATA, &self.data)?,
            };
        self.last_data_offset = extent.offset;
        self.index
            .add(extent, key_at(&self.data, 0), &mut self.blocks)?;
        self.bloom.flush_if_full(&mut self.blocks)?;
        self.delete_bloom.flush_if_full(&mut self.blocks)?;
        self.data.clear();
        Ok(())
    }

    fn file_info(&self, created: i64) -> Result<FileInfo> {
        let last = self.last_cell().ok_or(Error::Misuse("no cells"))?;
        let statistics = &self.statistics;
        let average = |bytes: u64| ((bytes / statistics.cells) as u32).to_be_bytes();
        let mut info = FileInfo::default();
        info.set(trailer::LAST_KEY, last.key());
        info.set(trailer::AVERAGE_KEY_LENGTH, average(statistics.key_bytes));
        info.set(
            trailer::AVERAGE_VALUE_LENGTH,
            average(statistics.value_bytes),
        );
        info.set(trailer::CREATE_TIME, created.to_be_bytes());
        info.set(trailer::BULK_LOAD_TIME, created.to_be_bytes());
        info.set(trailer::BULK_LOAD_TASK, *b"bulkload");
        // A store of one such file is spared its periodic major compaction, which markers still need.
        info.set_flag(
            trailer::MAJOR_COMPACTION,
            statistics.earliest_hidden == i64::MAX && !statistics.has_ttl,
        );
        info.set_flag(
            trailer::EXCLUDE_FROM_MINOR_COMPACTION,
            self.settings.skips_minor_compactions,
        );
        info.set_time_range(
            statistics.earliest_put.min(statistics.earliest_hidden),
            statistics.latest,
        );
        info.set(trailer::EARLIEST_PUT, statistics.earliest_put.to_be_bytes());
        info.set(
            trailer::DELETE_FAMILY_COUNT,
            statistics.family_markers.to_be_bytes(),
        );
        if self.settings.tags {
            let longest = if statistics.has_ttl {
                u32::from(TTL_TAG_BYTES)
            } else {
                0
            };
            info.set(trailer::MAX_TAGS_LENGTH, longest.to_be_bytes());
            info.set_flag(trailer::TAGS_COMPRESSED, false);
        }
        if self.settings.encoding != Encoding::None {
            info.set(trailer::ENCODING, self.settings.encoding.name());
        }
        if let Some(key) = self.bloom.last_key() {
            info.set(trailer::BLOOM_TYPE, self.settings.bloom.name());
            info.set(trailer::LAST_BLOOM_KEY, key);
        }
        if let Bloom::RowPrefix(length) = self.settings.bloom {
            info.set(trailer::BLOOM_PARAMETER, u32::from(length).to_be_bytes());
        }
        Ok(info)
    }
}

#[inline]
fn row_of<'a>(key_prefix: &'a [u8], family: &[u8]) -> &'a [u8] {
    key_prefix
        .get(2..key_prefix.len().saturating_sub(1 + family.len()))
        .unwrap_or_default()
}

#[inline]
fn key_at(data: &[u8], start: usize) -> &[u8] {
    let length = u32::from_be_bytes(*data[start..].first_chunk().expect("a cell starts here"));
    &data[start + CELL_HEADER_BYTES..][..length as usize]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn writer_with_one_cell() -> Writer<Vec<u8>> {
        let mut writer = Writer::new(Vec::new(), b"f", Settings::default()).unwrap();
        writer.start_row(b"r").unwrap();
        writer.append(b"q", 5, Kind::Put, b"v", None).unwrap();
        writer
    }

    #[test]
    fn a_cell_has_the_documented_bytes() {
        let file = writer_with_one_cell().finish(0).unwrap();
        let header =
            b"DATABLK*\0\0\0\x1C\0\0\0\x18\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x02\0\0\x40\0\0\0\0\x39";
        assert_eq!(file[..33], header[..]);
        assert_eq!(
            file[33..57],
            b"\0\0\0\x0F\0\0\0\x01\0\x01r\x01fq\0\0\0\0\0\0\0\x05\x04v"[..]
        );
    }

    #[test]
    fn a_key_that_is_not_above_the_last_is_refused_with_both() {
        let cases = [
            ("p", 5, Kind::Put),
            ("q", 6, Kind::Put),
            ("q", 5, Kind::Put),
            ("q", 5, Kind::DeleteColumn),
        ];
        for (qualifier, timestamp, kind) in cases {
            let error = writer_with_one_cell()
                .append(qualifier.as_bytes(), timestamp, kind, b"", None)
                .unwrap_err();
            assert_eq!(
                error.to_string(),
                format!("r/f:{qualifier}/{timestamp}/{kind:?} must not follow r/f:q/5/Put")
            );
        }
        assert_eq!(
            writer_with_one_cell()
                .start_row(b"r")
                .unwrap_err()
                .to_string(),
            "r must not follow r"
        );
    }

    #[test]
    fn a_file_without_cells_is_refused() {
        let writer = Writer::new(Vec::new(), b"f", Settings::default()).unwrap();
        assert!(matches!(writer.finish(0), Err(Error::Misuse("no cells"))));
    }
}
