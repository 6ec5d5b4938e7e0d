"""Questions that passes ask about the IR. Nothing here rewrites it."""
