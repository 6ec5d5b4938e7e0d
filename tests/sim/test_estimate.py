"""An estimate takes the time of a run, from as few values as it can."""

import numpy as np
import pytest

TENSORS = """
    .tensor X input f32[1024]
    .tensor N input i32[64]
    .tensor W workspace i32[8]
    .tensor Y output f32[1024]
"""
ROWS = """
    branch.ge r0, r1, end
    again:
    mul r2, r0, 256
    copy_gm_ub.f32 a, X[r2], bytes=256
    sync.mte2.s
    ld.f32 r3, a
    vmuls.f32 a, a, r3, repeat=1
    sync.v.mte3
    copy_ub_gm.f32 Y[r2], a, bytes=256
    barrier.all
    add r0, r0, 1
    branch.lt r0, r1, again
    end:
"""
THROUGH_VECTOR_WORK = """
    copy_gm_ub.f32 b, X, bytes=256
    barrier.all
    copy_gm_ub.i32 b, N, bursts=8, bytes=32, src_gap=0
    barrier.all
    vadds.i32 c, b, 2, repeat=1
    barrier.all
"""
COUNTS = {
    "constant": "mov r1, 5",
    "loaded": "ld.i32 r1, N[4]",
    "computed": THROUGH_VECTOR_WORK + "ld.i32 r1, c",
    "through GM": THROUGH_VECTOR_WORK + "copy_ub_gm.i32 W, c, bytes=32\nbarrier.all\nld.i32 r1, W",
}


@pytest.mark.parametrize("count", COUNTS)
def test_an_estimate_needs_only_the_tensors_that_steer_the_run(kernel, count):
    program, n = kernel(COUNTS[count] + ROWS, tensors=TENSORS, blocks=3), np.arange(64, dtype=np.int32) + 3
    timing = program.run(N=n).result.timing
    given = {} if count == "constant" else {"N": n}
    assert program.simulator.estimate({}, given).timing == timing
    if given:
        assert program.simulator.estimate({}, {"N": n + 1}).timing.cycles > timing.cycles
        with pytest.raises(ValueError, match="needs the values of the tensor N"):
            program.simulator.estimate({}, {"X": program["X"]})


def test_an_estimate_changes_no_tensor(kernel):
    program = kernel("st.i32 N, 2\nld.i32 r1, N" + ROWS, tensors=TENSORS)
    n = np.zeros(8, np.int32)
    timing = program.simulator.estimate({}, {"N": n}).timing
    assert not n.any() and timing == program.run(N=n).result.timing


def test_an_estimate_allocates_no_tensor_that_it_does_not_read(kernel):
    body = "mul r0, block_idx, 0x1000000000\ncopy_gm_ub.f32 a, X[r0], bytes=256"
    program = kernel(body, tensors=".symbol n\n.tensor X input f32[n]", blocks=2)
    assert program.simulator.estimate({"n": 2**34 + 64}).timing.gm_bytes == 512
    with pytest.raises(RuntimeError, match="out-of-bounds"):
        program.simulator.estimate({"n": 2**34 + 63})


def attention(trips):
    """The cube and the vector cores hand a tile to and fro, as many times as `trips` leaves in r8."""
    loop = f"{trips}\nagain:\n{{}}\nadd r9, r9, 1\nbranch.lt r9, r8, again"
    cube = """
        rem r0, r9, 128
        mul r0, r0, 16384
        mul r1, block_idx, 4096
        nd2nz.f16 staged, K[r0], rows=64, cols=128, src_pitch=128, col_stride=64
        sync.mte2.mte1
        load2d left, staged, fractals=16
        sync.mte1.m
        mmad.f16 total, left, right, m=64, n=64, k=64, init=1
        sync.m.fix
        fixpipe.f32.f32 W[r1], total, m=16, n=64, src_stride=64, dst_pitch=64
        set_cross.fix 0
        wait_cross 1
    """
    vector = """
        mul r1, block_idx, 4096
        wait_cross 0
        copy_gm_ub.f32 wide, W[r1], bytes=2048
        sync.mte2.v
        vexp.f32 wide, wide, repeat=8
        set_cross.v 1
    """
    return loop.format(vector), loop.format(cube)


def sampled_and_whole(native_kernel, monkeypatch, functions, blocks):
    tensors = ".tensor K input f16[32768, 128]\n.tensor W workspace f32[2000, 1024]"
    simulator = native_kernel(*functions, tensors=tensors, blocks=blocks, vector_cores=2).simulator
    whole = simulator.estimate({})
    monkeypatch.setattr("backend_sim.estimate.LONGEST_WHOLE", 500_000)
    return simulator.estimate({}), whole


@pytest.mark.parametrize(
    ("trips", "blocks"),
    [("mov r8, 48", 1000), ("rem r8, block_idx, 96\nadd r8, r8, 1", 1000), ("add r8, block_idx, 2000", 24)],
    ids=["even", "causal", "persistent"],
)
def test_a_sample_is_within_two_percent_of_the_whole(native_kernel, monkeypatch, trips, blocks):
    sampled, whole = sampled_and_whole(native_kernel, monkeypatch, attention(trips), blocks)
    assert [finding.kind for finding in sampled.findings] == ["sampled"] and not whole.findings
    for name in ("cycles", "duration_us", "gm_bytes", "instructions"):
        assert getattr(sampled.timing, name) == pytest.approx(getattr(whole.timing, name), rel=0.02)
    assert sampled.timing.pipes == pytest.approx(whole.timing.pipes, abs=0.02)


def test_a_launch_that_changes_as_it_goes_is_timed_whole(native_kernel, monkeypatch):
    vector, cube = attention("mov r8, 1000")
    second_phase = "\nmore:\nvabs.f32 a, a, repeat=1\nadd r7, r7, 1\nbranch.lt r7, 5000, more"
    sampled, whole = sampled_and_whole(native_kernel, monkeypatch, (vector + second_phase, cube), 24)
    assert sampled == whole
