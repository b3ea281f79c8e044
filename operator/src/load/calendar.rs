//! The slots of a cron line in a time zone.

use std::{iter::successors, ops::RangeInclusive};

use bulkload_crds::{Backfill, BadTime, BulkLoadSpec, BulkLoadStatus};
use chrono::{Datelike, NaiveDate, NaiveTime, TimeDelta};
use chrono_tz::Tz;
use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};

use crate::Time;

/// A slot is a write time, and neither store takes one before 1970.
const YEARS: RangeInclusive<i32> = 1970..=2999;

/// A scheduling field that only the operator can check.
#[derive(Debug, thiserror::Error)]
pub enum BadSchedule {
    #[error("spec.{0}")]
    Time(#[from] BadTime),
    #[error("spec.schedule: {0:?} is not a cron line of five fields: {1}")]
    Line(String, croner::errors::CronError),
    #[error("spec.schedule: {0:?} names no time that ever comes")]
    Never(String),
    #[error(
        "spec.backfill.{0}: {1:?} is not a date such as 2026-01-31 or an RFC 3339 time, from 1970 to 2999"
    )]
    BackfillTime(&'static str, String),
    #[error("spec.backfill: the schedule has no slot from {0} to {1}")]
    EmptyBackfill(String, String),
}

pub struct Calendar {
    /// `None` for `@manual`, which has no slots of its own.
    cron: Option<Cron>,
    zone: Tz,
    /// The first and the last slot of the backfill.
    pub backfill: Option<(Time, Time)>,
}

impl Calendar {
    /// A one-off has none.
    pub fn of(spec: &BulkLoadSpec, now: Time) -> Result<Option<Self>, BadSchedule> {
        let zone = spec.zone()?;
        spec.window_opening(now)?;
        let Some(line) = &spec.schedule else {
            return Ok(None);
        };
        // As in Vixie cron, a line with fixed hours and minutes fires once on the days when clocks change.
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        let cron = (!line.trim().eq_ignore_ascii_case("@manual"))
            .then(|| parser.parse(line))
            .transpose();
        let cron = cron.map_err(|error| BadSchedule::Line(line.clone(), error))?;
        let mut calendar = Self {
            cron,
            zone,
            backfill: None,
        };
        if calendar.cron.is_some() && calendar.after(now).is_none() {
            return Err(BadSchedule::Never(line.clone()));
        }
        calendar.backfill = spec
            .backfill
            .as_ref()
            .map(|backfill| calendar.slots_of(backfill))
            .transpose()?;
        Ok(Some(calendar))
    }

    pub fn after(&self, time: Time) -> Option<Time> {
        self.cron
            .as_ref()?
            .find_next_occurrence(&time.with_timezone(&self.zone), false)
            .ok()
            .map(|slot| slot.to_utc())
    }

    pub fn before(&self, time: Time) -> Option<Time> {
        self.cron
            .as_ref()?
            .find_previous_occurrence(&time.with_timezone(&self.zone), false)
            .ok()
            .map(|slot| slot.to_utc())
    }

    pub fn at_or_after(&self, time: Time) -> Option<Time> {
        self.after(time - TimeDelta::seconds(1))
    }

    pub fn at_or_before(&self, time: Time) -> Option<Time> {
        self.before(time + TimeDelta::seconds(1))
    }

    /// The slots up to that time, latest first.
    pub fn back_from(&self, time: Time) -> impl Iterator<Item = Time> {
        successors(self.at_or_before(time), |slot| self.before(*slot))
    }

    /// The slot that a request without one stands for.
    pub fn latest(&self, status: &BulkLoadStatus, now: Time) -> Time {
        let before_the_first = || self.before(status.next_schedule_time.unwrap_or(now));
        self.cron
            .as_ref()
            .and_then(|_| status.last_schedule_time.or_else(before_the_first))
            .unwrap_or(now)
    }

    fn slots_of(&self, Backfill { from, to, .. }: &Backfill) -> Result<(Time, Time), BadSchedule> {
        let first = self.at_or_after(self.span("from", from)?.0);
        let last = self.at_or_before(self.span("to", to)?.1);
        let slots = first.zip(last).filter(|(first, last)| first <= last);
        slots.ok_or_else(|| BadSchedule::EmptyBackfill(from.clone(), to.clone()))
    }

    /// The first and the last second of a date or a time.
    fn span(&self, field: &'static str, text: &str) -> Result<(Time, Time), BadSchedule> {
        let day = || {
            let date = text
                .parse::<NaiveDate>()
                .ok()
                .filter(|date| YEARS.contains(&date.year()))?;
            Some((
                self.start_of(date)?,
                self.start_of(date.succ_opt()?)? - TimeDelta::seconds(1),
            ))
        };
        let instant = text
            .parse::<Time>()
            .ok()
            .filter(|time| YEARS.contains(&time.year()))
            .map(|time| (time, time));
        instant
            .or_else(day)
            .ok_or_else(|| BadSchedule::BackfillTime(field, text.into()))
    }

