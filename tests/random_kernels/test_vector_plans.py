"""Random whole-tensor kernels on tiny chips, where they take many tiles, each under a random one of its plans.

`python -m tests.random_kernels.test_vector_plans FIRST LAST` runs more seeds.
"""

import random
import sys
import tempfile
import traceback
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from unittest import mock

from compiler.errors import CapacityError
from compiler.passes.vector_tiles import ranking
from tests.random_kernels.harness import check_source
from tests.random_kernels.test_random_kernels import source_of
from tests.random_kernels.whole_tensor import layout_kernel, row_kernel, whole_tensor_kernel

_SEEDS = (0, 1, 3, 10, 16, 17, 18, 19, 25)
_FEATURES = (
    *map(attrgetter, ("form.passes", "form.rows", "form.folds")),
    lambda plan: plan.depths and plan.depths.strands,
)
_CHIP = """
format = 1
extends = "{base}"
chip.cores = {{ value = {cores}, unit = "cores" }}
memory.ub = {{ value = {ub}, unit = "KB" }}
memory.l2 = {{ value = 64, unit = "KB" }}
launch.per_core = {{ value = 0, unit = "ns" }}
"""


def check_plan(seed, folder):
    """Returns the names of the plans that it took."""
    rng, taken = random.Random(seed), []
    chip = folder / f"tiny_{seed}.toml"
    base, cores, ub = rng.choice(["A2", "A2", "A5"]), rng.choice([1, 3]), rng.choice([16, 32, 64])
    chip.write_text(_CHIP.format(base=base, cores=cores, ub=ub))

    def any_kind(plans):
        """Each feature is as likely as any other, however many plans have it."""
        for key in _FEATURES:
            kind = rng.choice(list(dict.fromkeys(map(key, plans))))
            plans = [plan for plan in plans if key(plan) == kind]
        plan = rng.choice(plans)
        works = {type(work).__name__ for _, stages in plan.launches for s in stages for work in (*s.loads, *s.works)}
        taken.append("-".join((str(plan), *sorted(works & {"Stretch", "FetchInPhases", "Repair"}))))
        return [plan], 1

    with (
        mock.patch.multiple(ranking, _alternatives=any_kind, _WORTH_TIMING_US=0, _VECTOR_BOUND=-1, _MEMORY_BOUND=0),
        suppress(CapacityError),  # even the least tile of a wide scatter is too much for so small a chip
    ):
        check_source(_source(seed), [(str(chip), 1)])
        return taken
    return []


def _source(seed):
    return source_of((whole_tensor_kernel, row_kernel, layout_kernel)[seed % 3], seed)


def test_any_plan_gives_the_interpreters_values(tmp_path):
    taken = " ".join(name for seed in _SEEDS for name in check_plan(seed, tmp_path))
    wanted = ("team", "strands2", "strands3", "folded", "pieces", "dealt", "Repair", "Stretch", "FetchInPhases")
    assert [word for word in wanted if word not in taken] == []


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
            try:
                print(number, "passed", *check_plan(number, Path(scratch)), flush=True)
            except Exception:
                print(number, "FAILED", traceback.format_exc(limit=-2), _source(number)[80:], flush=True)
