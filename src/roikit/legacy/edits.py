"""Following the edits of the checkout that the working directory lies in, and saying so."""

import copy
import os
import re
import reprlib
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from roikit.errors import DataError, SettingsError
from roikit.legacy import config
from roikit.legacy.box_ops import generate_anchors
from roikit.legacy.checkout import Checkout, anchors, shown
from roikit.legacy.checkout.anchors import CONFIG_KEYS, Anchors, Sourced
from roikit.legacy.checkout.imdbs import ImdbDefinition, Imdbs
from roikit.legacy.checkout.symbols import Unknown
from roikit.legacy.config import Flavour, cfg
from roikit.utils.console import say, warn

_STOCK_GENERATOR = generate_anchors.__defaults__
# Edits to the first kind of file are followed or reported one by one.
_READ_FILES = re.compile(r"\b(config|factory|pascal_voc|generate_anchors)\.py$")
_PARTLY_READ_FILES = re.compile(
    r"^tools/|^lib/datasets/|(proposal|anchor_target)_layer(_tf)?\.py$|VGGnet_\w+\.py$"
)
_REPLACED_FILES = re.compile(
    r"lib/(fast_rcnn|model|rpn\w*|layer_utils|roi_data_layer|nms|utils)/"
    r"|lib/datasets/(coco|imdb|voc_eval|ds_utils)\.py"
    r"|tools/(train\w*_net|train_faster_rcnn_alt_opt|test_net|reval)\.py"
)
_MACHINE_KEYS = ("GPU_ID", "USE_GPU_NMS")  # Faster-RCNN_TF sets them if it finds a compiler
_MAX_LISTED = 8


@dataclass
class _State:
    checkout: Checkout | None = None
    runs_imdbs: bool = False  # whether a dataset's own class may be imported
    config_anchors: dict[str, Any] = field(default_factory=dict)  # config.py's, perhaps `Unknown`
    code_anchors: Sourced = field(default_factory=dict)  # before --cfg and --set
    told: set[str] = field(default_factory=set)


state = _State()


def follow(flavour: Flavour, checkout: Checkout | None, runs_own_code: bool = False) -> None:
    """Set `cfg` to the flavour's defaults, with the checkout's edits if there is one."""
    forget()
    config.reset(flavour, checkout.root if checkout else None)
    if checkout is None:
        return
    state.checkout = checkout
    tell(f"{checkout.root} is a checkout of {checkout.flavour}: its values are read, not its code")
    if flavour.config_file != checkout.flavour.config_file:
        tell(f"the command is one of {flavour}, so that config.py does not apply", warn)
    _follow_config(checkout, flavour)
    try:
        _follow_anchors(checkout, flavour)
    except DataError as error:  # it is raised again only where anchors are needed
        tell(str(error), warn)
    _warn_of_edited_code(checkout, runs_own_code)


def forget() -> None:
    vars(state).update(vars(_State()))
    generate_anchors.__defaults__ = _STOCK_GENERATOR


def tell(message: str, report: Callable[[str], None] = say) -> None:
    """Print a message about the checkout, once."""
    if message not in state.told:
        state.told.add(message)
        report(shown(message))


def imdbs() -> Imdbs | None:
    """The checkout's datasets, under `cfg` as it is now."""
    return Imdbs(state.checkout.root, copy.deepcopy(cfg)) if state.checkout else None


def tell_about(imdb: ImdbDefinition) -> None:
    """Report where a dataset's definition departs from the stock one."""
    stock_folder = os.path.join(cfg.DATA_DIR, f"VOCdevkit{imdb.year}", f"VOC{imdb.year}")
    subtracted = [1 - shift for shift in imdb.pixel_shifts]
    edits = {
        f"the classes {', '.join(imdb.classes[1:]) if imdb.classes else ''}": imdb.classes,
        f"the folder {imdb.data_path}": imdb.data_path not in (None, stock_folder),
        f"the extension {imdb.image_ext}": imdb.image_ext not in (None, ".jpg"),
        "difficult objects are kept": imdb.use_diff,
        "objects of other classes are left out": imdb.drops_other_classes,
        f"the XML's corners less {subtracted}": any(imdb.pixel_shifts),
        f"the numbers {imdb.class_to_ind}": imdb.class_to_ind,
        f"AP is at IoU {imdb.ovthresh}": imdb.ovthresh not in (None, 0.5),
    }
    if imdb.file and imdb.kind == "voc" and any(edits.values()):
        tell(f"From {imdb.file}: {'; '.join(edit for edit, is_made in edits.items() if is_made)}")
    if imdb.classes and not re.search("back|bg|none|null", imdb.classes[0], re.IGNORECASE):
        tell(f"{imdb.file}: the first class, {imdb.classes[0]}, is the background", warn)
    for edit in imdb.unfollowed:
        tell(f"{edit} is not followed", warn)


