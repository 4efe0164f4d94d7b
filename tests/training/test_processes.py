import json
import os
import shutil
import socket
import subprocess
import sys

import pytest
import torch

import roikit

import forked
from support import TINY, TINY_DINO, TINY_FLAGS, as_flags, records, tensors, write_voc

DINO = TINY_DINO | {"feature_dropout": 0.2, "cached_views": 1}
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def launch(folder, count, *arguments):
    """The stdout and stderr of a command in `count` processes, set up as by torchrun."""
    group = {"WORLD_SIZE": str(count), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    ranks = [
        forked.start(folder, *arguments, RANK=str(rank), **group, **LOOPBACK)
        for rank in range(count)
    ]
    statuses = set(map(forked.exit_status, ranks))
    out, err = ((folder / name).read_text() for name in ("stdout", "stderr"))
    assert statuses == {0}, err
    return out, err


def seen(folder):
    return sorted(line for file in folder.glob("seen-*") for line in file.read_text().splitlines())


def test_accumulating_passes_gives_the_same_step(shapes, tmp_path):
    sgd = TINY | {
        "steps": 1,
        "batch_size": 5,
        "optimiser": "sgd",
        "learning_rate": 1,
        "warmup_steps": 0,
    }
    for passes in (1, 3):
        roikit.train(roikit.load(shapes), out=tmp_path / str(passes), accumulate=passes, **sgd)
    torch.testing.assert_close(tensors(tmp_path / "1"), tensors(tmp_path / "3"), atol=1e-5, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(("optimiser", "network"), [("soap", TINY), ("sgd", TINY), ("sgd", DINO)])
def test_two_processes_see_and_learn_what_one_does(shapes, tmp_path, optimiser, network):
    data = shutil.copytree(shapes / "train", tmp_path / "data")
    for number in range(30):
        write_voc(data / f"empty-{number}.jpg", [], size=(96 + number, 64))
    (tmp_path / "c.toml").write_text('snapshot_prefix = "step"\nsnapshot_every = 1')
    command = ["train", data, "--out", "run", "--config", tmp_path / "c.toml", *as_flags(network)]
    command += ["--steps", 8, "--batch-size", 3, "--optimiser", optimiser]
    command += ["--learning-rate", 1] if optimiser == "sgd" else []
    one, two = tmp_path / "one", tmp_path / "two"
    launch(one, 1, *command)
    out, err = launch(two, 2, *command, "--accumulate", 2)
    assert (out.count("model.safetensors"), err.count("Training on")) == (1, 1)
    assert len(seen(one)) == 24
    assert seen(one) == seen(two)
    assert " 0 " in (two / "seen-0.txt").read_text()  # a process had only background
    first_steps = (tensors(folder / "step_iter_1.safetensors") for folder in (one, two))
    torch.testing.assert_close(*first_steps, atol=1e-5, rtol=0)


@pytest.mark.slow
def test_sharded_evaluation_gives_the_same_figures(tiny_run, shapes, tmp_path):
    command = ["evaluate", tiny_run, shapes, "--split", "train", "--json", "--precision", "float32"]
    one, three = (json.loads(launch(tmp_path / str(n), n, *command)[0]) for n in (1, 3))
    assert (one["images"], one["ap50"] > 0) == (20, True)
    assert three["ap50"] == pytest.approx(one["ap50"], abs=1e-9)
    assert three["classes"]["star"]["detections"] == one["classes"]["star"]["detections"]


@pytest.mark.slow
def test_two_agents_resume_after_a_death_and_so_does_one_process(shapes, tmp_path, cli):
    # Each agent imports roikit once, and forks its workers.
    agent = "import roikit.training; from torch.distributed.run import main; main()"
    torchrun = [sys.executable, "-c", agent, "--run-path", "--nnodes=2", "--max-restarts=2"]
    torchrun += ["--start-method=fork"] if sys.platform == "linux" else []
    torchrun += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}"]
    torchrun += ["--local-addr=127.0.0.1", forked.__file__]
    run = tmp_path / "run"
    train = ["train", shapes, *TINY_FLAGS, "--steps", 12, "--checkpoint-every", 2, "--out", run]
    train += ["--scheme", "alternating"]
    environment = os.environ | LOOPBACK | {"DIE_AT": "5"}
    command = list(map(str, torchrun + train))
    agents = [subprocess.Popen(command, cwd=tmp_path, env=environment) for _ in range(2)]
    try:
        assert [agent.wait(timeout=240) for agent in agents] == [0, 0]
    finally:
        for agent in agents:
            agent.terminate()
    steps = [int(line.split()[0]) for line in (tmp_path / "seen-1.txt").read_text().splitlines()]
    assert steps[::2] == [*range(5), *range(4, 12)]

    (run / "checkpoints/step-00000012.safetensors").unlink()
    assert "resumes after step 10" in cli(*train, "--resume")[2]
    assert records(run)[-1]["step"] == 12
