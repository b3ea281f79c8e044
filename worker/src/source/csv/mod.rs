//! CSV and TSV. A batch is cut into fields first, and then each wanted column is built in a loop of its own.

mod header;
#[cfg(test)]
mod tests;
mod token;

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, StringArray},
    buffer::OffsetBuffer,
    datatypes::{DataType, Field},
};
use bulkload_crds::Format;

use self::{
    header::Header,
    token::{Cell, Token},
};
use super::{
    Extent, Piece,
    columns::Wanted,
    convert::{Converted, from_text},
    fold, limits,
    reader::{Block, Fault, Reading, Records},
    settings::Settings,
    stored::Stored,
    text::{BYTE_ORDER_MARK, Span, Step, Text},
};
use crate::error::Result;

/// A batch's text, its columns and its records should fit a core's own cache together.
const BATCH_TEXT_BYTES: usize = 256 << 10;
/// Copying this many bytes and dropping the excess is quicker than a copy of the exact length.
const SHORT_FIELD: usize = 32;

/// An object's columns, or none if it is empty.
pub fn columns(stored: &Stored, settings: &Settings, format: Format) -> Result<Vec<Field>> {
    let header = header::read(&mut Text::open(stored, settings, 0)?, settings, format)?;
    let names = header.into_iter().flat_map(|header| header.names);
    Ok(names.map(|name| Field::new(name, DataType::Utf8, true)).collect())
}

pub struct Csv {
    reading: Arc<Reading>,
    text: Text,
    /// An empty object has none.
    header: Option<Header>,
    /// Each wanted column's place in a record.
    places: Vec<usize>,
    /// The latest batch's fields, row by row.
    cells: Vec<Cell>,
}

impl Csv {
    pub fn open(reading: Arc<Reading>, piece: &Piece, format: Format) -> Result<Self> {
        let Reading { stored, settings, selection } = &*reading;
        let mut text = Text::open(stored, settings, if piece.start == 0 { piece.end } else { 0 })?;
        let header = header::read(&mut text, settings, format)?;
        let places = header.as_ref().map(|header| selection.places(header.names.iter().map(String::as_str)));
        let places = places.transpose()?.unwrap_or_default();
        let fits = |bytes: &[u8], ended| header.as_ref().is_none_or(|header| header.fits(bytes, ended));
        let text = text.enter(stored, piece, true, fits)?;
        Ok(Self { reading, text, header, places, cells: Vec::new() })
    }
}

impl Records for Csv {
    fn next(&mut self) -> Result<Option<Block>> {
        let Some(header) = &self.header else { return Ok(None) };
        let (cells, mut faults) = (&mut self.cells, Vec::new());
        cells.clear();
        let most = (limits::batch_rows(header.names.len()), self.reading.selection.batch_bytes().min(BATCH_TEXT_BYTES));
        self.text.gather(most, |bytes, at, ended| header.scan(bytes, at, ended, cells, &mut faults))?;
        cells.truncate(self.text.rows.len() * header.names.len());
        faults.retain(|fault| fault.row < self.text.rows.len());
        if self.text.rows.is_empty() {
            return Ok(None);
        }
        let mut unsound = Vec::new();
        let (text, start) = self.text.decode(&mut unsound);
        unsound.append(&mut faults);
        let batch = Batch { header, settings: &self.reading.settings, text: &text, start, cells: &self.cells };
        let wanted = self.reading.selection.wanted.iter().zip(&self.places);
        let columns = wanted.map(|(column, &place)| batch.column(column, place)).collect();
        Ok(Some(Block { rows: self.text.rows.len(), columns, faults: unsound, skipped: 0 }))
    }

    fn locate(&self, row: usize) -> (u64, String) {
        self.text.locate(row)
    }

    fn extent(&self) -> Extent {
        self.text.extent()
    }
}

