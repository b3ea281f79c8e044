//! Numbers from text, exactly or not at all.

use std::fmt::{LowerExp, Write};
use std::str::FromStr;

use arrow::datatypes::i256;

use super::Flaw;

const NOT_A_NUMBER: Flaw = "it is not a number; if it stands for no value, list it in `nullValues`";
const OUT_OF_RANGE: Flaw = "it is out of the type's range";

/// How a source writes numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Separators {
    pub decimal: char,
    pub thousands: Option<char>,
}

impl Default for Separators {
    fn default() -> Self {
        Self { decimal: '.', thousands: None }
    }
}

impl Separators {
    /// Respells `text` with a decimal point and no grouping, in `scratch` if it needs any change.
    pub fn normalize<'a>(self, text: &'a str, scratch: &'a mut String) -> Result<&'a str, Flaw> {
        const MINUS: char = '\u{2212}';
        if self == Self::default() && !text.starts_with(MINUS) {
            return Ok(text);
        }
        scratch.clear();
        let digits = text.strip_prefix(['-', MINUS]).inspect(|_| scratch.push('-')).unwrap_or(text);
        let (whole, fraction) = digits.split_once(self.decimal).map_or((digits, None), |(w, f)| (w, Some(f)));
        // Spreadsheets group with one of several no-break spaces.
        let is_grouping = |c: char| self.thousands.is_some_and(|t| t == c || (t == ' ' && c.is_whitespace()));
        let grouped = whole.contains(is_grouping);
        for (index, group) in whole.split(is_grouping).enumerate() {
            let fits = if index == 0 { (1..=3).contains(&group.len()) && group != "0" } else { group.len() == 3 };
            if grouped && !fits {
                return Err("its digits are not in groups of three, as `thousandsSeparator` says");
            }
            if self.decimal != '.' && group.contains('.') {
                return Err("it has a point, which is not the `decimalSeparator`; if points group its digits, set \
                            `thousandsSeparator: \".\"`");
            }
            scratch.push_str(group);
        }
        if let Some(fraction) = fraction {
            scratch.push('.');
            scratch.push_str(fraction);
        }
        Ok(scratch)
    }
}

/// A number's significant digits, with no zeros at either end, times ten to the power of `exponent`.
struct Digits<'a> {
    negative: bool,
    whole: &'a str,
    fraction: &'a str,
    exponent: i64,
}

