//! Tables as input: Delta Lake and Iceberg against their own Parquet files, and databases against general engines.

use std::{ffi::OsStr, process::Stdio, thread, time::Duration};

use bulkload_e2e::{
    cli::Load,
    output,
    stack::{self, variable},
};
use serde_json::{Value, json};

use crate::{
    Readings, Round, Trial,
    measure::{peak_mebibytes, timed},
    workload::COLUMNS,
};

pub static LAKE: Trial = Trial {
    name: "tables with a log",
    parts: &[],
    run: lake,
};
pub static LAKE_PLAN: Trial = Trial {
    name: "tables of 100,000 files",
    parts: &[],
    run: lake_plan,
};
pub static POSTGRES: Trial = Trial {
    name: "postgres-input",
    parts: &["postgres"],
    run: |round| database(round, "postgres", ["PGHOST", "PGUSER", "PGPASSWORD"]),
};
pub static MYSQL: Trial = Trial {
    name: "mysql-input",
    parts: &["mysql"],
    run: |round| database(round, "mysql", ["MYSQL_HOST", "MYSQL_USER", "MYSQL_PWD"]),
};

const LAKE_TURNS: usize = 6;

fn python(packages: &str, function: &str, load: &Load, argument: impl AsRef<OsStr>) -> String {
    let mut python = stack::command("python");
    python
        .arg(packages)
        .arg(stack::checkout("e2e/src/bin/bench/sources.py"));
    output(python.arg(function).arg(load.folder()).arg(argument))
}

fn to_parquet(mut source: Value, folder: &str) -> Value {
    source["name"] = "events".into();
    let tables = json!([{"name": folder, "select": "SELECT * FROM events"}]);
    json!({"sources": [source], "targets": [{"name": "files", "files": {"uri": "out"}, "tables": tables}]})
}

fn lake(round: &Round) -> Readings {
    let load = Load::new("");
    python("lake", "tables", &load, round.workload.events_as("parquet"));
    let time = |format| {
        load.edit(to_parquet(json!({"uri": format}), format));
        let (report, seconds) = timed(|| load.run());
        assert_eq!(
            report.table(format)["written"],
            round.workload.events().rows()
        );
        // Or else the next run would need new memory for its page cache.
        std::fs::remove_dir_all(load.folder().join("out")).unwrap();
        seconds
    };
    // The machine's noise only adds time, and more than the formats differ by. So each gets its best of several turns.
    let mut best = ["parquet", "delta", "iceberg"].map(|format| (format, f64::MAX));
    for _ in 0..LAKE_TURNS {
        for (format, seconds) in &mut best {
            *seconds = seconds.min(time(format));
        }
        best.rotate_left(1);
    }
    best.into()
}

/// The worse of the two formats. `check` does all that plan does with a source.
fn lake_plan(_: &Round) -> Readings {
    let (load, mut longest, mut peak) = (Load::new(""), 0.0_f64, 0.0_f64);
    python("lake", "large_tables", &load, "100000");
    for format in ["delta", "iceberg"] {
        load.edit(to_parquet(json!({"uri": format}), format));
        let (status, seconds) = timed(|| {
            let mut check = load
                .command(&["check"])
                .stdout(Stdio::null())
                .spawn()
                .unwrap();
            while check.try_wait().unwrap().is_none() {
                peak = peak.max(peak_mebibytes(check.id()).unwrap_or(0.0));
                thread::sleep(Duration::from_millis(10));
            }
            check.wait().unwrap()
        });
        assert!(status.success());
        longest = longest.max(seconds);
    }
    vec![("seconds", longest), ("peak MiB", peak)]
}

fn database(round: &Round, part: &str, [host, user, password]: [&str; 3]) -> Readings {
    let events = round.workload.events();
    if round.checks_data {
        fill(part, round);
    }
    let server = json!({"host": variable(host), "database": "bench", "credentialsSecret": "db"});
    let load = Load::new(to_parquet(
        json!({part: server, "table": "events"}),
        "bulkload",
    ))
    .with("secrets/db/username", variable(user))
    .with("secrets/db/password", variable(password));
    let (report, seconds) = timed(|| load.run());
    assert_eq!(report.table("bulkload")["written"], events.rows());
    let readings = vec![
        ("seconds", seconds),
        (
            "pyspark",
            timed(|| python("engines", "pyspark", &load, part)).1,
        ),
        (
            "duckdb",
            timed(|| python("scanners", "duckdb", &load, part)).1,
        ),
    ];
    if round.checks_data {
        python("scanners", "compare", &load, part);
    }
    readings
}

/// The key is a whole number, by which Spark can divide the table.
fn fill(part: &str, round: &Round) {
    let run = |database: Option<&str>, sql: &str| {
        let option = if part == "postgres" {
            "--command"
        } else {
            "--execute"
        };
        output(
            stack::command("client")
                .args([part, option, sql])
                .args(database),
        )
    };
    run(None, "DROP DATABASE IF EXISTS bench");
    run(None, "CREATE DATABASE bench");
    let (key, time) = match part {
        "postgres" => ("bigserial", "timestamptz"),
        _ => ("bigint AUTO_INCREMENT", "datetime(3)"),
    };
    let columns = "user_id text, campaign_id text, ad_id text, type text, cost bigint, url text";
    run(
        Some("bench"),
        &format!("CREATE TABLE events (id {key} PRIMARY KEY, event_id text, ts {time}, {columns})"),
    );
    for file in bulkload_e2e::files_below(&round.workload.events().folder) {
        let (is_csv, file) = (
            file.extension().is_some_and(|it| it == "csv"),
            file.display(),
        );
        let sql = match part {
            _ if !is_csv => continue,
            "postgres" => format!(r"\copy events ({COLUMNS}) FROM '{file}' CSV HEADER"),
            _ => format!(
                "LOAD DATA INFILE '{file}' INTO TABLE events FIELDS TERMINATED BY ',' IGNORE 1 LINES ({}) \
                 SET ts = replace(@ts, 'Z', '')",
                COLUMNS.replace(",ts,", ",@ts,")
            ),
        };
        run(Some("bench"), &sql);
    }
    run(
        Some("bench"),
        if part == "postgres" {
            "VACUUM ANALYZE events"
        } else {
            "ANALYZE TABLE events"
        },
    );
}