impl Header {
    /// Reads the record at `at`, and appends one cell for each column even if it is a bad one.
    #[inline]
    fn scan(
        &self,
        bytes: &[u8],
        at: usize,
        ended: bool,
        cells: &mut Vec<Cell>,
        faults: &mut Vec<Fault>,
    ) -> Result<Step, String> {
        const ADVICE: &str =
            "close the quote, or set `escape` if quotes are escaped, or `quote: \"\"` if none are used";
        let (before, columns) = (cells.len(), self.names.len());
        let (span, cause) = match self.dialect.scan(bytes, at, ended, cells) {
            Token::Incomplete => {
                cells.truncate(before);
                return Ok(Step::Incomplete);
            }
            Token::Record(span) if cells[before..].iter().all(|cell| cell.is_blank(bytes)) => {
                cells.truncate(before);
                return Ok(Step::Filler(span));
            }
            Token::Record(span) if self.may_be_totals(bytes, span, &cells[before..]) => {
                if !ended || self.totals_row == Some(true) {
                    cells.truncate(before);
                    return Ok(if ended { Step::Filler(span) } else { Step::Incomplete });
                }
                let cause = "it looks like a totals row; set `totalsRow` to true to skip it, or to false to load it";
                (span, Some(cause.into()))
            }
            Token::Record(span) => (span, self.misfit(bytes, at, span, &cells[before..])?),
            // Nobody knows how many records such a field has swallowed, so it can't count as one bad record.
            Token::Unclosed => {
                return Err(format!("a quote is never closed, so the object may be truncated; {ADVICE}"));
            }
            Token::Stray(span) if span.breaks > u64::from(span.next > span.end) => {
                return Err(format!("a quote is not closed where its field ends; {ADVICE}"));
            }
            Token::Stray(span) => (span, Some(format!("text follows a closing quote; {ADVICE}"))),
        };
        if let Some(cause) = cause {
            faults.push(Fault { row: before / columns, column: None, cause });
            cells.truncate(before);
        }
        cells.resize(before + columns, Cell { start: at as u32, end: at as u32, ..Cell::default() });
        Ok(Step::Record(span))
    }

    /// Whether a record is a word for a total with numbers, and no other follows it in `bytes`.
    #[inline]
    fn may_be_totals(&self, bytes: &[u8], span: Span, cells: &[Cell]) -> bool {
        const WORDS: [&str; 11] =
            ["total", "totals", "grand_total", "sum", "summe", "gesamt", "totale", "totaal", "итого", "合計", "合计"];
        let is_last =
            bytes[span.next..].iter().all(|&byte| byte.is_ascii_whitespace() || byte == self.dialect.delimiter);
        if !is_last || self.totals_row == Some(false) {
            return false;
        }
        let mut fields = cells.iter().map(|cell| cell.of(bytes).trim_ascii()).filter(|field| !field.is_empty());
        let label = fields.next().map(|label| fold(&String::from_utf8_lossy(label))).unwrap_or_default();
        let is_number = |field: &[u8]| !field.iter().any(u8::is_ascii_alphabetic);
        WORDS.contains(&label.trim_end_matches(':')) && fields.clone().next().is_some() && fields.all(is_number)
    }

    /// Why a well-formed record does not belong under this header, if it doesn't.
    #[inline]
    fn misfit(&self, bytes: &[u8], at: usize, span: Span, cells: &[Cell]) -> Result<Option<String>, String> {
        let (found, columns) = (cells.len(), self.names.len());
        let record = &bytes[at..span.end];
        if columns > 1 && self.line.as_deref() == Some(record.strip_prefix(BYTE_ORDER_MARK).unwrap_or(record)) {
            return Ok(Some("it repeats the header, as when files are joined end to end".into()));
        }
        if (columns..=self.width).contains(&found) && cells[columns..].iter().all(|cell| cell.of(bytes).is_empty()) {
            return Ok(None);
        }
        let fields = if found == 1 { "1 field".into() } else { format!("{found} fields") };
        if found < columns && span.next == span.end {
            return Err(format!("the object is truncated: it ends in mid-line, after {fields} of {columns}"));
        }
        let advice = match found > columns {
            true => "a field that holds the `delimiter` needs quotes",
            false => "a field that holds a line break needs quotes, and a missing one needs its `delimiter`",
        };
        Ok(Some(format!("it has {fields}, not {columns}; {advice}")))
    }

