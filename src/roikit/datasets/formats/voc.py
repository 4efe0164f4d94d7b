"""PASCAL VOC: one XML file for each image, with pixels counted from 1."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from lxml import etree

from roikit import images
from roikit.datasets.annotations import (
    Contents,
    Entry,
    Label,
    Layout,
    Part,
    declared_size,
    flag,
    number,
)
from roikit.datasets.discovery import splits
from roikit.datasets.discovery.location import Site
from roikit.datasets.discovery.split_names import split_of
from roikit.errors import DataError, Problem
from roikit.utils.console import track
from roikit.utils.files import read_bytes

Element = etree._Element

CORNERS = ("xmin", "ymin", "xmax", "ymax")


def find(site: Site) -> Layout:
    if site.file is not None:
        groups = {site.root: [site.file]} if site.file.suffix.lower() == ".xml" else {}
    else:
        groups = {folder: site.tree.files(folder, ".xml") for folder in site.folders}
    parts = []
    for folder, files in groups.items():
        if any(_looks_like_voc(file, site) for file in files):
            split = split_of(folder, site.root)
            parts.append(Part(folder, split, partial(_read_folder, files, split, site)))
    return Layout(parts, _lists(site) if parts and site.file is None else {})


def parse(file: Path) -> Element:
    """The root element. Entities are neither expanded nor fetched, so none may be declared."""
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
    try:
        root = etree.fromstring(read_bytes(file).lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise DataError.of("bad-xml", file, f"cannot parse the XML: {error.msg}") from None
    if next(root.iter(etree.Entity), None) is not None:
        raise DataError.of("bad-xml", file, "the XML uses entities, which are never expanded")
    return root


def read_file(file: Path) -> Entry | None:
    """None for XML of some other kind."""
    entry = Entry(file, name=file.stem, id=file.stem, units="ordinals")
    try:
        root = parse(file)
    except DataError as error:
        entry.errors += error.problems
        return entry
    if _tag(root) != "annotation":
        return None
    fields = children(root)
    # The image is the one with this file's stem. The name inside only settles its suffix.
    written = text_of(fields.get("filename"))
    if written.rpartition(".")[0] == file.stem and written.lower().endswith(images.SUFFIXES):
        entry.name = written
    size = children(fields["size"]) if "size" in fields else {}
    entry.size = declared_size(text_of(size.get("width")), text_of(size.get("height")))
    for count, element in enumerate(objects(root), 1):
        try:
            entry.labels += _labels(element)
        except ValueError as error:
            entry.refuse("bad-label", f"object {count} (line {element.sourceline}): {error}")
    return entry


def objects(parent: Element) -> Iterator[Element]:
    """Objects, also inside a wrapper such as `<objects>`, but not the parts of an object."""
    for child in parent.iterchildren(etree.Element):
        if _tag(child) == "object":
            yield child
        else:
            yield from objects(child)


def boxes_of(element: Element) -> list[Element]:
    return [child for child in element.iterchildren(etree.Element) if _tag(child) == "bndbox"]


def _labels(element: Element) -> list[Label]:
    fields = children(element)
    name = text_of(fields.get("name"))
    if not name:
        raise ValueError("its name is missing")
    if "bndbox" not in fields:
        raise ValueError("it has no bndbox with xmin, ymin, xmax and ymax")
    difficult = flag(text_of(fields.get("difficult")), "difficult")
    labels = []
    for sides in map(children, boxes_of(element)):
        x1, y1, x2, y2 = (number(text_of(sides.get(corner)), corner) for corner in CORNERS)
        labels.append(Label(name, (x1, y1, x2, y2), difficult))
    return labels


def _read_folder(files: Sequence[Path], split: str | None, site: Site) -> Contents:
    contents = Contents()
    for file in track(files, "Reading labels"):
        if entry := read_file(file):
            contents.entries.append(entry)
        else:
            message = "its root is not <annotation>, so it is not VOC and is skipped"
            contents.warnings.append(Problem("stray-file", str(file), message))
    site.finder.attach(contents.entries, files[0].parent, split)
    return contents


def _looks_like_voc(file: Path, site: Site) -> bool:
    """A file too broken to tell counts if an image has its name, so that its fault is reported."""
    try:
        return _tag(parse(file)) == "annotation"
    except DataError:
        return file == site.file or bool(site.finder.index.best(file.stem))


def _lists(site: Site) -> dict[str, list[Path]]:
    devkits = splits.find_lists(site.tree, site.tree.walk(site.home))
    if len(devkits) > 1:
        choices = " and ".join(str(folder) for folder in devkits)
        raise DataError.of("ambiguous", site.root, f"it holds {choices}; name one of them")
    return next(iter(devkits.values()), None) or splits.loose_lists(site.tree, site.home)


def _tag(element: Element) -> str:
    return str(element.tag).rpartition("}")[2].lower()


def children(element: Element) -> dict[str, Element]:
    return {_tag(child): child for child in element.iterchildren(etree.Element, reversed=True)}


def text_of(element: Element | None) -> str:
    return "" if element is None else (element.text or "").strip()
