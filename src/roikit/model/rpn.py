"""The region proposal network."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from roikit import boxes
from roikit.model.features import Features, image_indices
from roikit.model.nms import grouped_nms
from roikit.model.sampling import sample_batch
from roikit.model.structures import GroundTruth, Proposals
from roikit.runtime.compute import upload
from roikit.settings.model import RpnSettings
from roikit.targets.anchors import anchor_grid, level_anchors
from roikit.targets.sample import Quota, match_anchors

BOX_LOSS_BETA = 1 / 9


class Rpn(nn.Module):
    """Scores and refines A anchors at each cell of each feature level."""

    def __init__(self, channels: int, strides: list[int], settings: RpnSettings) -> None:
        super().__init__()
        self.settings = settings
        self.base_anchors = level_anchors(settings, strides)
        self.anchors_per_cell = len(self.base_anchors[0])
        width = settings.rpn_channels or channels
        self.conv = nn.Conv2d(channels, width, 3, padding=1)
        self.objectness = nn.Linear(width, self.anchors_per_cell)
        self.deltas = nn.Linear(width, 4 * self.anchors_per_cell)
        for layer in (self.conv, self.objectness, self.deltas):
            std = settings.rpn_deviation if layer is self.conv else 0.01
            assert layer.bias is not None
            nn.init.normal_(layer.weight, std=std)
            nn.init.zeros_(layer.bias)

    def forward(self, level: Tensor) -> tuple[Tensor, Tensor]:
        """A (B, C, h, w) map -> (B, h · w · A) logits and (B, h · w · A, 4) deltas."""
        hidden = F.relu(self.conv(level), inplace=True).permute(0, 2, 3, 1)
        deltas = self.deltas(hidden).reshape(level.shape[0], -1, 4)
        return self.objectness(hidden).flatten(1).float(), deltas.float()

    def forward_at(
        self, features: Features, image_index: Tensor, anchor_index: Tensor
    ) -> tuple[Tensor, Tensor]:
        """(N,) logits and (N, 4) deltas: what `forward` gives at N anchors of a batch.

        The loss touches a few hundred anchors, so its backward pass need not cross whole maps.
        """
        cell_index = anchor_index // self.anchors_per_cell
        index_in_cell = anchor_index % self.anchors_per_cell
        patches = features.patches(image_index, cell_index)
        kernel = self.conv.weight.permute(0, 2, 3, 1).flatten(1)
        hidden = F.relu(F.linear(patches.flatten(1), kernel, self.conv.bias))
        rows = torch.arange(len(anchor_index), device=anchor_index.device)
        deltas = self.deltas(hidden).unflatten(1, (-1, 4))
        logits = self.objectness(hidden)
        return logits[rows, index_in_cell].float(), deltas[rows, index_in_cell].float()

    def anchors(self, features: Features) -> list[Tensor]:
        """Each level's (h · w · A, 4) anchors."""
        grids = []
        padded_height, padded_width = features.padded_size
        levels = zip(self.base_anchors, features.maps, features.strides, strict=True)
        for base_anchors, level, stride in levels:
            rows, columns = level.shape[2:]
            step = (stride, stride)
            if self.settings.anchor_spacing == "spread":
                step = (padded_width // columns, padded_height // rows)
            grids.append(anchor_grid(upload(base_anchors, level.device), rows, columns, step))
        return grids

    @torch.no_grad()
    def propose(self, features: Features, settings: RpnSettings | None = None) -> list[Proposals]:
        """Each image's proposals, best first. `settings` replaces the RPN's limits for this call.

        In training they keep their anchors' order. By score, rounding would reorder near ties,
        and the same draws would then sample other RoIs at another batch size.
        """
        settings = settings or self.settings
        pre_nms_count = settings.train_candidates if self.training else settings.test_candidates
        post_nms_count = settings.train_proposals if self.training else settings.test_proposals
        batch_boxes, batch_logits, levels = self._top_candidates(features, pre_nms_count)

        per_image = zip(batch_boxes, features.image_sizes, strict=True)
        clipped = torch.stack(
            [boxes.clip(box, width, height) for box, (height, width) in per_image]
        )
        is_small = ~(boxes.sides(clipped) >= settings.min_proposal_size).all(dim=2)
        large_first = is_small.byte().argsort(dim=1, stable=True)
        num_large = (~is_small).sum(dim=1).tolist()  # one wait for a GPU, for the whole batch

        proposals = []
        for index, (candidates, logits) in enumerate(zip(clipped, batch_logits, strict=True)):
            keep = large_first[index, : num_large[index]]
            distinct = grouped_nms(
                candidates[keep], logits[keep], levels[keep], settings.rpn_nms_iou
            )
            keep = keep[distinct].sort().values
            keep = keep[logits[keep].argsort(descending=True, stable=True)[:post_nms_count]]
            if self.training:
                keep = keep.sort().values
            proposals.append(Proposals(candidates[keep], logits[keep]))
        return proposals

    def losses(self, features: Features, ground_truth: Sequence[GroundTruth]) -> dict[str, Tensor]:
        """The objectness and box losses: normalised within each image, then averaged."""
        anchors = torch.cat(self.anchors(features))
        matched = [
            match_anchors(anchors, truth.boxes, truth.ignored_boxes, self.settings, size)
            for truth, size in zip(ground_truth, features.image_sizes, strict=True)
        ]
        rngs = [truth.rng for truth in ground_truth]
        samples = sample_batch(matched, Quota.of_anchors(self.settings), rngs)
        sampled = [sample.indices for sample in samples]
        counts = [len(indices) for indices in sampled]
        outputs = self.forward_at(features, image_indices(sampled), torch.cat(sampled))
        all_logits, all_deltas = (output.split(counts) for output in outputs)

        class_losses, box_losses = [], []
        per_image = zip(samples, ground_truth, all_logits, all_deltas, strict=True)
        for sample, truth, logits, deltas in per_image:
            num_foreground, num_sampled = len(sample.objects), max(len(sample.indices), 1)
            labels = (torch.arange(len(logits), device=logits.device) < num_foreground).float()
            targets = boxes.encode(anchors[sample.foreground], truth.boxes[sample.objects])
            class_loss = F.binary_cross_entropy_with_logits(logits, labels, reduction="sum")
            box_loss = F.smooth_l1_loss(
                deltas[:num_foreground], targets, beta=BOX_LOSS_BETA, reduction="sum"
            )
            class_losses.append(class_loss / num_sampled)
            box_losses.append(box_loss / num_sampled)
        return {
            "rpn_class": torch.stack(class_losses).mean(),
            "rpn_box": torch.stack(box_losses).mean(),
        }

    def _top_candidates(self, features: Features, per_level: int) -> tuple[Tensor, Tensor, Tensor]:
        """(B, N, 4) boxes, (B, N) logits and (N,) levels of each level's best-scoring anchors."""
        top_boxes, top_logits = [], []
        for level, anchors in zip(features.maps, self.anchors(features), strict=True):
            logits, deltas = self(level)
            top = logits.topk(min(per_level, logits.shape[1]), sorted=False).indices.sort().values
            decoded = boxes.decode(anchors[top], deltas.take_along_dim(top[..., None], dim=1))
            top_boxes.append(boxes.extend(decoded, self.settings.decode_offset))
            top_logits.append(logits.gather(1, top))
        levels = [
            torch.full_like(logits[0], index, dtype=torch.long)
            for index, logits in enumerate(top_logits)
        ]
        return torch.cat(top_boxes, dim=1), torch.cat(top_logits, dim=1), torch.cat(levels)
