"""`flash_attention`."""

import numpy as np
import pytest

from tests.ops.references import assert_close, attention, normal
from tilelang import ops

STRICT = {"checks": "error"}
WHOLE, STREAMED = {"block_M": 64, "block_N": 64}, {"block_M": 256, "block_N": 256}
each_form = pytest.mark.parametrize(
    "form", [{**WHOLE, "platform": "A2"}, {**WHOLE, "platform": "A5"}, {**STREAMED, "platform": "A2"}], ids=str
)


def inputs(batch, heads, seq_q, seq_kv, dim, kv_heads=None, dtype="float16"):
    kv = (batch, kv_heads or heads, seq_kv, dim)
    return normal((batch, heads, seq_q, dim), dtype), normal(kv, dtype, 1), normal(kv, dtype, 2)


@pytest.mark.parametrize(("sizes", "dtype"), [((1, 1, 1, 1, 1), "float16"), ((2, 3, 70, 130, 40), "bfloat16")])
def test_tiny_and_ragged(sizes, dtype):
    q, k, v = inputs(*sizes, dtype=dtype)
    assert_close(ops.flash_attention(*sizes, dtype=dtype, **STRICT)(q, k, v), attention(q, k, v), 8e-3)


@each_form
def test_several_tasks_a_core_and_huge_scores(form):
    q, k, v = inputs(1, 35, 256, 512, 16)
    kernel = ops.flash_attention(1, 35, 256, 512, 16, scale=40.0, **form, **STRICT)
    assert_close(kernel(q, k, v), attention(q, k, v, scale=40), 1e-3)


@each_form
def test_causal_rows_that_see_nothing_are_zero(form):
    q, k, v = inputs(1, 14, 600, 330, 32, kv_heads=7)
    out = ops.flash_attention(1, 14, 600, 330, 32, True, kv_heads=7, **form, **STRICT)(q, k, v)
    assert_close(out, attention(q, k, v, np.tri(600, 330, -270, bool)), 1e-3)
    assert not out[:, :, :270].any()


@pytest.mark.parametrize(("platform", "causal", "seq_kv"), [("A2", True, 700), ("A5", False, 768)])
def test_cores_share_the_keys_when_queries_are_few(platform, causal, seq_kv):
    q, k, v = inputs(1, 2, 40, seq_kv, 32)
    kernel = ops.flash_attention(
        1, 2, 40, seq_kv, 32, causal, splits=6, block_M=32, block_N=64, scale=3, platform=platform, **STRICT
    )
    assert_close(kernel(q, k, v), attention(q, k, v, np.tri(40, seq_kv, seq_kv - 40, bool) | (not causal), 3), 1e-3)
    assert kernel.estimate().timing.cores["cube"] == 24


def test_float16_scores_move_fewer_bytes():
    q, k, v = inputs(1, 1, 256, 512, 32)
    narrow, wide = (
        ops.flash_attention(1, 1, 256, 512, 32, score_dtype=name, platform="A2", **STREAMED, **STRICT)
        for name in ("float16", "float32")
    )
    assert_close(narrow(q, k, v), attention(q, k, v), 2e-3)
    assert wide.estimate().timing.gm_bytes - narrow.estimate().timing.gm_bytes == 256 * 512 * 2 * 2


def test_on_the_950_only_the_output_is_written_to_gm():
    profile = ops.flash_attention(1, 16, 512, 512, 128, True, platform="A5").estimate()
    assert profile.timing.gm_written_bytes == 16 * 512 * 128 * 2


def test_a_diagonal_from_the_top_left():
    q, k, v = inputs(1, 4, 50, 200, 32, kv_heads=1)
    out = ops.flash_attention(1, 4, 50, 200, 32, "top-left", kv_heads=1, **STRICT)(q, k, v)
    assert_close(out, attention(q, k, v, np.tri(50, 200, 0, bool)), 1e-3)


@pytest.mark.parametrize(("causal", "form"), [(False, {"platform": "A5"}), (True, {"block_N": 1024}), (True, {})])
def test_a_block_mask(causal, form):
    q, k, v = inputs(2, 3, 300, 1030, 32)
    mask = np.random.default_rng(0).random((3, 5, 17)) < 0.5
    mask[1, 2] = False
    allowed = mask.repeat(64, 1).repeat(64, 2)[:, :300, :1030] & (np.tri(300, 1030, 730, bool) | (not causal))
    kernel = ops.flash_attention(2, 3, 300, 1030, 32, causal, block_mask=mask, mask_block=64, **form, **STRICT)
    out = kernel(q, k, v)
    assert_close(out, attention(q, k, v, allowed), 1e-3)
    assert not out[:, 1, 128:192].any()


def test_cores_are_balanced_by_the_blocks_that_count():
    """Dealt in turn, all the long rows would fall to one core."""
    lopsided = np.zeros((96, 32), bool)
    lopsided[:, 0] = lopsided[::24] = True

    def time(mask):
        blocks = {"block_M": 128, "block_N": 128}
        return ops.flash_attention(1, 1, 96 * 128, 4096, 64, block_mask=mask, **blocks).estimate().duration_us

    assert time(lopsided) < 0.33 * time(np.ones((96, 32), bool))


@each_form
def test_variable_lengths_ignore_what_the_padding_holds(form):
    q, k, v = inputs(4, 2, 260, 300, 32)
    q_lens, kv_lens = np.array([260, 5, 0, 70], np.int32), np.array([300, 131, 9, 0], np.int32)
    rows, cols, queries, keys = (
        np.arange(260)[:, None],
        np.arange(300),
        *(n[:, None, None, None] for n in (q_lens, kv_lens)),
    )
    expected = attention(q, k, v, (rows < queries) & (cols < keys) & (cols <= rows + keys - queries))
    for entry in range(4):
        q[entry, :, q_lens[entry] :] = k[entry, :, kv_lens[entry] :] = v[entry, :, kv_lens[entry] :] = np.nan
    kernel = ops.flash_attention(4, 2, 260, 300, 32, True, varlen=True, **form, **STRICT)
    assert_close(kernel(q, k, v, q_lens, kv_lens), expected, 1e-3)


@pytest.mark.parametrize(("platform", "page", "seq_q"), [("A2", 16, 1), ("A5", 48, 3)])
def test_decoding_from_a_paged_cache(platform, page, seq_q):
    q, k, v = inputs(3, 8, seq_q, 480, 64, kv_heads=2)
    lengths, per_entry = np.array([480, 100, 3], np.int32), 480 // page
    table = np.random.default_rng(0).permutation(3 * per_entry).astype(np.int32).reshape(3, per_entry)
    caches = [np.empty((3 * per_entry, 2, page, 64), np.float16) for _ in "kv"]
    for cache, x in zip(caches, (k, v), strict=True):
        cache[table] = x.reshape(3, 2, per_entry, page, 64).swapaxes(1, 2)
    table[np.arange(per_entry) * page >= lengths[:, None]] = -1
    kernel = ops.flash_attention(3, 8, seq_q, 480, 64, True, kv_heads=2, page_size=page, platform=platform, **STRICT)
    allowed = np.arange(480) <= np.arange(seq_q)[:, None] + lengths[:, None, None, None] - seq_q
    assert_close(kernel(q, *caches, table, lengths), attention(q, k, v, allowed), 1e-3)
    with pytest.raises(ValueError, match=r"block_table\[2, 1\] is -1"):
        kernel(q, *caches, table, np.array([480, 100, 60], np.int32))
    with pytest.raises(ValueError, match="kv_lens must lie from 0 to 480"):
        kernel(q, *caches, table, lengths + 1)
