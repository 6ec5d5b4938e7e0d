"""The sorting records against cases worked out by hand."""

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.instructions import OPCODES
from isa_spec.record import Operands


def merged(*lists):
    records = [np.array(each, np.float32).reshape(1, -1).view(np.uint8) for each in lists]
    result = np.zeros(sum(each.size for each in records), np.uint8)
    OPCODES["vmerge"].meaning(Operands(dtype=DType.F32, repeat=1), result, *records)
    return result.view(np.float32)[1::2].tolist()


def test_a_merge_favours_the_earlier_list():
    assert merged([(5, 0), (-0.0, 1)], [], [(np.nan, 2), (5, 3), (0, 4)]) == [2, 0, 3, 1, 4]


def test_a_merge_only_ever_takes_the_head_of_a_list():
    assert merged([(1, 0), (9, 1)], [(4, 2), (0, 3)]) == [2, 0, 1, 3]
