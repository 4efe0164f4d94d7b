"""The scripts in examples/, with a tiny network."""

import os
import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import roikit

from support import TINY, records

NETWORK = {name: TINY[name] for name in ("trunk", "weights", "channels", "head_width")}
pytestmark = pytest.mark.slow
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    return lambda name, **options: runpy.run_path(
        str(Path(__file__).parents[1] / f"examples/{name}.py"), **options
    )


def test_torchvision_learns_from_our_batches(example, shapes, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example", str(shapes), "--steps", "4", "--random-weights"])
    example("train_torchvision", run_name="__main__")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", capsys.readouterr().out)]
    assert len(losses) == 4
    assert np.mean(losses[-2:]) < 0.8 * np.mean(losses[:2])


def test_own_loop(example, shapes, capsys, monkeypatch):
    monkeypatch.setattr(roikit.Detector, "export", export := mock.Mock())  # it has its own tests
    scores = example("own_loop")["main"](shapes, epochs=8, size=96, **NETWORK)
    first, *_, last = map(float, re.findall(r"loss (\S+)", capsys.readouterr().out))
    assert last < first
    assert roikit.evaluate(roikit.Detector.load("model.safetensors"), shapes) == scores
    export.assert_called_once_with("model.onnx")


def test_lightning_module(example, shapes):
    assert example("lightning_module")["main"](shapes, epochs=1, size=96, **NETWORK).images == 4


def test_own_data(example):
    first, *others = example("own_data")["main"](steps=2, **TINY)
    for db in others:
        assert db.classes == first.classes == ("red", "green")
        for record, expected in zip(db, first, strict=True):
            assert np.array_equal(record.image(), expected.image())
            assert np.array_equal(record.boxes, expected.boxes) and record.labels == expected.labels


def test_own_transform(example, shapes, capsys):
    example("own_transform")["main"](shapes, steps=2, **TINY)
    assert "does not repeat" not in capsys.readouterr().err
    assert len({Path(file).read_bytes() for file in Path().glob("*.png")}) == 3


def test_own_backbone_and_loss(example, shapes):
    settings = {name: TINY[name] for name in TINY.keys() - {"trunk"}}
    assert example("own_backbone_and_loss")["main"](shapes, steps=2, **settings).images == 4


def test_own_callback(example, shapes, mlflow_store, capsys):
    example("own_callback")["main"](shapes, ap50=0, steps=10, **TINY | {"validations": 5})
    assert "ended after 2 steps" in capsys.readouterr().out


def test_baseline(example, shapes):
    small = {name: TINY[name] for name in TINY.keys() - {"validations"}}
    assert example("baseline")["main"](shapes, steps=2, batch_size=2, **small).images == 4
    assert records(Path("runs/baseline"))[-1]["rate"] == pytest.approx(0.02 * 2 / 1001)
