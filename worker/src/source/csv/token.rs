//! Cuts CSV into records and fields.
//!
//! ```text
//! record = field (delimiter field)* (LF | CR LF | CR | end)
//! field  = quote (not a quote | quote quote | escape any)* quote space*  |  (not a delimiter or break | escape any)*
//! ```
//!
//! A quote inside a bare field is an ordinary character. Unlike the csv crates, this tells a quoted empty field from
//! a bare one, and notices text after a closing quote, which is how a quote that was left open shows.

use memchr::{memchr2, memchr3};

use crate::source::{
    limits,
    text::{Span, count_breaks, line_at, line_ending_at},
};

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    /// Whether a space after the delimiter is part of it.
    pub padded: bool,
}

/// A field's content, without its quotes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell {
    pub start: u32,
    pub end: u32,
    pub quoted: bool,
    /// Whether it needs [`Dialect::unescape`].
    pub escaped: bool,
}

impl Cell {
    fn bare(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32, quoted: false, escaped: false }
    }

    pub fn of(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start as usize..self.end as usize]
    }

    pub fn is_blank(self, bytes: &[u8]) -> bool {
        !self.quoted && self.of(bytes).iter().all(u8::is_ascii_whitespace)
    }
}

#[derive(Debug, PartialEq)]
pub enum Token {
    Record(Span),
    /// Text follows a closing quote. The span goes to the end of that line.
    Stray(Span),
    /// The text ends inside quotes.
    Unclosed,
    Incomplete,
}

impl Dialect {
    /// Reads the record at `at` and appends its fields to `cells`, up to one more than the limit on columns.
    #[inline]
    pub fn scan(&self, bytes: &[u8], at: usize, ended: bool, cells: &mut Vec<Cell>) -> Token {
        let stop = memchr3(b'\n', b'\r', self.quote.unwrap_or(b'\n'), &bytes[at..]).map_or(bytes.len(), |n| at + n);
        if self.escape.is_some() || self.padded || bytes.get(stop).is_some_and(|&byte| Some(byte) == self.quote) {
            return self.scan_by_field(bytes, at, ended, cells);
        }
        let Some(span) = line_ending_at(bytes, stop, ended) else { return Token::Incomplete };
        let (mut start, most) = (at, cells.len() + limits::COLUMNS);
        for_each_position(self.delimiter, &bytes[at..stop], |delimiter| {
            if cells.len() < most {
                cells.push(Cell::bare(start, at + delimiter));
                start = at + delimiter + 1;
            }
        });
        cells.push(Cell::bare(start, stop));
        Token::Record(span)
    }

    fn scan_by_field(&self, bytes: &[u8], record: usize, ended: bool, cells: &mut Vec<Cell>) -> Token {
        let most = cells.len() + limits::COLUMNS + 1;
        let whole = |line: Span| Span { breaks: line.breaks + count_breaks(&bytes[record..line.end]), ..line };
        let mut at = record;
        loop {
            let cell = match self.quote.filter(|quote| bytes.get(at) == Some(quote)) {
                Some(quote) => {
                    let Some(cell) = self.quoted(bytes, at + 1, quote) else {
                        return if ended { Token::Unclosed } else { Token::Incomplete };
                    };
                    at = cell.end as usize + 1;
                    at += bytes[at..].iter().take_while(|&&byte| byte == b' ' && byte != self.delimiter).count();
                    cell
                }
                None => {
                    let cell = self.unquoted(bytes, at);
                    at = cell.end as usize;
                    cell
                }
            };
            if cells.len() < most {
                cells.push(cell);
            }
            let token = match bytes.get(at) {
                Some(&byte) if byte == self.delimiter => {
                    at += 1 + usize::from(self.padded && bytes.get(at + 1) == Some(&b' '));
                    continue;
                }
                None | Some(b'\n' | b'\r') => line_ending_at(bytes, at, ended).map(whole).map(Token::Record),
                Some(_) => line_at(bytes, at, ended).map(whole).map(Token::Stray),
            };
            return token.unwrap_or(Token::Incomplete);
        }
    }

    fn quoted(&self, bytes: &[u8], start: usize, quote: u8) -> Option<Cell> {
        let (mut at, mut escaped) = (start, false);
        loop {
            at += memchr2(quote, self.escape.unwrap_or(quote), bytes.get(at..)?)?;
            if bytes[at] == quote && bytes.get(at + 1) != Some(&quote) {
                return Some(Cell { quoted: true, escaped, ..Cell::bare(start, at) });
            }
            (at, escaped) = (at + 2, true);
        }
    }

    fn unquoted(&self, bytes: &[u8], start: usize) -> Cell {
        let (mut at, mut escaped) = (start, false);
        while let Some(&byte) = bytes.get(at).filter(|&&byte| byte != self.delimiter && byte != b'\n' && byte != b'\r')
        {
            let escapes = Some(byte) == self.escape;
            escaped |= escapes;
            at += 1 + usize::from(escapes);
        }
        Cell { escaped, ..Cell::bare(start, at.min(bytes.len())) }
    }

    /// Appends a field's text to `out`. An escape before an ordinary character stays, as in `C:\temp` and `\N`.
    pub fn unescape(&self, text: &str, quoted: bool, out: &mut String) {
        let is = |character: char, byte: Option<u8>| byte.is_some_and(|byte| char::from(byte) == character);
        let special = [self.quote, self.escape, Some(self.delimiter), Some(b'\n'), Some(b'\r')];
        let mut characters = text.chars().peekable();
        while let Some(character) = characters.next() {
            let escapes = is(character, self.escape) || (quoted && is(character, self.quote));
            let escaped = characters.next_if(|&next| escapes && special.iter().any(|&byte| is(next, byte)));
            out.push(escaped.unwrap_or(character));
        }
    }
}

/// Looks at eight bytes at a time. Fields are so short that starting `memchr` anew for each would cost more.
#[inline(always)]
fn for_each_position(byte: u8, bytes: &[u8], mut visit: impl FnMut(usize)) {
    const LOW_BITS: u64 = u64::from_le_bytes([0x7F; 8]);
    let (words, rest) = bytes.as_chunks::<8>();
    for (number, word) in words.iter().enumerate() {
        let differences = u64::from_le_bytes(*word) ^ u64::from_le_bytes([byte; 8]);
        // The top bit of each byte that is zero.
        let mut matches = !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS);
        while matches != 0 {
            visit(8 * number + matches.trailing_zeros() as usize / 8);
            matches &= matches - 1;
        }
    }
    (8 * words.len()..).zip(rest).filter(|(_, other)| **other == byte).for_each(|(at, _)| visit(at));
}
