from isa_spec.platform import load_platform
from tilelang.utils.target import determine_platform


class Ascend:
    """A chip, by default the one that kernels are compiled for. `chip_name` may start with "Ascend"."""

    def __init__(self, target: object = "auto", chip_name: str | None = None) -> None:
        self.target = target
        name = chip_name.removeprefix("Ascend") if chip_name else determine_platform()
        self.platform = load_platform("910B1" if name == "910B" else name)
