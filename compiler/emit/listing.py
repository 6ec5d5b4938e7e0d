"""A lowered kernel as a listing: its signature, its launches, and a function for each stream."""

from compiler.analysis.ranges import inside, kernel_ranges
from compiler.emit.expressions import ScalarCode
from compiler.emit.simd import with_callees
from compiler.emit.stream import write_stream
from compiler.errors import CompileError
from compiler.ir.arithmetic import as_index, minimum, product
from compiler.ir.build import ONE, Names
from compiler.ir.nodes import Buffer, Call, Const, Expr, Kernel, Launch, Scope, Var
from compiler.ir.traverse import buffers_in
from compiler.options import Context
from compiler.simt.emit import ThreadFunctions
from isa_spec import listing
from isa_spec.listing import BLOCK_INDEX, SUB_BLOCK, Extent, Listing, Location, Named, Role, register_name
from isa_spec.machine import Core, Memory

_SIZE_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "floormod": "%", "min": "min", "max": "max"}


def emit_listing(kernel: Kernel, context: Context) -> Listing:
    platform, notices, threads = context.platform, context.notices, ThreadFunctions(context, _buffer)
    roles, names = dict(kernel.roles), Names()
    own = {param.name for param in kernel.params}
    storages = dict.fromkeys(buffer.storage for buffer in buffers_in(kernel.body))
    scratch = [buffer for buffer in storages if buffer.memory is Memory.GM and buffer.name not in own]
    params = [_parameter(param, roles.get(param.name, Role.INPUT)) for param in kernel.params]
    functions: list[listing.Function] = []
    launches = []
    for launch in (stmt for stmt in kernel.body if isinstance(stmt, Launch)):
        streams = {s.core: _function(kernel, launch, s, names, threads) for s in launch.body if isinstance(s, Scope)}
        for stream in streams.values():
            functions += with_callees(threads.with_room(stream), kernel.name, names)
        cube, vector = (streams[core].name if core in streams else None for core in (Core.CUBE, Core.VECTOR))
        launches.append(listing.Launch(_extent(launch.blocks, launch.loc), cube, vector, launch.vector_cores))
    return Listing(
        name=kernel.name,
        platform=platform.source,
        params=(*params, *(_parameter(buffer, Role.WORKSPACE) for buffer in scratch)),
        symbols=tuple(symbol.name for symbol in kernel.symbols),
        returns=tuple(name for name, role in kernel.roles if role is Role.OUTPUT),
        functions=(*functions, *threads.functions.values()),
        launches=tuple(launches),
        check_shapes=kernel.check_shapes,
        notices=tuple({(n.kind, n.message, n.location): n for n in (*kernel.notices, *notices)}.values()),
    )


def _parameter(param: Buffer | Var, role: Role) -> listing.Tensor | listing.Scalar:
    if isinstance(param, Var):
        return listing.Scalar(param.name, param.dtype)
    shape = tuple(_extent(extent, param.loc) for extent in param.shape)
    if param.strides:
        last = sum(((extent - 1) * stride for extent, stride in zip(param.shape, param.strides, strict=True)), ONE)
        span = _extent(last * minimum(product(param.shape), 1), param.loc)  # 0 if there are no elements
        strides = tuple(_extent(stride, param.loc) for stride in param.strides)
        return listing.Tensor(param.name, role, param.dtype, (span,), shape, strides)
    return listing.Tensor(param.name, role, param.dtype, (param.versions, *shape) if param.versions > 1 else shape)


def _extent(value: Expr, loc: Location | None) -> Extent:
    value = as_index(value)
    if isinstance(value, Const):
        return int(value.value)
    if isinstance(value, Var):
        return value.name
    if isinstance(value, Call) and value.function in _SIZE_OPERATORS:
        return listing.Size(_SIZE_OPERATORS[value.function], *(_extent(arg, loc) for arg in value.args))
    message = "a grid or a tensor's shape must be known before the launch"
    raise CompileError(message, loc, "use + - * // % min and max on symbolic sizes and integer parameters")


def _function(kernel: Kernel, launch: Launch, scope: Scope, names: Names, threads: ThreadFunctions) -> listing.Function:
    scalars = (var for var in (*kernel.params, *kernel.symbols) if isinstance(var, Var))
    code = ScalarCode({var: Named(register_name(var.name)) for var in scalars}, inside(launch, kernel_ranges(kernel)))
    code.known |= {launch.block: Named(BLOCK_INDEX), launch.sub_block: Named(SUB_BLOCK)}
    code.call_threads = threads.call
    write_stream(code, scope.body)
    on_chip = {buffer.storage for buffer in buffers_in(scope) if buffer.memory is not Memory.GM}
    buffers = sorted(map(_buffer, on_chip), key=lambda buffer: (buffer.memory, buffer.address, buffer.name))
    return listing.Function(names.fresh(f"{kernel.name}_{scope.core}"), scope.core, tuple(buffers), tuple(code.body))


def _buffer(buffer: Buffer) -> listing.Buffer:
    shape = (*buffer.dims[:-1], buffer.pitch) if buffer.pitch else buffer.dims
    shape = (buffer.versions, *shape) if buffer.versions > 1 else shape
    memory = Memory(buffer.memory)
    return listing.Buffer(
        buffer.name, memory, buffer.address or 0, buffer.bytes, buffer.dtype, shape, str(buffer.layout)
    )
