"""Fake devices and local stand-ins for a provider. Nothing here leaves the process."""

import pickle
import threading
import traceback
from types import SimpleNamespace

import numpy as np
import pytest
import qiskit_ibm_runtime
from qiskit.primitives import StatevectorSampler
from qiskit_aer.primitives import EstimatorV2, SamplerV2
from qiskit_ibm_runtime.fake_provider import FakeGuadalupeV2, FakeManilaV2

from ketflow.backends import cost
from ketflow.backends.qiskit.aer import AerBackend
from ketflow.backends.qiskit.primitives import PrimitiveBackend
from ketflow.backends.registry import make_backend
from ketflow.circuits.circuit import Circuit, Gate
from ketflow.errors import BackendError, InputError
from tests.support.circuits import reference_expectations
from tests.support.devices import recording

PAIR = Circuit(2, (Gate("ry", (0,), 0), Gate("cx", (0, 1)), Gate("rx", (1,), 1)), 2)
MASKS = [1, 2, 3]
ANGLES = np.array([[0.2, 3.0], [2.5, 0.4]], np.float32)
IDEAL = reference_expectations(PAIR, MASKS, ANGLES)
TOKEN = "Zx9-aB3_" * 5 + "Qq7w"


class Provider(StatevectorSampler):
    """A sampler whose job does what the test says."""

    def __init__(self, result):
        super().__init__()
        self.cancelled = threading.Event()
        self.job = SimpleNamespace(result=result, cancel=self.cancelled.set)

    def run(self, pubs, *, shots=None):
        return self.job


@pytest.mark.parametrize("kind", [SamplerV2, EstimatorV2])
def test_circuits_fit_the_device_on_qubits_5_and_7(kind):
    target, primitive = FakeGuadalupeV2().target, kind()
    jobs = recording(primitive)
    shots = 20_000 if kind is SamplerV2 else None
    backend = PrimitiveBackend(primitive, target, qubits=[5, 7], shots=shots)
    program = backend.compile(PAIR, MASKS)
    for _ in range(2):
        np.testing.assert_allclose(
            program.expectations(ANGLES), IDEAL, atol=0.05 if shots else 1e-5
        )
    sent = jobs[0][0][0]
    assert sent is jobs[1][0][0], "transpiled once"
    assert sent.layout.initial_index_layout(filter_ancillas=True) == [5, 7]
    assert sent.count_ops()["cx"] > 1, "5 and 7 are not neighbours, so the circuit is routed"
    for step in sent.data:
        qubits = tuple(sent.find_bit(qubit).index for qubit in step.qubits)
        assert step.name == "barrier" or target.instruction_supported(step.name, qubits)


def test_noise_changes_the_result_as_it_does_in_aers_own_sampler():
    device, shots = FakeGuadalupeV2(), 50_000
    own = PrimitiveBackend(
        SamplerV2.from_backend(device, seed=0), device.target, qubits=[5, 7], shots=shots
    )
    noisy = AerBackend("fake_guadalupe", qubits=[5, 7]).compile(PAIR, MASKS).expectations(ANGLES)
    assert np.abs(noisy - IDEAL).max() > 0.1
    np.testing.assert_allclose(noisy, own.compile(PAIR, MASKS).expectations(ANGLES), atol=0.012)


@pytest.mark.parametrize("name", ["aer", "aer:fake_manila"])
def test_on_aer_a_rows_shots_do_not_depend_on_its_batch(name):
    angles = np.random.default_rng(0).normal(size=(9, 2))
    program = make_backend(name, shots=100).compile(PAIR, MASKS)
    together = program.expectations(angles)
    restored = pickle.loads(pickle.dumps(program))
    assert np.array_equal(together, [restored.expectations(row[None])[0] for row in angles])
    reseeded = make_backend(name, shots=100, seed=1).compile(PAIR, MASKS)
    assert not np.array_equal(together, reseeded.expectations(angles))


def test_a_sampler_reads_more_than_eight_qubits():
    circuit = Circuit(10, (Gate("x", (9,)), Gate("rx", (1,), 0)), 1)
    program = PrimitiveBackend(SamplerV2(), shots=5).compile(circuit, [])
    assert program.probabilities(np.array([[0], [np.pi]])).argmax(axis=1).tolist() == [512, 514]


def test_jobs_stay_within_the_limit_on_executions(monkeypatch):
    monkeypatch.setattr(cost, "MAX_EXECUTIONS", 1000)
    jobs = recording(sampler := SamplerV2())
    program = PrimitiveBackend(sampler, shots=300).compile(PAIR, [1])
    values = program.expectations(np.array([[0, 0], [np.pi, 0]] * 4))
    assert [len(pubs[0][1]) for pubs in jobs] == [3, 3, 2]
    assert values[:, 0].tolist() == [1, -1] * 4


