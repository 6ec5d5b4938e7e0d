"""Random scalar expressions of one dtype."""

from tests.random_kernels.writer import FLOATS

_ANY = ("({a} + {b})", "({a} - {b})", "({a} * {b})", "T.max({a}, {b})", "T.min({a}, {b})")
_SIGNED = ("(-{a})", "T.abs({a})")
_FLOAT = ("({a} / {b})", "T.sqrt(T.abs({a}))", "T.exp(T.min({a}, 4))", "T.log(T.abs({a}) + 1)", "T.rsqrt(T.abs({a}))")
_ROUNDING = ("T.floor({a})", "T.ceil({a})", "T.round({a})", "T.trunc({a})")
_BITWISE = ("({a} & {b})", "({a} | {b})", "({a} ^ {b})", "(~{a})", "({a} << {small})", "({a} >> {small})")
_DIVISION = ("({a} // {small})", "({a} % {small})", "T.truncdiv({a}, {small})", "T.truncmod({a}, {small})")
COMPARISONS = {"EQ": "==", "NE": "!=", "GT": ">", "GE": ">=", "LT": "<", "LE": "<="}


def literal(w, dtype):
    if dtype in FLOATS:
        return w.pick(0, 1, -1, 2, 0.5, 3, -2.5, 0.1, 100)
    return w.pick(0, 1, 2, 3, 7, 100, 127, 5 if dtype.startswith("u") else -5)


def value(w, dtype, leaf, dtypes, depth=2):
    """`leaf(dtype)` writes a load or a variable. Conversions come from one of `dtypes`."""
    if depth <= 0 or w.chance(0.2):
        return leaf(dtype)

    def operand(kind=dtype):
        return value(w, kind, leaf, dtypes, depth - 1)

    if w.chance(0.15):
        return f'T.cast({operand(w.pick(*dtypes))}, "{dtype}")'
    second = literal(w, dtype) if w.chance(0.3) else operand()
    if w.chance(0.12):
        return f"T.if_then_else({comparison(w, leaf, dtypes)}, {operand()}, {second})"
    forms = _ANY * 3 + (_FLOAT * 2 + _ROUNDING if dtype in FLOATS else _BITWISE + _DIVISION)
    form = w.pick(*forms, *(() if dtype.startswith("u") else _SIGNED))
    a, b = (operand(), second)[:: w.pick(1, 1, -1) if "{b}" in form else 1]
    return form.format(a=a, b=b, small=w.pick(1, 2, 3, 4, 7))


def integer(w, depth=3):
    """int32 arithmetic on indices, which the compiler folds by their ranges. It may be negative, and may wrap."""
    if depth == 0 or w.chance(0.2):
        return str(w.rng.choice(w.indices))
    a, b = integer(w, depth - 1), integer(w, depth - 1) if w.chance(0.4) else w.pick(1, 2, 3, 8, -3, -8, 1103515245)
    divisor = w.pick(2, 3, 4, -4, f"({b} | 1)")
    forms = [*_ANY * 2, *_SIGNED, *_BITWISE, "T.if_then_else({a} < {b}, {a}, 5)"]
    forms += [form.replace("{small}", str(divisor)) for form in _DIVISION]
    return w.pick(*forms).format(a=a, b=b, small=w.pick(1, 4, 30))


def comparison(w, leaf, dtypes):
    dtype = w.pick(*dtypes)
    test = f"{leaf(dtype)} {w.pick(*COMPARISONS.values())} {leaf(dtype) if w.chance(0.5) else literal(w, dtype)}"
    if w.chance(0.2):
        return f"({test} {w.pick('and', 'or', 'and not')} {comparison(w, leaf, dtypes)})"
    return test
