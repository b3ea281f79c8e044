//! Records that have a few of many keys, which the readers and the sinks pass over in their own way.

use std::collections::BTreeMap;

use bulkload_e2e::{
    cassandra::Cassandra,
    cli::Load,
    hbase::{Family, Mutation, Table},
};
use itertools::Itertools;
use serde_json::{Value, json};

use super::{into_hbase, spec};

const KEYS: usize = 100;
const RECORDS: usize = 150;

fn name(key: usize) -> String {
    format!("k{key:02}")
}

/// Up to three keys, which come to include the first, the last and neighbours.
fn values(record: usize) -> BTreeMap<usize, i32> {
    let keys = [record, record + 1, record * 7].map(|key| key % KEYS);
    let keys = keys.into_iter().take(record % 4);
    keys.map(|key| (key, (record * KEYS + key) as i32))
        .collect()
}

fn load(targets: Value) -> Load {
    let line = |record| {
        let members = values(record).into_iter();
        let members = members.map(|(key, value)| format!(r#","{}":{value}"#, name(key)));
        format!("{{\"id\":\"r{record}\"{}}}\n", String::from_iter(members))
    };
    let types = BTreeMap::from_iter((0..KEYS).map(|key| (name(key), "int")));
    let source = json!({"uri": "input.jsonl", "columns": types});
    Load::new(spec(source, "", json!({"targets": targets})))
        .with("input.jsonl", String::from_iter((0..RECORDS).map(line)))
}

#[test]
fn hbase_has_each_value_in_its_column() {
    let table = Table::create(&[Family::new("a"), Family::new("b")], &[]);
    let column = |key| format!("{}:{}", ["a", "b"][key % 2], name(key));
    let mut columns = (0..KEYS).map(|key| format!(r#"{} AS "{}""#, name(key), column(key)));
    let select = format!("SELECT id AS rowkey, {} FROM input", columns.join(", "));
    load(into_hbase(&table, &select)).run();
    let puts = (0..RECORDS).flat_map(|record| {
        values(record).into_iter().map(move |(key, value)| {
            Mutation::put(format!("r{record}")).set(column(key), value.to_be_bytes())
        })
    });
    table.assert_same_as(&table.oracle(&puts.collect_vec()));
}

#[test]
fn cassandra_has_each_value_in_its_column_and_a_missing_one_deletes_only_if_asked() {
    let keyspace = Cassandra::v5().keyspace();
    let kind = |key| if key < 10 { "int static" } else { "int" };
    let columns = (0..KEYS)
        .map(|key| format!("{} {}", name(key), kind(key)))
        .join(", ");
    let tables = ["unset", "delete"].map(|nulls| {
        keyspace.query(&format!(
            "CREATE TABLE $ks.t_{nulls} (id text, c int, {columns}, PRIMARY KEY (id, c))"
        ));
        keyspace.query(&format!(
            "INSERT INTO $ks.t_{nulls} (id, c, k50) VALUES ('r1', 0, -1) USING TIMESTAMP 1"
        ));
        let name = format!("{}.t_{nulls}", keyspace.name);
        json!({"name": name, "nulls": nulls, "select": "SELECT *, 0 AS c FROM input"})
    });
    let cassandra = json!({"contactPoints": keyspace.cluster.contacts});
    load(json!([{"name": "db", "cassandra": cassandra, "tables": tables}])).run();

    for (nulls, kept) in [("unset", Some("r1 k50 -1".to_owned())), ("delete", None)] {
        let expected = (0..RECORDS).flat_map(|record| {
            let values = values(record).into_iter();
            values.map(move |(key, value)| format!("r{record} {} {value}", name(key)))
        });
        let rows = keyspace.query(&format!("SELECT * FROM $ks.t_{nulls}"));
        assert_eq!(rows.len(), RECORDS);
        let found = rows.iter().flat_map(|row| {
            let cells = row.iter().filter(|(name, _)| name.starts_with('k'));
            cells.filter_map(|(name, value)| {
                Some(format!(
                    "{} {name} {}",
                    row["id"].as_ref()?,
                    value.as_ref()?
                ))
            })
        });
        assert_eq!(
            found.sorted().collect_vec(),
            expected.chain(kept).sorted().collect_vec()
        );
    }
}
