//! The pacer against a model server, on a paused clock.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use async_trait::async_trait;
use tokio::time::Instant;

use super::{
    Gauge, Pacer, Pacers, Probed, Vitals,
    clock::{now, run, wait_until},
    feedback::{FLOOR, UNPACED_BYTES},
};

const MIB: f64 = (1 << 20) as f64;
/// A slice takes a millisecond to send, so the link carries 1000 MiB a second.
const SLICE: u64 = 1 << 20;
const LINK: f64 = 1000.0 * MIB;
/// How far back the server feels what it was sent.
const MEMORY: Duration = Duration::from_millis(250);

/// Its reads take 2 ms while it gets no more than it can bear, and 8 ms otherwise.
#[derive(Clone)]
struct Server(Arc<Mutex<State>>);

struct State {
    bears: f64,
    has_readers: bool,
    /// For how long after a slice its count of reads still moves.
    counts_our_work: Duration,
    tells: bool,
    is_behind: bool,
    /// Whether it refuses reads at once, where it would be slow.
    sheds: bool,
    reads: u64,
    probes: u64,
    slices: VecDeque<Instant>,
    busy_until: Instant,
}

impl State {
    fn is_strained(&mut self) -> bool {
        self.slices.retain(|sent| now() - *sent < MEMORY);
        (self.slices.len() as u64 * SLICE) as f64 / MEMORY.as_secs_f64() > self.bears
    }
}

impl Server {
    fn start(change: impl FnOnce(&mut State)) -> (Self, Arc<Pacer>) {
        let mut state = State {
            bears: 150.0 * MIB,
            has_readers: false,
            counts_our_work: Duration::ZERO,
            tells: true,
            is_behind: false,
            sheds: false,
            reads: 0,
            probes: 0,
            slices: VecDeque::new(),
            busy_until: now(),
        };
        change(&mut state);
        let server = Self(Arc::new(state.into()));
        (server.clone(), Pacers::default().of("model", || server))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    async fn probes_in_a_minute(&self) -> u64 {
        let before = self.state().probes;
        wait_until(now() + Duration::from_secs(60)).await;
        self.state().probes - before
    }

    /// Sends for so many seconds. Gives the rate, and the share of the slices that strained the server.
    async fn load(&self, pacer: &Pacer, seconds: u64) -> (f64, f64) {
        let (began, mut slices, mut strained) = (now(), 0.0, 0.0);
        while (now() - began).as_secs() < seconds {
            pacer.spend(SLICE).await;
            wait_until(now() + Duration::from_millis(1)).await;
            let mut state = self.state();
            state.slices.push_back(now());
            state.busy_until = now() + state.counts_our_work;
            slices += 1.0;
            strained += f64::from(state.is_strained());
        }
        (slices * MIB / seconds as f64, strained / slices)
    }
}

#[async_trait]
impl Gauge for Server {
    async fn vitals(&self) -> Vitals {
        let mut state = self.state();
        state.reads += u64::from(state.has_readers || now() < state.busy_until);
        Vitals {
            reads: state.tells.then_some(state.reads),
            is_behind: state.is_behind,
        }
    }

