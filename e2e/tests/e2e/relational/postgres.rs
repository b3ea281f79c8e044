use std::time::{Duration, Instant};

use bulkload_e2e::kubernetes::{Namespace, verdict};
use serde_json::json;

use super::{Database, ROWS};

fn database(sql: &str) -> Database {
    let database = Database::create("postgres", ["PGHOST", "PGPORT", "PGUSER", "PGPASSWORD"]);
    database.execute(sql);
    database
}

#[test]
fn every_type_arrives_equal_in_cassandra_whatever_the_servers_settings() {
    let database = database(
        r#"CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE DOMAIN price AS numeric(6,2);
        CREATE TABLE kinds (id int PRIMARY KEY, a_bool bool, a_small int2, a_big int8, a_float float4, a_double float8,
            a_price price, a_wide numeric, a_text text, a_char char(3), a_mood mood, a_uuid uuid, a_inet inet, a_json jsonb,
            a_bits varbit, a_blob bytea, a_date date, a_time time, a_local timestamp, a_moment timestamptz, a_span interval,
            b_ints int[], b_texts text[], b_blobs bytea[], b_moods mood[], b_moments timestamptz[], b_floats float4[],
            "Mixed ""Case""" text);
        INSERT INTO kinds VALUES
            (1, true, -32768, 9223372036854775807, 16777216, 0.30000000000000004, -1234.50,
             123456789012345678901234567890123456789012.0010, E' a\t"b"\\N\n😀 ', 'a', 'ok',
             '5a1c395e-b41f-11e5-9f22-ba0be0483c18', '::1', '{"a": 1.10}', '101', '\x00ff5c', '0044-03-15', '23:59:59.999999',
             '2026-07-01 12:00:00.5', '1969-12-31 23:59:59.001+00', '-1 year -2 days -03:00:00.25', '{1,-2}',
             ARRAY['NULL', '', ' a,"b"\', '{x}'], ARRAY['\xcafe'::bytea, ''], '{ok,sad}', '{"2026-01-01 00:00+01"}',
             '{1.1754944e-38}', 'x'),
            (2, false, 0, 0, 'NaN', '-Infinity', 0, 0, '', '', 'sad', NULL, NULL, 'null', '', '', '9999-12-31', '00:00',
             NULL, NULL, '0', '{}', '{}', '{}', '{}', '{}', '{}', '');
        INSERT INTO kinds (id) VALUES (3);"#,
    );
    let settings = [
        "DateStyle = 'SQL, DMY'",
        "TimeZone = 'Asia/Tokyo'",
        "extra_float_digits = -5",
        "bytea_output = escape",
        "IntervalStyle = sql_standard",
    ];
    let settings =
        settings.map(|setting| format!("ALTER DATABASE {} SET {setting};", database.name));
    database.execute(&settings.concat());
    let columns = r#"id int PRIMARY KEY, a_bool boolean, a_small smallint, a_big bigint, a_float float, a_double double,
        a_price decimal, a_wide decimal, a_text text, a_char text, a_mood text, a_uuid uuid, a_inet inet, a_json text,
        a_bits text, a_blob blob, a_date date, a_time time, a_local timestamp, a_moment timestamp, a_span duration,
        b_ints list<int>, b_texts list<text>, b_blobs list<blob>, b_moods set<text>, b_moments list<timestamp>,
        b_floats frozen<list<float>>, "Mixed ""Case""" text"#;
    let mixed = r#""Mixed "Case"""#;
    let rows = [
        json!({"id": 1, "a_bool": true, "a_small": -32768, "a_big": i64::MAX, "a_float": "16777216",
            "a_double": "0.30000000000000004", "a_price": "-1234.50", "a_wide": "123456789012345678901234567890123456789012.0010",
            "a_text": " a\t\"b\"\\N\n😀 ", "a_char": "a  ", "a_mood": "ok", "a_uuid": "5a1c395e-b41f-11e5-9f22-ba0be0483c18",
            "a_inet": "::1", "a_json": "{\"a\": 1.10}", "a_bits": "101", "a_blob": "0x00ff5c", "a_date": "0044-03-15",
            "a_time": "23:59:59.999999", "a_local": "2026-07-01 10:00:00.500Z", "a_moment": "1969-12-31 23:59:59.001Z", "a_span": "-1y2d3h250ms",
            "b_ints": [1, -2], "b_texts": ["NULL", "", " a,\"b\"\\", "{x}"], "b_blobs": ["0xcafe", "0x"], "b_moods": ["ok", "sad"],
            "b_moments": ["2025-12-31 23:00:00Z"], "b_floats": ["1.1754944e-38"], mixed: "x"}),
        json!({"id": 2, "a_bool": false, "a_small": 0, "a_big": 0, "a_float": "NaN", "a_double": "-Infinity", "a_price": "0.00",
            "a_wide": "0", "a_text": "", "a_char": "   ", "a_mood": "sad", "a_json": "null", "a_bits": "", "a_blob": "0x",
            "a_date": "9999-12-31", "a_time": "00:00:00", "a_span": "0s", "b_floats": [], mixed: ""}),
        json!({"id": 3}),
    ];
    database.assert_arrives(columns, &rows);
}

#[test]
fn a_value_that_sql_cannot_hold_is_refused_by_name() {
    let database = database(
        "CREATE TABLE odd (id int PRIMARY KEY, nan numeric(5,2), forever timestamptz, bc date, bc_moment timestamp,
            midnight time, grid text[], shifted int[], place point, span interval, grid2 int[]);
        INSERT INTO odd VALUES (1, 'NaN', 'infinity', '0044-03-15 BC', '0044-03-15 12:00 BC', '24:00', '{{a},{b}}',
            '[0:1]={1,2}', '(1,2)', '1 mon -2 days +03:00', '{{1},{2}}')",
    );
    database.assert_bad_until_text(&[
        ("nan", "NaN"),
        ("forever", "infinity"),
        ("bc", "0044-03-15 BC"),
        ("bc_moment", "0044-03-15 12:00:00 BC"),
        ("midnight", "24:00:00"),
        ("grid", "{{a},{b}}"),
        ("shifted", "[0:1]={1,2}"),
        ("place", "(1,2)"),
        ("grid2", "{{1},{2}}"),
    ]);
}

