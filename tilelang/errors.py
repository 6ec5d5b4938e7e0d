"""What the host side raises and warns with. The compiler and the simulator have their own errors."""


class ArgumentError(ValueError, TypeError):
    """A call that cannot be carried out as it was made: a wrong setting, tensor, scalar or file."""


class TuningError(RuntimeError):
    """Every configuration failed."""


class KernelWarning(UserWarning):
    """A finding that does not stop the run. It is issued at the kernel's own line."""
