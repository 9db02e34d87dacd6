"""Plans and budgets, against what fake devices then spend. Nothing here leaves the process."""

import json
from dataclasses import astuple
from types import SimpleNamespace

import numpy as np
import pytest
import qiskit_ibm_runtime
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit_aer.primitives import SamplerV2
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from typer.testing import CliRunner

from ketflow import HybridQuantumClassifier, Quanvolution
from ketflow.backends import cost
from ketflow.backends.qiskit.primitives import PrimitiveBackend
from ketflow.backends.registry import make_backend
from ketflow.backends.rehearsal import Rehearsal
from ketflow.errors import BudgetError, InputError
from ketflow_services.classifier.models import open_model
from ketflow_services.cli.main import app
from ketflow_services.quanvolution.sidecar import Sidecar
from ketflow_services.settings import Settings
from tests.support.command import error_of, ketflow
from tests.support.devices import SMALL, recording, stream

TWO_BASES = {
    "feature_map": zz_feature_map(2, reps=1),
    "ansatz": real_amplitudes(2, reps=1),
    "observables": ["ZI", "2*XX + IZ"],
}
PAPER = {"recipe": "paper"}


@pytest.fixture
def events(tmp_path):
    rows, labels = stream(50)
    lines = (json.dumps(row | {"label": label}) for row, label in zip(rows, labels, strict=True))
    (path := tmp_path / "events.jsonl").write_text("\n".join(lines))
    return path


@pytest.fixture
def images(tmp_path):
    np.save(path := tmp_path / "images.npy", np.random.default_rng(0).random((3, 4, 4)))
    return path


@pytest.fixture(autouse=True)
def sent(monkeypatch):
    """Every `ibm:` device is FakeManila, run by Aer. These are the jobs that it was sent."""
    device = FakeManilaV2()
    jobs = recording(sampler := SamplerV2())
    service = SimpleNamespace(backend=lambda name: device)
    monkeypatch.setattr(qiskit_ibm_runtime, "QiskitRuntimeService", lambda: service)
    monkeypatch.setattr(qiskit_ibm_runtime, "SamplerV2", lambda mode: sampler)
    return jobs


def command(*arguments):
    """In this process, where the provider is a stand-in."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def assert_agrees(plan, jobs, shots):
    """With the jobs themselves, and with IBM's formula for them."""
    pubs, target = [pub for job in jobs for pub in job], FakeManilaV2().target
    circuits = [circuit for circuit, _ in pubs]
    seconds = sum(len(rows) * shots * (250e-6 + c.estimate_duration(target)) for c, rows in pubs)
    assert (plan["jobs"], plan["circuits"]) == (len(jobs), sum(len(rows) for _, rows in pubs))
    assert plan["depth"] == max(each.depth() for each in circuits)
    assert plan["two_qubit_gates"] == max(each.count_ops().get("cx", 0) for each in circuits) > 0
    assert plan["device_seconds"] == pytest.approx(2 * len(jobs) + seconds, abs=1e-3)


@pytest.mark.parametrize("choice", [{}, PAPER, TWO_BASES], ids=["default", "paper", "two bases"])
def test_a_plan_is_what_the_device_is_then_sent(choice, sent, monkeypatch):
    monkeypatch.setattr(cost, "MAX_EXECUTIONS", 50 * 16)  # so that some batches take two jobs
    rehearsal = Rehearsal(backend := make_backend("ibm:ibm_manila", shots=16, budget=10**6))
    HybridQuantumClassifier(backend=rehearsal, **SMALL | choice).process_many(*stream(45))
    assert not sent
    HybridQuantumClassifier(backend=backend, **SMALL | choice).process_many(*stream(45))
    assert_agrees(vars(rehearsal.plan()), sent, 16)
    assert astuple(backend.usage) == pytest.approx(astuple(rehearsal.usage))


