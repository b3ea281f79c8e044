//! Numbers of any kind, to CQL's numeric types without a rounding. The usual cases are direct, and the rest go through
//! decimal digits.

use std::{
    fmt::{self, LowerExp, Write},
    iter,
    str::FromStr,
};

use num_bigint::{BigInt, Sign};

use super::{Datum, Misfit};

/// Longer numbers would take quadratic time to convert.
const MAX_DIGITS: usize = 10_000;

/// Scratch text.
#[derive(Default)]
pub struct Numbers {
    digits: String,
    stored: String,
}

impl Numbers {
    #[inline]
    pub fn integer(&mut self, datum: Datum<'_>) -> Result<i128, Misfit> {
        match datum {
            Datum::Integer(value) => return Ok(value),
            Datum::Text(text) | Datum::Number(text) => {
                if let Ok(value) = text.parse::<i64>() {
                    return Ok(value.into());
                }
            }
            _ => {}
        }
        let number = Digits::parse(whole_text(datum, &mut self.digits)?)?;
        small(number.negative, number.whole_digits()?).ok_or(Misfit::OutOfRange)
    }

    pub fn put_varint(&mut self, datum: Datum<'_>, out: &mut Vec<u8>) -> Result<(), Misfit> {
        let number = Digits::parse(whole_text(datum, &mut self.digits)?)?;
        put_unscaled(number.negative, number.whole_digits()?, out);
        Ok(())
    }

    /// Keeps the scale as it was given, as CQL does: 1.50 stays 1.50.
    pub fn put_decimal(&mut self, datum: Datum<'_>, out: &mut Vec<u8>) -> Result<(), Misfit> {
        let number = Digits::parse(text(datum, &mut self.digits)?)?;
        out.extend(i32::try_from(-number.power()).map_err(|_| Misfit::OutOfRange)?.to_be_bytes());
        put_unscaled(number.negative, number.digits(), out);
        Ok(())
    }

    #[inline]
    pub fn double(&mut self, datum: Datum<'_>) -> Result<f64, Misfit> {
        let value = match datum {
            Datum::Double(value) => value,
            Datum::Float(value) => value.into(),
            Datum::Integer(value) => (value as f64 as i128 == value).then_some(value as f64).ok_or(Misfit::Rounded)?,
            _ => self.nearest(datum, f64::DIGITS, f64::MIN_POSITIVE)?,
        };
        // There are many NaNs, but as keys they must be one.
        Ok(if value.is_nan() { f64::from_bits(0x7ff8 << 48) } else { value })
    }

    #[inline]
    pub fn float(&mut self, datum: Datum<'_>) -> Result<f32, Misfit> {
        let value = match datum {
            Datum::Float(value) => value,
            Datum::Double(value) if f64::from(value as f32) == value => value as f32,
            Datum::Integer(value) => (value as f32 as i128 == value).then_some(value as f32).ok_or(Misfit::Rounded)?,
            _ => self.nearest(datum, f32::DIGITS, f32::MIN_POSITIVE.into())?,
        };
        Ok(if value.is_nan() { f32::from_bits(0x7fc0 << 16) } else { value })
    }

    /// The nearest float, if printing it gives the same digits back. So 0.1 fits, although no float is exactly that.
    fn nearest<F>(&mut self, datum: Datum<'_>, safe_digits: u32, least_normal: f64) -> Result<F, Misfit>
    where
        F: FromStr + LowerExp + Into<f64> + Copy,
    {
        let text = text(datum, &mut self.digits)?;
        let value: F = text.parse().map_err(|_| Misfit::Malformed)?;
        let number = match Digits::parse(text) {
            // The words for infinity and NaN.
            Err(Misfit::Malformed) => return Ok(value),
            number => number?,
        };
        let magnitude = value.into().abs();
        if magnitude.is_infinite() {
            return Err(Misfit::OutOfRange);
        }
        let (digits, count, power) = number.significant();
        if count == 0 || (count <= safe_digits as usize && magnitude >= least_normal) {
            return Ok(value);
        }
        let mut prints_the_same = |printed: fmt::Arguments<'_>| {
            Digits::parse(print(&mut self.stored, printed)).is_ok_and(|stored| {
                let (stored_digits, _, stored_power) = stored.significant();
                stored_power == power && stored_digits.eq(digits.clone())
            })
        };
        let is_kept =
            prints_the_same(format_args!("{value:e}")) || prints_the_same(format_args!("{value:.0$e}", count - 1));
        if is_kept { Ok(value) } else { Err(Misfit::Rounded) }
    }
}

