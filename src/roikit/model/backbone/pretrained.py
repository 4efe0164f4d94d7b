"""Weights made elsewhere: ImageNet classifiers from timm's hub, and files."""

import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import Tensor

from roikit.errors import DataError, RoikitError
from roikit.utils.console import say
from roikit.utils.files import StrPath

_HUB_FILE = "model.safetensors"
_TENSORFLOW_NAME = re.compile(r"\.(ckpt(-\d+)?|meta|index|data-\d+-of-\d+|pb|npy)$")


def fetch_imagenet(trunk: str) -> Path:
    """The file of a trunk's ImageNet weights. Once it is cached, no network is needed."""
    try:
        repository = _card(trunk).hf_hub_id.rstrip("/")
        cached = try_to_load_from_cache(repository, _HUB_FILE)
        if isinstance(cached, str):
            return Path(cached)
        say(f"Downloading the ImageNet weights {repository}")
        return Path(hf_hub_download(repository, _HUB_FILE))
    except Exception as error:  # the hub's failures come from several HTTP libraries
        cause = (str(error) or type(error).__name__).splitlines()[0]
        raise RoikitError(
            f"cannot download pretrained weights for {trunk}: {cause}\n"
            "Give a local file with --weights FILE, or start from scratch with --weights none."
        ) from None


def imagenet_pixels(trunk: str) -> dict[str, list[float]]:
    """The settings that normalise pixels as those weights expect."""
    card = _card(trunk)
    facts = {"pixel_mean": card.mean, "pixel_std": card.std}
    return {name: [round(255 * share, 3) for share in own] for name, own in facts.items()}


def _card(trunk: str) -> Any:
    if not timm.is_model(trunk):
        raise LookupError("timm has no such network")
    return timm.models.get_pretrained_cfg(trunk, allow_unregistered=False)


def refuse_tensorflow(path: StrPath) -> None:
    """By name, since a TensorFlow checkpoint is often a stem of files and no file itself."""
    if _TENSORFLOW_NAME.search(str(path)) and not zipfile.is_zipfile(path):
        raise DataError.of(
            "bad-file",
            path,
            "TensorFlow checkpoints cannot be read. Start from timm's ImageNet weights by giving "
            "`imagenet` as the weights, or from a .caffemodel, .safetensors or .pth file",
        )


def read_state(path: StrPath) -> dict[str, Tensor]:
    """The tensors of a safetensors or PyTorch file. No code in the file is run."""
    if not Path(path).is_file():
        raise DataError.of("missing-file", path, "no such weights file")
    try:
        if Path(path).suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        state = torch.load(path, map_location="cpu", weights_only=True)
        for wrapper in ("model", "state_dict"):
            state = state.get(wrapper, state)
        return {name.removeprefix("module."): tensor for name, tensor in state.items()}
    except (
        safetensors.SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        AttributeError,
        LookupError,
    ):
        message = "not a safetensors file or a PyTorch state dict of plain tensors"
        raise DataError.of("bad-file", path, message) from None
