//! `mode: sync`, `diff` and `expect`. `history::versions` has the random histories.

use bulkload_e2e::{
    cassandra::{Cassandra, text},
    hbase::{Family, Mutation},
    stack::checkout,
};

use super::{
    replace::{Subject, cells, loading},
    *,
};

/// Added, changed, deleted and unchanged.
fn fates(report: &Value) -> [u64; 4] {
    ["added", "changed", "deleted", "unchanged"]
        .map(|field| report["tables"][0][field].as_u64().unwrap())
}

/// The exit code and the first table of `diff`.
#[track_caller]
fn diff(load: &Load, options: &[&str]) -> (i32, Value) {
    let ended = load
        .command(&[&["diff", "--json"], options].concat())
        .output()
        .unwrap();
    let printed = serde_json::from_slice::<Value>(&ended.stdout);
    let printed = printed.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&ended.stderr)));
    (ended.status.code().unwrap(), printed["tables"][0].clone())
}

fn counts((code, table): (i32, Value)) -> (i32, [u64; 4]) {
    (
        code,
        ["missing", "extra", "different", "same"].map(|field| table[field].as_u64().unwrap()),
    )
}

fn set_rows(load: &Load, rows: impl Iterator<Item = u32>, value: impl Fn(u32) -> &'static str) {
    load.write(
        "t.csv",
        rows.fold("n,v\n".to_owned(), |csv, row| {
            csv + &format!("{row},{}\n", value(row))
        }),
    );
}

