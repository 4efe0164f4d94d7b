"""Each folder of tests/cases and tests/exports is one real-world input, with its right result."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import roikit

CASES = Path(__file__).parents[1] / "cases"
EXPECTED = {
    name: case | {"folder": folder / name}
    for folder in (CASES, CASES.with_name("exports"))
    for name, case in json.loads((folder / "expected.json").read_text(encoding="utf-8")).items()
}


def cases_with(outcome):
    return [name for name, case in EXPECTED.items() if case["outcome"] == outcome]


def assert_as_expected(db, case):
    assert sorted(name.casefold() for name in db.classes) == sorted(case["classes"])
    assert sorted(record.path.name for record in db) == sorted(case["images"])
    for record in db:
        image = case["images"][record.path.name]
        assert (record.width, record.height) == (image["width"], image["height"])
        columns = (record.labels, record.boxes.round(3).tolist(), record.difficult, record.crowd)
        actual = [(db.classes[k].casefold(), *rest) for k, *rest in zip(*columns, strict=True)]
        expected = [(o["class"], o["box"], o["difficult"], o["crowd"]) for o in image["objects"]]
        assert sorted(actual) == sorted(expected)


@pytest.mark.parametrize("name", cases_with("loads"))
def test_case_loads(name, tmp_path):
    case = EXPECTED[name]
    db = roikit.load(shutil.copytree(case["folder"], tmp_path / "data"), case["split"])
    assert_as_expected(db, case)

    warnings = "\n".join(map(str, db.warnings))
    if case["warning"] == "none":
        assert warnings == ""
    if case["warning"] == "required":
        assert any(file in warnings for file in case["warning_mentions"])

    for record in db:
        pixels = record.image()
        assert (pixels.shape, pixels.dtype) == ((record.height, record.width, 3), np.uint8)
        outside = np.ones(pixels.shape[:2], bool)
        for x1, y1, x2, y2 in record.boxes.round().astype(int):
            assert pixels[y1:y2, x1:x2].mean() > 150
            outside[y1:y2, x1:x2] = False
        assert pixels[outside].mean() < 80


@pytest.mark.parametrize("name", cases_with("refused"))
def test_case_is_refused(name, tmp_path):
    case = EXPECTED[name]
    folder = shutil.copytree(case["folder"], tmp_path / "data")
    with pytest.raises(roikit.DataError) as refusal:
        for record in roikit.load(folder, case["split"]):
            record.image()
    message = str(refusal.value).replace(str(folder), "").lower()
    for group in case["message_contains"]:
        assert any(words in message for words in group)


def test_edited_labels_are_read_afresh(tmp_path):
    folder = shutil.copytree(CASES / "voc_clean", tmp_path / "data")
    assert_as_expected(roikit.load(folder, "train"), EXPECTED["voc_clean"])
    shutil.copytree(CASES / "voc_relabelled", folder, dirs_exist_ok=True)
    assert_as_expected(roikit.load(folder, "train"), EXPECTED["voc_relabelled"])
