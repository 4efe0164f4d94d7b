"""How to spend a budget on a frozen transformer: its resolution, its views, and what else trains.

Tokens are costly and the rest is cheap, so they are computed once for each image, at the finest
resolution that the budget pays for. What is left decides whether the trunk trains too.
"""

import bisect
import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from roikit.fitting import costs, geometry
from roikit.roidb import RoiDB
from roikit.settings.flat import apply, flatten
from roikit.settings.training import ProcessSettings, Settings

_TOKEN_STRIDES = (14, 24)  # the finest and the coarsest that are fitted
_MAX_TOKENS = 1600  # for an image, beyond which attention's cost outgrows the gain
_VIEW_COSTS = (1, 2, 2.7, 3.4, 6, 8.6)  # of 1 to 6 views; the last are larger
_SAMPLE_IMAGES = 2000  # enough to estimate costs from
_MAX_CACHE_BYTES = ProcessSettings.feature_cache_mb * 2**20
_FROZEN_TRUNK = {"frozen_stride": 32, "trunk_stride": 8, "cached_views": 1}
_TRAINED_TRUNK = {"frozen_stride": 4, "trunk_stride": 16, "cached_views": 1}
_MIDDLE_TOKENS = {"middle_tokens": True}
_WIDE_HEAD = {"channels": 128, "head_width": 512}  # cheap beside a trunk that trains
_UNCACHED = {"cached_views": 0, "crop": 0}  # a transformer must see whole images, as in detection

# Training the trunk pays with at least this many steps and objects, and tokens that cost no more
# than this share of the budget. Views beyond the first also stay within that share.
_TRUNK_STEPS, TRUNK_OBJECTS, _MODEST_SHARE = 800, 400, 0.3
_AMPLE_TRUNK_STEPS = 1500  # below this, more steps are worth more than a finer resolution
_SATURATING_REPEATS = 12  # crops for each object, until which cheap frozen steps learn faster
# In a short run, features give way to this many steps, but keep this share of the budget.
_FROZEN_STEPS, _LEAST_SHARE = 800, 0.15
MIN_IMAGES = 24  # with features for fewer, `fast` on all the images is the better use of the time
_MANY_OBJECTS = 1000  # with fewer, more features or a wider head only overfit
_MIDDLE_TOKEN_STEPS, _UNCACHED_STEPS, _MANY_STEPS = 1500, 3000, 6000
_LARGE_BATCH_STEPS = 12_000
# Crops for each object, and the dropout that suits: it slows a run that is not yet overfitting.
_REPEATS_FROZEN, _REPEATS_TRAINED, _DROPOUTS = (4, 12), (12, 36), (0.0, 0.2)


def recipe(
    db: RoiDB, settings: Settings, given: Collection[str], device: costs.Device
) -> dict[str, Any]:
    """Fitted values for a network with a transformer. `given` names the user's settings."""
    planner = _Planner(db, settings, given, device)
    values = planner.choose()
    is_frozen = planner.settings(values).model.backbone.is_trunk_frozen
    if planner.objects >= _MANY_OBJECTS:
        if planner.steps(values) >= _MIDDLE_TOKEN_STEPS and planner.fits(values | _MIDDLE_TOKENS):
            values |= _MIDDLE_TOKENS
        if not is_frozen and (device.is_gpu or planner.steps(values) >= _MANY_STEPS):
            values |= _WIDE_HEAD
    if device.is_gpu or (planner.is_timed and planner.steps(values) >= _LARGE_BATCH_STEPS):
        values |= {"batch_size": 8}
    repeats = planner.repeats(values)
    dropout = np.interp(repeats, _REPEATS_FROZEN if is_frozen else _REPEATS_TRAINED, _DROPOUTS)
    values["trunk_stride"] = planner.settings(values).model.backbone.trunk_stride
    return values | {"feature_dropout": dropout.round(2)}


