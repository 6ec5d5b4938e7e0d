"""What a listing computes."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from backend_sim import RunOptions
from backend_sim.timing import TimingModel
from isa_spec.footprint import Strided, Use
from isa_spec.instructions import OPCODES
from isa_spec.machine import Core, Memory, Pipe
from isa_spec.record import Cost, Effect, Kind, Operand, address, instruction

RAGGED_ADD = """
    mul r0, block_idx, 2
    add r0, r0, sub_block
    mul r0, r0, 64
    sub r1, n, r0
    min r1, r1, 64
    max r1, r1, 0
    mul r0, r0, 4
    mul r2, r1, 4
    copy_gm_ub.f32 a, X[r0], bytes=r2
    sync.mte2.v
    set_mask_count count=r1
    vadds.f32 b, a, step, repeat=1
    sync.v.mte3
    copy_ub_gm.f32 Y[r0], b, bytes=r2
"""
RAGGED = ".symbol n\n.tensor X input f32[n]\n.scalar step f32\n.tensor Y output f32[n]"


def ragged_add(kernel):
    return kernel(RAGGED_ADD, tensors=RAGGED, blocks="(n + 127) // 128", vector_cores=2)


@pytest.mark.parametrize("n", [0, 1, 130, 1003])
@pytest.mark.parametrize("checks", [True, False])
def test_a_ragged_sum_is_right_and_keeps_its_guard(kernel, n, checks):
    x, guarded = np.arange(n, dtype=np.float32), np.full(n + 8, -1, np.float32)
    run = ragged_add(kernel).run({"n": n, "step": 0.5}, X=x, Y=guarded[:n], checks=checks)
    np.testing.assert_array_equal(guarded, np.append(x + 0.5, [-1] * 8))
    assert run.kinds == []


def test_the_cube_hands_a_product_to_both_vector_cores(kernel):
    cube = """
        nd2nz.f16 staged, A, rows=16, cols=16, src_pitch=16, col_stride=16
        nd2nz.f16 staged[512], B, rows=16, cols=16, src_pitch=16, col_stride=16
        sync.mte2.mte1
        load2d left, staged, fractals=1
        load2d right, staged[512], fractals=1
        sync.mte1.m
        mmad.f16 total, left, right, m=16, n=16, k=16, init=1
        sync.m.fix
        fixpipe.f32.f32 W, total, m=16, n=16, src_stride=16, dst_pitch=16
        set_cross.fix 3
    """
    vector = """
        mul r0, sub_block, 512
        wait_cross 3
        copy_gm_ub.f32 wide, W[r0], bytes=512
        sync.mte2.v
        vrelu.f32 wide, wide, repeat=2
        sync.v.mte3
        copy_ub_gm.f32 C[r0], wide, bytes=512
    """
    tensors = """
        .tensor A input f16[16, 16]
        .tensor B input f16[16, 16]
        .tensor W workspace f32[16, 16]
        .tensor C output f32[16, 16]
    """
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 16, 16)).astype(np.float16)
    for schedule in (None, 1, 2, 3):
        run = kernel(vector, cube, tensors=tensors, vector_cores=2).run(A=a, B=b, schedule=schedule)
        np.testing.assert_array_equal(run["C"], np.maximum(a @ b.T, 0))
        assert run.kinds == []


def test_work_behind_a_wait_keeps_the_operands_and_mask_of_its_issue(kernel):
    run = kernel("""
        wait_flag.mte2.v 0
        fmov r0, 10
        set_mask lanes=3
        vadds.f32 a, a, r0, repeat=1
        set_flag.v.mte3 0
        fmov r0, 99
        set_mask lanes=64
        copy_gm_ub.f32 a, X, bytes=32
        set_flag.mte2.v 0
        wait_flag.v.mte3 0
        copy_ub_gm.f32 Y, a, bytes=32
    """).run()
    assert run["Y"][:8].tolist() == [11, 12, 13, 4, 5, 6, 7, 8]
    assert run.hazards == []


def test_blocks_run_in_ascending_order_with_fresh_registers_and_poisoned_memory(kernel):
    body = """
        ld.i32 r1, Y
        mul r1, r1, 10
        add r1, r1, block_idx
        add r1, r1, r5
        mov r5, 1000
        st.i32 Y, r1
        ld.i32 r2, a
        st.i32 Y[4], r2
        st.i32 a, 7
    """
    run = kernel(body, tensors=".tensor Y input i32[2]", blocks=4).run(checks=False)
    assert run["Y"].tolist() == [10123, -1]


@pytest.mark.parametrize(
    ("mode", "blocks", "partner"), [(0, 5, "add r1, r0, 3\nrem r1, r1, 10"), (1, 30, "xor r1, r0, 1")]
)
def test_cores_meet_and_then_read_each_other(kernel, mode, blocks, partner):
    body = f"""
        mul r0, block_idx, 2
        add r0, r0, sub_block
        {partner}
        itof.i64 r2, r0
        vdup.f32 a, r2, repeat=1
        sync.v.mte3
        mul r0, r0, 32
        mul r1, r1, 32
        copy_ub_gm.f32 X[r0], a, bytes=32
        set_cross.mte3 0, mode={mode}
        wait_cross 0
        copy_gm_ub.f32 b, X[r1], bytes=32
        sync.mte2.mte3
        copy_ub_gm.f32 Y[r0], b, bytes=32
    """
    cores = np.arange(2 * blocks)
    for schedule in (None, 5):
        run = kernel(body, blocks=blocks, vector_cores=2).run(schedule=schedule)
        np.testing.assert_array_equal(run["Y"][: 16 * blocks : 8], cores ^ 1 if mode else (cores + 3) % 10)
        assert run.kinds == []


def test_a_launch_is_ordered_after_the_one_before(kernel):
    run = kernel("ld.i32 r0, Y\nmul r0, r0, 3\nst.i32 Y, r0", tensors=".tensor Y input i32[1]", launches=3).run()
    assert run["Y"].tolist() == [27] and run.kinds == []


def test_offsets_pass_two_to_the_31(kernel):
    big = np.zeros(2**31 + 4096, np.uint8)
    big[:32] = np.arange(32)
    body = "mov r0, 0x80000020\ncopy_gm_ub.u8 a, Z, bytes=32\nsync.mte2.mte3\ncopy_ub_gm.u8 Z[r0], a, bytes=32"
    run = kernel(body, tensors=f".tensor Z input u8[{big.size}]").run(Z=big)
    assert big[2**31 + 32 : 2**31 + 65].tolist() == [*range(32), 0] and run.kinds == []


def test_a_narrow_float_parameter_is_rounded_to_its_type(kernel):
    run = kernel("st.u32 Y, s", tensors=".tensor Y output f32[1]\n.scalar s f16").run({"s": 0.1})
    assert run["Y"][0] == np.float16(0.1)


def test_a_new_record_needs_nothing_from_the_executor(kernel, capsys):
    def footprints(o):
        return [Strided("dst", Use.WRITE, 8), Strided("src", Use.READ, 8)]

    ub = [address(name, Memory.UB, align=32) for name in ("dst", "src")]
    result, number, cost = Operand("result", Kind.RESULT), Operand("a", Kind.INT), Cost("scalar")
    vector = {"pipe": Pipe.V, "cores": (Core.VECTOR,), "cost": Cost("vector_alu"), "footprints": footprints}
    try:
        instruction("reverse", *ub, doc="-", **vector)(lambda o, dst, src: np.copyto(dst, src[::-1]))
        instruction("square", result, number, effect=Effect.COMPUTE, cost=cost, doc="-")(lambda o: o.a * o.a)
        instruction("say", number, effect=Effect.PRINT, cost=cost, doc="-")(lambda o: f"got {o.a}\n")
        body = (
            "square r0, 3\nsay r0\nst.u8 a[1], r0\nsync.s.v\nreverse b, a\nsync.v.mte3\ncopy_ub_gm.u8 Y, b[0], bytes=7"
        )
        run = kernel(body, tensors=".tensor Y output u8[7]").run()
    finally:
        for mnemonic in ("reverse", "square", "say"):
            OPCODES.pop(mnemonic, None)
    assert run["Y"].tolist() == [255] * 6 + [9]
    assert capsys.readouterr().out == "got 9\n"
    assert run.message("undefined-padding").startswith("6 bytes of Y")


def test_cycles_do_not_depend_on_native_code_checks_or_the_schedule(native_kernel, monkeypatch):
    def timing(**options):
        x = np.ones(1003, np.float32)
        return ragged_add(native_kernel).run({"n": 1003, "step": 1}, X=x, Y=x.copy(), **options).result.timing

    timings = [timing(), timing(checks=False), timing(schedule=4)]
    monkeypatch.setenv("TL_NATIVE", "0")
    assert timings == [timing()] * 3 and timings[0].gm_bytes == 2 * 4 * 1003


def test_overlapping_arguments_share_device_addresses(kernel, monkeypatch):
    seen = {}
    monkeypatch.setattr(TimingModel, "time", lambda self, launches, tensors, warm: seen.update(tensors))
    storage = np.zeros(300, np.float32)
    tensors = ".tensor X input f32[8]\n.tensor Y input f32[8]\n.tensor Z input f32[8]"
    kernel("mov r0, 0", tensors=tensors).run(X=storage[103:200], Y=np.zeros(8, np.float32), Z=storage[3:150])
    assert seen == {"X": (912, 388), "Y": (1536, 32), "Z": (512, 588)}


def test_threads_may_share_a_simulator(native_kernel):
    simulator = ragged_add(native_kernel).simulator

    def add(step):
        x, y = np.arange(5000, dtype=np.float32), np.zeros(5000, np.float32)
        result = simulator.run({"X": x, "Y": y}, {"n": 5000, "step": step}, RunOptions())
        return np.array_equal(y, x + step) and not result.findings

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(add, range(40)))


def test_missing_or_unfit_arguments_are_named(kernel):
    simulator, x = ragged_add(kernel).simulator, np.zeros(8, np.float32)
    with pytest.raises(ValueError, match="no value is given for step"):
        simulator.run({"X": x, "Y": x}, {"n": 8})
    with pytest.raises(ValueError, match="no array is given for the tensor Y"):
        simulator.run({"X": x}, {"n": 8, "step": 1})
    with pytest.raises(ValueError, match="X must be a C-contiguous"):
        simulator.run({"X": x[::2], "Y": x}, {"n": 4, "step": 1})


def test_importing_the_package_loads_no_heavy_library():
    probe = "import sys, backend_sim; print(sorted({'llvmlite', 'networkx', 'ml_dtypes', 'lark'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True).stdout == "[]\n"
