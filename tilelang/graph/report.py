"""Where a model's time and traffic go, layer by layer. docs/models.md defines each figure."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from backend_sim import Finding
from backend_sim.timing.result import LaunchTiming, Timing
from isa_spec.listing import Tensor
from tilelang.graph.kernels import Compiled
from tilelang.graph.linking import tensor_bytes
from tilelang.graph.nodes import Kind, Node
from tilelang.graph.program import Program

FORMAT_VERSION = 1
"""Of `Report.to_dict()`. It changes when a key goes or changes its meaning, not when one is added."""
_BAR_WIDTH, _NAME_WIDTH, _OPS_WIDTH = 60, 34, 24


@dataclass(frozen=True)
class LayerReport:
    name: str
    kind: str
    ops: list[str]
    launches: int
    start_us: float
    """From the start of the host's submit."""
    duration_us: float
    bound_us: float
    limit: str
    operations: int
    gm_bytes: int
    activation_bytes: int
    minimum_bytes: int

    @property
    def roofline_share(self) -> float:
        return self.bound_us / self.duration_us if self.duration_us else 0.0

    @property
    def traffic_over_minimum(self) -> float:
        return self.gm_bytes / self.minimum_bytes

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"roofline_share": self.roofline_share, "traffic_over_minimum": self.traffic_over_minimum}


def _operations(node: Node) -> int:
    if node.kind is Kind.CONV:
        return 2 * node.shape[0] * node.shape[2] * node.shape[3] * node["weight"].size
    return 2 * node.size * node.inputs[0].shape[-1 - node["transpose_a"]] if node.kind is Kind.MATMUL else 0


def _least_traffic(compiled: Compiled) -> tuple[int, int]:
    """The bytes of its tensors, each once: those that only HBM can hold at first, and those that layers pass on."""
    first, totals = compiled.layer.nodes[0], [0, 0]
    for param in compiled.listing.params:
        if isinstance(param, Tensor) and (argument := compiled.arguments.get(param.name)) is not None:
            size = tensor_bytes(param)
            if first.kind in (Kind.GATHER, Kind.SLICE) and param.name == "in0":  # it reads only what it keeps
                size = min(size, param.dtype.bytes_for(first.size))
            totals[isinstance(argument, Node) and argument.kind is not Kind.INPUT] += size
    return totals[0], totals[1]


