"""What was read from a dataset, remembered for as long as none of its files changes."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple
from pathlib import Path
from typing import Any

from roikit.datasets.assemble import Reading
from roikit.datasets.discovery.location import Site
from roikit.datasets.discovery.tree import Tree
from roikit.errors import DataError, Problem
from roikit.roidb import Objects, RoiDB
from roikit.utils import cache
from roikit.utils.cache import Cached
from roikit.utils.files import fingerprint

_SECOND = 10**9
_FILE_CLOCK_TICK = 0.02  # seconds; two edits within one tick can get the same change time
_NAMES = ("classes", "category_ids", "paths", "image_ids")


class Memory:
    """An entry depends on every file of every folder that the readers have listed."""

    def __init__(self, site: Site, settings: object) -> None:
        self._site = site
        self._identity = (site.root, site.file, site.home, site.images, site.names, settings)
        self._began: int | None = None

    def recall(self, question: object, answer: Callable[[], Cached]) -> Cached:
        key = (self._identity, question)
        if (known := cache.fetch(key)) and self._is_current(*known.facts["sources"]):
            return known._replace(facts=known.facts["answer"])
        if self._began is None:
            self._began = time.time_ns()
            time.sleep(_FILE_CLOCK_TICK)  # so that any edit from here on is dated after `_began`
        found = answer()
        folders = list(map(str, self._site.tree.listings))
        signature, last_change = self._survey(self._site.tree, folders)
        # Some file systems count in steps of two seconds.
        if last_change + (0 if last_change % _SECOND else 2 * _SECOND) < self._began:
            facts = {"sources": [folders, signature], "answer": found.facts}
            cache.store(key, found._replace(facts=facts))
        return found

    def _is_current(self, folders: list[str], signature: str) -> bool:
        try:
            return self._survey(Tree(), folders)[0] == signature
        except DataError:
            return False

    def _survey(self, tree: Tree, folders: list[str]) -> tuple[str, int]:
        """A hash of what the folders hold, and when the last of it changed."""
        digest, last_change = hashlib.sha256(), 0
        for folder in folders:
            digest.update(ascii(tree.listing(Path(folder))).encode())
        for file in self._files(tree, folders):
            _, modified, changed, _ = facts = fingerprint(file)
            digest.update(repr(facts).encode())
            last_change = max(last_change, modified if os.name == "nt" else changed)
        return digest.hexdigest(), last_change

    def _files(self, tree: Tree, folders: list[str]) -> Iterator[str]:
        yield from (str(own) for own in (self._site.file, self._site.names) if own)
        for folder in folders:
            yield from (folder + os.sep + name for name in tree.listing(Path(folder)).files)


def packed(reading: Reading) -> Cached:
    db = reading.db
    facts = {name: getattr(db, name) for name in _NAMES}
    facts["problems"] = [list(map(astuple, own)) for own in (db.warnings, reading.errors)]
    return Cached(facts, {"sizes": db.sizes, "offsets": db.offsets, **db.objects._asdict()})


def unpacked(entry: Cached) -> Reading:
    facts, arrays = entry
    warnings, errors = map(_problems, facts["problems"])
    classes, category_ids, paths, image_ids = (tuple(facts[name]) for name in _NAMES)
    objects = Objects(*(arrays[name] for name in Objects._fields))
    columns = arrays["sizes"], arrays["offsets"], objects
    return Reading(RoiDB(classes, category_ids, paths, image_ids, *columns, warnings), errors)


def _problems(rows: Iterable[list[Any]]) -> tuple[Problem, ...]:
    return tuple(Problem(*row) for row in rows)
