"""Each racy listing has a twin that one instruction makes clean."""

import numpy as np
import pytest

from backend_sim.checks import explain
from backend_sim.checks.accesses import Access

LOAD, STORE = "copy_gm_ub.f32 a, X, bytes=256", "copy_ub_gm.f32 Y, a, bytes=256"
FILL, READ = "vdup.f32 a, 1, repeat=1", "vabs.f32 b, a, repeat=1"
SMALL_MMAD, LARGE_MMAD = (f"mmad.f16 total, left, right, m={m}, n=48, k=16, init=0" for m in (48, 64))
RACE = [("race", "first", "second")]


def pair(first, between, second):
    return f"{first} # first\n{between}\n{second} # second"


@pytest.mark.parametrize(
    ("first", "second", "enough", "not_enough"),
    [
        (LOAD, READ, "sync.mte2.v", "sync.v.mte2"),
        (FILL, LOAD, "sync.v.mte2", "barrier.v"),
        (READ, LOAD, "barrier.all", "barrier.mte2"),
        (LOAD, STORE, "sync.mte2.v\nsync.v.mte3", "sync.v.mte3\nsync.mte2.v"),
        (LOAD, LOAD, "barrier.mte2", "sync.mte2.v"),
        (FILL, READ, "barrier.v", ""),
        (FILL, READ, "sync.v.mte2\nsync.mte2.v", "sync.v.mte2"),
        (FILL, STORE, "sync.v.s", "sync.s.mte3"),
        (FILL, "ld.f32 r0, a[8]", "sync.v.s", "barrier.v"),
        (READ, "st.f32 a[8], 0", "sync.v.s", "sync.s.v"),
        ("st.f32 a[8], 0", READ, "sync.s.v", "flush_cache"),
        ("st.f32 a[8], 0", STORE, "barrier.all", "sync.v.s"),
        (STORE, "copy_gm_ub.f32 b, Y[252], bytes=32", "sync.mte3.mte2", "barrier.mte3"),
        (STORE, "ld.f32 r0, Y", "sync.mte3.s", "flush_cache"),
    ],
)
def test_conflicts_within_a_vector_core(kernel, first, second, enough, not_enough):
    def hazards(between):
        return kernel(f"{FILL}\nbarrier.all\n" + pair(first, between, second)).run().hazards

    assert hazards(enough) == []
    assert hazards(not_enough) == RACE


def test_a_report_names_the_bytes_the_pipes_and_the_mend(kernel):
    program = kernel(pair(LOAD, "", "set_mask lanes=8\nvabs.f32 b, a[32], repeat=1")).run()
    first, second = (f"k.aic:{program.line(name)}" for name in ("first", "second"))
    assert program.message("race") == (
        f"on vector core 0 of block 0, vabs.f32 at {second} (pipe V) reads bytes 32 to 63 of a, and copy_gm_ub.f32 "
        f'at {first} (pipe MTE2) writes them. Nothing orders the two: put set_flag("mte2", "v", id) after {first} '
        f'and wait_flag("mte2", "v", id) before {second}'
    )


@pytest.mark.parametrize("schedule", [None, *range(6)])
def test_the_scalar_pipe_orders_what_is_issued_later_and_nothing_earlier(kernel, schedule):
    def hazards(body):
        return kernel(body).run(schedule=schedule).hazards

    assert hazards(pair("ld.f32 r0, a", "", FILL)) == []
    assert hazards(pair(FILL, "", "ld.f32 r0, a")) == RACE
    assert hazards(f"vdup.f32 c, 0, repeat=1\n{pair(LOAD, 'sync.mte2.s', READ)}") == []
    assert hazards(f"{pair(LOAD, '', READ)}\nsync.mte2.s\nvdup.f32 c, 0, repeat=1") == RACE


def test_a_read_does_not_displace_the_last_write(kernel):
    assert kernel(pair(LOAD, f"sync.mte2.v\n{READ}", STORE)).run().hazards == RACE


def test_only_small_products_need_a_barrier(kernel):
    assert kernel(cube=pair(LARGE_MMAD, "", LARGE_MMAD)).run().hazards == []
    assert kernel(cube=pair(SMALL_MMAD, "barrier.m", SMALL_MMAD)).run().hazards == []
    assert kernel(cube=pair(SMALL_MMAD, "", SMALL_MMAD)).run().hazards == RACE
    assert kernel(cube=pair(LARGE_MMAD, "", "load2d left, staged, fractals=1")).run().hazards == RACE


