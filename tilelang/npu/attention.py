"""The vendor's attention operators, in float32. Parameters keep the vendor's names, spelling included."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from tilelang.npu.operators import require_choice, widen

_UNLIMITED = 2**31 - 1
_STATISTIC_LANES = 8
"""The vendor stores each row's softmax maximum and sum as a whole 32-byte block."""
_ROWS_AT_ONCE = 1024


def _attend(scores: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Softmax times values, and each row's maximum and sum. A row that sees no key gives zeros."""
    if not scores.shape[-1]:
        empty_sum = scores.sum(-1, keepdim=True)
        return scores @ values, empty_sum - torch.inf, empty_sum
    maximum = scores.detach().amax(-1, keepdim=True)
    weights = (scores - maximum.nan_to_num(neginf=0)).exp()
    total = weights.sum(-1, keepdim=True)
    return weights @ values / total.clamp(min=1), maximum, total.detach()  # the maximum itself adds 1 to a sum


def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str = "BNSD",
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = _UNLIMITED,
    next_tockens: int = _UNLIMITED,
    inner_precise: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor, int, int, int]:
    """Softmax attention, the softmax's maxima and sums, and four results that only dropout fills.

    Groups of query heads may share a key head. `atten_mask` is true where a key is hidden.
    """
    require_choice("input_layout", input_layout, "BNSD", "BSND", "BSH", "SBH")
    require_choice("keep_prob", keep_prob, 1.0)
    require_choice("sparse_mode", sparse_mode, 0, 1, 2, 3, 4)
    _refuse(pse=pse, padding_mask=padding_mask, prefix=prefix)
    _refuse(actual_seq_qlen=actual_seq_qlen, actual_seq_kvlen=actual_seq_kvlen)
    q = _as_bnsd(query, input_layout, head_num)
    key_heads = head_num * key.shape[-1] // query.shape[-1]  # read only by the layouts that merge N and D
    k, v = _as_bnsd(key, input_layout, key_heads), _as_bnsd(value, input_layout, key_heads)
    batch, heads, rows, _ = q.shape
    if heads != head_num or heads % k.shape[1]:
        raise ValueError(f"head_num is {head_num}, but there are {heads} query heads and {k.shape[1]} key heads")
    hidden = _hidden_keys(atten_mask, sparse_mode, pre_tockens, next_tockens, rows, k.shape[2])

    def pieces() -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        for b in range(batch):
            for head in range(heads):
                shared = head // (heads // k.shape[1])
                for first in range(0, rows, _ROWS_AT_ONCE):
                    span = slice(first, first + _ROWS_AT_ONCE)
                    scores = q[b, head, span] @ k[b, shared].T * scale
                    if hidden is not None:
                        scores = scores.masked_fill(hidden.expand(batch, heads, -1, -1)[b, head, span], -torch.inf)
                    yield _attend(scores, v[b, shared])

    output, maximum, total = (torch.cat(parts).view(batch, heads, rows, -1) for parts in zip(*pieces(), strict=True))
    maximum, total = (each.repeat(1, 1, 1, _STATISTIC_LANES) for each in (maximum, total))
    return _from_bnsd(output, input_layout).to(query.dtype).contiguous(), maximum, total, query.new_empty(0), 0, 0, 0


def _refuse(**arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"tilelang's torch_npu does not support the argument {name}")


def _as_bnsd(tensor: Tensor, layout: str, heads: int) -> Tensor:
    if tensor.ndim != len(layout):
        raise ValueError(f"layout {layout} has {len(layout)} axes, but a tensor has shape {tuple(tensor.shape)}")
    split = tensor.unflatten(-1, (heads, -1)) if layout.endswith("H") else tensor
    return widen(split).permute([layout.replace("H", "ND").index(axis) for axis in "BNSD"])


def _from_bnsd(tensor: Tensor, layout: str) -> Tensor:
    arranged = tensor.permute(["BNSD".index(axis) for axis in layout.replace("H", "ND")])
    return arranged.flatten(-2) if layout.endswith("H") else arranged


def _hidden_keys(mask: Tensor | None, mode: int, before: int, after: int, rows: int, keys: int) -> Tensor | None:
    """Without a mask every key is seen. From mode 2 up, the mask is only a template and the mode gives the shape."""
    if mask is None:
        return None
    if mode == 1:
        return mask.bool()
    if mode in (2, 3):
        before, after = _UNLIMITED, 0
    diagonal = keys - rows if mode in (3, 4) else 0
    everything = mask.new_ones(rows, keys, dtype=torch.bool)
    outside_band = everything.triu(diagonal + min(after, keys + rows) + 1)
    outside_band |= everything.tril(diagonal - min(before, keys + rows) - 1)
    return outside_band | mask.bool() if mode == 0 else outside_band


