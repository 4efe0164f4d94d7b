"""Opening the detector that a command names, with what the command knows about it."""

import argparse
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from roikit.datasets.checkout import anchors
from roikit.datasets.checkout.anchors import Anchors
from roikit.datasets.checkout.experiment import Experiment
from roikit.datasets.checkout.prototxt import Graph
from roikit.legacy import config, edits
from roikit.legacy.commands.parser import device_of
from roikit.legacy.datasets.imdb import imdb as Imdb
from roikit.legacy.datasets.pascal_voc import warn_if_order_is_guessed
from roikit.utils.console import say, warn

if TYPE_CHECKING:
    from roikit.inference import Detector
    from roikit.inference.model_file import Model

_POLL_SECONDS = 10


def load_detector(weights: str, parsed: argparse.Namespace, imdb: Imdb) -> "Detector":
    """The detector, once its file exists. Weights that name no classes get those of `imdb`."""
    from roikit.inference import Detector
    from roikit.inference.importers import is_foreign
    from roikit.inference.predictor import Predictor
    from roikit.model.backbone.pretrained import refuse_tensorflow
    from roikit.runtime.compute import Compute
    from roikit.settings.training import ComputeSettings

    # Old shell scripts still ask for a snapshot by its old suffix.
    candidates = [Path(weights), Path(weights).with_suffix(".safetensors")]
    # The originals read any --wait as true, and tf-faster-rcnn never waits.
    waits = not config.flavour.follows_tf and parsed.wait.lower() not in ("", "0", "false", "no")
    while waits and not any(path.exists() for path in candidates):
        refuse_tensorflow(weights)
        say(f"Waiting for {weights} to exist (--wait False gives up instead)")
        time.sleep(_POLL_SECONDS)
    path = next((path for path in candidates if path.exists()), candidates[0])
    classes = imdb.classes[1:] if is_foreign(path) else None
    model = open_model(path, classes, getattr(parsed, "definition", None))
    if classes:
        warn_if_order_is_guessed(imdb, path)
    return Detector(Predictor(model, Compute.choose(ComputeSettings(device_of(parsed)))))


def open_model(path: Path, classes: Sequence[str] | None, definition: str | None) -> "Model":
    """The model at `path`. Another tool's file is completed by `cfg` and by its `definition`."""
    from roikit.inference.importers import is_foreign, load_model

    if not is_foreign(path):
        if definition:
            say("--def is not needed: a snapshot of roikit's holds its network and its anchors")
        return load_model(path)
    graph = Graph.read(definition) if definition and os.path.exists(definition) else None
    if definition and not graph:
        warn(f"there is no {definition}, so it cannot tell the anchors")
    found: Anchors | None = None  # they are then looked for in the checkout's definitions
    is_given = any(key.startswith("ANCHOR") for key in config.given)
    if graph or is_given or config.flavour.follows_tf:
        found = edits.anchors_in_force(anchors.from_graph(graph) if graph else {})
    experiment = Experiment(classes, found, config.flattened(), edits.state.checkout)
    return load_model(path, classes, experiment)
