"""A published model's files, from a folder or from Hugging Face, and its weights as Flax variables."""

import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.serialization import msgpack_restore
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError
from safetensors.numpy import load_file

from jaxtask._core.errors import InputError, MissingError
from jaxtask.models.transformer import ACTIVATIONS, Tower

Source = str | os.PathLike[str]

LAYER_NAMES = {
    r"^encoder\.layer\.": "encoder.layers.",
    r"attention\.(?:attention|self)\.([qkv])[a-z]+": r"self_attn.\1_proj",
    r"attention\.output\.dense": "self_attn.out_proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
    r"\.(layernorm_before|norm1|attention\.output\.LayerNorm)": ".layer_norm1",
    r"\.(layernorm_after|norm2|output\.LayerNorm)": ".layer_norm2",
}
"""From the names of BERT, ViT and DINOv2 to those of CLIP, which the transformers here bear."""

_STANDARD_TRANSFORMER = {
    "use_swiglu_ffn": False,
    "qkv_bias": True,
    "num_channels": 3,
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "auto_map": None,
}
_TORCH_LEAVES = {
    "kernel": "weight",
    "scale": "weight",
    "embedding": "weight",
    "mean": "running_mean",
    "var": "running_var",
}
_PATIENCE = 5  # seconds
_BUFFERS = ("num_batches_tracked", "position_ids")
_log = logging.getLogger(__name__)


class UnsupportedError(InputError):
    """The Flax networks here would not compute what this model does. transformers itself may."""


class _MissingFileError(UnsupportedError, MissingError):
    """The model lacks a file that is needed here. transformers may do without it."""


def unsupported(source: Source, cause: str) -> UnsupportedError:
    """The error for a model that no network here matches."""
    return UnsupportedError(f"jaxtask has no Flax network for {source}: {cause}.")


def find_file(source: Source, name: str) -> Path | None:
    """One file of a model, or None if it has none of that name. A download is made once and kept."""
    folder = Path(source).expanduser()
    if folder.is_file():
        raise NotADirectoryError(f"{source} is a file. Give the folder with config.json and the weights.")
    if not folder.is_dir():
        if not isinstance(source, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@.*)?", source):
            raise MissingError(
                f"There is no model folder {source}. Give a folder, or a Hugging Face name (owner/model)."
            )
        folder = _download(source, name)
    return folder / name if (folder / name).is_file() else None


def pinned(source: Source) -> Source:
    """A Hugging Face name with its commit, so that all files come from that one. A folder stays as it is."""
    if Path(source).expanduser().is_dir():
        return source
    return f"{str(source).partition('@')[0]}@{require_file(source, 'config.json').parent.name}"


def _download(source: str, name: str) -> Path:
    """The model's folder in Hugging Face's cache, which then holds ``name`` if the model has that file."""
    from huggingface_hub import errors, get_cached_repo_tree, snapshot_download, try_to_load_from_cache
    from huggingface_hub.utils import disable_progress_bars

    repository, _, revision = source.partition("@")
    snapshot = partial(snapshot_download, repository, revision=revision or None, allow_patterns=name)
    cached = partial(try_to_load_from_cache, repository, revision=revision or None)
    try:
        if isinstance(config := cached("config.json"), str) and cached(name) is not None:
            return Path(config).parent  # It has the file, or a record that the model has none.
        with suppress(errors.CachedRepoTreeNotFoundError, errors.LocalEntryNotFoundError):
            get_cached_repo_tree(repository, revision=revision or None)  # This list shows what is absent.
            config = None  # Any file that it lists is worth waiting for.
            return Path(snapshot(local_files_only=True))
        small, offline = name.endswith((".json", ".txt")), config and is_offline(repository)
        with disable_progress_bars() if small else nullcontext():
            folder = Path(snapshot(local_files_only=True) if offline else snapshot())
    except errors.RevisionNotFoundError as error:
        raise MissingError(
            f"{repository} has no revision {revision!r}. Give a branch, tag or commit."
        ) from error
    except (errors.HFValidationError, errors.RepositoryNotFoundError) as error:
        raise MissingError(
            f"{repository} is neither a folder nor a model that Hugging Face lets you read. "
            "Check the spelling; for a private or gated model, run `hf auth login`."
        ) from error
    except (errors.LocalEntryNotFoundError, errors.HTTPError) as error:
        cause = str(error.__cause__ or error).partition("\n")[0].rstrip(".")
        raise ConnectionError(
            f"{name} of {repository} is not in the Hugging Face cache and could not be downloaded ({cause}). "
            "Check the connection, or give a folder that holds the model's files."
        ) from error
    if not (folder / name).is_file():  # Offline, in a copy that another program has made.
        _log.warning("The cached copy of %s has no %s, so it is taken to have none.", repository, name)
    return folder


@cache
def is_offline(repository: str) -> bool:
    """Whether the Hub fails to answer promptly. Its library would wait without limit, for each file anew."""
    from huggingface_hub import model_info

    try:
        model_info(repository, timeout=_PATIENCE)
    except Exception:  # The errors of its HTTP library differ between versions.
        return True
    return False


def require_file(source: Source, *names: str) -> Path:
    """The first of ``names`` that the model has."""
    for name in names:
        if path := find_file(source, name):
            return path
    remedy = "Use a copy that has it, such as one written by `save_pretrained` of transformers."
    raise _MissingFileError(f"The model {source} has no {names[0]}. {remedy}")


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Reports a failure to make sense of a model's file as damage to that file."""
    try:
        yield
    except (SafetensorError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error}). Download or save the model again.") from error


