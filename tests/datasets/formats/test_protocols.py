from types import SimpleNamespace
from typing import get_args

import pytest

import roikit
from roikit.datasets.annotations import AnnotationSet, ImageAnnotation, Label
from roikit.datasets.formats import FORMATS, writable_format
from roikit.datasets.formats.base import LabelSource, Layout, WritableFormat
from roikit.settings.data import Format, OutputFormat

from support import CAT, objects_by_name, write_image, write_text


def test_the_settings_name_the_same_formats():
    assert tuple(FORMATS) == get_args(Format)
    writable = [name for name, module in FORMATS.items() if isinstance(module, WritableFormat)]
    assert tuple(writable) == get_args(OutputFormat)


def test_a_read_only_format_needs_only_a_title_and_find(tmp_path, monkeypatch):
    file = write_text(tmp_path / "boxes.tab", "a.jpg cat 10 8 40 30")
    write_image(tmp_path / "a.jpg")

    def find(location):
        def read():
            image, name, *corners = file.read_text().split()
            annotation = ImageAnnotation(file, image, image, "pixels", shares_file=True)
            annotation.labels.append(Label(name, tuple(map(float, corners))))
            location.finder.attach_images([annotation], file.parent, None)
            return AnnotationSet([annotation])

        return Layout([LabelSource(file, None, read)], {})

    monkeypatch.setitem(FORMATS, "tsv", SimpleNamespace(TITLE="TSV", find=find))
    assert objects_by_name(roikit.load(tmp_path)) == {"a.jpg": [CAT]}
    with pytest.raises(roikit.SettingsError, match="TSV labels can be read, but not written"):
        writable_format("tsv")
