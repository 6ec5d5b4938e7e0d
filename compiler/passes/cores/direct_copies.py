"""Route each copy from L0C to UB, or from UB to L1: by the chip's own path if it can, and otherwise through GM.

The hidden workspace in GM mirrors the cube core's buffer, once for each block. The store to it stands where the
copy was written, and the load from it where the copy arrives.
"""

from compiler.ir.arithmetic import Ranges
from compiler.ir.build import ONE
from compiler.ir.nodes import Block, Buffer, Launch, Op, Scope, Stmt, View
from compiler.ir.traverse import substitute
from compiler.operations.copy import COPY
from compiler.operations.sync import BARRIER
from compiler.options import Context
from compiler.passes.cores.arrivals import Crossing, hull, lost_writes, mirrored_source
from compiler.passes.cores.direct_paths import DirectPaths
from compiler.passes.cores.sites import Edits, sites
from isa_spec.machine import Core, Memory


def is_direct_copy(stmt: Stmt) -> bool:
    if not isinstance(stmt, Op) or stmt.operation is not COPY:
        return False
    return {stmt["src"].buffer.memory.core, stmt["dst"].buffer.memory.core} == set(Core)


def route_between_cores(body: Block, launch: Launch, ranges: Ranges, context: Context) -> Block:
    everywhere = list(sites(body))
    crossings = [Crossing.at(site, everywhere, launch, ranges) for site in everywhere if is_direct_copy(site.stmt)]
    if not crossings:
        return body
    for crossing in crossings:
        for write in lost_writes(crossing, everywhere):
            name, loc = crossing.op["dst"].buffer.name, crossing.op.loc
            message = f"this write is lost: as on a card, the copy at {loc} lands just before {name} is next read"
            context.portability(message, write.stmt.loc)
    paths, edits = DirectPaths(body, crossings, launch, context), Edits()
    for crossing in paths.crossings:
        if not paths.route(crossing, edits):
            _through_gm(crossing, launch, context, edits)
    return edits.apply(paths.body)


def _through_gm(crossing: Crossing, launch: Launch, context: Context, edits: Edits) -> None:
    op, site, where, writer = crossing.op, crossing.site, crossing.arrival, crossing.writer
    assert not op.flag("packed")
    src, dst = mirrored_source(op, launch), op["dst"]
    mirrored = src if writer is Core.CUBE else dst
    name = context.names.fresh(f"{mirrored.buffer.name}_workspace")
    shape = (launch.blocks, *mirrored.buffer.shape)
    workspace = Buffer(name, dst.buffer.dtype, shape, Memory.GM, handoff=True, temporary=True, loc=op.loc)

    def in_workspace(view: View) -> View:
        return View(workspace, (launch.block, *view.origin), (ONE, *view.extents))

    if writer is Core.CUBE:
        tile = hull(src, {launch.sub_block}, crossing.ranges)
        settings = {"relu": op.flag("relu"), "unit_flag": op.args.get("unit_flag")}
        store = COPY(src=tile if src == op["src"] else op["src"], dst=in_workspace(tile), **settings, loc=op.loc)
        load = COPY(src=in_workspace(src), dst=dst, loc=op.loc)
    else:
        tile = crossing.filled(launch)
        store = COPY(src=src, dst=in_workspace(dst), loc=op.loc)
        load = COPY(src=in_workspace(tile), dst=tile, loc=op.loc)
    edits.instead[site.path] = Scope(writer, (store,))
    steps: list[Stmt] = [substitute(load, where.renamed)]
    if not launch.auto_sync:  # the author cannot order a load that they did not write
        steps = [BARRIER(pipe="all", loc=op.loc), *steps, BARRIER(pipe="all", loc=op.loc)]
    place = (
        edits.before[where.reader.at_depth(where.depth)] if where.reader else edits.after[site.at_depth(where.depth)]
    )
    place += [Scope(writer.other, (step,)) for step in steps]
