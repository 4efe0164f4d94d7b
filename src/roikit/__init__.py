"""roikit: from a folder of labelled images to a trained Faster R-CNN."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from roikit.errors import DataError, RoikitError, SettingsError

if TYPE_CHECKING:
    from roikit.batches import Batch, Batches
    from roikit.datasets import load
    from roikit.detections import Detections
    from roikit.inference import Detector
    from roikit.metrics import Evaluation, evaluate, proposal_recall
    from roikit.roidb import Record, RoiDB
    from roikit.training import train

__version__ = "0.1.0"

__all__ = [
    "Batch",
    "Batches",
    "DataError",
    "Detections",
    "Detector",
    "Evaluation",
    "Record",
    "RoiDB",
    "RoikitError",
    "SettingsError",
    "evaluate",
    "load",
    "proposal_recall",
    "train",
]

# Imported on first use: torch takes seconds to load, and the data half never needs it.
_MODULE_OF = {
    "Batch": "batches",
    "Batches": "batches",
    "Detections": "detections",
    "Detector": "inference",
    "Evaluation": "metrics",
    "Record": "roidb",
    "RoiDB": "roidb",
    "evaluate": "metrics",
    "load": "datasets",
    "proposal_recall": "metrics",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'roikit' has no attribute {name!r}")
    return getattr(import_module(f"roikit.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
