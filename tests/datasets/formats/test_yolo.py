import pytest

import roikit

from support import objects_by_name, write_image, write_text

ROW = "1 0.5 0.5 0.5 0.25\n"
OBJECTS = [("no", (24, 24, 72, 40))]
NAMES = "yes\nno\n"
YAML = "names: [yes, no]\n"

LAYOUTS = {
    "Ultralytics": (
        "images/{split}/{name}.jpg",
        "labels/{split}/{name}.txt",
        {"data.yaml": f"path: /elsewhere/pets\ntrain: images/train\nval: images/valid\n{YAML}"},
    ),
    "Roboflow": (
        "{split}/images/{name}.jpg",
        "{split}/labels/{name}.txt",
        {
            "data.yaml": f"train: ../train/images\nval: ../valid/images\nnc: 2\n{YAML}",
            "README.roboflow.txt": "1 2 3 4 5",
        },
    ),
    "CVAT": (
        "obj_{split}_data/{name}.jpg",
        "obj_{split}_data/{name}.txt",
        {
            "obj.names": NAMES,
            "train.txt": "data/obj_train_data/a.jpg",
            "valid.txt": "data/obj_valid_data/b.jpg",
        },
    ),
    "Darknet": (
        "data/obj/{name}.jpg",
        "data/obj/{name}.txt",
        {
            "data/obj.names": NAMES,
            "data/train.txt": "data/obj/a.jpg",
            "data/valid.txt": "data/obj/b.jpg",
        },
    ),
    "Label Studio": (
        "images/{name}.jpg",
        "labels/{name}.txt",
        {"classes.txt": NAMES, "notes.json": '{"categories": [{"id": 0, "name": "yes"}]}'},
    ),
    "labelImg": ("{name}.jpg", "{name}.txt", {"classes.txt": NAMES}),
}


@pytest.mark.parametrize("tool", LAYOUTS)
def test_the_layouts_of_the_tools(tmp_path, tool):
    image, label, others = LAYOUTS[tool]
    for split, name in (("train", "a"), ("valid", "b")):
        write_image(tmp_path / image.format(split=split, name=name))
        write_text(tmp_path / label.format(split=split, name=name), ROW)
    for name, text in others.items():
        write_text(tmp_path / name, text)
    db = roikit.load(tmp_path)
    assert (db.classes, db.warnings) == (("yes", "no"), ())
    assert objects_by_name(db) == {"a.jpg": OBJECTS, "b.jpg": OBJECTS}
    if tool not in ("Label Studio", "labelImg"):
        assert objects_by_name(roikit.load(tmp_path, "val")) == {"b.jpg": OBJECTS}


def test_two_lists_of_names_that_differ_need_a_choice(tmp_path):
    write_image(tmp_path / "a.jpg")
    for name, text in {"a.txt": ROW, "classes.txt": NAMES, "obj.names": "no\nyes"}.items():
        write_text(tmp_path / name, text)
    with pytest.raises(roikit.DataError, match="choose with --names"):
        roikit.load(tmp_path)
    assert objects_by_name(roikit.load(tmp_path, names="classes.txt")) == {"a.jpg": OBJECTS}
