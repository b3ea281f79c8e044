//! Finds the rate that a server's readers can bear.
//!
//! ```text
//!            ┌── its read count moves ──┐   ┌────── a minute has passed ──────┐
//!            │                          ▼   ▼                                 │
//!       full speed ◄── it stands still ── rest ── it moves: time our reads ─► follow the readers
//! ```
//!
//! A server can't tell our reads from others', so its count means something only while we rest. To follow the readers,
//! we time small reads of our own. The rate halves when too many are slower than they were at rest, and otherwise
//! rises by a step, which is small near the rate that was last too much. Several pods that do this to one server come to share it, as TCP's senders share a link.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use tokio::{sync::watch, task::AbortHandle};

use super::{
    Bookings,
    clock::{now, wait_until},
};

/// In bytes a second. It is what Cassandra allows its own streams by default.
pub(super) const FLOOR: f64 = (24 << 20) as f64;
const STEP: f64 = FLOOR / 4.0;
const CAUTIOUS_STEP: f64 = STEP / 8.0;
/// So little work is over before its effect could be measured.
pub(super) const UNPACED_BYTES: u64 = 8 << 20;
/// What a row of a scan and a read by key cost a server, in bytes of a load.
const ROW_BYTES: u64 = 512;
const LOOKUP_BYTES: u64 = 8 << 10;
/// Just enough for a late timer, since readers feel a burst.
const SLACK: Duration = Duration::from_millis(3);

const GLANCE: Duration = Duration::from_millis(100);
/// Our own requests may still be under way during the first ones.
const GLANCES: usize = 10;
const PROBE_INTERVAL: Duration = Duration::from_millis(10);
const WINDOW: Duration = Duration::from_millis(500);
/// A read is slow if it takes this many times the 95th percentile at rest.
const TOLERANCE: f64 = 1.5;
/// Of a window's 50 reads. One is slow now and then at rest too.
const SLOW_READS_TO_CUT: u32 = 3;
const WINDOWS_PER_REPORT: u32 = 10;
const WINDOWS_PER_REST: u32 = 120;
const POLL: Duration = Duration::from_secs(1);
/// The time between rests, which doubles while only our own reads seem to move the count.
const MIN_TRUST: Duration = Duration::from_secs(4);
const MAX_TRUST: Duration = Duration::from_secs(16);
const GAUGE_TIMEOUT: Duration = Duration::from_secs(2);
/// A server that has got nothing for so long is no longer watched.
const IDLE: Duration = Duration::from_secs(10);
/// Shorter waits are not worth a word.
const NOTABLE: Duration = Duration::from_secs(5);

static LISTENER: OnceLock<fn(&str, Duration)> = OnceLock::new();

/// After every few seconds that the process has waited for a server, `listener` hears why, and how long this wait is.
pub fn on_hold(listener: fn(&str, Duration)) {
    _ = LISTENER.set(listener);
}

/// Shows how one server is doing. A failure is no error here: the work itself will meet it.
#[async_trait]
pub trait Gauge: Send + Sync {
    async fn vitals(&self) -> Vitals;

    /// Makes one small read, to be timed.
    async fn probe(&self) -> Probed;
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Probed {
    #[default]
    Served,
    /// However quickly the server said so, it counts as slow.
    Overloaded,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Vitals {
    /// How many reads of users' tables it has served. A server that does not say is taken to have readers.
    pub reads: Option<u64>,
    /// Whether its compactions are falling behind.
    pub is_behind: bool,
}

/// One cluster's, by server.
#[derive(Default)]
pub struct Pacers(Mutex<HashMap<String, Arc<Pacer>>>);

impl Pacers {
    pub fn of<G: Gauge + 'static>(&self, server: &str, gauge: impl FnOnce() -> G) -> Arc<Pacer> {
        let new = || Pacer {
            shared: Arc::new(Shared {
                server: server.to_owned(),
                gauge: Box::new(gauge()),
                mode: watch::Sender::new(Mode::Unwatched),
                bookings: Bookings::default(),
                has_waited: AtomicBool::new(false),
            }),
            spent: AtomicU64::new(0),
            waited_micros: AtomicU64::new(0),
            watcher: Mutex::default(),
        };
        let mut pacers = self.0.lock().expect("no holder panics");
        let pacer = pacers.entry(server.to_owned());
        pacer.or_insert_with(|| Arc::new(new())).clone()
    }
}

/// Holds work on one server back.
pub struct Pacer {
    shared: Arc<Shared>,
    spent: AtomicU64,
    waited_micros: AtomicU64,
    watcher: Mutex<Option<AbortHandle>>,
}

struct Shared {
    server: String,
    gauge: Box<dyn Gauge>,
    mode: watch::Sender<Mode>,
    bookings: Bookings,
    /// Whether the rate has held anything back in this window. If not, a higher one would prove nothing.
    has_waited: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Unwatched,
    Resting,
    FullSpeed,
    Held {
        bytes_per_second: f64,
        cause: &'static str,
    },
}

const FOR_READERS: &str = "to spare its readers";
const FOR_COMPACTIONS: &str = "because its compactions are behind";
const BEHIND: Mode = Mode::Held {
    bytes_per_second: FLOOR,
    cause: FOR_COMPACTIONS,
};

impl Pacer {
    /// Waits until the server may be sent these bytes.
    pub async fn spend(&self, bytes: u64) {
        if self.spent.fetch_add(bytes, Relaxed) + bytes <= UNPACED_BYTES {
            return;
        }
        let Mode::Held {
            bytes_per_second,
            cause,
        } = self.mode().await
        else {
            self.shared.bookings.add(0.0, SLACK);
            return;
        };
        let seconds = bytes as f64 / bytes_per_second;
        let start = self.shared.bookings.add(seconds, SLACK).start;
        if start > now() {
            self.shared.has_waited.store(true, Relaxed);
            self.note_wait(start - now(), cause);
        }
        wait_until(start).await;
    }

