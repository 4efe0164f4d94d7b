import shutil

import numpy as np
import pytest

import roikit
from roikit.checks.scan import scan
from roikit.inference.predictor import Predictor
from roikit.inference.sharded import ShardedPredictor
from roikit.runtime.process_group import ProcessGroup
from roikit.training.distillation import pseudo_label

from support import TINY, TINY_FLAGS, random_detector, records, tensors, write_voc


def test_sure_detections_are_objects_and_doubtful_ones_are_ignored(tmp_path, monkeypatch):
    write_voc(tmp_path / "a.jpg", [("dog", (1, 1, 9, 9))])
    boxes = np.array([[0, 0, 10, 10], [0, 0, 20, 20], [0, 0, 30, 30], [0, 0, 40, 40]], "f4")
    detections = roikit.Detections(boxes, np.array([0.9, 0.8, 0.3, 0.1]), np.array([1, 0, 1, 1]))
    monkeypatch.setattr(Predictor, "detect_dataset", lambda *_: iter([detections]))
    teacher = ShardedPredictor(
        random_detector("fast", trunk="test_resnet").predictor, ProcessGroup()
    )
    (record,) = pseudo_label(teacher, scan(roikit.load(tmp_path), False)).db
    assert record.boxes[:, 2].tolist() == [10, 30]  # the cat is no class of the student's
    assert (record.labels.tolist(), record.ignored.tolist()) == ([0, 0], [False, True])


def test_only_new_images_are_labelled_and_the_run_resumes(tiny_run, shapes, tmp_path, cli):
    pool = shutil.copytree(shapes, tmp_path / "pool", ignore=shutil.ignore_patterns("*.xml"))
    run = tmp_path / "run"
    command = ["train", shapes, "--teacher", tiny_run, "--unlabelled", pool, "--out", run]
    command += ["--steps", 4, "--checkpoint-every", 2, "--resume", *TINY_FLAGS]
    status, _, err = cli(*command)
    assert (status, "The teacher adds 4 images" in err) == (0, True)  # the test split's
    assert len(tensors(run)["provenance.trained_on"]) == 24
    model = (run / "model.safetensors").read_bytes()
    (run / "checkpoints/step-00000004.safetensors").unlink()
    assert "resumes after step 2" in cli(*command)[2]
    assert (records(run)[-1]["step"], (run / "model.safetensors").read_bytes()) == (4, model)


def test_a_teacher_needs_images_and_every_class(tiny_run, shapes, tmp_path):
    write_voc(tmp_path / "cats/a.jpg")
    db, settings = roikit.load(tmp_path / "cats"), TINY | {"teacher": tiny_run, "steps": 1}
    with pytest.raises(roikit.SettingsError, match="--teacher and --unlabelled go together"):
        roikit.train(db, out=tmp_path / "run", **settings)
    with pytest.raises(roikit.RoikitError, match="does not know these classes: cat"):
        roikit.train(db, out=tmp_path / "run", unlabelled=[shapes / "test"], **settings)
    with pytest.raises(roikit.RoikitError, match="also a training or validation image"):
        roikit.train(db, out=tmp_path / "run", unlabelled=[tmp_path / "cats"], **settings)