fn check_sync(subject: &dyn Subject, truncate: impl Fn()) {
    // The first run finds another program's rows, with a column that the SELECT lacks.
    subject.put(0..20, "old");
    let table =
        json!({"mode": "sync", "expect": ["rows >= 0.9 * previous_rows"], "maxDeletedPercent": 50});
    let load = loading(subject, table, 2..1000, "old");
    let first = load.run();
    assert_eq!(
        (fates(&first), subject.cells()),
        ([980, 18, 2, 0], cells(2..1000, &["v"], "old"))
    );

    // A whole partition goes, and a single row.
    let rows = || (2..1001).filter(|row| row / 10 != 50 && *row != 777);
    set_rows(&load, rows(), |row| if row == 5 { "new" } else { "old" });
    let before = subject.cells();
    assert_eq!(
        (fates(&load.run_with(&["--dry-run"])), subject.cells()),
        ([1, 1, 11, 986], before.clone())
    );
    let second = load.run();
    let after = &cells(rows().filter(|row| *row != 5), &["v"], "old") | &cells(5..6, &["v"], "new");
    assert_eq!(
        (fates(&second), subject.cells()),
        ([1, 1, 11, 986], after.clone())
    );
    let table = &second["tables"][0];
    let sent: u64 = table["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node["rows"].as_u64().unwrap())
        .sum();
    assert!(
        sent <= 13 && table["verified"]["unsentRows"].as_u64() > Some(100),
        "{table}"
    );
    assert_eq!(
        (&second["notes"], counts(diff(&load, &[]))),
        (&json!([]), (0, [0, 0, 0, 988]))
    );

    set_rows(&load, 2..800, |_| "old");
    load.assert_fails(&[
        "`rows >= 0.9 * previous_rows` does not hold, with rows = 798, previous_rows = 988",
    ]);
    assert_eq!(subject.cells(), after);
    assert_eq!(
        load.run_with(&["--ignore-expect"])["tables"][0]["written"],
        798
    );

    fs::remove_file(load.folder().join("t.csv")).unwrap();
    output(&mut load.command(&["rollback"]));
    assert_eq!(subject.cells(), after);

    truncate();
    set_rows(&load, 0..1000, |_| "old");
    assert_eq!(
        (fates(&load.run()), subject.cells()),
        ([1000, 0, 0, 0], cells(0..1000, &["v"], "old"))
    );
}

#[test]
fn syncing_an_hbase_table_sends_only_what_has_changed() {
    let table = Table::create(&[Family::new("f"), Family::new("g")], &[b"2", b"5"]);
    check_sync(&table, || table.truncate());
}

#[test]
fn a_first_sync_of_hbase_lifts_a_ttl_that_an_application_has_set() {
    let table = Table::new(&["f"]);
    table.write(&[Mutation::put("0").set("f:v", "old").ttl(3_600_000)]);
    let expiring = table.scan()[0].timestamp;
    let report = loading(&table, json!({"mode": "sync"}), 0..1, "old").run();
    assert_eq!(fates(&report), [0, 0, 0, 1]);
    assert!(table.scan()[0].timestamp > expiring);
}

/// Gives how many there are then.
fn await_files_below(table: &Table, count: usize) -> usize {
    let pause = |_: &usize| std::thread::sleep(std::time::Duration::from_millis(100));
    let mut counts = (0..1200).map(|_| table.store_files()).inspect(pause);
    counts.find(|files| *files < count).expect("it compacts")
}

#[test]
fn hbase_compacts_the_differences_and_leaves_a_first_syncs_file_alone() {
    let table = Table::new(&["f"]);
    let load = loading(&table, json!({"mode": "sync"}), 0..100, "old");
    for day in 0..4 {
        set_rows(&load, day..100, |_| "old");
        load.run();
    }
    table.allow_compaction();
    assert_eq!(
        (await_files_below(&table, 4), table.cells()),
        (2, cells(3..100, &["v"], "old"))
    );
    table.compact();
    assert_eq!(
        (await_files_below(&table, 2), table.cells()),
        (1, cells(3..100, &["v"], "old"))
    );
}

#[test]
fn hbase_may_compact_every_file_of_a_region_that_got_several() {
    let table = Table::new(&["f"]);
    let load = project(json!({
        "workers": {"taskSize": "100Ki"},
        "sources": [{"name": "t", "uri": "t.csv"}],
        "targets": [table.target(json!({"mode": "sync"}))],
    }));
    for rows in [10_000..20_000, 10_000..30_000] {
        set_rows(&load, rows, |_| "old");
        load.run();
    }
    assert!(table.store_files() > 3);
    table.allow_compaction();
    await_files_below(&table, 3);
}

#[test]
fn syncing_a_cassandra_table_sends_only_what_has_changed() {
    let keyspace = Cassandra::v4().keyspace();
    keyspace.query("CREATE TABLE $ks.t (k int, n int, v text, stale text, PRIMARY KEY (k, n))");
    check_sync(&keyspace, || drop(keyspace.query("TRUNCATE $ks.t")));
}

#[test]
fn an_unchanged_row_neither_keeps_an_old_ttl_nor_misses_a_new_one() {
    let (table, keyspace) = (Table::new(&["f"]), Cassandra::v5().keyspace());
    keyspace.query("CREATE TABLE $ks.t (k text PRIMARY KEY, v text)");
    let load = project(json!({})).with("t.csv", "k,v\na,1\n");
    // With `verify: full` the live table is read.
    for (ttl, verify, is_sent) in [
        (Some(5000), "sample", true),
        (Some(5000), "sample", true),
        (None, "sample", true),
        (None, "sample", false),
        (Some(5000), "sample", true),
        (None, "full", true),
        (None, "full", false),
    ] {
        let column = ttl
            .map(|ttl| format!(", {ttl} AS _ttl"))
            .unwrap_or_default();
        let tables = |name: &str, columns: &str| json!([{"name": name, "mode": "sync", "select": format!("SELECT {columns}{column} FROM t")}]);
        load.edit(json!({"verify": verify, "sources": [{"name": "t", "uri": "t.csv"}], "targets": [
            {"name": "hbase", "hbase": {"masters": [master()]}, "tables": tables(&table.name, r#"k AS rowkey, v AS "f:v""#)},
            {"name": "cassandra", "cassandra": cluster_of(&keyspace), "tables": tables(&format!("{}.t", keyspace.name), "k, v")},
        ]}));
        let report = load.run();
        let time = report["tables"][0]["writeTime"]
            .as_str()
            .unwrap()
            .parse::<chrono::DateTime<chrono::Utc>>()
            .unwrap();
        let row = keyspace
            .query("SELECT ttl(v) AS ttl, writetime(v) AS time FROM $ks.t")
            .remove(0);
        let are_new = [
            table.scan()[0].timestamp == time.timestamp_millis(),
            text(&row, "time") == time.timestamp_micros().to_string(),
        ];
        assert_eq!(
            (are_new, row["ttl"].is_some()),
            ([is_sent; 2], ttl.is_some()),
            "{ttl:?} with {verify}"
        );
        // Without a marker, the cell before it would show once it has expired.
        let marker = table
            .raw()
            .into_iter()
            .filter(|cell| cell.kind != "Put")
            .map(|cell| cell.timestamp)
            .max();
        assert!(
            ttl.is_none()
                || report["tables"][0]["added"] == 1
                || marker == Some(time.timestamp_millis() - 1)
        );
    }
}

#[test]
fn a_first_sync_takes_the_ttl_off_a_collection_and_off_a_row_without_cells() {
    for cluster in [Cassandra::v4(), Cassandra::v5()] {
        let keyspace = cluster.keyspace();
        keyspace.query("CREATE TABLE $ks.t (k int PRIMARY KEY, s set<int>)");
        keyspace.query("INSERT INTO $ks.t (k, s) VALUES (1, {1}) USING TTL 5000 AND TIMESTAMP 1");
        keyspace.query("INSERT INTO $ks.t (k) VALUES (2) USING TTL 5000 AND TIMESTAMP 1");
        let table = json!({"name": format!("{}.t", keyspace.name), "mode": "sync"});
        let target =
            json!({"name": "store", "cassandra": cluster_of(&keyspace), "tables": [table]});
        let load =
            project(json!({"sources": [{"name": "t", "uri": "t.csv"}], "targets": [target]}));
        let load = load.with("t.csv", "k,s\n1,[1]\n2,\n");
        for sent in [json!(2), Value::Null] {
            let report = load.run();
            assert_eq!(
                (fates(&report), &report["tables"][0]["nodes"][0]["rows"]),
                ([0, 0, 0, 2], &sent)
            );
        }
    }
}

#[test]
fn a_table_of_files_has_expectations_too() {
    let table = json!({"name": "t", "expect": ["rows >= previous_rows"]});
    let target = json!({"name": "out", "files": {"uri": "out"}, "tables": [table]});
    let load = project(json!({"sources": [{"name": "t", "uri": "t.csv"}], "targets": [target]}));
    set_rows(&load, 0..3, |_| "1");
    load.run();
    set_rows(&load, 0..2, |_| "1");
    for arguments in [&["run", "--dry-run"][..], &["run"]] {
        assert_says(
            &load.error(arguments),
            &["with rows = 2, previous_rows = 3"],
        );
    }
}

#[test]
fn a_diff_validates_a_migration_and_a_repair_mends_it() {
    let (from, to) = (Cassandra::v5().keyspace(), Cassandra::v4().keyspace());
    for keyspace in [&from, &to] {
        keyspace.query("CREATE TYPE $ks.place (city text, zip int)");
        keyspace.query(
            "CREATE TABLE $ks.t (k int, at timestamp, owner text STATIC, v decimal, tags set<text>, scores map<text, float>,
             home place, seen frozen<list<inet>>, PRIMARY KEY (k, at))",
        );
    }
    for k in 0..20 {
        from.query(&format!(
            "INSERT INTO $ks.t (k, at, owner, v, tags, scores, home, seen) VALUES
             ({k}, '2026-01-01', 'o{k}', 1.50, {{'b', 'a'}}, {{'x': 0.1}}, {{city: 'Oslo'}}, ['10.0.0.1']) USING TIMESTAMP 1000"
        ));
    }
    let target = json!({"name": "new", "cassandra": cluster_of(&to), "tables": [{"name": format!("{}.t", to.name)}]});
    let load = project(json!({"sources": [cassandra_source(&from, "t")], "targets": [target]}));
    assert_eq!(counts(diff(&load, &[])), (3, [20, 0, 0, 0]));
    load.run();
    assert_eq!(counts(diff(&load, &[])), (0, [0, 0, 0, 20]));

    to.query("UPDATE $ks.t SET v = 2 WHERE k = 1 AND at = '2026-01-01'");
    to.query("UPDATE $ks.t SET owner = null WHERE k = 2");
    to.query("DELETE FROM $ks.t WHERE k = 3 AND at = '2026-01-01'");
    to.query("INSERT INTO $ks.t (k, at) VALUES (4, '2026-01-02')");
    let (code, table) = diff(&load, &[]);
    let changed = json!({"key": "(k = 1, at = '2026-01-01T00:00:00Z')", "expected": {"v": "1.50"}, "found": {"v": "2"}});
    assert!(
        table["differences"].as_array().unwrap().contains(&changed),
        "{table}"
    );
    assert_eq!(counts((code, table)), (3, [1, 1, 2, 17]));
    assert_eq!(counts(diff(&load, &["--repair"])), (0, [1, 1, 2, 17]));
    assert_eq!(to.dump("t"), from.dump("t"));
}

#[test]
fn the_other_columns_of_an_upsert_table_are_neither_compared_nor_deleted() {
    let (table, keyspace) = (Table::new(&["f", "g"]), Cassandra::v5().keyspace());
    keyspace.query("CREATE TABLE $ks.t (k int, n int, v text, stale text, PRIMARY KEY (k, n))");
    for subject in [&table as &dyn Subject, &keyspace] {
        subject.put(0..5, "old");
        let load = loading(subject, json!({}), 0..6, "old");
        assert_eq!(counts(diff(&load, &["--repair"])), (0, [1, 0, 0, 5]));
        let before = subject.cells();
        assert_eq!(
            before,
            &cells(0..6, &["v"], "old") | &cells(0..5, &["stale"], "old")
        );
        set_rows(&load, 0..6, |_| "new");
        assert_says(
            &load.error(&["diff", "--repair"]),
            &[
                "a repair would delete the row",
                "columns that the SELECT does not have",
            ],
        );
        assert_eq!(subject.cells(), before);
    }
}

#[test]
fn a_row_too_wide_to_hold_is_compared_and_sent_whole() {
    let table = Table::new(&["f"]);
    let select = r#"SELECT k AS rowkey, map([q], [repeat(v, 1000)]) AS "f:" FROM t"#;
    let target = json!({"name": "hbase", "hbase": {"masters": [master()]}, "tables": [{"name": table.name, "mode": "sync", "select": select}]});
    let load = project(json!({"sources": [{"name": "t", "uri": "t.csv"}], "targets": [target]}));
    table.write(&[Mutation::put("b").set("f:stale", "1").at(1)]);
    for (cells, fate) in [(3000, [2, 1, 0, 0]), (2999, [0, 1, 0, 2])] {
        let lines = |key: &str, count| {
            String::from_iter((0..count).map(|number| format!("{key},q{number},x\n")))
        };
        load.write(
            "t.csv",
            [
                "k,q,v\n".into(),
                lines("a", 2000),
                lines("b", cells),
                lines("c", 1),
            ]
            .concat(),
        );
        assert_eq!(
            (fates(&load.run()), table.scan().len()),
            (fate, 2001 + cells)
        );
    }
}

#[test]
fn the_example_of_a_daily_refresh_runs_as_its_comment_says() {
    let (keyspace, load) = (Cassandra::v5().keyspace(), project(json!({})));
    keyspace.query("CREATE TABLE $ks.products (sku text PRIMARY KEY, name text, cents int)");
    let read =
        |name: &str| fs::read_to_string(checkout("examples/daily-refresh").join(name)).unwrap();
    let spec = read("bulkload.yaml").replace(
        r#"{contactPoints: ["cassandra:9042"]}"#,
        &cluster_of(&keyspace).to_string(),
    );
    load.write(
        "spec.yaml",
        spec.replace("shop.", &format!("{}.", keyspace.name)),
    );
    let mut tables = Vec::new();
    for (day, fate) in [("2026-03-01", [5, 0, 0, 0]), ("2026-03-02", [1, 1, 1, 3])] {
        load.write(
            &format!("products-{day}.csv"),
            read(&format!("products-{day}.csv")),
        );
        assert_eq!(
            fates(&load.run_with(&["--slot", &format!("{day}T02:00:00Z")])),
            fate
        );
        tables.push(keyspace.dump("products"));
    }
    assert_says(
        &output(&mut load.command(&["rollback"])),
        &["1 rows added, 1 changed, 1 deleted, 3 unchanged"],
    );
    assert_eq!(keyspace.dump("products"), tables[0]);
}