    /// Waits for a server that can take nothing until it has compacted.
    pub async fn await_compactions(&self, wait: Duration) {
        self.note_wait(wait, FOR_COMPACTIONS);
        wait_until(now() + wait).await;
    }

    fn note_wait(&self, wait: Duration, cause: &str) {
        let [micros, notable] = [wait, NOTABLE].map(|time| time.as_micros() as u64);
        let before = self.waited_micros.fetch_add(micros, Relaxed);
        if before / notable < (before + micros) / notable {
            let hold = format!("held back by {} {cause}", self.shared.server);
            if before < notable {
                tracing::warn!("{hold}");
            }
            if let Some(listener) = LISTENER.get() {
                listener(&hold, wait);
            }
        }
    }

    /// Waits, after a reply of a scan, until the next may be asked for.
    pub async fn scanned(&self, rows: u64, bytes: usize) {
        self.spend(rows * ROW_BYTES + bytes as u64).await;
    }

    /// Waits until so many rows may be read by key.
    pub async fn look_up(&self, rows: usize) {
        self.spend(rows as u64 * LOOKUP_BYTES).await;
    }

    /// Whether these bytes would get less than full speed.
    pub async fn would_hold(&self, bytes: u64) -> bool {
        self.spent.load(Relaxed) + bytes > UNPACED_BYTES
            && matches!(self.mode().await, Mode::Held { .. })
    }

    /// Whether work has had to wait for long enough to tell of it.
    pub fn has_held_back(&self) -> bool {
        Duration::from_micros(self.waited_micros.load(Relaxed)) >= NOTABLE
    }

    /// Starts the watcher if need be, and waits for the end of a rest.
    async fn mode(&self) -> Mode {
        let wake = |mode: &mut Mode| {
            let was_unwatched = *mode == Mode::Unwatched;
            if was_unwatched {
                *mode = Mode::Resting;
            }
            was_unwatched
        };
        if self.shared.mode.send_if_modified(wake) {
            let watcher = tokio::spawn(self.shared.clone().watch()).abort_handle();
            *self.watcher.lock().expect("no holder panics") = Some(watcher);
        }
        let mut modes = self.shared.mode.subscribe();
        let mode = modes.wait_for(|mode| *mode != Mode::Resting).await;
        *mode.expect("we hold the sender")
    }
}

impl Drop for Pacer {
    fn drop(&mut self) {
        if let Ok(Some(watcher)) = self.watcher.get_mut() {
            watcher.abort();
        }
    }
}

/// In bytes a second.
struct Rate {
    now: f64,
    /// A fifth below the rate that was last too much.
    safe: f64,
    has_risen: bool,
}

impl Default for Rate {
    fn default() -> Self {
        Self {
            now: FLOOR,
            safe: f64::INFINITY,
            has_risen: false,
        }
    }
}

impl Rate {
    fn raise(&mut self) {
        self.now += if self.now < self.safe {
            STEP
        } else {
            CAUTIOUS_STEP
        };
        self.has_risen = true;
    }

