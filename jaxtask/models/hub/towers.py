"""What published transformers of images and of text have in common: their sizes, and their layers' names."""

from collections.abc import Mapping
from typing import Any

from jaxtask.models import hub
from jaxtask.models.transformer import ACTIVATIONS, Tower

LAYER_NAMES = {
    r"^encoder\.layer\.": "encoder.layers.",
    r"attention\.(?:attention|self)\.([qkv])[a-z]+": r"self_attn.\1_proj",
    r"attention\.output\.dense": "self_attn.out_proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
    r"\.(layernorm_before|norm1|attention\.output\.LayerNorm)": ".layer_norm1",
    r"\.(layernorm_after|norm2|output\.LayerNorm)": ".layer_norm2",
}
"""From the names of BERT, ViT and DINOv2 to those of CLIP, which the networks here bear."""

_STANDARD = {
    "use_swiglu_ffn": False,
    "qkv_bias": True,
    "num_channels": 3,
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "auto_map": None,
}


def read_tower(config: Mapping[str, Any], source: hub.Source) -> Tower:
    """The sizes of a transformer. A variant that would compute something else is refused."""
    odd = [name for name, standard in _STANDARD.items() if config.get(name, standard) != standard]
    if config["hidden_act"] not in ACTIVATIONS:
        odd.append("hidden_act")
    if odd:
        raise hub.unsupported(source, f"its {odd[0]} is {config[odd[0]]!r}")
    return Tower(*(config[name] for name in Tower._fields))
