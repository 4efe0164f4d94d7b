"""What a run leaves when something goes wrong around it."""

import shutil
import signal
import tomllib

import pytest
import torch

import roikit
from roikit.training import feature_budget
from roikit.training.trainer import NotFiniteError, Trainer

from support import TINY_DINO, TINY_FLAGS, tensors


def at_step(monkeypatch, number, mishap):
    train_step = Trainer.train_step

    def step_after_mishap(self, shard, step, rate):
        if step == number:
            mishap()
        return train_step(self, shard, step, rate)

    monkeypatch.setattr(Trainer, "train_step", step_after_mishap)


@pytest.mark.parametrize("split", ["train", "val"])
def test_images_that_vanish_leave_a_checkpoint_to_resume(cli, shapes, tmp_path, monkeypatch, split):
    data = shutil.copytree(shapes, tmp_path / "data")
    command = ("train", data, *TINY_FLAGS, "--steps", 8, "--cache-mb", 0, "--out")
    with monkeypatch.context() as patch:
        at_step(patch, 2, lambda: shutil.rmtree(data / split))
        status, _, err = cli(*command, tmp_path / "run")
    assert (status, str(data / split) in err, "--resume" in err) == (1, True, True)
    assert roikit.Detector.load(tmp_path / "run").classes

    shutil.copytree(shapes / split, data / split)
    assert "resumes after step" in cli(*command, tmp_path / "run", "--resume")[2]
    cli(*command, tmp_path / "unbroken")
    torch.testing.assert_close(tensors(tmp_path / "run"), tensors(tmp_path / "unbroken"))


def test_a_run_never_loses_the_model_that_it_starts_from(shapes, tiny_run, tmp_path, monkeypatch):
    def diverge():
        raise NotFiniteError("loss")

    run = shutil.copytree(tiny_run, tmp_path / "run")
    start = (run / "model.safetensors").read_bytes()
    again = {"out": run, "weights": run, "overwrite": True, "steps": 2}
    with monkeypatch.context() as patch, pytest.raises(roikit.RoikitError, match="not finite"):
        at_step(patch, 1, diverge)
        roikit.train(shapes, **again)
    assert (run / "model.safetensors").read_bytes() == start
    roikit.train(shapes, **again)
    assert (run / "model.safetensors").read_bytes() != start
    assert (run / "initial-model.safetensors").read_bytes() == start


def test_features_that_run_late_give_way_to_training(shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(feature_budget, "_LATEST_SHARE", 0)
    settings = TINY_DINO | {"minutes": 10, "validations": 0, "out": tmp_path}
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        at_step(patch, 1, lambda: signal.raise_signal(signal.SIGTERM))
        roikit.train(shapes, **settings)
    stored = tomllib.loads((tmp_path / "settings.toml").read_text())
    assert (stored["train_images"], stored["cached_views"]) == (8, 1)
    assert "goes on with 8 images" in capsys.readouterr().err

    with pytest.raises(SystemExit):
        at_step(monkeypatch, 2, lambda: signal.raise_signal(signal.SIGTERM))
        roikit.train(shapes, resume=True, **settings)
    assert "resumes after step 2" in capsys.readouterr().err


def test_resume_does_not_start_afresh_over_a_lone_model(cli, shapes, tiny_run, tmp_path):
    shutil.copy(tiny_run / "model.safetensors", tmp_path)
    assert cli("train", shapes, *TINY_FLAGS, "--steps", 1, "--resume", "--out", tmp_path)[0] == 1
    assert torch.equal(tensors(tmp_path)["rpn.conv.weight"], tensors(tiny_run)["rpn.conv.weight"])
