//! `bulkload held`: a probe that fails while a server holds the worker back. A worker has no API token, but the kubelet
//! puts the words of a failed probe in an event, which the operator reads.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
    time::{Duration, SystemTime},
};

use bulkload_crds::protocol::SCRATCH_PATH;

/// Its time of change is when the wait ends. A timer to clear it would pass for progress with `bulkload alive`.
const FILE: &str = ".held";
/// A pod is unready until a probe has passed, so the first one passes in any case, and leaves this file.
const PROBED: &str = ".probed";
/// A hold that lasts is told again within this time.
const LINGER: Duration = Duration::from_secs(20);

pub fn publish() {
    bulkload_connector::pace::on_hold(|hold, wait| _ = tell(SCRATCH_PATH.as_ref(), hold, wait));
}

pub fn probe() -> ! {
    let hold = answer(SCRATCH_PATH.as_ref()).unwrap_or_default();
    eprint!("{hold}");
    std::process::exit((!hold.is_empty()).into())
}

fn tell(scratch: &Path, hold: &str, wait: Duration) -> io::Result<()> {
    let mut file = File::create(scratch.join(FILE))?;
    file.write_all(hold.as_bytes())?;
    file.set_modified(SystemTime::now() + wait)
}

fn answer(scratch: &Path) -> Option<String> {
    let is_first = File::create_new(scratch.join(PROBED)).is_ok();
    told(scratch, SystemTime::now()).filter(|_| !is_first)
}

fn told(scratch: &Path, now: SystemTime) -> Option<String> {
    let end = fs::metadata(scratch.join(FILE)).ok()?.modified().ok()?;
    let hold = fs::read_to_string(scratch.join(FILE)).ok();
    hold.filter(|_| now < end + LINGER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_is_told_until_shortly_after_its_wait() {
        let (scratch, hour) = (tempfile::tempdir().unwrap(), Duration::from_secs(3600));
        let after = |time| told(scratch.path(), SystemTime::now() + time);
        assert_eq!(after(Duration::ZERO), None);
        tell(scratch.path(), "held", hour).unwrap();
        assert_eq!(after(hour / 2).as_deref(), Some("held"));
        assert_eq!(after(hour + 2 * LINGER), None);
    }

    #[test]
    fn a_worker_that_is_held_from_its_start_passes_its_first_probe() {
        let scratch = tempfile::tempdir().unwrap();
        tell(scratch.path(), "held", LINGER).unwrap();
        let probes = [(); 2].map(|()| answer(scratch.path()));
        assert_eq!(probes, [None, Some("held".into())]);
    }
}
