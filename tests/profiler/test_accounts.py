"""Stalls and the critical path. On the chip with round numbers, a cycle is a nanosecond."""

import csv
import io
import json
from collections import defaultdict

import pytest
from pytest import approx

import tilelang
from backend_sim import estimate
from samples import add, dense_relu, flash_attention
from tilelang.reports.figures import figures

FILL = "vdup.f32 ub[0], 0.0, repeat=100"  # 100 cycles, then 20 of latency
LOAD = "copy_gm_ub.f16 ub[0], X[0], bytes=4096"  # 64 cycles, then 50 of HBM latency and 100 of its own
ORDERED = f"{LOAD} | set_flag.mte2.v 0 | wait_flag.mte2.v 0 | {FILL}"


def cycles(times):
    return {name: round(time * 1000) for name, time in times.items() if isinstance(time, float)}


def test_a_wait_is_a_stall_with_the_setter_as_its_cause(listing_profile):
    report = listing_profile(ORDERED).to_dict()
    vector = report["pipe_time"]["vector.v"]
    assert cycles(vector) == {"busy_us": 120, "stalled_us": 222, "idle_us": 2}
    assert cycles(vector["stalls"]) == {"flag from mte2": 222}
    assert cycles(report["critical_path"]) == {"vector.mte2": 214, "vector.v": 120, "sync latency": 10}
    assert cycles(report["core_time"][0]).items() >= {"busy_us": 334, "stalled_us": 10, "idle_us": 0}.items()
    assert report["overlap"] == {"vector": 0}
    assert cycles(report["lines"][0]["stalls"]) == {"memory": 50}


def test_work_that_is_hidden_is_not_on_the_critical_path(listing_profile):
    report = listing_profile(f"{LOAD} | {FILL}").to_dict()
    assert cycles(report["critical_path"]) == {"vector.mte2": 214}
    assert report["overlap"] == {"vector": 1}


def test_a_barrier_and_a_full_queue_stall_the_scalar_unit(listing_profile):
    report = listing_profile(" | ".join([LOAD, "barrier.all", *[FILL] * 12])).to_dict()
    assert cycles(report["pipe_time"]["vector.s"]["stalls"]) == {"barrier": 213, "full queue": 300, "end of block": 920}
    assert cycles(report["critical_path"]) == {"vector.mte2": 214, "vector.v": 1220}


def test_bank_conflicts_are_the_time_beyond_the_arithmetic(listing_profile):
    def lost(offset):
        code = f"vadd.f32 ub[131072], ub[0], ub[{65536 + offset}], repeat=64"
        return cycles(listing_profile(code).to_dict()["bank_conflicts"])["lost_us"]

    assert (lost(0), lost(256)) == (64, 0)


def test_who_waits_for_whom(listing_profile):
    report = listing_profile(f"{FILL} | set_cross.v 0, mode=2", cube="wait_cross 0").to_dict()
    assert cycles(report["hand_offs"]) == {"cube_waits_us": 120 + 300 - 1, "vector_waits_us": 0}
    assert cycles(report["critical_path"]) == {"vector.v": 120, "sync latency": 300}


def test_cores_without_a_block_in_the_last_wave_are_idle(listing_profile):
    report = listing_profile(FILL, blocks=9).to_dict()
    assert report["waves"] == [{"blocks": 9, "capacity": 8, "waves": 2, "last_wave": 1}]
    assert [cycles(core)["idle_us"] for core in report["core_time"]] == [0] + [120] * 7


def test_a_write_out_under_the_unit_flag_follows_from_its_multiply(listing_profile):
    multiply = "mmad.f16 l0c[0], l0a[0], l0b[0], m=64, n=64, k=512, init=1, unit_flag=3"
    write = "fixpipe.f32.f32 Z[0], l0c[0], m=64, n=64, src_stride=64, dst_pitch=64, unit_flag=3"
    report = listing_profile(cube=f"{multiply} | {write}").to_dict()
    assert cycles(report["critical_path"])["cube.m"] == 8 + 512 + 52
    assert report["pipe_time"]["cube.fix"]["stalled_us"] == 0  # it counts as busy


@pytest.mark.parametrize("arguments", [{"vector": ""}, {"vector": FILL, "blocks": 0}])
def test_a_kernel_that_does_nothing_has_every_report(listing_profile, arguments):
    profile = listing_profile(**arguments)
    assert "Advice" in str(profile) and "<canvas" in profile.to_html()
    assert [event for event in json.loads(profile.to_trace())["traceEvents"] if event["ph"] == "X"] == []
    assert len(profile.to_csv().splitlines()) == 2