    async fn probe(&self) -> Probed {
        self.state().probes += 1;
        let is_strained = self.state().is_strained();
        if is_strained && self.state().sheds {
            return Probed::Overloaded;
        }
        wait_until(now() + Duration::from_millis(if is_strained { 8 } else { 2 })).await;
        Probed::Served
    }
}

#[test]
fn a_server_that_nobody_else_reads_gets_full_speed_although_it_counts_our_own_reads() {
    run(async {
        for (millis, share) in [(0, 0.99), (10, 0.95), (700, 0.85), (1500, 0.65)] {
            let (server, pacer) =
                Server::start(|state| state.counts_our_work = Duration::from_millis(millis));
            let (rate, _) = server.load(&pacer, 30).await;
            assert!(
                rate > share * LINK && !pacer.has_held_back(),
                "{millis} ms: {rate}"
            );
            assert_eq!(server.state().probes > 0, millis > 1000);
        }
    });
}

#[test]
fn a_server_with_readers_or_that_does_not_say_gets_most_of_what_it_bears_and_seldom_more() {
    run(async {
        for (bears, tells, sheds) in [
            (150.0, true, false),
            (400.0, true, false),
            (150.0, false, false),
            (150.0, true, true),
        ] {
            let (server, pacer) = Server::start(|state| {
                (state.bears, state.has_readers, state.tells) = (bears * MIB, tells, tells);
                state.sheds = sheds;
            });
            let (rate, strained) = server.load(&pacer, 130).await;
            assert!((0.6..1.0).contains(&(rate / MIB / bears)), "{rate}");
            assert!(strained < 0.05 && pacer.has_held_back(), "{strained}");
        }
    });
}

#[test]
fn a_server_that_bears_nothing_or_is_behind_with_compactions_still_gets_the_floor() {
    run(async {
        let changes: [fn(&mut State); 3] = [
            |state| (state.bears, state.has_readers) = (0.0, true),
            |state| state.is_behind = true,
            |state| (state.is_behind, state.has_readers) = (true, true),
        ];
        for change in changes {
            let (server, pacer) = Server::start(change);
            let (rate, _) = server.load(&pacer, 50).await;
            assert!((0.9..1.05).contains(&(rate / FLOOR)), "{rate}");
        }
    });
}

#[test]
fn a_hold_is_told_again_and_again_with_its_server() {
    static HEARD: Mutex<Vec<String>> = Mutex::new(Vec::new());
    super::on_hold(|hold, _| HEARD.lock().unwrap().push(hold.into()));
    run(async {
        let (server, _) = Server::start(|state| (state.bears, state.has_readers) = (0.0, true));
        let pacer = Pacers::default().of("rs1", || server.clone());
        server.load(&pacer, 20).await;
        pacer.await_compactions(Duration::from_secs(5)).await;
    });
    let heard = HEARD.lock().unwrap();
    let own = heard.iter().filter(|hold| hold.contains("rs1"));
    let readers = "held back by rs1 to spare its readers";
    let compactions = "held back by rs1 because its compactions are behind";
    assert_eq!(
        Vec::from_iter(own),
        [readers, readers, readers, compactions]
    );
}

#[test]
fn readers_that_come_and_go_during_a_load_are_noticed() {
    run(async {
        let (server, pacer) = Server::start(|_| {});
        server.load(&pacer, 3).await;
        server.state().has_readers = true;
        server.load(&pacer, 2).await;
        assert!(server.load(&pacer, 10).await.0 < 150.0 * MIB);
        server.state().has_readers = false;
        server.load(&pacer, 55).await;
        assert!(server.load(&pacer, 3).await.0 > 0.95 * LINK);
    });
}

#[test]
fn two_pods_together_keep_to_what_one_server_bears() {
    run(async {
        let (server, one) = Server::start(|state| state.has_readers = true);
        let other = Pacers::default().of("model", || server.clone());
        let (one, other) = tokio::join!(server.load(&one, 50), server.load(&other, 50));
        assert!(one.0 + other.0 < 150.0 * MIB, "{one:?} {other:?}");
        assert!(one.0.min(other.0) > 1.5 * FLOOR, "{one:?} {other:?}");
    });
}

#[test]
fn a_server_is_watched_only_while_it_gets_work_and_not_for_a_little() {
    run(async {
        let (server, pacer) = Server::start(|state| state.has_readers = true);
        pacer.spend(UNPACED_BYTES).await;
        assert_eq!(server.probes_in_a_minute().await, 0);
        for _ in 0..2 {
            pacer.spend(1).await;
            assert!(server.probes_in_a_minute().await > 0);
            assert_eq!(server.probes_in_a_minute().await, 0);
        }
    });
}
