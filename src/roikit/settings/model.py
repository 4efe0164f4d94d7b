"""Settings that define a network. A model file stores all of them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from roikit.settings.options import (
    NOT_EMPTY,
    Count,
    Fraction,
    ImageSide,
    NonNegative,
    PixelRange,
    Positive,
    PositiveCount,
    PositiveFraction,
    internal,
    option,
)

Stride = Literal[4, 8, 16, 32]
TokenStride = Annotated[int, Meta(ge=4, le=256)]
FeatureDropout = Annotated[float, Meta(ge=0, le=0.6)]
Box = tuple[float, float, float, float]

CUSTOM_TRUNK = "custom:"  # begins the name of a trunk that is a user's module

# Short names for `transformer`, and timm's.
DINOV2 = {f"dinov2-{size}": f"vit_{size}_patch14_dinov2.lvd142m" for size in ("small", "base")}


@dataclass(frozen=True)
class InputSettings:
    image_size: ImageSide = option(600, "the short side at which images are detected")
    max_size: ImageSide = 1000  # the longest side that a resized image may have
    pixel_range: PixelRange = ()  # as in training's batches

    pixel_mean: tuple[float, float, float] = internal((123.675, 116.28, 103.53))
    pixel_std: tuple[Positive, Positive, Positive] = internal((58.395, 57.12, 57.375))
    pad_to: PositiveCount = internal(32)


@dataclass(frozen=True)
class BackboneSettings:
    trunk: str = option("resnet18.a1_in1k", "a timm network, zf, vgg-m or vgg16")
    # Merge the trunk's stages into one map, build a pyramid, or use one as it is.
    neck: Literal["merge", "pyramid", "none"] = "pyramid"
    stride: Stride = 4  # the stride of the finest feature map
    trunk_stride: Stride = 32  # the stride of the deepest stage that is used
    frozen_stride: Count = 4  # freeze the stages up to this stride; 0 freezes none
    train_norms: bool = False  # let the trunk's batch norms train, as large batches allow
    channels: PositiveCount = 256  # channels of the neck's feature maps
    transformer: str = option("", "dinov2-small, dinov2-base or a timm ViT, for the merge neck")
    token_stride: TokenStride = 16  # pixels of the resized image across each ViT patch
    middle_tokens: bool = False  # read the ViT's middle block as well as its last
    feature_dropout: FeatureDropout = 0.0  # the share of the neck's input channels dropped

    frozen_convs: Count = internal(0)  # this many of the trunk's first convolutions are frozen too
    antialias_positions: bool = internal(False)  # resize DINOv2's positions as timm does, not Meta

    def __post_init__(self) -> None:
        object.__setattr__(self, "transformer", DINOV2.get(self.transformer, self.transformer))

    @property
    def is_trunk_frozen(self) -> bool:
        return self.frozen_stride >= self.trunk_stride

    @property
    def stage_strides(self) -> list[int]:
        """The strides of the trunk's stages that are used."""
        return [stride for stride in (4, 8, 16, 32) if self.stride <= stride <= self.trunk_stride]

    @property
    def level_strides(self) -> list[int]:
        """The strides of the feature maps that the RPN and the head read."""
        if self.neck == "pyramid":
            return [*self.stage_strides, 2 * self.trunk_stride]
        return [self.stride]


