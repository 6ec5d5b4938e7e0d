"""Small kernels that the tests of the host side share."""

import tilelang
import tilelang.language as T

AUTO_SYNC = {tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True}


def add(M=8, N=64, dtype="float32", rows=2):
    """It has no flags, so it is right only under automatic sync."""

    @T.prim_func
    def main(A: T.Tensor((M, N), dtype), B: T.Tensor((M, N), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, 2 * rows), is_npu=True) as (cid, vid):
            a = T.alloc_ub((rows, N), dtype)
            b = T.alloc_ub((rows, N), dtype)
            with T.Scope("V"):
                T.copy(A[(2 * cid + vid) * rows, 0], a)
                T.copy(B[(2 * cid + vid) * rows, 0], b)
                T.tile.add(a, a, b)
                T.copy(a, C[(2 * cid + vid) * rows, 0])

    return main


def compiled_add(*sizes, **settings):
    return tilelang.compile(add(*sizes), **{"out_idx": -1, "pass_configs": AUTO_SYNC, **settings})


def listing(tmp_path, header, body="", launch="blocks=1, vector=v, vector_cores=1", **settings):
    """A kernel from the directives and the instructions of a listing with one vector function."""
    path = tmp_path / "kernel.aic"
    buffers = ".buffer tile ub 0 4096 u8[4096]"
    path.write_text(f".aic 1\n.kernel k\n.platform A3\n{header}\n.launch {launch}\n.func v vector\n{buffers}\n{body}\n")
    return tilelang.load(path, **settings)


def copy_listing(tmp_path, dtype="f32", shape="16", size="64", extra="", **settings):
    """Copies `size` bytes from the input X to the output Y."""
    header = f"{extra}\n.tensor X input {dtype}[{shape}]\n.tensor Y output {dtype}[{shape}]\n.returns Y"
    body = f"mul r0, {size}, 1\ncopy_gm_ub.u8 tile, X, bytes=r0\nbarrier.all\ncopy_ub_gm.u8 Y, tile, bytes=r0"
    return listing(tmp_path, header, body, **settings)
