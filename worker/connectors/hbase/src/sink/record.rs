//! How rows travel through the shuffle. Every row of the SELECT is one row record. Each of its cells in a wide family
//! is a cell record besides, and those sort after all the row records of their row key.
//!
//! ```text
//! row record    key:    route
//!               value:  stamp | { length + 1, or 0 for NULL (varint) | value } for each column of the other families
//! cell record   key:    route | family's position (2) | qualifier, escaped | with `_timestamp`, its complement (8)
//!               value:  stamp | value
//!
//! route         the row key, escaped
//! stamp         flags (1) | timestamp (8) | TTL (8) | turn (8), each only if its flag is set
//! ```

pub use bulkload_connector::escape::{escape, escaped_prefix, unescape};

/// The value of a row record that deletes what the row held before the run. It comes before the row's other records.
pub const SWEEP: &[u8] = &[];
/// In place of a value: reads as NULL, but leaves the column alone even with `nulls: delete`.
pub const UNSET: &[u8] = &[0x80, 0];
const DELETE: u8 = 1;
const HAS_TIMESTAMP: u8 = 2;
const HAS_TTL: u8 = 4;
const HAS_TURN: u8 = 8;

/// What holds for all the cells of one row of the SELECT.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stamp {
    /// A row record deletes its row, and a cell record its column.
    pub delete: bool,
    pub timestamp: Option<i64>,
    /// In milliseconds.
    pub ttl: Option<i64>,
    /// Orders a row's delete and a cell record where both come from one `unnest`, and so share an ordinal.
    pub turn: Option<i64>,
}

impl Stamp {
    #[inline]
    pub fn put(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.push(if self.delete { DELETE } else { 0 });
        for (flag, field) in [
            (HAS_TIMESTAMP, self.timestamp),
            (HAS_TTL, self.ttl),
            (HAS_TURN, self.turn),
        ] {
            if let Some(field) = field {
                out[start] |= flag;
                out.extend_from_slice(&field.to_le_bytes());
            }
        }
    }

    /// Takes the stamp off the front of a record's value.
    #[inline]
    pub fn take(value: &mut &[u8]) -> Self {
        let flags = *value
            .split_off_first()
            .expect("a value starts with its stamp");
        let mut field = |flag| {
            let bytes = (flags & flag != 0)
                .then(|| value.split_off(..8).expect("the flag promises a field"))?;
            Some(i64::from_le_bytes(
                bytes.try_into().expect("8 bytes were taken"),
            ))
        };
        Self {
            delete: flags & DELETE != 0,
            timestamp: field(HAS_TIMESTAMP),
            ttl: field(HAS_TTL),
            turn: field(HAS_TURN),
        }
    }
}

#[inline]
pub fn put_value(value: Option<&[u8]>, out: &mut Vec<u8>) {
    let mut length = value.map_or(0, |value| value.len() + 1);
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
    out.extend_from_slice(value.unwrap_or_default());
}

pub fn put_nulls(count: usize, out: &mut Vec<u8>) {
    out.resize(out.len() + count, 0);
}

#[inline]
pub fn take_value<'a>(values: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (mut length, mut shift) = (0, 0);
    loop {
        let byte = *values
            .split_off_first()
            .expect("a row record has every column");
        length |= usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return values.split_off(..length.checked_sub(1)?);
        }
        shift += 7;
    }
}

/// Where a region that starts at `row` starts among the routes.
pub fn lowest_route(row: &[u8]) -> Vec<u8> {
    let mut route = Vec::new();
    if !row.is_empty() {
        escape(row, &mut route);
    }
    route
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routes_sort_as_their_rows_whatever_follows_them() {
        let rows: [&[u8]; 9] = [
            b"\0", b"\0\0", b"\0\xFF", b"\x01", b"a", b"a\0", b"a\0\0b", b"aa", b"\xFF",
        ];
        let mut unescaped = Vec::new();
        for pair in rows.windows(2) {
            let (low, high) = (lowest_route(pair[0]), lowest_route(pair[1]));
            for suffix in [&[][..], &[0, 0], &[0xFF; 3]] {
                let key = [&low, suffix].concat();
                assert!(key < high);
                assert_eq!(escaped_prefix(&key), low);
                unescape(&key, &mut unescaped);
                assert_eq!(unescaped, pair[0]);
            }
        }
    }

    #[test]
    fn a_row_record_keeps_null_apart_from_empty() {
        let stamp = Stamp {
            delete: true,
            timestamp: Some(5),
            ttl: None,
            turn: Some(7),
        };
        let values = [None, Some(&[][..]), Some(&[9; 127]), Some(&[1; 20_000])];
        let mut bytes = Vec::new();
        stamp.put(&mut bytes);
        values
            .iter()
            .for_each(|&value| put_value(value, &mut bytes));
        let mut rest = bytes.as_slice();
        assert_eq!(Stamp::take(&mut rest), stamp);
        assert_eq!(values.map(|_| take_value(&mut rest)), values);
        assert!(rest.is_empty());
    }
}
