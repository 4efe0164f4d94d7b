import pickle
import queue
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import roikit
from roikit.legacy import combined_roidb, inference, train_fast_rcnn, train_rpn
from roikit.legacy.config import cfg
from roikit.legacy.datasets.factory import get_imdb
from roikit.legacy.roidb import get_training_roidb
from roikit.legacy.train.entry_points import SolverWrapper, train_net
from roikit.model.network import Network
from roikit.settings import presets

from support import (
    SOLVER,
    ZF_CLASSIFIER,
    as_caffemodel,
    made_weights,
    random_detector,
    records,
    tensors,
    write_text,
)

SMALL = ["--set", "TRAIN.SCALES", "[96]", "TEST.SCALES", "[96]", "TRAIN.BATCH_SIZE", "8"]
OUT = Path("output/default/voc_2007_trainval")


def write_solver(net="faster_rcnn_end2end/train.prototxt"):
    return write_text(Path("solver.pt"), SOLVER.replace("faster_rcnn_end2end/train.prototxt", net))


def test_the_zf_preset_has_the_shapes_of_the_published_classifier():
    with torch.device("meta"):
        network = Network(presets.model_settings("zf", {}), 20)
    assert set(ZF_CLASSIFIER.values()) <= {weight.shape for weight in network.parameters()}


@pytest.mark.slow
def test_the_command_as_its_users_type_it(shared, devkit, narrow_presets, cli):
    configs = shared / "reference/configs/py-faster-rcnn"
    shutil.copytree(configs / "models", "models")
    yml = write_text(
        Path("experiments/cfgs/faster_rcnn_end2end.yml"),
        (configs / "faster_rcnn_end2end.yml").read_text(),
    )
    layers = made_weights(ZF_CLASSIFIER | {"fc6": (16, 9216), "fc7": (16, 16)})
    layers["conv1"][0] /= 100
    Path("data/imagenet_models").mkdir()
    Path("data/imagenet_models/ZF.v2.caffemodel").write_bytes(as_caffemodel(layers, "v1"))
    command = (
        "legacy train_net --solver ./models/pascal_voc/ZF/faster_rcnn_end2end/solver.prototxt "
        "--cfg ./experiments/cfgs/faster_rcnn_end2end.yml "
        "--weights ./data/imagenet_models/ZF.v2.caffemodel --imdb voc_2007_trainval --iters 2"
    )
    status, _, err = cli(*command.split())
    assert (status, "ignored: average_loss, snapshot\n" in err) == (0, True)
    snapshot = Path(
        "output/faster_rcnn_end2end/voc_2007_trainval/zf_faster_rcnn_iter_2.safetensors"
    )
    kernels = tensors(snapshot)["backbone.trunk.conv3.weight"].numpy()
    assert 0 < np.abs(kernels - layers["conv3"][0]).max() < 0.01

    quick = ["--set", "TEST.SCALES", "[96]", "TEST.RPN_POST_NMS_TOP_N", "20"]
    status, out, _ = cli("legacy", "test_net", "--net", snapshot, "--cfg", yml, *quick)
    assert (status, "AP for rbc" in out, "Mean AP" in out) == (0, True, True)
    shutil.rmtree("output")


