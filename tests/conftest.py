"""Fixtures import what needs torch, as the process that hands out tests runs none of them."""

import copy
import gc
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings
from selenium import webdriver

import roikit
from roikit.cli import main, process
from roikit.datasets.synthetic import write_shapes

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")
process.keep_freed_memory()
process.share_cores()  # for the processes that tests start
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import onnxruntime themselves


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk through all of torch


@pytest.fixture(autouse=True)
def undrawn_curves(monkeypatch):
    """Drawing is half of a tiny run. The runs that tests share, such as `tiny_run`, do draw."""
    from roikit.training.callbacks import metrics_file

    monkeypatch.setattr(metrics_file, "draw_curves", lambda _, path: path.touch())


@pytest.fixture(scope="session")
def traces():
    return {}


@pytest.fixture
def shared_traces(traces, monkeypatch):
    """Equal networks share their ONNX trace, which takes ten seconds."""
    from roikit.inference.model_file import checksum
    from roikit.inference.onnx import export, tracing

    def trace(network):
        weights = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
        if (key := (network.settings, checksum(weights))) not in traces:
            traces[key] = tracing.trace(network)
        return copy.deepcopy(traces[key])

    monkeypatch.setattr(export, "trace", trace)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROIKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("ROIKIT_REQUIRE_SHARED") else pytest.skip
        stop("needs the real datasets and recordings in ../shared")
    return folder


@pytest.fixture(scope="session")
def bccd(shared):
    return roikit.load(shared / "datasets/bccd", "trainval")


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A drawn dataset with three splits. Tests only read it."""
    folder = tmp_path_factory.mktemp("shapes")
    write_shapes(folder, {"train": 20, "val": 4, "test": 4})
    return folder


@pytest.fixture(scope="session")
def tiny_run(shapes, tmp_path_factory):
    """A finished run of a few steps, which has learnt nothing."""
    from support import TINY

    out = tmp_path_factory.mktemp("tiny") / "run"
    roikit.train(roikit.load(shapes, "train"), out=out, steps=3, **TINY)
    return out


@pytest.fixture
def cli(capsys):
    """Run a command in this process, for its exit status, stdout and stderr."""

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


CHROMIUM_FLAGS = (
    *("headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync"),
    *("disable-background-networking", "disable-component-update"),
)


@pytest.fixture(scope="session")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        stop = pytest.fail if os.environ.get("ROIKIT_REQUIRE_SHARED") else pytest.skip
        stop("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in (*CHROMIUM_FLAGS, "no-sandbox") if as_root else CHROMIUM_FLAGS:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture
def screen(browser):
    """Give the browser a screen of this width, for one test."""

    def set_width(width):
        metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 600}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    yield set_width
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


@pytest.fixture
def mlflow_store(tmp_path, monkeypatch):
    """A local store, with artifacts in the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{tmp_path}/mlflow.db")
    return uri
