"""Every setting, once: its type, default and help. Flags, variables and TOML keys derive from it.

`--help` imports this module, so it imports nothing heavy.
"""

import re
from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields
from itertools import combinations
from pathlib import Path
from typing import Any, Literal, TypeVar, dataclass_transform, get_args, get_origin

from ketflow.errors import InputError

GROUPS: dict[str, list[Field[Any]]] = {}
"""Each group's settings, in the order of `--help` and the manual."""

FIELD_TYPES = ("number", "category", "text", "time", "time:dmy", "time:mdy")
"""The library's, whose module is slow to import."""

_Class = TypeVar("_Class", bound=type)
_MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_TYPE_NAMES = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    tuple: "a list of text",
    dict: "a dictionary of text",
}


def setting(
    default: object,
    help: str,
    *,
    low: float | None = None,
    high: float | None = None,
    secret: bool = False,
    parameter: str | None = None,
) -> Any:
    """Declare a setting. `parameter` is the library's name for it, where that differs."""
    metadata = {"help": help, "low": low, "high": high, "secret": secret, "parameter": parameter}
    if isinstance(default, dict):
        return field(default_factory=default.copy, repr=not secret, metadata=metadata)
    return field(default=default, repr=not secret, metadata=metadata)


@dataclass_transform(frozen_default=True, kw_only_default=True)
def group(name: str) -> Callable[[_Class], _Class]:
    """Make a frozen, keyword-only dataclass, whose flags a command can ask for by this name."""

    def declare(cls: _Class) -> _Class:
        made: Any = dataclass(frozen=True, kw_only=True)(cls)
        GROUPS[name] = [each for each in fields(made) if each.metadata]
        return cls

    return declare


@dataclass(frozen=True, kw_only=True)
class Group:
    """Settings that are converted to their types, and checked, as they are made.

    Types may be str, int, float, bool, Path, a Literal, tuple[str, ...] or dict[str, str].
    """

    given: frozenset[str] = field(default=frozenset(), repr=False)
    """The names that the user set, as against those left at their defaults."""
    origins: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    def origin(self, name: str) -> str:
        """The flag, variable or key by which the user set this, for a message."""
        return self.origins.get(name, name)

    def __post_init__(self) -> None:
        for each in fields(self):
            if each.metadata and (value := getattr(self, each.name)) is not each.default:
                object.__setattr__(self, each.name, _checked(each, value, self.origin(each.name)))


def _checked(declared: Field[Any], written: object, origin: str) -> object:
    import msgspec

    shown = "" if declared.metadata["secret"] else f" (it is {written!r})"
    kind: Any = declared.type
    written = written.item() if hasattr(written, "item") else written  # numpy's numbers
    try:
        value = msgspec.convert(written, kind, strict=False, dec_hook=lambda to, text: to(text))
    except msgspec.ValidationError:
        raise InputError(f"{origin} must be {_describe(kind)}{shown}") from None
    low, high = declared.metadata["low"], declared.metadata["high"]
    if low is not None and not value >= low:
        raise InputError(f"{origin} must be at least {low}{shown}")
    if high is not None and not value <= high:
        raise InputError(f"{origin} must be at most {high}{shown}")
    return value


def _describe(kind: Any) -> str:
    if type(None) in get_args(kind):
        kind = get_args(kind)[0]
    if get_origin(kind) is Literal:
        return "one of " + ", ".join(get_args(kind))
    return _TYPE_NAMES.get(get_origin(kind) or kind, "text")


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def milliseconds(duration: str) -> int:
    """Zero for text that is no duration."""
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) ?(ms|[smhdw])", duration.strip())
    return round(float(match[1]) * _MILLISECONDS[match[2]]) if match else 0


