#!/usr/bin/env python3
"""Writes the benchmark's CSV files again as Parquet or JSON Lines.

usage: convert.py parquet|jsonl CSV_FOLDER OUTPUT_FOLDER
"""

import sys
from pathlib import Path

import pyarrow
from pyarrow import csv, parquet


def write_parquet(source: Path, target: Path) -> None:
    types = {"event_id": pyarrow.string(), "ts": pyarrow.timestamp("ms", "UTC")}
    parquet.write_table(csv.read_csv(source, convert_options=csv.ConvertOptions(column_types=types)), target)


def write_json_lines(source: Path, target: Path) -> None:
    """No value of the workload needs escaping."""
    with source.open() as lines, target.open("w") as records:
        fields = [f'"{name}":%s' if name == "cost" else f'"{name}":"%s"' for name in next(lines).rstrip().split(",")]
        record = "{" + ",".join(fields) + "}\n"
        records.writelines(record % tuple(line.rstrip().split(",")) for line in lines)


def main() -> None:
    extension, folder, output = sys.argv[1:]
    write = {"parquet": write_parquet, "jsonl": write_json_lines}[extension]
    Path(output).mkdir()
    for source in Path(folder).glob("*.csv"):
        write(source, Path(output, f"{source.stem}.{extension}"))


if __name__ == "__main__":
    main()
