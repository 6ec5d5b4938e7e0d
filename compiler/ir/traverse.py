"""Walking and rewriting the IR. A buffer is a leaf: nothing here looks inside one."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from operator import is_
from typing import Any, TypeVar

from compiler.ir.nodes import (
    Assign,
    Block,
    Buffer,
    Call,
    Const,
    For,
    Fused,
    If,
    Kernel,
    Launch,
    Load,
    Node,
    Parallel,
    Rotate,
    Scope,
    Stmt,
    Store,
    Threads,
    Var,
    While,
)

T = TypeVar("T")
_LEAVES = (Const, Var, Buffer)
_BLOCK_FIELDS: dict[type, tuple[str, ...]] = {
    If: ("then", "orelse"),
    **dict.fromkeys((For, Parallel, Threads, While, Scope, Fused, Launch), ("body",)),
}


def _nodes_in(value: Any) -> Iterator[Node]:
    if isinstance(value, Node):
        yield value
    elif type(value) is tuple:
        for item in value:
            yield from _nodes_in(item)


def children(parent: Node) -> tuple[Node, ...]:
    if isinstance(parent, Call):
        return parent.args
    if isinstance(parent, _LEAVES):
        return ()
    if "children" not in parent.__dict__:
        parent.__dict__["children"] = tuple(_nodes_in(parent._key))
    return parent.__dict__["children"]


def walk(root: Node | Iterable[Node]) -> Iterator[Node]:
    """Every node under `root`, parents first, in the order of the text."""
    stack = [root] if isinstance(root, Node) else list(root)[::-1]
    while stack:
        yield (current := stack.pop())
        stack.extend(children(current)[::-1])


def find(root: Node | Iterable[Node], kind: type[T]) -> list[T]:
    """The distinct nodes of one class under `root`, in the order in which they first appear."""
    return list(dict.fromkeys(item for item in walk(root) if isinstance(item, kind)))


def element_accesses(root: Node | Iterable[Node]) -> list[Load | Store]:
    """The distinct loads under `root`, and then its stores."""
    found = [item for item in dict.fromkeys(walk(root)) if isinstance(item, Load | Store)]
    return sorted(found, key=lambda access: isinstance(access, Store))


def leaves(root: Node) -> frozenset[Node]:
    """The variables and buffers under a node, and its calls with no arguments. It is remembered on the node."""
    if "leaves" not in root.__dict__:
        below = children(root)
        own = frozenset(() if isinstance(root, Const | Stmt) else (root,))
        root.__dict__["leaves"] = frozenset().union(*map(leaves, below)) if below else own
    return root.__dict__["leaves"]


def is_pure(value: Node) -> bool:
    """Whether an expression has the same value wherever it can be written: no memory, no mutable variable."""
    return all(isinstance(leaf, Var) and not leaf.mutable for leaf in leaves(value))


def blocks_of(stmt: Stmt) -> tuple[Block, ...]:
    return tuple(getattr(stmt, name) for name in _BLOCK_FIELDS.get(type(stmt), ()))


def operands_of(stmt: Stmt) -> list[Node]:
    """A statement's own nodes, without the statements nested in it."""
    return [child for child in children(stmt) if not isinstance(child, Stmt)]


def statements(block: Iterable[Stmt]) -> Iterator[Stmt]:
    """Every statement in a block at any depth, in the order of the text."""
    for stmt in block:
        yield stmt
        for inner in blocks_of(stmt):
            yield from statements(inner)


def assigned_in(block: Iterable[Stmt]) -> set[Var]:
    """The variables that take a value somewhere in a block, loop variables included."""
    found: set[Var] = set()
    for stmt in statements(block):
        if isinstance(stmt, Assign | For):
            found.add(stmt.var)
        elif isinstance(stmt, Parallel | Threads):
            found.update(stmt.vars)
        elif isinstance(stmt, Rotate):
            found.add(stmt.slot)
    return found


