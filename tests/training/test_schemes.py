import json
import shutil

import pytest
import torch

import roikit
from roikit.datasets.synthetic import write_shapes

from support import TINY, TINY_FLAGS, tensors


def changed(before, after):
    """The modules in which some tensor is not bit-identical."""
    names = [name for name in before if not torch.equal(before[name], after[name])]
    return {".".join(name.split(".")[:2]) for name in names}


BACKBONE = {"backbone.trunk", "backbone.neck"}
RPN = {"rpn.conv", "rpn.objectness", "rpn.deltas"}
HEAD = {"head.tail", "head.scores", "head.deltas"}


def test_what_each_alternating_stage_changes(shapes, tmp_path):
    db, settings = roikit.load(shapes, "train"), TINY | {"steps": 8, "validations": 0}
    roikit.train(db, out=tmp_path / "a", scheme="alternating", **settings)
    # The first of those drops takes the rate to nothing, which leaves the first weights.
    still = {"schedule": "steps", "drop_steps": [0] * 99, "steps": 1}
    roikit.train(db, out=tmp_path / "b", **settings | still)
    first = tensors(tmp_path / "b")
    one, two, three = (tensors(tmp_path / f"a/stage-{k}.safetensors") for k in (1, 2, 3))
    assert changed(first, one) == BACKBONE | RPN
    assert changed(first, two) == BACKBONE | HEAD
    assert changed(two, three) == RPN
    assert changed(three, tensors(tmp_path / "a")) == HEAD


def test_stage_two_starts_from_weights_that_stage_one_has_overwritten(shapes, tiny_run, tmp_path):
    settings = TINY | {"steps": 4, "validations": 0, "scheme": "alternating", "overwrite": True}
    roikit.train(shapes, out=tmp_path / "a", **settings | {"weights": tiny_run})
    (out := tmp_path / "b").mkdir()
    weights = shutil.copy(tiny_run / "model.safetensors", out / "stage-1.safetensors")
    roikit.train(shapes, out=out, **settings | {"weights": weights})
    assert not changed(tensors(tmp_path / "a"), tensors(out))


def test_from_an_rpn_through_stored_proposals_to_a_detector(shapes, tmp_path, cli):
    rpn, file, flags = tmp_path / "rpn", tmp_path / "p.safetensors", ("--steps", 2, *TINY_FLAGS)
    status, _, err = cli("train", shapes, "--scheme", "rpn", "--out", rpn, *flags)
    assert (status, "recall50" in err) == (0, True)
    status, _, err = cli("evaluate", rpn, shapes)
    assert (status, "RPN alone" in err) == (1, True)

    status, out, _ = cli("propose", rpn, shapes, "--out", file, "--count", 300, "--json")
    stored = roikit.load(shapes).with_proposals(file)
    assert 0 < json.loads(out)["all"]["0.5"] == roikit.proposal_recall(stored)["all"][0.5]
    assert max(len(record.proposals) for record in stored) <= 300
    assert cli("propose", rpn, shapes, "--out", rpn / "model.safetensors")[0] == 1

    empirical = ("--proposals", file, "--normalise-targets", "empirical")
    status, _, err = cli("train", shapes, *empirical, "--out", tmp_path / "fast", *flags)
    assert status == 0, err
    batches = roikit.Batches(
        roikit.load(shapes, "train").with_proposals(file), normalise_targets="empirical"
    )
    assert tensors(tmp_path / "fast")["head.stds"].numpy() == pytest.approx(batches.target_stds)
    results = [
        cli("evaluate", tmp_path / "fast", shapes, "--json", *extra)
        for extra in ([], empirical[:2])
    ]
    assert [result[0] for result in results] == [0, 0]
    assert results[0][1] != results[1][1]


@pytest.mark.parametrize(
    "flags",
    [
        ["--scheme", "fast-rcnn"],
        ["--scheme", "rpn", "--proposals", "p"],
        ["--scheme", "alternating"],
        ["--normalise-targets", "empirical"],
    ],
)
def test_schemes_that_cannot_run_are_bad_usage(shapes, tmp_path, cli, flags):
    assert cli("train", shapes, "--out", tmp_path, "--steps", 3, *TINY_FLAGS, *flags)[0] == 2


@pytest.mark.slow
def test_every_scheme_learns(tmp_path):
    write_shapes(tmp_path / "data", {"train": 60, "test": 16})
    train, test = (roikit.load(tmp_path / "data", split) for split in ("train", "test"))
    usual = {"preset": "fast", "image_size": 96, "scales": (96,), "crop": 0, "validations": 0}
    usual |= {"stride": 8, "trunk_stride": 8, "rois_per_image": 24, "head_width": 128}
    alternating = roikit.train(
        train, None, tmp_path / "alt", scheme="alternating", steps=180, **usual
    )
    assert roikit.evaluate(alternating, test).ap50 > 0.8
    # The first stage is the scheme `rpn`.
    stored = train.with_proposals(tmp_path / "alt/stage-1-proposals.safetensors")
    assert roikit.proposal_recall(stored, limit=100)["all"][0.5] > 0.95
    fast = roikit.train(
        stored, None, tmp_path / "fast", steps=100, normalise_targets="empirical", **usual
    )
    assert roikit.evaluate(fast, test).ap50 > 0.8
