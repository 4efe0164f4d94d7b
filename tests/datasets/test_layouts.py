import pytest

import roikit

from support import CAT, DOG, objects_by_name, write_coco, write_image, write_text, write_voc


def names(db):
    return [record.path.name for record in db]


def write_devkit(root, lists):
    for name, objects in {"a": [CAT], "b": [DOG], "c": [CAT]}.items():
        write_voc(root / f"JPEGImages/{name}.jpg", objects, xml=root / f"Annotations/{name}.xml")
    for split, text in lists.items():
        write_text(root / f"ImageSets/Main/{split}.txt", text)


def test_a_devkit_is_found_a_few_folders_down_and_its_masks_are_not_images(tmp_path):
    root = tmp_path / "download/VOCdevkit/VOC2007"
    write_devkit(root, {"train": "c\na\n", "test": "b\n"})
    write_image(root / "SegmentationClass/a.png")
    assert names(roikit.load(tmp_path, "train")) == ["c.jpg", "a.jpg"]
    assert names(roikit.load(tmp_path)) == ["a.jpg", "b.jpg", "c.jpg"]
    assert names(roikit.load(root / "Annotations", "test")) == ["b.jpg"]


def test_two_devkits_are_ambiguous(tmp_path):
    for year in ("VOC2007", "VOC2012"):
        write_devkit(tmp_path / year, {"train": "a\n"})
    with pytest.raises(roikit.DataError, match=r"VOC2007 and .*VOC2012; name one"):
        roikit.load(tmp_path)


def test_every_split_has_the_same_classes(tmp_path):
    write_voc(tmp_path / "train/1.jpg", [DOG])
    write_voc(tmp_path / "valid/1.jpg", [CAT])
    train, val = roikit.load(tmp_path, "train"), roikit.load(tmp_path, "val")
    assert train.classes == val.classes == ("cat", "dog")
    assert (train[0].labels.tolist(), val[0].labels.tolist()) == ([1], [0])
    assert len(roikit.load(tmp_path, "trainval")) == 2


def test_an_unknown_split_names_the_known_ones(shapes):
    with pytest.raises(roikit.DataError, match="no split 'tset'; it has test, train, val"):
        roikit.load(shapes, "tset")


def test_an_error_in_one_split_does_not_stop_another(tmp_path):
    write_voc(tmp_path / "train/a.jpg")
    write_voc(tmp_path / "test/b.jpg").write_text("<annotation>")
    assert names(roikit.load(tmp_path, "train")) == ["a.jpg"]


@pytest.mark.parametrize("folders", [("train", "val"), ("day1", "day2")])
def test_a_missing_image_is_not_replaced_by_one_of_the_same_name(tmp_path, folders):
    for folder in folders:
        for name in "12":
            write_voc(tmp_path / folder / f"{name}.jpg")
    (tmp_path / folders[0] / "2.jpg").unlink()
    with pytest.raises(roikit.DataError, match=r"2\.xml: its image is missing"):
        roikit.load(tmp_path)


def test_sibling_folders_pair_by_split(tmp_path):
    for split, objects in {"train": [CAT], "val": [DOG]}.items():
        xml = tmp_path / f"annotations/{split}/1.xml"
        write_voc(tmp_path / f"images/{split}/1.jpg", objects, xml=xml)
    db = roikit.load(tmp_path, "val")
    assert db[0].path == tmp_path / "images/val/1.jpg"
    assert objects_by_name(db) == {"1.jpg": [DOG]}


def test_two_images_of_one_stem_are_ambiguous_unless_the_xml_names_one(tmp_path):
    xml = write_voc(tmp_path / "a.jpg")
    write_image(tmp_path / "a.png")
    with pytest.raises(roikit.DataError, match=r"a\.jpg or .*a\.png"):
        roikit.load(tmp_path)
    xml.write_text(xml.read_text().replace("<size>", "<filename>a.png</filename><size>"))
    assert names(roikit.load(tmp_path)) == ["a.png"]


@pytest.mark.parametrize(
    ("file", "image", "written"),
    [
        ("annotations/instances_val2017.json", "val2017/a.jpg", "a.jpg"),
        ("annotations/instances_default.json", "images/default/a.jpg", "a.jpg"),
        ("result.json", "images/a.jpg", "images\\a.jpg"),
        ("result.json", "images/a.jpg", "../../label-studio/media/upload/1/a.jpg"),
        ("valid/_annotations.coco.json", "valid/a.jpg", "a.jpg"),
        ("labels.json", "data/a.jpg", "C:\\Users\\me\\a.jpg"),
    ],
)
def test_coco_layouts(tmp_path, file, image, written):
    write_image(tmp_path / image)
    write_coco(tmp_path / file, {written: [CAT]})
    for data in (tmp_path, tmp_path / file):
        assert objects_by_name(roikit.load(data)) == {"a.jpg": [CAT]}


