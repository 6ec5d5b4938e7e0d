"""The instruction set, the platforms, and the listing with its assembler."""
