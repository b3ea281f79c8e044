//! Times, dates and durations, from Arrow values or from text.

use arrow::compute::kernels::cast_utils::string_to_datetime;
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, TimeZone, Timelike};
use chrono_tz::Tz;

use super::{Datum, Misfit};

const NANOSECONDS_PER_SECOND: i128 = 1_000_000_000;
pub const NANOSECONDS_PER_DAY: i128 = 86_400 * NANOSECONDS_PER_SECOND;

/// `nanoseconds` in a coarser unit.
#[inline]
pub fn in_units(nanoseconds: i128, unit: i64) -> Result<i64, Misfit> {
    // Division of 128 bits is slow, and few times need it.
    let (units, rest) = match i64::try_from(nanoseconds) {
        Ok(nanoseconds) => (Ok(nanoseconds / unit), nanoseconds % unit),
        Err(_) => (i64::try_from(nanoseconds / i128::from(unit)), (nanoseconds % i128::from(unit)) as i64),
    };
    if rest == 0 { units.map_err(|_| Misfit::OutOfRange) } else { Err(Misfit::Rounded) }
}

/// Milliseconds since 1970, which is also what a whole number means, as in CQL.
#[inline]
pub fn timestamp(datum: Datum<'_>, zone: Tz) -> Result<i64, Misfit> {
    match datum {
        Datum::Integer(milliseconds) => milliseconds.try_into().map_err(|_| Misfit::OutOfRange),
        Datum::Timestamp(nanoseconds) => in_units(nanoseconds, 1_000_000),
        Datum::Date(nanoseconds) => {
            let day = DateTime::from_timestamp_millis(in_units(nanoseconds, 1_000_000)?).ok_or(Misfit::OutOfRange)?;
            Ok(zone.from_local_datetime(&day.naive_utc()).earliest().ok_or(Misfit::Malformed)?.timestamp_millis())
        }
        Datum::Text(text) | Datum::Number(text) => match text.trim_ascii().parse() {
            Ok(milliseconds) => Ok(milliseconds),
            Err(_) => parse_timestamp(text.trim_ascii(), zone),
        },
        _ => Err(Misfit::Malformed),
    }
}

fn parse_timestamp(text: &str, zone: Tz) -> Result<i64, Misfit> {
    // CQL also lets the seconds be left out.
    let without_seconds = || {
        let spaced = text.replacen('T', " ", 1);
        match DateTime::parse_from_str(&spaced, "%Y-%m-%d %H:%M%#z") {
            Ok(time) => Some(time.to_utc()),
            Err(_) => {
                let local = NaiveDateTime::parse_from_str(&spaced, "%Y-%m-%d %H:%M").ok()?;
                Some(zone.from_local_datetime(&local).single()?.to_utc())
            }
        }
    };
    let time = string_to_datetime(&zone, text).ok().map(|time| time.to_utc()).or_else(without_seconds);
    let time = time.ok_or(Misfit::Malformed)?;
    check_fraction(text, 3, time.nanosecond())?;
    Ok(time.timestamp_millis())
}

/// The parsers drop the digits of a second that they have no room for, and fold a leap second into its neighbour.
fn check_fraction(text: &str, kept_digits: usize, nanosecond: u32) -> Result<(), Misfit> {
    let fraction = text.split_once('.').map_or("", |(_, rest)| rest).bytes().take_while(u8::is_ascii_digit);
    let is_exact = fraction.skip(kept_digits).all(|digit| digit == b'0') && nanosecond < 1_000_000_000;
    if is_exact { Ok(()) } else { Err(Misfit::Rounded) }
}

