//! SQL that is easy to get wrong, in a load and in `query`. The expected rows are DuckDB's.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Project, SMALL_TASKS};
use crate::command::query::query;

fn project() -> Project {
    let types =
        json!({"id": "bigint", "k": "int", "v": "bigint", "f": "double", "ts": "timestamp"});
    let csv = |rows: &str| format!("id,k,v,f,ts\n{rows}");
    Project::new(types.clone())
        .file("t/a.csv", &csv("1,7,0,1e17,2026-01-01 12:00:00\n2,8,5,1,2026-01-02 12:00:00\n3,8,2,1,2026-03-30 02:30:00\n4,,,1,\n"))
        .source(json!({"name": "u", "columns": types}), &csv("1,7,5,0.0,\n2,9,2,-0.0,\n3,6,9223372036854775807,NaN,\n4,5,,0.0,\n"))
        .source(json!({"name": "nan", "columns": types}), &csv("1,,,-NaN,\n2,,,NaN,\n3,,,0,\n"))
        .lookup("l", types, &csv("1,8,2,,\n2,7,0,,\n"))
        .set("timeZone", json!("Europe/Berlin"))
}

/// The sorted rows of a load and of `query`, or their errors.
async fn both(select: &str) -> [String; 2] {
    let (project, mut printed) = (project(), Vec::new());
    let loaded = project.lines(&[select], SMALL_TASKS).await;
    let asked = query(project.request(&[select]), select, true, &mut printed).await;
    let field = |value: &Value| value.to_string().replace('"', "").replace("null", "");
    let row = |line| {
        let row: Value = serde_json::from_str(line).unwrap();
        row.as_object().unwrap().values().map(field).join(",")
    };
    let asked = asked.map(|()| str::from_utf8(&printed).unwrap().lines().map(row).collect());
    [loaded.map(|(_, mut tables)| tables.remove(0)), asked]
        .map(|rows| rows.map_or_else(|error| error.message, |rows| rows.iter().sorted().join(" ")))
}

