"""Sorting tokens by expert, and the weighted sum that brings them back."""

import pytest

import tilelang
import tilelang.language as T
from tests.programs.styles import AUTO_SYNC, AUTOMATIC, MANUAL, run_clean

torch = pytest.importorskip("torch")


@tilelang.jit(out_idx=[2, 3], workspace_idx=[4], pass_configs=MANUAL)
def permute_manual(tokens, topk, hidden, experts, dtype, cores=3):
    """A counting sort: each vector core counts its own tokens, all meet, and each then knows where its rows go."""
    workers = 2 * cores
    share = T.ceildiv(tokens, workers)

    @T.prim_func
    def main(
        X: T.Tensor((tokens, hidden), dtype),
        choices: T.Tensor((1, tokens * topk), "int32"),
        Y: T.Tensor((tokens * topk, hidden), dtype),
        places: T.Tensor((1, tokens * topk), "int32"),
        counts: T.Tensor((workers, experts), "int32"),
    ):
        with T.Kernel(cores, is_npu=True) as (cid, vid):
            chosen = T.alloc_ub((1, share * topk), "int32")
            place = T.alloc_ub((1, share * topk), "int32")
            own = T.alloc_ub((experts,), "int32")
            everyone = T.alloc_ub((workers, experts), "int32")
            rows = T.alloc_ub((2, hidden), dtype)
            running = T.alloc_var("int32", init=0)
            me = cid * 2 + vid
            with T.Scope("C"):
                T.sync_all()
            with T.Scope("V"):
                T.copy(choices[0, me * share * topk], chosen)
                T.tile.fill(own, 0)
                for i in T.serial(share * topk):
                    if me * share * topk + i < tokens * topk:
                        own[chosen[0, i]] += 1
                T.copy(own, counts[me, :])
                T.sync_all()
                T.copy(counts, everyone)
                for e in T.serial(experts):
                    for worker in T.serial(workers):
                        if worker == me:
                            own[e] = running
                        running += everyone[worker, e]
                T.set_flag("mte3", "mte2", 8)
                T.set_flag("mte3", "mte2", 9)
                for t in T.serial(share):
                    if me * share + t < tokens:
                        T.wait_flag("mte3", "mte2", 8 + t % 2)
                        T.copy(X[me * share + t, 0], rows[t % 2, :])
                        T.set_flag("mte2", "mte3", t % 2)
                        T.wait_flag("mte2", "mte3", t % 2)
                        for j in T.serial(topk):
                            expert = chosen[0, t * topk + j]
                            row = own[expert]
                            own[expert] = row + 1
                            place[0, t * topk + j] = row
                            T.copy(rows[t % 2, :], Y[row, 0])
                        T.set_flag("mte3", "mte2", 8 + t % 2)
                T.wait_flag("mte3", "mte2", 8)
                T.wait_flag("mte3", "mte2", 9)
                T.copy(place, places[0, me * share * topk])

    return main


@tilelang.jit(out_idx=[2, 3], pass_configs=AUTO_SYNC)
def permute_automatic(tokens, topk, hidden, experts, dtype):
    """A row's place is the number of smaller (expert, position) keys, counted by comparing vectors."""
    total = tokens * topk
    padded = tilelang.cdiv(total, 64) * 64

    @T.prim_func
    def main(
        X: T.Tensor((tokens, hidden), dtype),
        choices: T.Tensor((total,), "int32"),
        Y: T.Tensor((total, hidden), dtype),
        places: T.Tensor((total,), "int32"),
    ):
        with T.Kernel(T.ceildiv(tokens, 16), is_npu=True) as (cid, vid):
            chosen = T.alloc_ub((padded,), "int32")
            position = T.alloc_ub((padded,), "int32")
            key = T.alloc_ub((padded,), "float32")
            ones = T.alloc_ub((padded,), "float32")
            smaller = T.alloc_ub((padded,), "float32")
            mask = T.alloc_ub((padded,), "uint8")
            count = T.alloc_ub((1,), "float32")
            place = T.alloc_ub((8 * topk,), "int32")
            row = T.alloc_ub((hidden,), dtype)
            first = (cid * 2 + vid) * 8
            T.copy(choices[0:padded], chosen, pad_value=experts)
            T.tile.createvecindex(position, 0)
            T.tile.mul(chosen, chosen, padded)
            T.tile.add(chosen, chosen, position)
            T.tile.cast(key, chosen, "CAST_NONE", padded)
            T.tile.fill(ones, 1)
            for t in T.serial(first, T.min(first + 8, tokens)):
                T.copy(X[t, :], row)
                for j in range(topk):
                    T.tile.compare(mask, key, key[t * topk + j], "LT")
                    T.tile.select(smaller, mask, ones, 0.0, "VSEL_TENSOR_SCALAR_MODE")
                    T.reduce_sum(smaller, count, dim=0)
                    place[(t - first) * topk + j] = count[0]
                    T.copy(row, Y[T.cast(count[0], "int32"), :])
            T.copy(place, places[first * topk])

    return main


@tilelang.jit(out_idx=[3], pass_configs=AUTOMATIC)
def unpermute(tokens, topk, hidden, dtype, block=8):
    @T.prim_func
    def main(
        Y: T.Tensor((10**8, hidden), dtype),
        places: T.Tensor((tokens, topk), "int32"),
        probs: T.Tensor((tokens, topk), dtype),
        X: T.Tensor((tokens, hidden), dtype),
    ):
        with T.Kernel(T.ceildiv(tokens, block), threads=2, is_npu=True) as cid:
            place = T.alloc_shared((block, topk), "int32")
            weight = T.alloc_shared((block, topk), dtype)
            row = T.alloc_shared((hidden,), dtype)
            wide = T.alloc_shared((hidden,), "float32")
            total = T.alloc_shared((block, hidden), "float32")
            out = T.alloc_shared((block, hidden), dtype)
            T.copy(places[cid * block, 0], place)
            T.copy(probs[cid * block, 0], weight)
            T.tile.clear(total)
            for t in T.serial(block):
                for j in T.serial(topk):
                    T.copy(Y[place[t, j], :], row)
                    T.tile.cast(wide, row, "CAST_NONE", hidden)
                    T.tile.axpy(total[t, :], wide, T.cast(weight[t, j], "float32"))
            T.tile.cast(out, total, "CAST_RINT", block * hidden)
            T.copy(out, X[cid * block, 0])

    return main


@pytest.mark.parametrize(
    ("permute", "tokens", "topk", "hidden", "experts", "dtype"),
    [(permute_manual, 37, 3, 200, 7, "float16"), (permute_automatic, 21, 2, 7168, 16, "bfloat16")],
)
def test_permute_and_unpermute(permute, tokens, topk, hidden, experts, dtype):
    x, probs = (torch.randn(tokens, width).to(getattr(torch, dtype)) for width in (hidden, topk))
    choices = torch.randint(experts, (tokens, topk), dtype=torch.int32)
    y, places = run_clean(permute(tokens, topk, hidden, experts, dtype), x.npu(), choices.npu())
    order = choices.flatten().argsort(stable=True)
    assert torch.equal(y.cpu(), x[order // topk])
    assert torch.equal(places.cpu().flatten().long(), order.argsort())

    processed = torch.randn(y.shape).to(x.dtype)
    back = run_clean(unpermute(tokens, topk, hidden, dtype, block=4), processed.npu(), places, probs.npu())
    expected = (processed[order.argsort()].view(tokens, topk, hidden).double() * probs.double()[..., None]).sum(dim=1)
    torch.testing.assert_close(back.cpu().double(), expected, rtol=torch.finfo(x.dtype).eps, atol=1e-5)
