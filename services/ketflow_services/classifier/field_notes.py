"""What the user should hear about the events' fields."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from ketflow.data.columns import Kind
from ketflow.data.fields import Fields, check_fields
from ketflow.data.table import Table
from ketflow.hashing import KIND_MASK
from ketflow_services.classifier.left_out import Advice

MAX_AMBIGUOUS = 10
FIRST_EVENTS = 1000


class FieldNotes:
    """Ambiguous dates, and declared fields that no event has had. No state is saved."""

    def __init__(self) -> None:
        self._said: set[Advice] = set()
        self._ambiguous: list[str] = []
        self._declared: Mapping[str, str] = {}
        self._seen: set[str] = set()
        self._n_events = 0

    def watch(self, tables: Sequence[Table], declared: Mapping[str, str] | None) -> None:
        self._declared = declared or {}
        for table in tables:
            if len(self._ambiguous) < MAX_AMBIGUOUS:
                self._look_for_ambiguous(table)
            if declared and not self._seen.issuperset(declared):
                fitting = Fields(check_fields(declared)).apply(table).used_names().values()
                self._seen.update(declared.keys() & fitting)
                self._n_events += len(table)

    def current(self, *, is_last: bool = False) -> Iterator[Advice]:
        """`is_last` says that the input has ended."""
        for name in self._ambiguous:
            if self._declared.get(name, "time") == "time":
                yield (
                    f"the day and month in {name!r} are ambiguous, so only the time of day of such "
                    "dates is used",
                    f"pass --field {_argument(name, 'time:dmy')} if the day is first, "
                    f"or --field {_argument(name, 'time:mdy')}",
                )
        if self._n_events >= (1 if is_last else FIRST_EVENTS):
            for name, kind in self._declared.items():
                if name not in self._seen:
                    cause = f"no event so far has a value that fits --field {_argument(name, kind)}"
                    yield cause, "check the name and the type"

    def take(self, *, is_last: bool = False) -> list[str]:
        """Those that have not been taken yet, as lines."""
        notes = [each for each in self.current(is_last=is_last) if each not in self._said]
        self._said.update(notes)
        return list(map("; ".join, notes))

    def _look_for_ambiguous(self, table: Table) -> None:
        keys = table.census.keys
        keys = keys[keys & KIND_MASK == Kind.DAY_FIRST.value]
        for name in sorted({table.column(key).name for key in keys.tolist()}):
            is_open = self._declared.get(name, "time") == "time" and name not in self._ambiguous
            if is_open and len(self._ambiguous) < MAX_AMBIGUOUS:
                self._ambiguous.append(name)


def _argument(name: str, kind: str) -> str:
    """As it would be typed in a shell, but with control characters escaped."""
    return shlex.quote(f"{name if name.isprintable() else ascii(name)[1:-1]}={kind}")
