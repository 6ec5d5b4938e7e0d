"""Give each value a register by a linear scan, and keep on the stack those that find none.

The value that goes is the one least used for the length of its life, where a use in a loop counts for more.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from compiler.simt.code import Code
from compiler.simt.schedule import loops_of, reads, writes
from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.instructions import OPCODES
from isa_spec.instructions.simt_arithmetic import ROUTINE_REGISTERS
from isa_spec.listing import Address, Instruction, Label, Register, Value
from isa_spec.simt import words_of

_LOOP_WEIGHT = 8


class Allocation:
    def __init__(self, code: Code, types: list[DType], budget: int, stack_bytes: int) -> None:
        self.code, self._types, self._budget, self._stack_bytes = code, list(types), budget, stack_bytes
        self.spilled = 0
        self._first_temporary = len(types)
        while True:
            self._lives = _lives(self.code)
            places, victims = self._scan()
            if not victims:
                break
            self._spill(victims)
        self.code = [
            self._with_room(_renamed(line, places), at) if isinstance(line, Instruction) else line
            for at, line in enumerate(self.code)
        ]

    def _scan(self) -> tuple[dict[int, int], set[int]]:
        places: dict[int, int] = {}
        owners: list[int | None] = [None] * self._budget
        victims, worth = set(), self._worth()
        for value, (start, _) in sorted(self._lives.items(), key=lambda item: item[1]):
            owners = [None if owner is None or self._lives[owner][1] < start else owner for owner in owners]
            words = words_of(self._types[value])
            while (place := _free(owners, words)) is None:
                candidates = (each for each in (*owners, value) if each is not None and each < self._first_temporary)
                victims.add(victim := min(candidates, key=worth.__getitem__))
                if victim == value:
                    break
                owners = [None if owner == victim else owner for owner in owners]
            else:
                places[value], owners[place : place + words] = place, [value] * words
        return places, victims

    def _worth(self) -> dict[int, float]:
        loops, worth = loops_of(self.code), defaultdict(float)  # type: ignore[var-annotated]
        for at, line in enumerate(self.code):
            for value in reads(line) | writes(line) if isinstance(line, Instruction) else ():
                start, end = self._lives[value]
                worth[value] += _LOOP_WEIGHT ** sum(at in loop for loop in loops) / (end - start + 1)
        return worth

    def _spill(self, victims: set[int]) -> None:
        slots = {}
        for value in sorted(victims):
            size = self._types[value].size
            slots[value] = round_up(self._stack_bytes, size), size
            self._stack_bytes = sum(slots[value])
        self.spilled += len(victims)
        self.code = [new for line in self.code for new in self._through_stack(line, slots)]

    def _through_stack(
        self, line: Instruction | Label, slots: dict[int, tuple[int, int]]
    ) -> Iterator[Instruction | Label]:
        if isinstance(line, Label):
            yield line
            return
        used = sorted((reads(line) | writes(line)) & slots.keys())
        temporaries = {value: len(self._types) + number for number, value in enumerate(used)}
        self._types += (self._types[value] for value in used)
        for value in (value for value in used if value in reads(line)):
            operands = Register(temporaries[value]), 0, *slots[value]
            yield Instruction(OPCODES["tld_stack"], (self._types[value],), operands, line.location)
        yield _renamed(line, temporaries)
        for value in (value for value in used if value in writes(line)):
            stored = 0, Register(temporaries[value]), *slots[value]
            yield Instruction(OPCODES["tst_stack"], (self._types[value],), stored, line.location)

    def _with_room(self, line: Instruction, at: int) -> Instruction:
        """A routine works in the registers that are free, and in the stack if those are too few."""
        if line.opcode.mnemonic not in ROUTINE_REGISTERS:
            return line
        held = sum(words_of(self._types[value]) for value, (start, end) in self._lives.items() if start <= 2 * at < end)
        wanted = held + ROUTINE_REGISTERS[line.opcode.mnemonic]
        return replace(
            line, operands=(*line.operands[:-2], min(wanted, self._budget), 4 * max(wanted - self._budget, 0))
        )


def _free(owners: list[int | None], words: int) -> int | None:
    starts = range(0, len(owners) - words + 1, words)
    return next((at for at in starts if all(owner is None for owner in owners[at : at + words])), None)


def _renamed(line: Instruction, places: dict[int, int]) -> Instruction:
    def renamed(value: Value) -> Value:
        if isinstance(value, Address) and value.register:
            return replace(value, register=Register(places.get(value.register.index, value.register.index)))
        return Register(places.get(value.index, value.index)) if isinstance(value, Register) else value

    return replace(line, operands=tuple(map(renamed, line.operands)))


def _lives(code: Code) -> dict[int, tuple[int, int]]:
    """The first and last moment of each value. Line n reads at 2n and writes at 2n + 1."""
    labels = {line: at for at, line in enumerate(code) if isinstance(line, Label)}
    facts = [(reads(line), writes(line)) if isinstance(line, Instruction) else (set(), set()) for line in code]
    following = [_successors(line, at, labels) for at, line in enumerate(code)]
    live: list[set[int]] = [set() for _ in range(len(code) + 1)]
    changed = True
    while changed:
        changed = False
        for at in reversed(range(len(code))):
            before = set().union(*(live[each] for each in following[at])) - facts[at][1] | facts[at][0]
            changed |= before != live[at]
            live[at] = before
    lives: dict[int, tuple[int, int]] = {}
    for at in range(len(code)):
        for moment, values in ((2 * at, live[at]), (2 * at + 1, facts[at][1].union(*(live[n] for n in following[at])))):
            for value in values:
                lives[value] = lives.get(value, (moment,))[0], moment
    return lives


def _successors(line: Instruction | Label, at: int, labels: dict[Label, int]) -> list[int]:
    if isinstance(line, Label):
        return [at + 1]
    targets = [labels[value] for value in line.operands if isinstance(value, Label)]
    return targets if line.opcode.mnemonic == "tjump" else [at + 1, *targets]
