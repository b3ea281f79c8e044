//! `bulkload run`: every stage in turn, in this process.

use std::{
    io::IsTerminal,
    sync::Arc,
    time::{Duration, Instant},
};

use bulkload_base::error::{Error, Reason, Result};
use bulkload_crds::protocol::{Half, PARTIALLY_LOADED, Stage};
use bulkload_engine::{
    report::{Report, StageReport},
    stage::{
        Context, Progress, Request, Share, failure, finish,
        leftovers::Lease,
        perform, plan,
        plan::{Caller, Planned},
    },
};
use chrono::Utc;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};

pub async fn run(request: Request, loads: bool) -> Result<Report> {
    let mut clock = Clock::default();
    let (context, mut is_written) = match clock
        .time(Stage::Plan, |_| {
            plan::run(request, Caller::Command { loads })
        })
        .await?
    {
        Planned::New(context) => (context, false),
        Planned::Resumed(context) => (context, true),
        Planned::Finished { receipt, .. } => return Ok(receipt),
    };
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let interrupted = async {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        Error::new(Reason::Unavailable, "interrupted")
    };
    let outcome = tokio::select! {
        outcome = execute(&context, &mut is_written, &mut clock) => outcome,
        error = interrupted => Err(error),
        never = Lease::keep(&context.root) => match never {},
    };
    let mut report = match outcome {
        Ok(report) => report,
        Err(error) if !is_written => {
            // Its runs were in memory, so nothing could resume it. The first error is the one that matters.
            _ = finish::discard(&context).await;
            return Err(error);
        }
        Err(error) => recover(&context, error).await?,
    };
    let totals = report.totals();
    let stages = clock.stages.into_iter().map(|(stage, seconds)| {
        let bytes = match stage {
            Stage::Scan => totals.input_bytes,
            Stage::Round {
                number,
                half: Half::Work,
            } => report
                .rounds
                .get(usize::from(number) - 1)
                .map_or(0, |round| round.bytes as i64),
            Stage::Write | Stage::Load => totals.file_bytes,
            _ => 0,
        };
        StageReport {
            name: stage.to_string(),
            seconds,
            bytes: bytes as u64,
        }
    });
    report.stages = stages.collect();
    Ok(report)
}

/// `is_written` says whether the files are complete and are to be loaded.
async fn execute(
    context: &Arc<Context>,
    is_written: &mut bool,
    clock: &mut Clock,
) -> Result<Report> {
    if *is_written {
        eprintln!("resuming with the files in {}", context.root);
    }
    let is_resumed = *is_written;
    for &stage in context
        .plan
        .stages
        .iter()
        .skip_while(|stage| is_resumed && **stage != Stage::Load)
    {
        if stage == Stage::Load {
            context.checkpoint().await?;
            *is_written = true;
            if let Some(opening) = context
                .request
                .spec
                .window_opening(Utc::now())
                .map_err(Error::spec)?
            {
                eprintln!("the files are complete, and load.window opens at {opening}");
                tokio::time::sleep((opening - Utc::now()).to_std().unwrap_or_default()).await;
            }
        }
        let work = async |share: Share| perform(stage, context, |_| Ok(share.clone())).await;
        if let Progress::Finished(report) = clock.time(stage, work).await? {
            return Ok(report);
        }
    }
    Err(Error::internal("no stage has finished the run"))
}

/// Adds to the error what the tables hold and what a retry does, unless another process has finished the execution.
async fn recover(context: &Context, error: Error) -> Result<Report> {
    if let Ok(Some(receipt)) =
        finish::resume_clean(&context.staging, &context.plan.execution.key).await
    {
        return Ok(receipt);
    }
    _ = Lease::location(&context.root).remove().await;
    let state = match failure::loaded_so_far(&context.root).await {
        Some(summary) => format!("{PARTIALLY_LOADED}: the tables may be partly loaded; {summary}"),
        None => "no file of this execution has been loaded".into(),
    };
    let abandoned = failure::abandon_for(&context.root, &error).await;
    let next = if abandoned {
        "loads everything anew"
    } else {
        "resumes with the same files"
    };
    Err(Error {
        message: format!("{error}\n{state}\nthe same command {next}"),
        ..error
    })
}

/// Times the stages, and shows each as a bar on a terminal or as a line elsewhere.
#[derive(Default)]
struct Clock {
    stages: Vec<(Stage, f64)>,
}

impl Clock {
    async fn time<T, F: Future<Output = Result<T>>>(
        &mut self,
        stage: Stage,
        work: impl FnOnce(Share) -> F,
    ) -> Result<T> {
        let template = match stage.is_indexed() {
            true => "{prefix}[{bar:40}] {pos}/{len} tasks, {elapsed}, {eta} left",
            false => "{prefix}{spinner} {elapsed}",
        };
        let style = ProgressStyle::with_template(template)
            .map_err(Error::internal)?
            .progress_chars("=> ");
        let progress = ProgressBar::new(1)
            .with_style(style)
            .with_prefix(format!("{stage:6} "));
        if std::io::stderr().is_terminal() {
            progress.enable_steady_tick(Duration::from_millis(100));
        }
        let started = Instant::now();
        let result = work(Share {
            index: 0,
            of: 1,
            progress: progress.clone(),
        })
        .await;
        progress.finish_and_clear();
        let seconds = started.elapsed().as_secs_f64();
        self.stages.push((stage, seconds));
        result.inspect(|_| eprintln!("{stage:6} {seconds:.2} s"))
    }
}