@pytest.fixture(scope="module", params=["attention", "two launches"])
def profile(request):
    if request.param == "attention":
        return flash_attention.flash_attention(heads=7, seq=256).estimate()
    return tilelang.compile(dense_relu.dense_relu.factory(300, 300, 300), disable_passes="fuse").estimate()


def test_busy_stalled_and_idle_add_up(profile):
    report = figures(profile)
    for core in report["core_time"]:
        assert core["busy_us"] + core["stalled_us"] + core["idle_us"] == approx(profile.duration_us, rel=1e-12)
        assert min(core["busy_us"], core["stalled_us"], core["idle_us"]) >= 0
    for pipe, times in report["pipe_time"].items():  # the engine keeps its own count of busy time
        assert times["busy_us"] == approx(profile.pipes[pipe] * profile.duration_us, abs=2e-3)
        assert times["idle_us"] >= 0
    path = report["critical_path"]
    assert sum(path.values()) == approx(profile.duration_us)
    assert sum(line["critical_us"] for line in report["lines"]) == approx(profile.duration_us - path["launch"])
    assert path["launch"] < report["limits"]["launch_us"] + 0.2


def test_the_trace_has_the_same_time_and_its_arrows_run_from_set_to_wait(profile):
    events = json.loads(profile.to_trace())["traceEvents"]
    names = {(e["pid"], e.get("tid")): e["args"]["name"] for e in events if e["name"].endswith("_name")}
    tracks, arrows = defaultdict(list), defaultdict(dict)
    for event in events:
        if event["ph"] == "X" and event["cat"] != "sync":
            tracks[event["pid"], event["tid"]].append(event)
        elif event["ph"] in "sf":
            arrows[event["id"]][event["ph"]] = event
    assert {names[pid, None] for pid, _ in tracks} >= {"core0.cubecore0", "core0.veccore0", "core0.veccore1"}
    for slices in tracks.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in zip(slices, slices[1:], strict=False))
    multiplies = [e for key, each in tracks.items() if names[key] == "CUBE" for e in each if e["name"] == "MMAD"]
    cube_us = profile.pipes["cube.m"] * profile.duration_us * profile.timing.cores["cube"]
    assert sum(each["dur"] for each in multiplies) == approx(cube_us, rel=0.03)
    assert "gemm" in multiplies[0]["args"]["code"] and ".py:" in multiplies[0]["args"]["source"]

    def open_at(end):
        return next(e for e in tracks[end["pid"], end["tid"]] if e["ts"] < end["ts"] < e["ts"] + e["dur"])

    assert len(arrows) > 20
    for arrow in list(arrows.values())[:: len(arrows) // 20]:
        sender, receiver = open_at(arrow["s"]), open_at(arrow["f"])
        assert (sender["name"], receiver["name"]) in {("SET_FLAG", "WAIT_FLAG"), ("SET_CROSS", "WAIT_FLAG_DEVI")}
        assert arrow["s"]["ts"] < arrow["f"]["ts"]
        assert sender["name"] == "SET_CROSS" or sender["args"]["detail"] == receiver["args"]["detail"]


def test_the_table_has_the_vendors_columns(listing_profile):
    (row,) = csv.DictReader(io.StringIO(listing_profile(ORDERED).to_csv()))
    assert (row["Task Type"], row["Block Dim"], row["Input Shapes"]) == ("AI_VECTOR_CORE", "1", "65536;65536")
    assert (float(row["Task Duration(us)"]), int(row["aiv_total_cycles"])) == (0.344, 344)
    assert (float(row["aiv_mte2_time(us)"]), float(row["aiv_vec_ratio"])) == approx((0.214, 120 / 344), abs=1e-5)
    columns = list(row)
    assert columns[columns.index("aicore_time(us)") :][1:4] == ["aic_total_cycles", "aic_mac_time(us)", "aic_mac_ratio"]
    assert columns[-2:] == ["aiv_icache_miss_rate", "cube_utilization(%)"]


def test_a_sampled_call_says_so_and_still_adds_up(monkeypatch):
    monkeypatch.setattr(estimate, "LONGEST_WHOLE", 20_000)
    monkeypatch.setattr(estimate, "LARGEST_SAMPLE", 20_000)
    profile = add.add(M=1 << 20, N=1024).estimate()
    report = figures(profile)
    assert report["sampled"]
    assert report["waves"][0]["blocks"] == 1 << 14
    assert report["traffic"]["tensors"]["A"]["read_bytes"] == approx(2 << 30, rel=0.01)
    assert sum(report["critical_path"].values()) == approx(profile.duration_us)
