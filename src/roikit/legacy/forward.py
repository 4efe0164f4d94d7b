"""A `Detector` run as the originals run a net: on BGR pixels, within the limits of `cfg.TEST`."""

from dataclasses import replace

import cv2
import numpy as np
import torch

from roikit.inference import Detector
from roikit.legacy.config import cfg
from roikit.legacy.geometry import edges
from roikit.legacy.train.recipe import limit
from roikit.roidb.classic_files import TO_EDGES


class Forward:
    """One image at one scale. Boxes are inclusive, in the image's own pixels."""

    def __init__(self, net: Detector, im: np.ndarray, scale: float) -> None:
        self._net, self._scale = net, scale
        rgb = cv2.resize(im[..., ::-1].astype(np.float32), None, fx=scale, fy=scale)
        self._sizes = [rgb.shape[:2]]
        with net.predictor.inference_mode() as network:
            self._features = network.extract_features(self._upload(rgb)[None], self._sizes)

    def proposals(self) -> tuple[np.ndarray, np.ndarray]:
        """(R, 4) boxes and (R, 1) scores."""
        test = cfg.TEST
        takes_top = test.get("MODE") == "top"
        with self._net.predictor.inference_mode("rpn") as network:
            limits = replace(
                network.rpn.settings,
                test_candidates=limit(test.RPN_TOP_N if takes_top else test.RPN_PRE_NMS_TOP_N),
                test_proposals=limit(test.RPN_TOP_N if takes_top else test.RPN_POST_NMS_TOP_N),
                rpn_nms_iou=1.0 if takes_top else test.RPN_NMS_THRESH,
                min_proposal_size=max(test.get("RPN_MIN_SIZE", 0) * self._scale, 1),
            )
            (found,) = network.rpn.propose(self._features, limits)
        boxes = (found.boxes.cpu().numpy() - TO_EDGES) / self._scale
        return boxes, found.logits.sigmoid().cpu().numpy()[:, None]

    def outputs(self, rois: np.ndarray) -> np.ndarray:
        """For (R, 4) RoIs, (R, K, 5): each class's deltas and score. The background's are first."""
        with self._net.predictor.inference_mode("head") as network:
            logits, deltas = network.head(self._features, [self._upload(edges(rois * self._scale))])
        scores = logits if cfg.TEST.SVM else logits.softmax(dim=1)
        deltas = torch.nn.functional.pad(deltas, (0, 0, 1, 0))
        return torch.cat([deltas, scores[..., None]], dim=2).cpu().numpy()

    def _upload(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self._net.predictor.compute.device, torch.float32)
