"""What `tilelang calibrate` is made of. docs/calibration.md is its manual.

`sheet` and `measurements` read the CSV; `subjects` finds and times its kernels; `knobs` are the constants that may
move; `fitting` moves them; `outcome` reports and writes the result.
"""
