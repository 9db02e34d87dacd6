"""Every setting, once: its type, default and help. Flags, variables and TOML keys derive from it.

`--help` imports this module, so it imports nothing heavy.
"""
# ruff: noqa: RUF009  (`setting` returns a dataclass field)

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal


def setting(
    group: str,
    default: object,
    help: str,
    *,
    low: float | None = None,
    high: float | None = None,
    secret: bool = False,
    flag: bool | None = None,
) -> Any:
    """Declare a setting. A secret is never shown, and has no flag unless it asks for one."""
    metadata = {
        "group": group,
        "help": help,
        "low": low,
        "high": high,
        "secret": secret,
        "flag": not secret if flag is None else flag,
    }
    if isinstance(default, dict):
        return field(default_factory=default.copy, repr=not secret, metadata=metadata)
    return field(default=default, repr=not secret, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Types may be str, int, float, bool, Path, a Literal, tuple[str, ...] or dict[str, str]."""

    label: str = setting("events", "label", "The field or column that holds the label.")
    id: str = setting("events", "id", "The field or column that holds the id.")
    features: str = setting("events", "features", "The field that holds an event's features.")
    ignore: tuple[str, ...] = setting("events", (), "A feature to leave out. May be repeated.")

    decimal: Literal["point", "comma"] | None = setting(
        "files", None, "The decimal mark of a CSV file whose numbers leave it in doubt."
    )

    model: Path | None = setting("model", None, "Start from this saved model.")
    seed: int = setting("model", 0, "Seed of a new model or filter bank.", low=0, high=2**32 - 1)
    qubits: int | None = setting("model", None, "Qubits of a new model.", low=1, high=16)
    layers: int | None = setting("model", None, "Layers of a new model's circuit.", low=1)
    block_size: int | None = setting(
        "model", None, "Rows between drift checks, and between trainings.", low=1
    )
    retrain: Literal["always", "drift"] | None = setting(
        "model", None, "Train after every block, or only after a drift."
    )
    false_alarm_rate: float | None = setting(
        "model", None, "False drift alarms allowed per block.", low=0, high=1
    )
    epochs: int | None = setting("model", None, "Training passes over each block.", low=1)
    replay: float | None = setting("model", None, "Old rows replayed per new row.", low=0)
    recipe: Literal["default", "paper"] | None = setting(
        "model", None, "paper is the published recipe, which also takes --shots 1024."
    )
    freeze: bool = setting("model", False, "Predict, score and watch for drift, but do not learn.")

    backend: str = setting(
        "backend", "native", "What runs the circuits: native, aer, aer:FAKE_DEVICE or ibm:DEVICE."
    )
    shots: int | None = setting("backend", None, "Shots per circuit. Exact if not set.", low=1)
    gradient: Literal["adjoint", "parameter-shift", "spsa"] | None = setting(
        "backend", None, "How to train. adjoint trains on the native engine, whatever the backend."
    )
    budget: int | None = setting("backend", None, "The most circuit runs to spend.", low=0)
    job_timeout: float = setting(
        "backend", 3600.0, "Seconds that one batch of circuits may take on Qiskit.", low=0.001
    )

    max_event_bytes: int = setting(
        "limits", 1 << 20, "The largest event accepted.", low=64, high=16 << 20
    )
    max_pending: int = setting(
        "limits", 100_000, "Events kept waiting for a label; the oldest make room.", low=2
    )
    max_pending_bytes: int = setting(
        "limits", 40 << 20, "Bytes of events kept waiting for a label.", low=1024
    )

    http_host: str = setting(
        "http", "127.0.0.1", "Address of the live page, metrics and health checks."
    )
    http_port: int | None = setting(
        "http",
        None,
        "Their port: 9464, or a free one if that is taken. quanvolve listens only if it is set.",
        low=0,
        high=65535,
    )

    bootstrap_servers: str = setting("kafka", "localhost:9092", "Brokers, as host:port,host:port.")
    application_id: str = setting(
        "kafka", "ketflow", "Names one model, with its groups and its topics."
    )
    client: Literal["kafka-python", "confluent"] = setting(
        "kafka", "kafka-python", "The Kafka client. confluent is faster, and is an extra."
    )
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = setting(
        "kafka", "PLAINTEXT", "How to connect to the brokers."
    )
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = setting(
        "kafka", "PLAIN", "How to log in. The password comes from KETFLOW_SASL_PASSWORD."
    )
    sasl_username: str | None = setting("kafka", None, "The name to log in with.")
    sasl_password: str | None = setting("kafka", None, "The password to log in with.", secret=True)
    ssl_ca_file: Path | None = setting("kafka", None, "Certificates to trust, in PEM.")
    ssl_cert_file: Path | None = setting("kafka", None, "This client's certificate, in PEM.")
    ssl_key_file: Path | None = setting("kafka", None, "This client's private key, in PEM.")
    ssl_key_password: str | None = setting("kafka", None, "Opens the private key.", secret=True)
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = setting(
        "kafka", "lz4", "How to compress what is written. Every kind can be read."
    )
    client_option: dict[str, str] = setting(
        "kafka",
        {},
        "A setting passed to the Kafka client. May be repeated.",
        secret=True,
        flag=True,
    )
    request_timeout: float = setting(
        "kafka", 15.0, "Seconds to wait for a broker's answer.", low=1, high=300
    )

    input_topic: str | None = setting("topics", None, "Events. Default: APPLICATION_ID-events.")
    label_topic: str | None = setting("topics", None, "Late labels, if they have a topic.")
    output_topic: str | None = setting("topics", None, "Default: APPLICATION_ID-predictions.")
    alert_topic: str | None = setting("topics", None, "Default: APPLICATION_ID-alerts.")
    dead_letter_topic: str | None = setting("topics", None, "Default: APPLICATION_ID-dead-letters.")
    partitions: int = setting(
        "topics", 1, "Partitions of event, label and prediction topics that are created.", low=1
    )

    role: Literal["all", "learner", "scorer"] = setting(
        "service", "all", "Predict and learn, only learn, or only predict."
    )
    commit_interval: float = setting(
        "service", 0.05, "Seconds that an event may wait for its batch to fill.", low=0.001, high=60
    )
    batch_size: int = setting(
        "service", 5000, "The most records in one transaction.", low=1, high=100_000
    )
    snapshot_records: int = setting("service", 200_000, "Records between snapshots.", low=1)
    snapshot_interval: float = setting("service", 60.0, "Seconds between snapshots.", low=0)
    session_timeout: float = setting(
        "service", 10.0, "Seconds of silence before an instance is replaced.", low=1, high=1800
    )
    transaction_timeout: float = setting(
        "service", 15.0, "Seconds that a crashed instance can hold up readers.", low=1, high=900
    )
    accept_gaps: bool = setting(
        "service", False, "Go on although records that were still needed have been deleted."
    )
    log_format: Literal["auto", "json", "text"] = setting(
        "service", "auto", "auto writes text to a terminal and JSON to anything else."
    )
    log_level: Literal["debug", "info", "warning", "error"] = setting(
        "service", "info", "The least serious messages to log."
    )

    size: str | None = setting("images", None, "Resize every image: a side, or WIDTHxHEIGHT.")
    color: Literal["gray", "rgb"] | None = setting(
        "images", None, "If not set, files become gray and arrays keep their channels."
    )
    max_value: float | None = setting(
        "images", None, "The pixel value of white, if it is not the usual one for the type."
    )
    background: float = setting(
        "images", 0.0, "What lies behind transparent pixels: 0 is black, 1 white.", low=0, high=1
    )
    images_key: str | None = setting("images", None, "The array of a .npz that holds the images.")
    labels_key: str | None = setting("images", None, "The array of a .npz that holds the labels.")

    bank: Path | None = setting("filters", None, "Use this saved filter bank.")
    kernel_size: int = setting("filters", 3, "The side of a patch.")
    filters: int = setting("filters", 8, "Filters to draw.")
    encoding: Literal["integrated", "rotational", "threshold", "higher_order"] = setting(
        "filters", "integrated", "How pixels enter a circuit."
    )
    filter_qubits: int = setting("filters", 4, "Qubits of an integrated filter.")
    gates: int | None = setting("filters", None, "Gates of an integrated filter: 2 per pixel.")
    mapping: Literal["simple", "rndmul", "rndlin"] = setting(
        "filters", "rndmul", "How an integrated filter turns a pixel into an angle."
    )
    coupling_map: str | None = setting("filters", None, "Qubits that gates may join: 0-1,1-2,2-3.")
    connection_probability: float = setting(
        "filters", 0.15, "The chance of a gate on a pair of qubits, in the other encodings."
    )
    levels: int = setting("filters", 50, "Quantization levels. 0 turns quantization off.")
    decoding: Literal["mean", "mode", "qubits"] = setting(
        "filters", "mean", "The share of ones, the ones in the likeliest state, or a map per qubit."
    )
    stride: int = setting("filters", 1, "The step between patches.")
    padding: str = setting("filters", "same", "same, valid, or the zeros to add on every side.")
    pool: int | None = setting(
        "filters", None, "Average each map over a grid of this side. Rows are always pooled."
    )

    shuffle: bool = setting("job", False, "Shuffle the images, as a learner needs if sorted.")
    sheet: Path | None = setting("job", None, "Write a contact sheet of feature maps to this PNG.")
    save_bank: Path | None = setting("job", None, "Save the filter bank here.")
    memo: Path | None = setting("job", None, "Keep the memo table in this file between jobs.")
    memo_mb: float = setting("job", 64.0, "MiB for each worker's memo table. 0 is none.", low=0)
    workers: int | None = setting("job", None, "Threads. Default: one per core.", low=1, high=1024)
    scheduler: str | None = setting("job", None, "Run on the Dask cluster at this address.")
    chunk_images: int | None = setting(
        "job", None, "Images in a chunk, the most that a kill loses per worker.", low=1, high=10_000
    )

    # Further groups go above this line.

    given: frozenset[str] = field(default=frozenset(), repr=False)
    """The names that the user set, as against those left at their defaults."""
