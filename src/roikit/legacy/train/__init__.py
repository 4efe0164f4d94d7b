"""The originals' training entry points, run by our loop."""
