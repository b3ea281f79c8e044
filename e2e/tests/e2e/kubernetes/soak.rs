//! Thirty slots under faults, with nobody to help. `make soak` runs it.

use std::{
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use bulkload_e2e::{
    kubernetes::{holds, verdict},
    s3_proxy::{Fate, Proxy},
};
use chrono::{DurationRound, TimeDelta, Utc};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

const SLOTS: i64 = 30;
/// Only ends a test that would otherwise hang.
const PATIENCE: Duration = Duration::from_secs(3_600);

#[test]
#[ignore = "it takes many minutes"]
fn every_slot_is_loaded_once_though_pods_die_the_operator_restarts_and_s3_fails_in_bursts() {
    let (namespace, table, proxy) = (
        Namespace::with_operator(),
        versioned_table(),
        Proxy::for_pods(),
    );
    let last = (Utc::now() - TimeDelta::hours(2))
        .duration_trunc(TimeDelta::hours(1))
        .unwrap();
    let slots: Vec<_> = (0..SLOTS)
        .map(|days| last - TimeDelta::days(days))
        .collect();
    for day in slots.iter().map(|slot| slot.date_naive()) {
        namespace.bucket.put(
            &format!("input/{day}.csv"),
            format!("k,v\nshared,{day}\n{day},own\n"),
        );
    }
    let changes = json!({
        "schedule": last.format("0 %-H * * *").to_string(),
        "backfill": {"from": slots[slots.len() - 1], "to": last},
        "s3": {"endpoint": proxy.endpoint},
        "sources": [{"name": "input", "uri": namespace.bucket.uri("input/{{ slot | %F }}.csv")}],
    });
    namespace.apply(&simple_load(&namespace, "load", &table, changes));

    let (mut random, mut faults, began) = (StdRng::seed_from_u64(1), [0; 3], Instant::now());
    let status = loop {
        sleep(Duration::from_secs(random.random_range(5..20)));
        let status = namespace.get("bulkload/load")["status"].take();
        if holds(&status, "Ready") {
            break status;
        }
        let is_lost = holds(&status, "Stalled") && status["check"]["passed"] != false;
        assert!(
            !is_lost && began.elapsed() < PATIENCE,
            "{}",
            verdict(&status)
        );
        let fault = random.random_range(0..faults.len());
        let kill = |mut kubectl: Command| {
            String::from_utf8_lossy(&kubectl.output().unwrap().stdout).contains("deleted")
        };
        let workers = "pods --selector bulkload.dev/run --field-selector status.phase!=Succeeded,status.phase!=Failed";
        faults[fault] += u32::from(match fault {
            0 => kill(namespace.command(&format!("delete {workers} --wait=false"))),
            1 => {
                kill(namespace.command(&format!("delete {OPERATOR_PODS} --grace-period 0 --force")))
            }
            _ => {
                proxy.set(|_| Fate::BUSY);
                sleep(Duration::from_secs(random.random_range(2..9)));
                proxy.set(|_| Fate::Pass);
                true
            }
        });
    };
    let retries: u64 = status["history"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|run| run["retries"].as_u64())
        .sum();
    println!("killed workers, killed operators, bursts: {faults:?}; automatic retries: {retries}");
    assert!(
        !faults.contains(&0) && status["runCount"] == SLOTS,
        "{status:#}"
    );
    let days: Vec<_> = slots
        .iter()
        .map(|slot| slot.date_naive().to_string())
        .collect();
    assert_eq!(history(&table, "shared"), days);
    assert_eq!(table.versions().len(), 2 * days.len());
}
