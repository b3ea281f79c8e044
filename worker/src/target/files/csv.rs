//! CSV as a source reads it back: NULL is an empty field and an empty text is `""`, which Arrow's writer can't tell apart.

use arrow::{
    array::{Array, RecordBatch},
    datatypes::{DataType, Schema},
    util::display::{ArrayFormatter, FormatOptions},
};

use crate::error::{Error, Reason, Result};

pub fn header(schema: &Schema) -> String {
    let mut line = String::new();
    for field in schema.fields() {
        push_field(field.name(), &mut line);
        line.push(',');
    }
    line.pop();
    line + "\n"
}

pub fn lines(batch: &RecordBatch) -> Result<String> {
    let unfit =
        |cause: &dyn std::fmt::Display| Error::new(Reason::BadInput, format!("a value has no CSV form: {cause}"));
    let (options, mut columns) = (FormatOptions::new().with_display_error(false), Vec::new());
    for array in batch.columns() {
        if array.data_type().is_nested() {
            return Err(unfit(array.data_type()));
        }
        let prefix = if *array.data_type() == DataType::Binary { "0x" } else { "" };
        columns.push((
            ArrayFormatter::try_new(array, &options).map_err(|error| unfit(&error))?,
            array.logical_nulls(),
            prefix,
        ));
    }
    let (mut text, mut field) = (String::new(), String::new());
    for row in 0..batch.num_rows() {
        for (formatter, nulls, prefix) in &columns {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                field.replace_range(.., prefix);
                formatter.value(row).write(&mut field).map_err(|error| unfit(&error))?;
                push_field(&field, &mut text);
            }
            text.push(',');
        }
        text.pop();
        text.push('\n');
    }
    Ok(text)
}

fn push_field(field: &str, out: &mut String) {
    if field.is_empty() || field.bytes().any(|byte| matches!(byte, b'"' | b',' | b'\r' | b'\n')) {
        out.extend(["\"", &field.replace('"', "\"\""), "\""]);
    } else {
        out.push_str(field);
    }
}
