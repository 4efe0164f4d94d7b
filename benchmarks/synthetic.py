"""Made-up data at the sizes of the large public datasets."""

import json
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import simplejpeg

from roikit import RoiDB

WIDTH, HEIGHT = 160, 120  # small, so that 118,000 files are quickly made


def proposals_near(db: RoiDB, count: int = 2000) -> Iterator[np.ndarray]:
    """For each image, a tenth of them on its objects and the rest anywhere."""
    rng = np.random.default_rng(0)
    for record in db:
        size = np.array([record.width, record.height], np.float32)
        starts = rng.random((count, 2), np.float32) * size * 0.8
        boxes = np.hstack([starts, starts + (size - starts) * (0.1 + 0.9 * rng.random((count, 2)))])
        if len(record.boxes):
            near = record.boxes[rng.integers(len(record.boxes), size=count // 10)]
            sides = np.tile(near[:, 2:] - near[:, :2], 2)
            boxes[: len(near)] = near + sides * rng.uniform(-0.2, 0.2, near.shape)
        yield boxes.astype(np.float32)


def write_coco(folder: Path, images: int, boxes: int, classes: int) -> None:
    """Distinct JPEGs and one JSON file, with a polygon for each object as COCO has."""
    rng = np.random.default_rng(0)
    (folder / "images").mkdir(parents=True)
    listed = []
    for number in range(images):
        pixels = cv2.resize(rng.integers(0, 256, (4, 5, 3), np.uint8), (WIDTH, HEIGHT))
        (folder / f"images/{number:012}.jpg").write_bytes(simplejpeg.encode_jpeg(pixels, 70))
        listed.append(
            {"id": number, "file_name": f"{number:012}.jpg", "width": WIDTH, "height": HEIGHT}
        )
    corners = rng.uniform((0, 0, 6, 6), (100, 60, 60, 60), (boxes, 4)).round(2).tolist()
    owners = rng.integers(0, (images, classes), (boxes, 2)).tolist()
    annotations = [
        {
            "id": number,
            "image_id": image,
            "category_id": label,
            "bbox": box,
            "segmentation": [box * 12],
        }
        for number, (box, (image, label)) in enumerate(zip(corners, owners, strict=True))
    ]
    categories = [{"id": label, "name": f"class {label}"} for label in range(classes)]
    document = {"images": listed, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(document))
