//! Labels, annotations and the names of children.

use bulkload_crds::{Trigger, digest, protocol::Stage};

/// Label: the BulkLoad that a run, Job or pod belongs to.
pub const LOAD: &str = "bulkload.dev/load";
/// Label: the run that a Job or pod belongs to. As an annotation on a BulkLoad, a new value asks for a run, of
/// SLOT if it has the form `SLOT@anything`.
pub const RUN: &str = "bulkload.dev/run";
/// Label: a Job's or pod's stage.
pub const STAGE: &str = "bulkload.dev/stage";
/// Label: marks the pod of a Job with one task.
pub const SOLE_TASK: &str = "bulkload.dev/sole-task";
/// Label, set by Kubernetes: a pod's task in an Indexed Job.
pub const TASK: &str = "batch.kubernetes.io/job-completion-index";
/// Annotation on a BulkLoad: a new value retries its failed runs, or only RUN if it has the form `RUN@anything`.
pub const RETRY: &str = "bulkload.dev/retry";
/// Annotation on a BulkLoad: a new value cancels its runs, or only RUN if it has the form `RUN@anything`.
pub const CANCEL: &str = "bulkload.dev/cancel";
/// Annotation on a BulkLoad: a new value gives up its missing slots, or only SLOT if it has the form `SLOT@anything`.
pub const WAIVE: &str = "bulkload.dev/waive";
/// Annotation on a run: `true` while its BulkLoad wants it to stop.
pub const CANCELLED: &str = "bulkload.dev/cancelled";
/// Annotation on a run: how many retries its BulkLoad has granted.
pub const RETRIES: &str = "bulkload.dev/retries";
/// Annotation on a run: `true` if its last retry is to pass `expect`.
pub const IGNORES_EXPECT: &str = "bulkload.dev/ignores-expect";
/// Annotation on a pod: its assignment, which the kubelet turns into a file.
pub const ASSIGNMENT: &str = "bulkload.dev/assignment";
/// Holds a deleted BulkLoad until its staged files are gone.
pub const FINALIZER: &str = "bulkload.dev/forget";

/// What a request's value has before its `@`.
pub fn subject(request: &str) -> Option<&str> {
    request.split_once('@').map(|(subject, _)| subject)
}

/// Before the subject of a request for a retry, it lets the run pass `expect`.
pub const RETRY_WORD: &str = "ignore-expect";
/// Before the subject of a request for a run, each asks for its kind of run.
pub const RUN_WORDS: [(&str, Trigger); 2] = [("diff", Trigger::Diff), ("repair", Trigger::Repair)];

/// Whether a request's subject starts with `word`, and the rest of it.
pub(crate) fn strip_word<'a>(request: &'a str, word: &str) -> (bool, Option<&'a str>) {
    match subject(request).map(|subject| subject.split_once(' ').unwrap_or((subject, ""))) {
        Some((first, rest)) if first == word => (true, Some(rest).filter(|it| !it.is_empty())),
        _ => (false, subject(request)),
    }
}

/// A run's name is a label value.
const MAX_RUN: usize = 63;
/// A pod's host name is its Job's name, a dash and up to seven digits.
const MAX_JOB: usize = 55;

pub(crate) fn run(load: &str, suffix: &str) -> String {
    let name = format!("{load}-{suffix}");
    if name.len() <= MAX_RUN {
        name
    } else {
        shortened(load, &format!("{}-{suffix}", &digest(load)[..6]), MAX_RUN)
    }
}

/// The owner's UID keeps the name apart from that of any earlier owner's Job.
pub(crate) fn job(owner: &str, uid: &str, stage: Stage, retries: u32) -> String {
    let suffix = format!("{stage}-{}", &digest(&format!("{uid}/{retries}"))[..6]);
    shortened(owner, &suffix, MAX_JOB)
}

fn shortened(stem: &str, suffix: &str, limit: usize) -> String {
    let stem: String = stem
        .replace('.', "-")
        .chars()
        .take(limit - suffix.len() - 1)
        .collect();
    format!("{stem}-{suffix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_that_differ_only_at_the_end_get_distinct_children_that_fit() {
        let [a, b] = ["a", "b"].map(|end| {
            run(
                &format!("x.{}{end}", "y".repeat(60)),
                "20260101-0200-4294967295",
            )
        });
        assert!(a != b && a.len() == MAX_RUN);
        let job = job(&a, "uid", Stage::Verify, 0);
        assert!(job.len() == MAX_JOB && !job.contains('.'));
    }
}
