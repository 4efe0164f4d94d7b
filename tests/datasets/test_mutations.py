"""Whatever happens to a label file, loading gives a sound table or a DataError."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import roikit
from roikit.datasets import cache
from roikit.utils import limits

from support import CAT, DOG, coco_document, voc_text, write_image, write_text, write_voc

VALID = {
    "a.xml": voc_text([CAT, DOG]),
    "instances.json": json.dumps(coco_document({"a.jpg": [CAT, DOG]})),
    "a.txt": "0 0.5 0.5 0.5 0.25\n1 0.2 0.2 0.1 0.1\n",
    "data.yaml": "train: .\nnc: 2\nnames:\n  0: cat\n  1: dog\n",
}
TOKENS = [
    *"<>/&\"'{}[],:-.\n\0 ",
    "",
    "nan",
    "1e999",
    "-1",
    "9" * 400,
    "null",
    "true",
    "[]",
    "../",
    "é",
    "*a",
]
EDITS = st.tuples(
    st.integers(0, 999),
    st.integers(0, 12),
    st.sampled_from(TOKENS).map(str.encode) | st.binary(max_size=3),
)


@pytest.fixture(scope="module", autouse=True)
def no_wait_for_the_file_clock():
    """The cache waits in order to notice later edits, and no folder here is loaded twice."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "FILE_CLOCK_TICK", 0)
        yield


def assert_loads_or_refuses(folder):
    try:
        db = roikit.load(folder)
    except roikit.DataError as error:
        assert str(folder) in str(error)
    else:
        for record in db:
            assert (record.boxes[:, 2:] > record.boxes[:, :2]).all()
            assert np.array_equal(record.boxes, record.boxes.clip(0, (96, 64) * 2))


@pytest.mark.parametrize("name", VALID)
@settings(max_examples=100)
@given(edits=st.lists(EDITS, min_size=1, max_size=3))
def test_edited_bytes(tmp_path_factory, name, edits):
    folder, data = tmp_path_factory.mktemp("mutant"), VALID[name].encode()
    for position, length, new in edits:
        position %= len(data) + 1
        data = data[:position] + new + data[position + length :]
    write_image(folder / "a.jpg")
    if name == "data.yaml":
        write_text(folder / "a.txt", VALID["a.txt"])
    (folder / name).write_bytes(data)
    assert_loads_or_refuses(folder)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda items: st.lists(items, max_size=4),
    max_leaves=5,
)


@settings(max_examples=150)
@given(st.sampled_from(["images", "annotations", "categories"]), st.data(), VALUES)
def test_json_values_of_any_type(tmp_path_factory, section, data, value):
    folder, document = tmp_path_factory.mktemp("mutant"), json.loads(VALID["instances.json"])
    record = document[section][0]
    record[data.draw(st.sampled_from([*record, "area", "iscrowd", "supercategory"]))] = value
    write_image(folder / "a.jpg")
    write_text(folder / "instances.json", json.dumps(document))
    assert_loads_or_refuses(folder)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (
            "a.xml",
            '<!DOCTYPE a [<!ENTITY e SYSTEM "b.txt">]><annotation>&e;</annotation>',
            "entities",
        ),
        ("a.xml", "<annotation>" * 5000, "cannot parse"),
        ("instances.json", "[" * 200_000, "nested too deeply"),
        ("a.txt", "0 0.5 0.5 0.5 0.25\n" * 300_000, "limit of 100,000 objects"),
    ],
    ids=["entity", "deep XML", "deep JSON", "objects"],
)
def test_input_past_a_limit_is_refused(tmp_path, name, text, cause):
    write_image(tmp_path / "a.jpg")
    write_text(tmp_path / name, text)
    with pytest.raises(roikit.DataError, match=cause):
        roikit.load(tmp_path)


def test_a_huge_label_file_is_not_read(tmp_path):
    with write_voc(tmp_path / "a.jpg").open("ab") as file:
        file.truncate(limits.LABEL_FILE_BYTES + 1)
    with pytest.raises(roikit.DataError, match="limit of 64 MB"):
        roikit.load(tmp_path)
