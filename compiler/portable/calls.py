"""The call of TileLang-Ascend for each operation and instruction that the other steps leave."""

import json
import math
from collections.abc import Iterator
from typing import Any

from compiler.analysis.regions import element_offset
from compiler.ir.arithmetic import bounds, compare, divides, product
from compiler.ir.build import ONE, TRUE, ZERO, call, cast, constant, expr
from compiler.ir.nodes import Address, Call, Const, Expr, Instr, Lanes, Map, Op, Spread, Stmt, View
from compiler.lowering.operand import is_contiguous, start_of
from compiler.operations.printing import pieces_of
from compiler.options import Context
from compiler.portable.omissions import unsayable
from compiler.portable.places import Places
from compiler.portable.plain import STRIDED_CALLS, fields_of, is_row_expansion, lane_types
from isa_spec.dtypes import DType
from isa_spec.machine import BLOCK, REPEAT, Memory

_LANEWISE = {
    **{f"v{name}": name for name in ("add", "sub", "mul", "div", "max", "min", "abs", "relu", "exp", "ln", "sqrt")},
    **{f"v{name}s": name for name in ("add", "mul", "max", "min")},
    **{f"v{name}": f"bitwise_{name}" for name in ("and", "or", "xor", "not")},
    "vshl": "bitwise_lshift",
    "vshr": "bitwise_rshift",
    "vrsqrt": "rsqrt",
    "vrec": "reciprocal",
    "vlrelu": "leaky_relu",
    "vaxpy": "axpy",
    "vmla": "mul_add_dst",
    "vdup": "fill",
}
_HOW = {"add": "sum", "max": "max", "min": "min"}
_ORDERS = {"index": "ONLY_INDEX", "index_value": "INDEX_VALUE", "value_index": "VALUE_INDEX"}
_FLOAT_OF = {2: DType.F16, 4: DType.F32}
_MOST_MATRICES = 16


