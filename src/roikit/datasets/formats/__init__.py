"""The label formats. Each is one module that follows the protocols in `base`."""

from roikit.datasets.discovery.location import DatasetLocation
from roikit.datasets.formats import coco, voc, yolo
from roikit.datasets.formats.base import LabelFormat, Layout, WritableFormat
from roikit.errors import DataError, SettingsError
from roikit.utils.files import StrPath

# `settings.data.Format` repeats these names, so that --help need not import the readers.
FORMATS: dict[str, LabelFormat] = {"voc": voc, "coco": coco, "yolo": yolo}


def find_layout(data: StrPath, location: DatasetLocation, format_name: str | None) -> Layout:
    """The layout of the named format, or else of the only format that finds labels there."""
    modules = [FORMATS[format_name]] if format_name else FORMATS.values()
    layouts = {module.TITLE: module.find(location) for module in modules}
    matches = {title: layout for title, layout in layouts.items() if layout.sources}
    if not matches:
        titles = " or ".join(", ".join(layouts).rsplit(", ", 1))
        raise DataError.of("no-labels", data, f"found no {titles} labels there")
    if len(matches) > 1:
        choices = [f"{title} ({layout.sources[0].path})" for title, layout in matches.items()]
        message = f"it can be read as {' or '.join(choices)}; choose with --format"
        raise DataError.of("ambiguous", data, message)
    return next(iter(matches.values()))


def writable_format(name: str) -> WritableFormat:
    if not isinstance(module := FORMATS[name], WritableFormat):
        raise SettingsError(f"{module.TITLE} labels can be read, but not written")
    return module
