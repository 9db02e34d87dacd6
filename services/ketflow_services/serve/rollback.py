"""Puts one model in another's place: checks that it fits, and gives it a version of its own."""

from collections.abc import Iterable
from contextlib import closing
from itertools import islice

from ketflow.data.values import Label
from ketflow.errors import InputError
from ketflow.learning.classifier import HybridQuantumClassifier
from ketflow_services.classifier.decode import RecordDecoder, Topics
from ketflow_services.classifier.models import model_from_bytes
from ketflow_services.classifier.names import listed
from ketflow_services.classifier.pipeline import rules_of
from ketflow_services.classifier.results import BatchResult
from ketflow_services.kafka.consuming import read_until
from ketflow_services.kafka.topics import partitions_of
from ketflow_services.serve.context import ServiceContext
from ketflow_services.serve.progress import read_progress

_RECENT_RECORDS = 1000
_MAX_NAMED = 5


def model_to_roll_back_to(
    context: ServiceContext, data: bytes, served: HybridQuantumClassifier, forced: bool
) -> HybridQuantumClassifier:
    """Raises `InputError` if it conflicts with the settings or, unless forced, with the stream."""
    model = model_from_bytes(data, context.settings)
    if not forced:
        features, classes = _recent_features_and_classes(context)
        features.update(served.feature_names)
        classes.update(served.classes)
        if misfits := _misfits(model, features, classes):
            raise InputError(
                f"the model does not fit the stream: {'; '.join(misfits)}; --force takes it anyway"
            )
    model.version = max(model.version, served.version + 1)
    return model


def continue_versions(
    context: ServiceContext, model: HybridQuantumClassifier, published: bytes | None
) -> None:
    """After a loss of state, number the first model past every version that has answered."""
    used = read_progress(context.cluster, context.names, context.on_wait).model_version
    if published:
        used = max(used, HybridQuantumClassifier.from_bytes(published, "native").version)
    model.version = max(model.version, used + 1)


def _misfits(model: HybridQuantumClassifier, features: set[str], classes: set[Label]) -> list[str]:
    """A stream that has shown no feature, or no class, fits every model in that respect."""
    misfits = []
    if features and (absent := set(model.feature_names) - features):
        misfits.append(f"it reads features that the events lack ({_listed(absent)})")
    # Either may have more classes than the other: one that is rare, or one from bad labels.
    foreign, unknown = set(model.classes) - classes, classes - set(model.classes)
    if foreign and unknown:
        misfits.append(f"it has classes {_listed(foreign)} where the stream has {_listed(unknown)}")
    if not model.classes:
        misfits.append("it has learned no class")
    return misfits


def _recent_features_and_classes(context: ServiceContext) -> tuple[set[str], set[Label]]:
    """The served model alone cannot tell: it may be untrained, or a forced rollback."""
    cluster, names = context.cluster, context.names
    decoder = RecordDecoder(rules_of(context.settings), Topics(names.labels))
    features: set[str] = set()
    classes: set[Label] = set()
    for topic in filter(None, (names.events, names.labels)):
        ends = cluster.end_offsets(partitions_of(cluster, topic))
        share = -(-_RECENT_RECORDS // len(ends))
        firsts = cluster.first_offsets(ends)
        with closing(cluster.consumer()) as consumer:
            consumer.assign({each: max(firsts[each], end - share) for each, end in ends.items()})
            records = read_until(cluster, consumer, ends, context.telemetry.heartbeat)
            for record in islice(records, _RECENT_RECORDS):
                for _, event in decoder.events([record], BatchResult()):
                    features.update(event.features or ())
                    classes.update([] if event.label is None else [event.label])
    return features, classes


def _listed(names: Iterable[object]) -> str:
    return listed(sorted(names, key=repr), _MAX_NAMED)
