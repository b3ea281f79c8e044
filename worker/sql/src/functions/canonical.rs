//! One form for floats that SQL calls equal. Arrow compares their bits.

use std::sync::{Arc, LazyLock};

use arrow::{
    array::{ArrayRef, ArrowNativeTypeOp, AsArray, RecordBatch, RecordBatchOptions},
    datatypes::{ArrowPrimitiveType, DataType, Float32Type, Float64Type},
};
use datafusion::{
    common::{Result, ScalarValue, float_semantics::normalize_floats},
    logical_expr::{
        ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Canonical {
    /// A NaN loses its sign, which for a computed one depends on the processor.
    Value,
    /// So does a zero.
    Key,
}

impl Canonical {
    pub fn call(self, value: Expr) -> Expr {
        ScalarUDF::new_from_impl(self).call(vec![value])
    }

    /// The value that a call was made of.
    pub fn peel(expr: Expr) -> Expr {
        match expr {
            Expr::ScalarFunction(mut call) if call.func.inner().is::<Self>() => call.args.remove(0),
            other => other,
        }
    }

    pub fn apply(self, values: &ArrayRef) -> ArrayRef {
        let values = match values.data_type() {
            DataType::Float32 => replace_nans::<Float32Type>(values, f32::NAN),
            DataType::Float64 => replace_nans::<Float64Type>(values, f64::NAN),
            _ => values.clone(),
        };
        match self {
            Self::Value => values,
            Self::Key => normalize_floats(&values),
        }
    }
}

/// A source's rows. A NaN that was stored with a sign would compare as less than any number.
pub fn with_one_nan(rows: RecordBatch) -> RecordBatch {
    let columns = rows.columns().iter().map(|it| Canonical::Value.apply(it));
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    RecordBatch::try_new_with_options(rows.schema(), columns.collect(), &options)
        .expect("the types and lengths are as they were")
}

fn replace_nans<T: ArrowPrimitiveType>(values: &ArrayRef, nan: T::Native) -> ArrayRef {
    let floats = values.as_primitive::<T>();
    let is_nan = |value: T::Native| value.partial_cmp(&value).is_none();
    let is_other = |value: &T::Native| is_nan(*value) && value.is_ne(nan);
    if !floats.values().iter().any(is_other) {
        return values.clone();
    }
    Arc::new(floats.unary::<_, T>(|value| if is_nan(value) { nan } else { value }))
}

impl ScalarUDFImpl for Canonical {
    fn name(&self) -> &str {
        "float"
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> =
            LazyLock::new(|| Signature::any(1, Volatility::Immutable));
        &SIGNATURE
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = self.apply(&call.args[0].to_array(1)?);
        Ok(match call.args[0] {
            ColumnarValue::Array(_) => values.into(),
            ColumnarValue::Scalar(_) => ScalarValue::try_from_array(&values, 0)?.into(),
        })
    }
}
