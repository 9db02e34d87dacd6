"""Runs the benchmarks, each in a process of its own. Name some to run only those."""

import subprocess
import sys

from benchmarks.common import argument_parser

BENCHMARKS = (
    "engine",
    "engine_circuits",
    "learning",
    "learning_speed",
    "events",
    "events_speed",
    "ablation",
    "circuits",
    "drift",
    "paper",
    "aer_training",
    "shots",
    "fitted_readout",
    "reading",
    "interfaces",
    "limits",
    "monitoring",
    "self_check",
    "decisions",
    "predict_latency",
    "kafka_speed",
    "formats",
    "kafka_faults",
    "kafka_memory",
    "late_speed",
    "late_scale",
    "late_defaults",
    "stores",
    "quanvolution.speed",
    "quanvolution.paper",
    "quanvolution.scale",
    "quanvolution.stream",
)
# This one needs PyTorch, which nothing installs for it.
ON_REQUEST = ("quanvolution.cnn",)


def main() -> None:
    parser = argument_parser(__doc__, needs_data=True)
    parser.add_argument("names", nargs="*", help=", ".join(BENCHMARKS + ON_REQUEST))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*BENCHMARKS, *ON_REQUEST}:
        parser.error(f"there is no benchmark called {min(unknown)}")
    options = ["--data", str(arguments.data), *["--quick"] * arguments.quick]
    failed = []
    for name in arguments.names or BENCHMARKS:
        print(f"\n## {name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *options]).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
