"""A user's request for a run: the images, the settings and any parts of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from roikit.batches.user_transform import TransformFunction
from roikit.datasets.selection import TrainingImages, TrainingSources
from roikit.errors import SettingsError
from roikit.model.network import LossFunction
from roikit.settings.flat import apply
from roikit.settings.training import Settings
from roikit.training.stages import Stage
from roikit.utils.files import StrPath


@dataclass(frozen=True)
class Custom:
    """The parts of a run that a user gives from Python."""

    transform: TransformFunction | None = None
    backbone: nn.Module | None = None
    loss: LossFunction | None = None
    callbacks: Sequence[object] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """The given parts that change what a run learns."""
        names = ("transform", "backbone", "loss")
        return tuple(name for name in names if getattr(self, name) is not None)

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The `given` settings, with those that these parts imply."""
        if missing := [name for name in given.get("custom", ()) if name not in self.names]:
            raise SettingsError(f"these settings are of a run with its own {missing[0]}; pass it")
        if self.transform is not None and given.get("cached_views"):
            raise SettingsError("a transform cannot act on cached features; give cached_views=0")
        uncached = {"cached_views": 0} if self.transform is not None else {}
        return {**given, **uncached, "custom": self.names}


@dataclass(frozen=True)
class TrainRequest:
    images: TrainingImages
    given: Mapping[str, Any]  # the settings that the user chose
    out: StrPath | None
    name: str = "run"  # of its folder under runs/, if there is no `out`
    stages: Sequence[Stage] = ()  # in place of the scheme's
    sources: TrainingSources | None = None  # where the images were read from, if that is known
    custom: Custom = Custom()

    @property
    def settings(self) -> Settings:
        """The given settings over the defaults. No preset or fitted value is among them."""
        return apply(Settings(), self.given)

    def completed(self) -> "TrainRequest":
        """A copy with the implied settings. It has stored proposals if its scheme uses them."""
        given, db = self.custom.settings(self.given), self.images.db
        path = given.get("proposals")
        scheme = given.get("scheme", "fast-rcnn" if path or db.proposals else None)
        if scheme == "fast-rcnn":
            if not (path or db.proposals):
                raise SettingsError("fast-rcnn needs stored proposals; give them with --proposals")
            given["scheme"], db = scheme, db.with_proposals(path) if path else db
        elif path:
            raise SettingsError(f"the scheme {scheme} takes no stored proposals; fast-rcnn does")
        else:
            db = replace(db, proposals=None)
        return replace(self, images=self.images._replace(db=db), given=given)

    def reloaded(self, **source_settings: Any) -> "TrainRequest":
        """A copy whose images are read again from `sources`, with these settings changed."""
        assert self.sources is not None
        changed = replace(self, given={**self.given, **source_settings})
        return replace(changed, images=self.sources.load(changed.settings.source)).completed()
