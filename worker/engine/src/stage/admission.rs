//! Decides whether the clusters can take a run's files, and shares the work and the limits among load's processes.

use std::collections::BTreeMap;

use bulkload_base::error::{At, Error, Reason, Result};
use bulkload_connector::sink::{Allowance, Limits};
use bulkload_storage::{Location, document};
use futures::TryStreamExt;
use indicatif::HumanBytes;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Context, checkpoint::Checkpoint, cut::Cut, listing, write};

/// A message has to fit a pod's termination message.
pub const NODES_NAMED: usize = 10;

/// No table is touched before this is committed, and any may have been after.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Admission {
    /// In the order of their destinations.
    pub consignments: Vec<Consignment>,
    /// The tables that had rows at this write time already: see [`bulkload_connector::sink::Sink::may_lose_ties`].
    pub tied_tables: Vec<usize>,
    /// The names of the ledgers that the execution is entered in.
    #[serde(default)]
    pub ledgers: Vec<String>,
}

/// One table's files for one destination.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Consignment {
    pub destination: usize,
    pub target: usize,
    pub table: usize,
    pub files: usize,
    /// The bytes that each node gets of them.
    pub nodes: BTreeMap<String, u64>,
}

impl Admission {
    pub fn location(root: &Location) -> Location {
        root.child("admitted.json")
    }

    pub async fn obtain(
        context: &Context,
        cut: &Cut,
        checkpoint: &Checkpoint,
        limits: &[Limits],
        ledgers: Vec<String>,
    ) -> Result<Self> {
        let location = Self::location(&context.root);
        if let Some(admission) = document::find(&location).await? {
            return Ok(admission);
        }
        listing::check_unchanged(context).await?;
        let admission = Self {
            ledgers,
            ..Self::weigh(context, cut, checkpoint).await?
        };
        for (target, limits) in limits.iter().enumerate() {
            if let Some(most) = limits.bytes_per_node {
                admission
                    .check_nodes(target, most)
                    .at(format!("targets[{target}].load.maxBytesPerNode"))?;
            }
        }
        document::commit(&location, admission).await
    }

    async fn weigh(context: &Context, cut: &Cut, checkpoint: &Checkpoint) -> Result<Self> {
        let mut destinations = BTreeMap::new();
        for (number, destination) in cut.destinations.iter().enumerate() {
            destinations.extend(
                destination
                    .write_tasks
                    .iter()
                    .map(|&task| ((task, &destination.server), number)),
            );
        }
        let mut tables = vec![(Vec::new(), Vec::new()); context.tables.len()];
        let mut manifests = write::manifests(&context.root, 0..cut.write_tasks.count());
        let mut task = 0;
        while let Some(manifest) = manifests.try_next().await? {
            let files = manifest
                .files
                .into_iter()
                .map(|(server, file)| (destinations[&(task, &server)], file));
            tables[manifest.table]
                .extend(files.filter(|_| !checkpoint.tables[manifest.table].is_repeat));
            task += 1;
        }

        let (mut consignments, mut tied_tables) = (BTreeMap::new(), Vec::new());
        for (table, (destinations, files)) in tables
            .iter()
            .enumerate()
            .filter(|(_, (_, files))| !files.is_empty())
        {
            let (bound, plan) = (&context.tables[table], &context.plan.tables[table]);
            let receivers = bound
                .sink
                .transport()
                .place(&context.file_set(table, files, &context.root))
                .await
                .at(&bound.place)?;
            if let Some(catalog) = bound.sink.clone().catalog()
                && catalog
                    .may_lose_ties(&plan.table, files)
                    .await
                    .at(&bound.place)?
            {
                tied_tables.push(table);
            }
            for (&destination, nodes) in destinations.iter().zip(receivers) {
                let empty = Consignment {
                    destination,
                    target: plan.target,
                    table,
                    ..Consignment::default()
                };
                let consignment = consignments.entry((destination, table)).or_insert(empty);
                consignment.files += 1;
                nodes
                    .into_iter()
                    .for_each(|(node, bytes)| *consignment.nodes.entry(node).or_default() += bytes);
            }
        }
        Ok(Self {
            consignments: consignments.into_values().collect(),
            tied_tables,
            ledgers: Vec::new(),
        })
    }

