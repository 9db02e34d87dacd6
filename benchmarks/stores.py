"""RocksDB, LMDB and SQLite under the load of waiting events: why the first was chosen.

Each store takes events under random ids, with a second key that orders them. Then each new event
is matched by a label for the oldest one. Writes are in batches of 4,096 events, and not synced.
"""

import hashlib
import multiprocessing
import random
import sqlite3
import tempfile
import time
from pathlib import Path

import lmdb
import psutil

from benchmarks.common import argument_parser, print_table
from ketflow_services.store.disk import Disk

BATCH = 4096


def rocksdb(folder: Path):
    disk = Disk(folder)
    return disk.get, lambda puts, deletes: disk.write(sorted(puts.items()), sorted(deletes))


def lightning(folder: Path):
    environment = lmdb.open(str(folder), map_size=1 << 36, sync=False, readahead=False)

    def get(key):
        with environment.begin() as transaction:
            return transaction.get(key)

    def write(puts, deletes):
        with environment.begin(write=True) as transaction:
            for key in deletes:
                transaction.delete(key)
            transaction.cursor().putmulti(puts.items())

    return get, write


def sqlite(folder: Path):
    database = sqlite3.connect(folder / "store")
    database.executescript(
        "pragma journal_mode = wal; pragma synchronous = off; pragma cache_size = -65536;"
        "create table entries (key blob primary key, value blob) without rowid"
    )

    def get(key):
        return database.execute("select value from entries where key = ?", (key,)).fetchone()

    def write(puts, deletes):
        with database:
            database.executemany("delete from entries where key = ?", zip(deletes))
            database.executemany("insert into entries values (?, ?)", puts.items())

    return get, write


def keys_of(number: int) -> tuple[bytes, bytes]:
    place = number.to_bytes(8)
    return b"e" + hashlib.md5(place).hexdigest()[:20].encode(), b"q" + place


def measure(open_store, waiting: int) -> tuple[float, ...]:
    draw, filled, labelled = random.Random(0), waiting // BATCH, waiting // BATCH // 4
    with tempfile.TemporaryDirectory() as folder:
        get, write = open_store(Path(folder))

        def step(number: int, labelled: int | None) -> None:
            puts, deletes = {}, []
            for at in range(BATCH):
                key, place = keys_of(number * BATCH + at)
                get(key)
                puts[key], puts[place] = draw.randbytes(100).hex().encode(), key
                if labelled is not None:
                    deletes += keys_of(labelled * BATCH + at)
                    assert get(deletes[-2])
            write(puts, deletes)

        started = time.process_time()
        for number in range(filled):
            step(number, None)
        full = time.process_time()
        for number in range(labelled):
            step(filled + number, number)
        seconds = (full - started) / filled, (time.process_time() - full) / labelled
        size = sum(each.stat().st_blocks * 512 for each in Path(folder).iterdir())
        resident = psutil.Process().memory_info().rss
        return *(1e6 * each / BATCH for each in seconds), resident / 1e6, size / 1e6


def main() -> None:
    waiting = 500_000 if argument_parser(__doc__).parse_args().quick else 2_000_000
    stores = {"RocksDB": rocksdb, "LMDB": lightning, "SQLite": sqlite}
    with multiprocessing.Pool(1, maxtasksperchild=1) as pool:
        print_table(
            ["Store", "CPU us/event, filling", "With labels", "Resident MB", "Disk MB"],
            ((name, *pool.apply(measure, (each, waiting))) for name, each in stores.items()),
        )


if __name__ == "__main__":
    main()
