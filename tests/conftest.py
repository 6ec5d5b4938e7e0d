"""Keeps a test run apart from the user's caches and settings."""

import os
import shutil
import tempfile

import pytest


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # an xdist worker inherits the environment that is set up below
        return
    environment = pytest.MonkeyPatch()
    for name in [name for name in os.environ if name.startswith("TL_") and name != "TL_NATIVE"]:
        environment.delenv(name)
    cache = tempfile.mkdtemp(prefix="tilelang-tests-")
    environment.setenv("TL_CACHE_DIR", cache)
    config.add_cleanup(environment.undo)
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
