//! Our speed on other shapes and formats than the events'. `shapes.py` has the list.

use std::process::Command;

use bulkload_e2e::{cli::Load, json_lines, output, stack::checkout};
use tempfile::TempDir;

use crate::{Readings, Round, Trial, measure::timed};

pub static ALL: Trial = Trial {
    name: "shapes and formats",
    parts: &[],
    run,
};

/// Each shape is as large as one in this many of the events.
const SHARE: u64 = 8;

fn run(round: &Round) -> Readings {
    let (events, scratch) = (round.workload.events(), TempDir::new().unwrap());
    let mut generator = Command::new(checkout("e2e/src/bin/bench/shapes.py"));
    generator
        .arg(&events.folder)
        .arg(events.rows().div_ceil(SHARE).to_string())
        .arg(scratch.path());
    let mut costs = Vec::new();
    for shape in json_lines(&output(&mut generator)) {
        let name = shape["name"].as_str().unwrap();
        let time = || {
            let load = Load::new(&shape["spec"]);
            let (report, seconds) = timed(|| load.run_with(&["--no-load"]));
            assert_eq!(report["tables"][0]["written"], shape["rows"], "{name}");
            seconds
        };
        // A run after a pause can take twice as long, most of it in the kernel. The events come first.
        let seconds = time().min(time());
        let megabytes = shape["bytes"].as_f64().unwrap() / 1e6;
        eprintln!("{name:<18}{:>6.0} MB/s", megabytes / seconds);
        costs.push(seconds * 1000.0 / megabytes);
    }
    vec![
        ("events", costs[0]),
        ("slowest", costs.into_iter().fold(0.0, f64::max)),
    ]
}
