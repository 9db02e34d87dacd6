"""What pytest-xdist's workers share: one broker, and kernels that are compiled before they start.

Otherwise each would compile the same kernels at once, and inside the time-outs of Kafka's tests.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.kafka.broker import PASSWORD, USERNAME, Broker, missing_program

COMPILE_KERNELS = [sys.executable, Path(__file__).parents[2] / "docker/compile_kernels.py"]
SEARCH_PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


class SharedByWorkers:
    """A plugin for the controller. It prepares both while the workers collect their tests."""

    def __init__(self, config):
        self._shared, self._starting = {}, []
        pool = ThreadPoolExecutor()
        if not missing_program():
            folder = tempfile.TemporaryDirectory(prefix="kafka-")
            broker = Broker(Path(folder.name), secured=True)
            config.add_cleanup(folder.cleanup)
            config.add_cleanup(broker.kill)
            self._shared["broker"] = {"folder": folder.name, "ports": broker.ports}
            self._starting.append(pool.submit(_start_and_warm_up, broker))
        # tests/deploy/test_image.py reports a failure of this script.
        options = {"env": os.environ | {"PATH": SEARCH_PATH}, "capture_output": True}
        self._starting.append(pool.submit(subprocess.run, COMPILE_KERNELS, **options))
        config.add_cleanup(pool.shutdown)

    def pytest_configure_node(self, node):
        node.workerinput |= self._shared

    def pytest_xdist_node_collection_finished(self):
        for each in self._starting:
            each.result()


def _start_and_warm_up(broker):
    """Its first login and transaction load much code, which on a busy machine takes seconds."""
    from confluent_kafka import Producer

    broker.start()
    config = {
        "bootstrap.servers": broker.address("SASL_SSL"),
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": str(broker.certificate),
        "sasl.mechanism": "SCRAM-SHA-256",
        "sasl.username": USERNAME,
        "sasl.password": PASSWORD,
        "transactional.id": "warm-up",
        "log_level": 0,
    }
    Producer(config).init_transactions(180)
