"""The cube/vector split, and the hand-offs between the two sides."""