    fn check_nodes(&self, target: usize, most: u64) -> Result<()> {
        let nodes = bytes_by_node(self.of_target(target))
            .into_iter()
            .filter(|(_, bytes)| *bytes > most);
        let over = nodes
            .sorted_by_key(|(_, bytes)| std::cmp::Reverse(*bytes))
            .collect_vec();
        if over.is_empty() {
            return Ok(());
        }
        let named = over
            .iter()
            .take(NODES_NAMED)
            .map(|(node, bytes)| format!("{node} ({})", HumanBytes(*bytes)));
        let cause = format!(
            "{} nodes would get more than {}: {}. Nothing was loaded; raise the limit and retry",
            over.len(),
            HumanBytes(most),
            named.format(", ")
        );
        Err(Error::new(Reason::TooLarge, cause))
    }

    fn of_target(&self, target: usize) -> impl Iterator<Item = &Consignment> + Clone {
        self.consignments
            .iter()
            .filter(move |consignment| consignment.target == target)
    }

    /// The destinations of a target that fall to one of `processes`, and what it may use for them. Rates follow the
    /// bytes, so that the processes add up to the limit until they all end.
    pub fn deal(
        &self,
        target: usize,
        limits: &Limits,
        process: usize,
        processes: usize,
    ) -> (Vec<usize>, Allowance) {
        let all = self.of_target(target);
        let destinations = all
            .clone()
            .map(|consignment| consignment.destination)
            .dedup()
            .collect_vec();
        let busy = processes
            .min(destinations.len())
            .min(limits.concurrency.unwrap_or(usize::MAX));
        if process >= busy {
            return Default::default();
        }
        let own = destinations
            .into_iter()
            .skip(process)
            .step_by(busy)
            .collect_vec();
        let ours = bytes_by_node(
            all.clone()
                .filter(|consignment| own.binary_search(&consignment.destination).is_ok()),
        );
        let whole = bytes_by_node(all);
        let fraction = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        let share = fraction(ours.values().sum(), whole.values().sum());
        let allowance = Allowance {
            bytes_per_second: limits.bytes_per_second.map(|rate| rate * share),
            remote_bytes_per_second: limits.remote_bytes_per_second * share,
            concurrency: limits
                .concurrency
                .map(|count| count / busy + usize::from(process < count % busy)),
            servers: ours
                .iter()
                .map(|(&node, &bytes)| (node.clone(), fraction(bytes, whole[node])))
                .collect(),
            other_servers: 1.0 / busy as f64,
        };
        (own, allowance)
    }
}

fn bytes_by_node<'a>(
    consignments: impl Iterator<Item = &'a Consignment>,
) -> BTreeMap<&'a String, u64> {
    let mut totals = BTreeMap::new();
    for (node, bytes) in consignments.flat_map(|consignment| &consignment.nodes) {
        *totals.entry(node).or_default() += bytes;
    }
    totals
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_many_pods_there_are_they_do_all_the_work_and_add_up_to_the_limits() {
        let consignment = |destination: usize| {
            let replicas =
                (0..3).map(|step| (format!("n{}", (destination + step) % 7), 100 << destination));
            Consignment {
                destination,
                nodes: replicas.collect(),
                ..Consignment::default()
            }
        };
        let admission = Admission {
            consignments: (0..7).map(consignment).collect(),
            ..Admission::default()
        };
        for (pods, concurrency) in (1..10).cartesian_product(1..10) {
            let limits = Limits {
                bytes_per_second: Some(1e6),
                concurrency: Some(concurrency),
                ..Limits::default()
            };
            let (work, shares): (Vec<_>, Vec<_>) = (0..pods)
                .map(|pod| admission.deal(0, &limits, pod, pods))
                .unzip();
            assert_eq!(
                work.concat().into_iter().sorted().collect_vec(),
                (0..7).collect_vec()
            );
            assert_eq!(
                shares
                    .iter()
                    .filter_map(|share| share.concurrency)
                    .sum::<usize>(),
                concurrency
            );
            assert!(shares.iter().all(|share| share.concurrency != Some(0)));
            assert!(
                (shares
                    .iter()
                    .filter_map(|share| share.bytes_per_second)
                    .sum::<f64>()
                    - 1e6)
                    .abs()
                    < 1e-3
            );
            assert!(
                (shares
                    .iter()
                    .filter_map(|share| share.servers.get("n3"))
                    .sum::<f64>()
                    - 1.0)
                    .abs()
                    < 1e-9
            );
        }
    }
}
