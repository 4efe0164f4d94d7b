"""What torchvision's tutorial recipe reaches in the same minutes."""

import itertools
import time
from pathlib import Path

import torch

import roikit
from benchmarks import peers
from roikit.metrics.evaluation import score

PEER_SECONDS = (45, 180, 600)


def torchvision_recipe(datasets: Path, _: Path) -> None:
    """One run of torchvision's recipe on bccd, scored on the way; only its training is timed"""
    bccd = datasets / "bccd"
    train, test = roikit.load(bccd, "trainval"), roikit.load(bccd, "test")
    model = peers.faster_rcnn("resnet18", len(train.classes), min_size=480)
    optimiser, epoch = peers.sgd(model), len(train) // 2
    warm_up = torch.optim.lr_scheduler.LinearLR(optimiser, 1e-3, total_iters=epoch - 1)
    batches = peers.endless(peers.Images(train), 2, workers=0)
    for before, seconds in itertools.pairwise((0, *PEER_SECONDS)):
        end = time.monotonic() + seconds - before
        while time.monotonic() < end:
            sum(model.train()(*next(batches)).values()).backward()
            optimiser.step()
            optimiser.zero_grad()
            warm_up.step()
        ap50 = score(test, [_detected(model.eval(), record) for record in test]).ap50
        print(f"  torchvision, {seconds} s: AP50 {ap50:.3f}", flush=True)


@torch.inference_mode()
def _detected(model: torch.nn.Module, record: roikit.Record) -> roikit.Detections:
    (outputs,) = model([torch.from_numpy(record.image()).permute(2, 0, 1) / 255])
    return roikit.Detections(
        outputs["boxes"].numpy(), outputs["scores"].numpy(), outputs["labels"].numpy() - 1
    )


PARTS = (torchvision_recipe,)
