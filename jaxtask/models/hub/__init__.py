"""The files of a published model, from a folder or from Hugging Face, and its weights as a Flax tree."""

import json
import os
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
        cause = str(error.__cause__ or error).partition("\n")[0].rstrip(".")
        raise ConnectionError(
            f"{name} of {repository} is not in the Hugging Face cache and could not be downloaded ({cause}). "
            "Check the connection, or give a folder that holds the model's files."
        ) from error


def require_file(source: Source, *names: str) -> Path:
    """The first of ``names`` that the model has."""
    for name in names:
        if path := find_file(source, name):
            return path
    remedy = "Use a copy that has it, such as one written by `save_pretrained` of transformers."
    raise MissingError(f"The model {source} has no {names[0]}. {remedy}")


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
    return {name: tensor for path in weight_files(source) for name, tensor in _read_tensors(path).items()}


def _read_tensors(path: Path) -> dict[str, np.ndarray]:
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
        variables[(collection, *layers, leaf)] = jnp.asarray(tensor.astype(np.float32))
    if unused:
        raise _mismatch(source, f"{min(unused)} has no place in it")
    return unflatten_dict(variables)


def _mismatch(source: Source, cause: str) -> InputError:
    return InputError(
        f"The weights of {source} do not fit the standard network that its config.json names: {cause}. "
        "Choose a model without changes to the architecture."
    )
