"""Seeded properties that hold the engine and the records to each other."""

import itertools
import operator
from dataclasses import replace

import numpy as np
import pytest

import backend_sim.kernels
from backend_sim import KernelFault
from backend_sim.decode.emitter import Emitter
from backend_sim.decode.symbols import bounds_of
from backend_sim.engine.arithmetic import compute
from backend_sim.engine.codes import WORDS_PER_OP, Op
from isa_spec.dtypes import DType
from isa_spec.footprint import Use
from isa_spec.formula import choose, maximum, minimum
from isa_spec.instructions import OPCODES
from isa_spec.listing import Address, Register
from isa_spec.machine import Arch, Core, Memory, Pipe
from isa_spec.numerics import bits_float, float_bits
from isa_spec.printer import format_instruction
from isa_spec.record import INITIAL_STATE, Effect, Kind
from isa_spec.spelling import spell_mnemonic

WORK = [opcode for opcode in OPCODES.values() if opcode.effect is Effect.WORK]
INTS = [0, 1, -1, 7, -7, 4, -4, 63, 64, 0x7C01, 0x83FF, 2**31, -(2**63), 2**63 - 1, 2**60 + 2**36 + 1, 2**24 + 1]
FLOATS = [0, -0.0, 0.5, -0.5, 1.5, 2.5, -3.3, 1e-42, 3e-8, 6.1e-5, 65519.9, 65520, 261, 1e19, -np.inf, np.nan]
MOST_BYTES = 60_000


def fitting(draw, rng, opcode, arch):
    forms = opcode.forms[arch]
    while (drawn := draw(rng, opcode, forms[rng.integers(len(forms))], arch)).end() > MOST_BYTES:
        pass
    return drawn


@pytest.mark.parametrize("opcode", WORK, ids=repr)
def test_an_instruction_keeps_to_its_declared_footprint(opcode, draw):
    """It changes only bytes that it declares written, and its result depends on none that it leaves out."""
    rng = np.random.default_rng(1)
    for arch in [arch for arch in opcode.forms if opcode.forms[arch]] * 3:
        drawn = fitting(draw, rng, opcode, arch)
        o, written, used = drawn.o, drawn.bytes_used(Use.WRITE), drawn.bytes_used(Use.UPDATE)
        footprints = opcode.footprints(o)
        if not used:
            continue
        before = {memory: rng.integers(0, 60, drawn.end(), np.uint8) for memory in Memory}
        runs = [
            {memory: data.copy() for memory, data in before.items()},
            {memory: ~data for memory, data in before.items()},
        ]
        for memory, byte in used:
            runs[1][memory][byte] = before[memory][byte]
        for memories in runs:
            with np.errstate(all="ignore"):
                opcode.meaning(
                    o, *(each.view(memories[drawn.memory_of(each)], getattr(o, each.operand)) for each in footprints)
                )
        changed = {
            (memory, byte) for memory in Memory for byte in np.flatnonzero(runs[0][memory] != before[memory]).tolist()
        }
        assert changed <= written
        assert all(runs[0][memory][byte] == runs[1][memory][byte] for memory, byte in written)


def test_wild_operands_give_a_fault_or_stay_in_bounds(native_kernel, draw):
    rng, faults = np.random.default_rng(5), 0
    wild = [*INTS, 32, 512, 4096, 196608 - 32, 2**32, 2**63 - 512, -(2**63) + 512]
    for opcode in [opcode for opcode in WORK if opcode.forms.get(Arch.A2)]:
        drawn = fitting(draw, rng, opcode, Arch.A2)
        plain, names = drawn.instruction(), [f"p{position}" for position in range(len(drawn.values))]
        operands = [
            replace(value, register=Register(n), offset=0) if isinstance(value, Address) else Register(n)
            for n, value in enumerate(plain.operands)
        ]
        moves = [f"mov r{n}, {name}" for n, name in enumerate(names)]
        body = "\n".join([*moves, format_instruction(replace(plain, operands=tuple(operands)))])
        program = native_kernel(
            **{opcode.cores[0]: body}, tensors=f".symbol {', '.join(names)}\n.tensor X input u8[64]"
        )
        for _ in range(6):
            values, guarded = list(drawn.values), np.zeros(3 * 4096, np.uint8)
            values[rng.integers(len(values))] = wild[rng.integers(len(wild))]
            try:
                program.run(dict(zip(names, values, strict=True)), X=guarded[4096:8192], timing=False)
            except KernelFault as fault:
                faults += 1
                assert fault.findings[0].kind in ("out-of-bounds", "misaligned", "field-limit")
            assert not guarded[:4096].any() and not guarded[8192:].any()
    assert faults > len(WORK)


