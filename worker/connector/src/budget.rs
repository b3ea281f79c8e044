//! Shares out a process's cores and memory.

use std::{fs, num::NonZero};

use bulkload_base::error::{Error, Result};
use bulkload_crds::Workers;

const MIB: u64 = 1 << 20;
/// The program, its connections and the compiled SQL.
const BASE_MEMORY: u64 = 96 * MIB;
/// What a task needs besides its records: input buffers, a batch on its way, and the parts of an upload.
const TASK_OVERHEAD: u64 = 64 * MIB;
/// For wider uploads and the next task's first reads, where a task has four times as much.
const OVERLAP_MEMORY: u64 = 96 * MIB;
const MIN_TASK_MEMORY: u64 = MIB;
/// In one process, more than this is better spent on keeping finished runs.
const MAX_LOCAL_TASK_MEMORY: u64 = 512 * MIB;
/// The default of `workers.parallelism` on Kubernetes.
const DEFAULT_PODS: usize = 8;
/// Every write task reads a slice of every scan task's run, so more tasks would make tiny reads.
pub const MAX_TASKS: u64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    /// How many tasks this process runs at once.
    pub threads: usize,
    /// How many processes run at once.
    pub processes: usize,
    /// For each task's records.
    pub task_memory: usize,
    /// For each thread's waits for S3 to pass while it computes.
    pub overlap_memory: usize,
    /// For the runs that stay in memory between scan and write.
    pub run_memory: u64,
    /// `workers.taskSize`.
    pub task_bytes: Option<u64>,
}

impl Budget {
    /// For `bulkload run`.
    pub fn local(workers: &Workers) -> Result<Self> {
        let threads = workers.parallelism.map_or(usize::MAX, |most| most as usize);
        let memory = resource(workers, "memory", false)?;
        let mut budget = Self::new(workers, threads, 1, memory)?;
        let spare = (budget.task_memory as u64).saturating_sub(MAX_LOCAL_TASK_MEMORY);
        budget.task_memory -= spare as usize;
        budget.run_memory = spare * budget.threads as u64;
        Ok(budget)
    }

    /// A pod keeps to what it asked for, since the node's other cores and memory are other pods'.
    pub fn pod(workers: &Workers) -> Result<Self> {
        let threads = resource(workers, "cpu", true)?.map_or(1, |cores| cores.ceil() as usize);
        let pods = workers
            .parallelism
            .map_or(DEFAULT_PODS, |most| most as usize);
        Self::new(workers, threads, pods, resource(workers, "memory", true)?)
    }

    fn new(
        workers: &Workers,
        threads: usize,
        processes: usize,
        memory: Option<f64>,
    ) -> Result<Self> {
        let limit = memory
            .map_or(u64::MAX, |bytes| bytes as u64)
            .min(machine_limit());
        // The rest is for the allocator's waste and the kernel's buffers.
        let usable = limit.saturating_sub(BASE_MEMORY) / 5 * 4;
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let threads = threads
            .min(cores)
            .min((usable / (2 * TASK_OVERHEAD)) as usize)
            .max(1);
        let task_memory = (usable / threads as u64)
            .saturating_sub(TASK_OVERHEAD)
            .max(MIN_TASK_MEMORY);
        let overlap_memory = OVERLAP_MEMORY * u64::from(task_memory >= 4 * OVERLAP_MEMORY);
        let task_bytes = workers
            .task_size
            .as_ref()
            .map(|size| quantity(&size.0, "workers.taskSize"))
            .transpose()?;
        let task_bytes = task_bytes.map(|bytes| (bytes as u64).max(1));
        Ok(Self {
            threads,
            processes: processes.max(1),
            task_memory: (task_memory - overlap_memory) as usize,
            overlap_memory: overlap_memory as usize,
            run_memory: 0,
            task_bytes,
        })
    }

    /// For the load stage, beside which no task runs. It is at least 64 MiB.
    pub fn transfer_memory(&self) -> usize {
        self.threads * (self.task_memory + self.overlap_memory + TASK_OVERHEAD as usize)
    }

    /// The size of a task when there are `total` bytes of work.
    pub fn task_size(&self, total: u64) -> u64 {
        /// Enough of them that a slow one does not leave the other workers idle.
        const TASKS_PER_THREAD: u64 = 4;
        let even = total / (TASKS_PER_THREAD * (self.threads * self.processes) as u64);
        self.task_bytes
            .unwrap_or(even.clamp(16 * MIB, 1024 * MIB))
            .max(total / MAX_TASKS)
    }