async fn assert_rows(cases: &[(&str, &str)]) {
    let mut wrong = Vec::new();
    for (select, rows) in cases {
        let found = both(select).await;
        if found != [*rows; 2] {
            wrong.push(format!("{select}: {found:?}, not {rows}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nan_that_was_stored_with_a_sign_is_like_any_other() {
    assert_rows(&[
        ("SELECT id FROM nan WHERE f > 1", "1 2"),
        ("SELECT count(*) FROM nan GROUP BY f", "1 2"),
        ("SELECT count(*) FROM nan a JOIN nan b ON a.f = b.f", "5"),
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_key_of_a_using_join_comes_from_the_side_that_has_it() {
    assert_rows(&[
        (
            "SELECT * FROM (SELECT id, k FROM u) u LEFT JOIN (SELECT k, v FROM l) l USING (k)",
            "1,7,0 2,9, 3,6, 4,5,",
        ),
        (
            "SELECT k, v FROM (SELECT * FROM (SELECT id, k FROM u) b NATURAL LEFT JOIN (SELECT k, v FROM t) a) s",
            "5, 6, 7,0 9,",
        ),
        (
            "SELECT k, u.id FROM t RIGHT JOIN u USING (k)",
            "5,4 6,3 7,1 9,2",
        ),
        (
            "SELECT k, count(*) FROM t FULL JOIN u USING (k) GROUP BY k",
            ",1 5,1 6,1 7,1 8,2 9,1",
        ),
        (
            "SELECT k, t.k AS a, u.k AS b FROM t FULL JOIN u USING (k) WHERE k > 6",
            "7,7,7 8,8, 8,8, 9,,9",
        ),
        (
            "SELECT k, l.id FROM t FULL JOIN u USING (k) FULL JOIN l USING (k) WHERE k <> 5",
            "6, 7,2 8,1 8,1 9,",
        ),
        (
            "SELECT k, count(*) FROM u LEFT JOIN l USING (k) WHERE u.id < 3 GROUP BY u.k",
            "7,1 9,1",
        ),
        (
            "SELECT k FROM u JOIN t USING (k) JOIN l USING (k) WHERE k IN (SELECT k FROM t)",
            "7",
        ),
        (
            "SELECT k, sum(id) FROM (SELECT k, id FROM t) t FULL JOIN (SELECT k::bigint AS k FROM u) u USING (k) GROUP BY k HAVING k > 7",
            "8,5 9,",
        ),
        (
            "SELECT id, k, t.v AS a, u.v AS b FROM t FULL JOIN u USING (id, k) WHERE id < 3",
            "1,7,0,5 2,8,5, 2,9,,2",
        ),
        (
            "SELECT id FROM l WHERE EXISTS (SELECT 1 FROM t RIGHT JOIN u USING (k) WHERE k = l.k)",
            "2",
        ),
        (
            "SELECT id FROM u WHERE k IN (SELECT k FROM t JOIN l USING (k) GROUP BY k)",
            "1",
        ),
        (
            "SELECT unnest([k, t.id]) AS e FROM t JOIN u USING (k)",
            "1 7",
        ),
        (
            "SELECT k || ':' || count(*) FROM t RIGHT JOIN u USING (k) GROUP BY k HAVING k > 6",
            "7:1 9:1",
        ),
        (
            "SELECT k, x FROM t FULL JOIN u USING (k), (SELECT id AS x FROM l) s WHERE k = 9",
            "9,1 9,2",
        ),
        (
            "SELECT u.id FROM t RIGHT JOIN u USING (k) ORDER BY k LIMIT 1",
            "4",
        ),
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frame_has_only_its_own_rows() {
    assert_rows(&[
        (
            "SELECT id, sum(f) OVER (ORDER BY id ROWS 1 PRECEDING) = 2 FROM t",
            "1,false 2,false 3,true 4,true",
        ),
        (
            "SELECT id, avg(1 / (id - 1.0::double)) OVER (ORDER BY id ROWS 1 PRECEDING) = 0.75 FROM t",
            "1,false 2,false 3,true 4,false",
        ),
        (
            "SELECT id, var_pop(f) OVER (ORDER BY id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) = 0 FROM t",
            "1,false 2,true 3,true 4,true",
        ),
        (
            "SELECT id, bool_or(v = 0) OVER w, string_agg(id::text, '') OVER w, sum(DISTINCT k) OVER w FROM t WINDOW w AS (ORDER BY id ROWS 2 PRECEDING)",
            "1,true,1,7 2,true,12,15 3,true,123,15 4,false,234,8",
        ),
        (
            "SELECT id, sum(f) FILTER (WHERE id > 1) OVER (ORDER BY id ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING)::int FROM t",
            "1, 2, 3,1 4,2",
        ),
        (
            "SELECT id, count(*) OVER (ORDER BY v RANGE BETWEEN CURRENT ROW AND 3 FOLLOWING), rank() OVER (ORDER BY v) FROM u",
            "1,1,2 2,2,1 3,1,3 4,1,4",
        ),
        (
            "SELECT id, count(*) OVER (ORDER BY v::smallint RANGE 40000 PRECEDING) FROM t",
            "1,1 2,3 3,2 4,1",
        ),
        (
            "SELECT id, count(*) OVER (ORDER BY v RANGE 2.5 PRECEDING) FROM t",
            "1,1 2,1 3,2 4,1",
        ),
        (
            "SELECT id, count(*) OVER (ORDER BY ts RANGE INTERVAL '24 hours' PRECEDING) FROM t",
            "1,1 2,2 3,1 4,1",
        ),
        (
            "SELECT id, count(*) OVER (ORDER BY ts::date RANGE INTERVAL '2 months' PRECEDING) FROM t",
            "1,1 2,2 3,1 4,1",
        ),
        (
            "SELECT id, lag(id, 1, 2.7) OVER (ORDER BY id) FROM t",
            "1,3 2,1 3,2 4,3",
        ),
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn equal_floats_are_one_key() {
    assert_rows(&[
        (
            "SELECT id, rank() OVER (ORDER BY f), count(*) OVER (PARTITION BY f) FROM u",
            "1,1,3 2,1,3 3,4,1 4,1,3",
        ),
        (
            "SELECT a.id FROM u a JOIN u b ON -a.f = b.f WHERE b.id = 3",
            "3",
        ),
        (
            "SELECT count(*) FROM (SELECT f FROM u UNION SELECT f / 0.0 FROM u) s",
            "2",
        ),
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_guard_holds_in_windows_joins_and_subqueries() {
    assert_rows(&[
        (
            "SELECT id, sum(10 / v) FILTER (WHERE v <> 0) OVER (), max(10 / v) FILTER (WHERE v <> 0) OVER (ORDER BY id) FROM t",
            "1,7, 2,7,2 3,7,5 4,7,5",
        ),
        (
            "SELECT id FROM t WHERE abs(v) > 0 AND 10 / v > 2",
            "3",
        ),
        (
            "SELECT id FROM (SELECT * FROM t WHERE v <> 0) s WHERE 10 / v > 2",
            "3",
        ),
        (
            "SELECT t.id FROM t JOIN u ON abs(t.v) > 0 AND 10 / t.v = u.v WHERE u.id < 3 AND u.v + 1 > 0",
            "2 3",
        ),
        (
            "SELECT id FROM t WHERE abs(v) > 0 AND 10 / v < ALL (SELECT k FROM l)",
            "2 3",
        ),
        (
            "SELECT id FROM t WHERE abs(v) > 0 AND 10 / v NOT IN (SELECT v FROM l)",
            "3",
        ),
        (
            "SELECT id FROM t WHERE abs(v) > 0 AND 10 / v IN (SELECT v FROM u)",
            "2 3",
        ),
        (
            "SELECT t.id FROM t, u WHERE abs(t.v) > 0 AND 10 / t.v = u.v",
            "2 3",
        ),
        (
            "SELECT id, CASE WHEN v <> 0 THEN 10 / v IN (SELECT v FROM u) END FROM t",
            "1, 2,true 3,true 4,",
        ),
        (
            "SELECT t.id, u.id AS b FROM t LEFT JOIN u ON t.v <> 0 AND 10 / t.v = u.v",
            "1, 2,2 3,1 4,",
        ),
        (
            "SELECT t.id, l.id AS b FROM t LEFT JOIN l ON l.v <> 0 AND 10 / l.v = t.v",
            "1, 2,1 3, 4,",
        ),
        (
            "SELECT t.id, l.id AS b FROM t LEFT JOIN l ON t.k = l.k AND t.v + l.v > 0 AND 20 / (t.v + l.v) > 3",
            "1, 2, 3,1 4,",
        ),
        (
            "SELECT id FROM t WHERE abs(v) > 0 AND EXISTS (SELECT 1 FROM u WHERE u.v = 10 / t.v)",
            "2 3",
        ),
        (
            "SELECT id FROM t WHERE EXISTS (SELECT 1 FROM u WHERE t.v <> 0 AND u.v = 10 / t.v)",
            "2 3",
        ),
        (
            "SELECT id, CASE WHEN v = 0 THEN 0 ELSE (SELECT max(k) FROM u WHERE u.v = 10 / t.v) END FROM t",
            "1,0 2,9 3,7 4,",
        ),
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn subqueries_and_computed_keys_may_stand_anywhere() {
    assert_rows(&[
        (
            "SELECT v + 1, count(*) FROM t GROUP BY ROLLUP (k, v + 1)",
            ",1 ,1 ,1 ,2 ,4 1,1 3,1 6,1",
        ),
        (
            "SELECT k / 2 * 2, grouping(k / 2 * 2), count(*) FROM t GROUP BY CUBE (k / 2 * 2)",
            ",0,1 ,1,4 6,0,1 8,0,2",
        ),
        (
            "SELECT count(*) FILTER (WHERE v > (SELECT avg(v) FROM l)), sum(v - (SELECT min(v) FROM u)) FROM t",
            "2,1",
        ),
        (
            "SELECT id::text::int, grouping(id::text::int), count(*) FROM l GROUP BY ROLLUP (id::text::int)",
            ",1,2 1,0,1 2,0,1",
        ),
        (
            "SELECT sum((SELECT max(v) FROM l WHERE l.k = t.k)), count(*) FILTER (WHERE k IN (SELECT k FROM u)) FROM t",
            "4,1",
        ),
        (
            "SELECT v > (SELECT avg(v) FROM l), count(*) FROM t GROUP BY 1",
            ",1 false,1 true,2",
        ),
        (
            "SELECT id FROM t ORDER BY abs(v - (SELECT min(v) FROM u)) LIMIT 1",
            "3",
        ),
        (
            "SELECT id, count(*) OVER (PARTITION BY k = (SELECT max(k) FROM l)) FROM t",
            "1,1 2,2 3,2 4,1",
        ),
        (
            "SELECT t.id, u.id AS b FROM t LEFT JOIN u ON t.id = u.id AND u.v IN (SELECT v FROM l)",
            "1, 2,2 3, 4,",
        ),
        (
            "SELECT t.id, u.id AS b FROM t LEFT JOIN u ON t.id = u.id AND u.v = (SELECT max(v) FROM l)",
            "1, 2,2 3, 4,",
        ),
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subquerys_order_counts() {
    assert_rows(&[
        (
            "WITH o AS (SELECT * FROM t ORDER BY v DESC NULLS LAST) SELECT id FROM o WHERE id > 0 LIMIT 1",
            "2",
        ),
        (
            "SELECT string_agg(id::text, '') FROM (SELECT id FROM t ORDER BY v) o",
            "1324",
        ),
        (
            "SELECT id, lag(id) OVER (PARTITION BY k), count(*) OVER (PARTITION BY k) FROM (SELECT * FROM t ORDER BY v) o",
            "1,,1 2,3,2 3,,2 4,,1",
        ),
        (
            "SELECT k, first_value(id) FROM (SELECT * FROM t ORDER BY v LIMIT 3) o GROUP BY k",
            "7,1 8,3",
        ),
        (
            "SELECT id, row_number() OVER () FROM (SELECT * FROM t ORDER BY v) o",
            "1,1 2,3 3,2 4,4",
        ),
        (
            "SELECT id FROM (SELECT id FROM t ORDER BY v) o UNION ALL SELECT id FROM l",
            "1 1 2 2 3 4",
        ),
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_has_no_right_result_says_why_in_the_users_words() {
    for (select, cause) in [
        (
            "SELECT count(*) OVER (ORDER BY ts RANGE INTERVAL '1 day' PRECEDING) FROM t",
            "no fixed length in Europe/Berlin",
        ),
        (
            "SELECT count(*) OVER (ORDER BY ts RANGE INTERVAL '1 month' PRECEDING) FROM t",
            "order by t::date",
        ),
        ("SELECT sum(DISTINCT f) OVER () FROM t", "no fixed order"),
        (
            "SELECT id FROM u WHERE v - 2 IN (SELECT f FROM t)",
            "too many digits",
        ),
        (
            "SELECT id FROM u WHERE v - 2 = ANY (SELECT f FROM t)",
            "too many digits",
        ),
        (
            "SELECT id FROM t WHERE f IN (SELECT v - 2 FROM u)",
            "too many digits",
        ),
        (
            "SELECT (SELECT max(v) FROM u WHERE u.k < t.k) FROM t",
            "only with `=`",
        ),
        (
            "SELECT sum(v) OVER (PARTITION BY id > 0) FROM u",
            "does not fit",
        ),
        (
            "SELECT k FROM t JOIN u USING (k) JOIN l ON l.id = t.id",
            "Ambiguous",
        ),
        ("SELECT id, (SELECT v FROM u) FROM t", "one"),
        ("SELECT max(v::text || 'x')::int FROM t", "int"),
    ] {
        for message in both(select).await {
            assert!(
                message.contains(cause) && !message.contains("__"),
                "{select}: {message}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_total_of_a_partition_adds_one_round() {
    let mut totals = (0..14).map(|step| format!("count(*) OVER (PARTITION BY k + {step})"));
    let select = format!("SELECT {} FROM t", totals.join(" + "));
    let (report, tables) = project().lines(&[&select], SMALL_TASKS).await.unwrap();
    assert_eq!(
        (report.rounds.len(), tables[0].join(" ")),
        (15, "14 28 28 14".into())
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn subqueries_of_one_value_share_rounds() {
    let mut totals = (0..40).map(|step| format!("(SELECT max(id + {step}) FROM t)"));
    let select = format!("SELECT id + {} FROM t", totals.join(" + "));
    let (report, tables) = project().lines(&[&select], SMALL_TASKS).await.unwrap();
    assert_eq!(
        (report.rounds.len(), tables[0].join(" ")),
        (8, "941 942 943 944".into())
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_joined_to_a_lookup_stands_where_its_record_does() {
    let select = "SELECT t.id FROM l JOIN t ON l.k = t.k";
    let (_, tables) = project().lines(&[select], SMALL_TASKS).await.unwrap();
    assert_eq!(tables, [["1", "2", "3"]]);
}
