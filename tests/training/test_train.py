import shutil
import tomllib
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

import roikit
from roikit import fitting
from roikit.datasets.selection import TrainingImages
from roikit.datasets.synthetic import write_shapes
from roikit.model.backbone import pretrained
from roikit.settings.flat import apply
from roikit.settings.training import RunSettings, Settings
from roikit.training import loop, schedule, start, summary
from roikit.training.data.splits import RunData, prepare_data
from roikit.training.planning import plan
from roikit.training.state import TrainState
from roikit.training.validation import ValidationResult

from support import (
    CAT,
    DOG,
    TINY,
    TINY_FLAGS,
    random_detector,
    records,
    table,
    write_text,
    write_voc,
)


@pytest.mark.slow
def test_the_gpu_s_recipe_learns_the_shapes_when_it_is_shrunk_for_a_cpu(tmp_path):
    write_shapes(tmp_path / "data", {"train": 120, "test": 24})
    train, test = (roikit.load(tmp_path / "data", split) for split in ("train", "test"))
    torch.manual_seed(0)
    torch.save(timm.create_model("test_vit").state_dict(), tmp_path / "vit.pth")
    shrunk = {"transformer": "test_vit", "transformer_weights": tmp_path / "vit.pth"}
    shrunk |= {"image_size": 96, "crop": 96, "token_stride": 32, "trunk_stride": 8, "channels": 64}
    shrunk |= {"head_width": 256, "rois_per_image": 32, "train_proposals": 50}
    shrunk |= {"batch_size": 4, "warmup_steps": 20}
    detector = roikit.train(
        train, out=tmp_path / "run", recipe="gpu", steps=200, validations=0, **shrunk
    )
    assert roikit.evaluate(detector, test).ap50 > 0.8


