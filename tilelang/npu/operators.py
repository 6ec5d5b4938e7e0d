"""The vendor's operators that scripts take their expected values from.

Each computes in float32 and rounds once. Widening comes first, so that autograd sums gradients in float32 too.
"""

import torch
from torch import Tensor
from torch.nn import functional


def widen(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor


def require_choice(name: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; tilelang's torch_npu supports {', '.join(map(repr, choices))}")


def npu_moe_token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None, padded_mode: bool = False
) -> tuple[Tensor, Tensor]:
    """A copy of each token for each of its experts, grouped by expert, and the row that each copy went to."""
    require_choice("padded_mode", padded_mode, False)
    if len(indices) != len(tokens):
        raise ValueError(f"there are {len(tokens)} tokens, but indices has {len(indices)} rows")
    order = indices.flatten().argsort(stable=True)
    experts_per_token = indices.shape[1] if indices.ndim > 1 else 1
    sources = order[: num_out_tokens or None] // experts_per_token
    return widen(tokens)[sources].to(tokens.dtype), order.argsort().int()


def npu_moe_token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: object = None,
) -> Tensor:
    """The rows back in token order; with `probs`, the weighted sum of each token's rows."""
    require_choice("padded_mode", padded_mode, False)
    require_choice("restore_shape", restore_shape, None)
    rows = widen(permuted_tokens)[sorted_indices.flatten().long()]
    if probs is not None:
        weights = widen(probs).reshape(len(probs), -1, 1)
        rows = (rows.unflatten(0, weights.shape[:2]) * weights).sum(1)
    return rows.to(permuted_tokens.dtype)


def npu_rotary_mul(x: Tensor, cos: Tensor, sin: Tensor, rotary_mode: str = "half") -> Tensor:
    """Rotary position embedding, pairing the two halves of the last axis or its neighbours."""
    require_choice("rotary_mode", rotary_mode, "half", "interleave")
    wide = widen(x)
    pair_axis, pairs = (-2, (2, -1)) if rotary_mode == "half" else (-1, (-1, 2))
    first, second = wide.unflatten(-1, pairs).unbind(pair_axis)
    rotated = torch.stack((-second, first), pair_axis).flatten(-2)
    return (wide * widen(cos) + rotated * widen(sin)).to(x.dtype)


def npu_gelu_backward(dy: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    require_choice("approximate", approximate, "none", "tanh")
    return torch.ops.aten.gelu_backward(widen(dy), widen(x), approximate=approximate).to(x.dtype)


def npu_cross_entropy_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    lse_square_scale_for_zloss: float = 0.0,
    return_zloss: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The loss, `log_softmax(x)`, and two empty tensors in the places of the z-loss results."""
    require_choice("lse_square_scale_for_zloss", lse_square_scale_for_zloss, 0.0)
    require_choice("return_zloss", return_zloss, False)
    wide = widen(x)
    loss = functional.cross_entropy(
        wide,
        target.long(),
        None if weight is None else widen(weight),
        ignore_index=ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
    )
    return loss.to(x.dtype), wide.log_softmax(-1).to(x.dtype), x.new_empty(0), x.new_empty(0)


def npu_swiglu(x: Tensor, dim: int = -1) -> Tensor:
    gate, linear = _halves(x, dim)
    return (functional.silu(gate) * linear).to(x.dtype)


def npu_swiglu_backward(dy: Tensor, x: Tensor, dim: int = -1) -> Tensor:
    """The gradient of `npu_swiglu`. Like the vendor's, it reads only the leading elements of a `dy` that is too big."""
    gate, linear = _halves(x, dim)
    if dy.numel() < gate.numel():
        raise ValueError(f"dy has {dy.numel()} elements, but half of x has {gate.numel()}")
    gradient = widen(dy.flatten()[: gate.numel()]).view(gate.shape)
    sigmoid = gate.sigmoid()
    silu = gate * sigmoid
    return torch.cat((gradient * linear * (sigmoid + silu * (1 - sigmoid)), gradient * silu), dim).to(x.dtype)


def _halves(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    if x.shape[dim] % 2:
        raise ValueError(f"axis {dim} of x has odd length {x.shape[dim]}, so it has no halves")
    return widen(x).tensor_split(2, dim)
