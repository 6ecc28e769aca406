"""Names of ``jaxtask.runs``, kept at their original import path."""

from jaxtask.runs import Features, extract_features

__all__ = ["Features", "extract_features"]
