"""The classifier as River and its users see it."""

import copy
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from river import base

from ketflow.arrays import Doubles, Floats
from ketflow.backends.base import Backend, Usage
from ketflow.backends.formulas import CompiledFormulas
from ketflow.backends.registry import make_backend
from ketflow.backends.saved import is_plain, record_backend, reopen_backend
from ketflow.checks import whole_number
from ketflow.circuits.circuit import Circuit
from ketflow.circuits.model_circuit import ModelCircuit
from ketflow.data.cells import words_in
from ketflow.data.columns import plain_name
from ketflow.data.fields import Fields, check_fields
from ketflow.data.frames import frame_like, label_list, series_like
from ketflow.data.rows import Row, RowsLike, read_row, read_rows
from ketflow.data.table import Table, concatenate, empty_table
from ketflow.data.values import Label
from ketflow.data.weights import read_weights
from ketflow.errors import InputError
from ketflow.learning.circuit_choice import (
    DefaultObservables,
    as_arguments,
    choose_circuit,
    describe_circuit,
    is_chosen,
)
from ketflow.learning.decision import RecentProbabilities
from ketflow.learning.loop import Loop
from ketflow.learning.noise_fit import needs_fit
from ketflow.learning.outcome import Outcome
from ketflow.learning.parameters import PLAIN_PARAMETERS, Parameters, Recipe, Retrain
from ketflow.learning.reasons import MAX_REASONS
from ketflow.learning.state import ModelState
from ketflow.saved.container import PathLike
from ketflow.saved.model import MODEL


