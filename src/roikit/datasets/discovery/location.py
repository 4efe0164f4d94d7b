"""Where to look for labels and images, given what the user named."""

import os
from functools import cached_property
from pathlib import Path

from roikit.datasets.discovery.finder import ImageFinder
from roikit.datasets.discovery.tree import Tree
from roikit.errors import DataError
from roikit.settings.data import SourceSettings
from roikit.utils.files import StrPath

LABEL_FOLDERS = {"annotations", "annotation", "anns", "labels", "label", "xml", "xmls"}


class Site:
    def __init__(self, data: StrPath, settings: SourceSettings, tree: Tree) -> None:
        given = existing(data)
        base = given if given.is_dir() else given.parent
        labels = existing(settings.labels, base) if settings.labels else given
        self.tree = tree
        self.file = None if labels.is_dir() else labels
        self.root = labels if labels.is_dir() else labels.parent
        # Images lie beside a folder such as annotations/, not in it.
        self.home = base.parent if base.name.lower() in LABEL_FOLDERS else base
        self.images = existing(settings.images, base) if settings.images else None
        self.names = existing(settings.names, base) if settings.names else None
        self.finder = ImageFinder(tree, self.images or self.home)

    @cached_property
    def folders(self) -> list[Path]:
        """Those that may hold labels."""
        return list(self.tree.walk(self.root))


def existing(path: StrPath, base: Path | None = None) -> Path:
    """An absolute path, from one that is relative to the working directory or else to `base`."""
    written = os.path.expanduser(path)
    for candidate in (written, os.path.join(base or "", written)):
        if os.path.exists(candidate):
            return Path(os.path.abspath(candidate))
    raise DataError.of("missing-file", path, "no such file or folder")