    /// The `completions` of a Job whose tasks have `bytes` in all, if that is known. Short tasks share a pod, which
    /// starts once, clears its memory once, and opens the next task while it finishes one. Those of a size
    /// that the user has set do not.
    pub fn pods_for(&self, tasks: usize, bytes: Option<u64>) -> usize {
        const BYTES_PER_THREAD: u64 = 512 * MIB;
        let wave = BYTES_PER_THREAD * (self.threads * self.processes) as u64;
        let bytes = bytes.filter(|_| self.task_bytes.is_none());
        let waves = bytes.map(|bytes| bytes.div_ceil(wave).max(1) as usize);
        let most = waves.map_or(usize::MAX, |waves| waves * self.processes);
        tasks.div_ceil(self.threads).min(most)
    }
}

fn resource(workers: &Workers, name: &str, or_request: bool) -> Result<Option<f64>> {
    let Some(resources) = &workers.resources else {
        return Ok(None);
    };
    let amount = resources
        .limits
        .get(name)
        .or(resources.requests.get(name).filter(|_| or_request));
    amount
        .map(|amount| quantity(&amount.0, &format!("workers.resources: {name}")))
        .transpose()
}

/// Reads a Kubernetes quantity, such as `500m` or `1.5Gi`.
pub fn quantity(text: &str, field: &str) -> Result<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let power = |unit: &str| {
        ["K", "M", "G", "T", "P"]
            .iter()
            .position(|known| *known == unit)
            .map(|at| at as i32 + 1)
    };
    let scale = match &text[number.len()..] {
        "" => Some(1.0),
        "m" => Some(0.001),
        "k" => Some(1000.0),
        suffix => match suffix.strip_suffix('i') {
            Some(unit) => power(unit).map(|power| 1024_f64.powi(power)),
            None => power(suffix).map(|power| 1000_f64.powi(power)),
        },
    };
    let amount = number
        .parse::<f64>()
        .ok()
        .zip(scale)
        .map(|(number, scale)| number * scale);
    amount.filter(|amount| *amount > 0.0).ok_or_else(|| {
        Error::spec(format!(
            "`{text}` is not a positive quantity such as 2, 500m or 512Mi"
        ))
        .at(field)
    })
}

/// The lowest limit of this process's cgroups, v1 or v2, or half of the machine's memory.
fn machine_limit() -> u64 {
    let read = |path: &std::path::Path| fs::read_to_string(path).unwrap_or_default();
    let memory = read("/proc/meminfo".as_ref());
    let kilobytes = memory
        .split_whitespace()
        .nth(1)
        .and_then(|total| total.parse::<u64>().ok());
    let mut limit = kilobytes.map_or(2048 * MIB, |total| total * 1024 / 2);
    for line in read("/proc/self/cgroup".as_ref()).lines() {
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        for folder in std::path::Path::new(&format!("{root}{group}")).ancestors() {
            limit = limit.min(read(&folder.join(file)).trim().parse().unwrap_or(u64::MAX));
        }
    }
    limit
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_read_as_in_kubernetes() {
        for (text, value) in [
            ("2", 2.0),
            ("500m", 0.5),
            ("1.5Gi", 1610612736.0),
            ("64M", 64e6),
            ("1e3", 1000.0),
        ] {
            assert_eq!(quantity(text, "field").unwrap(), value, "{text}");
        }
        for text in ["", "Gi", "2GB", "-1", "0"] {
            assert!(
                quantity(text, "field")
                    .unwrap_err()
                    .message
                    .starts_with("field: "),
                "{text}"
            );
        }
    }

    #[test]
    fn short_tasks_share_pods_in_whole_waves() {
        let workers = serde_saphyr::from_str("parallelism: 8").unwrap();
        let budget = Budget::pod(&workers).unwrap();
        let pods = [Some(600), Some(5000), Some(32 << 10), None]
            .map(|mebibytes| budget.pods_for(32, mebibytes.map(|count| count * MIB)));
        assert_eq!(pods, [8, 16, 32, 32]);
        assert_eq!(budget.pods_for(3, Some(MIB)), 3);
        let task_bytes = Some(MIB);
        assert_eq!(
            Budget {
                task_bytes,
                ..budget
            }
            .pods_for(32, Some(MIB)),
            32
        );
    }

    #[test]
    fn the_shares_stay_within_the_limit() {
        for mebibytes in [256, 512, 2048, 8192] {
            let yaml = format!("resources: {{limits: {{cpu: '8', memory: {mebibytes}Mi}}}}");
            let workers: Workers = serde_saphyr::from_str(&yaml).unwrap();
            for budget in [
                Budget::local(&workers).unwrap(),
                Budget::pod(&workers).unwrap(),
            ] {
                let tasks = budget.threads as u64
                    * ((budget.task_memory + budget.overlap_memory) as u64 + TASK_OVERHEAD);
                assert!(
                    BASE_MEMORY + tasks + budget.run_memory < mebibytes * MIB,
                    "{budget:?}"
                );
            }
        }
    }
}
