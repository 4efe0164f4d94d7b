import json
import sys

import numpy as np
import pytest
from lxml import etree

import roikit.legacy
from roikit.legacy import aliases, config
from roikit.legacy.defaults import Flavour
from roikit.settings import presets

from support import CAT, DOG, write_text, write_voc


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """An empty working directory, and py-faster-rcnn's names and defaults."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", sys.path[:])
    roikit.legacy.install()
    yield
    aliases.uninstall()
    config.reset(Flavour.PY)


@pytest.fixture
def devkit(shared, tmp_path):
    """bccd as data/VOCdevkit2007 and 2012. Call it to flag objects as difficult."""
    source = shared / "datasets/bccd"
    folder = tmp_path / "data/VOCdevkit2007/VOC2007"
    folder.mkdir(parents=True)
    for name in ("Annotations", "ImageSets", "JPEGImages"):
        (folder / name).symlink_to(source / name)
    (tmp_path / "data/VOCdevkit2012").mkdir()
    (tmp_path / "data/VOCdevkit2012/VOC2012").symlink_to(folder)

    def mark_difficult(difficult):
        (folder / "Annotations").unlink()
        (folder / "Annotations").mkdir()
        flags = iter(difficult)
        for name in (source / "ImageSets/Main/trainval.txt").read_text().split():
            tree = etree.parse(source / f"Annotations/{name}.xml")
            for element in tree.iterfind("object/difficult"):
                element.text = str(int(next(flags)))
            tree.write(folder / f"Annotations/{name}.xml")

    return mark_difficult


@pytest.fixture
def pets(tmp_path):
    """A devkit of three images for training and two for testing."""
    folder = tmp_path / "data/VOCdevkit2007/VOC2007"
    for split, names in {"trainval": "abc", "test": "de"}.items():
        write_text(folder / f"ImageSets/Main/{split}.txt", "\n".join(names) + "\n\n")
        for name in names:
            objects = [CAT, ("Ferret", DOG[1])]
            write_voc(
                folder / f"JPEGImages/{name}.jpg", objects, xml=folder / f"Annotations/{name}.xml"
            )
    return folder


@pytest.fixture
def narrow_presets(monkeypatch):
    """ZF and VGG16 with a tiny RPN and head, which hold most of their weights."""
    for name in ("zf", "vgg16"):
        narrow = presets.PRESETS[name] | {"head_width": 16, "rpn_channels": 16}
        monkeypatch.setitem(presets.PRESETS, name, narrow)


class Case:
    """One recorded case. Arrays that it lacks are those shared by the whole file."""

    def __init__(self, arrays, name):
        self.arrays, self.prefix = arrays, f"{name}/" if name else ""
        self.settings = json.loads(str(self["settings"])) if "settings" in self else {}
        self.source = self.settings.get("source", "py-faster-rcnn")

    def __contains__(self, key):
        return self.prefix + key in self.arrays

    def __getitem__(self, key):
        return self.arrays[self.prefix + key if key in self else key]

    def activate(self):
        aliases.uninstall()
        roikit.legacy.install(self.source)
        config.cfg.USE_GPU_NMS = False
        keys = [key for key in self.settings if key.isupper()]
        config.cfg_from_list([word for key in keys for word in (key, repr(self.settings[key]))])
        np.random.seed(self.settings.get("seed", 3))
        return self

    def check(self, arrays, prefix="", **tolerances):
        """Exactly equal, unless a tolerance is given under the array's name."""
        for key, actual in arrays.items():
            recorded = self[prefix + key]
            assert np.shape(actual) == recorded.shape, self.prefix + key
            atol = tolerances.get(key, 0)
            np.testing.assert_allclose(
                actual, recorded, rtol=0, atol=atol, err_msg=self.prefix + key
            )

    def check_draws(self):
        assert np.random.random_sample() == self["next_random"], self.prefix


@pytest.fixture
def cases(shared):
    """Each case of a recording in turn, with its flavour, settings and seed in force."""

    def replay(file, prefix=""):
        with np.load(shared / f"reference/{file}.npz") as arrays:
            names = {key.partition("/")[0] for key in arrays if "/" in key}
            names = [""] if "settings" in arrays else sorted(names)
            selected = [name for name in names if name.startswith(prefix)]
            assert selected
            for name in selected:
                yield Case(arrays, name).activate()

    return replay
