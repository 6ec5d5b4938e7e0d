"""Two ways to reorder thread instructions, both of which cost registers."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from compiler.simt.code import Code
from isa_spec.listing import Address, Instruction, Label
from isa_spec.record import Effect
from isa_spec.simt import registers_in

_LOADS = ("tld", "tld_stack")
_MOST_IN_FLIGHT = 8


def reads(line: Instruction) -> set[int]:
    return {register.index for register, is_written in registers_in(line) if not is_written}


def writes(line: Instruction) -> set[int]:
    return {register.index for register, is_written in registers_in(line) if is_written}


def loops_of(code: Code) -> list[range]:
    """From each loop's label to its jump back, inner loops first."""
    labels = {line: at for at, line in enumerate(code) if isinstance(line, Label)}
    jumps = ((at, value) for at, line in enumerate(code) if isinstance(line, Instruction) for value in line.operands)
    return [range(labels[value], at + 1) for at, value in jumps if isinstance(value, Label) and labels[value] < at]


def hoist_invariants(code: Code) -> Code:
    """Move cheap arithmetic that a loop does not change to just before it. None of it can fault."""
    code = list(code)
    definitions = Counter(index for line in code if isinstance(line, Instruction) for index in writes(line))
    for number in range(len(loops_of(code))):
        loop = loops_of(code)[number]
        body = code[loop.start : loop.stop]
        changing = {index for line in body if isinstance(line, Instruction) for index in writes(line)}
        moved, kept, read = [], [], set[int]()
        for line in body:
            if isinstance(line, Instruction) and _is_movable(line, changing, definitions) and not writes(line) & read:
                changing -= writes(line)
                moved.append(line)
            else:
                read |= reads(line) if isinstance(line, Instruction) else set()
                kept.append(line)
        code[loop.start : loop.stop] = [*moved, *kept]
    return code


def _is_movable(line: Instruction, changing: set[int], definitions: Counter[int]) -> bool:
    is_cheap = line.opcode.effect is Effect.LANES and line.opcode.cost.key == "simt_alu"
    return is_cheap and all(definitions[index] == 1 for index in writes(line)) and changing.isdisjoint(reads(line))


def overlap_loads(code: Code) -> Code:
    """A warp stalls at the first use of a load, so later loads from GM go before that use."""
    result: Code = []
    for is_plain, group in groupby(code, key=_is_plain):
        run = list(group)
        result += _reordered(run) if is_plain else run  # type: ignore[arg-type]
    return result


def _is_plain(line: Instruction | Label) -> bool:
    return isinstance(line, Instruction) and (
        line.opcode.effect is Effect.LANES or line.opcode.mnemonic in (*_LOADS, "tst", "tst_stack")
    )


def _reordered(lines: list[Instruction]) -> Iterator[Instruction]:
    """Whatever needs a load in flight is put off, with all that must follow it, while other loads can start."""
    put_off: list[Instruction] = []
    flying: set[int] = set()
    read: set[int] = set()
    written: set[int] = set()
    for line in lines:
        is_store, is_access = not writes(line), line.opcode.effect is not Effect.LANES
        follows_store = is_access and any(not writes(other) for other in put_off)
        is_held = bool(reads(line) & (flying | written) or writes(line) & (read | written | flying))
        if is_held or follows_store or (is_store and put_off):
            put_off.append(line)
            read, written = read | reads(line), written | writes(line)
        else:
            yield line
            flying |= writes(line) if is_access and any(isinstance(each, Address) for each in line.operands) else set()
        if len(flying) >= _MOST_IN_FLIGHT:
            yield from put_off
            put_off, flying, read, written = [], set(), set(), set()
    yield from put_off if len(put_off) == len(lines) or not flying else _reordered(put_off)
