"""How each operation becomes instructions."""
