"""Exports and the server. `python -m benchmarks.deployment RUN DATA` measures a run of your own."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx

import roikit
from benchmarks import runs
from benchmarks.timing import Work, race, report
from roikit import images
from roikit.cli.process import keep_freed_memory, share_cores
from roikit.datasets import open_dataset
from roikit.settings.data import SourceSettings

CLIENTS = 16
_REPEATS, _SERVED_IMAGES = 3, 32


def deployment(datasets: Path, scratch: Path) -> None:
    """int8 against float, onnxruntime against OpenVINO, and serve against predict"""
    for preset in ("fast", "dino"):
        print(preset, flush=True)
        runs.train(datasets / "pothole", scratch / preset, 3, "--preset", preset)
        measure(scratch / preset, datasets / "pothole", scratch)


def measure(run: Path, data: Path, scratch: Path) -> None:
    share_cores()
    split = open_dataset(data, SourceSettings()).split_for("val", "test")
    paths = list(roikit.load(data, split).paths)
    files = {name: scratch / f"{name}.onnx" for name in ("float", "int8")}
    runs.command("export", run, "--out", files["float"])
    table = runs.command("export", run, "--out", files["int8"], "--int8", data, "--split", split)
    print(*table.splitlines()[:-1], sep="\n", flush=True)
    compare_on_one_thread(files, paths[0])
    compare_runtimes(run, files, paths[0])
    for name, model in (("the run", run), ("int8", files["int8"])):
        compare_serving(name, model, paths[:_SERVED_IMAGES])


def compare_on_one_thread(files: dict[str, Path], path: str) -> None:
    """By processor time, which other work on the machine disturbs far less than the clock."""
    works = {name: _onnxruntime(file, path, threads=1) for name, file in files.items()}
    seconds = {name: [] for name in works}
    for _ in range(5):
        for name, work in works.items():
            began = time.process_time()
            work()
            seconds[name].append(time.process_time() - began)
    report("int8 against float, on one thread", seconds["int8"], seconds["float"])


def compare_runtimes(run: Path, files: dict[str, Path], path: str) -> None:
    contenders = {"PyTorch": partial(_predict_decoded, run, path)}
    for name, file in files.items():
        contenders[name] = partial(_predict_decoded, file, path)
        if importlib.util.find_spec("openvino"):
            contenders[f"onnxruntime {name}"] = partial(_onnxruntime, file, path)
            contenders[f"OpenVINO {name}"] = partial(_openvino, file, path)
    seconds = race(contenders)
    report("float export against PyTorch", seconds["float"], seconds["PyTorch"])
    report("int8 against float", seconds["int8"], seconds["float"])
    for name in files:
        if theirs := seconds.get(f"OpenVINO {name}"):
            report(f"onnxruntime against OpenVINO, {name}", seconds[f"onnxruntime {name}"], theirs)


def compare_serving(name: str, model: Path, paths: list[str]) -> None:
    with _server(model) as url:
        contenders = {
            "serve": partial(_clients, url, paths),
            "predict": partial(_predict, model, paths),
        }
        seconds = race(contenders, rounds=3)
    report(f"{CLIENTS} clients against predict, {name}", seconds["serve"], seconds["predict"])


def _predict(model: Path, sources: list) -> Work:
    keep_freed_memory()
    return partial(roikit.Detector.load(model, "cpu").predict, sources)


def _predict_decoded(model: Path, path: str) -> Work:
    return _predict(model, [images.decode(path)] * _REPEATS)


def _onnxruntime(file: Path, path: str, threads: int = 0) -> Work:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    keep_freed_memory()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads  # 0 for one on each core
    session, pixels = onnxruntime.InferenceSession(file, options), images.decode(path)
    return lambda: [session.run(None, {"image": pixels}) for _ in range(_REPEATS)]


def _openvino(file: Path, path: str) -> Work:
    sys.modules["openvino_telemetry"] = None  # or importing OpenVINO reports to Intel
    import openvino

    keep_freed_memory()
    core, pixels = openvino.Core(), images.decode(path)
    model = core.read_model(file)
    model.reshape(list(pixels.shape))  # with the size left open, it resizes wrongly
    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    compiled = core.compile_model(model, "CPU", config)
    best_score = roikit.Detector.load(file).predict(pixels, min_score=0).scores[0]
    if abs(compiled({"image": pixels})["scores"][0] - best_score) > 0.05:
        raise SystemExit("OpenVINO computes something else, so its time would mean nothing")
    return lambda: [compiled({"image": pixels}) for _ in range(_REPEATS)]


def _clients(url: str, paths: list[str]) -> Work:
    client = httpx.Client(base_url=url, timeout=600, trust_env=False)
    pool = ThreadPoolExecutor(CLIENTS)

    def post(path: str) -> None:
        client.post("/predict", files={"image": Path(path).read_bytes()}).raise_for_status()

    return lambda: list(pool.map(post, paths))


@contextmanager
def _server(model: Path) -> Iterator[str]:
    """Yield the address of `roikit serve`, on a free port of localhost."""
    command = [sys.executable, "-m", "roikit", "serve", model, "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


PARTS = (deployment,)

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(sys.argv[1]), Path(sys.argv[2]), Path(folder))
