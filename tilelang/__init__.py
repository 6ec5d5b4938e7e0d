"""A tile-kernel language, compiler and simulator for Ascend AI Cores."""
