"""From examples to features: one protocol, a file for each kind of encoder, and cached extraction."""

from jaxtask.features.encoder import Encoder

__all__ = ["Encoder"]
