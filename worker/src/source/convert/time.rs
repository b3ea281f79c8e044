//! Dates, times and timestamps from text. A spelling with one possible meaning needs no setting.

use arrow::datatypes::TimeUnit;
use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{MappedLocalTime, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeZone, Timelike};
use chrono_tz::Tz;

use super::{
    Flaw, number,
    plain_time::{NO_SUCH_DATE, NO_SUCH_TIME, NOT_A_DATE, iso_moment, plain_date, plain_offset, plain_time},
};

const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// A strftime pattern, such as `%d/%m/%Y`.
#[derive(Clone, Debug)]
pub struct Pattern {
    items: Vec<Item<'static>>,
    year_first: bool,
    /// Whether it ends with a name of UTC, which chrono would take for mere text.
    in_utc: bool,
}

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self, String> {
        if pattern.contains("%Z") {
            return Err("%Z would skip the zone's name without applying it; use %z, or the name as plain text".into());
        }
        // To Python %f is a fraction. To chrono it is a count of nanoseconds, so that `.5` would be five of them.
        let items = pattern.replace(".%f", "%.f");
        if items.contains("%f") {
            return Err("write a second's fraction as %.f, or as %3f, %6f or %9f if it has that many digits".into());
        }
        let in_utc = ["Z", "UTC", "GMT", "+00:00", "+0000"].iter().any(|name| pattern.ends_with(name));
        match StrftimeItems::new(&items).parse_to_owned() {
            Ok(items) if pattern.contains('%') => Ok(Self { items, year_first: pattern.starts_with("%Y"), in_utc }),
            _ => Err(format!("`{pattern}` is not a strftime pattern, such as %d/%m/%Y or %Y-%m-%d %H:%M:%S%.f")),
        }
    }

    /// The fields at the start of `text`, and the rest.
    fn read<'a>(&self, text: &'a str) -> Result<(Parsed, &'a str), Flaw> {
        let mut parsed = Parsed::new();
        let rest = chrono::format::parse_and_remainder(&mut parsed, text, self.items.iter());
        let rest =
            rest.map_err(|_| "it does not match the source's `dateFormat`, `timeFormat` or `timestampFormat`")?;
        // chrono takes `26` for %Y as the year 26.
        if parsed.year().is_some_and(|year| year < 100 && !text.contains(&format!("{year:04}"))) {
            return Err("its year has two digits, for which the pattern needs %y");
        }
        if self.in_utc && parsed.offset().is_none() {
            parsed.set_offset(0).map_err(|_| NO_SUCH_TIME)?;
        }
        Ok((parsed, rest))
    }

    /// A source may mix its own spelling with ISO's, unless the two could be confused.
    fn yields_to_iso(&self, text: &str) -> bool {
        !self.year_first && matches!(text.as_bytes(), [_, _, b'0'..=b'9', _, b'-', _, _, b'-', ..])
    }
}

#[derive(Clone, Debug)]
pub enum TimestampFormat {
    Pattern(Pattern),
    /// A count since 1970 of a unit that is ten to this power of nanoseconds.
    Epoch(i8),
}

impl TimestampFormat {
    pub fn new(format: &str) -> Result<Self, String> {
        Ok(match format {
            "epochSeconds" => Self::Epoch(9),
            "epochMillis" => Self::Epoch(6),
            "epochMicros" => Self::Epoch(3),
            "epochNanos" => Self::Epoch(0),
            _ => Self::Pattern(Pattern::new(format).map_err(|cause| {
                format!("{cause}, nor one of epochSeconds, epochMillis, epochMicros and epochNanos")
            })?),
        })
    }
}

/// How a source writes dates and times.
#[derive(Clone, Debug, Default)]
pub struct Calendar {
    pub date: Option<Pattern>,
    pub time: Option<Pattern>,
    pub timestamp: Option<TimestampFormat>,
    /// Where a timestamp with no offset was taken.
    pub zone: Tz,
}

impl Calendar {
    /// Days since 1970. Spreadsheets and pandas write a date as its midnight, so that may follow.
    pub fn date(&self, text: &str) -> Result<i32, Flaw> {
        let (date, time, _) = self.date_and_time(text)?;
        if time == NaiveTime::MIN { Ok(date.to_epoch_days()) } else { Err("it has a time of day; use timestamp") }
    }

    /// Nanoseconds since midnight.
    pub fn time(&self, text: &str) -> Result<i64, Flaw> {
        match self.time_and_offset(text)? {
            (time, None) => {
                Ok(i64::from(time.num_seconds_from_midnight()) * 1_000_000_000 + i64::from(time.nanosecond()))
            }
            _ => Err("it has an offset from UTC, which the type does not keep"),
        }
    }

