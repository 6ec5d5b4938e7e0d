"""What the device accepts although CPU torch does not."""

import math
import operator

import pytest

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("loss", [torch.nn.functional.cross_entropy, torch.nn.CrossEntropyLoss()])
def test_int32_class_targets(loss):
    logits, target = torch.tensor([[0.0, math.log(3)]]), torch.tensor([1], dtype=torch.int32)
    assert loss(logits.npu(), target.npu()).item() == pytest.approx(-math.log(3 / 4))
    with pytest.raises(RuntimeError):
        loss(logits, target)


def test_a_byte_wraps_into_int8():
    x = torch.zeros(3, dtype=torch.int8, device="npu")
    x[0], x[1], x[2] = 127, 128, 255
    assert x.tolist() == [127, -128, -1]
    with pytest.raises(RuntimeError, match="overflow"):
        x.cpu()[0] = 200


def test_assignment_from_the_elements_being_assigned():
    x = torch.arange(4, device="npu")
    x[1:] = x[:-1]
    assert x.tolist() == [0, 0, 1, 2]
    x[1:].copy_(x[:-1])
    assert x.tolist() == [0, 0, 0, 1]
    square = torch.arange(4, device="npu").view(2, 2)
    square[:] = square.T
    assert square.tolist() == [[0, 2], [1, 3]]


@pytest.mark.parametrize("compare", [operator.lt, operator.le, operator.gt, operator.ge, operator.eq])
@pytest.mark.parametrize("bits", [16, 32, 64])
def test_unsigned_comparisons(compare, bits):
    values = [0, 5, 2 ** (bits - 1), 2**bits - 1]
    x = torch.tensor(values, dtype=getattr(torch, f"uint{bits}"), device="npu")
    assert compare(x[:, None], x).tolist() == [[compare(a, b) for b in values] for a in values]
    assert compare(x, 5).tolist() == [compare(a, 5) for a in values]
