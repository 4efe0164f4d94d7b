"""Finding images that show one scene: augmented copies of a photo, and the frames of a video.

A model that has trained on one of them knows the others, so they belong in one split.
"""

import os
import re
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.fft import dctn

from roikit.checks.duplicates import in_chunks, nearest_pairs
from roikit.checks.scan import ScannedDataset
from roikit.datasets.discovery.splits import canonical_split
from roikit.overlaps import components

# Correlations between thumbnails.
COPY_SIMILARITY, SCENE_SIMILARITY, NEXT_FRAME_SIMILARITY = 0.98, 0.9, 0.75
_SEARCH_RADIUS = 0.25  # between descriptors, of which those of a similar pair lie much closer

_EDITS = "aug|flip|hflip|vflip|mirror|rot|blur|nois|bright|dark|contrast|gr[ae]y|crop|copy"
_COPY_MARK = re.compile(
    r"_(jpe?g|png|bmp|tiff?|webp)\.rf\.\w+$|\.rf\.\w+$"  # Roboflow's
    rf"|(?<=\d)[ _.-]+({_EDITS}).*$|(?<=.)[ _.-]+(aug|[hv]?flip|mirror|rotat|rot\d|copy).*$"
    r"|^aug(mented)?[_-](\d+[_-](?=\D))?"
)
_FRAME_NUMBER = re.compile(r"(.*(frame|mp4|mov|avi|mkv))[\W_]*\d+")


