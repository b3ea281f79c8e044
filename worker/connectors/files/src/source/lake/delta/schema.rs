//! A Delta table's columns, and the features that a reader of it must know.

use arrow::datatypes::{DataType, TimeUnit};
use bulkload_base::error::Result;
use serde_json::Value;

use super::log::{Metadata, Protocol};
use crate::source::lake::{
    damaged,
    schema::{Column, Shape, decimal, timestamp},
    unsupported,
};

const LATEST_READER: u32 = 3;
/// A column of variants is refused by its type.
const FEATURES: [&str; 9] = [
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
];

pub fn columns(metadata: &Metadata, protocol: &Protocol) -> Result<Vec<Column>> {
    let version = protocol.min_reader_version;
    let features = protocol.reader_features.iter().flatten();
    if version > LATEST_READER {
        return Err(unsupported(format!(
            "version {version} of the reader's protocol"
        )));
    }
    if let Some(feature) = features.clone().find(|it| !FEATURES.contains(&it.as_str())) {
        return Err(unsupported(format!("the feature `{feature}`")));
    }
    let may_map = version == 2 || features.clone().any(|it| it == "columnMapping");
    let settings = metadata.configuration.as_ref().filter(|_| may_map);
    let mode = settings.and_then(|it| it.get("delta.columnMapping.mode")?.as_deref());
    let mode = mode.unwrap_or("none").to_lowercase();
    if !["none", "name", "id"].contains(&mode.as_str()) {
        return Err(unsupported(format!("column mapping by `{mode}`")));
    }
    fields(
        &serde_json::from_str(&metadata.schema_string).map_err(damaged)?,
        &mode,
    )
}

fn fields(of: &Value, mode: &str) -> Result<Vec<Column>> {
    let lacks = |what| damaged(format!("the schema lacks {what}"));
    let column = |field: &Value| {
        let name = field["name"].as_str().ok_or_else(|| lacks("a name"))?;
        let mapped = |key| &field["metadata"][format!("delta.columnMapping.{key}")];
        let stored = match mode {
            "none" => name,
            _ => mapped("physicalName")
                .as_str()
                .ok_or_else(|| lacks("a physical name"))?,
        };
        Ok(Column {
            name: name.into(),
            id: mapped("id").as_i64().filter(|_| mode == "id"),
            stored_names: Some(vec![stored.into()]),
            shape: shape(&field["type"], name, mode)?,
            default: None,
        })
    };
    let fields = of["fields"].as_array().ok_or_else(|| lacks("fields"))?;
    fields.iter().map(column).collect()
}

fn shape(of: &Value, column: &str, mode: &str) -> Result<Shape> {
    let part = |key| shape(&of[key], column, mode).map(Box::new);
    let name = of.as_str().or(of["type"].as_str()).unwrap_or_default();
    Ok(Shape::Leaf(match name {
        "struct" => return fields(of, mode).map(Shape::Struct),
        "array" => return part("elementType").map(Shape::List),
        "map" => return Ok(Shape::Map(part("keyType")?, part("valueType")?)),
        "string" | "void" => DataType::Utf8,
        "byte" => DataType::Int8,
        "short" => DataType::Int16,
        "integer" => DataType::Int32,
        "long" => DataType::Int64,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "boolean" => DataType::Boolean,
        "binary" => DataType::Binary,
        "date" => DataType::Date32,
        "timestamp" => timestamp(TimeUnit::Microsecond, true),
        "timestamp_ntz" => timestamp(TimeUnit::Microsecond, false),
        _ => {
            decimal(name).ok_or_else(|| unsupported(format!("the type `{name}` in `{column}`")))?
        }
    }))
}
