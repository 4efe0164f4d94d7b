"""Test AP for the minutes spent, with no flag but the budget."""

import itertools
import time
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import roikit
from benchmarks import peers, runs
from roikit.metrics.evaluation import score

SEEDS = (0, 1, 2)
PEER_SECONDS = (45, 180, 600)
PLOT = Path("docs/pictures/accuracy.png")


def mean_ap50(data: Path, minutes: float, scratch: Path) -> float:
    results = []
    for seed in SEEDS:
        out = scratch / f"{data.name}-{minutes}-{seed}"
        seconds = runs.train(data, out, minutes, "--seed", seed)
        scores = runs.tested(out, data)
        print(f"    seed {seed}, {seconds:.0f} s: {runs.summary(scores)}", flush=True)
        results.append((scores["ap50"], scores["coco"]["ap"]))
    ap50, ap = np.mean(results, axis=0)
    print(f"  {data.name}, {minutes} minutes: AP50 {ap50:.3f}, COCO AP {ap:.3f}", flush=True)
    return float(ap50)


def tutorial_ap50s(bccd: Path) -> list[float]:
    """One run of torchvision's recipe, scored on the way. Only its training is timed."""
    train, test = roikit.load(bccd, "trainval"), roikit.load(bccd, "test")
    model = peers.faster_rcnn("resnet18", len(train.classes), min_size=480)
    optimiser, epoch = peers.sgd(model), len(train) // 2
    warm_up = torch.optim.lr_scheduler.LinearLR(optimiser, 1e-3, total_iters=epoch - 1)
    batches, results = peers.endless(peers.Images(train), 2, workers=0), []
    for before, seconds in itertools.pairwise((0, *PEER_SECONDS)):
        end = time.monotonic() + seconds - before
        while time.monotonic() < end:
            sum(model.train()(*next(batches)).values()).backward()
            optimiser.step()
            optimiser.zero_grad()
            warm_up.step()
        results.append(score(test, [_detected(model.eval(), record) for record in test]).ap50)
        print(f"  torchvision, {seconds} s: AP50 {results[-1]:.3f}", flush=True)
    return results


@torch.inference_mode()
def _detected(model: torch.nn.Module, record: roikit.Record) -> roikit.Detections:
    (found,) = model([torch.from_numpy(record.image()).permute(2, 0, 1) / 255])
    return roikit.Detections(
        found["boxes"].numpy(), found["scores"].numpy(), found["labels"].numpy() - 1
    )


def plot(ours: dict[float, float], theirs: list[float]) -> None:
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(
        [60 * minutes for minutes in ours],
        list(ours.values()),
        "o-",
        label="roikit (whole command)",
    )
    axes.plot(PEER_SECONDS, theirs, "s-", label="torchvision's tutorial recipe (training alone)")
    axes.set(xlabel="seconds", ylabel="AP50 on bccd's test split", xlim=(0, None), ylim=(0, 1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    figure.legend(frameon=False, loc="outside upper center", ncols=2)
    PLOT.parent.mkdir(exist_ok=True)
    figure.savefig(PLOT, dpi=110)


def bccd(datasets: Path, scratch: Path) -> None:
    """bccd, beside torchvision; the mean of three seeds"""
    ours = {minutes: mean_ap50(datasets / "bccd", minutes, scratch) for minutes in (0.75, 3)}
    plot(ours, tutorial_ap50s(datasets / "bccd"))


def raccoon(datasets: Path, scratch: Path) -> None:
    """raccoon; the mean of three seeds"""
    mean_ap50(datasets / "raccoon", 3, scratch)


def cards(datasets: Path, scratch: Path) -> None:
    """cards, at two budgets; the mean of three seeds"""
    for minutes in (3, 10):
        mean_ap50(datasets / "cards", minutes, scratch)


PARTS = (bccd, raccoon, cards)