@dataclass(frozen=True)
class Relations:
    """Links among N images. A photo is an original image and the copies named after it."""

    photos: np.ndarray  # (N,) each image's photo; they are numbered in the order of their names
    clips: np.ndarray  # (P,) each photo's run of consecutive frames
    is_like_next: np.ndarray  # (P,) whether the next photo is of its clip, and looks like it
    pairs: np.ndarray  # (L, 2) rows of images that look alike, once mirrored or turned
    similarities: np.ndarray  # (L,)

    @classmethod
    def of(cls, scanned: ScannedDataset) -> Self:
        thumbnails = scanned.thumbnails
        photos, names = _photos(scanned.db.paths)
        patterns = np.array([re.sub(r"\d+", "0", name) for name in names], object)
        is_like_next = _is_like_next(thumbnails, photos) & (patterns[:-1] == patterns[1:])
        videos = np.array([_video_name(name) or row for row, name in enumerate(names)], object)
        is_cut = ~is_like_next & (videos[:-1] != videos[1:])

        descriptors = [_descriptors(chunk) for chunk in in_chunks(thumbnails)]
        pairs = nearest_pairs(np.concatenate(descriptors), _SEARCH_RADIUS)
        clips, is_like_next = np.append(0, is_cut.cumsum()), np.append(is_like_next, False)
        return cls(photos, clips, is_like_next, pairs, _similarities(thumbnails, pairs).max(axis=0))

    def groups(self, largest: int, stretch: int) -> np.ndarray:
        """(N,) each image's group, of about `largest` images at most.

        A longer clip is cut into groups of `stretch` images. Likeness that would join more than
        `largest` is ignored: it is that of a fixed camera, or of a kind of picture.
        """
        clips, photo_sizes = self.clips[self.photos], np.bincount(self.photos)
        photo_starts = photo_sizes.cumsum() - photo_sizes
        places = photo_starts[self.photos] - photo_starts[np.searchsorted(self.clips, clips)]
        stretches = np.where(np.bincount(clips)[clips] > largest, places // stretch, 0)
        groups = np.unique(clips * len(clips) + stretches, return_inverse=True)[1]
        for least in (COPY_SIMILARITY, SCENE_SIMILARITY):
            joined = components(groups[self.pairs[self.similarities >= least]], len(groups))[groups]
            groups = np.where(np.bincount(joined)[joined] <= largest, joined, groups)
        return groups

    def near(self, is_chosen: np.ndarray, frames: int) -> np.ndarray:
        """(N,) mask of the images that lie within so many `frames` of a chosen one, in its clip."""
        chosen, is_near = np.unique(self.photos[is_chosen]), np.zeros(len(self.clips), bool)
        for step in range(-frames, frames + 1):
            others = (chosen + step).clip(0, len(self.clips) - 1)
            is_near[others[self.clips[others] == self.clips[chosen]]] = True
        return is_near[self.photos]


def _photos(paths: tuple[str, ...]) -> tuple[np.ndarray, list[str]]:
    """(N,) each image's photo, and the P photos' names, in order."""
    stems = [os.path.splitext(os.path.basename(path))[0].lower() for path in paths]
    originals = [_COPY_MARK.sub("", stem) for stem in stems]
    copied = {original for original, stem in zip(originals, stems, strict=True) if original != stem}
    keys = [name if name in copied else path for name, path in zip(originals, paths, strict=True)]
    # Without its split, so that a video whose frames were dealt out to the splits is whole again.
    folders = {
        folder: "/".join(part for part in folder.split(os.sep) if not canonical_split(part))
        for folder in set(map(os.path.dirname, paths))
    }
    names: dict[str, str] = {}
    for key, path, original in zip(keys, paths, originals, strict=True):
        names.setdefault(key, f"{folders[os.path.dirname(path)]}/{original}")
    in_order = sorted(names, key=lambda key: re.sub(r"\d+", lambda n: n[0].zfill(20), names[key]))
    numbers = {key: number for number, key in enumerate(in_order)}
    return np.array([numbers[key] for key in keys], int), [names[key] for key in in_order]


def _is_like_next(thumbnails: np.ndarray, photos: np.ndarray) -> np.ndarray:
    """(P - 1,) whether each photo looks like the next, and far more so than like distant ones."""
    rows = np.unique(photos, return_index=True)[1]
    may_be_turned = np.bincount(photos) > 1

    def similarities(step: int) -> np.ndarray:
        by_view = _similarities(thumbnails, np.column_stack([rows, np.roll(rows, -step)]))
        return np.where(may_be_turned | np.roll(may_be_turned, -step), by_view.max(0), by_view[0])

    to_next = similarities(1)
    to_distant = np.median([similarities(len(rows) * quarter // 4) for quarter in (1, 2, 3)], 0)
    is_like_next = (to_next >= NEXT_FRAME_SIMILARITY) & (1 - to_next < (1 - to_distant) / 2)
    return np.asarray(is_like_next[:-1])


def _video_name(name: str) -> str | None:
    """The start of a name that numbers a frame, as "clips/a_frame" is of "clips/a_frame_007"."""
    match = _FRAME_NUMBER.fullmatch(name)
    return match[1] if match else None


def _normalised(thumbnails: np.ndarray) -> np.ndarray:
    """(N, 16, 16) grey thumbnails of mean 0 and length 1, whatever their brightness."""
    grey = thumbnails.mean(axis=3, dtype=np.float32)
    grey -= grey.mean(axis=(1, 2), keepdims=True)
    return grey / np.linalg.norm(grey, axis=(1, 2), keepdims=True).clip(min=1)


def _descriptors(thumbnails: np.ndarray) -> np.ndarray:
    """(N, 15) magnitudes of low frequencies, which neither mirroring nor a quarter turn changes."""
    magnitudes = np.abs(dctn(_normalised(thumbnails), axes=(1, 2), norm="ortho")[:, :4, :4])
    turned, is_upper = magnitudes.swapaxes(1, 2), np.triu(np.ones((4, 4), bool))
    ordered = np.where(is_upper, np.maximum(magnitudes, turned), np.minimum(magnitudes, turned))
    return ordered.reshape(-1, 16)[:, 1:]


def _similarities(thumbnails: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """(8, L) correlation of each pair of rows: as they are, then under each mirroring and turn."""
    chunks = []
    for chunk in in_chunks(pairs):
        first, second = (_normalised(thumbnails[rows]) for rows in chunk.T)
        turns = [np.rot90(second, turn, axes=(1, 2)) for turn in range(4)]
        views = [*turns, *(view[:, ::-1] for view in turns)]
        chunks.append([np.einsum("nij,nij->n", first, view) for view in views])
    return np.concatenate(chunks, axis=1)
