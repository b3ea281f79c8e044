//! `bulkload run`: every stage in turn, in this process.

use std::{
    io::IsTerminal,
    sync::Arc,
    time::{Duration, Instant},
};

use bulkload_crds::protocol::Stage;
use bytes::Bytes;
use indicatif::{ProgressBar, ProgressStyle};

use crate::{
    error::{Error, Reason, Result},
    report::{Report, StageReport},
    stage::{
        Context, Request, Share, cut,
        deliver::{self, ABANDONED_PATH, Seal},
        finish,
        plan::{self, Caller, Planned},
        scan, write,
    },
};

pub async fn run(request: Request, loads: bool) -> Result<Report> {
    let mut clock = Clock::default();
    let (context, cut) = match clock.time(Stage::Plan, |_| plan::run(request, Caller::Command { loads })).await? {
        Planned::New(context) => match write_files(&context, &mut clock).await {
            Ok(cut) => (context, cut),
            Err(error) => {
                // Its runs were in memory, so nothing could resume it. The first error is the one that matters.
                _ = context.root.remove_folder().await;
                return Err(error);
            }
        },
        Planned::Resumed(context) => {
            eprintln!("resuming with the files in {}", context.root);
            let cut = cut::Cut::read(&context.root).await?;
            (context, cut)
        }
        Planned::Finished { receipt, .. } => return Ok(receipt),
    };
    let mut report = if loads {
        match load_files(&context, &cut, &mut clock).await {
            Ok(report) => report,
            Err(error) => return Err(explain_partial_load(&context, error).await),
        }
    } else {
        clock.time(Stage::Clean, |_| finish::keep_files(&context, &cut)).await?
    };
    let totals = report.totals();
    let stages = clock.stages.into_iter().map(|(stage, seconds)| {
        let bytes = match stage {
            Stage::Scan => totals.input_bytes,
            Stage::Write | Stage::Load => totals.file_bytes,
            _ => 0,
        };
        StageReport { name: stage.name().into(), seconds, bytes: bytes as u64 }
    });
    report.stages = stages.collect();
    Ok(report)
}

async fn write_files(context: &Arc<Context>, clock: &mut Clock) -> Result<cut::Cut> {
    clock.time(Stage::Scan, async |share| scan::run(context, &share).await).await?;
    let cut = clock.time(Stage::Cut, |_| cut::run(context)).await?;
    clock.time(Stage::Write, async |share| write::run(context, &cut, &share).await).await?;
    if context.plan.loads {
        Seal::make(context, &cut).await?;
    }
    Ok(cut)
}

async fn load_files(context: &Context, cut: &cut::Cut, clock: &mut Clock) -> Result<Report> {
    clock.time(Stage::Load, async |share| deliver::load(context, cut, &share).await).await?;
    clock.time(Stage::Verify, async |share| deliver::verify(context, cut, &share).await).await?;
    clock.time(Stage::Clean, |_| finish::clean(context, cut)).await
}

async fn explain_partial_load(context: &Context, error: Error) -> Error {
    // Bad input, this late, is cells whose TTL ran out while the files waited.
    let files_are_suspect =
        matches!(error.reason, Reason::VerificationFailed | Reason::CorruptStaging | Reason::BadInput);
    let abandoned = files_are_suspect && context.root.child(ABANDONED_PATH).create(Bytes::new()).await.is_ok();
    let next = if abandoned { "loads everything anew" } else { "resumes with the same files" };
    Error { message: format!("{error}\nthe tables may be partly loaded; the same command {next}"), ..error }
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
            true => "{prefix:7}[{bar:40}] {pos}/{len} tasks, {elapsed}, {eta} left",
            false => "{prefix:7}{spinner} {elapsed}",
        };
        let style = ProgressStyle::with_template(template).map_err(Error::internal)?.progress_chars("=> ");
        let progress = ProgressBar::new(1).with_style(style).with_prefix(stage.name());
        if std::io::stderr().is_terminal() {
            progress.enable_steady_tick(Duration::from_millis(100));
        }
        let started = Instant::now();
        let result = work(Share { index: 0, of: 1, progress: progress.clone() }).await;
        progress.finish_and_clear();
        let seconds = started.elapsed().as_secs_f64();
        self.stages.push((stage, seconds));
        result.inspect(|_| eprintln!("{stage:7}{seconds:.2} s"))
    }
}
