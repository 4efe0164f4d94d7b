"""Identifying the columns of a table of boxes, from its header or else its first rows."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from roikit import images
from roikit.datasets.formats.box_format import Convention

# The spellings of each column, in lower case without punctuation. The earliest one wins.
_SPELLINGS = {
    "image": "filepath imagepath imgpath filename imagefilename imagename imgname imagefile "
    "file path image img fname imageid imgid frame name id",
    "class": "classname labelname categoryname class label category classes labels species "
    "objectclass objectname object tag name type classid categoryid labelid cls",
    "x1": "xmin x1 minx left xtl x0 xleft topleftx startx",
    "y1": "ymin y1 miny top ytl y0 ytop toplefty starty",
    "x2": "xmax x2 maxx right xbr xright bottomrightx endx x1",
    "y2": "ymax y2 maxy bottom ybr ybottom bottomrighty endy y1",
    "cx": "cx xc xcenter xcentre centerx centrex",
    "cy": "cy yc ycenter ycentre centery centrey",
    "x": "x",
    "y": "y",
    "w": "boxwidth boxw w width",
    "h": "boxheight boxh h height",
    "box": "box boxes",
    "width": "imagewidth imgwidth imagew imgw width",
    "height": "imageheight imgheight imageh imgh height",
    "split": "split subset set",
    "difficult": "difficult",
    "crowd": "iscrowd crowd isgroupof",
    "angle": "rotation angle",
    "confidence": "confidence conf score scores probability prob",
}
_CORNERS = ("x1", "y1", "x2", "y2")
_BOX_COLUMNS: dict[tuple[str, ...], Convention] = {
    _CORNERS: "xyxy",
    ("x", "y", "x2", "y2"): "xyxy",
    ("x1", "y1", "w", "h"): "xywh",
    ("cx", "cy", "w", "h"): "cxcywh",
    ("x", "y", "w", "h"): "x, y and size",
    ("box",): "usually xywh",
}

# The tables that tools write with no header, by the kind of each cell: image, number or text.
_HEADERLESS: dict[str, tuple[str, Convention]] = {
    "innnnt": ("image x1 y1 x2 y2 class", "usually xyxy"),  # keras-retinanet
    "itnnnn": ("image class x1 y1 x2 y2", "usually xyxy"),
    "inntnnnn": ("image width height class x1 y1 x2 y2", "usually xyxy"),  # TensorFlow
    "tnnnninn": ("class x1 y1 x2 y2 image width height", "xywh"),  # makesense.ai
}
_PERCENT = re.compile(r"%|percent(age)?|pct", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)


class Columns(NamedTuple):
    positions: dict[str, int]  # by the names in `_SPELLINGS`
    box: tuple[str, ...]  # the names of those that hold the box
    convention: Convention
    header: list[str]  # empty if there is none

    def is_percent(self, name: str) -> bool:
        return bool(self.header and _PERCENT.search(self.header[self.positions[name]]))


RETINANET = Columns(
    {name: k for k, name in enumerate(("image", *_CORNERS, "class"))}, _CORNERS, "usually xyxy", []
)


def from_header(cells: Sequence[str]) -> Columns | None:
    """The columns that a header names, if they include an image and a box."""
    keys = list(map(_key, cells))
    has_origin = "x0" in keys  # then x1 and y1 are the far corner
    index: dict[str, int] = {}
    for name, spellings in _SPELLINGS.items():
        if name in ("w", "h") and "x2" in index:
            continue  # beside corners, a width is the image's
        for spelling in spellings.split():
            if has_origin and spelling == name and name in ("x1", "y1"):
                continue
            free = [k for k, key in enumerate(keys) if key == spelling and k not in index.values()]
            if free:
                if name in ("w", "h") and len(free) > 1:
                    return None  # one is the image's, and nothing says which
                index[name] = free[0]
                break
    for box, convention in _BOX_COLUMNS.items():
        if index.keys() >= {"image", *box}:
            return Columns(index, box, convention, list(cells))
    return None


def from_row(cells: Sequence[str]) -> Columns | None:
    """The columns of a table with no header, if this row is one that a known tool writes."""
    if (kinds := cell_kinds(cells)) not in _HEADERLESS:
        return None
    names, convention = _HEADERLESS[kinds]
    filled = [position for position, cell in enumerate(cells) if cell]
    return Columns(dict(zip(names.split(), filled, strict=True)), _CORNERS, convention, [])


def cell_kinds(cells: Sequence[str]) -> str:
    """A letter for each cell that is not empty: i for an image, n for a number, t for text."""
    suffixes = (*images.SUFFIXES, *images.RARE_SUFFIXES)
    kinds = [
        "i" if cell.lower().endswith(suffixes) else "n" if _NUMBER.fullmatch(cell) else "t"
        for cell in cells
        if cell
    ]
    return "".join(kinds)


def _key(cell: str) -> str:
    """One spelling for "X min (px)", "bbox_xmin" and "xmin"."""
    key = re.sub(r"[(\[].*[)\]]|[^a-z0-9]", "", _PERCENT.sub("", cell.lower()))
    key = re.sub(r"^(bbox|bndbox|boundingbox)", "box", key)
    is_spelling = key in ("box", "boxes", "boxw", "boxh", "boxwidth", "boxheight")
    return key if is_spelling else key.removeprefix("box")
