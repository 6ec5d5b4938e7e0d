import numpy as np
import pytest

import tilelang


@pytest.fixture
def build():
    """Compiles for the 950, with the last parameter as the output and any hazard as an error."""

    def compile_kernel(function, **keywords):
        return tilelang.compile(function, **{"out_idx": [-1], "platform": "A5", "checks": "error"} | keywords)

    return compile_kernel


@pytest.fixture
def rng():
    return np.random.default_rng(0)
