"""What a call accepts, what it returns and what it refuses."""

import sys

import ml_dtypes
import numpy as np
import pytest

import tilelang
from isa_spec.dtypes import DType
from tests.host.kernels import copy_listing, listing
from tilelang.runtime import limits

X = np.arange(16, dtype=np.float32)
WHOLE_BYTES = [dtype for dtype in DType if dtype is not DType.I4]


def counting_bytes(dtype):
    return (np.arange(64, dtype=np.uint8) % (2 if dtype is DType.BOOL else 61)).view(dtype.numpy)


@pytest.mark.parametrize("dtype", WHOLE_BYTES)
def test_every_dtype_comes_back_as_it_went_in(tmp_path, dtype):
    x = counting_bytes(dtype)
    y = copy_listing(tmp_path, dtype, x.size)(x)
    assert type(y) is np.ndarray and y.dtype == x.dtype and y.tobytes() == x.tobytes()


@pytest.mark.parametrize("dtype", WHOLE_BYTES)
def test_torch_tensors_give_torch_tensors(tmp_path, dtype):
    torch = pytest.importorskip("torch")
    raw = torch.from_numpy(counting_bytes(dtype).view(np.uint8))
    x = raw.view(getattr(torch, dtype.numpy.name))
    y = copy_listing(tmp_path, dtype, x.numel())(x)
    assert y.dtype is x.dtype and torch.equal(y.view(torch.uint8), raw)


def test_int4_is_packed_two_to_a_byte(tmp_path):
    kernel = copy_listing(tmp_path, "i4", "2, n", size="n", extra=".symbol n")
    packed = np.arange(64, dtype=np.int8).reshape(2, 32)
    np.testing.assert_array_equal(kernel(packed), packed)
    with pytest.raises(ValueError, match="two elements a byte"):
        kernel(np.zeros((2, 64), ml_dtypes.int4))


def in_place(tmp_path):
    header = ".tensor X input f32[8]\n.tensor Y input f32[8]"
    return listing(tmp_path, header, "copy_gm_ub.f32 tile, X, bytes=32\nbarrier.all\ncopy_ub_gm.f32 Y, tile, bytes=32")


def test_tensors_go_by_reference(tmp_path):
    both = X.copy()
    assert in_place(tmp_path)(both[:8], both[8:]) == []
    np.testing.assert_array_equal(both, [*range(8), *range(8)])


def test_a_tensor_that_requires_grad_is_written_in_place_and_can_still_be_resized(tmp_path):
    torch = pytest.importorskip("torch")
    x, y = torch.arange(8.0, requires_grad=True), torch.zeros(8)
    in_place(tmp_path)(x, y)
    assert y.tolist() == list(range(8))
    assert y.resize_(1024).numel() == 1024


