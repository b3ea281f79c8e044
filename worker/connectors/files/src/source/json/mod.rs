//! JSON: an object on each line, or else a document, which is an array of objects or objects that span lines.
//!
//! A line that does not parse is a bad record. A document has no place to start again after an error, or in the
//! middle, so an error fails it and one task reads it.

mod infer;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use bulkload_base::error::Result;
use bulkload_connector::source::Extent;
use bulkload_values::{
    Matcher,
    column::{from_json, from_text},
    excerpt,
    json::{cause, members},
    types,
};
use serde::de::IgnoredAny;

pub use self::infer::Inference;
use super::{
    FileSplit,
    columns::quoted,
    limits,
    reader::{Block, Fault, Reading, Records},
    text::{Span, Step, Text, count_breaks, line_at},
};

/// How records are laid out, and in a document, what may come next.
#[derive(Clone, Copy, PartialEq)]
enum Framing {
    Lines,
    /// An object or an array.
    Top,
    /// An item or the array's end.
    Item,
    /// A comma or the array's end.
    Comma,
}

impl Framing {
    fn of(text: &mut Text) -> Result<Self> {
        loop {
            let (blanks, first) = text.look(|bytes, ended| {
                let blanks = blanks(bytes, 0, ended)?;
                Some((blanks, bytes.get(blanks.next).copied()))
            })?;
            match first {
                _ if blanks.next > 0 => text.pass_filler(blanks)?,
                Some(b'[') => return Ok(Self::Top),
                _ => break,
            }
        }
        text.look(|bytes, ended| match value_length(bytes) {
            Ok(length) => match bytes[length..]
                .iter()
                .find(|byte| !matches!(byte, b' ' | b'\t'))
            {
                None if !ended => None,
                // Firehose and others put nothing between objects.
                next if next == Some(&b'{') || count_breaks(&bytes[..length]) > 0 => {
                    Some(Self::Top)
                }
                _ => Some(Self::Lines),
            },
            Err(error) if !ended && is_cut(&error, bytes) => None,
            Err(_) => Some(
                if bytes[..line_at(bytes, 0, ended)?.end].trim_ascii() == b"{" {
                    Self::Top
                } else {
                    Self::Lines
                },
            ),
        })
    }

    fn scan(&mut self, bytes: &[u8], at: usize, ended: bool) -> Result<Step, String> {
        if *self == Self::Lines {
            return scan_line(bytes, at, ended);
        }
        let Some(blanks) = blanks(bytes, at, ended) else {
            return Ok(Step::Incomplete);
        };
        if blanks.next > at {
            return Ok(Step::Filler(blanks));
        }
        *self = match (*self, bytes[at]) {
            (Self::Top, b'[') | (Self::Comma, b',') => Self::Item,
            (Self::Item | Self::Comma, b']') => Self::Top,
            (Self::Comma, _) => return Err("the JSON is not valid: expected `,` or `]`".into()),
            _ => return self.scan_value(bytes, at, ended),
        };
        Ok(Step::Filler(Span {
            end: at + 1,
            next: at + 1,
            breaks: 0,
        }))
    }

    fn scan_value(&mut self, bytes: &[u8], at: usize, ended: bool) -> Result<Step, String> {
        match value_length(&bytes[at..]) {
            Ok(length) if at + length < bytes.len() || ended => {
                *self = if *self == Self::Item {
                    Self::Comma
                } else {
                    Self::Top
                };
                let end = at + length;
                Ok(Step::Record(Span {
                    end,
                    next: end,
                    breaks: count_breaks(&bytes[at..end]),
                }))
            }
            Err(error) if !is_cut(&error, &bytes[at..]) => {
                Err(format!("the JSON is not valid: {}", cause(&error)))
            }
            Err(_) if ended => Err(TRUNCATED.into()),
            _ => Ok(Step::Incomplete),
        }
    }

