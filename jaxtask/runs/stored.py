"""What a frozen run keeps, so that it needs nothing else: its encoder and its heads."""

from pathlib import Path
from typing import Any

import numpy as np
from flax.serialization import msgpack_restore, msgpack_serialize

from jaxtask._core.errors import InputError
from jaxtask.features.network import NetworkEncoder, digest_of
from jaxtask.features.precomputed import Precomputed
from jaxtask.methods import Variables
from jaxtask.metrics import Head
from jaxtask.metrics.heads.head import HeldOut, Rule, Scaling
from jaxtask.training.devices import to_host
from jaxtask.training.folder import REMEDY

_FILE = "backbone.msgpack"


def encoder_files(encoder: NetworkEncoder | Precomputed) -> dict[str, bytes]:
    """A network's weights, or the features that stand in for one."""
    arrays = {"features": encoder.values} if isinstance(encoder, Precomputed) else to_host(encoder.variables)
    return {_FILE: msgpack_serialize(arrays)}


def read_encoder_arrays(folder: Path, digest: str) -> dict[str, Any]:
    """What ``encoder_files`` wrote, if it is unchanged."""
    try:
        arrays = msgpack_restore((folder / _FILE).read_bytes())
        sound = digest_of(arrays) == digest
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        sound = False
    if not sound:
        raise InputError(f"{folder / _FILE} is missing or damaged. {REMEDY}")
    return arrays


def as_variables(heads: dict[str, Head]) -> Variables:
    """The heads by their place. Shared landmarks are kept once, and each head has their number."""
    distinct = {id(head.rule.landmarks): head.rule.landmarks for head in heads.values()}
    stored = {
        str(place): {
            "choice": head.choice,
            "scaling": head.scaling._asdict(),
            "rule": head.rule._asdict() | {"landmarks": np.int32([*distinct].index(id(head.rule.landmarks)))},
            "held_out": head.held_out._asdict(),
        }
        for place, head in enumerate(heads.values())
    }
    return {"heads": stored, "landmarks": {str(place): x for place, x in enumerate(distinct.values())}}


def as_heads(variables: Variables, classes: dict[str, tuple[str, ...]]) -> dict[str, Head]:
    """The reverse, given the names of each task's classes."""
    heads = {}
    for place, (task, names) in enumerate(classes.items()):
        own = variables["heads"][str(place)]
        rule = Rule(**own["rule"] | {"landmarks": variables["landmarks"][str(own["rule"]["landmarks"])]})
        heads[task] = Head(
            own["choice"], Scaling(**own["scaling"]), rule, HeldOut(**own["held_out"]), names=names
        )
    return heads
