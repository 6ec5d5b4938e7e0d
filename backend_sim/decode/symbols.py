"""Symbolic 64-bit integers with known bounds: the `Number` that formulas are traced with."""

from collections.abc import Callable
from typing import TypeAlias

from backend_sim.engine.arithmetic import compute
from backend_sim.engine.codes import Op
from backend_sim.native.intrinsics import wrap

LEAST, MOST = -(1 << 63), (1 << 63) - 1
LEAF = -1

Term: TypeAlias = "Symbol | int"
Bounds: TypeAlias = tuple[int, int]
ANY: Bounds = (LEAST, MOST)


def _operator(op: int, swapped: bool = False) -> Callable[["Symbol", Term], Term]:
    if swapped:
        return lambda self, other: apply(op, other, self)
    return lambda self, other: apply(op, self, other)


class Symbol:
    """`op` applied to `args`, or a leaf: what a slot holds now. Equal formulas over one leaf are one object."""

    __slots__ = ("op", "args", "low", "high", "slot", "users")

    def __init__(self, op: int, args: tuple[Term, ...], bounds: Bounds, slot: int | None = None) -> None:
        self.op, self.args = op, args
        self.low, self.high = bounds
        self.slot = slot
        """Where its value is, once it has been computed."""
        self.users: dict[tuple[object, ...], Term] = {}

    __add__ = __radd__ = _operator(Op.ADD)
    __mul__ = __rmul__ = _operator(Op.MULTIPLY)
    __and__ = __rand__ = _operator(Op.AND)
    __or__ = __ror__ = _operator(Op.OR)
    __sub__, __rsub__ = _operator(Op.SUBTRACT), _operator(Op.SUBTRACT, swapped=True)
    __floordiv__, __rfloordiv__ = _operator(Op.FLOOR_DIVIDE), _operator(Op.FLOOR_DIVIDE, swapped=True)
    __mod__, __rmod__ = _operator(Op.MODULO), _operator(Op.MODULO, swapped=True)
    __lshift__, __rlshift__ = _operator(Op.SHIFT_LEFT), _operator(Op.SHIFT_LEFT, swapped=True)
    __rshift__, __rrshift__ = _operator(Op.SHIFT_RIGHT), _operator(Op.SHIFT_RIGHT, swapped=True)
    __lt__, __gt__ = _operator(Op.LESS), _operator(Op.LESS, swapped=True)
    __le__, __ge__ = _operator(Op.LESS_EQUAL), _operator(Op.LESS_EQUAL, swapped=True)
    minimum, maximum = _operator(Op.MIN), _operator(Op.MAX)

    def __neg__(self) -> Term:
        return 0 - self

    def __bool__(self) -> bool:
        raise TypeError("a formula may not branch on an operand: use isa_spec.formula.choose")

    def choose(self, if_true: Term, if_false: Term) -> Term:
        if self.low > 0 or self.high < 0 or if_true is if_false:
            return if_true
        key = (Op.SELECT, if_true, if_false)
        if key not in self.users:
            bounds = hull(bounds_of(if_true), bounds_of(if_false))
            self.users[key] = _symbol(Op.SELECT, (if_true, if_false, self), bounds)
        return self.users[key]

    def within(self, low: int, high: int) -> Term:
        """This leaf, once a guard has shown that it lies between `low` and `high`."""
        key = (LEAF, low, high)
        if key not in self.users:
            self.users[key] = leaf(self.slot, (max(low, self.low), min(high, self.high)))
        return self.users[key]


def leaf(slot: int | None = None, bounds: Bounds = ANY) -> Term:
    return bounds[0] if bounds[0] == bounds[1] else Symbol(LEAF, (), bounds, slot)


def bounds_of(term: Term) -> Bounds:
    return (term.low, term.high) if isinstance(term, Symbol) else (term, term)


def hull(a: Bounds, b: Bounds) -> Bounds:
    return min(a[0], b[0]), max(a[1], b[1])


def apply(op: int, a: Term, b: Term = 0) -> Term:
    """A computing micro-op on two terms, folded as far as their bounds allow."""
    owner = a if isinstance(a, Symbol) else b
    if not isinstance(owner, Symbol):
        assert isinstance(a, int) and isinstance(b, int)
        return compute(op, wrap(a), wrap(b))
    key = (op, a, b)
    if key not in owner.users:
        simpler = _simplified(op, a, b)
        owner.users[key] = _symbol(op, (a, b), _bounds(op, bounds_of(a), bounds_of(b))) if simpler is None else simpler
    return owner.users[key]


def _symbol(op: int, args: tuple[Term, ...], bounds: Bounds) -> Term:
    if bounds[0] < LEAST or bounds[1] > MOST:
        bounds = ANY
    return bounds[0] if bounds[0] == bounds[1] else Symbol(op, args, bounds)


def _simplified(op: int, a: Term, b: Term) -> "Term | None":
    if op in (Op.MIN, Op.MAX):
        for lesser, greater in ((a, b), (b, a)):
            if bounds_of(lesser)[1] <= bounds_of(greater)[0]:
                return lesser if op == Op.MIN else greater
    if not isinstance(a, Symbol) or not isinstance(b, int):
        return None
    is_power_of_two = b > 0 and b & (b - 1) == 0
    match op:
        case Op.ADD | Op.OR | Op.SHIFT_LEFT | Op.SHIFT_RIGHT if b == 0:
            return a
        case Op.MULTIPLY if b == 1:
            return a
        case Op.SUBTRACT:
            return a + wrap(-b)
        case Op.ADD if a.op == Op.ADD and isinstance(a.args[1], int):
            return a.args[0] + wrap(a.args[1] + b)
        case Op.FLOOR_DIVIDE if is_power_of_two:
            return a >> (b.bit_length() - 1)
        case Op.MODULO if is_power_of_two:
            return a & (b - 1)
    return None


def _bounds(op: int, a: Bounds, b: Bounds) -> Bounds:
    match op:
        case Op.ADD:
            return a[0] + b[0], a[1] + b[1]
        case Op.SUBTRACT:
            return a[0] - b[1], a[1] - b[0]
        case Op.MULTIPLY:
            corners = [x * y for x in a for y in b]
            return min(corners), max(corners)
        case Op.MIN:
            return min(a[0], b[0]), min(a[1], b[1])
        case Op.MAX:
            return max(a[0], b[0]), max(a[1], b[1])
        case Op.LESS:
            return int(a[1] < b[0]), int(a[0] < b[1])
        case Op.LESS_EQUAL:
            return int(a[1] <= b[0]), int(a[0] <= b[1])
        case Op.AND if b[0] >= 0:
            return 0, b[1]
        case Op.SHIFT_RIGHT if 0 <= b[0] == b[1] < 64:
            return a[0] >> b[0], a[1] >> b[0]
        case Op.FLOOR_DIVIDE if 0 < b[0] == b[1]:
            return a[0] // b[0], a[1] // b[0]
        case Op.MODULO if b[0] > 0:
            return 0, b[1] - 1
    return ANY