def three_trips(returns):
    prime = "set_flag.v.mte2 0\nset_flag.mte3.v 0"
    free_a, free_b = "wait_flag.v.mte2 0", "wait_flag.mte3.v 0"
    lines = [
        returns and prime,
        "again:",
        returns and free_a,
        "copy_gm_ub.f32 a, X[r0], bytes=256 # load\nsync.mte2.v",
        returns and free_b,
        "vadds.f32 b, a, 0.5, repeat=1 # add",
        returns and "set_flag.v.mte2 0",
        "sync.v.mte3\ncopy_ub_gm.f32 Y[r0], b, bytes=256 # store",
        "set_flag.mte3.v 0" if returns else "barrier.v\nbarrier.mte2",
        "add r0, r0, 256\nbranch.lt r0, 768, again",
        returns and f"{free_a}\n{free_b}",
    ]
    return "\n".join(filter(None, lines))


def test_a_loop_needs_its_return_flags_and_repeats_collapse(kernel):
    assert kernel(three_trips(returns=True)).run(strict_flags=True).kinds == []
    assert kernel(three_trips(returns=False)).run().hazards == [("race", "add", "load"), ("race", "add", "store")]


def test_a_schedule_corrupts_only_the_racy_twin(kernel):
    def outcomes(returns):
        program = kernel(three_trips(returns))
        runs = [
            (program.run(schedule=seed, timing=False)["Y"].tobytes(), program.hazards) for seed in (None, *range(8))
        ]
        assert program.run(schedule=7)["Y"].tobytes() == runs[-1][0]
        assert all(bool(hazards) != returns and "double-set" not in str(hazards) for _, hazards in runs)
        return {bits for bits, _ in runs}

    assert len(outcomes(returns=True)) == 1
    assert len(outcomes(returns=False)) > 1


def stores(offset, value="1", fields="bytes=64", before=""):
    return f"""
        itof.i64 r1, block_idx
        mul r0, block_idx, {offset}
        vdup.f32 wide, {value}, repeat=8
        sync.v.mte3
        {before}
        copy_ub_gm.f32 Y[r0], wide, {fields} # store
        set_atomic.off
    """


def test_blocks_are_unordered_even_on_one_core(kernel):
    assert kernel(stores(64, "r1"), blocks=60).run().hazards == []
    assert kernel(stores(60, "r1"), blocks=60).run().hazards == [("race", "store")]


def test_interleaved_tiles_do_not_race(kernel):
    assert kernel(stores(20, "r1", "bytes=20, bursts=30, dst_gap=80"), blocks=5).run().hazards == []
    assert kernel(stores(20, "r1", "bytes=20, bursts=30, dst_gap=80"), blocks=6).run().hazards == [("race", "store")]


def test_identical_stores_and_atomic_adds_are_no_race(kernel):
    assert kernel(stores(0), blocks=3, vector_cores=2).run().hazards == []
    run = kernel(stores(0, "r1", before="set_atomic.add"), blocks=4).run()
    assert run.hazards == [] and run["Y"][0] == 1 + 0 + 1 + 2 + 3
    one_plain = stores(0, "r1", before="branch.eq block_idx, 2, plain\nset_atomic.add\nplain:")
    assert kernel(one_plain, blocks=4).run().hazards == [("race", "store")]


def test_cores_that_store_the_same_bytes_may_each_read_them_back(kernel):
    body = stores(0) + "{}\ncopy_gm_ub.f32 a, Y, bytes=64 # load"
    assert kernel(body.format("sync.mte3.mte2"), vector_cores=2, blocks=2).run().hazards == []
    assert kernel(body.format(""), vector_cores=2).run().hazards == [("race", "load", "store")]


def test_one_block_reads_what_another_overwrites_through_an_alias(kernel):
    body = "branch.ne block_idx, 0, write\ncopy_gm_ub.f32 a, X, bytes=32 # load\njump end\nwrite:" + stores(0) + "end:"
    storage = np.zeros(2048, np.float32)
    assert kernel(body, blocks=2).run(X=storage[16:], Y=storage).hazards == []
    run = kernel(body, blocks=2).run(X=storage[15:], Y=storage)
    assert run.hazards == [("race", "load", "store")] and "through X" in run.message("race")


