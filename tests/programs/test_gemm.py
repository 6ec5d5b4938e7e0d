"""Matrix products: ragged, persistent with explicit L0 buffers, grouped, and split along K."""

import itertools

import pytest

import tilelang
import tilelang.language as T
from tests.programs.styles import AUTO_SYNC, AUTOMATIC, MANUAL, run_clean
from tilelang.intrinsics import make_nz_layout, make_zn_layout

torch = pytest.importorskip("torch")


def operand(dtype, *shape):
    if dtype == "int8":
        return torch.randint(-128, 128, shape, dtype=torch.int8)
    return torch.randn(shape).to(getattr(torch, dtype))


def assert_product(actual, exact):
    if not actual.is_floating_point():
        assert torch.equal(actual.cpu().double(), exact)
    else:
        torch.testing.assert_close(actual.cpu().double(), exact, rtol=torch.finfo(actual.dtype).eps, atol=2e-3)


@tilelang.jit(out_idx=[-1], pass_configs=MANUAL)
def ragged_manual(M, N, K, dtype, block_M=128, block_N=256, K_L1=64):
    n_num = T.ceildiv(N, block_N)
    accum, out = ("int32", "int32") if dtype == "int8" else ("float", dtype)

    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), out)):
        with T.Kernel(T.ceildiv(M, block_M) * n_num, is_npu=True) as (cid, _):
            bx, by = cid // n_num, cid % n_num
            A_L1 = T.alloc_L1((block_M, K_L1), dtype)
            B_L1 = T.alloc_L1((K_L1, block_N), dtype)
            C_L0 = T.alloc_L0C((block_M, block_N), accum)
            with T.Scope("C"):
                for k in T.serial(T.ceildiv(K, K_L1)):
                    T.copy(A[bx * block_M, k * K_L1], A_L1)
                    T.copy(B[k * K_L1, by * block_N], B_L1)
                    if k == 0:
                        T.gemm_v0(A_L1, B_L1, C_L0, init=True)
                    else:
                        T.gemm_v0(A_L1, B_L1, C_L0)
                T.copy(C_L0, C[bx * block_M, by * block_N])

    return main


@pytest.mark.parametrize(
    ("M", "N", "K", "dtype", "K_L1"),
    [
        (131, 300, 77, "float16", 64),
        (33, 270, 700, "bfloat16", 672),
        (140, 37, 333, "int8", 256),
        (1, 17, 9, "float32", 64),
    ],
)
def test_ragged_gemm_with_no_flags(M, N, K, dtype, K_L1):
    a, b = operand(dtype, M, K), operand(dtype, K, N)
    assert_product(run_clean(ragged_manual(M, N, K, dtype, K_L1=K_L1), a.npu(), b.npu()), a.double() @ b.double())


@tilelang.jit(out_idx=[-1], pass_configs=AUTOMATIC)
def ragged_symbolic(dtype, transpose_A, transpose_B, block_M=128, block_N=128, block_K=128):
    M, N, K = T.symbolic("M"), T.symbolic("N"), T.symbolic("K")
    n_num = T.ceildiv(N, block_N)
    accum = "int32" if dtype == "int8" else "float32"

    @T.prim_func
    def main(
        A: T.Tensor((K, M) if transpose_A else (M, K), dtype),
        B: T.Tensor((N, K) if transpose_B else (K, N), dtype),
        C: T.Tensor((M, N), accum),
    ):
        with T.Kernel(T.ceildiv(M, block_M) * n_num, is_npu=True) as (cid, _):
            m, n = cid // n_num * block_M, cid % n_num * block_N
            a = T.alloc_shared((block_K, block_M) if transpose_A else (block_M, block_K), dtype)
            b = T.alloc_shared((block_N, block_K) if transpose_B else (block_K, block_N), dtype)
            c = T.alloc_fragment((block_M, block_N), accum)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=3):
                T.copy(A[k * block_K, m] if transpose_A else A[m, k * block_K], a)
                T.copy(B[n, k * block_K] if transpose_B else B[k * block_K, n], b)
                T.gemm_v0(a, b, c, transpose_A=transpose_A, transpose_B=transpose_B, init=(k == 0))
            T.copy(c, C[m, n], enable_relu=True)

    return main