    /// Microseconds or nanoseconds since 1970.
    pub fn timestamp(&self, text: &str, unit: TimeUnit) -> Result<i64, Flaw> {
        let (date, time, offset) = match &self.timestamp {
            Some(TimestampFormat::Epoch(scale)) if !text.contains(':') => {
                return in_unit(number::decimal(text, 38, *scale)?, unit);
            }
            Some(TimestampFormat::Pattern(pattern)) if !pattern.yields_to_iso(text) => {
                let (parsed, rest) = pattern.read(text)?;
                patterned_timestamp(parsed, rest)?
            }
            _ => self.date_and_time(text)?,
        };
        self.instant(date.and_time(time), offset, unit)
    }

    /// The instant at which clocks at `offset` seconds east of UTC, or else in the run's zone, showed `local`.
    pub fn instant(&self, local: NaiveDateTime, offset: Option<i32>, unit: TimeUnit) -> Result<i64, Flaw> {
        let offset = match offset {
            Some(offset) => offset,
            None if self.zone == Tz::UTC => 0,
            None => match self.zone.offset_from_local_datetime(&local) {
                MappedLocalTime::Single(offset) => offset.fix().local_minus_utc(),
                MappedLocalTime::Ambiguous(..) => {
                    return Err("it has no offset, and clocks in `timeZone` showed it twice");
                }
                MappedLocalTime::None => return Err("it has no offset, and clocks in `timeZone` skipped it"),
            },
        };
        let seconds = local.and_utc().timestamp() - i64::from(offset);
        match (unit, i64::from(local.nanosecond())) {
            (_, 1_000_000_000..) => Err(NO_SUCH_TIME),
            // The common case avoids 128-bit division. No year that chrono holds overflows it.
            (TimeUnit::Microsecond, nanos) if nanos % 1000 == 0 => Ok(seconds * 1_000_000 + nanos / 1000),
            (_, nanos) => in_unit(i128::from(seconds) * NANOS_PER_SECOND + i128::from(nanos), unit),
        }
    }

    fn date_and_time(&self, text: &str) -> Result<(NaiveDate, NaiveTime, Option<i32>), Flaw> {
        let (date, rest) = match &self.date {
            Some(pattern) if !pattern.yields_to_iso(text) => {
                let (parsed, rest) = pattern.read(text)?;
                if parsed.hour_mod_12().is_some() || parsed.timestamp().is_some() {
                    return patterned_timestamp(parsed, rest);
                }
                (parsed.to_naive_date().map_err(|_| NO_SUCH_DATE)?, rest)
            }
            None if self.time.is_none()
                && let Some(moment) = iso_moment(text) =>
            {
                return Ok(moment);
            }
            _ => plain_date(text)?,
        };
        if rest.is_empty() {
            return Ok((date, NaiveTime::MIN, None));
        }
        let rest = rest.strip_prefix(['T', 't', ' ', ',']).ok_or(NOT_A_DATE)?;
        let (time, offset) = self.time_and_offset(rest.trim_ascii_start())?;
        Ok((date, time, offset))
    }

    fn time_and_offset(&self, text: &str) -> Result<(NaiveTime, Option<i32>), Flaw> {
        let patterned = self.time.as_ref().and_then(|pattern| pattern.read(text).ok());
        let (time, offset, rest) = match patterned {
            Some((parsed, rest)) => (patterned_time(parsed.clone())?, parsed.offset(), rest),
            None => plain_time(text).map(|(time, rest)| (time, None, rest))?,
        };
        Ok((time, plain_offset(rest.trim_ascii_start())?.or(offset)))
    }
}

/// Nanoseconds since 1970 as a timestamp of microseconds or nanoseconds.
pub fn in_unit(nanos: i128, unit: TimeUnit) -> Result<i64, Flaw> {
    // The years 1 to 9999, and a day either side for offsets.
    const MICROS: std::ops::Range<i128> = -62_135_683_200_000_000..253_402_387_200_000_000;
    match unit {
        TimeUnit::Nanosecond => nanos.try_into().map_err(|_| "timestamp(9) holds only the years 1678 to 2261"),
        _ if !MICROS.contains(&(nanos / 1000)) => Err("it is outside the years 1 to 9999; check `timestampFormat`"),
        _ if nanos % 1000 != 0 => Err("it is finer than a microsecond; name the column timestamp(9) in `columns`"),
        _ => Ok((nanos / 1000) as i64),
    }
}

fn patterned_timestamp(parsed: Parsed, rest: &str) -> Result<(NaiveDate, NaiveTime, Option<i32>), Flaw> {
    if !rest.is_empty() {
        return Err("it is longer than its format says");
    }
    if parsed.timestamp().is_some() {
        let utc = parsed.to_naive_datetime_with_offset(0).map_err(|_| NO_SUCH_DATE)?;
        return Ok((utc.date(), utc.time(), Some(0)));
    }
    let (date, offset) = (parsed.to_naive_date().map_err(|_| NO_SUCH_DATE)?, parsed.offset());
    let has_time = parsed.hour_mod_12().is_some() || parsed.minute().is_some();
    Ok((date, if has_time { patterned_time(parsed)? } else { NaiveTime::MIN }, offset))
}

