#!/usr/bin/env python3
"""Writes inputs of many shapes and formats, each about as large as the first ROWS events.

Prints a line for each: its name, its spec, its bytes before compression, and the rows to expect.
"""

import argparse
import bz2
import gzip
import io
import json
import lzma
import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path
from random import Random

import cramjam
import fastavro
import zstandard

FILES = 4
EVENTS = {
    "event_id": "text", "ts": "timestamp", "user_id": "text", "campaign_id": "text",
    "ad_id": "text", "type": "text", "cost": "bigint", "url": "text",
}
HEADER = ",".join(EVENTS) + "\n"
NESTED_TYPES = """
    CREATE TYPE k.place (lat double, lon double);
    CREATE TYPE k.person (name text, geo frozen<place>);
    CREATE TYPE k.item (sku text, count int);
"""
random = Random(0)


def to_cassandra(columns: dict[str, str], select: str = "SELECT * FROM input", types: str = "") -> dict[str, object]:
    definitions = ", ".join(f"{name} {kind}" for name, kind in columns.items())
    ddl = f"{types}CREATE TABLE k.t ({definitions}, PRIMARY KEY ({next(iter(columns))}))"
    return {"cassandra": {}, "tables": [{"name": "k.t", "ddl": ddl, "select": select}]}


def to_hbase(columns: dict[str, str], compression: str = "LZ4") -> dict[str, object]:
    key, *cells = columns
    select = f"SELECT {key} AS rowkey, " + ", ".join(f'{name} AS "f:{name}"' for name in cells) + " FROM input"
    return {"hbase": {}, "tables": [{"name": "t", "select": select, "families": {"f": {"compression": compression}}}]}


@dataclass
class Shape:
    records: list[str]
    header: str = HEADER
    extension: str = "csv"
    types: dict[str, str] = field(default_factory=lambda: {"ts": "timestamp", "cost": "bigint"})
    target: dict[str, object] = field(default_factory=lambda: to_cassandra(EVENTS))
    bad_records: int = 0
    encode: Callable[[bytes], bytes] = bytes
    compress: Callable[[bytes], bytes] = bytes


def hadoop_blocks(compress: Callable[[bytes], bytes], text: bytes) -> bytes:
    chunks = (text[start : start + (200 << 10)] for start in range(0, len(text), 200 << 10))
    packed = ((len(chunk), bytes(compress(chunk))) for chunk in chunks)
    return b"".join(struct.pack(">II", size, len(chunk)) + chunk for size, chunk in packed)


CODECS: dict[str, Callable[[bytes], bytes]] = {
    "gz": partial(gzip.compress, compresslevel=6),
    "zst": zstandard.compress,
    "bz2": bz2.compress,
    "xz": partial(lzma.compress, preset=1),
    "deflate": zlib.compress,
    "snappy": partial(hadoop_blocks, cramjam.snappy.compress_raw),
    "lz4": partial(hadoop_blocks, partial(cramjam.lz4.compress_block, store_size=False)),
}


def as_avro(text: bytes) -> bytes:
    kinds = {"text": "string", "bigint": "long", "timestamp": {"type": "long", "logicalType": "timestamp-millis"}}
    fields = [{"name": name, "type": ["null", kinds[kind]]} for name, kind in EVENTS.items()]
    events = (dict(zip(EVENTS, line.split(","))) for line in text.decode().splitlines()[1:])
    typed = ({**event, "ts": datetime.fromisoformat(event["ts"]), "cost": int(event["cost"])} for event in events)
    file = io.BytesIO()
    fastavro.writer(file, {"type": "record", "name": "event", "fields": fields}, typed)
    return file.getvalue()


