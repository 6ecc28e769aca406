"""Networks in Flax Linen, and their pretrained weights."""

from jaxtask._core.framing import Framing
from jaxtask.models.architectures.backbones import BACKBONES, Backbone, make_backbone, normalise
from jaxtask.models.architectures.conv4 import Conv4
from jaxtask.models.architectures.resnet import ResNet
from jaxtask.models.architectures.transformer import VisionTransformer
from jaxtask.models.hub.clip import Clip, load_clip
from jaxtask.models.hub.encoders import Encoder, load_encoder
from jaxtask.models.hub.resnets import Head, Pretrained, load_resnet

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
