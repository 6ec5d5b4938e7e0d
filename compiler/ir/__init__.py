"""The IR: immutable statements over buffers and views, from a kernel as written down to instructions."""
