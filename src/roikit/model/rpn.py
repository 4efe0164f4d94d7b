"""The region proposal network."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import nms

from roikit import boxes
from roikit.model.features import Features
from roikit.model.truth import Truth
from roikit.settings.model import RpnSettings
from roikit.targets.anchors import anchor_grid, level_anchors
from roikit.targets.sample import sample_anchors

BOX_LOSS_BETA = 1 / 9


class Rpn(nn.Module):
    def __init__(self, channels: int, strides: list[int], settings: RpnSettings) -> None:
        super().__init__()
        self.settings = settings
        self.base_anchors = level_anchors(settings, strides)
        self.per_cell = len(self.base_anchors[0])
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)
        self.objectness = nn.Linear(channels, self.per_cell)
        self.deltas = nn.Linear(channels, 4 * self.per_cell)
        for layer in (self.conv, self.objectness, self.deltas):
            assert layer.bias is not None
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.zeros_(layer.bias)

    def anchors(self, features: Features) -> list[Tensor]:
        """For each level, (h · w · A, 4) anchors."""
        grids = []
        padded_height, padded_width = features.padded_size
        for base, level, stride in zip(
            self.base_anchors, features.maps, features.strides, strict=True
        ):
            rows, columns = level.shape[2:]
            spread = (padded_width // columns, padded_height // rows)
            step = spread if self.settings.anchor_spacing == "spread" else (stride, stride)
            on_device = torch.from_numpy(base).to(level.device, non_blocking=True)
            grids.append(anchor_grid(on_device, rows, columns, step))
        return grids

    def forward(self, level: Tensor) -> tuple[Tensor, Tensor]:
        """A (B, C, h, w) map -> (B, h · w · A) logits and (B, h · w · A, 4) deltas."""
        hidden = F.relu(self.conv(level), inplace=True).permute(0, 2, 3, 1)
        deltas = self.deltas(hidden).reshape(level.shape[0], -1, 4)
        return self.objectness(hidden).flatten(1).float(), deltas.float()

    @torch.no_grad()
    def propose(
        self, features: Features, anchors: list[Tensor], sizes: Sequence[Sequence[int]]
    ) -> list[Tensor]:
        """For each image of (height, width) `sizes`, its (R, 4) proposals.

        In training they keep their anchors' order. By score, rounding would reorder near ties,
        and the same draws would then sample other RoIs at another batch size.
        """
        settings = self.settings
        candidates = settings.train_candidates if self.training else settings.test_candidates
        kept = settings.train_proposals if self.training else settings.test_proposals
        outputs = [self(level) for level in features.maps]
        proposals = []
        for image, size in enumerate(sizes):
            levels = [
                self._best_of_level(logits[image], deltas[image], grid, size, candidates)
                for (logits, deltas), grid in zip(outputs, anchors, strict=True)
            ]
            found, logits = (torch.cat(column) for column in zip(*levels, strict=True))
            best = logits.argsort(descending=True, stable=True)[:kept]
            proposals.append(found[best.sort().values if self.training else best])
        return proposals

    def _best_of_level(
        self, logits: Tensor, deltas: Tensor, anchors: Tensor, size: Sequence[int], most: int
    ) -> tuple[Tensor, Tensor]:
        best = logits.topk(min(most, len(logits)), sorted=False).indices.sort().values
        found = boxes.clip(boxes.decode(anchors[best], deltas[best]), size[1], size[0])
        large = (boxes.sides(found) >= self.settings.min_proposal_size).all(dim=1)
        found, logits = found[large], logits[best][large]
        distinct = nms(found, logits, self.settings.rpn_nms_iou).sort().values
        return found[distinct], logits[distinct]

    def losses(
        self,
        features: Features,
        anchors: list[Tensor],
        sizes: Sequence[Sequence[int]],
        truths: Sequence[Truth],
    ) -> dict[str, Tensor]:
        """Means over the images of each one's own normalised loss."""
        every_anchor = torch.cat(anchors)
        samples = [
            sample_anchors(every_anchor, truth.boxes, truth.ignored, self.settings, truth.rng, size)
            for truth, size in zip(truths, sizes, strict=True)
        ]
        counts = [len(sample.indices) for sample in samples]
        image = torch.cat([torch.full_like(s.indices, i) for i, s in enumerate(samples)])
        logits, deltas = self.at(features, image, torch.cat([s.indices for s in samples]))

        class_losses, box_losses = [], []
        for sample, truth, own_logits, own_deltas in zip(
            samples, truths, logits.split(counts), deltas.split(counts), strict=True
        ):
            found, count = len(sample.objects), max(len(sample.indices), 1)
            is_object = (torch.arange(len(own_logits), device=logits.device) < found).float()
            wanted = boxes.encode(every_anchor[sample.foreground], truth.boxes[sample.objects])
            wrong = F.binary_cross_entropy_with_logits(own_logits, is_object, reduction="sum")
            off = F.smooth_l1_loss(own_deltas[:found], wanted, beta=BOX_LOSS_BETA, reduction="sum")
            class_losses.append(wrong / count)
            box_losses.append(off / count)
        return {
            "rpn_class": torch.stack(class_losses).mean(),
            "rpn_box": torch.stack(box_losses).mean(),
        }

    def at(self, features: Features, image: Tensor, anchor: Tensor) -> tuple[Tensor, Tensor]:
        """What `forward` gives at (N,) anchors of (N,) images: (N,) logits and (N, 4) deltas.

        The loss touches a few hundred anchors, so its backward pass need not cross whole maps.
        """
        cell, shape = anchor // self.per_cell, anchor % self.per_cell
        patches = features.patches(image, cell)
        kernel = self.conv.weight.permute(0, 2, 3, 1).flatten(1)
        hidden = F.relu(F.linear(patches.flatten(1), kernel, self.conv.bias))
        each = torch.arange(len(anchor), device=anchor.device)
        deltas = self.deltas(hidden).unflatten(1, (-1, 4))
        return self.objectness(hidden)[each, shape].float(), deltas[each, shape].float()