    /// A second cut in a row may be the first one's aftermath, and so says nothing of what is safe.
    fn cut(&mut self) {
        if std::mem::take(&mut self.has_risen) {
            self.safe = 0.8 * self.now;
        }
        self.now = FLOOR.max(self.now / 2.0);
    }
}

impl Shared {
    async fn watch(self: Arc<Self>) {
        let (mut rate, mut trust) = (Rate::default(), MIN_TRUST);
        loop {
            self.mode.send_replace(Mode::Resting);
            let (vitals, slow) = self.rest().await;
            self.bookings.add(0.0, SLACK);
            match slow {
                Some(slow) => {
                    self.follow_readers(&mut rate, slow, vitals).await;
                    trust = MIN_TRUST;
                }
                None => {
                    self.await_reads(vitals, trust).await;
                    trust = MAX_TRUST.min(2 * trust);
                }
            }
            if self.is_idle() {
                self.mode.send_replace(Mode::Unwatched);
                return;
            }
        }
    }

    /// Also gives the time from which a read counts as slow, unless nobody else reads.
    async fn rest(&self) -> (Vitals, Option<Duration>) {
        let mut vitals = self.vitals().await;
        if self.falls_quiet(&mut vitals, GLANCES).await {
            return (vitals, None);
        }
        let (mut times, _) = self.time_reads(2 * WINDOW).await;
        // A slow server may have been busy with our own requests until now.
        vitals = self.vitals().await;
        if self.falls_quiet(&mut vitals, 1).await {
            return (vitals, None);
        }
        times.sort_unstable();
        let usual = times[(times.len() - 1) * 95 / 100];
        (vitals, Some(usual.mul_f64(TOLERANCE)))
    }

    /// Whether the read count stands still at the first glance, or at two in a row, since a reader may pause too.
    async fn falls_quiet(&self, vitals: &mut Vitals, glances: usize) -> bool {
        let mut was_still = true;
        for _ in 0..glances {
            let Some(before) = vitals.reads else { break };
            wait_until(now() + GLANCE).await;
            *vitals = self.vitals().await;
            let is_still = vitals.reads == Some(before);
            if is_still && was_still {
                return true;
            }
            was_still = is_still;
        }
        false
    }

    /// Allows full speed until the count has moved, and for at least `trust`.
    async fn await_reads(&self, at_rest: Vitals, trust: Duration) {
        let (began, mut vitals) = (now(), at_rest);
        while !self.is_idle() && (vitals.reads == at_rest.reads || now() - began < trust) {
            self.mode.send_replace(match vitals.is_behind {
                true => BEHIND,
                false => Mode::FullSpeed,
            });
            wait_until(now() + POLL).await;
            vitals = self.vitals().await;
        }
    }

    async fn follow_readers(&self, rate: &mut Rate, slow: Duration, mut vitals: Vitals) {
        for window in (1..=WINDOWS_PER_REST).take_while(|_| !self.is_idle()) {
            self.mode.send_replace(match vitals.is_behind {
                true => BEHIND,
                false => Mode::Held {
                    bytes_per_second: rate.now,
                    cause: FOR_READERS,
                },
            });
            let (times, refused) = self.time_reads(WINDOW).await;
            // A long read also stands for those that were not sent meanwhile.
            let weight =
                |time: &Duration| 1 + (*time - slow).div_duration_f64(PROBE_INTERVAL) as u32;
            let slow_reads = refused
                + times
                    .iter()
                    .filter(|time| **time > slow)
                    .map(weight)
                    .sum::<u32>();
            let has_waited = self.has_waited.swap(false, Relaxed);
            if slow_reads >= SLOW_READS_TO_CUT || vitals.is_behind {
                rate.cut();
            } else if slow_reads <= 1 && has_waited {
                rate.raise();
            }
            tracing::debug!(
                server = self.server,
                ?slow,
                slow_reads,
                rate = rate.now,
                "paced"
            );
            if window % WINDOWS_PER_REPORT == 0 {
                vitals = self.vitals().await;
            }
        }
    }

    /// At least one. Also counts those that the server was too busy for.
    async fn time_reads(&self, span: Duration) -> (Vec<Duration>, u32) {
        let (end, mut times, mut refused) = (now() + span, Vec::new(), 0);
        while times.is_empty() || now() < end {
            let began = now();
            refused += u32::from(in_time(self.gauge.probe()).await == Probed::Overloaded);
            times.push(now() - began);
            wait_until(began + PROBE_INTERVAL).await;
        }
        (times, refused)
    }

    async fn vitals(&self) -> Vitals {
        in_time(self.gauge.vitals()).await
    }

    fn is_idle(&self) -> bool {
        self.bookings.end().is_some_and(|end| now() - end > IDLE)
    }
}

async fn in_time<T: Default>(answer: impl Future<Output = T>) -> T {
    tokio::select! {
        biased;
        answer = answer => answer,
        () = wait_until(now() + GAUGE_TIMEOUT) => T::default(),
    }
}
