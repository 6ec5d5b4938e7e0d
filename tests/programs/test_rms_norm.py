"""RMS normalisation and its gradients, joined by a `torch.autograd.Function`."""

import pytest

import tilelang
import tilelang.language as T
from tests.programs.styles import AUTOMATIC, MANUAL, run_clean

torch = pytest.importorskip("torch")

EPS = 1e-5


@tilelang.jit(out_idx=[-2, -1], pass_configs=AUTOMATIC)
def forward_automatic(M, N, dtype, block_M=64, block_N=256):
    """Two passes over each row. The buffers add up to more than the UB."""
    rows = block_M // 2
    n_num = T.ceildiv(N, block_N)
    need_cast = dtype != "float32"

    def load(dst, src):
        if need_cast:
            return T.tile.cast(dst, src, "CAST_NONE", rows * block_N)
        return T.copy(src, dst)

    @T.prim_func
    def main(X: T.Tensor((M, N), dtype), W: T.Tensor((N,), dtype), Y: T.Tensor((M, N), dtype), R: T.Tensor(M, "float")):
        with T.Kernel(T.ceildiv(M, block_M), is_npu=True) as (cid, vid):
            x_in = T.alloc_ub([rows, block_N], dtype)
            x = T.alloc_ub([rows, block_N], "float")
            squares = T.alloc_ub([rows, block_N], "float")
            rstd = T.alloc_ub([rows, 1], "float")
            rstd_tile = T.alloc_ub([rows, block_N], "float")
            w_in = T.alloc_ub([block_N], dtype)
            w = T.alloc_ub([1, block_N], "float")
            w_tile = T.alloc_ub([rows, block_N], "float")
            y = T.alloc_ub([rows, block_N], "float")
            y_out = T.alloc_ub([rows, block_N], dtype)
            lo = cid * block_M + vid * block_M // 2

            T.tile.fill(squares, 0.0)
            for by in T.serial(n_num):
                T.copy(X[lo : lo + rows, by * block_N : (by + 1) * block_N], x_in)
                load(x, x_in)
                T.tile.mul_add_dst(squares, x, x)
            T.reduce_sum(squares, rstd, dim=-1)
            T.tile.div(rstd, rstd, float(N))
            T.tile.add(rstd, rstd, EPS)
            T.tile.rsqrt(rstd, rstd)
            T.copy(rstd, R[lo : lo + rows])
            T.tile.broadcast(rstd_tile, rstd)
            for by in T.serial(n_num):
                T.copy(X[lo, by * block_N], x_in)
                T.copy(W[by * block_N], w_in)
                load(x, x_in)
                T.copy(w_in, w[0, :])
                T.tile.broadcast(w_tile, w)
                T.tile.mul(y, x, rstd_tile)
                T.tile.mul(y, y, w_tile)
                if need_cast:
                    T.tile.cast(y_out, y, "CAST_RINT", rows * block_N)
                    T.copy(y_out, Y[lo, by * block_N])
                else:
                    T.copy(y, Y[lo, by * block_N])

    return main


@tilelang.jit(out_idx=[-2, -1], pass_configs=MANUAL)
def forward_manual(M, N, dtype, cores=3):
    """A row at a time, through two slots."""
    per_core = T.ceildiv(M, 2 * cores)

    @T.prim_func
    def main(X: T.Tensor((M, N), dtype), W: T.Tensor((N,), dtype), Y: T.Tensor((M, N), dtype), R: T.Tensor(M, "float")):
        with T.Kernel(cores, is_npu=True) as (cid, vid):
            x_in = T.alloc_ub((2, N), dtype)
            y_out = T.alloc_ub((2, N), dtype)
            x = T.alloc_ub((N,), "float")
            w = T.alloc_ub((N,), "float")
            squares = T.alloc_ub((N,), "float")
            total = T.alloc_ub((1,), "float")
            rstd = T.alloc_ub((per_core,), "float")
            first = (cid * 2 + vid) * per_core
            count = T.max(T.min(per_core, M - first), 0)
            with T.Scope("V"):
                T.copy(W, x_in[0, :])
                T.barrier_all()
                T.copy(x_in[0, :], w)
                for slot in range(2):
                    T.set_flag("v", "mte2", slot)
                    T.set_flag("mte3", "v", slot)
                for i in T.serial(count):
                    slot = i % 2
                    T.wait_flag("v", "mte2", slot)
                    T.copy(X[first + i, :], x_in[slot, :])
                    T.set_flag("mte2", "v", slot)
                    T.wait_flag("mte2", "v", slot)
                    T.copy(x_in[slot, :], x)
                    T.set_flag("v", "mte2", slot)
                    T.tile.mul(squares, x, x)
                    T.reduce_sum(squares, total, dim=-1)
                    rstd[i] = 1.0 / T.sqrt(total[0] / N + EPS)
                    T.tile.mul(x, x, rstd[i])
                    T.tile.mul(x, x, w)
                    T.wait_flag("mte3", "v", slot)
                    T.copy(x, y_out[slot, :])
                    T.set_flag("v", "mte3", slot)
                    T.wait_flag("v", "mte3", slot)
                    T.copy(y_out[slot, :], Y[first + i, :])
                    T.set_flag("mte3", "v", slot)
                for slot in range(2):
                    T.wait_flag("v", "mte2", slot)
                    T.wait_flag("mte3", "v", slot)
                T.copy(rstd[0:count], R[first : first + count])

    return main


