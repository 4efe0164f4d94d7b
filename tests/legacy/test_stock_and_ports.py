"""The published commands with nothing but data, and the PyTorch ports' configs and commands."""

import importlib
import queue
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import roikit
from roikit import images
from roikit.legacy import combined_roidb, config, install, stock
from roikit.legacy.config import cfg, cfg_from_file
from roikit.legacy.defaults import Flavour
from roikit.legacy.layers import minibatch
from roikit.legacy.layers.roi_data import BlobFetcher, RoIDataLayer
from roikit.legacy.roidb import add_bbox_regression_targets
from roikit.legacy.train.solver_file import read_solver
from roikit.model.backbone.caffe_nets import CAFFE_NETS

from support import write_text

SMALL = ["--set", "TRAIN.SCALES", "[64]", "TEST.SCALES", "[64]", "TRAIN.BATCH_SIZE", "8"]


@pytest.mark.parametrize("flavour", [Flavour.PY, Flavour.TF, Flavour.FRTF])
def test_the_built_in_files_equal_the_published_ones(shared, flavour):
    folder = shared / "reference/configs" / flavour
    for file in {*folder.glob("*.yml")} - {folder / "kitti_rcnn.yml"}:
        configs = []
        for path in (file, f"./experiments/cfgs/{file.name}"):
            config.reset(flavour)
            cfg_from_file(path)
            configs.append(config.flattened())
        np.testing.assert_equal(*configs)
    for file in folder.glob("models/**/*solver*"):
        published, ours = read_solver(file), read_solver(file.relative_to(folder))
        assert (ours.settings, ours.stage) == (published.settings, published.stage)
        assert ours.prefix == published.prefix


def test_the_published_command_runs_with_only_the_data(pets, narrow_presets, cli):
    command = ["legacy", "./tools/train_net.py", "--imdb", "voc_2007_trainval", "--iters", 1]
    command += ["--solver", "models/pascal_voc/ZF/faster_rcnn_end2end/solver.prototxt"]
    command += ["--cfg", "experiments/cfgs/faster_rcnn_end2end.yml"]
    status, out, _ = cli(*command, *SMALL)
    assert status == 0
    assert re.sub(r"Output will be saved.*\n", "", out).splitlines() == [
        "Loaded dataset `voc_2007_trainval` for training",
        "Set proposal method: gt",
        *("Appending horizontally-flipped training examples...", "done"),
        *("Preparing training data...", "done"),
        *("6 roidb entries", "Filtered 0 roidb entries: 6 -> 6", "Solving..."),
        "Wrote snapshot to: output/faster_rcnn_end2end/voc_2007_trainval/"
        "zf_faster_rcnn_iter_1.safetensors",
        "done solving",
    ]
    status, _, err = cli(*command, "--weights", "data/imagenet_models/ZF.v2.caffemodel")
    assert (status, "leave --weights out" in err) == (1, True)
    assert cli(*command[:-1], "experiments/cfgs/mine.yml")[0] == 1


def test_timm_s_weights_stand_in_only_for_stock_ones_that_cannot_be_read(capsys):
    present = write_text(Path("data/pretrain_model/VGG_imagenet.npy"), "")
    tensorflow = write_text(Path("data/imagenet_weights/res101.ckpt"), "")
    for kept in (str(present), "output/res101_iter_70000.ckpt", "mine.pth"):
        assert stock.initial_weights(kept) == kept
    for replaced in (str(tensorflow), "data/imagenet_models/VGG16.v2.caffemodel"):
        assert stock.initial_weights(replaced) == "imagenet"
        assert f"warning: {replaced}" in capsys.readouterr().err


def test_the_names_that_articles_step_through(pets, monkeypatch):
    monkeypatch.setattr("matplotlib.pyplot.get_backend", lambda: "Agg")
    cfg.TRAIN.update(PROPOSAL_METHOD="gt", SCALES=[320], USE_PREFETCH=True)
    roidb = combined_roidb("voc_2007_trainval")[1]
    add_bbox_regression_targets(roidb)
    np.random.seed(0)
    fetcher = BlobFetcher(fetched := queue.Queue(1), roidb, 3)
    fetcher.start()
    blobs = fetched.get(timeout=30)
    fetcher.terminate()
    fetcher.join()
    assert blobs.keys() == RoIDataLayer(roidb, 3).forward().keys()
    assert minibatch._project_im_rois(np.array([[1, 2, 3, 4]]), 5).tolist() == [[5, 10, 15, 20]]

    minibatch._vis_minibatch(blobs["data"], blobs["rois"], blobs["labels"], [1.0] * 4)
    left, top, _, bottom = blobs["rois"][0, 1:].astype(int)
    assert images.decode("output/minibatch.png")[(top + bottom) // 2, left].tolist() == [
        70,
        230,
        110,
    ]


