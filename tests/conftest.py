import gc
import os

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from tests.support.workers import SharedByWorkers

pytest_plugins = ["tests.support.kafka", "tests.support.registry"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Hypothesis also draws the constants that it finds in whichever of our modules are loaded. A test's
# examples would then change with the tests that ran before it.
pytest.MonkeyPatch().setattr(providers, "_get_local_constants", providers.Constants)

# Tests start hundreds of processes: each would compile its source again, and spin idle threads.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
# Scanning every test and library for cycles took a tenth of the time, in pauses of half a second.
gc.set_threshold(50_000)

# The longest first, so that no worker is left with one of them at the end.
FIRST = (
    *("tests/kafka/test_faults.py", "tests/deploy/test_image.py", "tests/kafka/test_oauth.py"),
    *("tests/kafka/", "tests/evaluation/test_report.py", "tests/monitoring/test_live_page.py"),
    *("tests/test_docs.py", "tests/deploy/"),
)


def pytest_configure(config):
    if config.getoption("dist", "no") != "no" and not config.getoption("collectonly"):
        config.pluginmanager.register(SharedByWorkers(config))


def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: [not item.nodeid.startswith(path) for path in FIRST])


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def _free_the_sockets_and_stores_of_earlier_files():
    gc.collect()
    gc.freeze()  # What is left lasts for the whole run, and need not be scanned again.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skips_in_ci((yield))


def _fail_skips_in_ci(report):
    """CI installs every outside program, so a skip there means that something went untested."""
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report