@pytest.mark.parametrize(
    ("dtype", "transpose_A", "transpose_B"), [("float16", False, True), ("float32", True, False), ("int8", True, True)]
)
def test_one_kernel_serves_every_ragged_size(dtype, transpose_A, transpose_B):
    kernel = ragged_symbolic(dtype, transpose_A, transpose_B)
    for M, N, K in [(130, 7, 515), (3, 129, 1)]:
        a, b = operand(dtype, M, K), operand(dtype, K, N)
        stored = [(x.T if flip else x).contiguous().npu() for x, flip in ((a, transpose_A), (b, transpose_B))]
        assert_product(run_clean(kernel, *stored), (a.double() @ b.double()).relu())


@tilelang.jit(out_idx=[-1], pass_configs=AUTOMATIC)
def ragged_whole_tiles(M, N, K, block_M=128, block_N=256, block_K=64):
    n_num = T.ceildiv(N, block_N)

    @T.prim_func
    def main(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((K, N), "float16"),
        D: T.Tensor((M, N), "float16"),
        C: T.Tensor((M, N), "float16"),
    ):
        with T.Kernel(T.ceildiv(M, block_M) * n_num, threads=2, is_npu=True) as cid:
            bx, by = cid // n_num, cid % n_num
            a = T.alloc_shared((block_M, block_K), "float16")
            b = T.alloc_shared((block_K, block_N), "float16")
            acc = T.alloc_fragment((block_M, block_N), "float")
            c = T.alloc_shared((block_M, block_N), "float16")
            d = T.alloc_shared((block_M, block_N), "float16")
            out = T.alloc_shared((block_M, block_N), "float16")
            for k in T.serial(T.ceildiv(K, block_K)):
                T.copy(A[bx * block_M, k * block_K], a)
                T.copy(B[k * block_K, by * block_N], b)
                T.gemm_v0(a, b, acc, init=(k == 0))
            T.copy(acc, c)
            T.copy(D[bx * block_M, by * block_N], d)
            for i, j in T.Parallel(block_M, block_N):
                out[i, j] = c[i, j] + d[i, j]
            T.copy(out, C[bx * block_M, by * block_N])

    return main


@pytest.mark.parametrize(("M", "N", "K"), [(200, 300, 150)])
def test_ragged_gemm_and_add_round_as_torch_does_on_the_device(M, N, K):
    a, b, d = (operand("float16", *shape).npu() for shape in ((M, K), (K, N), (M, N)))
    torch.testing.assert_close(run_clean(ragged_whole_tiles(M, N, K), a, b, d), a @ b + d, rtol=1e-5, atol=1e-5)


