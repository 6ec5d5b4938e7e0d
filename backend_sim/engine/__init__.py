"""The executor's inner loops, in the subset of Python that `backend_sim.native` compiles.

`scheduler.advance` runs a launch until it ends or needs the host: for an instruction with no native path,
for more memory, or to report a fault. It keeps all of its state in records, so the next call carries on.
"""
