"""Trunks as the PyTorch ports of Faster R-CNN build them, named as in `resnet101.jwyang`.

They have the layers of the plain networks, but stride and round elsewhere, as their weights expect.
"""

from typing import Any

from torch import nn

JWYANG, RUOTIANLUO = "jwyang", "ruotianluo"


def split_port(trunk: str) -> tuple[str, str]:
    """The plain network's name, and the port's, which is empty for any other trunk."""
    name, _, tag = trunk.rpartition(".")
    return (name, tag) if tag in (JWYANG, RUOTIANLUO) else (trunk, "")


def round_pooling_down(vgg: nn.Module) -> None:
    """Both ports take torchvision's VGG16, where Caffe's rounds sizes up."""
    for layer in vgg.modules():
        if isinstance(layer, nn.MaxPool2d):
            layer.ceil_mode = False


def stride_as_caffe(resnet: Any, port: str) -> None:
    """Move each bottleneck's stride to its first convolution. jwyang's pools as Caffe does, too."""
    for stage in (resnet.layer2, resnet.layer3, resnet.layer4):
        if hasattr(block := stage[0], "conv3"):
            block.conv1.stride, block.conv2.stride = block.conv2.stride, block.conv1.stride
    if port == JWYANG:
        resnet.maxpool = nn.MaxPool2d(3, 2, ceil_mode=True)
