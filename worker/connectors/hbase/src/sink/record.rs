//! How rows travel through the shuffle. Every row of the SELECT is one row record. Each of its cells in a wide family
//! is a cell record besides, and those sort after all the row records of their row key.
//!
//! ```text
//! row record    key:    route
//!               value:  stamp | an entry for each column of the other families, or for a run of them
//! cell record   key:    route | family's position (2) | qualifier, escaped | with `_timestamp`, its complement (8)
//!               value:  stamp | value
//!
//! route         the row key, escaped
//! entry         length + 1 (varint) | value        0 for NULL        80 00 for unset        81 00 | count (varint) for NULLs
//! stamp         flags (1) | timestamp (8) | TTL (8) | turn (8), each only if its flag is set
//! ```

pub use bulkload_connector::escape::{escape, escaped_prefix, unescape};

/// The value of a row record that deletes what the row held before the run. It comes before the row's other records.
pub const SWEEP: &[u8] = &[];
/// In place of a value: reads as NULL, but leaves the column alone even with `nulls: delete`.
pub const UNSET: &[u8] = &[0x80, 0];
const NULLS: &[u8] = &[0x81, 0];
const FEWEST_NULLS: usize = 8;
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

/// Appends the entries of so many columns, given at least those that are not NULL, in order.
#[inline]
pub fn put_values<'a>(
    values: impl Iterator<Item = (usize, Option<&'a [u8]>)>,
    columns: usize,
    out: &mut Vec<u8>,
) {
    let mut done = 0;
    for (column, value) in values {
        if value.is_some() {
            put_nulls(column - done, out);
            put_value(value, out);
            done = column + 1;
        }
    }
    put_nulls(columns - done, out);
}

#[inline]
pub fn put_value(value: Option<&[u8]>, out: &mut Vec<u8>) {
    put_varint(value.map_or(0, |value| value.len() + 1), out);
    out.extend_from_slice(value.unwrap_or_default());
}

#[inline]
fn put_nulls(count: usize, out: &mut Vec<u8>) {
    if count < FEWEST_NULLS {
        (0..count).for_each(|_| out.push(0));
    } else {
        out.extend_from_slice(NULLS);
        put_varint(count, out);
    }
}

/// What a row record's entries write, each with its column: the values, and the NULLs too if those delete.
#[inline]
pub fn writes(
    mut entries: &[u8],
    nulls_delete: bool,
) -> impl Iterator<Item = (usize, Option<&[u8]>)> {
    let (mut column, mut nulls) = (0, 0..0);
    std::iter::from_fn(move || {
        loop {
            if nulls_delete && let Some(null) = nulls.next() {
                return Some((null, None));
            } else if let length @ 1..0x80 = *entries.first()? {
                // Most are short values.
                let value;
                (value, entries) = entries[1..].split_at(usize::from(length - 1));
                column += 1;
                return Some((column - 1, Some(value)));
            } else if let Some(rest) = entries.strip_prefix(UNSET) {
                (entries, column) = (rest, column + 1);
            } else if let Some(rest) = entries.strip_prefix(NULLS) {
                entries = rest;
                nulls = column..column + take_varint(&mut entries);
                column = nulls.end;
            } else {
                column += 1;
                match take_varint(&mut entries).checked_sub(1) {
                    Some(length) => return Some((column - 1, entries.split_off(..length))),
                    None => nulls = column - 1..column,
                }
            }
        }
    })
}

#[inline]
fn put_varint(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
fn take_varint(bytes: &mut &[u8]) -> usize {
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = *bytes.split_off_first().expect("a varint has an end");
        number |= usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return number;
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

    /// The ledger keeps digests of these bytes.
    #[test]
    fn entries_have_the_documented_bytes() {
        let mut bytes = Vec::new();
        put_values(
            [(7, Some(&b"a"[..])), (9, None), (16, Some(b""))].into_iter(),
            18,
            &mut bytes,
        );
        assert_eq!(hex::encode(bytes), "0000000000000002618100080100");
    }

    #[test]
    fn a_row_record_keeps_null_apart_from_empty() {
        let stamp = Stamp {
            delete: true,
            timestamp: Some(5),
            ttl: None,
            turn: Some(7),
        };
        let values: [(usize, &[u8]); 4] =
            [(1, &[]), (9, &[9; 127]), (18, &[1; 20_000]), (300, &[0])];
        let mut bytes = Vec::new();
        stamp.put(&mut bytes);
        let values = values.map(|(column, value)| (column, Some(value)));
        put_values(values.into_iter(), 310, &mut bytes);
        bytes.extend(UNSET);
        put_value(None, &mut bytes);
        let mut entries = bytes.as_slice();
        assert_eq!(Stamp::take(&mut entries), stamp);
        assert!(writes(entries, false).eq(values));
        let value_of = |column| values.iter().find(|it| it.0 == column)?.1;
        let all = (0..310)
            .chain([311])
            .map(|column| (column, value_of(column)));
        assert!(writes(entries, true).eq(all));
    }
}
