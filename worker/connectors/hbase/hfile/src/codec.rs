//! Block compression.
//!
//! GZ is one gzip member. SNAPPY and LZ4 wrap the codec's raw output in Hadoop's block stream, which may repeat:
//!
//! ```text
//! raw length (4) | compressed length (4) | chunk | compressed length (4) | chunk | ...
//! ```
//!
//! ZSTD is either of the two: see [`ZstdFraming`].

use std::io::{self, Read, Write};

use flate2::bufread::MultiGzDecoder;
use lz4::block::CompressionMode;
use serde::{Deserialize, Serialize};

use crate::{
    cell_lz4,
    input::{Input, Malformed},
};

/// A chunk must fit the servers' 256 KiB buffers even when it grows by a sixth, as Snappy's can.
const CHUNK_BYTES: usize = 192 << 10;
/// Cells repeat long keys, so a faster search finds nearly as much: it saves 14% of LZ4's time for 2% more bytes.
const LZ4_MODE: CompressionMode = CompressionMode::FAST(3);
/// One block in so many is compressed both by [`cell_lz4`] and by the library, which is slower and better on long values.
const BLOCKS_PER_TRIAL: u32 = 64;
/// The fastest of libdeflate's levels whose files are no larger than those of zlib's default, which HBase uses.
const GZ_LEVEL: i32 = 5;
const ZSTD_LEVEL: i32 = 3;
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xB5, 0x2F, 0xFD];
const UNDECODABLE: Malformed = Malformed("a block does not decompress to its stated size");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    None,
    Gz,
    Snappy,
    Lz4,
    Zstd(ZstdFraming),
}

/// Files do not say which they have, and a server reads only that of its `hbase.io.compress.zstd.codec`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ZstdFraming {
    /// Hadoop's native codec: a plain zstd stream.
    Hadoop,
    /// The codecs of the `hbase-compression` modules: zstd frames in the block stream.
    HBase,
}

impl Compression {
    fn all(framing: ZstdFraming) -> impl Iterator<Item = Self> {
        [
            Self::None,
            Self::Gz,
            Self::Snappy,
            Self::Lz4,
            Self::Zstd(framing),
        ]
        .into_iter()
    }

    pub fn from_name(name: &str, framing: ZstdFraming) -> Option<Self> {
        Self::all(framing).find(|compression| compression.name().eq_ignore_ascii_case(name))
    }

    /// Reading tells the framings apart by itself.
    pub(super) fn from_code(code: u32) -> Option<Self> {
        Self::all(ZstdFraming::HBase).find(|compression| compression.code() == code)
    }

    pub fn name(self) -> &'static str {
        self.identity().0
    }

    pub(super) fn code(self) -> u32 {
        self.identity().1
    }

    fn identity(self) -> (&'static str, u32) {
        match self {
            Self::Gz => ("GZ", 1),
            Self::None => ("NONE", 2),
            Self::Snappy => ("SNAPPY", 3),
            Self::Lz4 => ("LZ4", 4),
            Self::Zstd(_) => ("ZSTD", 6),
        }
    }

    /// Fills `raw` exactly.
    pub(super) fn decompress(self, packed: &[u8], raw: &mut [u8]) -> Result<(), Malformed> {
        let filled = match self {
            Self::None => (packed.len() == raw.len())
                .then(|| raw.copy_from_slice(packed))
                .is_some(),
            Self::Gz => MultiGzDecoder::new(packed).read_exact(raw).is_ok(),
            // As a raw length, the magic would be far above the limit of a block.
            Self::Zstd(_) if packed.starts_with(&ZSTD_MAGIC) => {
                self.unpack_chunk(packed, raw) == Some(raw.len())
            }
            _ => return self.unpack_stream(Input(packed), raw),
        };
        filled.then_some(()).ok_or(UNDECODABLE)
    }

    fn unpack_stream(self, mut packed: Input<'_>, mut raw: &mut [u8]) -> Result<(), Malformed> {
        while !raw.is_empty() {
            let mut run = raw.split_off_mut(..packed.int()?).ok_or(UNDECODABLE)?;
            while !run.is_empty() {
                let length = packed.int()?;
                let unpacked = self
                    .unpack_chunk(packed.take(length)?, run)
                    .ok_or(UNDECODABLE)?;
                run = &mut run[unpacked..];
            }
        }
        Ok(())
    }

    fn unpack_chunk(self, chunk: &[u8], raw: &mut [u8]) -> Option<usize> {
        match self {
            Self::Snappy => snap::raw::Decoder::new().decompress(chunk, raw).ok(),
            Self::Lz4 => lz4::block::decompress_to_buffer(chunk, Some(raw.len() as i32), raw).ok(),
            _ => zstd::bulk::decompress_to_buffer(chunk, raw).ok(),
        }
    }
}

