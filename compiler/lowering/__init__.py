"""How each operation becomes instructions. Each module here registers its own lowerings."""

from isa_spec.registry import import_modules_of

import_modules_of(__name__)
