"""What monitoring costs. Goal: under 5% of throughput.

The pipeline runs on labelled events with no Kafka around it, which makes monitoring's share as
large as it can be. Another process scrapes /metrics and polls the live page, each once a second,
and the page's history is full. The cost is the CPU time of the calls to `Telemetry`, and of every
other thread. It is measured in the same seconds as the pipeline's, so noise mostly cancels.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import cycle

import msgspec
import numpy as np

from benchmarks.common import argument_parser, print_table
from ketflow_services.classifier.events import Record
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.monitoring.history import COLUMNS
from ketflow_services.monitoring.server import serve_http
from ketflow_services.monitoring.telemetry import Telemetry
from ketflow_services.serve.context import CHECK_SECONDS, Every
from ketflow_services.settings import Settings

CLIENT = """
import sys, time, urllib.request as http
opener = http.build_opener(http.ProxyHandler({}))
while True:
    for path in ("/metrics", "/live/5m.json", "/healthz", "/readyz"):
        opener.open(http.Request(sys.argv[1] + path, headers={"Accept-Encoding": "gzip"})).read()
    print(flush=True)
    time.sleep(1)
"""


def drifting_records(n_features: int, count: int = 40_000) -> list[Record]:
    """Two classes. One feature jumps every 10,000 events, so there are alarms to report."""
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=count)
    values = rng.normal(0.5 * labels[:, None], size=(count, n_features))
    values[:, 0] += 3 * (np.arange(count) // 10_000 % 2)
    names = [f"x{column}" for column in range(n_features)]
    events = (
        {"id": at, "features": dict(zip(names, row, strict=True)), "label": label}
        for at, (row, label) in enumerate(
            zip(values.round(4).tolist(), labels.tolist(), strict=True)
        )
    )
    return [Record(msgspec.json.encode(event), offset=at) for at, event in enumerate(events)]


def with_full_history(telemetry: Telemetry) -> Telemetry:
    rng, now = np.random.default_rng(0), time.time()
    for age in np.arange(300, 0, -0.25).tolist():
        values = rng.random(len(COLUMNS)).tolist()
        telemetry._history.add(now - age, dict(zip(COLUMNS, values, strict=True)))
    return telemetry


def measure(records: list[Record], batch_size: int, seconds: float) -> tuple[float, float, float]:
    """Microseconds per event in the pipeline, in recording, and in answering HTTP."""
    batches = [records[at : at + batch_size] for at in range(0, len(records), batch_size)]
    latencies = np.random.default_rng(0).exponential(0.05, batch_size).tolist()
    pipeline, telemetry = Pipeline(Settings()), with_full_history(Telemetry())
    pipeline.process(records)
    telemetry.watch(pipeline)
    telemetry.set_state("active")
    in_pipeline = in_monitor = events = 0.0
    with (
        serve_http(telemetry, port=0) as url,
        subprocess.Popen([sys.executable, "-c", CLIENT, url], stdout=subprocess.PIPE) as client,
    ):
        client.stdout.readline()
        deadline = time.monotonic() + seconds
        process, thread = time.process_time(), time.thread_time()
        log_check = Every(CHECK_SECONDS)
        for chunk in cycle(batches):
            start = time.thread_time()
            batch = pipeline.process(chunk)
            batch.predictions.messages()
            middle = time.thread_time()
            telemetry.record(batch)
            telemetry.observe_latency(latencies)
            telemetry.set_lag(0)
            telemetry.heartbeat()
            if log_check.due():
                telemetry.findings()
            end = time.thread_time()
            clock = time.thread_time() - end  # Reading this clock is a system call.
            in_pipeline += middle - start - clock
            in_monitor += end - middle - clock
            del batch
            events += len(chunk)
            if time.monotonic() > deadline:
                break
        process, thread = time.process_time() - process, time.thread_time() - thread
        if client.poll() is not None:
            sys.exit("the HTTP client stopped early")
        client.terminate()
    return tuple(1e6 * t / events for t in (in_pipeline, in_monitor, process - thread))


def rows(seconds: float) -> Iterator[list[object]]:
    for n_features, sizes in ((8, (1, 20, 200, 5000)), (60, (200,))):
        records = drifting_records(n_features)
        for size in sizes:
            pipeline, recording, http = measure(records, size, seconds)
            share = (recording + http) / (pipeline + recording + http)
            yield [n_features, size, pipeline, recording, http, f"{share:.1%}"]


def main() -> None:
    arguments = argument_parser(__doc__).parse_args()
    header = ["Features", "Events per batch", "Pipeline, µs per event", "Recording", "HTTP", "Cost"]
    print_table(header, rows(3 if arguments.quick else 15))


if __name__ == "__main__":
    main()
