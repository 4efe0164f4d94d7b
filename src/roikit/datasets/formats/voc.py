"""PASCAL VOC: an XML file for each image, with pixels counted from 1; results by class."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from lxml import etree
from lxml.builder import E

from roikit import boxes, images
from roikit.datasets.annotations import AnnotationSet, Corners, ImageAnnotation, Label
from roikit.datasets.discovery import sniffing
from roikit.datasets.discovery.location import DatasetLocation
from roikit.datasets.discovery.splits import canonical_split, find_split_lists, split_from_path
from roikit.datasets.discovery.tree import FileTree
from roikit.datasets.formats import base, prelabel_marks, shapes
from roikit.datasets.formats.base import LabelledImage, LabelSource, Layout
from roikit.datasets.formats.destination import Destination, per_image_writer
from roikit.errors import DataError, Problem
from roikit.roidb import RoiDB, class_names
from roikit.utils import limits
from roikit.utils.console import track
from roikit.utils.files import read_bytes, read_text
from roikit.utils.outputs import write_text

TITLE = "VOC"
IMAGE_FOLDER = "JPEGImages"

Element = etree._Element
_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")


def find(location: DatasetLocation) -> Layout:
    """The folders of VOC XML files; empty if there are none."""
    sources = []
    for folder, files in location.label_files(".xml").items():
        if any(_looks_like_voc(file, location) for file in files):
            split = split_from_path(folder, location.label_root)
            read = partial(_read_folder, files, split, location)
            sources.append(LabelSource(folder, split, read))
    return Layout(sources, _split_lists(location) if sources and location.file is None else {})


def _looks_like_voc(file: Path, location: DatasetLocation) -> bool:
    try:
        if sniffing.xml_tags(file)[:1] == ["annotations"]:  # CVAT's, which may be huge
            return False
        return _tag(parse_xml(file)) == "annotation"
    except DataError:  # a broken file counts if an image has its name, so that it is reported
        return file == location.file or bool(location.finder.candidates(file.stem))


def _split_lists(location: DatasetLocation) -> dict[str, list[Path]]:
    """The lists in the devkit's ImageSets/Main, or else those in the dataset's root."""
    tree = location.tree
    devkits: dict[Path, dict[str, list[Path]]] = {}
    for folder in tree.walk(location.root):
        if folder.name.lower() == "imagesets":
            main = [name for name in tree.listing(folder).folders if name.lower() == "main"]
            for file in tree.files(folder.joinpath(*main[:1]), ".txt"):
                devkits.setdefault(folder.parent, {})[file.stem] = [file]
    if len(devkits) > 1:
        message = f"it holds {' and '.join(map(str, devkits))}; name one of them"
        raise DataError.of("ambiguous", location.label_root, message)
    return next(iter(devkits.values()), None) or find_split_lists(tree, location.root)


def _read_folder(files: list[Path], split: str | None, location: DatasetLocation) -> AnnotationSet:
    parsed = AnnotationSet()
    for file in track(files, "Reading labels"):
        if annotation := read_file(file):
            parsed.annotations.append(annotation)
        else:
            message = "its root is not <annotation>, so it is not VOC and is skipped"
            parsed.warnings.append(Problem("stray-file", str(file), message))
    location.finder.attach_images(parsed.annotations, files[0].parent, split)
    return parsed


def read_file(file: Path) -> ImageAnnotation | None:
    """The annotation in one XML file, or None if the XML is of some other kind."""
    annotation = ImageAnnotation(file, name=file.stem, id=file.stem, units="one_based")
    try:
        root = parse_xml(file)
    except DataError as error:
        annotation.errors += error.problems
        return annotation
    if _tag(root) != "annotation":
        return None
    fields = children_by_tag(root)
    # The image is the one with this file's stem. The name inside only settles its suffix.
    filename = text_of(fields.get("filename"))
    if filename.rpartition(".")[0] == file.stem and filename.lower().endswith(images.SUFFIXES):
        annotation.name = filename
    size = children_by_tag(fields["size"]) if "size" in fields else {}
    annotation.size = base.parse_size(text_of(size.get("width")), text_of(size.get("height")))
    if prelabel_marks.KEY in fields:
        annotation.is_prelabel = text_of(fields[prelabel_marks.KEY]) == _checksum(root)
    for count, element in enumerate(object_elements(root), 1):
        try:
            annotation.labels += _parse_object(element)
        except ValueError as error:
            message = f"object {count} (line {element.sourceline}): {error}"
            annotation.add_error("bad-label", message)
    return annotation


def _parse_object(element: Element) -> list[Label]:
    """A label for each <bndbox> of an <object>."""
    fields = children_by_tag(element)
    name = text_of(fields.get("name"))
    if not name:
        raise ValueError("its name is missing")
    if "bndbox" not in fields:
        raise ValueError("it has no bndbox with xmin, ymin, xmax and ymax")
    difficult = base.parse_flag(text_of(fields.get("difficult")), "difficult")
    labels = []
    for bndbox in box_elements(element):
        box = children_by_tag(bndbox)
        x1, y1, x2, y2 = (base.parse_number(text_of(box.get(tag)), tag) for tag in _CORNER_TAGS)
        corners = _refined((x1, y1, x2, y2), fields.get("subpixel"))
        corners = _turned(corners, fields.get("attributes"))
        labels.append(Label(name, corners, difficult, line=bndbox.sourceline))
    return labels


def _turned(corners: Corners, attributes: Element | None) -> Corners:
    """The box around a turned one. CVAT writes it unturned, with the angle as an attribute."""
    children = [] if attributes is None else attributes.iterchildren(etree.Element)
    for fields in map(children_by_tag, children):
        if text_of(fields.get("name")) == "rotation":
            degrees = base.parse_number(text_of(fields.get("value")) or 0, "rotation")
            return shapes.around_rotated(corners, degrees)
    return corners


def _refined(corners: Corners, subpixel: Element | None) -> Corners:
    """The fractional corners that roikit wrote beside a box, unless it was edited since."""
    if subpixel is None:
        return corners
    exact = base.parse_four_numbers(text_of(subpixel).split(), "subpixel")
    return exact if _whole_corners(exact) == list(corners) else corners


def parse_xml(file: Path, limit: int = limits.LABEL_FILE_BYTES) -> Element:
    """The root element. Entities are neither expanded nor fetched, so none may be used."""
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
    try:
        root = etree.fromstring(read_bytes(file, limit).lstrip(), parser)
    except etree.XMLSyntaxError as error:
        message = f"cannot parse the XML at line {error.lineno}; it is cut short, or a tag is wrong"
        raise DataError.of("bad-xml", file, message) from None
    if next(root.iter(etree.Entity), None) is not None:
        raise DataError.of("bad-xml", file, "the XML uses entities, which are never expanded")
    return root


def object_elements(parent: Element) -> Iterator[Element]:
    """The <object> elements, also inside a wrapper such as <objects>, but not an object's parts."""
    for child in parent.iterchildren(etree.Element):
        yield from [child] if _tag(child) == "object" else object_elements(child)


