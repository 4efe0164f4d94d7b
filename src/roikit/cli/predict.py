"""Detect objects in images."""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from roikit.cli import flags
from roikit.errors import DataError, SettingsError
from roikit.settings.data import Format
from roikit.settings.training import ComputeSettings

if TYPE_CHECKING:
    import numpy as np

    from roikit.inference.outputs import Output, Prediction

_BATCH_IMAGES, _BATCH_BYTES = 16, 128 * 2**20


def declare(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("sources", nargs="+", metavar="IMAGE_OR_FOLDER")
    parser.add_argument("--out", metavar="DIR", help="write pictures and detections.json there")
    parser.add_argument(
        "--labels", choices=get_args(Format), help="write label files there instead"
    )
    parser.add_argument("--csv", metavar="FILE", help="write each image's counts of each class")
    parser.add_argument("--json", action="store_true", help="print the detections as JSON")
    parser.add_argument(
        "--min-score", type=flags.share, metavar="S", help="by default the model's own"
    )
    parser.add_argument(
        "--tile", type=flags.count, metavar="PX", help="look at overlapping squares of this side"
    )
    flags.add_settings(parser, ComputeSettings())


def run(parsed: argparse.Namespace) -> int:
    if parsed.labels and not parsed.out:
        raise SettingsError("--labels needs --out, the folder to write them in")
    files = _image_files(parsed.sources)
    from roikit.inference.outputs import Prediction

    detector, done = flags.detector_from(parsed), 0
    with ExitStack() as stack:
        outputs = _outputs(parsed, detector.classes, list(files.values()), stack)
        for batch in _decoded(list(files)):
            results = detector.predict(list(batch.values()), parsed.min_score, parsed.tile)
            for (file, pixels), found in zip(batch.items(), results, strict=True):
                for output in outputs:
                    output(Prediction(file, files[file], pixels, found))
            done += len(batch)
    return int(done < len(files))


def _image_files(sources: Sequence[str]) -> dict[Path, Path]:
    """Each file, and its path below the folder that holds them all."""
    from roikit import images
    from roikit.datasets.discovery.location import existing
    from roikit.datasets.discovery.tree import Tree
    from roikit.inference.outputs import PICTURE_SUFFIX

    tree, files, folders = Tree(), [], []
    for source in map(existing, sources):
        inside = [file for own in tree.walk(source) for file in tree.files(own, images.SUFFIXES)]
        inside = [file for file in inside if not file.name.endswith(PICTURE_SUFFIX)]
        if source.is_dir() and not inside:
            raise DataError.of("missing-image", source, "there are no images in this folder")
        files += inside or [source]
        folders.append(source if source.is_dir() else source.parent)
    if len({folder.anchor for folder in folders}) > 1:
        raise SettingsError("the images lie on several drives; give one drive's at a time")
    top = os.path.commonpath(folders)
    return {file: file.relative_to(top) for file in files}


def _decoded(files: list[Path]) -> Iterator[dict[Path, "np.ndarray"]]:
    """A few images at a time. One that cannot be read is reported and left out."""
    from roikit import images
    from roikit.utils.console import track
    from roikit.utils.threads import prefetch

    def decode(file: Path) -> "np.ndarray | DataError":
        try:
            return images.decode(file)
        except DataError as error:
            return error

    batch = {}
    for file, pixels in zip(track(files, "Detecting"), prefetch(decode, files, 1), strict=True):
        if isinstance(pixels, DataError):
            print(f"error: {pixels}", file=sys.stderr)
            continue
        batch[file] = pixels
        if len(batch) == _BATCH_IMAGES or sum(own.nbytes for own in batch.values()) > _BATCH_BYTES:
            yield batch
            batch = {}
    yield batch


def _outputs(
    parsed: argparse.Namespace, classes: Sequence[str], relative: list[Path], stack: ExitStack
) -> list["Output"]:
    from roikit.inference import outputs

    def print_counts(own: "Prediction") -> None:
        counts = Counter(classes[label] for label in own.found.labels)
        print(f"{own.file}: {', '.join(f'{n} {name}' for name, n in counts.items()) or 'nothing'}")

    chosen, opened = [], []
    if parsed.labels:
        opened.append(outputs.labels(Path(parsed.out), parsed.labels, classes, relative))
    elif parsed.out:
        chosen.append(outputs.pictures(Path(parsed.out), classes))
        opened.append(outputs.json_file(Path(parsed.out, "detections.json"), classes))
    if parsed.csv:
        opened.append(outputs.counts_csv(Path(parsed.csv), classes))
    if parsed.json:
        opened.append(outputs.json_list(sys.stdout, classes))
    else:
        chosen.append(print_counts)
    return [*chosen, *map(stack.enter_context, opened)]
