"""Networks in Flax Linen, and their pretrained weights."""

from jaxtask._core.framing import Framing
from jaxtask.models.backbones import BACKBONES, Backbone, Conv4, ResNet, make_backbone, normalise
from jaxtask.models.hub.clip import Clip, load_clip
from jaxtask.models.hub.images import Encoder, Head, Pretrained, load_encoder, load_resnet
from jaxtask.models.resnet12 import ResNet12
from jaxtask.models.transformer import VisionTransformer

__all__ = [
    "BACKBONES",
    "Backbone",
    "Clip",
    "Conv4",
    "Encoder",
    "Framing",
    "Head",
    "Pretrained",
    "ResNet",
    "ResNet12",
    "VisionTransformer",
    "load_clip",
    "load_encoder",
    "load_resnet",
    "make_backbone",
    "normalise",
]
