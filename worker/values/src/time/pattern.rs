//! The formats that a source may name for its dates and times.

use chrono::{
    NaiveTime, Timelike,
    format::{Fixed, Item, Parsed, StrftimeItems},
};

use super::{
    Moment,
    plain::{NO_SUCH_DATE, NO_SUCH_TIME},
};
use crate::Flaw;

const MISMATCH: Flaw =
    "it does not match the source's `dateFormat`, `timeFormat` or `timestampFormat`";

/// A strftime pattern, such as `%d/%m/%Y`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    items: Vec<Item<'static>>,
    /// Whether it has the year, the day and the month in that order, so that it would read an ISO date as another.
    pub contradicts_iso: bool,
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
        let in_utc = ["Z", "UTC", "GMT", "+00:00", "+0000"]
            .iter()
            .any(|name| pattern.ends_with(name));
        let contradicts_iso = pattern.starts_with("%Y")
            && pattern
                .find(['d', 'e'])
                .is_some_and(|day| pattern[day..].contains('m'));
        match StrftimeItems::new(&items).parse_to_owned() {
            Ok(items) if pattern.contains('%') => Ok(Self {
                items,
                contradicts_iso,
                in_utc,
            }),
            _ => Err(format!(
                "`{pattern}` is not a strftime pattern, such as %d/%m/%Y or %Y-%m-%d %H:%M:%S%.f"
            )),
        }
    }

    /// The fields at the start of `text`, and the rest.
    pub fn read<'a>(&self, text: &'a str) -> Result<(Parsed, &'a str), Flaw> {
        let mut parsed = Parsed::new();
        let rest = chrono::format::parse_and_remainder(&mut parsed, text, self.items.iter())
            .map_err(|_| MISMATCH)?;
        // chrono takes `26` for %Y as the year 26.
        if parsed
            .year()
            .is_some_and(|year| year < 100 && !text.contains(&format!("{year:04}")))
        {
            return Err("its year has two digits, for which the pattern needs %y");
        }
        if self.in_utc && parsed.offset().is_none() {
            parsed.set_offset(0).map_err(|_| NO_SUCH_TIME)?;
        }
        Ok((parsed, rest))
    }

    /// A source may mix its own spelling with ISO's, unless the two could be confused.
    pub fn yields_to_iso(&self, text: &str) -> bool {
        !self.contradicts_iso
            && matches!(
                text.as_bytes(),
                [_, _, b'0'..=b'9', _, b'-', _, _, b'-', ..]
            )
    }

    /// Whether it has only digits, as `%Y%m%d%H%M%S` and `%s` do.
    pub fn is_numeric(&self) -> bool {
        self.items
            .iter()
            .all(|item| matches!(item, Item::Numeric(..) | Item::Fixed(Fixed::Internal(_))))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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

pub fn moment((parsed, rest): (Parsed, &str)) -> Result<Moment, Flaw> {
    if !rest.is_empty() {
        return Err("it is longer than its format says");
    }
    if parsed.timestamp().is_some() {
        return Ok(Moment {
            local: parsed
                .to_naive_datetime_with_offset(0)
                .map_err(|_| NO_SUCH_DATE)?,
            offset: Some(0),
        });
    }
    let (date, offset) = (
        parsed.to_naive_date().map_err(|_| NO_SUCH_DATE)?,
        parsed.offset(),
    );
    let has_time = parsed.hour_mod_12().is_some() || parsed.minute().is_some();
    Ok(Moment {
        local: date.and_time(if has_time {
            time(parsed)?
        } else {
            NaiveTime::MIN
        }),
        offset,
    })
}

pub fn time(mut parsed: Parsed) -> Result<NaiveTime, Flaw> {
    if parsed.minute().is_none() {
        parsed.set_minute(0).map_err(|_| NO_SUCH_TIME)?;
    }
    parsed
        .to_naive_time()
        .ok()
        .filter(|time| time.nanosecond() < 1_000_000_000)
        .ok_or(NO_SUCH_TIME)
}
