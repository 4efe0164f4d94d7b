"""Trained networks at work: detection, model files, and importing other tools' models."""

from roikit.inference.detector import Detector

__all__ = ["Detector"]
