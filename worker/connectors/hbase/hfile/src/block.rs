//! The frame around every block.
//!
//! ```text
//! magic (8) | size of payload and checksums (4) | raw size (4) | offset of the last block with this magic, or -1 (8)
//! checksum type (1) | bytes per checksum (4) | size of header and payload (4)
//! payload, compressed
//! a checksum (4) for each run of header and payload
//! ```

use std::io::{self, Read, Write};

use super::{Compression, MAX_BLOCK_BYTES, Result, Settings, codec::Compressor, corrupt};
use crate::input::{Input, Malformed};

pub(super) type Magic = [u8; 8];

pub(super) const DATA: Magic = *b"DATABLK*";
pub(super) const ENCODED_DATA: Magic = *b"DATABLKE";
pub(super) const LEAF_INDEX: Magic = *b"IDXLEAF2";
pub(super) const INTERMEDIATE_INDEX: Magic = *b"IDXINTE2";
pub(super) const ROOT_INDEX: Magic = *b"IDXROOT2";
pub(super) const FILE_INFO: Magic = *b"FILEINF2";
pub(super) const BLOOM_CHUNK: Magic = *b"BLMFBLK2";
pub(super) const BLOOM_METADATA: Magic = *b"BLMFMET2";
pub(super) const DELETE_BLOOM_METADATA: Magic = *b"DFBLMET2";

const HEADER_BYTES: usize = 33;
const BYTES_PER_CHECKSUM: usize = 16 << 10;
const NO_CHECKSUM: u8 = 0;
const CRC32: u8 = 1;
const CRC32C: u8 = 2;

/// Where a block lies, header and checksums included.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Extent {
    pub offset: u64,
    pub size: u32,
}

impl Extent {
    pub fn put(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.offset.to_be_bytes());
        out.extend_from_slice(&self.size.to_be_bytes());
    }
}

pub(super) struct BlockWriter<W> {
    pub out: W,
    pub offset: u64,
    /// Headers and payloads before compression.
    pub raw_bytes: u64,
    compressor: Compressor,
    has_tags: bool,
    /// The offset of the last block of each kind. Backward scans follow these.
    previous: Vec<(Magic, u64)>,
    frame: Vec<u8>,
}

impl<W: Write> BlockWriter<W> {
    pub fn new(out: W, settings: Settings) -> io::Result<Self> {
        Ok(Self {
            out,
            offset: 0,
            raw_bytes: 0,
            compressor: Compressor::new(settings.compression)?,
            has_tags: settings.tags,
            previous: Vec::new(),
            frame: Vec::new(),
        })
    }

    pub fn write(&mut self, magic: Magic, raw: &[u8]) -> io::Result<Extent> {
        let previous = match self.previous.iter_mut().find(|(known, _)| *known == magic) {
            Some((_, offset)) => std::mem::replace(offset, self.offset),
            None => {
                self.previous.push((magic, self.offset));
                u64::MAX
            }
        };
        let frame = &mut self.frame;
        frame.resize(HEADER_BYTES, 0);
        match magic {
            DATA => self.compressor.compress_cells(raw, self.has_tags, frame)?,
            _ => self.compressor.compress(raw, frame)?,
        }
        let checked = frame.len();
        let size = checked + 4 * checked.div_ceil(BYTES_PER_CHECKSUM);
        let int = |value: usize| (value as u32).to_be_bytes();
        let fields: [&[u8]; 7] = [
            &magic,
            &int(size - HEADER_BYTES),
            &int(raw.len()),
            &previous.to_be_bytes(),
            &[CRC32C],
            &int(BYTES_PER_CHECKSUM),
            &int(checked),
        ];
        let mut header = &mut frame[..HEADER_BYTES];
        fields
            .iter()
            .try_for_each(|field| header.write_all(field))?;
        for start in (0..checked).step_by(BYTES_PER_CHECKSUM) {
            let checksum =
                crc_fast::crc32_iscsi(&frame[start..checked.min(start + BYTES_PER_CHECKSUM)]);
            frame.extend_from_slice(&checksum.to_be_bytes());
        }
        self.out.write_all(frame)?;
        let extent = Extent {
            offset: self.offset,
            size: size as u32,
        };
        self.offset += size as u64;
        self.raw_bytes += (HEADER_BYTES + raw.len()) as u64;
        Ok(extent)
    }
}

/// A block as it is stored, with its checksums checked. One value serves for a whole file.
#[derive(Default)]
pub(super) struct Frame {
    pub magic: Magic,
    pub extent: Extent,
    pub raw_size: usize,
    /// Header and payload.
    bytes: Vec<u8>,
}

impl Frame {
    /// Reads the block at `offset`, which is where `input` stands. It must end by `limit`.
    pub fn read(&mut self, input: &mut impl Read, offset: u64, limit: u64) -> Result<()> {
        self.bytes.resize(HEADER_BYTES, 0);
        input.read_exact(&mut self.bytes)?;
        let header =
            Header::parse(&self.bytes, limit.saturating_sub(offset)).map_err(corrupt(offset))?;
        self.bytes.resize(header.size, 0);
        input.read_exact(&mut self.bytes[HEADER_BYTES..])?;
        header.check(&self.bytes).map_err(corrupt(offset))?;
        self.bytes.truncate(header.checked);
        (self.magic, self.raw_size) = (header.magic, header.raw_size);
        self.extent = Extent {
            offset,
            size: header.size as u32,
        };
        Ok(())
    }

    pub fn decompress(&self, compression: Compression, raw: &mut Vec<u8>) -> Result<()> {
        raw.resize(self.raw_size, 0);
        compression
            .decompress(&self.bytes[HEADER_BYTES..], raw)
            .map_err(corrupt(self.extent.offset))
    }
}

struct Header {
    magic: Magic,
    size: usize,
    raw_size: usize,
    checksum_type: u8,
    bytes_per_checksum: usize,
    checked: usize,
}

impl Header {
    fn parse(bytes: &[u8], room: u64) -> Result<Self, Malformed> {
        let mut input = Input(bytes);
        let (magic, size, raw_size) = (input.array()?, HEADER_BYTES + input.int()?, input.int()?);
        input.long()?;
        let (checksum_type, bytes_per_checksum, checked) =
            (input.byte()?, input.int()?, input.int()?);
        if size as u64 > room
            || !(HEADER_BYTES..=size).contains(&checked)
            || bytes_per_checksum == 0
        {
            return Err(Malformed("a block's header has impossible sizes"));
        }
        if size.max(raw_size) > MAX_BLOCK_BYTES {
            return Err(Malformed("a block is larger than the limit of 128 MiB"));
        }
        Ok(Self {
            magic,
            size,
            raw_size,
            checksum_type,
            bytes_per_checksum,
            checked,
        })
    }

    fn check(&self, frame: &[u8]) -> Result<(), Malformed> {
        let (checked, checksums) = frame.split_at(self.checked);
        let checksum = match self.checksum_type {
            NO_CHECKSUM => return Ok(()),
            CRC32 => crc_fast::crc32_iso_hdlc,
            CRC32C => crc_fast::crc32_iscsi,
            _ => return Err(Malformed("a block has an unknown type of checksum")),
        };
        let computed = checked
            .chunks(self.bytes_per_checksum)
            .flat_map(|run| checksum(run).to_be_bytes());
        computed
            .eq(checksums.iter().copied())
            .then_some(())
            .ok_or(Malformed("a block's checksum is wrong"))
    }
}
