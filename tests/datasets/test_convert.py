import itertools
import json

import numpy as np
import pytest
from pycocotools.coco import COCO

import roikit

from support import CAT, DOG, coco_document, write_image, write_text, write_voc

ODD = ("<b>&ünï: #1", (0.25, 3.333, 95.5, 64))


@pytest.mark.parametrize(
    "formats", list(itertools.permutations(["voc", "coco", "yolo"], 2)), ids=str
)
def test_a_round_trip_keeps_boxes_classes_and_splits(tmp_path, cli, formats):
    source = tmp_path / "source"
    for split, objects in {
        "train": {"1.jpg": [CAT, ODD], "2.png": []},
        "val": {"1.jpg": [DOG]},
    }.items():
        document = coco_document(objects, ("cat", "dog", ODD[0]))
        write_text(source / split / "instances.json", json.dumps(document))
        for name in objects:
            write_image(source / split / name)
    latest = source
    for to in formats:
        assert cli("convert", latest, tmp_path / to, "--to", to)[0] == 0
        latest = tmp_path / to
    for split in ("train", "val"):
        before, after = roikit.load(source, split), roikit.load(latest, split)
        assert after.warnings == ()
        for old, new in zip(before, after, strict=True):
            assert [before.classes[k] for k in old.labels] == [after.classes[k] for k in new.labels]
            assert new.boxes == pytest.approx(old.boxes, abs=0.01)
            assert np.array_equal(old.image(), new.image())


def test_pycocotools_opens_the_output(shapes, tmp_path, cli):
    cli("convert", shapes, tmp_path, "--to", "coco")
    index, db = COCO(tmp_path / "annotations/instances_val.json"), roikit.load(shapes, "val")
    assert (len(index.imgs), len(index.anns)) == (4, sum(len(record.boxes) for record in db))


def test_it_says_what_is_lost_and_overwrites_nothing(tmp_path, cli):
    write_voc(tmp_path / "data/a.jpg", [(*CAT, "difficult")])
    command = ("convert", tmp_path / "data", tmp_path / "out", "--to", "yolo")
    assert "1 difficult objects become ordinary" in cli(*command)[2]
    assert cli(*command)[0] == 1


def test_names_in_annotations_lead_nowhere_outside(tmp_path, cli):
    write_image(tmp_path / "in/deep/a.jpg")
    document = coco_document({"../../../a.jpg": [("../../cat", CAT[1])]}, ["../../cat"])
    write_text(tmp_path / "in/deep/instances.json", json.dumps(document))
    before = set(tmp_path.rglob("*"))
    assert cli("convert", tmp_path / "in/deep", tmp_path / "out", "--to", "voc")[0] == 0
    created = set(tmp_path.rglob("*")) - before
    assert all(path.is_relative_to(tmp_path / "out") for path in created)
