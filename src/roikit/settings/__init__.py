"""Frozen settings. Each has one name, which serves as flag, config key and keyword argument."""
