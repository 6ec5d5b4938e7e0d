"""Turns the executor's trace into time. `docs/cost-model.md` describes the mechanisms.

`model` is the host side. It reduces each instruction to an `actions.Action`, and hands the trace to the native
event loop in `engine`, which works on the records of `chip`.
"""

from backend_sim.timing.model import TimingModel
from backend_sim.timing.result import Timing

__all__ = ["Timing", "TimingModel"]