def test_train_test_and_evaluate_again(pets, narrow_presets, cli):
    more = [
        "TRAIN.SNAPSHOT_ITERS",
        2,
        "TRAIN.SNAPSHOT_INFIX",
        "x",
        "TRAIN.RPN_CLOBBER_POSITIVES",
        True,
    ]
    status, out, err = cli(
        "legacy", "./tools/train_net.py", "--solver", write_solver(), "--iters", 3, *SMALL, *more
    )
    assert (status, re.findall(r"rcnn_x_iter_(\d)", out)) == (0, ["2", "3"])
    assert all(words in err for words in ("random", "not interpreted", "RPN_CLOBBER_POSITIVES"))

    status, tested, _ = cli(
        "legacy",
        "test_net",
        "--net",
        OUT / "zf_faster_rcnn_x_iter_3.caffemodel",
        "--comp",
        "--vis",
        *SMALL,
    )
    folder = Path("output/default/voc_2007_test/zf_faster_rcnn_x_iter_3")
    all_boxes = pickle.loads((folder / "detections.pkl").read_bytes())
    assert (status, len(all_boxes), all_boxes[2][1].shape[1]) == (0, 3, 5)
    assert {"cat_pr.pkl", "vis"} <= {path.name for path in folder.iterdir()}
    assert (pets.parent / "results/VOC2007/Main/comp4_det_test_ferret.txt").read_text()
    assert cli("legacy", "reval", folder)[:2] == (0, tested)
    assert cli("legacy", "reval", folder, "--imdb", "voc_2007_trainval")[0] == 1


def test_tf_validates_resumes_and_keeps_few_snapshots(pets, cli):
    command = ["legacy", "trainval_net", "--net", "mobile"]
    rest = [
        *SMALL,
        "TRAIN.SNAPSHOT_ITERS",
        1,
        "TRAIN.SNAPSHOT_PREFIX",
        "m",
        "TRAIN.STEPSIZE",
        "[3]",
    ]
    assert "validation losses" in cli(*command, "--iters", 2, *rest)[2]
    assert "resumes after step 2" in cli(*command, "--iters", 4, *rest)[2]
    assert sorted(path.stem for path in OUT.glob("default/m_iter*")) == [
        "m_iter_2",
        "m_iter_3",
        "m_iter_4",
    ]
    assert records(OUT / "default/m_run")[-1]["rate"] == pytest.approx(1e-4)
    cli(*command, "--tag", "whole", "--iters", 4, *rest)
    last = [OUT / f"{tag}/m_iter_4.safetensors" for tag in ("default", "whole")]
    assert last[0].read_bytes() == last[1].read_bytes()
    assert cli("legacy", "test_net", "--model", last[0], "--net", "mobile", *SMALL)[0] == 0
    assert Path("output/default/voc_2007_test/default/m_iter_4/detections.pkl").exists()


@pytest.mark.slow
def test_faster_rcnn_tf_s_commands(pets, narrow_presets, cli):
    flags = ["--device", "cpu", "--network", "VGGnet_train", "--iters", 1]
    assert cli("legacy", "train_net", *flags, *SMALL)[0] == 0
    flags = ["--weights", OUT / "VGGnet_fast_rcnn_iter_1.safetensors", "--network", "VGGnet_test"]
    assert "Mean AP" in cli("legacy", "test_net", *flags, *SMALL)[1]


def test_alternating_training_shares_the_trunk_and_resumes(pets, narrow_presets, cli):
    command = ("legacy", "train_faster_rcnn_alt_opt", "--net_name", "ZF", "--iters", 1, *SMALL)
    assert cli(*command)[0] == 0
    names = ["fast_rcnn_stage1", "rpn_stage2", "fast_rcnn_stage2"]
    two, three, four = (tensors(OUT / f"zf_{name}_iter_1.safetensors") for name in names)
    for before, after, part in [(two, three, "rpn"), (three, four, "head")]:
        assert {k.partition(".")[0] for k in after if not torch.equal(before[k], after[k])} == {
            part
        }
    assert cli(*command)[2].count("This run finished") == 4

    final = OUT / "ZF_faster_rcnn_final.safetensors"
    assert len(roikit.Detector.load(final).predict(pets / "JPEGImages/d.jpg", 0))
    file = cli("legacy", "rpn_generate", "--net", final, *SMALL)[1].split()[-1]
    assert file.endswith(
        "voc_2007_test/ZF_faster_rcnn_final/ZF_faster_rcnn_final_rpn_proposals.pkl"
    )
    assert "Recall@0.9" in cli("legacy", "eval_recall", "--method", "rpn", "--rpn-file", file)[1]


