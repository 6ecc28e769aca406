"""Networks in Flax Linen, and their pretrained weights."""

from jaxtask._core.framing import Framing
from jaxtask.models.backbones import BACKBONES, Backbone, make_backbone, normalise
from jaxtask.models.clip import Clip, load_clip
from jaxtask.models.conv4 import Conv4
from jaxtask.models.encoders import Encoder, load_encoder
from jaxtask.models.pretrained import Head, Pretrained, load_resnet
from jaxtask.models.resnet import ResNet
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
    "VisionTransformer",
    "load_clip",
    "load_encoder",
    "load_resnet",
    "make_backbone",
    "normalise",
]
