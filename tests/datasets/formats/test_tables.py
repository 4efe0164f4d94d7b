"""CSV, imagefolder and KITTI, as people save them."""

import json

import pytest

import roikit

from support import CAT, DOG, objects_by_name, write_image, write_text

HEADER = "filename,class,xmin,ymin,xmax,ymax\n"
TABLES = {
    "semicolons": "sep=;\nFile Name;Label;X min;Y min;X max;Y max\na.jpg;cat;10,0;8;40;30\n",
    "tabs": "ymin\txmin\tymax\txmax\timage_id\tname\n8\t10\t30\t40\ta\tcat\n",
    "Excel": f"\ufeffMy labels,,,,,\r\n,,,,,\r\n{HEADER}a.jpg,cat,10,8,40,30\r\n,,,,,\r\n",
    "pandas": ",path,x0,y0,x1,y1,label\n0,C:\\pets\\a.jpg,10.0,8.0,40.0,30.0,cat\n",
    "joined": f"{HEADER}{HEADER}a.jpg, cat, 10, 8, 40, 30\n",
    "size": "image,x,y,width,height,label\na.jpg,10,8,30,22,cat\n",
    "centre": "image,x_center,y_center,w,h,label\na.jpg,25,19,30,22,cat\n",
    "makesense": "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,"
    "image_height\ncat,10,8,30,22,a.jpg,96,64\n",
    "old makesense": "cat,10,8,30,22,a.jpg,96,64\n",
    "one column": 'image_id,width,height,bbox,class\na,96,64,"[10, 8, 30, 7]",cat\n',
    "fractions": f"ImageID,LabelName,XMin,XMax,YMin,YMax\na,cat,{10 / 96},{40 / 96},.125,.46875\n",
    "blank column": ",a.jpg,10,8,40,30,cat\n",
    "class first": "a.jpg,cat,10,8,40,30\n",
    "title, no header": "Pets\na.jpg;10;8;40;30;cat\n",
}


def load_table(folder, text, name="labels.csv", **settings):
    write_image(folder / "a.jpg")
    write_text(folder / name, text)
    return roikit.load(folder, **settings)


@pytest.mark.parametrize("style", TABLES)
def test_every_usual_table_gives_the_same_box(tmp_path, style):
    db = load_table(tmp_path, TABLES[style])
    expected = ("cat", (10, 8, 40, 15)) if style == "one column" else CAT
    assert (objects_by_name(db), db.warnings) == ({"a.jpg": [expected]}, ())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.jpg,1,10,8,40,30\n", "add a header"),
        (f'{HEADER}a.jpg,cat,10,8,"1,040",30\n', "decimal or thousands"),
        (f"{HEADER}a.jpg,cat,10,5,8,40,30\n", "more than 6 cells"),
        (f'{HEADER}a.jpg,"cat,10,8,40,30\n', "cannot parse"),
        (f"{HEADER}a.jpg,cat,10,8,40,30\n,dog,1,2,30,40\n", "row 3 names no image"),
        (f"{HEADER}a.jpg,cat,10,8,40\n", "row 2: a value of the box is missing"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(roikit.DataError, match=f"labels.csv.*{cause}"):
        load_table(tmp_path, text)


def test_a_table_with_no_header_may_name_classes_in_any_script(tmp_path):
    assert load_table(tmp_path, "a.jpg,10,8,40,30,猫\n").classes == ("猫",)


def test_one_splits_damaged_file_is_not_passed_over(tmp_path):
    write_text(tmp_path / "val.csv", "")
    with pytest.raises(roikit.DataError, match=r"val\.csv"):
        load_table(tmp_path, "a.jpg,10,8,40,30,cat\n", "train.csv")


def metadata(box, category="cat"):
    return json.dumps({"file_name": "a.jpg", "objects": {"bbox": [box], "category": [category]}})


@pytest.mark.parametrize(
    ("name", "text", "box_format"),
    [
        ("boxes.csv", "a.jpg,50,20,40,40,dog\n", "xywh"),
        ("boxes.csv", "image,x,y,w,h,label\na.jpg,70,40,40,40,dog\n", "cxcywh"),
        ("metadata.jsonl", metadata([50, 20, 90, 60], "dog"), "xyxy"),
    ],
)
def test_doubtful_numbers_need_the_box_format(tmp_path, name, text, box_format):
    with pytest.raises(roikit.DataError, match=f"--box-format {box_format}"):
        load_table(tmp_path, text, name)
    assert objects_by_name(roikit.load(tmp_path, box_format=box_format)) == {"a.jpg": [DOG]}


def test_numbered_categories_take_their_names_from_a_file(tmp_path):
    db = load_table(tmp_path, metadata([50, 20, 40, 40], 1), "metadata.jsonl")
    assert [warning.kind for warning in db.warnings] == ["no-class-names"]
    names = write_text(tmp_path / "pets.names", "cat\ndog\n")
    assert objects_by_name(roikit.load(tmp_path, names=str(names))) == {"a.jpg": [DOG]}


def test_a_column_can_give_the_split(tmp_path):
    write_image(tmp_path / "b.jpg")
    text = f"set,{HEADER}TRAIN,a.jpg,cat,10,8,40,30\nVALIDATION,b.jpg,dog,50,20,90,60\n"
    assert objects_by_name(load_table(tmp_path, text, split="val")) == {"b.jpg": [DOG]}


def test_folders_may_reuse_names(tmp_path):
    for video in ("one", "two"):
        write_image(tmp_path / video / "frames/1.jpg")
    rows = "two/frames/1.jpg,cat,10,8,40,30\none/frames/1.jpg,dog,50,20,90,60\n"
    write_text(tmp_path / "boxes.csv", HEADER + rows)
    assert [record.path.parts[-3] for record in roikit.load(tmp_path)] == ["two", "one"]


def test_kitti_lists_divide_the_training_folder_and_never_its_namesakes(tmp_path):
    for number in ("000", "001"):
        for folder in ("training/image_2", "training/image_3", "testing/image_2"):
            write_image(tmp_path / folder / f"{number}.png")
        row = "traffic light 0 0 0 10 8 40 30 0 0 0 0 0 0 0 0.9\n"
        write_text(tmp_path / f"training/label_2/{number}.txt", row)
    for split, number in {"train": "000", "val": "001", "test": "000"}.items():
        write_text(tmp_path / f"ImageSets/{split}.txt", number)
    db = roikit.load(tmp_path, "val")
    assert db.paths == (str(tmp_path / "training/image_2/001.png"),)
    assert objects_by_name(db) == {"001.png": [("traffic light", CAT[1])]}
    with pytest.raises(roikit.DataError, match="no split 'test'"):
        roikit.load(tmp_path, "test")
