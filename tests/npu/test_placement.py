"""Where tensors are, and when they are copied."""

import copy
import io
import pickle

import numpy as np
import pytest

from tilelang import npu

torch = pytest.importorskip("torch")

FACTORIES = {
    "randn": lambda **where: torch.randn(2, 3, **where),
    "rand": lambda **where: torch.rand(2, **where),
    "randint": lambda **where: torch.randint(0, 9, (4,), dtype=torch.uint16, **where),
    "randperm": lambda **where: torch.randperm(5, **where),
    "zeros": lambda **where: torch.zeros(2, dtype=torch.bfloat16, **where),
    "ones": lambda **where: torch.ones(2, **where),
    "empty": lambda **where: torch.empty(0, **where),
    "full": lambda **where: torch.full((2,), 7, **where),
    "arange": lambda **where: torch.arange(4, **where),
    "tensor": lambda **where: torch.tensor([1, 2], **where),
    "as_tensor": lambda **where: torch.as_tensor([1, 2], **where),
    "eye": lambda **where: torch.eye(2, **where),
}


@pytest.mark.parametrize("make", FACTORIES.values(), ids=FACTORIES)
def test_factories_give_the_hosts_values_on_the_device(make):
    def seeded(**where):
        torch.npu.manual_seed(3)
        return make(**where)

    host = seeded()
    made = [seeded(device=name) for name in ("npu", "npu:0", 0, torch.device("npu"), host.npu().device)]
    with torch.device("npu"):
        made.append(seeded())
    torch.set_default_device("npu")
    made.append(seeded())

    assert not host.is_npu and not make(device="cpu").is_npu
    for tensor in made:
        assert tensor.device == torch.device("npu:0") and tensor.tolist() == host.tolist()


def test_default_device_can_be_read_nested_and_changed():
    torch.set_default_device("npu")
    assert torch.get_default_device().type == "npu"
    assert torch.nn.Linear(2, 2).weight.is_npu
    assert not torch.from_numpy(np.ones(2)).is_npu
    with torch.device("cpu"):
        assert not torch.ones(1).is_npu
    torch.set_default_device("meta")
    assert torch.ones(1).is_meta and torch.ones(1, device="npu").is_npu
    torch.set_default_device("cpu")
    assert torch.get_default_device().type == "cpu"


TO_DEVICE = {
    "npu": lambda x: x.npu(),
    "npu-options": lambda x: x.npu(0, non_blocking=True),
    "to": lambda x: x.to("npu"),
    "to-keywords": lambda x: x.to(device="npu:0", dtype=x.dtype, non_blocking=True),
    "to-dtype": lambda x: x.to(torch.device("npu"), x.dtype),
    "to-tensor": lambda x: x.to(torch.ones(1, device="npu")),
    "type_as": lambda x: x.type_as(torch.ones(1, device="npu")),
    "as_tensor": lambda x: torch.as_tensor(x, device="npu"),
}


@pytest.mark.parametrize("move", TO_DEVICE.values(), ids=TO_DEVICE)
def test_moving_copies_once(move):
    host = torch.ones(3)
    moved = move(host)
    moved += 1
    assert (host.tolist(), moved.tolist()) == ([1] * 3, [2] * 3)
    assert moved.is_npu and not host.is_npu
    assert move(moved) is moved


@pytest.mark.parametrize("move", [lambda x: x.cpu(), lambda x: x.to("cpu"), lambda x: torch.as_tensor(x, device="cpu")])
def test_moving_back_copies(move):
    device = torch.ones(3, device="npu")
    host = move(device)
    host.numpy()[:] = 5
    assert device.tolist() == [1] * 3 and host.is_cpu and not device.is_cpu


def test_a_numpy_array_is_not_shared_with_the_device():
    array = np.ones(2)
    torch.as_tensor(array, device="npu").zero_()
    torch.from_numpy(array).npu().zero_()
    assert array.tolist() == [1, 1]


def test_a_view_of_a_clone_is_already_there():
    clone = torch.zeros(2, 3).npu().clone()
    clone.view(6).to("npu").fill_(4)
    assert clone.tolist() == [[4] * 3] * 2


