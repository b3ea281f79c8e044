use bulkload_e2e::output;
use serde_json::json;

use super::{Database, ROWS, exported};

fn database(sql: &str) -> Database {
    let variables = ["MYSQL_HOST", "MYSQL_TCP_PORT", "MYSQL_USER", "MYSQL_PWD"];
    let database = Database::create("mysql", variables);
    database.execute(sql);
    database
}

#[test]
fn every_type_arrives_equal_in_cassandra() {
    let database = database(
        r#"SET time_zone = '+09:00';
        CREATE TABLE kinds (id int PRIMARY KEY, a_tiny tinyint, u_tiny tinyint unsigned, u_small smallint unsigned,
            u_medium mediumint unsigned, u_int int(12) unsigned zerofill, a_big bigint, u_big bigint unsigned,
            a_price decimal(6,2), a_wide decimal(50,4), a_float float, a_double double, a_flag bit(1), a_bits bit(64),
            a_text text, a_latin varchar(9) CHARACTER SET latin1, a_enum enum('a unsigned', 'b'), a_set set('x', '[1]', 'z'),
            a_json json, a_binary binary(3), a_blob blob, a_year year, a_date date, a_time time(6), a_local datetime(3),
            a_moment timestamp(3) NULL, `Mixed ``Case` text);
        INSERT INTO kinds VALUES
            (1, -128, 255, 65535, 16777215, 4294967295, -9223372036854775808, 18446744073709551615, -1234.50,
             123456789012345678901234567890123456789012.0010, 1.2345678, 0.30000000000000004e0, 1, 18446744073709551615,
             ' a\t\0\\N\n😀 ', 'é€', 'a unsigned', '[1],z', '{"a": 1}', X'ff', X'00fbff', 2155, '1000-01-01', '23:59:59.999999',
             '2026-07-01 12:00:00.5', '2026-10-25 09:30:00.001', 'x'),
            (2, 0, 0, 0, 0, 7, 0, 0, 0, 0, 16777216, 1e308, 0, 0, '', '', 'b', '', 'null', '', '', 1901, '9999-12-31', '00:00',
             NULL, NULL, '');
        INSERT INTO kinds (id) VALUES (3);"#,
    );
    let columns = r#"id int PRIMARY KEY, a_tiny tinyint, u_tiny int, u_small int, u_medium int, u_int bigint, a_big bigint,
        u_big varint, a_price decimal, a_wide decimal, a_float float, a_double double, a_flag boolean, a_bits varint,
        a_text text, a_latin text, a_enum text, a_set set<text>, a_json text, a_binary blob, a_blob blob, a_year int,
        a_date date, a_time time, a_local timestamp, a_moment timestamp, "Mixed `Case" text"#;
    let mixed = "\"Mixed `Case\"";
    let rows = [
        json!({"id": 1, "a_tiny": -128, "u_tiny": 255, "u_small": 65535, "u_medium": 16777215, "u_int": u32::MAX,
            "a_big": i64::MIN, "u_big": u64::MAX, "a_price": "-1234.50", "a_wide": "123456789012345678901234567890123456789012.0010",
            "a_float": "1.2345678", "a_double": "0.30000000000000004", "a_flag": true, "a_bits": u64::MAX,
            "a_text": " a\t\0\\N\n😀 ", "a_latin": "é€", "a_enum": "a unsigned", "a_set": ["[1]", "z"], "a_json": "{\"a\": 1}",
            "a_binary": "0xff0000", "a_blob": "0x00fbff", "a_year": 2155, "a_date": "1000-01-01", "a_time": "23:59:59.999999",
            "a_local": "2026-07-01 10:00:00.500Z", "a_moment": "2026-10-25 00:30:00.001Z", mixed: "x"}),
        json!({"id": 2, "a_tiny": 0, "u_tiny": 0, "u_small": 0, "u_medium": 0, "u_int": 7, "a_big": 0, "u_big": 0,
            "a_price": "0.00", "a_wide": "0.0000", "a_float": "16777216", "a_double": "1e308", "a_flag": false, "a_bits": 0,
            "a_text": "", "a_latin": "", "a_enum": "b", "a_json": "null", "a_binary": "0x000000", "a_blob": "0x",
            "a_year": 1901, "a_date": "9999-12-31", "a_time": "00:00:00", mixed: ""}),
        json!({"id": 3}),
    ];
    database.assert_arrives(columns, &rows);
}

/// MySQL stores the sign, and MariaDB does not.
#[test]
fn a_zero_has_the_sign_that_the_servers_client_shows() {
    let database =
        database("CREATE TABLE zeros (a float, b double); INSERT INTO zeros VALUES (-0e0, -0e0)");
    let shown = output(&mut database.client(Some(&database.name), "SELECT * FROM zeros"));
    let load = database.export(database.source("zeros"), "SELECT * FROM t");
    load.run();
    let bits = |row: &str| {
        let values = row.split(['\t', ',']);
        Vec::from_iter(values.map(|it| it.parse::<f64>().unwrap().to_bits()))
    };
    assert_eq!(bits(&exported(&load)), bits(shown.lines().last().unwrap()));
}

