//! What plan must refuse, naming the field and the cause, before any table is touched.

use std::net::TcpListener;

use bulkload_e2e::{
    assert_says,
    hbase::{self, Table},
    s3::Bucket,
    unique,
};
use serde_json::json;

use super::{KEY_AND_VALUE, load, numbered_rows, spec, spec_for};

#[test]
fn a_fault_in_the_second_table_stops_the_run_before_the_first_is_touched() {
    let [good, other] = [(); 2].map(|()| Table::new(&["f", "g"]));
    let assert_refused = |name: &str, select: &str, cause: &str| {
        let tables =
            json!([{"name": good.name, "select": KEY_AND_VALUE}, {"name": name, "select": select}]);
        let error = load(&spec(tables), numbered_rows(3)).error(&["run"]);
        assert!(
            error.starts_with("error: targets[0].tables[1]") && error.contains(cause),
            "{cause} is not in: {error}"
        );
    };

    let misspelt = format!("{}x", other.name);
    assert_refused(
        &misspelt,
        KEY_AND_VALUE,
        &format!(
            "`{misspelt}` does not exist; did you mean `{}`?",
            other.name
        ),
    );
    assert_refused("absent:t", KEY_AND_VALUE, "nor does the namespace `absent`");
    for (columns, cause) in [
        (
            r#"k AS rowkey, v AS "x:v""#,
            "column `x:v`: the table has no family `x`; it has `f`, `g`",
        ),
        (
            "k AS rowkey, v",
            r#"column `v`: name it "family:qualifier""#,
        ),
        (r#"k, v AS "f:v""#, "no column is named `rowkey`"),
        ("k AS rowkey", "there is nothing to write"),
        (
            r#"v::int AS rowkey, v AS "f:v""#,
            "column `rowkey`: its type is int, and it must be text or binary",
        ),
        (
            r#"k AS rowkey, [v] AS "f:v""#,
            "column `f:v`: HBase has no usual bytes for array<",
        ),
        (
            r#"k AS rowkey, make_map(k, v) AS "f:v""#,
            r#"so name it "f:""#,
        ),
        (
            r#"k AS rowkey, v AS "f:v", v::bigint AS _timestamp"#,
            "to_timestamp_millis",
        ),
        (
            r#"k AS rowkey, v AS "f:v", v AS _ttl"#,
            "column `_ttl`: its type is text",
        ),
        (
            "k AS rowkey, v AS _delete",
            "column `_delete`: its type is text",
        ),
    ] {
        assert_refused(&other.name, &format!("SELECT {columns} FROM input"), cause);
    }
    other.disable();
    assert_refused(&other.name, KEY_AND_VALUE, "is disabled");
    assert_eq!(good.store_files(), 0);
}

#[test]
fn a_setting_of_the_other_store_is_refused() {
    let table = json!({"name": "ks.t", "select": KEY_AND_VALUE});
    let with_ddl =
        json!({"name": "t", "select": KEY_AND_VALUE, "ddl": "CREATE TABLE t (k int PRIMARY KEY)"});
    for (store, table, limits, cause) in [
        ("hbase", &with_ddl, json!({}), "`ddl` is for Cassandra"),
        (
            "hbase",
            &table,
            json!({"ignoreNodes": ["127.0.0.1"]}),
            "load.ignoreNodes: it is for Cassandra",
        ),
        (
            "cassandra",
            &table,
            json!({"blockingStoreFiles": 20}),
            "load.blockingStoreFiles: it is for HBase",
        ),
    ] {
        let mut spec = spec(json!([]));
        spec["targets"][0] = json!({"name": "store", store: {}, "tables": [table], "load": limits});
        assert_says(
            &load(&spec, numbered_rows(3)).error(&["run", "--no-load"]),
            &["targets[0]", cause],
        );
    }
}

#[test]
fn a_cluster_that_does_not_answer_names_the_field_and_the_address() {
    let closed = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string();
    let cases = [
        (
            json!({"masters": [closed]}),
            ["hbase.masters", &closed, "Connection refused"],
        ),
        (
            json!({"masters": [hbase::zookeeper()]}),
            ["hbase.masters", &hbase::zookeeper(), "no master answers"],
        ),
        (
            json!({"zookeeper": [closed]}),
            ["hbase.zookeeper", &closed, "can't be reached"],
        ),
        (
            json!({"zookeeper": [hbase::zookeeper() + "/other"]}),
            ["hbase.zookeeper", "/other/master", "znode.parent"],
        ),
    ];
    let mut spec = spec(json!([{"name": unique("t"), "select": KEY_AND_VALUE}]));
    for (cluster, phrases) in cases {
        spec["targets"][0]["hbase"] = cluster;
        load(&spec, numbered_rows(1)).assert_fails(&phrases);
    }

    // One live master is enough to learn that the table is missing.
    spec["targets"][0]["hbase"] = json!({"masters": [closed, hbase::master()]});
    load(&spec, numbered_rows(1)).assert_fails(&["does not exist"]);
}

#[test]
fn staging_that_the_servers_cannot_read_fails_in_plan_and_names_core_site() {
    // The stack's RegionServers have a wrong key for this bucket.
    let (bucket, table) = (Bucket::named("unreadable"), Table::new(&["f"]));
    let mut spec = spec_for(&table, KEY_AND_VALUE);
    spec["staging"]["uri"] = bucket.uri(&unique("staging")).into();
    let error = load(&spec, numbered_rows(1)).error(&["run"]);
    assert!(
        error.starts_with("error: targets[0].tables[0]"),
        "a stage has ended: {error}"
    );
    for phrase in [
        "the RegionServers can't read staging",
        "core-site.xml",
        "403",
    ] {
        assert!(error.contains(phrase), "{phrase} is not in: {error}");
    }
    assert_eq!(table.store_files(), 0);
}

#[test]
fn a_value_that_hbase_cannot_hold_is_a_bad_record() {
    let table = Table::new(&["f"]);
    let select = r#"SELECT k AS rowkey, k AS "f:v", at::timestamp AS _timestamp, ttl::bigint AS _ttl FROM input"#;
    let mut spec = spec_for(&table, select);
    let cases = [
        (",,5".to_owned(), "the row key is NULL"),
        (r#""",,"#.to_owned(), "the row key is empty"),
        (
            format!("{},,", "k".repeat(32_768)),
            "a row key of 32768 bytes is over the limit of 32767",
        ),
        (
            "k,1969-12-31T00:00:00,".to_owned(),
            "outside the years 1970 to 9999",
        ),
        (
            "k,2026-01-01T00:00:00.0001,".to_owned(),
            "HBase counts milliseconds",
        ),
        ("k,,0".to_owned(), "a TTL is from 1 to"),
    ];
    for (line, cause) in &cases {
        load(&spec, format!("k,at,ttl\ngood,,\n{line}\n"))
            .assert_fails(&["0.csv", "line 3", cause]);
    }
    assert_eq!(table.store_files(), 0);

    spec["badRecords"] = json!({"max": cases.len()});
    let lines: Vec<_> = cases.iter().map(|(line, _)| line.as_str()).collect();
    let report = load(&spec, format!("k,at,ttl\ngood,,\n{}\n", lines.join("\n"))).run();
    assert_eq!(report["sources"][0]["rejected"], cases.len());
    assert_eq!(table.dump(), ["good f:v=good"]);
}

#[test]
fn a_number_in_json_needs_a_type_and_then_has_the_same_bytes_on_every_day() {
    let table = Table::new(&["f"]);
    let mut spec = spec_for(&table, KEY_AND_VALUE);
    spec["sources"][0]["format"] = "json".into();
    let days = [r#"{"k": "a", "v": 10}"#, r#"{"k": "b", "v": 10.5}"#];
    for day in days {
        load(&spec, day).assert_fails(&["column `f:v`", "suggest for `v`", "`columns`"]);
    }
    assert!(table.scan().is_empty());
    spec["sources"][0]["columns"] = json!({"v": "double"});
    for day in days {
        load(&spec, day).run();
    }
    let values: Vec<_> = table.scan().into_iter().map(|cell| cell.value).collect();
    assert_eq!(values, [10.0, 10.5].map(f64::to_be_bytes));
}
