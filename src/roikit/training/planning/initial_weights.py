"""The weights that a run starts from: an ImageNet classifier's, another detector's, or none."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn

from roikit.datasets.classic import PASCAL_CLASSES
from roikit.errors import DataError, SettingsError
from roikit.inference.importers import (
    caffe,
    classic,
    coco_detector,
    numpy_weights,
    pytorch_ports,
    torchvision_fpn,
)
from roikit.inference.model_file import Model
from roikit.legacy.checkout.anchors import Anchors
from roikit.legacy.checkout.experiment import Experiment, complete
from roikit.model.backbone import custom, ports, pretrained
from roikit.model.backbone.caffe_nets import CAFFE_NETS, with_caffe_names
from roikit.model.backbone.trunks import Weights
from roikit.model.network import Network
from roikit.roidb import class_names
from roikit.runtime.seeds import seed_torch
from roikit.settings.flat import apply, flatten
from roikit.settings.model import BackboneSettings
from roikit.settings.presets import closest_preset, model_settings
from roikit.settings.training import RunSettings, Settings
from roikit.utils.console import say
from roikit.utils.rng import Purpose

_FITTED_TO_DATA = ("image_size", "max_size", "anchor_sizes", "anchor_ratios")


@dataclass(frozen=True)
class InitialWeights:
    source: str  # the `weights` setting
    implied_settings: Mapping[str, Any]  # those that the weights need, the preset among them
    classifier: Weights | None = None
    detector: Model | None = None
    transformer: Weights | None = None
    backbone: nn.Module | None = None  # a user's trunk, with the weights that it has

    def merge_settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The implied settings, overridden by those that the user gave."""
        chosen = {name: value for name, value in given.items() if value is not None}
        return {**self.implied_settings, **chosen}

    def build_network(self, settings: Settings, classes: tuple[str, ...]) -> Network:
        """A network with these weights, and seeded random ones wherever they have none."""
        seed_torch(settings.run.seed, Purpose.NETWORK)
        try:
            trunk = copy.deepcopy(self.backbone)  # the user's own module never trains
            network = Network(settings.model, len(classes), self.classifier, trunk)
            if self.detector:
                _transfer_weights(self.detector, network, classes)
        except (KeyError, RuntimeError) as error:
            if self.source == "none":
                raise
            message = (
                f"these weights do not fit {settings.model.backbone.trunk}: {_last_line(error)}"
            )
            raise DataError.of("bad-file", self.source, message) from None
        if network.backbone.transformer and self.transformer:
            try:
                network.backbone.transformer.load_pretrained(self.transformer)
            except (KeyError, RuntimeError) as error:
                message = f"these weights do not fit {settings.model.backbone.transformer}"
                path = settings.run.transformer_weights or "the download"
                raise DataError.of("bad-file", path, f"{message}: {_last_line(error)}") from None
        return network


def read_initial_weights(
    given: Mapping[str, Any], preset: str, download: bool = True, backbone: nn.Module | None = None
) -> InitialWeights:
    """The weights that the settings `given` name, for `preset` unless they are a detector's.

    Without `download`, pretrained trunks and transformers are not fetched, and are left out.
    """
    run = apply(Settings(), given).run
    settings = model_settings(preset, given).backbone
    if backbone is None:
        return _read(run, settings, given, preset, download)
    if run.weights not in ("imagenet", "none"):
        detector = Model.load(run.weights, copy.deepcopy(backbone))
        return replace(_from_detector(detector, run), backbone=backbone)
    implied = {"preset": preset, **custom.implied_settings(backbone, settings.neck)}
    transformer = _transformer(run, settings, download and run.weights == "imagenet")
    return InitialWeights("none", implied, transformer=transformer, backbone=backbone)


def _transformer(run: RunSettings, settings: BackboneSettings, download: bool) -> Weights | None:
    """The weights of any transformer: those that the run names, or else the download."""
    if not (settings.transformer and (run.transformer_weights or download)):
        return None
    path = run.transformer_weights or pretrained.fetch(
        settings.transformer, "--transformer-weights"
    )
    return pretrained.read_state_dict(path)


def _read(
    run: RunSettings,
    backbone: BackboneSettings,
    given: Mapping[str, Any],
    preset: str,
    download: bool,
) -> InitialWeights:
    source = run.weights
    if source == "none":
        transformer = _transformer(run, backbone, download=False)
        return InitialWeights(source, {"preset": preset}, transformer=transformer)

    pretrained.refuse_tensorflow(source)
    if source.endswith((".caffemodel", ".npy")):
        return _from_caffe(run, given)
    if coco_detector.is_meant_by(source):
        return _from_detector(coco_detector.load(), run)
    if source != "imagenet" and Path(source).is_dir():
        return _from_detector(Model.load(source), run)
    trunk, port = ports.split_port(backbone.trunk)
    checkpoint: Mapping[str, Any] = {}
    if source != "imagenet" or download:
        path = pretrained.fetch(trunk) if source == "imagenet" else source
        checkpoint = pretrained.read_checkpoint(path)
    state = pretrained.state_dict_of(checkpoint)

    if "provenance.trained_on" in state:
        return _from_detector(Model.load(source), run)
    if num_classes := torchvision_fpn.count_classes(state):
        is_named = run.classes or torchvision_fpn.has_coco_classes(state)
        classes = run.classes if is_named else _unnamed(num_classes)
        return _from_detector(torchvision_fpn.convert_checkpoint(checkpoint, classes), run)
    if flavour := pytorch_ports.flavour_of(state):
        return _from_classic(pytorch_ports.read_weights(checkpoint, flavour, source), run, given)
    classifier = with_caffe_names(state) if trunk in CAFFE_NETS else state
    if source.endswith(".pth") and (port or source.endswith("_caffe.pth")):
        return _from_converted_caffe(classifier, backbone, preset, source)
    normalisation = pretrained.imagenet_pixel_stats(trunk) if timm.is_model(trunk) else {}
    implied = {"preset": preset, **normalisation}
    return InitialWeights(source, implied, classifier, None, _transformer(run, backbone, download))


