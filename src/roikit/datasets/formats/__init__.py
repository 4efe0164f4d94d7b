"""The label formats. Each is one module that follows the protocols in `base`."""

from roikit.datasets.discovery import inventory
from roikit.datasets.discovery.location import DatasetLocation
from roikit.datasets.formats import (
    coco,
    createml,
    csv_table,
    cvat,
    imagefolder,
    kitti,
    labelme,
    labelstudio,
    voc,
    yolo,
)
from roikit.datasets.formats.base import LabelFormat, Layout, WritableFormat
from roikit.errors import DataError, Problem, SettingsError
from roikit.utils.files import StrPath

# `settings.data.Format` repeats these names, so that --help need not import the readers.
FORMATS: dict[str, LabelFormat] = {
    "voc": voc,
    "coco": coco,
    "yolo": yolo,
    "labelme": labelme,
    "labelstudio": labelstudio,
    "cvat": cvat,
    "csv": csv_table,
    "createml": createml,
    "kitti": kitti,
    "imagefolder": imagefolder,
}

# People convert their labels to these for training, and keep the editor's own files beside them.
_PREFERRED = ("voc", "coco", "yolo")


def find_layout(data: StrPath, location: DatasetLocation, format_name: str | None) -> Layout:
    """The layout of the named format, or else of the format that finds labels there."""
    names = [format_name] if format_name else list(FORMATS)
    layouts = {name: FORMATS[name].find(location) for name in names}
    matches = {name: layout for name, layout in layouts.items() if layout.sources}
    if not matches:
        raise _no_labels_error(data, location, names)
    chosen = [name for name in matches if name in _PREFERRED] or list(matches)
    if len(chosen) > 1:
        choices = [f"{FORMATS[name].TITLE} ({matches[name].sources[0].path})" for name in matches]
        message = f"it can be read as {' or '.join(choices)}; choose with --format"
        raise DataError.of("ambiguous", data, message)

    layout = matches.pop(chosen[0])
    warnings = list(layout.warnings)
    for name, other in matches.items():
        titles = FORMATS[chosen[0]].TITLE, FORMATS[name].TITLE
        message = "the {} labels are read, not these; for {}, use".format(*titles)
        path = str(other.sources[0].path)
        warnings.append(Problem("other-labels", path, f"{message} --format {name}"))
    return layout._replace(warnings=warnings)


def _no_labels_error(data: StrPath, location: DatasetLocation, names: list[str]) -> DataError:
    titles = " or ".join(", ".join(FORMATS[name].TITLE for name in names).rsplit(", ", 1))
    # With one format named, files of the others would be called unknown.
    remarks = inventory.describe(location) if len(names) > 1 else []
    return DataError.of(
        "no-labels", data, "\n  ".join([f"found no {titles} labels there", *remarks])
    )


def writable_format(name: str) -> WritableFormat:
    if not isinstance(module := FORMATS[name], WritableFormat):
        raise SettingsError(f"{module.TITLE} labels can be read, but not written")
    return module
