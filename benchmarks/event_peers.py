"""Vowpal Wabbit and LightGBM, given hour and weekday, codes as categories and lower-case words."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache, lru_cache

import lightgbm
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from vowpalwabbit import LabelType, PredictionType, Workspace

from benchmarks.event_streams import BLOCK, EventStream, blocks_of

_WORD = re.compile(r"\w+")
_RESERVED = re.compile(r"[\s:|]")
_WINDOW = 20_000
# With its defaults, LightGBM overfits a rare class: its log loss is up to half as large again.
_REGULARISED = {"reg_lambda": 5.0, "learning_rate": 0.05}


def _split_columns(frame: pd.DataFrame, stream: EventStream) -> tuple[list[str], list[str]]:
    """The numbers and the categories."""
    rest = frame.drop(columns=[*stream.codes, *stream.texts, *stream.times])
    numbers = list(rest.select_dtypes("number"))
    return numbers, [*stream.codes, *(name for name in rest if name not in numbers)]


class VowpalWabbit:
    """Each example is written and parsed once, and serves both to predict and to learn."""

    def __init__(self, frame: pd.DataFrame, stream: EventStream, classes: Sequence[str]) -> None:
        self._stream = stream
        self._numbers, self._categories = _split_columns(frame, stream)
        self._class_numbers = {label: at for at, label in enumerate(classes, 1)}
        self._workspace = Workspace(
            f"--oaa {len(classes)} --probabilities --loss_function logistic -b 20 --quiet"
        )
        self._counts, self._sums, self._squares = np.zeros((3, len(self._numbers), 1))
        parts = [f"n{at}:%.4f" for at in range(len(self._numbers))]
        parts += [f"c{at}=%s" for at in range(len(self._categories))]
        parts += [f"h{at}=%d d{at}=%d" for at in range(len(stream.times))]
        parts += [f"|t{at} %s" for at in range(len(stream.texts))]
        self._template = "%d |f " + " ".join(parts)
        self._escape = cache(lambda value: _RESERVED.sub("_", str(value)))
        self._hour_and_day = lru_cache(1024)(_hour_and_day)

    def predict_then_learn(self, columns: Mapping[str, list], labels: Sequence[str]) -> list:
        workspace, stream = self._workspace, self._stream
        cells = [map(self._class_numbers.get, labels)]
        if self._numbers:
            cells += self._standardised([columns[name] for name in self._numbers])
        cells += [map(self._escape, columns[name]) for name in self._categories]
        for name in stream.times:
            cells += zip(*map(self._hour_and_day, columns[name]), strict=True)
        for name in stream.texts:
            cells.append([" ".join(_WORD.findall(str(text).lower())) for text in columns[name]])
        lines = map(self._template.__mod__, zip(*cells, strict=True))
        examples = [workspace.parse(line, LabelType.MULTICLASS) for line in lines]
        shares = [workspace.predict(example, PredictionType.SCALARS) for example in examples]
        for example in examples:
            workspace.learn(example)
            workspace.finish_example(example)
        return shares

    def _standardised(self, columns: list[list]) -> list[list[float]]:
        """By the mean and deviation so far, then arcsinh; but indicators stay 0 and 1."""
        values = np.array(columns, float)
        self._counts += np.isfinite(values).sum(axis=1, keepdims=True)
        self._sums += np.nansum(values, axis=1, keepdims=True)
        self._squares += np.nansum(values**2, axis=1, keepdims=True)
        counts = np.maximum(self._counts, 1)
        mean = self._sums / counts
        deviation = np.sqrt(np.maximum(self._squares / counts - mean**2, 1e-12))
        scaled = np.arcsinh((values - mean) / deviation)
        is_indicator = self._sums == self._squares
        return np.nan_to_num(np.where(is_indicator, values, scaled)).tolist()


def _hour_and_day(text: str) -> tuple[int, int]:
    time = datetime.fromisoformat(text)
    return time.hour, time.weekday()


def vowpal_wabbit(frame: pd.DataFrame, labels: list[str], stream: EventStream) -> np.ndarray:
    """Each row's probabilities, with the classes sorted."""
    model = VowpalWabbit(frame, stream, sorted(set(labels)))
    blocks = blocks_of(len(labels))
    return np.vstack(
        [model.predict_then_learn(frame[b].to_dict("list"), labels[b]) for b in blocks]
    )


def refitted_lightgbm(frame: pd.DataFrame, labels: list[str], stream: EventStream) -> np.ndarray:
    """Refitted on the last 20,000 rows, after 1, 2, 4 and 8 blocks and then after every tenth."""
    inputs, categorical = _tree_inputs(frame, stream)
    classes, truths = np.unique(labels, return_inverse=True)
    shares = np.zeros((len(labels), len(classes)))
    fits = [at * BLOCK for at in (1, 2, 4, 8, *range(10, len(labels), 10))]
    fits = [at for at in fits if at < len(labels)]
    for start, stop in zip(fits, [*fits[1:], len(labels)], strict=True):
        window = slice(max(start - _WINDOW, 0), start)
        seen = np.unique(truths[window])
        if stop <= stream.first_scored or len(seen) == 1:
            shares[start:stop, seen[0]] = 1
            continue
        model = lightgbm.LGBMClassifier(n_jobs=1, random_state=0, verbose=-1, **_REGULARISED)
        model.fit(inputs[window], truths[window], categorical_feature=categorical)
        shares[start:stop, seen] = model.predict_proba(inputs[start:stop])
    return shares


def _tree_inputs(frame: pd.DataFrame, stream: EventStream):
    """A matrix, sparse if it has words, and its categorical columns."""
    numbers, categories = _split_columns(frame, stream)
    columns = [pd.factorize(frame[name])[0] for name in categories]
    columns += [frame[name] for name in numbers]
    for name in stream.times:
        columns += zip(*map(_hour_and_day, frame[name]), strict=True)
    inputs = np.array(columns, float).reshape(-1, len(frame)).T
    if stream.texts:
        count = CountVectorizer(token_pattern=_WORD.pattern, dtype=float).fit_transform
        words = [count(frame[name].fillna("")) for name in stream.texts]
        inputs = sparse.hstack([inputs, *words], "csr")
    return inputs, list(range(len(categories)))
