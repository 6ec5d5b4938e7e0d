"""A kernel with its dependences, for people to read."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from compiler.analysis.dependence import Dependence, Dependences
from compiler.analysis.ranges import kernel_ranges
from compiler.ir.nodes import Block, Kernel, Stmt
from compiler.ir.text import format_kernel, format_node
from compiler.ir.traverse import with_blocks


def _graphs(kernel: Kernel) -> Iterator[Dependences]:
    return (graph for graph in Dependences(kernel.body, kernel_ranges(kernel)).walk() if graph.block)


def _describe(edge: Dependence) -> str:
    return f"{edge.hazard} {edge.sink.buffer.name}" + (f" distance {edge.distance}" if edge.distance else "")


def ir_text(kernel: Kernel) -> str:
    """The IR, each statement noted with its number in its block and the edges that reach it."""
    graphs = {id(graph.block): graph for graph in _graphs(kernel)}

    def notes(block: Block) -> Mapping[int, str]:
        graph = graphs[id(block)] if id(block) in graphs else None
        incoming: dict[int, dict[str, None]] = defaultdict(dict)
        for source, sink, edge in graph.edges() if graph else ():
            incoming[sink][f"{_describe(edge)} from {source}"] = None
        linked = [position for position, degree in graph.graph.degree if degree] if graph else []
        return {position: f"[{position}] {', '.join(incoming[position])}".rstrip() for position in linked}

    return format_kernel(kernel, notes)


def graph_dot(kernel: Kernel) -> str:
    """The dependence graph of every block, as one DOT file with a cluster each. Carried edges are dashed."""

    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    def title(stmt: Stmt) -> str:
        return quoted(format_node(with_blocks(stmt, [(), ()])).strip().splitlines()[0])

    lines = [f"digraph {quoted(kernel.name)} {{", "  node [shape=box, fontname=monospace];"]
    for number, graph in enumerate(_graphs(kernel)):
        lines += [
            f"  subgraph cluster_{number} {{",
            f"    label={title(graph.owner) if graph.owner else quoted(kernel.name)};",
        ]
        lines += [f"    b{number}_{position} [label={title(stmt)}];" for position, stmt in enumerate(graph.block)]
        edges = dict.fromkeys(
            (source, sink, _describe(edge), bool(edge.distance)) for source, sink, edge in graph.edges()
        )
        for source, sink, text, carried in edges:
            style = ", style=dashed, constraint=false" if carried else ""
            lines.append(f"    b{number}_{source} -> b{number}_{sink} [label={quoted(text)}{style}];")
        lines.append("  }")
    return "\n".join([*lines, "}", ""])
