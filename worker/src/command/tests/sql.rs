//! What the SQL means, and what it may not say.

use serde_json::json;

use super::Project;

fn numbers(csv: &str) -> Project {
    Project::new(json!({"n": "bigint"})).file("t/a.csv", &format!("k,n\n{csv}"))
}

#[tokio::test(flavor = "multi_thread")]
async fn what_would_run_once_per_split_is_refused_with_the_reason() {
    let project = numbers("a,1\n").lookup("l", json!({}), "k\na\n");
    let deep = format!("SELECT {} FROM t", ["n"; 5000].join("+"));
    let doubling = (1..30).map(|n| format!(", w{n} AS (SELECT * FROM w{0} UNION ALL SELECT * FROM w{0})", n - 1));
    let doubling = format!("WITH w0 AS (SELECT n FROM t){} SELECT * FROM w29", doubling.collect::<String>());
    let cases = [
        ("SELECT k FROM t LIMIT 1", "LIMIT or OFFSET is not allowed, because it would run once for each split"),
        ("SELECT k FROM t ORDER BY k", "ORDER BY is not allowed"),
        ("SELECT k FROM (SELECT * FROM t LIMIT 1)", "LIMIT"),
        ("SELECT row_number() OVER () FROM t", "a window function"),
        ("SELECT k FROM t WHERE n > (SELECT avg(n) FROM t)", "a subquery"),
        ("SELECT k FROM t WHERE k IN (SELECT k FROM l)", "a subquery"),
        ("SELECT DISTINCT ON (k) k, n FROM t", "DISTINCT ON"),
        ("SELECT k FROM t EXCEPT SELECT k FROM l", "EXCEPT"),
        ("SELECT random() FROM t", "random() is not allowed, because every retry must write the same cells"),
        ("SELECT uuid() FROM t", "uuid() is not allowed"),
        ("SELECT a.k FROM t a JOIN t b ON a.k = b.k", "`lookup: true`"),
        ("SELECT l.k FROM l LEFT JOIN t ON l.k = t.k", "the optional side of an outer join"),
        ("SELECT l.k FROM t FULL JOIN l ON l.k = t.k", "FULL JOIN"),
        ("SELECT max(c) FROM (SELECT count(*) c FROM t GROUP BY k)", "one GROUP BY"),
        ("SELECT k FROM t GROUP BY ROLLUP (k)", "UNION ALL"),
        ("SELECT approx_median(n) FROM t", "use median()"),
        ("SELECT sum(DISTINCT n * 0.1::double) FROM t", "no fixed order"),
        ("SELECT 1", "FROM a source"),
        ("SELECT k FROM nope", "there is no source `nope`; the spec has: t, l"),
        ("SELECT * FROM '/etc/passwd'", "there is no source"),
        ("SELECT nope FROM t", "nope"),
        ("SELECT k FROM t WHERE n = $day", "`$day` has no value"),
        ("SELECT k FROM t; SELECT k FROM t", "exactly one SELECT"),
        ("COPY t TO 'out.csv'", "exactly one SELECT"),
        ("SELECT k FORM t", "Line: 1"),
        (&deep, "levels deep"),
        (&doubling, "more than"),
        (&format!("SELECT '{}' FROM t", "x".repeat(70_000)), "the limit is 65536"),
    ];
    for (select, cause) in cases {
        let message = project.refusal(select).await;
        assert!(message.starts_with("targets[0].tables[0] (t0): select: ") && message.contains(cause), "{message}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn integers_never_wrap() {
    let project = numbers("a,1\nb,9223372036854775807\nb,-9223372036854775808\n");
    for (value, line) in [("n + 1", 3), ("n * 2", 3), ("n - 1", 4), ("-n", 4), ("CAST(n AS INT)", 3), ("n / -1", 4)] {
        let message = project.refusal(&format!("SELECT {value} AS v FROM t")).await;
        assert!(message.contains(&format!("a.csv, line {line}, column v: ")), "{message}");
    }
    assert!(project.refusal("SELECT 9223372036854775807 + 1 FROM t").await.contains("verflow"));
    let message = project.refusal("SELECT sum(n) AS total FROM t WHERE n > 0").await;
    assert!(message.contains("9223372036854775808"), "{message}");
    // Only the total has to fit, whatever the order of its parts.
    assert_eq!(project.preview("SELECT sum(n), avg(n) FROM t").await.unwrap(), json!([[0, 0.0]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_condition_guards_what_follows_it() {
    let project = numbers("7,1\nx,0\n");
    let select = "SELECT v FROM (SELECT CAST(k AS INT) / n AS v FROM t WHERE n <> 0) WHERE v > 1";
    assert_eq!(project.preview(select).await.unwrap(), json!([[7]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn aggregates_take_their_rows_in_source_order() {
    let project = numbers("c,1\na,1\n").file("t/b.csv", "k,n\nb,1\na,0\n");
    let select = "SELECT string_agg(k, ''), string_agg(k, '' ORDER BY n), string_agg(DISTINCT k, ''), \
                  first_value(k), last_value(k ORDER BY n) FROM t";
    assert_eq!(project.preview(select).await.unwrap(), json!([["caba", "acab", "abc", "c", "b"]]));
    assert_eq!(project.preview("SELECT count(*), sum(n) FROM t WHERE n > 1").await.unwrap(), json!([[0, null]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn binary_keys_are_big_endian_and_concatenate() {
    let select = "SELECT to_bytes(n), to_bytes(CAST(n AS SMALLINT)) || k, k || to_bytes(1.0::double), crc32(k), \
                  to_bytes(TIMESTAMP '1970-01-01 00:00:01') FROM t";
    let rows = numbers("é,-2\n,\n").preview(select).await.unwrap();
    assert_eq!(rows[0], json!(["fffffffffffffffe", "fffec3a9", "c3a93ff0000000000000", 235179326, "00000000000003e8"]));
    assert_eq!(rows[1], json!([null, null, null, null, "00000000000003e8"]));
    assert!(numbers("a,1\n").refusal("SELECT to_bytes(k) || n FROM t").await.contains("use to_bytes()"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_slot_and_timestamps_are_in_the_spec_s_time_zone() {
    let mut project = Project::new(json!({"ts": "timestamp"}))
        .file("t/a.csv", "ts\n2026-11-30T14:59:59Z\n2026-11-30T15:00:00Z\n2026-12-01 23:59:59\n")
        .set("timeZone", json!("Asia/Tokyo"));
    project.slot = Some("2026-12-02T02:00".into());
    let select = "SELECT to_char(ts, '%d %H') FROM t WHERE ts::date = ($slot - INTERVAL '1 day')::date";
    assert_eq!(project.preview(select).await.unwrap(), json!([["01 00"], ["01 23"]]));
    assert_eq!(project.preview("SELECT count(DISTINCT now()) FROM t").await.unwrap(), json!([[1]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn names_match_in_any_letter_case_and_a_star_leaves_out_the_file() {
    let project = Project::new(json!({})).file("t/a.csv", "Event ID,userId\n1,2\n");
    assert_eq!(project.preview("SELECT \"Event ID\", T.USERID FROM \"T\"").await.unwrap(), json!([["1", "2"]]));
    assert_eq!(project.preview("SELECT * FROM t").await.unwrap(), json!([["1", "2"]]));
    assert_eq!(project.preview("SELECT * FROM t WHERE _file LIKE '%a.csv'").await.unwrap(), json!([["1", "2"]]));
    assert_eq!(project.preview("SELECT right(_file, 5) FROM t").await.unwrap(), json!([["a.csv"]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_that_multiplies_rows_still_gives_each_once() {
    let wide = (0..3000).map(|number| format!("{number:0200}\n")).collect::<String>();
    let project = numbers(&"a,1\n".repeat(100)).lookup("l", json!({}), &format!("w\n{wide}"));
    let rows = project.preview("SELECT sum(n), max(length(w)) FROM t CROSS JOIN l").await.unwrap();
    assert_eq!(rows, json!([[300_000, 200]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lookup_may_have_no_bad_record_and_has_a_size_limit() {
    let project = numbers("a,1\n").lookup("l", json!({"m": "int"}), "m\n1\nx\n").set("badRecords", json!({"max": 9}));
    let message = project.refusal("SELECT k FROM t JOIN l ON n = m").await;
    assert!(message.contains("l.csv, line 3, column m"), "{message}");
    let project = numbers("a,1\n").lookup("l", json!({}), &format!("m\n{}", "1\n".repeat(1_000_001)));
    assert!(project.refusal("SELECT k FROM t").await.contains("the limit is 1,000,000 rows and 64.00 MiB"));
}
