"""Keeping the cached features within their share of the minutes, if the machine slows down."""

from dataclasses import replace

from roikit.settings.flat import apply
from roikit.training.data import RunData
from roikit.training.feature_cache import FeatureCache
from roikit.training.run import Run
from roikit.utils.console import warn

_LATEST_SHARE = 0.6  # of the minutes; the plan aims to finish the features well before
_MIN_IMAGES = 8


def with_features_in_time(run: Run, all_data: RunData) -> Run:
    """The run with its features, cut down to the images and views that there was time for.

    `all_data` is its data before `train_images` limited it.
    """
    settings, seed = run.settings, run.settings.run.seed
    deadline = 60 * (settings.budget.minutes or 0) * _LATEST_SHARE
    rows = all_data.priority_order(seed)[: len(run.data.train.db)]
    features = FeatureCache(all_data.train.db[rows], run.detector.predictor, settings)

    def is_late(views_done: int) -> bool:
        return views_done >= _MIN_IMAGES and run.clock.seconds() > deadline

    if (views_done := features.fill(run.group, is_late)) is not None:
        num_views, num_images = max(views_done // len(rows), 1), min(views_done, len(rows))
        settings = apply(settings, {"cached_views": num_views})
        if num_images < len(rows):
            settings = apply(settings, {"train_images": num_images})
        kept = f"{num_images} images, with {num_views} view{'s' * (num_views > 1)} of each"
        warn(f"the machine has slowed down; to leave time for training, it goes on with {kept}")
    data = all_data.limited_to(settings.run.train_images, seed)
    features = features.for_images(data.train.db, settings)
    return replace(run, settings=settings, data=data, features=features)
