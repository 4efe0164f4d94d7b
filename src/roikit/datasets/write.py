"""Labels in the formats that other tools read."""

import json
from collections.abc import Iterable, Sequence

import numpy as np
from lxml import etree
from lxml.builder import E

from roikit import boxes
from roikit.datasets.annotations import Label
from roikit.datasets.formats.voc import CORNERS
from roikit.images import Size
from roikit.roidb import RoiDB


def voc_xml(image_name: str, size: Size, labels: Iterable[Label]) -> bytes:
    root = E.annotation(
        E.filename(_printable(image_name)),
        E.size(E.width(str(size[0])), E.height(str(size[1])), E.depth("3")),
    )
    for label in labels:
        x1, y1, x2, y2 = label.corners
        # Less than a pixel cannot be counted: its corners would read as swapped.
        ordinals = (x1 + 1, y1 + 1, max(x2, x1 + 1), max(y2, y1 + 1))
        corners = zip(CORNERS, ordinals, strict=True)
        root.append(
            E.object(
                E.name(_printable(label.name)),
                E.pose("Unspecified"),
                E.truncated("0"),
                E.difficult(str(int(label.difficult or label.crowd))),
                E.bndbox(*(E(tag, f"{round(value, 3):.10g}") for tag, value in corners)),
            )
        )
    return etree.tostring(root, encoding="utf-8", pretty_print=True)


def yolo_text(size: Size, labels: Iterable[Label], classes: Sequence[str]) -> str:
    rows = []
    for label in labels:
        box = np.divide(label.corners, size * 2)
        values = (*boxes.centres(box), *boxes.sides(box))
        rows.append(f"{classes.index(label.name)} {' '.join(f'{own:.8f}' for own in values)}\n")
    return "".join(rows)


def coco_json(db: RoiDB, file_names: Sequence[str]) -> str:
    """The source's own ids are kept if they are distinct whole numbers."""
    image_ids, category_ids = _numbers(db.image_ids), _numbers(db.category_ids)
    sizes = db.sizes.tolist()
    annotations: list[dict[str, object]] = []
    for row, image_id in enumerate(image_ids):
        for label in labels_of(db, row):
            x1, y1, x2, y2 = label.corners
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": category_ids[db.classes.index(label.name)],
                    "bbox": [round(value, 4) for value in (x1, y1, x2 - x1, y2 - y1)],
                    "area": label.area,
                    "iscrowd": int(label.crowd),
                    **({"difficult": 1} if label.difficult else {}),
                }
            )
    images = [
        {"id": own, "file_name": name, "width": width, "height": height}
        for own, name, (width, height) in zip(image_ids, file_names, sizes, strict=True)
    ]
    categories = [
        {"id": own, "name": name} for own, name in zip(category_ids, db.classes, strict=True)
    ]
    return json.dumps(
        {"info": {}, "images": images, "categories": categories, "annotations": annotations}
    )


def labels_of(db: RoiDB, row: int) -> list[Label]:
    columns = (column.tolist() for column in db.objects_of(row))
    return [
        Label(db.classes[label], tuple(box), *rest)
        for box, label, *rest in zip(*columns, strict=True)
    ]


def _printable(text: str) -> str:
    """XML cannot hold control characters."""
    return "".join(letter if letter.isprintable() else "_" for letter in text)


def _numbers(ids: Sequence[int | str]) -> Sequence[int | str]:
    usable = all(type(own) is int for own in ids) and len(set(ids)) == len(ids)
    return ids if usable else range(1, len(ids) + 1)
