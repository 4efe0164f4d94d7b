"""The network that a run starts from."""

from pathlib import Path

import torch

from roikit.errors import DataError
from roikit.model import pretrained
from roikit.model.network import Network
from roikit.settings.training import Settings
from roikit.targets.sample import Purpose, generator


def weights_file(settings: Settings) -> Path | None:
    """Where the starting weights are, once any download is done."""
    weights = settings.run.weights
    if weights == "imagenet":
        return pretrained.fetch_imagenet(settings.model.backbone.trunk)
    return None if weights == "none" else Path(weights)


def first_network(settings: Settings, classes: tuple[str, ...], weights: Path | None) -> Network:
    trunk_weights = pretrained.read_state(weights) if weights else None
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(generator(settings.run.seed, Purpose.NETWORK).integers(2**63)))
        try:
            return Network(settings.model, len(classes), trunk_weights)
        except (KeyError, RuntimeError) as error:
            if weights is None:
                raise
            cause = str(error).strip().splitlines()[-1].strip()
            message = f"these weights do not fit {settings.model.backbone.trunk}: {cause}"
            raise DataError.of("bad-file", weights, message) from None
