"""Rotary position embedding, in place on the last channels of each head. A gather pairs the channels up."""

import pytest

import tilelang
import tilelang.language as T
from tests.programs.styles import AUTOMATIC, MANUAL, run_clean

torch = pytest.importorskip("torch")


@tilelang.jit(pass_configs=AUTOMATIC)
def automatic(tokens, heads, hidden, rope, dtype):
    """The offsets are computed on the vector unit, and read as uint32 through a view."""
    rows = heads // 2

    @T.prim_func
    def main(
        X: T.Tensor([tokens * heads, hidden], dtype),
        sin: T.Tensor([tokens, rope], "float32"),
        cos: T.Tensor([tokens, rope], "float32"),
    ):
        with T.Kernel(tokens, is_npu=True) as (cid, vid):
            narrow = T.alloc_shared([rows, rope], dtype)
            x, turned = T.alloc_shared([rows, rope], "float"), T.alloc_shared([rows, rope], "float")
            sin_row, cos_row = T.alloc_shared([1, rope], "float"), T.alloc_shared([1, rope], "float")
            sin_tile, cos_tile = T.alloc_shared([rows, rope], "float"), T.alloc_shared([rows, rope], "float")
            index = T.alloc_shared([rows, rope], "int32")
            index_16, ones = T.alloc_shared([rows, rope], "int16"), T.alloc_shared([rows, rope], "int16")
            partner = T.alloc_shared([rows, rope], "int16")
            partner_float = T.alloc_shared([rows, rope], "float")
            partner_32 = T.alloc_shared([rows, rope], "int32")
            offsets = T.alloc_shared([rows, rope], "uint32")
            sign = T.alloc_ub(rope, "float")
            row = cid * heads + vid * rows

            T.tile.createvecindex(index, 0)
            T.copy(index, index_16)
            T.tile.fill(ones, 1)
            T.tile.bitwise_xor(partner, index_16, ones)
            T.copy(partner, partner_float)
            T.copy(partner_float, partner_32)
            T.tile.mul(partner_32, partner_32, 4)
            T.reinterpretcast(offsets, partner_32, "uint32_t")
            T.tile.fill(sign, -1.0)
            for i in T.serial(0, rope // 2):
                sign[2 * i + 1] = 1.0

            for i in T.serial(rows):
                T.copy(X[row + i, hidden - rope :], narrow[i, :])
            T.copy(narrow, x)
            T.copy(sin[cid, :], sin_row[0, :])
            T.copy(cos[cid, :], cos_row[0, :])
            T.tile.mul(sin_row[0, :], sin_row[0, :], sign)
            T.tile.broadcast(sin_tile, sin_row)
            T.tile.broadcast(cos_tile, cos_row)
            T.tile.gather(turned, x, offsets, 0)
            T.tile.mul(x, x, cos_tile)
            T.tile.mul(turned, turned, sin_tile)
            T.tile.add(x, x, turned)
            T.copy(x, narrow)
            T.copy(narrow, X[row : row + rows, hidden - rope :])

    return main


@tilelang.jit(pass_configs=MANUAL)
def manual(tokens, heads, hidden, rope, dtype):
    """One row of offsets, stored element by element, serves every head through the gather's base address."""

    @T.prim_func
    def main(
        X: T.Tensor([tokens, heads, hidden], dtype),
        sin: T.Tensor([tokens, rope], "float32"),
        cos: T.Tensor([tokens, rope], "float32"),
    ):
        with T.Kernel(T.ceildiv(tokens, 2), is_npu=True) as (cid, vid):
            narrow = T.alloc_ub([heads, rope], dtype)
            x = T.alloc_ub([heads, rope], "float")
            turned, sign = T.alloc_ub([rope], "float"), T.alloc_ub([rope], "float")
            sin_row, cos_row = T.alloc_ub([rope], "float"), T.alloc_ub([rope], "float")
            offsets = T.alloc_ub([rope], "uint32")
            token = cid * 2 + vid
            with T.Scope("V"):
                T.copy(X[token, :, hidden - rope : hidden], narrow)
                T.copy(sin[token, 0], sin_row)
                T.copy(cos[token, 0], cos_row)
                T.set_flag("mte2", "v", 0)
                for i in range(rope):
                    offsets[i] = (i ^ 1) * 4
                    sign[i] = T.if_then_else(i % 2 == 0, -1.0, 1.0)
                T.wait_flag("mte2", "v", 0)
                T.tile.cast(x, narrow, "CAST_NONE", heads * rope)
                T.tile.mul(sin_row, sin_row, sign)
                T.pipe_barrier("v")
                for h in range(heads):
                    T.tile.gather(turned, x, offsets, h * rope * 4)
                    T.tile.mul(x[h, :], x[h, :], cos_row)
                    T.tile.mul_add_dst(x[h, :], turned, sin_row)
                T.tile.cast(narrow, x, "CAST_RINT", heads * rope)
                T.set_flag("v", "mte3", 0)
                T.wait_flag("v", "mte3", 0)
                T.copy(narrow, X[token, :, hidden - rope : hidden])

    return main


@tilelang.jit(pass_configs=AUTOMATIC)
def whole_tiles(tokens, heads, hidden, rope, dtype):
    """The offsets count from the start of the whole tile, not of either core's half."""

    @T.prim_func
    def main(
        X: T.Tensor([tokens, heads, hidden], dtype),
        sin: T.Tensor([tokens, rope], "float32"),
        cos: T.Tensor([tokens, rope], "float32"),
    ):
        with T.Kernel(tokens, threads=2, is_npu=True) as cid:
            narrow = T.alloc_shared([heads, rope], dtype)
            x, turned = T.alloc_shared([heads, rope], "float"), T.alloc_shared([heads, rope], "float")
            offsets = T.alloc_shared([heads, rope], "uint32")
            T.copy(X[cid, 0, hidden - rope], narrow)
            T.copy(narrow, x)
            for h, j in T.Parallel(heads, rope):
                offsets[h, j] = (h * rope + (j ^ 1)) * 4
            T.tile.gather(turned, x, offsets, 0)
            for h, j in T.Parallel(heads, rope):
                narrow[h, j] = x[h, j] * cos[cid, j] + turned[h, j] * sin[cid, j] * (j % 2 * 2 - 1)
            T.copy(narrow, X[cid, 0, hidden - rope])

    return main


@pytest.mark.parametrize(
    ("program", "tokens", "heads", "hidden", "rope", "dtype"),
    [
        (automatic, 3, 64, 512, 256, "float16"),
        (manual, 5, 7, 128, 64, "bfloat16"),
        (whole_tiles, 3, 8, 96, 32, "float16"),
    ],
)
def test_rope(program, tokens, heads, hidden, rope, dtype):
    x = torch.randn(tokens, heads, hidden).to(getattr(torch, dtype))
    angle = 6 * torch.rand(tokens, rope // 2)
    result = x.npu()
    tables = (table.repeat_interleave(2, dim=1).npu() for table in (angle.sin(), angle.cos()))
    run_clean(program(tokens, heads, hidden, rope, dtype), result, *tables)

    pairs = torch.view_as_complex(x[..., -rope:].double().reshape(tokens, heads, -1, 2))
    turned = torch.view_as_real(pairs * torch.exp(1j * angle.double())[:, None]).flatten(2)
    assert torch.equal(result.cpu()[..., :-rope], x[..., :-rope])
    torch.testing.assert_close(result.cpu()[..., -rope:].double(), turned, rtol=torch.finfo(x.dtype).eps, atol=1e-5)
