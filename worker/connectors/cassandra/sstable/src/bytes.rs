//! The integers of Cassandra's formats. Those of fixed width are big-endian.
//!
//! ```text
//! vint          a 1 bit for each further byte, then a 0 bit unless there are eight, then the value
//!               300 = 10_000001 00101100
//! signed vint   the vint of 0, -1, 1, -2, ... numbered from 0
//! ```

use std::io::{self, ErrorKind, Read};

/// Bytes that break their format. It travels in an `io::Error` of the kind `InvalidData`.
#[derive(Debug, thiserror::Error)]
#[error("not a readable SSTable: {0}")]
pub struct Corrupt(String);

pub(crate) fn corrupt(cause: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, Corrupt(cause.into()))
}

fn ends_early() -> io::Error {
    corrupt("it ends early")
}

#[inline]
pub(crate) fn vint_size(value: u64) -> usize {
    (value | 1).ilog2().min(56) as usize / 7 + 1
}

#[inline(always)]
pub fn put_vint(out: &mut Vec<u8>, value: u64) {
    if value < 0x80 {
        out.push(value as u8)
    } else {
        put_long_vint(out, value)
    }
}

fn put_long_vint(out: &mut Vec<u8>, value: u64) {
    match vint_size(value) {
        9 => {
            out.push(0xff);
            out.extend_from_slice(&value.to_be_bytes());
        }
        size => {
            let end = out.len() + size;
            out.extend_from_slice(
                &(value << (64 - 8 * size) | !(u64::MAX >> (size - 1))).to_be_bytes(),
            );
            out.truncate(end);
        }
    }
}

pub fn put_signed_vint(out: &mut Vec<u8>, value: i64) {
    put_vint(out, (value << 1 ^ value >> 63) as u64);
}

#[inline]
pub(crate) fn put_with_vint_length(out: &mut Vec<u8>, bytes: &[u8]) {
    put_vint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// `bytes` must be shorter than 64 KiB.
#[inline]
pub(crate) fn put_with_short_length(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
    out.extend_from_slice(bytes);
}

pub(crate) fn put_with_int_length(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
    out.extend_from_slice(bytes);
}

/// Replaces the byte at `placeholder` with the vint length of all that follows it.
#[inline(always)]
pub fn fill_vint_length(out: &mut Vec<u8>, placeholder: usize) {
    let length = out.len() - placeholder - 1;
    if length < 0x80 {
        out[placeholder] = length as u8;
    } else {
        put_vint(out, length as u64);
        out[placeholder] = out.remove(placeholder + 1 + length);
        out[placeholder + 1..].rotate_right(vint_size(length as u64) - 1);
    }
}

/// Borrows the next `length` bytes.
#[inline]
pub(crate) fn take<'a>(input: &mut &'a [u8], length: u64) -> io::Result<&'a [u8]> {
    input.split_off(..length as usize).ok_or_else(ends_early)
}

#[inline]
pub fn take_with_vint_length<'a>(input: &mut &'a [u8]) -> io::Result<&'a [u8]> {
    let length = input.vint()?;
    take(input, length)
}

pub(crate) trait Input: Read + Sized {
    #[inline(always)]
    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        match self.read_exact(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(ends_early()),
            result => result.map(|()| bytes),
        }
    }

    #[inline(always)]
    fn byte(&mut self) -> io::Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    fn int(&mut self) -> io::Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    fn long(&mut self) -> io::Result<i64> {
        self.array().map(i64::from_be_bytes)
    }

    #[inline(always)]
    fn vint(&mut self) -> io::Result<u64> {
        let first = self.byte()?;
        if first < 0x80 {
            Ok(first.into())
        } else {
            self.long_vint(first)
        }
    }

    fn long_vint(&mut self, first: u8) -> io::Result<u64> {
        let further = first.leading_ones();
        (0..further).try_fold(u64::from(first) & 0xff >> further, |value, _| {
            Ok(value << 8 | u64::from(self.byte()?))
        })
    }

    fn signed_vint(&mut self) -> io::Result<i64> {
        self.vint()
            .map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
    }

    /// Memory grows only as bytes arrive, so a damaged length allocates nothing.
    fn owned(&mut self, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length.min(1 << 17) as usize);
        self.by_ref().take(length).read_to_end(&mut bytes)?;
        if bytes.len() as u64 == length {
            Ok(bytes)
        } else {
            Err(ends_early())
        }
    }

    fn with_short_length(&mut self) -> io::Result<Vec<u8>> {
        let length = u16::from_be_bytes(self.array()?);
        self.owned(length.into())
    }
}

impl<R: Read> Input for R {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vints_have_cassandras_bytes() {
        for (value, expected) in [
            (0, "00"),
            (127, "7f"),
            (128, "8080"),
            (300, "812c"),
            (1 << 14, "c04000"),
            ((1 << 56) - 1, "feffffffffffffff"),
            (1 << 56, "ff0100000000000000"),
            (u64::MAX, "ffffffffffffffffff"),
        ] {
            let mut out = Vec::new();
            put_vint(&mut out, value);
            assert_eq!(hex::encode(&out), expected);
            assert_eq!(out.as_slice().vint().unwrap(), value);
        }
    }

    #[test]
    fn a_length_is_filled_in_after_its_value() {
        for length in [0, 127, 128, 20_000] {
            let value: Vec<u8> = (0..length).map(|index| index as u8).collect();
            let (mut filled, mut expected) = ([&[7, 0], value.as_slice()].concat(), vec![7]);
            fill_vint_length(&mut filled, 1);
            put_with_vint_length(&mut expected, &value);
            assert_eq!(filled, expected);
        }
    }
}