@pytest.mark.parametrize("arch", Arch)
def test_a_product_depends_on_exactly_the_bytes_that_it_says(arch):
    rng, mmad = np.random.default_rng(4), OPCODES["mmad"]
    for m, n, k in [(1, 5, 21), (16, 32, 16), (17, 3, 40), (5, 18, 9), (35, 16, 33)]:
        o = mmad.bind(arch, (DType.F16,), [0, 0, 0, m, n, k, 1, 0], INITIAL_STATE)
        memories = {name: np.full(16384, 0xFF, np.uint8) for name in "cab"}
        for part in mmad.depends_on(o):
            view = part.view(memories[part.operand], 0)
            view[...] = rng.integers(1, 0x3C, view.shape)
        assert [int((memories[name] != 0xFF).sum()) for name in "ab"] == [2 * m * k, 2 * n * k]
        mmad.meaning(o, *(each.view(memories[each.operand], 0) for each in mmad.footprints(o)))
        assert np.isfinite(memories["c"].view(np.float32)).sum() == m * n


@pytest.mark.parametrize("seed", range(2))
def test_two_unordered_instructions_race_exactly_when_their_bytes_conflict(native_kernel, draw, seed):
    rng, verdicts = np.random.default_rng(seed), []
    opcodes = [opcode for opcode in WORK if Core.VECTOR in opcode.cores and opcode.forms.get(Arch.A2)]
    opcodes = [opcode for opcode in opcodes if opcode.pipe is not Pipe.MTE3 or seed % 2]
    while len(verdicts) < 40:
        pair = [fitting(draw, rng, opcodes[rng.integers(len(opcodes))], Arch.A2) for _ in range(2)]
        if pair[0].opcode.pipe is pair[1].opcode.pipe is Pipe.MTE3:
            continue  # their stores could be identical
        body = "\n".join(f"{drawn.mask()}\n{format_instruction(drawn.instruction())}" for drawn in pair)
        run = native_kernel(body, tensors=f".tensor X input u8[{MOST_BYTES}]").run(timing=False)
        verdicts.append(pair[0].conflicts_with(pair[1]))
        assert ("race" in run.kinds) == verdicts[-1], body
    assert 5 < sum(verdicts) < 35


@pytest.mark.parametrize("opcode", [opcode for opcode in OPCODES.values() if opcode.effect is Effect.COMPUTE], ids=repr)
def test_the_scalar_unit_computes_what_the_record_means(kernel, opcode):
    sources = opcode.operands[1:]
    pools = [[float_bits(x) for x in FLOATS] if operand.kind is Kind.FLOAT else INTS for operand in sources]
    cases = list(itertools.product(*pools))[:: 37 if len(sources) > 2 else 1]
    forms = opcode.forms[Arch.A2]
    loads = "\n".join(f"ld.i64 r{2 + n}, X[r0+{8 * n}]" for n in range(len(sources)))
    registers = ", ".join(f"r{2 + n}" for n in range(len(sources)))
    steps = (f"{spell_mnemonic(opcode, form)} r9, {registers}\nst.i64 Y[r1], r9\nadd r1, r1, 8" for form in forms)
    body = "\n".join(
        ["next:", loads, *steps, f"add r0, r0, {8 * len(sources)}", f"branch.lt r0, {8 * np.size(cases)}, next"]
    )
    tensors = f".tensor X input i64[{np.size(cases)}]\n.tensor Y output i64[{len(cases) * len(forms)}]"
    run = kernel(body, tensors=tensors).run(X=np.array(cases, np.int64), checks=False, timing=False)
    for got, (case, form) in zip(run["Y"].tolist(), itertools.product(cases, forms), strict=True):
        expected = opcode.meaning(opcode.bind(Arch.A2, form, [None, *case], INITIAL_STATE))
        both_nan = (
            opcode.mnemonic.startswith(("f", "widen")) and np.isnan([bits_float(got), bits_float(expected)]).all()
        )
        assert got == expected or both_nan, (form, case)


