"""The 950's register code. A `simd` function is read as a `Routine`, from which its call gets a record of its own."""
