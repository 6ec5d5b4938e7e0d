"""Thread code. Four passes turn each `Threads` region into one statement, and `emit` makes it a `simt` function."""
