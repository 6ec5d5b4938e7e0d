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
