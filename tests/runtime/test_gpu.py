"""What only a CUDA GPU can show. `test_step.py` shows anywhere that a step can be captured."""

import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist

import roikit
from roikit.runtime import cuda_graphs
from roikit.runtime.compute import Compute
from roikit.runtime.cuda_graphs import WARM_UP_CALLS, Graphed
from roikit.runtime.process_group import ProcessGroup
from roikit.settings.training import ComputeSettings

from support import TINY, TINY_GPU, tensors

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
CUDA = torch.device("cuda")


def test_each_shape_is_replayed_with_new_inputs_and_does_its_work_once():
    total, calls = torch.zeros((), device=CUDA), []

    def add(values, unused):
        calls.append(len(values))
        total.add_(values.sum())
        return {"doubled": 2 * values}

    graphed = Graphed(add, CUDA, "adding")
    inputs = [torch.full((2 + n % 2,), float(n), device=CUDA) for n in range(12)]
    results = [graphed(values, None)["doubled"] for values in inputs]
    assert all(torch.equal(result, 2 * x) for result, x in zip(results, inputs, strict=True))
    assert (total, len(calls)) == (sum(map(sum, inputs)), 2 * (WARM_UP_CALLS + 1))
    graphed.release()
    assert graphed(inputs[4], None)["doubled"].tolist() == [8, 8]


def test_a_function_that_waits_for_the_device_says_so_and_runs_eagerly(capsys):
    graphed = Graphed(lambda values: values + values.sum().item(), CUDA, "summing")
    results = [graphed(torch.full((2,), n, device=CUDA))[0].item() for n in range(6)]
    assert results == [0, 3, 6, 9, 12, 15]
    assert capsys.readouterr().err.count("summing runs eagerly") == 1


@pytest.mark.parametrize("given", [TINY, TINY_GPU], ids=["fast", "gpu"])
def test_a_replayed_run_ends_as_an_eager_one(shapes, tmp_path, monkeypatch, given):
    # SGD, since Adam would magnify the rounding of kernels that add in no fixed order.
    run = given | {"device": "cuda", "steps": 7, "scales": (96,), "crop": 64, "optimiser": "sgd"}
    roikit.train(shapes, out=tmp_path / "replayed", **run)
    monkeypatch.setattr(cuda_graphs, "MAX_GRAPHS", 0)
    roikit.train(shapes, out=tmp_path / "eager", **run)
    torch.testing.assert_close(tensors(tmp_path / "replayed"), tensors(tmp_path / "eager"))


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_it_trains_and_detects_from_graphs(shapes, tmp_path, capsys, precision):
    on_gpu = {"device": "cuda", "precision": precision, "steps": 30}
    detector = roikit.train(shapes, out=tmp_path, **TINY_GPU | on_gpu)
    eager, *_, replayed = (detector.predict(shapes / "test/test-000.jpg", 0) for _ in range(5))
    assert replayed.scores == pytest.approx(eager.scores, abs=1e-2)
    assert "runs eagerly" not in capsys.readouterr().err


@pytest.mark.parametrize(("device", "status"), [("auto", 0), ("cuda", 1)])
def test_a_gpu_that_torch_has_no_kernels_for_is_passed_over(tiny_run, shapes, device, status):
    # CUDA is told to use no compiled kernel, and to compile none.
    no_kernels = os.environ | {"CUDA_FORCE_PTX_JIT": "1", "CUDA_DISABLE_PTX_JIT": "1"}
    command = [sys.executable, "-m", "roikit", "predict", tiny_run, shapes, "--device", device]
    done = subprocess.run(command, env=no_kernels, capture_output=True, text=True)
    assert (done.returncode, "this torch cannot run cuda:0" in done.stderr) == (status, True)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA GPUs")
def test_a_rank_claims_its_own_gpu(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    with torch.cuda.device(0):
        assert Compute.choose(ComputeSettings()).device.index == torch.cuda.current_device() == 1


@pytest.mark.skipif(not dist.is_nccl_available(), reason="needs NCCL")
def test_a_group_with_nccl_alone_can_sum_numbers():
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        assert ProcessGroup(0, world_size=2).all_reduce([1.5]) == [1.5]
    finally:
        dist.destroy_process_group()
