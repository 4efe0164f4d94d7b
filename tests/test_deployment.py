import json
import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import httpx
import pytest

from roikit import Detector

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests/stored/v1"
IN_PYTHON = """
import importlib.util, sys, roikit
assert importlib.util.find_spec("torch") is None and roikit.__file__.startswith(sys.prefix)
print(len(roikit.Detector.load(sys.argv[1]).predict(sys.argv[2], min_score=0)))
"""


def test_the_runtime_s_requirements_are_the_project_s():
    def requirements(folder):
        project = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]
        return set(project["dependencies"]).union(*project["optional-dependencies"].values())

    assert requirements(ROOT / "runtime") < requirements(ROOT)


@pytest.mark.slow
def test_an_export_works_in_a_clean_environment_without_torch(tmp_path, monkeypatch):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(tmp_path / "venv", symlinks=os.name != "nt")
    scripts = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin")
    python, roikit = scripts / "python", scripts / "roikit"
    pip = sys.executable, "-m", "pip", "--python", tmp_path / "venv"
    run(*pip, "install", f"{ROOT}/runtime[serve]")
    assert sum(file.lstat().st_size for file in (tmp_path / "venv").rglob("*")) < 250e6

    model, data = STORED / "model.onnx", STORED / "data"
    flags = ("--min-score", "0", "--json", "--out", "drawn")
    (row,) = json.loads(run(roikit, "predict", model, data / "a.jpg", *flags))
    assert int(run(python, "-c", IN_PYTHON, model, data / "a.jpg")) == len(row["detections"]) > 0
    expected = Detector.load(model).predict(data / "a.jpg", min_score=0)  # resized by OpenCV
    assert row["detections"][0]["box"] == pytest.approx(expected.boxes[0], abs=0.5)

    command = [roikit, "serve", model, "--port", "0", "--min-score", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                reply = client.post("/predict", files={"image": (data / "a.jpg").read_bytes()})
                assert client.get("/page.js").status_code == 200
        finally:
            server.kill()
    assert reply.json()["detections"] == row["detections"]

    refused = subprocess.run([roikit, "predict", STORED, data], capture_output=True, text=True)
    assert (refused.returncode, "needs PyTorch" in refused.stderr) == (1, True)
