//! Runs the real plan and cut on 200,000 objects of 125 MB, and prints what they took. The table has 10,000 regions or,
//! with the argument `ring`, lies on 100 nodes. The objects are links to sparse files, and the ring and the scan between
//! the two stages are made up.

use std::{env, fs, path::Path, time::Instant};

use anyhow::{Result, bail, ensure};
use bulkload_base::access::Access;
use bulkload_cassandra::server_ranges_of;
use bulkload_cassandra_client::ring::{Node, Replication, Ring};
use bulkload_connector::{budget::Budget, source::Extent};
use bulkload_engine::stage::{
    Context, Request, cut,
    cut::WriteTask,
    plan,
    plan::{Caller, Planned},
    produce::{self, Product, TableProduct},
    read::Counts,
    scan,
    scan::ScanManifest,
    tasks::ScanTask,
};
use bulkload_shuffle::{Mark, Run};
use bulkload_storage::document;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use uuid::Uuid;

const OBJECTS: u64 = 200_000;
const OBJECT_BYTES: u64 = 125_000_000;
const REGIONS: u64 = 10_000;
const NODES: u8 = 100;
const VNODES: usize = 16;
/// Below what file systems allow.
const LINKS_PER_FILE: u64 = 50_000;

#[tokio::main]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let on_ring = env::args()
        .nth(1)
        .is_some_and(|argument| argument == "ring");
    let request = request(folder.path(), on_ring)?;
    make_objects(&folder.path().join("input"))?;

    let start = Instant::now();
    let Planned::New(context) = plan::run(request, Caller::Command { loads: false }).await? else {
        bail!("no new plan")
    };
    let planning = start.elapsed();
    make_up_scan(&context, |at| {
        if on_ring {
            at.to_be_bytes().into()
        } else {
            key(at).into_bytes()
        }
    })
    .await?;
    let start = Instant::now();
    let cut = match on_ring {
        true => cut::along(&context, async |_| Ok(server_ranges_of(&ring()))).await?,
        false => cut::run(&context).await?,
    };
    let seconds = (planning + start.elapsed()).as_secs_f64();

    let (mut reads, mut bytes) = (0, 0);
    for number in 0..cut.write_tasks.count() {
        let task: WriteTask = cut.write_tasks.get(&context.root, number).await?;
        reads += task.lanes[0].len();
        bytes += task.lanes[0]
            .iter()
            .map(|slice| slice.end - slice.start)
            .sum::<u64>();
    }
    ensure!(
        cut.shuffled_bytes == OBJECTS * OBJECT_BYTES && bytes >= cut.shuffled_bytes,
        "cut lost some bytes"
    );
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status
        .split_once("VmHWM:")
        .and_then(|(_, rest)| rest.split_whitespace().next())
        .unwrap_or_default();
    let readings = json!({
        "seconds": seconds,
        "peak MiB": peak.parse::<f64>()? / 1024.0,
        "MiB a read": bytes as f64 / reads as f64 / 1048576.0,
        "reads": reads,
        "servers": cut.destinations.len(),
    });
    println!("{readings}");
    Ok(())
}

fn request(folder: &Path, on_ring: bool) -> Result<Request> {
    let splits: Vec<_> = (1..REGIONS)
        .map(|region| key(u64::MAX / REGIONS * region))
        .collect();
    let table = json!({
        "name": "events", "select": r#"SELECT id AS rowkey, url AS "e:url" FROM events"#,
        "splits": splits, "families": {"e": {}},
    });
    let ddl = "CREATE TABLE ads.events (id text PRIMARY KEY, url text)";
    let target = match on_ring {
        true => {
            json!({"name": "cassandra", "cassandra": {}, "tables": [{"name": "ads.events", "ddl": ddl}]})
        }
        false => json!({"name": "hbase", "hbase": {}, "tables": [table]}),
    };
    let spec = serde_json::from_value(json!({
        "staging": {"uri": "staging"},
        "sources": [{"name": "events", "uri": "input/*/*.csv"}],
        "targets": [target],
    }))?;
    let (namespace, name, budget) = (
        "default".into(),
        "scale".into(),
        Budget::pod(&Default::default())?,
    );
    Ok(Request {
        namespace,
        name,
        slot: None,
        action: Default::default(),
        spec,
        access: Access::local(folder),
        budget,
        connectors: std::sync::Arc::new(bulkload::connectors::BuiltIn),
    })
}

/// Three replicas, in three racks.
fn ring() -> Ring {
    let mut random = StdRng::seed_from_u64(0);
    let node = |number: u8| Node {
        host_id: Uuid::from_u128(number.into()),
        address: ([127, 0, 1, number], 7000).into(),
        client_address: [127, 0, 1, number].into(),
        datacenter: "main".into(),
        rack: format!("rack{}", number % 3),
        tokens: (0..VNODES).map(|_| random.random()).collect(),
    };
    let replication = Replication::NetworkTopology([("main".into(), 3)].into());
    Ring::new((0..NODES).map(node).collect(), &replication).expect("the datacenter has nodes")
}

fn key(number: u64) -> String {
    format!("{number:016x}00000000")
}

fn make_objects(folder: &Path) -> Result<()> {
    let path = |number: u64| {
        folder.join(format!(
            "hour={:02}/part-{number:06}.csv",
            number * 24 / OBJECTS
        ))
    };
    for number in 0..OBJECTS {
        if number % LINKS_PER_FILE == 0 {
            (0..24)
                .try_for_each(|hour| fs::create_dir_all(folder.join(format!("hour={hour:02}"))))?;
            fs::write(path(number), format!("id,url\n{}", "1,a\n".repeat(1 << 20)))?;
            fs::File::options()
                .write(true)
                .open(path(number))?
                .set_len(OBJECT_BYTES)?;
        } else {
            fs::hard_link(path(number - number % LINKS_PER_FILE), path(number))?;
        }
    }
    Ok(())
}

/// Each task leaves a run as large as its input, with random keys and an index as long as the real scan's.
async fn make_up_scan(context: &Context, route: impl Fn(u64) -> Vec<u8>) -> Result<()> {
    let (tasks, mut random) = (&context.plan.scan_tasks, StdRng::seed_from_u64(0));
    for number in 0..tasks.count() {
        let task: ScanTask = tasks.get(&context.root, number).await?;
        let size = task.splits.len() as u64 * OBJECT_BYTES;
        let marks = produce::marks(tasks.count(), size, size);
        let step = u64::MAX / (marks + 1);
        let mark = |at: u64| {
            Mark(
                route(at * step + random.random_range(0..step)),
                size * at / marks,
                0,
            )
        };
        let run = Run {
            path: format!("scan/{number}-0123456789abcdef/0-0.run").into(),
            index: (0..=marks).map(mark).collect(),
            ..Run::default()
        };
        let rows = size / 150;
        let manifest = ScanManifest {
            extent: Some(Extent::default()),
            counts: Counts {
                read: rows,
                accepted: rows,
            },
            product: Product {
                tables: vec![TableProduct {
                    mapped: rows,
                    lanes: vec![Some(run)],
                    span: None,
                }],
                inputs: Vec::new(),
            },
            ..ScanManifest::default()
        };
        document::commit(&context.root.child(scan::manifest_path(number)), manifest).await?;
    }
    Ok(())
}
