//! Counts and queries of Cassandra tables.

use bulkload_e2e::cassandra::{Cassandra, text};
use bulkload_sstable::token::token;
use itertools::Itertools;

use super::*;

pub fn count(keyspace: &Keyspace, table: &str) -> Command {
    count_command(
        "--cassandra",
        &keyspace.cluster.contacts[0],
        &format!("{}.{table}", keyspace.name),
    )
}

/// Fills `t (k, c, n)` with `n` from 0, ten rows to a partition.
pub fn fill(keyspace: &Keyspace, rows: usize) {
    keyspace
        .query("CREATE TABLE $ks.t (k int, c int, n bigint, s text STATIC, PRIMARY KEY (k, c))");
    let insert = format!("INSERT INTO {}.t (k, c, n) VALUES (?, ?, ?)", keyspace.name);
    let row = |n: usize| {
        (
            insert.clone(),
            [n / 10, n % 10, n]
                .map(|value| Some(value.to_string()))
                .into(),
        )
    };
    keyspace
        .cluster
        .write(&(0..rows).map(row).collect::<Vec<_>>());
}

#[test]
fn counts_and_totals_are_the_java_drivers_whatever_is_deleted_expired_or_replaced() {
    for cluster in [Cassandra::v5(), Cassandra::v4()] {
        let keyspace = cluster.keyspace();
        fill(&keyspace, 2000);
        keyspace.flush("t");
        for change in [
            "DELETE FROM $ks.t WHERE k = 3",
            "DELETE FROM $ks.t WHERE k = 4 AND c > 6",
            "DELETE n FROM $ks.t WHERE k = 5 AND c = 0",
            "UPDATE $ks.t SET n = -1 WHERE k = 6 AND c = 0",
            "INSERT INTO $ks.t (k, s) VALUES (-1, 'only a static')",
            "INSERT INTO $ks.t (k, c, n) VALUES (-2, 0, 9) USING TTL 1",
        ] {
            keyspace.query(change);
        }
        while !keyspace
            .query("SELECT n FROM $ks.t WHERE k = -2")
            .is_empty()
        {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        let java = keyspace.query("SELECT count(*) AS rows, sum(n) AS total FROM $ks.t");
        let [rows, total] =
            ["rows", "total"].map(|column| text(&java[0], column).parse::<usize>().unwrap());
        assert_eq!(rows, 1988);

        assert_eq!(number(&mut count(&keyspace, "t")), rows);
        assert_eq!(
            number(count(&keyspace, "t").args(["--consistency", "local_one"])),
            rows
        );
        let load = reading(cassandra_source(&keyspace, "t"));
        assert_eq!(
            query(&load, "SELECT count(*) AS rows, sum(n) AS total FROM t"),
            json!([{"rows": rows, "total": total}])
        );
        assert_eq!(
            query(&load, "SELECT * FROM t WHERE k = 6 AND c < 1"),
            json!([{"k": 6, "c": 0, "s": null, "n": -1}])
        );
    }
}

#[test]
fn more_tombstones_than_one_read_may_meet_are_passed_unless_one_partition_has_them() {
    let token_of = |k: &i32| token(&[&[0, 4], &k.to_be_bytes()[..], b"\0\0\x01j\0"].concat());
    let adjacent = (0..).filter(|k| token_of(k) >> 56 == 5).take(700);
    let keys = adjacent.sorted_by_key(token_of).collect_vec();
    let list = |keys: &[i32]| keys.iter().join(", ");
    let columns = (0..200).map(|number| format!("v{number}")).collect_vec();
    for cluster in [Cassandra::v5(), Cassandra::v4()] {
        let keyspace = cluster.keyspace();
        keyspace.query(&format!(
            "CREATE TABLE $ks.t (k int, j text, c int, {} int, PRIMARY KEY ((k, j), c))",
            columns.join(" int, ")
        ));
        let delete = |rows: String| {
            let columns = columns.join(", ");
            keyspace.query(&format!(
                "DELETE {columns} FROM $ks.t WHERE j = 'j' AND {rows}"
            ));
        };
        for dead in keys[50..650].chunks(100) {
            delete(format!("k IN ({}) AND c = 0", list(dead)));
        }
        let live = [&keys[..50], &keys[650..]].concat();
        keyspace.query(&format!(
            "UPDATE $ks.t SET v0 = 1 WHERE k IN ({}) AND j = 'j' AND c IN (0, 1)",
            list(&live)
        ));
        assert_eq!(number(&mut count(&keyspace, "t")), 200);
        assert_eq!(
            query(
                &reading(cassandra_source(&keyspace, "t")),
                "SELECT sum(k * v0) AS total FROM t"
            ),
            json!([{"total": 2 * live.iter().sum::<i32>()}])
        );

        for dead in keys[50..650].chunks(100) {
            delete(format!("k = -1 AND c IN ({})", list(dead)));
        }
        assert_refused(&mut count(&keyspace, "t"), &["tombstone_failure_threshold"]);
    }
}

#[test]
fn decimals_and_counters_add_up_and_a_misfit_names_its_key() {
    let keyspace = Cassandra::v5().keyspace();
    keyspace.query(
        "CREATE TABLE $ks.sales (shop text, id int, price decimal, PRIMARY KEY ((shop, id)))",
    );
    keyspace.query("CREATE TABLE $ks.hits (page text PRIMARY KEY, hits counter)");
    for (id, price) in [(1, "1.5"), (2, "2.25"), (3, "0.001")] {
        keyspace.query(&format!(
            "INSERT INTO $ks.sales (shop, id, price) VALUES ('a', {id}, {price})"
        ));
        keyspace.query(&format!(
            "UPDATE $ks.hits SET hits = hits + {id} WHERE page = 'p{}'",
            id % 2
        ));
    }
    assert_eq!(
        query(
            &reading(cassandra_source(&keyspace, "hits")),
            "SELECT sum(hits) AS n FROM t"
        ),
        json!([{"n": 6}])
    );
    let priced = |declared| {
        reading(with(
            cassandra_source(&keyspace, "sales"),
            "columns",
            json!({"price": declared}),
        ))
    };
    let total = "SELECT sum(price)::text AS total FROM t";
    assert_eq!(
        query(&priced("decimal(9,3)"), total),
        json!([{"total": "3.751"}])
    );
    let phrases = [
        "row ‹shop = 'a', id = 3›",
        "column price",
        "‹0.001› does not fit",
    ];
    assert_refused(&mut query_command(&priced("decimal(9,2)"), total), &phrases);
    // Only that partition is read, so the misfit is not met.
    assert_eq!(
        query(
            &priced("decimal(9,2)"),
            &format!("{total} WHERE shop = 'a' AND id = 2")
        ),
        json!([{"total": "2.25"}])
    );

    assert_refused(
        &mut query_command(&priced("date"), total),
        &["columns.price", "cast it in the SQL"],
    );
    assert_refused(
        count(&keyspace, "sales")
            .args(["--connection", "{credentialsSecret: x}"])
            .env("BULKLOAD_SECRETS", "."),
        &["Secret `x`"],
    );
    assert_refused(
        &mut count(&keyspace, "sale"),
        &["there is no table `sale`", "hits, sales"],
    );
    assert_refused(
        count(&keyspace, "sales").args(["--datacenter", "far"]),
        &["no replica in `far`"],
    );
}

#[test]
fn a_table_that_goes_in_mid_scan_fails_the_query() {
    let keyspace = Cassandra::v5().keyspace();
    fill(&keyspace, 1000);
    let (_load, scan) = Stalled::start(cassandra_source(&keyspace, "t"), "n", 10_000);
    keyspace.query("DROP TABLE $ks.t");
    let (rows, log) = scan.finish();
    assert!(rows.is_none() && log.contains("tokens"), "{log}");
}

#[test]
fn numbers_of_any_size_are_never_compared_as_text() {
    let keyspace = Cassandra::v5().keyspace();
    keyspace.query("CREATE TYPE $ks.price (label text, amount decimal)");
    keyspace.query(
        "CREATE TABLE $ks.t (k varint PRIMARY KEY, v decimal, l list<decimal>, p frozen<price>)",
    );
    keyspace
        .query("INSERT INTO $ks.t (k, v, l, p) VALUES (9, 9.5, [9.5], {label: 'a', amount: 9.5})");
    keyspace.query("INSERT INTO $ks.t (k, v, l, p) VALUES (10, 100.25, [100.25], {label: 'b', amount: 100.25})");
    let load = reading(cassandra_source(&keyspace, "t"));
    for sql in [
        "SELECT max(v) FROM t",
        "SELECT sum(v) FROM t",
        "SELECT v + 1 FROM t",
        "SELECT k FROM t ORDER BY k",
        "SELECT k FROM t WHERE v > '10'",
        "SELECT k FROM t WHERE v = '9.50'",
        "SELECT count(*) FROM t GROUP BY v",
        "SELECT min(x) FROM (SELECT coalesce(v, '0') AS x FROM t UNION ALL SELECT '1')",
        "SELECT first_value(k ORDER BY v) FROM t",
        "SELECT rank() OVER (ORDER BY k) FROM t",
        "SELECT max(x) FROM (SELECT unnest(l) AS x FROM t)",
        "SELECT max(p['amount']) FROM t",
    ] {
        assert_refused(
            &mut query_command(&load, sql),
            &["is read as text; give it a type"],
        );
    }
    for (sql, want) in [
        ("SELECT max(v::decimal(10,2)) AS x FROM t", json!(100.25)),
        ("SELECT v AS x FROM t WHERE k = '9'", json!("9.5")),
        ("SELECT max(p['label']) AS x FROM t", json!("b")),
        (
            "SELECT count(*) AS x FROM (SELECT k FROM t UNION SELECT k FROM t)",
            json!(2),
        ),
    ] {
        assert_eq!(query(&load, sql), json!([{"x": want}]), "{sql}");
    }
    let typed = reading(with(
        cassandra_source(&keyspace, "t"),
        "columns",
        json!({"v": "decimal(10,2)", "k": "text"}),
    ));
    assert_eq!(
        query(&typed, "SELECT max(v) AS v, max(k) AS k FROM t"),
        json!([{"v": 100.25, "k": "9"}])
    );
}
