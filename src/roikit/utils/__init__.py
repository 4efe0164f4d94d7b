"""Plumbing that knows nothing about detection."""
