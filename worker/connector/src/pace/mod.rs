//! How fast a server is loaded and read: at a rate that the spec sets, and at the one that its own readers can bear.

#[cfg_attr(test, path = "paused_clock.rs")]
pub(crate) mod clock;
mod feedback;
#[cfg(test)]
mod tests;

use std::{ops::Range, sync::Mutex, time::Duration};

use tokio::time::Instant;

pub use self::feedback::{Gauge, Pacer, Pacers, Probed, Vitals, on_hold};

/// How much lost time is made up for. Timers are late by less, and a longer stall must not end in a burst.
const SLACK: Duration = Duration::from_millis(100);

/// A rate, of rows read or of bytes sent, that several tasks share.
pub(crate) struct Pace {
    pub per_second: f64,
    bookings: Bookings,
}

impl Pace {
    pub fn new(per_second: f64) -> Self {
        Self {
            per_second,
            bookings: Bookings::default(),
        }
    }

    /// Books the time that `amount` takes at this rate, after all that is booked already.
    pub fn book(&self, amount: u64) -> Range<Instant> {
        self.bookings.add(amount as f64 / self.per_second, SLACK)
    }
}

/// When the time that is booked ends.
#[derive(Default)]
struct Bookings(Mutex<Option<Instant>>);

impl Bookings {
    fn add(&self, seconds: f64, slack: Duration) -> Range<Instant> {
        let (now, mut free) = (clock::now(), self.0.lock().expect("no holder panics"));
        let start = free.map_or(now, |free| free.max(now - slack));
        start..*free.insert(start + Duration::from_secs_f64(seconds))
    }

    fn end(&self) -> Option<Instant> {
        *self.0.lock().expect("no holder panics")
    }
}
