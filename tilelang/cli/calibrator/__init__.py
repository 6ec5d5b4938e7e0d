"""What `tilelang calibrate` is made of. docs/calibration.md is its manual.

`sheet` and `measurements` read the CSV; `kernels` finds its kernels, and `suite` times them; `knobs` are the constants
that may move; `fitting` moves them; `outcome` reports and writes the result.
"""
