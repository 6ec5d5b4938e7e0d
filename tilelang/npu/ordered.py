"""Torch's matrix products for float32 tensors, adding in order of k as the simulated cube does. All are differentiable.

Parameters have torch's names, since callers pass them as keywords.
"""

import math
from collections.abc import Sequence
from string import ascii_letters
from typing import Any

import torch
from torch import Tensor

from backend_sim.kernels import ordered_matmul

_SMALL_MATRIX = 64
_LONG_STACK = 64


def _multiply(a: Tensor, b: Tensor) -> Tensor:
    (m, k), n = a.shape[-2:], b.shape[-1]
    if k == 1 or a.numel() == 0 or b.numel() == 0:
        return a @ b
    if m * n <= _SMALL_MATRIX and max(math.prod(a.shape[:-2]), math.prod(b.shape[:-2])) >= _LONG_STACK:
        # One step of k for the whole stack at a time, instead of a native call for each little matrix.
        total = a[..., :1] * b[..., :1, :]
        for step in range(1, k):
            total.addcmul_(a[..., step, None], b[..., step, None, :])
        return total
    return torch.from_numpy(ordered_matmul(a.numpy(force=True), b.numpy(force=True)))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor) -> Tensor:
        context.save_for_backward(a, b)
        return _multiply(a, b)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        a, b = context.saved_tensors
        needs_a, needs_b = context.needs_input_grad
        return (
            _product(gradient, b.mT).sum_to_size(a.shape) if needs_a else None,
            _product(a.mT, gradient).sum_to_size(b.shape) if needs_b else None,
        )


def _product(a: Tensor, b: Tensor) -> Tensor:
    return _Product.apply(a, b) if a.requires_grad or b.requires_grad else _multiply(a, b)


def matmul(input: Tensor, other: Tensor) -> Tensor:
    if not _can_multiply(input.shape, other.shape):
        raise RuntimeError(f"shapes {tuple(input.shape)} and {tuple(other.shape)} cannot be multiplied")
    if other.ndim == 1:
        return matmul(input, other[:, None]).squeeze(-1)
    if input.ndim == 1:
        return matmul(input[None], other).squeeze(-2)
    if other.ndim == 2 and input.ndim > 2:
        # As one tall matrix, so that the gradient of `other` is a single ordered sum.
        return _product(input.flatten(end_dim=-2), other).unflatten(0, input.shape[:-1])
    return _product(input, other)


def _can_multiply(left: Sequence[int], right: Sequence[int]) -> bool:
    if not left or not right or left[-1] != right[max(len(right) - 2, 0)]:
        return False
    return all(x == y or 1 in (x, y) for x, y in zip(reversed(left[:-2]), reversed(right[:-2]), strict=False))


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    if input.ndim != 2 or mat2.ndim != 2:
        raise RuntimeError(f"mm takes two matrices, not shapes {tuple(input.shape)} and {tuple(mat2.shape)}")
    return matmul(input, mat2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    if input.ndim != 3 or mat2.ndim != 3 or input.shape[0] != mat2.shape[0]:
        raise RuntimeError(f"bmm takes two equal stacks, not shapes {tuple(input.shape)} and {tuple(mat2.shape)}")
    return matmul(input, mat2)


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _add_scaled(input, mm(mat1, mat2), beta, alpha)


def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _add_scaled(input, bmm(batch1, batch2), beta, alpha)


def _add_scaled(addend: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    if beta == 0:
        addend = addend.nan_to_num()  # torch ignores even a NaN then, and scripts pass `torch.empty`
    return product * alpha + (addend * beta).expand_as(product)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = matmul(input, weight.t())
    return product if bias is None else product + bias


def einsum(equation: str, *operands: Any) -> Tensor:
    """Contracts the operands in pairs, from the left."""
    tensors = list(operands[0] if isinstance(operands[0], list | tuple) else operands)
    # Torch checks the equation and the ranks, which costs nothing on single elements.
    torch.einsum(equation, *(torch.zeros((1,) * tensor.ndim, device="cpu") for tensor in tensors))
    terms, output = _spell_out(equation, tensors)
    result, labels = tensors[0], terms[0]
    for position in range(1, len(tensors)):
        still_needed = output + "".join(terms[position + 1 :])
        result, labels = _contract(result, labels, tensors[position], terms[position], still_needed)
    return torch.einsum(f"{labels}->{output}", result)


def _spell_out(equation: str, tensors: Sequence[Tensor]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with unused letters in place of an ellipsis."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if not arrow:
        output = "..." + "".join(sorted(label for label in ascii_letters if inputs.count(label) == 1))
    hidden = [tensor.ndim - len(term.replace("...", "")) for term, tensor in zip(terms, tensors, strict=True)]
    spare = "".join(label for label in ascii_letters if label not in equation)[: max(hidden)]
    spelt = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden, strict=True)]
    return spelt, output.replace("...", spare)


def _contract(a: Tensor, a_labels: str, b: Tensor, b_labels: str, still_needed: str) -> tuple[Tensor, str]:
    """One batched product, and the labels of its axes."""
    a_sizes, b_sizes = dict(zip(a_labels, a.shape, strict=True)), dict(zip(b_labels, b.shape, strict=True))
    # An axis of length 1 broadcasts, which is the same as not having the label.
    for label in a_sizes.keys() & b_sizes.keys():
        if a_sizes[label] != b_sizes[label]:
            if 1 not in (a_sizes[label], b_sizes[label]):
                raise RuntimeError(f"einsum: subscript {label} has sizes {a_sizes[label]} and {b_sizes[label]}")
            del (a_sizes if a_sizes[label] == 1 else b_sizes)[label]
    batch = [label for label in a_sizes if label in b_sizes and label in still_needed]
    summed = [label for label in a_sizes if label in b_sizes and label not in still_needed]
    rows = [label for label in a_sizes if label not in b_sizes and label in still_needed]
    columns = [label for label in b_sizes if label not in a_sizes and label in still_needed]
    sizes = a_sizes | b_sizes

    def as_stack(tensor: Tensor, labels: str, *groups: list[str]) -> Tensor:
        arranged = torch.einsum(f"{labels}->{''.join(map(''.join, groups))}", tensor)
        return arranged.reshape([math.prod(sizes[label] for label in group) for group in groups])

    product = _product(as_stack(a, a_labels, batch, rows, summed), as_stack(b, b_labels, batch, summed, columns))
    labels = batch + rows + columns
    return product.reshape([sizes[label] for label in labels]), "".join(labels)
