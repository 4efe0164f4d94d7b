import importlib
import json

import numpy as np
import pytest
import scipy.io

import roikit
from roikit.legacy import combined_roidb
from roikit.legacy.config import cfg
from roikit.legacy.datasets import factory
from roikit.legacy.datasets.imdb import imdb as Imdb
from roikit.legacy.layers.roi_data import RoIDataLayer
from roikit.legacy.roidb import add_bbox_regression_targets

from support import CAT, DOG, coco_document, voc_text, write_image, write_text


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


def test_faults_that_crashed_or_wrapped_are_repaired(pets):
    write_text(pets / "Annotations/a.xml", voc_text([("cat", (-1, 3.5, 120, 30))]))
    imdb = factory.get_imdb("voc_2007_trainval")
    with pytest.raises(roikit.SettingsError):
        imdb.set_proposal_method("gt_roidb; open('made', 'w'); self.gt")
    imdb.set_proposal_method("gt")
    imdb.append_flipped_images()
    imdb.append_flipped_images()
    assert [entry["boxes"].tolist() for entry in imdb.roidb[::3]] == [[[0, 3, 95, 29]]] * 2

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


def test_coco_ignores_crowds_and_scores_results(tmp_path, capsys):
    name = "COCO_val2014_000000000001.jpg"
    document = coco_document({name: [CAT, DOG]})
    for number, annotation in enumerate(document["annotations"]):
        annotation.update(id=number + 1, area=500, iscrowd=number)
    write_text(tmp_path / "data/coco/annotations/instances_minival2014.json", json.dumps(document))
    write_image(tmp_path / "data/coco/images/val2014" / name)
    imdb = factory.get_imdb("coco_2014_minival")
    (entry,) = imdb.gt_roidb()
    assert entry["boxes"].tolist() == [[10, 8, 39, 29], [50, 20, 89, 59]]
    assert entry["gt_overlaps"].toarray().tolist() == [[0, 1, 0], [-1, -1, -1]]
    imdb.evaluate_detections([[[]], [np.array([[10, 8, 39, 29, 0.9]])], [[]]], tmp_path)
    assert "maxDets=100 ] = 1.000" in capsys.readouterr().out
    assert roikit.load("coco_2014_minival")[0].crowd.tolist() == [False, True]


def test_the_factory_lists_the_originals_datasets():
    names = factory.list_imdbs()
    assert len(names) == 23
    assert {"voc_2007_trainval", "voc_2012_val_diff", "coco_2015_test-dev"} <= set(names)


def test_the_base_imdb_leaves_loading_and_scoring_to_subclasses(tmp_path):
    cfg.DATA_DIR = str(tmp_path)
    imdb = Imdb("cells", ("__background__", "rbc"))
    assert (imdb.name, imdb.num_classes, imdb.num_images, imdb.image_id_at(4)) == ("cells", 2, 0, 4)
    assert imdb.cache_path == str(tmp_path / "cache")
    assert (tmp_path / "cache").is_dir()
    with pytest.raises(NotImplementedError, match="set_proposal_method"):
        imdb.default_roidb()
    with pytest.raises(NotImplementedError):
        imdb.image_path_at(0)
    with pytest.raises(NotImplementedError):
        imdb.evaluate_detections([])


@pytest.fixture
def coco_image(tmp_path):
    """The only image of coco_2014_val. It has the id 1, a cat, and a crowd of dogs."""
    name = "COCO_val2014_000000000001.jpg"
    document = coco_document({name: [CAT, DOG]})
    for index, annotation in enumerate(document["annotations"]):
        annotation.update(id=index + 1, iscrowd=index)
    write_text(tmp_path / "data/coco/annotations/instances_val2014.json", json.dumps(document))
    return write_image(tmp_path / "data/coco/images/val2014" / name)


def test_coco_finds_an_image_by_position_or_id(coco_image):
    imdb = factory.get_imdb("coco_2014_val")
    assert imdb.image_id_at(0) == 1
    assert imdb.image_path_at(0) == imdb.image_path_from_index(1) == str(coco_image)
    coco_image.unlink()
    with pytest.raises(roikit.DataError, match="no such image"):
        imdb.image_path_at(0)


@pytest.mark.parametrize(
    ("method", "folder"),
    [("selective_search", "selective_search"), ("edge_boxes", "edge_boxes_AR"), ("mcg", "MCG")],
)
def test_coco_merges_stored_proposals(coco_image, tmp_path, method, folder):
    half_cat, in_crowd, sliver = [10, 8, 24, 29], [60, 30, 70, 40], [5, 5, 5, 30]
    stored = np.array([half_cat, half_cat, sliver, in_crowd]) + 1  # MATLAB counts from 1
    mat = tmp_path / f"data/coco_proposals/{folder}/mat/COCO_val2014_0/COCO_val2014_000000000"
    mat.mkdir(parents=True)
    boxes = stored[:, [1, 0, 3, 2]] if method == "mcg" else stored
    scipy.io.savemat(mat / f"{coco_image.stem}.mat", {"boxes": boxes})

    imdb = factory.get_imdb("coco_2014_val")
    imdb.set_proposal_method(method)
    (entry,) = imdb.roidb
    assert entry["boxes"][2:].tolist() == [half_cat, in_crowd]
    assert entry["gt_classes"].tolist() == [1, 2, 0, 0]
    assert entry["gt_overlaps"].toarray()[2:].tolist() == [[0, 0.5, 0], [-1, -1, -1]]
