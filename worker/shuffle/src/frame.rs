//! A block at rest, in staging or in scratch.
//!
//! ```text
//! frame     length (4) | CRC32C of the length (4) | CRC32C of the content (4) | content        integers little-endian
//! content   the block; or, if the length's top bit is set, the block's length (4) and its LZ4
//! ```

use std::io::{self, BufRead, ErrorKind, Write};

use bytes::Bytes;
use lz4::block::{CompressionMode, compress_to_buffer, decompress};

pub(super) const HEADER_BYTES: usize = 12;
const IS_PACKED: u32 = 1 << 31;
/// After a block that did not halve, so many are not tried.
const UNTRIED_BLOCKS: u32 = 63;
/// A reader holds a block in both forms for a moment, and a merge has no room for that with a long record.
const MAX_PACKED_BYTES: usize = 1 << 20;

/// Compresses the blocks that halve. For the others LZ4 takes more of a core than sending the bytes that it saves.
#[derive(Default)]
pub(super) struct Packer {
    room: Vec<u8>,
    untried: u32,
}

impl Packer {
    /// Returns the frame's size.
    pub fn write(&mut self, writer: &mut impl Write, block: &[u8]) -> io::Result<usize> {
        if self.untried > 0 || block.len() > MAX_PACKED_BYTES {
            self.untried = self.untried.saturating_sub(1);
            return write(writer, block);
        }
        self.room.resize(block.len() / 2, 0);
        // The library's only failure is a lack of room.
        match compress_to_buffer(block, Some(CompressionMode::FAST(3)), true, &mut self.room) {
            Ok(length) => write_flagged(writer, &self.room[..length], IS_PACKED),
            Err(_) => {
                self.untried = UNTRIED_BLOCKS;
                write(writer, block)
            }
        }
    }
}

/// Returns the frame's size.
pub(super) fn write(writer: &mut impl Write, block: &[u8]) -> io::Result<usize> {
    write_flagged(writer, block, 0)
}

fn write_flagged(writer: &mut impl Write, content: &[u8], flag: u32) -> io::Result<usize> {
    let length = i32::try_from(content.len()).map_err(io::Error::other)?;
    let length = (length as u32 | flag).to_le_bytes();
    writer.write_all([length, checksum(&length), checksum(content)].as_flattened())?;
    writer.write_all(content)?;
    Ok(HEADER_BYTES + content.len())
}

pub(super) fn read(reader: &mut impl BufRead) -> io::Result<Option<Bytes>> {
    if reader.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let damaged = || io::Error::new(ErrorKind::InvalidData, "a block fails its checksum");
    let mut header = [[0; 4]; 3];
    reader.read_exact(header.as_flattened_mut())?;
    let [length, length_checksum, content_checksum] = header;
    if checksum(&length) != length_checksum {
        return Err(damaged());
    }
    let length = u32::from_le_bytes(length);
    let mut content = vec![0; (length & !IS_PACKED) as usize];
    reader.read_exact(&mut content)?;
    if checksum(&content) != content_checksum {
        return Err(damaged());
    }
    if length & IS_PACKED != 0 {
        content = decompress(&content, None)?;
    }
    Ok(Some(content.into()))
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc_fast::crc32_iscsi(bytes).to_le_bytes()
}
