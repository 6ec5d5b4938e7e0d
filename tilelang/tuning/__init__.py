"""Searches a kernel's configurations on the simulator. docs/tuning.md is the manual."""
