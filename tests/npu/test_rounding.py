"""Products and `exp` round as the simulated chip does."""

import tracemalloc

import numpy as np
import pytest

from backend_sim.native import native_enabled

torch = pytest.importorskip("torch")
F = torch.nn.functional

narrow = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
needs_native = pytest.mark.skipif(not native_enabled(), reason="with TL_NATIVE=0 the order of additions is NumPy's")


def summed_in_order(a, b):
    left, right = a.detach().float().numpy(), b.detach().float().numpy()
    total = np.float32(0)
    for k in range(left.shape[-1]):
        total = total + left[..., k, None] * right[..., k, None, :]
    return torch.from_numpy(total).to(a.dtype)


SPELLINGS = {
    "@": lambda a, b: a @ b,
    "mm": torch.mm,
    "keywords": lambda a, b: torch.matmul(input=a, other=b),
    "out": lambda a, b: torch.matmul(a, b, out=a.new_empty(0)),
    "bmm": lambda a, b: a[None].bmm(b[None])[0],
    "addmm": lambda a, b: torch.addmm(a.new_full((1,), torch.nan), a, b, beta=0),
    "addmm_": lambda a, b: a.new_zeros(len(a), b.shape[1]).addmm_(a, b),
    "linear": lambda a, b: F.linear(a, b.T),
    "einsum": lambda a, b: torch.einsum("nk,mk->mn", b.T, a),
}


@needs_native
@pytest.mark.parametrize("multiply", SPELLINGS.values(), ids=SPELLINGS)
@narrow
def test_products_add_in_order_of_k(multiply, dtype):
    a, b = torch.randn(70, 1100).to(dtype), torch.randn(1100, 90).to(dtype)
    # Terms that cancel late make any other order show, even in bfloat16.
    a[:, 0], a[:, -1], b[0], b[-1] = 256, -256, 256, 256
    assert torch.equal(multiply(a.npu(), b.npu()), summed_in_order(a, b))


def test_a_long_stack_of_small_products_adds_in_order():
    a, b = torch.randn(3000, 2, 200).half(), torch.randn(3000, 200, 3).half()
    assert torch.equal(a.npu() @ b.npu(), summed_in_order(a, b))


@needs_native
def test_gradients_add_in_order():
    a, b = (torch.randn(shape, device="npu").half().requires_grad_() for shape in [(2, 300, 64), (64, 700)])
    gradient = torch.randn(2, 300, 700, device="npu").half()
    (a @ b).backward(gradient)
    assert torch.equal(a.grad, summed_in_order(gradient, b.T))
    assert torch.equal(b.grad, summed_in_order(a.flatten(0, 1).T, gradient.flatten(0, 1)))


def einsum(equation):
    return lambda *operands: torch.einsum(equation, *operands)


CASES = {
    "dot": (torch.matmul, [(9,), (9,)]),
    "vector-stack": (torch.matmul, [(9,), (2, 9, 3)]),
    "stack-vector": (torch.matmul, [(2, 3, 9), (9,)]),
    "broadcast": (torch.matmul, [(2, 1, 3, 9), (4, 9, 5)]),
    "empty": (torch.matmul, [(2, 3, 0), (0, 5)]),
    "baddbmm": (lambda *x: torch.baddbmm(*x, beta=0.5, alpha=-2), [(5,), (2, 3, 9), (2, 9, 5)]),
    "bias": (F.linear, [(2, 3, 9), (5, 9), (5,)]),
    "heads": (einsum("bshd, bthd -> bhst"), [(2, 3, 4, 9), (2, 5, 4, 9)]),
    "implicit": (einsum("jA,Ab"), [(3, 9), (9, 4)]),
    "ellipsis": (einsum("...ik,...kj"), [(2, 1, 3, 9), (4, 9, 5)]),
    "summed-ellipsis": (einsum("i...,...->i"), [(3, 2, 4), (2, 4)]),
    "diagonal": (einsum("iik,kjl->ij"), [(3, 3, 9), (9, 4, 2)]),
    "broadcast-sum": (einsum("ik,kj->ij"), [(3, 1), (9, 4)]),
    "outer": (einsum("bi,bj->bji"), [(2, 3), (2, 4)]),
    "scalar": (einsum(",i->i"), [(), (4,)]),
    "three": (einsum("ij,jk,ki->j"), [(3, 4), (4, 5), (5, 3)]),
    "one": (einsum("ij->j"), [(3, 4)]),
    "list": (lambda *x: torch.einsum("ij,jk->ik", list(x)), [(3, 4), (4, 5)]),
    "sublists": (lambda a, b: torch.einsum(a, [0, 1], b, [1, 2], [2, 0]), [(3, 4), (4, 5)]),
    "conv2d": (lambda *x: F.conv2d(*x, stride=(2, 1), padding=1), [(2, 3, 8, 8), (4, 3, 3, 3), (4,)]),
    "attention": (lambda *x: F.scaled_dot_product_attention(*x, is_causal=True), [(1, 2, 9, 8)] * 3),
}