def test_a_gradient_that_the_budget_cannot_finish_is_not_begun():
    backend = make_backend("aer", budget=9)
    with pytest.raises(BackendError, match="10 more circuit runs"):
        backend.compile(PAIR, MASKS).differentiate(ANGLES)
    assert backend.usage.circuits == 0


def test_training_natively_costs_the_device_nothing():
    backend = make_backend("aer:fake_manila", gradient="adjoint")
    program = backend.compile(PAIR, MASKS)
    values, pullback = program.differentiate(ANGLES)
    assert pullback(values).any()
    assert backend.usage.circuits == 0
    assert np.abs(program.expectations(ANGLES) - values).max() > 0.02
    assert backend.usage.circuits == 2


def test_an_angle_that_is_not_finite_is_never_sent():
    jobs = recording(sampler := SamplerV2())
    with pytest.raises(BackendError, match="not finite"):
        PrimitiveBackend(sampler).compile(PAIR, MASKS).expectations(np.array([[0, np.nan]]))
    assert jobs == []


def test_a_job_that_hangs_is_cancelled():
    release = threading.Event()
    provider = Provider(release.wait)
    program = PrimitiveBackend(provider, timeout=1).compile(PAIR, MASKS)
    with pytest.raises(BackendError, match="timed out after 1 s"):
        program.expectations(ANGLES)
    assert provider.cancelled.wait(30)
    release.set()


@pytest.mark.parametrize(
    ("message", "secret"),
    [
        (f"401 for key {TOKEN}", TOKEN[:12]),
        ("401 with {'Authorization': 'Bearer hunter2'}", "hunter2"),
        ("401 from https://me:hunter2@proxy.invalid/jobs", "hunter2"),
        ('401 with {"apikey": "hunter2"}', "hunter2"),
    ],
)
def test_a_failed_job_names_its_cause_and_hides_credentials(message, secret):
    def fail():
        raise PermissionError(message)

    program = PrimitiveBackend(Provider(fail)).compile(PAIR, MASKS)
    with pytest.raises(BackendError, match="PermissionError: 401") as caught:
        program.expectations(ANGLES)
    assert secret not in "".join(traceback.format_exception(caught.value))


def test_a_primitive_is_never_pickled():
    with pytest.raises(InputError, match="credentials"):
        pickle.dumps(PrimitiveBackend(SamplerV2()).compile(PAIR, MASKS))


@pytest.mark.parametrize("kind", [qiskit_ibm_runtime.SamplerV2, qiskit_ibm_runtime.EstimatorV2])
def test_ibms_primitives_run_on_a_fake_device(kind):
    backend = PrimitiveBackend(kind(mode=FakeManilaV2()), qubits=[3, 1], shots=2048)
    np.testing.assert_allclose(backend.compile(PAIR, MASKS).expectations(ANGLES), IDEAL, atol=0.35)


def test_an_ibm_name_connects_late_has_a_budget_and_keeps_no_credential(monkeypatch):
    asked = []

    def find_device(name):
        asked.append(name)
        device = FakeManilaV2()
        device.token = TOKEN
        return device

    service = SimpleNamespace(backend=find_device)
    monkeypatch.setattr(qiskit_ibm_runtime, "QiskitRuntimeService", lambda: service)
    backend = make_backend("ibm:ibm_somewhere")
    program = backend.compile(PAIR, MASKS)
    assert asked == []
    np.testing.assert_allclose(program.expectations(ANGLES), IDEAL, atol=0.35)
    assert asked == ["ibm_somewhere"]
    assert (backend.name, backend.shots, backend.budget) == ("ibm:ibm_somewhere", 1024, 1000)
    assert TOKEN.encode() not in pickle.dumps(program) + repr(backend).encode()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "gpu"}, "unknown backend 'gpu': use native"),
        ({"backend": "aer:manila"}, "nearest names are fake_manila"),
        ({"backend": "primitive"}, "pass it again"),
        ({"backend": SamplerV2()}, "wrap a Qiskit sampler"),
        ({"shots": 0}, "shots must be"),
        ({"shots": 1.5}, "shots must be"),
        ({"shots": "8"}, "shots must be"),
        ({"gradient": "magic"}, "gradient must be one of adjoint"),
        ({"budget": -1}, "budget must be"),
        ({"budget": float("inf")}, "budget must be"),
        ({"backend": "aer", "timeout": 0}, "timeout must be"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        make_backend(**options)


def test_a_circuit_too_wide_for_the_device_is_refused():
    with pytest.raises(InputError, match="needs 6 qubits, and aer:fake_manila has 5"):
        make_backend("aer:fake_manila").compile(Circuit(6, ()), [1])
    with pytest.raises(InputError, match="at most 12 qubits, and the circuit takes 13"):
        make_backend("aer:fake_guadalupe").compile(Circuit(13, ()), [1])
    with pytest.raises(InputError, match="distinct qubits"):
        AerBackend("fake_manila", qubits=[0, 5])
