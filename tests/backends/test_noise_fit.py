"""Fitting the readout to a noisy backend, and mitigating noise in the user's own estimator."""

import numpy as np
import pytest
import qiskit_ibm_runtime
from qiskit.circuit.library import efficient_su2, real_amplitudes, zz_feature_map
from qiskit.primitives import StatevectorEstimator
from qiskit_aer.noise import NoiseModel
from qiskit_aer.primitives import EstimatorV2
from qiskit_ibm_runtime.fake_provider import FakeLimaV2, FakeManilaV2
from river import datasets

from ketflow import HybridQuantumClassifier
from ketflow.backends.qiskit.primitives import PrimitiveBackend
from ketflow.backends.registry import make_backend
from ketflow.backends.rehearsal import Rehearsal
from ketflow.errors import BudgetError, FormatError, InputError
from ketflow.learning.noise_fit import NoiseFit, sample_near
from ketflow.saved.model import MODEL, SavedModel
from tests.support.devices import SMALL, stream

ROWS = stream(40, seed=5)[0]
CHOICES = {
    "default": {},
    "paper": {"recipe": "paper"},
    "two bases": {
        "feature_map": zz_feature_map(2),
        "ansatz": real_amplitudes(2),
        "observables": ["ZI", "2*XX + IZ"],
    },
}


def device(name="fake_manila", **options):
    return make_backend(f"aer:{name}", **options)


def moved(model, backend):
    return model.from_bytes(model.to_bytes(), backend)


def chances(model):
    return model.predict_outcome(ROWS).probabilities


@pytest.fixture(scope="module", params=CHOICES)
def fitted(request):
    model = HybridQuantumClassifier(backend=device(), **SMALL | CHOICES[request.param])
    model.learn_many(*stream(160))
    return model


def test_it_wins_back_half_of_the_accuracy_that_noise_costs():
    rows, labels = map(list, zip(*datasets.ImageSegments().take(1000), strict=True))

    def trained(backend, seed):
        circuits = {"feature_map": zz_feature_map(4), "ansatz": efficient_su2(4)}
        model = HybridQuantumClassifier(backend=backend, seed=seed, **circuits)
        model.learn_many(rows[:600], labels[:600])
        return model

    def score(model):
        outcome = model.predict_outcome(rows[600:])
        truths = np.array(list(map(outcome.classes.index, labels[600:])))
        loss = -np.log(outcome.probabilities[np.arange(len(truths)), truths]).mean()
        return (outcome.decisions == truths).mean(), loss

    def scores(seed):
        noisy = device("fake_melbourne", shots=1024)
        clean = trained(make_backend(shots=1024, gradient="adjoint"), seed)
        before = score(clean), score(other := moved(clean, noisy))
        other.fit_readout(rows[:600])
        return *before, score(other), score(trained(noisy, seed))

    # What noise costs one model ranges from 0.26 to 0.55, by its seed.
    means = np.mean([scores(seed) for seed in range(3)], axis=0)
    (best, worst, afterwards, learned), (*_, loss_afterwards, loss) = means.T
    assert best - worst > 0.2
    assert min(afterwards, learned) > (best + worst) / 2
    assert loss < 0.9 * loss_afterwards, "training has seen the scatter"


def test_predictions_on_the_device_come_close_to_the_exact_ones(fitted):
    exact = moved(fitted, "native")
    unfitted = MODEL.loads(fitted.to_bytes(), SavedModel)
    unfitted.noise = None
    unfitted = fitted.from_bytes(MODEL.dumps(unfitted))
    error, before = (abs(chances(each) - chances(exact)).mean() for each in (fitted, unfitted))
    assert error < before / 3
    assert np.array_equal(fitted.expectations(ROWS), unfitted.expectations(ROWS))


