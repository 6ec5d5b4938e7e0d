"""`torch.npu`: properties, events, streams and graphs."""

import importlib

import pytest

from tilelang import clock, npu
from tilelang.utils.target import determine_platform

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    "platform, name, cubes",
    [
        ("", "Ascend910_93", 24),
        ("A2", "Ascend910B1", 24),
        ("910B3", "Ascend910B3", 20),
        ("950PR-28", "Ascend950PR-28", 28),
    ],
)
def test_properties_follow_the_platform(monkeypatch, platform, name, cubes):
    monkeypatch.setenv("TL_PLATFORM", platform)
    for device in (0, "npu"):
        found = torch.npu.get_device_properties(device)
        assert (found.name, found.cube_core_num, found.vector_core_num) == (name, cubes, 2 * cubes)


@pytest.mark.parametrize("platform, generation", [("auto", "A3"), ("A3", "A3"), ("910B4", "A2"), ("A5", "A5")])
def test_the_devices_name_tells_its_generation(monkeypatch, platform, generation):
    monkeypatch.setenv("TL_PLATFORM", platform)
    properties = torch.npu.get_device_properties(0)
    monkeypatch.delenv("TL_PLATFORM")
    monkeypatch.setattr(torch.npu, "get_device_properties", lambda device: properties)
    assert determine_platform() == generation


def test_events_read_the_simulated_clock():
    start, middle, end = (torch.npu.Event(enable_timing=True) for _ in range(3))
    start.record()
    with pytest.raises(RuntimeError, match="must be recorded"):
        start.elapsed_time(end)
    clock.advance(250)
    middle.record()
    torch.ones(4, device="npu").sum()
    torch.npu.current_stream().record_event(end)
    assert start.elapsed_time(middle) == pytest.approx(0.25)
    assert middle.elapsed_time(end) == 0.001


def test_a_stream_is_current_within_its_block():
    side = torch.npu.Stream()
    with torch.npu.stream(side):
        assert torch.npu.current_stream() is side
    assert torch.npu.current_stream() is torch.npu.default_stream()


def test_missing_names_are_explained():
    torch_npu = importlib.import_module("torch_npu")
    with pytest.raises(AttributeError, match="torch_npu.npu_nms is not part of .* npu_rotary_mul"):
        _ = torch_npu.npu_nms
    with pytest.raises(AttributeError, match="tilelang exec --profile"):
        _ = torch_npu.profiler.profile
    with pytest.raises(ImportError, match="does not redirect CUDA"):
        from torch_npu.contrib import transfer_to_npu  # noqa: F401


def launch_increment(tensor):
    """Like a kernel's launch, this writes the tensor's memory behind torch's back."""
    array = tensor.numpy()

    def run():
        array[...] += 1

    if not npu.intercept_launch(run):
        run()


def test_a_graph_runs_only_when_replayed():
    x, total = torch.zeros(2, device="npu"), torch.zeros(2, device="npu")
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        launch_increment(x)
        scaled = x * 10
        launch_increment(scaled)
        total += scaled
        total[1] = -1
        largest = total.max(0).values
    assert x.tolist() == total.tolist() == [0, 0]

    graph.replay()
    assert (x.tolist(), scaled.tolist(), total.tolist(), largest.item()) == ([1, 1], [11, 11], [11, -1], 11)
    x.fill_(4)
    graph.replay()
    assert (x.tolist(), scaled.tolist(), total.tolist(), largest.item()) == ([5, 5], [51, 51], [62, -1], 62)
    launch_increment(x)
    assert x.tolist() == [6, 6]


def test_a_replay_refills_fresh_tensors_and_keeps_their_shapes():
    x, out = torch.ones(2, 2, device="npu").half(), torch.zeros(2, 2, device="npu").half()
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        torch.matmul(x, x, out=out)
        sums = torch.zeros(2, device="npu").add_(out.sum(0)).unsqueeze_(0)
    assert not out.any()
    x.fill_(3)
    graph.replay()
    graph.replay()
    assert sums.tolist() == [[36, 36]]


def test_a_failed_recording_leaves_nothing_behind():
    x, graph = torch.zeros(1, device="npu"), torch.npu.NPUGraph()
    with pytest.raises(RuntimeError, match="item needs a tensor's values"), torch.npu.graph(graph):
        x.add_(1).item()
    assert x.item() == 0 and not npu.intercept_launch(print)
    with pytest.raises(RuntimeError, match="holds no recording"):
        graph.replay()


def test_a_graph_refuses_a_shape_that_changed():
    x, graph = torch.ones(3, device="npu"), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        x.nonzero()
    x[1:] = 0
    with pytest.raises(RuntimeError, match="cannot replay nonzero"):
        graph.replay()
