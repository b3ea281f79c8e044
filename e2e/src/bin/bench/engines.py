"""Runs a SELECT over the events in a general engine, into sorted Parquet, or checks that all sides' rows are the same."""

import os
import sys
from pathlib import Path

COLUMNS = {
    "event_id": "string", "ts": "timestamp", "user_id": "string", "campaign_id": "string",
    "ad_id": "string", "type": "string", "cost": "bigint", "url": "string",
}


def run_duckdb(events: Path, select: str, folder: Path) -> None:
    import duckdb

    (folder / "duckdb").mkdir()
    duckdb.sql("SET preserve_insertion_order = false")
    duckdb.read_csv(str(events / "*.csv"), header=True, auto_detect=False, columns=COLUMNS).create_view("events")
    duckdb.sql(f"FROM ({select}) ORDER BY rowkey").write_parquet(str(folder / "duckdb/0.parquet"), compression="lz4")


def run_polars(events: Path, select: str, folder: Path) -> None:
    import polars

    (folder / "polars").mkdir()
    kinds = {"string": polars.String, "timestamp": polars.Datetime("us", "UTC"), "bigint": polars.Int64}
    table = polars.scan_csv(events / "*.csv", schema={name: kinds[kind] for name, kind in COLUMNS.items()})
    rows = polars.SQLContext(events=table).execute(select).sort("rowkey")
    rows.sink_parquet(folder / "polars/0.parquet", compression="lz4")


def run_chdb(events: Path, select: str, folder: Path) -> None:
    import chdb

    kinds = {"string": "String", "timestamp": "DateTime64(3, 'UTC')", "bigint": "Int64"}
    schema = ", ".join(f"{name} {kinds[kind]}" for name, kind in COLUMNS.items())
    chdb.query(f"""
        INSERT INTO FUNCTION file('{folder}/chdb/0.parquet', Parquet)
        WITH events AS (SELECT * FROM file('{events}/*.csv', CSVWithNames, $${schema}$$))
        {select} ORDER BY rowkey
        SETTINGS date_time_input_format = 'best_effort', output_format_parquet_compression_method = 'lz4'
    """)


def run_pyspark(events: Path, select: str, folder: Path) -> None:
    from pyspark.sql import SparkSession

    settings: dict[str, str] = {
        "spark.driver.memory": "6g",
        "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
        "spark.driver.host": "127.0.0.1",
        "spark.sql.shuffle.partitions": str(2 * len(os.sched_getaffinity(0))),
        "spark.ui.enabled": "false",
    }
    spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    schema = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())
    spark.read.csv(str(events), header=True, schema=schema).createTempView("events")
    # A global sort would run the query twice, once to sample it.
    spark.sql(select).sortWithinPartitions("rowkey").write.parquet(str(folder / "pyspark"), compression="lz4_raw")


def compare(folder: Path) -> None:
    import duckdb

    sides = [side for side in ["bulkload", *ENGINES] if (folder / side).exists()]
    tables = [duckdb.read_parquet(str(folder / side / "*.parquet")) for side in sides]
    digests = [table.aggregate("count(*), sum(hash(*COLUMNS(*)))").fetchall()[0] for table in tables]
    assert len(set(digests)) == 1, digests
    print(len(sides), digests[0][0])


ENGINES = {"duckdb": run_duckdb, "polars": run_polars, "chdb": run_chdb, "pyspark": run_pyspark}


if __name__ == "__main__":
    command, events, select, folder = sys.argv[1:]
    if command == "compare":
        compare(Path(folder))
    else:
        ENGINES[command](Path(events), select, Path(folder))
