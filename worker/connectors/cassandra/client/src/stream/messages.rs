//! The bytes of the streaming protocol. Numbers are big-endian, text is a u16 length and UTF-8, and an address is a
//! length byte, the IP address and a u16 port. A message is a type byte and a body, with no length.
//!
//! ```text
//! handshake  magic | i32 flags | address | CRC32
//!   reply    i32 highest version | i32 chosen version | CRC32
//! INIT       10 | address | i32 session index | plan id | "Bulk Load" | 0: no repair | i32 0: no preview
//! SYN        1 | i32 0 requests | i32 1 summary | table id | i32 files | i64 bytes
//!   SYNACK   8 | i32 0 summaries
//! STREAM     2 | table id | address | plan id | 0: not the follower | i32 session index | i32 sequence
//!              | i64 0: unrepaired | 0: no repair | "nb" | "big" | i64 partitions | i32 count | (i64 start, end)...
//!              | chunks | i32 level | serialization header | table id | 1 and a manifest if entire, else 0 | payload
//!   RECEIVED 3 | table id | i32 sequence
//!   COMPLETE 5,  FAILED 6,  KEEP_ALIVE 7
//!
//! chunks     i32 -1, or: i32 count | (i64 offset, i32 length without its CRC)... | codec | i32 0 options
//!              | i32 chunk length | i32 longest compressed chunk
//! manifest   vint count | (name, vint size)... | vint length | first key
//! frame      i32 compressed length | i32 plain length | LZ4 block
//! ```
//!
//! The payload of an entire SSTable is its components, back to back. That of a partial one is sections of Data.db:
//! the chunks that hold them if it is compressed, and otherwise their bytes in frames.

use std::{
    net::{IpAddr, SocketAddr},
    ops::{Range, RangeInclusive},
    time::SystemTime,
};

use bulkload_sstable::{
    bytes::put_vint,
    sstable::{Component, CompressionInfo, FORMAT, SsTable, VERSION},
};
use bytes::BufMut;
use uuid::{Builder, Uuid};

use super::Sections;

const SYN: u8 = 1;
const STREAM: u8 = 2;
pub const RECEIVED: u8 = 3;
pub const COMPLETE: u8 = 5;
pub const FAILED: u8 = 6;
pub const KEEP_ALIVE: u8 = 7;
pub const SYNACK: u8 = 8;
const INIT: u8 = 10;

/// Those of Cassandra 4 and 5.0. Their streaming messages are the same.
pub const VERSIONS: RangeInclusive<u8> = 12..=13;
/// The most plain bytes in a frame.
pub const FRAME_LENGTH: usize = 64 << 10;

const MAGIC: u32 = 0xCA55_2DFA;
const STREAMING_FLAG: u8 = 1 << 3;
/// Under some other names a node would not update materialized views.
const OPERATION: &str = "Bulk Load";
const CHUNK_CRC_LENGTH: u64 = 4;

pub fn handshake(sender: IpAddr, versions: &RangeInclusive<u8>) -> Vec<u8> {
    let mut out = MAGIC.to_be_bytes().to_vec();
    out.extend([
        *versions.end(),
        *versions.start(),
        *versions.start(),
        STREAMING_FLAG,
    ]);
    put_address(&mut out, sender);
    out.put_u32(crc(&out));
    out
}

/// The version that the node chose, unless these bytes are no reply to a handshake.
pub fn chosen_version(reply: &[u8; 12]) -> Option<u8> {
    (reply[8..] == crc(&reply[..8]).to_be_bytes() && reply[4..7] == [0; 3]).then_some(reply[7])
}

fn crc(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iso_hdlc(&[&MAGIC.to_le_bytes(), bytes].concat())
}

/// What every message of one session repeats.
pub struct Plan {
    sender: IpAddr,
    id: Uuid,
    table_id: Uuid,
}

/// What follows a STREAM message.
pub enum Payload<'a> {
    Entire(&'a [(Component, u64)]),
    /// The chunks with these numbers, of a Data.db of this size.
    Chunks {
        info: &'a CompressionInfo,
        numbers: Vec<Range<usize>>,
        stored_length: u64,
    },
    Frames,
}

