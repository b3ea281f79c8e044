//! Random input and queries give what one plain DataFusion query gives, however the work is divided.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, StringArray},
    compute::cast,
    datatypes::DataType,
    record_batch::RecordBatch,
    util::display::array_value_to_string,
};
use datafusion::prelude::{SessionConfig, SessionContext};
use itertools::Itertools;
use rand::{
    RngExt, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};
use serde_json::json;

use super::{Cells, Project, write};

const SEEDS: u64 = 24;

const VALUES: &[&str] = &[
    "n",
    "n * 3 - id",
    "d",
    "d + 1",
    "x",
    "upper(s)",
    "coalesce(s, g)",
    "CASE WHEN n > 0 THEN s END",
];
const FILTERS: &[&str] = &[
    "true",
    "n > 0",
    "g <> 'g1' AND d < 200",
    "s IS NULL OR n % 2 = 0",
    "id < 0",
];
const COMBINED: &[&str] = &[
    "count(*)",
    "count(s)",
    "sum(n)",
    "sum(n + 1)",
    "sum(d)",
    "avg(n)",
    "avg(d)",
    "min(s)",
    "max(n)",
    "bool_or(n > 900)",
    "bit_xor(id)",
    "sum(n) FILTER (WHERE s > 'b')",
];
const SHIPPED: &[&str] = &[
    "count(DISTINCT s)",
    "sum(DISTINCT n)",
    "sum(x)",
    "avg(x)",
    "max(x)",
    "median(n)",
    "count(DISTINCT g) FILTER (WHERE n > 0)",
];
/// A plain query may have only one of these.
const ORDERED: &[&str] = &[
    "string_agg(g, '' ORDER BY n, id)",
    "string_agg(DISTINCT g, ',' ORDER BY g)",
    "array_to_string(array_agg(id ORDER BY id DESC), ' ')",
    "first_value(s ORDER BY d DESC, id)",
    "last_value(n ORDER BY id)",
];

fn columns(random: &mut StdRng, choices: &[&str]) -> String {
    let chosen = choices.sample(random, 3).enumerate();
    chosen
        .map(|(number, value)| format!("CAST({value} AS VARCHAR) AS \"f:c{number}\""))
        .join(", ")
}

/// Only the first shapes repeat a key, since a plain query fixes no order for the others.
fn select(random: &mut StdRng, shape: usize) -> String {
    let filter = FILTERS.choose(random).unwrap();
    let (values, combined) = (columns(random, VALUES), columns(random, COMBINED));
    let mut mixed: Vec<_> = [SHIPPED, &COMBINED[..4]]
        .concat()
        .sample(random, 3)
        .copied()
        .collect();
    mixed.extend(ORDERED.choose(random));
    let mixed = columns(random, &mixed);
    let totals = if random.random() { &combined } else { &mixed };
    match shape {
        0 => format!("SELECT k AS rowkey, {values} FROM t WHERE {filter}"),
        1 => format!(
            "SELECT k || e AS rowkey, {values} FROM (SELECT *, unnest(string_to_array(s, ' ')) e FROM t)"
        ),
        2 => format!(
            "SELECT k AS rowkey, {combined} FROM t WHERE {filter} GROUP BY k HAVING count(*) > 1"
        ),
        3 => format!("SELECT k || ':' || g AS rowkey, {mixed} FROM t WHERE {filter} GROUP BY g, k"),
        4 => format!(
            "SELECT 'k5' AS rowkey, {totals}, CAST(count(*) AS VARCHAR) AS \"f:all\" FROM t WHERE {filter}"
        ),
        5 => format!(
            "SELECT k || '-' || id AS rowkey, {values} FROM t WHERE {filter} UNION ALL SELECT g, {totals} FROM t GROUP BY g \
             UNION ALL SELECT 'k' || coalesce(n % 10, 11), {combined} FROM t GROUP BY 1"
        ),
        6 => format!(
            "SELECT k || '-' || id || coalesce(label, '') AS rowkey, {values} FROM t LEFT JOIN l ON g = code AND n < top"
        ),
        7 => format!(
            "SELECT label || k AS rowkey, {totals} FROM l JOIN t ON code = g WHERE {filter} GROUP BY 1"
        ),
        8 => "SELECT DISTINCT k || g AS rowkey, g AS \"f:g\" FROM t".into(),
        _ => format!(
            "SELECT k AS rowkey, {combined} FROM (SELECT * FROM t WHERE {filter} UNION ALL SELECT * FROM t) GROUP BY k"
        ),
    }
}

