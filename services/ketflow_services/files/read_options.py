"""How to read a file. `--help` imports this module, so it imports nothing heavy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

DecimalMark = Literal["point", "comma"]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Column names match whatever their case or padding."""

    label: str | None = None
    """A column that must exist. None takes the column called `label`, if there is one."""
    id: str | None = None
    """A column that must exist. None takes the column called `id`, if there is one."""
    ignore: tuple[str, ...] = ()
    decimal: DecimalMark | None = None
    """None takes the mark from the file's own numbers."""
    known_features: tuple[str, ...] = ()
    """A loaded model's features. A header that differs only in case takes the model's spelling."""
    na_label: Literal["class", "missing"] | None = None
    fields: Mapping[str, str] = field(default_factory=dict)
    """Declared types. In a table each must name a feature, unless it is among the known ones."""
    time: str | None = None
    weight: str | None = None
    """Columns that must exist. Both are read among the features."""
    header: bool = True
    """Without one, the columns of a CSV file or a worksheet are called 1, 2, 3 and so on."""
    worksheet: str | None = None
    features: str = "features"
    """The struct or map of a Parquet file that holds its features, if it has one of this name."""
    needs_label: bool = False
    """Whether a table with no label column is an error, also where the user named none."""

    @property
    def label_name(self) -> str:
        return self.label or "label"

    @property
    def id_name(self) -> str:
        return self.id or "id"

    @property
    def required_label(self) -> str | None:
        return self.label_name if self.label or self.needs_label else None
