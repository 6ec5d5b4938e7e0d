"""A `simt` function as micro-ops."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from backend_sim.native.intrinsics import wrap
from backend_sim.simt.function import Line, Slice, ThreadFunction
from backend_sim.simt.lanes import lane_kernel, sources_of
from backend_sim.simt.state import SUBTICKS, Hint, How, Kind, Number, Op, Routine, Shuffle
from isa_spec import simt
from isa_spec.dtypes import DType
from isa_spec.instructions import OPCODES
from isa_spec.listing import Address, Named, Register
from isa_spec.machine import Memory
from isa_spec.numerics import float_bits
from isa_spec.platform import Platform
from isa_spec.record import Effect, Form, Opcode
from isa_spec.record import Kind as OperandKind
from isa_spec.spelling import kind_in

if TYPE_CHECKING:
    from backend_sim.decode.sites import Region

_KINDS = {
    "tld": Kind.LOAD,
    "tst": Kind.STORE,
    "tatom": Kind.ATOMIC,
    "tred": Kind.ATOMIC,
    "tprefetch": Kind.PREFETCH,
    "tld_stack": Kind.LOAD_STACK,
    "tst_stack": Kind.STORE_STACK,
    "tjump": Kind.JUMP,
    "tbarrier": Kind.BARRIER,
    "tbarrier_count": Kind.BARRIER,
    "tbarrier_warp": Kind.WARP_BARRIER,
    "tbarrier_grid": Kind.GRID_BARRIER,
    "tfence": Kind.FENCE,
    "tinvalidate": Kind.INVALIDATE,
    "tsleep": Kind.SLEEP,
    "tshuffle": Kind.SHUFFLE,
    "tballot": Kind.BALLOT,
    "treduce": Kind.REDUCE,
    "tprint": Kind.PRINT,
}
_HINTS = {"ca": Hint.CACHED, "wt": Hint.CACHED, "cg": Hint.L2_ONLY, "volatile": Hint.L2_ONLY, "direct": Hint.DIRECT}
_LOADS, _STORES = (Kind.LOAD, Kind.LOAD_STACK), (Kind.STORE, Kind.STORE_STACK)
_ACCESSES = (*_LOADS, *_STORES, Kind.ATOMIC, Kind.PREFETCH)
_ONLY_VALUES = (Kind.LANES, Kind.SHUFFLE, Kind.BALLOT, Kind.REDUCE, Kind.PRINT)
_ROWS = ("result", "a", "b", "c", "when")
_TREE_STEPS = 5


@dataclass(frozen=True)
class Decoded:
    function: ThreadFunction
    routine: Routine
    regions: tuple["Region", ...]
    """By the number of each place."""
    constants: dict[int, int]
    """By row, like the names."""
    thread_names: dict[int, str]
    arithmetic: dict[int, tuple[Opcode, Form]]
    """By the position of each micro-op that the host may have to compute."""


def decode(function: ThreadFunction, platform: Platform, part: Slice | None, surveying: bool) -> Decoded:
    """With a `part`, only its instructions compute values."""
    return _Decoder(function, platform, part, surveying).decoded()


def _folded(facts: int) -> int:
    return wrap(facts | facts >> 64)


class _Decoder:
    """Until all the shared rows are known, a row is the key that it will have."""

    def __init__(self, function: ThreadFunction, platform: Platform, part: Slice | None, surveying: bool) -> None:
        self.function, self.platform, self.part, self.surveying = function, platform, part, surveying
        self.regions = tuple(dict.fromkeys(function.regions.values()))
        self.ops: list[dict[str, Any]] = []
        self.arithmetic: dict[int, tuple[Opcode, Form]] = {}
        self.scratch = Register(function.resources.registers)

    def decoded(self) -> Decoded:
        starts = []
        for position, line in enumerate(self.function.lines):
            starts.append(len(self.ops))
            self._line(position, line)
        starts.append(len(self.ops))
        self.ops.append({"kind": Kind.END})
        used = dict.fromkeys([0, *(op[name] for op in self.ops for name in _ROWS if name in op)])
        names = [key for key in used if isinstance(key, Named) and key.name in simt.THREAD_NAMES]
        shared = [key for key in used if not isinstance(key, Register) and key not in names]
        registers = [Register(index) for index in range(self.scratch.index + 1)]
        rows = {key: row for row, key in enumerate([*shared, *names, *registers])}
        for op in self.ops:
            op.update({"when": -1, **{name: rows[op[name]] for name in _ROWS if name in op}})
            if op["kind"] in (Kind.JUMP, Kind.BRANCH_ZERO, Kind.BRANCH_NONZERO):
                op["target"] = starts[op["target"]]
        operands, call = [operand.name for operand in OPCODES[simt.CALL].operands], self.function.call
        parameters = [(operands.index(key.name), rows[key]) for key in shared if isinstance(key, Named)]
        routine = Routine(
            ops=[Op(**op) for op in self.ops],
            shared_rows=len(shared),
            own_rows=len(rows) - len(shared),
            first_register=rows[Register(0)],
            parameters=np.array(parameters, np.int64).reshape(-1),
            threads=call.threads,
            stack_bytes=self.function.resources.stack_bytes,
            poisons=self.function.reads_unset_registers,
            cache_lines=simt.cache_bytes(self.platform.capacity[Memory.UB], call.shared) // simt.LINE,
            poll_nanoseconds=max(round(self.platform.value("simt.l2_latency") * 1e3 / self.platform.clock_mhz), 1),
            surveys_few=self.surveying and self.part is not None and not self.part.writes,
        )
        constants = {rows[key]: key for key in shared if isinstance(key, int)}
        thread_names = {rows[key]: key.name for key in names}
        return Decoded(self.function, routine, self.regions, constants, thread_names, self.arithmetic)

    def _line(self, position: int, line: Line) -> None:
        opcode, form = line.instruction.opcode, line.instruction.form
        given: dict[str, Any] = dict(zip(opcode.suffixes, form, strict=True))
        for operand, value in zip(opcode.operands, line.instruction.operands, strict=True):
            if isinstance(value, int | float):
                is_float = kind_in(operand, opcode, form) is OperandKind.FLOAT
                value = float_bits(value) if is_float else wrap(int(value))
            given[operand.name] = value
        is_needed = self.part is None or position in self.part.needed
        op = {"line": line.number, "counts": 1, "reads": _folded(line.reads), **self._times(line, given)}
        op |= {"result": given["result"], "sets": _folded(line.sets), "gives_result": True} if "result" in given else {}
        if opcode.effect is Effect.LANES:
            op |= {"kind": Kind.LANES, "selects": opcode.mnemonic == "tsel"}
            op |= dict(zip("abc", (given[each.name] for each in sources_of(opcode)), strict=False))
        else:
            op |= _fields(line, given) | {"moves_data": is_needed, "polls": position in self.function.polls}
            op |= {"place": self.regions.index(line.region)} if line.region else {}
        if not is_needed and (op["kind"] in _ONLY_VALUES or (self.surveying and op["kind"] in _ACCESSES)):
            op["kind"] = Kind.SKIP
        if stack := simt.field(line.instruction, "stack"):
            issue = round(2 * stack // 4 * SUBTICKS / self.platform.rate("simt_alu"))  # a store and a load of each word
            self.ops.append({"kind": Kind.ROUTINE_STACK, "line": line.number, "size": stack, "issue": issue})
        self._add(op, opcode, form, given.get("dtype") if is_needed else None)

    def _add(self, op: dict[str, Any], opcode: Opcode, form: Form, dtype: DType | None) -> None:
        """Memory holds narrow floats as they are, and rows as float32, so an access to one takes a second step."""
        converts, step = dtype is not None and dtype.is_float and dtype is not DType.F32, {"line": op["line"]}
        if converts and op["kind"] in _STORES:
            self._compute(step | {"result": self.scratch, "a": op["b"]}, OPCODES["tpack"], (DType.U32, dtype))
            op["b"] = self.scratch
        if op["kind"] == Kind.LANES:
            return self._compute(op, opcode, form)
        self.ops.append(op)
        if converts and op["kind"] in _LOADS:
            self._compute(step | {"result": op["result"], "a": op["result"]}, OPCODES["tunpack"], (dtype,))
        return None

    def _compute(self, op: dict[str, Any], opcode: Opcode, form: Form) -> None:
        self.arithmetic[len(self.ops)] = opcode, form
        self.ops.append(op | {"kind": Kind.LANES, "kernel": lane_kernel(opcode, form)})

    def _times(self, line: Line, given: dict[str, Any]) -> dict[str, int]:
        opcode = line.instruction.opcode
        computes = opcode.effect is Effect.LANES and opcode.mnemonic not in ("tpack", "tunpack")
        issue = 1 / self.platform.rate(opcode.cost.key, given.get("dtype") if computes else None)
        delay = issue + self.platform.value(f"cost.{opcode.cost.key}.latency")
        if line.region and line.region.memory is Memory.UB:
            issue = max(issue, self.platform.value("simt.ub_word"))
        steps = _TREE_STEPS if opcode.mnemonic == "treduce" else 1
        return {"issue": round(issue * steps * SUBTICKS), "delay": round(delay * steps * SUBTICKS)}


def _fields(line: Line, given: dict[str, Any]) -> dict[str, Any]:
    """An access has its address in row `a`, what it stores in `b`, and what it expects in `c`."""
    instruction, dtype = line.instruction, given.get("dtype")
    kind = _KINDS.get(line.mnemonic, Kind.BRANCH_ZERO if given.get("on") == "z" else Kind.BRANCH_NONZERO)
    op: dict[str, Any] = {"kind": kind, "size": dtype.size if dtype else 1, "is_atomic": line.is_atomic}
    op["is_signed"] = bool(dtype and dtype.is_int and not dtype.is_unsigned)
    if "how" in given:
        op |= {"how": getattr(How, given["how"].upper()), "number": getattr(Number, given["dtype"].name)}
    if kind in _ACCESSES:
        place = given.get("place")
        if isinstance(place, Address):
            op |= {"a": place.register or 0, "offset": place.offset}
        else:
            op |= {
                "a": given["offset"],
                "offset": simt.field(instruction, "base"),
                "target": simt.field(instruction, "size"),
            }
        op |= {"how": _HINTS[given["hint"]]} if "hint" in given else {}
        op |= {"when": given["when"]} if given.get("when", 1) != 1 else {}
        return op | {"b": given.get("a", 0), "c": given.get("expected", 0)}
    sources = (given[name] for name in ("condition", "nanoseconds", "value", "a", "b") if name in given)
    op |= dict(zip("ab", sources, strict=False))
    if kind == Kind.BARRIER:
        return op | {"how": simt.field(instruction, "id"), "target": simt.field(instruction, "threads")}
    if kind == Kind.SHUFFLE:
        return op | {"how": getattr(Shuffle, given["mode"].upper()), "target": simt.field(instruction, "width")}
    return op | ({"how": given["scope"] == "device"} if kind == Kind.FENCE else {"target": line.target or 0})
