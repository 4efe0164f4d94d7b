"""Choosing a network's device and precision."""

import os
import shutil
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import torch
from torch import nn

from roikit.errors import RoikitError, SettingsError
from roikit.settings.training import ComputeSettings
from roikit.utils.console import warn

Module = TypeVar("Module", bound=nn.Module)

_INSTALL = "install a build that suits the GPU from https://pytorch.org/get-started"
_CPU_BUILD = f"this torch has no CUDA, like PyPI's for Windows; {_INSTALL}"
_warn_once = cache(warn)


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
        if self.dtype == torch.float32:  # off, whatever the caller has turned on
            return torch.autocast(
                "cpu" if self.device.type == "meta" else self.device.type, enabled=False
            )
        # A CUDA graph would go on reading a cached weight after the cache had freed it.
        return torch.autocast(
            self.device.type, self.dtype, cache_enabled=self.device.type != "cuda"
        )


def cpu_has_bfloat16() -> bool:
    """Whether oneDNN will use bfloat16 instructions. Emulating them is slower than float32."""
    max_isa = os.environ.get(
        "ONEDNN_MAX_CPU_ISA", os.environ.get("DNNL_MAX_CPU_ISA", "ALL")
    ).upper()
    is_allowed = any(word in max_isa for word in ("ALL", "DEFAULT", "BF16", "FP16", "AMX", "AVX10"))
    return is_allowed and torch.cpu._is_avx512_bf16_supported()


def _device(name: str) -> torch.device:
    if name == "auto":
        return _best_device()
    try:
        device = torch.device(name)
    except RuntimeError:
        message = f"unknown device {name!r}; use auto, cpu, cuda, cuda:N or mps"
        raise SettingsError(message) from None
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    count = {"cpu": lambda: 1, "cuda": torch.cuda.device_count, "mps": torch.mps.device_count}
    if device.type not in count or (device.index or 0) >= count[device.type]():
        advice = _CPU_BUILD if device.type == "cuda" and _is_cpu_build() else "try --device cpu"
        raise RoikitError(f"this machine has no device {device}; {advice}")
    if device.type == "cuda":
        _claim_gpu(device)
    return device


def _best_device() -> torch.device:
    """A CUDA GPU that this torch can run, else the CPU. A GPU that is passed over is explained."""
    if torch.cuda.is_available():
        try:
            return _device("cuda")
        except _UnusableGpuError as error:
            _warn_once(f"using the CPU, as {error}")
    elif _is_cpu_build() and shutil.which("nvidia-smi"):
        _warn_once(f"using the CPU, though NVIDIA's driver is here: {_CPU_BUILD}")
    return torch.device("cpu")


def _claim_gpu(device: torch.device) -> None:
    """Raise unless a kernel runs on the GPU. Under torchrun, it becomes this process's default."""
    try:
        if "LOCAL_RANK" in os.environ:  # before any other call, which would open a context on GPU 0
            torch.cuda.set_device(device)
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise _UnusableGpuError(f"this torch cannot run {device} ({cause}); {_INSTALL}") from None


def _is_cpu_build() -> bool:
    return torch.version.cuda is None and torch.version.hip is None


class _UnusableGpuError(RoikitError):
    """The GPU is there, but this build of torch has no kernels for it."""
