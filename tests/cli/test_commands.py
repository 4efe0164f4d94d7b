import json
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from support import TINY_FLAGS, write_image, write_voc


def modules_loaded_by(code):
    script = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules)"
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    ).stdout.split()


def test_help_and_import_load_nothing_heavy():
    loaded = modules_loaded_by("import roikit.cli; roikit.cli.main(['--help'])")
    assert "roikit.cli" in loaded
    assert not {"torch", "numpy", "cv2"} & set(loaded)


def test_the_data_half_runs_without_torch(shapes):
    loaded = modules_loaded_by(
        f"import roikit; roikit.Batches(roikit.load({str(shapes)!r}))[0]; roikit.evaluate"
    )
    assert "roikit.metrics" in loaded
    assert "torch" not in loaded


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("b.xml", lambda data: data[:50], "cannot parse"),
        ("b.jpg", lambda data: data[:-200], "cannot decode"),
    ],
)
def test_bad_data_stops_training_before_it_starts(tmp_path, cli, file, damage, cause):
    for name in "ab":
        write_voc(tmp_path / f"{name}.jpg")
    (tmp_path / file).write_bytes(damage((tmp_path / file).read_bytes()))
    command = ("train", tmp_path, "--out", tmp_path / "run", "--steps", 1, *TINY_FLAGS)
    status, out, err = cli(*command)
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert f"{file}: {cause}" in err
    status, _, err = cli(*command, "--skip-bad")
    assert (status, "Training on 1 image" in err, file in err) == (0, True, True)


@pytest.mark.parametrize(
    "command", [["train", "nowhere"], ["evaluate", "nowhere", "."], ["predict", ".", "nowhere"]]
)
def test_a_bad_path_is_named(cli, command):
    assert cli(*command) == (1, "", "error: nowhere: no such file or folder\n")


@pytest.mark.parametrize(
    "flags", [["--steps", "0"], ["--steps", 1, "--minutes", 1], ["--preset", "best"], ["--step", 1]]
)
def test_bad_usage_exits_with_2(cli, shapes, tmp_path, flags):
    assert cli("train", shapes, "--out", tmp_path, *flags)[0] == 2


def test_evaluate_takes_the_test_split_and_warns_of_training_images(cli, tiny_run, shapes):
    status, out, err = cli("evaluate", tiny_run, shapes, "--json")
    assert (status, json.loads(out)["images"]) == (0, 4)
    assert "warning" not in err
    _, out, err = cli("evaluate", tiny_run, shapes, "--split", "train")
    assert "trained on 18 of these 20 images" in err
    assert "triangle" in out


def test_evaluate_finds_the_held_out_images_of_a_moved_dataset(cli, tiny_run, shapes, tmp_path):
    moved = shutil.copytree(shapes / "train", tmp_path / "moved")
    _, out, err = cli("evaluate", tiny_run, moved, "--json")
    assert json.loads(out)["images"] == 2
    assert "warning" not in err


def test_predict_does_the_rest_when_one_image_is_unreadable(cli, tiny_run, tmp_path):
    for name in ("a/1.jpg", "b/1.jpg", "b/broken.jpg"):
        last = write_image(tmp_path / "in" / name)
    last.write_text("404")
    out_folder = tmp_path / "out"
    flags = ("--out", out_folder, "--json", "--min-score", 0)
    status, out, err = cli("predict", tiny_run, tmp_path / "in", *flags)
    assert (status, "broken.jpg: cannot decode" in err) == (1, True)
    records = json.loads(out)
    assert records == json.loads((out_folder / "detections.json").read_text())
    assert [set(record["detections"][0]) for record in records] == [{"class", "score", "box"}] * 2
    drawn = sorted(out_folder.rglob("*.jpg"))
    assert [file.parent.name for file in drawn] == ["a", "b"]
    with Image.open(drawn[0]) as image:
        assert image.size == (480, 320)


@pytest.mark.slow
def test_the_demo(cli, tmp_path):
    status, out, _ = cli("demo", "--out", tmp_path, "--steps", 70)
    mean = next(line for line in out.splitlines() if line.startswith("mean"))
    assert status == 0
    assert float(mean.split()[2]) > 0.9
    assert (tmp_path / "detections.jpg").is_file()
