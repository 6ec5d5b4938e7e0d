"""The device in other threads, in child processes and inside backward passes."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest

torch = pytest.importorskip("torch")


def use_device():
    result = torch.ones(2, device="npu") * 2
    return result.device.type, result.tolist()


def test_a_new_thread_has_the_device_and_its_own_default():
    torch.set_default_device("npu")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(use_device).result() == ("npu", [2, 2])
        assert not pool.submit(torch.ones, 1).result().is_npu


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
def test_a_forked_child_has_the_device():
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(use_device()), daemon=True)
    child.start()
    assert receiver.poll(60) and receiver.recv() == ("npu", [2, 2])
    child.join()


@pytest.mark.parametrize("where", ["npu", "cpu"])
@pytest.mark.parametrize("entry", ["backward", "grad"])
def test_a_functions_backward_has_the_device(entry, where):
    seen = []

    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x * 3

        @staticmethod
        def backward(context, gradient):
            seen.append((gradient.device.type, use_device()[0]))
            return gradient * torch.full((2,), 3.0, device=gradient.device)

    x = torch.ones(2, device=where, requires_grad=True)
    loss = (Triple.apply(x) * 2).sum()
    if entry == "grad":
        (gradient,) = torch.autograd.grad(loss, x)
    else:
        loss.backward()
        gradient = x.grad
    assert seen == [(where, "npu")]
    assert (gradient.device.type, gradient.tolist()) == (where, [6, 6])


def test_the_device_outlives_a_failed_backward_pass():
    x = torch.ones(1, device="npu", requires_grad=True)
    x.register_hook(lambda gradient: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        x.sum().backward()
    assert use_device() == ("npu", [2, 2])
    assert len(torch.overrides._get_current_function_mode_stack()) == 1


def test_gradients_flow_back_to_the_host():
    x = torch.ones(2, requires_grad=True)
    (x.npu() * 5).cpu().sum().backward()
    assert (x.grad.device.type, x.grad.tolist()) == ("cpu", [5, 5])


def test_host_code_still_compiles_as_one_graph():
    compiled = torch.compile(lambda x: (x @ x).exp() + torch.ones(2, device=x.device), backend="eager", fullgraph=True)
    assert compiled(torch.zeros(2, 2)).tolist() == [[2, 2], [2, 2]]
