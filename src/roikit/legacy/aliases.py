"""An import hook for the originals' module names, so that we ship no package called `utils`."""

import importlib
import os
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from roikit.errors import RoikitError, SettingsError
from roikit.legacy import config
from roikit.legacy.defaults import Flavour

NO_CAFFE = (
    "roikit replaces Caffe: remove `import caffe` and calls such as caffe.set_mode_gpu(), and "
    "load a network with roikit.Detector.load(path) in place of caffe.Net(...)"
)

# The originals' modules by package, each with the module of `roikit.legacy` that serves it.
_DATASETS = ("coco", "factory", "imdb", "pascal_voc", "voc_eval")
_COMMON_PACKAGES = {
    "datasets": {name: f"datasets.{name}" for name in _DATASETS} | {"ds_utils": "box_ops"},
    "roi_data_layer": {
        "layer": "layers.roi_data",
        "minibatch": "layers.minibatch",
        "roidb": "roidb",
    },
    "nms": dict.fromkeys(("cpu_nms", "gpu_nms", "py_cpu_nms"), "box_ops"),
    "utils": {"blob": "layers.blob", "cython_bbox": "box_ops", "timer": "timer"},
}
_FAST_RCNN = {
    "bbox_transform": "box_ops",
    "config": "config",
    "nms_wrapper": "box_ops",
    "test": "inference",
}
_RPN = {"generate": "inference", "generate_anchors": "box_ops"}
_LAYERS = ("anchor_target_layer", "proposal_layer", "proposal_target_layer")
_FLAVOUR_PACKAGES = {
    Flavour.PY: {
        "fast_rcnn": _FAST_RCNN | {"train": "train.entry_points"},
        "rpn": _RPN | dict.fromkeys(_LAYERS, "layers.rpn_layers"),
    },
    Flavour.TF: {
        "model": _FAST_RCNN | {"train_val": "train.entry_points"},
        "layer_utils": _RPN
        | dict.fromkeys((*_LAYERS, "proposal_top_layer", "snippets"), "layers.tf_rpn_layers"),
    },
    Flavour.FRTF: {
        "fast_rcnn": _FAST_RCNN | {"train": "train.entry_points"},
        "rpn_msr": _RPN
        | {name + suffix: "layers.rpn_layers" for name in _LAYERS for suffix in ("", "_tf")},
    },
}


def packages_of(flavour: str) -> dict[str, dict[str, str]]:
    """An original's packages, each as a map from its module names to `roikit.legacy`'s."""
    return _COMMON_PACKAGES | _FLAVOUR_PACKAGES[Flavour(flavour)]


def install(flavour: str = "py-faster-rcnn") -> None:
    """Make an original's module names import. Another flavour replaces it, and resets `cfg`."""
    if flavour not in list(Flavour):
        raise SettingsError(f"unknown flavour {flavour!r}; choose from {', '.join(Flavour)}")
    finder = _Finder(Flavour(flavour))
    installed = _installed_finder()
    if installed and installed.flavour == flavour:
        return
    for package in finder.packages.keys() & sys.modules.keys():
        if not (installed and package in installed.packages):
            raise RoikitError(
                f"{sys.modules[package]!r} is already imported, and {flavour} has a package of "
                f"that name; call install() before importing `{package}`, or rename it"
            )
    uninstall()
    config.reset(finder.flavour)
    sys.meta_path.insert(0, finder)


def uninstall() -> None:
    if finder := _installed_finder():
        sys.meta_path.remove(finder)
        for name in list(sys.modules):
            if name.partition(".")[0] in finder.packages:
                del sys.modules[name]


def _installed_finder() -> "_Finder | None":
    return next((finder for finder in sys.meta_path if isinstance(finder, _Finder)), None)


class _Finder(MetaPathFinder, Loader):
    """Resolves an old name to our module itself, not a copy, so that patching it takes effect."""

    def __init__(self, flavour: Flavour) -> None:
        self.flavour = flavour
        self.packages = packages_of(flavour)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == "caffe" and not PathFinder.find_spec(name):
            raise ModuleNotFoundError(NO_CAFFE, name=name)
        if name in self.packages:
            # Modules that users added to such a package, like datasets/mine.py, still import.
            folders = [os.path.join(folder, name) for folder in sys.path]
            spec = ModuleSpec(name, self, is_package=True)
            spec.submodule_search_locations = list(filter(os.path.isdir, folders))
            return spec
        is_stub = name == "_init_paths" and not PathFinder.find_spec(name)
        return ModuleSpec(name, self) if is_stub or self._real_name(name) else None

    def exec_module(self, module: ModuleType) -> None:
        if real_name := self._real_name(module.__name__):
            sys.modules[module.__name__] = importlib.import_module(f"roikit.legacy.{real_name}")

    def _real_name(self, name: str) -> str | None:
        package, _, module = name.partition(".")
        return self.packages.get(package, {}).get(module)
