"""Train torchvision's own Faster R-CNN on batches from roikit.

python examples/train_torchvision.py my-data --steps 500
"""

import argparse
import itertools

import torch
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn

import roikit


def as_torchvision(batch: roikit.Batch) -> tuple[list[torch.Tensor], list[dict[str, torch.Tensor]]]:
    """Unpadded (3, h, w) floats, and targets whose labels count from 1."""
    images, targets = [], []
    for index, (height, width) in enumerate(batch.sizes):
        pixels = torch.from_numpy(batch.images[index, :height, :width])
        images.append(pixels.permute(2, 0, 1) / 255)
        kept = ~batch.ignored[index]  # torchvision has no way to ignore an object
        boxes, labels = batch.boxes[index][kept], batch.labels[index][kept]
        targets.append({"boxes": torch.from_numpy(boxes), "labels": torch.from_numpy(labels + 1)})
    return images, targets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    parsed = parser.parse_args()

    db = roikit.load(parsed.data, "train")
    model = fasterrcnn_mobilenet_v3_large_320_fpn(
        num_classes=len(db.classes) + 1,
        weights_backbone=None if parsed.random_weights else "DEFAULT",
    )
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for batch in itertools.islice(roikit.Batches(db, scales=(320,)), parsed.steps):
        loss = sum(model(*as_torchvision(batch)).values())
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        print(f"loss {loss.item():.3f}")
    torch.save(model.state_dict(), "torchvision-model.pth")


if __name__ == "__main__":
    main()