def box_elements(element: Element) -> list[Element]:
    return [child for child in element.iterchildren(etree.Element) if _tag(child) == "bndbox"]


def children_by_tag(element: Element) -> dict[str, Element]:
    """The first child of each tag."""
    return {_tag(child): child for child in element.iterchildren(etree.Element, reversed=True)}


def text_of(element: Element | None) -> str:
    return "" if element is None else (element.text or "").strip()


def _tag(element: Element) -> str:
    return str(element.tag).rpartition("}")[2].lower()


def write_dataset(splits: Mapping[str, RoiDB], out: Path) -> None:
    folder = out / "Annotations"
    folder.mkdir(exist_ok=True)
    for db in splits.values():
        for image in base.labelled_images(db):
            (folder / f"{image.path.stem}.xml").write_text(encode(image), "utf-8")
    lists = {split: db.paths for split, db in splits.items() if canonical_split(split)}
    if "train" in lists and "val" in lists:  # a devkit's users train on trainval
        lists.setdefault("trainval", tuple(dict.fromkeys(lists["train"] + lists["val"])))
    for split, names in lists.items():
        lines = "".join(f"{Path(name).stem}\n" for name in names)
        write_text(out / "ImageSets/Main" / f"{split}.txt", lines)


def labelled(out: Path, paths: Sequence[Path]) -> set[Path]:
    return Destination(out, find).with_per_image_file(paths, ".xml")


