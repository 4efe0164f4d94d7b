"""The model file: weights, classes and settings in one safetensors file (docs/files.md)."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from roikit.errors import DataError, RoikitError, SettingsError
from roikit.model.backbone.trunks import BackboneError
from roikit.model.network import Network
from roikit.roidb.provenance import DIGEST_FIELDS, Provenance
from roikit.settings.flat import apply, flatten
from roikit.settings.migration import migrated
from roikit.settings.model import ModelSettings
from roikit.utils.archive import file_metadata, read_metadata
from roikit.utils.files import StrPath, check_not_zeroed
from roikit.utils.outputs import Kind, atomic_write

VERSION = 2
FILE_NAME = "model.safetensors"

_UNTRAINED_MESSAGES = {
    "head": "this model is an RPN alone; it can propose (roikit propose), but not detect",
    "rpn": "this model has no trained RPN; it detects only on stored proposals (--proposals)",
}


@dataclass(eq=False)
class Model:
    """Everything that a model file holds."""

    network: Network
    classes: tuple[str, ...]
    min_score: float = 0.5
    provenance: Provenance = field(default_factory=Provenance)
    trained: tuple[str, ...] = ("rpn", "head")  # the parts that were trained on this backbone
    class_min_scores: Mapping[str, float] = field(default_factory=dict)  # in place of `min_score`

    def require(self, *parts: str) -> None:
        """Raise unless each of `parts` ("rpn", "head") has been trained."""
        for part in parts:
            if part not in self.trained:
                raise RoikitError(_UNTRAINED_MESSAGES[part])

    def save(self, path: StrPath, kind: Kind | None = None) -> None:
        state = self.network.state_dict()
        tensors = {name: tensor.cpu().contiguous() for name, tensor in state.items()}
        tensors = {name: tensors[name] for name in tensors if not name.startswith("loss.")}
        for name, key in DIGEST_FIELDS.items():
            tensors[f"provenance.{key}"] = torch.tensor(getattr(self.provenance, name))
        metadata = {
            "classes": self.classes,
            "min_score": self.min_score,
            "class_min_scores": self.class_min_scores,
            "trained": self.trained,
            "provenance": self.provenance.facts(),
            "settings": flatten(self.network.settings),
            "checksum": checksum(tensors),
        }
        with atomic_write(path, kind) as temporary:
            safetensors.torch.save_file(
                tensors, temporary, file_metadata("model", VERSION, metadata)
            )

    @classmethod
    def load(cls, path: StrPath, backbone: nn.Module | None = None) -> "Model":
        """Read a model file, or the run folder that holds one. `backbone` is a user's trunk."""
        file = Path(path, FILE_NAME) if Path(path).is_dir() else Path(path)
        metadata = _migrated(read_metadata(file, "model", VERSION))
        tensors = safetensors.torch.load(file.read_bytes())  # Windows cannot replace a mapped file
        if metadata["checksum"] is None:
            check_not_zeroed(file)
        elif checksum(tensors) != metadata["checksum"]:
            raise DataError.of("bad-file", file, "the model is damaged: its checksum is wrong")
        try:
            digests = {
                name: tensors.pop(f"provenance.{key}").numpy()
                for name, key in DIGEST_FIELDS.items()
            }
            provenance = Provenance(**metadata["provenance"] | digests)
            settings = apply(ModelSettings(), metadata["settings"])
            with torch.random.fork_rng(devices=[]):  # leave the caller's random stream alone
                network = Network(settings, len(metadata["classes"]), custom_trunk=backbone)
            network.load_state_dict(tensors)
            classes, trained = tuple(metadata["classes"]), tuple(metadata["trained"])
            by_class = metadata["class_min_scores"]
            return cls(network, classes, metadata["min_score"], provenance, trained, by_class)
        except BackboneError as error:
            raise DataError.of("bad-file", file, str(error)) from None
        except (SettingsError, RuntimeError, KeyError, TypeError) as error:
            cause = "is damaged, or comes from a newer roikit"
            message = f"the model {cause if backbone is None else 'has another backbone'}: {error}"
            raise DataError.of("bad-file", file, message) from None


def _migrated(metadata: dict[str, Any]) -> dict[str, Any]:
    """The facts of a model file of any version, as today's."""
    if metadata["version"] == VERSION:
        return metadata
    settings = migrated(metadata.get("settings", {}), version=2)
    settings = {name: settings[name] for name in settings.keys() & flatten(ModelSettings())}
    missing: dict[str, Any] = {"checksum": None, "provenance": {}, "class_min_scores": {}}
    return missing | metadata | {"settings": settings}


def checksum(tensors: Mapping[str, torch.Tensor]) -> int:
    """The CRC-32 of contiguous CPU tensors, in the order of their names."""
    crc = 0
    for name in sorted(name for name in tensors if tensors[name].numel()):
        crc = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, crc)
    return crc


def checked_class_names(given: Sequence[str], count: int) -> tuple[str, ...]:
    """The `count` class names of imported weights, without a leading background name."""
    names = tuple(given)
    if len(names) == count + 1 and "background" in names[0].lower():
        names = names[1:]
    if len(names) != count:
        raise RoikitError(
            f"the weights have {count} classes besides the background, but {len(names)} names "
            "were given; list them in order, on the command line with --classes"
        )
    return names