def test_a_read_only_array_is_read_but_never_written(tmp_path):
    frozen = np.frombuffer(X[:8].tobytes(), np.float32)
    target = np.zeros(8, np.float32)
    in_place(tmp_path)(frozen, target)
    np.testing.assert_array_equal(target, frozen)
    with pytest.raises(tilelang.KernelFault, match="read-only"):
        in_place(tmp_path)(np.ones(8, np.float32), frozen)
    np.testing.assert_array_equal(frozen, X[:8])


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([X.astype(np.float64)], "X must have dtype float32, but has float64"),
        ([X.astype(X.dtype.newbyteorder())], "byte order"),
        ([np.arange(32, dtype=np.float32)[::2]], "X is not contiguous"),
        ([X.tolist()], "X must be a NumPy array or a torch tensor, not list"),
        ([X.reshape(1, 16)], r"X is declared with shape \(16,\), but has shape \(1, 16\)"),
        ([], "takes 1 argument, and got 0; missing: X"),
        ([X, X], "takes 1 argument, and got 2"),
    ],
)
def test_a_wrong_argument_is_refused(tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        copy_listing(tmp_path)(*arguments)


def test_a_wrong_torch_tensor_is_refused(tmp_path):
    torch = pytest.importorskip("torch")
    kernel = copy_listing(tmp_path)
    for tensor, message in [
        (torch.zeros(16).half(), "float32, but has torch.float16"),
        (torch.zeros(1).expand(16), "not contiguous"),
        (torch.zeros(16, device="meta"), "host memory"),
    ]:
        with pytest.raises(ValueError, match=message):
            kernel(tensor)


def test_arguments_can_be_named(tmp_path):
    kernel = copy_listing(tmp_path)
    np.testing.assert_array_equal(kernel(X=X), X)
    for keywords, message in [({"X": X}, "two values for X"), ({"Y": X}, "allocated by each call"), ({"Z": 1}, "'Z'")]:
        with pytest.raises(TypeError, match=message):
            kernel(X, **keywords)


def test_loose_shapes_are_accepted_with_a_note(tmp_path):
    kernel = copy_listing(tmp_path, extra=".loose_shapes")
    np.testing.assert_array_equal(kernel(X.reshape(4, 4), "surplus"), X)
    assert [(finding.kind, finding.severity) for finding in kernel.findings] == [("shape", "note")] * 2
    kernel(X)
    assert kernel.findings == []


def test_only_an_access_beyond_the_real_storage_is_a_fault(tmp_path):
    torch = pytest.importorskip("torch")
    kernel = copy_listing(tmp_path, extra=".loose_shapes")
    assert kernel(torch.arange(20.0)[4:8]).tolist() == list(range(4, 20))
    for short in (torch.arange(19.0)[4:8], X[:8]):
        with pytest.raises(tilelang.KernelFault, match="out-of-bounds"):
            kernel(short)
        assert [finding.kind for finding in kernel.findings] == ["out-of-bounds", "shape"]


@pytest.mark.parametrize("shape", [(96,), (200,), (0,), (1, 96), (96, 1)])
def test_a_symbol_sizes_the_output(tmp_path, shape):
    kernel = copy_listing(tmp_path, "u8", "n", size="n", extra=".symbol n\n.loose_shapes")
    x = np.arange(np.prod(shape), dtype=np.uint8)
    np.testing.assert_array_equal(kernel(x.reshape(shape)), x, strict=True)


def test_inputs_must_agree_on_a_symbol(tmp_path):
    kernel = listing(tmp_path, ".symbol n\n.tensor A input f32[n]\n.tensor B input f32[n + 1]")
    kernel(X[:3], X[:4])
    with pytest.raises(ValueError, match=r"B is declared with shape \(4,\), where n = 3, but has shape \(3,\)"):
        kernel(X[:3], X[:3])


def test_a_symbol_that_no_input_fixes_is_given_by_name(tmp_path):
    kernel = listing(tmp_path, ".symbol n\n.tensor Y output i8[2 * n]\n.returns Y", checks="off")
    assert tuple(kernel(n=3).shape) == (6,)
    with pytest.raises(ValueError, match="needs a value for n"):
        kernel()
    with pytest.raises(ValueError, match=r"would have the shape \(-2,\)"):
        kernel(n=-1)


def test_with_no_tensor_argument_the_result_follows_what_the_program_imported(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    kernel = listing(tmp_path, ".tensor Y output f32[4]\n.returns Y", checks="off")
    assert torch.equal(kernel(), torch.zeros(4))
    monkeypatch.delitem(sys.modules, "torch")
    np.testing.assert_array_equal(kernel(), np.zeros(4, np.float32), strict=True)


def test_scalars(tmp_path):
    header = ".scalar n i8\n.scalar x f32\n.tensor N input i8[1]\n.tensor X input f32[1]"
    kernel = listing(tmp_path, header, "st.i8 N, n\nst.f32 X, x")
    stored = np.zeros(1, np.int8), np.zeros(1, np.float32)
    for n, x in [(-128, 0.1), (np.int64(5), np.float16(2)), (True, 3), (np.array(7), float("inf"))]:
        kernel(n, x, *stored)
        assert (stored[0][0], stored[1][0]) == (n, np.float32(x))
    for n, message in [(128, "from -128 to 127"), (1.5, "must be an integer"), ("1", "not str"), (X, "not ndarray")]:
        with pytest.raises(ValueError, match=message):
            kernel(n, 0.0, *stored)


def test_outputs_come_in_the_order_asked_for_and_workspaces_never(tmp_path):
    header = ".tensor A output i8[1]\n.tensor W workspace i8[2]\n.tensor B output i8[3]\n.returns B, A"
    kernel = listing(tmp_path, header, checks="off")
    assert [len(output) for output in kernel()] == [3, 1]
    assert (kernel.out_idx, kernel.workspace_idx) == ([2, 0], [1])


def test_tensors_too_big_are_refused_beforehand(tmp_path, monkeypatch):
    kernel = listing(tmp_path, ".symbol n\n.tensor Y output f32[n]\n.returns Y")
    with pytest.raises(ValueError, match=r"4,398,046,511,104 bytes \(Y .*A3's global memory"):
        kernel(n=1 << 40)
    monkeypatch.setattr(limits, "host_memory_bytes", lambda: 1000)
    with pytest.raises(ValueError, match="this machine's memory holds 1,000"):
        kernel(n=251)
