import os
import pickle
import shutil

import numpy as np
import pytest
import scipy.io

import roikit
from roikit import boxes
from roikit.roidb.pickles import read_pickle

from support import CAT, random_boxes, table, write_voc


def jittered(db, count=60):
    """Each image's proposals: 8 noisy copies of each object, and `count` random boxes."""
    rng = np.random.default_rng(0)
    proposals = []
    for record in db:
        copies = record.boxes.repeat(8, axis=0)
        noisy = copies + rng.normal(0, 2, copies.shape)
        proposals.append(np.concatenate([noisy, random_boxes(rng, count, 150)]))
    return proposals


@pytest.fixture(scope="module")
def db(shapes):
    db = roikit.load(shapes, "train")
    return db.with_proposals(jittered(db))


def test_a_file_serves_any_selection_of_its_images_and_no_others(db, shapes, tmp_path):
    db.save_proposals(tmp_path / "p")
    moved = roikit.load(shutil.copytree(shapes, tmp_path / "moved"), "train")[::-2]
    for reloaded, original in zip(moved.with_proposals(tmp_path / "p"), db[::-2], strict=True):
        assert np.array_equal(reloaded.proposals, original.proposals)
    with pytest.raises(roikit.DataError, match="made for other images"):
        roikit.load(shapes, "val").with_proposals(tmp_path / "p")


def test_proposals_are_matched_again_after_relabelling(tmp_path):
    write_voc(tmp_path / "a.jpg")
    roikit.load(tmp_path).with_proposals([[CAT[1]]]).save_proposals(tmp_path / "p")
    (tmp_path / "a.xml").write_text((tmp_path / "a.xml").read_text().replace(">40<", ">25<"))
    assert roikit.load(tmp_path).with_proposals(tmp_path / "p").proposals[0].overlaps == [0.5]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ([], "for 0 images"),
        ([[[9, 9, 1, 1]]], "ends before"),
        ([[[1, 1, np.nan, 5]]], "finite"),
        ([[[1] * 5]], "shape"),
    ],
)
def test_wrong_arrays_are_refused(arrays, cause):
    with pytest.raises(roikit.DataError, match=cause):
        table([[CAT[1]]]).with_proposals(arrays)


def test_the_originals_files_are_inclusive(tmp_path):
    (tmp_path / "p.pkl").write_bytes(pickle.dumps([np.array([[10, 8, 39, 29]], "u2")]))
    cells = np.empty((1, 1), object)
    cells[0, 0] = np.array([[9, 11, 30, 40]] * 2 + [[1, 1, 2, 50]])
    scipy.io.savemat(tmp_path / "p.mat", {"boxes": cells})
    for name in ("p.pkl", "p.mat"):
        db = table([[CAT[1]]]).with_proposals(tmp_path / name)
        assert db[0].proposals.tolist() == [[*CAT[1]]]


@pytest.mark.parametrize("protocol", range(6))
def test_pickles_of_any_protocol_are_read(tmp_path, protocol):
    arrays = [
        np.arange(8.0).reshape(2, 4),
        np.arange(8, dtype=">i2").reshape(4, 2).T,
        np.empty((0, 4)),
    ]
    (tmp_path / "p.pkl").write_bytes(pickle.dumps(arrays, protocol))
    assert all(map(np.array_equal, read_pickle(tmp_path / "p.pkl"), arrays))


def test_any_other_pickle_is_refused_without_being_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "p.pkl").write_bytes(pickle.dumps([MakesFolder()]))
    with pytest.raises(roikit.DataError, match="mkdir, which is refused"):
        read_pickle(tmp_path / "p.pkl")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("normalise", ["fixed", "empirical"])
def test_targets_lead_each_foreground_roi_to_an_object_of_its_class(db, normalise):
    batches = roikit.Batches(
        db, 8, scales=(100, 300), rois_per_image=32, normalise_targets=normalise
    )
    batch = batches[3]
    assert set(batch.flipped) == {False, True}
    for k, (rois, labels) in enumerate(zip(batch.rois, batch.roi_labels, strict=True)):
        assert (len(rois), (labels >= 0).sum()) == (32, 8)
        deltas = (
            batch.roi_targets[k][:8] * batches.target_stds[labels[:8]]
            + batches.target_means[labels[:8]]
        )
        iou = boxes.iou(boxes.decode(rois[:8], deltas), batch.boxes[k])
        assert iou.max(axis=1) == pytest.approx(1, abs=1e-4)
        assert np.array_equal(batch.labels[k][iou.argmax(axis=1)], labels[:8])
        assert boxes.iou(rois[8:], batch.boxes[k]).max() < 0.5 + 1e-4


def test_empirical_statistics_match_the_originals(shared, bccd):
    recorded = np.load(shared / "reference/bbox_targets.npz")
    stored = bccd.with_proposals(recorded["proposals"] + [0, 0, 1, 1])
    batches = roikit.Batches(stored, normalise_targets="empirical")
    assert batches.target_means.ravel() == pytest.approx(recorded["empirical/means"][4:], abs=1e-6)
    assert batches.target_stds.ravel() == pytest.approx(recorded["empirical/stds"][4:], abs=1e-6)


def test_images_with_no_usable_roi_are_left_out(tmp_path):
    write_voc(tmp_path / "a.jpg")
    write_voc(tmp_path / "b.jpg", [])
    db = roikit.load(tmp_path).with_proposals([[CAT[1]]] * 2)
    assert set(roikit.Batches(db)[0].indices) == {0, 1}
    assert set(roikit.Batches(db, background_iou=(0.1, 0.5))[0].indices) == {0}


def test_recall_by_iou_size_and_limit():
    db = table([[(0, 0, 20, 20), (100, 100, 300, 300)]])
    db = db.with_proposals([[(100, 100, 300, 300), (0, 0, 20, 12.2)]])
    recall = roikit.proposal_recall(db)
    assert (recall["all"][0.6], recall["all"][0.65], recall["large"][0.95]) == (1, 0.5, 1)
    assert "medium" not in recall
    assert roikit.proposal_recall(db, limit=1)["small"][0.5] == 0
