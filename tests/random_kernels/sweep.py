"""A long run of random kernels that reports each as it ends: `python -m tests.random_kernels.sweep FIRST LAST`.

A seed fixes its kernel's family and text, so ranges of seeds can run side by side, and one seed can be run again.
With `--emitted` after them, only the round trip through TileLang-Ascend is checked.
"""

import random
import sys
import traceback

from compiler.errors import CapacityError
from tests.random_kernels.shrink import shrink
from tests.random_kernels.test_random_kernels import SHARES, check_seed, source_of


def outcome(family, seed, only_emitted):
    try:
        check_seed(family, seed, only_emitted)
    except CapacityError:
        return "overflows"
    except Exception as error:
        smallest, reason = shrink(source_of(family, seed), error)
        return "FAILED\n" + "".join(traceback.format_exception(reason, limit=-3)) + smallest
    return "passed"


def main(first, last, only_emitted):
    failures = 0
    for seed in range(first, last + 1):
        (family,) = random.Random(-seed).choices(list(SHARES), list(SHARES.values()))
        result = outcome(family, seed, only_emitted)
        failures += result.startswith("FAILED")
        print(seed, family.__name__, result, flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:3]), "--emitted" in sys.argv[3:]) > 0)
