//! Reads the top of a CSV object: its dialect and its columns' names. What it can't be sure of, it refuses.

use bulkload_crds::Format;
use itertools::Itertools;

use super::token::{Cell, Dialect, Token};
use crate::{
    error::Result,
    source::{
        columns,
        convert::excerpt,
        fold, limits,
        settings::Settings,
        stored::GLANCE,
        text::{Span, Text, line_at},
    },
};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How many records are looked at to tell a title from a header.
const SAMPLE_RECORDS: usize = 12;

pub struct Header {
    pub dialect: Dialect,
    pub names: Vec<String>,
    /// How many fields a record may have. Spreadsheets leave empty ones past the last name.
    pub width: usize,
    /// The header's own text, if there is one.
    pub line: Option<Vec<u8>>,
    /// The setting `totalsRow`.
    pub totals_row: Option<bool>,
}

/// One of an object's first records.
struct Sample {
    fields: Vec<String>,
    /// The lines between the first record and this one.
    lines_down: u64,
    span: Span,
    sound: bool,
}

impl Sample {
    fn filled(&self) -> usize {
        self.fields.iter().filter(|field| !field.trim().is_empty()).count()
    }
}

/// Leaves `text` at the first record. An object with nothing in it has no header.
pub fn read(text: &mut Text, settings: &Settings, format: Format) -> Result<Option<Header>> {
    let usual = if format == Format::Tsv { b'\t' } else { b',' };
    let Settings { delimiter, quote, escape, source, .. } = settings;
    let mut dialect = Dialect { delimiter: delimiter.unwrap_or(usual), quote: *quote, escape: *escape, padded: false };
    let mut is_stated = delimiter.is_some();
    // Excel's way to state the delimiter.
    if let [b's', b'e', b'p', b'=', stated] = first_line(text, dialect)?[..] {
        let line = text.look(|bytes, ended| line_at(bytes, 0, ended))?;
        text.advance(line);
        (dialect.delimiter, is_stated) = (delimiter.unwrap_or(stated), true);
    }
    let line = first_line(text, dialect)?;
    if line.is_empty() {
        return Ok(None);
    }
    if source.header == Some(false) {
        let names = match source.column_names.is_empty() {
            true => (0..sample(text, dialect)?.first().map_or(0, |first| first.fields.len())).map(unnamed).collect(),
            false => source.column_names.clone(),
        };
        return Ok(Some(Header { dialect, width: names.len(), names, line: None, totals_row: source.totals_row }));
    }
    if !is_stated {
        dialect.delimiter = delimiter_of(&line, dialect).map_err(|cause| text.fail(cause))?;
    }
    let mut after_delimiters = line.split(|&byte| byte == dialect.delimiter).skip(1).peekable();
    dialect.padded = after_delimiters.peek().is_some() && after_delimiters.all(|name| name.starts_with(b" "));

    let records = sample(text, dialect)?;
    let Some(first) = records.first().filter(|first| first.sound) else {
        return Err(text.fail("the header has a quote out of place; check `quote`, `delimiter` and `skipRows`"));
    };
    if first.fields.len() > limits::COLUMNS {
        return Err(columns::too_wide());
    }
    if first.fields.iter().any(|name| name.contains(char::REPLACEMENT_CHARACTER)) {
        return Err(text.fail(format!("the header is not valid {}; set `encoding`", settings.encoding.name())));
    }
    if let Some(header) = header_below_title(&records, settings) {
        let (title, skip) = (excerpt(&String::from_utf8_lossy(&line)), text.line() - 1 + header.lines_down);
        let cause = format!("{title} looks like a title above the header on line {}; set `skipRows: {skip}`", skip + 1);
        return Err(text.fail(cause));
    }
    let names = names(first, settings).map_err(|cause| text.fail(cause))?;
    text.advance(first.span);
    Ok(Some(Header { dialect, names, width: first.fields.len(), line: Some(line), totals_row: source.totals_row }))
}

fn unnamed(index: usize) -> String {
    format!("column{}", index + 1)
}

/// Passes blank lines and gives the next, which is empty at the end of the object.
fn first_line(text: &mut Text, dialect: Dialect) -> Result<Vec<u8>> {
    let is_blank = |byte: &u8| byte.is_ascii_whitespace() || *byte == dialect.delimiter;
    loop {
        let (line, span) =
            text.look(|bytes, ended| line_at(bytes, 0, ended).map(|span| (bytes[..span.end].to_vec(), span)))?;
        if span.next == 0 || !line.iter().all(is_blank) {
            return Ok(line);
        }
        text.pass_filler(span)?;
    }
}

