"""Detect objects in images."""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from roikit.cli import flags
from roikit.errors import DataError, SettingsError
from roikit.settings.data import OutputFormat
from roikit.settings.training import ComputeSettings

if TYPE_CHECKING:
    import numpy as np

    from roikit.inference.outputs import OutputWriter, Prediction

_BATCH_IMAGES, _BATCH_BYTES = 16, 128 * 2**20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("sources", nargs="+", metavar="IMAGE_OR_FOLDER")
    parser.add_argument("--out", metavar="DIR", help="write pictures and detections.json there")
    parser.add_argument(
        "--labels", choices=get_args(OutputFormat), help="write labels there instead"
    )
    parser.add_argument("--csv", metavar="FILE", help="write each image's counts of each class")
    parser.add_argument("--json", action="store_true", help="print the detections as JSON")
    parser.add_argument(
        "--min-score", type=flags.fraction, metavar="S", help="by default the model's own"
    )
    parser.add_argument(
        "--tile", type=flags.positive_int, metavar="PX", help="side of overlapping tiles"
    )
    flags.add_settings(parser, ComputeSettings())


def run(args: argparse.Namespace) -> int:
    if args.labels and not args.out:
        raise SettingsError("--labels needs --out, the folder to write them in")
    files = _find_images(args.sources)
    from roikit.inference.outputs import Prediction

    detector, num_done = flags.load_detector(args), 0
    with ExitStack() as stack:
        outputs = _open_outputs(args, detector.classes, list(files.values()), stack)
        for batch in _decode_in_batches(list(files)):
            results = detector.predict(list(batch.values()), args.min_score, args.tile)
            for (file, pixels), detections in zip(batch.items(), results, strict=True):
                for output in outputs:
                    output(Prediction(file, files[file], pixels, detections))
            num_done += len(batch)
    return int(num_done < len(files))


def _find_images(sources: Sequence[str]) -> dict[Path, Path]:
    """Each image file, mapped to its path relative to the folder that holds them all."""
    from roikit.datasets.discovery.location import existing_path
    from roikit.datasets.discovery.tree import FileTree
    from roikit.inference.outputs import VISUALISATION_SUFFIX

    tree, files, folders = FileTree(), [], []
    for source in map(existing_path, sources):
        all_images = tree.images(tree.walk(source))
        image_files = [file for file in all_images if not file.name.endswith(VISUALISATION_SUFFIX)]
        if source.is_dir() and not image_files:
            raise DataError.of("missing-image", source, "there are no images in this folder")
        files += image_files or [source]
        folders.append(source if source.is_dir() else source.parent)
    if len({folder.anchor for folder in folders}) > 1:
        raise SettingsError("the images lie on several drives; give one drive's at a time")
    root = os.path.commonpath(folders)
    return {file: file.relative_to(root) for file in files}


def _decode_in_batches(files: list[Path]) -> Iterator[dict[Path, "np.ndarray"]]:
    """Batches of (H, W, 3) pixels by file. An unreadable image is reported and left out."""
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
        num_bytes = sum(image.nbytes for image in batch.values())
        if len(batch) == _BATCH_IMAGES or num_bytes > _BATCH_BYTES:
            yield batch
            batch = {}
    yield batch


def _open_outputs(
    args: argparse.Namespace, classes: Sequence[str], relative_paths: list[Path], stack: ExitStack
) -> list["OutputWriter"]:
    """A function to call with each prediction, for every output that the flags ask for."""
    from roikit.inference import outputs

    def print_counts(prediction: "Prediction") -> None:
        counts = Counter(classes[label] for label in prediction.detections.labels)
        summary = ", ".join(f"{count} {name}" for name, count in counts.items())
        print(f"{prediction.file}: {summary or 'nothing'}")

    callbacks: list[OutputWriter] = []
    writers = []
    if args.labels:
        writers.append(outputs.label_writer(Path(args.out), args.labels, classes, relative_paths))
    elif args.out:
        callbacks.append(partial(outputs.save_visualisation, Path(args.out), classes))
        writers.append(outputs.json_file_writer(Path(args.out, "detections.json"), classes))
    if args.csv:
        writers.append(outputs.csv_writer(Path(args.csv), classes))
    if args.json:
        writers.append(outputs.json_writer(sys.stdout, classes))
    else:
        callbacks.append(print_counts)
    return [*callbacks, *map(stack.enter_context, writers)]