def map_children(parent: T, change: Callable[[Any], Any]) -> T:
    """`parent` with `change` applied to each node directly under it; the same object if none changed."""

    def visit(value: Any) -> Any:
        if isinstance(value, Node):
            return change(value)
        if type(value) is not tuple:
            return value
        items = tuple(map(visit, value))
        return value if all(map(is_, items, value)) else items

    if not isinstance(parent, Node):
        return visit(parent)
    if isinstance(parent, _LEAVES):
        return parent
    values = visit(parent._key)
    return parent if values is parent._key else type(parent)(**dict(zip(parent.field_names, values, strict=True)))


def map_operands(stmt: T, change: Callable[[Any], Any]) -> T:
    """`stmt` with `change` applied to its own nodes, and not to the statements nested in it."""
    return map_children(stmt, lambda child: child if isinstance(child, Stmt) else change(child))


def map_blocks(stmt: Stmt, change: Callable[[Block], Iterable[Stmt]]) -> Stmt:
    """The same object if no statement changed, so that it keeps what is remembered on it."""
    changed: dict[str, Any] = {}
    for name in _BLOCK_FIELDS.get(type(stmt), ()):
        old = getattr(stmt, name)
        new = tuple(change(old))
        if len(new) != len(old) or not all(map(is_, new, old)):
            changed[name] = new
    return replace(stmt, **changed) if changed else stmt


def with_blocks(stmt: Stmt, blocks: Iterable[Block]) -> Stmt:
    remaining = iter(blocks)
    return map_blocks(stmt, lambda _: next(remaining))


def rewrite(root: T, change: Callable[[Any], Any]) -> T:
    """Apply `change` to every node under a node or a tuple of them, children first."""

    def visit(current: Node) -> Any:
        return change(map_children(current, visit))

    return visit(root) if isinstance(root, Node) else map_children(root, visit)


def rewrite_statements(block: Iterable[Stmt], change: Callable[[Stmt], Iterable[Stmt]]) -> Block:
    """Replace each statement with any number of others, inner ones first."""
    return tuple(
        new for stmt in block for new in change(map_blocks(stmt, lambda inner: rewrite_statements(inner, change)))
    )


def substitute(root: T, replacements: Mapping[Any, Any]) -> T:
    """Replace variables by expressions, and buffers by buffers."""

    def visit(current: Node) -> Any:
        if leaves(current).isdisjoint(replacements):
            return current
        return replacements[current] if current in replacements else map_children(current, visit)

    return visit(root) if isinstance(root, Node) else map_children(root, visit)


def update_buffers(root: T, change: Callable[[Buffer], Buffer]) -> T:
    """Apply `change` to every buffer, and to each that an alias names."""

    def updated(buffer: Buffer) -> Buffer:
        return change(replace(buffer, alias_of=updated(buffer.alias_of)) if buffer.alias_of else buffer)

    return substitute(root, {buffer: updated(buffer) for buffer in buffers_in(root)})  # type: ignore[arg-type]


def buffers_in(root: Node | Iterable[Node]) -> list[Buffer]:
    """The buffers that are named under `root`, in the order of their names."""
    roots = [root] if isinstance(root, Node) else root
    found = {leaf for item in roots for leaf in leaves(item) if isinstance(leaf, Buffer)}
    return sorted(found, key=lambda buffer: buffer.name)


def names_in(kernel: Kernel) -> set[str]:
    named = {leaf.name for leaf in leaves(kernel) if isinstance(leaf, Var | Buffer)}
    return named | {buffer.storage.name for buffer in buffers_in(kernel)}


def map_launches(kernel: Kernel, change: Callable[[Launch], Launch]) -> Kernel:
    return replace(kernel, body=tuple(change(stmt) if isinstance(stmt, Launch) else stmt for stmt in kernel.body))


def is_lanewise(value: Node) -> bool:
    """Whether an expression of a `Map` differs from lane to lane."""
    if isinstance(value, Call):
        if "lanewise" not in value.__dict__:
            value.__dict__["lanewise"] = not value.args or any(map(is_lanewise, value.args))
        return value.__dict__["lanewise"]
    return not isinstance(value, Const | Var | Load)


def uses(root: Node, variables: Iterable[Node]) -> bool:
    return not leaves(root).isdisjoint(variables)