    /// Gathers the next records in `text`.
    fn gather(&mut self, text: &mut Text, most: (usize, usize)) -> Result<()> {
        let (mut scanned, mut before_last) = (0, *self);
        text.gather(most, |bytes, at, ended| {
            before_last = *self;
            self.scan(bytes, at, ended)
                .inspect(|step| scanned += usize::from(matches!(step, Step::Record(_))))
        })?;
        if scanned > text.rows.len() {
            *self = before_last;
        }
        match self {
            Self::Item | Self::Comma if text.rows.is_empty() => {
                Err(text.fail("the object is truncated: its array has no `]`"))
            }
            _ => Ok(()),
        }
    }
}

const TRUNCATED: &str = "the object is truncated: it ends in the middle of a record";

/// The white space at `at`. `None` if it is only a CR that an LF may follow.
fn blanks(bytes: &[u8], at: usize, ended: bool) -> Option<Span> {
    let mut end = bytes.len() - bytes[at..].trim_ascii_start().len();
    if !ended && end == bytes.len() && bytes.ends_with(b"\r") {
        end = Some(end - 1).filter(|&end| end > at)?;
    }
    Some(Span {
        end,
        next: end,
        breaks: count_breaks(&bytes[at..end]),
    })
}

fn value_length(bytes: &[u8]) -> serde_json::Result<usize> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<IgnoredAny>();
    values.next().transpose()?;
    Ok(values.byte_offset())
}

/// Whether the fault may be only that `bytes` ends. The parser calls a number that is cut after its point invalid.
fn is_cut(error: &serde_json::Error, bytes: &[u8]) -> bool {
    let is_at_end = || {
        let last_line = bytes
            .rsplit(|&byte| byte == b'\n')
            .next()
            .unwrap_or_default();
        error.line() > memchr::memchr_iter(b'\n', bytes).count()
            && error.column() >= last_line.len()
    };
    error.is_eof() || (bytes.last().is_some_and(|last| b"+-.eE".contains(last)) && is_at_end())
}

fn scan_line(bytes: &[u8], at: usize, ended: bool) -> Result<Step, String> {
    let Some(line) = line_at(bytes, at, ended) else {
        return Ok(Step::Incomplete);
    };
    let content = &bytes[at..line.end];
    if line.next == line.end && value_length(content).is_err_and(|error| is_cut(&error, content)) {
        return Err(TRUNCATED.into());
    }
    Ok(if content.trim_ascii_start().is_empty() {
        Step::Filler(line)
    } else {
        Step::Record(line)
    })
}

/// This many missing keys take the memory of one field of a nested value. A sparse batch needs the rows that this allows,
/// since each column has a cost in each batch.
const MISSING_PER_FIELD: usize = 8;

pub struct Json {
    reading: Arc<Reading>,
    text: Text,
    framing: Framing,
    matcher: Matcher,
    /// For each column of the schema, its position among the wanted ones.
    positions: Vec<Option<usize>>,
    most_rows: usize,
}

impl Json {
    pub fn open(reading: Arc<Reading>, split: &FileSplit) -> Result<Self> {
        let Reading {
            stored,
            settings,
            selection,
            ..
        } = &*reading;
        let mut text = Text::open(stored, settings, split.end_of_first_read())?;
        let framing = Framing::of(&mut text)?;
        let text = text.enter(stored, split, framing == Framing::Lines, |_, _| true)?;
        let mut positions = vec![None; selection.schema.fields().len()];
        selection
            .wanted
            .iter()
            .enumerate()
            .for_each(|(position, column)| positions[column.index] = Some(position));
        let width = selection
            .wanted
            .iter()
            .map(|column| match column.widest_type() {
                nested if nested.is_nested() => {
                    types::width_and_depth(nested).0 * MISSING_PER_FIELD
                }
                _ => 1,
            })
            .sum::<usize>();
        let matcher = Matcher::new(selection.schema.fields());
        Ok(Self {
            reading,
            text,
            framing,
            matcher,
            positions,
            most_rows: limits::batch_rows(width / MISSING_PER_FIELD),
        })
    }
}

