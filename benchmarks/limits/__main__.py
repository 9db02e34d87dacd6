"""Each limit that the manual states, at its value and one past it, under caps on memory and time.

Goal: at the limit the job is done, and past it the cause is named within a few seconds.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import argument_parser, print_table
from benchmarks.limits import circuits, events, files, images
from benchmarks.limits.limit import Limit

GROUPS = {"events": events, "files": files, "circuits": circuits, "images": images}
CAP_SECONDS, REFUSAL_SECONDS = 120, 10
_CAPPED = Path(__file__).with_name("capped.py")


class Trial(NamedTuple):
    status: int
    seconds: float
    megabytes: int
    messages: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:,} MB"


def attempt(limit: Limit, size: int) -> Trial:
    with tempfile.TemporaryDirectory() as folder:
        command = limit.prepare(Path(folder), size)
        caps = [limit.cap_gib << 30, CAP_SECONDS]
        arguments = map(str, [sys.executable, _CAPPED, *caps, sys.executable, *command])
        done = subprocess.run(list(arguments), capture_output=True, text=True, check=True)
    return Trial(*json.loads(done.stdout), done.stderr)


def fault(limit: Limit, at: Trial, past: Trial) -> str:
    if at.status or re.search(limit.refusal, at.messages) or '"reason"' in at.messages:
        return f"at the limit, status {at.status}: {at.messages[-300:]!r}"
    if not re.search(limit.refusal, past.messages) or "Traceback" in past.messages:
        return f"past the limit, status {past.status}: {past.messages[-300:]!r}"
    return "the refusal is slow" if past.seconds > REFUSAL_SECONDS else ""


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--only", default="", help="the groups or limits that match this pattern")
    arguments = parser.parse_args()
    faults = []

    def rows(limits: list[Limit]) -> Iterator[list[object]]:
        for limit in limits:
            at, past = attempt(limit, limit.value), attempt(limit, limit.value + 1)
            if found := fault(limit, at, past):
                faults.append(f"{limit.name}: {found}")
            yield [limit.name, f"{limit.value:,}", at, past, "NO" if found else "yes"]

    for name, group in GROUPS.items():
        chosen = [each for each in group.LIMITS if re.search(arguments.only, f"{name} {each.name}")]
        if chosen := chosen[:: 4 if arguments.quick else 1]:
            print_table([name.title(), "Limit", "At it", "Past it", "Holds"], rows(chosen))
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