@pytest.mark.parametrize(
    ("release", "expected"), [("mte2", []), ("mte3", [("race", "fill", "load")]), (None, [("race", "fill", "load")])]
)
def test_a_workspace_slot_needs_a_signal_that_covers_its_reader(kernel, release, expected):
    cube = f"""
        clear_l1 staged, blocks=16
        barrier.all
        load2d left, staged, fractals=1
        load2d right, staged, fractals=1
        barrier.all
        mmad.f16 total, left, right, m=16, n=16, k=16, init=1
        barrier.all
        again:
        and r0, r9, 1
        mul r0, r0, 1024
        branch.lt r9, 2, free
        {"wait_cross 1" if release else ""}
        free:
        fixpipe.f32.f32 Y[r0], total, m=16, n=16, src_stride=16, dst_pitch=16 # fill
        set_cross.fix 0
        add r9, r9, 1
        branch.lt r9, 8, again
    """
    vector = f"""
        again:
        and r0, r9, 1
        mul r0, r0, 1024
        wait_cross 0
        barrier.mte2
        copy_gm_ub.f32 wide, Y[r0], bytes=1024 # load
        {f"set_cross.{release} 1" if release else ""}
        add r9, r9, 1
        branch.lt r9, 8, again
    """
    assert kernel(vector, cube, vector_cores=2).run().hazards == expected


def test_a_scalar_store_to_gm_needs_a_flush(kernel):
    def hazards(between):
        return kernel(pair("st.f32 Y, 0", between, "copy_gm_ub.f32 a, Y, bytes=32")).run().hazards

    assert hazards("flush_cache") == []
    assert hazards("barrier.all") == [("stale-cache", "first", "second")]


def test_another_core_needs_that_flush_too(kernel):
    def hazards(flush):
        return (
            kernel("wait_cross 0\nld.f32 r0, Y # second", f"st.f32 Y, 0 # first\n{flush}\nset_cross.fix 0")
            .run()
            .hazards
        )

    assert hazards("flush_cache") == []
    assert hazards("") == [("stale-cache", "first", "second")]


def test_a_cached_line_goes_stale(kernel):
    def hazards(early, between):
        overwrite = "copy_ub_gm.f32 Y, a, bytes=32"
        return kernel(f"{early}\n{FILL}\nsync.v.mte3\n" + pair(overwrite, between, "ld.f32 r0, Y[4]")).run().hazards

    assert hazards("ld.f32 r0, Y[60]", "barrier.all") == [("stale-cache", "first", "second")]
    assert hazards("ld.f32 r0, Y[64]", "barrier.all") == []
    assert hazards("ld.f32 r0, Y[60]", "barrier.all\nflush_cache") == []


def test_two_cores_may_not_store_to_one_line(kernel):
    def hazards(step, **launch):
        return (
            kernel(f"mul r0, block_idx, {step}\nst.i32 Y[r0], 5 # store\nst.i32 Y[r0+4], 6 # store", **launch)
            .run()
            .hazards
        )

    assert set(hazards(8, blocks=3)) == {("stale-cache", "store"), ("stale-cache", "store", "store")}
    assert hazards(64, blocks=3) == []
    assert hazards(64, blocks=3, vector_cores=2) == []


def test_a_second_set_with_no_wait_between_is_a_hazard(kernel):
    twice = kernel("set_flag.v.mte2 0 # one\nset_flag.v.mte2 0 # two\nwait_flag.v.mte2 0\nwait_flag.v.mte2 0")
    assert twice.run().hazards == [("double-set", "one", "two")]
    no_return = kernel("sync.v.mte2\nset_flag.v.mte2 7 # again\nwait_flag.v.mte2 7")
    assert no_return.run().hazards == []
    assert no_return.run(strict_flags=True).hazards == [("double-set", "again")]
    assert kernel("sync.v.mte2\nsync.mte2.v\nsync.v.mte2").run(strict_flags=True).hazards == []


