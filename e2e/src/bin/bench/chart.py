#!/usr/bin/env python3
"""Draws the benchmarks that have another tool for a peer: chart.py BENCH_JSON > CHART_SVG."""

import json
import sys
from pathlib import Path

PEERS = {
    "hfile-write": "ImportTsv",
    "multi-table": "MapReduce",
    "hbase-end-to-end": "ImportTsv and BulkLoadHFilesTool",
    "hbase-vs-puts": "BufferedMutator",
    "sstable-write": "CQLSSTableWriter",
    "cassandra-end-to-end": "CQLSSTableWriter and sstableloader",
    "cassandra-vs-inserts": "prepared INSERTs",
}
WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT = 860, 170, 400, 46


def bar(top: int, share: float, colour: str, label: str) -> str:
    width = BAR_WIDTH * share
    return (
        f'<rect x="{LABEL_WIDTH}" y="{top}" width="{width:.1f}" height="15" fill="{colour}"/>'
        f'<text x="{LABEL_WIDTH + width + 6:.1f}" y="{top + 12}">{label}</text>'
    )


def main() -> None:
    figures = [figure for figure in json.loads(Path(sys.argv[1]).read_text()) if figure["name"] in PEERS]
    longest = max((max(figure["ours"], figure["peer"]) for figure in figures), default=1)
    height = ROW_HEIGHT * len(figures) + 14
    print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">')
    print(f'<rect width="{WIDTH}" height="{height}" fill="white"/>')
    for row, figure in enumerate(figures):
        name, ours, peer, top = figure["name"], figure["ours"], figure["peer"], 14 + ROW_HEIGHT * row
        print(f'<text x="10" y="{top + 21}">{name}</text>')
        print(bar(top, ours / longest, "#1f6feb", f"{ours:.1f} s, bulkload"))
        print(bar(top + 17, peer / longest, "#afb8c1", f"{peer:.1f} s, {PEERS[name]}"))
    print("</svg>")


if __name__ == "__main__":
    main()
