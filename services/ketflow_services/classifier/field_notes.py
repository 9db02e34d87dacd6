"""What the user should hear once about the events' fields."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from ketflow.data.columns import Kind
from ketflow.data.fields import Fields, check_fields
from ketflow.data.table import Table
from ketflow.hashing import KIND_MASK

MAX_AMBIGUOUS = 10
FIRST_EVENTS = 1000


class FieldNotes:
    """Ambiguous dates, and declared fields that the first events lack. No state is saved."""

    def __init__(self) -> None:
        self._unsaid: list[str] = []
        self._ambiguous: set[str] = set()
        self._declared: Mapping[str, str] = {}
        self._seen: set[str] = set()
        self._n_events = 0

    def watch(self, tables: Sequence[Table], declared: Mapping[str, str] | None) -> None:
        self._declared = declared or {}
        for table in tables:
            if len(self._ambiguous) < MAX_AMBIGUOUS:
                self._look_for_ambiguous(table)
            if declared and self._n_events < FIRST_EVENTS:
                first = table[: FIRST_EVENTS - self._n_events]
                self._seen.update(Fields(check_fields(declared)).apply(first).used_names().values())
                self._n_events += len(first)
                if self._n_events == FIRST_EVENTS:
                    self._unsaid += self._absent()

    def take(self, *, is_last: bool = False) -> list[str]:
        """The notes that have not been taken yet. `is_last` says that the input has ended."""
        notes, self._unsaid = self._unsaid, []
        if is_last and 0 < self._n_events < FIRST_EVENTS:
            notes += self._absent()
        return notes

    def _look_for_ambiguous(self, table: Table) -> None:
        keys = table.keys[table.keys & KIND_MASK == Kind.DAY_FIRST.value]
        for name in sorted({table.column(key).name for key in set(keys.tolist())}):
            is_open = self._declared.get(name, "time") == "time" and name not in self._ambiguous
            if is_open and len(self._ambiguous) < MAX_AMBIGUOUS:
                self._ambiguous.add(name)
                self._unsaid.append(
                    f"the day and month in {name!r} are ambiguous, so only the time of day of such "
                    f"dates is used; pass --field {_argument(name, 'time:dmy')} if the day is "
                    f"first, or --field {_argument(name, 'time:mdy')}"
                )

    def _absent(self) -> Iterator[str]:
        for name, kind in self._declared.items():
            if name not in self._seen:
                yield (
                    f"none of the first {self._n_events:,} events has a value that fits "
                    f"--field {_argument(name, kind)}; check the name and the type"
                )


def _argument(name: str, kind: str) -> str:
    """As it would be typed in a shell, but with control characters escaped."""
    return shlex.quote(f"{name if name.isprintable() else ascii(name)[1:-1]}={kind}")
