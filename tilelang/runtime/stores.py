"""Which instructions of a listing store to which tensors."""

from isa_spec.footprint import Use
from isa_spec.listing import Address, Instruction, Listing, Tensor
from isa_spec.platform import Platform
from isa_spec.record import INITIAL_STATE


def stores_by_tensor(listing: Listing, platform: Platform) -> dict[str, list[Instruction]]:
    """The tensors that the listing can write, in the order of its parameters, and the instructions that do."""
    stores: dict[str, list[Instruction]] = {param.name: [] for param in listing.params if isinstance(param, Tensor)}
    for function in listing.functions:
        for line in function.body:
            if isinstance(line, Instruction):
                for name in _written_bases(line, platform) & stores.keys():
                    stores[name].append(line)
    return {name: instructions for name, instructions in stores.items() if instructions}


def _written_bases(instruction: Instruction, platform: Platform) -> set[str]:
    opcode = instruction.opcode
    values = dict(zip((operand.name for operand in opcode.operands), instruction.operands, strict=True))
    bases = {name: value.base for name, value in values.items() if isinstance(value, Address)}
    if not bases:
        return set()
    # Which operand a footprint writes does not depend on the values, so any will do.
    operands = opcode.bind(platform.arch, instruction.form, [1] * len(values), INITIAL_STATE)
    return {bases[footprint.operand] for footprint in opcode.footprints(operands) if Use.WRITE in footprint.use}