impl Plan {
    pub fn new(sender: SocketAddr, table_id: Uuid) -> Self {
        // A node insists on a time-based UUID.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (ticks, _) =
            uuid::Timestamp::from_unix_time(now.as_secs(), now.subsec_nanos(), 0, 0).to_gregorian();
        let [.., a, b, c, d, e, f] = Uuid::new_v4().into_bytes();
        let id = Builder::from_gregorian_timestamp(ticks, sender.port(), &[a, b, c, d, e, f])
            .into_uuid();
        Self {
            sender: sender.ip(),
            id,
            table_id,
        }
    }

    /// INIT and SYN. The node commits when exactly `files` have come, and an entire SSTable counts once for each of
    /// its components.
    pub fn opening(&self, files: usize, bytes: u64) -> Vec<u8> {
        let mut out = vec![INIT];
        put_address(&mut out, self.sender);
        out.put_i32(0);
        out.put_slice(self.id.as_bytes());
        put_text(&mut out, OPERATION);
        out.put_u8(0);
        out.put_i32(0);

        out.put_u8(SYN);
        out.put_i32(0);
        out.put_i32(1);
        out.put_slice(self.table_id.as_bytes());
        out.put_i32(files as i32);
        out.put_u64(bytes);
        out
    }

    /// A STREAM message, up to its payload.
    pub fn stream(
        &self,
        sequence: usize,
        sstable: &SsTable,
        sections: &Sections,
        payload: &Payload<'_>,
    ) -> Vec<u8> {
        let mut out = vec![STREAM];
        out.put_slice(self.table_id.as_bytes());
        put_address(&mut out, self.sender);
        out.put_slice(self.id.as_bytes());
        out.put_u8(0);
        out.put_i32(0);
        out.put_i32(sequence as i32);
        out.put_i64(0);
        out.put_u8(0);

        put_text(&mut out, VERSION);
        put_text(&mut out, FORMAT);
        out.put_u64(sections.partitions);
        out.put_i32(sections.data.len() as i32);
        for section in &sections.data {
            out.put_u64(section.start);
            out.put_u64(section.end);
        }
        match payload {
            Payload::Chunks {
                info,
                numbers,
                stored_length,
            } => put_chunks(&mut out, info, numbers, *stored_length),
            Payload::Entire(_) | Payload::Frames => out.put_i32(-1),
        }
        out.put_i32(0);
        out.put_slice(&sstable.header);
        out.put_slice(self.table_id.as_bytes());

        out.put_u8(matches!(payload, Payload::Entire(_)).into());
        if let Payload::Entire(components) = payload {
            put_vint(&mut out, components.len() as u64);
            for (component, size) in *components {
                put_text(&mut out, component.name());
                put_vint(&mut out, *size);
            }
            put_vint(&mut out, sstable.first_key.len() as u64);
            out.put_slice(&sstable.first_key);
        }
        out
    }
}

fn put_chunks(
    out: &mut Vec<u8>,
    info: &CompressionInfo,
    numbers: &[Range<usize>],
    stored_length: u64,
) {
    out.put_i32(numbers.iter().map(Range::len).sum::<usize>() as i32);
    for number in numbers.iter().cloned().flatten() {
        let [offset, end] =
            [number, number + 1].map(|at| *info.chunk_offsets.get(at).unwrap_or(&stored_length));
        out.put_u64(offset);
        out.put_i32(end.saturating_sub(offset).saturating_sub(CHUNK_CRC_LENGTH) as i32);
    }
    put_text(out, info.compression.codec.class());
    out.put_i32(0);
    out.put_u32(info.compression.chunk_length);
    out.put_i32(info.max_compressed_length);
}

pub fn frame(plain: &[u8]) -> std::io::Result<Vec<u8>> {
    let block = lz4::block::compress(plain, None, false)?;
    Ok([
        &(block.len() as u32).to_be_bytes(),
        &(plain.len() as u32).to_be_bytes(),
        block.as_slice(),
    ]
    .concat())
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    out.put_u16(text.len() as u16);
    out.put_slice(text.as_bytes());
}

/// The node never dials this address, but keeps metrics for each one that it has seen. So the port is always 0.
fn put_address(out: &mut Vec<u8>, ip: IpAddr) {
    let octets = match ip {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    out.put_u8(octets.len() as u8 + 2);
    out.put_slice(&octets);
    out.put_u16(0);
}

#[cfg(test)]
pub fn handshake_reply(version: u8) -> Vec<u8> {
    let mut reply = vec![0, 0, 0, version, 0, 0, 0, version];
    reply.put_u32(crc(&reply));
    reply
}
