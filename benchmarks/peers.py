"""torchvision, used as its own tutorial uses it."""

from collections.abc import Iterator
from typing import Any

import timm
import torch
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.io import ImageReadMode, decode_image
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.transforms import v2

from roikit import RoiDB


def faster_rcnn(trunk: str, classes: int, **sizes: int) -> FasterRCNN:
    """On timm's ImageNet weights, which roikit starts from too."""
    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(backbone_name=trunk, weights=None)
    weights = timm.create_model(f"{trunk}.a1_in1k", pretrained=True).state_dict()
    backbone.body.load_state_dict(weights, strict=False)
    return FasterRCNN(backbone, classes + 1, **sizes)


def sgd(model: FasterRCNN, rate: float = 0.005) -> torch.optim.SGD:
    training = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return torch.optim.SGD(training, rate, momentum=0.9, weight_decay=5e-4)


class Images(Dataset[Any]):
    def __init__(self, db: RoiDB, short_side: int | None = None, floats: bool = True) -> None:
        self._db = db
        resize = [v2.Resize(short_side, max_size=1000)] if short_side else []
        to_float = [v2.ToDtype(torch.float32, scale=True)] if floats else []
        self._transform = v2.Compose(
            [*resize, v2.RandomHorizontalFlip(), *to_float, v2.ToPureTensor()]
        )

    def __len__(self) -> int:
        return len(self._db)

    def __getitem__(self, row: int) -> Any:
        record = self._db[row]
        image = tv_tensors.Image(decode_image(str(record.path), ImageReadMode.RGB))
        corners = torch.tensor(record.boxes, dtype=torch.float32)
        boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=image.shape[1:])
        return self._transform(image, {"boxes": boxes, "labels": torch.tensor(record.labels + 1)})


def endless(images: Images, batch_size: int, workers: int) -> Iterator[Any]:
    loader = DataLoader(
        images,
        batch_size,
        shuffle=True,
        num_workers=workers,
        collate_fn=_as_lists,
        persistent_workers=workers > 0,
        multiprocessing_context="fork" if workers else None,
    )
    while True:
        yield from loader


def _as_lists(samples: list[Any]) -> tuple[list[Any], ...]:
    return tuple(map(list, zip(*samples, strict=True)))
