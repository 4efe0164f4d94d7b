"""The model file: weights, classes and settings in one safetensors file (docs/files.md)."""

from dataclasses import dataclass, field
from pathlib import Path

import safetensors.torch
import torch

from roikit.archive import read_stamp, stamp
from roikit.errors import DataError, SettingsError
from roikit.files import StrPath, atomic
from roikit.model.network import Network
from roikit.provenance import Provenance
from roikit.settings.flat import apply, flatten
from roikit.settings.model import ModelSettings

VERSION = 1
FILE_NAME = "model.safetensors"


@dataclass(eq=False)
class Model:
    """Everything that a model file holds."""

    network: Network
    classes: tuple[str, ...]
    min_score: float = 0.5
    provenance: Provenance = field(default_factory=Provenance)

    def save(self, path: StrPath) -> None:
        state = self.network.state_dict()
        tensors = {name: tensor.cpu().contiguous() for name, tensor in state.items()}
        for name, digests in vars(self.provenance).items():
            tensors[f"provenance.{name}"] = torch.tensor(digests)
        facts = {
            "classes": self.classes,
            "min_score": self.min_score,
            "settings": flatten(self.network.settings),
        }
        with atomic(path) as scratch:
            safetensors.torch.save_file(tensors, scratch, stamp("model", VERSION, facts))

    @classmethod
    def load(cls, path: StrPath) -> "Model":
        """From a model file, or from the run folder that holds one."""
        file = Path(path, FILE_NAME) if Path(path).is_dir() else Path(path)
        facts = read_stamp(file, "model", VERSION)
        tensors = safetensors.torch.load_file(file)
        try:
            digests = {
                name: tensors.pop(f"provenance.{name}").numpy() for name in vars(Provenance())
            }
            with torch.random.fork_rng(devices=[]):  # leave the caller's random stream alone
                network = Network(apply(ModelSettings(), facts["settings"]), len(facts["classes"]))
            network.load_state_dict(tensors)
            return cls(network, tuple(facts["classes"]), facts["min_score"], Provenance(**digests))
        except (SettingsError, RuntimeError, KeyError) as error:
            message = f"the model is damaged, or comes from a newer roikit: {error}"
            raise DataError.of("bad-file", file, message) from None
