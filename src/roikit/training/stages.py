"""Each training scheme is a list of stages, and one loop runs them all."""

from dataclasses import dataclass
from typing import Literal

from roikit.settings.training import Scheme


@dataclass(frozen=True)
class Stage:
    name: str
    trains: tuple[str, ...]  # of backbone, rpn and head; the others stay bit-identical
    rois: Literal["rpn", "stored", "previous stage"] = "rpn"  # where the head's come from
    resets: Literal["nothing", "everything", "outputs"] = "nothing"  # what is learnt afresh
    ends_at: float = 1.0  # as a share of the whole budget


_EVERYTHING = ("backbone", "rpn", "head")

SCHEMES: dict[Scheme, tuple[Stage, ...]] = {
    "end-to-end": (Stage("end-to-end", _EVERYTHING),),
    "rpn": (Stage("rpn", ("backbone", "rpn")),),
    "fast-rcnn": (Stage("fast-rcnn", _EVERYTHING, "stored"),),
    "alternating": (
        Stage("rpn", ("backbone", "rpn"), ends_at=0.25),
        Stage("fast-rcnn", ("backbone", "head"), "previous stage", "everything", ends_at=0.6),
        Stage("rpn on the shared trunk", ("rpn",), ends_at=0.8),
        Stage("head on the shared trunk", ("head",), "previous stage", "outputs"),
    ),
}
