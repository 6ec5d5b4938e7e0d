"""The vendor's operators, against float64 references and cases worked by hand."""

import importlib

import pytest

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.fixture
def torch_npu():
    return importlib.import_module("torch_npu")


def halves(*shapes):
    return [torch.randn(shape).half() for shape in shapes]


def assert_close(result, expected):
    assert result.is_npu and result.dtype == torch.float16
    torch.testing.assert_close(result.double(), expected, rtol=2**-11, atol=1e-5)


@pytest.mark.parametrize("kept, rows", [(None, [20, 30, 10, 30, 10, 20]), (4, [20, 30, 10, 30])])
def test_permute_by_hand(torch_npu, kept, rows):
    tokens, experts = torch.tensor([[10.0], [20], [30]]).npu(), torch.tensor([[2, 1], [0, 2], [1, 0]]).npu()
    permuted, places = torch_npu.npu_moe_token_permute(tokens, experts, num_out_tokens=kept)
    assert permuted.flatten().tolist() == rows
    assert (places.tolist(), places.dtype) == ([4, 2, 0, 5, 3, 1], torch.int32)


def test_permute_sums_gradients_in_float32(torch_npu, assert_rounded_once):
    experts = torch.randint(0, 16, (12, 8))
    sources = [slot // 8 for slot in sorted(range(96), key=lambda slot: experts.flatten()[slot].item())]
    assert_rounded_once(
        lambda x: torch_npu.npu_moe_token_permute(x, experts.npu())[0], lambda x: x[sources], halves((12, 32))
    )


def test_unpermute(torch_npu, assert_rounded_once):
    places = torch.randperm(24)

    def unpermute(rows, probs=None):
        return torch_npu.npu_moe_token_unpermute(rows, places.int().npu(), probs)

    def weighted(rows, probs):
        return torch.stack([probs[token] @ rows[places[4 * token : 4 * token + 4]] for token in range(6)])

    assert_rounded_once(unpermute, lambda rows: rows[places], halves((24, 16)))
    assert_rounded_once(unpermute, weighted, halves((24, 16), (6, 4)))


@pytest.mark.parametrize(
    "mode, partner, sign", [("half", [2, 3, 0, 1], [-1, -1, 1, 1]), ("interleave", [1, 0, 3, 2], [-1, 1, -1, 1])]
)
def test_rotary_mul(torch_npu, assert_rounded_once, mode, partner, sign):
    assert_rounded_once(
        lambda *operands: torch_npu.npu_rotary_mul(*operands, rotary_mode=mode),
        lambda x, cos, sin: x * cos + x[..., partner] * torch.tensor(sign) * sin,
        halves((2, 5, 3, 4), (1, 5, 1, 4), (1, 5, 1, 4)),
    )


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_backward(torch_npu, approximate):
    dy, x = halves(200, 200)
    step = 1e-6
    above, below = (F.gelu(x.double() + shift, approximate=approximate) for shift in (step, -step))
    result = torch_npu.npu_gelu_backward(dy.npu(), x.npu(), approximate=approximate)
    assert_close(result, dy.double() * (above - below) / (2 * step))


@pytest.mark.parametrize("reduction, reduce", [("none", torch.clone), ("mean", torch.mean), ("sum", torch.sum)])
def test_cross_entropy_loss(torch_npu, reduction, reduce):
    (x,), target = halves((6, 9)), torch.randint(0, 9, (6,))
    expected = x.double() - x.double().exp().sum(1, keepdim=True).log()
    loss, log_probabilities, _, _ = torch_npu.npu_cross_entropy_loss(x.npu(), target.int().npu(), reduction=reduction)
    assert_close(log_probabilities, expected)
    assert_close(loss, reduce(-expected[range(6), target]))


@pytest.mark.parametrize("dim", [0, -1])
def test_swiglu_and_its_gradient_from_an_oversized_dy(dim):
    x, dy = halves((6, 8), (6, 8))
    wide = x.double().requires_grad_()
    gate, linear = wide.chunk(2, dim)
    expected = gate / (1 + (-gate).exp()) * linear
    leading = dy.flatten()[:24].view(expected.shape)
    expected.backward(leading.double())
    assert_close(torch.ops.npu.npu_swiglu(x.npu(), dim=dim), expected)
    assert_close(torch.ops.npu.npu_swiglu_backward(leading.npu(), x.npu(), dim=dim), wide.grad)
    assert_close(torch.ops.npu.npu_swiglu_backward(dy.npu(), x.npu(), dim=dim), wide.grad)


LAYOUTS = {
    "BNSD": lambda x: x,
    "BSND": lambda x: x.transpose(1, 2),
    "BSH": lambda x: x.transpose(1, 2).flatten(2),
    "SBH": lambda x: x.permute(2, 0, 1, 3).flatten(2),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_fusion_attention_with_shared_key_heads(torch_npu, assert_rounded_once, layout):
    arrange = LAYOUTS[layout]
    assert_rounded_once(
        lambda *qkv: torch_npu.npu_fusion_attention(*map(arrange, qkv), 4, layout, scale=0.3)[0],
        lambda *qkv: arrange(F.scaled_dot_product_attention(*qkv, scale=0.3, enable_gqa=True)),
        halves((2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8)),
    )


@pytest.mark.parametrize(
    "options, is_seen",
    [
        ({}, lambda row, key: key != 1),
        ({"sparse_mode": 1, "next_tockens": 0}, lambda row, key: key != 1),
        ({"next_tockens": 0}, lambda row, key: key != 1 and key <= row),
        ({"sparse_mode": 2}, lambda row, key: key <= row),
        ({"sparse_mode": 3}, lambda row, key: key <= row + 2),
        ({"sparse_mode": 4, "pre_tockens": 1, "next_tockens": 0}, lambda row, key: row + 1 <= key <= row + 2),
    ],
)
def test_fusion_attention_masks(torch_npu, options, is_seen):
    q, k, v = halves((1, 2, 5, 8), (1, 2, 7, 8), (1, 2, 7, 8))
    mask = (torch.arange(7) == 1).expand(5, 7).npu()
    seen = torch.tensor([[is_seen(row, key) for key in range(7)] for row in range(5)])
    scores = (q.double() @ k.double().mT).masked_fill(~seen, -torch.inf)
    out, maximum, total, *_ = torch_npu.npu_fusion_attention(q.npu(), k.npu(), v.npu(), 2, atten_mask=mask, **options)
    assert_close(out, scores.softmax(-1) @ v.double())
    torch.testing.assert_close((maximum + total.log())[..., 7], scores.logsumexp(-1).float())


@pytest.mark.parametrize("layout", ["BSND", "TND"])
@pytest.mark.parametrize("mode, block", [(0, 1), (3, 1), (3, 2)])
def test_sparse_flash_attention_over_a_paged_cache(torch_npu, layout, mode, block):
    q, q_rope, cache, cache_rope = halves((2, 3, 4, 8), (2, 3, 4, 2), (6, 4, 2, 8), (6, 4, 2, 2))
    pages, lengths = torch.randperm(6).view(2, 3), [12, 7]
    chosen = torch.rand(2, 3, 2, 12 // block).argsort(-1)[..., :5]
    chosen[..., -1] = -1
    chosen[0, 0] = -1

    expected = torch.zeros(q.shape, dtype=torch.float64)
    for b, token, head in torch.cartesian_prod(*map(torch.arange, q.shape[:3])).tolist():
        limit = lengths[b] - (2 - token if mode == 3 else 0)
        positions = [p for p in range(limit) if p // block in chosen[b, token, head // 2].tolist()]
        keys, ropes = (part[pages[b]].flatten(0, 1)[positions, head // 2].double() for part in (cache, cache_rope))
        scores = keys @ q[b, token, head].double() + ropes @ q_rope[b, token, head].double()
        expected[b, token, head] = (scores * 0.4).softmax(0) @ keys

    def arrange(tensor):
        return (tensor.flatten(0, 1) if layout == "TND" else tensor).npu()

    out, _, _ = torch_npu.npu_sparse_flash_attention(
        query=arrange(q),
        key=cache.npu(),
        value=cache.npu(),
        sparse_indices=arrange(chosen.int()),
        scale_value=0.4,
        sparse_block_size=block,
        block_table=pages.int().npu(),
        actual_seq_lengths_query=torch.tensor([3, 6] if layout == "TND" else [3, 3]).npu(),
        actual_seq_lengths_kv=torch.tensor(lengths).npu(),
        query_rope=arrange(q_rope),
        key_rope=cache_rope.npu(),
        layout_query=layout,
        layout_kv="PA_BSND",
        sparse_mode=mode,
    )
    assert_close(out, arrange(expected))


def test_sparse_flash_attention_over_plain_keys(torch_npu):
    q, k, v = halves((2, 3, 2, 8), (2, 5, 1, 8), (2, 5, 1, 8))
    everything = torch.arange(5).expand(2, 3, 1, 5).npu()
    out, maximum, total = torch_npu.npu_sparse_flash_attention(
        q.npu(), k.npu(), v.npu(), everything, 1.0, sparse_mode=0, return_softmax_lse=True
    )
    scores = q.double() @ k.double().permute(0, 2, 3, 1)
    assert_close(out, scores.softmax(-1) @ v.double().transpose(1, 2))
    torch.testing.assert_close((maximum + total.log())[:, 0], scores.logsumexp(-1).float())


def test_unsupported_options_are_refused(torch_npu):
    x = torch.ones(1, 1, 2, 2).npu()
    with pytest.raises(ValueError, match="keep_prob is 0.9"):
        torch_npu.npu_fusion_attention(x, x, x, 1, keep_prob=0.9)
    with pytest.raises(ValueError, match="argument pse"):
        torch_npu.npu_fusion_attention(x, x, x, 1, pse=x)
    with pytest.raises(ValueError, match="rotary_mode is 'quarter'"):
        torch_npu.npu_rotary_mul(x, x, x, "quarter")
