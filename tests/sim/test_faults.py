"""What stops a run, and the twin of each that does not."""

import pickle

import numpy as np
import pytest

from backend_sim import KernelFault


@pytest.mark.parametrize(
    ("instruction", "good", "bad", "kind", "words"),
    [
        ("copy_gm_ub.f32 a, X[r0], bytes=256", 3840, 3844, "out-of-bounds", "bytes 3844 to 4099 of X, which has 4096"),
        ("ld.f32 r1, X[r0]", 0, -12, "out-of-bounds", "index -3 of 1024 float32"),
        ("st.f32 Y[r0], 0", 4092, 2**63 - 4, "out-of-bounds", "of Y"),
        ("st.f32 b[r0+8], 0", 0, 2**63 - 4, "out-of-bounds", "of b"),
        ("vdup.f32 b, 1, repeat=r0", 1, 2, "out-of-bounds", "writes bytes 0 to 511 of b, which has 256"),
        ("vdup.f32 wide[r0], 1, repeat=1", 32, 16, "misaligned", "multiple of 32 bytes, and starts at byte 16 of wide"),
        ("ld.f32 r1, X[r0]", 4, 2, "misaligned", "byte 2 of X"),
        (
            "vdup.f32 b, 1, repeat=r0, dst_rep=0",
            255,
            256,
            "field-limit",
            "repeat of vdup.f32 is 256; it holds 0 to 255",
        ),
        ("copy_gm_ub.f32 a, X, bytes=r0", 0, -4, "field-limit", "bytes of copy_gm_ub.f32 is -4"),
        ("set_flag.v.mte2 r0", 7, 8, "field-limit", "id of set_flag.v.mte2 is 8"),
        ('require.out_of_bounds r0, "no such row"', 5, 0, "out-of-bounds", "no such row"),
    ],
)
def test_a_bad_operand_is_a_finding_at_its_line(kernel, instruction, good, bad, kind, words):
    program = kernel(
        f"mov r0, n\n{instruction} # here", tensors=".symbol n\n.tensor X input f32[1024]\n.tensor Y input f32[1024]"
    )
    finding = program.fault({"n": bad}, checks=False)
    assert (finding.kind, program.lines(finding)) == (kind, ["here"]) and words in finding.message
    program.run({"n": good}, checks=False)


def test_a_portability_requirement_warns_once_and_the_run_goes_on(kernel):
    run = kernel('require.portability block_idx, "narrow rows"\nst.f32 Y, 0', blocks=1, vector_cores=2).run()
    assert [(each.kind, each.message) for each in run.result.findings] == [("portability", "narrow rows")]
    assert run["Y"][0] == 0 and kernel('require.portability 1, "narrow rows"').run().kinds == []


def test_an_empty_access_may_have_any_address(kernel):
    assert kernel("mov r0, -77\ncopy_gm_ub.f32 a[r0], X[r0], bytes=r1\nvabs.f32 a[r0], b, repeat=0").run().kinds == []


def test_the_bound_is_the_array_and_not_the_declaration(kernel):
    program = kernel("ld.f32 r0, X[32]")
    assert "which has 32" in program.fault(X=np.zeros(8, np.float32)).message
    program.run(X=np.zeros(9, np.float32))


@pytest.mark.parametrize("store", ["st.f32 Y, 0", "copy_ub_gm.f32 Y, a, bytes=32"])
def test_a_read_only_array_is_read_but_never_written(kernel, store):
    frozen = np.ones(1024, np.float32)
    frozen.flags.writeable = False
    kernel(store).run(X=frozen)
    assert kernel(store).fault(Y=frozen).kind == "read-only" and frozen.all()


def test_an_unmatched_wait_names_the_flag_and_the_set(kernel):
    program = kernel("set_flag.mte2.v 1 # set\nwait_flag.mte2.v 1\nwait_flag.mte2.v 1 # surplus\nbarrier.all")
    finding = program.fault(checks=False)
    assert (finding.kind, program.lines(finding)) == ("deadlock", ["surplus"])
    assert f"flag 1 from MTE2 to V, which is set at k.aic:{program.line('set')}" in finding.message
    assert "which nothing sets" in kernel("wait_flag.v.s 0").fault().message