fn print<'a>(scratch: &'a mut String, arguments: fmt::Arguments<'_>) -> &'a str {
    scratch.clear();
    scratch.write_fmt(arguments).expect("a string accepts every write");
    scratch
}

/// A float has the shortest digits that identify it.
fn text<'a>(datum: Datum<'a>, scratch: &'a mut String) -> Result<&'a str, Misfit> {
    Ok(match datum {
        Datum::Text(text) | Datum::Number(text) => text.trim_ascii(),
        Datum::Decimal(unscaled, scale) => match unscaled.to_i128() {
            Some(unscaled) => print(scratch, format_args!("{unscaled}e{}", -i32::from(scale))),
            None => print(scratch, format_args!("{unscaled}e{}", -i32::from(scale))),
        },
        Datum::Integer(_) | Datum::Float(_) | Datum::Double(_) => print(scratch, format_args!("{datum}")),
        _ => return Err(Misfit::Malformed),
    })
}

/// A whole float has all of its digits.
fn whole_text<'a>(datum: Datum<'a>, scratch: &'a mut String) -> Result<&'a str, Misfit> {
    match datum {
        Datum::Float(value) if value.fract() == 0.0 => Ok(print(scratch, format_args!("{value:.0}"))),
        Datum::Double(value) if value.fract() == 0.0 => Ok(print(scratch, format_args!("{value:.0}"))),
        _ => text(datum, scratch),
    }
}

/// Text of the form `-12.50e3`.
struct Digits<'a> {
    negative: bool,
    whole: &'a str,
    fraction: &'a str,
    exponent: i32,
}

impl<'a> Digits<'a> {
    fn parse(text: &'a str) -> Result<Self, Misfit> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        let exponent_digits = exponent.strip_prefix(['-', '+']).unwrap_or(exponent);
        let count = whole.len() + fraction.len();
        if count == 0 || exponent_digits.is_empty() || ![whole, fraction, exponent_digits].into_iter().all(is_digits) {
            return Err(Misfit::Malformed);
        }
        if count > MAX_DIGITS {
            return Err(Misfit::TooManyDigits(MAX_DIGITS));
        }
        let exponent = exponent.parse().map_err(|_| Misfit::OutOfRange)?;
        Ok(Self { negative: text.starts_with('-'), whole, fraction, exponent })
    }

    fn digits(&self) -> impl DoubleEndedIterator<Item = u8> + Clone + use<'a> {
        self.whole.bytes().chain(self.fraction.bytes()).map(|digit| digit - b'0')
    }

    /// The power of ten of the last digit.
    fn power(&self) -> i64 {
        i64::from(self.exponent) - self.fraction.len() as i64
    }

    /// The digits without the zeros at either end, their number, and the power of ten of the last.
    fn significant(&self) -> (impl Iterator<Item = u8> + Clone + use<'a>, usize, i64) {
        let leading = self.digits().take_while(|digit| *digit == 0).count();
        let trailing = self.digits().rev().take_while(|digit| *digit == 0).count();
        let count = (self.whole.len() + self.fraction.len()).saturating_sub(leading + trailing);
        let power = if count == 0 { 0 } else { self.power() + trailing as i64 };
        (self.digits().skip(leading).take(count), count, power)
    }

    fn whole_digits(&self) -> Result<impl Iterator<Item = u8> + Clone + use<'a>, Misfit> {
        let (digits, count, power) = self.significant();
        let zeros = usize::try_from(power).map_err(|_| Misfit::Rounded)?;
        if count + zeros > MAX_DIGITS {
            return Err(Misfit::TooManyDigits(MAX_DIGITS));
        }
        Ok(digits.chain(iter::repeat_n(0, zeros)))
    }
}

fn small(negative: bool, mut digits: impl Iterator<Item = u8>) -> Option<i128> {
    let magnitude = digits.try_fold(0i128, |value, digit| value.checked_mul(10)?.checked_add(digit.into()))?;
    Some(if negative { -magnitude } else { magnitude })
}

/// Appends the shortest two's complement.
fn put_unscaled(negative: bool, digits: impl Iterator<Item = u8> + Clone, out: &mut Vec<u8>) {
    if let Some(value) = small(negative, digits.clone()) {
        let spare_bytes = ((value ^ value >> 127).leading_zeros() - 1) / 8;
        return out.extend_from_slice(&value.to_be_bytes()[spare_bytes as usize..]);
    }
    let sign = if negative { Sign::Minus } else { Sign::Plus };
    let value = BigInt::from_radix_be(sign, &digits.collect::<Vec<_>>(), 10).expect("the digits are decimal");
    out.extend(value.to_signed_bytes_be());
}
