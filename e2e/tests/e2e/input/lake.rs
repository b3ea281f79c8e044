//! Delta Lake and Iceberg tables, which must give the rows that their own libraries read. See `lake.py`.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use bulkload_e2e::{
    assert_says,
    cli::Load,
    json_lines, output,
    s3::Bucket,
    secrets,
    stack::{self, checkout},
};
use rustls::{ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::hdfs;

/// A folder with the tables that a function of `lake.py` makes, each of whose cases has been checked.
fn judged(packages: &str, function: &str) -> Load {
    let (load, mut python) = (Load::new(""), stack::command("python"));
    python
        .arg(packages)
        .arg(checkout("e2e/tests/e2e/input/lake.py"));
    output(
        python
            .arg(function)
            .arg(load.folder())
            .current_dir(load.folder()),
    );
    let cases = fs::read(load.folder().join("cases.json")).unwrap();
    let cases: Vec<Value> = serde_json::from_slice(&cases).unwrap();
    assert!(!cases.is_empty());
    for case in &cases {
        // The second uses no column that a delete compares, and passes row groups over.
        for sql in [
            "SELECT * FROM t ORDER BY id",
            "SELECT id FROM t WHERE id < 25 OR id > 20000 ORDER BY id",
        ] {
            let expected = query(&load, json!({"uri": case["expected"]}), sql);
            let found = query(&load, case["source"].clone(), sql);
            assert!(!expected.is_empty(), "{case}");
            assert_eq!(found.len(), expected.len(), "{case}");
            for (found, expected) in found.iter().zip(&expected) {
                assert_eq!(found, expected, "{case}");
            }
        }
    }
    load
}

fn edit(load: &Load, mut source: Value, select: &str) {
    source["name"] = "t".into();
    let tables = json!([{"name": "t", "select": select}]);
    let target = json!({"name": "out", "files": {"uri": "out"}, "tables": tables});
    load.edit(json!({"timeZone": "Asia/Tokyo", "sources": [source], "targets": [target]}));
}

fn query(load: &Load, source: Value, sql: &str) -> Vec<Value> {
    edit(load, source, sql);
    json_lines(&output(load.command(&["query", "--json"]).arg(sql)))
}

#[track_caller]
fn assert_refused(load: &Load, source: Value, phrases: &[&str]) {
    edit(load, source, "SELECT * FROM t");
    assert_says(&load.error(&["preview"]), phrases);
}

/// Removes the data files of the table `t` that have `part` in their path. Each condition must still give its rows.
fn assert_pruned(load: &Load, part: &str, cases: &[(&str, u64)]) {
    let files = bulkload_e2e::files_below(&load.folder().join("t"));
    let files = files
        .iter()
        .filter(|it| it.to_string_lossy().contains(part));
    assert!(files.map(|file| fs::remove_file(file).unwrap()).count() > 0);
    for (condition, rows) in cases {
        edit(
            load,
            json!({"uri": "t"}),
            &format!("SELECT id FROM t WHERE {condition}"),
        );
        assert_eq!(load.run().table("t")["written"], *rows, "{condition}");
    }
    edit(load, json!({"uri": "t"}), "SELECT * FROM t");
    load.assert_fails(&[part, "missing"]);
}

#[test]
fn a_delta_table_gives_what_deltalake_reads_at_every_version() {
    let load = judged("lake", "delta").with_secrets(&["loader"]);
    let bucket = Bucket::create();
    bucket.upload(&load.folder().join("t"), "lake/t/");
    let in_hdfs = json!(format!("hdfs://service{}", hdfs::upload(&load, "t")));
    let all = "SELECT * FROM t ORDER BY id";
    let expected = query(&load, json!({"uri": "t"}), all);
    for source in [json!({"uri": bucket.uri("lake/t")}), hdfs::source(in_hdfs)] {
        assert_eq!(query(&load, source.clone(), all), expected);
        edit(&load, source, "SELECT * FROM t");
        assert_eq!(load.run().source("t")["read"], 40);
    }

    assert_refused(
        &load,
        json!({"uri": "t", "version": 99}),
        &["version: ", "no version 99"],
    );
    assert_refused(
        &load,
        json!({"uri": "t", "asOf": "{{ slot - 1d }}"}),
        &["asOf: ", "no version as old"],
    );
    assert_refused(
        &load,
        json!({"uri": "cleaned", "version": 0}),
        &["00000.json", "missing"],
    );
    assert_refused(
        &load,
        json!({"uri": "expected", "version": 0}),
        &["`version` and `asOf`"],
    );
    let protocol = json!({"protocol": {"minReaderVersion": 3, "readerFeatures": ["timestampNtz", "rowShuffling"]}});
    load.write(
        &format!("cleaned/_delta_log/{:020}.json", 3),
        protocol.to_string(),
    );
    assert_refused(
        &load,
        json!({"uri": "cleaned"}),
        &["the feature `rowShuffling`"],
    );

    let cases = [
        ("day > DATE '2026-03-01' AND part IS NULL", 11),
        ("id >= 48", 2),
        // The log's greatest time is cut to the millisecond.
        ("ts > TIMESTAMP '2026-03-05 09:00:00.049048'", 1),
        ("id > 99", 0),
    ];
    assert_pruned(&load, "day=2026-03-01", &cases);
}

#[test]
fn a_delta_partition_in_local_time_needs_its_writers_zone() {
    let load = judged("lake", "delta_in_local_time");
    let phrases = ["the partition `ts` as local time", "`partitionTimeZone`"];
    assert_refused(&load, json!({"uri": "t"}), &phrases);
    let zoned = |uri, zone| json!({"uri": uri, "partitionTimeZone": zone});
    assert_refused(
        &load,
        zoned("t", "Berlin"),
        &["partitionTimeZone: ", "IANA"],
    );
    assert_refused(
        &load,
        zoned("expected", "UTC"),
        &["partitionTimeZone: ", "Parquet"],
    );

    // The last version adds a time that the clocks repeated.
    let source = zoned("t", "Europe/Berlin");
    assert_refused(&load, source.clone(), &["the log's `ts`", "02:30"]);
    let first = "SELECT id FROM t WHERE ts = TIMESTAMP '2026-03-01 09:00:00'";
    assert_eq!(query(&load, source, first), [json!({"id": 0})]);
}

#[test]
fn an_iceberg_table_gives_what_pyiceberg_reads_at_every_snapshot() {
    let load = judged("lake", "iceberg");
    assert_refused(
        &load,
        json!({"uri": "t", "version": 1}),
        &["no snapshot with the id 1"],
    );
    assert_refused(
        &load,
        json!({"uri": "t", "asOf": "2020-01-01"}),
        &["no snapshot as old"],
    );
    load.write("old/metadata/00000-another.metadata.json", "{}");
    assert_refused(
        &load,
        json!({"uri": "old"}),
        &["two files claim", "catalog"],
    );
    let cases = [
        ("ts > TIMESTAMP '2026-03-05 09:00:00.048048'", 1),
        ("id < 10 AND part = 'plain'", 3),
    ];
    assert_pruned(&load, "ts_day=2026-03-02", &cases);
}

#[test]
#[ignore = "needs Spark: make test-all"]
fn deletion_vectors_column_mapping_and_checkpoints_give_what_spark_reads() {
    judged("lake-spark", "spark_delta");
}

#[test]
#[ignore = "needs Spark: make test-all"]
fn position_and_equality_deletes_give_what_spark_reads() {
    judged("lake-spark", "spark_iceberg");
}

#[test]
#[ignore = "needs the part `iceberg`: make test-all"]
fn a_table_is_found_through_a_rest_catalog() {
    let load = judged("lake", "in_catalog");
    let catalog = json!({"catalog": stack::variable("ICEBERG_CATALOG")});
    assert_refused(
        &load,
        json!({"iceberg": catalog, "table": "ads.absent"}),
        &["table: ", "404", "ads.absent"],
    );

    let load = load.with_secrets(&["ca", "other-ca"]);
    let table = fs::read_to_string(load.folder().join("name")).unwrap();
    let url = guarded_catalog("a-token");
    let source = |authority| {
        let catalog = json!({"catalog": url, "credentialsSecret": "own", "caSecret": authority});
        json!({"iceberg": catalog, "table": table})
    };
    load.write("secrets/own/token", "a-token");
    edit(&load, source("ca"), "SELECT * FROM t");
    assert_eq!(load.run().table("t")["written"], 9);
    assert_refused(
        &load,
        source("other-ca"),
        &["TLS failed", "iceberg.caSecret"],
    );
    load.write("secrets/own/token", "not-the-token");
    edit(&load, source("ca"), "SELECT * FROM t");
    let message = load.error(&["preview"]);
    assert_says(&message, &["iceberg.catalog: ", "401"]);
    assert!(!message.contains("not-the-token"), "{message}");
}

/// The stack's catalog has no TLS and takes any token. This gives the URL of a front that has and checks both.
fn guarded_catalog(token: &'static str) -> String {
    let catalog = stack::variable("ICEBERG_CATALOG").replace("http://", "");
    let listener = TcpListener::bind((catalog.split(':').next().unwrap(), 0)).unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let config = secrets::tls_server("server");
    let answer = move |client: TcpStream| -> io::Result<()> {
        let session = ServerConnection::new(Arc::clone(&config)).unwrap();
        let mut client = BufReader::new(StreamOwned::new(session, client));
        let mut head = String::new();
        while client.read_line(&mut head)? > "\r\n".len() {}
        let client = client.get_mut();
        if !head.contains(&format!("authorization: Bearer {token}\r\n")) {
            return write!(
                client,
                "HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n"
            );
        }
        let mut server = TcpStream::connect(&catalog)?;
        write!(server, "{}\r\nConnection: close\r\n\r\n", head.trim_end())?;
        io::copy(&mut server, client)?;
        client.conn.send_close_notify();
        client.flush()
    };
    thread::spawn(move || listener.incoming().for_each(|it| _ = answer(it.unwrap())));
    url
}
