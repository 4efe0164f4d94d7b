"""Training again and again on a folder whose labels grow."""

import json
import shutil

import numpy as np
import pytest

import roikit
from roikit.checks.scan import scan
from roikit.inference.model_file import Model
from roikit.roidb.provenance import Provenance, digests
from roikit.settings.training import RunSettings
from roikit.training.data import held_out

from support import CAT, TINY, TINY_FLAGS, records, write_image, write_text, write_voc

AGAIN = {"steps": 1, "validations": 1, "device": "cpu", "precision": "float32"}


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    for number in range(120):
        write_voc(folder / f"{number:03}.jpg")
    return scan(roikit.load(folder), skip_bad=False)


def choose(scanned, run, seen):
    is_candidate = np.ones(len(scanned.db), bool)
    return np.isin(scanned.digests, held_out.choose(scanned, is_candidate, run, seen).validated)


@pytest.mark.parametrize("seed", range(4))
def test_an_image_keeps_its_side_from_round_to_round(many, seed):
    seen = Provenance()
    for count in (10, 30, 31, 60, 120):
        scanned = many.take(np.arange(count)[::-1])
        is_val = choose(scanned, RunSettings(seed=seed + count), seen)
        assert is_val.sum() == count // 10
        assert is_val[np.isin(scanned.digests, seen.held_out)].all()
        assert not is_val[np.isin(scanned.digests, seen.trained_on)].any()
        seen = Provenance(scanned.digests[~is_val], scanned.digests[is_val])


def test_few_images_change_sides_with_no_starting_detector(many):
    before = choose(many.take(np.arange(110)), RunSettings(), Provenance())
    after = choose(many, RunSettings(), Provenance())
    assert (before != after[:110]).sum() <= 2


def test_new_labels_are_not_all_held_out_to_make_up_the_share(many):
    assert choose(many, RunSettings(), Provenance(many.digests[:110])).sum() == 2


def test_a_second_round_is_scored_on_unseen_images_and_resumes(many, tmp_path, capsys):
    run = tmp_path / "run"
    roikit.train(many.db[:20], out=run, steps=1, **TINY)
    first = Model.load(run).provenance
    roikit.train(many.db[:50], out=run, overwrite=True, weights=run, seed=1, **AGAIN)
    second = Model.load(run).provenance
    assert len(second.held_out) == 5
    assert set(first.held_out) < set(second.held_out)
    assert not set(second.held_out) & set(second.trained_on)

    detector = roikit.train(many.db[:50], out=run, resume=True, steps=2)
    assert set(digests((run / "held-back.txt").read_text().splitlines())) == set(second.held_out)
    capsys.readouterr()
    assert roikit.evaluate(detector, many.db[0].path.parent).images == 5
    assert "inflates" not in capsys.readouterr().err


def test_old_classes_are_kept_on_request(tiny_run, tmp_path, capsys):
    write_voc(tmp_path / "cats/a.jpg", [CAT, ("Star", (50, 20, 90, 60))])
    model = Model.load(tiny_run)
    model.min_score = 0.01
    model.save(tmp_path / "old.safetensors")
    settings = AGAIN | {"weights": tmp_path / "old.safetensors"}
    roikit.train(tmp_path / "cats", out=tmp_path / "dropped", **settings)
    assert "lacks circle, square, triangle, and so will the model" in capsys.readouterr().err

    detector = roikit.train(tmp_path / "cats", out=tmp_path / "kept", keep_classes=True, **settings)
    assert detector.classes == ("circle", "square", "star", "triangle", "cat")
    assert "1 images with 2 objects" not in capsys.readouterr().err  # it has labelled its own
    resumed = roikit.train(tmp_path / "cats", out=tmp_path / "kept", resume=True, steps=2)
    assert resumed.classes == detector.classes
    with pytest.raises(roikit.SettingsError, match="keep_classes needs --weights"):
        roikit.train(tmp_path / "cats", out=tmp_path / "none", keep_classes=True, steps=1, **TINY)


def test_a_class_that_validation_lacks_is_not_lost_to_early_weights(tiny_run, shapes, tmp_path):
    write_voc(tmp_path / "cats/a.jpg")
    roikit.train([shapes, tmp_path / "cats"], out=tmp_path / "run", weights=tiny_run, steps=5)
    assert [record["step"] for record in records(tmp_path / "run") if "validation" in record] == [5]


def test_python_takes_the_splits_that_the_commands_take(shapes, tmp_path, cli):
    detector = roikit.train(str(shapes), out=tmp_path / "a", steps=1, drop=["star"], **TINY)
    flags = ("--out", tmp_path / "b", "--steps", 1, "--drop", "star", *TINY_FLAGS)
    assert "The score threshold is" in cli("train", shapes, *flags)[2]
    assert len({(tmp_path / run / "model.safetensors").read_bytes() for run in "ab"}) == 1
    printed = json.loads(cli("evaluate", tmp_path / "a", shapes, "--json", "--device", "cpu")[1])
    assert roikit.evaluate(roikit.Detector.load(tmp_path / "a", "cpu"), shapes).to_dict() == printed
    assert roikit.evaluate(detector, shapes, split="train").images == 20
    with pytest.raises(TypeError, match="expected a RoiDB"):
        roikit.train(7)


def test_a_run_resumes_with_the_backgrounds_that_it_had(tmp_path, cli):
    for number in range(8):
        write_image(tmp_path / f"data/{number}.jpg")
    write_text(tmp_path / "data/0.txt", "0 0.5 0.5 0.3 0.3")
    command = ("train", tmp_path / "data", "--out", tmp_path / "run", *TINY_FLAGS)
    assert "on 8 images" in cli(*command, "--steps", 1, "--unlabelled", "background")[2]
    assert cli(*command, "--steps", 2, "--resume")[0] == 0
    shutil.rmtree(tmp_path / "run")
    assert "on 1 images" in cli(*command, "--steps", 1)[2]


def test_resuming_keeps_a_rule_for_unlabelled_images_that_made_no_difference(shapes, tmp_path):
    roikit.train(shapes, out=tmp_path, steps=1, unlabelled="skip", **TINY)
    roikit.train(shapes, out=tmp_path, steps=2, resume=True, **TINY)
    stored = (tmp_path / "settings.toml").read_text().splitlines()
    assert {"steps = 2", 'unlabelled = "skip"'} <= set(stored)


def test_a_run_inside_its_dataset_is_not_pre_labelled(tiny_run, tmp_path, cli):
    write_image(tmp_path / "a.jpg")
    run = shutil.copytree(tiny_run, tmp_path / "runs/photos")
    assert cli("predict", run, tmp_path, "--labels", "voc", "--out", tmp_path)[0] == 0
    assert [file.name for file in tmp_path.rglob("*.xml")] == ["a.xml"]
