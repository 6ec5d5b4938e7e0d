"""Which of a kernel's numbers are sizes, which values of them to try, and how to shrink those that fail."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from compiler.errors import InternalError
from isa_spec.errors import unknown
from isa_spec.listing import Role
from tilelang.cli.target import Target
from tilelang.errors import ArgumentError
from tilelang.runtime.kernel import JITKernel
from tilelang.runtime.signature import size_names

Sizes: TypeAlias = dict[str, int]

_USUAL = 128
"""The first value of a size that has no default."""
_TINY = (1, 2, 3, 5)
_ODD = (7, 15, 17, 31, 33, 63, 65, 100, 127, 129, 255, 257)
_LARGE = 1031
_MOST_SHRINKS = 40


def build_or_none(target: Target, defines: Mapping[str, Any]) -> tuple[JITKernel, dict[str, Any]] | None:
    """None if the factory or the compiler refuses these values, which is their right."""
    try:
        return target.build(defines)
    except InternalError:
        raise
    except Exception:  # a factory may refuse in any way it likes
        return None


def free_sizes(target: Target, defines: Mapping[str, Any], also: Sequence[str]) -> Sizes:
    """The sizes to vary, at their usual values: those that -D leaves open, and those in `also`.

    A factory argument is a size if it shapes an input or an output. A tile size does not.
    """
    open_arguments = {name: each for name, each in target.parameters.items() if name not in defines}
    guessed = {name: _USUAL for name, each in open_arguments.items() if each.default is each.empty}
    guessed = {} if target.is_tuned else guessed
    kernel, _ = (guessed and build_or_none(target, {**defines, **guessed})) or target.build(defines)
    candidates = guessed | {name: each.default for name, each in open_arguments.items() if type(each.default) is int}
    sizes = {
        name: value
        for name, value in candidates.items()
        if name in also or _shapes_a_tensor(target, {**defines, **guessed}, name, value, kernel)
    }
    in_shapes = [name for tensor in kernel.signature.tensors.values() for name in size_names(tensor)]
    sizes |= {name: _USUAL for name in (*kernel.listing.symbols, *in_shapes) if name not in defines}
    for name in also:
        if name not in sizes and type(defines.get(name)) is not int:
            raise ArgumentError(f"--vary: {unknown('size', name, [*sizes, *defines])}")
    return sizes | {name: defines[name] for name in also if name not in sizes}


def _shapes_a_tensor(target: Target, defines: Mapping[str, Any], name: str, value: int, usual: JITKernel) -> bool:
    def shapes(kernel: JITKernel) -> list[object]:
        return [tensor.shape for tensor in kernel.signature.tensors.values() if tensor.role is not Role.WORKSPACE]

    others = (build_or_none(target, {**defines, name: other}) for other in (2 * value, value // 2) if other > 0)
    return next((shapes(built[0]) != shapes(usual) for built in others if built), False)


def cases(usual: Sizes, count: int, seed: int) -> list[Sizes]:
    """Up to `count` different shapes: the usual one, then tiny, odd and large ones."""
    chosen: list[Sizes] = []
    for _, case in zip(range(20 * count), _proposals(usual, random.Random(seed)), strict=False):
        if case not in chosen and len(chosen) < count:
            chosen.append(case)
    return chosen


def _proposals(usual: Sizes, chance: random.Random) -> Iterator[Sizes]:
    yield usual
    yield dict.fromkeys(usual, 1)
    while usual:
        yield {name: chance.choice(_ODD) for name in usual}
        # One size at a time, since a kernel may insist on the others.
        for name in chance.sample(list(usual), len(usual)):
            yield usual | {name: max(1, usual[name] + chance.choice((-1, 1, 3)))}
        name = chance.choice(list(usual))
        yield usual | {name: max(_LARGE, 2 * usual[name] + 1)}
        yield {name: chance.choice(_TINY) for name in usual}
        yield usual | {name: usual[name] * chance.choice((2, 3))}
        yield {name: chance.choice((*_TINY, *_ODD, value)) for name, value in usual.items()}


def shrink(sizes: Sizes, fails: Callable[[Sizes], bool]) -> Sizes:
    """Smaller sizes that still fail: each in turn is bisected down, within a bounded number of tries."""
    tries = 0
    for name in sizes:
        passing = 0
        while sizes[name] - passing > 1 and tries < _MOST_SHRINKS:
            tries += 1
            smaller = sizes | {name: (passing + sizes[name]) // 2 if passing else 1}
            if fails(smaller):
                sizes = smaller
            else:
                passing = smaller[name]
    return sizes
