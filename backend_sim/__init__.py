"""The simulated AI Core: it runs listings, and nothing else."""
