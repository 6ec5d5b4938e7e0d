"""The compiler against kernels tuned by hand."""
