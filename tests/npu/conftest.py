import pytest

import tilelang.npu


@pytest.fixture(autouse=True)
def seeded_stand_in():
    torch = pytest.importorskip("torch", reason="the npu device is a stand-in for part of torch")
    tilelang.npu.install()
    if not tilelang.npu.is_active():
        pytest.skip("the stand-in is off: torch_npu is installed, or TL_TORCH_NPU is 0")
    torch.manual_seed(0)
    yield
    torch.set_default_device(None)


@pytest.fixture
def assert_rounded_once():
    """Checks a result on the device, and its gradients, against a reference in float64 on the host."""
    import torch

    def check(compute, reference, operands):
        narrow = [operand.npu().requires_grad_() for operand in operands]
        wide = [operand.double().requires_grad_() for operand in operands]
        result, expected = compute(*narrow), reference(*wide)
        gradient = torch.randn(result.shape).to(result.dtype)
        found = (result, *torch.autograd.grad(result, narrow, gradient.npu()))
        wanted = (expected, *torch.autograd.grad(expected, wide, gradient.double()))
        half_step = torch.finfo(operands[0].dtype).eps / 2
        for actual, exact in zip(found, wanted, strict=True):
            assert actual.is_npu and actual.dtype == operands[0].dtype
            torch.testing.assert_close(actual.double(), exact, rtol=half_step, atol=1e-5)

    return check