/// A codec with the state that it keeps from block to block.
pub(super) enum Compressor {
    None,
    Gz(libdeflater::Compressor),
    Snappy(Box<snap::raw::Encoder>),
    Lz4 { blocks: u32, prefers_library: bool },
    Zstd(zstd::bulk::Compressor<'static>, ZstdFraming),
}

impl Compressor {
    pub fn new(compression: Compression) -> io::Result<Self> {
        Ok(match compression {
            Compression::None => Self::None,
            Compression::Gz => {
                let level = libdeflater::CompressionLvl::new(GZ_LEVEL).expect("a level up to 12");
                Self::Gz(libdeflater::Compressor::new(level))
            }
            Compression::Snappy => Self::Snappy(Box::new(snap::raw::Encoder::new())),
            Compression::Lz4 => Self::Lz4 {
                blocks: 0,
                prefers_library: false,
            },
            Compression::Zstd(framing) => {
                Self::Zstd(zstd::bulk::Compressor::new(ZSTD_LEVEL)?, framing)
            }
        })
    }

    /// [`Self::compress`] for a block of plain cells.
    pub fn compress_cells(
        &mut self,
        raw: &[u8],
        has_tags: bool,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        match self {
            Self::Lz4 {
                blocks,
                prefers_library,
            } if raw.len() <= CHUNK_BYTES => pack_stream(raw, out, |cells, room| {
                let is_trial = blocks.is_multiple_of(BLOCKS_PER_TRIAL);
                *blocks = blocks.wrapping_add(1);
                if is_trial {
                    let own = cell_lz4::compress(cells, has_tags, room);
                    let library = pack_lz4(cells, room)?;
                    // Blocks differ from each other by as much.
                    *prefers_library = own > library + library / 50;
                    return Ok(library);
                }
                match prefers_library {
                    true => pack_lz4(cells, room),
                    false => Ok(cell_lz4::compress(cells, has_tags, room)),
                }
            }),
            _ => self.compress(raw, out),
        }
    }

    /// Appends the compressed form of `raw` to `out`.
    pub fn compress(&mut self, raw: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => out.write_all(raw),
            Self::Gz(encoder) => pack_chunk(raw, out, |chunk, room| {
                encoder.gzip_compress(chunk, room).map_err(io::Error::other)
            })
            .map(drop),
            Self::Snappy(encoder) => {
                pack_stream(raw, out, |chunk, room| Ok(encoder.compress(chunk, room)?))
            }
            Self::Lz4 { .. } => pack_stream(raw, out, pack_lz4),
            Self::Zstd(encoder, ZstdFraming::HBase) => pack_stream(raw, out, |chunk, room| {
                encoder.compress_to_buffer(chunk, room)
            }),
            Self::Zstd(encoder, ZstdFraming::Hadoop) => pack_chunk(raw, out, |chunk, room| {
                encoder.compress_to_buffer(chunk, room)
            })
            .map(drop),
        }
    }
}

fn pack_lz4(chunk: &[u8], room: &mut [u8]) -> io::Result<usize> {
    lz4::block::compress_to_buffer(chunk, Some(LZ4_MODE), false, room)
}

fn pack_stream(
    raw: &[u8],
    out: &mut Vec<u8>,
    mut pack: impl FnMut(&[u8], &mut [u8]) -> io::Result<usize>,
) -> io::Result<()> {
    out.extend_from_slice(&(raw.len() as u32).to_be_bytes());
    for chunk in raw.chunks(CHUNK_BYTES) {
        let start = out.len();
        out.extend_from_slice(&[0; 4]);
        let length = pack_chunk(chunk, out, &mut pack)?;
        out[start..start + 4].copy_from_slice(&(length as u32).to_be_bytes());
    }
    Ok(())
}

fn pack_chunk(
    chunk: &[u8],
    out: &mut Vec<u8>,
    pack: impl FnOnce(&[u8], &mut [u8]) -> io::Result<usize>,
) -> io::Result<usize> {
    let start = out.len();
    // Snappy's bound is the largest of the codecs'.
    out.resize(start + chunk.len() + chunk.len() / 6 + 128, 0);
    let length = pack(chunk, &mut out[start..])?;
    out.truncate(start + length);
    Ok(length)
}
