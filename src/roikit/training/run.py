"""A run from start to finish: check the data, fit the settings, train, and leave the files."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from roikit import fitting
from roikit.console import say
from roikit.errors import SettingsError
from roikit.files import StrPath, write_text
from roikit.inference import Detector
from roikit.inference.model_file import Model
from roikit.model.compute import Compute
from roikit.roidb import RoiDB
from roikit.settings.data import SourceSettings
from roikit.settings.flat import apply, flatten, gather, write_config
from roikit.settings.training import Settings
from roikit.training import start
from roikit.training.curves import draw_curves
from roikit.training.data import RunData, prepare
from roikit.training.folder import RunFolder
from roikit.training.log import Log
from roikit.training.loop import Loop
from roikit.training.pace import Pace


def train(
    db: RoiDB,
    val: RoiDB | None = None,
    out: StrPath | None = None,
    *,
    config: StrPath | None = None,
    **settings: Any,
) -> Detector:
    """Train on `db`, leave the run in the folder `out`, and return its best detector.

    `settings` are those of docs/settings.md, such as `minutes=3`. They override the TOML file
    `config`. Without `val`, a share of `db` is held back to choose the best weights.
    """
    for name in settings.keys() & flatten(SourceSettings()).keys() - {"skip_bad"}:
        raise SettingsError(f"{name} says how a dataset is read; give it to roikit.load")
    name = Path(os.path.commonpath(db.paths)).name if len(db) else ""
    folder = RunFolder(out) if out else RunFolder.unused(name or "run")
    return run(db, val, folder, gather(config, settings), started=time.monotonic())


def run(
    db: RoiDB, val: RoiDB | None, folder: RunFolder, given: Mapping[str, Any], started: float
) -> Detector:
    """`started` is the `time.monotonic` from which a budget in minutes counts."""
    asked = apply(Settings(), given)
    compute = Compute.choose(asked.compute)
    if not asked.process.overwrite:
        folder.refuse_if_used()
    data = prepare(db, val, asked)
    default_preset = "r50-fpn" if compute.device.type == "cuda" else "fast"
    settings = fitting.resolve(data.train.db, given, default_preset)

    before_download = time.monotonic()
    weights = start.weights_file(settings)
    started += time.monotonic() - before_download
    model = Model(
        start.first_network(settings, db.classes, weights), db.classes, provenance=data.provenance
    )

    _announce(data, settings, compute)
    _record(folder, data, settings)
    val_sample = data.val_sample(settings)
    pace = Pace(settings, len(data.train.db), len(val_sample or ()), started)
    with Log(folder.metrics) as log:
        Loop(model, data.train.db, val_sample, settings, compute, folder, pace, log).run()
    draw_curves(log.records, folder.curves)
    return Detector(Model.load(folder.model), compute)


def _announce(data: RunData, settings: Settings, compute: Compute) -> None:
    db, model = data.train.db, settings.model
    shown = ", ".join(db.classes[:12]) + (", ..." if len(db.classes) > 12 else "")
    say(f"Training on {len(db)} images with {len(db.objects.labels)} objects: {shown}")
    if data.val is None:
        say("No images to validate on, so the last weights are kept")
    else:
        count, total = min(len(data.val.db), settings.run.val_images), len(data.val.db)
        some = "" if count == total else f"{count} of "
        say(f"Validating on {some}{total} {'held-back ' if data.held_back else ''}images")
    budget = next(f"{limit:g} {unit}" for unit, limit in vars(settings.budget).items() if limit)
    say(f"Preset {settings.run.preset} on {compute}, for {budget}")
    say(
        f"Image size {model.input.image_size} (at most {model.input.max_size}), "
        f"stride {model.backbone.stride}, anchor sizes {_listed(model.rpn.anchor_sizes)}, "
        f"ratios {_listed(model.rpn.anchor_ratios)}"
    )


def _record(folder: RunFolder, data: RunData, settings: Settings) -> None:
    folder.clear()
    # Process settings stay out, or using this file as a config could overwrite a run unasked.
    lasting = {k: v for k, v in flatten(settings).items() if k not in vars(settings.process)}
    write_config(folder.settings, lasting)
    if data.val and data.held_back:
        write_text(folder.held_back, "".join(f"{path}\n" for path in data.val.db.paths))


def _listed(values: tuple[float, ...]) -> str:
    return " ".join(f"{value:g}" for value in values)
