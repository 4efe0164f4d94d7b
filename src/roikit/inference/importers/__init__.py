"""Detectors trained by other tools, as models of our own."""