@tilelang.jit(out_idx=[-1], pass_configs=MANUAL)
def persistent_manual(M, N, K, cores, block_M=128, block_N=256, block_K=64, K_L1=256, S1=2, S2=2):
    m_num, n_num = M // block_M, N // block_N

    @T.macro
    def each_slot_flag(action):
        for slot in range(2):
            action("mte1", "mte2", slot)
            action("m", "mte1", slot)
        action("fix", "m", 0)

    @T.prim_func
    def main(A: T.Tensor((M, K), "float16"), B: T.Tensor((K, N), "float16"), C: T.Tensor((M, N), "float16")):
        with T.Kernel(cores, is_npu=True) as (cid, _):
            A_L1 = T.alloc_L1((S1, block_M, K_L1), "float16")
            B_L1 = T.alloc_L1((S1, K_L1, block_N), "float16")
            T.annotate_layout({A_L1: make_zn_layout(A_L1), B_L1: make_zn_layout(B_L1)})
            A_L0 = T.alloc_L0A((S2, block_M, block_K), "float16")
            B_L0 = T.alloc_L0B((S2, block_K, block_N), "float16")
            C_L0 = T.alloc_L0C((block_M, block_N), "float")
            with T.Scope("C"):
                each_slot_flag(T.set_flag)
                for i in T.serial(T.ceildiv(m_num * n_num, cores)):
                    cid = T.use_swizzle(i * cores + cid, M, N, K, block_M, block_N, off=3)
                    bx, by = cid // n_num, cid % n_num
                    loop_k = T.ceildiv(K, K_L1)
                    T.wait_flag("mte1", "mte2", 0)
                    T.copy(A[bx * block_M, 0], A_L1[0, :, :])
                    T.copy(B[0, by * block_N], B_L1[0, :, :])
                    T.set_flag("mte2", "mte1", 0)
                    T.wait_flag("fix", "m", 0)
                    for k in T.serial(loop_k):
                        if k < loop_k - 1:
                            T.wait_flag("mte1", "mte2", (k + 1) % S1)
                            T.copy(A[bx * block_M, (k + 1) * K_L1], A_L1[(k + 1) % S1, :, :])
                            T.copy(B[(k + 1) * K_L1, by * block_N], B_L1[(k + 1) % S1, :, :])
                            T.set_flag("mte2", "mte1", (k + 1) % S1)
                        loop_kk = T.ceildiv(K_L1, block_K)
                        for kk in T.serial(loop_kk):
                            if kk == 0:
                                T.wait_flag("mte2", "mte1", k % S1)
                            T.wait_flag("m", "mte1", kk % S2)
                            T.copy(A_L1[k % S1, 0, kk * block_K], A_L0[kk % S2, :, :])
                            T.copy(B_L1[k % S1, kk * block_K, 0], B_L0[kk % S2, :, :])
                            if kk == loop_kk - 1:
                                T.set_flag("mte1", "mte2", k % S1)
                            T.set_flag("mte1", "m", kk % S2)
                            T.wait_flag("mte1", "m", kk % S2)
                            T.mma(A_L0[kk % S2, :, :], B_L0[kk % S2, :, :], C_L0, init=T.And(k == 0, kk == 0))
                            T.set_flag("m", "mte1", kk % S2)
                    T.set_flag("m", "fix", 0)
                    T.wait_flag("m", "fix", 0)
                    T.copy(C_L0, C[bx * block_M, by * block_N])
                    T.set_flag("fix", "m", 0)
                each_slot_flag(T.wait_flag)
                T.barrier_all()

    return main


@pytest.mark.parametrize(("M", "N", "K", "cores"), [(512, 512, 800, 3)])
def test_persistent_swizzled_gemm_with_hand_placed_flags(M, N, K, cores):
    a, b = operand("float16", M, K), operand("float16", K, N)
    assert_product(run_clean(persistent_manual(M, N, K, cores), a.npu(), b.npu()), a.double() @ b.double())


