"""Reading and writing the text of a listing. docs/listing.md describes the format."""

from isa_spec.listing import Listing
from isa_spec.printer import format_instruction, format_listing
from isa_spec.spelling import free_name

__all__ = ["format_instruction", "format_listing", "free_name", "parse_listing"]


def parse_listing(text: str | bytes, filename: str = "<listing>") -> Listing:
    """Read a listing, or raise `ListingError`. `verify_listing` says whether a platform can run it.

    An instruction with no annotation is located at its own line of `filename`.
    """
    from isa_spec.parser import parse  # lark is slow to import, and a compiled kernel never needs it

    return parse(text, filename)
