"""Files as each release wrote them, which every later one must open. Never write them again."""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

import roikit
from roikit.inference import model_file
from roikit.roidb import proposal_file
from roikit.roidb.provenance import digests
from roikit.settings import flat
from roikit.training.files import checkpoint
from roikit.training.trainer import Trainer

from support import records, tensors

HERE = Path(__file__).parent


@pytest.fixture(params=sorted(HERE.glob("v*")), ids=lambda folder: folder.name)
def stored(request, tmp_path_factory):
    """A version's folder has what changed in it. The rest comes from the versions before."""
    merged = tmp_path_factory.mktemp("stored")
    for folder in sorted(HERE.glob("v*")):
        if folder <= request.param:
            shutil.copytree(folder, merged, dirs_exist_ok=True)
    return merged


@pytest.mark.parametrize("module", [model_file, checkpoint, proposal_file, flat])
def test_each_current_version_has_its_folder(module):
    assert (HERE / f"v{module.VERSION}").is_dir()


def test_a_model_detects_what_it_did(stored):
    detector = roikit.Detector.load(stored / "model.safetensors", "cpu", "float32")
    found = detector.predict(stored / "data/a.jpg", min_score=0)
    expected = json.loads((stored / "detections.json").read_text())
    assert detector.classes == ("cat", "dog")
    for box, score, label in zip(*expected.values(), strict=True):
        nearest = np.abs(found.boxes - box).max(axis=1) + 1e3 * (found.labels != label)
        assert nearest.min() < 0.05
        assert found.scores[nearest.argmin()] == pytest.approx(score, abs=1e-3)


def test_a_model_keeps_its_position_embedding_and_its_thresholds():
    first, second = (roikit.Detector.load(HERE / f"{v}/model.safetensors") for v in ("v1", "v2"))
    assert first.predictor.network.settings.backbone.antialias_positions
    assert not second.predictor.network.settings.backbone.antialias_positions
    assert second.min_score == {"cat": 0.25, "dog": 0.75}


def test_a_checkpoint_resumes_with_all_its_state(stored, tmp_path, capsys, monkeypatch):
    def first_step(trainer, *arguments):
        monkeypatch.undo()
        states = {
            "network": trainer._network.state_dict(),
            "solver": trainer.optimiser.state_dict(),
        }
        for prefix, state in states.items():
            resumed.update({f"{prefix}/{name}": tensor.clone() for name, tensor in state.items()})
        return trainer.train_step(*arguments)

    resumed = {}
    monkeypatch.setattr(Trainer, "train_step", first_step)
    shutil.copytree(stored / "checkpoints", tmp_path / "checkpoints")
    roikit.train(roikit.load(stored / "data"), out=tmp_path, resume=True)
    assert "resumes after step 4" in capsys.readouterr().err
    (file,) = (stored / "checkpoints").iterdir()
    written = {name: tensor for name, tensor in tensors(file).items() if "/" in name}
    torch.testing.assert_close(resumed, written, atol=0, rtol=0)
    assert records(tmp_path)[-1]["step"] > 4


def test_settings_keep_every_value(stored, capsys):
    written = tomllib.loads((stored / "settings.toml").read_text())
    # Presets and recipes have gained these, but the runs had none of them.
    if (version := written.pop("version")) < 2:
        written["refine_rois"] = False
    if version < 3:
        written |= {"zoom": 1, "mosaic": 0, "colour": 0, "transformer_rate": 0}
        written |= {"average_weights": False, "images_per_minute": 0, "antialias_positions": True}
    for name, constant in {"rpn_deviation": 0.06, "handed_on_proposals": 500}.items():
        assert written.pop(name, constant) == constant
    renamed = {"anchor_claims": "anchors_per_object", "hold_back": "val_fraction"}
    written = {renamed.get(name, name): value for name, value in written.items()}
    assert json.loads(json.dumps(flat.user_settings(stored / "settings.toml", {}))) == written
    assert capsys.readouterr().err == ""


def test_proposals_keep_their_boxes_and_matches(stored):
    db = roikit.load(stored / "data").with_proposals(stored / "proposals.safetensors")
    assert [record.proposals.tolist() for record in db] == [
        [[9, 7, 41, 30], [0, 0, 20, 20]],
        [[52, 22, 90, 58]],
    ]
    assert db.proposals[1].objects.tolist() == [1]
    assert db.proposals[1].overlaps == pytest.approx([38 * 36 / 1600])


def test_a_checkpoint_of_version_1_keeps_its_hold_out_and_its_backgrounds(tmp_path, cli):
    """This run had 5 YOLO label files among 12 images, and held a quarter out by its seed."""
    old = HERE / "v1/partly-labelled"
    run = shutil.copytree(old / "run", tmp_path / "run")
    for steps in (2, 3):
        status, _, err = cli("train", old / "data", "--out", run, "--resume", "--steps", steps)
        assert (status, f"resumes after step {steps - 1}" in err) == (0, True)
    held_out = [old / "data" / name for name in (run / "held-back.txt").read_text().split()]
    assert set(tensors(run)["provenance.held_back"].tolist()) == set(digests(held_out))
