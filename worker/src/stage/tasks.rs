//! Shares the pinned input out among scan tasks.

use serde::{Deserialize, Serialize};

use super::{Request, survey::Survey};
use crate::{
    budget::MAX_TASKS,
    error::{Error, Reason, Result},
    mapping::MAX_PIECES,
    source::Piece,
    storage::Object,
};

/// Opening an object costs about as much as reading this many bytes.
const OBJECT_COST: u64 = 16 << 10;

/// Whole small objects, or one piece of a large one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScanTask {
    pub source: usize,
    /// The first piece's number among all of the run's.
    pub first_piece: u64,
    pub pieces: Vec<Piece>,
}

pub(super) fn is_scanned(survey: &Survey, source: usize) -> bool {
    survey.tables.iter().any(|table| table.mapping.query.reads(source))
}

pub fn scan_tasks(request: &Request, survey: &Survey) -> Result<Vec<ScanTask>> {
    let sources = &survey.sources;
    let scanned = || (0..sources.objects.len()).filter(|&source| is_scanned(survey, source));
    let total = scanned().flat_map(|source| &sources.objects[source]).map(|object| object.size + OBJECT_COST).sum();
    let size = request.budget.task_size(total);
    let mut tasks = Vec::new();
    for source in scanned() {
        let split = |object: &Object| sources.inputs[source].split(&sources.pinned[source], object, size);
        // A live table's range has no known size, so each is a task while there are not too many.
        let ranges_per_task = (sources.objects[source].len() as u64).div_ceil(MAX_TASKS);
        let size = if request.spec.sources[source].is_live() { ranges_per_task * OBJECT_COST } else { size };
        bundle(source, sources.objects[source].iter().map(split), size, &mut tasks);
    }
    match tasks.last().map(|task| task.first_piece + task.pieces.len() as u64) {
        Some(count) if count > MAX_PIECES => Err(Error::new(
            Reason::BadInput,
            format!("the sources have {count} objects and splits, and the limit for one run is {MAX_PIECES}"),
        )),
        _ => Ok(tasks),
    }
}

/// Appends the tasks of one source, given each object's pieces. A source with no objects still gets a task, since an
/// aggregate without GROUP BY gives a row even then.
pub fn bundle(source: usize, objects: impl Iterator<Item = Vec<Piece>>, size: u64, tasks: &mut Vec<ScanTask>) {
    let open = |tasks: &mut Vec<ScanTask>| {
        let first_piece = tasks.last().map_or(0, |task| task.first_piece + task.pieces.len() as u64);
        tasks.push(ScanTask { source, first_piece, pieces: Vec::new() });
    };
    open(tasks);
    let (mut room, mut is_empty) = (size, true);
    for pieces in objects {
        let is_split = pieces.len() > 1;
        for piece in pieces {
            let cost = if is_split { size } else { piece.object.size + OBJECT_COST };
            if cost > room && !is_empty {
                open(tasks);
                room = size;
            }
            (room, is_empty) = (room.saturating_sub(cost), false);
            let last = tasks.len() - 1;
            tasks[last].pieces.push(piece);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_objects_share_a_task_and_a_split_has_its_own() {
        let object = |size, parts| vec![Piece::whole(&Object { key: "k".into(), size, version: "v".into() }); parts];
        let objects = [object(1, 1), object(1, 1), object(9 << 20, 2), object(1, 1), object(5 << 20, 1), object(1, 1)];
        let mut tasks = Vec::new();
        bundle(0, objects.into_iter(), 1 << 20, &mut tasks);
        bundle(1, std::iter::empty(), 1 << 20, &mut tasks);
        let shape: Vec<_> = tasks.iter().map(|task| (task.source, task.first_piece, task.pieces.len())).collect();
        assert_eq!(shape, [(0, 0, 2), (0, 2, 1), (0, 3, 1), (0, 4, 1), (0, 5, 1), (0, 6, 1), (1, 7, 0)]);
    }
}
