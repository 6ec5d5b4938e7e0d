"""A call, kept so that a report can time it again in detail, or with something changed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from tilelang.runtime.kernel import JITKernel
    from tilelang.runtime.signature import Binding


@dataclass(frozen=True)
class Subject:
    kernel: JITKernel
    scalars: Mapping[str, Any]
    tensors: Mapping[str, np.ndarray]
    """Copies of the inputs that control flow or addresses read. The others cannot change the time."""

    @classmethod
    def of(cls, kernel: JITKernel, binding: Binding) -> Subject:
        """Take it before the run, which may overwrite its inputs."""
        given = binding.memories.keys() & kernel.signature.inputs.keys()
        steering = given and given & kernel.simulator.steering_tensors
        return cls(kernel, dict(binding.scalars), {name: binding.memories[name].copy() for name in steering})
