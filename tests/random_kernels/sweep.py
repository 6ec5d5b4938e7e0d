"""A long run of random kernels that reports each as it ends.

A seed fixes its kernel's family and text, so ranges of seeds can run side by side, and one seed can be run again.
"""

import argparse
import random
import sys
import traceback

from compiler.errors import CapacityError
from tests.random_kernels.harness import check_source
from tests.random_kernels.in_place import check_in_place
from tests.random_kernels.shrink import shrink
from tests.random_kernels.test_random_kernels import IN_PLACE, SHARES, emitted_target, source_of, targets_of

FAMILIES = {family.__name__.removesuffix("_kernel"): family for family in (*SHARES, *IN_PLACE)}


def outcome(source, seed, options):
    try:
        if options.in_place:
            return "passed" if check_in_place(source, seed) else "has no tensors that can be one"
        check_source(source, [emitted_target(seed)] if options.emitted else targets_of(seed))
    except CapacityError:
        return "overflows"
    except Exception as error:
        smallest, reason = ("", error) if options.in_place else shrink(source, error)
        return "FAILED\n" + "".join(traceback.format_exception(reason, limit=-3)) + smallest
    return "passed"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.random_kernels.sweep", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    parser.add_argument("--family", choices=FAMILIES, help="every kernel is of this family")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--emitted", action="store_true", help="check the round trip through TileLang-Ascend instead")
    instead.add_argument("--in-place", action="store_true", help="check with an input as an output instead")
    options, failures = parser.parse_args(), 0
    shares = dict.fromkeys(IN_PLACE, 1) if options.in_place else SHARES
    for seed in range(options.first, options.last + 1):
        (drawn,) = random.Random(-seed).choices(list(shares), list(shares.values()))
        family = FAMILIES.get(options.family, drawn)
        result = outcome(source_of(family, seed), seed, options)
        failures += result.startswith("FAILED")
        print(seed, family.__name__, result, flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(main() > 0)
