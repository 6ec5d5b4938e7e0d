"""Runs a kernel that is written for whole tiles three ways: as written, after the passes, and on the simulator."""

from dataclasses import replace

import numpy as np

import tilelang
from compiler.interpreter import interpret
from compiler.ir.build import Names
from compiler.ir.nodes import Launch, Op
from compiler.ir.traverse import buffers_in, find, map_launches, names_in
from compiler.ir.verify import verify
from compiler.options import Choices, Context, Options
from compiler.passes import infer_scopes, mainline, simplify, split_rows
from isa_spec.platform import load_platform

AUTOMATIC = {
    "tl.ascend_auto_sync": True,
    "tl.ascend_auto_cv_combine": True,
    "tl.ascend_auto_cross_core_sync": True,
    "tl.ascend_memory_planning": True,
}


class Lowered:
    """A kernel just after its rows are split."""

    def __init__(self, func):
        self.source = kernel = map_launches(func.kernel, lambda launch: replace(launch, combine=True))
        context = Context(Options(load_platform("A3")), Choices(), Names(names_in(kernel)))
        for step in (simplify, mainline, infer_scopes, split_rows):
            kernel = step.run(kernel, context)
            verify(kernel, step.__name__)
        self.kernel, self.notes = kernel, [notice.message for notice in context.notices]
        self.buffers = {buffer.name: buffer for buffer in buffers_in(kernel)}
        self.vector_cores = find(kernel, Launch)[0].vector_cores

    def shapes(self, names):
        return [self.buffers[name].dims for name in names.split()]

    def operations(self, name):
        return [op for op in find(self.kernel, Op) if op.operation.name == name]


def check(func, inputs, *expected, tolerance=0.0):
    """The parameters after the inputs start as zeros, and the last ones must end as `expected`."""
    lowered, params = Lowered(func), func.kernel.params

    def interpreted(kernel):
        def run(*values):
            named = {param.name: value for param, value in zip(params, values, strict=True)}
            interpret(kernel, named, {name: value for name, value in named.items() if np.isscalar(value)})

        return run

    for way, run in {
        "as written": interpreted(lowered.source),
        "after the passes": interpreted(lowered.kernel),
        "simulated": lambda *values: tilelang.compile(func, pass_configs=AUTOMATIC, checks="error")(*values),
    }.items():
        given = [v if np.isscalar(v) else v.astype(p.dtype.numpy) for p, v in zip(params, inputs, strict=False)]
        values = given + [np.zeros(param.dims, param.dtype.numpy) for param in params[len(inputs) :]]
        run(*values)
        for result, wanted in zip(values[-len(expected) :], expected, strict=True):
            np.testing.assert_allclose(result.astype(np.float64), wanted, tolerance, tolerance, err_msg=way)
    return lowered


def integers(*shape, most=3):
    """Small enough that sums of their products are exact."""
    return np.random.default_rng([*shape, most]).integers(-most, most + 1, shape)