class Calls:
    def __init__(self, places: Places, context: Context) -> None:
        self._places, self._scalar, self._context = places, places.scalars, context
        self._atomic = False

    def lines(self, stmt: Stmt) -> list[str]:
        if isinstance(stmt, Map):
            return [self._broadcast(stmt)]
        if isinstance(stmt, Op):
            write = getattr(self, f"_{stmt.operation.name}", None)
            if write is None:
                raise unsayable(f"the operation {stmt.operation.name.replace('_', ' ')}", stmt.loc)
            return list(write(stmt))
        if not isinstance(stmt, Instr):
            raise unsayable(f"a {type(stmt).__name__} region", stmt.loc)
        line = self._instruction(stmt, stmt.opcode.mnemonic, fields_of(stmt))
        return [line] if line else []

    def _in_ub(self, view: View, one_row: bool = False) -> str:
        return self._places.run(start_of(view).address, product(view.extents), view.buffer.dtype, one_row=one_row)

    def _copy(self, op: Op) -> Iterator[str]:
        src, dst, box = op["src"], op["dst"], self._places.box
        gm, tile = (src, dst) if src.buffer.memory is Memory.GM else (dst, src)
        keywords = "".join(
            f", {keyword}=True"
            for name, keyword in (("relu", "enable_relu"), ("transpose", "transpose"))
            if op.flag(name)
        )
        if dst.buffer.memory is Memory.L1 and self._may_be_short(src, dst):
            yield from self._into_own_buffer(src, dst)
            return
        if (
            "pad" in op.args
            and dst.buffer.dtype.bits in (16, 32)
            and repr(getattr(op["pad"], "value", "")) not in ("0", "0.0")
        ):
            keywords += f", pad_value={self._scalar(op['pad'])}"
        is_one_row = tile.buffer.memory is Memory.UB and all(extent == ONE for extent in gm.extents[:-1])
        texts = [self._in_ub(view) if view is tile and is_one_row else box(view) for view in (src, dst)]
        texts[0] = self._source(*texts)
        if "atomic" in op.args and keywords:
            raise unsayable("an atomic copy with a ReLU", op.loc)
        yield (
            f"T.tile.atomic_add({texts[1]}, {texts[0]})"
            if "atomic" in op.args
            else f"T.copy({', '.join(texts)}{keywords})"
        )

    def _source(self, src: str, dst: str) -> str:
        """Two whole buffers would have to agree in shape."""
        return src if "[" in dst else self._places.as_slice(src)

    def _may_be_short(self, gm: View, tile: View) -> bool:
        """Of a load into one of several matrices."""
        ends = zip(gm.origin, gm.extents, gm.buffer.shape, strict=True)
        inside = all(compare("le", start + extent, size, self._scalar.ranges) == TRUE for start, extent, size in ends)
        several = math.prod(tile.buffer.dims[:-2]) * tile.buffer.storage.versions > 1
        return several and not (inside and product(gm.extents) == product(tile.extents))

    def _into_own_buffer(self, gm: View, tile: View) -> Iterator[str]:
        """A card zeroes the rest of a short tile only at the very start of a buffer."""
        buffer = tile.buffer
        each = math.prod(buffer.matrix)
        index = element_offset(buffer, (*tile.origin[:-2], ZERO, ZERO)) // each if len(tile.origin) > 2 else ZERO
        index += (buffer.storage.slot or ZERO) * math.prod(buffer.dims[:-2])
        low, high = bounds(index, self._scalar.ranges)
        numbers = range(max(low, 0), min(high + 1, math.prod(buffer.dims[:-2]) * buffer.storage.versions))
        if len(numbers) > _MOST_MATRICES:
            raise unsayable(f"a ragged load into one of {len(numbers)} matrices of {buffer.name}", self._scalar.loc)
        for number in numbers:
            if len(numbers) > 1:
                test = f"{self._scalar.condition(compare('eq', index, number))}:"
                yield "else:" if number == numbers[-1] else f"{'if' if number == numbers[0] else 'elif'} {test}"
            copy = f"T.copy({self._places.as_slice(self._places.box(gm))}, {self._places.matrix_at(tile, number)})"
            yield "    " * (len(numbers) > 1) + copy

    def _mma(self, op: Op) -> Iterator[str]:
        init = f", init={self._scalar.condition(op['init'])}" if "init" in op.args else ""
        yield f"T.mma({', '.join(self._places.box(op[name]) for name in 'abc')}{init})"

    def _reduce(self, op: Op) -> Iterator[str]:
        src, dst, options = op["src"], op["dst"], ", clear=False" * op.flag("accumulate")
        rank = len(src.extents)
        along_rows = (constant(op["axis"]) or 0) % rank == rank - 1
        rows, cols = (constant(extent) or 0 for extent in (ONE, *src.extents)[-2:])
        start, dtype = start_of(src).address, src.buffer.dtype
        if rows == 1 and along_rows and is_contiguous(src):
            source = self._places.run(start, expr(cols), dtype, one_row=True, most_axes=3)
        else:
            pitch = src.buffer.matrix[1]
            source = self._places.rows(start, dtype, rows, pitch, pitch)
            options += f", real_shape=[{rows}, {cols}]" * (pitch != cols)
        results = self._places.run(start_of(dst).address, expr(rows if along_rows else cols), dtype, one_row=True)
        results = self._places.as_slice(results)
        yield f"T.reduce_{_HOW[op['how']]}({source}, {results}, dim={-1 if along_rows else 0}{options})"

    def _transpose(self, op: Op) -> Iterator[str]:
        sides = (op["dst"], op["src"])
        shapes = ([constant(extent) or 0 for extent in view.extents[-2:]] for view in sides)
        names = (
            self._places.alone(start_of(v).address, v.buffer.dtype, *s) for v, s in zip(sides, shapes, strict=True)
        )
        yield f"T.tile.transpose({', '.join(names)})"

    def _printf(self, op: Op) -> Iterator[str]:
        pieces = list(pieces_of(op))
        shown = (each for _, each in pieces if each is not None)
        values = (self._places.whole(each.buffer) if isinstance(each, View) else self._scalar(each) for each in shown)
        yield f"T.printf({', '.join([json.dumps(''.join(text for text, _ in pieces)), *values])})"

    def _dump(self, op: Op) -> Iterator[str]:
        shape = tuple(map(int, op["shape"].split()))
        label, count = self._scalar(op["label"]), self._scalar(op["count"])
        yield f"T.dump_tensor({self._places.whole(op['src'].buffer)}, {label}, {count}, {shape})"

    def _broadcast(self, stmt: Map) -> str:
        assert isinstance(stmt.value, Lanes)
        rows, cols = (constant(extent) or 0 for extent in stmt.dst.extents[-2:])
        source, dtype, of_column = stmt.value.view, stmt.value.dtype, stmt.value.spread is Spread.COLUMN
        target = self._places.rows(start_of(stmt.dst).address, dtype, rows, cols, cols)
        start = start_of(source).address
        line = (
            self._places.column(start, dtype, rows)
            if of_column
            else self._places.run(start, expr(cols), dtype, one_row=True)
        )
        return f"T.tile.broadcast({target}, {line}, axis={int(of_column)})"

    def _instruction(self, stmt: Instr, name: str, o: dict[str, Any]) -> str | None:
        scalar, run = self._scalar, self._places.run
        match name:
            case "set_flag" | "wait_flag":
                return f'T.{name}("{o["src"]}", "{o["dst"]}", {scalar(o["id"])})'
            case "barrier":
                return "T.barrier_all()" if o["pipe"] == "all" else f'T.pipe_barrier("{o["pipe"]}")'
            case "set_cross" if constant(o["mode"]) in (0, 1, 2):
                mode = f", mode={scalar(o['mode'])}" * (constant(o["mode"]) != 2)
                return f'T.set_cross_flag("{o["pipe"]}", {scalar(o["id"])}{mode})'
            case "wait_cross":
                return f"T.wait_cross_flag({scalar(o['id'])})"
            case "wait_cross_pipe" if constant(o["mode"]) != 4:
                return f'T.wait_cross_flag({scalar(o["id"])}, "{o["pipe"]}")'
            case "flush_cache":
                whole_cache = self._places.any_tensor(), '"ENTIRE_DATA_CACHE"', '"CACHELINE_OUT"'
                return self._tile("datacachecleanandinvalid_experiment", *whole_cache)
            case "set_deq_scale":
                return f"T.set_deq_scale({scalar(o['scale'])})"
            case "set_atomic" if o["mode"] in ("add", "off"):
                self._atomic = o["mode"] == "add"
                return None
            case "copy_gm_ub" | "copy_ub_gm":
                count = o["bytes"] // o["dtype"].size
                src, dst = (run(o[side], count, o["dtype"], one_row=True) for side in ("src", "dst"))
                src = self._source(src, dst)
                return f"T.tile.atomic_add({dst}, {src})" if self._atomic else f"T.copy({src}, {dst})"
            case "vbrcb":
                dtype = self._type_of(o["dst"], o["dtype"])
                regions = (self._places.onwards(o[side], dtype) for side in ("dst", "a"))
                return self._tile("brcb_experiment", *regions, o["repeat"], o["dst_blk"], o["dst_rep"])
            case "vgatherb":
                dtype = self._type_of(o["dst"], DType.U16)
                table, offsets = (
                    run(o["table"], o["table_bytes"] // 2, dtype),
                    self._places.onwards(o["offsets"], DType.U32),
                )
                dst = self._places.onwards(o["dst"], dtype)
                return self._tile("gatherb", dst, table, offsets, o["repeat"], o["dst_blk"], o["dst_rep"])
            case "vpick" | "vtranspose":
                pattern = [f'"{o["pattern"].upper()}"'] if name == "vpick" else []
                buffers = (self._places.whole(o[side].buffer) for side in ("dst", "a"))
                return self._tile("gather_mask" if pattern else "transpose", *buffers, *pattern)
            case "vsort32":
                count, dtype = o["repeat"] * 32, o["dtype"]
                dst = run(o["dst"], count * 8 // dtype.size, dtype)
                return self._tile("sort32", dst, run(o["scores"], count, dtype), run(o["tags"], count, DType.U32))
        if name in STRIDED_CALLS:
            return self._within_repeats(stmt, name, o)
        if stmt.mask and is_row_expansion(stmt, self._context):
            dtype, rows = o["dtype"], constant(o["repeat"]) or 0
            widths = (("dst", REPEAT), ("a", REPEAT), ("b", BLOCK))
            regions = (
                self._places.rows(
                    o[side], dtype, rows, width // dtype.size, o[f"{side}_rep"].value * BLOCK // dtype.size
                )
                for side, width in widths
            )
            return self._tile(f"row_expand_{name[1:]}_experiment", *regions)
        if stmt.mask and stmt.mask.counter and (line := self._on_runs(stmt, name, o, stmt.mask.lanes)):
            return line
        raise unsayable(f"the instruction {name}", stmt.loc)

    def _tile(self, name: str, *arguments: str | Expr) -> str:
        return (
            f"T.tile.{name}({', '.join(each if isinstance(each, str) else self._scalar(each) for each in arguments)})"
        )

    @staticmethod
    def _type_of(address: Address, raw: DType) -> DType:
        """For an instruction that only moves bits: the buffer's own type, where it will do."""
        own = address.buffer.storage.dtype
        return own if own.bits == raw.bits else raw

    def _on_runs(self, stmt: Instr, name: str, o: dict[str, Any], count: Expr) -> str | None:
        places, (types, _) = self._places, lane_types(stmt, self._context)
        dtype, most = o["dtype"], bounds(count, self._scalar.ranges)[1]

        def runs(*sides: str, as_type: DType | None = None) -> list[str]:
            return [places.run(o[side], count, as_type or types[side]) for side in sides if side in o]

        if name in _LANEWISE:
            value = [cast(o["scalar"], dtype) if name not in ("vshl", "vshr") else o["scalar"]] if "scalar" in o else []
            return self._tile(_LANEWISE[name], *runs("dst", "a", "b"), *value)
        match name:
            case "vcopy" if divides(BLOCK, count * dtype.size):
                src, dst = runs("a", "dst", as_type=self._type_of(o["dst"], dtype))
                return f"T.copy({self._source(src, dst)}, {dst})"
            case "vcopy":  # a card's copy would drop what is under a block
                dst, src = (places.run(o[side], count * (dtype.size // 2), DType.U16) for side in ("dst", "a"))
                return self._tile("bitwise_or", dst, src, src)
            case "vconv":
                exact = o["to"].is_float and (o["to"].bits > dtype.bits or (dtype, o["to"]) == (DType.I32, DType.F16))
                mode = "NONE" if exact and o["rounding"] == "rint" else o["rounding"].upper()
                return self._tile("cast", *runs("dst", "a"), f'"CAST_{mode}"', count)
            case "vramp":
                return self._tile("createvecindex", places.alone(o["dst"], dtype, most), cast(o["scalar"], dtype))
            case "vgather":
                moved = self._type_of(o["dst"], dtype)
                table = places.run(o["table"], o["table_bytes"] // dtype.size, moved)
                return self._tile(
                    "gather", *runs("dst", as_type=moved), table, places.run(o["offsets"], count, DType.U32), "0"
                )
            case "vcmp" | "vcmps":
                (other,) = runs("b") or (cast(o["scalar"], dtype),)
                bits = places.run(o["dst"], count // 8, DType.U8)
                return self._tile("compare", bits, *runs("a"), other, f'"{o["test"].upper()}"')
            case "vsel" | "vsels" if dtype.size in _FLOAT_OF:
                moved, bits = _FLOAT_OF[dtype.size], places.alone(o["bits"], DType.U8, -(-most // 8))
                regions = [places.run(o[side], count, moved, one_row=True) for side in ("dst", "a")]
                if name == "vsel":
                    second, mode = places.alone(o["b"], moved, most), "TENSOR"
                else:
                    second, mode = self._bits_as(o["scalar"], moved), "SCALAR"
                return self._tile("select", regions[0], bits, regions[1], second, f'"VSEL_TENSOR_{mode}_MODE"')
        return None

    def _bits_as(self, bits: Expr, dtype: DType) -> str:
        if isinstance(bits, Call) and bits.function == "reinterpret" and bits.args[0].type is dtype:
            (source,) = bits.args
            text = self._scalar(source)
            # A name may stand for an element, which a card's select does not take.
            return text if isinstance(source, Const) else f"T.{dtype.long_name}({text})"
        value = call("reinterpret", bits, dtype=dtype)
        is_nan = isinstance(value, Const) and math.isnan(value.value)  # whose other bits must be kept
        return self._scalar(Call("reinterpret", (bits,), dtype) if is_nan else value)

    def _within_repeats(self, stmt: Instr, name: str, o: dict[str, Any]) -> str:
        assert stmt.mask is not None
        regions = [self._places.onwards(o[side], o["dtype"]) for side in ("dst", "a")]
        how, step, strides = _HOW[name[-3:]], constant(o["dst_stride"]) or 0, (o["a_blk"], o["a_rep"])
        each = 8 if name.startswith("vcg") else len(o.get("order", "value").split("_"))
        if step % each:
            raise unsayable(f"{name} with a dst_stride of {step}", stmt.loc)
        if name.startswith("vcg"):
            return self._tile(
                f"block_reduce_{how}", *regions, o["repeat"], stmt.mask.lanes, str(step // each), *strides
            )
        order = [] if how == "sum" else [f'"ORDER_{_ORDERS.get(o.get("order", ""), "ONLY_VALUE")}"']
        return self._tile(
            f"wholereduce{how}", *regions, stmt.mask.lanes, o["repeat"], str(step // each), *strides, *order
        )
