//! Reads the top of a CSV object: its syntax and its columns' names. What it can't be sure of, it refuses.

use std::collections::HashSet;

use bulkload_base::error::Result;
use bulkload_crds::{Dialect, Format};
use bulkload_values::{excerpt, fold};
use itertools::Itertools;

use super::{
    signs,
    token::{Cell, Syntax, Token},
};
use crate::source::{
    codec::by_extension,
    columns, limits,
    settings::Settings,
    stored::GLANCE,
    text::{Span, Text, line_at},
};

pub const SAY_IF_HEADER: &str =
    "set `header` too: false if the first line is a record, true if it is a header to skip";
const DELIMITERS: [u8; 4] = *b",;\t|";
/// How many records are looked at to tell a title from a header.
const SAMPLE_RECORDS: usize = 12;

pub struct Header {
    pub syntax: Syntax,
    pub names: Vec<String>,
    /// How many fields a record may have. Spreadsheets leave empty ones past the last name.
    pub width: usize,
    /// The header's own text, if there is one.
    pub line: Option<Vec<u8>>,
    /// The setting `totalsRow`.
    pub totals_row: Option<bool>,
    /// Whether a program wrote the object, so that a row of empty fields is a record and not a spreadsheet's spacing.
    pub is_exported: bool,
    /// Whether a field may be a blob's own bytes.
    pub has_raw_bytes: bool,
}

/// One of an object's first records.
pub struct Sample {
    pub fields: Vec<String>,
    pub quoted: Vec<bool>,
    /// The lines between the first record and this one.
    lines_down: u64,
    span: Span,
    sound: bool,
}

impl Sample {
    fn filled(&self) -> usize {
        self.fields
            .iter()
            .filter(|field| !field.trim().is_empty())
            .count()
    }

    fn has_names(&self, names: &[String]) -> bool {
        self.fields
            .iter()
            .map(|field| fold(field))
            .eq(names.iter().map(|name| fold(name)))
    }

    fn has_most_of(&self, names: &[String]) -> bool {
        let fields: HashSet<_> = self.fields.iter().map(|field| fold(field)).collect();
        2 * names
            .iter()
            .filter(|name| fields.contains(&fold(name)))
            .count()
            > names.len()
    }

    /// Whether it has only identifiers, and one of them stands above numbers.
    fn names_numbers_in(&self, rest: &[Self]) -> bool {
        let is_number = |text: &String| {
            text.trim_start_matches('-')
                .starts_with(|first: char| first.is_ascii_digit())
        };
        let is_identifier = |text: &String| {
            !text.is_empty()
                && !is_number(text)
                && text
                    .chars()
                    .all(|letter| letter.is_alphanumeric() || letter == '_')
        };
        let has_numbers = |column| {
            rest.iter()
                .all(|record| record.fields.get(column).is_some_and(is_number))
        };
        self.fields.iter().all(is_identifier)
            && !rest.is_empty()
            && (0..self.fields.len()).any(has_numbers)
    }
}

