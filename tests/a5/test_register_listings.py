"""`simd` functions in a listing: their values, their checks and their time."""

import random

import numpy as np
import pytest

from backend_sim import KernelFault, RunOptions, Simulator
from isa_spec.assembler import format_listing, parse_listing
from isa_spec.errors import ListingError
from isa_spec.instructions import OPCODES
from isa_spec.platform import load_platform
from isa_spec.record import Effect, Kind
from isa_spec.spelling import spell_mnemonic

X = np.random.default_rng(0).standard_normal(1024).astype(np.float32)


def simulator(function, call="a0=x, a1=y", platform="A5", loaded=4096, before="barrier.all", y_address=4096):
    listing = parse_listing(f"""
        .aic 1
        .kernel k
        .platform {platform}
        .tensor X input f32[1024]
        .tensor Y input f32[1024]
        .launch blocks=1, vector=v, vector_cores=1
        .func v vector
        .buffer x ub 0 4096 f32[1024]
        .buffer y ub {y_address} 4096 f32[1024]
            copy_gm_ub.f32 x, X, bytes={loaded}
            copy_gm_ub.f32 y, Y, bytes=4096
            {before}
            call_simd "f", {call}
            barrier.all
            copy_ub_gm.f32 Y, y, bytes=4096
        .func f simd
        {function.replace(";", chr(10))}
    """)
    assert parse_listing(format_listing(listing)) == listing
    return Simulator(listing, load_platform(platform))


def run(function, x=X, **settings):
    y = np.zeros(1024, np.float32)
    result = simulator(function, **settings).run({"X": x, "Y": y}, {}, RunOptions())
    return y, [finding.kind for finding in result.findings if finding.kind != "surplus-sync"]


@pytest.fixture(params="01", ids=["numpy", "native"])
def either(request, monkeypatch):
    monkeypatch.setenv("TL_NATIVE", request.param)


@pytest.mark.parametrize("count", [0, 1, 64, 130, 1000, 5000])
def test_a_falling_mask_ends_the_work_at_the_last_element(either, count):
    function = """rloop 16; mask_first m0, p0, lanes=64, step=64; rld.f32 v0, a0, mask=m0, s0=256
        rmuls.f32 v0, v0, f0; rst.f32 a1, v0, mask=m0, s0=256; rend"""
    y, kinds = run(function, call=f"a0=x, a1=y, p0={count}, f0=3")
    np.testing.assert_array_equal(y, np.where(np.arange(1024) < count, X * np.float32(3), 0))
    assert not kinds


def test_a_loop_sees_what_earlier_iterations_left_in_registers_and_in_ub(either):
    rows = X.reshape(16, 64)
    in_a_register = "rloop 16; rld.f32 v0, a0, s0=256; radd.f32 v1, v1, v0; rst.f32 a1, v1, s0=256; rend"
    np.testing.assert_array_equal(run(in_a_register)[0].reshape(16, 64), np.cumsum(rows, 0))
    through_ub = """rloop 15; rld.f32 v0, a0, s0=256; rld.f32 v1, a1, s0=256; radd.f32 v1, v1, v0
        rst.f32 a1[256], v1, s0=256; rbarrier; rend"""
    y, kinds = run(through_ub)
    np.testing.assert_array_equal(y.reshape(16, 64)[1:], np.cumsum(rows, 0)[:15])
    assert not kinds
    assert run(through_ub.replace("rbarrier;", ""))[1] == ["race"]


IN_PLACE = "rloop p0; rld.f32 v0, a1; rst.f32 a1, v0; rend"
ROWS = "rloop 4; rloop p0; rld.f32 v0, a1, s0=256, s1=256; rst.f32 a1, v0, s0=256, s1=256; rend; rend"
STORE_THEN_LOAD = "rst.f32 a1, v0; rloop p0; rbarrier; rend; rld.f32 v0, a0"


