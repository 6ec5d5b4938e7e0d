"""Hazards and notes, found by happens-before and never by simulated time. `docs/findings.md` has the rules.

Four modules run on the host: `layout` sets the checks up, `spread` follows undefined bytes where no native path does,
`register_calls` looks inside register code, and `explain` words what was found. The others run inside the engine.
"""