/// Leaves `text` at the first record of the object with this key. An object with nothing in it has no header.
pub fn read(text: &mut Text, settings: &Settings, key: &str) -> Result<Option<Header>> {
    let format = settings.source.format.or(by_extension(key).0);
    if settings.source.dialect.is_some() {
        return read_export(text, settings, format);
    }
    let (source, mut syntax) = (&settings.source, settings.csv.syntax(format));
    let mut is_stated = source.delimiter.is_some();
    // Excel's way to state the delimiter.
    if let Some((line, span)) = first_line(text, &syntax, true)?
        && let [b's', b'e', b'p', b'=', stated] = line[..]
    {
        text.advance(span);
        if !std::mem::replace(&mut is_stated, true) {
            syntax.delimiter = vec![stated];
        }
    }
    let Some((line, _)) = first_line(text, &syntax, true)? else {
        return Ok(None);
    };
    let has_header = source.header != Some(false);
    if has_header {
        if !is_stated {
            syntax.delimiter = delimiter_of(&line, &syntax).map_err(|cause| text.fail(cause))?;
        }
        let starts = memchr::memmem::find_iter(&line, &syntax.delimiter)
            .map(|at| at + syntax.delimiter.len());
        let spaces: Vec<_> = starts.map(|start| line.get(start) == Some(&b' ')).collect();
        syntax.padded = !spaces.is_empty() && !spaces.contains(&false);
    }
    let records = sample(text, &syntax)?;
    if let Some(cause) = signs::of_dialect(key, &records, &syntax, settings) {
        return Err(text.fail(cause));
    }
    if !has_header {
        return Ok(Some(Header::absent(syntax, &records, settings)));
    }
    if let Some(header) = header_below_title(&records, settings) {
        let (title, skip) = (
            excerpt(&String::from_utf8_lossy(&line)),
            text.line() - 1 + header.lines_down,
        );
        let cause = format!(
            "{title} looks like a title above the header on line {}; set `skipRows: {skip}`",
            skip + 1
        );
        return Err(text.fail(
            cause
                + if line.starts_with(b"#") {
                    ", or `comment: \"#\"`"
                } else {
                    ""
                },
        ));
    }
    Header::pass(text, syntax, line, &records, settings).map(Some)
}

/// A tool wrote the object, so nothing in it is a title, a total or spacing.
fn read_export(
    text: &mut Text,
    settings: &Settings,
    format: Option<Format>,
) -> Result<Option<Header>> {
    let source = &settings.source;
    let Some((line, _)) = first_line(text, &settings.csv.syntax(format), false)? else {
        return Ok(None);
    };
    let syntax = syntax_of_export(text, settings, format)?;
    let records = sample(text, &syntax)?;
    let (is_named, is_dsbulk) = (
        !source.column_names.is_empty(),
        source.dialect == Some(Dialect::Dsbulk),
    );
    let has_header = match (source.header, records.split_first()) {
        (Some(has_header), _) => has_header,
        (None, Some((first, _))) if first.has_names(&source.column_names) => true,
        (None, Some((first, _)))
            if is_named && (is_dsbulk || first.has_most_of(&source.column_names)) =>
        {
            return Err(text.fail(format!(
                "it may be a header, but not that of `columnNames`; {SAY_IF_HEADER}"
            )));
        }
        (None, _) if is_dsbulk => true,
        // Were this wrong, the SQL would not find `column1`.
        (None, first) => {
            !is_named && first.is_some_and(|(first, rest)| first.names_numbers_in(rest))
        }
    };
    match has_header {
        true => Header::pass(text, syntax, line, &records, settings).map(Some),
        false => Ok(Some(Header::absent(syntax, &records, settings))),
    }
}

/// The tools write any layout under any name, such as MySQL's tabs to `users.csv`. The first record must show that
/// the layout is not the one that the name or `format` suggests.
fn syntax_of_export(
    text: &mut Text,
    settings: &Settings,
    format: Option<Format>,
) -> Result<Syntax> {
    let (source, names) = (&settings.source, settings.source.column_names.len());
    let mut layouts = if source.dialect == Some(Dialect::Hive) {
        vec![None, format]
    } else {
        vec![format, None]
    };
    // A single column of text can hold commas too, so only names tell that they are delimiters.
    if names > 1 || source.header == Some(true) {
        layouts.extend([Format::Csv, Format::Tsv].map(Some));
    }
    for layout in layouts.into_iter().filter(|_| source.delimiter.is_none()) {
        let syntax = settings.csv.syntax(layout);
        let fields = sample(text, &syntax)?
            .first()
            .map_or(0, |first| first.fields.len());
        if fields > 1 && (names == 0 || fields == names) {
            return Ok(syntax);
        }
    }
    Ok(settings
        .csv
        .syntax(format.filter(|_| names != 1 || source.dialect != Some(Dialect::Hive))))
}

