"""Distinguishing background images from those that nobody has labelled yet."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from roikit.datasets.annotations import AnnotationSet, ImageAnnotation
from roikit.datasets.discovery.location import DatasetLocation
from roikit.datasets.discovery.splits import canonical_split
from roikit.errors import Problem
from roikit.settings.data import Unlabelled

# Pre-labelling gives backgrounds an empty file. From then on, an image with none is still to do.
NOTE_NAME = "prelabelled.note"
NOTE = (
    "roikit has pre-labelled images here. While this file exists, an image with no label file is\n"
    "taken to be unlabelled, and is not trained on. Give a background an empty label file.\n"
)

# Both limits are low, as training on unlabelled objects costs more than losing a background.
_MAX_BACKGROUND_SHARE, _HANDFUL = 0.25, 5

BySplit = Mapping[str | None, list[ImageAnnotation]]


def as_backgrounds(
    selected: AnnotationSet, by_split: BySplit, training_folders: set[Path]
) -> AnnotationSet:
    """`selected` with a background for each image that it warns of as unlabelled.

    Where several splits share a folder of images, its backgrounds are for training.
    """
    is_held_out = all(canonical_split(split) in ("val", "test") for split in by_split)
    images = [Path(one.file) for one in selected.warnings if one.kind == "unlabelled-image"]
    backgrounds = [
        image for image in images if not (is_held_out and image.parent in training_folders)
    ]
    return replace(
        selected,
        annotations=[*selected.annotations, *map(ImageAnnotation.implied, backgrounds)],
        warnings=[one for one in selected.warnings if one.kind != "unlabelled-image"],
    )


def left_out(
    selected: AnnotationSet,
    by_split: BySplit,
    labelled: set[Path | None],
    rule: Unlabelled,
    location: DatasetLocation,
) -> AnnotationSet:
    """`selected` with a warning in place of each image that `rule` takes to be unlabelled.

    Each split is judged by itself. `labelled` has the images that any file of the dataset labels.
    """
    unwanted = {id(one) for one in selected.annotations if one.is_implied and one.image in labelled}
    warnings: list[Problem] = []
    for annotations in by_split.values():
        candidates = [one for one in annotations if id(one) not in unwanted]
        unlabelled, reason = _unlabelled(candidates, rule, location)
        unwanted.update(map(id, unlabelled))
        files = (str(one.image or one.name) for one in unlabelled)
        warnings += [Problem("unlabelled-image", file, reason) for file in files]
    return replace(
        selected,
        annotations=[one for one in selected.annotations if id(one) not in unwanted],
        warnings=[*selected.warnings, *dict.fromkeys(warnings)],
    )


def _unlabelled(
    annotations: list[ImageAnnotation], rule: Unlabelled, location: DatasetLocation
) -> tuple[list[ImageAnnotation], str]:
    """The annotations of one split to leave out, and the reason."""
    if rule == "skip-empty":
        empty = [one for one in annotations if not one.labels and not one.errors]
        return empty, "it has no objects, so it is left out"
    implied = [one for one in annotations if one.is_implied]
    if rule == "skip" or not implied:
        return implied, "it has no label file, so it is left out"

    doubtful = [one for one in implied if one.listed_as != "background"]
    advice = "so it is left out; if these are backgrounds, pass --unlabelled background"
    written = [one for one in annotations if not one.is_implied]
    for folder in {one.source.parent for one in written}:
        if NOTE_NAME in location.tree.listing(folder).files:
            return doubtful, f"it has no label file in a folder with {NOTE_NAME}, {advice}"
    count, total = len({one.image for one in doubtful}), len({one.image for one in annotations})
    if count <= max(_MAX_BACKGROUND_SHARE * total, min(_HANDFUL, len(written))):
        unlisted = [one for one in doubtful if one.listed_as is None]
        return unlisted, f"it has no label file and no split lists it, {advice}"
    return doubtful, f"like {count} of {total} images it has no label file, {advice}"
