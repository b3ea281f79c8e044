//! HFile version 3. Integers are big-endian.
//!
//! ```text
//! data blocks, with leaf index blocks and bloom chunks among them
//! intermediate index blocks
//! root index block               <- the trailer's load-on-open offset
//! meta index block, empty
//! file info block
//! bloom metadata blocks
//! trailer, 4096 bytes
//! ```
//!
//! This crate knows nothing of the network, S3 or SQL.

mod block;
mod bloom;
pub mod cell;
mod cell_lz4;
mod codec;
mod encoder;
mod encoding;
#[cfg(test)]
mod golden;
mod index;
pub mod input;
mod inspect;
mod reader;
mod trailer;
mod writer;

use serde::{Deserialize, Serialize};

pub use self::{
    bloom::Bloom,
    cell::{Cell, Escaped, Kind, MAX_ROW_BYTES, unescape},
    codec::{Compression, ZstdFraming},
    encoder::Encoding,
    input::Malformed,
    inspect::inspect,
    reader::Reader,
    trailer::{BytesPair, PROTOBUF_MAGIC},
    writer::Writer,
};

/// The most that a cell's qualifier and value may hold together.
pub const MAX_CELL_BYTES: usize = 64 << 20;
/// HBase's own limit on a family's `BLOCKSIZE`.
pub const MAX_BLOCK_SIZE: usize = 16 << 20;
/// Above any block that we write, so that a corrupt length can't ask for more memory.
const MAX_BLOCK_BYTES: usize = 128 << 20;
pub(crate) const TTL_TAG: u8 = 8;

/// How a file is written.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub compression: Compression,
    pub bloom: Bloom,
    pub encoding: Encoding,
    /// A data block closes once it holds this many bytes, before they are encoded.
    pub block_size: usize,
    /// The same for a block of the index.
    pub index_block_size: usize,
    /// Whether cells may have a TTL. It costs every cell two bytes.
    pub tags: bool,
    /// Whether only a major compaction rewrites the file. A minor one takes any file under 128 MB, however little it is
    /// merged with.
    #[serde(default)]
    pub skips_minor_compactions: bool,
}

/// HBase's defaults.
impl Default for Settings {
    fn default() -> Self {
        Self {
            compression: Compression::None,
            bloom: Bloom::Row,
            encoding: Encoding::None,
            block_size: 64 << 10,
            index_block_size: 128 << 10,
            tags: false,
            skips_minor_compactions: false,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("not an HFile, or one that was cut short: it has no trailer")]
    NoTrailer,
    #[error("corrupt HFile at byte {offset}: {cause}")]
    Corrupt { offset: u64, cause: Malformed },
    #[error("can't read an HFile with {0}")]
    Unsupported(String),
    #[error("{next} must not follow {previous}")]
    OutOfOrder { previous: String, next: String },
    /// The caller gave the writer what the format can't hold.
    #[error("an HFile can't hold {0}")]
    Misuse(&'static str),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

fn corrupt(offset: u64) -> impl Fn(Malformed) -> Error {
    move |cause| Error::Corrupt { offset, cause }
}
