"""Errors at the user's line, and notices of what a card would get wrong."""

import linecache

import pytest

import tilelang
import tilelang.language as T
from compiler.errors import CompileError


def ub(*shape, dtype="float32"):
    return T.alloc_ub(shape, dtype)


def l1(*shape):
    return T.alloc_L1(shape, "float16")


def l0c(*shape, dtype="float32"):
    return T.alloc_L0C(shape, dtype)


MISTAKES = [
    (lambda G: T.alloc_up(8, "float32"), AttributeError, "did you mean alloc_ub"),
    (lambda G: T.tile.sigmod, AttributeError, "did you mean sigmoid"),
    (lambda G: T.alloc_local(8, "float32"), AttributeError, "thread-level"),
    (lambda G: T.shmem_put_nbi(G, G, 8, 1), CompileError, "between devices"),
    (lambda G: T.fill(ub(8), 0), AttributeError, "use T.tile.fill"),
    (lambda G: T.clear(ub(8)), AttributeError, "use T.tile.clear"),
    (lambda G: ub(8, dtype="flaot32"), ValueError, "unknown dtype 'flaot32'"),
    (lambda G: ub(T.symbolic("n")), ValueError, "positive constants"),
    (lambda G: ub(8 / 2), TypeError, "a dimension must be an integer, not 4.0"),
    (lambda G: G[0], IndexError, "takes 2 indices, not 1"),
    (lambda G: G[0, ::2], ValueError, "step must be 1"),
    (lambda G: G[0, 4:-1], ValueError, "do not count from the end"),
    (lambda G: T.int32(G[0, 0]) / 2, TypeError, "ambiguous on integers"),
    (lambda G: T.int32(G[0, 0]) // 0, ValueError, "division by zero"),
    (lambda G: G[0, 0] & 1, TypeError, "need integers"),
    (lambda G: 1 if G[0, 0] > 0 else 2, TypeError, "cannot branch on a run-time value"),
    (lambda G: [i for i in T.serial(4)], TypeError, "T.macro"),  # noqa: C416
    (lambda G: T.barrier_all, ValueError, "not called"),
    (lambda G: T.Kernel(2, 2, is_npu=True), ValueError, "exactly one grid extent"),
    (lambda G: T.Kernel(2, threads=3, is_npu=True), ValueError, "threads must be 1 or 2"),
    (lambda G: T.Scope("X"), ValueError, "'C', 'V'"),
    (lambda G: T.copy(G[0, 0], ub(8)[0]), ValueError, "both sides of this copy are elements"),
    (lambda G: T.copy(G, ub(64, 32)), ValueError, r"\(64, 64\) of G to \(64, 32\)"),
    (lambda G: T.copy(G, ub(64, 64), relu=True), TypeError, "unexpected keyword argument 'relu'"),
    (lambda G: T.copy(G[T.symbolic("n"), :], ub(64)), ValueError, "n is in no parameter's shape"),
    (lambda G: T.gemm_v0(l1(16, 32), l1(16, 32), l0c(16, 32)), AssertionError, r"\(16, 32\) by .* \(16, 32\)"),
    (lambda G: T.gemm_v0(l1(16, 32), l1(32, 16), l0c(32, 16)), AssertionError, r"into .* \(32, 16\)"),
    (lambda G: T.gemm_v0(l1(2, 16, 16), l1(16, 16), l0c(16, 16)), AssertionError, "not one matrix"),
    (lambda G: T.gemm_v0(l1(16, 16), l1(16, 16), l0c(16, 16, dtype="int32")), TypeError, "accumulate in float32"),
    (lambda G: T.tile.add(ub(128), ub(64), 1), AssertionError, "128 elements here and .* has 64"),
    (lambda G: T.tile.add(ub(64), ub(64), ub(128)[:]), AssertionError, "sizes must be the same"),
    (lambda G: T.tile.add(ub(64), ub(64), ub(64, dtype="float16")), TypeError, "one dtype"),
    (lambda G: T.tile.add(G, G, G), ValueError, "G is in GM"),
    (lambda G: T.tile.exp(*[ub(8, dtype="int32")] * 2), TypeError, "T.tile.exp needs floats"),
    (lambda G: T.tile.bitwise_not(ub(8), ub(8)), TypeError, "needs integers"),
    (lambda G: T.tile.cast(ub(8), ub(8), "CAST_UP", 8), ValueError, "mode must be one of"),
    (lambda G: T.tile.compare(ub(32, dtype="uint8"), ub(128), ub(64), "EQ"), ValueError, "128 .* 64"),
    (lambda G: T.tile.compare(ub(8, dtype="uint8"), ub(128), 0, "EQ"), ValueError, "needs 128 bits"),
    (lambda G: T.tile.broadcast(ub(8, 16), ub(4)), ValueError, "cannot broadcast"),
    (lambda G: T.tile.broadcast(ub(8, 16), ub(8, 1), axis=0), ValueError, "on axis 0"),
    (lambda G: T.tile.row_expand_mul(ub(8, 16), ub(8, 16), ub(16)), AssertionError, "for each row"),
    (lambda G: T.tile.atomic_add(ub(8), ub(8)), ValueError, "must be in GM"),
    (lambda G: T.tile.atomic_add(G, G), ValueError, "UB or L0C"),
    (lambda G: T.set_flag("mte4", "v", 0), ValueError, "a pipe must be one of"),
    (lambda G: T.set_cross_flag("v", 16), ValueError, "0 to 15"),
    (lambda G: T.alloc_var("int32", 1, init=2), TypeError, "one initial value"),
    (lambda G: T.annotate_address({G: 0}), ValueError, "cannot be pinned"),
    (lambda G: T.reinterpretcast(ub(8), ub(8), "half"), TypeError, "which is not half"),
    (lambda G: T.reshape(ub(8), (3, 3)), ValueError, "is not the size of"),
    (lambda G: T.use_swizzle(0, 100, 64, 64, 32, 32), ValueError, "32 does not divide 100"),
    (lambda G: T.loop_break(), ValueError, "outside any loop"),
]


@pytest.mark.parametrize(("statement", "kind", "message"), MISTAKES, ids=[case[2] for case in MISTAKES])
def test_a_bad_call_is_refused(in_kernel, refused, statement, kind, message):
    with refused(message, kind):
        in_kernel(statement)


def misspelt(G):
    tile = ub(64, 64)
    T.copy(G, tiel)  # noqa: F821  # here
    T.copy(tile, G)


def outlives_its_block(G):
    for i in range(2):
        last = i
    G[0, 0] = last  # here


def loops_over_a_list(G):
    for i in [1, 2]:  # here
        G[0, i] = 0


def counts_by_rebinding(G):
    i = 0
    while i < 4:  # here
        i += 1


def assigns_a_slice(G):
    G[0, :] = 0  # here


def mutates_a_list(G):
    sizes = [1]
    sizes[0] = 2  # here


def breaks_a_parallel(G):
    for _ in T.Parallel(8):
        break  # here


def returns_early(G):
    if G[0, 0] > 0:
        return  # here
    G[0, 0] = 1


def catches(G):
    try:  # here
        pass
    finally:
        pass


def asserts(G):
    assert G.shape[0] == 32, "wrong size"  # here


def asserts_at_run_time(G):
    assert G[0, 0] > 0  # here


def chooses_an_instruction(G):
    T.barrier_all() if G[0, 0] > 0 else None  # here


def nests_scopes(G):
    with T.Scope("C"):
        with T.Scope("V"):  # here
            pass


def nests_kernels(G):
    with T.Kernel(1, is_npu=True):  # here
        pass


def omits_then(G):
    with T.If(G[0, 0] > 0):  # here
        G[0, 0] = 1


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        (misspelt, NameError, "did you mean tile"),
        (outlives_its_block, NameError, "lasts only to the end"),
        (loops_over_a_list, TypeError, r"cannot loop over \[1, 2\]"),
        (counts_by_rebinding, ValueError, "T.alloc_var"),
        (assigns_a_slice, ValueError, "a slice cannot be assigned"),
        (mutates_a_list, ValueError, "only to names and to the elements"),
        (breaks_a_parallel, ValueError, "not supported in T.Parallel"),
        (returns_early, ValueError, "return is not supported"),
        (catches, ValueError, "try is not supported"),
        (asserts, AssertionError, "wrong size"),
        (asserts_at_run_time, ValueError, "assert on a run-time value"),
        (chooses_an_instruction, ValueError, "use an if block"),
        (nests_scopes, ValueError, "vector scope inside a cube scope"),
        (nests_kernels, ValueError, "cannot be inside another"),
        (omits_then, ValueError, "must hold one T.Then"),
    ],
)
def test_a_bad_statement_is_refused(in_kernel, refused, body, kind, message):
    with refused(message, kind):
        in_kernel(T.macro(body))


