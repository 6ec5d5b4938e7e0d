"""What all the factories have in common: keywords, errors, spaces and the command line."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tilelang
from tilelang import ops


@pytest.mark.parametrize(
    ("factory", "sizes", "keywords", "message"),
    [
        ("matmul", (0, 1, 1), {}, "M is 0; it must be an integer, at least 1"),
        ("matmul", (1, 2.0, 1), {}, "N is 2.0"),
        ("matmul", (1, 1), {}, "missing a required argument: 'K'"),
        ("matmul", (8, 8, 8), {"schedule": "fast"}, "one of auto, data-parallel, split-k, stream-k"),
        ("matmul", (8, 8, 8), {"shedule": "auto"}, "did you mean 'schedule'"),
        ("matmul", (8, 8, 8), {"dtype": "e5m2_float8", "platform": "A2"}, "needs a 950"),
        ("matmul", (8, 8, 8), {"dtype": "int8", "activation": "gelu"}, "one of relu"),
        ("matmul", (8, 8, 8), {"block_N": 24}, "a multiple of 16"),
        ("matmul", (999, 999, 8), {"block_M": 512, "block_N": 512}, "block_M=512, block_N=512 do not fit"),
        ("matmul", (8, 8, 8), {"groups": [3, 4]}, "add up to M = 8"),
        ("matmul", (8, 8, 8), {"groups": 2, "schedule": "split-k"}, "only the schedule"),
        ("quant_matmul", (8, 8, 8), {"stages": 0}, "stages is 0"),
        ("flash_attention", (1, 6, 8, 8, 8), {"kv_heads": 4}, "must divide heads"),
        ("flash_attention", (1, 1, 8, 8, 8), {"dtype": "float32"}, "one of float16, bfloat16"),
        ("flash_attention", (1, 1, 8, 8, 9000), {}, "dim=9000 does not fit"),
        ("flash_attention", (1, 1, 300, 300, 8), {"block_mask": np.ones((2, 3), bool)}, r"need \(3, 3\)"),
        ("rope", (1, 1, 1, 7), {}, "dim is 7; it must be a multiple of 2"),
        ("layer_norm", (1, 1), {"eps": float("nan")}, "finite"),
    ],
)
def test_bad_arguments(factory, sizes, keywords, message):
    with pytest.raises(tilelang.ArgumentError, match=message):
        getattr(ops, factory)(*sizes, **keywords)


def test_a_tensor_of_the_right_size_but_another_shape_is_refused():
    with pytest.raises(tilelang.ArgumentError, match=r"B is declared with shape \(32, 16\)"):
        ops.matmul(16, 16, 32)(np.ones((16, 32), np.float16), np.ones((16, 32), np.float16))


def test_equal_calls_give_one_kernel_however_they_are_spelt():
    kernel = ops.matmul(16, 16, 32, transpose_B=True)
    assert kernel is ops.matmul(M=16, N=16, K=32, in_dtype="float16", transpose_b=True)
    assert kernel is not ops.matmul(16, 16, 32, transpose_B=True, opt_level=0)
    assert pickle.loads(pickle.dumps(ops.matmul)) is ops.matmul


@pytest.mark.parametrize(
    ("factory", "sizes"),
    [("matmul", (900, 900, 900)), ("quant_matmul", (900, 900, 900)), ("flash_attention", (1, 2, 900, 900, 64))],
)
def test_a_space_holds_distinct_overrides_that_compile_and_keep_what_is_given(factory, sizes):
    factory = getattr(ops, factory)
    space = factory.space(*sizes, platform="A2")
    assert 20 <= len(space) == len(set(map(json.dumps, space))) <= 60
    assert factory(*sizes, platform="A2", **space[-1]).estimate().duration_us > 0
    assert not any("block_M" in each for each in factory.space(*sizes, platform="A2", block_M=64))


def test_the_command_line():
    command = "run tilelang.ops:matmul -D M=20 -D N=30 -D K=40 -D transpose_B=True --platform A5 --json"
    done = subprocess.run([sys.executable, "-m", "tilelang", *command.split()], capture_output=True, check=True)
    assert json.loads(done.stdout)["platform"] == "950PR"