def test_a_run_leaves_its_files(tiny_run):
    settings = tomllib.loads((tiny_run / "settings.toml").read_text())
    assert (settings["steps"], settings["preset"]) == (3, "fast")
    assert len((tiny_run / "held-back.txt").read_text().splitlines()) == 2
    assert (tiny_run / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert set(records(tiny_run)[0]["losses"]) == {"rpn_class", "rpn_box", "class", "box"}
    assert roikit.Detector.load(tiny_run).classes == ("circle", "square", "star", "triangle")


def test_a_run_s_settings_repeat_it_exactly(tiny_run, shapes, tmp_path):
    roikit.train(roikit.load(shapes, "train"), out=tmp_path, config=tiny_run / "settings.toml")
    first, second = (run / "model.safetensors" for run in (tiny_run, tmp_path))
    assert first.read_bytes() == second.read_bytes()


def test_the_best_weights_are_kept_not_the_last(shapes, tmp_path, monkeypatch):
    scores, snapshots = iter([0.2, 0.7, 0.4]), []

    def validate(predictor, *_):
        snapshots.append(predictor.network.head.scores.bias.detach().clone())
        return ValidationResult({"ap": next(scores)})

    monkeypatch.setattr(loop, "validate", validate)
    roikit.train(
        roikit.load(shapes, "train"), out=tmp_path, **TINY | {"epochs": 1, "validations": 3}
    )
    stored = safetensors.torch.load_file(tmp_path / "model.safetensors")["head.scores.bias"]
    assert [torch.equal(stored, bias) for bias in snapshots] == [False, True, False]
    assert records(tmp_path)[-1]["step"] == 5


def test_minutes_cover_the_setup_and_the_last_validation(monkeypatch):
    now = 20.0
    monkeypatch.setattr(schedule.time, "monotonic", lambda: now)
    timed = schedule.TimeSchedule(
        schedule.Clock(start_time=0),
        deadline=60,
        steps_done=0,
        progress=0,
        val_batches=5,
    )
    timed.note_validation_time(5)
    steps = 0
    while timed.progress(steps) < 1:
        steps, now = steps + 1, now + 0.5
    assert 50 < now <= 60 - 5 - schedule.CLOSING_SECONDS


@pytest.mark.parametrize(("views", "progress"), [(40, 40 / 200), (900, 40 / 54)])
def test_the_schedule_follows_the_steps_and_not_the_features(monkeypatch, views, progress):
    now, history = 0.0, [0]
    monkeypatch.setattr(schedule.time, "monotonic", lambda: now)
    features = SimpleNamespace(seconds_spent=0, seconds_left=views, seconds_per_view=1)
    timed = schedule.TimeSchedule(schedule.Clock(0), 63, 0, 0, val_batches=0, features=features)
    while history[-1] < 1:
        computing = min(features.seconds_left, 1)
        features.seconds_spent += computing
        features.seconds_left -= computing
        now += 0.1 + computing
        history.append(timed.progress(len(history)))
    assert history[40] == pytest.approx(progress, abs=0.02)
    assert history == sorted(history) and 58 < now <= 60


def test_copies_and_a_class_s_only_image_are_not_held_out(tmp_path):
    for number in range(6):
        write_voc(tmp_path / f"a/{number}.jpg", [CAT] if number else [DOG])
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    db = roikit.load(tmp_path)
    for seed in range(8):
        run = RunSettings(seed=seed, val_fraction=0.5)
        data = prepare_data(TrainingImages(db, None), Settings(run=run))
        assert not np.isin(data.val.digests, data.train.digests).any()
        assert 1 in data.train.db.objects.labels


@pytest.mark.parametrize(
    ("lists", "flags", "said"),
    [
        ({"val": range(8, 11)}, [], "Validating on 3 images"),
        ({"val": range(7, 11)}, [], "held-out"),
        ({"test": range(8, 11)}, [], "held-out"),
        ({"test": range(8, 10)}, ["--val-split", "test"], "Validating on 2 images"),
    ],
)
def test_the_choice_of_validation_images(tmp_path, cli, lists, flags, said):
    for number in range(11):
        write_voc(tmp_path / f"data/{number}.jpg")
    for split, numbers in {"train": range(8), **lists}.items():
        write_text(tmp_path / f"data/{split}.txt", "\n".join(map(str, numbers)))
    budget = ["--steps", 1, "--val-fraction", 0.25, "--out", tmp_path / "run"]
    status, _, err = cli("train", tmp_path / "data", *budget, *TINY_FLAGS, *flags)
    assert status == 0
    assert said in err
    assert "anchor sizes" in err


def test_a_run_is_not_overwritten_unasked(tiny_run, shapes, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = shutil.copytree(tiny_run, tmp_path / "runs" / shapes.name)
    command = ("train", shapes, "--steps", 1, *TINY_FLAGS)
    status, _, err = cli(*command, "--out", run)
    assert (status, "--overwrite" in err) == (1, True)
    assert cli(*command)[1].strip() == f"runs/{shapes.name}-2/model.safetensors"
    assert records(run) == records(tiny_run)
    assert cli(*command, "--out", run, "--overwrite")[0] == 0
    assert records(run)[-1]["step"] == 1


def test_a_failed_download_names_the_ways_round_it(shapes, tmp_path, cli, monkeypatch):
    def offline(*_, revision):
        raise ConnectionError("no route to the hub")

    monkeypatch.setattr(pretrained, "try_to_load_from_cache", lambda *_, revision: None)
    monkeypatch.setattr(pretrained, "hf_hub_download", offline)
    status, _, err = cli("train", shapes, "--out", tmp_path / "run")
    assert status == 1
    assert all(words in err for words in ("no route", "--weights FILE", "--weights none"))
    assert not (tmp_path / "run/settings.toml").exists()


def test_a_trunk_starts_from_a_local_file(shapes, tmp_path):
    state = timm.create_model("test_resnet").state_dict()
    torch.save(state, tmp_path / "trunk.pth")
    settings = TINY | {"weights": tmp_path / "trunk.pth", "steps": 1}
    roikit.train(roikit.load(shapes), out=tmp_path / "run", **settings)
    stored = safetensors.torch.load_file(tmp_path / "run/model.safetensors")
    assert torch.equal(
        stored["backbone.trunk.layer1.0.conv1.weight"], state["layer1.0.conv1.weight"]
    )
    with pytest.raises(roikit.DataError, match=r"trunk\.pth: these weights do not fit resnet18"):
        roikit.train(roikit.load(shapes), out=tmp_path / "b", **settings | {"trunk": "resnet18"})


def test_a_local_file_gets_its_trunk_s_pixel_statistics(shapes, tmp_path):
    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "trunk.pth")
    settings = TINY | {"weights": tmp_path / "trunk.pth", "steps": 1}
    detector = roikit.train(roikit.load(shapes), out=tmp_path / "run", **settings)
    inputs = detector.predictor.network.settings.input
    assert inputs.pixel_mean == inputs.pixel_std == (127.5, 127.5, 127.5)


@pytest.mark.parametrize("folder", ["train", "train/images", "images/train2017", "JPEGImages", "."])
def test_a_run_is_named_after_its_dataset_not_its_split(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_voc(tmp_path / "pets" / folder / "a.jpg")
    roikit.train(roikit.load("pets"), steps=1, **TINY | {"validations": 0})
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["pets"]


@pytest.mark.parametrize("flags", [["--minutes", 2], ["--steps", 1], ["--weights", "old"]])
@pytest.mark.parametrize("folder", [".", "train"])  # with a validation split, and without
def test_check_and_preview_use_what_train_would(shapes, tmp_path, cli, monkeypatch, folder, flags):
    def remember(db, given, *arguments, **options):
        result = plan_training(db, given, *arguments, download=False)
        plans.append(result.settings)
        if "clock" in options:  # this is `train`
            raise KeyboardInterrupt
        return result

    plans, plan_training = [], plan.plan_training
    monkeypatch.setattr(plan, "plan_training", remember)
    monkeypatch.setattr(start, "plan_training", remember)
    monkeypatch.chdir(tmp_path)
    random_detector("r18-fpn", trunk="test_resnet").save("old/model.safetensors")
    data = shapes / folder
    printed = cli("check", data, *flags)[1]
    cli("preview", data, "--out", "preview.png", "--count", 1, *flags)
    cli("train", data, *flags)
    assert plans == [plans[2]] * 3
    assert plans[2].run.preset == {2: "dino", 1: "fast", "old": "r18-fpn"}[flags[1]]
    assert f"preset {plans[2].run.preset}, {fitting.describe(plans[2])}" in printed


@pytest.mark.parametrize(
    ("steps", "images", "said", "unsaid"),
    [
        (8, 20, "warning: this run was too short to learn much; try --steps 200 or", "probably"),
        (100, 4000, "too short to learn much; try --steps 1000 or", "probably"),
        (300, 2000, "300 steps, 0.6 epochs\nwarning", "More labels"),
        (500, 20, "More time would probably help; try --steps 2000", "warning"),
        (5000, 20, "More labels would help, above all of a (20)", "More time"),
    ],
)
def test_the_ending_says_what_would_help(capsys, steps, images, said, unsaid):
    data = RunData(SimpleNamespace(db=table([[(0, 0, 9, 9)]] * images)), None, False)
    settings = apply(Settings(), {"steps": steps, "batch_size": 4})
    summary.print_ending(SimpleNamespace(settings=settings, data=data, state=TrainState(steps)))
    err = capsys.readouterr().err
    assert said in err and unsaid not in err
