"""Converters from other tools' detectors to roikit models."""
