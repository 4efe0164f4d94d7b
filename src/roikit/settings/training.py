"""Settings of a training run."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from roikit.errors import SettingsError
from roikit.settings.data import AugmentSettings, BatchSettings, SourceSettings
from roikit.settings.model import ModelSettings
from roikit.settings.options import (
    Count,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    Workers,
    internal,
    option,
)

Scheme = Literal["end-to-end", "rpn", "fast-rcnn", "alternating"]
RecipeName = Literal[
    "gpu", "long", "medium", "few", "few-short", "short", "coarse", "whole", "brief"
]
CachedViews = Annotated[int, Meta(ge=0, le=6)]
Precision = Literal["auto", "float32", "bfloat16", "float16"]


@dataclass(frozen=True)
class Budget:
    minutes: Positive | None = option(None, "train for this much wall time in total")
    epochs: Positive | None = option(None, "train for this many passes over the images")
    steps: PositiveCount | None = option(None, "train for this many steps")

    def __post_init__(self) -> None:
        if sum(limit is not None for limit in (self.minutes, self.epochs, self.steps)) > 1:
            raise SettingsError("give only one of minutes, epochs and steps")


@dataclass(frozen=True)
class RunSettings:
    preset: str | None = option(
        None, "the network and its optimiser; by default, what suits the run"
    )
    recipe: RecipeName | None = None  # how dino is trained; by default, what suits the run
    weights: str = option("imagenet", "initial weights: imagenet, coco, none, a file or a run")
    transformer_weights: str | None = option(None, "a file to use in place of the download")
    classes: tuple[str, ...] = option((), "class names, for detector weights that store none")
    keep_classes: bool = option(False, "keep the starting detector's classes, and add the data's")
    scheme: Scheme = option("end-to-end", "what trains, and where its RoIs come from")
    proposals: str | None = option(None, "the stored proposals that fast-rcnn trains on")
    train_images: Count = 0  # train on at most this many of the images; 0 for all
    images_per_minute: Count = 0  # under a budget in minutes, train on at most so many; 0 for all
    cached_views: CachedViews = 0  # views of each image whose frozen features are reused
    seed: Count = option(0, "the seed of every random choice")
    val_fraction: Fraction = option(
        0.1, "fraction of images held out if there is no validation split"
    )
    validations: Count = 5  # how many times the run is validated
    patience: Count = option(0, "stop after this many validations with no gain; 0 never stops")
    val_images: PositiveCount = 500  # the maximum number of validation images

    custom: tuple[str, ...] = internal(())  # which of transform, backbone and loss the user gave


@dataclass(frozen=True)
class SolverSettings:
    # How the weights are updated.
    optimiser: Literal["adamw", "soap", "sgd", "caffe-sgd"] = "adamw"
    learning_rate: Positive = option(2e-4, "the peak learning rate")
    head_rate: Positive = 1.0  # the learning rate multiplier outside the trunk
    transformer_rate: NonNegative = 0.0  # the multiplier in the transformer; 0 freezes it
    average_weights: bool = False  # validate and save a running average of the weights
    schedule: Literal["cosine", "steps"] = "cosine"  # the learning rate schedule
    drop_steps: tuple[Count, ...] = ()  # steps after which the learning rate drops
    drop_every: Count = 0  # steps between learning rate drops, instead of a list
    gamma: Positive = 0.1  # the learning rate multiplier at each drop
    momentum: Fraction = 0.9  # the momentum of both kinds of SGD
    weight_decay: NonNegative = 0.05  # the weight decay coefficient
    warmup_steps: Count = 100  # steps over which the learning rate rises from zero
    clip_norm: NonNegative = 10.0  # clip gradients to this norm; 0 for no clipping

    trunk_decay: NonNegative | None = internal(None)  # of the trunk's weights, if it differs
    depthwise_decay: bool = internal(False)
    bias_decay: bool = internal(False)
    bias_rate: NonNegative = internal(1.0)  # as a multiple of the learning rate


@dataclass(frozen=True)
class ComputeSettings:
    device: str = option("auto", "auto, cpu, cuda, cuda:N or mps")
    precision: Precision = option("auto", "the number format; by default the device's fastest")


@dataclass(frozen=True)
class ProcessSettings:
    """Settings for executing and logging a run. They may change when it resumes."""

    workers: Workers | None = None  # threads that build batches ahead of training
    cache_mb: Count = 1024  # megabytes of decoded images that are kept in memory
    feature_cache_mb: Count = 3072  # megabytes of frozen features kept in memory
    overwrite: bool = option(False, "replace the run that is already in the output folder")
    resume: bool = option(False, "continue the run in the output folder, or else start it")
    checkpoint_every: Count = 0  # steps between checkpoints; 0 for every two minutes
    accumulate: PositiveCount = 1  # gradient accumulation passes in each step
    tensorboard: bool = option(False, "write scalars and sample detections for TensorBoard")
    mlflow: bool = option(False, "log the settings, curves and model to MLflow")
    wandb: bool = option(False, "log them to Weights & Biases")
    print_every: Count = 0  # steps between printed lines of losses; 0 for none

    val_loss_seconds: NonNegative | None = internal(None)  # between logged validation losses
    # Model files named <prefix>_iter_<step>.safetensors, written periodically and at the end.
    snapshot_prefix: str | None = internal(None)
    snapshot_every: Count = internal(0)
    snapshots_kept: Count = internal(0)  # 0 keeps all


@dataclass(frozen=True)
class Settings:
    budget: Budget = Budget()
    run: RunSettings = RunSettings()
    compute: ComputeSettings = ComputeSettings()
    process: ProcessSettings = ProcessSettings()
    batches: BatchSettings = BatchSettings()
    augment: AugmentSettings = AugmentSettings()
    solver: SolverSettings = SolverSettings()
    model: ModelSettings = ModelSettings()
    source: SourceSettings = SourceSettings()

    def check_consistent(self) -> None:
        """Raise if settings of different sections exclude each other."""
        run, moves_objects = self.run, self.augment.moves_objects
        has_transformer = self.model.backbone.transformer
        has_stored_rois = run.scheme in ("fast-rcnn", "alternating")
        if self.model.rois.normalise_targets == "empirical" and not has_stored_rois:
            raise SettingsError("empirical target statistics need stored proposals")
        if run.cached_views and not has_transformer:
            raise SettingsError("cached_views is for a network with a transformer, such as dino")
        if run.recipe and not has_transformer:
            raise SettingsError("a recipe is for a network with a transformer, such as dino")
        if moves_objects and run.cached_views:
            raise SettingsError("zoom and mosaic cannot use cached features; give --cached-views 0")
        if moves_objects and run.scheme == "fast-rcnn":
            raise SettingsError("stored proposals need whole images; turn off zoom and mosaic")
        if run.cached_views and self.solver.transformer_rate:
            raise SettingsError("a transformer that trains cannot be cached; give --cached-views 0")

    @property
    def caches_trunk(self) -> bool:
        """Whether the trunk's maps are cached too, as it is frozen and no pixel is changed."""
        changes_pixels = self.batches.brightness or self.augment.colour
        is_frozen = self.model.backbone.is_trunk_frozen
        return bool(self.run.cached_views and is_frozen and not changes_pixels)

    @property
    def image_limit(self) -> int:
        """The most training images that `images_per_minute` allows, or 0 if it sets no limit."""
        return math.ceil(self.run.images_per_minute * (self.budget.minutes or 0))
