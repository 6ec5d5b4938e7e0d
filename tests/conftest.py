"""Keeps a test run apart from the user's caches and settings."""

import gc
import os
import shutil
import signal
import tempfile
import threading

import pytest


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # an xdist worker inherits the environment that is set up below
        return
    environment = pytest.MonkeyPatch()
    for name in [name for name in os.environ if name.startswith("TL_") and name != "TL_NATIVE"]:
        environment.delenv(name)
    cache = tempfile.mkdtemp(prefix="tilelang-tests-")
    # A folder that outlasts the run saves building the native code each time.
    environment.setenv("TL_CACHE_DIR", os.environ.get("TESTS_CACHE_DIR", cache))
    environment.setenv("OPENBLAS_NUM_THREADS", "1")  # in subprocesses, which share the CPUs with other tests
    config.add_cleanup(environment.undo)
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))


@pytest.fixture
def ctrl_c_after():
    """Presses Ctrl-C in some seconds. It works even where the run ignores SIGINT, and no gc callback can swallow it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.disable()
    yield lambda seconds: threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT)).start()
    gc.enable()
    signal.signal(signal.SIGINT, previous)