@tilelang.jit(out_idx=[-1], pass_configs=AUTOMATIC)
def persistent_automatic(M, N, K, cores, layout, block_M=128, block_N=128, block_K=64, K_L1=256):
    @T.prim_func
    def main(A: T.Tensor((M, K), "bfloat16"), B: T.Tensor((N, K), "bfloat16"), C: T.Tensor((M, N), "bfloat16")):
        with T.Kernel(cores, is_npu=True) as (cid, _):
            a = T.alloc_shared((block_M, K_L1), "bfloat16")
            b = T.alloc_shared((block_N, K_L1), "bfloat16")
            T.annotate_layout({b: layout(b)})
            a0 = T.alloc_fragment((block_M, block_K), "bfloat16")
            b0 = T.alloc_fragment((block_K, block_N), "bfloat16")
            c = T.alloc_fragment((block_M, block_N), "float32")
            for bx, by in T.Persistent([T.ceildiv(M, block_M), T.ceildiv(N, block_N)], cores, cid, group_size=2):
                for k in T.Pipelined(T.ceildiv(K, K_L1), num_stages=2):
                    T.copy(A[bx * block_M, k * K_L1], a)
                    T.copy(B[by * block_N, k * K_L1], b)
                    for kk in T.Pipelined(K_L1 // block_K, num_stages=2):
                        T.copy(a[:, kk * block_K : (kk + 1) * block_K], a0)
                        T.copy(b[0, kk * block_K], b0, transpose=True)
                        T.mma(a0, b0, c, init=(k == 0 and kk == 0))
                T.copy(c, C[bx * block_M, by * block_N])

    return main


@pytest.mark.parametrize(
    ("M", "N", "K", "cores", "layout"), [(200, 300, 600, 4, make_zn_layout), (100, 130, 300, 20, make_nz_layout)]
)
def test_persistent_gemm_with_automatic_flags(M, N, K, cores, layout):
    a, b = operand("bfloat16", M, K), operand("bfloat16", N, K)
    c = run_clean(persistent_automatic(M, N, K, cores, layout), a.npu(), b.npu())
    assert_product(c, a.double() @ b.double().T)


@tilelang.jit(out_idx=[-1], pass_configs=MANUAL)
def grouped_by_table(sizes, N, K, block_M=64, block_N=128, block_K=64):
    """The host lists each block's group, first row and number of rows."""
    blocks = sum(tilelang.cdiv(size, block_M) for size in sizes)
    n_num = T.ceildiv(N, block_N)

    @T.prim_func
    def main(
        A: T.Tensor((sum(sizes), K), "float16"),
        B: T.Tensor((len(sizes), K, N), "float16"),
        table: T.Tensor((blocks, 3), "int32"),
        C: T.Tensor((sum(sizes), N), "float16"),
    ):
        with T.Kernel(blocks * n_num, is_npu=True) as (cid, _):
            bx, by = cid // n_num, cid % n_num
            group, start, rows = table[bx, 0], table[bx, 1], table[bx, 2]
            a = T.alloc_L1((block_M, block_K), "float16")
            b = T.alloc_L1((block_K, block_N), "float16")
            c = T.alloc_L0C((block_M, block_N), "float32")
            with T.Scope("C"):
                for k in T.serial(T.ceildiv(K, block_K)):
                    T.copy(A[start : start + rows, k * block_K : (k + 1) * block_K], a)
                    T.copy(B[group, k * block_K : (k + 1) * block_K, by * block_N : (by + 1) * block_N], b)
                    T.barrier_all()
                    T.gemm_v0(a, b, c, init=(k == 0))
                    T.barrier_all()
                T.copy(c, C[start : start + rows, by * block_N : (by + 1) * block_N])

    return main


@tilelang.jit(out_idx=[-1], pass_configs=AUTOMATIC)
def grouped_by_search(groups, N, K, cores=4, block_M=64, block_N=128, block_K=64):
    """Each core walks the groups, and takes every `cores`-th tile."""
    M = T.symbolic("M")
    n_num = T.ceildiv(N, block_N)

    @T.prim_func
    def main(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((groups, K, N), "float16"),
        offsets: T.Tensor((groups + 1,), "int64"),
        C: T.Tensor((M, N), "float16"),
    ):
        with T.Kernel(cores, is_npu=True) as (cid, _):
            a = T.alloc_L1((block_M, block_K), "float16")
            b = T.alloc_L1((block_K, block_N), "float16")
            c = T.alloc_L0C((block_M, block_N), "float32")
            tile = T.alloc_var("int32", init=cid)
            for g in T.serial(groups):
                tiles = T.ceildiv(offsets[g + 1] - offsets[g], block_M) * n_num
                while tile < tiles:
                    start = offsets[g] + tile // n_num * block_M
                    stop = T.min(start + block_M, offsets[g + 1])
                    col = tile % n_num * block_N
                    for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=2):
                        T.copy(A[start, k * block_K], a)
                        T.copy(B[g, k * block_K, col], b)
                        T.gemm_v0(a, b, c, init=k == 0)
                    T.copy(c[0 : stop - start, :], C[start:stop, col : col + block_N])
                    tile += cores
                tile -= tiles

    return main