def without_annotation(
    A: T.Tensor(8),
    n,  # here
):
    pass


def forgets_is_npu(A: T.Tensor(8)):
    with T.Kernel(1) as (cid, vid):  # here
        pass


def uses_a_tile_on_the_host(A: T.Tensor(8)):
    tile = T.alloc_ub(8, "float32")
    T.copy(A, tile)  # here


def reads_on_the_host(A: T.Tensor(8, "int32")):
    blocks = A[0]  # here
    with T.Kernel(1, is_npu=True):
        A[1] = blocks


def mismatches_a_batch(A: T.Tensor((2, 16, 16)), C: T.Tensor((3, 16, 16))):
    T.gemm(A, A, C)  # here


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (without_annotation, "n needs an annotation"),
        (forgets_is_npu, "pass is_npu=True"),
        (uses_a_tile_on_the_host, "only inside T.Kernel"),
        (reads_on_the_host, "only inside T.Kernel"),
        (mismatches_a_batch, r"batch \(2,\), but C has \(3,\)"),
    ],
)
def test_a_bad_function_is_refused(refused, function, message):
    with refused(message):
        T.prim_func(function)


def test_three_parallel_axes_are_refused_when_an_ascend_kernel_is_compiled(refused):
    @T.prim_func
    def main(A: T.Tensor((2, 2, 8))):
        with T.Kernel(1, is_npu=True):
            for i, j, k in T.Parallel(2, 2, 8):  # here
                A[i, j, k] = 0

    with refused("one or two axes"):
        tilelang.compile(main)


