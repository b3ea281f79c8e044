"""Makes and changes tables with the formats' own libraries, and saves what those read at each version.

usage: lake.py FUNCTION FOLDER

`cases.json` lists each source's fields, with a plain Parquet file of the rows that it must give.
"""

import datetime as dt
import json
import os
import re
import sys
import time
import uuid
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq

UTC = dt.timezone.utc
FOLDER = Path(sys.argv[2])
CASES = []
PARTS = ["a b/c=%2F:é", None, "plain"]
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "part": pa.string(),
        "day": pa.date32(),
        "Note": pa.string(),
        "n": pa.int32(),
        "x": pa.float32(),
        "price": pa.decimal128(9, 2),
        "ok": pa.bool_(),
        "raw": pa.binary(),
        "ts": pa.timestamp("us", "UTC"),
        "local": pa.timestamp("us"),
        "tags": pa.list_(pa.struct({"k": pa.string()})),
        "attrs": pa.map_(pa.string(), pa.int64()),
        "geo": pa.struct({"lat": pa.float64(), "name": pa.string()}),
    }
)


def rows(start, stop, schema=SCHEMA, **more):
    def row(i):
        moment = dt.datetime(2026, 3, 1) + dt.timedelta(days=i // 10, microseconds=i * 1001)
        values = {
            "Note": f"note {i}", "n": -i, "x": i / 10, "price": Decimal(i) / 100, "ok": i % 2 == 0, "raw": bytes([255, i]),
            "local": moment, "tags": [{"k": str(i)}], "attrs": {"a": i}, "geo": {"lat": i / 3, "name": f"place {i}"},
        }  # fmt: skip
        keys = {"id": i, "part": PARTS[i % 3], "day": moment.date(), "ts": moment.replace(tzinfo=UTC)}
        return keys | (values if i % 7 else {}) | more

    return pa.Table.from_pylist([row(i) for i in range(start, stop)], schema)


def expect(table, /, **source):
    name = f"expected/{len(CASES)}.parquet"
    (FOLDER / "expected").mkdir(exist_ok=True)
    pq.write_table(table, FOLDER / name)
    CASES.append({"source": source, "expected": name})


def now():
    """A time after all commits so far, and before the next."""
    time.sleep(0.005)
    moment = dt.datetime.now(UTC).isoformat()
    time.sleep(0.005)
    return moment


def delta():
    from deltalake import DeltaTable, write_deltalake

    path = FOLDER / "t"
    write_deltalake(path, rows(0, 20), partition_by=["part", "day"])
    write_deltalake(path, rows(20, 40), mode="append")
    DeltaTable(path).delete("id % 4 = 1")
    expect(DeltaTable(path).to_pyarrow_table(), uri="t", asOf=now())
    DeltaTable(path).create_checkpoint()
    DeltaTable(path).update({"n": "n * 1000"}, predicate="id < 5")
    wider = SCHEMA.set(13, pa.field("geo", pa.struct([*SCHEMA[13].type, ("alt", pa.int32())]))).append(pa.field("extra", pa.int8()))
    write_deltalake(path, rows(40, 50, wider, extra=1, geo={"alt": 9}), mode="append", schema_mode="merge")
    DeltaTable(path).optimize.compact()
    for version in range(DeltaTable(path).version()):
        expect(DeltaTable(path, version).to_pyarrow_table(), uri="t", version=version)
    expect(DeltaTable(path).to_pyarrow_table(), uri="t/")

    path = FOLDER / "cleaned"
    for start in 0, 3, 6:
        write_deltalake(path, rows(start, start + 3), mode="append", partition_by=["ts", "ok", "price"])
        if start == 3:
            DeltaTable(path).create_checkpoint()
    (path / "_delta_log" / f"{0:020}.json").unlink()
    expect(DeltaTable(path).to_pyarrow_table(), uri="cleaned", format="delta")


def delta_in_local_time():
    """The log is respelled as older writers have it. `spark_delta` has one that Spark itself spells so."""
    from deltalake import DeltaTable, write_deltalake

    def local(found):
        moment = dt.datetime.fromisoformat(found[1]).astimezone(ZoneInfo("Europe/Berlin"))
        return f'"ts":"{moment:%Y-%m-%d %H:%M:%S.%f}"'

    path = FOLDER / "t"
    for added in rows(0, 3), rows(3, 6), rows(6, 7, ts=dt.datetime(2026, 10, 25, 0, 30, tzinfo=UTC)):
        write_deltalake(path, added, mode="append", partition_by=["ts"])
    expect(DeltaTable(path, 1).to_pyarrow_table(), uri="t", version=1, partitionTimeZone="Europe/Berlin")
    for version in 0, 2:
        commit = path / "_delta_log" / f"{version:020}.json"
        commit.write_text(re.sub('"ts":"([^"]*Z)"', local, commit.read_text()))


def iceberg():
    from pyiceberg.catalog.sql import SqlCatalog
    from pyiceberg.transforms import BucketTransform, DayTransform
    from pyiceberg.types import BinaryType, DateType, DecimalType, DoubleType, IntegerType, LongType, StringType, TimestamptzType

    catalog = SqlCatalog("test", uri="sqlite://", warehouse=FOLDER.as_uri())
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", SCHEMA, location=(FOLDER / "t").as_uri())
    table.append(rows(0, 10))
    with table.update_spec() as spec:
        spec.add_identity("part").add_field("ts", DayTransform()).add_field("id", BucketTransform(2))
    table.append(rows(10, 40))
    table.delete("id in (1, 12, 25)")
    expect(table.scan().to_arrow(), uri="t", asOf=now())
    with table.update_schema() as schema:
        schema.rename_column("Note", "remark").rename_column("geo.name", "label").delete_column("ok")
        schema.update_column("n", LongType()).update_column("x", DoubleType()).add_column(("geo", "alt"), IntegerType())
    with table.update_schema() as schema:
        schema.add_column("ok", StringType()).add_column(("geo", "name"), StringType()).move_first("remark")
    table.append(rows(40, 50, table.schema().as_arrow(), ok="new", remark="r", geo={"alt": 9, "name": "new"}))
    for snapshot in table.snapshots():
        expect(table.scan(snapshot_id=snapshot.snapshot_id).to_arrow(), uri="t", version=snapshot.snapshot_id)
    expect(table.scan().to_arrow(), uri="t")
    expect(table.scan().to_arrow(), uri=table.metadata_location)

    # Files with no field ids, in the first format. They have no NULL list of structs, which pyiceberg reads as empty.
    plain = rows(1, 6).append_column("uid", pa.array([uuid.UUID(int=i).bytes for i in range(5)], pa.uuid()))
    pq.write_table(plain, FOLDER / "plain.parquet")
    table = catalog.create_table("db.old", plain.schema, location=(FOLDER / "old").as_uri(), properties={"format-version": "1"})
    table.add_files([(FOLDER / "plain.parquet").as_uri()])
    with table.update_schema() as schema:
        schema.rename_column("n", "number")
    expect(table.scan().to_arrow(), uri="old", format="iceberg")

    # A default fills the rows that are older than its column, and no NULL that is written later.
    table = catalog.create_table("db.grown", SCHEMA, location=(FOLDER / "grown").as_uri())
    table.append(rows(1, 3))
    defaults = {
        StringType(): "it's", LongType(): -7, DoubleType(): 0.1, DecimalType(9, 2): Decimal("1.50"), BinaryType(): b"\0\xff",
        DateType(): dt.date(2026, 3, 1), TimestamptzType(): dt.datetime(2026, 3, 1, 1, 2, 3, 4, UTC),
    }  # fmt: skip
    with table.update_schema() as schema:
        for number, (kind, value) in enumerate(defaults.items()):
            schema.add_column(f"added{number}", kind, default_value=value)
    table.append(rows(3, 5, table.schema().as_arrow()))
    assert set(table.scan().to_arrow()["added1"].to_pylist()) == {-7, None}
    expect(table.scan().to_arrow(), uri="grown")


def spark_session():
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.extraClassPath": os.environ["LAKE_JARS"] + "/*",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": str(FOLDER),
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension,"
        "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        # It would keep deleted keys in a type that the column no longer has.
        "spark.sql.iceberg.executor-cache.enabled": "false",
        "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.ice.type": "hadoop",
        "spark.sql.catalog.ice.warehouse": str(FOLDER),
    }
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    return SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()


def numbers(start, stop):
    return f"""SELECT id, cast(id % 2 AS int) AS part, cast(id % 100 AS int) AS n, cast(id / 10 AS float) AS x,
        timestamp_micros(1700000000000000 + id) AS ts, named_struct('a', id, 'b', array(named_struct('c', string(id)))) AS s
        FROM range({start}, {stop})"""


def spark_delta():
    spark = spark_session()
    spark.conf.set("parquet.block.size", "65536")
    for name, settings in {
        "by_name": "'delta.columnMapping.mode' = 'name', 'delta.checkpointPolicy' = 'v2'",
        "by_id": "'delta.columnMapping.mode' = 'id', 'delta.enableInCommitTimestamps' = 'true'",
    }.items():
        spark.conf.set("spark.databricks.delta.checkpoint.partSize", "2")
        common = "'delta.enableDeletionVectors' = 'true', 'delta.enableTypeWidening' = 'true', 'delta.checkpointInterval' = '3'"
        for statement in [
            f"CREATE TABLE {name} USING delta PARTITIONED BY (part) TBLPROPERTIES ({common}, {settings}) AS {numbers(0, 30000)}",
            f"DELETE FROM {name} WHERE n = 3 OR id BETWEEN 17000 AND 19000",
            f"ALTER TABLE {name} RENAME COLUMN s.a TO renamed",
            f"UPDATE {name} SET n = -n WHERE n = 5",
            f"ALTER TABLE {name} DROP COLUMN n",
            f"ALTER TABLE {name} ADD COLUMN n string",
            f"ALTER TABLE {name} RENAME COLUMN part TO side",
            f"ALTER TABLE {name} ALTER COLUMN x TYPE double",
        ]:
            spark.sql(statement)
        for version in 1, 3, 7:
            expect(spark.sql(f"FROM {name} VERSION AS OF {version}").toArrow(), uri=name, version=version)
        assert list((FOLDER / name).rglob("deletion_vector_*"))
    assert list((FOLDER / "by_name/_delta_log/_sidecars").iterdir())
    assert list((FOLDER / "by_id/_delta_log").glob("*.checkpoint.*.*.parquet"))

    spark.conf.set("spark.sql.session.timeZone", "America/New_York")
    spark.conf.set("spark.databricks.delta.write.utcTimestampPartitionValues", "false")
    spark.sql(f"CREATE TABLE local USING delta PARTITIONED BY (ts) AS {numbers(0, 2)}")
    assert '"ts":"2023-11-14 17:13:20"' in (FOLDER / "local/_delta_log" / f"{0:020}.json").read_text()
    expect(spark.sql(numbers(0, 2)).toArrow(), uri="local", partitionTimeZone="America/New_York")


def delete_equal(spark, name, part, columns, values):
    """Commits a file of equality deletes through Iceberg's Java API, as Flink does."""
    java = spark._jvm.org.apache.iceberg
    table = java.spark.Spark3Util.loadIcebergTable(spark._jsparkSession, name)
    schema = table.schema().select(columns)
    ids = spark.sparkContext._gateway.new_array(spark._jvm.int, len(columns))
    for at, column in enumerate(columns):
        ids[at] = schema.findField(column).fieldId()
    partition = None
    if part is not None:
        partition = java.data.GenericRecord.create(table.spec().partitionType())
        partition.setField("part", part)
    file = java.io.OutputFileFactory.builderFor(table, 1, 1).format(java.FileFormat.PARQUET).build().newOutputFile()
    factory = java.data.GenericAppenderFactory(table.schema(), table.spec(), ids, schema, None)
    writer = factory.newEqDeleteWriter(file, java.FileFormat.PARQUET, partition)
    for row in values:
        record = java.data.GenericRecord.create(schema)
        for column, value in zip(columns, row):
            record.setField(column, value)
        writer.write(record)
    writer.close()
    table.newRowDelta().addDeletes(writer.toDeleteFile()).commit()
    spark.sql(f"REFRESH TABLE {name}")


def spark_iceberg():
    spark = spark_session()
    for version in 2, 3:
        name, uri = f"ice.db.v{version}", f"db/v{version}"
        settings = f"""'format-version' = '{version}', 'write.delete.mode' = 'merge-on-read', 'write.update.mode' = 'merge-on-read',
            'write.parquet.row-group-size-bytes' = '65536', 'write.metadata.compression-codec' = 'gzip'"""

        def step(*statements):
            for statement in statements:
                spark.sql(statement)
            expect(spark.table(name).toArrow(), uri=uri, asOf=now())

        step(
            f"CREATE TABLE {name} USING iceberg PARTITIONED BY (part) TBLPROPERTIES ({settings}) AS {numbers(0, 30000)}",
            f"DELETE FROM {name} WHERE n = 3 OR id BETWEEN 17000 AND 19000",
            f"UPDATE {name} SET n = NULL WHERE n IN (5, 6)",
        )
        delete_equal(spark, name, 1, ["n"], [[7], [8], [None]])
        step(f"INSERT INTO {name} {numbers(30000, 30200)}")
        spark.sql(f"ALTER TABLE {name} DROP PARTITION FIELD part")
        delete_equal(spark, name, None, ["part", "n"], [[0, 10], [1, 11], [1, 12]])
        step()
        spark.sql(f"ALTER TABLE {name} ALTER COLUMN n TYPE bigint")
        spark.sql(f"ALTER TABLE {name} RENAME COLUMN n TO wide")
        expect(spark.table(name).toArrow(), uri=uri)
        kinds = {tuple(row) for row in spark.sql(f"SELECT content, file_format FROM {name}.delete_files").collect()}
        assert kinds == {(1, "PARQUET" if version == 2 else "PUFFIN"), (2, "PARQUET")}, kinds


def in_catalog():
    from pyiceberg.catalog.rest import RestCatalog

    url = os.environ["ICEBERG_CATALOG"]
    catalog = RestCatalog("test", uri=url)
    namespace = f"ads.web{uuid.uuid4().hex}"
    catalog.create_namespace(namespace)
    table = catalog.create_table(f"{namespace}.clicks", SCHEMA)
    table.append(rows(0, 10))
    table.delete("id = 4")
    (FOLDER / "name").write_text(f"{namespace}.clicks")
    (FOLDER / "secrets/lake").mkdir(parents=True)
    (FOLDER / "secrets/lake/credential").write_text("loader:a secret")
    expect(table.scan().to_arrow(), iceberg={"catalog": url, "credentialsSecret": "lake"}, table=f"{namespace}.clicks")


globals()[sys.argv[1]]()
(FOLDER / "cases.json").write_text(json.dumps(CASES))
# Arrow's threads can abort the interpreter while it shuts down.
os._exit(0)
