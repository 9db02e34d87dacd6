"""Streams with text, times, codes and rare classes, and what the peers are told about each."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from benchmarks.common import argument_parser

BLOCK = 200


@dataclass(frozen=True)
class EventStream:
    """ketflow gets only the file. For the peers, any other column of text is a category."""

    file: str
    codes: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    times: tuple[str, ...] = ()
    first_scored: int = BLOCK
    goal: float | None = None
    """For average precision."""


TUNED = {
    "talkingdata_clicks": EventStream(
        "talkingdata_clicks.csv.gz",
        codes=("ip", "app", "device", "os", "channel"),
        times=("click_time",),
        goal=0.23,
    ),
    "nyc_flights": EventStream(
        "nyc_flights.csv.gz", codes=("flight",), times=("time_hour",), goal=0.45
    ),
    "sms_spam": EventStream("sms_spam.csv.gz", texts=("text",), goal=0.97),
    "bank_marketing": EventStream("bank_marketing.csv.gz", goal=0.59),
    "covertype_20k": EventStream("covertype_20k.csv.gz", goal=0.75),
    "payments": EventStream(
        "payments.jsonl", codes=("mcc", "merchant"), times=("time",), first_scored=50_000, goal=0.19
    ),
}
# No default was chosen on these. `benchmarks.public_sets` writes them.
HELD_OUT = {
    "food_reviews": EventStream("food_reviews.csv.gz", texts=("review",)),
    "tweets": EventStream("tweets.csv.gz", texts=("text",), times=("created_at",)),
    "movielens": EventStream(
        "movielens.csv.gz",
        codes=("movieId", "userId"),
        texts=("title", "genres"),
        times=("timestamp",),
    ),
    "bird_strikes": EventStream("bird_strikes.csv.gz", texts=("remarks",), times=("date",)),
    "lectures": EventStream("lectures.csv.gz", codes=("s", "d", "dept")),
}
GROUPS = {"tuned": TUNED, "held-out": HELD_OUT}


def stream_parser(description: str | None, *, needs_data: bool = False) -> argparse.ArgumentParser:
    parser = argument_parser(description, needs_data=needs_data)
    parser.add_argument("--cases", type=Path, help="folder with payments.jsonl, if not in --data")
    parser.add_argument(
        "--streams", nargs="+", choices=[*GROUPS, *TUNED, *HELD_OUT], default=["tuned"]
    )
    return parser


def chosen_streams(arguments: argparse.Namespace) -> Iterator[tuple[str, EventStream, Path]]:
    """Each stream with its file. One whose file is not there is named, and left out."""
    folders = [folder for folder in (arguments.data, arguments.cases) if folder]
    for name in (name for each in arguments.streams for name in GROUPS.get(each, [each])):
        stream = (TUNED | HELD_OUT)[name]
        if paths := [path for each in folders if (path := each / stream.file).exists()]:
            yield name, stream, paths[0]
        else:
            print(f"{stream.file} is in neither --data nor --cases, and is left out")


def read_raw(path: Path) -> tuple[pd.DataFrame, list[str]]:
    """The features as they are written, and the labels as text."""
    if path.suffix == ".jsonl":
        events = [json.loads(line) for line in path.read_bytes().splitlines()]
        return pd.DataFrame(each["features"] for each in events), [e["label"] for e in events]
    frame = pd.read_csv(path, dtype={"label": str})
    return frame.drop(columns="label"), frame["label"].tolist()


def blocks_of(n_rows: int) -> list[slice]:
    return [slice(at, at + BLOCK) for at in range(0, n_rows, BLOCK)]