@dataclass(frozen=True)
class RpnSettings:
    anchor_sizes: Annotated[tuple[Positive, ...], NOT_EMPTY] = option(
        (32.0, 64.0, 128.0, 256.0, 512.0),
        "square roots of anchor areas in resized pixels; a pyramid shares them among its levels",
    )
    anchor_ratios: Annotated[tuple[Positive, ...], NOT_EMPTY] = option(
        (0.5, 1.0, 2.0), "anchor heights over widths"
    )
    anchors_per_image: PositiveCount = 256  # anchors sampled for the RPN's loss
    anchor_foreground_iou: PositiveFraction = 0.7  # minimum IoU of foreground anchors
    anchor_background_iou: Fraction = 0.3  # anchors below this IoU are background
    train_proposals: PositiveCount = 2000  # proposals kept for each image in training
    test_proposals: PositiveCount = 1000  # proposals kept for each image in detection

    round_anchors: bool = internal(False)  # to whole pixels, as the paper's code does
    # Exact anchors for the first cell of each level, in place of sizes and ratios.
    base_anchors: tuple[tuple[Box, ...], ...] = internal(())
    # "spread" steps by padded size // map size, which can be less than the stride.
    anchor_spacing: Literal["stride", "spread"] = internal("stride")
    rpn_channels: Count = internal(0)  # 0: as many as the feature maps have
    decode_offset: NonNegative = internal(0.0)  # pixels added to x2 and y2 of each decoded box
    anchor_foreground_share: Fraction = internal(0.5)
    anchors_per_object: PositiveCount = internal(1)  # its best k anchors are foreground too
    anchors_inside_only: bool = internal(False)  # ignore anchors that cross the image's edge
    rpn_nms_iou: Fraction = internal(0.7)
    min_proposal_size: NonNegative = internal(1e-3)
    train_candidates: PositiveCount = internal(2000)  # for each level, before NMS
    test_candidates: PositiveCount = internal(1000)


@dataclass(frozen=True)
class RoiSettings:
    """The sampling of RoIs, from live or stored proposals, and the scaling of their targets."""

    rois_per_image: PositiveCount = 128  # RoIs sampled for the head's loss
    foreground_share: Fraction = 0.25  # the maximum fraction of foreground RoIs
    foreground_iou: PositiveFraction = 0.5  # the minimum IoU of foreground RoIs
    background_iou: tuple[Fraction, Fraction] = (0.0, 0.5)  # IoU range of background RoIs
    # Scale box targets by fixed values, or by per-class statistics of stored proposals.
    normalise_targets: Literal["fixed", "empirical"] = "fixed"

    target_means: Box = internal((0.0, 0.0, 0.0, 0.0))
    target_stds: tuple[Positive, Positive, Positive, Positive] = internal((0.1, 0.1, 0.2, 0.2))


@dataclass(frozen=True)
class HeadSettings:
    # RoIAlign, RoI max pooling, or crop-and-resize.
    pooling: Literal["align", "max", "crop"] = "align"
    pool_size: PositiveCount = 7  # bins along each side of a pooled RoI
    head_width: PositiveCount = 1024  # units in the head's two hidden layers
    class_specific_boxes: bool = True  # regress a box for each class
    refine_rois: bool = False  # in detection, run the head again on its own boxes
    nms_iou: Fraction = 0.5  # the IoU threshold of per-class NMS
    max_detections: PositiveCount = 100  # weak detections are scored up to this many

    pool_samples: PositiveCount = internal(2)  # points per side of a bin; crop max-pools them
    pool_margin: Fraction = internal(0.0)  # context beyond each edge, as a share of the RoI's side
    pool_aligned: bool = internal(True)  # False omits the half-pixel shift, as early RoIAlign did
    # Where the PyTorch ports' RoIAlign samples a bin: once for each cell, or at its four corners.
    align_points: Literal["fixed", "adaptive", "corners"] = internal("fixed")
    tail: Literal["mlp", "trunk"] = internal("mlp")  # two layers, or the trunk's last stage
    second_width: Count = internal(0)  # units in the second hidden layer, if different
    dropout: Annotated[float, Meta(ge=0, lt=1)] = internal(0.0)
    dropout_rescales: bool = internal(True)  # False scales down in detection, not up in training
    decode_offset: NonNegative = internal(0.0)
    box_loss: Literal["l1", "smooth-l1"] = internal("l1")
    box_loss_beta: NonNegative = internal(1.0)  # the error at which smooth L1 turns linear
    giou_weight: NonNegative = internal(0.0)  # of a generalised IoU loss, beside `box_loss`
    score_floor: Fraction = internal(0.01)


@dataclass(frozen=True)
class ModelSettings:
    input: InputSettings = InputSettings()
    backbone: BackboneSettings = BackboneSettings()
    rpn: RpnSettings = RpnSettings()
    rois: RoiSettings = RoiSettings()
    head: HeadSettings = HeadSettings()
