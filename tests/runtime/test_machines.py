"""What other machines do, shown with stand-ins."""

import ctypes
import platform
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist

from roikit.cli import process
from roikit.model.network import Network
from roikit.runtime import compute, process_group
from roikit.settings.training import ComputeSettings
from roikit.utils import archive

from support import TINY_FLAGS


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no CUDA GPU")
def test_a_torch_without_cuda_beside_a_driver_is_explained(monkeypatch, capsys):
    compute._warn_once.cache_clear()
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(compute.shutil, "which", lambda name: name)
    compute.Compute.choose(ComputeSettings())
    assert "Windows" in capsys.readouterr().err


def test_an_old_glibc_is_still_kept_from_mapping_blocks(monkeypatch):
    accepted = {}

    def mallopt(option, value):
        if option == -3 and value > 32 * 2**20:
            return 0
        accepted[option] = value
        return 1

    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.31"))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: mock.Mock(mallopt=mallopt))
    process.keep_freed_memory()
    assert accepted == {-4: 0, -1: 2**31 - 1}


def test_windows_maps_no_file_that_may_have_to_be_replaced(tmp_path, monkeypatch):
    archive.save_arrays(tmp_path / "a", {"x": np.arange(3)}, {"roikit": ""})
    monkeypatch.setattr(archive, "sys", mock.Mock(platform="win32"))
    values = archive.map_arrays(tmp_path / "a")["x"]
    with (tmp_path / "a").open("rb+") as file:
        file.seek(-8, 2), file.write(bytes(8))
    assert values.tolist() == [0, 1, 2]


def test_restarted_processes_agree_on_a_new_name_whoever_comes_first():
    store, names = dist.HashStore(), []
    for ranks in ([0, 1, 2], [2, 1, 0], [1, 0, 2]):
        with ThreadPoolExecutor(3) as pool:
            agreed = pool.map(lambda rank: process_group._agree_on_new_name(store, rank, 3), ranks)
            names.append(set(agreed))
    assert [len(name) for name in names] == [1, 1, 1]
    assert len(set.union(*names)) == 3


@pytest.mark.parametrize(
    "fail",
    [
        lambda: torch.empty(2**50),
        lambda: np.empty(2**50),
        mock.Mock(side_effect=torch.OutOfMemoryError),
    ],
    ids=["torch", "numpy", "cuda"],
)
def test_running_out_of_memory_says_what_to_lower(
    cli, shapes, tiny_run, tmp_path, monkeypatch, fail
):
    monkeypatch.setattr(Network, "normalise_and_pad", lambda *_: fail())
    status, _, err = cli("train", shapes, *TINY_FLAGS, "--steps", 1, "--out", tmp_path)
    assert (status, "--batch-size" in err) == (1, True)
    status, _, err = cli("predict", tiny_run, shapes)
    assert (status, "--tile" in err) == (1, True)


@pytest.mark.parametrize(
    "command",
    [
        ("train", "data", "--batch-size"),
        ("train", "data", "--workers"),
        ("preview", "data", "--out", "a.png", "--count"),
        ("propose", "model", "data", "--out", "a.safetensors", "--count"),
    ],
    ids=" ".join,
)
def test_absurd_counts_are_refused_before_anything_is_read(cli, command):
    status, _, err = cli(*command, 100_000)
    assert (status, "100000" in err) == (2, True)
