"""A quick part of `benchmarks.sync_mutation`: one sample for the vector cores, one for the cube, and one for both."""

import pytest

from benchmarks.sync_mutation import LEAST_NECESSARY, compile_sample, measure


@pytest.mark.parametrize("sample", ["softmax", "matmul", "flash_attention"])
def test_harmful_removals_are_reported_and_flags_are_necessary(sample):
    counts = measure(compile_sample(sample))
    assert counts["changed"] > 0
    assert counts["missed"] == 0
    assert counts["flags needed"] >= LEAST_NECESSARY * counts["flags"] > 0
