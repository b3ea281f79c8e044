//! End-to-end tests and benchmarks against the real servers.

pub mod cassandra;
pub mod cassandra_proxy;
pub mod cli;
pub mod gateways;
pub mod hbase;
pub mod jvm;
pub mod kubernetes;
pub mod mutation;
pub mod running;
pub mod s3;
pub mod s3_proxy;
pub mod secrets;
pub mod stack;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use uuid::Uuid;

/// `prefix` and twelve random letters or digits, for a table, bucket or namespace that no other test uses.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}{}", &Uuid::new_v4().simple().to_string()[..12])
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let ended = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?} did not start: {error}"));
    let [printed, errors] =
        [&ended.stdout, &ended.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(
        ended.status.success(),
        "{command:?} ended with {}:\n{printed}{errors}",
        ended.status
    );
    printed.into_owned()
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}")))
        .collect()
}

#[track_caller]
pub fn assert_says(message: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(message.contains(phrase), "{phrase:?} is not in: {message}");
    }
}

/// None if the folder does not exist.
pub fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| {
            if path.is_dir() {
                files_below(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}