@pytest.mark.parametrize("shape", [(4, 1, 1), (1, 5, 1), (4, 1, 6)])
def test_an_expanded_tensor_arrives_contiguous(shape):
    assert torch.randn(shape).expand(4, 5, 6).npu().is_contiguous()


RESULTS = {
    "second operand": lambda x: torch.tensor(2.0) * x,
    "reflected": lambda x: 1 - x,
    "list": lambda x: torch.cat([x, x]),
    "keyword": lambda x: torch.sum(input=x, dim=0),
    "named tuple": lambda x: x.max(0).indices,
    "dtype": lambda x: x.half().to(torch.int32).to(float),
    "like": lambda x: torch.zeros_like(x),
    "new": lambda x: x.new_ones(2),
    "index": lambda x: x[x > 0],
    "product": lambda x: x.half() @ x.half(),
    "functional": lambda x: torch.nn.functional.softmax(x, -1),
    "deepcopy": copy.deepcopy,
}


@pytest.mark.parametrize("compute", RESULTS.values(), ids=RESULTS)
def test_results_stay_where_their_operands_are(compute):
    host = torch.randn(2, 2)
    assert compute(host.npu()).is_npu and not compute(host).is_npu


def test_host_tensors_are_not_drawn_onto_the_device():
    host, device = torch.zeros(2), torch.ones(2, device="npu")
    host.copy_(device)
    host[:] = device
    torch.add(device, device, out=host)
    views = [host.view_as(device), torch.broadcast_tensors(device, host)[1], torch.ones_like(device, device="cpu")]
    assert host.tolist() == [2, 2]
    assert not any(tensor.is_npu for tensor in (host, *views))


def test_a_second_card_is_refused():
    with pytest.raises(RuntimeError, match="no device npu:1"):
        torch.ones(1).to("npu:1")
    with pytest.raises(RuntimeError, match="no device npu:2"):
        torch.npu.set_device(2)


def test_modules_move_both_ways():
    module = torch.nn.BatchNorm1d(2)
    for move, expected in [(module.npu, True), (module.cpu, False), (lambda: module.half().to(device="npu"), True)]:
        assert move() is module
        assert [tensor.is_npu for tensor in module.state_dict().values()] == [expected] * 5


def test_an_optimiser_steps_on_the_device():
    weight = torch.nn.Parameter(torch.ones(2, device="npu"))
    optimiser = torch.optim.Adam([weight], lr=0.5)
    (3 * weight).sum().backward()
    optimiser.step()
    assert weight.grad.is_npu
    assert weight.tolist() == pytest.approx([0.5, 0.5])  # Adam's first step is the learning rate


def test_generators():
    generator = torch.Generator(device="npu").manual_seed(5)
    twin = pickle.loads(pickle.dumps(generator))
    assert torch.rand(3, device="npu", generator=generator).tolist() == torch.rand(3, generator=twin).tolist()
    assert isinstance(torch.default_generator, torch.Generator) and not isinstance(5, torch.Generator)


@pytest.mark.parametrize("location", ["npu", "cpu"])
def test_loading(location):
    file = io.BytesIO()
    torch.save(torch.arange(3).npu(), file)
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location=location)
    assert (loaded.device.type, loaded.tolist()) == (location, [0, 1, 2])


def test_assert_close_compares_values_wherever_they_are():
    torch.testing.assert_close(torch.ones(2).npu(), torch.ones(2))
    with pytest.raises(AssertionError, match="not close"):
        torch.testing.assert_close(torch.ones(2).npu(), torch.zeros(2).npu())


def test_tensors_without_storage_still_work():
    assert torch.vmap(lambda a: (a @ a).exp())(torch.zeros(2, 3).half()).tolist() == [1, 1]
    assert (torch.eye(2).to_sparse() * 2).to_dense().tolist() == [[2, 0], [0, 2]]
    assert not torch.accelerator.is_available()


def test_a_kernels_output_follows_its_inputs():
    host, device = torch.ones(1), torch.ones(1).npu()
    for inputs, expected in [([host, device], True), ([], True), ([3], True), ([host, 3], False)]:
        assert npu.adopt(torch.zeros(1), inputs).is_npu == expected
    array = np.zeros(1)
    assert npu.adopt(array, [device]) is array
