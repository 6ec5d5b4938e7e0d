import enum
import itertools
import math
import random

import pytest

from backend_sim.native import I64, TranslationError, native, zeros

LOWEST, HIGHEST = -(2**63), 2**63 - 1
INTS = [0, 1, -1, 2, -2, 7, -7, 63, 64, 65, 2**31, 2**40 + 3, LOWEST, LOWEST + 1, HIGHEST]
FLOATS = [0.0, -0.0, 0.5, -0.5, 1.0, -2.5, 0.1, 1e-45, 3.5e38, 1e300, math.inf, -math.inf, math.nan]


def outcome(function, *args):
    try:
        return repr(function(*args))  # tells -0.0 from 0.0 and True from 1, and equates NaNs
    except (ArithmeticError, ValueError) as error:
        return type(error)


def assert_modes_agree(module_from, kind, result, expressions, pairs):
    cases = "".join(f"        case {i}: return {text}\n" for i, text in enumerate(expressions))
    f = module_from(f"@native\ndef f(n: int, a: {kind}, b: {kind}) -> {result}:\n    match n:\n{cases}").f
    for (n, text), (a, b) in itertools.product(enumerate(expressions), pairs):
        assert outcome(f.compiled, n, a, b) == outcome(f.interpreted, n, a, b), (text, a, b)


def test_int_expressions(module_from):
    rng = random.Random(0)
    values = INTS + [rng.randint(LOWEST, HIGHEST) >> rng.randrange(64) for _ in range(10)]
    expressions = """
        wrap(a + b); wrap(a - b); wrapping_mul(a, b); wrap(a // b); a % b; a // 8; a % -3; a >> b
        wrap(a << min(b, 99)); a & b | ~a ^ b; wrap(-a); wrap(abs(a)); min(a, b, 3); max(a, b); a and b; a or b or 5
        not a; a < b <= 64; a != b; b != 0 and a % b == 0; a % b if b else -1; (a > 0) + (b > 0); (a > 0) ^ (b > 0)
        a in (1, b); a not in (0, 7); logical_shift_right(a, b); popcount(a); ctz(a); clz(a); int(float(a >> 1))
    """
    expressions = [text.strip() for line in expressions.strip().splitlines() for text in line.split(";")]
    assert_modes_agree(module_from, "int", "int", expressions, list(itertools.product(values, values)))


def test_float_expressions(module_from):
    expressions = """
        a + b; a - b; a * b + 0.1; a / b; -a; abs(a); min(a, b); max(a, b); a < b; a != b; a >= b; bool(a); a or b
        int(min(a, 1e18)) if a > -1e18 or a != a else 1; divide(a, b); sqrt(a); floor(a); ceil(a)
        f32_from_bits(f32_bits(a)); 7 / 2 + a
    """
    expressions = [text.strip() for line in expressions.strip().splitlines() for text in line.split(";")]
    assert_modes_agree(module_from, "float", "float", expressions, list(itertools.product(FLOATS, FLOATS)))


@native
def walk(start: int, stop: int, step: int, out: I64) -> int:
    count = 0
    for i in range(start, stop, step):
        out[count] = i
        count += 1
        i = stop = 0  # neither may steer the loop
    return count


@pytest.mark.parametrize(
    "bounds", [(0, 5, 1), (5, 0, -2), (3, 3, 1), (0, 5, -1), (HIGHEST - 5, HIGHEST, 4), (LOWEST + 5, LOWEST, -4)]
)
def test_ranges(either_mode, bounds):
    out = zeros(8)
    assert list(out[: walk(*bounds, out)]) == list(range(*bounds))


class Op(enum.IntEnum):
    ADD = 0
    DOUBLE = 1
    TWICE = 2
    SKIP = 3
    HALT = 4


WEIGHTS = (1, 10, 100)


def split(x: int, *, base: int = 10) -> tuple[int, int]:
    return x // base, x % base


def gcd(a: int, b: int) -> int:
    return a if b == 0 else gcd(b, a % b)


@native
def run(code: I64) -> float:
    total: float = 0
    for word in code:
        op, operand = split(word)
        match op:
            case Op.ADD:
                total += WEIGHTS[operand]
            case Op.DOUBLE | Op.TWICE:
                total *= 2
            case Op.SKIP:
                continue
            case Op.HALT:
                break
            case _:
                total -= gcd(b=op, a=12)
        total += 0.5
    return total


def test_a_small_machine(either_mode):
    code = zeros(7)
    for i, word in enumerate([1, 10, 30, 20, 80, 40, 2]):
        code[i] = word
    assert run(code) == ((10 + 0.5) * 2 + 0.5) * 2 + 0.5 - 4 + 0.5


@native
def fibonacci_is(n: int, expected: int, negate: bool = False) -> bool:
    a, b = 0, 1
    while True:
        if n == 0:
            return (a == expected) != negate
        a, b = b, a + b
        n -= 1


def test_tuple_assignment_and_bools(either_mode):
    assert fibonacci_is(10, 55) is True
    assert fibonacci_is(10, 54) is False
    assert fibonacci_is(10, negate=True, expected=55) is False


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("return a[n + 2]", IndexError),
        ("a[n] = 256", ValueError),
        ("a[n] -= 1", ValueError),
        ("return 1 // n", ZeroDivisionError),
        ("return 1 << (n - 1)", ValueError),
        ("for i in range(0, 1, n): pass", ValueError),
        ("assert n > 0", AssertionError),
        ("raise KeyError('no')", KeyError),
        ("return int(divide(1, n))", OverflowError),
        ("return late", UnboundLocalError),
    ],
)
def test_faults_reach_the_host(module_from, body, error):
    module = module_from(f"""
        def inner(a: U8, n: int) -> int:
            if n: late = 1
            {body}
            return 0
        @native
        def f(a: U8, n: int) -> None:
            inner(a, n)
            a[1] = 1
    """)
    array = zeros(2, "uint8")
    with pytest.raises(error):
        module.f.interpreted(array, 0)
    with pytest.raises(error, match=r"\.py:4: "):
        module.f.compiled(array, 0)
    assert list(array) == [0, 0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x = [1]", "does not support `\\[1\\]`"),
        ("print(n)", "does not support"),
        ("n = 0.5", "first assigned int"),
        ("return 0.5", "expected int, found float"),
        ("return", "expected int, found None"),
        ("return n ** 2", "Pow"),
        ("return n & (2**64 - 1)", "does not fit"),
        ("return a[-1]", "negative indices"),
        ("return a[0:1]", "does not support"),
        ("return a + 1", "expected a number"),
        ("return n.real", "no field"),
        ("return missing", "not defined"),
        ("return wrap(1, 2)", "too many"),
        ("x += 1", "above its first assignment"),
        ("x, y = n", "cannot unpack"),
        ("global g", "does not support"),
        ("raise NativeError('x')", "built-in"),
    ],
)
def test_errors_name_the_line(module_from, body, message):
    module = module_from(f"@native\ndef f(n: int, a: I64) -> int:\n    {body}\n")
    with pytest.raises(TranslationError, match=message) as caught:
        module.f.compiled(1, zeros(1))
    assert (caught.value.file, caught.value.line) == (module.__file__, 4)


def test_a_file_edited_after_import_is_refused(module_from):
    old = module_from("@native\ndef f() -> int:\n    return 1\n", "edited")
    new = module_from("@native\ndef f() -> int:\n    return 2\n", "edited")
    assert new.f.compiled() == 2
    with pytest.raises(TranslationError, match="has changed"):
        old.f.compiled()
