//! Holds one process to its part of a target's `load` limits, which are ceilings on what each server's [`Pacer`] allows.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard},
};

use bulkload_base::error::{Error, Result};
use bulkload_crds::LoadSettings;
use bytes::Bytes;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use crate::{
    budget::quantity,
    pace::{
        Pace, Pacer,
        clock::{now, wait_until},
    },
};

/// Half of a 1 Gbit link.
const REMOTE_BYTES_PER_SECOND: f64 = (64 << 20) as f64;
const SERVER_CONCURRENCY: usize = 1;
/// Slower streams would be taken for dead.
const MIN_BYTES_PER_SECOND: f64 = 1000.0;
const MIN_FRACTION: f64 = 0.01;
const MIN_SLICE_BYTES: usize = 64;
const MAX_SLICE_BYTES: usize = 64 << 10;

/// A target's `load`, for the whole run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub bytes_per_second: Option<f64>,
    /// For each remote datacenter.
    pub remote_bytes_per_second: f64,
    pub concurrency: Option<usize>,
    pub bytes_per_node: Option<u64>,
}

impl Limits {
    pub fn of(load: &LoadSettings) -> Result<Self> {
        let rate = |text: Option<&String>, field| match text {
            Some(text) if quantity(text, field)? < MIN_BYTES_PER_SECOND => {
                Err(Error::spec("must be at least 1k; `50M` is 50 MB").at(field))
            }
            _ => text.map(|text| quantity(text, field)).transpose(),
        };
        let [whole, remote] = [
            &load.max_bytes_per_second,
            &load.max_remote_bytes_per_second,
        ]
        .map(|rate| rate.as_ref().map(|rate| &rate.0));
        let most = load
            .max_bytes_per_node
            .as_ref()
            .map(|most| quantity(&most.0, "load.maxBytesPerNode"));
        let limits = Self {
            bytes_per_second: rate(whole, "load.maxBytesPerSecond")?,
            remote_bytes_per_second: rate(remote, "load.maxRemoteBytesPerSecond")?
                .unwrap_or(REMOTE_BYTES_PER_SECOND),
            concurrency: load.concurrency.map(|count| count as usize),
            bytes_per_node: most.transpose()?.map(|bytes| bytes as u64),
        };
        if limits.concurrency == Some(0) {
            return Err(Error::spec("must be at least 1").at("load.concurrency"));
        }
        Ok(limits)
    }
}

/// What one process may use.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allowance {
    pub bytes_per_second: Option<f64>,
    /// For each remote datacenter.
    pub remote_bytes_per_second: f64,
    pub concurrency: Option<usize>,
    /// Its fraction of what each server's pacer allows.
    pub servers: BTreeMap<String, f64>,
    /// The same for a server that has come into play since.
    pub other_servers: f64,
}

pub struct Throttle {
    allowance: Allowance,
    pace: Option<Arc<Pace>>,
    /// By server, or one for all where the spec sets the limit.
    gates: Mutex<HashMap<Option<String>, Arc<Semaphore>>>,
    /// By remote datacenter.
    links: Mutex<HashMap<String, Arc<Pace>>>,
    pacers: Mutex<BTreeMap<String, Arc<Pacer>>>,
}

/// The right to have one transfer to a server under way.
pub struct Turn {
    permit: OwnedSemaphorePermit,
    ceilings: Vec<Arc<Pace>>,
    /// With this process's fraction.
    pacer: Option<(Arc<Pacer>, f64)>,
    paid: Mutex<Instant>,
}

impl Throttle {
    pub fn new(allowance: Allowance) -> Self {
        Self {
            pace: allowance.bytes_per_second.map(pace),
            allowance,
            gates: Mutex::default(),
            links: Mutex::default(),
            pacers: Mutex::default(),
        }
    }

    /// For a server that has no readers to spare.
    pub async fn turn(&self, server: &str) -> Turn {
        let concurrency = self.allowance.concurrency;
        let gate = lock(&self.gates)
            .entry(concurrency.is_none().then(|| server.to_owned()))
            .or_insert_with(|| Arc::new(Semaphore::new(concurrency.unwrap_or(SERVER_CONCURRENCY))))
            .clone();
        Turn {
            permit: gate.acquire_owned().await.expect("a gate is never closed"),
            ceilings: Vec::from_iter(self.pace.clone()),
            pacer: None,
            paid: now().into(),
        }
    }

    /// For a database's server. `remote` is its datacenter, unless that is ours.
    pub async fn paced_turn(&self, server: &str, pacer: Arc<Pacer>, remote: Option<&str>) -> Turn {
        let (allowance, mut turn) = (&self.allowance, self.turn(server).await);
        turn.ceilings.extend(remote.map(|datacenter| {
            lock(&self.links)
                .entry(datacenter.to_owned())
                .or_insert_with(|| pace(allowance.remote_bytes_per_second))
                .clone()
        }));
        lock(&self.pacers).insert(server.to_owned(), pacer.clone());
        let fraction = allowance.servers.get(server);
        turn.pacer = Some((pacer, *fraction.unwrap_or(&allowance.other_servers)));
        turn
    }