@group("events")
class EventSettings(Group):
    """Which fields of an event, or columns of a table, play which part."""

    label: str = setting("label", "The field or column that holds the label.")
    id: str = setting("id", "The field or column that holds the id.")
    features: str = setting("features", "The field that holds an event's features.")
    ignore: tuple[str, ...] = setting((), "A feature to leave out. May be repeated.")
    time: str | None = setting(
        None, "The field or column that holds the event's time. On Kafka, else the record's."
    )
    weight: str | None = setting(None, "The field or column that holds the sample weight.")
    label_timeout: str | None = setting(
        None, "How long an event waits for its label, in event time: 90s, 15m, 12h, 30d or 2w."
    )
    default_label: str | None = setting(None, "The label of an event that has got none by then.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for one, other in combinations(("label", "id", "features", "time", "weight"), 2):
            if (name := getattr(self, one)) == getattr(self, other) and name is not None:
                pair = f"{self.origin(one)} and {self.origin(other)}"
                raise InputError(f"{pair} must name different fields, but both are {name!r}")
        if self.label_timeout is not None and not milliseconds(self.label_timeout):
            raise InputError(
                f"{self.origin('label_timeout')} must be a time above zero with its unit, "
                f"such as 90s, 15m, 12h, 30d or 2w (it is {self.label_timeout!r})"
            )


@group("files")
class FileSettings(Group):
    """What a table's own cells can leave in doubt."""

    header: bool = setting(
        True, "Whether a CSV file or a worksheet has a header. If not, its columns are 1, 2, 3, ..."
    )
    worksheet: str | None = setting(None, "The sheet to read, of a workbook that has several.")
    decimal: Literal["point", "comma"] | None = setting(
        None, "The decimal mark of a CSV file whose numbers leave it in doubt."
    )
    na_label: Literal["class", "missing"] | None = setting(
        None, "What a label such as NA or N/A means in a table whose classes are text."
    )


@group("model")
class ModelSettings(Group):
    """The library checks the ranges, and has the defaults of those left unset."""

    model: Path | None = setting(None, "Start from this saved model.")
    # The services draw from the seed too, so its range is checked here.
    seed: int = setting(0, "Seed of a new model or filter bank.", low=0, high=2**32 - 1)
    qubits: int | None = setting(None, "Qubits of a new model.", parameter="n_qubits")
    layers: int | None = setting(None, "Layers of a new model's circuit.", parameter="n_layers")
    feature_map: Path | None = setting(
        None, "An OpenQASM 3 circuit whose inputs are trained functions of the row."
    )
    ansatz: Path | None = setting(None, "An OpenQASM 3 circuit whose inputs are weights.")
    observable: tuple[str, ...] = setting(
        (),
        "What to measure, such as ZZII or 0.5*XXII-ZZII. May be repeated.",
        parameter="observables",
    )
    block_size: int | None = setting(None, "Rows between drift checks, and between trainings.")
    retrain: Literal["always", "drift"] | None = setting(
        None, "Train after every block, or only after a drift."
    )
    false_alarm_rate: float | None = setting(None, "False drift alarms allowed per block.")
    epochs: int | None = setting(None, "Training passes over each block.")
    replay: float | None = setting(None, "Old rows replayed per new row.")
    recipe: Literal["default", "paper"] | None = setting(
        None, "paper is the published recipe, which also takes --shots 1024."
    )
    field: dict[str, str] = setting(
        {},
        "A feature's type: number, category, text, time, time:dmy or time:mdy. May be repeated.",
        parameter="fields",
    )
    freeze: bool = setting(False, "Predict, score and watch for drift, but do not learn.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, kind in self.field.items():
            if kind not in FIELD_TYPES:
                raise InputError(
                    f"{self.origin('field')} gives {name!r} the type {kind!r}; "
                    f"the types are {', '.join(FIELD_TYPES)}"
                )


@group("decisions")
class DecisionSettings(Group):
    """What is predicted. A saved model or a stored state keeps the first three, unless set."""

    positive: str | None = setting(
        None, "The class to flag. Other events get the likeliest other class."
    )
    threshold: float | None = setting(
        None, "Flag the events whose probability of that class is above this.", low=0, high=1
    )
    flag_share: float | None = setting(
        None, "Or flag this share of events, the likeliest: 0.01 is 1%.", low=0.0001, high=1
    )
    explain: int = setting(0, "Add up to this many reasons to each prediction.", low=0, high=10)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threshold is not None and self.flag_share is not None:
            pair = f"{self.origin('threshold')} and {self.origin('flag_share')}"
            raise InputError(f"{pair} cannot both be set; choose one")


@group("backend")
class BackendSettings(Group):
    """Where circuits run. The library checks the ranges."""

    backend: str = setting(
        "native", "What runs the circuits: native, aer, aer:FAKE_DEVICE or ibm:DEVICE."
    )
    shots: int | None = setting(None, "Shots per circuit. Exact if not set.")
    gradient: Literal["adjoint", "parameter-shift", "spsa"] | None = setting(
        None, "How to train. adjoint trains on the native engine, whatever the backend."
    )
    budget: int | None = setting(None, "The most circuit runs to spend. A device's jobs count too.")
    job_timeout: float = setting(
        3600.0, "Seconds that one batch of circuits may take on Qiskit.", parameter="timeout"
    )


@group("limits")
class LimitSettings(Group):
    """Bounds on memory and disk."""

    max_event_bytes: int = setting(1 << 20, "The largest event accepted.", low=64, high=16 << 20)
    max_pending: int | None = setting(
        None, "The most events that wait for a label. Past it, a fair sample waits.", low=2
    )
    max_pending_bytes: int = setting(
        16 << 30,
        "The most bytes of waiting events on disk. Past it, a fair sample waits.",
        low=1024,
    )


@group("http")
class HttpSettings(Group):
    """Where the live page, metrics and health checks are served."""

    http_host: str = setting("127.0.0.1", "Address of the live page, metrics and health checks.")
    http_port: int | None = setting(
        None,
        "Their port: 9464, or a free one if that is taken. quanvolve listens only if it is set.",
        low=0,
        high=65535,
    )


@group("predict")
class PredictSettings(Group):
    """Whether `serve` answers events over HTTP too, and for whom."""

    predict: bool = setting(
        False, "Answer POST /predict. Its token comes from KETFLOW_PREDICT_TOKEN."
    )
    predict_token: str | None = setting(
        None, "The bearer token that /predict requires. Only loopback can do without.", secret=True
    )
    predict_rate: float = setting(
        1000.0, "The most events a second that /predict answers.", low=0.001, high=1_000_000
    )


@group("kafka")
class KafkaSettings(Group):
    """How to reach the cluster, and as which application."""

    bootstrap_servers: str = setting("localhost:9092", "Brokers, as host:port,host:port.")
    application_id: str = setting("ketflow", "Names one model, with its groups and its topics.")
    client: Literal["kafka-python", "confluent"] = setting(
        "kafka-python", "The Kafka client. confluent is faster, and is an extra."
    )
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = setting(
        "PLAINTEXT", "How to connect to the brokers."
    )
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = setting(
        "PLAIN", "How to log in. The password comes from KETFLOW_SASL_PASSWORD."
    )
    sasl_username: str | None = setting(None, "The name to log in with.")
    sasl_password: str | None = setting(None, "The password to log in with.", secret=True)
    oauth_token_url: str | None = setting(None, "The token endpoint, for OAUTHBEARER.")
    oauth_client_id: str | None = setting(
        None, "The client's id there. Its secret comes from KETFLOW_OAUTH_CLIENT_SECRET."
    )
    oauth_client_secret: str | None = setting(None, "The client's secret.", secret=True)
    oauth_scope: str | None = setting(None, "The scopes to ask for, with blanks between them.")
    oauth_extension: dict[str, str] = setting(
        {}, "A SASL extension for the brokers, such as logicalCluster=lkc-1. May be repeated."
    )
    oauth_ca_file: Path | None = setting(
        None, "Certificates to trust at the token endpoint, in PEM. Default: the system's."
    )
    ssl_ca_file: Path | None = setting(None, "Certificates to trust, in PEM.")
    ssl_cert_file: Path | None = setting(None, "This client's certificate, in PEM.")
    ssl_key_file: Path | None = setting(None, "This client's private key, in PEM.")
    ssl_key_password: str | None = setting(None, "Opens the private key.", secret=True)
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = setting(
        "lz4", "How to compress what is written. Every kind can be read."
    )
    client_option: dict[str, str] = setting(
        {}, "A setting passed to the Kafka client. May be repeated.", secret=True
    )
    request_timeout: float = setting(
        15.0, "Seconds to wait for a broker's answer.", low=0.1, high=300
    )

    @property
    def uses_oauth(self) -> bool:
        return self.sasl_mechanism == "OAUTHBEARER"


@group("registry")
class RegistrySettings(Group):
    """The schema registry, for Avro, Protobuf and JSON Schema."""

    schema_registry: str | None = setting(None, "Its URL. Commas separate several.")
    registry_username: str | None = setting(
        None, "The name to log in with. The password comes from KETFLOW_REGISTRY_PASSWORD."
    )
    registry_password: str | None = setting(None, "The password to log in with.", secret=True)
    registry_token: str | None = setting(None, "A bearer token to log in with.", secret=True)
    registry_ca_file: Path | None = setting(None, "Certificates to trust, in PEM.")
    registry_cert_file: Path | None = setting(None, "This client's certificate, in PEM.")
    registry_key_file: Path | None = setting(None, "This client's private key, in PEM.")
    registry_key_password: str | None = setting(None, "Opens the private key.", secret=True)
    output_format: Literal["json", "avro"] = setting(
        "json", "How predictions are written. avro registers their schema."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output_format == "avro" and not self.schema_registry:
            raise InputError(f"{self.origin('output_format')} avro needs --schema-registry")


@group("topics")
class TopicSettings(Group):
    """The topics that the user may name."""

    input_topic: str | None = setting(None, "Events. Default: APPLICATION_ID-events.")
    label_topic: str | None = setting(None, "Late labels, if they have a topic.")
    output_topic: str | None = setting(None, "Default: APPLICATION_ID-predictions.")
    alert_topic: str | None = setting(None, "Default: APPLICATION_ID-alerts.")
    dead_letter_topic: str | None = setting(None, "Default: APPLICATION_ID-dead-letters.")
    partitions: int = setting(
        1, "Partitions of event, label and prediction topics that are created.", low=1
    )


@group("service")
class ServiceSettings(Group):
    """How `serve` commits, takes snapshots and logs."""

    role: Literal["all", "learner", "scorer"] = setting(
        "all", "Predict and learn, only learn, or only predict."
    )
    start_from: str = setting(
        "earliest", "Where a new application begins to read: earliest, latest or a time."
    )
    commit_interval: float = setting(
        0.015, "The fewest seconds between batches that are not full.", low=0.001, high=60
    )
    batch_size: int = setting(5000, "The most records in one transaction.", low=1, high=100_000)
    state_dir: Path | None = setting(
        None, "Holds the local copy of the waiting events. Default: ~/.cache/ketflow/state."
    )
    snapshot_records: int = setting(200_000, "Records between snapshots.", low=1)
    snapshot_interval: float = setting(60.0, "Seconds between snapshots.", low=0)
    session_timeout: float = setting(
        10.0, "Seconds of silence before an instance is replaced.", low=1, high=1800
    )
    transaction_timeout: float = setting(
        15.0, "Seconds that a crashed instance can hold up readers.", low=1, high=900
    )
    accept_gaps: bool = setting(
        False, "Go on although records that were still needed have been deleted."
    )
    healthy_accuracy: float | None = setting(
        None, "The accuracy that counts as healthy. Default: the best so far.", low=0, high=1
    )
    log_format: Literal["auto", "json", "text"] = setting(
        "auto", "auto writes text to a terminal and JSON to anything else."
    )
    log_level: Literal["debug", "info", "warning", "error"] = setting(
        "info", "The least serious messages to log."
    )


@group("images")
class ImageSettings(Group):
    """How images are read and prepared."""

    size: str | None = setting(None, "Resize every image: a side, or WIDTHxHEIGHT.")
    color: Literal["gray", "rgb"] | None = setting(
        None, "If not set, files become gray and arrays keep their channels."
    )
    max_value: float | None = setting(
        None, "The pixel value of white, if it is not the usual one for the type."
    )
    background: float = setting(
        0.0, "What lies behind transparent pixels: 0 is black, 1 white.", low=0, high=1
    )
    channels: Literal["first", "last"] | None = setting(
        None, "Whether an array's channels come before its rows and columns, or after."
    )
    images_key: str | None = setting(None, "The array of a .npz that holds the images.")
    labels_key: str | None = setting(None, "The array of a .npz that holds the labels.")


@group("filters")
class FilterSettings(Group):
    """The filter bank. The library checks the ranges."""

    bank: Path | None = setting(None, "Use this saved filter bank.")
    circuit: tuple[str, ...] = setting(
        (), "An OpenQASM 3 filter whose inputs are a patch's pixels. May be repeated."
    )
    kernel_size: int = setting(3, "The side of a patch.")
    filters: int = setting(8, "Filters to draw.", parameter="n_filters")
    encoding: Literal["integrated", "rotational", "threshold", "higher_order"] = setting(
        "integrated", "How pixels enter a circuit."
    )
    filter_qubits: int = setting(4, "Qubits of an integrated filter.", parameter="n_qubits")
    gates: int | None = setting(
        None, "Gates of an integrated filter: 2 per pixel.", parameter="n_gates"
    )
    mapping: Literal["simple", "rndmul", "rndlin"] = setting(
        "rndmul", "How an integrated filter turns a pixel into an angle."
    )
    every_pixel: bool = setting(True, "Draw a pixel's gates again if they have no effect.")
    coupling_map: str | None = setting(None, "Qubits that gates may join: 0-1,1-2,2-3.")
    connection_probability: float = setting(
        0.15, "The chance of a gate on a pair of qubits, in the other encodings."
    )
    levels: int = setting(50, "Quantization levels. 0 turns quantization off.")
    decoding: Literal["mean", "mode", "qubits"] = setting(
        "mean", "The share of ones, the ones in the likeliest state, or a map per qubit."
    )
    stride: int = setting(1, "The step between patches.")
    padding: str = setting("same", "same, valid, or the zeros to add on every side.")
    pool: int | None = setting(
        None, "Average each map over a grid of this side. Rows are always pooled."
    )


@group("job")
class JobSettings(Group):
    """How `quanvolve` divides its work, and what else it writes."""

    shuffle: bool = setting(False, "Shuffle the images, as a learner needs if sorted.")
    sheet: Path | None = setting(None, "Write a contact sheet of feature maps to this PNG.")
    save_bank: Path | None = setting(None, "Save the filter bank here.")
    memo: Path | None = setting(None, "Keep the memo table in this file between jobs.")
    memo_mb: float = setting(64.0, "MiB for each worker's memo table. 0 is none.", low=0)
    workers: int | None = setting(None, "Threads. Default: one per core.", low=1, high=1024)
    scheduler: str | None = setting(None, "Run on the Dask cluster at this address.")
    chunk_images: int | None = setting(
        None, "Images in a chunk, the most that a kill loses per worker.", low=1, high=10_000
    )


@dataclass(frozen=True, kw_only=True)
class Settings(
    EventSettings,
    FileSettings,
    ModelSettings,
    DecisionSettings,
    BackendSettings,
    LimitSettings,
    HttpSettings,
    PredictSettings,
    KafkaSettings,
    RegistrySettings,
    TopicSettings,
    ServiceSettings,
    ImageSettings,
    FilterSettings,
    JobSettings,
):
    """Every group. Code that needs only one asks for that one."""