fn table(random: &mut StdRng) -> RecordBatch {
    let (rows, keys) = (
        random.random_range(200..1500),
        [3, 40, 900][random.random_range(0..3)],
    );
    let mut numbers = |most: i64, nullable: bool| -> Vec<Option<i64>> {
        (0..rows)
            .map(|_| {
                Some(random.random_range(0..most))
                    .filter(|_| !nullable || random.random_ratio(5, 6))
            })
            .collect()
    };
    let text = |numbers: Vec<Option<i64>>, spell: fn(i64) -> String| {
        Arc::new(
            numbers
                .into_iter()
                .map(|number| number.map(spell))
                .collect::<StringArray>(),
        ) as ArrayRef
    };
    // Line breaks that look like the start of a record make a split's guess go wrong.
    let words = |number| {
        [
            "a",
            "b c",
            "c c a",
            "d,\"e\"",
            "x\n1,k1,g1,1,1,1,y\n2,k2,g2,2,2,2,z\n",
        ][number as usize]
            .into()
    };
    let cents: Decimal128Array = numbers(99_999, true)
        .into_iter()
        .map(|cents| cents.map(i128::from))
        .collect();
    RecordBatch::try_from_iter([
        (
            "id",
            Arc::new(Int64Array::from_iter_values(0..rows)) as ArrayRef,
        ),
        (
            "k",
            text(numbers(keys, false), |number| format!("k{number}")),
        ),
        ("g", text(numbers(4, false), |number| format!("g{number}"))),
        (
            "n",
            Arc::new(
                numbers(2000, true)
                    .into_iter()
                    .map(|n| n.map(|n| n - 1000))
                    .collect::<Int64Array>(),
            ),
        ),
        (
            "d",
            Arc::new(cents.with_precision_and_scale(10, 2).unwrap()),
        ),
        (
            "x",
            Arc::new(
                numbers(4000, true)
                    .into_iter()
                    .map(|x| x.map(|x| x as f64 / 8.0))
                    .collect::<Float64Array>(),
            ),
        ),
        ("s", text(numbers(5, true), words)),
    ])
    .unwrap()
}

fn csv(batch: &RecordBatch) -> String {
    let line = |row| {
        let field = |column: &ArrayRef| match array_value_to_string(column, row).unwrap() {
            text if text.contains([',', '"', '\n']) => format!("\"{}\"", text.replace('"', "\"\"")),
            text => text,
        };
        batch.columns().iter().map(field).join(",") + "\n"
    };
    batch
        .schema()
        .fields()
        .iter()
        .map(|field| field.name())
        .join(",")
        + "\n"
        + &(0..batch.num_rows()).map(line).join("")
}

/// Puts the query's rows one by one.
async fn expected(context: &SessionContext, select: &str) -> Cells {
    // DataFusion cuts an average of decimals off, where we round it.
    let select = &select.replace(
        "avg(d)",
        "CAST(avg(CAST(d AS decimal(30,12))) AS decimal(14,6))",
    );
    let mut cells = Cells::new();
    for batch in context
        .sql(select)
        .await
        .expect(select)
        .collect()
        .await
        .expect(select)
    {
        let columns = batch
            .columns()
            .iter()
            .map(|column| cast(column, &DataType::Utf8).unwrap())
            .collect_vec();
        for (field, column) in batch.schema().fields().iter().zip(&columns).skip(1) {
            for (key, value) in columns[0]
                .as_string::<i32>()
                .iter()
                .zip(column.as_string::<i32>())
            {
                cells.extend(value.map(|value| {
                    (
                        (key.unwrap().into(), field.name()[2..].into()),
                        value.into(),
                    )
                }));
            }
        }
    }
    cells
}

#[tokio::test(flavor = "multi_thread")]
async fn every_division_of_the_work_equals_one_plain_query() {
    let lookup = RecordBatch::try_from_iter([
        (
            "code",
            Arc::new(StringArray::from(vec![
                Some("g0"),
                Some("g1"),
                Some("g1"),
                None,
            ])) as ArrayRef,
        ),
        (
            "label",
            Arc::new(StringArray::from(vec!["zero", "one", "uno", "none"])),
        ),
        ("top", Arc::new(Int64Array::from(vec![0, 500, -500, 0]))),
    ])
    .unwrap();
    for seed in 0..SEEDS {
        let mut random = StdRng::seed_from_u64(seed);
        let rows = table(&mut random);
        let types = json!({"id": "bigint", "n": "bigint", "d": "decimal(10,2)", "x": "double"});
        let mut project = Project::new(types).lookup("l", json!({"top": "bigint"}), &csv(&lookup));
        let per_file = rows.num_rows().div_ceil(random.random_range(1..5));
        for start in (0..rows.num_rows()).step_by(per_file) {
            let part = rows.slice(start, per_file.min(rows.num_rows() - start));
            project = project.file(&format!("t/{start:05}.csv"), &csv(&part));
        }
        let mut shapes = (0..10).collect_vec();
        shapes.shuffle(&mut random);
        let selects = shapes[..4]
            .iter()
            .map(|&shape| select(&mut random, shape))
            .collect_vec();

        let context =
            SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
        context.register_batch("t", rows.clone()).unwrap();
        context.register_batch("l", lookup.clone()).unwrap();
        let divisions = [
            (1, None, 64 << 20, 64 << 20),
            (2, Some(20_000), 1, 0),
            (4, Some(2500), 100_000, 0),
        ];
        for (threads, task_bytes, task_memory, run_memory) in divisions {
            let mut request = project.request(&selects.iter().map(String::as_str).collect_vec());
            request.budget = bulkload_connector::budget::Budget {
                overlap_memory: 0,
                threads,
                processes: 1,
                task_memory,
                run_memory,
                task_bytes,
            };
            let (report, tables) = write(request)
                .await
                .unwrap_or_else(|error| panic!("seed {seed}: {error}\n{selects:#?}"));
            assert_eq!(
                report.sources[0].accepted,
                rows.num_rows() as u64,
                "seed {seed}"
            );
            for (select, found) in selects.iter().zip(tables) {
                let wanted = expected(&context, select).await;
                let difference = found
                    .iter()
                    .zip_longest(&wanted)
                    .find(|pair| pair.clone().both().is_none_or(|(a, b)| a != b));
                assert_eq!(difference, None, "seed {seed}, {threads} threads: {select}");
            }
        }
    }
}