def label_writer(out: Path, classes: Sequence[str], paths: Sequence[Path]) -> base.LabelWriter:
    return per_image_writer(Destination(out, find), classes, paths, ".xml", encode)


def count_export_losses(db: RoiDB) -> dict[str, int]:
    return {
        "crowd objects become difficult ones": db.objects.crowd.sum(),
        "boxes thinner than a pixel are widened": (boxes.sides(db.objects.boxes) < 1).any(1).sum(),
        **base.count_undeclared_class_losses(db),
        "mask areas are left out": base.count_mask_areas(db.objects),
    }


def encode(image: LabelledImage) -> str:
    """The text of one image's XML file."""
    width, height = map(str, image.size)
    size = E.size(E.width(width), E.height(height), E.depth("3"))
    root = E.annotation(E.filename(base.printable(image.path.name)), size)
    for label in image.labels:
        x1, y1, x2, y2 = label.corners
        # A box under one pixel wide is widened, or its corners would read as swapped.
        exact = [round(value, 3) for value in (x1 + 1, y1 + 1, max(x2, x1 + 1), max(y2, y1 + 1))]
        whole = _whole_corners(exact)
        box = E.bndbox(*map(E, _CORNER_TAGS, map(str, whole)))
        name = E.name(base.printable(label.name))
        difficult = E.difficult(str(int(label.difficult or label.crowd)))
        element = E.object(name, E.pose("Unspecified"), E.truncated("0"), difficult, box)
        if whole != exact:  # most readers parse integers, so the fractions go where none looks
            element.append(E.subpixel(" ".join(f"{value:.10g}" for value in exact)))
        root.append(element)
    if image.is_prelabel:
        root.append(E(prelabel_marks.KEY, _checksum(root)))
    return etree.tostring(root, encoding="unicode", pretty_print=True)


def _checksum(root: Element) -> str:
    fields = (field for element in object_elements(root) for field in element.iter())
    return prelabel_marks.checksum(list(map(text_of, fields)))


def _whole_corners(corners: Sequence[float]) -> list[int]:
    """The nearest whole pixels, which still span at least one."""
    x1, y1, x2, y2 = map(round, corners)
    return [min(x1, x2), min(y1, y2), x2, y2]


def is_results(path: Path) -> bool:
    """True of any path but JSON, so that a wrong one is told what was expected."""
    return path.suffix.lower() != ".json"


def read_results(path: Path, db: RoiDB) -> Iterator[base.StoredDetection]:
    files: dict[int, Path] = {}
    for file in FileTree().files(path, ".txt") if path.is_dir() else [path]:
        label = _class_from_file_name(file, db.classes)
        if label is not None and files.setdefault(label, file) != file:
            message = f"{files[label].name} also holds results for {db.classes[label]}"
            raise DataError.of("ambiguous", file, message)
    if not files:
        message = "found no model, and no results named like comp4_det_test_<class>.txt"
        raise DataError.of("bad-results", path, message)

    lookup = base.ImageLookup(db)
    for label, file in files.items():
        for count, line in enumerate(read_text(file, limits.JSON_FILE_BYTES).splitlines(), 1):
            try:
                if line.strip():
                    name, score, corners = parse_result_line(line)
                    yield base.StoredDetection(lookup.index(name), label, score, corners)
            except ValueError as error:
                raise DataError.of("bad-results", file, f"line {count}: {error}") from None


def parse_result_line(line: str) -> tuple[str, float, Corners]:
    """The image's name, the score, and the box in pixel edges."""
    name, *values = line.strip().rsplit(maxsplit=5)
    if len(values) != 5:
        raise ValueError("expected image, score, xmin, ymin, xmax and ymax")
    score, x1, y1, x2, y2 = (base.parse_number(value, "a value") for value in values)
    return name, score, (x1 - 1, y1 - 1, x2, y2)


def _class_from_file_name(file: Path, classes: Sequence[str]) -> int | None:
    """The class whose name ends the file's name; the longest, as "hat" also ends "hard_hat"."""
    stem = "_" + class_names.key(file.stem)
    matches = [k for k, name in enumerate(classes) if stem.endswith("_" + class_names.key(name))]
    matches.sort(key=lambda label: not file.stem.endswith(classes[label]))  # K and k may be two
    return max(matches, key=lambda label: len(classes[label]), default=None)
