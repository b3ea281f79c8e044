//! `to_json(value)`: any value as JSON text.

use std::{io::Write, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, BinaryArray, MapArray, StringBuilder},
    compute::cast,
    datatypes::{DataType, Field, FieldRef, Float64Type},
    error::ArrowError,
    json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder},
};
use datafusion::{
    common::{Result, internal_datafusion_err},
    logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility},
};

pub fn function() -> ScalarUDF {
    ToJson(Signature::any(1, Volatility::Immutable)).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ToJson(Signature);

impl ScalarUDFImpl for ToJson {
    fn name(&self) -> &str {
        "to_json"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        to_json(&arguments.args[0].to_array(arguments.number_rows)?).map(ColumnarValue::Array)
    }
}

fn to_json(values: &dyn Array) -> Result<ArrayRef> {
    let field = Arc::new(Field::new("", values.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Lossless));
    let mut encoder = make_encoder(&field, values, &options)?;
    let (mut texts, mut json) = (StringBuilder::new(), Vec::new());
    for row in 0..values.len() {
        if encoder.is_null(row) {
            texts.append_null();
            continue;
        }
        json.clear();
        encoder.encode(row, &mut json);
        texts.append_value(simdutf8::basic::from_utf8(&json).map_err(|error| internal_datafusion_err!("{error}"))?);
    }
    Ok(Arc::new(texts.finish()))
}

/// Takes over where Arrow's writer would turn NaN into null, refuse a map's keys, or leave bytes without their `0x`.
#[derive(Debug)]
struct Lossless;

struct Encode<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for Encode<F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        self.0(row, out);
    }
}

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder> = match array.data_type() {
            float if float.is_floating() => Box::new(floats(array)?),
            binary if binary.is_binary() => Box::new(blobs(cast(array, &DataType::Binary)?.as_binary().clone())),
            DataType::Map(..) => Box::new(maps(field, array.as_map(), options)?),
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

fn floats(array: &dyn Array) -> Result<impl Encoder + use<>, ArrowError> {
    let is_double = *array.data_type() == DataType::Float64;
    let values = cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
    Ok(Encode(move |row, out: &mut Vec<u8>| {
        let written = match values.value(row) {
            value if value.is_nan() => write!(out, "\"NaN\""),
            f64::INFINITY => write!(out, "\"Infinity\""),
            f64::NEG_INFINITY => write!(out, "\"-Infinity\""),
            value if is_double => write!(out, "{value:?}"),
            value => write!(out, "{:?}", value as f32),
        };
        written.expect("a vector accepts every write");
    }))
}

fn blobs(values: BinaryArray) -> impl Encoder {
    Encode(move |row, out: &mut Vec<u8>| {
        out.extend_from_slice(b"\"0x");
        let start = out.len();
        out.resize(start + 2 * values.value(row).len(), 0);
        hex::encode_to_slice(values.value(row), &mut out[start..]).expect("there are two digits for each byte");
        out.push(b'"');
    })
}

/// A key that is no string becomes a string that holds its JSON.
fn maps<'a>(field: &'a FieldRef, maps: &'a MapArray, options: &'a EncoderOptions) -> Result<impl Encoder, ArrowError> {
    let mut keys = make_encoder(field, maps.keys(), options)?;
    let mut values = make_encoder(field, maps.values(), options)?;
    let mut key = Vec::new();
    Ok(Encode(move |row: usize, out: &mut Vec<u8>| {
        out.push(b'{');
        for (index, entry) in (maps.offsets()[row] as usize..maps.offsets()[row + 1] as usize).enumerate() {
            out.extend((index > 0).then_some(b','));
            key.clear();
            keys.encode(entry, &mut key);
            if key.starts_with(b"\"") {
                out.extend_from_slice(&key);
            } else {
                serde_json::to_writer(&mut *out, &String::from_utf8_lossy(&key)).expect("a vector accepts every write");
            }
            out.push(b':');
            if values.is_null(entry) { out.extend_from_slice(b"null") } else { values.encode(entry, out) }
        }
        out.push(b'}');
    }))
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float32Builder, Int32Builder, MapBuilder, StringArray, StructArray};

    use super::*;

    #[test]
    fn nested_values_become_json_without_loss() {
        let mut map = MapBuilder::new(None, Int32Builder::new(), Float32Builder::new());
        map.keys().append_slice(&[1, 2, 3]);
        map.values().extend([Some(0.1), Some(f32::NAN), None]);
        map.append(true).unwrap();
        let fields: Vec<(&str, ArrayRef)> = vec![
            ("text", Arc::new(StringArray::from(vec!["a\"\n"]))),
            ("missing", Arc::new(StringArray::new_null(1))),
            ("bytes", Arc::new(BinaryArray::from_vec(vec![&[0xca, 0xfe]]))),
            ("map", Arc::new(map.finish())),
        ];
        let json = to_json(&StructArray::try_from(fields).unwrap()).unwrap();
        let expected = r#"{"text":"a\"\n","missing":null,"bytes":"0xcafe","map":{"1":0.1,"2":"NaN","3":null}}"#;
        assert_eq!(json.as_string::<i32>().value(0), expected);
        assert!(to_json(&StringArray::new_null(1)).unwrap().is_null(0));
    }
}
