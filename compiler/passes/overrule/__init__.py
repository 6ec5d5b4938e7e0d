"""The passes of opt_level 2, which may overrule what the author of a tile kernel wrote."""
