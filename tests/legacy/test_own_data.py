import importlib
import json
import subprocess
import sys
import types

import numpy as np
import pytest

import roikit
from roikit.legacy import aliases, combined_roidb, install
from roikit.legacy.config import cfg
from roikit.legacy.datasets import factory
from roikit.legacy.defaults import Flavour
from roikit.legacy.layers.roi_data import RoIDataLayer
from roikit.legacy.roidb import add_bbox_regression_targets

from support import CAT, DOG, coco_document, voc_text, write_image, write_text


@pytest.mark.parametrize("flavour", Flavour)
def test_every_old_module_imports_without_torch(flavour):
    packages = aliases._Finder(flavour).packages
    names = [f"{package}.{module}" for package in packages for module in packages[package]]
    code = f"import sys, roikit.legacy as l; l.install('{flavour}'); import {', '.join(names)}"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules"], check=True)


def test_a_package_of_the_same_name_is_reported(monkeypatch):
    aliases.uninstall()
    monkeypatch.setitem(sys.modules, "datasets", types.ModuleType("datasets"))
    with pytest.raises(roikit.RoikitError, match=r"datasets.*already imported"):
        install()


def test_a_registered_subclass_is_really_called(pets, monkeypatch):
    class mine(importlib.import_module("datasets.pascal_voc").pascal_voc):
        def __init__(self):
            super().__init__("trainval", "2007")
            self._classes = ("__background__", "ferret", "cat")
            self._class_to_ind = {name: k for k, name in enumerate(self._classes)}

        def _load_image_set_index(self):
            return ["b"]

        def _load_pascal_annotation(self, index):
            return {**super()._load_pascal_annotation(index), "mine": index}

    monkeypatch.setitem(vars(importlib.import_module("datasets.factory"))["__sets"], "mine", mine)
    cfg.TRAIN.PROPOSAL_METHOD = "gt"
    _, (entry, flipped) = combined_roidb("mine")
    assert (entry["mine"], entry["gt_classes"].tolist()) == ("b", [2, 1])
    assert flipped["boxes"][0].tolist() == [56, 8, 85, 29]


def test_classic_names_find_their_classes(pets):
    assert factory.get_imdb("voc_2007_test").classes == ("__background__", "cat", "ferret")
    both = roikit.load("voc_2007_trainval+voc_2007_test")
    assert (both.classes, len(both)) == (("cat", "ferret"), 5)
    for file in pets.glob("Annotations/*"):
        file.write_text(file.read_text().replace("Ferret", "Dog"))
    db = roikit.load("voc_2007_test", data_dir=pets.parents[1])
    assert (len(db.classes), db[0].labels.tolist()) == (20, [7, 11])
    assert factory.get_imdb("voc_2007_test").gt_roidb()[0]["gt_classes"].tolist() == [8, 12]


def test_faults_that_crashed_or_wrapped_are_mended(pets):
    write_text(pets / "Annotations/a.xml", voc_text([("cat", (-1, 3.5, 120, 30))]))
    imdb = factory.get_imdb("voc_2007_trainval")
    with pytest.raises(roikit.SettingsError):
        imdb.set_proposal_method("gt_roidb; open('made', 'w'); self.gt")
    imdb.set_proposal_method("gt")
    imdb.append_flipped_images()
    imdb.append_flipped_images()
    assert [own["boxes"].tolist() for own in imdb.roidb[::3]] == [[[0, 3, 95, 29]]] * 2

    cfg.TRAIN.update(PROPOSAL_METHOD="gt", USE_FLIPPED=False, SCALES=[64])
    _, roidb = combined_roidb("voc_2007_trainval")
    add_bbox_regression_targets(roidb)
    assert np.isfinite(RoIDataLayer(roidb, 3).forward()["bbox_targets"]).all()


def test_prefetching_serves_the_same_blobs_each_time(pets):
    cfg.TRAIN.update(
        PROPOSAL_METHOD="gt", USE_PREFETCH=True, SCALES=[32, 64], HAS_RPN=True, IMS_PER_BATCH=1
    )
    runs = []
    for _ in range(2):
        np.random.seed(3)
        layer = RoIDataLayer(combined_roidb("voc_2007_trainval")[1], 3)
        runs.append([layer.forward()["data"].sum() for _ in range(12)])
    assert runs[0] == runs[1]
    assert len(set(runs[0])) > 3


def test_coco_keeps_crowds_aside_and_scores_results(tmp_path, capsys):
    name = "COCO_val2014_000000000001.jpg"
    document = coco_document({name: [CAT, DOG]})
    for number, own in enumerate(document["annotations"]):
        own.update(id=number + 1, area=500, iscrowd=number)
    write_text(tmp_path / "data/coco/annotations/instances_minival2014.json", json.dumps(document))
    write_image(tmp_path / "data/coco/images/val2014" / name)
    imdb = factory.get_imdb("coco_2014_minival")
    (entry,) = imdb.gt_roidb()
    assert entry["boxes"].tolist() == [[10, 8, 39, 29], [50, 20, 89, 59]]
    assert entry["gt_overlaps"].toarray().tolist() == [[0, 1, 0], [-1, -1, -1]]
    imdb.evaluate_detections([[[]], [np.array([[10, 8, 39, 29, 0.9]])], [[]]], tmp_path)
    assert "maxDets=100 ] = 1.000" in capsys.readouterr().out
    assert roikit.load("coco_2014_minival")[0].crowd.tolist() == [False, True]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("print 'x'", "Python 3"),
        ("import _init_paths\nimport caffe", "line 2: roikit replaces Caffe"),
        ("xrange(3)", "use range"),
        ("import cPickle", "use pickle"),
    ],
)
def test_old_scripts_are_told_what_to_change(tmp_path, cli, monkeypatch, source, said):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", sys.path[:])
    status, _, err = cli("legacy", "run", write_text(tmp_path / "old.py", source))
    assert (status, "old.py" in err, said in err) == (1, True, True)


def test_a_script_runs_under_the_flavour_that_it_imports(tmp_path):
    source = "import sys\nfrom model.config import cfg\nprint(cfg.POOLING_MODE, *sys.argv[1:])"
    script = write_text(tmp_path / "old.py", source)
    command = [sys.executable, "-m", "roikit", "legacy", "run", script, "--gpu", "0", "-h"]
    assert subprocess.check_output(command, text=True).strip() == "crop --gpu 0 -h"
