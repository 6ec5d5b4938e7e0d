"""The package's logger. At INFO it reports each compilation and each configuration that the tuner tries."""

import logging

logger = logging.getLogger("tilelang")


def set_log_level(level: str | int) -> None:
    """Show messages from `level` up, given as a number or a name such as `"INFO"`."""
    logger.setLevel(level.upper() if isinstance(level, str) else level)
    if not logger.hasHandlers():
        logger.addHandler(logging.StreamHandler())
