"""Print each shape's simulated time against its bound, once its values are checked at a small size."""

import argparse
from collections.abc import Sequence
from statistics import geometric_mean

from benchmarks.shapes.suite import FAMILIES, LARGE_US, PLATFORMS, SHAPES, Shape


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shapes", description=__doc__)
    parser.add_argument("--family", action="append", choices=FAMILIES, help="only this family; may be repeated")
    parser.add_argument("--match", default="", metavar="TEXT", help="only the shapes whose name has this text")
    parser.add_argument("--platform", action="append", help=f"may be repeated; by default {' and '.join(PLATFORMS)}")
    parser.add_argument("--no-check", action="store_true", help="skip the values")
    options = parser.parse_args(arguments)
    shapes = [each for each in SHAPES if each.family in (options.family or FAMILIES) and options.match in str(each)]
    if not shapes:
        parser.error("no shape matches")
    for platform in options.platform or PLATFORMS:
        _report(shapes, platform, not options.no_check)


def _report(shapes: Sequence[Shape], platform: str, check: bool) -> None:
    print(f"{platform:44}{'launches':>9}{'time, us':>11}{'bound, us':>11}{'reached':>9}")
    large = {}
    for shape in shapes:
        if check:
            shape.small().check(platform)
        profile = shape.estimate(platform)
        share, launches = profile.bound_us / profile.duration_us, len(profile.summary()["launch_durations_us"])
        print(f"{shape!s:44}{launches:9}{profile.duration_us:11.1f}{profile.bound_us:11.1f}{share:9.0%}", flush=True)
        if profile.bound_us > LARGE_US:
            large[shape] = share
    if large:
        worst = min(large, key=large.__getitem__)
        print(
            f"The {len(large)} with a bound over {LARGE_US} us reach {geometric_mean(large.values()):.1%} of it in "
            f"geometric mean. The lowest is {worst}, with {large[worst]:.1%}."
        )
    print()


if __name__ == "__main__":
    main()