class HybridQuantumClassifier(base.Classifier):
    """An online classifier built on a variational quantum circuit.

    Labelled rows fill blocks. Each full block is checked for drift, by SWAP tests against class
    centroids and by its prediction loss, and then trains the circuit along with replayed rows.
    A classical prior favours the latest label, on streams where neighbouring rows share theirs.
    Features may be numbers, booleans, categories, text, times or missing, and need no preparation.

    Parameters
    ----------
    n_qubits
        From 1 to 16. By default 6, or as many as `feature_map` has.
    n_layers
        Layers of rotations, by default 3. CX chains run between them. With `feature_map` or
        `ansatz`, how often the two are applied, by default once: each time with new parameters.
    block_size
        Rows between drift checks, and between trainings.
    backend
        "native", which is an exact classical simulation, "aer", or another name or object that
        `ketflow.backends.registry.make_backend` takes.
    shots
        Measurements per circuit. Expectations are exact without it.
    seed
        The same seed, rows and release give the same model on the same kind of CPU, however the
        rows are chunked.
    retrain
        "always" trains on every block. "drift" trains only at the start, on a new class and for a
        few blocks after an alarm, which saves circuit runs on hardware.
    false_alarm_rate
        The false alarms allowed per block.
    epochs
        Passes over each block. A young model, and one that has just seen drift, make more.
    replay
        Remembered rows replayed per new row.
    entangle
        Whether the circuit has its CX chains.
    recipe
        "paper" is what `HybridQuantumClassifier.paper` sets.
    fields
        Types by name, where the values mislead: "number", "category", "text" or "time", and
        "time:dmy" or "time:mdy" for dates such as 03/04/2026. A number in a time counts from 1970.
    positive
        A class to flag, by `threshold` or by `flag_share`. A row that is not flagged gets the
        likeliest other class. Without it, every row gets the likeliest class.
    threshold
        Flag the rows whose probability of `positive` is above this.
    flag_share
        Flag this share of rows: those whose probability of `positive` is highest among the rows
        that have lately been learned or observed.
    feature_map
        A Qiskit circuit, in place of the built-in one. Each of its parameters is a trained
        function of the row. If only `ansatz` is given, this is `zz_feature_map`.
    ansatz
        The circuit that follows, whose parameters are weights. If only `feature_map` is given,
        this is `real_amplitudes`.
    observables
        What the readout gets: one or a list of Qiskit's `SparsePauliOp` or `Pauli`, or of text
        such as "0.5*XXII - ZZII". By default, products of Z on one qubit, on two and so on.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> model = HybridQuantumClassifier(seed=0)
    >>> evaluate.progressive_val_score(datasets.Phishing(), model, metrics.Accuracy()).get() > 0.88
    True

    References
    ----------
    Loglisci et al., "Coupling quantum classification and quantum distance estimation in
    continual learning".

    """

    def __init__(
        self,
        n_qubits: int | None = None,
        n_layers: int | None = None,
        block_size: int = 200,
        backend: str | Backend = "native",
        shots: int | None = None,
        seed: int | None = 0,
        retrain: Retrain = "always",
        false_alarm_rate: float = 0.001,
        epochs: int = 1,
        replay: float = 4.0,
        entangle: bool = True,
        recipe: Recipe = "default",
        fields: Mapping[str, str] | None = None,
        positive: Label | None = None,
        threshold: float | None = None,
        flag_share: float | None = None,
        feature_map: Any = None,
        ansatz: Any = None,
        observables: Any = None,
    ) -> None:
        self.feature_map = feature_map
        self.ansatz = ansatz
        chosen = choose_circuit(feature_map, ansatz, observables, n_qubits, n_layers, entangle)
        self.n_qubits, self.n_layers, custom = chosen
        self.block_size = block_size
        self.backend = backend
        self.shots = shots
        self.seed = seed
        self.retrain = retrain
        self.false_alarm_rate = false_alarm_rate
        self.epochs = epochs
        self.replay = replay
        self.entangle = entangle
        self.recipe = recipe
        self.fields = fields
        self.positive = positive
        self.threshold = threshold
        self.flag_share = flag_share
        values = {name: getattr(self, name) for name in PLAIN_PARAMETERS}
        values["seed"] = secrets.randbits(32) if seed is None else seed
        parameters = Parameters(**values, custom=custom)
        runner = make_backend(backend, shots=shots, seed=parameters.seed)
        if shots is not None and shots != runner.shots:
            raise InputError(f"shots is {shots}, but the backend was made with {runner.shots}")
        self._declared = Fields(parameters.fields)
        self._loop = Loop(ModelState.start(parameters), runner)
        self.observables = observables
        if not is_chosen(observables):
            self.observables = DefaultObservables.of(self._loop.circuit)
        if runner.name != "native":
            _ = self._loop.program  # a device that is too small is refused now, not in mid-stream

    @classmethod
    def paper(
        cls, n_qubits: int = 5, block_size: int = 200, seed: int | None = 0, **changes: Any
    ) -> Self:
        """The published recipe, for two classes. Any other parameter can be changed by name."""
        published = {"n_layers": 3, "shots": 1024, "retrain": "drift", "epochs": 20, "replay": 0.3}
        if not isinstance(changes.get("backend", ""), str):
            del published["shots"]  # a backend object has its own
        chosen: dict[str, Any] = published | changes
        return cls(n_qubits, block_size=block_size, seed=seed, recipe="paper", **chosen)

    def learn_one(self, x: Row, y: Any, w: float = 1.0) -> None:
        """Learn a row, which counts for `w` rows. With no label or no weight it is only watched."""
        label = self._loop.classes.find(y)
        if label >= 0 and type(w) is float and w == 1 and self.flag_share is None:
            _, training = self._loop.learn(self._read_one(x), [label])
            if training:
                training.require_budget()
        else:
            self._learn(read_row(x), [y], [w], best_effort=True)

    def learn_many(self, X: RowsLike, y: Any, w: Any = None) -> None:
        """The same as `learn_one` on each row.

        On bad input, or if the budget cannot cover them all, none of them is learned.
        """
        self._learn(X, y, w, best_effort=False)

    def fit_readout(self, rows: RowsLike) -> None:
        """Fit the readout afresh to a noisy backend, near these rows. It needs no labels.

        Learning does this by itself. It is for a model that only predicts on this backend.
        """
        loop, table = self._loop, concatenate(self._read(rows))
        if not needs_fit(loop.backend):
            raise InputError(f"only a noisy backend with adjoint needs it, not {loop.backend!r}")
        if not len(table):
            raise InputError("there are no rows to fit the readout near")
        self._require_trained()
        rng = np.random.default_rng([loop.state.parameters.seed, self.version])
        loop.state.noise = loop.fit_noise(table, rng, None)
        self.version += 1

    def observe_one(self, x: Row) -> None:
        """Give an unlabelled row to the drift monitor."""
        self.observe_many(read_row(x))

    def observe_many(self, X: RowsLike) -> None:
        """Give unlabelled rows to the drift monitor."""
        tables = self._read(X)
        self._loop.run(tables, self._loop.index([None] * sum(map(len, tables))), predict=False)

    def predict_proba_one(self, x: Row, **kwargs: Any) -> dict[Any, float]:
        shares = self._loop.predict(self._read_one(x)).tolist()[0]
        return dict(zip(self._loop.classes.labels, shares, strict=True))

    def predict_one(self, x: Row, **kwargs: Any) -> Any:
        if self.positive is None:
            shares = self._loop.predict(self._read_one(x)).tolist()[0]
            return self._loop.classes.labels[shares.index(max(shares))] if shares else None
        return self.predict_many(read_row(x))[0]

    def predict_proba_many(self, X: RowsLike) -> Any:
        outcome = self.predict_outcome(X)
        return frame_like(X, outcome.probabilities, outcome.classes)

    def predict_many(self, X: RowsLike) -> Any:
        outcome = self.predict_outcome(X)
        has_gaps = not outcome.classes or (outcome.decisions < 0).any()
        return series_like(X, [*outcome.classes, *[None] * bool(has_gaps)], outcome.decisions)

    def explain_one(self, x: Row) -> dict[Any, float]:
        """What each field adds to the log-odds of the predicted class, the largest first.

        The prior for the last label is listed as "(last label)" where it matters.
        """
        fields, _ = self._loop.explain(self._read_one(x))
        return _largest_first(_with_own_keys(fields, x))

    def explain_words(self, x: Row) -> dict[Any, dict[str, float]]:
        """The same, estimated for each word of each text, and each member of each set."""
        _, words = self._loop.explain(self._read_one(x))
        named = {plain_name(key): value for key, value in x.items()}
        found = {
            name: _largest_first(dict(zip(words_in(named, name), sizes, strict=True)))
            for name, sizes in words.items()
        }
        return _with_own_keys(found, x)

    def predict_outcome(
        self, rows: RowsLike, *, counted: bool = False, explain: int = 0
    ) -> Outcome:
        """The predictions as arrays. Each has up to `explain` reasons.

        Nothing changes, except that `counted` rows move the bar of `flag_share`.
        """
        return self._loop.predict_all(self._read(rows), counted, _n_reasons(explain))

    def process_many(
        self,
        rows: RowsLike,
        labels: Sequence[Any],
        w: Any = None,
        *,
        frozen: bool = False,
        is_new: Any = None,
        explain: int = 0,
        best_effort: bool = False,
    ) -> Outcome:
        """Predict each row and then learn it, as a loop over single rows would, but faster.

        A row whose label is None, and every row if `frozen`, is only watched for drift. `is_new`
        is False for a row that has come before without its label: `flag_share` counts it once.
        If the budget cannot cover all the rows, none is taken. A `best_effort` goes on instead,
        without the trainings that it cannot cover.
        """
        is_new = None if is_new is None else np.asarray(is_new, bool)
        labels, weights = _weighted([None] * len(labels) if frozen else label_list(labels), w)
        tables, indices = self._read(rows), self._loop.index(labels)
        n_reasons = _n_reasons(explain)
        return self._loop.run(tables, indices, True, weights, is_new, n_reasons, best_effort)

    def set_decision(
        self,
        positive: Label | None = None,
        threshold: float | None = None,
        flag_share: float | None = None,
    ) -> None:
        """Replace these three parameters. What has been learned stays as it is."""
        state = self._loop.state
        before = state.parameters, state.recent
        state.parameters = replace(
            state.parameters, positive=positive, threshold=threshold, flag_share=flag_share
        )
        self.positive, self.threshold = state.parameters.positive, state.parameters.threshold
        self.flag_share = state.parameters.flag_share
        state.recent = RecentProbabilities.empty(self.flag_share)
        state.take_recent(*before)

    def continue_share(self, previous: Self) -> None:
        """Take `flag_share` of the rows that another model has counted, for the same class."""
        theirs = previous._loop.state
        self._loop.state.take_recent(theirs.parameters, theirs.recent)

    def declare_fields(self, fields: Mapping[str, str]) -> None:
        """Replace the declared types. Rows that have been learned stay as they were read."""
        self._loop.state.parameters.fields = types = check_fields(fields)
        self.fields, self._declared = dict(types) or None, Fields(types)

    def n_drifts_detected(self) -> int:
        return self._loop.state.n_drifts

    def n_training_failures(self) -> int:
        """Trainings and drift checks that were abandoned. The previous circuit kept serving."""
        return self._loop.state.n_failures

    @property
    def version(self) -> int:
        """Each training adds one. A service sets it when it replaces one model with another."""
        return self._loop.state.version

    @version.setter
    def version(self, version: int) -> None:
        self._loop.state.version = version

    @property
    def classes(self) -> tuple[Label, ...]:
        return tuple(self._loop.classes.labels)

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The features that the trained circuit reads."""
        return tuple(each.name for each in self._loop.state.learner.fields if each.used)

    @property
    def usage(self) -> Usage:
        return self._loop.backend.usage

    @property
    def circuit(self) -> Circuit:
        return self._loop.circuit.parametric.circuit

    @property
    def model_circuit(self) -> ModelCircuit:
        """The circuit with its formulas, its inputs and its observables."""
        return self._loop.circuit

    def angles(self, rows: RowsLike) -> Floats:
        """The values of the trained circuit's parameters: (rows, inputs and then weights)."""
        return CompiledFormulas(self._loop.circuit.scaling).evaluate(self._trained_values(rows))

    def expectations(self, rows: RowsLike) -> Floats:
        """What the trained circuit measures: (rows, observables)."""
        norms, constants = self._loop.circuit.units.astype(np.float32)
        trained = self._loop.program.expectations(self._trained_values(rows))
        return np.asarray(trained * norms + constants)

    def describe(self) -> dict[str, Any]:
        """The parameters and a summary of what has been learned, as plain values."""
        state = self._loop.state
        return state.parameters.plain() | {
            "circuit": describe_circuit(state.parameters.custom),
            "backend": self._loop.backend.name,
            "shots": self._loop.backend.shots,
            "version": state.version,
            "rows_learned": state.n_learned,
            "drifts": state.n_drifts,
            "training_failures": state.n_failures,
            "classes": list(self.classes),
            "features": list(self.feature_names),
            "fields": [each._asdict() for each in self._declared.describe(state.learner.fields)],
        }

    def serving_copy(self) -> Self:
        """A copy that another thread can predict with while this one learns.

        It runs on the native engine with no shot noise, so it costs the backend nothing.
        """
        model = copy.copy(self)
        model._loop, model.backend, model.shots = self._loop.for_serving(), "native", None
        return model

    def to_bytes(self, serving_only: bool = False) -> bytes:
        """The whole learning state or, if `serving_only`, just what predictions need."""
        state = self._loop.state.for_serving() if serving_only else self._loop.state
        return MODEL.dumps(state.to_record(record_backend(self._loop.backend)))

    @classmethod
    def from_bytes(cls, data: bytes, backend: str | Backend | None = None) -> Self:
        return cls._from_state(MODEL.loads(data, ModelState), backend)

    def save(self, path: PathLike) -> None:
        """Write the whole learning state. The file appears whole or not at all."""
        MODEL.save(self._loop.state.to_record(record_backend(self._loop.backend)), path)

    @classmethod
    def load(cls, path: PathLike, backend: str | Backend | None = None) -> Self:
        """Open a saved model, on its own backend unless another is given."""
        return cls._from_state(MODEL.load(path, ModelState), backend)

    @classmethod
    def _from_state(cls, state: ModelState, backend: str | Backend | None) -> Self:
        assert state.saved_backend
        runner = reopen_backend(state.saved_backend, backend)
        given, custom = state.parameters.plain(), state.parameters.custom
        given |= {"feature_map": custom} if custom else {}
        model = cls(backend=runner, shots=runner.shots, **given)
        vars(model).update(as_arguments(custom))
        if runner is not backend and is_plain(runner, state.parameters.seed):
            model.backend = runner.name
        model._loop, model.fields = Loop(state, runner), model.fields or None
        return model

    def _learn(self, X: RowsLike, y: Any, w: Any, best_effort: bool) -> None:
        tables, (labels, weights) = self._read(X), _weighted(label_list(y), w)
        indices = self._loop.index(labels).without_refusals()
        outcome = self._loop.run(tables, indices, False, weights, best_effort=best_effort)
        for _, training in outcome.trainings:
            training.require_budget()

    def _require_trained(self) -> None:
        if not self._loop.state.learner.n_trained_classes:
            raise InputError("the model has not been trained yet")

    def _trained_values(self, rows: RowsLike) -> Floats:
        self._require_trained()
        tables = self._read(rows) or [empty_table()]
        return np.concatenate([self._loop.state.learner.angles(table) for table in tables])

    def _read_one(self, row: Row) -> Table:
        return self._declared.apply(read_row(row))

    def _read(self, rows: RowsLike) -> list[Table]:
        return list(map(self._declared.apply, read_rows(rows)))

    @property
    def _multiclass(self) -> bool:
        return self._loop.state.learner.max_classes > 2


def _n_reasons(explain: int) -> int:
    return whole_number("explain", explain, 0, MAX_REASONS)


def _largest_first(sizes: dict[Any, float]) -> dict[Any, float]:
    return dict(sorted(sizes.items(), key=lambda pair: -pair[1]))


def _with_own_keys(by_name: dict[str, Any], row: Row) -> dict[Any, Any]:
    keys = {plain_name(key): key for key in row}
    return {keys.get(name, name): value for name, value in by_name.items()}


def _weighted(labels: Sequence[Any], w: Any) -> tuple[Sequence[Any], Doubles | None]:
    """The labels, without those of weight 0, and the weights."""
    if w is None:
        return labels, None
    weights = read_weights(w, len(labels))
    return [
        label if weight else None for label, weight in zip(labels, weights.tolist(), strict=True)
    ], weights