def anchors_in_force(from_graph: Sourced) -> Anchors:
    """The anchors of --cfg and --set, else of the network's definition, else of the checkout."""
    if np.ravel(cfg.get("FEAT_STRIDE", anchors.STRIDE)).tolist() != [anchors.STRIDE]:
        raise SettingsError(f"FEAT_STRIDE is {cfg.FEAT_STRIDE}, but the stock trunks have 16")
    given = [name for name, key in CONFIG_KEYS.items() if key in config.given]
    values, origin = dict(cfg), ""
    for name, (value, file) in (_late_anchors([*given, *from_graph]) | from_graph).items():
        key = CONFIG_KEYS[name]
        if key not in config.given:
            values[key], origin = value, str(file)
        elif not np.array_equal(value, cfg[key]):
            tell(f"{key} is given as {cfg[key]}, which overrides the {name} of {file}", warn)
    found = Anchors.of(values, origin)
    if origin and found != Anchors():
        tell(f"From {origin}: anchors of {found}")
    return found


def _late_anchors(settled: list[str]) -> Sourced:
    """The anchors that the code takes from keys of its own, which --cfg or --set have changed."""
    if state.checkout is None:
        return {}
    values = copy.deepcopy(cfg)
    values.update({k: v for k, v in state.config_anchors.items() if k not in config.given})
    found = anchors.from_code(state.checkout.root, values, config.flavour.follows_tf, settled)
    unsettled = {name: values[key] for name, key in CONFIG_KEYS.items() if name not in settled}
    file = state.checkout.root / config.flavour.config_file
    anchors.require_known({name: (value, file) for name, value in unsettled.items()})
    anchors.require_known(found)
    before = {name: value for name, (value, _) in state.code_anchors.items()}
    return {
        name: (value, file)
        for name, (value, file) in found.items()
        if not np.array_equal(value, before.get(name, getattr(Anchors, name)))
    }


def _follow_config(checkout: Checkout, flavour: Flavour) -> None:
    file, before = checkout.root / flavour.config_file, config.flattened()
    values, skipped = checkout.config(flavour)
    for line in skipped:
        tell(f"{line} is not followed", warn)
    for key, value in list(values.items()):
        if isinstance(value, Unknown):
            del values[key]
            message = f"line {value.line}: {key} cannot be told without running it"
            error = DataError.of("bad-config", value.file, message)
            if key in CONFIG_KEYS.values():
                state.config_anchors[key] = value
            if key not in _MACHINE_KEYS:
                tell(f"{error}, so it stays {before.get(key, 'unset')}", warn)
    config.set_defaults(values, origin=shown(file))
    changed = [
        f"{key} = {_brief(value)}"
        for key, value in config.flattened().items()
        if key not in before or not np.array_equal(before[key], value)
    ]
    if changed:
        tell(f"From {file}: {', '.join(changed)}")


def _follow_anchors(checkout: Checkout, flavour: Flavour) -> None:
    root, values = checkout.root, copy.deepcopy(cfg)
    state.code_anchors = anchors.from_code(root, values, flavour.follows_tf)
    for name, (value, file) in anchors.edited(state.code_anchors).items():
        if isinstance(value, Unknown):
            tell(f"{value}: the anchors' {name} are left to the prototxt or --set", warn)
            continue
        state.config_anchors.setdefault(CONFIG_KEYS[name], cfg[CONFIG_KEYS[name]])
        numbers = np.ravel(value).tolist()
        cfg[CONFIG_KEYS[name]] = numbers[0] if name == "base_size" else numbers
        tell(f"From {file}: the anchors' {name} {cfg[CONFIG_KEYS[name]]}")
    defaults = anchors.generator_defaults(root, values)
    for name, (value, file) in defaults.items():
        is_edited = name in anchors.edited(defaults) and not isinstance(value, Unknown)
        if is_edited and not np.array_equal(value, cfg[CONFIG_KEYS[name]]):
            used = f"the network passes its own, {cfg[CONFIG_KEYS[name]]}"
            tell(f"{file}: its default {name} have no effect, since {used}", warn)
    known = {name: value for name, (value, _) in defaults.items() if not isinstance(value, Unknown)}
    generate_anchors.__defaults__ = tuple(
        known.get(name, getattr(Anchors, name)) for name in ("base_size", "ratios", "scales")
    )


def _warn_of_edited_code(checkout: Checkout, runs_own_code: bool) -> None:
    """Name the Python files that git knows to be edited, and that are neither read nor run."""
    if not ((checkout.root / ".git").exists() and shutil.which("git")):
        return
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "--modified", "--", "*.py"]
    listing = subprocess.run(command, cwd=checkout.root, capture_output=True, text=True).stdout
    files = [file for file in listing.splitlines() if not _READ_FILES.search(file)]
    if runs_own_code:
        files = [file for file in files if _REPLACED_FILES.match(file)]
    read_in_part = [file for file in files if _PARTLY_READ_FILES.search(file)]
    if read_in_part:
        taken = "only the values that are named here are taken from"
        tell(f"{taken} {_listed(read_in_part)}; other edits there have no effect", warn)
    if unread := [file for file in files if file not in read_in_part]:
        tell(f"edits to the code of {_listed(unread)} are not followed", warn)


def _listed(files: list[str]) -> str:
    more = f" and {len(files) - _MAX_LISTED} more" if len(files) > _MAX_LISTED else ""
    return ", ".join(files[:_MAX_LISTED]) + more


def _brief(value: Any) -> str:
    plain = value.ravel().tolist() if isinstance(value, np.ndarray) else value
    return value if isinstance(value, str) and value else reprlib.repr(plain)
