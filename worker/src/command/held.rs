//! `bulkload held`: a pod's readiness probe. A worker has no API token, but the kubelet puts the words
//! of a failed probe in an event, which the operator reads.

use std::{fs, path::PathBuf, time::Duration};

use bulkload_connector::pace::current_hold;
use bulkload_crds::protocol::SCRATCH_PATH;

fn file() -> PathBuf {
    [SCRATCH_PATH, ".held"].iter().collect()
}

/// Keeps the probe told of what holds the worker back.
pub async fn publish() {
    let mut told = None;
    loop {
        let hold = current_hold();
        if hold != told && fs::write(file(), hold.as_deref().unwrap_or_default()).is_ok() {
            told = hold;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

pub fn probe() -> ! {
    let hold = fs::read_to_string(file()).unwrap_or_default();
    eprint!("{hold}");
    std::process::exit((!hold.is_empty()).into())
}
