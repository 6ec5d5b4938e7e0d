"""From the lowered IR to a listing."""
