#!/usr/bin/env python3
"""Writes a day of invented ad events as CSV. The same arguments give the same bytes."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path
from random import Random

COLUMNS = ["event_id", "ts", "user_id", "campaign_id", "ad_id", "type", "cost", "url"]
TYPE_SHARES = {"impression": 85, "click": 10, "conversion": 5}
TOPICS = ["art", "books", "cinema", "food", "games", "garden", "home", "money", "music", "sport", "tech", "travel"]
CAMPAIGNS = 5_000
ADS_PER_CAMPAIGN = 20
USERS = 500_000
BATCH_ROWS = 50_000


def write_part(path: Path, rows: int) -> None:
    shared = Random("the same users in every part")
    users = [f"u{shared.randbytes(5).hex()}" for _ in range(USERS)]
    times = [f"{(datetime(2026, 12, 1) + timedelta(seconds=second)).isoformat()}Z" for second in range(24 * 3600)]
    pages = [f"https://{site}.example.com/{section}/article" for site in TOPICS for section in TOPICS]
    ads = [f"c{ad // ADS_PER_CAMPAIGN:05},a{ad:07}" for ad in range(CAMPAIGNS * ADS_PER_CAMPAIGN)]
    # A tenth of the events belong to the first thousandth of the campaigns.
    shares = [(rank + 1) ** (1 / 3) - rank ** (1 / 3) for rank in range(CAMPAIGNS) for _ in range(ADS_PER_CAMPAIGN)]

    random = Random(path.name)
    with path.open("w") as part:
        print(*COLUMNS, sep=",", file=part)
        for done in range(0, rows, BATCH_ROWS):
            count = min(BATCH_ROWS, rows - done)
            referrers = random.randbytes(9 * count).hex(" ", 9).split()
            events = zip(
                random.randbytes(12 * count).hex(" ", 12).split(),
                random.choices(times, k=count),
                random.choices(users, k=count),
                random.choices(ads, shares, k=count),
                random.choices(list(TYPE_SHARES), list(TYPE_SHARES.values()), k=count),
                map(str, random.choices(range(1, 50_000), k=count)),
                map("{}?ref={}\n".format, random.choices(pages, k=count), referrers),
            )
            part.writelines(map(",".join, events))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", type=int)
    parser.add_argument("--files", type=int, default=4)
    arguments = parser.parse_args()

    arguments.folder.mkdir(parents=True, exist_ok=True)
    paths = [arguments.folder / f"part-{number:04}.csv" for number in range(arguments.files)]
    sizes = [(arguments.rows + number) // arguments.files for number in range(arguments.files)]
    with ProcessPoolExecutor() as pool:
        list(pool.map(write_part, paths, sizes))


if __name__ == "__main__":
    main()
