"""Where a network runs, and in what precision."""

import os
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import nn

from roikit.errors import RoikitError, SettingsError
from roikit.settings.training import ComputeSettings

Module = TypeVar("Module", bound=nn.Module)


@dataclass(frozen=True)
class Compute:
    """A device, and the dtype that autocast uses on it."""

    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, settings: ComputeSettings) -> "Compute":
        """The named device and precision; for "auto", the fastest that this machine has."""
        device = _device(settings.device)
        if settings.precision != "auto":
            return cls(device, getattr(torch, settings.precision))
        if device.type == "cuda":
            has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
            return cls(device, torch.bfloat16 if has_bfloat16 else torch.float16)
        is_native = device.type == "cpu" and cpu_has_bfloat16()
        return cls(device, torch.bfloat16 if is_native else torch.float32)

    def __str__(self) -> str:
        return f"{self.device} in {str(self.dtype).removeprefix('torch.')}"

    def place(self, module: Module) -> Module:
        return module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def autocast(self) -> torch.autocast:
        is_reduced = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if is_reduced else None, is_reduced)


def cpu_has_bfloat16() -> bool:
    """Whether oneDNN will use bfloat16 instructions. Emulating them is slower than float32."""
    max_isa = os.environ.get(
        "ONEDNN_MAX_CPU_ISA", os.environ.get("DNNL_MAX_CPU_ISA", "ALL")
    ).upper()
    is_allowed = any(word in max_isa for word in ("ALL", "DEFAULT", "BF16", "FP16", "AMX", "AVX10"))
    return is_allowed and torch.cpu._is_avx512_bf16_supported()


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        message = f"unknown device {name!r}; use auto, cpu, cuda, cuda:N or mps"
        raise SettingsError(message) from None
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    device_counts = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": torch.mps.device_count()}
    if (device.index or 0) >= device_counts.get(device.type, 0):
        raise RoikitError(f"this machine has no device {device}; try --device cpu")
    return device
