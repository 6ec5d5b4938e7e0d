"""The commands, each a function whose signature typer reads."""
