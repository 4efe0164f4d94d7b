import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import roikit
from roikit.training import loop
from roikit.training.validation import ValidationResult

from support import CAT, TINY, records, tensors, write_voc

BARELY = {"steps": 1, "learning_rate": 1e-12, "validations": 0, "image_size": 64, "device": "cpu"}


@pytest.fixture
def stars_and_cats(tmp_path):
    write_voc(tmp_path / "data/a.jpg", [CAT, ("Star", (50, 20, 90, 60))])
    return roikit.load(tmp_path / "data")


def test_rows_of_classes_that_share_a_name_are_kept(tiny_run, stars_and_cats, tmp_path):
    detector = roikit.train(stars_and_cats, out=tmp_path / "run", weights=tiny_run, **BARELY)
    old, new = tensors(tiny_run), tensors(tmp_path / "run")
    assert detector.classes == ("cat", "Star")
    torch.testing.assert_close(new["head.scores.weight"][[0, 2]], old["head.scores.weight"][[0, 3]])
    assert not torch.isclose(new["head.scores.weight"][1], old["head.scores.weight"]).all(1).any()
    for name in ("backbone.neck.output.0.weight", "rpn.conv.weight", "head.tail.fc6.weight"):
        torch.testing.assert_close(new[name], old[name])
    assert len(new["provenance.trained_on"]) == len(old["provenance.trained_on"]) + 1


def test_a_preset_of_another_network_is_refused(tiny_run, stars_and_cats, tmp_path):
    with pytest.raises(roikit.SettingsError, match="is no r18-fpn network"):
        roikit.train(stars_and_cats, out=tmp_path, weights=tiny_run, preset="r18-fpn", **BARELY)


@pytest.mark.slow
@pytest.mark.parametrize(("outputs", "names", "cat"), [(91, (), 17), (3, ("dog", "cat"), 2)])
def test_from_torchvision_s_weights(stars_and_cats, tmp_path, outputs, names, cat):
    state = FasterRCNN(
        resnet_fpn_backbone(backbone_name="resnet18", weights=None), outputs
    ).state_dict()
    torch.save(state, tmp_path / "theirs.pth")
    roikit.train(
        stars_and_cats,
        out=tmp_path / "run",
        weights=tmp_path / "theirs.pth",
        classes=names,
        **BARELY,
    )
    ours, last = tensors(tmp_path / "run"), "roi_heads.box_predictor"
    torch.testing.assert_close(
        ours["head.scores.weight"][1], state[f"{last}.cls_score.weight"][cat]
    )
    torch.testing.assert_close(
        ours["head.deltas.weight"][:4], state[f"{last}.bbox_pred.weight"][4 * cat :][:4]
    )


def test_early_stopping_keeps_the_best_threshold(shapes, tmp_path, monkeypatch):
    results = (ValidationResult({"ap": ap}, min_score=ap) for ap in [0.2, 0.1, 0.7, 0.6, 0.5, 0.9])
    monkeypatch.setattr(loop, "validate", lambda *_: next(results))
    settings = TINY | {"steps": 10, "validations": 10, "patience": 2, "resume": True}
    for _ in range(2):
        assert roikit.train(roikit.load(shapes), out=tmp_path, **settings).min_score == 0.7
        assert records(tmp_path)[-1]["step"] == 5


def test_tensorboard_gets_scalars_and_detections(shapes, tmp_path):
    roikit.train(roikit.load(shapes), out=tmp_path, steps=2, tensorboard=True, **TINY)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert {"loss", "losses/box", "rate", "validation/ap50"} <= set(events.Tags()["scalars"])
    assert events.Scalars("loss")[-1].value == pytest.approx(records(tmp_path)[0]["loss"])
    assert events.Images("detections")[0].step == 2
