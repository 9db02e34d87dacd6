"""Every migration. Each takes a body of one format, as plain values, to the next format.

An array is a list of its dtype, its shape and its bytes.
"""

from collections.abc import Callable

from ketflow.saved.migrations.drift import block_monitor_from_1
from ketflow.saved.migrations.recipes import paper_from_1, reuploading_from_1
from ketflow.saved.migrations.rows import Body, blocks_from_1
from ketflow.saved.migrations.snapshot import snapshot_from_1

_NO_USAGE = {"circuits": 0, "shots": 0, "jobs": 0, "seconds": 0.0}


def _model_from_1(body: Body) -> Body:
    recipe, backend = body["parameters"]["recipe"], body["backend"]
    learner, monitor = body[recipe]["learner"], body[recipe]["monitor"]
    if recipe == "default":
        n_slots = body["parameters"]["n_qubits"] * body["parameters"]["n_layers"]
        learner = reuploading_from_1(learner, n_slots)
        monitor = block_monitor_from_1(monitor)
    else:
        learner = paper_from_1(learner)
    if backend.get("seed") is None:
        backend["seed"] = body["parameters"]["seed"]
    backend["spent"] = _NO_USAGE | backend["spent"]
    unset = dict.fromkeys(["positive", "threshold", "flag_share", "custom"])
    return body | {
        "blocks": blocks_from_1(body),
        "parameters": body["parameters"] | {"fields": {}} | unset,
        "recent": {"values": ["<f8", [0], b""], "n_seen": 0, "surplus": 0.0},
        "noise": None,
        "learner": learner | {"type": recipe, "monitor": monitor},
    }


def _monitor_from_1(body: Body) -> Body:
    backend = {"name": body["backend"], "shots": body["shots"], "seed": body["seed"]}
    return body | {
        "backend": backend | {"gradient": "adjoint", "budget": None, "spent": _NO_USAGE},
        "blocks": blocks_from_1(body),
        "monitor": block_monitor_from_1(body["monitor"]),
        "fields": {},
        "errors": [],
        "is_warning": False,
    }


def _checkpoint_from_1(body: Body) -> Body:
    return body | {"topic_ids": {}}


def _bank_from_1(body: Body) -> Body:
    return body | {"circuits": []}


MIGRATIONS: dict[tuple[str, int], Callable[[Body], Body]] = {
    ("model", 1): _model_from_1,
    ("drift monitor", 1): _monitor_from_1,
    ("snapshot", 1): snapshot_from_1,
    ("checkpoint", 1): _checkpoint_from_1,
    ("filter bank", 1): _bank_from_1,
}
"""By kind and by the version that is read. Fields that the next format lacks are passed over."""
