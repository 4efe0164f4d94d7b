"""Where a network runs: its device, its precision and its process group."""
