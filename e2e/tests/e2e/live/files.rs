//! Queries of files, and files as a target.

use super::*;

const SALES: &str =
    "id,shop,cents\n1,a,5\n2,b,9223372036854775807\n3,a,7\n4,\"\",\n5,\"x,\"\"y\"\"\",-1\n";

const HEADER: &str = "\"id\",\"shop\",\"cents\"\n";

fn sales(targets: Value) -> Load {
    let source = json!({"name": "t", "uri": "t/", "columns": {"id": "int", "cents": "bigint"}, "minRecords": 0});
    project(json!({"sources": [source], "targets": targets, "workers": {"taskSize": "1Ki"}}))
        .with("t/1.csv", SALES)
}

fn exporting(format: &str, select: &str) -> Load {
    sales(
        json!([{"name": "out", "files": {"uri": "out", "format": format}, "tables": [{"name": "rows", "select": select}]}]),
    )
}

fn published(load: &Load) -> Vec<String> {
    let entries = fs::read_dir(load.folder().join("out/rows")).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

#[test]
fn a_query_takes_any_select_and_keeps_integers_exact() {
    let load = sales(json!([])).with("t/2.csv", "id,shop,cents\n6,b,1\n");
    for (sql, rows) in [
        (
            "SELECT id FROM t ORDER BY cents DESC NULLS LAST LIMIT 2",
            json!([{"id": 2}, {"id": 3}]),
        ),
        (
            "SELECT count(*) AS n FROM t one JOIN t other USING (shop)",
            json!([{"n": 10}]),
        ),
        (
            "SELECT max(n) AS n FROM (SELECT row_number() OVER (PARTITION BY shop) AS n FROM t)",
            json!([{"n": 2}]),
        ),
        (
            "SELECT id FROM t WHERE cents = (SELECT sum(cents) - 5 FROM t WHERE shop = 'a')",
            json!([{"id": 3}]),
        ),
        (
            "SELECT shop, sum(cents) AS n FROM t WHERE shop = 'a' GROUP BY ROLLUP (shop) ORDER BY shop",
            json!([{"shop": "a", "n": 12}, {"shop": null, "n": 12}]),
        ),
        (
            "SELECT * FROM t WHERE _file LIKE '%2.csv'",
            json!([{"id": 6, "shop": "b", "cents": 1}]),
        ),
    ] {
        assert_eq!(query(&load, sql), rows, "{sql}");
    }
    let table = output(
        load.command(&["query"])
            .arg("SELECT cents FROM t WHERE id = 4"),
    );
    assert_eq!(
        table,
        "+-------+\n| cents |\n+-------+\n| NULL  |\n+-------+\n"
    );
    for (sql, phrase) in [
        ("SELECT sum(cents) FROM t", "range"),
        (
            "SELECT id FROM t WHERE id < (SELECT max(cents + 1) FROM t)",
            "verflow",
        ),
        (
            "SELECT max(n) FROM (SELECT sum(cents) OVER () AS n FROM t)",
            "range",
        ),
        ("DROP TABLE t", "exactly one SELECT"),
        ("SELECT * FROM u", "no source `u`"),
    ] {
        assert_refused(&mut query_command(&load, sql), &[phrase]);
    }
    load.write("t/3.csv", "id,shop,cents\nseven,c,1\n");
    assert_refused(
        &mut query_command(&load, "SELECT count(id) FROM t"),
        &["3.csv, line 2, column id"],
    );
}

#[test]
fn csv_parts_hold_the_rows_in_source_order_and_replace_an_earlier_runs() {
    let many = (6..2000).fold("id,shop,cents\n".to_owned(), |csv, id| {
        csv + &format!("{id},s,{id}\n")
    });
    let load = exporting("csv", "SELECT * FROM t")
        .with("t/2.csv", &many)
        .with("out/rows/notes.txt", "not ours");
    let report = load.run();
    assert_eq!(
        [
            &report.table("rows")["written"],
            &report["targets"][0]["rows"]
        ],
        [1999, 1999]
    );
    let parts = published(&load).split_off(2);
    let lines = |part| {
        fs::read_to_string(load.folder().join("out/rows").join(part))
            .unwrap()
            .split_off(HEADER.len())
    };
    assert!(parts.len() > 1, "{parts:?}");
    assert_eq!(
        format!(
            "id,shop,cents\n{}",
            parts.iter().map(lines).collect::<String>()
        ),
        format!("{SALES}{}", &many[14..])
    );

    load.write("t/1.csv", "id,shop,cents\n");
    load.write("t/2.csv", "id,shop,cents\n");
    load.run();
    assert_eq!(
        published(&load),
        ["_SUCCESS", "notes.txt", "part-00001.csv"]
    );
    assert_eq!(lines(&"part-00001.csv".to_owned()), "");
}

#[test]
fn another_writers_part_is_kept_and_stops_the_run() {
    let load = exporting("csv", "SELECT id FROM t");
    load.run();
    let path = |name: &str| load.folder().join("out/rows").join(name);
    let ours = fs::read_to_string(path("part-00001.csv")).unwrap();
    for name in [
        "part-00007.csv",
        "part-00000-5c1f.snappy.parquet",
        "part-00001.csv",
    ] {
        let theirs = ours.replace('1', "9");
        fs::write(path(name), &theirs).unwrap();
        load.write("t/2.csv", "id,shop,cents\n6,b,1\n");
        load.assert_fails(&[
            name,
            "another writer's",
            "no file of this execution has been loaded",
        ]);
        assert_eq!(fs::read_to_string(path(name)).unwrap(), theirs);
        fs::remove_file(path(name)).unwrap();
    }
    load.run();
    assert_eq!(published(&load), ["_SUCCESS", "part-00001.csv"]);
}

#[test]
fn another_bulk_loads_parts_are_kept_and_stop_the_run() {
    let load = exporting("csv", "SELECT id FROM t");
    load.run();
    let spec = fs::read_to_string(load.folder().join("spec.yaml")).unwrap();
    load.write("spec.yaml", spec.replace("{name: test}", "{name: other}"));
    load.assert_fails(&[
        "the parts of the BulkLoad test",
        "no file of this execution has been loaded",
    ]);
}

#[test]
fn two_runs_that_stage_apart_never_leave_a_mix_of_their_parts() {
    let out = tempfile::tempdir().unwrap();
    let loads = ["a", "b"].map(|letter| {
        let table =
            json!({"name": "rows", "select": format!("SELECT id, '{letter}' AS writer FROM t")});
        let files = json!({"uri": out.path(), "format": "csv"});
        let slowly = json!({"maxBytesPerSecond": "8Ki"});
        let many = (6..2000).fold("id,shop,cents\n".to_owned(), |csv, id| {
            csv + &format!("{id},s,{id}\n")
        });
        sales(json!([{"name": "out", "files": files, "tables": [table], "load": slowly}]))
            .with("t/2.csv", many)
    });
    std::thread::scope(|scope| {
        loads
            .iter()
            .for_each(|load| drop(scope.spawn(|| load.run())))
    });
    let parts = bulkload_e2e::files_below(out.path())
        .into_iter()
        .filter(|path| !path.ends_with("_SUCCESS"));
    let text: String = parts
        .map(|path| fs::read_to_string(path).unwrap())
        .collect();
    let counts = [",a\n", ",b\n"].map(|ending| text.matches(ending).count());
    assert!(counts == [1999, 0] || counts == [0, 1999], "{counts:?}");
}

#[test]
fn parquet_parts_of_totals_are_read_by_pyarrow() {
    let read = |select| {
        let load = exporting("parquet", select);
        load.run();
        let script = "import json, pyarrow.parquet as p; print(json.dumps(p.read_table('out/rows').to_pylist()))";
        json_lines(&output(
            Command::new("python3")
                .args(["-c", script])
                .current_dir(load.folder()),
        ))
        .remove(0)
    };
    assert_eq!(
        read(
            "SELECT array_agg(id) AS ids, shop, map(['n'], [count(*)]) AS m FROM t WHERE id < 5 GROUP BY shop"
        ),
        json!([
            {"ids": [4], "shop": "", "m": [["n", 1]]},
            {"ids": [1, 3], "shop": "a", "m": [["n", 2]]},
            {"ids": [2], "shop": "b", "m": [["n", 1]]},
        ])
    );
    assert_eq!(read("SELECT count(*) AS rows FROM t"), json!([{"rows": 5}]));
}

/// The type that reads a value back, and the value.
const AWKWARD: [(&str, &str); 16] = [
    ("double", "'NaN'::double"),
    ("double", "'-Infinity'::double"),
    ("double", "1e300"),
    ("float", "0.1::real"),
    (
        "decimal(38,10)",
        "1234567890123456789012345678.1::decimal(38,10)",
    ),
    ("text", "''"),
    ("text", "' '"),
    ("text", r"'\N'"),
    ("text", r#"E'a,"\r\n'"#),
    ("text", "NULL::text"),
    ("binary", "decode('00ff', 'hex')"),
    ("timestamp", "TIMESTAMP '1880-01-01 00:00:00Z'"),
    ("date", "DATE '0001-01-01'"),
    ("time", "TIME '23:59:59.999999999'"),
    ("array<double>", "[1.5, 'Infinity'::double, NULL]"),
    ("map<int,text>", "map([1], ['a'])"),
];

#[test]
fn what_a_query_or_a_part_holds_reads_back_equal() {
    let values = AWKWARD
        .iter()
        .enumerate()
        .map(|(number, (_, value))| format!("{value} AS v{number}"));
    let select = format!("SELECT {} FROM t", values.collect::<Vec<_>>().join(", "));
    let columns = Value::from_iter(
        AWKWARD
            .iter()
            .enumerate()
            .map(|(number, (kind, _))| (format!("v{number}"), *kind)),
    );
    let equal = AWKWARD.iter().enumerate().map(|(number, (_, value))| {
        format!("(v{number} IS NOT DISTINCT FROM {value}) AS v{number}")
    });
    let equal = format!("SELECT {} FROM back", equal.collect::<Vec<_>>().join(", "));
    let all_equal = json!([Value::from_iter(
        (0..AWKWARD.len()).map(|number| (format!("v{number}"), true))
    )]);
    for format in ["csv", "parquet", "json"] {
        let table = json!({"name": "rows", "select": select});
        let files =
            json!({"uri": "out", "format": if format == "csv" { "csv" } else { "parquet" }});
        let spec =
            json!({"timeZone": "America/New_York", "sources": [{"name": "t", "uri": "t.csv"}]});
        let load = project(with(
            spec.clone(),
            "targets",
            json!([{"name": "out", "files": files, "tables": [table]}]),
        ));
        load.write("t.csv", "id\n1\n");
        match format {
            "json" => load.write(
                "out/rows/part.json",
                output(&mut query_command(&load, &select)),
            ),
            _ => drop(load.run()),
        }
        load.edit(with(
            spec,
            "sources",
            json!([{"name": "back", "uri": "out/rows/", "columns": columns}]),
        ));
        assert_eq!(query(&load, &equal), all_equal, "{format}");
    }
}

#[test]
fn rows_of_nulls_read_back_from_csv() {
    for select in ["SELECT cents FROM t", "SELECT cents, cents AS again FROM t"] {
        let load = exporting("csv", select);
        load.run();
        load.edit(json!({"sources": [{"name": "back", "uri": "out/rows/"}]}));
        let counts = query(
            &load,
            "SELECT count(*) AS rows, count(cents) AS cents FROM back",
        );
        assert_eq!(counts, json!([{"rows": 5, "cents": 4}]), "{select}");
    }
}

#[test]
fn a_value_that_has_no_text_is_an_error() {
    let select = "SELECT arrow_cast(cents, 'Timestamp(ms, \"UTC\")') AS at FROM t";
    let load = exporting("csv", select);
    assert_eq!(
        query(&load, "SELECT 'NaN'::double AS a, 1 / 0.0 AS b"),
        json!([{"a": "NaN", "b": "Infinity"}])
    );
    assert_refused(
        &mut query_command(&load, select),
        &["column at", "outside the calendar"],
    );
    assert_refused(
        load.command(&["query"]).arg(select),
        &["column at", "outside the calendar"],
    );
    assert_refused(
        &mut query_command(&load, &format!("SELECT to_json([at]) FROM ({select})")),
        &["outside the calendar"],
    );
    load.assert_fails(&["column `at`", "outside the calendar"]);
}

#[test]
fn whoever_may_read_the_parts_may_read_their_list() {
    let load = exporting("csv", "SELECT * FROM t");
    load.run();
    let folder = load.folder().join("out/rows");
    let modes = ["_SUCCESS", &published(&load)[1]]
        .map(|name| fs::metadata(folder.join(name)).unwrap().permissions());
    assert_eq!(modes[0], modes[1]);
}
