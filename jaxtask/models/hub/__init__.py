"""The files of a published model, from a folder or from Hugging Face, and its weights as a Flax tree."""

import json
import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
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
from jaxtask._core.files import typed

Source = str | os.PathLike[str]

_TORCH_LEAVES = {
    "kernel": "weight",
    "scale": "weight",
    "embedding": "weight",
    "mean": "running_mean",
    "var": "running_var",
}
_UNLEARNED = ("num_batches_tracked", "position_ids")
_log = logging.getLogger(__name__)


class UnsupportedError(InputError):
    """The Flax networks here would not compute what this model does. transformers itself may."""


class _LackingError(UnsupportedError, MissingError): ...


def unsupported(source: Source, cause: str) -> UnsupportedError:
    """The error for a model that no network here matches."""
    return UnsupportedError(f"jaxtask has no Flax network for {source}: {cause}.")


def find_file(source: Source, name: str) -> Path | None:
    """One file of a model, or None if it has none of that name. A download is made once and kept."""
    folder = Path(source).expanduser()
    if folder.is_dir():
        return folder / name if (folder / name).is_file() else None
    if folder.exists():
        raise NotADirectoryError(f"{source} is a file. Give the folder with config.json and the weights.")
    if (
        not isinstance(source, str)
        or folder.is_absolute()
        or source.startswith(".")
        or source.partition("@")[0].count("/") != 1
    ):
        raise MissingError(
            f"There is no model folder {source}. Give a folder, or a Hugging Face name (owner/model)."
        )
    return _download(source, name)


def _download(source: str, name: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    repository, _, revision = source.partition("@")
    cached = try_to_load_from_cache(repository, name, revision=revision or None)
    if cached is not None:  # Either its path, or a record that the model has no such file.
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(hf_hub_download(repository, name, revision=revision or None))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.RevisionNotFoundError as error:
        raise MissingError(
            f"{repository} has no revision {revision!r}. Give a branch, a tag or a commit."
        ) from error
    except errors.HFValidationError as error:
        raise MissingError(f"{source} is neither a folder nor a Hugging Face name (owner/model).") from error
    except errors.RepositoryNotFoundError as error:
        raise MissingError(
            f"{repository} is neither a folder nor a model that Hugging Face lets you read. "
            "Check the spelling; for a private or gated model, run `hf auth login`."
        ) from error
    except (errors.LocalEntryNotFoundError, errors.HTTPError) as error:
        answer = getattr(error.__cause__ or error, "response", None)
        if _is_absent(repository, revision or None, name, getattr(answer, "status_code", None)):
            return None
        cause = str(error.__cause__ or error).partition("\n")[0].rstrip(".")
        raise ConnectionError(
            f"{name} of {repository} is not in the Hugging Face cache and could not be downloaded ({cause}). "
            "Check the connection, or give a folder that holds the model's files."
        ) from error


def _is_absent(repository: str, revision: str | None, name: str, status: int | None) -> bool:
    """Whether a model lacks a file that failed to download, by the HTTP status or else the cached copy."""
    import huggingface_hub as hub

    if not isinstance(hub.try_to_load_from_cache(repository, "config.json", revision=revision), str):
        return False
    if status:  # A mirror may say no more than this.
        return status == 404
    try:
        return name not in [file.path for file in hub.get_cached_repo_tree(repository, revision=revision)]
    except Exception:  # Older versions have neither the list nor a class for its absence.
        _log.warning("The cached copy of %s has no %s. Offline, it is taken to have none.", repository, name)
        return True


def require_file(source: Source, *names: str) -> Path:
    """The first of ``names`` that the model has."""
    for name in names:
        if path := find_file(source, name):
            return path
    remedy = "Use a copy that has it, such as one written by `save_pretrained` of transformers."
    raise _LackingError(f"The model {source} has no {names[0]}. {remedy}")


def read_config(source: Source) -> dict[str, Any]:
    """The model's ``config.json``."""
    return read_settings(require_file(source, "config.json"))


def optional_settings(source: Source, name: str) -> dict[str, Any]:
    """The values that a file of settings states, if the model has that file."""
    path = find_file(source, name)
    return {key: x for key, x in read_settings(path).items() if x is not None} if path else {}


def read_settings(path: Path) -> dict[str, Any]:
    """A JSON file of settings."""
    try:
        settings = json.loads(path.read_bytes())
    except ValueError:
        settings = None
    if not isinstance(settings, dict):
        raise InputError(f"{path} is not a JSON file of settings. Download or save the model again.")
    return settings


def weight_files(source: Source) -> list[Path]:
    """The model's one file of weights, or its shards."""
    path = require_file(source, "model.safetensors", "model.safetensors.index.json", "flax_model.msgpack")
    if path.suffix != ".json":
        return [path]
    shards = typed(
        read_settings(path).get("weight_map"), dict[str, str], f"{path} is damaged", "Save the model again."
    )
    return [require_file(source, Path(name).name) for name in sorted(set(shards.values()))]


def read_weights(source: Source) -> dict[str, np.ndarray]:
    """All of the model's learned tensors, named and laid out as in PyTorch."""
    return {name: tensor for path in weight_files(source) for name, tensor in read_tensors(path).items()}


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """The learned tensors in one file of weights, named and laid out as in PyTorch."""
    try:
        tensors = (
            _as_torch(msgpack_restore(path.read_bytes())) if path.suffix == ".msgpack" else load_file(path)
        )
    except (SafetensorError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). Download or save the model again.") from error
    return {name: tensor for name, tensor in tensors.items() if not name.endswith(_UNLEARNED)}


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


def read_tokenizer(content: bytes, origin: object, limit: int | None = None) -> Any:
    """The tokenizer in a ``tokenizer.json``. It pads nothing, and truncates only at a ``limit`` of tokens."""
    from tokenizers import Tokenizer

    cut = limit and {"max_length": limit, "strategy": "LongestFirst", "direction": "Right", "stride": 0}
    try:
        tokenizer = Tokenizer.from_str(json.dumps(json.loads(content) | {"padding": None, "truncation": cut}))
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
