"""The second stage: it classifies each RoI and refines its box."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from roikit import boxes
from roikit.model.box_heads import BoxHead
from roikit.model.features import Features, image_indices
from roikit.model.nms import grouped_nms
from roikit.model.pooling import pool_rois
from roikit.model.sampling import sample_batch
from roikit.model.structures import Detections, GroundTruth, Proposals, RoiTargets
from roikit.settings.model import HeadSettings, RoiSettings
from roikit.targets.match import match
from roikit.targets.sample import Quota, roi_sample_masks

MIN_DETECTION_SIZE = 0.01
UNREFINED_WEIGHT = 0.5  # of the first pass's scores, so that NMS prefers the second's boxes


class _Candidates(NamedTuple):
    """What the head makes of one image's RoIs."""

    rois: Tensor  # (R, 4)
    scores: Tensor  # (R, K)
    deltas: Tensor  # (R, K, 4)


class RoiHead(nn.Module):
    """Scores K classes and the background, which comes first."""

    means: Tensor
    stds: Tensor

    def __init__(
        self, box_head: BoxHead, num_classes: int, settings: HeadSettings, sampling: RoiSettings
    ) -> None:
        super().__init__()
        self.settings, self.sampling = settings, sampling
        self.tail = box_head  # tf-faster-rcnn's word for it, and its key in model files
        num_regressors = num_classes if settings.class_specific_boxes else 1
        self.scores = nn.Linear(box_head.width, 1 + num_classes)
        self.deltas = nn.Linear(box_head.width, 4 * num_regressors)
        self.reset_outputs()
        # Deltas are learnt in units of these, which a model file keeps beside the weights.
        self.register_buffer("means", torch.tensor(sampling.target_means).repeat(num_classes, 1))
        self.register_buffer("stds", torch.tensor(sampling.target_stds).repeat(num_classes, 1))

    def reset_outputs(self) -> None:
        """Give the two output layers new random weights."""
        for layer, std in ((self.scores, 0.01), (self.deltas, 0.001)):
            nn.init.normal_(layer.weight, std=std)
            nn.init.zeros_(layer.bias)

    def forward(self, features: Features, rois: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Each image's (r, 4) RoIs -> (R, 1 + K) logits and (R, K, 4) deltas, all images joined."""
        pooled = pool_rois(features, torch.cat(rois), image_indices(rois), self.settings)
        return self.forward_pooled(pooled)

    def forward_pooled(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """(R, P, P, C) pooled features -> (R, 1 + K) logits and (R, K, 4) deltas."""
        hidden = self.tail(pooled)
        normalised = self.deltas(hidden).float().unflatten(1, (self.deltas.out_features // 4, 4))
        return self.scores(hidden).float(), normalised * self.stds + self.means

    def sample(
        self, proposals: Sequence[Proposals], ground_truth: Sequence[GroundTruth]
    ) -> list[RoiTargets]:
        """Each image's sampled RoIs, with their labels and regression targets."""
        all_candidates, matched = [], []
        for image_proposals, truth in zip(proposals, ground_truth, strict=True):
            # The objects are RoIs too. They carry training until the RPN has learnt.
            candidates = torch.cat([image_proposals.boxes, truth.boxes])
            matches = match(boxes.iou(truth.boxes, candidates))
            masks = roi_sample_masks(
                candidates, matches.overlaps, truth.ignored_boxes, self.sampling
            )
            all_candidates.append(candidates)
            matched.append((matches, masks))
        rngs = [truth.rng for truth in ground_truth]
        samples = sample_batch(matched, Quota.of_rois(self.sampling), rngs)

        targets = []
        for candidates, sample, truth in zip(all_candidates, samples, ground_truth, strict=True):
            labels = truth.labels[sample.objects]
            deltas = boxes.encode(candidates[sample.foreground], truth.boxes[sample.objects])
            rois = candidates[sample.indices]
            targets.append(RoiTargets(rois, labels, self._normalise(deltas, labels)))
        return targets

    def losses(self, features: Features, targets: Sequence[RoiTargets]) -> dict[str, Tensor]:
        """The class and box losses: normalised within each image, then averaged."""
        outputs = self._forward_by_image(features, [target.rois for target in targets])
        class_losses, box_losses = [], []
        for target, (logits, deltas) in zip(targets, outputs, strict=True):
            num_background = len(target.rois) - len(target.labels)
            labels = F.pad(target.labels + 1, (0, num_background))
            class_loss = F.cross_entropy(logits, labels, reduction="sum")
            class_losses.append(class_loss / max(len(labels), 1))
            box_losses.append(self._box_loss(deltas, target))
        return {"class": torch.stack(class_losses).mean(), "box": torch.stack(box_losses).mean()}

    def detect(
        self, features: Features, rois: list[Tensor], settings: HeadSettings | None = None
    ) -> list[Detections]:
        """Each image's detections from its (r, 4) RoIs. `settings` replaces the head's limits."""
        settings = settings or self.settings
        candidates, sizes = self._candidates(features, rois), features.image_sizes
        if settings.refine_rois:
            refined = self._candidates(features, list(map(_best_boxes, candidates, sizes)))
            candidates = list(map(_with_unrefined, refined, candidates))
        return [_postprocess(*image, settings) for image in zip(candidates, sizes, strict=True)]

    def _candidates(self, features: Features, rois: list[Tensor]) -> list[_Candidates]:
        outputs = self._forward_by_image(features, rois)
        return [
            _Candidates(image_rois, logits.softmax(dim=1)[:, 1:], deltas)
            for image_rois, (logits, deltas) in zip(rois, outputs, strict=True)
        ]

    def _forward_by_image(
        self, features: Features, rois: list[Tensor]
    ) -> list[tuple[Tensor, Tensor]]:
        """Each image's logits and deltas."""
        logits, deltas = self(features, rois)
        counts = [len(image_rois) for image_rois in rois]
        return list(zip(logits.split(counts), deltas.split(counts), strict=True))

    def _normalise(self, deltas: Tensor, labels: Tensor) -> Tensor:
        return (deltas - self.means[labels]) / self.stds[labels]

    def _box_loss(self, deltas: Tensor, target: RoiTargets) -> Tensor:
        num_foreground = len(target.labels)
        deltas = deltas[torch.arange(num_foreground, device=deltas.device), target.labels]
        error = self._normalise(deltas, target.labels) - target.deltas
        if self.settings.box_loss == "l1":
            loss = error.abs().sum() / max(4 * num_foreground, 1)
        else:
            loss = F.smooth_l1_loss(error, torch.zeros_like(error), reduction="sum")
            loss = loss / max(len(target.rois), 1)
        if self.settings.giou_weight:
            loss = loss + self.settings.giou_weight * self._giou_loss(deltas, target)
        return loss

    def _giou_loss(self, deltas: Tensor, target: RoiTargets) -> Tensor:
        """The mean 1 - GIoU of the objects and the foreground RoIs, moved by (F, 4) `deltas`."""
        rois, labels = target.rois[: len(deltas)], target.labels
        objects = boxes.decode(rois, target.deltas * self.stds[labels] + self.means[labels])
        losses = 1 - boxes.paired_giou(boxes.decode(rois, deltas), objects)
        return losses.sum() / max(len(rois), 1)


def _best_boxes(candidates: _Candidates, image_size: Sequence[int]) -> Tensor:
    """(R, 4): each RoI moved onto the box that the head predicts for its likeliest class."""
    (rois, scores, deltas), (height, width) = candidates, image_size
    best_deltas = deltas[torch.arange(len(deltas)), scores.argmax(dim=1)]
    return boxes.clip(boxes.decode(rois, best_deltas), width, height)


def _with_unrefined(refined: _Candidates, unrefined: _Candidates) -> _Candidates:
    """Both passes' candidates, since refining can draw two neighbours' RoIs onto one box."""
    demoted = unrefined._replace(scores=UNREFINED_WEIGHT * unrefined.scores)
    return _Candidates(*map(torch.cat, zip(refined, demoted, strict=True)))


def _postprocess(
    candidates: _Candidates, image_size: Sequence[int], settings: HeadSettings
) -> Detections:
    """One image's detections: thresholded, decoded, clipped and suppressed by class."""
    (rois, class_scores, deltas), (height, width) = candidates, image_size
    roi_index, labels = torch.where(class_scores > settings.score_floor)
    scores = class_scores[roi_index, labels]
    decoded = boxes.decode(rois[roi_index], deltas[roi_index, labels])
    clipped = boxes.clip(boxes.extend(decoded, settings.decode_offset), width, height)

    is_large = (boxes.sides(clipped) >= MIN_DETECTION_SIZE).all(dim=1)
    clipped, scores, labels = clipped[is_large], scores[is_large], labels[is_large]
    keep = grouped_nms(clipped, scores, labels, settings.nms_iou)[: settings.max_detections]
    return Detections(clipped[keep], scores[keep], labels[keep])