/// The delimiter that cuts the header into the most fields.
fn delimiter_of(line: &[u8], usual: Dialect) -> Result<u8, String> {
    let fields = |delimiter| {
        let mut cells = Vec::new();
        let token = Dialect { delimiter, ..usual }.scan(line, 0, true, &mut cells);
        if matches!(token, Token::Record(_)) { cells.len() } else { 1 }
    };
    let best = DELIMITERS.into_iter().chain([usual.delimiter]).max_by_key(|&delimiter| fields(delimiter));
    match best.unwrap_or(usual.delimiter) {
        // Such a file usually comes from where 1.234 means 1234, which nothing in it shows.
        b';' => Err(format!(
            "the header {} is separated by semicolons; set `delimiter: \";\"`, and `decimalSeparator: \",\"` if its \
             numbers are written like 12,5",
            excerpt(&String::from_utf8_lossy(line))
        )),
        delimiter => Ok(delimiter),
    }
}

/// The first records that are not blank: the same ones however much of the object has been fetched.
fn sample(text: &mut Text, dialect: Dialect) -> Result<Vec<Sample>> {
    text.look(|bytes, ended| {
        let (mut records, mut at, mut lines_down) = (Vec::new(), 0, 0);
        while records.len() < SAMPLE_RECORDS && (records.is_empty() || at < GLANCE as usize / 2) {
            let mut cells = Vec::new();
            let (span, sound) = match dialect.scan(bytes, at, ended, &mut cells) {
                Token::Record(span) if span.next > at => (span, true),
                Token::Stray(span) => (span, false),
                Token::Incomplete if records.is_empty() || bytes.len() < GLANCE as usize => return None,
                _ => break,
            };
            if !records.is_empty() && span.next >= GLANCE as usize {
                break;
            }
            let field = |cell: &Cell| {
                let mut field = String::new();
                dialect.unescape(&String::from_utf8_lossy(cell.of(bytes)), cell.quoted, &mut field);
                field
            };
            if !cells.iter().all(|cell| cell.is_blank(bytes)) {
                records.push(Sample { fields: cells.iter().map(field).collect(), lines_down, span, sound });
            }
            (at, lines_down) = (span.next, lines_down + span.breaks);
        }
        Some(records)
    })
}

/// A later record that is a better header than the first.
fn header_below_title<'a>(records: &'a [Sample], settings: &Settings) -> Option<&'a Sample> {
    let first = &records[0];
    let declared_in = |record: &Sample| {
        let names: Vec<_> = record.fields.iter().map(|field| fold(field)).collect();
        settings.declared.iter().filter(|field| names.contains(&fold(field.name()))).count()
    };
    if declared_in(first) > 0 || !settings.source.column_names.is_empty() {
        return None;
    }
    // pandas leaves its index unnamed.
    let named = first.filled() + usize::from(first.fields[0].is_empty() && first.filled() + 1 == first.fields.len());
    let heads_the_rest = |index: usize| {
        let (record, rest) = (&records[index], &records[index + 1..]);
        record.filled() > named
            && record.fields.iter().all(|field| field.trim().parse::<f64>().is_err())
            && 2 * rest.iter().filter(|other| other.fields.len() == record.fields.len()).count() > rest.len()
    };
    let by_names = (1..records.len()).find(|&index| declared_in(&records[index]) > 0);
    by_names.or_else(|| (1..records.len()).find(|&index| heads_the_rest(index))).map(|index| &records[index])
}

fn names(header: &Sample, settings: &Settings) -> Result<Vec<String>, String> {
    let named = header.fields.iter().rposition(|name| !name.trim().is_empty()).map_or(0, |last| last + 1);
    let given = &settings.source.column_names;
    if !given.is_empty() {
        return match (named..=header.fields.len()).contains(&given.len()) {
            true => Ok(given.clone()),
            false => Err(format!("the header has {named} columns, and `columnNames` has {}", given.len())),
        };
    }
    let name =
        |(index, name): (usize, &String)| if name.trim().is_empty() { unnamed(index) } else { name.trim().into() };
    let names: Vec<String> = header.fields[..named].iter().enumerate().map(name).collect();
    match names.iter().duplicates().next() {
        Some(twice) => Err(format!(
            "the header has {} twice; name the columns in `columnNames`, or set `skipRows` or `header: false` if \
             this line is not the header",
            excerpt(twice)
        )),
        None => Ok(names),
    }
}
