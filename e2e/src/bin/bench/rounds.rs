//! SQL that needs rounds, from the events to HFiles, against general engines that only write sorted Parquet.

use bulkload_e2e::cli::Load;
use serde_json::json;

use crate::{
    Readings, Round, Trial,
    engines::{load, time_engines},
    measure::{run_limited, timed},
    workload::Input,
};

/// Every engine reads these as they stand.
const DEDUPE_TOTAL: &str = "SELECT ad_id AS rowkey, count(*) AS n, CAST(sum(cost) AS bigint) AS v
    FROM (SELECT DISTINCT event_id, ad_id, cost FROM events) GROUP BY ad_id";
const LATEST_ROW: &str = "SELECT user_id AS rowkey, cost AS n, url AS v
    FROM (SELECT *, row_number() OVER (PARTITION BY user_id ORDER BY ts DESC, event_id) AS place FROM events)
    WHERE place = 1";
const LARGE_JOIN: &str = "SELECT c.event_id AS rowkey, count(*) AS n, max(e.cost) AS v
    FROM events c JOIN events e ON c.user_id = e.user_id AND e.ts < c.ts WHERE c.type = 'click' GROUP BY c.event_id";

pub static DEDUPE: Trial = Trial {
    name: "dedupe-total",
    parts: &[],
    run: |round| race(round, DEDUPE_TOTAL),
};
pub static LATEST: Trial = Trial {
    name: "latest-row",
    parts: &[],
    run: |round| race(round, LATEST_ROW),
};
pub static JOIN: Trial = Trial {
    name: "large-join",
    parts: &[],
    run: |round| race(round, LARGE_JOIN),
};
pub static SCALING: Trial = Trial {
    name: "rounds in little memory",
    parts: &[],
    run: scaling,
};

fn to_hfiles(input: &Input, select: &str) -> Load {
    let select = format!(r#"SELECT rowkey, n AS "f:n", v AS "f:v" FROM ({select})"#);
    let table = json!({"name": "t", "select": select, "families": {"f": {"compression": "LZ4"}}});
    load(
        input,
        json!({"name": "hbase", "hbase": {}, "tables": [table]}),
    )
}

fn race(round: &Round, select: &str) -> Readings {
    let ours = to_hfiles(round.workload.events(), select);
    let (report, seconds) = timed(|| ours.run_with(&["--no-load"]));
    let mut readings = vec![("seconds", seconds)];
    let rows = report.table("t")["written"].as_u64().unwrap();
    readings.extend(time_engines(round, &["duckdb", "pyspark"], select, rows));
    readings
}

/// The worst of the three jobs, at ten times the input.
fn scaling(round: &Round) -> Readings {
    let (mut worst, mut most) = (0.0_f64, 0.0_f64);
    for select in [DEDUPE_TOTAL, LATEST_ROW, LARGE_JOIN] {
        let [once, tenfold] = [round.workload.events(), round.workload.tenfold()].map(|input| {
            let (_, peak, seconds) = run_limited(&to_hfiles(input, select), &["--no-load"]);
            most = most.max(peak);
            seconds * 1e6 / input.rows() as f64
        });
        eprintln!("{once:.2} and {tenfold:.2} µs a row");
        worst = worst.max(tenfold / once);
    }
    vec![("growth", worst), ("peak MiB", most)]
}
