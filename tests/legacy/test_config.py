import json

import numpy as np
import pytest

import roikit
from roikit.legacy import config, install
from roikit.legacy.config import cfg, cfg_from_file, cfg_from_list
from roikit.legacy.datasets.imdb import imdb
from roikit.legacy.defaults import Flavour
from roikit.legacy.train.solver_file import read_solver

from support import SOLVER, write_text


@pytest.mark.parametrize("flavour", [Flavour.PY, Flavour.TF, Flavour.FRTF])
def test_defaults_and_experiment_files_are_the_originals(shared, flavour):
    install(flavour)
    folder = shared / "reference/configs" / flavour
    actual = config.flattened()
    for key, value in config.flattened(json.loads((folder / "defaults.json").read_text())).items():
        assert np.array_equal(actual[key], value) or key == "USE_GPU_NMS", key
    for file in folder.glob("*.yml"):
        if file.stem == "kitti_rcnn":
            with pytest.raises(KeyError, match="IS_RPN"):
                cfg_from_file(file)
        else:
            cfg_from_file(file)
            assert (cfg["EXP_DIR"], cfg["TRAIN"]["BG_THRESH_LO"]) == (file.stem, 0)


def test_set_takes_literals_and_text_and_runs_nothing(tmp_path):
    cfg_from_list(["TRAIN.SCALES", "(500,)", "TRAIN.BG_THRESH_LO", "0", "EXP_DIR", "a b"])
    assert (cfg.TRAIN.SCALES, cfg["TRAIN"]["BG_THRESH_LO"], cfg.EXP_DIR) == ([500], 0.0, "a b")
    with pytest.raises(roikit.SettingsError, match="RNG_SEED"):
        cfg_from_list(["EXP_DIR", "c", "RNG_SEED", "open('made', 'w')"])
    with pytest.raises(roikit.DataError, match=r"a\.yml"):
        cfg_from_file(write_text(tmp_path / "a.yml", "EXP_DIR: !!python/name:os.getcwd"))
    assert (cfg.EXP_DIR, (tmp_path / "made").exists()) == ("a b", False)


def test_a_solver_file_becomes_settings(tmp_path):
    solver = read_solver(write_text(tmp_path / "s.pt", "\ufeff" + SOLVER.replace("\n", " # x\r\n")))
    assert (solver.prefix, solver.ignored) == ("zf_faster_rcnn", ["average_loss", "snapshot"])
    names = ("preset", "learning_rate", "drop_every", "accumulate", "weight_decay")
    assert [solver.settings[name] for name in names] == ["zf", 0.001, 50000, 2, 0.0005]


@pytest.mark.parametrize(
    ("net", "preset", "trains"),
    [
        ("models/coco/VGG16/fast_rcnn/train.prototxt", "vgg16", ("backbone", "head")),
        ("zf/VGG_CNN_M_1024/faster_rcnn_alt_opt/stage1_rpn_train.pt", "vgg-m", ("backbone", "rpn")),
        ("ZF/faster_rcnn_alt_opt/stage2_rpn_train.pt", "zf", ("rpn",)),
        ("ZF/faster_rcnn_alt_opt/stage2_fast_rcnn_train.pt", "zf", ("head",)),
        ("ResNet-101/faster_rcnn_end2end/train.prototxt", "res101", ("backbone", "rpn", "head")),
    ],
)
def test_the_path_tells_the_network_and_the_stage(tmp_path, net, preset, trains):
    text = f'train_net: "{net}"\nbase_lr: 1e-3\nlr_policy: "fixed"'
    solver = read_solver(write_text(tmp_path / "s.pt", text))
    assert (solver.settings["preset"], solver.stage.trains) == (preset, trains)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("/ZF/", "/AlexNet/", "names none of ZF"),
        ("0.001", "0,001", "line 2 is not"),
        ("0.001", "fast", "learning_rate cannot be"),
        ("display", "gamma", "gamma is given more than once"),
        ("stepsize", "step_size", "stepsize is missing"),
        ('"step"', '"poly"', "lr_policy must be"),
        ("display: 20", 'type: "Adam"', "only SGD"),
    ],
)
def test_a_bad_solver_file_names_the_cause(tmp_path, old, new, cause):
    with pytest.raises(roikit.DataError, match=rf"s\.pt: .*{cause}"):
        read_solver(write_text(tmp_path / "s.pt", SOLVER.replace(old, new)))


@pytest.mark.parametrize(("flavour", "leaf"), [(Flavour.PY, ""), (Flavour.TF, "default")])
def test_output_folders_are_named_and_made(tmp_path, flavour, leaf):
    install(flavour)
    cfg.ROOT_DIR, cfg.EXP_DIR, cells = str(tmp_path), "exp", imdb("cells")
    assert config.get_output_dir(cells) == str(tmp_path / "output/exp/cells" / leaf)
    assert config.get_output_tb_dir(cells) == str(tmp_path / "tensorboard/exp/cells" / leaf)
    assert config.get_output_tb_dir(cells, "zf") == str(tmp_path / "tensorboard/exp/cells/zf")
    assert (tmp_path / "tensorboard/exp/cells/zf").is_dir()
