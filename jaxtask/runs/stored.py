"""What a frozen run keeps, so that it needs nothing else: its encoder, its heads and their trust."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from flax.serialization import msgpack_restore, msgpack_serialize

from jaxtask._core.errors import InputError
from jaxtask.classify.trust import Trust
from jaxtask.features.network import NetworkEncoder
from jaxtask.features.precomputed import Precomputed
from jaxtask.methods import Variables
from jaxtask.metrics import Head
from jaxtask.metrics.heads.head import HeldOut, Rule, Scaling
from jaxtask.runs.data import Base
from jaxtask.training.devices import to_host
from jaxtask.training.folder import REMEDY

_FILE = "backbone.msgpack"


def encoder_files(encoder: Base) -> dict[str, bytes]:
    """A network's weights, a vocabulary, or the features that stand in for an encoder."""
    if isinstance(encoder, Precomputed):
        return {_FILE: msgpack_serialize({"features": encoder.values})}
    arrays = encoder.variables if isinstance(encoder, NetworkEncoder) else encoder.arrays
    return {_FILE: msgpack_serialize(to_host(arrays))}


def read_encoder(folder: Path, build: Callable[[dict[str, Any]], Base], digest: str) -> Base:
    """Rebuilds the encoder from what ``encoder_files`` wrote, and checks its digest."""
    try:
        if (encoder := build(msgpack_restore((folder / _FILE).read_bytes()))).digest == digest:
            return encoder
    except (FileNotFoundError, KeyError, ValueError, TypeError, AttributeError):
        pass
    raise InputError(f"{folder / _FILE} is missing or damaged. {REMEDY}")


def as_variables(heads: dict[str, Head], trust: Trust) -> Variables:
    """The heads and trust as variables to save. Landmarks that several heads share are stored once."""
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
    return {
        "heads": stored,
        "landmarks": {str(place): x for place, x in enumerate(distinct.values())},
        "trust": trust._asdict() | {"scaling": trust.scaling._asdict()},
    }


def as_trust(variables: Variables) -> Trust | None:
    """The ``Trust`` that ``as_variables`` stored, or None."""
    own = variables.get("trust")
    return own and Trust(**own | {"scaling": Scaling(**own["scaling"])})


def as_heads(variables: Variables, classes: dict[str, tuple[str, ...]]) -> dict[str, Head]:
    """Rebuilds the heads that ``as_variables`` stored, given each task's class names."""
    heads = {}
    for place, (task, names) in enumerate(classes.items()):
        own = variables["heads"][str(place)]
        rule = Rule(**own["rule"] | {"landmarks": variables["landmarks"][str(own["rule"]["landmarks"])]})
        heads[task] = Head(
            own["choice"], Scaling(**own["scaling"]), rule, HeldOut(**own["held_out"]), names=names
        )
    return heads
