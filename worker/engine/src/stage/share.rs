//! Runs a process's part of a stage's tasks, so that the cores do not wait for S3.
//!
//! ```text
//! fetch the task ─► open its input ─► compute ─► end its uploads ─► commit its manifest
//!                                   └ holds a core ┘
//! ```

use std::{
    cell::OnceCell,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use bulkload_base::{
    compute::blocking,
    error::{Error, Result},
};
use bulkload_storage::{PART_BYTES, Uploads, document, document::Pack};
use futures::{StreamExt, stream};
use indicatif::ProgressBar;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore},
};

use super::Context;

/// The part of a stage's tasks that this process does.
#[derive(Clone)]
pub struct Share {
    pub index: usize,
    pub of: usize,
    /// Counts tasks.
    pub progress: ProgressBar,
}

/// What a task knows of the others.
pub struct Running {
    pub number: usize,
    first_failure: Arc<AtomicUsize>,
    cores: Arc<Semaphore>,
    core: OnceCell<OwnedSemaphorePermit>,
}

impl Running {
    pub fn alone(number: usize) -> Self {
        Self {
            number,
            first_failure: Arc::new(usize::MAX.into()),
            cores: Arc::new(Semaphore::new(1)),
            core: OnceCell::new(),
        }
    }

    /// Whether an earlier task has failed.
    pub fn is_moot(&self) -> bool {
        self.first_failure.load(Relaxed) < self.number
    }

    /// With the core comes the task's memory. Until then it may only open a file.
    pub fn await_core(&self) {
        self.core.get_or_init(|| {
            let core = Handle::current().block_on(self.cores.clone().acquire_owned());
            core.expect("it is never closed")
        });
    }
}

impl Share {
    pub(super) fn tasks(&self, count: usize) -> Vec<usize> {
        let tasks: Vec<_> = (self.index..count).step_by(self.of.max(1)).collect();
        self.progress.set_length(tasks.len() as u64);
        tasks
    }

    /// Commits what `work` makes of each task that has no manifest yet. A failure stops the later tasks, and the
    /// earliest task's is the one returned, so the same input gives the same error.
    pub(super) async fn compute<Task, Manifest>(
        &self,
        context: &Arc<Context>,
        (tasks, manifest_path): (&Pack, impl Fn(usize) -> String),
        work: impl Fn(&Context, Task, &Running) -> Result<Manifest> + Clone + Send + 'static,
    ) -> Result<()>
    where
        Task: DeserializeOwned + Send + 'static,
        Manifest: Serialize + DeserializeOwned + Send + 'static,
    {
        let (root, budget) = (&context.root, context.request.budget);
        let threads = budget.threads;
        let uploads = Uploads::new(threads * (2 * PART_BYTES + budget.overlap_memory / 2));
        let started = Semaphore::new(threads * (1 + usize::from(budget.overlap_memory > 0)));
        let cores = Arc::new(Semaphore::new(threads));
        let first_failure = Arc::new(AtomicUsize::new(usize::MAX));
        let run = |number: usize| {
            let (context, work, uploads) = (context.clone(), work.clone(), uploads.clone());
            let (location, started) = (root.child(manifest_path(number)), &started);
            let (first_failure, cores) = (first_failure.clone(), cores.clone());
            async move {
                let (done, task) = tokio::join!(location.head(), tasks.get(root, number));
                let turn = started.acquire().await.map_err(Error::internal)?;
                if done?.is_some() || first_failure.load(Relaxed) < number {
                    return Ok(());
                }
                let (manifest, uploaded) = blocking(move || {
                    let running = Running {
                        number,
                        first_failure,
                        cores,
                        core: OnceCell::new(),
                    };
                    Ok(uploads.behind(|| work(&context, task?, &running)))
                })
                .await?;
                drop(turn);
                let uploaded = uploaded.await;
                let manifest = manifest?;
                uploaded?;
                document::commit(&location, manifest).await.map(drop)
            }
        };
        let running = stream::iter(self.tasks(tasks.count())).map(|number| {
            let (outcome, first_failure) = (run(number), &first_failure);
            async move {
                let error = outcome.await.err();
                self.progress.inc(1);
                let error = error.inspect(|_| _ = first_failure.fetch_min(number, Relaxed));
                error.map(|error| (number, error))
            }
        });
        let errors: Vec<_> = running.buffer_unordered(3 * threads).collect().await;
        let first = errors.into_iter().flatten().min_by_key(|(task, _)| *task);
        first.map_or(Ok(()), |(_, error)| Err(error))
    }
}
