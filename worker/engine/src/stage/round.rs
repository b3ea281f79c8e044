//! A round: each task runs one operator of the SQL on one key range, and feeds later rounds or the tables. A cut of
//! its own comes before it.

use std::{collections::BTreeMap, sync::Arc};

use bulkload_base::{
    compute::blocking,
    error::{Error, Result},
};
use bulkload_shuffle::Slice;
use bulkload_sql::{Input, Mapper, Part};
use bulkload_storage::{Location, document, document::Pack, names::attempt_name};
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    Context, FETCHES, Share,
    produce::Product,
    ranges::{self, Weights},
    scan_check::{self, CheckedScan},
    share::Running,
};
use crate::report::RoundReport;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RoundCut {
    /// Of [`RoundTask`]s.
    tasks: Pack,
    pub pods: usize,
    /// By lane: the records that the tasks must read between them.
    records: BTreeMap<usize, u64>,
    pub report: RoundReport,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct RoundTask {
    node: usize,
    /// Of its key range, among the node's.
    number: u64,
    start: Vec<u8>,
    end: Option<Vec<u8>>,
    /// The input that it reads whole.
    broadcast: Option<usize>,
    /// By input, in the order of the tasks that made them.
    slices: Vec<Vec<Slice>>,
}

#[derive(Serialize, Deserialize)]
struct RoundManifest {
    /// Each lane that it read, and how many records that had.
    read: Vec<(usize, u64)>,
    #[serde(flatten)]
    product: Product,
}

/// What the scan and some rounds have left.
pub(super) struct Produced {
    pub scan: CheckedScan,
    /// The paths of all their manifests.
    pub manifests: Vec<String>,
    pub rounds: Vec<RoundReport>,
}

impl RoundCut {
    fn location(root: &Location, round: usize) -> Location {
        root.child(format!("rounds/{round}/cut.json"))
    }

    pub async fn read(root: &Location, round: usize) -> Result<Self> {
        document::read(&Self::location(root, round)).await
    }
}

fn manifest_path(round: usize, task: usize) -> String {
    format!("rounds/{round}/{task}.json")
}

pub(super) fn products<'a>(
    root: &'a Location,
    manifests: &[String],
) -> BoxStream<'a, Result<Product>> {
    let read = move |path| async move { document::read(&root.child(path)).await };
    Box::pin(stream::iter(manifests.to_vec()).map(read).buffered(FETCHES))
}

/// Checks the books of the scan and of the first `rounds`, and shows `visit` what each task left.
pub(super) async fn produced(
    context: &Arc<Context>,
    rounds: usize,
    visit: &mut (dyn FnMut(&Product) + Send),
) -> Result<Produced> {
    let (root, checked) = (&context.root, context.root.child("scanned.json"));
    let scan = if rounds > 0 {
        let scan: CheckedScan = document::read(&checked).await?;
        let mut products = products(root, &scan.manifests);
        while let Some(product) = products.try_next().await? {
            visit(&product);
        }
        scan
    } else if context.flow.rounds() > 0 {
        document::commit(&checked, scan_check::scan(context, visit).await?).await?
    } else {
        scan_check::scan(context, visit).await?
    };
    let mut produced = Produced {
        manifests: scan.manifests.clone(),
        scan,
        rounds: Vec::new(),
    };
    for round in 1..=rounds {
        let cut = RoundCut::read(root, round).await?;
        let paths = (0..cut.tasks.count())
            .map(|task| manifest_path(round, task))
            .collect_vec();
        let fetch = |path| async move { document::read::<RoundManifest>(&root.child(path)).await };
        let mut fetched = stream::iter(paths.clone()).map(fetch).buffered(FETCHES);
        let mut read: BTreeMap<_, _> = cut.records.keys().map(|lane| (*lane, 0)).collect();
        while let Some(manifest) = fetched.try_next().await? {
            manifest
                .read
                .iter()
                .for_each(|(lane, records)| *read.entry(*lane).or_default() += records);
            visit(&manifest.product);
        }
        if read != cut.records {
            let cause = format!(
                "the books do not balance: its lanes were given {:?} records, and it read {read:?}",
                cut.records
            );
            return Err(Error::internal(cause).at(format!("round {round}")));
        }
        produced.manifests.extend(paths);
        produced.rounds.push(cut.report);
    }
    Ok(produced)
}

