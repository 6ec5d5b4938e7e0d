"""`tilelang.tune` and `tilelang tune`: the search, the store, and the workers."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import tilelang
import tilelang.language as T
from samples.dense_relu import dense_relu
from samples.flash_attention import flash_attention
from samples.matmul import matmul
from tests.host import tuning_script
from tests.host.tuning_script import scale
from tilelang.cli import app
from tilelang.ops.factory import tunable
from tilelang.supervisor import Supervisor, supervised_by
from tilelang.tuning import jobs, processes, winners
from tilelang.tuning.store import Store

SPACE = {"rows": [1, 4, 16, 512], "stages": [1, 2]}
SCRIPT = tuning_script.__file__
ROOT = str(Path(__file__).parents[2])


def tune(kernel=scale, space=SPACE, **options):
    return tilelang.tune(kernel, space, **{"store": False, "workers": 1} | options)


def statuses(tuning, name):
    return {trial.config[name]: str(trial.outcome.status) for trial in tuning.trials}


@pytest.fixture
def calls(monkeypatch):
    """The tasks that are handed to workers, by the name of their function."""
    names, results = [], processes.Processes.results

    def watched(self, tasks, deadline):
        names.extend(function.__name__ for function, _ in tasks)
        return results(self, tasks, deadline)

    monkeypatch.setattr(processes.Processes, "results", watched)
    return names


def test_the_winner_is_the_exhaustive_best_though_not_all_are_timed():
    tuning = tune()
    times = {
        (rows, stages): scale(rows=rows, stages=stages).estimate().duration_us
        for rows in (1, 4, 16)
        for stages in (1, 2)
    }
    assert tuning.duration_us == min(times.values()) == times[tuning.config["rows"], tuning.config["stages"]]
    x = np.ones((512, 256), np.float32)
    np.testing.assert_array_equal(tuning.kernel(x), 3 * x)
    assert statuses(tuning, "rows")[512] == "too-big"
    assert "2 do not fit" in str(tuning) and "match the untuned kernel's" in str(tuning)


@pytest.mark.parametrize("platform", ["A2", "A5"])
@pytest.mark.parametrize("factory, sizes", [(matmul, (500, 700, 300)), (flash_attention, ()), (scale, (4000, 100, 32))])
def test_no_configuration_is_faster_than_its_bound(factory, sizes, platform):
    kernel = tilelang.compile(factory.factory(*sizes), **vars(factory.__jit_impl__) | {"platform": platform})
    duration = kernel.estimate().duration_us
    assert duration / 10 < jobs.screen(jobs.Job(kernel.source)).bound_us <= duration


def test_a_configuration_whose_bound_is_too_high_is_not_timed(calls):
    space = {"block_M": [16, 128], "block_N": [16, 128]}
    tuning = tune(matmul, space, arguments={"M": 1024, "N": 1024, "K": 256}, check=False)
    assert tuning.config == {"block_M": 128, "block_N": 128} and calls.count("time") < 4
    assert all(t.outcome.bound_us >= tuning.duration_us for t in tuning.trials if t.outcome.status == "bounded")


def test_no_trouble_loses_another_result():
    expected = {
        None: "timed",
        "sleeps": "timed-out",
        "exits": "crashed",
        "refuses": "refused",
        "deadlocks": "fault",
        "leaves half": "hazard",
        "skips work": "wrong",
    }
    scale().estimate(), scale()(np.ones((512, 256), np.float32))  # so that no child has to build the native code
    tuning = tune(space={"trouble": list(expected)}, timeout=6, workers=2)
    assert statuses(tuning, "trouble") == expected


def test_a_reference_decides_which_is_right():
    tuning = tune(space={"trouble": [None, "skips work"]}, ref=lambda x: x)
    assert tuning.config == {"trouble": "skips work"}
    tuning = tune(space={"trouble": [None, "skips work"]}, ref=lambda x: -x)
    with pytest.raises(tilelang.TuningError, match="all 2 configurations failed"):
        _ = tuning.kernel


def test_an_untuned_kernel_that_stops_is_not_held_against_the_others():
    def stuck_by_default(trouble="deadlocks"):
        return scale(64, trouble=trouble)

    tuning = tune(stuck_by_default, {"trouble": [None]})
    assert tuning.best and "compared with nothing" in tuning.checked


def test_torch_inputs_are_left_as_they_were():
    torch = pytest.importorskip("torch")

    def doubled(rows=4):
        @T.prim_func
        def main(X: T.Tensor((8, 64), "bfloat16")):
            with T.Kernel(8 // rows) as block:
                for i, j in T.Parallel(rows, 64):
                    X[block * rows + i, j] *= 2

        return main

    x = torch.ones(8, 64, dtype=torch.bfloat16)
    assert "values match" in tune(doubled, {"rows": [2]}, inputs={"X": x}).checked
    assert (x == 1).all()


def test_budgets(calls):
    assert tune(trials=2).best and calls.count("time") == 2
    assert tune(seconds=1e-6).best and calls.count("time") == 3


def test_shapes_with_symbolic_sizes_and_steering_tensors():
    N = T.symbolic("N")

    def repeated(block=64):
        @T.prim_func
        def main(times: T.Tensor((1,), "int32"), X: T.Tensor((N,), "float32")):
            with T.Kernel(T.ceildiv(N, block), is_npu=True, threads=1) as cid, T.Scope("V"):
                x = T.alloc_ub((block,), "float32")
                T.copy(X[cid * block], x)
                for _ in T.serial(times[0]):
                    T.tile.add(x, x, 1)
                T.copy(x, X[cid * block])

        return main

    times, automatic = np.array([50], np.int32), {"tl.ascend_auto_sync": True}
    shapes = [{"N": 64}, {"N": 200_000}]
    small, large = tune(repeated, {"block": [64, 4096]}, shapes=shapes, inputs={"times": times}, pass_configs=automatic)
    assert (small.config, large.config) == ({"block": 64}, {"block": 4096})
    assert large.duration_us == large.kernel.estimate(N=200_000, times=times).duration_us


def test_results_are_kept_until_anything_that_they_depend_on_changes(tmp_path, calls):
    chip, store = tmp_path / "chip.toml", tmp_path / "store.sqlite"
    chip.write_text('format = 1\nextends = "910B1"\n')

    def work_done(**options):
        calls.clear()
        tuning = tune(space={"rows": [4, 16]}, store=store, **{"platform": chip} | options)
        return tuning, calls.count("screen") + calls.count("time")

    (first, work), (second, more_work) = work_done(), work_done()
    assert first == second and work > 0 and more_work == 0
    assert work_done(arguments={"M": 256})[1] and work_done(opt_level=0)[1]
    chip.write_text('format = 1\nextends = "910B1"\n[chip]\nclock = { value = 1000, unit = "MHz" }\n')
    assert work_done()[0].duration_us > first.duration_us


def test_an_interrupted_sweep_resumes(tmp_path, calls, monkeypatch):
    whole, put = tune(), Store.put
    work, stored = calls.count("screen") + calls.count("time"), []

    def put_until_interrupted(self, *fact):
        if len(stored) == 9:
            raise KeyboardInterrupt
        stored.append(put(self, *fact))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Store, "put", put_until_interrupted)
        tune(store=tmp_path / "store")
    calls.clear()
    assert tune(store=tmp_path / "store") == whole
    assert calls.count("screen") + calls.count("time") == work - 9


@pytest.mark.parametrize("statement, message", [("PRAGMA user_version = 2", "has format 2"), (None, "not a database")])
def test_a_file_that_is_no_store_of_this_release_is_left_alone(tmp_path, statement, message):
    path = tmp_path / "store"
    if statement:
        Store(path)
        sqlite3.connect(path).execute(statement).connection.close()
    else:
        path.write_text("my notes, which are not SQLite")
    before = path.read_bytes()
    with pytest.raises(tilelang.ArgumentError, match=message):
        tune(store=path)
    assert path.read_bytes() == before


def command(*words):
    return subprocess.Popen([sys.executable, "-m", *map(str, words)], cwd=ROOT, stdout=subprocess.PIPE, text=True)


def test_two_commands_share_a_store_and_it_is_exported(tmp_path):
    store, words = tmp_path / "store", ["--space", "rows=4,16", "--shape", "M=64", "--shape", "M=128,N=64", "--json"]
    runs = [command("tilelang", "tune", SCRIPT, *words, "--store", store, "--workers", count) for count in (1, 2)]
    first, second = (json.loads(run.communicate()[0]) for run in runs)
    assert first == second and [each["arguments"] for each in first["results"]] == [{"M": 64}, {"M": 128, "N": 64}]
    assert (
        CliRunner().invoke(app, ["tune", "--store", str(store), "--export", str(tmp_path / "all.json")]).exit_code == 0
    )
    exported = json.loads((tmp_path / "all.json").read_text())
    assert exported["format"] == 1
    assert sorted(each["best"]["duration_us"] for each in exported["results"]) == sorted(
        each["best"]["duration_us"] for each in first["results"]
    )


@pytest.mark.parametrize(
    "words, status, message",
    [
        (["--space", "row=1,2"], 2, "rows"),
        (["--space", "rows=1,,2"], 2, "empty value"),
        (["--space", "rows=1", "-D", "rows=2"], 2, "both"),
        (["--space", "rows=1", "--trials", "0"], 2, "positive"),
        (["--space", "rows=512"], 1, "do not fit"),
        (["--space", "trouble=None", "--ref", f"{SCRIPT}:reference"], 0, "match the reference"),
    ],
)
def test_the_command_line(words, status, message):
    result = CliRunner().invoke(app, ["tune", SCRIPT, "--no-store", *words])
    assert result.exit_code == status and message in result.output


def test_a_dask_cluster_gives_the_same_table_though_a_worker_is_killed(tmp_path):
    distributed = pytest.importorskip("distributed")
    address_file, local = tmp_path / "scheduler.json", ["--host", "127.0.0.1", "--no-dashboard"]
    dashboard = ["--dashboard-address", "127.0.0.1:0"]
    started = [command("dask", "scheduler", *local, *dashboard, "--port", 0, "--scheduler-file", address_file)]
    worker = ["dask", "worker", *local, *dashboard, "--scheduler-file", address_file, "--nthreads", 1, "--no-nanny"]
    started += [command(*worker, "--local-directory", tmp_path) for _ in range(2)]
    try:
        with distributed.Client(scheduler_file=address_file, timeout=60) as client, ThreadPoolExecutor() as threads:
            client.wait_for_workers(2, timeout=60)
            pids = client.run(os.getpid)

            def kill_a_busy_worker():
                for _ in range(6000):
                    for address in (address for address, tasks in client.processing().items() if tasks):
                        return os.kill(pids[address], signal.SIGKILL) or True
                    time.sleep(0.01)

            killed = threads.submit(kill_a_busy_worker)
            on_cluster = tune(scheduler=client.scheduler.address)
            assert killed.result()
        assert on_cluster == tune(workers=1) == tune(workers=2)
    finally:
        for process in started:
            process.kill()
            process.communicate()


@tunable(lambda chip, **_: [{"rows": rows} for rows in (1, 4, 16)])
def scaled(target, M, rows=1):
    return target.compile("scaled", scale.factory(M, rows=rows), "Y")


def test_an_operator_brings_its_space_and_a_later_call_takes_up_the_winner(tmp_path, monkeypatch):
    monkeypatch.setenv("TL_TUNING_STORE", str(tmp_path / "store"))
    before = scaled(512).estimate().duration_us
    with supervised_by(Supervisor(run_options={"warm_l2": True})):
        tune(scaled, None, arguments={"M": 512}, store=True)
    assert scaled(512).estimate().duration_us == before
    tuning = tune(scaled, None, arguments={"M": 512}, store=True)
    assert scaled(512).estimate().duration_us == tuning.duration_us < before
    assert scaled(512, platform="A2") is not scaled(512, rows=tuning.config["rows"], platform="A2")


def test_a_whole_tensor_kernel_brings_the_compilers_choices(tmp_path, monkeypatch):
    monkeypatch.setenv("TL_TUNING_STORE", str(tmp_path / "store"))
    product = dense_relu.factory(32, 64, 64)
    tuning = tune(product, None, trials=2, out_idx=[-1])
    assert len({trial.outcome.bound_us for trial in tuning.trials}) > 1
    other, untuned = tuning.trials[1], tuning.build({})
    winners.remember(Store(tmp_path / "store"), untuned.source.identity, dict(other.config), 0)
    assert tilelang.compile(product, out_idx=[-1]).source.options.choices == tuple(sorted(other.config.items()))