def test_coco_splits_that_number_their_classes_differently_agree_by_name(tmp_path):
    for split, classes in {"train": ("cat", "dog"), "val": ("dog", "cat")}.items():
        write_image(tmp_path / split / "a.jpg")
        write_coco(tmp_path / f"annotations/{split}.json", {"a.jpg": [DOG]}, classes)
    val = roikit.load(tmp_path, "val")
    assert (val.classes, val[0].labels.tolist()) == (("cat", "dog"), [1])
    assert val[0].path.parent.name == "val"


def test_two_formats_are_ambiguous(tmp_path):
    write_voc(tmp_path / "a.jpg", [CAT])
    write_coco(tmp_path / "labels.json", {"a.jpg": [DOG]})
    with pytest.raises(roikit.DataError, match=r"VOC .* or COCO .*--format"):
        roikit.load(tmp_path)
    assert objects_by_name(roikit.load(tmp_path, format="coco")) == {"a.jpg": [DOG]}


def test_two_versions_of_the_labels_are_ambiguous(tmp_path):
    write_image(tmp_path / "a.jpg")
    write_coco(tmp_path / "v1.json", {"a.jpg": [CAT]})
    write_coco(tmp_path / "v2.json", {"a.jpg": [DOG]})
    with pytest.raises(roikit.DataError, match=r"v2\.json labels the same image differently"):
        roikit.load(tmp_path)
    assert objects_by_name(roikit.load(tmp_path, labels="v2.json")) == {"a.jpg": [DOG]}


def test_images_and_labels_can_be_named(tmp_path):
    write_voc(tmp_path / "raw/a.jpg", xml=tmp_path / "boxes/a.xml")
    write_image(tmp_path / "small/a.jpg")
    with pytest.raises(roikit.DataError, match="--images"):
        roikit.load(tmp_path)
    assert roikit.load(tmp_path, images="raw")[0].path == tmp_path / "raw/a.jpg"


def test_a_link_back_up_is_not_followed(tmp_path):
    write_voc(tmp_path / "set/a.jpg")
    (tmp_path / "set/again").symlink_to(tmp_path)
    assert names(roikit.load(tmp_path)) == ["a.jpg"]


def test_list_lines_may_be_paths_and_a_line_with_no_file_is_named(tmp_path):
    write_devkit(tmp_path, {"train": "D:\\voc\\JPEGImages\\b.jpg\na.xml\nb\n", "val": "a\nzebra\n"})
    train = roikit.load(tmp_path, "train")
    assert names(train) == ["b.jpg", "a.jpg"]
    assert [warning.kind for warning in train.warnings] == ["repeated-line"]
    with pytest.raises(roikit.DataError, match=r"val\.txt: line 2: 'zebra' is missing"):
        roikit.load(tmp_path, "val")


def test_classes_are_renamed_merged_and_dropped(tmp_path):
    write_voc(tmp_path / "a.jpg", [CAT, DOG, ("fox", (0, 0, 9, 9))])
    db = roikit.load(tmp_path, rename=["Cat=pet", "dog=pet"], drop=["fox"])
    assert objects_by_name(db) == {"a.jpg": [("pet", CAT[1]), ("pet", DOG[1])]}
    assert db.classes == ("pet",)
    with pytest.raises(roikit.SettingsError, match="no class 'cow'"):
        roikit.load(tmp_path, drop=["cow"])


def test_all_errors_are_reported_together_or_skipped(tmp_path):
    write_voc(tmp_path / "good.jpg")
    for number in range(5):
        write_voc(tmp_path / f"torn{number}.jpg").write_text("<annotation><obj")
    write_voc(tmp_path / "text.jpg")
    (tmp_path / "text.jpg").write_text("404")
    with pytest.raises(roikit.DataError, match=r"(?s)bad-image \(1\).*bad-xml \(5\).*2 more"):
        roikit.load(tmp_path)
    db = roikit.load(tmp_path, skip_bad=True)
    assert (names(db), len(db.warnings)) == (["good.jpg"], 6)


@pytest.mark.parametrize(
    ("name", "images", "objects", "classes"),
    [
        ("bccd", 364, 4888, 3),
        ("raccoon", 200, 217, 1),
        ("cards", 363, 670, 6),
        ("voc100", 100, 273, 20),
        ("tiny-coco", 100, 852, 80),
    ],
)
def test_real_datasets(shared, name, images, objects, classes):
    db = roikit.load(shared / "datasets" / name)
    assert (len(db), sum(len(r.boxes) for r in db), len(db.classes)) == (images, objects, classes)
