"""Dataset checks, which find problems before any time is spent on training."""
