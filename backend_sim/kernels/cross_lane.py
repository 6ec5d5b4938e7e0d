"""Kernels of the vector instructions that combine or rearrange lanes."""

from functools import partial

from backend_sim.kernels.code import BIT, WORD, Value
from backend_sim.kernels.elements import COMBINE, concatenate, decode, encode, load_bits, rounded_to
from backend_sim.kernels.frame import Frame, kernel
from backend_sim.kernels.sweeps import MASK_WORD, Chunk, for_each_chunk, lane_address, lanes_in_use, mask_word
from isa_spec.footprint import Lanes
from isa_spec.instructions.vector_cross_lane import REDUCTIONS
from isa_spec.instructions.vector_rearrange import BLOCKS
from isa_spec.machine import BLOCK


def _whole_repeat(frame: Frame, source: Lanes, repeat: Value, filler: float) -> Value:
    """One repeat as a vector, with `filler` in the lanes that are masked off."""
    code, sweep, lanes = frame.code, source.sweep, BLOCK // source.dtype.size
    in_use = lanes_in_use(sweep, repeat)
    blocks = []
    for first in range(0, sweep.width, lanes):
        # A block past the last one in use may lie outside UB, so the first is read in its place.
        address = (in_use > first).choose(lane_address(frame, source, repeat, first), frame.address(source.operand))
        blocks.append(load_bits(code, address, source.dtype, lanes))
    words = [mask_word(sweep, in_use, code.constant(first)).view(BIT) for first in range(0, sweep.width, MASK_WORD)]
    return concatenate(words).choose(decode(concatenate(blocks), source.dtype), filler)


def _reduce_repeats(name: str, results: int, frame: Frame) -> None:
    """Reduce each repeat pairwise until `results` are left, and store those that the footprint holds."""
    source, dtype, target = frame.lanes()["a"], frame.o.dtype, frame.strided("dst")
    ((repeats, stride),) = target.loops
    staged = frame.code.local(results * dtype.size)
    with frame.code.loop(repeats) as repeat:
        values = _whole_repeat(frame, source, repeat, filler=REDUCTIONS[name][1])
        while (lanes := values.lanes or 1) > results:
            values = COMBINE[name](values.shuffle(range(0, lanes, 2)), values.shuffle(range(1, lanes, 2)))
            if name == "add":
                values = rounded_to(values, dtype)
        frame.code.store(staged, encode(values, dtype))
        frame.code.copy(frame.address("dst") + repeat * stride, staged, target.run)


for _name in COMBINE:
    kernel(f"vc{_name}")(partial(_reduce_repeats, _name, 1))
    kernel(f"vcg{_name}")(partial(_reduce_repeats, _name, BLOCKS))


@kernel("vbrcb")
def vbrcb(frame: Frame) -> None:
    code, dtype = frame.code, frame.o.dtype
    (repeats, repeat_stride), (blocks, block_stride) = frame.strided("dst").loops
    with code.loop(repeats) as repeat:
        elements = load_bits(code, frame.address("a") + repeat * (blocks * dtype.size), dtype, blocks)
        for block in range(blocks):
            address = frame.address("dst") + repeat * repeat_stride + block * block_stride
            code.store(address, elements.shuffle([block] * (BLOCK // dtype.size)))


@kernel("vgather")
def vgather(frame: Frame) -> None:
    code, dtype = frame.code, frame.o.dtype
    undefined = code.local(8)
    code.store(undefined, code.constant(-1))

    def body(chunk: Chunk) -> None:
        offsets = chunk.read("offsets").to(WORD) & -dtype.size
        inside = offsets + dtype.size <= frame.o.table_bytes
        addresses = inside.choose(offsets + frame.address("table"), undefined)
        chunk.write(code.pack([load_bits(code, addresses[lane], dtype, None) for lane in range(chunk.lanes)]))

    for_each_chunk(frame, body)