@pytest.mark.parametrize("by_table", [True, False])
@pytest.mark.parametrize(("sizes", "N", "K"), [((70, 0, 1, 128, 33), 200, 150)])
def test_grouped_gemm(by_table, sizes, N, K):
    a, b = operand("float16", sum(sizes), K), operand("float16", len(sizes), K, N)
    offsets = [0, *itertools.accumulate(sizes)]
    if by_table:
        spans = enumerate(itertools.pairwise(offsets))
        table = [(g, row, min(64, stop - row)) for g, (start, stop) in spans for row in range(start, stop, 64)]
        kernel, index = grouped_by_table(sizes, N, K), torch.tensor(table, dtype=torch.int32)
    else:
        kernel, index = grouped_by_search(len(sizes), N, K), torch.tensor(offsets)
    expected = torch.cat([rows.double() @ weights.double() for rows, weights in zip(a.split(sizes), b, strict=True)])
    assert_product(run_clean(kernel, a.npu(), b.npu(), index.npu()), expected)


@tilelang.jit(pass_configs=AUTO_SYNC)
def split_k_from_l0c(M, N, K, splits, block_M=128, block_N=128, block_K=64):
    m_num, n_num = T.ceildiv(M, block_M), T.ceildiv(N, block_N)
    steps = T.ceildiv(K, block_K * splits)

    @T.prim_func
    def main(A: T.Tensor((M, K), "float16"), B: T.Tensor((K, N), "float16"), C: T.Tensor((M, N), "float32")):
        with T.Kernel(m_num * n_num * splits, is_npu=True) as (cid, _):
            bz, bx, by = cid // (m_num * n_num), cid // n_num % m_num, cid % n_num
            a = T.alloc_L1((block_M, block_K), "float16")
            b = T.alloc_L1((block_K, block_N), "float16")
            c = T.alloc_L0C((block_M, block_N), "float32")
            for k in T.serial(steps):  # the last split may lie wholly beyond K
                T.copy(A[bx * block_M, (bz * steps + k) * block_K], a)
                T.copy(B[(bz * steps + k) * block_K, by * block_N], b)
                T.gemm_v0(a, b, c, init=(k == 0))
            T.tile.atomic_add(C[bx * block_M, by * block_N], c)

    return main


@tilelang.jit(pass_configs=AUTOMATIC)
def split_k_from_ub(M, N, K, splits, block_M=128, block_N=128, block_K=64):
    m_num, n_num = T.ceildiv(M, block_M), T.ceildiv(N, block_N)
    steps = T.ceildiv(K, block_K * splits)

    @T.prim_func
    def main(A: T.Tensor((M, K), "float16"), B: T.Tensor((K, N), "float16"), C: T.Tensor((M, N), "float32")):
        with T.Kernel(m_num * n_num * splits, threads=2, is_npu=True) as cid:
            bz, bx, by = cid // (m_num * n_num), cid // n_num % m_num, cid % n_num
            a = T.alloc_shared((block_M, block_K), "float16")
            b = T.alloc_shared((block_K, block_N), "float16")
            c = T.alloc_fragment((block_M, block_N), "float32")
            part = T.alloc_shared((block_M, block_N), "float32")
            for k in T.Pipelined(bz * steps, (bz + 1) * steps, num_stages=2):
                T.copy(A[bx * block_M, k * block_K], a)
                T.copy(B[k * block_K, by * block_N], b)
                T.gemm_v0(a, b, c, init=(k == bz * steps))
            T.copy(c, part)
            T.tile.atomic_add(C[bx * block_M, by * block_N], part)

    return main


@pytest.mark.parametrize("program", [split_k_from_l0c, split_k_from_ub])
@pytest.mark.parametrize(("M", "N", "K", "splits"), [(150, 133, 330, 4)])
def test_split_k_gemm(program, M, N, K, splits):
    a, b, start = operand("float16", M, K), operand("float16", K, N), operand("float32", M, N)
    c = start.npu()
    run_clean(program(M, N, K, splits), a.npu(), b.npu(), c)
    assert_product(c, start.double() + a.double() @ b.double())
