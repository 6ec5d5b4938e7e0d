"""Behind `tilelang check`: `shapes` chooses what `runtime.judge` tries, and `blame` finds the line at fault."""
