"""Random whole-tensor kernels on tiny chips, where they take many tiles, each under a random one of its plans.

`python -m tests.random_kernels.test_vector_plans FIRST LAST` runs more seeds.
"""

import random
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path

import pytest

from compiler.errors import CapacityError
from tests.random_kernels.harness import check_source
from tests.random_kernels.test_random_kernels import source_of
from tests.random_kernels.whole_tensor import whole_tensor_kernel

_CHIP = """
format = 1
extends = "{base}"
chip.cores = {{ value = {cores}, unit = "cores" }}
memory.ub = {{ value = {ub}, unit = "KB" }}
memory.l2 = {{ value = 64, unit = "KB" }}
launch.per_core = {{ value = 0, unit = "ns" }}
"""


def check_plan(seed, folder):
    rng = random.Random(seed)
    chip = folder / f"tiny_{seed}.toml"
    chip.write_text(_CHIP.format(base=rng.choice(["A2", "A5"]), cores=rng.choice([1, 3]), ub=rng.choice([16, 32, 64])))

    def answer(questions):
        return {q.topic: rng.choice(q.candidates) for q in questions if q.topic.startswith("vector_tile")}

    with suppress(CapacityError):  # even the least tile of a wide scatter is too much for so small a chip
        check_source(source_of(whole_tensor_kernel, seed), [(str(chip), 1)], answer)


@pytest.mark.parametrize("seed", range(8))
def test_any_plan_gives_the_interpreters_values(seed, tmp_path):
    check_plan(seed, tmp_path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
            try:
                check_plan(number, Path(scratch))
            except Exception:
                print(
                    number,
                    "FAILED",
                    traceback.format_exc(limit=-2),
                    source_of(whole_tensor_kernel, number)[80:],
                    flush=True,
                )
