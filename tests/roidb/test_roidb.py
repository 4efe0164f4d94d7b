import pickle

import numpy as np
import pytest

from support import table


@pytest.fixture
def pets():
    boxes = [[(0, 0, 5, 5), (1, 1, 9, 9)], [], [(2, 2, 8, 8)]]
    return table(boxes, labels=[1, 0, 1], classes=("cat", "dog"))


def test_joining_matches_classes_by_name(pets):
    both = pets + table([[(3, 3, 6, 6), (4, 4, 7, 7)]], labels=[0, 1], classes=("Dog", "fox"))
    assert both.classes == ("cat", "dog", "fox")
    assert [record.labels.tolist() for record in both] == [[1, 0], [], [1], [1, 2]]


@pytest.mark.parametrize("rows", [[2, 0], slice(None, None, -2), np.array([2, 0])])
def test_a_subset_keeps_each_image_with_its_objects(pets, rows):
    assert [record.boxes[:, 0].tolist() for record in pets[rows]] == [[2], [0, 1]]


def test_indexing_works_as_on_a_sequence(pets):
    assert pets[-1].path.name == "2.jpg"
    assert pets[1].boxes.shape == (0, 4)
    assert len(pets[[]]) == 0
    with pytest.raises(IndexError):
        pets[3]


def test_the_table_cannot_be_changed_through_a_record(pets):
    with pytest.raises(ValueError, match="read-only"):
        pets[0].boxes[0, 0] = 1


def test_the_table_can_be_sent_to_another_process(pets):
    assert pickle.loads(pickle.dumps(pets))[2].boxes.tolist() == [[2, 2, 8, 8]]