pub async fn cut(context: &Arc<Context>, round: usize) -> Result<RoundCut> {
    let (root, flow, budget) = (&context.root, &context.flow, context.request.budget);
    if let Some(cut) = document::find(&RoundCut::location(root, round)).await? {
        return Ok(cut);
    }
    let lanes = flow
        .shuffled_for(round)
        .flat_map(|(_, node)| node.lanes.clone());
    let mut lanes: BTreeMap<_, (Weights, (u64, u64))> =
        lanes.map(|lane| (lane, Default::default())).collect();
    let mut weigh = |product: &Product| {
        for (lane, run, records) in &product.inputs {
            if let Some((weights, size)) = lanes.get_mut(lane) {
                weights.add(run);
                *size = (size.0 + records, size.1 + run.size());
            }
        }
    };
    let manifests = produced(context, round - 1, &mut weigh).await?.manifests;
    let (all_records, bytes) = lanes.values().fold((0, 0), |total, (_, size)| {
        (total.0 + size.0, total.1 + size.1)
    });

    let mut tasks = Vec::new();
    for (index, node) in flow.shuffled_for(round) {
        let broadcast =
            node.broadcast(&node.lanes.clone().map(|lane| lanes[&lane].1).collect_vec())?;
        let mut weights = Weights::default();
        for (input, lane) in node.lanes.clone().enumerate() {
            if let Some((own, _)) = lanes
                .get_mut(&lane)
                .filter(|_| broadcast != Some(input) && !node.is_single())
            {
                weights.absorb(std::mem::take(own));
            }
        }
        let starts = ranges::starts(weights, budget.task_size(bytes));
        tasks.extend(starts.iter().enumerate().map(|(number, start)| RoundTask {
            node: index,
            number: number as u64,
            start: start.clone(),
            end: starts.get(number + 1).cloned(),
            broadcast,
            slices: vec![Vec::new(); node.lanes.len()],
        }));
    }
    let mut products = products(root, &manifests);
    while let Some(product) = products.try_next().await? {
        for (lane, run, _) in &product.inputs {
            for task in tasks
                .iter_mut()
                .filter(|task| flow.nodes[task.node].lanes.contains(lane))
            {
                let input = lane - flow.nodes[task.node].lanes.start;
                let (start, end) = task.range(input);
                let slice = run.slice(start, end);
                task.slices[input].extend(slice);
            }
        }
    }

    let mut records: BTreeMap<_, _> = lanes
        .iter()
        .map(|(lane, (_, size))| (*lane, size.0))
        .collect();
    for task in tasks.iter().filter(|task| task.number > 0) {
        for lane in task
            .broadcast
            .iter()
            .map(|input| flow.nodes[task.node].lanes.start + input)
        {
            *records.entry(lane).or_default() += lanes[&lane].1.0;
        }
    }
    let steps = flow
        .nodes
        .iter()
        .filter(|node| node.round == round)
        .map(|node| node.name())
        .collect();
    let (folder, path) = (
        root.clone(),
        format!("rounds/{round}/tasks-{}", attempt_name()),
    );
    let cut = RoundCut {
        pods: budget.pods_for(tasks.len(), Some(bytes)),
        records,
        report: RoundReport {
            steps,
            tasks: tasks.len() as u64,
            records: all_records,
            bytes,
        },
        tasks: blocking(move || Pack::write(&folder, path, tasks.iter())).await?,
    };
    document::commit(&RoundCut::location(root, round), cut).await
}

impl RoundTask {
    fn range(&self, input: usize) -> (&[u8], Option<&[u8]>) {
        if self.broadcast == Some(input) {
            (&[], None)
        } else {
            (&self.start, self.end.as_deref())
        }
    }
}

pub async fn run(
    context: &Arc<Context>,
    round: usize,
    cut: &RoundCut,
    share: &Share,
) -> Result<()> {
    let count = cut.tasks.count();
    let work = move |context: &Context, task: RoundTask, running: &Running| {
        running.await_core()?;
        let inputs = task.slices.iter().enumerate().map(|(input, slices)| {
            let ((start, end), runs, slices) =
                (task.range(input), context.runs.clone(), slices.clone());
            Input {
                open: Box::new(move || slices.iter().map(|slice| runs.read(slice)).collect()),
                start: start.into(),
                end: end.map(Vec::from),
            }
        });
        // The other half is for the merge and the operator.
        let mut mapper = Mapper::new(&context.flow, context.request.budget.task_memory / 2);
        let read = mapper.run(
            task.node,
            inputs.collect(),
            Part {
                number: task.number,
                broadcast: task.broadcast,
            },
        )?;
        let folder = format!("rounds/{round}/{}-{}", running.number, attempt_name());
        Ok(RoundManifest {
            read: context.flow.nodes[task.node]
                .lanes
                .clone()
                .zip(read)
                .collect(),
            product: Product::store(context, mapper.finish()?, &folder, count)?,
        })
    };
    let tasks = (&cut.tasks, |task| manifest_path(round, task));
    share.compute(context, tasks, work).await
}
