"""Awkward shapes of whole-tensor kernels, timed against the bound that the chip sets for each."""
