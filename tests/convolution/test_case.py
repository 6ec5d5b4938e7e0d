"""The last step of the three-layer convolution sample, at its full size."""

import runpy

import numpy as np
import pytest

import tilelang
from isa_spec.dtypes import DType


def test_the_fused_layers_are_right_and_reach_their_targets(request):
    case = runpy.run_path(str(request.config.rootpath / "samples/case_studies/convolution.py"))
    kernel = tilelang.compile(
        case["fused"](8), -1, platform=case["CHIP"], pass_configs=case["AUTOMATIC"], checks="error"
    )
    arguments = case["random_layers"](8)
    expected = case["reference"](*arguments)
    assert 0.2 < np.mean((expected > 0) & (expected < 127))
    assert np.array_equal(case["run"]([kernel], *arguments), expected)
    assert kernel.platform.cube_peak(DType.I8) == pytest.approx(128e12, rel=1e-3)
    _, share_of_peak, traffic = case["measure"]([kernel], 8)
    assert share_of_peak >= 0.47 and 1 <= traffic <= 1.5