impl Header {
    fn new(syntax: Syntax, names: Vec<String>, settings: &Settings) -> Self {
        let is_exported = settings.source.dialect.is_some();
        let totals_row = settings.source.totals_row.or(is_exported.then_some(false));
        Self {
            syntax,
            width: names.len(),
            names,
            line: None,
            totals_row,
            is_exported,
            has_raw_bytes: settings.has_raw_bytes(),
        }
    }

    fn absent(syntax: Syntax, records: &[Sample], settings: &Settings) -> Self {
        let names = match settings.source.column_names.is_empty() {
            true => (0..records.first().map_or(1, |first| first.fields.len()))
                .map(unnamed)
                .collect(),
            false => settings.source.column_names.clone(),
        };
        Self::new(syntax, names, settings)
    }

    /// Takes the first of `records`, whose text is `line`, as the header.
    fn pass(
        text: &mut Text,
        syntax: Syntax,
        line: Vec<u8>,
        records: &[Sample],
        settings: &Settings,
    ) -> Result<Self> {
        let Some(first) = records.first().filter(|first| first.sound) else {
            return Err(text.fail(
                "the header has a quote out of place; check `quote`, `delimiter` and `skipRows`",
            ));
        };
        if first.fields.len() > limits::COLUMNS {
            return Err(columns::too_wide());
        }
        if first
            .fields
            .iter()
            .any(|name| name.contains([char::REPLACEMENT_CHARACTER, '\0']))
        {
            return Err(text.fail(format!(
                "the header is not valid {}; set `encoding`",
                settings.encoding.name()
            )));
        }
        let header = Self::new(
            syntax,
            names(first, settings).map_err(|cause| text.fail(cause))?,
            settings,
        );
        text.advance(first.span);
        let is_exported = header.is_exported || !first.quoted.contains(&false);
        Ok(Self {
            width: first.fields.len(),
            line: Some(line),
            is_exported,
            ..header
        })
    }
}

fn unnamed(index: usize) -> String {
    format!("column{}", index + 1)
}

/// Passes comments, and blank lines if asked to, and gives the next line unless the object ends.
fn first_line(
    text: &mut Text,
    syntax: &Syntax,
    passes_blanks: bool,
) -> Result<Option<(Vec<u8>, Span)>> {
    let is_blank = |byte: &u8| byte.is_ascii_whitespace() || syntax.delimiter.contains(byte);
    loop {
        let (line, span) = text.look(|bytes, ended| {
            line_at(bytes, 0, ended).map(|span| (bytes[..span.end].to_vec(), span))
        })?;
        let is_comment = syntax
            .comment
            .as_ref()
            .is_some_and(|comment| line.starts_with(comment));
        if span.next == 0 || !(is_comment || (passes_blanks && line.iter().all(is_blank))) {
            return Ok((span.next > 0).then_some((line, span)));
        }
        text.pass_filler(span)?;
    }
}

/// The delimiter that cuts the header into the most fields.
fn delimiter_of(line: &[u8], usual: &Syntax) -> Result<Vec<u8>, String> {
    let fields = |delimiter| {
        let mut cells = Vec::new();
        let token = Syntax {
            delimiter: vec![delimiter],
            ..usual.clone()
        }
        .scan(line, 0, true, &mut cells);
        if matches!(token, Token::Record(_)) {
            cells.len()
        } else {
            1
        }
    };
    let best = DELIMITERS
        .into_iter()
        .chain([usual.delimiter[0]])
        .max_by_key(|&delimiter| fields(delimiter));
    match best.unwrap_or(usual.delimiter[0]) {
        // Such a file usually comes from where 1.234 means 1234, which nothing in it shows.
        b';' => Err(format!(
            "the header {} is separated by semicolons; set `delimiter: \";\"`, and `decimalSeparator: \",\"` if its \
             numbers are written like 12,5",
            excerpt(&String::from_utf8_lossy(line))
        )),
        delimiter => Ok(vec![delimiter]),
    }
}