@pytest.mark.parametrize("flavour", [Flavour.TF, Flavour.JWYANG, Flavour.RUOTIANLUO])
def test_the_ports_keys_are_accepted(flavour):
    install(flavour)
    text = "POOLING_MODE: align \nCROP_RESIZE_WITH_MAX_POOL: False\nTRAIN:\n  STEPSIZE: 500\n"
    cfg_from_file(write_text(Path("port.yml"), text))
    assert (cfg.POOLING_MODE, cfg.CROP_RESIZE_WITH_MAX_POOL) == ("align", False)
    assert cfg.TRAIN.STEPSIZE == [500]


def test_a_port_keeps_its_own_torch_layers(pets, cli):
    write_text(Path("lib/layer_utils/proposal_layer.py"), "import torch\nOWNER = 'theirs'\n")
    write_text(Path("lib/model/bbox_transform.py"), "OWNER = 'theirs'\n")
    write_text(Path("lib/model/config.py"), "cfg = edict()\ncfg.RNG_SEED = 7\nraise SystemExit")
    script = """from layer_utils import proposal_layer
from model import bbox_transform
from model.config import cfg
from datasets.factory import get_imdb
print(proposal_layer.OWNER, bbox_transform.OWNER, cfg.RNG_SEED, get_imdb("voc_2007_test").name)
"""
    out = cli("legacy", write_text(Path("tools/mine.py"), script))[1]
    del sys.modules["layer_utils"], sys.modules["layer_utils.proposal_layer"]
    assert out.split() == ["theirs", "theirs", "7", "voc_2007_test"]


def test_jwyang_s_data_layer(pets):
    install(Flavour.JWYANG)
    assert importlib.import_module("model.utils.config").cfg is cfg
    cfg.TRAIN.SCALES = [1280]  # its images are never limited to MAX_SIZE
    roidbs = importlib.import_module("roi_data_layer.roidb")
    imdb, roidb, ratios, order = roidbs.combined_roidb("voc_2007_trainval")
    assert (ratios.tolist(), sorted(order), roidb[0]["need_crop"]) == ([1.5] * 6, [*range(6)], 0)
    blobs = minibatch.get_minibatch(roidb[1:2], imdb.num_classes)
    assert (blobs["im_info"].tolist(), blobs["img_id"]) == ([[1280, 1920, 20]], 1)


@pytest.mark.slow
def test_jwyang_s_commands(pets, narrow_presets, cli):
    convs = [(k, layer) for k, (_, layer) in enumerate(CAFFE_NETS["vgg16"]())]
    state = {f"features.{k}.{n}": p for k, layer in convs for n, p in layer.state_dict().items()}
    Path("data/pretrained_model").mkdir()
    torch.save(state, "data/pretrained_model/vgg16_caffe.pth")
    flags = ["--dataset", "pascal_voc", "--net", "vgg16", "--cuda"]
    _, out, _ = cli("legacy", "trainval_net.py", *flags, "--bs", 3, "--epochs", 1, "--cag", *SMALL)
    path = "models/vgg16/pascal_voc/faster_rcnn_1_1_1.safetensors"
    assert out.endswith(f"save model: {path}\n")
    settings = roikit.Detector.load(path).predictor.network.settings
    assert (settings.backbone.trunk, settings.input.pixel_std) == ("vgg16.jwyang", (1, 1, 1))
    assert (settings.head.align_points, settings.head.class_specific_boxes) == ("adaptive", False)
    assert "Mean AP" in cli("legacy", "test_net.py", *flags, "--checkpoint", 1, *SMALL)[1]
    assert Path("output/vgg16/voc_2007_test/faster_rcnn_10/detections.pkl").exists()


def test_the_walk_through_shows_what_its_code_prints(capsys, monkeypatch):
    monkeypatch.setattr("matplotlib.pyplot.get_backend", lambda: "Agg")
    page = (Path(__file__).parents[2] / "docs/roidb.md").read_text(encoding="utf-8")
    blocks, names = re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", page, re.S), {}
    assert sum(bool(printed) for _, printed in blocks) >= 10
    for code, printed in blocks:
        exec(code, names)
        assert capsys.readouterr().out == printed
