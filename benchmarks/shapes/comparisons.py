"""Whole-tensor add against the hand-tuned kernels of benchmarks/silicon, and odd rows against even ones."""

from benchmarks.shapes.suite import PLATFORMS, Shape
from benchmarks.silicon.runs import DURATION, compare, published_runs

_SIDE = 8192


def best_hand_tuned_add(platform: str) -> tuple[float, str]:
    """The simulated time and the name of the quickest published variant that uses every core."""
    runs = (run for run in published_runs() if (run.group, run.chip) == ("add_ladder", platform))
    parallel = (run for run in runs if "cores=1," not in run.kernel)
    return min((each.predicted_us, run.variant) for run in parallel for each in compare(run) if each.metric == DURATION)


def main() -> None:
    for platform in PLATFORMS:
        add = Shape("add", (_SIDE, _SIDE))
        add.small().check(platform)
        by_hand, variant = best_hand_tuned_add(platform)
        print(f"{platform} {add}: {add.estimate(platform).duration_us:.2f} us; {variant}: {by_hand:.2f} us")
        for program in ("add_row", "softmax"):
            shapes = [Shape(program, (_SIDE, cols)) for cols in (_SIDE, _SIDE - 1)]
            for shape in shapes:
                shape.small().check(platform)
            even, odd = (shape.estimate(platform).duration_us for shape in shapes)
            extra = odd / (_SIDE - 1) / (even / _SIDE) - 1
            print(f"{platform} {shapes[1]}: {odd:.1f} us against {even:.1f} us, {extra:+.1%} for each byte", flush=True)


if __name__ == "__main__":
    main()