impl Records for Json {
    fn next(&mut self) -> Result<Option<Block>> {
        self.framing.gather(
            &mut self.text,
            (self.most_rows, self.reading.selection.batch_bytes()),
        )?;
        let rows = self.text.rows.len();
        if rows == 0 {
            return Ok(None);
        }
        let Reading {
            settings,
            selection,
            ..
        } = &*self.reading;
        let mut faults = Vec::new();
        let (text, start) = self.text.decode(&mut faults);
        // Each column's values, and the rows that have them. Where most keys are missing, the text is the closer bound.
        let expected = rows.min(text.len() / selection.wanted.len().max(1) / 8);
        let mut cells = Vec::from_iter(
            (selection.wanted.iter())
                .map(|_| (Vec::with_capacity(expected), Vec::with_capacity(expected))),
        );
        for (row, record) in self.text.rows.iter().enumerate() {
            let mut misfit = None;
            // Files that are joined end to end keep their byte-order marks.
            let record = text[record.bytes.start - start..record.bytes.end - start]
                .trim_start_matches('\u{feff}');
            let parsed = members(record, |key, value| {
                match self.matcher.find(&key).map(|index| self.positions[index]) {
                    Some(Some(position)) if cells[position].1.last() == Some(&row) => {
                        misfit = Some((key, "the record has this key twice"));
                    }
                    Some(Some(position)) => {
                        cells[position].0.push(Some(value));
                        cells[position].1.push(row);
                    }
                    None if selection.wildcard && value != "null" => {
                        misfit = Some((key, UNSEEN_KEY))
                    }
                    _ => {}
                }
                true
            });
            faults.extend(match parsed {
                Err(error) => Some(Fault {
                    row,
                    column: None,
                    cause: why_not_a_record(record, &error),
                }),
                Ok(()) => misfit.map(|(key, cause)| Fault {
                    row,
                    column: Some(quoted(&key).trim_matches('"').into()),
                    cause: cause.into(),
                }),
            });
        }
        let columns = selection
            .wanted
            .iter()
            .zip(cells)
            .map(|(column, (mut cells, filled))| {
                if !settings.source.null_values.is_empty() {
                    let is_null = |json: &mut &str| {
                        json.starts_with('"') && settings.is_null_word(&json[1..json.len() - 1])
                    };
                    cells.iter_mut().for_each(|cell| _ = cell.take_if(is_null));
                }
                let (to, rules) = (column.field.data_type(), settings.rules(column.declared));
                let converted = match column.guess {
                    Some(_) => from_text(
                        cells.iter().map(|json| json.filter(|&json| json != "null")),
                        to,
                        rules,
                    ),
                    None => from_json(cells.iter().copied(), to, rules),
                };
                converted.spread(&filled, rows)
            });
        Ok(Some(Block {
            rows,
            columns: columns.collect(),
            faults,
            skipped: 0,
        }))
    }

    fn locate(&self, row: usize) -> (u64, String) {
        self.text.locate(row)
    }

    fn extent(&self) -> Extent {
        self.text.extent()
    }
}

const UNSEEN_KEY: &str = "the source's first records lack this key, and a table takes every column; give its type in \
                          `columns`, or name the columns to load in a `select`";

fn why_not_a_record(record: &str, error: &serde_json::Error) -> String {
    let line = record
        .lines()
        .nth(error.line().saturating_sub(1))
        .unwrap_or_default();
    let rest = &line[line.floor_char_boundary(error.column().saturating_sub(1))..];
    let advice = if rest.starts_with("NaN") || rest.starts_with("Inf") {
        "; JSON has no such number, so write null or put it in quotes"
    } else if rest == record {
        "; `skipRows` passes lines above the first record"
    } else {
        ""
    };
    format!(
        "it is not a JSON object: {} at {}{advice}",
        cause(error),
        excerpt(rest)
    )
}
