//! `make bench`: this project and its peers side by side. docs/performance.md has the method.
//!
//! A trial runs one side once and takes readings. A benchmark sets the medians of two readings against each other, so
//! benchmarks that share a trial run it only once a round.

mod benchmarks;
mod cassandra;
mod engines;
mod far;
mod gentleness;
mod growth;
mod hbase;
mod live;
mod measure;
mod multi_table;
mod operator;
mod rounds;
mod shapes;
mod sources;
mod sync;
mod workload;

use std::{collections::BTreeMap, env, fs, process::ExitCode};

use bulkload_e2e::{output, stack};
use serde::Serialize;

use crate::{
    benchmarks::{BENCHMARKS, Side, Side::Limit, Side::Reading},
    workload::Workload,
};

pub struct Trial {
    pub name: &'static str,
    /// The parts of the stack that run meanwhile, besides S3.
    pub parts: &'static [&'static str],
    /// Panics if the load fails, or leaves the wrong data.
    pub run: fn(&Round) -> Readings,
}

pub type Readings = Vec<(&'static str, f64)>;

pub struct Round<'a> {
    pub workload: &'a Workload,
    /// Reading the data back takes longer than loading it, so only the first round does.
    pub checks_data: bool,
}

/// Every value taken, by trial and reading.
type Samples = BTreeMap<(&'static str, &'static str), Vec<f64>>;

#[derive(Serialize)]
struct Figure {
    name: &'static str,
    ours: f64,
    peer: f64,
    unit: &'static str,
    ratio: f64,
}

fn main() -> ExitCode {
    let names: Vec<String> = env::args()
        .skip(1)
        .flat_map(|list| split_names(&list))
        .collect();
    let known: Vec<_> = BENCHMARKS.iter().map(|(name, ..)| *name).collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        eprintln!(
            "there is no benchmark named {unknown}; there are {}",
            known.join(", ")
        );
        return ExitCode::FAILURE;
    }
    let chosen = || {
        BENCHMARKS
            .iter()
            .filter(|(name, ..)| names.is_empty() || names.iter().any(|one| one == name))
    };

    let mut trials: Vec<&Trial> = Vec::new();
    for side in chosen().flat_map(|(_, _, ours, peer)| [ours, peer]) {
        match side {
            Reading(trial, _) if trials.iter().all(|listed| listed.name != trial.name) => {
                trials.push(trial)
            }
            _ => {}
        }
    }

    let workload = Workload::new();
    let (mut samples, mut figures) = (Samples::new(), Vec::new());
    for group in trials.chunk_by(|one, next| one.parts == next.parts) {
        run_rounds(group, &workload, &mut samples);
        // Written as they come, so that a failure does not cost the earlier figures.
        figures = chosen()
            .filter_map(|benchmark| figure(benchmark, &samples))
            .collect();
        fs::write(
            stack::checkout("target/bench.json"),
            serde_json::to_string_pretty(&figures).unwrap(),
        )
        .unwrap();
    }

    println!(
        "\n{:<26}{:>10}{:>10}{:>5}{:>8}",
        "name", "ours", "peer", "unit", "ratio"
    );
    for Figure {
        name,
        ours,
        peer,
        unit,
        ratio,
    } in figures
    {
        println!("{name:<26}{ours:>10.2}{peer:>10.2}{unit:>5}{ratio:>8.2}");
    }
    ExitCode::SUCCESS
}

fn split_names(list: &str) -> Vec<String> {
    list.split(',').map(str::to_owned).collect()
}

/// A number from the environment, where `make` puts its variables.
pub fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().ok().filter(|number| *number > 0);
    env::var(name)
        .map_or(Some(default), parse)
        .unwrap_or_else(|| panic!("{name} is not a positive whole number"))
}

/// Only the servers that these trials need are up, because idle ones take CPU too. The order reverses each round.
fn run_rounds(trials: &[&Trial], workload: &Workload, samples: &mut Samples) {
    let mut trials = trials.to_vec();
    let parts = trials[0].parts;
    output(stack::command("up").arg("s3").args(parts));
    for number in 1..=setting("RUNS", 3) {
        for trial in &trials {
            let readings = (trial.run)(&Round {
                workload,
                checks_data: number == 1,
            });
            eprintln!("round {number}, {}: {readings:.2?}", trial.name);
            for (reading, value) in readings {
                samples
                    .entry((trial.name, reading))
                    .or_default()
                    .push(value);
            }
        }
        trials.reverse();
    }
    for part in parts {
        output(stack::command("stop").arg(part));
    }
}

fn figure(
    (name, unit, ours, peer): &(&'static str, &'static str, Side, Side),
    samples: &Samples,
) -> Option<Figure> {
    let value = |side: &Side| match side {
        Reading(trial, reading) => samples.get(&(trial.name, *reading)).cloned().map(median),
        Limit(limit) => Some(*limit),
    };
    let (ours, peer) = (value(ours)?, value(peer)?);
    Some(Figure {
        name,
        ours,
        peer,
        unit,
        ratio: peer / ours,
    })
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}
