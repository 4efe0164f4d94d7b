import pytest
import torch

import roikit
from roikit.training.optim.caffe_sgd import CaffeSgd

from support import TINY, records, tensors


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
    assert [record["rate"] for record in records(tmp_path / "c")] == pytest.approx(
        [1e-3, 1e-3, 1e-4, 1e-4, 1e-5]
    )
