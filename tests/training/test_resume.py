import errno
import os
import random
import shutil
import signal
import time

import pytest
import safetensors.torch
import torch

import roikit
from roikit.model.network import Network
from roikit.training import loop
from roikit.training.files.folder import RunFolder
from roikit.training.trainer import Trainer

import forked
from support import TINY, TINY_DINO, TINY_FLAGS, TINY_GPU, records, write_voc

SLOW = pytest.mark.slow
RUN = TINY | {"image_size": 48, "steps": 12, "validations": 3, "checkpoint_every": 2}


@pytest.fixture(scope="module")
def db(shapes):
    return roikit.load(shapes, "train")


def outcome(run):
    """The model's bytes and the log, less its times."""
    return (run / "model.safetensors").read_bytes(), [
        record | {"seconds": 0} for record in records(run)
    ]


def checkpoints(run):
    return sorted((run / "checkpoints").glob("*"))


@pytest.fixture
def before_step(monkeypatch):
    """Have something happen once, just before a step that is counted from 0."""
    train_step = Trainer.train_step

    def arrange(wanted, event):
        def watched(self, shard, step, rate):
            if step == wanted:
                monkeypatch.setattr(Trainer, "train_step", train_step)
                event()
            return train_step(self, shard, step, rate)

        monkeypatch.setattr(Trainer, "train_step", watched)

    return arrange


def crash():
    raise InterruptedError


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"optimiser": "adamw", "precision": "bfloat16", "image_size": 32},
        TINY_DINO | {"feature_dropout": 0.2, "train_images": 8},
        pytest.param(TINY_GPU, marks=SLOW),
        {"optimiser": "caffe-sgd", "dropout": 0.5},
        pytest.param({"optimiser": "sgd", "precision": "float16", "image_size": 32}, marks=SLOW),
        pytest.param({"scheme": "alternating"}, marks=SLOW),
    ],
    ids=str,
)
def test_a_resumed_run_ends_as_an_unbroken_one(db, tmp_path, before_step, changes):
    roikit.train(db, out=tmp_path / "whole", **RUN | changes)
    for step, event, workers in [(1, crash, 0), (3, ctrl_c, 4), (7, crash, 1), (10, ctrl_c, 0)]:
        before_step(step, event)
        with pytest.raises((InterruptedError, KeyboardInterrupt)):
            roikit.train(db, out=tmp_path / "broken", resume=True, workers=workers, **RUN | changes)
    assert checkpoints(tmp_path / "broken")[-1].name == "step-00000011.safetensors"
    roikit.train(db, out=tmp_path / "broken", resume=True, **RUN | changes)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")
    assert len(checkpoints(tmp_path / "broken")) == 3


@pytest.fixture(scope="module")
def finished(db, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    roikit.train(db, out=out, **RUN)
    return out


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.mark.parametrize("workers", [0, 4])
def test_weights_are_the_same_for_any_number_of_workers(db, finished, tmp_path, workers):
    roikit.train(db, out=tmp_path, workers=workers, cache_mb=workers, **RUN)
    assert outcome(tmp_path) == outcome(finished)


def test_a_finished_run_takes_no_step_even_if_its_data_has_moved(
    run, finished, shapes, tmp_path, before_step
):
    before_step(12, crash)
    moved = roikit.load(shutil.copytree(shapes, tmp_path / "moved"), "train")
    roikit.train(moved, out=run, resume=True, accumulate=2, print_every=5)
    assert records(run) == records(finished)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"steps": 11}, "steps was 12 and is now 11, but may only grow"),
        ({"steps": None, "epochs": 1}, "has had 12 steps"),
        ({"flip": False}, "flip"),
    ],
)
def test_other_settings_are_refused_by_name(run, db, change, named):
    with pytest.raises(roikit.DataError, match=named):
        roikit.train(db, out=run, resume=True, **RUN | change)


@pytest.mark.parametrize("budget", [{"steps": 24}, {"epochs": 4.75}], ids=str)
def test_a_finished_run_goes_on_with_a_larger_budget(run, finished, db, budget):
    for _ in range(2):
        roikit.train(db, out=run, resume=True, **budget)
        log = records(run)
        assert log[: len(records(finished))] == records(finished)
        steps = [record["step"] for record in log if "validation" in record]
        assert steps == ([4, 8, 12, 16, 24] if "steps" in budget else [4, 8, 12, 15, 22])
    assert next(record["rate"] for record in log if record["step"] > 12) > 1e-4
    assert "{} = {}".format(*next(iter(budget.items()))) in (run / "settings.toml").read_text()


def test_a_finished_run_is_given_more_minutes(db, tmp_path, monkeypatch):
    now = iter(range(10**6))
    monkeypatch.setattr(loop.time, "monotonic", lambda: next(now))
    for minutes in (1, 2):
        roikit.train(db, out=tmp_path, resume=True, minutes=minutes, workers=0, **TINY)
    first, second = (record for record in records(tmp_path) if "validation" in record)
    assert first["seconds"] <= 60 < 90 < second["seconds"] <= 120
    assert second["step"] > first["step"] + 3