    /// The servers that have held this process back so far.
    pub fn held_by(&self) -> Vec<String> {
        let pacers = lock(&self.pacers);
        let holding = pacers.iter().filter(|(_, pacer)| pacer.has_held_back());
        holding.map(|(server, _)| server.clone()).collect()
    }
}

fn pace(bytes_per_second: f64) -> Arc<Pace> {
    Arc::new(Pace::new(bytes_per_second.max(1.0)))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

impl Turn {
    /// Waits until these bytes may be sent.
    pub async fn spend(&self, bytes: u64) {
        if let Some((pacer, fraction)) = &self.pacer {
            pacer
                .spend((bytes as f64 / fraction.max(MIN_FRACTION)) as u64)
                .await;
        }
        for ceiling in &self.ceilings {
            let booked = ceiling.book(bytes);
            {
                let mut paid = lock(&self.paid);
                *paid = booked.end.max(*paid);
            }
            wait_until(booked.start).await;
        }
    }

    /// Whether the server should get these bytes in small calls.
    pub async fn would_hold(&self, bytes: u64) -> bool {
        match &self.pacer {
            Some((pacer, _)) => pacer.would_hold(bytes).await,
            None => false,
        }
    }

    /// Cuts a chunk into the slices in which to send it, so that a stream flows evenly.
    pub fn slices(&self, mut chunk: Bytes) -> impl Iterator<Item = Bytes> + use<> {
        let sizes = self
            .ceilings
            .iter()
            .map(|pace| pace.per_second as usize / 16);
        let size = sizes.fold(MAX_SLICE_BYTES, usize::min).max(MIN_SLICE_BYTES);
        std::iter::from_fn(move || {
            (!chunk.is_empty()).then(|| chunk.split_to(size.min(chunk.len())))
        })
    }

    /// Lets other transfers go ahead during a wait that costs the server nothing.
    pub async fn lend_during<T>(&mut self, wait: impl Future<Output = T>) -> T {
        let gate = self.permit.semaphore().clone();
        drop(self.permit.split(1));
        let outcome = wait.await;
        self.permit = gate.acquire_owned().await.expect("a gate is never closed");
        outcome
    }

    /// Gives the turn up, and waits until its bytes are paid for. So a load's last transfer counts like any other.
    pub async fn end(self) {
        drop(self.permit);
        wait_until(self.paid.into_inner().expect("no holder panics")).await;
    }
}

/// How many of these files go into the next transfer of at most `most` bytes: at least one.
pub fn batch_length(sizes: impl Iterator<Item = u64>, most: u64) -> usize {
    let totals = sizes.scan(0, |total, size| {
        *total += size;
        Some(*total)
    });
    totals.take_while(|total| *total <= most).count().max(1)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::{FutureExt, future::join_all};

    use super::*;
    use crate::pace::{Gauge, Pacers, Probed, Vitals, clock::run};

    #[test]
    fn a_transfer_takes_the_files_that_fit_and_at_least_one() {
        assert_eq!(batch_length([5; 3].into_iter(), 10), 2);
        assert_eq!(batch_length([11, 1].into_iter(), 10), 1);
    }

    #[tokio::test]
    async fn a_set_concurrency_counts_over_all_servers_and_the_default_for_each() {
        for (concurrency, admitted) in [(None, [true, false, true]), (Some(2), [true, true, false])]
        {
            let throttle = Throttle::new(Allowance {
                concurrency,
                ..Allowance::default()
            });
            let turns = ["a", "a", "b"].map(|server| throttle.turn(server).now_or_never());
            assert_eq!(turns.each_ref().map(Option::is_some), admitted);
        }
    }

    struct Unread;

    #[async_trait::async_trait]
    impl Gauge for Unread {
        async fn vitals(&self) -> Vitals {
            Vitals::default()
        }

        async fn probe(&self) -> Probed {
            Probed::Served
        }
    }

    #[test]
    fn the_nodes_of_each_remote_datacenter_share_its_rate() {
        run(async {
            let throttle = Throttle::new(Allowance {
                remote_bytes_per_second: 1000.0,
                other_servers: 1.0,
                ..Allowance::default()
            });
            let (pacers, began) = (Pacers::default(), now());
            let nodes = [
                ("a", None),
                ("b", Some("east")),
                ("c", Some("east")),
                ("d", Some("west")),
            ];
            let seconds = join_all(nodes.map(async |(node, remote)| {
                let turn = throttle
                    .paced_turn(node, pacers.of(node, || Unread), remote)
                    .await;
                turn.spend(5000).await;
                turn.end().await;
                (now() - began).as_secs()
            }));
            assert_eq!(seconds.await, [0, 5, 10, 5]);
        });
    }

    #[test]
    fn transfers_to_several_servers_share_a_set_rate() {
        run(async {
            let throttle = Throttle::new(Allowance {
                bytes_per_second: Some(1e4),
                ..Allowance::default()
            });
            let began = now();
            join_all(["a", "b", "c"].map(async |server| {
                let turn = throttle.turn(server).await;
                turn.spend(1000).await;
                turn.end().await;
            }))
            .await;
            assert_eq!(now() - began, Duration::from_millis(300));
        });
    }
}
