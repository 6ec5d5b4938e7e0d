"""The keys of `pass_configs`."""

from enum import StrEnum


class PassConfigKey(StrEnum):
    TL_ASCEND_AUTO_SYNC = "tl.ascend_auto_sync"
    """The compiler orders the pipes within each core."""
    TL_ASCEND_MEMORY_PLANNING = "tl.ascend_memory_planning"
    """Buffers whose lifetimes are apart may share addresses."""
    TL_ASCEND_AUTO_CV_COMBINE = "tl.ascend_auto_cv_combine"
    """The compiler splits the body into a cube stream and a vector stream."""
    TL_ASCEND_AUTO_CV_SYNC = "tl.ascend_auto_cross_core_sync"
    """It also orders the two streams. This needs the key above."""

    # The rest steer passes that this compiler does not have. They are accepted, and change nothing.
    TL_SIMPLIFY = "tl.Simplify"
    TL_CONFIG_INDEX_BITWIDTH = "tl.config_index_bitwidth"
    TL_DEBUG_MERGE_SHARED_MEMORY_ALLOCATIONS = "tl.debug_merge_shared_memory_allocations"
    TL_DISABLE_DYNAMIC_TAIL_SPLIT = "tl.disable_dynamic_tail_split"
    TL_DISABLE_FAST_MATH = "tl.disable_fast_math"
    TL_DISABLE_SAFE_MEMORY_ACCESS = "tl.disable_safe_memory_legalize"
    TL_DISABLE_TMA_LOWER = "tl.disable_tma_lower"
    TL_DISABLE_WARP_SPECIALIZED = "tl.disable_warp_specialized"
    TL_DYNAMIC_ALIGNMENT = "tl.dynamic_alignment"
    TL_ENABLE_FAST_MATH = "tl.enable_fast_math"
    TIR_ADD_LOWER_PASS = "tir.add_lower_pass"
    TIR_DISABLE_CSE = "tir.disable_cse_tir"
    TIR_DISABLE_STORAGE_REWRITE = "tir.disable_storage_rewrite"
    TIR_DISABLE_VECTORIZE = "tir.disable_vectorize"
    TIR_ENABLE_DEBUG = "tir.enable_debug"
    TIR_ENABLE_EQUIV_TERMS_IN_CSE = "tir.enable_equiv_terms_in_cse_tir"
    TIR_MERGE_STATIC_SMEM = "tir.merge_static_smem"
    TIR_NOALIAS = "tir.noalias"
    TIR_SIMPLIFY = "tir.Simplify"
    TIR_USE_ASYNC_COPY = "tir.use_async_copy"
    CUDA_KERNELS_OUTPUT_DIR = "cuda.kernels_output_dir"