@pytest.mark.parametrize(
    ("function", "call", "clean", "racing"),
    [
        (IN_PLACE, "a1=y, p0=r1", 1, 2),
        (ROWS, "a1=y, p0=r1", 1, 2),
        (STORE_THEN_LOAD, "a0=y[r1], a1=y", 256, 252),
        (STORE_THEN_LOAD, "a0=ub[r1], a1=y[512]", 4352, 4356),
        (STORE_THEN_LOAD, "a0=y, a1=y, p0=r1", 1, 0),
        ("mask_first m0, p0; rst.f32 a1, v0, mask=m0; rld.f32 v0, a1[40]", "a1=y, p0=r1", 10, 11),
    ],
)
def test_a_missing_barrier_is_found_from_the_calls_own_operands(either, function, call, clean, racing):
    def kinds(*values):
        """One instruction makes all the calls, so that what it has learnt of one must not hide the next."""
        choices = "".join(f"cmp.eq r3, r2, {turn}\nsel r1, r3, {value}, r1\n" for turn, value in enumerate(values))
        after = f"add r2, r2, 1\nbranch.lt r2, {len(values)}, again"
        return run(function, call=f"{call}\n{after}", before=f"again:\nbarrier.all\n{choices}")[1]

    assert kinds(clean, clean) == []
    assert kinds(clean, clean, racing, racing, clean) == ["race"]


def test_block_strides_gathers_and_masks_from_comparisons(either):
    y, _ = run("rloop 2; rld.f32 v0, a0, blk=2, s0=32; rst.f32 a1, v0, s0=256; rend")
    np.testing.assert_array_equal(y[:128], X[:128].reshape(8, 2, 8).swapaxes(0, 1).ravel())
    y, _ = run("""rramp.i32 v0, 0; rmuls.i32 v1, v0, 5; rgather.f32 v2, a0, v1, elements=1024
        rcmps.gt.f32 m0, v2, 0; radd.i32 v0, v0, v0; rscatter.f32 a1, v2, v0, elements=100, mask=m0
        rst.f32 a1[512], v2, mask=m0""")
    np.testing.assert_array_equal(y[:100:2], np.maximum(X[:250:5], 0))
    np.testing.assert_array_equal(y[100:192], np.r_[np.zeros(28), np.maximum(X[:320:5], 0)])


def test_native_code_agrees_with_each_instructions_meaning(monkeypatch):
    rng, lines = random.Random(0), ["rld.f32 v0, a0; rld.f32 v1, a0[256]; rld.f32 v2, a0[512]"]
    lines += ["rcmps.gt.f32 m0, v0, 0; rcmps.gt.f32 m1, v1, 0; rdup.u32 v4, 0; rdup.u32 v5, 1"]
    computing = [each for each in OPCODES.values() if each.effect is Effect.REGISTERS and each.operands]
    computing = [each for each in computing if all(o.kind is not Kind.ADDRESS for o in each.operands)]
    computing = [each for each in computing if each.operands[0].name == "dst"]
    small = np.random.default_rng(1).integers(1, 60, 4096, np.uint8).view(np.float32)  # finite in every type
    for first in range(0, len(computing), 16):
        body = []
        for number, opcode in enumerate(computing[first : first + 16]):
            forms = [form for form in next(iter(opcode.forms.values())) if not {"e4m3", "e5m2"} & set(form)]
            names = {Kind.VECTOR: iter(["v3", "v0", "v1", "v2"]), Kind.MASK: iter(["m2", "m0", "m1"])}
            for kind in names.keys() - {opcode.operands[0].kind}:
                next(names[kind])
            words = [next(names[o.kind]) if o.kind in names else "3" for o in opcode.operands if not o.named]
            body += [f"{spell_mnemonic(opcode, rng.choice(forms))} {', '.join(words)}"]
            body += ["rsel.u32 v3, m2, v4, v5"] * (words[0] == "m2") + [f"rst.u32 a1[{256 * number}], v3"]
        results = []
        for native in "01":
            monkeypatch.setenv("TL_NATIVE", native)
            results.append(run(";".join([*lines, *body]), small)[0].view(np.uint32).reshape(16, 64))
        assert not [line for line, a, b in zip(computing[first:], *results, strict=False) if (a != b).any()]


def test_a_call_is_checked_by_the_bytes_that_it_touches():
    copy = "rloop p0; rld.f32 v0, a0, s0=256; rst.f32 a1, v0, s0=256; rend"
    assert "race" in run(copy, call="a0=x, a1=y, p0=1", before="")[1]
    assert run(copy, call="a0=x, a1=y, p0=0", before="")[1] == []
    assert run(copy, call="a0=x, a1=y, p0=2", loaded=512)[1] == []
    assert run(copy, call="a0=x, a1=y, p0=3", loaded=512)[1] == ["undefined-padding"]
    with pytest.raises(KernelFault, match="out-of-bounds"):
        run(copy, call="a0=x, a1=y, p0=17")
    with pytest.raises(KernelFault, match="misaligned"):
        run(copy, call="a0=x[2], a1=y, p0=1")