def forgets_to_return(G):
    T.barrier_all()


def half(*shape):
    return ub(*shape, dtype="float16")


def square(operation, tile):
    return operation(tile, tile)


# Each entry has a statement that a card gets wrong, its nearest twin that a card gets right, and the notice.
CARD_FAULTS = [
    (forgets_to_return, lambda G: T.barrier_all(), "must return its instruction"),
    (lambda G: T.copy(G[0, 0], ub(4, 16)[:, :8]), lambda G: T.copy(G[0, :16], ub(16, 1)), "narrower"),
    (
        lambda G: T.copy(T.reshape(G, (4, 32, 32))[0, 0, 0], ub(3, 2, 32)),
        lambda G: T.copy(T.reshape(G, (4, 32, 32))[0, 0, 0], ub(3, 1, 32)),
        "only one matrix",
    ),
    (lambda G: T.tile.clear(ub(8, 32)[:, :8]), lambda G: T.tile.clear(ub(8, 32)[2:4, :]), "ignores the gaps"),
    (lambda G: T.tile.round(ub(8), ub(8), 64), lambda G: T.tile.round(ub(8), ub(8), 8), "runs on past"),
    (
        lambda G: T.tile.mul(ub(8), ub(8), ub(2, 8)[1, 3]),
        lambda G: T.tile.mul(ub(8), ub(8), ub(8, 1)[3, 0]),
        "only the first index",
    ),
    (lambda G: square(T.tile.silu, ub(8)), lambda G: T.tile.silu(ub(8), ub(8)), "must not overlap"),
    (lambda G: T.reduce_sum(half(4, 256), half(4)), lambda G: T.reduce_sum(half(4, 128), half(4)), "float16"),
    (
        lambda G: T.tile.compare(ub(32, dtype="uint8"), ub(32), 0.0, "LT"),
        lambda G: T.tile.compare(ub(32, dtype="uint8"), ub(64), 0.0, "LT"),
        "multiples of 256 bytes",
    ),
]


@pytest.mark.parametrize(("faulty", "ordinary", "message"), CARD_FAULTS, ids=[case[2] for case in CARD_FAULTS])
def test_what_a_card_gets_wrong_has_a_notice(in_kernel, faulty, ordinary, message):
    (notice,) = in_kernel(faulty).notices
    assert notice.kind == "portability"
    assert message in notice.message
    assert in_kernel(ordinary).notices == ()


@pytest.mark.parametrize("option", ["transpose", "enable_relu"])
def test_an_option_that_a_copy_cannot_follow_is_never_dropped_in_silence(in_kernel, refused, option):
    (notice,) = in_kernel(lambda G: T.copy(G, ub(64, 64), **{option: True})).notices
    assert f"{option} is only for" in notice.message
    with refused(f"{option} is only for"):

        @T.prim_func
        def whole(A: T.Tensor((8, 8)), B: T.Tensor((8, 8))):
            T.copy(A, B, **{option: True})  # here

    with refused(f"{option} is only for"):

        @T.prim_func
        def mainline(A: T.Tensor((8, 8))):
            with T.Kernel(1):
                T.copy(T.alloc_fragment((8, 8), "float32"), A, **{option: True})  # here


@T.macro
def lost_sum(X, i):
    total = 0.0
    for j in range(8):
        total += X[i, j]  # here
    X[i, 0] = total


@T.macro
def lost_in_a_branch(X, i):
    value = X[i, 0]
    if True:
        value = 0  # here
    X[i, 1] = value


@T.macro
def from_the_end(X, i):
    X[i, 0] = X[i, -1]  # here


@T.macro
def hidden_on_purpose(X, i):
    value, other = X[i, 0], X[i, 1]
    for j in range(8):
        value += j
        other, _ = value, 0
        X[i, j] = value + X[i, j - 1]
    other = value
    X[i, 0] = other


@pytest.mark.parametrize("body", [lost_sum, lost_in_a_branch, from_the_end, hidden_on_purpose])
def test_what_python_would_read_otherwise_has_a_notice(body):
    @T.prim_func
    def main(X: T.Tensor((4, 8))):
        for i in T.Parallel(4):
            body(X, i)

    lines = [linecache.getline(each.location.file, each.location.line) for each in main.kernel.notices]
    assert [line.endswith("# here\n") for line in lines] == [True] * (body is not hidden_on_purpose)
