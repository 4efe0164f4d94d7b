"""The weights that a run starts from: an ImageNet classifier's, another detector's, or none."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

from roikit.errors import DataError, SettingsError
from roikit.inference.importers import caffe, torchvision_fpn
from roikit.inference.model_file import Model
from roikit.model.backbone import pretrained
from roikit.model.backbone.caffe_nets import with_caffe_names
from roikit.model.backbone.trunks import Weights
from roikit.model.faster_rcnn import FasterRCNN
from roikit.roidb import class_names
from roikit.runtime.seeds import seed_torch
from roikit.settings.flat import flatten
from roikit.settings.presets import model_settings, preset_like
from roikit.settings.training import RunSettings, Settings
from roikit.utils.console import say
from roikit.utils.rng import Purpose

_FITTED_AFRESH = ("image_size", "max_size", "anchor_sizes", "anchor_ratios")


@dataclass(frozen=True)
class Start:
    origin: str = "none"
    implied: Mapping[str, Any] = field(default_factory=dict)  # settings that the weights need
    classifier: Weights | None = None
    detector: Model | None = None

    def network(self, settings: Settings, classes: tuple[str, ...]) -> FasterRCNN:
        seed_torch(settings.run.seed, Purpose.NETWORK)
        try:
            network = FasterRCNN(settings.model, len(classes), self.classifier)
            if self.detector:
                _transfer(self.detector, network, classes)
        except (KeyError, RuntimeError) as error:
            if self.origin == "none":
                raise
            cause = str(error).strip().splitlines()[-1].strip()
            message = f"these weights do not fit {settings.model.backbone.trunk}: {cause}"
            raise DataError.of("bad-file", self.origin, message) from None
        return network


def read_start(run: RunSettings, given: Mapping[str, Any], default_preset: str) -> Start:
    """It may download."""
    file, preset = run.weights, run.preset or default_preset
    if file == "none":
        return Start(implied={"preset": preset})
    if file == "imagenet":
        trunk = model_settings(preset, given).backbone.trunk
        state = pretrained.read_state(pretrained.fetch_imagenet(trunk))
        implied = {"preset": preset, **pretrained.imagenet_pixels(trunk)}
        return Start(file, implied, with_caffe_names(state))

    pretrained.refuse_tensorflow(file)
    if file.endswith(".caffemodel"):
        state = caffe.read_weights(file)
        if caffe.is_detector(state):
            count = len(state.get("cls_score.bias", "__")) - 1
            classes = run.classes or (None if count == 20 else _nameless(count))
            return _from_detector(caffe.convert(state, classes, file), run)
        preset = run.preset or caffe.preset_of(state, file)
        return Start(file, {"preset": preset, **caffe.PIXELS}, state)
    if Path(file).is_dir() or "provenance.trained_on" in (state := pretrained.read_state(file)):
        return _from_detector(Model.load(file), run)
    if count := torchvision_fpn.class_count(state):
        coco = FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"][1:]
        classes = run.classes or (coco if count == len(coco) else _nameless(count))
        return _from_detector(torchvision_fpn.convert(state, classes), run)
    return Start(file, {"preset": preset}, with_caffe_names(state))


def _nameless(count: int) -> tuple[str, ...]:
    say("These weights name no classes; to keep what they know, list theirs with --classes")
    return ("",) * count


def _from_detector(model: Model, run: RunSettings) -> Start:
    """Its network is kept. Sizes that were fitted to its data are fitted to the new data."""
    own = model.network.settings
    if run.preset and model_settings(run.preset, {}).backbone.neck != own.backbone.neck:
        raise SettingsError(f"{run.weights} is no {run.preset} network; leave the preset out")
    exact_anchors = own.rpn.base_anchors or own.rpn.round_anchors
    dropped = ("normalise_targets", "max_detections", *(() if exact_anchors else _FITTED_AFRESH))
    implied = {name: value for name, value in flatten(own).items() if name not in dropped}
    return Start(run.weights, {"preset": preset_like(own), **implied}, detector=model)


def _transfer(source: Model, network: FasterRCNN, classes: tuple[str, ...]) -> None:
    """Every weight, but of the rows for classes only those that share a name with a new class."""
    old, new = source.network.state_dict(), network.state_dict()
    old_label = torch.from_numpy(class_names.lookup(classes, source.classes))
    shared = torch.where(old_label >= 0)[0]
    for name, theirs in old.items():
        ours = new[name]
        if name.startswith("head.scores."):
            ours[0], ours[shared + 1] = theirs[0], theirs[old_label[shared] + 1]
        elif name in ("head.means", "head.stds") or (
            name.startswith("head.deltas.") and network.settings.head.class_specific_boxes
        ):
            by_class = theirs.view(len(source.classes), -1)
            ours.view(len(classes), -1)[shared] = by_class[old_label[shared]]
        elif ours.shape == theirs.shape:
            ours.copy_(theirs)
        elif not name.startswith(("rpn.objectness.", "rpn.deltas.")):  # these follow the anchors
            raise RuntimeError(f"{name} has another shape")
    if missing := new.keys() - old.keys():
        raise KeyError(min(missing))
    kept = ", ".join(classes[label] for label in shared) or "none of the classes"
    say(f"Starting from a trained detector, which knows {kept}")