def test_a_full_queue_keeps_the_set_from_being_issued(kernel):
    def behind_a_wait(count):
        return kernel("wait_flag.mte2.v 0\n" + "barrier.v\n" * count + "set_flag.mte2.v 0")

    behind_a_wait(31).run()
    assert "V queue is full" in behind_a_wait(32).fault(timing=False).message


def rounds(body, count):
    return f"again:\n{body}\nadd r9, r9, 1\nbranch.lt r9, {count}, again"


def test_one_signal_too_few_names_the_core_that_waits(kernel):
    program = kernel(rounds("wait_cross 2 # wait", 3), rounds("set_cross.fix 2", 2), vector_cores=2, blocks=2)
    finding = program.fault()
    assert (finding.kind, program.lines(finding)) == ("deadlock", ["wait"])
    assert "vector core 0 of block 0" in finding.message and "cross-core flag 2" in finding.message


def test_the_cube_needs_a_signal_from_both_vector_cores(kernel):
    program = kernel("branch.eq sub_block, 1, end\nset_cross.mte3 0\nend:", "wait_cross 0", vector_cores=2)
    assert "the cube core of block 0" in program.fault().message
    assert kernel("set_cross.mte3 0", "wait_cross 0", vector_cores=2).run().kinds == []


def test_a_counter_holds_fifteen(kernel):
    assert kernel("mov r0, 0", rounds("set_cross.fix 2", 15)).run().kinds == []
    program = kernel("mov r0, 0", rounds("set_cross.fix 2 # set", 16))
    finding = program.fault(checks=False)
    assert (finding.kind, program.lines(finding)) == ("flag-overflow", ["set"])


def test_a_producer_that_may_run_too_far_ahead_is_a_hazard(kernel):
    loose = kernel(rounds("wait_cross 2", 20), rounds("set_cross.fix 2 # set", 20), vector_cores=2)
    assert loose.run().hazards == [("flag-overflow", "set")]
    paced = kernel(rounds("wait_cross 2\nset_cross.v 3", 20), rounds("set_cross.fix 2\nwait_cross 3", 20))
    assert paced.run().kinds == []


def test_a_barrier_of_all_cores_needs_them_resident(kernel):
    body = "set_cross.v 0, mode=0\nwait_cross 0"
    assert kernel(body, blocks=24, vector_cores=2).run(timing=False).kinds == []
    assert "25 blocks, and only 24 run at once" in kernel(body, blocks=25, vector_cores=2).fault().message


def test_an_endless_loop_runs_out_of_budget(kernel):
    program = kernel(rounds("mov r0, 1", 100) + " # loop", blocks=3)
    program.run(instruction_budget=300)
    finding = program.fault(instruction_budget=299)
    assert (finding.kind, program.lines(finding)) == ("deadlock", ["loop"]) and "299 instructions" in finding.message


def test_ctrl_c_stops_a_native_run_and_leaves_the_simulator_usable(native_kernel, ctrl_c_after):
    program = native_kernel("again:\nbranch.ne n, 0, again", tensors=".symbol n")
    program.run({"n": 0})
    with pytest.raises(KeyboardInterrupt):
        ctrl_c_after(0.05)
        program.run({"n": 1}, instruction_budget=10**10)
    assert program.run({"n": 0}).kinds == []


def test_a_fault_carries_the_hazards_before_it_and_survives_pickling(kernel):
    with pytest.raises(KernelFault) as raised:
        kernel("vdup.f32 a, 1, repeat=1\nvdup.f32 a, 2, repeat=1\nwait_flag.v.s 0").run()
    copy = pickle.loads(pickle.dumps(raised.value))
    assert [finding.to_dict()["kind"] for finding in copy.findings] == ["deadlock", "race"]
    assert str(copy).startswith("k.aic:")
