"""Blocks run on several host threads only where that cannot show."""

import numpy as np
import pytest

from backend_sim import simulator

TENSORS = """
    .tensor X input f32[64, 64]
    .tensor Rows input i32[64]
    .tensor Y output f32[64, 64]
"""
GATHER = """
    copy_gm_ub.i32 c, Rows, bytes=256
    barrier.all
    mul r0, block_idx, 4
    ld.i32 r1, c[r0]
    mul r1, r1, 256
    copy_gm_ub.f32 a, X[r1], bytes=200
    sync.mte2.v
    vsqrt.f32 b, a, repeat=1
    barrier.all
"""
OWN_ROW = "mul r2, block_idx, 256\ncopy_ub_gm.f32 Y[r2], b, bytes=256"
ENDINGS = {
    "independent": (OWN_ROW, True),
    "a race within a block": (f"vdup.f32 b, 1, repeat=1\n{OWN_ROW}", True),
    "blocks store to one row": ("copy_ub_gm.f32 Y, b, bytes=200", False),
    "a block reads the one before": (
        f"{OWN_ROW}\nsub r2, r2, 256\nmax r2, r2, 0\ncopy_gm_ub.f32 a, Y[r2], bytes=32",
        False,
    ),
    "atomics": ("set_atomic.add\ncopy_ub_gm.f32 Y, b, bytes=200\nset_atomic.off", False),
    "scalar stores": ("mul r2, block_idx, 256\nld.f32 r3, b\nst.f32 Y[r2], r3", False),
    "blocks steer each other": ("copy_ub_gm.i32 Rows[r0], c[32], bytes=4", False),
    "tags depend on values": (f"vsels.u32 b, c, b, 0, repeat=1\nbarrier.all\n{OWN_ROW}", False),
}


@pytest.mark.parametrize("case", ENDINGS)
def test_threads_change_no_value_finding_or_cycle(native_kernel, monkeypatch, case):
    (ending, is_independent), threaded, computing = ENDINGS[case], [], simulator.computing
    monkeypatch.setattr("backend_sim.host_threads.LEAST_BYTES", 0)
    monkeypatch.setattr(simulator, "computing", lambda *args: threaded.append(args[-1]) or computing(*args))
    program, outcomes = native_kernel(GATHER + ending, tensors=TENSORS, blocks=61, launches=2), []
    for threads in (1, 3):
        program.run(Rows=np.random.default_rng(0).permutation(64).astype(np.int32), threads=threads)
        outcomes.append((program.result, [array.tobytes() for array in program.tensors.values()]))
    assert outcomes[0] == outcomes[1]
    assert threaded == [3] * is_independent


def test_a_rehearsal_reports_nothing_when_checks_are_off(native_kernel, monkeypatch):
    monkeypatch.setattr("backend_sim.host_threads.LEAST_BYTES", 0)
    program = native_kernel(GATHER + ENDINGS["a race within a block"][0], "mov r0, 0", tensors=TENSORS, blocks=8)
    assert "race" in program.run(threads=2).kinds
    assert program.run(threads=2, checks=False).kinds == [] and program["Y"][:8].all()