def npu_sparse_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_indices: Tensor,
    scale_value: float,
    sparse_block_size: int = 1,
    *,
    block_table: Tensor | None = None,
    actual_seq_lengths_query: Tensor | None = None,
    actual_seq_lengths_kv: Tensor | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    layout_query: str = "BSND",
    layout_kv: str | None = None,
    sparse_mode: int = 3,
    pre_tokens: int = _UNLIMITED,
    next_tokens: int = _UNLIMITED,
    attention_mode: int = 0,
    return_softmax_lse: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Attention of each query over the blocks of keys that it selects, then the softmax's maxima and sums if asked for.

    A negative index selects nothing. Mode 3 also hides later keys, lining the last query up with the last key.
    In the TND layout, which packs the sequences end to end, lengths are running totals.
    """
    layout_kv = layout_kv or ("BSND" if block_table is None else "PA_BSND")
    require_choice("layout_query", layout_query, "BSND", "TND")
    require_choice("layout_kv", layout_kv, *(("BSND", "TND") if block_table is None else ("PA_BSND",)))
    require_choice("sparse_mode", sparse_mode, 0, 3)
    if min(pre_tokens, next_tokens) < _UNLIMITED:
        raise ValueError("tilelang's torch_npu does not support a window given by pre_tokens or next_tokens")
    if (query_rope is None) != (key_rope is None):
        raise ValueError("query_rope and key_rope must be given together")

    q = widen(query if query_rope is None else torch.cat((query, query_rope), -1)).flatten(end_dim=-3)
    key_parts = [part.flatten(end_dim=-3) for part in (key, key_rope) if part is not None]
    values, selections = value.flatten(end_dim=-3), sparse_indices.flatten(end_dim=-3).long()
    key_heads = key.shape[-2]
    group = q.shape[1] // key_heads
    output = q.new_zeros(*q.shape[:2], value.shape[-1])
    maximum, total = q.new_zeros(*q.shape[:2], 1), q.new_zeros(*q.shape[:2], 1)
    within_block = torch.arange(sparse_block_size)

    queries = _sequences(query, layout_query, actual_seq_lengths_query)
    for tokens, cache_rows in zip(queries, _key_rows(key, layout_kv, actual_seq_lengths_kv, block_table), strict=True):
        for token in tokens:
            visible = len(cache_rows) - (tokens[-1] - token if sparse_mode == 3 else 0)
            for head in range(key_heads):
                positions = (selections[token, head, :, None] * sparse_block_size + within_block).flatten()
                rows = cache_rows[positions[(positions >= 0) & (positions < visible)]]
                keys = widen(torch.cat([part[rows, head] for part in key_parts], -1))
                at = (token, slice(head * group, (head + 1) * group))
                output[at], maximum[at], total[at] = _attend(q[at] @ keys.T * scale_value, widen(values[rows, head]))

    attention = output.view(*query.shape[:-1], -1).to(query.dtype)
    if not return_softmax_lse:
        return attention, q.new_empty(0), q.new_empty(0)
    maximum, total = (each.view(*query.shape[:-2], key_heads, group).transpose(-2, -3) for each in (maximum, total))
    return attention, maximum.contiguous(), total.contiguous()


def _sequences(tensor: Tensor, layout: str, lengths: Tensor | None) -> list[range]:
    """The tokens of each sequence, counted over the tensor's leading axes."""
    if layout == "TND":
        if lengths is None:
            raise ValueError("the TND layout needs the sequences' lengths")
        return [range(start, end) for start, end in pairwise([0, *map(int, lengths)])]
    batch, room = tensor.shape[:2]
    return [range(b * room, b * room + length) for b, length in enumerate(_lengths(lengths, batch, room))]


def _key_rows(key: Tensor, layout: str, lengths: Tensor | None, block_table: Tensor | None) -> list[Tensor]:
    """For each sequence, the row of the flattened cache that holds each of its keys."""
    if block_table is None:
        return [torch.arange(tokens.start, tokens.stop) for tokens in _sequences(key, layout, lengths)]
    page = key.shape[1]
    rows = (block_table.long()[..., None] * page + torch.arange(page)).flatten(1)
    return [rows[b, :length] for b, length in enumerate(_lengths(lengths, *rows.shape))]


def _lengths(given: Tensor | None, batch: int, room: int) -> list[int]:
    lengths = [room] * batch if given is None else list(map(int, given))
    if len(lengths) != batch or not all(0 <= length <= room for length in lengths):
        raise ValueError(f"expected {batch} sequence lengths of at most {room}, not {lengths}")
    return lengths
