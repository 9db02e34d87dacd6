"""ketflow's confusion matrix, cut to a size that a page can show."""

from collections import Counter
from dataclasses import dataclass

from ketflow.data.values import Label
from ketflow_services.scoring.classes import class_name, class_order

MAX_CLASSES_SHOWN = 40

_COMMONEST_ERRORS = 5


@dataclass(frozen=True)
class Confusion:
    """Row `i` and column `i` have one name, and only the cell where they meet is right."""

    names: list[str]
    """The commonest classes, in order of name."""
    n_others: int
    """The rarer classes share a further row, and a column for when they are predicted rightly."""
    extra_columns: list[str]
    counts: list[list[int]]
    commonest_errors: list[tuple[str, str, int]]

    @classmethod
    def of(
        cls, pairs: Counter[tuple[Label | None, Label | None]], spellings: dict[Label, Label]
    ) -> "Confusion":
        """From the count of each truth with each prediction."""
        mentions: Counter[Label] = Counter()
        for pair, count in pairs.items():
            mentions.update({key: count for key in pair if key is not None})
        shown = sorted(dict(mentions.most_common(MAX_CLASSES_SHOWN)), key=class_order)
        index: dict[Label | None, int] = {key: at for at, key in enumerate(shown)}
        others, n_others = len(shown), len(mentions) - len(shown)
        extra = ["others, right", "others, wrong"] if n_others else []
        extra += ["no prediction"] * any(guess is None for _, guess in pairs)
        counts = [[0] * (others + len(extra)) for _ in range(others + bool(n_others))]
        for (truth, guess), count in pairs.items():
            column = -1 if guess is None else index.get(guess, others + (guess != truth))
            counts[index.get(truth, others)][column] += count

        def name(key: Label) -> str:
            return class_name(spellings.get(key, key))

        errors = [
            (name(truth), name(guess), count)
            for (truth, guess), count in pairs.most_common()
            if truth is not None and guess is not None and truth != guess
        ]
        return cls(list(map(name, shown)), n_others, extra, counts, errors[:_COMMONEST_ERRORS])
