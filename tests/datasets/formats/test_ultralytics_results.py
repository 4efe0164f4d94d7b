import json

import pytest

import roikit

from support import CAT, DOG, write_coco, write_image, write_text

# The ids 1 and 2 go to 002.jpg and 001.jpg, so that ids and stems cross.
OBJECTS = {"002.jpg": [CAT], "001.jpg": [DOG]}
CLASSES = ("cat", "dog", "fox")


@pytest.fixture(params=["coco", "yolo"])
def db(request, tmp_path, cli):
    for name in OBJECTS:
        write_image(tmp_path / "source" / name)
    write_coco(tmp_path / "source/instances.json", OBJECTS, CLASSES)
    cli("convert", tmp_path / "source", tmp_path / "data", "--to", request.param)
    return roikit.load(tmp_path / "data")


def write_results(file, first_class, with_names=False):
    records = []
    for name, [(class_name, (x1, y1, x2, y2))] in OBJECTS.items():
        record = {"image_id": int(name[:3]), "bbox": [x1, y1, x2 - x1, y2 - y1], "score": 0.9}
        record["category_id"] = CLASSES.index(class_name) + first_class
        records.append(record | {"file_name": name} if with_names else record)
    return write_text(file, json.dumps(records))


@pytest.mark.parametrize(("first_class", "with_names"), [(0, False), (1, False), (1, True)])
def test_each_versions_numbering_is_scored_rightly(db, tmp_path, first_class, with_names, capsys):
    file = write_results(tmp_path / "predictions.json", first_class, with_names)
    assert roikit.evaluate(file, db).ap50 == 1
    assert "Ultralytics" in capsys.readouterr().err


@pytest.mark.parametrize("db", ["yolo"], indirect=True)
def test_other_files_keep_their_classes_with_a_warning(db, tmp_path, capsys):
    assert roikit.evaluate(write_results(tmp_path / "mine.json", 1), db).ap50 == 0
    assert "predictions.json" in capsys.readouterr().err
