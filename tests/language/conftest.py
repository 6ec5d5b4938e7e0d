import linecache
import warnings
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from compiler.errors import CompileError
from compiler.interpreter import interpret
from compiler.ir.traverse import map_launches
from compiler.ir.verify import verify

AUTOMATIC = {
    "tl.ascend_auto_sync": True,
    "tl.ascend_auto_cv_combine": True,
    "tl.ascend_auto_cross_core_sync": True,
}


def _interpret(func, arguments, automatic):
    verify(func.kernel, "the front end")
    kernel = map_launches(func.kernel, lambda launch: replace(launch, combine=automatic or launch.combine))
    named = {param.name: value for param, value in zip(kernel.params, arguments, strict=True)}
    tensors = {name: value for name, value in named.items() if isinstance(value, np.ndarray)}
    interpret(kernel, tensors, {name: value for name, value in named.items() if name not in tensors})


def _simulate(func, arguments, automatic):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "portability", tilelang.KernelWarning)
        tilelang.compile(func, pass_configs=AUTOMATIC if automatic else None, checks="error")(*arguments)


_RUNNERS = {"interpreted": _interpret, "compiled": _simulate}


@pytest.fixture(params=_RUNNERS)
def run(request):
    """`run(func, *inputs)` gives zeros to the parameters after the inputs, and returns those."""

    def run(func, *inputs, automatic=True):
        outputs = [np.zeros(param.dims, param.dtype.numpy) for param in func.kernel.params[len(inputs) :]]
        _RUNNERS[request.param](func, [*inputs, *outputs], automatic)
        return outputs[0] if len(outputs) == 1 else outputs

    return run


@pytest.fixture
def on_tiles(run):
    """`on_tiles(operation, first, *others)` calls `operation` on the arrays in UB, and returns the first."""

    def on_tiles(operation, *arrays):
        a, b, c, d = (*arrays, *[np.zeros(8, np.float32)] * (4 - len(arrays)))

        @T.prim_func
        def main(
            A: T.Tensor(a.shape, a.dtype),
            B: T.Tensor(b.shape, b.dtype),
            C: T.Tensor(c.shape, c.dtype),
            D: T.Tensor(d.shape, d.dtype),
            Out: T.Tensor(a.shape, a.dtype),
        ):
            with T.Kernel(1, is_npu=True) as (cid, vid):
                tensors = (A, B, C, D)[: len(arrays)]
                tiles = [T.alloc_ub(tensor.shape, tensor.dtype) for tensor in tensors]
                [T.copy(tensor, tile) for tensor, tile in zip(tensors, tiles, strict=True)]
                operation(*tiles)
                T.copy(tiles[0], Out)

        return run(main, a, b, c, d)

    return on_tiles


@pytest.fixture(params=["interpreted", "automatic sync", "manual sync"])
def in_ub(request):
    """As `on_tiles` for up to five arrays, and also with nothing but the two flags that an author would write."""
    automatic = request.param != "manual sync"

    def in_ub(operation, *arrays):
        a, b, c, d, e = (*arrays, *[np.zeros(8, np.float32)] * (5 - len(arrays)))

        @T.prim_func
        def main(
            A: T.Tensor(a.shape, a.dtype),
            B: T.Tensor(b.shape, b.dtype),
            C: T.Tensor(c.shape, c.dtype),
            D: T.Tensor(d.shape, d.dtype),
            E: T.Tensor(e.shape, e.dtype),
            Out: T.Tensor(a.shape, a.dtype),
        ):
            with T.Kernel(1, is_npu=True) as (cid, vid), T.Scope("V"):
                tensors = (A, B, C, D, E)[: len(arrays)]
                tiles = [T.alloc_ub(tensor.shape, tensor.dtype) for tensor in tensors]
                [T.copy(tensor, tile) for tensor, tile in zip(tensors, tiles, strict=True)]
                [] if automatic else [T.set_flag("mte2", "v", 0), T.wait_flag("mte2", "v", 0)]
                operation(*tiles)
                [] if automatic else [T.set_flag("v", "mte3", 0), T.wait_flag("v", "mte3", 0)]
                T.copy(tiles[0], Out)

        out = np.zeros_like(a)
        _RUNNERS.get(request.param, _simulate)(main, [a, b, c, d, e, out], automatic)
        return out

    return in_ub


@pytest.fixture
def in_kernel():
    """`in_kernel(statement)` is the IR of an is_npu kernel that only calls `statement` on a (64, 64) tensor."""

    def in_kernel(statement):
        @T.prim_func
        def main(G: T.Tensor((64, 64))):
            with T.Kernel(1, is_npu=True) as (cid, vid):
                statement(G)  # here

        return main.kernel

    return in_kernel


@pytest.fixture
def refused():
    """`with refused(pattern, kind):` expects that error, at a line that ends with `# here`."""

    @contextmanager
    def refused(pattern, kind=CompileError):
        with pytest.raises(kind, match=pattern) as caught:
            yield
        assert isinstance(caught.value, CompileError)
        assert linecache.getline(caught.value.location.file, caught.value.location.line).endswith("# here\n")

    return refused


@pytest.fixture
def random():
    """`random(shape, dtype)` is seeded: floats in [-2, 2), or integers over [-100, 100) or [0, 100)."""
    generator = np.random.default_rng(7)

    def random(shape, dtype="float32"):
        kind = np.dtype(dtype).kind
        if kind in "iu":
            return generator.integers(-100 * (kind == "i"), 100, shape).astype(dtype)
        return generator.uniform(-2, 2, shape).astype(dtype)

    return random
