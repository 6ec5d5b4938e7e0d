"""The IR, its dependence graphs, the passes and emission of listings."""
