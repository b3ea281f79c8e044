//! The stages of a run. Each reads what the one before committed to staging and commits its own manifests, so any
//! task may run again, even beside itself. A Job's pods and `bulkload run` call the same functions.
//!
//! Under an execution's folder:
//!
//! ```text
//! plan.json                       plan: sources, tables and the scan tasks
//! listing.json                    plan: a digest of each input object
//! scan/<task>.json                scan: counts, and the index of each sorted run
//! rounds/<n>/cut.json             cut-<n>: the round's tasks; scanned.json has what the first cut made of the scan
//! rounds/<n>/<task>.json          round-<n>: like a scan task's
//! cut.json                        cut: the sources' books, the write tasks and who loads what
//! write/<task>.json               write: counts, and the store files
//! sealed.json                     every table's files are complete and its books balance
//! admitted.json                   the clusters can take them: what each node gets
//! load/<server>-<table>.json      load, and likewise verify/; journal/ has the steps of one that is under way
//! lease.json                      `bulkload run` is at work on it
//! abandoned                       a retry must start a new execution
//! ```

mod admission;
mod baseline;
pub mod checkpoint;
pub mod checks;
mod context;
pub mod cut;
pub mod failure;
pub mod finish;
mod history;
pub mod leftovers;
mod listing;
mod load;
mod lookup;
pub mod plan;
pub mod produce;
mod ranges;
pub mod read;
pub mod rejects;
mod request;
pub mod round;
pub mod scan;
mod scan_check;
mod share;
pub mod summary;
pub mod tasks;
pub mod write;

use std::sync::Arc;

use bulkload_base::error::{Error, Result};
use bulkload_crds::protocol::{Half, Stage};

pub use self::{
    context::{BoundTable, Context},
    request::{Connectors, Request},
    share::Share,
};
use self::{cut::Cut, round::RoundCut};
use crate::report::Report;

/// How many small staging objects are fetched at once.
const FETCHES: usize = 16;

/// What a stage has to tell.
pub enum Progress {
    Nothing,
    /// With the stage that it is for.
    RoundCut(Stage, RoundCut),
    Cut(Arc<Cut>),
    Finished(Report),
}

/// Does this process's part of a stage that follows plan. `share` is given the number of the stage's pods.
pub async fn perform(
    stage: Stage,
    context: &Arc<Context>,
    share: impl Fn(usize) -> Result<Share>,
) -> Result<Progress> {
    match stage {
        Stage::Scan => {
            return scan::run(context, &share(context.plan.scan_pods)?)
                .await
                .map(|()| Progress::Nothing);
        }
        Stage::Round {
            number,
            half: Half::Cut,
        } => {
            let cut = round::cut(context, number.into()).await?;
            return Ok(Progress::RoundCut(
                Stage::Round {
                    number,
                    half: Half::Work,
                },
                cut,
            ));
        }
        Stage::Round {
            number,
            half: Half::Work,
        } => {
            let cut = RoundCut::read(&context.root, number.into()).await?;
            round::run(context, number.into(), &cut, &share(cut.pods)?).await?;
            return Ok(Progress::Nothing);
        }
        Stage::Cut => {
            let make = async || cut::run(context).await.map(Arc::new);
            let cut = context.cut.get_or_try_init(make).await?;
            return Ok(Progress::Cut(cut.clone()));
        }
        _ => {}
    }
    let cut = context.cut().await?;
    match stage {
        Stage::Write => write::run(context, &share(cut.write_pods)?, cut).await?,
        Stage::Load => load::load(context, &cut, &share(cut.load_pods)?).await?,
        Stage::Verify => load::verify(context, &cut, &share(cut.load_pods)?).await?,
        Stage::Clean if context.plan.loads => {
            return finish::clean(context, &cut).await.map(Progress::Finished);
        }
        Stage::Clean if !context.request.action.loads() => {
            return finish::compared(context, &cut)
                .await
                .map(Progress::Finished);
        }
        Stage::Clean => {
            return finish::keep_files(context, &cut)
                .await
                .map(Progress::Finished);
        }
        _ => return Err(Error::internal(format!("{stage} does not follow plan"))),
    }
    Ok(Progress::Nothing)
}
