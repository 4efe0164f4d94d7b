"""The region proposal network."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import batched_nms

from roikit import boxes
from roikit.model.features import Features
from roikit.model.truth import Truth
from roikit.settings.model import RpnSettings
from roikit.targets.anchors import anchor_grid, level_anchors
from roikit.targets.sample import sample_anchors

BOX_LOSS_BETA = 1 / 9

Sizes = Sequence[Sequence[int]]
"""Each image's height and width before padding."""


class Proposed(NamedTuple):
    boxes: Tensor  # (R, 4)
    logits: Tensor  # (R,)


class Rpn(nn.Module):
    def __init__(self, channels: int, strides: list[int], settings: RpnSettings) -> None:
        super().__init__()
        self.settings = settings
        self.base_anchors = level_anchors(settings, strides)
        self.per_cell = len(self.base_anchors[0])
        width = settings.rpn_channels or channels
        self.conv = nn.Conv2d(channels, width, 3, padding=1)
        self.objectness = nn.Linear(width, self.per_cell)
        self.deltas = nn.Linear(width, 4 * self.per_cell)
        for layer in (self.conv, self.objectness, self.deltas):
            deviation = settings.rpn_deviation if layer is self.conv else 0.01
            assert layer.bias is not None
            nn.init.normal_(layer.weight, std=deviation)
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
        self,
        features: Features,
        anchors: list[Tensor],
        sizes: Sizes,
        settings: RpnSettings | None = None,
    ) -> list[Proposed]:
        """Each image's proposals, best first, within the limits of `settings` or else our own.

        In training they keep their anchors' order. By score, rounding would reorder near ties,
        and the same draws would then sample other RoIs at another batch size.
        """
        settings = settings or self.settings
        candidates = settings.train_candidates if self.training else settings.test_candidates
        kept = settings.train_proposals if self.training else settings.test_proposals
        levels = [self._best(*own, candidates) for own in zip(features.maps, anchors, strict=True)]
        level = torch.cat([torch.full_like(own[0], k) for k, (_, own) in enumerate(levels)])
        every_box, every_logit = (torch.cat(own, dim=1) for own in zip(*levels, strict=True))
        proposals = []
        for unclipped, logits, (height, width) in zip(every_box, every_logit, sizes, strict=True):
            found = boxes.clip(unclipped, width, height)
            large = torch.where((boxes.sides(found) >= settings.min_proposal_size).all(dim=1))[0]
            distinct = batched_nms(found[large], logits[large], level[large], settings.rpn_nms_iou)
            rows = large[distinct].sort().values
            best = rows[logits[rows].argsort(descending=True, stable=True)[:kept]]
            best = best.sort().values if self.training else best
            proposals.append(Proposed(found[best], logits[best]))
        return proposals

    def _best(self, level: Tensor, anchors: Tensor, most: int) -> tuple[Tensor, Tensor]:
        """The (B, N, 4) boxes and (B, N) logits of a level's likeliest anchors."""
        logits, deltas = self(level)
        best = logits.topk(min(most, logits.shape[1]), sorted=False).indices.sort().values
        found = boxes.decode(anchors[best], deltas.take_along_dim(best[..., None], dim=1))
        return boxes.extend(found, self.settings.decode_offset), logits.gather(1, best)

    def losses(
        self,
        features: Features,
        anchors: list[Tensor],
        sizes: Sizes,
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