def test_estimate_plans_a_run_which_fits_a_budget_of_exactly_its_cost(events, sent):
    flags = events, "--qubits", 2, "--block-size", 20, "--backend", "ibm:ibm_manila", "--shots", 32
    plan = json.loads(command("estimate", *flags))
    assert (plan["gradient"], plan["budget"], plan["within_budget"]) == ("adjoint", 1000, False)
    with pytest.raises(BudgetError, match=f"needs {plan['cost']:,} circuit runs"):
        command("run", *flags, "--budget", plan["cost"] - 1)
    assert not sent
    assert len(command("run", *flags, "--budget", plan["cost"]).splitlines()) == 50
    assert_agrees(plan, sent, 32)


def test_estimate_plans_quanvolve_and_leaves_out_memoized_patches(images, sent, tmp_path):
    flags = [images, "--filters", 2, "--backend", "ibm:ibm_manila", "--shots", 32]
    flags += ["--chunk-images", 2, "--memo", tmp_path / "memo"]
    plan, out = json.loads(command("estimate", *flags)), tmp_path / "out.npz"
    with pytest.raises(BudgetError, match="was not begun"):
        command("quanvolve", *flags, "--out", out, "--budget", plan["cost"] - 1)
    assert not sent
    command("quanvolve", *flags, "--out", out, "--budget", plan["cost"])
    assert_agrees(plan, sent, 32)
    assert json.loads(command("estimate", *flags))["jobs"] == 0


def test_a_device_without_a_fake_twin_is_planned_by_the_typical_shot(monkeypatch):
    monkeypatch.delattr(qiskit_ibm_runtime, "QiskitRuntimeService")
    rehearsal = Rehearsal(make_backend("ibm:ibm_unheard_of"))
    HybridQuantumClassifier(backend=rehearsal).process_many(*stream(45))
    plan = rehearsal.plan()
    assert (plan.depth, plan.two_qubit_gates) == (None, None)
    assert plan.device_seconds == pytest.approx(2 * plan.jobs + 0.00035 * plan.shots, abs=1e-3)


def test_a_job_for_each_row_counts_in_the_plan_and_in_the_budget():
    trained, (rows, _) = HybridQuantumClassifier(**SMALL), stream(30)
    trained.learn_many(*stream(40))

    def on(backend):
        return trained.from_bytes(trained.to_bytes(), backend)

    def device():
        return make_backend("aer:fake_manila", shots=1024, budget=100)

    together, apart = Rehearsal(device()), Rehearsal(device())
    on(together).predict_many(rows)
    list(map(on(apart).predict_one, rows))
    together, apart = together.plan(), apart.plan()
    assert (together.jobs, together.within_budget) == (1, True)
    assert (apart.jobs, apart.within_budget) == (30, False)
    assert apart.device_seconds - together.device_seconds == pytest.approx(2 * 29, abs=0.01)

    on(device()).predict_many(rows)
    model = on(device())
    with pytest.raises(BudgetError, match="overhead of jobs"):
        list(map(model.predict_one, rows))
    assert model.usage.jobs == 100 // 7
    assert model.from_bytes(model.to_bytes()).usage == model.usage


def test_the_defaults_on_a_device_learn_a_long_stream_within_their_budget():
    rehearsal = Rehearsal(make_backend("ibm:ibm_manila"))
    HybridQuantumClassifier(3, backend=rehearsal).learn_many(*stream(12_000))
    assert 0 < rehearsal.plan().cost < rehearsal.plan().budget / 2


def test_the_defaults_on_a_device_finish_a_short_run():
    assert open_model(Settings(backend="ibm:ibm_fez")).backend.gradient == "adjoint"
    backend = make_backend("aer:fake_manila", shots=1024, budget=1000)
    model, (rows, labels) = HybridQuantumClassifier(2, backend=backend), stream(600)
    outcome = model.process_many(rows, labels)
    assert (np.array(outcome.classes)[outcome.decisions] == labels)[200:].mean() > 0.9
    assert model.n_training_failures() == 0


