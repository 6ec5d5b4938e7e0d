"""What a `Profile` can be turned into: figures, advice, and the terminal report, trace, table and page made of them."""
