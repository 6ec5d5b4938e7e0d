"""Hazards and notes, found by happens-before and never by simulated time. `docs/findings.md` has the rules.

`clocks`, `combs`, `races`, `shadow`, `surplus` and `reports` run inside the engine. `layout` sets them up,
`spread` follows undefined bytes through an instruction, and `explain` words what they found.
"""
