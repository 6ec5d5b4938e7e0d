"""The 950 dialect's launches. Statements take effect in program order, and the compiler orders pipes and cores."""

from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from compiler.errors import CompileError
from compiler.ir.nodes import Block, Buffer, For, Launch, Op, Scope, Stmt, Unplaced, Var
from compiler.ir.traverse import blocks_of, buffers_in, rewrite_statements, statements, update_buffers, with_blocks
from compiler.operations.copy import COPY
from compiler.operations.matrix import GEMM, MMA
from compiler.operations.record import with_arguments
from isa_spec.machine import Core, Memory
from tilelang.language import frames
from tilelang.language.builder import Dialect, current
from tilelang.language.constructs import Frame
from tilelang.language.errors import CompileTypeError
from tilelang.language.scalars import describe, static_int
from tilelang.language.tensors import Tensor, whole_buffer


@dataclass
class OpenBlock:
    """The launch that is being read."""

    sub_block: Var
    vector_cores: int
    is_mixed: bool
    versions: dict[str, int] = field(default_factory=dict)

    def both_cores(self) -> Var:
        """The number of the vector core, in a block that from now on has two."""
        if self.is_mixed and self.vector_cores < 2:
            raise CompileError("this needs two vector cores, and the kernel has sids=1")
        self.vector_cores = 2
        return self.sub_block


_ON_CUBE = (Memory.L1, Memory.L0A, Memory.L0B, Memory.L0C, Unplaced.FRAGMENT)
_OPEN: ContextVar[OpenBlock | None] = ContextVar("ascend_block", default=None)


def open_block() -> OpenBlock | None:
    return _OPEN.get()


def Kernel(*blocks: Any, **keywords: Any) -> Frame:
    """A grid of one axis, which yields the block's index. A block has one vector core, or two with `T.dual_copy`."""
    if keywords.get("is_npu"):
        return frames.Kernel(*blocks, **keywords)
    if len(blocks) != 1 or keywords.keys() - {"prelude"}:
        hint = "T.SimtVF(threads=...) starts threads inside it"
        raise CompileError("in the 950 dialect, T.Kernel takes one grid extent and no threads", hint=hint)
    return _launch(blocks[0], vector_cores=1, is_mixed=False)


def MixedKernel(blocks: Any, sids: int = 2) -> Frame:
    """The same, but it yields `(bx, sid)`, where `sid` numbers the block's `sids` vector cores."""
    if static_int(sids, "sids") not in (1, 2):
        raise CompileError(f"sids must be 1 or 2, not {sids}")
    return _launch(blocks, int(sids), is_mixed=True)


def _launch(blocks: Any, vector_cores: int, is_mixed: bool) -> Frame:
    plain = frames.Kernel(blocks, is_npu=True)

    def steps(names: Sequence[str]) -> Iterator[Any]:
        builder = current()
        with plain.open(names) as (block, sub_block):
            state = OpenBlock(sub_block.expr, vector_cores, is_mixed)
            builder.dialect, builder.target, token = Dialect.MAINLINE, "ascend", _OPEN.set(state)
            try:
                yield (block, sub_block) if is_mixed else block
            finally:
                _OPEN.reset(token)
        launch = builder.open_blocks[-1][1].pop()
        assert isinstance(launch, Launch)
        body = _with_versions(_in_program_order(_placed(launch.body)), state.versions)
        if state.vector_cores == 1 and not any(map(_needs_cube, statements(body))):
            body = (Scope(Core.VECTOR, body, loc=launch.loc),)
        automatic = dict.fromkeys(("auto_sync", "combine", "cross_sync", "reuse_memory", "library"), True)
        builder.emit(replace(launch, body=body, vector_cores=state.vector_cores, **automatic))  # type: ignore[arg-type]

    return Frame(steps)


def _needs_cube(stmt: Stmt) -> bool:
    if isinstance(stmt, Scope):
        return stmt.core is Core.CUBE
    return any(buffer.memory in _ON_CUBE for buffer in buffers_in(stmt))


def _placed(body: Block) -> Block:
    """A fragment that no product uses is in UB."""
    products = (stmt for stmt in statements(body) if isinstance(stmt, Op) and stmt.operation in (GEMM, MMA))
    multiplied = {op[name].buffer.storage.name for op in products for name in "abc"}

    def placed(buffer: Buffer) -> Buffer:
        is_plain = buffer.memory is Unplaced.FRAGMENT and buffer.storage.name not in multiplied
        return replace(buffer, memory=Memory.UB) if is_plain else buffer

    body = update_buffers(body, placed)
    for op in (stmt for stmt in statements(body) if isinstance(stmt, Op) and stmt.operation is COPY):
        for side, flag, option in (("src", "relu", "enable_relu"), ("dst", "transpose", "transpose")):
            if op.flag(flag) and op[side].buffer.memory is Memory.UB:
                raise CompileError(f"no product uses {op[side].buffer.name}, so {option} cannot apply to it", op.loc)
    return body


def _in_program_order(body: Block) -> Block:
    def ordered(stmt: Stmt) -> Iterator[Stmt]:
        yield with_arguments(stmt, in_order=True) if isinstance(stmt, Op) and stmt.operation is COPY else stmt

    return rewrite_statements(body, ordered)


def annotate_buffer_versions(versions: Mapping[Tensor, Any]) -> None:
    """Pipeline the innermost loop that holds every use of each buffer, with at least so many stages.

    A buffer that is given 1 keeps a single version, whatever loops around it are pipelined.
    """
    block = open_block()
    if block is None:
        raise CompileError(
            "T.annotate_buffer_versions can be used only inside this dialect's T.Kernel or T.MixedKernel"
        )
    if not isinstance(versions, Mapping):
        raise CompileTypeError(
            f"T.annotate_buffer_versions takes a dict whose keys are buffers, not {describe(versions)}"
        )
    for tensor, given in versions.items():
        buffer = whole_buffer(tensor, "a key of T.annotate_buffer_versions")
        if (count := static_int(given, f"the versions of {buffer.name}")) < 1 or buffer.memory is Memory.GM:
            raise CompileError(f"{buffer.name} cannot have {count} versions: it must be on chip, with at least 1")
        block.versions[buffer.storage.name] = count


def _with_versions(body: Block, versions: Mapping[str, int]) -> Block:
    for name, count in versions.items():
        body = _pipelined(body, name, count) or body
    single = {name for name, count in versions.items() if count == 1}
    return update_buffers(body, lambda buffer: replace(buffer, single=True) if buffer.name in single else buffer)


def _pipelined(block: Block, name: str, count: int) -> Block | None:
    """None if no loop holds every use."""
    users = [n for n, stmt in enumerate(block) if any(buffer.storage.name == name for buffer in buffers_in(stmt))]
    if len(users) != 1 or not blocks_of(outer := block[users[0]]):
        return None
    inner = [_pipelined(body, name, count) for body in blocks_of(outer)]
    if any(inner):
        changed = with_blocks(outer, (new or old for new, old in zip(inner, blocks_of(outer), strict=True)))
    elif isinstance(outer, For):
        changed = replace(outer, stages=max(outer.stages, count))
    else:
        return None
    return (*block[: users[0]], changed, *block[users[0] + 1 :])
