"""Checks and times the GPU path. ROIKIT_BENCH_DEVICE=cpu rehearses the script without one."""

import os
import time
import warnings
from functools import partial
from pathlib import Path

import torch

import roikit
from benchmarks import peers
from benchmarks.network import twin
from benchmarks.timing import Work, alone, race, report
from roikit.datasets.synthetic import write_shapes
from roikit.runtime.process_group import ProcessGroup
from roikit.settings.flat import apply
from roikit.settings.training import Precision, Settings
from roikit.training.loader import DeviceLoader
from roikit.training.trainer import Trainer

DEVICE = os.environ.get("ROIKIT_BENCH_DEVICE", "cuda")
SIZE, BATCH, STEPS, LEARNING_STEPS = (800, 8, 20, 400) if DEVICE == "cuda" else (96, 1, 1, 2)


def learning(data: Path, device: str, precision: Precision) -> tuple[Trainer, DeviceLoader]:
    db = roikit.load(data, "train")
    detector = twin(db, "resnet50", SIZE, device, precision)
    settings = apply(
        Settings(), {"scales": [SIZE], "max_size": 1333, "batch_size": BATCH, "workers": 4}
    )
    trainer = Trainer(
        detector.predictor.network,
        ("backbone", "rpn", "head"),
        settings,
        detector.predictor.compute,
        ProcessGroup(),
    )
    return trainer, DeviceLoader(db, settings, detector.predictor.compute.device)


def parity(_: Path, scratch: Path) -> None:
    """One batch's losses in float32, on the CPU and on the GPU"""
    write_shapes(scratch, {"train": BATCH})
    torch.backends.cudnn.allow_tf32 = False
    losses = []
    for device in ("cpu", DEVICE):
        trainer, loader = learning(scratch, device, "float32")
        losses.append(trainer.validation_losses(loader[0]))
        print(f"  {device}: {losses[-1]}")
    torch.backends.cudnn.allow_tf32 = True
    torch.testing.assert_close(*losses, rtol=0.02, atol=1e-3)


def short_run(_: Path, scratch: Path) -> None:
    """A short run of the GPU's default preset on drawn shapes"""
    write_shapes(scratch / "data", {"train": 160, "test": 24 if DEVICE == "cuda" else 1})
    train, test = (roikit.load(scratch / "data", split) for split in ("train", "test"))
    detector = roikit.train(train, test, scratch / "run", device=DEVICE, steps=LEARNING_STEPS)
    print(f"  AP50 {roikit.evaluate(detector, test).ap50:.3f}")


def ours(data: Path) -> Work:
    """The work returns the share of its time that it waited for data."""
    trainer, loader = learning(data, DEVICE, "auto")
    batches = loader.iterate_from(0)

    def work() -> float:
        began, waited = time.perf_counter(), 0.0
        for step in range(STEPS):
            asked = time.perf_counter()
            inputs = next(batches)
            waited += time.perf_counter() - asked
            trainer.train_step(inputs, step, rate=1e-7)
        return waited / (time.perf_counter() - began)

    return work


def theirs(data: Path) -> Work:
    db = roikit.load(data, "train")
    model = peers.faster_rcnn("resnet50", len(db.classes), min_size=SIZE).to(DEVICE).train()
    optimiser, batches = peers.sgd(model, 1e-7), peers.endless(peers.Images(db), BATCH, workers=4)

    def work() -> float:
        for _ in range(STEPS):
            pictures, targets = next(batches)
            targets = [
                {name: tensor.to(DEVICE) for name, tensor in each.items()} for each in targets
            ]
            with torch.autocast(DEVICE, torch.bfloat16):
                loss = sum(model([image.to(DEVICE) for image in pictures], targets).values())
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
        return loss.item()

    return work


def _waits(data: Path) -> str:
    work = ours(data)
    work()
    share = work()
    with warnings.catch_warnings(record=True, action="always") as synchronisations:
        if DEVICE == "cuda":
            torch.cuda.set_sync_debug_mode("warn")
        work()
    each_step = len(synchronisations) / STEPS
    return f"{share:.1%} of the time waiting for data; {each_step:.0f} host waits a step"


def speed(_: Path, scratch: Path) -> None:
    """Training ResNet-50 FPN at 800 px: times faster than torchvision with autocast"""
    write_shapes(scratch, {"train": 64})
    seconds = race({make.__name__: partial(make, scratch) for make in (ours, theirs)})
    report(f"{STEPS * BATCH} images", seconds["ours"], seconds["theirs"])
    print(f"  {alone(_waits, scratch)}")


PARTS = (parity, short_run, speed)
