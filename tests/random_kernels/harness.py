"""Holds a kernel's listings to the IR interpreter, which runs what the front end read and nothing later."""

import itertools
import linecache
from dataclasses import replace

import numpy as np

import tilelang
from backend_sim import RunOptions, Severity, Simulator
from compiler.interpreter import interpret
from compiler.ir.nodes import Buffer
from isa_spec.assembler import format_listing, parse_listing
from isa_spec.listing import Role, Tensor, evaluate
from tests.random_kernels.text import HOISTED, hoisted
from tilelang.engine.driver import Source
from tilelang.engine.settings import Request
from tilelang.runtime.kernel import JITKernel

TARGETS = tuple(itertools.product(("A2", "A5"), (0, 1, 2)))
"""Each is a platform and an opt_level, and then any passes to disable."""
SCHEDULES = (None, 1, 2)
SIZES = {"n": 3, "N": 37}
"""The values of the scalar parameter and the symbolic dimension that a kernel may have."""

EMITTED = "emitted"
"""In place of a pass to disable: the kernel is written as TileLang-Ascend, and that text is what is compiled."""

_FORBIDDEN_NOTES = ("left-set", "undefined-padding")  # these kernels define all that they store
_files = itertools.count()


def check_source(source, targets=TARGETS, answer=None):
    """`source` defines the prim_func `main` and its `PASS_CONFIGS`. `answer` makes `choices` from the questions."""
    in_order = compiled = run_module(source)
    if HOISTED in source:  # the interpreter takes hand-offs in text order, but the compiler must not need that
        compiled = run_module("\n".join(hoisted(source.splitlines())))
    check(compiled["main"], compiled["PASS_CONFIGS"], targets, reference=in_order["main"], answer=answer)


def run_module(source, factory=None):
    name, namespace = f"random_kernel_{next(_files)}.py", {"__name__": "random_kernel"}
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    try:
        exec(compile(source, name, "exec"), namespace)
        return namespace[factory]() if factory else namespace
    finally:
        del linecache.cache[name]


def check(prim_func, pass_configs, targets=TARGETS, reference=None, answer=None):
    inputs, expected, seen = random_inputs(prim_func.kernel), None, set()
    for platform, opt_level, *disabled in targets:
        passes = [name for name in disabled if name != EMITTED]
        request = Request(platform=platform, opt_level=opt_level, disable_passes=passes, pass_configs=pass_configs)
        if answer:
            request = replace(request, choices=answer(Source.of(prim_func, request.resolve()).lower().questions))
        settings = request.resolve()
        source = Source.of(prim_func, settings)
        try:
            listing = source.compile()
            if EMITTED in disabled:
                listing = _round_trip(JITKernel(listing, source.options.platform, settings.checks, source))
            if expected is None:
                expected = copies(inputs)
                interpret(Source.of(reference or prim_func, settings).kernel, expected, SIZES)
            if (text := format_listing(listing)) not in seen:
                seen.add(text)
                parsed = parse_listing(text)
                assert format_listing(parsed) == text, "the listing changes when it is printed and parsed"
                check_runs(Simulator(parsed, source.options.platform), inputs, expected, EMITTED in disabled)
        except Exception as error:
            error.target = platform, opt_level, *disabled
            error.add_note(f"on {platform} at opt_level {opt_level}, with {disabled or 'no pass'} disabled")
            raise


def _round_trip(kernel):
    names = [*kernel.listing.symbols, *kernel.signature.scalars]
    emitted = tilelang.emit_tilelang(kernel, **{name: SIZES[name] for name in names})
    try:
        return run_module(emitted.source, emitted.name).listing
    except Exception as error:
        error.add_note(emitted.source)
        raise


def check_runs(simulator, inputs, expected, portable=False):
    first, forbidden = None, (*_FORBIDDEN_NOTES, *["portability"] * portable)
    for schedule in SCHEDULES:
        tensors = copies(inputs)
        options = RunOptions(timing=False, strict_flags=True, schedule=schedule, threads=1)
        for finding in simulator.run(workspaces(simulator.listing) | tensors, SIZES, options).findings:
            assert finding.severity != Severity.HAZARD and finding.kind not in forbidden, f"{finding.kind}\n{finding}"
        first = first or tensors
        for name, actual in tensors.items():
            if "workspace" not in name:  # a pipeline may keep its versions elsewhere
                _assert_same_values(name, actual, expected[name])
                assert actual.tobytes() == first[name].tobytes(), f"the schedule changes the bits\nof {name}"


def workspaces(listing):
    own = (param for param in listing.params if isinstance(param, Tensor) and param.role is Role.WORKSPACE)
    return {each.name: np.zeros([evaluate(size, SIZES) for size in each.shape], each.dtype.numpy) for each in own}


def _assert_same_values(name, actual, expected):
    with np.errstate(invalid="ignore"):
        wrong = np.argwhere((actual != expected) & ((actual == actual) | (expected == expected)))  # NaN equals NaN
    assert not len(wrong), "wrong values\n" + "\n".join(
        [f"{len(wrong)} of the {actual.size} elements of {name}:"]
        + [f"  {list(at)} is {actual[at]}, not {expected[at]}" for at in map(tuple, wrong[:4].tolist())]
    )


def random_inputs(kernel):
    """Tensors whose names start with `small` hold integers from -3 to 3, so that sums of products are exact."""
    tensors = {}
    for param in (param for param in kernel.params if isinstance(param, Buffer)):
        rng = np.random.default_rng(list(param.name.encode()))
        shape = [SIZES[extent.name] if extent in kernel.symbols else extent.value for extent in param.shape]
        if param.name.startswith("small"):
            values = rng.integers(-3, 4, shape)
        elif param.dtype.is_float:
            ties = rng.integers(-600, 600, shape) / 2
            values = np.where(rng.random(shape) < 0.2, ties, 4 * rng.standard_normal(shape))
        else:
            values = rng.integers(-(1 << 63), 1 << 63, shape) >> rng.choice([0, 40, 52, 58], shape)
        tensors[param.name] = np.ascontiguousarray(values.astype(param.dtype.numpy))
    return tensors


def copies(tensors):
    """Names that share an array share its copy."""
    copied = {id(tensor): tensor.copy() for tensor in tensors.values()}
    return {name: copied[id(tensor)] for name, tensor in tensors.items()}