def read_config(source: Source, name: str = "config.json") -> dict[str, Any]:
    """A JSON file of settings that the model must have."""
    with parsing(path := require_file(source, name)):
        return {**json.loads(path.read_bytes())}


def optional_config(source: Source, name: str) -> dict[str, Any]:
    """The values that a file of settings states, if the model has that file."""
    config = read_config(source, name) if find_file(source, name) else {}
    return {key: value for key, value in config.items() if value is not None}


def require_standard(config: Mapping[str, Any], standard: Mapping[str, Any], source: Source) -> None:
    """Refuses a variant of a network: one whose configuration departs from these values."""
    for name, value in standard.items():
        if config.get(name, value) != value:
            raise unsupported(source, f"its {name} is {config[name]!r}")


def read_tower(config: Mapping[str, Any], source: Source) -> Tower:
    """The sizes of a transformer. A variant that would compute something else is refused."""
    require_standard(config, _STANDARD_TRANSFORMER, source)
    if config["hidden_act"] not in ACTIVATIONS:
        raise unsupported(source, f"its hidden_act is {config['hidden_act']!r}")
    return Tower(*(config[name] for name in Tower._fields))


def read_weights(source: Source) -> dict[str, np.ndarray]:
    """The model's learned tensors, from one file or from shards, named and laid out as in PyTorch."""
    path = require_file(source, "model.safetensors", "model.safetensors.index.json", "flax_model.msgpack")
    if path.suffix != ".json":
        return read_tensors(path)
    with parsing(path):
        names = {Path(name).name for name in json.loads(path.read_bytes())["weight_map"].values()}
    shards = (read_tensors(require_file(source, name)) for name in sorted(names))
    return {name: tensor for shard in shards for name, tensor in shard.items()}


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """The learned tensors in one file of weights, named and laid out as in PyTorch."""
    with parsing(path):
        tensors = (
            _as_torch(msgpack_restore(path.read_bytes())) if path.suffix == ".msgpack" else load_file(path)
        )
    return {name: tensor for name, tensor in tensors.items() if not name.endswith(_BUFFERS)}


def _as_torch(params: dict[str, Any]) -> dict[str, np.ndarray]:
    return {
        ".".join((*layers, _TORCH_LEAVES.get(leaf, leaf))): (
            np.moveaxis(tensor, (-2, -1), (1, 0)) if leaf == "kernel" else tensor
        )
        for (*layers, leaf), tensor in flatten_dict(params).items()
    }


def renamed(tensors: Mapping[str, np.ndarray], rules: Mapping[str, str]) -> dict[str, np.ndarray]:
    """The tensors, with each of these regular expressions replaced in their names, in order."""
    for pattern, replacement in rules.items():
        tensors = {re.sub(pattern, replacement, name): tensor for name, tensor in tensors.items()}
    return dict(tensors)


def read_tokenizer(
    content: bytes, origin: object, limit: int | None = None, side: str = "Right", **normaliser: bool
) -> Any:
    """The tokenizer in a ``tokenizer.json``. It pads nothing, and cuts one ``side`` only at a ``limit``."""
    from tokenizers import Tokenizer

    truncation = limit and {"max_length": limit, "strategy": "LongestFirst", "direction": side, "stride": 0}
    try:
        settings = json.loads(content) | {"padding": None, "truncation": truncation}
        if normaliser:
            settings["normalizer"] |= normaliser
        tokenizer = Tokenizer.from_str(json.dumps(settings))
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # Needed from 1.0 on.
    except Exception as error:  # Before 1.0, the library raises nothing more specific.
        raise InputError(
            f"{origin} is not a tokenizer ({error}). Download or save the model again."
        ) from error


def from_torch(
    init: Callable[..., Any],
    inputs: Sequence[np.ndarray],
    tensors: Mapping[str, np.ndarray],
    source: Source,
    rename: Callable[[str], str] = str,
) -> dict[str, Any]:
    """Float32 variables like those of ``init(key, *inputs)``, from PyTorch's tensors. Each must be used.

    ``rename`` turns a layer's dotted path in the Flax module into its name in PyTorch.
    """
    shapes = jax.eval_shape(init, jax.random.key(0), *inputs)
    unused, variables = dict(tensors), {}
    for (collection, *layers, leaf), wanted in flatten_dict(shapes).items():
        name = f"{rename('.'.join(layers))}.{_TORCH_LEAVES.get(leaf, leaf)}".lstrip(".")
        if name not in unused:
            raise _mismatch(source, f"{name} is missing")
        tensor = unused.pop(name)
        if leaf == "kernel" and tensor.ndim > 1:
            tensor = np.moveaxis(tensor, (1, 0), (-2, -1))
        if tensor.shape != wanted.shape:
            raise _mismatch(source, f"{name} has the shape {tensors[name].shape}")
        variables[(collection, *layers, leaf)] = jnp.asarray(tensor, jnp.float32)
    if unused:
        raise _mismatch(source, f"{min(unused)} has no place in it")
    return unflatten_dict(variables)


def _mismatch(source: Source, cause: str) -> InputError:
    return unsupported(source, f"its weights do not fit the network that its config.json names ({cause})")