@pytest.mark.parametrize("compute, shapes", CASES.values(), ids=CASES)
@narrow
def test_values_and_gradients_are_rounded_once(assert_rounded_once, compute, shapes, dtype):
    assert_rounded_once(compute, compute, [torch.randn(shape).to(dtype) for shape in shapes])


@pytest.mark.parametrize(
    "compute, shapes, message",
    [
        (torch.matmul, [(2, 3), (4, 5)], "cannot be multiplied"),
        (torch.matmul, [(2, 2, 3), (3, 3, 5)], "cannot be multiplied"),
        (torch.mm, [(1, 2, 3), (3, 5)], "two matrices"),
        (torch.bmm, [(1, 2, 3), (2, 3, 5)], "two equal stacks"),
        (einsum("ik,kj"), [(2, 3), (4, 5)], "subscript k has sizes 3 and 4"),
        (einsum("ik,kj->ix"), [(2, 3), (3, 5)], "does not appear"),
        (lambda a, b: a @ b.float(), [(2, 3), (3, 5)], "same dtype"),
    ],
)
def test_what_torch_rejects_is_still_rejected(compute, shapes, message):
    with pytest.raises(RuntimeError, match=message):
        compute(*(torch.ones(shape).half().npu() for shape in shapes))


@narrow
def test_large_host_products_are_widened(dtype):
    a, image, weight = (torch.randn(shape).to(dtype) for shape in [(200, 200), (1, 8, 32, 32), (8, 8, 3, 3)])
    assert torch.equal(a @ a, (a.float() @ a.float()).to(dtype)) and not (a @ a).is_npu
    assert torch.equal(F.conv2d(image, weight), F.conv2d(image.float(), weight.float()).to(dtype))


def test_other_host_work_is_untouched():
    wide, small = torch.randn(100, 100), torch.randn(20, 20).half()

    def compute():
        return wide @ wide, wide.exp(), small @ small, small.exp()

    with torch._C.DisableTorchFunction():
        expected = compute()
    assert all(map(torch.equal, compute(), expected))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_exp_is_rounded_from_float64(dtype):
    x = (torch.randn(300, 200) * 5).to(dtype)
    x[0, :3] = torch.tensor([-torch.inf, 200, torch.nan])
    expected = x.double().exp().float().to(dtype)
    in_place, strided = x.npu(), x.npu()
    in_place.exp_()
    strided[:, ::2].exp_()
    for result, wanted in [
        (torch.exp(x.npu()), expected),
        (x.npu().T[::2].exp(), expected.T[::2]),
        (x.npu()[1, 1].exp(), expected[1, 1]),
        (torch.exp(x.npu(), out=torch.empty(0, dtype=dtype).npu()), expected),
        (in_place, expected),
        (strided[:, ::2], expected[:, ::2]),
        (strided[:, 1::2], x[:, 1::2]),
    ]:
        torch.testing.assert_close(result, wanted, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("compute", [torch.exp, lambda x: (x * 1).exp_()])
def test_exp_is_differentiable(assert_rounded_once, compute):
    assert_rounded_once(compute, torch.exp, [torch.randn(50)])


def test_exp_makes_no_large_temporary():
    x = torch.randn(1 << 22, device="npu")
    tracemalloc.start()  # it sees NumPy's allocations, and not the result, which is torch's
    try:
        x.exp()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0 < peak < x.nbytes / 10
