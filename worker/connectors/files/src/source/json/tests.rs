use crate::source::testing::{Fixture, file};

fn json(content: impl AsRef<[u8]>, settings: &str) -> Fixture {
    file("a.json", content, settings)
}

#[test]
fn every_layout_gives_the_same_rows_in_splits_of_any_size() {
    let (a, b) = (
        r#"{"id": "a\u00e9\n", "n": -1.5e1}"#,
        r#"{"N": 2, "id": "]"}"#,
    );
    let spread = |record: &str| record.replace('{', "{\r\n").replace(',', ",\r\n");
    for content in [
        format!("{a}\n{b}\n"),
        format!("\u{feff}\r\n{a}\r\n \r\n\u{feff}{b}"),
        format!("[{a},{b}]"),
        format!(" [\n{},\n{}\n]\n", spread(a), spread(b)),
        format!("{}\n{}", spread(a), spread(b)),
        format!("{a}{b}"),
        format!("[{a}]\n[]\n[{b}]"),
    ] {
        assert_eq!(
            json(&content, "").rows(),
            [r#""a\u00e9\n"|-1.5e1"#, r#""]"|2"#],
            "{content}"
        );
        json(&content, "").splits_anywhere([1, 5, 33]);
    }
}

#[test]
fn a_document_is_read_whatever_the_end_of_the_buffer_cuts() {
    for padding in 0..24 {
        let records = vec![r#"{"n":-1.25e+2,"t":true}"#; 400].join(",");
        assert_eq!(
            json(format!("[{}{records}]", " ".repeat(padding)), "")
                .in_splits_of(4000)
                .rows()
                .len(),
            400
        );
    }
}

#[test]
fn types_come_from_the_values_kinds_or_from_columns() {
    let content = r#"{"s":"12","i":9007199254740993,"b":true,"l":[{"x":1},null,{"Y":[]}],"o":{},"z":null,"m":1}
                     {"m":[1, 2]}"#;
    let outcome = json(content, "").read();
    let columns = "s text|i bigint|b boolean|l array<struct<x bigint, Y array<text>>>|o map<text,text>|z text|m text";
    assert_eq!(outcome.columns.join("|"), columns);
    assert_eq!(outcome.rows[1], "NULL|NULL|NULL|NULL|NULL|NULL|[1, 2]");

    let content = r#"{"d":0.30000000000000000001,"t":"2026-03-04 10:00+01","m":{"1":"5"},"s":{"a":1,"b":2},"raw":1.50}"#;
    let types = "columns: {d: 'decimal(30,20)', t: timestamp, m: 'map<int,int>', s: 'struct<a text>', raw: text, late: int}";
    assert_eq!(
        json(content, types).rows(),
        ["0.30000000000000000001|2026-03-04T09:00:00Z|{1: 5}|{a: 1}|1.50|NULL"]
    );
}

#[test]
fn values_and_faults_keep_their_rows_among_missing_keys() {
    let types = "columns: {n: int, t: text, l: 'int[]', m: 'map<text,int>', s: 'struct<a int>', never: date}";
    let content = r#"{"n":1}
                     {"t":"a","l":[2],"m":{"b":3},"s":{"a":4}}
                     {"n":null,"l":null,"m":null,"s":null}
                     {"l":[5,"x"]}
                     {"n":6,"t":"","l":[],"m":{"c":7},"s":{"a":8}}"#;
    assert_eq!(
        json(content, types).read().rows,
        [
            "1|NULL|NULL|NULL|NULL|NULL",
            "NULL|a|[2]|{b: 3}|{a: 4}|NULL",
            "NULL|NULL|NULL|NULL|NULL|NULL",
            "6||[]|{c: 7}|{a: 8}|NULL"
        ]
    );
    json(content, types).rejects(4, Some("l"), "‹x› as int");
}

#[test]
fn a_bad_record_names_its_line_and_column() {
    let around = |bad: &str, settings| {
        json(
            format!("{{\"n\":1,\"l\":[1]}}\n\n{bad}\n{{\"n\":3}}\n"),
            settings,
        )
    };
    around(r#"{"n":2,}"#, "").rejects(3, None, "not a JSON object");
    around(r#"{"n":NaN}"#, "").rejects(3, None, "at ‹NaN}›; JSON has no such number");
    json("{\"n\":1}\n{\"n\":2,}", "").rejects(2, None, "trailing comma");
    around("[2]", "").rejects(3, None, "another kind of value");
    around(r#"{"n":2} x"#, "").rejects(3, None, "trailing characters");
    around(r#"{"n":1,"n":2}"#, "").rejects(3, Some("n"), "twice");
    around(r#"{"n":1e30}"#, "columns: {n: bigint}").rejects(3, Some("n"), "range");
    around(r#"{"l":[1,2.5]}"#, "columns: {l: 'int[]'}").rejects(3, Some("l"), "‹2.5› as int");
    around(r#"{"m":{"1":1,"x":2}}"#, "columns: {m: 'map<int,int>'}").rejects(
        3,
        Some("m"),
        "‹x› as int",
    );
    around(r#"{"s":"\ud800"}"#, "columns: {s: text}").rejects(3, Some("s"), "escape");
    assert_eq!(
        around(r#"{"n":"n/a"}"#, "nullValues: [n/a]").rows()[1],
        "NULL|NULL"
    );
}

#[test]
fn what_the_first_records_lack_is_never_lost_in_silence() {
    let late = |record: &str| {
        json(
            format!("{}{record}\n", "{\"n\":1,\"o\":{\"a\":1}}\n".repeat(8000)),
            "",
        )
    };
    late(r#"{"extra":1}"#).rejects(8001, Some("extra"), "first records lack");
    assert_eq!(late(r#"{"extra":1}"#).select(&["n"]).rows().len(), 8001);
}

#[test]
fn a_plan_that_pinned_the_suggested_types_themselves_is_read_by_them() {
    let field = |name, data_type| serde_json::json!({"name": name, "data_type": data_type, "nullable": true, "dict_id": 0, "dict_is_ordered": false, "metadata": {}});
    let schema = serde_json::json!({"fields": [field("n", "Float64"), field("s", "Utf8"), field("_file", "Utf8")], "metadata": {}});
    let mut fixture = json(r#"{"n": 1.10, "s": "a"}"#, "");
    fixture.pinned = serde_json::from_value(
        serde_json::json!({"schema": schema, "folder_columns": [], "format": "json"}),
    )
    .unwrap();
    assert_eq!(fixture.rows(), ["1.1|a"]);
}

#[test]
fn a_truncated_object_fails() {
    let array = r#"[{"a":-1.5},{"a":"x"}]"#;
    for length in 1..array.len() {
        json(&array[..length], "columns: {a: text}").fails_with("truncated");
    }
    let line = r#"{"a":-1.5e3,"b":[true,"x"]}"#;
    for length in 1..line.len() {
        json(format!("{line}\n{}", &line[..length]), "")
            .fails_with("line 2: the object is truncated");
    }
    json("[{\"a\":1}\n{\"a\":2}]", "").fails_with("line 2: the JSON is not valid");
}

#[test]
fn input_past_a_limit_is_refused() {
    let deep = format!("{{\"a\":{}{}}}\n", "[".repeat(50_000), "]".repeat(50_000));
    json(&deep, "").fails_with("line 1: column `a`: values are nested deeper than the limit of 32");
    assert_eq!(json(&deep, "columns: {a: text}").rows().len(), 1);
    let keys: Vec<_> = (0..10_001).map(|key| format!("\"k{key}\":1")).collect();
    json(format!("{{\"m\":{{{}}}}}\n", keys.join(",")), "").fails_with("such as a map");
}

#[test]
fn lists_of_wide_structs_are_read_a_few_records_at_a_time() {
    let fields: Vec<_> = (0..2000).map(|field| format!("f{field} int")).collect();
    let settings = format!("columns: {{l: 'array<struct<{}>>'}}", fields.join(","));
    let record = |n, items| format!("{{\"n\":{n},\"l\":[{}]}}", vec!["{}"; items].join(","));
    let records = [
        record(0, 200),
        record(1, 200),
        record(2, 501),
        record(3, 200),
    ];
    for content in [records.join("\n"), format!("[{}]", records.join(",\n"))] {
        let fixture = json(content, &settings).select(&["n"]);
        assert_eq!(fixture.read().rows, ["0", "1", "3"]);
        fixture.rejects(3, Some("l"), "limit of 1000000");
    }
}