def _from_caffe(run: RunSettings, given: Mapping[str, Any]) -> InitialWeights:
    reader = numpy_weights if run.weights.endswith(".npy") else caffe
    state = reader.read_weights(run.weights)
    if detector := caffe.as_detector(state, run.weights):
        return _from_classic(detector, run, given)
    preset = run.preset or caffe.preset_of(state, run.weights)
    return InitialWeights(run.weights, {"preset": preset, **classic.PIXEL_STATS}, state)


def _from_converted_caffe(
    classifier: Weights, backbone: BackboneSettings, preset: str, source: str
) -> InitialWeights:
    """One of the ports' ImageNet classifiers: Caffe's weights, under torchvision's names."""
    if backbone.neck != "none":
        raise SettingsError(f"{source} is from Caffe, and needs a preset such as vgg16 or res101")
    say(f"{source} is taken to be converted from Caffe, as the ports' ImageNet weights are")
    trunk = f"{backbone.trunk.partition('.')[0]}.{ports.JWYANG}"
    implied = {"preset": preset, "trunk": trunk, **classic.PIXEL_STATS}
    return InitialWeights(source, implied, pytorch_ports.taking_rgb(classifier))


def _from_classic(
    weights: classic.ClassicWeights, run: RunSettings, given: Mapping[str, Any]
) -> InitialWeights:
    """A detector of the originals or the ports, which can start a run whatever is unknown of it."""
    outputs = weights.outputs
    experiment = complete(Experiment(run.classes), weights.path, outputs)
    if not experiment.classes and outputs.num_classes != len(PASCAL_CLASSES):
        experiment = replace(experiment, classes=_unnamed(outputs.num_classes or 1))
    if outputs.num_anchors and not experiment.anchors and given.get("anchor_sizes"):
        ratios = Anchors.ratios if outputs.num_anchors % len(Anchors.ratios) == 0 else (1,)
        placeholders = Anchors((1,) * (outputs.num_anchors // len(ratios)), ratios)
        experiment = replace(experiment, anchors=placeholders)
    initial = _from_detector(classic.convert(weights, experiment), run)
    if given.get("anchor_sizes"):  # exact anchors would override them
        return replace(initial, implied_settings={**initial.implied_settings, "base_anchors": ()})
    return initial


def _last_line(error: Exception) -> str:
    return str(error).strip().splitlines()[-1].strip()


def _unnamed(num_classes: int) -> tuple[str, ...]:
    say("These weights name no classes; to keep what they know, list theirs with --classes")
    return ("",) * num_classes


def _from_detector(model: Model, run: RunSettings) -> InitialWeights:
    """A trained detector. Its network is kept, but its sizes are fitted to the new data."""
    stored = model.network.settings
    expected = model_settings(run.preset, {}).backbone if run.preset else stored.backbone
    has_transformer = bool(stored.backbone.transformer)
    if (expected.neck, bool(expected.transformer)) != (stored.backbone.neck, has_transformer):
        raise SettingsError(f"{run.weights} is no {run.preset} network; leave the preset out")
    refitted = ["normalise_targets", "max_detections"]
    if has_transformer:
        refitted += ["frozen_stride", "token_stride", "feature_dropout"]
    if not (stored.rpn.base_anchors or stored.rpn.round_anchors):  # exact anchors must stay
        refitted += _FITTED_TO_DATA
    implied = {name: value for name, value in flatten(stored).items() if name not in refitted}
    return InitialWeights(
        run.weights, {"preset": closest_preset(stored), **implied}, detector=model
    )


def _transfer_weights(source: Model, network: Network, classes: tuple[str, ...]) -> None:
    """Copy every weight; of the rows for classes, only those that `classes` also names."""
    old_state, new_state = source.network.state_dict(), network.state_dict()
    old_label_of = torch.from_numpy(class_names.lookup(classes, source.classes))
    new_labels = torch.where(old_label_of >= 0)[0]
    old_labels = old_label_of[new_labels]
    per_class = ["head.means", "head.stds"]
    if network.settings.head.class_specific_boxes:
        per_class += ["head.deltas.weight", "head.deltas.bias"]
    for name, old in old_state.items():
        new = new_state[name]
        if name.startswith("head.scores."):  # the background comes first
            new[0], new[new_labels + 1] = old[0], old[old_labels + 1]
        elif name in per_class:
            new.view(len(classes), -1)[new_labels] = old.view(len(source.classes), -1)[old_labels]
        elif new.shape == old.shape:
            new.copy_(old)
        elif not name.startswith(("rpn.objectness.", "rpn.deltas.")):  # these follow the anchors
            raise RuntimeError(f"{name} has another shape")
    if missing := new_state.keys() - old_state.keys():
        raise KeyError(min(missing))
    known = ", ".join(classes[label] for label in new_labels) or "none of the classes"
    say(f"Starting from a trained detector, which knows {known}")
