"""The tensors and scalars of one call."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from backend_sim.decode.executable import Executable
from isa_spec.errors import ListingError
from isa_spec.listing import Listing, Role, Scalar, Tensor, evaluate
from isa_spec.numerics import float_bits, wrap

LARGEST_TENSOR = 1 << 42
"""In bytes: the most GM that a platform may have."""
_STORAGE_ALIGNMENT = 512


@dataclass
class Binding:
    """A tensor parameter's memory."""

    size: int
    data: np.ndarray | None = None
    """Its bytes. An estimate may lack them."""
    host_address: int = 0
    storage: int = 0
    """Tensors that overlap share a storage."""
    offset: int = 0
    """Within the storage."""

    @classmethod
    def of(cls, name: str, array: np.ndarray) -> "Binding":
        if not isinstance(array, np.ndarray) or not array.flags.c_contiguous or array.dtype.hasobject:
            raise ValueError(f"the tensor {name} must be a C-contiguous NumPy array of numbers")
        data = np.asarray(array).reshape(-1).view(np.uint8)
        return cls(data.size, data, data.ctypes.data)

    @property
    def is_writable(self) -> bool:
        return self.data is None or self.data.flags.writeable


class Arguments:
    def __init__(
        self, executable: Executable, tensors: Mapping[str, np.ndarray], scalars: Mapping[str, int | float]
    ) -> None:
        numbering = executable.numbering
        self.scalars = _registers(numbering.listing, scalars)
        """As registers hold them."""
        self.tensors: dict[str, Binding] = {}
        for name, param in numbering.params.items():
            if name in tensors:
                self.tensors[name] = Binding.of(name, tensors[name])
            elif executable.mode.values:
                raise ValueError(f"no array is given for the tensor {name}")
            elif (size := param.dtype.bytes_for(math.prod(self.shape(param)))) > LARGEST_TENSOR:
                raise ListingError(f"{name} takes {size:,} bytes, over the limit of {LARGEST_TENSOR:,}", param.origin)
            else:
                self.tensors[name] = Binding(size)
        self.storage_sizes = self._find_storages()
        if executable.needed is not None:
            self._make_scratch(executable)

    def shape(self, param: Tensor) -> tuple[int, ...]:
        return tuple(max(evaluate(extent, self.scalars), 0) for extent in param.shape)

    def device_ranges(self) -> dict[str, tuple[int, int]]:
        """Each tensor's address and size on the simulated device. The host's addresses have no part in them."""
        bases = [_STORAGE_ALIGNMENT]
        for size in self.storage_sizes:
            bases.append(bases[-1] + -(-size // _STORAGE_ALIGNMENT) * _STORAGE_ALIGNMENT)
        return {name: (bases[each.storage] + each.offset, each.size) for name, each in self.tensors.items()}

    def _find_storages(self) -> list[int]:
        """Number the storages in the order of the parameters, and return their sizes."""
        groups: list[list[Binding]] = []
        end = 0
        for binding in sorted(self.tensors.values(), key=lambda binding: binding.host_address):
            if binding.data is None or not binding.size:
                groups.insert(0, [binding])
                continue
            if binding.host_address >= end:
                groups.append([])
            groups[-1].append(binding)
            end = max(end, binding.host_address + binding.size)
        positions = {id(binding): position for position, binding in enumerate(self.tensors.values())}
        groups.sort(key=lambda group: min(positions[id(binding)] for binding in group))
        for storage, group in enumerate(groups):
            for binding in group:
                binding.storage, binding.offset = storage, binding.host_address - group[0].host_address
        return [max(binding.offset + binding.size for binding in group) for group in groups]

    def _make_scratch(self, executable: Executable) -> None:
        """An estimate writes to copies, and allocates only the outputs and workspaces that it uses."""
        numbering, written = executable.numbering, {r for site in executable.needed or () for r in site.written}
        used = written | executable.needed_tensors
        copied: set[int] = set()
        for name, binding in self.tensors.items():
            if binding.data is not None and numbering.tensors[name] in written:
                copied.add(binding.storage)
            elif binding.data is None and numbering.tensors[name] in used:
                if numbering.params[name].role is not Role.INPUT:
                    copied.add(binding.storage)
        copies = {storage: np.zeros(self.storage_sizes[storage], np.uint8) for storage in copied}
        for binding in self.tensors.values():
            if binding.storage in copies:
                scratch = copies[binding.storage][binding.offset : binding.offset + binding.size]
                if binding.data is not None:
                    scratch[:] = binding.data
                binding.data, binding.host_address = scratch, scratch.ctypes.data


def _registers(listing: Listing, scalars: Mapping[str, int | float]) -> dict[str, int]:
    params = {param.name: param for param in listing.params if isinstance(param, Scalar)}
    if missing := [name for name in (*listing.symbols, *params) if name not in scalars]:
        raise ValueError(f"no value is given for {', '.join(missing)}")
    registers = {name: wrap(int(scalars[name])) for name in listing.symbols}
    for name, param in params.items():
        if param.dtype.is_float:
            with np.errstate(over="ignore"):
                registers[name] = float_bits(float(np.array(float(scalars[name])).astype(param.dtype.numpy)))
        else:
            registers[name] = wrap(wrap(int(scalars[name]), param.dtype))
    return registers
