//! Time, a server's CPU time, and memory under a real limit.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use bulkload_e2e::{
    cli::{Load, Report, binary},
    output, stack, unique,
};

use crate::Readings;

pub const MEMORY_LIMIT_MIB: u64 = 512;

/// What `work` gives, and the seconds that it took. Earlier writes reach the disk first.
pub fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    output(&mut Command::new("sync"));
    let start = Instant::now();
    (work(), start.elapsed().as_secs_f64())
}

/// The seconds that `work` takes, and the CPU seconds that a server spends meanwhile.
pub fn timed_with_server<T>(part: &str, work: impl FnOnce() -> T) -> Readings {
    await_idle(part);
    let ((before, after), seconds) = timed(|| {
        let before = cpu_seconds(part);
        work();
        (before, cpu_seconds(part))
    });
    vec![("seconds", seconds), ("server CPU", after - before)]
}

/// Waits, for a minute at most, until a server has done what an earlier trial left it.
pub fn await_idle(part: &str) {
    for _ in 0..60 {
        let before = cpu_seconds(part);
        thread::sleep(Duration::from_secs(1));
        if cpu_seconds(part) - before < 0.1 {
            return;
        }
    }
}

/// `bulkload run --json`, able to use Kerberos.
pub fn run_command(load: &Load) -> Command {
    let mut run = load.command(&["run", "--json"]);
    if load.folder().join("secrets").exists() {
        run.env("LD_LIBRARY_PATH", stack::variable("STACK_GSSAPI"));
    }
    run
}

pub fn server_pid(part: &str) -> String {
    fs::read_to_string(format!("{}/{part}.pid", stack::variable("STACK_STATE")))
        .unwrap()
        .trim()
        .into()
}

pub fn cpu_seconds(part: &str) -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = fs::read_to_string(format!("/proc/{}/stat", server_pid(part))).unwrap();
    let user_and_system = stat
        .rsplit_once(')')
        .expect("a process name")
        .1
        .split_whitespace()
        .skip(11)
        .take(2);
    user_and_system
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum::<f64>()
        / TICKS_PER_SECOND
}

/// The most memory that a running process has had resident.
pub fn peak_mebibytes(pid: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kibibytes: f64 = status
        .split_once("VmHWM:")?
        .1
        .split_whitespace()
        .next()?
        .parse()
        .ok()?;
    Some(kibibytes / 1024.0)
}

/// The size of the files below a folder, without Hadoop's hidden checksums.
pub fn folder_bytes(folder: &Path) -> f64 {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let shown = entries
        .filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'))
        .map(|entry| entry.path());
    shown
        .map(|path| {
            if path.is_dir() {
                folder_bytes(&path)
            } else {
                fs::metadata(path).unwrap().len() as f64
            }
        })
        .sum()
}

pub fn run_with_little_memory(load: &Load) -> Readings {
    let (_, peak, seconds) = run_limited(load, &[]);
    vec![("peak MiB", peak), ("seconds", seconds)]
}

/// Runs in a cgroup whose limit the kernel enforces and the spec does not mention. Gives the peak MiB and the seconds.
pub fn run_limited(load: &Load, options: &[&str]) -> (Report, f64, f64) {
    let cgroup = Cgroup::create();
    let report = load.folder().join("report.json");
    let mut worker = Command::new("sh");
    worker
        .args(["-c", r#"echo $$ >"$0/cgroup.procs" && exec "$@""#])
        .arg(&cgroup.0)
        .arg(binary("bulkload"));
    worker.args(["run", "--json", "spec.yaml"]).args(options);
    worker
        .current_dir(load.folder())
        .stdout(fs::File::create(&report).unwrap());
    let mut peak = 0.0;
    let (status, seconds) = timed(|| {
        let mut worker = worker.spawn().expect("sh starts");
        // The reading is a high-water mark, and is gone once the process has ended.
        while worker.try_wait().unwrap().is_none() {
            peak = peak_mebibytes(worker.id()).unwrap_or(peak);
            thread::sleep(Duration::from_millis(10));
        }
        worker.wait().unwrap()
    });
    assert!(
        status.success(),
        "in {MEMORY_LIMIT_MIB} MiB, the load ended with {status}"
    );
    (
        Report::parse(&fs::read_to_string(report).unwrap()),
        peak,
        seconds,
    )
}

struct Cgroup(PathBuf);

impl Cgroup {
    fn create() -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        // In v2, a cgroup that holds processes can't give limits to children, so ours goes under the root.
        let (parent, limit, swap) = match own.lines().find_map(|line| line.split_once(":memory:")) {
            Some((_, path)) => (
                format!("/sys/fs/cgroup/memory{path}"),
                "memory.limit_in_bytes",
                "memory.swappiness",
            ),
            None => ("/sys/fs/cgroup".into(), "memory.max", "memory.swap.max"),
        };
        let folder = Path::new(&parent).join(unique("bulkload-bench-"));
        fs::create_dir(&folder).unwrap();
        let cgroup = Self(folder);
        fs::write(cgroup.0.join(limit), (MEMORY_LIMIT_MIB << 20).to_string()).unwrap();
        fs::write(cgroup.0.join(swap), "0").unwrap();
        cgroup
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
