"""The operator library. Each operator is a factory: it takes sizes and `jit`'s keywords, and returns a kernel."""

from tilelang.ops.attention import flash_attention
from tilelang.ops.convolution import conv2d
from tilelang.ops.gemm import matmul
from tilelang.ops.layouts import from_nc1hwc0, pack_weights, to_nc1hwc0
from tilelang.ops.pointwise import gelu, rope, swiglu, transpose
from tilelang.ops.pooling import avg_pool2d, max_pool2d
from tilelang.ops.quantised import quant_matmul
from tilelang.ops.rows import layer_norm, rms_norm, softmax
from tilelang.ops.sparse import pack_sparse, prune_2_4, sparse_matmul

__all__ = [
    "avg_pool2d",
    "conv2d",
    "flash_attention",
    "from_nc1hwc0",
    "gelu",
    "layer_norm",
    "matmul",
    "max_pool2d",
    "pack_sparse",
    "pack_weights",
    "prune_2_4",
    "quant_matmul",
    "rms_norm",
    "rope",
    "softmax",
    "sparse_matmul",
    "swiglu",
    "to_nc1hwc0",
    "transpose",
]