fn patterned_time(mut parsed: Parsed) -> Result<NaiveTime, Flaw> {
    if parsed.minute().is_none() {
        parsed.set_minute(0).map_err(|_| NO_SUCH_TIME)?;
    }
    parsed.to_naive_time().ok().filter(|time| time.nanosecond() < 1_000_000_000).ok_or(NO_SUCH_TIME)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MARCH_14: i32 = 20_526;
    /// 2026-03-14T15:09:26Z.
    const AFTERNOON: i64 = (MARCH_14 as i64 * 86_400 + 54_566) * 1_000_000;

    fn micros(calendar: &Calendar, text: &str) -> Result<i64, Flaw> {
        calendar.timestamp(text, TimeUnit::Microsecond)
    }

    #[test]
    fn every_plain_spelling_of_a_date_gives_the_same_day() {
        let spellings = "2026-03-14|2026/3/14|20260314|14.03.2026|14/03/2026|3/14/2026|14 Mar 2026|14-MAR-2026|\
                         March 14, 2026|2026-03-14 00:00:00";
        for text in spellings.split('|') {
            assert_eq!(Calendar::default().date(text), Ok(MARCH_14), "{text}");
        }
    }

    #[test]
    fn every_plain_spelling_of_a_timestamp_gives_the_same_instant() {
        let spellings = "2026-03-14T15:09:26Z|2026-03-14 15:09:26|2026-03-14 15:09:26.000000000000 UTC|\
                         2026-03-14T20:39:26+05:30|2026-03-14 11:09:26-04|2026-03-14T16:09:26 +0100|\
                         20260314T150926Z|3/14/2026 3:09:26 PM";
        for text in spellings.split('|') {
            assert_eq!(micros(&Calendar::default(), text), Ok(AFTERNOON), "{text}");
        }
    }

    #[test]
    fn what_is_ambiguous_or_would_be_rounded_is_refused_with_its_cause() {
        let berlin = Calendar { zone: chrono_tz::Europe::Berlin, ..Calendar::default() };
        assert_eq!(micros(&berlin, "2026-03-14 16:09:26"), Ok(AFTERNOON));
        for (text, cause) in [
            ("03/04/2026", "dateFormat"),
            ("14/03/26", "two digits"),
            ("1773500966", "epochSeconds"),
            ("46095", "serial numbers"),
            ("2026-02-30", "no such day"),
            ("2026-03-14 24:00:00", "no such time"),
            ("2026-06-30 23:59:60Z", "no such time"),
            ("2026-03-14 15:09:26 IST", "offset"),
            ("2026-03-14 15:09:26.0000001", "timestamp(9)"),
            ("2026-03-29 02:30:00", "skipped"),
            ("2026-10-25 02:30:00", "twice"),
            ("2026-03-14é", "no date"),
        ] {
            assert!(micros(&berlin, text).unwrap_err().contains(cause), "{text}");
        }
        assert!(berlin.date("2026-03-14 00:00:01").is_err());
        assert!(micros(&berlin, "9999-12-31").is_ok());
        assert!(berlin.timestamp("9999-12-31", TimeUnit::Nanosecond).is_err());
    }

    #[test]
    fn a_format_settles_the_meaning() {
        let day_first = Calendar { date: Pattern::new("%d/%m/%Y").ok(), ..Calendar::default() };
        assert_eq!(day_first.date("04/03/2026"), Ok(MARCH_14 - 10));
        assert_eq!(day_first.date("2026-03-14"), Ok(MARCH_14));
        assert_eq!(micros(&day_first, "14/03/2026 15:09:26"), Ok(AFTERNOON));
        assert!(day_first.date("03/14/2026").is_err());
        assert!(micros(&day_first, "04/03/26 10:00").unwrap_err().contains("%y"));
        for (format, text) in [
            ("epochSeconds", "1773500966.0"),
            ("epochMillis", "1773500966000"),
            ("%s", "1773500966"),
            ("%d/%b/%Y:%H:%M:%S %z", "14/Mar/2026:16:09:26 +0100"),
        ] {
            let calendar = Calendar { timestamp: TimestampFormat::new(format).ok(), ..Calendar::default() };
            assert_eq!(micros(&calendar, text), Ok(AFTERNOON), "{format}");
        }
        // Nothing that a pattern reads is dropped, and %f means what it does in Python.
        let (zone, pattern) = (chrono_tz::Asia::Tokyo, Pattern::new("%Y-%m-%dT%H:%M:%S.%fZ").ok());
        for calendar in [
            Calendar { zone, timestamp: pattern.clone().map(TimestampFormat::Pattern), ..Calendar::default() },
            Calendar { zone, date: pattern, ..Calendar::default() },
            Calendar { zone, time: Pattern::new("%H:%M:%S.%f%#z").ok(), ..Calendar::default() },
        ] {
            assert_eq!(micros(&calendar, "2026-03-14T15:09:26.500000Z"), Ok(AFTERNOON + 500_000));
        }
        assert!(Pattern::new("dd/MM/yyyy").is_err());
        assert!(Pattern::new("%d/%m/%Y %H:%M %Z").unwrap_err().contains("%Z"));
    }
}
