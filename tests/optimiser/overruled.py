"""Random kernels at level 2, with a random answer to each question: `python -m tests.optimiser.overruled FIRST LAST`.

The chip has one core, and any tile counts as large, so that every change applies to kernels this small.
"""

import random
import sys
import tempfile
from contextlib import suppress
from unittest import mock

from compiler.errors import CapacityError
from compiler.options import Context
from compiler.passes.overrule import retile
from compiler.passes.sync import prefetch
from tests.optimiser.products import small_chip
from tests.random_kernels.cube import cube_kernel
from tests.random_kernels.harness import check_source
from tests.random_kernels.mixed import mixed_kernel
from tests.random_kernels.test_random_kernels import source_of
from tests.random_kernels.vector import vector_kernel

FAMILIES = (vector_kernel, vector_kernel, cube_kernel, mixed_kernel)


def check_seed(seed, folder):
    choose = Context.choose

    def at_random(context, pass_name, topic, candidates, loc, timed=None):
        rng = random.Random(f"{seed} {topic}")
        return choose(context, pass_name, topic, [rng.choice([candidates[0], *candidates])], loc)

    target = small_chip(folder, ("910B1", "950PR")[seed // len(FAMILIES) % 2], 1), 2
    with (
        mock.patch.object(Context, "choose", at_random),
        mock.patch.object(retile, "_LEAST_BYTES", 1),
        mock.patch.object(prefetch, "_is_long", lambda *_: True),
        suppress(CapacityError),
    ):
        check_source(source_of(FAMILIES[seed % len(FAMILIES)], seed), [target])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
            check_seed(number, scratch)
            print(number, "passed", flush=True)
