//! SQL values as Java's `Bytes.toBytes` gives them, a column at a time.

use arrow::{
    array::{Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, Int64Array, PrimitiveArray},
    buffer::{Buffer, OffsetBuffer},
    compute::{CastOptions, cast_with_options},
    datatypes::{
        ArrowPrimitiveType, DataType, Date32Type, Decimal256Type, Float32Type, Float64Type,
        Int8Type, Int16Type, Int32Type, Int64Type, TimeUnit,
    },
};
use bulkload_values::private;

const MILLIS_PER_DAY: i64 = 86_400_000;

/// How a type is stored, in words. `None` for a type that Java has no one form for.
pub fn encoding(data_type: &DataType) -> Option<&'static str> {
    use DataType::*;
    Some(match data_type {
        Null => "always NULL",
        Utf8 | LargeUtf8 | Utf8View => "UTF-8 text",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "bytes as they are",
        Boolean => "boolean, 1 byte (0xFF or 0x00)",
        Int8 => "byte",
        Int16 | UInt8 => "short, 2 bytes big-endian",
        Int32 | UInt16 => "int, 4 bytes big-endian",
        Int64 | UInt32 | UInt64 => "long, 8 bytes big-endian",
        Float16 | Float32 => "float, 4 bytes big-endian",
        Float64 => "double, 8 bytes big-endian",
        Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => {
            "BigDecimal: the scale in 4 bytes, then the unscaled number"
        }
        Timestamp(..) => "long, milliseconds since 1970",
        Date32 | Date64 => "long, milliseconds since 1970 at midnight UTC",
        Dictionary(_, values) => return encoding(values),
        _ => return None,
    })
}

/// For the types that have an [`encoding`]. The error is about one of the values.
pub fn to_bytes(array: &ArrayRef) -> Result<BinaryArray, String> {
    use DataType::*;
    let through = |data_type: &DataType| to_bytes(&exact_cast(array, data_type)?);
    Ok(match array.data_type() {
        Null => BinaryArray::new_null(array.len()),
        Binary => array.as_binary().clone(),
        Utf8 => array.as_string::<i32>().clone().into(),
        LargeUtf8 | Utf8View => return through(&Utf8),
        Boolean => array
            .as_boolean()
            .iter()
            .map(|value| value.map(|value| [if value { 0xFF } else { 0 }]))
            .collect(),
        Int8 => fixed(array.as_primitive::<Int8Type>(), i8::to_be_bytes),
        Int16 => fixed(array.as_primitive::<Int16Type>(), i16::to_be_bytes),
        Int32 => fixed(array.as_primitive::<Int32Type>(), i32::to_be_bytes),
        Int64 => fixed(array.as_primitive::<Int64Type>(), i64::to_be_bytes),
        // Java has no unsigned types, so each takes the signed one that holds it.
        UInt8 => return through(&Int16),
        UInt16 => return through(&Int32),
        UInt32 | UInt64 => return through(&Int64),
        Float16 => return through(&Float32),
        Float32 => fixed(array.as_primitive::<Float32Type>(), f32::to_be_bytes),
        Float64 => fixed(array.as_primitive::<Float64Type>(), f64::to_be_bytes),
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale) => {
            return through(&Decimal256(*precision, *scale));
        }
        Decimal256(_, scale) => decimals(array.as_primitive(), *scale),
        Timestamp(..) | Date32 | Date64 => fixed(&millis(array)?, i64::to_be_bytes),
        Dictionary(_, values) => return through(values),
        _ => return through(&Binary),
    })
}

/// Timestamps or dates as milliseconds since 1970. A finer part is an error, never rounded away.
pub fn millis(array: &ArrayRef) -> Result<Int64Array, String> {
    let (factor, divisor) = match array.data_type() {
        DataType::Date32 => {
            return Ok(array
                .as_primitive::<Date32Type>()
                .unary(|days| i64::from(days) * MILLIS_PER_DAY));
        }
        DataType::Timestamp(TimeUnit::Second, _) => (1000, 1),
        DataType::Timestamp(TimeUnit::Microsecond, _) => (1, 1000),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => (1, 1_000_000),
        _ => (1, 1),
    };
    integers(array)?.try_unary(|ticks| match ticks % divisor {
        0 => (ticks / divisor)
            .checked_mul(factor)
            .ok_or_else(|| "the time is out of range".to_owned()),
        _ => Err(
            "HBase counts milliseconds, and this time is finer: use date_trunc('millisecond', …)"
                .to_owned(),
        ),
    })
}

