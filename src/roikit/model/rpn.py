"""The region proposal network."""

from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from roikit import boxes
from roikit.model.batch_ops import clip_to_images, image_indices, masked_mean, take_boxes
from roikit.model.features import Features
from roikit.model.matching import match_anchors, regression_targets
from roikit.model.nms import batched_nms
from roikit.model.random_keys import Draw, random_keys
from roikit.model.sampling import Sample, sample
from roikit.model.structures import GroundTruth, Predictions, Proposals
from roikit.settings.model import BackboneSettings, RpnSettings
from roikit.targets.anchors import anchor_grid, level_anchors
from roikit.targets.sample import Quota

BOX_LOSS_BETA = 1 / 9
_INIT_STD = 0.01  # the paper's
_THIN_INIT_STD = 0.06  # √(2 / inputs) on a merge neck's thin map, which keeps the signal's scale


class Rpn(nn.Module):
    """Scores and refines A anchors at each cell of each feature level."""

    base_anchors: Tensor  # (L, A, 4), of each level's first cell

    def __init__(self, channels: int, backbone: BackboneSettings, settings: RpnSettings) -> None:
        super().__init__()
        self.settings = settings
        base_anchors = torch.from_numpy(np.stack(level_anchors(settings, backbone.level_strides)))
        self.register_buffer("base_anchors", base_anchors, persistent=False)
        self.anchors_per_cell = base_anchors.shape[1]
        width = settings.rpn_channels or channels
        self.conv = nn.Conv2d(channels, width, 3, padding=1)
        self.objectness = nn.Linear(width, self.anchors_per_cell)
        self.deltas = nn.Linear(width, 4 * self.anchors_per_cell)
        for layer in (self.conv, self.objectness, self.deltas):
            std = _THIN_INIT_STD if layer is self.conv and backbone.neck == "merge" else _INIT_STD
            assert layer.bias is not None
            nn.init.normal_(layer.weight, std=std)
            nn.init.zeros_(layer.bias)

    def forward(self, level: Tensor) -> tuple[Tensor, Tensor]:
        """A (B, C, h, w) map -> (B, h · w · A) logits and (B, h · w · A, 4) deltas."""
        hidden = F.relu(self.conv(level), inplace=True).permute(0, 2, 3, 1)
        deltas = self.deltas(hidden).reshape(level.shape[0], -1, 4)
        return self.objectness(hidden).flatten(1).float(), deltas.float()

    def forward_at(self, features: Features, anchor_index: Tensor) -> tuple[Tensor, Tensor]:
        """(B, S) logits and (B, S, 4) deltas: what `forward` gives at (B, S) anchors.

        The loss touches a few hundred anchors, so its backward pass need not cross whole maps.
        """
        cell_index = anchor_index.flatten() // self.anchors_per_cell
        patches = features.patches(image_indices(anchor_index), cell_index)
        kernel = self.conv.weight.permute(0, 2, 3, 1).flatten(1)
        hidden = F.relu(F.linear(patches.view(*anchor_index.shape, -1), kernel, self.conv.bias))
        in_cell = anchor_index[..., None] % self.anchors_per_cell
        logits = self.objectness(hidden).gather(2, in_cell)
        deltas = self.deltas(hidden).unflatten(2, (-1, 4)).take_along_dim(in_cell[..., None], dim=2)
        return logits.squeeze(2).float(), deltas.squeeze(2).float()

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
            grids.append(anchor_grid(base_anchors, rows, columns, step))
        return grids

    @torch.no_grad()
    def propose(self, features: Features, settings: RpnSettings | None = None) -> Proposals:
        """The batch's proposals. `settings` replaces the RPN's limits for this call."""
        settings = settings or self.settings
        pre_nms_count = settings.train_candidates if self.training else settings.test_candidates
        post_nms_count = settings.train_proposals if self.training else settings.test_proposals
        decoded, logits, anchor_index = self._top_candidates(features, pre_nms_count)
        clipped = clip_to_images(decoded.flatten(1, 2), features.image_sizes)
        is_large = boxes.sides(clipped).amin(dim=2) >= settings.min_proposal_size
        logits = logits.where(is_large.view_as(logits), -torch.inf)

        kept = batched_nms(clipped.view_as(decoded), logits, settings.rpn_nms_iou, post_nms_count)
        valid, kept = kept >= 0, kept.clamp(min=0)
        return Proposals(
            boxes=take_boxes(clipped, kept).where(valid[..., None], 0),
            logits=logits.flatten(1).gather(1, kept),
            anchors=anchor_index.flatten(1).gather(1, kept),
            valid=valid,
        )

    def predictions(self, features: Features, truth: GroundTruth) -> Predictions:
        """The RPN's outputs at a sample of the anchors, with their targets."""
        anchors = torch.cat(self.anchors(features))
        sampled = sample_anchors(anchors, truth, features.image_sizes, self.settings)
        chosen = anchors[sampled.indices]
        targets, labels = regression_targets(chosen, sampled.is_foreground, truth)
        logits, deltas = self.forward_at(features, sampled.indices)
        return Predictions(chosen, logits, labels, deltas, targets, sampled.valid)

    def losses(self, predicted: Predictions) -> dict[str, Tensor]:
        """The objectness and box losses: normalised within each image, then averaged."""
        _, logits, labels, deltas, targets, valid = predicted
        is_object = labels >= 0
        class_losses = F.binary_cross_entropy_with_logits(
            logits, is_object.float(), reduction="none"
        )
        box_losses = F.smooth_l1_loss(deltas, targets, beta=BOX_LOSS_BETA, reduction="none")
        return {
            "rpn_class": masked_mean(class_losses, valid),
            "rpn_box": masked_mean(box_losses.sum(dim=2), is_object, among=valid),
        }

    def _top_candidates(self, features: Features, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """(B, L, N, 4) boxes, (B, L, N) logits and (B, L, N) indices of each level's best anchors.

        N is at most `count`. A level with fewer anchors is padded with logits of -inf.
        """
        grids = self.anchors(features)
        count = cast(int, torch.sym_min(count, grids[0].shape[0]))  # `min`, for an export too
        levels, first_anchor = [], 0
        for level, anchors in zip(features.maps, grids, strict=True):
            logits, deltas = self(level)
            num_anchors = anchors.shape[0]
            padded = F.pad(logits, (0, count), value=-torch.inf)
            # In the anchors' order, which then breaks ties the same way in every kernel of NMS.
            top = padded.topk(count, sorted=False).indices.sort().values
            on_map = top.clamp(max=num_anchors - 1)
            decoded = boxes.decode(anchors[on_map], take_boxes(deltas, on_map))
            decoded = boxes.extend(decoded, self.settings.decode_offset)
            levels.append((decoded, padded.gather(1, top), first_anchor + on_map))
            first_anchor += num_anchors
        top_boxes, top_logits, top_anchors = zip(*levels, strict=True)
        return torch.stack(top_boxes, 1), torch.stack(top_logits, 1), torch.stack(top_anchors, 1)


def sample_anchors(
    anchors: Tensor, truth: GroundTruth, image_sizes: Tensor, settings: RpnSettings
) -> Sample:
    """Each image's sample of the (N, 4) anchors."""
    masks = match_anchors(anchors, truth, image_sizes, settings)
    keys = random_keys(truth.seeds, Draw.ANCHORS, torch.arange(len(anchors), device=anchors.device))
    return sample(masks, Quota.of_anchors(settings), keys)
