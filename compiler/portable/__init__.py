"""Writes a kernel back out as plain TileLang-Ascend, which a card's own toolchain takes. docs/emit.md is the manual.

The ordinary passes choose tiles, buffering, addresses and flags, but on statements that this language can say:

    omissions    refuses the calls, and takes out the hints, that it has no words for
    operations   keeps a copy, multiply or reduction whole where its call is sound on a card, and lowers the rest
    plain        leaves only vector instructions that some `T.tile` call is
    program      writes the text, with `places` for buffers, `scalars` for arithmetic and `calls` for the work

`lowering` puts these among the passes.
"""