@pytest.mark.parametrize(
    ("body", "kinds"),
    [
        ("rreduce.add.f32 v0, v0", ["uninitialised"]),
        ("rreduce.add.f32 v0, v0, lanes=32", []),
        ("mask_first m0, 32; rsel.u32 v0, m0, v0, v1", []),
        ("rramp.i32 v2, 0; rcmps.lt.i32 m0, v2, 32; rsel.u32 v0, m0, v0, v1", []),
        ("rramp.i32 v2, 0; rcmps.lt.i32 m0, v2, 33; rsel.u32 v0, m0, v0, v1", ["undefined-padding"]),
    ],
)
def test_undefined_lanes_are_followed_through_registers(body, kinds):
    assert run(f"rld.f32 v0, a0; {body}; rst.f32 a1, v0", loaded=128)[1] == kinds


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("rloop 2", "no rend"),
        ("rend", "no rloop"),
        ("rld.f32 v32, a0", "v0 to v31"),
        ("rld.f32 v0, x", "a0 to a15"),
        ("rld.f32 v0, a0[r1]", "a0 to a15"),
        ("rld.f32 v0, a2", "needs the address a2"),
        ("rld.f32 v0, a0, s0=256", "not around it"),
        ("rld.f32 v0, a0[2]", "multiples of 4"),
        ("rloop 2; mask_first m0, 9, lanes=64, step=8; rend", "at least lanes"),
        ("vabs.f32 a0, a0, repeat=1", "cannot stand in"),
    ],
)
def test_a_malformed_function_is_refused(function, message):
    with pytest.raises(ListingError, match=message):
        simulator(function)


@pytest.mark.parametrize("trips", ["65535", "p0"])
def test_a_call_that_would_outlast_any_run_is_stopped_at_once(trips):
    function = f"rloop {trips}; " * 4 + "rld.f32 v0, a1; rst.f32 a1, v0" + "; rend" * 4
    with pytest.raises(KernelFault, match="field-limit: call_simd would run over 4,294,967,296"):
        run(function, call="a1=y, p0=r1", before="barrier.all\nmov r1, 65535")


def test_a2_has_no_register_code():
    with pytest.raises(ListingError, match="910B1 has no call_simd"):
        simulator("rld.f32 v0, a0", platform="A2")


def cycles_per_trip(body, **settings):
    def busy(trips):
        timing = simulator(f"rloop {trips}; {body}; rend", **settings).estimate({}).timing
        return timing.pipes["vector.v"] * timing.cycles

    return (busy(600) - busy(200)) / 400


@pytest.mark.parametrize(
    ("body", "cycles"),
    [
        ("radd.f32 v1, v0, v0; rmul.f32 v2, v0, v0", 2),  # one ALU
        ("radd.f32 v1, v0, v0; rld.f32 v2, a0", 1),  # dual issue
        ("radd.f32 v0, v0, v1", 4),  # a dependent chain pays the latency
        ("rexp.f32 v1, v0; rdiv.f32 v2, v0, v0; radd.f32 v3, v0, v0", 4),  # units side by side
        ("rexp.f16 v1, v0", 8),
        ("rld.f32 v0, a0; rld.f32 v1, a1", 2),  # the same banks
        ("rld.f32 v0, a0; rld.f32 v1, a1[256]", 1),
        ("rst.f32 a0, v0; rst.f32 a1[256], v0", 2),  # two writes clash in a group
        ("rst.f32 a1, v0, blk=8", 8),
    ],
)
def test_the_mechanisms_set_the_pace(body, cycles):
    assert cycles_per_trip(body) == pytest.approx(cycles, abs=0.02)


def test_a_barrier_makes_each_load_wait_for_the_last_store():
    chip = load_platform("A5")
    latencies = sum(chip.value(f"cost.simd_{name}.latency") for name in ("load", "store", "barrier"))
    assert cycles_per_trip("rld.f32 v0, a0; rst.f32 a0, v0; rbarrier") == pytest.approx(latencies + 2, abs=0.02)