    /// Whether `bytes` reads as records from its start, rather than as the end of a quoted field.
    fn fits(&self, bytes: &[u8], ended: bool) -> bool {
        let (mut at, mut cells) = (0, Vec::new());
        for _ in 0..8 {
            cells.clear();
            match self.dialect.scan(bytes, at, ended, &mut cells) {
                Token::Record(span) => at = span.next,
                Token::Incomplete => return true,
                Token::Stray(_) | Token::Unclosed => return false,
            }
            let has_quote = |cell: &Cell| self.dialect.quote.is_some_and(|quote| cell.of(bytes).contains(&quote));
            let is_whole = (self.names.len()..=self.width).contains(&cells.len())
                && !cells.iter().any(|cell| !cell.quoted && has_quote(cell));
            if !is_whole && !cells.iter().all(|cell| cell.is_blank(bytes)) {
                return false;
            }
        }
        true
    }
}

/// Records that have been cut into fields.
struct Batch<'a> {
    header: &'a Header,
    settings: &'a Settings,
    text: &'a str,
    /// Where `text` starts in the buffer that the cells refer to.
    start: usize,
    cells: &'a [Cell],
}

impl Batch<'_> {
    fn column(&self, column: &Wanted, place: usize) -> Converted {
        let (to, rules) = (column.field.data_type(), self.settings.rules(true));
        let cells = self.cells[place..].iter().step_by(self.header.names.len());
        let is_text = matches!(to, DataType::Utf8 | DataType::Binary);
        let value = |cell: &Cell| {
            let text = &self.text[cell.start as usize - self.start..cell.end as usize - self.start];
            let is_null = match is_text {
                true => !cell.quoted && (text.is_empty() || self.settings.is_null_word(text)),
                false => !self.settings.source.null_values.is_empty() && self.settings.is_null_word(text.trim()),
            };
            (!is_null).then_some(text)
        };
        if !cells.clone().any(|cell| cell.escaped) {
            return match to {
                DataType::Utf8 if self.settings.source.null_values.is_empty() => self.plain_text(cells).into(),
                _ => from_text(cells.map(value), to, rules),
            };
        }
        let mut unescaped = String::new();
        let ranges = cells.map(|cell| {
            let start = unescaped.len();
            self.header.dialect.unescape(value(cell)?, cell.quoted, &mut unescaped);
            Some(start..unescaped.len())
        });
        let ranges: Vec<_> = ranges.collect();
        from_text(ranges.iter().map(|range| range.clone().map(|range| &unescaped[range])), to, rules)
    }

    /// The commonest column, copied as bytes and checked once as a whole.
    fn plain_text<'c>(&self, cells: impl ExactSizeIterator<Item = &'c Cell> + Clone) -> ArrayRef {
        let offsets = OffsetBuffer::<i32>::from_lengths(cells.clone().map(|cell| (cell.end - cell.start) as usize));
        let mut values = Vec::with_capacity(offsets[cells.len()] as usize + SHORT_FIELD);
        for cell in cells.clone() {
            let rest = &self.text.as_bytes()[cell.start as usize - self.start..];
            let (length, before) = ((cell.end - cell.start) as usize, values.len());
            match rest.first_chunk::<SHORT_FIELD>() {
                Some(more) if length <= SHORT_FIELD => values.extend_from_slice(more),
                _ => values.extend_from_slice(&rest[..length]),
            }
            values.truncate(before + length);
        }
        let valid = cells.map(|cell| cell.quoted || cell.end > cell.start);
        let nulls = valid.clone().any(|is_valid| !is_valid).then(|| valid.collect());
        Arc::new(StringArray::new(offsets, values.into(), nulls))
    }
}
