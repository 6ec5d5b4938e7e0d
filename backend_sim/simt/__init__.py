"""Runs `simt` functions: warps under masks, their checks, and the replay that times them.

The engine sees a `call_simt` as work on pipe V, whose native kernel is `warps.run`. `host` does what that cannot.
"""