#[test]
fn a_value_that_sql_cannot_hold_is_refused_by_name() {
    let database = database(
        "SET sql_mode = '';
        CREATE TABLE odd (id int PRIMARY KEY, zero date, no_day datetime, never timestamp NULL, span time, back time);
        INSERT INTO odd VALUES (1, '0000-00-00', '2026-03-00 01:00', 0, '838:59:59', '-00:00:01');
        CREATE TABLE places (id int PRIMARY KEY, place point)",
    );
    database.assert_bad_until_text(&[
        ("zero", "0000-00-00"),
        ("no_day", "2026-03-00 01:00:00"),
        ("never", "0000-00-00 00:00:00"),
        ("span", "838:59:59"),
        ("back", "-00:00:01"),
    ]);
    let places = |select| database.export(database.source("places"), select);
    places("SELECT * FROM t").assert_fails(&["column place is a point"]);
    places("SELECT id FROM t").run();
}

#[test]
fn each_row_is_read_once_whatever_the_key() {
    let database = database(&format!(
        r"CREATE TABLE ten (d int); INSERT INTO ten VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
        CREATE TABLE skewed (id bigint unsigned PRIMARY KEY, n int);
        INSERT INTO skewed SELECT IF(n < 9, n, 18446744073709500000 + n), n FROM (
            SELECT 1 + a.d + 10 * b.d + 100 * c.d + 1000 * e.d + 10000 * f.d AS n FROM ten a, ten b, ten c, ten e, ten f) numbers
            WHERE n <= {ROWS};
        CREATE TABLE `It's ``a` (word varchar(9) CHARACTER SET latin1, bytes varbinary(4), `a``t` datetime(6), n int,
            PRIMARY KEY (word, bytes, `a``t`));
        INSERT INTO `It's ``a` SELECT ELT(n % 7 + 1, 'a''', 'B\\', 'é', '', 'b\\', 'E ', 'Z'), IF(n % 2, X'ff00', X'27'),
            TIMESTAMP '2026-01-01 00:00:00' + INTERVAL n MICROSECOND, n FROM skewed;
        SET sql_mode = 'ALLOW_INVALID_DATES';
        CREATE TABLE undated (day date, at datetime, n int, PRIMARY KEY (day, at, n));
        INSERT INTO undated SELECT ELT(n % 6 + 1, '0000-00-00', '2026-00-00', '2026-02-28', '2026-02-30', '2026-02-31', '2026-03-01'),
            ELT(n % 5 + 1, '0000-00-00', '0001-01-01', '2026-04-00 01:00', '2026-04-31 01:00', '2026-05-01'), n FROM skewed;
        CREATE TABLE ranked (level enum('z', 'a'), n int, PRIMARY KEY (level, n));
        INSERT INTO ranked SELECT n % 2 + 1, n FROM skewed WHERE n <= 20"
    ));
    for table in ["skewed", "It's `a", "undated"] {
        database.assert_read_once(table);
    }
    let mut ranked = database.source("ranked");
    ranked["scan"] = json!({"maxRowsPerSecond": 60});
    assert_eq!(
        database.query(ranked, "SELECT count(*) AS n FROM t"),
        json!([{"n": 20}])
    );
}

#[test]
fn the_server_applies_the_filters_that_it_reads_as_sql_does() {
    let database = database(
        r"CREATE TABLE filters (id smallint PRIMARY KEY, word text, cost decimal(5,2), day date, at timestamp(6) NULL,
            big bigint unsigned);
        INSERT INTO filters VALUES (1, 'b', 1.50, '2026-03-01', '2026-03-01 00:00:00.000001', 18446744073709551615),
            (2, 'B', -0.05, '2026-03-02', '2026-03-01 00:00', 18446744073709551614), (3, NULL, NULL, NULL, NULL, NULL)",
    );
    database.assert_filters(&[
        ("word = 'b'", "1", 2),
        ("word <> 'b'", "2", 3),
        ("cost = -0.05 AND day > DATE '2026-03-01'", "2", 1),
        (
            "at > TIMESTAMP '2026-03-01 00:00:00' OR at IS NULL",
            "1 3",
            2,
        ),
        ("big < 18446744073709551615", "2", 1),
    ]);
}

#[test]
fn the_login_and_the_certificate_are_checked() {
    let mut database = database("CREATE TABLE one AS SELECT 1 AS id");
    // MySQL asks for the password itself at an account's first login, and then only for a proof.
    let user = database.name[..20].to_owned();
    let create = format!(
        "CREATE USER {user} IDENTIFIED BY 'a long password, with an é'; GRANT SELECT ON one TO {user};"
    );
    database.execute(&create);
    database.login = [user.clone(), "a long password, with an é".into()];
    assert_eq!(
        database.query(database.source("one"), "SELECT * FROM t"),
        json!([{"id": 1}])
    );
    database.execute(&format!("DROP USER {user}; {create}"));
    database.assert_checks_login_and_certificate();
    database.execute(&format!("DROP USER {user}"));
}
