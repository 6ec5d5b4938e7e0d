"""Kernels of the instructions that pack, unpack, transpose and gather blocks."""

from backend_sim.kernels.code import BYTE, FLOAT, INT32, WORD, Value, Variable
from backend_sim.kernels.elements import encode, load_bits, transpose
from backend_sim.kernels.frame import Frame, kernel
from backend_sim.kernels.sweeps import Chunk, for_each_chunk
from isa_spec.dtypes import DType
from isa_spec.instructions.vector_rearrange import BLOCKS, PATTERNS, TRANSPOSE_SIDE
from isa_spec.machine import BLOCK


@kernel("vpick")
def vpick(frame: Frame) -> None:
    code, dtype = frame.code, frame.o.dtype
    first, step = PATTERNS[frame.o.pattern]

    def body(done: Value, lanes: int) -> None:
        spanned = (lanes - 1) * step + 1
        elements = load_bits(code, frame.address("a") + (done * step + first) * dtype.size, dtype, spanned)
        code.store(frame.address("dst") + done * dtype.size, elements.shuffle(range(0, spanned, step)))

    code.in_chunks(frame.strided("dst").run // dtype.size, BLOCK // dtype.size, body)


@kernel("vcompress")
def vcompress(frame: Frame) -> None:
    code, o = frame.code, frame.o
    kept = Variable(code.constant(0))
    with code.loop(o.repeat) as repeat, code.loop(o.lanes) as lane:
        bits = code.load(frame.address("bits") + repeat * o.bits_rep * BLOCK + lane // 8, BYTE).to(WORD)
        with code.when((bits >> lane % 8 & 1).ne(0) & (kept.get() < o.room)):
            byte = lane * o.dtype.size
            source = frame.address("a") + (repeat * o.a_rep + byte // BLOCK * o.a_blk) * BLOCK + byte % BLOCK
            code.store(frame.address("dst") + kept.get() * o.dtype.size, load_bits(code, source, o.dtype, None))
            kept.set(kept.get() + 1)


@kernel("vtranspose")
def vtranspose(frame: Frame) -> None:
    code, o, side = frame.code, frame.o, TRANSPOSE_SIDE
    with code.loop(o.repeat) as repeat:
        starts = (frame.address("a") + (repeat * o.a_rep + row * o.a_row) * BLOCK for row in range(side))
        rows = [load_bits(code, start, o.dtype, side) for start in starts]
        for row, elements in enumerate(transpose(rows, side)):
            code.store(frame.address("dst") + (repeat * o.dst_rep + row * o.dst_row) * BLOCK, elements)


@kernel("vgatherb")
def vgatherb(frame: Frame) -> None:
    code, o = frame.code, frame.o
    with code.loop(o.repeat) as repeat, code.loop(BLOCKS) as block:
        entry = frame.address("offsets") + (repeat * BLOCKS + block) * DType.U32.size
        offset = code.load(entry, INT32, signed=False).to(WORD)
        target = frame.address("dst") + (repeat * o.dst_rep + block * o.dst_blk) * BLOCK
        code.store(target, code.constant([-1] * BLOCK, BYTE))
        code.copy(target, frame.address("table") + offset, (o.table_bytes - offset).maximum(0).minimum(BLOCK))


@kernel("vconv_from_i4")
def vconv_from_i4(frame: Frame) -> None:
    code = frame.code

    def body(chunk: Chunk) -> None:
        pairs = code.load(frame.address("a") + chunk.first // 2, BYTE, chunk.lanes // 2)
        interleaved = [lane // 2 + lane % 2 * (chunk.lanes // 2) for lane in range(chunk.lanes)]
        chunk.write(encode(((pairs << 4).shuffle(interleaved, pairs) >> 4).to(FLOAT), frame.o.dtype))

    for_each_chunk(frame, body)