impl<'a> Digits<'a> {
    fn scan(text: &'a str) -> Result<Self, Flaw> {
        let negative = text.starts_with('-');
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (whole, rest) = split_digits(unsigned);
        let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        let exponent = match rest.strip_prefix(['e', 'E']) {
            Some(exponent) => exponent.parse::<i32>().ok(),
            None => rest.is_empty().then_some(0),
        };
        let Some(exponent) = exponent.filter(|_| !whole.is_empty() || !fraction.is_empty()) else {
            return Err(why_not_a_number(unsigned));
        };
        let (mut whole, mut fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let mut exponent = i64::from(exponent) - fraction.len() as i64;
        if whole.is_empty() {
            fraction = fraction.trim_start_matches('0');
        } else if fraction.is_empty() {
            let trimmed = whole.trim_end_matches('0');
            exponent += (whole.len() - trimmed.len()) as i64;
            whole = trimmed;
        }
        Ok(Self { negative, whole, fraction, exponent })
    }

    fn count(&self) -> usize {
        self.whole.len() + self.fraction.len()
    }

    fn bytes(&self) -> impl Iterator<Item = u8> {
        self.whole.bytes().chain(self.fraction.bytes())
    }

    fn same_as(&self, text: &str) -> bool {
        Digits::scan(text).is_ok_and(|other| other.exponent == self.exponent && other.bytes().eq(self.bytes()))
    }

    /// The number of zeros that follow the digits when the number counts units of `scale` decimal places.
    fn zeros(&self, precision: u8, scale: i8) -> Result<u32, Flaw> {
        let zeros = self.exponent + i64::from(scale);
        if self.count() == 0 {
            Ok(0)
        } else if zeros < 0 {
            Err(if scale == 0 { "it has a fraction" } else { "it has more decimal places than the type keeps" })
        } else if self.count() as i64 + zeros > i64::from(precision) {
            Err(OUT_OF_RANGE)
        } else {
            Ok(zeros as u32)
        }
    }
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

fn why_not_a_number(text: &str) -> Flaw {
    let digits_and = |others: &[char]| text.chars().all(|c| c.is_ascii_digit() || others.contains(&c));
    if !text.chars().any(char::is_numeric) || text.starts_with('#') {
        NOT_A_NUMBER
    } else if text.contains(',') && digits_and(&[',', '.', ' ', '\u{a0}', '\u{202f}']) {
        "it has a comma; set `decimalSeparator: \",\"` or `thousandsSeparator: \",\"` to say what that means"
    } else if digits_and(&['.', '\'', ' ', '\u{a0}', '\u{202f}']) {
        "its digits are in groups; set `thousandsSeparator`"
    } else if text.starts_with('(') || text.ends_with('-') {
        "a negative number needs a minus sign before it; leave the column as text and convert it in SQL"
    } else {
        "it has more than the digits 0 to 9, such as a unit; leave the column as text and convert it in SQL"
    }
}

/// The number in units of `scale` decimal places, if it has at most `precision` digits then. `precision` is at most 38.
pub fn decimal(text: &str, precision: u8, scale: i8) -> Result<i128, Flaw> {
    let digits = Digits::scan(text)?;
    let zeros = digits.zeros(precision, scale)?;
    let value = digits.bytes().fold(0, |value, digit| value * 10 + i128::from(digit - b'0')) * 10_i128.pow(zeros);
    Ok(if digits.negative { -value } else { value })
}

/// As [`decimal`], for a `precision` of at most 76.
pub fn wide_decimal(text: &str, precision: u8, scale: i8) -> Result<i256, Flaw> {
    let digits = Digits::scan(text)?;
    let ten = i256::from(10);
    let unit = ten.wrapping_pow(digits.zeros(precision, scale)?);
    let value =
        digits.bytes().fold(i256::ZERO, |value, digit| value * ten + i256::from(i32::from(digit - b'0'))) * unit;
    Ok(if digits.negative { -value } else { value })
}

/// A whole number in any spelling, `12.0` and `1.2e1` among them.
pub fn integer<T: FromStr + TryFrom<i128>>(text: &str) -> Result<T, Flaw> {
    text.parse().or_else(|_| T::try_from(decimal(text, 38, 0)?).map_err(|_| OUT_OF_RANGE))
}

pub trait Float: FromStr + LowerExp + Into<f64> + Copy {
    /// Every number with this many digits survives the trip through the type.
    const DIGITS: usize;
    const SMALLEST_NORMAL: f64;
}

impl Float for f32 {
    const DIGITS: usize = f32::DIGITS as usize;
    const SMALLEST_NORMAL: f64 = f32::MIN_POSITIVE as f64;
}

impl Float for f64 {
    const DIGITS: usize = f64::DIGITS as usize;
    const SMALLEST_NORMAL: f64 = f64::MIN_POSITIVE;
}

/// The nearest float, if it prints back as the digits that were written: so 0.1 passes, and 2^53 + 1 does not.
pub fn float<T: Float>(text: &str, scratch: &mut String) -> Result<T, Flaw> {
    let value: T = text.parse().map_err(|_| why_not_a_number(text.trim_start_matches(['-', '+'])))?;
    let size = value.into().abs();
    let Ok(digits) = Digits::scan(text) else {
        let is_word = !text.bytes().any(|byte| byte.is_ascii_digit());
        return if is_word { Ok(value) } else { Err(OUT_OF_RANGE) };
    };
    if digits.count() == 0 {
        return Ok(value);
    }
    if size == 0.0 || size.is_infinite() {
        return Err(OUT_OF_RANGE);
    }
    if digits.count() <= T::DIGITS && size >= T::SMALLEST_NORMAL {
        return Ok(value);
    }
    let mut prints_back = |printed: std::fmt::Arguments| {
        scratch.clear();
        scratch.write_fmt(printed).is_ok() && digits.same_as(scratch)
    };
    // No float's exact value has as many as 1,000 significant digits.
    let places = digits.count().min(1000) - 1;
    if prints_back(format_args!("{value:e}")) || prints_back(format_args!("{value:.places$e}")) {
        Ok(value)
    } else {
        Err("it has more digits than the type keeps; use double, decimal(p,s) or text")
    }
}

pub fn boolean(text: &str) -> Result<bool, Flaw> {
    let any_of = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if any_of(["true", "t", "yes", "y", "1"]) {
        Ok(true)
    } else if any_of(["false", "f", "no", "n", "0"]) {
        Ok(false)
    } else {
        Err("it is none of true, false, t, f, yes, no, y, n, 1 and 0")
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn a_whole_number_is_read_in_any_spelling() {
        for text in ["1200", "+1200", "01200", "1200.0", "1200.", "1.2e3", "1.20E+03", "120000e-2", ".12e4"] {
            assert_eq!(integer::<i16>(text), Ok(1200), "{text}");
        }
        assert_eq!(integer::<i64>("-9223372036854775808.00"), Ok(i64::MIN));
        assert_eq!(integer::<i64>("-0.0e999"), Ok(0));
    }

    #[test]
    fn a_number_that_is_not_whole_or_in_range_is_refused_with_its_cause() {
        for (text, cause) in [
            ("1.5", "fraction"),
            ("1e-1", "fraction"),
            ("9223372036854775808", "range"),
            ("1e2147483647", "range"),
            ("1,234", "decimalSeparator"),
            ("1 234", "thousandsSeparator"),
            ("(12)", "minus sign"),
            ("12 kg", "unit"),
            ("n/a", "nullValues"),
            ("-", "nullValues"),
            (".", "nullValues"),
        ] {
            assert!(integer::<i64>(text).unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn a_decimal_is_never_rounded() {
        assert_eq!(decimal("-12.3400", 4, 2), Ok(-1234));
        assert_eq!(decimal("0.001e1", 4, 2), Ok(1));
        assert_eq!(decimal(&"9".repeat(38), 38, 0), Ok(10_i128.pow(38) - 1));
        assert_eq!(wide_decimal("-1.5e40", 50, 1).unwrap().to_string(), format!("-15{}", "0".repeat(40)));
        assert!(decimal("12.345", 10, 2).unwrap_err().contains("decimal places"));
        assert_eq!(decimal("100", 4, 2), Err(OUT_OF_RANGE));
    }

    #[test]
    fn a_float_keeps_every_digit_that_was_written() {
        let scratch = &mut String::new();
        assert_eq!(float("0.10000000000000001", scratch), Ok(0.1_f64));
        assert_eq!(float("5e-324", scratch), Ok(5e-324_f64));
        assert_eq!(float("-Infinity", scratch), Ok(f64::NEG_INFINITY));
        assert!(float::<f64>("NaN", scratch).unwrap().is_nan());
        for text in ["9007199254740993", "0.12345678901234567890", "1e309", "1e-400", "1e99999999999"] {
            assert!(float::<f64>(text, scratch).is_err(), "{text}");
        }
        assert!(float::<f32>("16777217", scratch).is_err());
    }

    #[test]
    fn every_double_is_read_back_from_the_ways_that_programs_print_it() {
        let (mut random, scratch) = (StdRng::seed_from_u64(1), &mut String::new());
        for value in (0..2000).map(|_| f64::from_bits(random.random())).filter(|value| value.is_finite()) {
            for text in [format!("{value}"), format!("{value:.16e}"), format!("{value:.18e}")] {
                assert_eq!(float(&text, scratch), Ok(value), "{text}");
            }
        }
    }

    #[test]
    fn separators_are_taken_only_where_they_belong() {
        let read = |decimal, thousands, text| {
            Separators { decimal, thousands }.normalize(text, &mut String::new()).ok().map(str::to_owned)
        };
        assert_eq!(read(',', Some('.'), "-1.234.567,5").unwrap(), "-1234567.5");
        assert_eq!(read(',', Some(' '), "1\u{202f}234,5").unwrap(), "1234.5");
        assert_eq!(read('.', None, "\u{2212}3.5").unwrap(), "-3.5");
        assert_eq!(read(',', None, "1.234"), None);
        assert_eq!(read('.', Some(','), "12,5"), None);
        assert_eq!(read('.', Some(','), "0,125"), None);
    }
}