def test_the_training_functions(pets, narrow_presets):
    cfg.TRAIN.update(SCALES=[96], BATCH_SIZE=8, PROPOSAL_METHOD="gt")
    roidb = combined_roidb("voc_2007_trainval")[1]
    (path,) = train_net(write_solver(), roidb, "a", max_iters=2)
    assert roikit.Detector.load(path).classes == ("cat", "ferret")
    wrapper = SolverWrapper(write_solver(), roidb, "b")
    assert (wrapper.snapshot().endswith("iter_0.safetensors"), wrapper.bbox_stds.shape) == (
        True,
        (12,),
    )
    wrapper.train_model(1)
    assert Path(wrapper.train_model(2)[-1]).read_bytes() == Path(path).read_bytes()

    results = queue.Queue()
    train_rpn(results, "voc_2007_trainval", None, write_solver("stage1_rpn_train.pt"), 1, cfg)
    assert roikit.Detector.load(results.get()["model_path"]).predictor.model.trained == ("rpn",)
    Path("p.pkl").write_bytes(pickle.dumps([np.array([[12, 8, 40, 33], [8, 9, 36, 28.0]])] * 3))
    train_fast_rcnn(
        results,
        "voc_2007_trainval",
        None,
        write_solver("stage1_fast_rcnn_train.pt"),
        1,
        cfg,
        "p.pkl",
    )
    means = tensors(Path(results.get()["model_path"]))["head.means"]
    assert (bool(means[0].any()), bool(means[1].any())) == (True, False)
    assert cfg.TRAIN.PROPOSAL_METHOD == "gt"


def test_a_fast_rcnn_solver_takes_a_snapshot_before_training(pets, narrow_presets):
    cfg.TRAIN.update(SCALES=[96], PROPOSAL_METHOD="rpn")
    Path("p.pkl").write_bytes(pickle.dumps([np.array([[12, 8, 40, 33], [8, 9, 36, 28.0]])] * 3))
    imdb = get_imdb("voc_2007_trainval")
    imdb.config["rpn_file"] = "p.pkl"
    imdb.set_proposal_method("rpn")
    solver = write_solver("stage1_fast_rcnn_train.pt")
    path = SolverWrapper(solver, get_training_roidb(imdb), "out").snapshot()
    assert roikit.Detector.load(path).classes == ("cat", "ferret")


def test_im_detect_agrees_with_predict_and_shares_duplicates():
    net = random_detector("zf", image_size=128, min_proposal_size=16)
    rgb = np.random.default_rng(0).integers(0, 256, (128, 200, 3), np.uint8)
    cfg.TEST.update(SCALES=[128], RPN_POST_NMS_TOP_N=40)
    scores, boxes = inference.im_detect(net, rgb[..., ::-1])
    best = net.predict(rgb, min_score=0)[:1]
    row, label = np.unravel_index(scores[:, 1:].argmax(), (len(scores), 2))
    assert (label, scores[row, label + 1]) == (best.labels[0], pytest.approx(best.scores[0]))
    assert boxes[row, 4 * label + 4 :][:4] == pytest.approx(best.boxes[0], abs=1.001)

    cfg.TEST.SCALES = [128, 256]
    scores, boxes = inference.im_detect(
        net, rgb, np.array([[0, 0, 190, 120], [32, 32, 64, 64], [33, 32, 64, 65]])
    )
    assert np.array_equal(boxes[1], boxes[2])
    assert not np.array_equal(scores[0], scores[1])


def test_no_arguments_print_help_and_missing_weights_need_not_be_waited_for(pets, cli):
    status, out, _ = cli("legacy", "train_net")
    assert (status, "--solver" in out) == (1, True)
    status, _, err = cli("legacy", "test_net", "--net", "gone.safetensors", "--wait", "False")
    assert (status, "gone.safetensors" in err) == (1, True)
    assert "TensorFlow" in cli("legacy", "test_net", "--model", "res101.ckpt")[2]