def test_what_is_left_on_is_a_note(kernel):
    run = kernel("set_flag.v.mte2 3 # flag\nset_atomic.add # mode", blocks=2).run()
    assert [(each.kind, each.severity, *run.lines(each)) for each in run.result.findings] == [
        ("left-set", "note", "flag"),
        ("left-set", "note", "mode"),
    ]


@pytest.mark.parametrize(
    ("body", "surplus"),
    [
        (f"{FILL}\nbarrier.v\nbarrier.v # spare\n{READ}", ["spare"]),
        (f"{FILL}\nbarrier.v # spare\nvdup.f32 b, 1, repeat=1", ["spare"]),
        (f"{LOAD}\nsync.mte2.v\nbarrier.all # spare\n{READ}", ["spare"]),
        (f"{LOAD}\nsync.mte2.v # spare\nvdup.f32 b, 1, repeat=1", ["spare"]),
        (f"{LOAD}\nsync.mte2.v\nsync.v.mte3\n{STORE}", []),
        (f"{LOAD}\nbarrier.all\n{READ}", []),
        (f"{FILL} @k.py:3\nbarrier.v @k.py:3", []),
        (
            "again:\nvdup.f32 wide[r0], 1, repeat=1\nbarrier.v\nxor r0, r0, 256\nadd r1, r1, 1\nbranch.lt r1, 4, again",
            [],
        ),
    ],
)
def test_synchronisation_that_orders_nothing_is_a_note(kernel, body, surplus):
    run = kernel(body).run()
    assert [(each.kind, *run.lines(each)) for each in run.result.findings] == [
        ("surplus-sync", line) for line in surplus
    ]


def test_history_grows_on_demand_and_a_late_race_is_still_found(native_kernel):
    def hazards(step):
        body = f"{FILL}\nvdup.f32 b, 2, repeat=1\nsync.v.mte3\nagain:\ncopy_ub_gm.u8 Z[r0], a, bytes=4 # first\n"
        body += f"add r0, r0, 8\nbranch.lt r0, 80000, again\ncopy_ub_gm.u8 Z[{step}], b, bytes=4 # second"
        return native_kernel(body, tensors=".tensor Z input u8[80000]").run().hazards

    assert hazards(4) == [] and hazards(8) == RACE


@pytest.mark.parametrize("step", [0, 4])
def test_history_does_not_grow_with_the_blocks(native_kernel, monkeypatch, step):
    """Every block stores to the same two places, or to the next word. The last block also reads the first."""
    monkeypatch.setattr("backend_sim.checks.races.CROWDED", 0)
    monkeypatch.setenv("TL_NATIVE", "0")  # native code has the constant compiled in
    trackers, findings = [], explain.launch_findings
    monkeypatch.setattr(explain, "launch_findings", lambda *args: trackers.append(args[0]) or findings(*args))
    body = f"{FILL}\nsync.v.mte3\nmul r0, block_idx, {step}\n"
    body += "copy_ub_gm.f32 Y[r0], a, bytes=4 # first\n"
    body += "copy_ub_gm.f32 X[r0], a, bytes=4\nbranch.ne block_idx, 199, end\nld.f32 r1, Y # second\nend:"
    assert native_kernel(body, blocks=200).run(timing=False).hazards == RACE
    assert trackers[0].state.accesses.used < 20 * Access.SIZE


def test_strided_element_stores_keep_a_short_history_and_their_exact_bytes(native_kernel, monkeypatch):
    """Fifty times over, a loop stores to the second word of every block. A copy then reads up to that word, or on."""
    trackers, findings = [], explain.launch_findings
    monkeypatch.setattr(explain, "launch_findings", lambda *args: trackers.append(args[0]) or findings(*args))

    def hazards(offset):
        body = f"{FILL}\nsync.v.s\nagain:\nmov r0, 4\nnext:\nst.f32 a[r0], 0 # first\nadd r0, r0, 32\n"
        body += "branch.lt r0, 256, next\nvdup.f32 b, 2, repeat=1\nbarrier.v\nadd r1, r1, 1\nbranch.lt r1, 50, again\n"
        return native_kernel(f"{body}copy_ub_gm.f32 Y, a[224], bytes={offset + 4} # second").run(timing=False).hazards

    assert hazards(0) == [] and hazards(4) == RACE
    assert trackers[0].state.accesses.used < 12 * Access.SIZE
