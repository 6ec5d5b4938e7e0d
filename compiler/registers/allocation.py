"""Give each value a register, in one scan over the text. Nothing is spilled."""

from collections import Counter

from compiler.registers.code import Loop, Node, NotRegisters, Step, Value, steps_in
from isa_spec.instructions.simd import MASK_REGISTERS, VECTOR_REGISTERS

MOVES = {False: "rmov", True: "mask_mov"}
"""By whether the value is a mask."""


def remove_dead_steps(body: list[Node]) -> None:
    """Remove what nothing reads, and compute a value that is only moved in the place that it moves to."""
    while True:
        readers = Counter(value for step, _ in steps_in(body) for value in step.sources)
        if not _sweep(body, readers):
            return


def _sweep(body: list[Node], readers: Counter[Value]) -> bool:
    kept: list[Node] = []
    changed = False
    for node in body:
        last = kept[-1] if kept else None
        if isinstance(node, Loop):
            changed |= _sweep(node.body, readers)
            kept += [node] if node.body else []
        elif node.spelling in MOVES.values() and isinstance(last, Step) and _only_feeds(last, node, readers):
            last.result = node.result
        elif node.result is None or readers[node.result]:
            kept.append(node)
    changed |= len(kept) < len(body)
    body[:] = kept
    return changed


def _only_feeds(step: Step, move: Step, readers: Counter[Value]) -> bool:
    (value,) = move.sources
    return step.result is value and readers[value] == 1 and not value.mutable


def allocate(body: list[Node]) -> dict[Value, str]:
    steps = list(steps_in(body))
    ends = {loop: position for position, (_, loops) in enumerate(steps) for loop in loops}
    last: dict[Value, float] = {}
    for position, (step, loops) in enumerate(steps):
        for value in (*step.sources, *filter(None, [step.result])):
            inner = loops[value.level :]  # a value from outside a loop is needed until that loop is over
            last[value] = max(last.get(value, 0), ends[inner[0]] + 0.5 if inner else position)
    names: dict[Value, str] = {}
    held: dict[str, Value] = {}
    for position, (step, _) in enumerate(steps):
        if step.result is not None and (value := step.result) not in names:
            prefix, count = ("m", MASK_REGISTERS) if value.is_mask else ("v", VECTOR_REGISTERS)
            every = (f"{prefix}{number}" for number in range(count))
            name = next((name for name in every if name not in held or last[held[name]] <= position), None)
            if name is None:
                raise NotRegisters(f"it needs more than {count} {'mask' if value.is_mask else 'vector'} registers")
            names[value], held[name] = name, value
    return names