pub fn integers(array: &ArrayRef) -> Result<Int64Array, String> {
    Ok(exact_cast(array, &DataType::Int64)?.as_primitive().clone())
}

fn exact_cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, String> {
    cast_with_options(
        array,
        to,
        &CastOptions {
            safe: false,
            ..CastOptions::default()
        },
    )
    .map_err(|error| format!("it does not fit {to}: {}", private(error)))
}

fn fixed<T: ArrowPrimitiveType, const WIDTH: usize>(
    array: &PrimitiveArray<T>,
    bytes: impl Fn(T::Native) -> [u8; WIDTH],
) -> BinaryArray {
    if let Some(nulls) = array.nulls()
        && nulls.null_count() > array.len() / 2
    {
        let filled = array.len() - nulls.null_count();
        let (mut values, mut done) = (BinaryBuilder::with_capacity(array.len(), filled * WIDTH), 0);
        for row in nulls.valid_indices() {
            values.append_nulls(row - done);
            values.append_value(bytes(array.value(row)));
            done = row + 1;
        }
        values.append_nulls(array.len() - done);
        return values.finish();
    }
    let values: Vec<_> = array.values().iter().map(|&value| bytes(value)).collect();
    let offsets = OffsetBuffer::from_repeated_length(WIDTH, array.len());
    BinaryArray::new(
        offsets,
        Buffer::from_vec(values.into_flattened()),
        array.nulls().cloned(),
    )
}

/// The scale, then the unscaled number in the fewest bytes of two's complement, as `BigInteger.toByteArray` has it.
fn decimals(array: &PrimitiveArray<Decimal256Type>, scale: i8) -> BinaryArray {
    let (mut values, mut lengths) = (Vec::new(), Vec::with_capacity(array.len()));
    for number in array.values() {
        let bytes = number.to_be_bytes();
        let padding = bytes
            .windows(2)
            .take_while(|pair| pair[0] as i8 == pair[1] as i8 >> 7)
            .count();
        values.extend_from_slice(&i32::from(scale).to_be_bytes());
        values.extend_from_slice(&bytes[padding..]);
        lengths.push(4 + bytes.len() - padding);
    }
    BinaryArray::new(
        OffsetBuffer::from_lengths(lengths),
        Buffer::from_vec(values),
        array.nulls().cloned(),
    )
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Decimal128Array, TimestampMicrosecondArray, UInt64Array};

    use super::*;

    fn encoded(array: impl Array + 'static) -> Result<Vec<Option<String>>, String> {
        Ok(to_bytes(&(Arc::new(array) as ArrayRef))?
            .iter()
            .map(|value| value.map(hex::encode))
            .collect())
    }

    #[test]
    fn a_decimal_takes_the_fewest_bytes_that_keep_its_sign() {
        let numbers = Decimal128Array::from(vec![0, 127, 128, -1, -128, -129])
            .with_precision_and_scale(9, 2)
            .unwrap();
        let expected = ["00", "7f", "0080", "ff", "80", "ff7f"]
            .map(|number| Some(format!("00000002{number}")));
        assert_eq!(encoded(numbers).unwrap(), expected);
    }

    #[test]
    fn a_value_that_would_lose_something_is_an_error() {
        assert!(encoded(UInt64Array::from(vec![1 << 63])).is_err());
        assert!(
            encoded(TimestampMicrosecondArray::from(vec![1001]))
                .unwrap_err()
                .contains("date_trunc")
        );
        let whole = encoded(TimestampMicrosecondArray::from(vec![Some(-1000), None])).unwrap();
        assert_eq!(whole, [Some("ffffffffffffffff".to_owned()), None]);
    }
}
