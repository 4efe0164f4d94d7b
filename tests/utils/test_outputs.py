import errno
import os
import shutil
import signal
from pathlib import Path

import pytest

import roikit
from roikit import images
from roikit.utils import outputs

from support import TINY_FLAGS

STORED = Path(__file__).parents[1] / "stored/v1"
COMMANDS = {  # each ends with the flag of an output, and has a name that suits it
    "counts.csv": ("predict", STORED / "model.safetensors", "data", "--csv"),
    "check.html": ("check", "data", *TINY_FLAGS, "--report"),
    "errors.html": ("evaluate", STORED / "model.safetensors", "data", "--report"),
    "batches.png": ("preview", "data", *TINY_FLAGS, "--out"),
    "batches.jpg": ("preview", "data", *TINY_FLAGS, "--out"),
    "proposals.safetensors": ("propose", STORED / "model.safetensors", "data", "--out"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copytree(STORED / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("name", COMMANDS)
def test_an_output_replaces_its_own_kind_and_no_other(cli, name):
    assert [cli(*COMMANDS[name], name)[0] for _ in range(2)] == [0, 0]
    photo, model = (STORED / "data/a.jpg").read_bytes(), (STORED / "model.safetensors").read_bytes()
    for content in (photo, model, b'[{"image": "a.jpg"}]', b"image,xmin\r\n", b"<!doctype html>"):
        Path(name).write_bytes(content)
        before = everything()
        status, _, err = cli(*COMMANDS[name], name)
        assert (status, name in err, everything()) == (1, True, before)


def test_predict_keeps_a_dataset_that_is_called_detections_json(cli):
    Path("data/detections.json").write_text('[{"image": "a.jpg", "annotations": []}]')
    before = everything()
    assert cli("predict", STORED / "model.safetensors", "data", "--out", "data")[0] == 1
    assert everything() == before


def test_drawings_beside_the_images_are_no_part_of_the_dataset(cli):
    for _ in range(2):
        assert cli("predict", STORED / "model.safetensors", "data", "--out", "data")[0] == 0
    assert len(list(Path("data").glob("*.detections.jpg"))) == 2
    assert [record.path.name for record in roikit.load("data")] == ["a.jpg", "b.jpg"]


@pytest.mark.parametrize("name", ["model.safetensors", "model.onnx"])
def test_a_detector_is_saved_over_a_model_but_not_over_a_photo(name):
    detector = roikit.Detector.load(STORED / name)
    detector.save(shutil.copy(STORED / name, name))
    with pytest.raises(roikit.DataError, match="is kept"):
        detector.save(shutil.copy("data/a.jpg", name))


def test_a_file_that_is_saved_meanwhile_is_kept():
    with pytest.raises(roikit.DataError), outputs.atomic_write("a.csv", outputs.COUNTS):
        Path("a.csv").write_text("mine")
    assert sorted(os.listdir()) == ["a.csv", "data"]


def test_a_link_is_written_through():
    Path("link.png").symlink_to("elsewhere.png")
    images.save_drawing("link.png", images.decode("data/a.jpg"))
    assert (Path("link.png").is_symlink(), Path("elsewhere.png").is_file()) == (True, True)


@pytest.mark.parametrize("out", ["new/copy", "empty"])
@pytest.mark.parametrize("cause", ["SIGTERM", "Ctrl-C", "full disk"])
def test_an_interrupted_conversion_leaves_nothing_in_the_way(cli, monkeypatch, out, cause):
    def fail(path, *_, **__):
        if cause == "SIGTERM":
            signal.raise_signal(signal.SIGTERM)
        raise KeyboardInterrupt if cause == "Ctrl-C" else OSError(errno.ENOSPC, "No space left")

    Path("empty").mkdir(), Path("new").mkdir()
    before = everything()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", fail)
        status, _, err = cli("convert", "data", out, "--to", "voc")
    assert status == {"SIGTERM": 143, "Ctrl-C": 130, "full disk": 1}[cause]
    assert cause != "full disk" or f"cannot write {out}: No space left" in err
    assert everything() == before
    assert cli("convert", "data", out, "--to", "yolo")[0] == 0
    assert len(roikit.load(out)) == 2


def test_a_write_error_names_the_user_s_path(cli):
    status, _, err = cli(*COMMANDS["counts.csv"], "data/a.jpg/counts.csv")
    assert (status, "cannot write data/a.jpg/counts.csv" in err) == (1, True)


@pytest.mark.parametrize("has_links", [True, False])
def test_a_created_file_replaces_none(monkeypatch, has_links):
    def refuse(source, target):
        raise PermissionError(errno.EPERM, "no links", str(source), None, str(target))

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    assert [outputs.create_text(Path("a.txt"), text) for text in "xy"] == [True, False]
    assert (Path("a.txt").read_text(), sorted(os.listdir())) == ("x", ["a.txt", "data"])
