"""The passes. `compiler.pipeline` gives their order."""
