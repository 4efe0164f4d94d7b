import json

import pytest
import torch

import roikit
from roikit.datasets.synthetic import write_shapes
from roikit.training.optim.caffe_sgd import CaffeSgd

from support import TINY, TINY_FLAGS, records, tensors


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


def test_from_an_rpn_through_stored_proposals_to_a_detector(shapes, tmp_path, cli):
    rpn, file, flags = tmp_path / "rpn", tmp_path / "p.safetensors", ("--steps", 2, *TINY_FLAGS)
    status, _, err = cli("train", shapes, "--scheme", "rpn", "--out", rpn, *flags)
    assert (status, "recall50" in err) == (0, True)
    status, _, err = cli("evaluate", rpn, shapes)
    assert (status, "RPN alone" in err) == (1, True)

    status, out, _ = cli("propose", rpn, shapes, "--out", file, "--count", 300, "--json")
    stored = roikit.load(shapes).with_proposals(file)
    assert 0 < json.loads(out)["all"]["0.5"] == roikit.proposal_recall(stored)["all"][0.5]
    assert max(len(own.proposals) for own in stored) <= 300
    assert cli("propose", rpn, shapes, "--out", rpn / "model.safetensors")[0] == 1

    empirical = ("--proposals", file, "--normalise-targets", "empirical")
    assert cli("train", shapes, *empirical, "--out", tmp_path / "fast", *flags)[0] == 0
    batches = roikit.Batches(
        roikit.load(shapes, "train").with_proposals(file), normalise_targets="empirical"
    )
    assert tensors(tmp_path / "fast")["head.stds"].numpy() == pytest.approx(batches.target_stds)
    results = [
        cli("evaluate", tmp_path / "fast", shapes, "--json", *own) for own in ([], empirical[:2])
    ]
    assert [own[0] for own in results] == [0, 0]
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
    write_shapes(tmp_path / "data", {"train": 100, "test": 16})
    train, test = (roikit.load(tmp_path / "data", split) for split in ("train", "test"))
    usual = {"preset": "fast", "image_size": 128, "validations": 1}
    roikit.train(train, test, tmp_path / "rpn", scheme="rpn", steps=60, **usual)
    assert records(tmp_path / "rpn")[-1]["validation"]["recall50"] > 0.95

    alternating = roikit.train(
        train, test, tmp_path / "alt", scheme="alternating", steps=300, **usual
    )
    assert roikit.evaluate(alternating, test).ap50 > 0.8

    stored = train.with_proposals(tmp_path / "alt/stage-1-proposals.safetensors")
    fast = roikit.train(
        stored, test, tmp_path / "fast", steps=150, normalise_targets="empirical", **usual
    )
    assert roikit.evaluate(fast, test).ap50 > 0.8


def test_caffe_s_momentum_remembers_the_rate_before_a_drop():
    weight = torch.nn.Parameter(torch.ones(1))
    optimiser = CaffeSgd([weight], {"momentum": 0.9, "weight_decay": 0.5})
    for rate in (0.1, 0.01):
        weight.grad, optimiser.param_groups[0]["lr"] = torch.tensor([2.0]), rate
        optimiser.step()
    assert weight.item() == pytest.approx(0.75 - (0.9 * 0.25 + 0.01 * (2 + 0.5 * 0.75)))


def test_the_head_rate_leaves_the_trunk_alone(shapes, tmp_path):
    db, settings = roikit.load(shapes, "train"), TINY | {"steps": 1, "validations": 0}
    for rate in (1, 3):
        roikit.train(db, out=tmp_path / str(rate), head_rate=rate, **settings)
    plain, tripled = tensors(tmp_path / "1"), tensors(tmp_path / "3")
    assert plain["head.scores.bias"].any()
    torch.testing.assert_close(3 * plain["head.scores.bias"], tripled["head.scores.bias"])
    trunk = [name for name in plain if name.startswith("backbone.trunk.")]
    assert {torch.equal(plain[name], tripled[name]) for name in trunk} == {True}


def test_step_schedules_and_the_doubled_bias_rate(shapes, tmp_path):
    sgd = TINY | {
        "optimiser": "caffe-sgd",
        "schedule": "steps",
        "warmup_steps": 0,
        "validations": 0,
    }
    db, biases = roikit.load(shapes, "train"), []
    for rate in (1, 2):
        roikit.train(db, out=tmp_path / str(rate), steps=1, bias_rate=rate, **sgd)
        biases.append(tensors(tmp_path / str(rate))["head.scores.bias"])
    assert biases[0].any()
    torch.testing.assert_close(2 * biases[0], biases[1])
    roikit.train(
        db, out=tmp_path / "c", steps=5, drop_every=2, learning_rate=1e-3, print_every=1, **sgd
    )
    assert [own["rate"] for own in records(tmp_path / "c")] == pytest.approx(
        [1e-3, 1e-3, 1e-4, 1e-4, 1e-5]
    )
