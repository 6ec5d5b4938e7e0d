"""Behind `tilelang check`: `shapes` chooses what to try, `trial` tries it, and `blame` finds the line at fault."""
