"""Tiles for whole-tensor vector work: element-wise loops and reductions, alone or fused.

    distribute    nests and accumulations as flat loops and reductions
    space         which axes of several statements are the same axis
    flow          the statements as one graph of values over those axes; `instructions` makes each step one instruction
    nest          which two axes a tile spans, and how each tensor lies along them
    work          the vector operations of one tile, with `rearranging` for its layouts, and `transfers` its copies
    program       their order, in stages; `slots` gives them buffers
    planner       each `plan`: the layouts and depths, in the `sizes` that fit, ranked by `cost`
    ranking       which of them are worth timing, and on how many cores
    writer        the launches of a plan, with `places` and `loops` for its tiles, and `teams` for rows that cores share
    launches      the entry, which chooses one

docs/vector-work.md describes the result.
"""
