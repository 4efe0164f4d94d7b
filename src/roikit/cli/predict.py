"""Detect objects in images."""

import argparse
import json
import os
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from roikit.cli import flags
from roikit.cli.evaluate import load_detector
from roikit.errors import DataError
from roikit.settings.training import ComputeSettings

if TYPE_CHECKING:
    from roikit.detections import Detections


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder or a model file")
    parser.add_argument("sources", nargs="+", metavar="IMAGE_OR_FOLDER")
    parser.add_argument("--out", metavar="DIR", help="write pictures and detections.json there")
    parser.add_argument(
        "--min-score", type=flags.share, metavar="S", help="by default the model's own"
    )
    parser.add_argument("--json", action="store_true", help="print the detections as JSON")
    flags.add_settings(parser, ComputeSettings())


def run(parsed: argparse.Namespace) -> int:
    from roikit import images
    from roikit.console import track
    from roikit.drawing import draw_detections
    from roikit.files import write_text

    files = _image_files(parsed.sources)
    detector = load_detector(parsed)
    top = Path(os.path.commonpath([file.parent for file in files]))
    records, failed = [], False
    for file in track(files, "Detecting"):
        try:
            pixels = images.decode(file)
        except DataError as error:
            print(f"error: {error}", file=sys.stderr)
            failed = True
            continue
        found = detector.predict(pixels, parsed.min_score)
        records.append(_record(file, pixels.shape, found, detector.classes))
        if parsed.out:
            picture = Path(parsed.out, f"{file.relative_to(top)}.detections.jpg")
            images.save(picture, draw_detections(pixels, found, detector.classes))
        if not parsed.json:
            counts = Counter(detector.classes[label] for label in found.labels)
            print(f"{file}: {', '.join(f'{n} {name}' for name, n in counts.items()) or 'nothing'}")
    if parsed.out:
        write_text(Path(parsed.out, "detections.json"), json.dumps(records))
    if parsed.json:
        print(json.dumps(records))
    return int(failed)


def _image_files(sources: Sequence[str]) -> list[Path]:
    from roikit import images
    from roikit.formats.site import existing
    from roikit.formats.tree import Tree

    tree, files = Tree(), []
    for source in map(existing, sources):
        inside = [file for own in tree.walk(source) for file in tree.files(own, images.SUFFIXES)]
        if source.is_dir() and not inside:
            raise DataError.of("missing-image", source, "there are no images in this folder")
        files += inside or [source]
    return list(dict.fromkeys(files))


def _record(
    file: Path, shape: tuple[int, ...], found: "Detections", classes: Sequence[str]
) -> dict[str, Any]:
    columns = (found.labels.tolist(), found.scores.tolist(), found.boxes.tolist())
    detections = [
        {"class": classes[label], "score": round(score, 5), "box": [round(x, 2) for x in box]}
        for label, score, box in zip(*columns, strict=True)
    ]
    return {"image": str(file), "width": shape[1], "height": shape[0], "detections": detections}
