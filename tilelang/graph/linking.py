"""Joins the layers' listings into one, so that the host submits a model once, and plans its GM by lifetime."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.listing import Address, Function, Instruction, Launch, Listing, Role, Tensor, Value, evaluate
from isa_spec.machine import Dialect
from tilelang.graph.kernels import Compiled
from tilelang.graph.nodes import Node

ARENA = "arena"
_ALIGNMENT = 512


@dataclass
class _Tenant:
    """Of the arena: its size, and the first and the last layer that uses it."""

    size: int
    first: int
    last: int


@dataclass(frozen=True)
class Linked:
    listing: Listing
    constants: Mapping[str, np.ndarray]
    """The inputs of the listing that the model supplies."""
    arena_bytes: int
    unshared_bytes: int
    """What the arena would take if no two tensors shared memory."""


def tensor_bytes(tensor: Tensor) -> int:
    return tensor.dtype.bytes_for(prod(evaluate(extent, {}) for extent in tensor.shape))


def _offsets(tenants: Mapping[Hashable, _Tenant]) -> dict[Hashable, int]:
    """Largest first, each in the lowest gap among those that live at the same time."""
    offsets: dict[Hashable, int] = {}
    for key, own in sorted(tenants.items(), key=lambda item: -item[1].size):
        rivals = ((at, tenants[other]) for other, at in offsets.items())
        offset = 0
        for start, end in sorted((at, at + t.size) for at, t in rivals if t.first <= own.last and own.first <= t.last):
            if offset + own.size <= start:
                break
            offset = max(offset, end)
        offsets[key] = offset
    return offsets


def _moved(function: Function, places: Mapping[str, tuple[str, int]], prefix: str, callees: set[str]) -> Function:
    """With its tensors in their places in the model. Its own names get a prefix, so that none hides a tensor."""
    bases = {**places, **{buffer.name: (f"{prefix}{buffer.name}", 0) for buffer in function.buffers}}

    def operand(value: Value) -> Value:
        if isinstance(value, Address) and value.base in bases:
            return Address(bases[value.base][0], value.register, value.offset + bases[value.base][1])
        return prefix + value if isinstance(value, str) and value in callees else value

    body = tuple(
        replace(x, operands=tuple(map(operand, x.operands))) if isinstance(x, Instruction) else x for x in function.body
    )
    buffers = tuple(replace(buffer, name=bases[buffer.name][0]) for buffer in function.buffers)
    return replace(function, name=prefix + function.name, buffers=buffers, body=body)


def link(name: str, layers: Sequence[Compiled], interface: Mapping[Node, Tensor]) -> Linked:
    """`interface` has the tensors of the model's inputs and outputs. All other nodes and scratch go in the arena."""
    params, constants = list(interface.values()), {}
    tenants: dict[Hashable, _Tenant] = {}
    homes: list[dict[str, Hashable]] = []
    for number, compiled in enumerate(layers):
        homes.append({})
        for param in (param for param in compiled.listing.params if isinstance(param, Tensor)):
            argument = compiled.arguments.get(param.name)
            if isinstance(argument, np.ndarray):
                params.append(
                    replace(param, name=f"weights{number}_{param.name}", role=Role.INPUT, shape=argument.shape)
                )
                homes[-1][param.name], constants[params[-1].name] = params[-1].name, argument
            elif argument is not None and argument in interface:
                homes[-1][param.name] = interface[argument].name
            else:
                key = homes[-1][param.name] = argument or (number, param.name)
                tenants.setdefault(
                    key, _Tenant(round_up(tensor_bytes(param), _ALIGNMENT), number, number)
                ).last = number
    offsets = _offsets(tenants)
    size = max((offsets[key] + tenant.size for key, tenant in tenants.items()), default=0)
    functions: list[Function] = []
    launches: list[Launch] = []
    for number, (compiled, own) in enumerate(zip(layers, homes, strict=True)):
        places = {param: (home, 0) if isinstance(home, str) else (ARENA, offsets[home]) for param, home in own.items()}
        prefix, callees = (
            f"layer{number}_",
            {each.name for each in compiled.listing.functions if each.dialect is not Dialect.STREAM},
        )
        functions += (_moved(function, places, prefix, callees) for function in compiled.listing.functions)
        launches += (
            replace(each, cube=each.cube and prefix + each.cube, vector=each.vector and prefix + each.vector)
            for each in compiled.listing.launches
        )
    params += [Tensor(ARENA, Role.WORKSPACE, DType.U8, (size,))] if size else []
    returns = tuple(tensor.name for tensor in interface.values() if tensor.role is Role.OUTPUT)
    listing = Listing(name, layers[0].listing.platform, tuple(params), (), returns, tuple(functions), tuple(launches))
    return Linked(listing, constants, size, sum(tenant.size for tenant in tenants.values()))