    /// Some zones skip midnight when their clocks change.
    fn start_of(&self, date: NaiveDate) -> Option<Time> {
        let hours = (0..24).filter_map(|hour| NaiveTime::from_hms_opt(hour, 0, 0));
        let mut starts =
            hours.filter_map(|hour| date.and_time(hour).and_local_timezone(self.zone).earliest());
        starts.next().map(|start| start.to_utc())
    }
}

#[cfg(test)]
mod tests {
    use std::iter::successors;

    use super::*;
    use crate::fixtures::{spec, time};

    fn calendar(fields: &str) -> Result<Calendar, BadSchedule> {
        Calendar::of(&spec(fields), time("01-01 00:00")).map(Option::unwrap)
    }

    #[test]
    fn slots_follow_the_zone_through_both_changes_of_the_clocks_and_in_both_directions() {
        for (line, zone, expected) in [
            (
                "30 2 * * *",
                "Europe/Berlin",
                ["03-28 01:30", "03-29 01:00", "03-30 00:30"],
            ),
            (
                "30 2 * * *",
                "Europe/Berlin",
                ["10-24 00:30", "10-25 00:30", "10-26 01:30"],
            ),
            (
                "30 2,14 * * *",
                "Europe/Berlin",
                ["10-25 00:30", "10-25 13:30", "10-26 01:30"],
            ),
            (
                "0 * * * *",
                "Europe/Berlin",
                ["10-25 00:00", "10-25 01:00", "10-25 02:00"],
            ),
            (
                "0 * * * *",
                "Europe/Berlin",
                ["03-29 00:00", "03-29 01:00", "03-29 02:00"],
            ),
            (
                "@daily",
                "America/Santiago",
                ["09-05 04:00", "09-06 04:00", "09-07 03:00"],
            ),
            (
                "0 9 * * MON-FRI",
                "Asia/Kolkata",
                ["01-01 03:30", "01-02 03:30", "01-05 03:30"],
            ),
            (
                "5/20 0 * * *",
                "UTC",
                ["01-01 00:05", "01-01 00:25", "01-01 00:45"],
            ),
        ] {
            let calendar = calendar(&format!("schedule: '{line}', timeZone: {zone}")).unwrap();
            let [first, middle, last] = expected.map(time);
            let forward = successors(calendar.at_or_after(first), |slot| calendar.after(*slot));
            let backward = successors(calendar.at_or_before(last), |slot| calendar.before(*slot));
            assert_eq!(
                forward.take(3).collect::<Vec<_>>(),
                [first, middle, last],
                "{line} {zone}"
            );
            assert_eq!(
                backward.take(3).collect::<Vec<_>>(),
                [last, middle, first],
                "{line} {zone}"
            );
        }
    }

    #[test]
    fn a_backfills_dates_are_whole_days_in_the_zone() {
        for (from, to, first, last) in [
            ("2026-09-06", "2026-09-06", "09-06 04:00", "09-07 02:00"),
            (
                "2026-01-01T00:00:00Z",
                "2026-01-01T05:00:00+02:00",
                "01-01 00:00",
                "01-01 03:00",
            ),
        ] {
            let fields = format!(
                "schedule: '@hourly', timeZone: America/Santiago, backfill: {{from: '{from}', to: '{to}'}}"
            );
            assert_eq!(
                calendar(&fields).unwrap().backfill,
                Some((time(first), time(last)))
            );
        }
    }

    #[test]
    fn a_bad_scheduling_field_is_named() {
        for (fields, start) in [
            ("schedule: '0 0 2 * * *'", "spec.schedule"),
            ("schedule: '61 * * * *'", "spec.schedule"),
            ("schedule: ''", "spec.schedule"),
            ("schedule: '0 0 30 2 *'", "spec.schedule"),
            ("schedule: '*/0 é * * *'", "spec.schedule"),
            (
                "schedule: '@daily', backfill: {from: '-262143-01-01T00:00:00Z', to: '2026-01-01'}",
                "spec.backfill.from",
            ),
            ("timeZone: Mars/Olympus", "spec.timeZone"),
            (
                "schedule: '@daily', backfill: {from: yesterday, to: '2026-01-01'}",
                "spec.backfill.from",
            ),
            (
                "schedule: '@daily', backfill: {from: '2026-01-02', to: '2026-01-01'}",
                "spec.backfill:",
            ),
        ] {
            let message = calendar(fields).err().unwrap().to_string();
            assert!(message.starts_with(start), "{fields}: {message}");
        }
    }
}
