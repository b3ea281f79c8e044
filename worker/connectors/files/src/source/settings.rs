//! A source's settings, checked.

use arrow::datatypes::{DataType, Field, Fields};
use bulkload_base::error::{Error, Result};
use bulkload_connector::source::FILE_COLUMN;
use bulkload_crds::{Codec, Dialect, Format, Source as SourceSpec};
use bulkload_values::{
    self as values, Conventions, Notation,
    column::{Rules, Typing},
    types,
};
use chrono_tz::Tz;
use encoding_rs::Encoding;
use itertools::Itertools;

use super::csv;

pub struct Settings {
    pub source: SourceSpec,
    /// The columns that the user typed.
    pub declared: Fields,
    pub encoding: &'static Encoding,
    pub csv: csv::Options,
    pub notation: Notation,
}

/// Checks an optional setting, and names it in the error.
pub fn check<T>(
    field: &str,
    value: &Option<String>,
    read: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<T>> {
    value
        .as_deref()
        .map(read)
        .transpose()
        .map_err(|cause| Error::spec(cause).at(field))
}

pub fn character(text: &str) -> Result<char, String> {
    // Outside double quotes, YAML leaves `\t` as two characters.
    let text = if matches!(text, "\\t" | "tab") {
        "\t"
    } else {
        text
    };
    match text.chars().exactly_one() {
        Ok(character) if !matches!(character, '\r' | '\n' | '0'..='9') => Ok(character),
        _ => Err(format!(
            "{text:?} is not one character other than a digit or a line break"
        )),
    }
}

fn encoding(label: &str) -> Result<&'static Encoding, String> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        format!("`{label}` is not an encoding such as utf-8, utf-16le, windows-1252 or shift_jis")
    })
}

impl Settings {
    pub fn new(source: &SourceSpec, zone: Tz) -> Result<Self> {
        let declared = source.columns.iter().map(|(name, written)| {
            let parsed = match name.as_str() {
                FILE_COLUMN => Err("this column is always the object's key, as text".into()),
                _ => types::parse(written, zone.name()),
            };
            Ok(Field::new(
                name,
                parsed.map_err(|cause| Error::spec(cause).at(format!("columns.{name}")))?,
                true,
            ))
        });
        let settings = Self {
            source: source.clone(),
            declared: declared.collect::<Result<_>>()?,
            encoding: check("encoding", &source.encoding, encoding)?.unwrap_or(encoding_rs::UTF_8),
            csv: csv::Options::new(source)?,
            notation: Notation::new(&conventions(source), zone).map_err(Error::spec)?,
        };
        settings.check_together()?;
        Ok(settings)
    }

    fn check_together(&self) -> Result<()> {
        let has_binary = self
            .declared
            .iter()
            .any(|field| field.data_type() == &DataType::Binary);
        if self.source.dialect == Some(Dialect::Mysql) && !self.has_raw_bytes() && has_binary {
            let cause = "it would change the bytes of a binary column; export with `CHARACTER SET utf8mb4` instead";
            return Err(Error::spec(cause).at("encoding"));
        }
        Ok(())
    }

    /// Refuses a setting that `format` would ignore.
    pub fn check_for(&self, format: Format) -> Result<()> {
        let source = &self.source;
        let delimited = matches!(format, Format::Csv | Format::Tsv);
        let text = delimited || format == Format::Json;
        let settings = [
            (
                "compression",
                text || source.compression.is_none_or(|codec| codec == Codec::None),
            ),
            (
                "partitionTimeZone",
                format == Format::Delta || source.partition_time_zone.is_none(),
            ),
            ("dialect", text || source.dialect.is_none()),
            ("encoding", text || source.encoding.is_none()),
            ("skipRows", text || source.skip_rows == 0),
            ("delimiter", delimited || source.delimiter.is_none()),
            ("quote", delimited || source.quote.is_none()),
            ("escape", delimited || source.escape.is_none()),
            ("comment", delimited || source.comment.is_none()),
            ("header", delimited || source.header.is_none()),
            ("totalsRow", delimited || source.totals_row.is_none()),
            ("nullValues", text || source.null_values.is_empty()),
            (
                "decimalSeparator",
                delimited || source.decimal_separator.is_none(),
            ),
            (
                "thousandsSeparator",
                delimited || source.thousands_separator.is_none(),
            ),
        ];
        match settings.iter().find(|(_, applies)| !applies) {
            Some((field, _)) => {
                Err(Error::spec(format!("it does not apply to {}", format_name(format))).at(field))
            }
            None => Ok(()),
        }
    }

    pub fn rules(&self, declared: bool) -> Rules<'_> {
        Rules {
            notation: &self.notation,
            typing: if declared {
                Typing::Declared
            } else {
                Typing::Guessed
            },
        }
    }

    /// Whether a field may be a blob's own bytes, as MySQL writes it.
    pub fn has_raw_bytes(&self) -> bool {
        self.source.dialect == Some(Dialect::Mysql) && self.encoding == encoding_rs::UTF_8
    }

    pub fn is_null_word(&self, text: &str) -> bool {
        self.source.null_values.iter().any(|word| word == text)
    }
}

pub fn conventions(source: &SourceSpec) -> Conventions {
    let dialect = source.dialect.map(|dialect| match dialect {
        Dialect::Cqlsh => values::Dialect::Cqlsh,
        Dialect::Dsbulk => values::Dialect::Dsbulk,
        Dialect::Postgres => values::Dialect::Postgres,
        Dialect::Mysql => values::Dialect::Mysql,
        Dialect::Hive => values::Dialect::Hive,
    });
    Conventions {
        dialect,
        decimal_separator: source.decimal_separator.clone(),
        thousands_separator: source.thousands_separator.clone(),
        date_format: source.date_format.clone(),
        time_format: source.time_format.clone(),
        timestamp_format: source.timestamp_format.clone(),
        null_values: source.null_values.clone(),
    }
}

pub fn format_name(format: Format) -> &'static str {
    match format {
        Format::Csv => "CSV",
        Format::Tsv => "TSV",
        Format::Json => "JSON",
        Format::Parquet => "Parquet",
        Format::Avro => "Avro",
        Format::Delta => "Delta Lake",
        Format::Iceberg => "Iceberg",
    }
}
