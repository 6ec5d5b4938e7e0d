"""What the thread samples share. Run one from the project's folder: `python -m samples.simt.histogram`."""

import numpy as np

from tilelang.reports.simt import counters


def compare(kernels, inputs, expected, tolerance=0):
    """Check each kernel's first output, print their times and counters side by side, and return the profiles."""
    profiles = {}
    for name, kernel in kernels.items():
        strict = kernel.with_options(checks="error")
        np.testing.assert_allclose(strict(*inputs), expected, rtol=tolerance, atol=tolerance)
        profiles[name] = strict.profile(*inputs)
    show(profiles)
    return profiles


def show(profiles):
    columns = {name: {"duration_us": each.duration_us, **counters(each)} for name, each in profiles.items()}
    width = max(14, *map(len, columns)) + 2
    print(" " * 20 + "".join(f"{name:>{width}}" for name in columns))
    for row in dict.fromkeys(row for column in columns.values() for row in column):
        cells = (column.get(row, 0) for column in columns.values())
        print(f"{row:<20}" + "".join(f"{cell:>{width},.{0 if cell == int(cell) else 2}f}" for cell in cells))