def test_the_fit_is_saved_and_applies_only_on_its_own_backend(fitted):
    for serving_only in (False, True):
        assert np.array_equal(
            chances(fitted.from_bytes(fitted.to_bytes(serving_only))), chances(fitted)
        )
    native = moved(fitted, "native")
    assert np.array_equal(chances(fitted.serving_copy()), chances(native))
    assert fitted.explain_one(ROWS[0]) == native.explain_one(ROWS[0])
    np.testing.assert_allclose(chances(moved(fitted, "aer")), chances(native), atol=1e-4)
    assert np.array_equal(chances(moved(native, device())), chances(fitted))
    assert moved(fitted, device("fake_lima"))._loop.noise is None
    assert moved(fitted, device(gradient="spsa"))._loop.noise is None


def test_the_state_depends_on_neither_batches_nor_predictions_nor_a_restart():
    rows, labels = stream(170)
    whole, parts = (HybridQuantumClassifier(backend=device(shots=64), **SMALL) for _ in range(2))
    whole.learn_many(rows, labels)
    list(map(parts.learn_one, rows[:25], labels[:25]))
    parts = parts.from_bytes(parts.to_bytes())
    parts.process_many(rows[25:], labels[25:])
    assert parts.to_bytes() == whole.to_bytes()


def test_the_papers_recipe_trains_for_a_device_as_it_does_natively():
    backends = device(shots=64), make_backend(shots=64, gradient="adjoint")
    models = [HybridQuantumClassifier.paper(backend=each, **SMALL) for each in backends]
    for model in models:
        model.learn_many(*stream(20))
    assert np.array_equal(*(model.angles(ROWS) for model in models))


def test_a_moved_model_is_fitted_at_its_next_block_though_it_trains_only_on_drift():
    model = HybridQuantumClassifier(retrain="drift", n_qubits=2)
    model.learn_many(*stream(600))
    model = moved(model, device())
    model.learn_many(*stream(200, seed=1))
    assert (model.n_drifts_detected(), bool(model._loop.noise)) == (0, True)


def test_a_failed_measurement_keeps_the_previous_model_and_is_tried_again():
    class Flaky(StatevectorEstimator):
        is_down = False

        def run(self, pubs, **options):
            if self.is_down:
                raise ConnectionError("the device went away")
            return super().run(pubs, **options)

    backend = PrimitiveBackend(estimator := Flaky(), gradient="adjoint")
    model = HybridQuantumClassifier(backend=backend, **SMALL, seed=3)
    model.learn_many(*stream(120))
    version, before, estimator.is_down = model.version, chances(model), True
    angles = model.angles(ROWS)
    model.learn_many(*stream(20, seed=1))
    estimator.is_down = False
    assert (model.version, model.n_training_failures()) == (version, 1)
    assert np.array_equal(model.angles(ROWS), angles)
    assert (chances(model).argmax(axis=1) == before.argmax(axis=1)).mean() > 0.9
    spent = backend.usage.circuits
    model.learn_many(*stream(20, seed=2))
    assert (model.version, backend.usage.circuits) == (version + 1, spent + 64)


def test_a_budget_that_cannot_cover_a_fit_leaves_the_model_serving(fitted):
    model = moved(fitted, device("fake_lima", budget=60))
    before = model.to_bytes()
    with pytest.raises(BudgetError):
        model.fit_readout(ROWS)
    with pytest.raises(BudgetError):
        model.learn_many(*stream(20))
    assert model.to_bytes() == before
    assert model.predict_one(ROWS[0]) == fitted.predict_one(ROWS[0])


def test_a_rehearsals_fit_is_not_taken_for_the_devices():
    model = HybridQuantumClassifier(backend=Rehearsal(device()), **SMALL)
    model.learn_many(*stream(20))
    assert model._loop.noise
    assert moved(model, device())._loop.noise is None


