"""The prim_func of a kernel whose addresses and flags are all decided.

TileLang-Ascend has one grid for each function. Several launches become one grid over all the cores, which take each
launch's blocks in turn and meet between launches.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from compiler.analysis.ranges import after, inside, kernel_ranges
from compiler.ir.arithmetic import bounds, ceil_div, compare
from compiler.ir.build import TRUE, ZERO, cast, constant, expr, instr
from compiler.ir.nodes import (
    Assign,
    Block,
    Buffer,
    Expr,
    For,
    If,
    Instr,
    Kernel,
    Launch,
    Load,
    Rotate,
    Scope,
    Stmt,
    Store,
    Var,
    While,
)
from compiler.ir.traverse import buffers_in, leaves, statements
from compiler.options import Context
from compiler.portable.calls import Calls
from compiler.portable.omissions import unsayable
from compiler.portable.places import ALLOCATORS, Places
from compiler.portable.scalars import Text
from isa_spec.dtypes import DType
from isa_spec.listing import Role
from isa_spec.machine import Core, Memory
from isa_spec.record import Effect

_INDENT = "    "


@dataclass(frozen=True)
class Program:
    name: str
    """Of the function that returns the prim_func."""
    text: str
    """That function, with its `tilelang.jit`."""
    parameters: dict[str, str]
    """The Python name of each parameter and symbolic size."""


def write_program(kernel: Kernel, context: Context, name: str) -> Program:
    return _Writer(kernel, context).program(name)


def _indented(lines: Iterable[str]) -> list[str]:
    return [line and _INDENT + line for line in lines] or [f"{_INDENT}pass"]


def _tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _is_spread(launch: Launch) -> bool:
    """Whether each block is one vector core on its own, so that two of them can share an AI Core."""
    signals = any(
        isinstance(stmt, Instr) and stmt.opcode.effect is Effect.SET_CROSS for stmt in statements(launch.body)
    )
    cores = {scope.core for scope in launch.body if isinstance(scope, Scope)}
    return launch.vector_cores == 1 and Core.CUBE not in cores and not signals


class _Writer:
    def __init__(self, kernel: Kernel, context: Context) -> None:
        self.kernel, self.context, self.places = kernel, context, Places()
        self.scalars, self.calls = self.places.scalars, Calls(self.places, context)
        self.scalars.ranges = kernel_ranges(kernel)
        self._declared: set[Var] = set()
        self._periods: dict[Var, int] = {}
        """Of each variable that goes round versions or ids."""

    def program(self, wanted: str) -> Program:
        kernel, roles = self.kernel, dict(self.kernel.roles)
        in_gm = (buffer.storage for buffer in buffers_in(kernel.body) if buffer.memory is Memory.GM)
        params = list(dict.fromkeys((*kernel.params, *in_gm)))
        names = {var.name: self._bind(var, var.dtype) for var in (*kernel.symbols, *params) if isinstance(var, Var)}
        names |= {param.name: self.places.whole(param) for param in params if isinstance(param, Buffer)}
        factory, function = self.places.name(wanted), self.places.name("main")
        body = self._grid([stmt for stmt in kernel.body if isinstance(stmt, Launch)])
        self.scalars.ranges = kernel_ranges(kernel)
        positions = {param.name: position for position, param in enumerate(params)}
        outputs = [positions[name] for name, role in kernel.roles if role is Role.OUTPUT]
        workspaces = [
            position
            for position, param in enumerate(params)
            if roles.get(param.name) is Role.WORKSPACE or position >= len(kernel.params)
        ]
        settings = [f"out_idx={outputs}"] * bool(outputs) + [f"workspace_idx={workspaces}"] * bool(workspaces)
        symbols = [f'{names[each.name]} = T.symbolic("{each.name}")' for each in kernel.symbols]
        signature = _indented(f"{names[param.name]}: {self._annotation(param)}," for param in params) if params else []
        inner = [
            *symbols,
            *[""] * bool(symbols),
            "@T.prim_func",
            f"def {function}(",
            *signature,
            "):",
            *_indented(body),
        ]
        lines = [f"@tilelang.jit({', '.join([*settings, 'platform=PLATFORM', 'pass_configs=PASS_CONFIGS'])})"]
        lines += [f"def {factory}():", *_indented([*inner, "", f"return {function}"])]
        return Program(factory, "\n".join(lines) + "\n", names)

    def _bind(self, var: Var, dtype: DType | None) -> str:
        known = self.scalars.variables.get(var)
        self.scalars.variables[var] = Text(known.text if known else self.places.name(var.name), dtype)
        return self.scalars.variables[var].text

    def _annotation(self, param: Buffer | Var) -> str:
        if isinstance(param, Var):
            return f"T.{param.dtype.long_name}"
        shape = [expr(param.versions)] * (param.versions > 1) + list(param.shape or [expr(1)])
        return f'T.Tensor({_tuple(list(map(self.scalars, shape)))}, "{param.dtype.long_name}")'

    def _grid(self, launches: list[Launch]) -> list[str]:
        alone = launches[0] if len(launches) == 1 else None
        as_it_is = alone is not None and not _is_spread(alone)
        cid, vid = (alone.block, alone.sub_block) if alone and as_it_is else (Var("%cid"), Var("%vid"))
        for var, name in ((cid, "cid"), (vid, "vid")):
            self.scalars.variables[var] = Text(self.places.name(var.name if as_it_is else name), DType.I32)
        if alone:
            blocks = alone.blocks if as_it_is else ceil_div(alone.blocks, 2)
        else:
            blocks = expr(self.context.platform.cube_cores if launches else 1)
        head = f"with T.Kernel({self.scalars(blocks)}, is_npu=True) as ({self.scalars(cid)}, {self.scalars(vid)}):"
        if alone and as_it_is and alone.vector_cores == 1:
            head = f"with T.Kernel({self.scalars(blocks)}, is_npu=True, threads=1) as {self.scalars(cid)}:"
            self.scalars.variables[vid] = Text("0", None)
        outer = {**self.scalars.ranges, cid: (0, max(bounds(blocks, self.scalars.ranges)[1] - 1, 0)), vid: (0, 1)}
        body: list[str] = []
        for launch in launches:
            body += ["T.sync_all()"] * bool(body)
            for scope in (each for each in launch.body if isinstance(each, Scope)):
                stream = scope.body
                self.scalars.ranges = inside(launch, outer) if as_it_is else outer
                self._declared.clear()
                stream = (*self._variables(stream), *stream)
                if not as_it_is:
                    stream = self._in_turn(launch, stream, cid, vid, blocks if alone is None else None)
                body += [f'with T.Scope("{scope.core[0].upper()}"):', *_indented(self._block(stream))]
        return [head, *_indented([*self._declarations(), *body])]

    def _in_turn(self, launch: Launch, stream: Block, cid: Var, vid: Var, cores: Expr | None) -> Block:
        """The stream for each block that falls to this core. With no `cores`, there is one for every block."""
        spread = _is_spread(launch)
        if launch.vector_cores == 1 and not spread:
            raise unsayable("a block with one vector core beside other launches", launch.loc)
        first, ranges = cid * 2 + vid if spread else cid, self.scalars.ranges
        step = 0 if cores is None else (constant(cores) or 0) * (2 if spread else 1)
        turn = Var(self.context.names.fresh("turn"))
        turns = ceil_div(launch.blocks, step) if step else expr(1)
        several = bounds(turns, ranges)[1] > 1
        block = first + turn * step if several else first
        drain = [instr("barrier.all")] * several
        indices = Assign(launch.block, block), Assign(launch.sub_block, ZERO if spread else vid)
        used = [index for index in indices if any(index.var in leaves(stmt) for stmt in stream)]
        stream = (*used, *stream, *drain)
        exists = compare("lt", block, launch.blocks, {**ranges, turn: (0, max(bounds(turns, ranges)[1] - 1, 0))})
        stream = stream if exists == TRUE else (If(exists, stream),)
        return (For(turn, ZERO, turns, stream),) if several else stream

    def _variables(self, stream: Block) -> Iterator[Stmt]:
        """Each mutable variable's first assignment, which declares it."""
        rotated = {stmt.slot: stmt.versions for stmt in statements(stream) if isinstance(stmt, Rotate)}
        slots = {buffer.storage.slot: buffer.storage.versions for buffer in buffers_in(stream) if buffer.storage.slot}
        self._periods = slots | rotated
        self.scalars.ranges = {**self.scalars.ranges, **{var: (0, n - 1) for var, n in self._periods.items()}}
        assigned = (stmt.var for stmt in statements(stream) if isinstance(stmt, Assign))
        named = (leaf for stmt in stream for leaf in leaves(stmt) if isinstance(leaf, Var))
        for var in sorted({*self._periods, *assigned, *named}, key=lambda var: var.name):
            if var.mutable:
                yield Assign(var, cast(ZERO, var.dtype))

    def _declarations(self) -> Iterator[str]:
        addresses = []
        for buffer, name in self.places.declared.items():
            storage, shape = buffer.storage, _tuple(list(map(self.scalars, buffer.shape)))
            if storage.memory is not Memory.GM:
                yield f'{name} = T.alloc_{ALLOCATORS[Memory(storage.memory)]}({shape}, "{buffer.dtype.long_name}")'
                addresses.append(f"{_INDENT}{name}: {(storage.address or 0) + buffer.offset},")
            elif name != self.places.whole(storage):
                yield f'{name} = T.view({self.places.whole(storage)}, {shape}, "{buffer.dtype.long_name}")'
        if addresses:
            yield from ("T.annotate_address({", *addresses, "})")

    def _block(self, block: Block) -> list[str]:
        outer, lines = self.scalars.ranges, []
        for stmt in block:
            self.scalars.loc = stmt.loc
            lines += self._statement(stmt)
            self.scalars.ranges = after(stmt, self.scalars.ranges)
        self.scalars.ranges = outer
        return lines

    def _nested(self, stmt: Stmt, block: Block, branch: int = 0) -> list[str]:
        outer, self.scalars.ranges = self.scalars.ranges, inside(stmt, self.scalars.ranges, branch)
        lines = _indented(self._block(block))
        self.scalars.ranges = outer
        return lines

    def _statement(self, stmt: Stmt) -> list[str]:
        text = self.scalars
        match stmt:
            case Assign(var=var) if var.mutable and var not in self._declared:
                self._declared.add(var)
                dtype = DType.I32 if var in self._periods else var.dtype
                return [f'{self._bind(var, dtype)} = T.alloc_var("{dtype.long_name}")']
            case Assign(var=var) if var.mutable:
                return [f"{text(var)} = {text(stmt.value)}"]
            case Assign(var=var):
                value = text.of(stmt.value)
                if var.dtype is not DType.I64 or value.dtype not in (None, DType.I32, DType.I64):
                    value = Text(text.typed(stmt.value, var.dtype), var.dtype)
                return [f"{self._bind(var, value.dtype)} = {value.text}"]
            case Rotate():
                return [f"{text(stmt.slot)} = ({text(stmt.slot)} + 1) % {stmt.versions}"]
            case Store():
                stored = text(cast(stmt.value, stmt.buffer.dtype) if stmt.buffer.dtype is DType.BOOL else stmt.value)
                return [f"{self.places.element(Load(stmt.buffer, stmt.indices))} = {stored}"]
            case For():
                limits = [text(stmt.stop)] if stmt.start == ZERO else [text(stmt.start), text(stmt.stop)]
                head = f"for {self._bind(stmt.var, DType.I32)} in T.serial({', '.join(limits)}):"
                return [head, *self._nested(stmt, stmt.body)]
            case While():
                return [f"while {text.condition(stmt.condition)}:", *self._nested(stmt, stmt.body)]
            case If():
                lines = [f"if {text.condition(stmt.condition)}:", *self._nested(stmt, stmt.then)]
                return [*lines, "else:", *self._nested(stmt, stmt.orelse, 1)] if stmt.orelse else lines
        self.places.bindings = []
        lines = self.calls.lines(stmt)
        bindings, self.places.bindings = self.places.bindings, None
        return [*bindings, *lines]