@tilelang.jit(out_idx=[-2, -1], pass_configs=AUTOMATIC)
def forward_whole_tiles(M, N, dtype, block_M=16):
    @T.prim_func
    def main(X: T.Tensor((M, N), dtype), W: T.Tensor((N,), dtype), Y: T.Tensor((M, N), dtype), R: T.Tensor(M, "float")):
        with T.Kernel(T.ceildiv(M, block_M), threads=2, is_npu=True) as cid:
            x_io = T.alloc_shared((block_M, N), dtype)
            w_in = T.alloc_shared((1, N), dtype)
            w = T.alloc_shared((1, N), "float32")
            x = T.alloc_shared((block_M, N), "float32")
            squares = T.alloc_shared((block_M, N), "float32")
            rstd = T.alloc_shared((block_M,), "float32")
            T.copy(X[cid * block_M, 0], x_io)
            T.copy(W[0], w_in)
            T.copy(x_io, x)
            T.copy(w_in, w)
            for i, j in T.Parallel(block_M, N):
                squares[i, j] = x[i, j] * x[i, j]
            T.reduce_sum(squares, rstd, dim=-1)
            for i in T.Parallel(block_M):
                rstd[i] = T.rsqrt(rstd[i] / N + EPS)
            for i, j in T.Parallel(block_M, N):
                x[i, j] = x[i, j] * rstd[i] * w[0, j]
            T.copy(x, x_io)
            T.copy(x_io, Y[cid * block_M, 0])
            T.copy(rstd, R[cid * block_M])

    return main


@tilelang.jit(out_idx=[4], pass_configs=AUTOMATIC)
def backward(N, dtype, rows=4):
    M = T.symbolic("M")

    @T.macro
    def load(source, row, narrow, wide):
        T.copy(source[row, 0], narrow)
        T.copy(narrow, wide)

    @T.prim_func
    def main(
        dY: T.Tensor((M, N), dtype),
        X: T.Tensor((M, N), dtype),
        W: T.Tensor((N,), dtype),
        R: T.Tensor((M,), "float32"),
        dX: T.Tensor((M, N), dtype),
        dW: T.Tensor((N,), "float32"),
    ):
        with T.Kernel(T.ceildiv(M, 2 * rows), is_npu=True) as (cid, vid):
            narrow = T.alloc_ub((rows, N), dtype)
            dy = T.alloc_ub((rows, N), "float32")
            x = T.alloc_ub((rows, N), "float32")
            product = T.alloc_ub((rows, N), "float32")
            w_in = T.alloc_ub((N,), dtype)
            w = T.alloc_ub((N,), "float32")
            dw = T.alloc_ub((N,), "float32")
            rstd = T.alloc_ub((rows,), "float32")
            dot = T.alloc_ub((rows,), "float32")
            row = (cid * 2 + vid) * rows

            load(dY, row, narrow, dy)
            load(X, row, narrow=narrow, wide=x)
            T.copy(W, w_in)
            T.copy(w_in, w)
            T.copy(R[row], rstd)
            for r in range(rows):
                T.tile.mul(x[r, :], x[r, :], rstd[r])
            T.tile.mul(product, dy, x)
            T.reduce_sum(product, dw, dim=0)
            T.tile.atomic_add(dW, dw)
            for r in range(rows):
                T.tile.mul(dy[r, :], dy[r, :], w)
            T.tile.mul(product, dy, x)
            T.reduce_sum(product, dot, dim=1)
            for r in range(rows):
                T.tile.axpy(dy[r, :], x[r, :], -dot[r] / N)
                T.tile.mul(dy[r, :], dy[r, :], rstd[r])
            T.copy(dy, narrow)
            T.copy(narrow, dX[row : row + rows, :])

    return main


@pytest.mark.parametrize(
    ("forward", "M", "N", "dtype"),
    [
        (forward_automatic, 70, 600, "float32"),
        (forward_automatic, 70, 300, "bfloat16"),
        (forward_manual, 21, 500, "float16"),
        (forward_whole_tiles, 37, 2048, "float16"),
    ],
)
def test_rms_norm_and_its_gradients(forward, M, N, dtype):
    class RmsNorm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            y, rstd = run_clean(forward(M, N, dtype), x, w)
            ctx.save_for_backward(x, w, rstd)
            return y

        @staticmethod
        def backward(ctx, dy):
            dw = torch.zeros(N, device="npu")
            dx = run_clean(backward(N, dtype, 4 if N <= 2048 else 1), dy.contiguous(), *ctx.saved_tensors, dw)
            return dx, dw.to(dy.dtype)

    x, w, dy = (torch.randn(shape).to(getattr(torch, dtype)) for shape in ((M, N), (N,), (M, N)))
    inputs = [tensor.npu().requires_grad_() for tensor in (x, w)]
    y = RmsNorm.apply(*inputs)
    found = (y, *torch.autograd.grad(y, inputs, dy.npu()))

    exact = [tensor.double().requires_grad_() for tensor in (x, w)]
    reference = torch.nn.functional.rms_norm(exact[0], (N,), exact[1], EPS)
    wanted = (reference, *torch.autograd.grad(reference, exact, dy.double()))
    for actual, expected in zip(found, wanted, strict=True):
        torch.testing.assert_close(actual.cpu().double(), expected, rtol=torch.finfo(x.dtype).eps * 2, atol=1e-4)