def test_primitives_are_told_apart_by_their_device_and_their_options():
    def ibm(kind, level):
        estimator = qiskit_ibm_runtime.EstimatorV2(kind(), options={"resilience_level": level})
        return PrimitiveBackend(estimator).noise_id

    def aer(kind):
        return PrimitiveBackend(EstimatorV2(), kind().target).noise_id

    assert (ibm(FakeManilaV2, 0), aer(FakeLimaV2)) == (ibm(FakeManilaV2, 0), aer(FakeLimaV2))
    others = ibm(FakeManilaV2, 0), ibm(FakeManilaV2, 1), ibm(FakeLimaV2, 0)
    assert len({*others, aer(FakeLimaV2), aer(FakeManilaV2)}) == 5


def test_a_primitive_with_a_noise_model_is_known_again():
    def noise_id(gates):  # The model lists them in the order of a set, which each process draws.
        noise = NoiseModel()
        noise._noise_instructions = dict.fromkeys(gates)
        options = {"backend_options": {"noise_model": noise}}
        return PrimitiveBackend(EstimatorV2(options=options)).noise_id

    assert noise_id(["x", "cx"]) == noise_id(["cx", "x"])
    assert noise_id(["x"]) != PrimitiveBackend(EstimatorV2()).noise_id


def test_lines_are_found_even_for_a_constant_or_a_dead_observable():
    rng = np.random.default_rng(0)
    exact = rng.uniform(-1, 1, (64, 8)) * [1, 1, 1, 1, 1, 1, 1, 0] + [0, 0, 0, 0, 0, 0, 0, 1]
    gains = np.array([0.5, 0.6, 0.4, 0.5, 0.6, 0.4, 0, 0.5])
    measured = gains * exact + 0.1 + rng.normal(0, 0.03, exact.shape)
    lines = NoiseFit.measure("any", exact, measured, 0, None).lines
    np.testing.assert_allclose(lines.gains, gains, atol=0.15)
    np.testing.assert_allclose(lines.scatter, 0.03, atol=0.015)
    assert lines.gains.min() > 0.04


def test_earlier_samples_steady_a_fit_and_fade_when_the_device_changes():
    rng, fit, errors = np.random.default_rng(0), None, []
    for gain in [0.3] * 3 + [0.6] * 4:
        exact = rng.uniform(-0.3, 0.3, (64, 200))
        fit = NoiseFit.measure(
            "any", exact, gain * exact + rng.normal(0, 0.03, exact.shape), 0, fit
        )
        errors.append(fit.lines.offsets.std())
    assert errors[2] < 0.75 * errors[0]
    assert fit.lines.gains.mean() == pytest.approx(0.6, abs=0.03)


def test_a_block_of_equal_rows_still_gives_a_spread_of_angles():
    sample = sample_near(np.ones((1, 3), np.float32), 2, np.random.default_rng(0))
    assert (sample.std(axis=0) > 0.1).tolist() == [True, True, False]


def test_what_cannot_be_fitted_is_refused(fitted):
    for model, rows, message in [
        (moved(fitted, "aer"), ROWS, "only a noisy backend"),
        (fitted, [], "no rows"),
        (HybridQuantumClassifier(2, backend=device()), ROWS, "not been trained"),
    ]:
        with pytest.raises(InputError, match=message):
            model.fit_readout(rows)
    record = MODEL.loads(fitted.to_bytes(), SavedModel)
    for sums in (np.ones((6, 9)) * 3, record.noise.sums * np.nan):
        record.noise.sums = sums
        with pytest.raises(FormatError, match="fit to noise"):
            fitted.from_bytes(MODEL.dumps(record))


def test_the_users_estimator_mitigates_a_fake_devices_errors():
    model = HybridQuantumClassifier(**SMALL)
    model.learn_many(*stream(60))

    def error(level):
        options = {"resilience_level": level, "simulator": {"seed_simulator": 1}}
        estimator = qiskit_ibm_runtime.EstimatorV2(FakeManilaV2(), options=options)
        measured = moved(model, PrimitiveBackend(estimator, shots=4096)).expectations(ROWS[:5])
        return abs(measured - model.expectations(ROWS[:5])).mean()

    assert error(1) < error(0) / 2
