"""Tiles for whole-tensor vector work: element-wise loops and reductions, alone or fused.

    distribute  nests and accumulations as flat loops and reductions
    space     which axes of several statements are the same axis
    flow      the statements as one graph of values over those axes
    nest      which two axes a tile spans, and how each tensor lies along them
    work      the loads, vector operations and stores of one tile
    program   their order, and the buffers that they share
    plans     the sizes, layouts and depths that fit, ranked by `cost`
    writer    the launches of a plan

docs/vector-work.md describes the result.
"""