@dataclass(frozen=True, repr=False)
class Report:
    program: Program
    timing: Timing
    findings: Sequence[Finding]
    outputs: Mapping[str, np.ndarray]

    @property
    def duration_us(self) -> float:
        """From the first launch to the last store."""
        return self.timing.duration_us

    @property
    def submit_us(self) -> float:
        return self.program.kernel.platform.value("launch.host_submit")

    @property
    def total_us(self) -> float:
        return self.submit_us + self.duration_us

    @property
    def unbatched_us(self) -> float:
        """The total if the host submitted each launch by itself, and waited for it."""
        return self.submit_us * len(self.timing.launches) + self.duration_us

    @property
    def gm_bytes(self) -> int:
        return self.timing.gm_bytes

    @property
    def activation_bytes(self) -> int:
        return sum(layer.activation_bytes for layer in self.layers)

    @cached_property
    def layers(self) -> list[LayerReport]:
        launches, now, reports = iter(self.timing.launches), self.submit_us, []
        for compiled in self.program.layers:
            reports.append(self._layer(compiled, [next(launches) for _ in compiled.listing.launches], now))
            now += reports[-1].duration_us
        return reports

    def _layer(self, compiled: Compiled, launches: list[LaunchTiming], start: float) -> LayerReport:
        layer, chip = compiled.layer, self.program.kernel.platform
        moved = [
            item for launch in launches for each in (launch.read_bytes, launch.written_bytes) for item in each.items()
        ]
        operations, (cold, passed_on) = sum(map(_operations, layer.nodes)), _least_traffic(compiled)
        nearest = chip.value("gm.l2_bandwidth") * 1e9 if chip.l2_bytes else chip.hbm_bandwidth
        seconds = {
            "memory": max(cold / chip.hbm_bandwidth, (cold + passed_on) / nearest),
            "cube": operations / chip.cube_peak(self.program.dtype),
        }
        limit = max(seconds, key=seconds.__getitem__)
        return LayerReport(
            layer.name,
            str(layer.kind),
            layer.ops,
            len(launches),
            start_us=start,
            duration_us=sum(launch.duration_us for launch in launches),
            bound_us=seconds[limit] * 1e6,
            limit=limit,
            operations=operations,
            gm_bytes=sum(size for _, size in moved),
            activation_bytes=sum(size for name, size in moved if name not in self.program.linked.constants),
            minimum_bytes=cold + passed_on,
        )

    def waterfall(self) -> list[dict[str, Any]]:
        spans = [("host submit", 0.0, self.submit_us), *((x.name, x.start_us, x.duration_us) for x in self.layers)]
        return [{"name": name, "start_us": start, "end_us": start + length} for name, start, length in spans]

    def to_dict(self) -> dict[str, Any]:
        kernel, linked = self.program.kernel, self.program.linked
        figures = ("duration_us", "submit_us", "total_us", "unbatched_us", "gm_bytes", "activation_bytes")
        return {
            "format": FORMAT_VERSION,
            "model": kernel.name,
            "platform": kernel.platform.name,
            "dtype": self.program.dtype.long_name,
            **{name: getattr(self, name) for name in figures},
            "weight_bytes": self.gm_bytes - self.activation_bytes,
            "hbm_bytes": self.timing.hbm_bytes,
            "bound_us": sum(layer.bound_us for layer in self.layers),
            "launches": len(self.timing.launches),
            "layout_conversions": sum(layer.kind in (Kind.LAYOUT, Kind.FOLD) for layer in self.layers),
            "arena_bytes": linked.arena_bytes,
            "unshared_bytes": linked.unshared_bytes,
            "pipes": dict(self.timing.pipes),
            "layers": [layer.to_dict() for layer in self.layers],
            "waterfall": self.waterfall(),
            "findings": [finding.to_dict() for finding in self.findings],
        }

    def headline(self) -> str:
        kernel = self.program.kernel
        work = f"{len(self.layers)} layers in {len(self.timing.launches)} launches"
        what = f"{kernel.name} on {kernel.platform.name} in {self.program.dtype.long_name}"
        return f"{what}: {self.duration_us:,.1f} us simulated, {work}"

    def __repr__(self) -> str:
        return f"<Report of {self.headline()}>"

    def __str__(self) -> str:
        return "\n\n".join("\n".join(lines) for lines in (self._table(), self._bars(), self._totals()))

    def _table(self) -> Iterator[str]:
        figures = "      us  bound us limit  roofline      GM KB  over minimum"
        yield f"{'layer':<{_NAME_WIDTH}} {'operators':<{_OPS_WIDTH}} {figures}"
        for layer in self.layers:
            ops = "+".join(layer.ops)
            ops = ops if len(ops) <= _OPS_WIDTH else ops[: _OPS_WIDTH - 3] + "..."
            time = f"{layer.duration_us:8.2f} {layer.bound_us:9.2f} {layer.limit:<6} {layer.roofline_share:8.0%}"
            traffic = f"{layer.gm_bytes / 1024:10,.0f} {layer.traffic_over_minimum:12.2f}x"
            yield f"{_short(layer.name)} {ops:<{_OPS_WIDTH}} {time} {traffic}"

    def _bars(self) -> Iterator[str]:
        yield f"{'waterfall':<{_NAME_WIDTH}}  ends, us"
        for span in self.waterfall():
            first = min(int(span["start_us"] / self.total_us * _BAR_WIDTH), _BAR_WIDTH - 1)
            length = max(math.floor(span["end_us"] / self.total_us * _BAR_WIDTH) - first, 1)
            yield f"{_short(span['name'])} {span['end_us']:9.1f} |{' ' * first + '#' * length:<{_BAR_WIDTH}}|"

    def _totals(self) -> Iterator[str]:
        linked, weights = self.program.linked, self.gm_bytes - self.activation_bytes
        yield self.headline()
        yield f"host     {self.total_us:,.1f} us as one batch; {self.unbatched_us:,.1f} us launch by launch"
        yield f"traffic  {self.activation_bytes:,} bytes of activations and {weights:,} of weights"
        yield f"memory   {linked.arena_bytes:,} bytes hold {linked.unshared_bytes:,} of intermediate tensors"


def _short(name: str) -> str:
    return (name if len(name) <= _NAME_WIDTH else "..." + name[3 - _NAME_WIDTH :]).ljust(_NAME_WIDTH)
