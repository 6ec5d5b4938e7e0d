"""The order in which to try plans whose times are only estimated."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

_Plan = TypeVar("_Plan")


def varied(
    times: Mapping[_Plan, float], traits: Callable[[_Plan], Iterable[tuple[Hashable, float]]], most: int
) -> list[_Plan]:
    """Plans that share a trait err alike, so each that is taken makes the others dearer, by that trait's share."""
    left = {plan: {(kind, trait): share for kind, (trait, share) in enumerate(traits(plan))} for plan in times}
    seen: Counter[Hashable] = Counter()
    taken: list[_Plan] = []

    def handicapped(plan: _Plan) -> float:
        return times[plan] * (1 + sum(seen[trait] * share for trait, share in left[plan].items()))

    while left and len(taken) < most:
        taken.append(min(left, key=handicapped))
        seen.update(left.pop(taken[-1]).keys())
    return taken
