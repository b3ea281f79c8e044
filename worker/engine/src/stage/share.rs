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

/// More parts than this are never on their way, as one core does not fill them.
const MAX_LENT_MEMORY: usize = 8 * PART_BYTES;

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
    /// The tasks below this number are of use: those before the first that has failed.
    of_use: Arc<AtomicUsize>,
    cores: Arc<Semaphore>,
    core: OnceCell<OwnedSemaphorePermit>,
}

impl Running {
    fn new(number: usize, of_use: Arc<AtomicUsize>, cores: Arc<Semaphore>) -> Self {
        Self {
            number,
            of_use,
            cores,
            core: OnceCell::new(),
        }
    }

    pub fn alone(number: usize) -> Self {
        Self::new(
            number,
            Arc::new(usize::MAX.into()),
            Semaphore::new(1).into(),
        )
    }

    /// With the core comes the task's memory. Until then it may only open a file. Fails if the task is of no use any more.
    pub fn await_core(&self) -> Result<()> {
        self.core.get_or_init(|| {
            let core = Handle::current().block_on(self.cores.clone().acquire_owned());
            core.expect("it is never closed")
        });
        match self.number < self.of_use.load(Relaxed) {
            true => Ok(()),
            false => Err(Error::internal("an earlier task has failed")),
        }
    }
}

/// Stops the tasks of a stage that is interrupted.
struct Interrupt(Arc<AtomicUsize>);

impl Drop for Interrupt {
    fn drop(&mut self) {
        self.0.store(0, Relaxed);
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
        let (threads, own) = (budget.threads, self.tasks(tasks.count()));
        // A thread without a task lends its memory.
        let lent = threads.saturating_sub(own.len()) * budget.task_memory.min(MAX_LENT_MEMORY);
        let uploads = Uploads::new(threads * (2 * PART_BYTES + budget.overlap_memory / 2) + lent);
        let started = Semaphore::new(threads * (1 + usize::from(budget.overlap_memory > 0)));
        let cores = Arc::new(Semaphore::new(threads));
        let Interrupt(of_use) = &Interrupt(Arc::new(usize::MAX.into()));
        let run = |number: usize| {
            let (context, work, uploads) = (context.clone(), work.clone(), uploads.clone());
            let (location, started) = (root.child(manifest_path(number)), &started);
            let running = Running::new(number, of_use.clone(), cores.clone());
            async move {
                let (done, task) = tokio::join!(location.head(), tasks.get(root, number));
                let turn = started.acquire().await.map_err(Error::internal)?;
                if done?.is_some() || number >= of_use.load(Relaxed) {
                    return Ok(());
                }
                let (manifest, uploaded) = blocking(move || {
                    let (manifest, uploaded) = uploads.behind(|| work(&context, task?, &running));
                    if manifest.is_err() {
                        running.of_use.fetch_min(number, Relaxed);
                    }
                    Ok((manifest, uploaded))
                })
                .await?;
                drop(turn);
                let uploaded = uploaded.await;
                let manifest = manifest?;
                uploaded?;
                document::commit(&location, manifest).await.map(drop)
            }
        };
        let running = stream::iter(own).map(|number| {
            let outcome = run(number);
            async move {
                let error = outcome.await.err();
                self.progress.inc(1);
                let error = error.inspect(|_| _ = of_use.fetch_min(number, Relaxed));
                error.map(|error| (number, error))
            }
        });
        let errors: Vec<_> = running.buffer_unordered(3 * threads).collect().await;
        let first = errors.into_iter().flatten().min_by_key(|(task, _)| *task);
        first.map_or(Ok(()), |(_, error)| Err(error))
    }
}
