"""How each ONNX operator becomes nodes. Importing a module here registers its translations."""

from tilelang.graph.translate import arithmetic, images, movement, sums
from tilelang.graph.translate.call import TRANSLATIONS

__all__ = ["TRANSLATIONS", "arithmetic", "images", "movement", "sums"]
