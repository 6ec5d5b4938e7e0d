"""Writing register code for the 950: for the `chains` pass, and for the explicit operations of `T.SimdVF`."""
