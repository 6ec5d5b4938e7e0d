"""Put a barrier before each load that may read what the function has stored, outside as many loops as it can be."""

from compiler.analysis.regions import share_bytes
from compiler.registers.code import Loop, Node, Place, Step, steps_in

BARRIER = "rbarrier"
_Access = tuple[Place, tuple[Loop, ...]]


def insert_barriers(body: list[Node], loops: tuple[Loop, ...] = ()) -> list[_Access]:
    """Returns the stores that no barrier follows."""
    pending: list[_Access] = []
    result: list[Node] = []
    for node in body:
        if isinstance(node, Step) and node.spelling == BARRIER:
            pending = []
        elif any(_meet(store, load, len(loops)) for load in _loads([node], loops) for store in pending):
            result.append(Step(BARRIER, None, (), {}, node.loc))
            pending = []
        result.append(node)
        if isinstance(node, Loop):
            pending += _fence_loop(node, (*loops, node))
        elif node.place and node.stores:
            pending.append((node.place, loops))
    body[:] = result
    return pending


def _fence_loop(loop: Loop, loops: tuple[Loop, ...]) -> list[_Access]:
    pending = insert_barriers(loop.body, loops)
    loads = [] if loop.is_independent else _loads(loop.body, loops)
    if any(_meet(store, load, len(loops), later=True) for load in loads for store in pending):
        loop.body.append(Step(BARRIER, None, (), {}, loop.loc))
        return []
    return pending


def _loads(body: list[Node], loops: tuple[Loop, ...]) -> list[_Access]:
    """Those before the first barrier that is sure to run."""
    found: list[_Access] = []
    for node in body:
        if isinstance(node, Step) and node.spelling == BARRIER:
            break
        found += [(step.place, around) for step, around in steps_in([node], loops) if step.place and not step.stores]
    return found


def _meet(store: _Access, load: _Access, shared: int, later: bool = False) -> bool:
    """Whether they may share a byte in one iteration of the first `shared` loops, or `later` in the last of those."""
    (written, _), (read, _) = store, load
    if not share_bytes(written.buffer, read.buffer):
        return False
    if (written.buffer, written.base) != (read.buffer, read.base):
        return True
    in_step = written.strides[:shared] == read.strides[:shared]
    (low, high), (first, end) = (_reach(access, shared if in_step else 0) for access in (store, load))
    if later and in_step:
        first, end = first + read.strides[shared - 1], _reach(load, shared - 1)[1]
    return low < end and first < high


def _reach(access: _Access, fixed: int) -> tuple[int, int]:
    """Its bytes while the first `fixed` loops stay in their first iteration."""
    place, loops = access
    moves = (max(loop.most - 1, 0) * stride for loop, stride in zip(loops[fixed:], place.strides[fixed:], strict=True))
    return place.offset, place.offset + sum(moves) + place.size
