"""The data of a report's browser, which shows each mistake and label error in its image."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from roikit import boxes
from roikit.metrics.error_analysis import BACKGROUND, Outcome
from roikit.metrics.evaluation import Evaluation
from roikit.metrics.label_review import LabelError
from roikit.roidb import RoiDB
from roikit.utils.threads import prefetch
from roikit.viz import html_report

MAX_MEGABYTES = 25
_BYTES = (MAX_MEGABYTES - 3) * 10**6  # the rest is for the tables and the plots
_CARD_BYTES, _BOX_BYTES, _BYTES_PER_PIXEL = 700, 220, 0.15
_LEAST_SIDE, _GREATEST_SIDE = 320, 1024
_CROP_MARGIN, _LEAST_CROP = 1.8, 0.12  # as a multiple of the box, and a share of the image


class Card(NamedTuple):
    row: int
    kind: str
    label: int
    caption: str
    box: Sequence[float]
    other_box: Sequence[float] | None = None  # what the model detected in a label's place


def mistake_card(db: RoiDB, mistake: Outcome) -> Card:
    label = mistake.predicted_label if mistake.true_label == BACKGROUND else mistake.true_label
    caption = db.classes[label]
    if mistake.kind != "missed":
        caption = f"{db.classes[mistake.predicted_label]} {mistake.score:.2f}"
        caption += f", labelled {db.classes[label]}" if label != mistake.predicted_label else ""
    return Card(mistake.row, mistake.kind, int(label), caption, mistake.box.tolist())


def label_error_cards(db: RoiDB, errors: Sequence[LabelError]) -> list[Card]:
    rows, cards = {path: row for row, path in enumerate(db.paths)}, []
    for error in errors:
        caption = error.name + f", detected as {error.detected_name}" * (
            error.kind == "wrong class"
        )
        other = None if error.kind == "missing box" else error.detected_box
        label = db.classes.index(error.name)
        cards.append(Card(rows[error.image], error.kind, label, caption, error.box, other))
    return cards


def browser(scores: Evaluation, lists: dict[str, list[Card]]) -> dict[str, Any]:
    """The template's `lists` of cards and their `pictures`. The worst of each get in first."""
    db = scores.db
    ranked = sorted(
        (
            (place / len(cards), name, card)
            for name, cards in lists.items()
            for place, card in enumerate(cards)
        ),
        key=lambda entry: entry[0],
    )
    rows = list(dict.fromkeys(card.row for _, _, card in ranked))
    room = _BYTES / max(len(rows), 1) / 2
    side = int(np.clip(np.sqrt(room / _BYTES_PER_PIXEL), _LEAST_SIDE, _GREATEST_SIDE))
    urls = prefetch(lambda row: html_report.picture_url(db.paths[row], side), rows)

    shown: dict[str, list[dict[str, Any]]] = {name: [] for name in lists}
    pictures, used = dict[int, dict[str, Any]](), 0
    for number, (_, name, card) in enumerate(ranked):
        picture = pictures.get(card.row) or _picture(scores, card.row, next(urls))
        used += _CARD_BYTES + 6 * len(card.caption + picture["name"])
        if card.row not in pictures:
            texts = (text for _, text in picture["labels"] + picture["detections"])
            used += len(picture["url"] or "") + sum(_BOX_BYTES + 6 * len(text) for text in texts)
        if used > _BYTES:
            break
        pictures[card.row] = picture
        view = {**card._asdict(), "id": number, "picture": picture, "crop": _crop(card, picture)}
        picture["cards"].append(view)
        shown[name].append(view)
    totals = {name: len(cards) for name, cards in lists.items()}
    return {"lists": shown, "totals": totals, "pictures": pictures, "max_megabytes": MAX_MEGABYTES}


def _picture(scores: Evaluation, row: int, url: str | None) -> dict[str, Any]:
    db, found = scores.db, scores.kept(row)
    objects, (width, height) = db.objects_of(row), db.size_of(row)
    names = (db.classes[label] for label in found.labels)
    texts = [f"{name} {score:.2f}" for name, score in zip(names, found.scores, strict=True)]
    reach = np.concatenate([objects.boxes, found.boxes]).max(axis=0, initial=1)
    return {
        "path": db.paths[row],
        "name": os.path.basename(db.paths[row]),
        "url": url,
        "size": (width or reach[2], height or reach[3]),  # labels may be scored with no images
        "labels": [
            (box, db.classes[k])
            for box, k in zip(objects.boxes.tolist(), objects.labels, strict=True)
        ],
        "detections": list(zip(found.boxes.tolist(), texts, strict=True)),
        "cards": [],
    }


def _crop(card: Card, picture: dict[str, Any]) -> str:
    """An SVG view box: a square around the card's boxes."""
    corners, size = np.array([card.box, card.other_box or card.box]), np.array(picture["size"])
    around = np.append(corners[:, :2].min(axis=0), corners[:, 2:].max(axis=0))
    side = np.clip(_CROP_MARGIN * boxes.sides(around).max(), _LEAST_CROP * size.max(), size.max())
    slack = size - side
    left, top = np.where(slack < 0, slack / 2, (boxes.centres(around) - side / 2).clip(0, slack))
    return f"{left:.0f} {top:.0f} {side:.0f} {side:.0f}"
