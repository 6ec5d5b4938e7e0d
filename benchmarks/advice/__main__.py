"""Prints, for each planted fault, the first advice and how its promised gain compares with the tuned twin's."""

from benchmarks.advice.faults import MORE, TEN


def main() -> None:
    print(f"{'kernel':58}{'first advice':17}      us   twin  promised  error  no factory  error")
    for fault in (*TEN, *MORE):
        twin, cells, kinds = fault.twin().estimate(), [], set()
        for with_arguments, width in ((True, 10), (False, 12)):
            first = fault.kernel(with_arguments).estimate().advice[0]
            error = first.gain_us / (first.duration_us - twin.duration_us) - 1
            cells.append(f"{first.predicted_us:{width}.1f}{error:+7.0%}")
            kinds.add(first.kind)
        wrong = "  WRONG KIND" * (kinds != {fault.kind})
        wrong += "  THE TWIN GETS IT TOO" * any(advice.kind == fault.kind for advice in twin.advice)
        times = f"{first.duration_us:8.1f}{twin.duration_us:7.1f}"
        print(f"{fault!s:58}{first.kind:17}{times}{''.join(cells)}{wrong}", flush=True)


main()
