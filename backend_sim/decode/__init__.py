"""Turns a listing into the micro-ops that `backend_sim.engine` runs.

Each record's formulas (footprints, limits, control state, the timing probe's columns) are traced once on
symbols. What folds to a constant costs nothing at run time, and the rest becomes hidden micro-ops.
"""
