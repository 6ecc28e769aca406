"""The names of ``jaxtask.runs`` under their first path."""

from jaxtask.runs import Features, extract_features

__all__ = ["Features", "extract_features"]