class _Planner:
    """Weighs candidate values against the budget. Only minutes have to pay for the features."""

    def __init__(
        self, db: RoiDB, settings: Settings, given: Collection[str], device: costs.Device
    ) -> None:
        self.given, self.is_gpu, self.num_images = given, device.is_gpu, len(db)
        self.base = settings
        rows_with_objects = np.unique(db.object_image_rows()[~db.objects.ignored])
        self.sample = db[rows_with_objects[:: len(rows_with_objects) // _SAMPLE_IMAGES + 1]]
        self.objects = int((~db.objects.ignored).sum())
        self.is_timed = bool(settings.budget.minutes)
        self.budget = costs.budget_gflop(db, settings, device)
        self.resolutions = list(_resolutions(db, settings, given))

    def choose(self) -> dict[str, Any]:
        """The first of these that the budget pays for: trained trunk, frozen, uncached, subset."""
        trunk = _TRAINED_TRUNK if self.objects >= TRUNK_OBJECTS else _FROZEN_TRUNK
        if self.is_gpu or ("cached_views" in self.given and not self.base.run.cached_views):
            return trunk | self.resolutions[0] | _UNCACHED
        frozen = self._frozen()
        if trunk is _TRAINED_TRUNK and (trained := self._trained()):
            is_saturated = frozen is None or self.repeats(frozen) >= _SATURATING_REPEATS
            if is_saturated or not self.is_timed or self.steps(trained) >= _MANY_STEPS:
                return trained
        if frozen:
            return frozen
        uncached = trunk | self.resolutions[-1] | _UNCACHED
        if not self.is_timed or self.steps(uncached) >= _UNCACHED_STEPS:
            return uncached
        values = _FROZEN_TRUNK | self.resolutions[-1]
        count = self._affordable_images(values, costs.PREPARATION_SHARE)
        count = max(count, self._essential_images(values), 1)
        return values | {"train_images": count if count < self.num_images else 0}

    def settings(self, values: Mapping[str, Any]) -> Settings:
        """The settings with those of `values` that are open, and the crop that follows."""
        open_values = {name: values[name] for name in values if name not in self.given}
        settings = apply(self.base, open_values)
        if settings.model.backbone.trunk_stride < settings.model.backbone.stride:
            settings = apply(settings, {"trunk_stride": settings.model.backbone.stride})
        fixed = {name: value for name, value in flatten(settings).items() if name in self.given}
        return apply(geometry.with_scales_and_crop(self.sample, settings), open_values | fixed)

    def steps(self, values: Mapping[str, Any]) -> float:
        """How many steps the run would take."""
        settings = self.settings(values)
        if not self.is_timed:
            return costs.steps(self.num_images, settings)
        num_images = min(settings.run.train_images or self.num_images, self.num_images)
        per_image = _views_cost(settings) * costs.cached_view(self.sample, settings)[0]
        remaining = self.budget - num_images * per_image
        return remaining / costs.step_gflop(self.sample, settings)

    def repeats(self, values: Mapping[str, Any]) -> float:
        """How many crops the run would take for each object."""
        used = values.get("train_images", 0) / self.num_images or 1
        return self.steps(values) * self.settings(values).batches.batch_size / (used * self.objects)

    def fits(self, values: Mapping[str, Any]) -> bool:
        """Whether the cached views fit in memory."""
        settings = self.settings(values)
        views = (settings.run.train_images or self.num_images) * _views_cost(settings)
        return views * costs.cached_view(self.sample, settings)[1] <= _MAX_CACHE_BYTES

    def _frozen(self) -> dict[str, Any] | None:
        """A frozen trunk, at the finest resolution whose features are affordable."""
        for resolution in self.resolutions:
            values = self._with_extra_views(_FROZEN_TRUNK | resolution)
            if self._affordable_images(values, costs.PREPARATION_SHARE) >= self.num_images:
                return values
        return None

    def _trained(self) -> dict[str, Any] | None:
        """A trunk that trains, at the finest resolution that leaves ample steps, or else enough."""
        candidates = [self._with_extra_views(_TRAINED_TRUNK | size) for size in self.resolutions]
        for steps, values in itertools.product((_AMPLE_TRUNK_STEPS, _TRUNK_STEPS), candidates):
            is_cheap = self._affordable_images(values, _MODEST_SHARE) >= self.num_images
            if is_cheap and self.steps(values) >= steps:
                return values
        return None

    def _affordable_views(self, values: Mapping[str, Any], share: float) -> int:
        """How many cached views fit in memory and in this share of the budget."""
        gflop, size = costs.cached_view(self.sample, self.settings(values))
        frozen = self.settings({**values, **_FROZEN_TRUNK})
        spare = 1 - _FROZEN_STEPS * costs.step_gflop(self.sample, frozen) / self.budget
        share = min(share, max(spare, _LEAST_SHARE))
        allowance = share * self.budget if self.is_timed else self.budget
        return int(min(allowance / gflop, _MAX_CACHE_BYTES / size))

    def _affordable_images(self, values: Mapping[str, Any], share: float) -> int:
        return int(self._affordable_views(values, share) / _views_cost(self.settings(values)))

    def _essential_images(self, values: Mapping[str, Any]) -> int:
        """How many of the first few images are affordable, if they need not give way to steps."""
        settings = self.settings(values)
        gflop = _views_cost(settings) * costs.cached_view(self.sample, settings)[0]
        return min(int(costs.PREPARATION_SHARE * self.budget / gflop), MIN_IMAGES)

    def _with_extra_views(self, values: dict[str, Any]) -> dict[str, Any]:
        per_image = self._affordable_views(values, _MODEST_SHARE) / self.num_images
        return values | {"cached_views": max(bisect.bisect(_VIEW_COSTS, per_image), 1)}


def _views_cost(settings: Settings) -> float:
    """The cost of one image's cached views, as a multiple of the first's."""
    return (0, *_VIEW_COSTS)[settings.run.cached_views]


def _resolutions(db: RoiDB, settings: Settings, given: Collection[str]) -> Iterator[dict[str, Any]]:
    """Image sizes with token strides, from the finest worth having to the coarsest."""
    smallest, largest = geometry.image_size_range(db, settings)
    sizes = list(map(geometry.rounded, np.geomspace(largest, smallest, 11)))
    if "image_size" in given:
        sizes = [settings.model.input.image_size] * 11
    elif "scales" in given:
        sizes = [round(float(np.median(settings.batches.scales)))] * 11
    token_strides = np.linspace(*_TOKEN_STRIDES, 11).round()
    for size, token_stride in zip(sizes, token_strides, strict=True):
        least_stride = np.ceil(np.sqrt(costs.mean_pixels(db, size) / _MAX_TOKENS))
        yield {"image_size": size, "token_stride": int(max(token_stride, least_stride))}
