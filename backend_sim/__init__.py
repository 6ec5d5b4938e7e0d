"""The simulator: it runs a listing for its values, its findings and its time."""

from backend_sim.debugger import Stop
from backend_sim.findings import Finding, FindingKind, KernelFault, Severity
from backend_sim.options import RunOptions
from backend_sim.simulator import Result, Simulator

__all__ = ["Finding", "FindingKind", "KernelFault", "Result", "RunOptions", "Severity", "Simulator", "Stop"]
