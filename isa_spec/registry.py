"""For packages whose modules register what they define, so that a new module needs no entry in a list."""

import importlib
import pkgutil
import sys


def import_modules_of(package: str) -> None:
    """In the order of their names, which is the same on every host."""
    for name in sorted(module.name for module in pkgutil.iter_modules(sys.modules[package].__path__)):
        importlib.import_module(f"{package}.{name}")
