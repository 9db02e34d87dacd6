"""`ketflow serve` beside Quix Streams and River's ARF, with every label a million events late.

Goal: at least 3x the events per second. Both run exactly once, and join through a store on disk.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.common import argument_parser, print_table
from benchmarks.kafka_speed import CLIENTS, Bench, Start, cpu_seconds, peer_environment
from benchmarks.late_load import LateStream
from tools.kafka.broker import Broker


def measure(stream: LateStream, start: Start, delay: int, count: int) -> list[float]:
    """Events per second and CPU microseconds per event: while filling, then with labels."""
    figures = []
    with start(stream.name) as processes:
        stream.warm_up()
        for n_events, labels in ((delay, False), (count, True)):
            stream.backlog(stream.events(n_events, labels=labels))
            started, cpu = time.perf_counter(), cpu_seconds(processes)
            stream.wait_until_read()
            seconds, cpu = time.perf_counter() - started, cpu_seconds(processes) - cpu
            figures += [n_events / seconds, 1e6 * cpu / n_events]
    return figures


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--client", action="append", choices=CLIENTS)
    parser.add_argument("--peer-python", type=Path, help="has Quix Streams and River")
    arguments = parser.parse_args()
    peer_python = arguments.peer_python or peer_environment()
    delay, count = (100_000, 50_000) if arguments.quick else (1_000_000, 200_000)

    def rows(servers: str, bench: Bench):
        services: dict[str, Start] = {"Quix Streams + ARF": partial(bench.peer, mode=["join"])}
        for client in arguments.client or CLIENTS:
            services[f"ketflow, {client}"] = partial(bench.ketflow, client)
        peer = None
        for at, (name, start) in enumerate(services.items()):
            stream = LateStream(servers, f"late-{at}", arguments.data)
            *filling, rate, cpu = measure(stream, start, delay, count)
            peer = peer or (rate, cpu)
            yield name, *filling, rate, rate / peer[0], cpu, peer[1] / cpu

    header = ["Service", "Filling, events/s", "CPU us/event"]
    header += ["With labels, events/s", "Ratio", "CPU us/event", "Ratio"]
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder, "k"), quick=False) as broker:
        bench = Bench(broker.bootstrap_servers, arguments.data, Path(folder), peer_python)
        print_table(header, rows(broker.bootstrap_servers, bench))


if __name__ == "__main__":
    main()