@pytest.mark.parametrize("opcode", [opcode for opcode in WORK if opcode.pipe is Pipe.V and opcode.spread], ids=repr)
def test_undefined_bytes_spread_natively_as_numpy_has_it(native_kernel, draw, opcode, monkeypatch):
    """Sources are ragged mixtures of data, padding and harmful bytes. The findings count each kind in the result."""
    rng = np.random.default_rng(3)
    for _ in range(3 if opcode.forms.get(Arch.A2) else 0):
        while (drawn := fitting(draw, rng, opcode, Arch.A2)).end() > 4096:
            pass
        drawn.values[0] += 8192  # the hardware forbids a result that overlaps a source in part, or itself
        for position, operand in enumerate(opcode.operands):
            drawn.values[position] = {"dst_blk": 2, "dst_rep": 16}.get(operand.name, drawn.values[position])
        loads = (f"copy_gm_ub.u8 ub[{32 * rng.integers(40)}], X, bytes={rng.integers(1, 700)}" for _ in range(3))
        steps = ["vabs.f32 b, a, repeat=1", *loads, drawn.mask(), format_instruction(drawn.instruction())]
        body = "\nbarrier.all\n".join([*steps, "copy_ub_gm.u8 Y, ub[8192], bytes=4096"])
        found = []
        for kernels in (backend_sim.kernels.native_kernel, lambda *args: None):
            monkeypatch.setattr("backend_sim.decode.program.native_kernel", kernels)
            run = native_kernel(body, tensors=".tensor X input u8[700]\n.tensor Y output u8[4096]").run(timing=False)
            found.append(run.result.findings)
        assert found[0] == found[1], body


def test_folding_by_bounds_never_changes_a_formula():
    rng = np.random.default_rng(2)
    functions = [operator.add, operator.sub, operator.mul, operator.lt, operator.ge, operator.and_, minimum, maximum]
    functions += [lambda a, b: a // 8, lambda a, b: a % 6, lambda a, b: a >> 2, lambda a, b: choose(a, b, a + 3)]
    for _ in range(300):
        out = Emitter(["x", "y"])
        x, y = int(rng.integers(-20, 21)), int(rng.integers(0, 256))
        terms = [(out.read("x", (-20, 20)), x), (out.read("y", (0, 255)), y), (0, 0), (1, 1), (32, 32), (-5, -5)]
        for _ in range(6):
            function, a, b = functions[rng.integers(len(functions))], terms[rng.integers(len(terms))], terms[-1]
            a, b = (a, b) if rng.integers(2) else (b, a)
            terms.append((function(a[0], b[0]), function(a[1], b[1])))
        term, expected = terms[-1]
        slot = out.place(term)
        slots = [x, y, *out.initial[2:]]
        for op, d, a, b, c in np.reshape(out.code, (-1, WORDS_PER_OP)).tolist():
            slots[d] = slots[a if slots[c] else b] if op == Op.SELECT else compute(op, slots[a], slots[b])
        assert slots[slot] == expected and bounds_of(term)[0] <= expected <= bounds_of(term)[1]