def keyed(size: int, make: Callable[[], str]) -> list[str]:
    """Records of `size` bytes in all, with a key in place of each `@`. The rest repeats, beyond any codec's reach."""
    pool = [make()]
    pool += [make() for _ in range((2 << 20) // len(pool[0]))]
    count = max(FILES, size * len(pool) // sum(map(len, pool)))
    return [pool[index % len(pool)].replace("@", random.randbytes(12).hex(), 1) for index in range(count)]


def wide(size: int, width: int) -> tuple[Shape, dict[str, str]]:
    types = {f"c{number}": "int" for number in range(1, width)}
    records = keyed(size, lambda: "@," + ",".join(map(str, random.choices(range(10**6), k=len(types)))) + "\n")
    columns = {"id": "text"} | types
    return Shape(records, ",".join(columns) + "\n", types=types, target=to_cassandra(columns)), columns


def json_lines(size: int, make: Callable[[], dict[str, object]], types: dict[str, str], target: dict[str, object]) -> Shape:
    return Shape(keyed(size, lambda: json.dumps({"id": "@"} | make()) + "\n"), "", "jsonl", types, target)


def nested() -> dict[str, object]:
    return {
        "user": {"name": random.randbytes(6).hex(), "geo": {"lat": random.random(), "lon": random.random()}},
        "tags": [random.randbytes(3).hex() for _ in range(4)],
        "items": [{"sku": random.randbytes(4).hex(), "count": random.randrange(9)} for _ in range(3)],
    }


def spoiled(events: list[str], spoil: Callable[[str], str]) -> Shape:
    records = [spoil(event) if index % 10 < 3 else event for index, event in enumerate(events)]
    return Shape(records, bad_records=sum(record != event for record, event in zip(records, events)))


def without_cost(event: str) -> str:
    start, _, url = event.rsplit(",", 2)
    return f"{start},n/a,{url}"


def shapes(events: list[str]) -> Iterator[tuple[str, Shape]]:
    size = sum(map(len, events))
    yield "events", Shape(events)
    yield "quoted", Shape(['"' + event[:-1].replace(",", '","') + ', ""a""\nb"\n' for event in events])
    yield "avro", Shape(events, extension="avro", encode=as_avro)
    for extension, compress in CODECS.items():
        yield extension, Shape(events, extension=f"csv.{extension}", compress=compress)
    yield "gz-family", Shape(events, types={}, target=to_hbase(EVENTS, "GZ"))
    for kind in ["parquet", "csv"]:
        yield f"to-{kind}", Shape(events, target={"files": {"uri": "out", "format": kind}, "tables": [{"name": "t"}]})

    yield "short-records", spoiled(events, lambda event: event.replace(",", ";", 1))
    bad_values = spoiled(events, without_cost)
    yield "bad-values", bad_values
    select = "SELECT " + ", ".join(EVENTS).replace("cost", "CAST(cost AS bigint) AS cost") + " FROM input"
    yield "failed-casts", replace(bad_values, types={"ts": "timestamp"}, target=to_cassandra(EVENTS, select))

    shape, columns = wide(size, 1000)
    yield "wide-hbase", replace(shape, target=to_hbase(columns))
    yield "wide-cassandra", wide(size, 5000)[0]
    columns = {"id": "text", "body": "text"}
    long_values = keyed(size, lambda: f"@,{random.randbytes(128 << 10).hex()}\n")
    yield "long-values", Shape(long_values, "id,body\n", types={}, target=to_cassandra(columns))

    types = {f"k{number}": "bigint" for number in range(2000)}
    keys, columns = list(types), {"id": "text"} | types
    sparse = json_lines(size, lambda: {key: random.randrange(10**9) for key in random.sample(keys, 5)}, types, to_hbase(columns))
    yield "sparse-hbase", sparse
    yield "sparse-cassandra", replace(sparse, target=to_cassandra(columns))
    columns = {"id": "text", "user": "frozen<person>", "tags": "list<text>", "items": "list<frozen<item>>"}
    yield "nested", json_lines(size, nested, {}, to_cassandra(columns, types=NESTED_TYPES))


def write(shape: Shape, folder: Path) -> dict[str, object]:
    folder.mkdir(parents=True)
    size = 0
    for part in range(FILES):
        content = shape.encode((shape.header + "".join(shape.records[part::FILES])).encode())
        (folder / f"{part}.{shape.extension}").write_bytes(shape.compress(content))
        size += len(content)
    spec = {
        "sources": [{"name": "input", "uri": f"{folder}/*.{shape.extension}", "columns": shape.types}],
        "targets": [{"name": "target"} | shape.target],
        "badRecords": {"max": shape.bad_records},
    }
    return {"spec": spec, "bytes": size, "rows": len(shape.records) - shape.bad_records}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", type=Path)
    parser.add_argument("rows", type=int)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()

    lines = (line for path in arguments.events.glob("*.csv") for line in islice(path.open(), 1, None))
    for name, shape in shapes(list(islice(lines, arguments.rows))):
        print(json.dumps({"name": name} | write(shape, arguments.folder / name)))


if __name__ == "__main__":
    main()