/// Days since 1970. A timestamp must be a midnight.
pub fn date(datum: Datum<'_>, zone: Tz) -> Result<i32, Misfit> {
    let milliseconds = match datum {
        Datum::Date(nanoseconds) => {
            return in_units(nanoseconds, NANOSECONDS_PER_DAY as i64)?.try_into().map_err(|_| Misfit::OutOfRange);
        }
        Datum::Text(text) => match text.parse::<NaiveDate>() {
            Ok(date) => return Ok(date.to_epoch_days()),
            Err(_) => parse_timestamp(text.trim_ascii(), zone)?,
        },
        Datum::Timestamp(nanoseconds) => in_units(nanoseconds, 1_000_000)?,
        _ => return Err(Misfit::Malformed),
    };
    let local = zone.timestamp_millis_opt(milliseconds).single().ok_or(Misfit::OutOfRange)?;
    if local.time() == NaiveTime::MIN { Ok(local.date_naive().to_epoch_days()) } else { Err(Misfit::Rounded) }
}

/// Nanoseconds since midnight.
pub fn time(datum: Datum<'_>) -> Result<i64, Misfit> {
    match datum {
        Datum::Time(nanoseconds @ 0..NANOSECONDS_PER_DAY) => Ok(nanoseconds as i64),
        Datum::Time(_) => Err(Misfit::OutOfRange),
        Datum::Text(text) => {
            let time: NaiveTime = text.parse().map_err(|_| Misfit::Malformed)?;
            check_fraction(text, 9, time.nanosecond())?;
            Ok(i64::from(time.num_seconds_from_midnight()) * 1_000_000_000 + i64::from(time.nanosecond()))
        }
        _ => Err(Misfit::Malformed),
    }
}

/// Months, days and nanoseconds.
pub fn duration(datum: Datum<'_>) -> Result<[i64; 3], Misfit> {
    let parts @ [months, days, nanoseconds] = match datum {
        Datum::Duration(parts) => parts,
        Datum::Text(text) => parse_duration(text.trim_ascii()).ok_or(Misfit::Malformed)?,
        _ => return Err(Misfit::Malformed),
    };
    if parts.iter().any(|part| *part < 0) && parts.iter().any(|part| *part > 0) {
        return Err(Misfit::MixedSigns);
    }
    match (i32::try_from(months), i32::try_from(days), i64::try_from(nanoseconds)) {
        (Ok(months), Ok(days), Ok(nanoseconds)) => Ok([months.into(), days.into(), nanoseconds]),
        _ => Err(Misfit::OutOfRange),
    }
}

/// From the longest: the name in CQL, the name in ISO 8601 with a `T` if it follows one, the part, and how much of it.
const DURATION_UNITS: [(&str, &str, usize, i128); 11] = [
    ("y", "Y", 0, 12),
    ("mo", "M", 0, 1),
    ("w", "W", 1, 7),
    ("d", "D", 1, 1),
    ("h", "TH", 2, 3600 * NANOSECONDS_PER_SECOND),
    ("m", "TM", 2, 60 * NANOSECONDS_PER_SECOND),
    ("s", "TS", 2, NANOSECONDS_PER_SECOND),
    ("ms", "", 2, 1_000_000),
    ("us", "", 2, 1_000),
    ("µs", "", 2, 1_000),
    ("ns", "", 2, 1),
];

/// Reads `-1h30m` or `-PT1H30M`.
fn parse_duration(text: &str) -> Option<[i128; 3]> {
    let (sign, unsigned) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (is_iso, mut rest) = unsigned.strip_prefix('P').map_or((false, unsigned), |rest| (true, rest));
    let mut units = DURATION_UNITS.iter();
    let (mut parts, mut prefix) = ([0; 3], "");
    loop {
        if is_iso && let Some(time) = rest.strip_prefix('T') {
            (rest, prefix) = (time, "T");
        }
        let (count, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        let name_length = if is_iso { 1 } else { tail.find(|c: char| c.is_ascii_digit()).unwrap_or(tail.len()) };
        let (name, tail) = tail.split_at_checked(name_length)?;
        let &(.., part, size) = units.find(|(cql, iso, ..)| match is_iso {
            true => iso.strip_prefix(prefix) == Some(name),
            false => cql.eq_ignore_ascii_case(name),
        })?;
        parts[part] += sign * size * i128::from(count.parse::<u64>().ok()?);
        if tail.is_empty() {
            return Some(parts);
        }
        rest = tail;
    }
}
