"""Where a kernel's source and free names come from."""

from __future__ import annotations

import linecache
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tilelang.language as T
from compiler.errors import CompileError
from compiler.ir.nodes import Launch
from compiler.ir.text import parse_kernel
from compiler.ir.traverse import buffers_in, find, statements
from isa_spec.dtypes import DType

CELL = """
import tilelang.language as T

@T.prim_func
def main(A: T.Tensor((8,), "int32")):
    with T.Kernel(3, is_npu=True) as (cid, vid):
        A[cid] = 1
"""


def sized(rows, dtype="float16", meet=lambda: None):
    @T.prim_func
    def main(A: T.Tensor((rows, 8), dtype), B: T.Tensor[[rows], dtype], C: T.Buffer(rows), scale: T.float32):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            meet()
            tile = T.alloc_ub(A.shape, A.dtype)
            for _ in range(2):
                T.copy(A, tile)

    return main


def test_a_name_may_appear_only_in_a_postponed_annotation():
    a, b, c, scale = sized(4).kernel.params
    assert [(p.dims, p.dtype) for p in (a, b, c)] == [((4, 8), DType.F16), ((4,), DType.F16), ((4,), DType.F32)]
    assert (scale.name, scale.dtype) == ("scale", DType.F32)


def test_annotations_see_the_enclosing_scope_and_not_the_parameters():
    K = 16

    @T.prim_func
    def main(K: T.Tensor((K,)), V: T.Tensor((K, 2))):
        pass

    assert main.kernel.params[1].dims == (K, 2)


def test_a_kernel_may_rebind_a_name_that_it_takes_from_outside():
    blocks = 8

    @T.prim_func
    def main():
        blocks = blocks // 2  # noqa: F823
        with T.Kernel(blocks, is_npu=True):
            pass

    assert find(main.kernel, Launch)[0].blocks.value == blocks // 2


def test_a_symbol_gives_way_to_a_parameter_of_its_name():
    size = T.symbolic("K")

    @T.prim_func
    def main(K: T.Tensor((size,)), V: T.Tensor((T.dyn["K"], T.dynamic("N")))):
        pass

    assert [symbol.name for symbol in main.kernel.symbols] == ["K_1", "N"]
    assert main.kernel.params[0].shape == main.kernel.symbols[:1]


def test_statements_and_buffers_carry_their_lines_and_names():
    kernel = sized(4).kernel
    lines = [linecache.getline(item.loc.file, item.loc.line).split()[0] for item in statements(kernel.body)]
    assert lines == ["with", "for", "T.copy(A,"]
    tile = buffers_in(kernel.body)[-1]
    assert tile.name == "tile"
    assert "T.alloc_ub" in linecache.getline(tile.loc.file, tile.loc.line)


def test_the_script_and_the_pickle_give_the_kernel_back():
    func = sized(4)
    assert func.name == "main"
    assert parse_kernel(func.script()) == func.kernel
    assert pickle.loads(pickle.dumps(func)) == func


def test_a_notebook_cell_is_read_from_linecache(monkeypatch):
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(CELL), None, CELL.splitlines(True), "<cell 1>"))
    namespace = {}
    exec(compile(CELL, "<cell 1>", "exec"), namespace)
    assert str(namespace["main"].kernel.body[0].loc) == "<cell 1>:6"


def test_source_that_cannot_be_read_is_an_error():
    with pytest.raises(CompileError, match="source of main cannot be read"):
        exec(CELL, {})
    with pytest.raises(CompileError, match="cannot be a lambda"):
        T.prim_func(lambda: None)


def test_two_threads_read_kernels_at_once():
    both_inside = threading.Barrier(2, timeout=30)
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(lambda rows: sized(rows, meet=both_inside.wait), (2, 4)))
    assert together == [sized(2), sized(4)]


def test_an_error_leaves_nothing_behind():
    with pytest.raises(CompileError, match="ZeroDivisionError"):
        sized(2, meet=lambda: 1 // 0)
    with pytest.raises(CompileError, match="only in the body of a T.prim_func"):
        T.alloc_ub(8, "float32")


def test_importing_the_language_loads_no_heavy_library():
    heavy = "{'networkx', 'lark', 'llvmlite', 'ml_dtypes', 'torch'}"
    program = f"import sys, tilelang.language.reduce_ascend; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_each_buffer_of_a_tuple_takes_its_own_name():
    @T.prim_func
    def main(X: T.Tensor((16,), "float32")):
        with T.Kernel(1, is_npu=True):
            start, tile = 0, T.alloc_ub((16,), "float32")
            T.copy(X[start], tile)

    assert "dst=tile" in main.script()
