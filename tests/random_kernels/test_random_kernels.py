"""Random kernels of each family agree with the IR interpreter. docs/verification.md has the method."""

import itertools
import os
import random

import pytest
from hypothesis import Phase, given, reject, settings
from hypothesis import strategies as st

from compiler.errors import CapacityError
from compiler.pipeline import PIPELINE
from tests.random_kernels.cube import cube_kernel
from tests.random_kernels.harness import EMITTED, TARGETS, check_source
from tests.random_kernels.in_place import check_in_place
from tests.random_kernels.mixed import mixed_kernel
from tests.random_kernels.shrink import shrink
from tests.random_kernels.streaming import streaming_kernel
from tests.random_kernels.vector import vector_kernel
from tests.random_kernels.whole_tensor import whole_tensor_kernel
from tests.random_kernels.writer import Writer

SHARES = {vector_kernel: 0.4, cube_kernel: 0.2, mixed_kernel: 0.15, whole_tensor_kernel: 0.25}
IN_PLACE = (whole_tensor_kernel, streaming_kernel)
OPTIONAL_PASSES = [step.name for step in PIPELINE if step.when_disabled]
COUNT = int(os.environ.get("RANDOM_KERNELS", 14))


def source_of(family, seed):
    writer = Writer(random.Random(seed))
    family(writer)
    return writer.source()


def targets_of(seed):
    return [*TARGETS, ("A2", 1, OPTIONAL_PASSES[seed % len(OPTIONAL_PASSES)])]


def emitted_target(seed):
    return "A2", 1 + seed % 2, EMITTED


@pytest.mark.parametrize("family", SHARES, ids=lambda family: family.__name__)
def test_listings_agree_with_the_interpreter(family):
    examples = max(round(COUNT * SHARES[family]), 1)

    # A smaller seed is no simpler a kernel, so `shrink` works on the text instead.
    @settings(max_examples=examples, derandomize=True, database=None, deadline=None, phases=[Phase.generate])
    @given(st.integers(0, 1 << 64))
    def agrees(seed):
        try:
            check_source(source_of(family, seed), [*targets_of(seed), emitted_target(seed)])
        except CapacityError:
            reject()
        except Exception as error:
            smallest, reason = shrink(source_of(family, seed), error)
            reason.add_note(smallest)
            raise reason from None

    agrees()


@pytest.mark.parametrize("family", IN_PLACE, ids=lambda family: family.__name__)
def test_an_output_may_be_one_of_the_inputs(family):
    checked = (seed for seed in range(200) if check_in_place(source_of(family, seed), seed))
    assert len(list(itertools.islice(checked, 4))) == 4