/// The first record, and the next that are not blank: the same ones however much of the object has been fetched.
fn sample(text: &mut Text, syntax: &Syntax) -> Result<Vec<Sample>> {
    text.look(|bytes, ended| {
        let (mut records, mut at, mut lines_down) = (Vec::new(), 0, 0);
        while records.len() < SAMPLE_RECORDS && (records.is_empty() || at < GLANCE as usize / 2) {
            let mut cells = Vec::new();
            let (span, sound) = match syntax.scan(bytes, at, ended, &mut cells) {
                Token::Record(span) | Token::Comment(span) if span.next > at => (span, true),
                Token::Stray(span) => (span, false),
                Token::Incomplete if records.is_empty() || bytes.len() < GLANCE as usize => {
                    return None;
                }
                _ => break,
            };
            if !records.is_empty() && span.next >= GLANCE as usize {
                break;
            }
            let field = |&cell: &Cell| {
                let mut field = Vec::new();
                syntax.unescape(cell, bytes, &mut field);
                String::from_utf8_lossy(&field).into_owned()
            };
            if records.is_empty() || !cells.iter().all(|cell| cell.is_blank(bytes)) {
                let (fields, quoted) = cells.iter().map(|cell| (field(cell), cell.quoted)).unzip();
                records.push(Sample {
                    fields,
                    quoted,
                    lines_down,
                    span,
                    sound,
                });
            }
            (at, lines_down) = (span.next, lines_down + span.breaks);
        }
        Some(records)
    })
}

/// A later record that is a better header than the first.
fn header_below_title<'a>(records: &'a [Sample], settings: &Settings) -> Option<&'a Sample> {
    let first = records.first().filter(|first| first.sound)?;
    let declared_in = |record: &Sample| {
        let names: HashSet<_> = record.fields.iter().map(|field| fold(field)).collect();
        settings
            .declared
            .iter()
            .filter(|field| names.contains(&fold(field.name())))
            .count()
    };
    if declared_in(first) > 0 || !settings.source.column_names.is_empty() {
        return None;
    }
    // pandas leaves its index unnamed.
    let named = first.filled()
        + usize::from(first.fields[0].is_empty() && first.filled() + 1 == first.fields.len());
    let heads_the_rest = |index: usize| {
        let (record, rest) = (&records[index], &records[index + 1..]);
        record.filled() > named
            && record
                .fields
                .iter()
                .all(|field| field.trim().parse::<f64>().is_err())
            && 2 * rest
                .iter()
                .filter(|other| other.fields.len() == record.fields.len())
                .count()
                > rest.len()
    };
    let by_names = (1..records.len()).find(|&index| declared_in(&records[index]) > 0);
    by_names
        .or_else(|| (1..records.len()).find(|&index| heads_the_rest(index)))
        .map(|index| &records[index])
}

fn names(header: &Sample, settings: &Settings) -> Result<Vec<String>, String> {
    let named = header
        .fields
        .iter()
        .rposition(|name| !name.trim().is_empty())
        .map_or(0, |last| last + 1);
    let given = &settings.source.column_names;
    if !given.is_empty() {
        return match (named..=header.fields.len()).contains(&given.len()) {
            true => Ok(given.clone()),
            false => Err(format!(
                "the header has {named} columns, and `columnNames` has {}",
                given.len()
            )),
        };
    }
    let name = |(index, name): (usize, &String)| {
        if name.trim().is_empty() {
            unnamed(index)
        } else {
            name.trim().into()
        }
    };
    let names: Vec<String> = header.fields[..named]
        .iter()
        .enumerate()
        .map(name)
        .collect();
    match names.iter().duplicates().next() {
        Some(twice) => Err(format!(
            "the header has {} twice; name the columns in `columnNames`, or set `skipRows` or `header: false` if \
             this line is not the header",
            excerpt(twice)
        )),
        None => Ok(names),
    }
}
