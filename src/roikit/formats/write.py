"""Labels in the formats that other tools read."""

from collections.abc import Iterable

from lxml import etree
from lxml.builder import E

from roikit.formats.entries import Label
from roikit.formats.voc import CORNERS
from roikit.images import Size


def voc_xml(image_name: str, size: Size, labels: Iterable[Label]) -> bytes:
    root = E.annotation(
        E.filename(image_name),
        E.size(E.width(str(size[0])), E.height(str(size[1])), E.depth("3")),
    )
    for label in labels:
        x1, y1, x2, y2 = label.corners
        corners = zip(CORNERS, (x1 + 1, y1 + 1, x2, y2), strict=True)
        root.append(
            E.object(
                E.name(label.name),
                E.pose("Unspecified"),
                E.truncated("0"),
                E.difficult(str(int(label.difficult or label.crowd))),
                E.bndbox(*(E(tag, f"{round(value, 3):.10g}") for tag, value in corners)),
            )
        )
    return etree.tostring(root, encoding="utf-8", pretty_print=True)