#[test]
fn each_row_is_read_once_whatever_the_key() {
    let database = database(&format!(
        r#"CREATE TABLE skewed (id int8 PRIMARY KEY, n int, padding text);
        INSERT INTO skewed SELECT CASE WHEN n < 9 THEN n * 1e18 ELSE n END, n, md5('') FROM generate_series(1, {ROWS}) n;
        CREATE SCHEMA "a.b";
        CREATE TABLE "a.b"."It's" (word text COLLATE "und-x-icu", "a""t" timestamptz, n int, PRIMARY KEY (word, "a""t"))
            PARTITION BY HASH (word);
        CREATE TABLE even PARTITION OF "a.b"."It's" FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE odd PARTITION OF "a.b"."It's" FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO "a.b"."It's" SELECT (ARRAY['a''', 'B\', 'é', '', 'Z'])[n % 5 + 1], to_timestamp(n / 1e6), n FROM skewed;
        CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child () INHERITS (parent);
        INSERT INTO child SELECT 1 FROM skewed LIMIT 20;
        CREATE VIEW seen AS SELECT n FROM skewed"#
    ));
    for table in ["skewed", r#""a.b".It's"#] {
        database.assert_read_once(table);
    }
    let count = "SELECT count(*) AS n FROM t";
    assert_eq!(
        database.query(database.source("seen"), count),
        json!([{"n": ROWS}])
    );
    let mut inherited = database.source("parent");
    inherited["scan"] = json!({"maxRowsPerSecond": 60});
    assert_eq!(database.query(inherited, count), json!([{"n": 20}]));
}

#[test]
fn the_server_applies_the_filters_that_it_reads_as_sql_does() {
    let database = database(
        r#"CREATE TABLE filters (id int2 PRIMARY KEY, word text COLLATE "und-x-icu", cost numeric(5,2), day date,
            at timestamptz, flag bool);
        INSERT INTO filters VALUES (1, 'a''\', 1.50, '2026-03-01', '2026-03-01 00:00:00.000001Z', true),
            (2, 'B', -0.05, '2026-03-02', '2026-03-01 00:00Z', false), (3, NULL, NULL, NULL, NULL, NULL)"#,
    );
    database.assert_filters(&[
        (r"word = 'a''\' OR word IS NULL", "1 3", 2),
        ("word < 'a' AND id IN (1, 2, 7, 8)", "2", 2),
        ("cost = -0.05 AND day > DATE '2026-03-01'", "2", 1),
        ("at > TIMESTAMP '2026-03-01 00:00:00'", "1", 1),
        ("flag", "1", 1),
        ("at >= $slot + INTERVAL '1 day' OR at IS NULL", "3", 1),
        ("id = 1 OR lower(word) = 'b'", "1 2", 3),
    ]);
}

#[test]
fn a_scan_keeps_to_its_rate_limit() {
    let database = database(
        "CREATE TABLE few (id int PRIMARY KEY); INSERT INTO few SELECT generate_series(1, 30)",
    );
    let mut source = database.source("few");
    source["scan"] = json!({"maxRowsPerSecond": 10});
    let (load, began) = (database.export(source, "SELECT id FROM t"), Instant::now());
    assert_eq!(load.run().source("t")["read"], 30);
    assert!(began.elapsed() > Duration::from_millis(2900));
}

#[test]
fn a_policy_that_would_hide_rows_stops_the_run() {
    let mut database = database(
        "CREATE TABLE secured (id int PRIMARY KEY); INSERT INTO secured VALUES (1), (2);
        CREATE POLICY only_one ON secured USING (id = 1); ALTER TABLE secured ENABLE ROW LEVEL SECURITY",
    );
    let user = database.name.clone();
    database.execute(&format!(
        "CREATE ROLE {user} LOGIN PASSWORD 'p'; GRANT SELECT ON secured TO {user}"
    ));
    database.login = [user.clone(), "p".into()];
    let load = database.export(database.source("secured"), "SELECT id FROM t");
    load.assert_fails(&["row-level security", "secured"]);
    database.execute(&format!("ALTER ROLE {user} BYPASSRLS"));
    assert_eq!(load.run().source("t")["read"], 2);
    database.execute(&format!("DROP OWNED BY {user}; DROP ROLE {user}"));
}

#[test]
fn the_login_and_the_certificate_are_checked() {
    database("CREATE TABLE one AS SELECT 1 AS id").assert_checks_login_and_certificate();
}

#[test]
fn jobs_log_in_with_an_allowed_secret_and_join_a_list_of_uris() {
    let database = database(
        "CREATE TABLE users (id int PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'a'), (2, 'b')",
    );
    let namespace = Namespace::with_operator();
    let bucket = &namespace.bucket;
    bucket.put("one.csv", "id,n\n1,10\n");
    bucket.put("two.csv", "id,n\n2,20\n");
    let login = json!({"username": database.login[0], "password": database.login[1]});
    namespace.secret("bulkload-db", login);
    let orders = json!({"name": "o", "uri": [bucket.uri("one.csv"), bucket.uri("two.csv")], "columns": {"id": "int"}, "lookup": true});
    let tables = json!([{"name": "t", "select": "SELECT name, n FROM t JOIN o USING (id)"}]);
    let target = json!({"name": "out", "files": {"uri": bucket.uri("out"), "format": "csv"}, "tables": tables});
    let mut spec = json!({"sources": [database.source("users"), orders], "targets": [target]});
    namespace.apply(&namespace.load("load", spec.clone()));
    namespace.await_status("load", |status| {
        verdict(status).contains(r#""db" is not among"#)
    });

    spec["sources"][0]["postgres"]["credentialsSecret"] = "bulkload-db".into();
    namespace.apply(&namespace.load("load", spec));
    // The refusal stands until the operator has seen the edit.
    namespace.await_status("load", |status| status["runCount"] == 1);
    namespace.await_runs("load", 1);
    assert_eq!(
        bucket.text("out/t/part-00001.csv"),
        "\"name\",\"n\"\na,10\nb,20\n"
    );
}