@pytest.mark.parametrize("choice", [{}, PAPER, TWO_BASES], ids=["default", "paper", "two bases"])
@pytest.mark.parametrize("method", ["learn_many", "process_many"])
def test_rows_that_parameter_shift_cannot_finish_are_not_begun(method, choice, sent):
    backend = make_backend("ibm:ibm_manila", gradient="parameter-shift")
    model = HybridQuantumClassifier(backend=backend, **{"n_qubits": 2} | choice)
    before = model.to_bytes()
    with pytest.raises(BudgetError, match=r"budget of 1,000 .* the adjoint gradient needs far"):
        getattr(model, method)(*stream(250))
    assert (sent, model.to_bytes()) == ([], before)


def test_row_by_row_no_warm_up_is_paid_for_if_the_first_block_cannot_be(sent):
    backend = make_backend("ibm:ibm_manila", gradient="parameter-shift")
    with pytest.raises(BudgetError, match="training on a whole block"):
        list(map(HybridQuantumClassifier(2, backend=backend).learn_one, *stream(10)))
    assert not sent


def test_a_best_effort_goes_on_predicting_and_pays_for_no_part_of_a_training():
    trained, (rows, labels) = HybridQuantumClassifier(2), stream(200, seed=1)
    trained.learn_many(*stream(200))
    backend = make_backend(gradient="parameter-shift", budget=5000)
    model = trained.from_bytes(trained.to_bytes(), backend)
    ((_, training),) = model.process_many(rows, labels, best_effort=True).trainings
    assert "was not begun" in training.failure
    assert backend.usage.circuits <= 3 * len(rows), "the predictions and the drift check"
    assert np.array_equal(model.angles(rows), trained.angles(rows))


def test_a_prediction_in_several_pieces_is_paid_for_whole_or_not_at_all():
    trained = HybridQuantumClassifier(**SMALL)
    trained.learn_many(*stream(40))
    model = trained.from_bytes(trained.to_bytes(), make_backend(budget=2500))
    with pytest.raises(BudgetError, match="needs 3,000 circuit runs"):
        model.predict_many(stream(3000)[0])
    assert model.usage.circuits == 0


def test_images_in_several_batches_are_paid_for_whole_or_not_at_all():
    images = np.random.default_rng(0).random((3, 100, 100))
    layer = Quanvolution(n_filters=1, backend=make_backend(shots=8, budget=25_000))
    with pytest.raises(BudgetError, match="needs 30,000 circuit runs"):
        layer.transform(images)
    assert layer.backend.usage.circuits == 0
    for count in (1, 2, 2):  # What is memoized costs nothing again.
        layer.transform(images[:count])
    assert layer.backend.usage.circuits == 20_000


@pytest.mark.parametrize("name", ["run", "evaluate"])
def test_a_command_refuses_a_file_whose_later_batches_would_overspend(name, tmp_path, sent):
    (path := tmp_path / "long.csv").write_text("x,label\n" + "1,a\n2,b\n" * 4200)
    with pytest.raises(BudgetError, match=r"long\.csv would overspend"):
        command(name, path, "--qubits", 2, "--backend", "ibm:ibm_manila", "--budget", 8900)
    assert not sent


@pytest.mark.parametrize("name", ["run", "evaluate", "quanvolve"])
def test_a_refused_command_exits_with_an_error(name, events, images, tmp_path):
    given = [events, "--gradient", "parameter-shift", "--budget", 1000]
    if name == "quanvolve":
        given = [images, "--out", tmp_path / "out.npz", "--budget", 100]
    result = ketflow(name, *given)
    assert "was not begun" in error_of(result)
    assert not result.stdout


def test_workers_do_not_each_get_a_devices_default_budget(images, tmp_path):
    with pytest.raises(InputError, match="need one worker"):
        Sidecar(images, tmp_path / "out.npz", Settings(backend="ibm:ibm_manila", workers=2))


def test_a_primitive_is_a_device_only_if_it_has_a_target():
    plain, device = (PrimitiveBackend(SamplerV2(), each) for each in (None, FakeManilaV2().target))
    assert (plain.is_device, plain.gradient) == (False, "parameter-shift")
    assert (device.is_device, device.gradient) == (True, "adjoint")
