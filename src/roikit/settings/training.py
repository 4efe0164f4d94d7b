"""Settings of a training run."""

from dataclasses import dataclass
from typing import Literal

from roikit.errors import SettingsError
from roikit.settings.data import BatchSettings, SourceSettings
from roikit.settings.model import ModelSettings
from roikit.settings.options import Count, NonNegative, Positive, PositiveCount, Share, option

Scheme = Literal["end-to-end", "rpn", "fast-rcnn", "alternating"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]


@dataclass(frozen=True)
class Budget:
    minutes: Positive | None = option(None, "train for this much wall time, all included")
    epochs: Positive | None = option(None, "train for this many passes over the images")
    steps: PositiveCount | None = option(None, "train for this many steps")

    def __post_init__(self) -> None:
        if sum(limit is not None for limit in (self.minutes, self.epochs, self.steps)) > 1:
            raise SettingsError("give only one of minutes, epochs and steps")


@dataclass(frozen=True)
class RunSettings:
    preset: str | None = option(None, "the network and recipe; fast on a CPU, r50-fpn on a GPU")
    weights: str = option("imagenet", "what to start from: imagenet, none, or a file")
    scheme: Scheme = option("end-to-end", "what trains, and where its RoIs come from")
    proposals: str | None = option(None, "the stored proposals that fast-rcnn trains on")
    seed: Count = option(0, "decides every random choice")
    hold_back: Share = option(0.1, "share of images kept for validation, if there is no split")
    validations: PositiveCount = option(5, "how many times the run is validated")
    val_images: PositiveCount = option(500, "the most images that one validation scores")


@dataclass(frozen=True)
class SolverSettings:
    learning_rate: Positive = option(2e-4, "the peak learning rate")
    trunk_rate: NonNegative = option(1.0, "the trunk's learning rate, as a multiple of that")
    weight_decay: NonNegative = option(0.05, "decay of weights; biases and norms have none")
    warmup_steps: Count = option(100, "steps over which the learning rate rises from zero")
    clip_norm: NonNegative = option(10.0, "the largest norm of a gradient; 0 for no limit")


@dataclass(frozen=True)
class ComputeSettings:
    device: str = option("auto", "auto, cpu, cuda, cuda:N or mps")
    precision: Precision = option("auto", "auto takes the fastest that the device has")


@dataclass(frozen=True)
class ProcessSettings:
    """How the work is carried out. None of this changes what a run is."""

    workers: Count = option(1, "threads that build batches ahead of training")
    cache_mb: Count = option(1024, "megabytes of decoded images that are kept in memory")
    overwrite: bool = option(False, "replace the run that is already in the output folder")


@dataclass(frozen=True)
class Settings:
    source: SourceSettings = SourceSettings()
    budget: Budget = Budget()
    run: RunSettings = RunSettings()
    compute: ComputeSettings = ComputeSettings()
    process: ProcessSettings = ProcessSettings()
    batches: BatchSettings = BatchSettings()
    solver: SolverSettings = SolverSettings()
    model: ModelSettings = ModelSettings()
