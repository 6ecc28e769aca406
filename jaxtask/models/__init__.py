"""Networks in Flax Linen, and their pretrained weights."""

from jaxtask.models.backbones import BACKBONES, Backbone, make_backbone, normalise
from jaxtask.models.clip import Clip, load_clip
from jaxtask.models.conv4 import Conv4
from jaxtask.models.pretrained import Head, Pretrained, load_resnet
from jaxtask.models.resnet import ResNet

__all__ = [
    "BACKBONES",
    "Backbone",
    "Clip",
    "Conv4",
    "Head",
    "Pretrained",
    "ResNet",
    "load_clip",
    "load_resnet",
    "make_backbone",
    "normalise",
]