def test_other_data_is_refused_by_name(run, db, shapes, tmp_path):
    with pytest.raises(roikit.DataError, match="training images"):
        roikit.train(db[1:], out=run, resume=True)
    copy = shutil.copytree(shapes / "train", tmp_path / "copy")
    for file in copy.glob("*.xml"):
        file.write_text(file.read_text().replace("</xmin>", ".5</xmin>"))
    with pytest.raises(roikit.DataError, match="training labels"):
        roikit.train(roikit.load(copy), out=run, resume=True)


@pytest.mark.parametrize("damage", [lambda data: data[:-99], lambda data: data[:-4] + b"oops"])
def test_a_torn_checkpoint_gives_way_to_the_one_before(run, finished, db, damage, capsys):
    newest = checkpoints(run)[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    roikit.train(db, out=run, resume=True)
    assert "resumes after step 10" in capsys.readouterr().err
    assert outcome(run) == outcome(finished)


def test_a_full_disk_costs_no_checkpoint(db, finished, tmp_path, before_step, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    sync = os.fsync
    before_step(5, lambda: monkeypatch.setattr(os, "fsync", full))
    with pytest.raises(OSError, match="No space"):
        roikit.train(db, out=tmp_path, **RUN)
    assert [path.stem[-1] for path in checkpoints(tmp_path)] == ["2", "4"]
    monkeypatch.setattr(os, "fsync", sync)
    roikit.train(db, out=tmp_path, resume=True)
    assert outcome(tmp_path) == outcome(finished)


def test_two_runs_cannot_share_a_folder(db, tmp_path):
    with RunFolder(tmp_path).locked(), pytest.raises(roikit.DataError, match="another run"):
        roikit.train(db, out=tmp_path, overwrite=True, **RUN)


def test_minutes_resume_with_the_time_left(db, tmp_path, before_step, monkeypatch):
    now = iter(range(10**6))
    monkeypatch.setattr(loop.time, "monotonic", lambda: next(now))
    timed = TINY | {"minutes": 2, "workers": 0, "print_every": 1}
    before_step(8, ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        roikit.train(db, out=tmp_path, **timed)
    stopped = records(tmp_path)[-1]["seconds"]
    roikit.train(db, out=tmp_path, resume=True, **timed)
    seconds = [record["seconds"] for record in records(tmp_path)]
    assert seconds == sorted(seconds)
    assert 20 < stopped < 90 < seconds[-1] <= 120


@pytest.mark.parametrize("checkpoint_every", [1, 5])  # with 5, the loss is read some steps later
def test_a_loss_that_is_not_finite_names_the_step_and_images(
    db, tmp_path, before_step, monkeypatch, checkpoint_every
):
    features = Network.normalise_and_pad

    def poison():
        monkeypatch.setattr(
            Network,
            "normalise_and_pad",
            lambda self, x, sizes: features(self, x * torch.nan, sizes),
        )

    before_step(5, poison)
    with pytest.raises(
        roikit.RoikitError, match=r"loss is not finite at step 6, on .*train-\d+\.jpg"
    ):
        roikit.train(db, out=tmp_path, **RUN | {"checkpoint_every": checkpoint_every})
    last = checkpoints(tmp_path)[-1]
    assert last.stem.endswith("5")
    assert all(tensor.isfinite().all() for tensor in safetensors.torch.load_file(last).values())


def test_an_image_that_goes_missing_is_named(tmp_path, before_step):
    write_voc(tmp_path / "gone.jpg")
    before_step(1, (tmp_path / "gone.jpg").unlink)
    with pytest.raises(roikit.DataError, match=r"gone\.jpg"):
        roikit.train(roikit.load(tmp_path), out=tmp_path / "run", cache_mb=0, workers=2, **RUN)


def started(shapes, out):
    flags = ["--steps", "60", *TINY_FLAGS, "--validations", "9", "--checkpoint-every", "3"]
    command = ["train", shapes, "--out", out, "--resume", *flags]
    return forked.start(out.parent, *command, threads=2)  # several, as users have


def wait_for_progress(process, run):
    before = list(run.glob("checkpoints/step-*"))
    while set(run.glob("checkpoints/step-*")) <= set(before):
        assert process.is_alive()
        time.sleep(0.01)


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows has no such signals between processes")
def test_a_run_that_is_killed_at_random_moments_ends_bit_identical(shapes, tmp_path):
    assert forked.exit_status(started(shapes, tmp_path / "whole")) == 0
    run, moments = tmp_path / "killed", random.Random(0)
    for stop, status in [(signal.SIGKILL, -9)] * 3 + [(signal.SIGTERM, 143), (signal.SIGINT, 130)]:
        process = started(shapes, run)
        wait_for_progress(process, run)
        time.sleep(moments.uniform(0, 0.2))
        os.kill(process.pid, stop)
        assert forked.exit_status(process) == status
    assert forked.exit_status(started(shapes, run)) == 0
    assert outcome(run) == outcome(tmp_path / "whole")
    assert (
        checkpoints(run)[-1].read_bytes()[-9999:]
        == checkpoints(tmp_path / "whole")[-1].read_bytes()[-9999:]
    )
