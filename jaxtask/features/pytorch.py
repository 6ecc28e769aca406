"""Models with no Flax network here, run by transformers in PyTorch. A repository's own code is never run."""

import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError, MissingError
from jaxtask._core.notes import Note
from jaxtask._core.progress import track
from jaxtask.data import Dataset
from jaxtask.data.dataset import require_images, require_texts
from jaxtask.data.inputs import read_whole
from jaxtask.features import StoredEncoder
from jaxtask.features.text import token_notes
from jaxtask.models import hub
from jaxtask.models.hub.sentences import pooled, prompted, read_recipe

INSTALL = "pip install 'jaxtask[torch]'"
_BATCH, _BATCH_ON_GPU = 16, 64
_lock = threading.RLock()  # A tokenizer of transformers changes its own state in every call.


class PyTorchEncoder(StoredEncoder):
    """A PyTorch encoder. Its settings name the ``model`` and ``revision`` (a commit or a folder's digest)."""

    kind = "transformers"

    @classmethod
    def load(
        cls, source: hub.Source, config: Mapping[str, Any], text: bool, cause: object
    ) -> "PyTorchEncoder":
        """Loads a model with transformers. ``cause`` says why it cannot run in Flax."""
        _require_extra(cause)
        if (folder := Path(source).expanduser()).is_dir():
            model, revision = str(folder.absolute()), _digest_of(folder)
        else:
            model, _, revision = str(hub.pinned(source)).partition("@")
        config = {**config, **(config.get("text_config") or {})}
        recipe, dense = read_recipe(source, config) if text else ({}, {})
        encoder = cls({"model": model, "revision": revision, "text": text, **recipe}, {"dense": dense})
        encoder.settings["parameters"] = encoder._loaded[0].num_parameters()
        if hasattr(encoder._loaded[0], "get_text_features") and (recipe.get("steps") or "width" in recipe):
            raise InputError(f"jaxtask cannot follow the modules of {source}. Give its features as .npy.")
        return encoder

    @property
    def needs(self) -> str:
        """A sentence on what must be installed to open a run that uses this encoder."""
        return (
            f"This run does not hold its encoder. It needs {self.settings['model']} at revision "
            f"{self.settings['revision']}, and PyTorch with transformers: {INSTALL}"
        )

    @cached_property
    def _loaded(self) -> tuple[Any, Any, bool]:
        """The network, its processor, and whether its pooling layer has trained weights."""
        name, revision = self.settings["model"], self.settings["revision"]
        _require_extra(f"The encoder is {name} at revision {revision}.")
        import torch
        import transformers

        if Path(name).is_absolute() and not (Path(name).is_dir() and _digest_of(Path(name)) == revision):
            raise MissingError(f"The model {name} has moved or changed. Put it back, or train the run again.")
        offline = Path(name).is_absolute() or hub.is_offline(name)
        options = {"revision": revision, "trust_remote_code": False, "local_files_only": offline}
        reader = transformers.AutoTokenizer if self.settings["text"] else transformers.AutoImageProcessor
        with _lock, _running(name):
            network, found = transformers.AutoModel.from_pretrained(
                name, dtype=torch.float32, output_loading_info=True, weights_only=True, **options
            )
            processor = reader.from_pretrained(name, **options)
        if lacking := [key for key in found["missing_keys"] if not {"pooler", "decoder"} & {*key.split(".")}]:
            raise InputError(f"The weights of {name} lack {min(lacking)}. Choose a model that has them all.")
        if hasattr(network.config, "mask_ratio"):  # MAE would hide most of each image.
            network.config.mask_ratio = 0.0
        network = network.get_encoder() if network.config.is_encoder_decoder else network
        network = network.eval().to("cuda" if torch.cuda.is_available() else "cpu")
        return network, processor, not any("pooler" in key for key in found["missing_keys"])

    def with_options(self, image_size: int | None, precision: str) -> Self:
        if image_size is not None and not self.settings["text"]:
            raise InputError(f"{self.settings['model']} sizes images in its own way. Leave out --image-size.")
        return self

    def input_notes(self, dataset: Dataset, rows: np.ndarray) -> list[Note]:
        if dataset.texts is None:
            return []
        tokenizer, limit = self._loaded[1], self.settings["limit"]
        texts = prompted(self.settings, dataset.texts.take(rows))
        with _lock:
            found = tokenizer(texts, truncation=True, max_length=limit + 1) if texts else {"input_ids": []}
        return token_notes(found["input_ids"], limit, [tokenizer.unk_token_id])

    def _tokens(self, texts: Sequence[str]) -> Any:
        # SigLIP reads its last position, and was trained with all of them filled.
        padding = "max_length" if hasattr(self._loaded[0], "get_image_features") else False
        tokenizer = self._loaded[1]
        with _lock:
            empty = "" if tokenizer("")["input_ids"] else tokenizer.eos_token  # GPT's gives it no token.
            given = [text or empty for text in prompted(self.settings, texts)]
            return tokenizer(given, truncation=True, max_length=self.settings["limit"], padding=padding)

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        """The rows' features. Only inputs of one shape share a batch, so nothing is padded."""
        network, features = self._loaded[0], dict[int, np.ndarray]()
        import torch

        for places, inputs in self._batches(dataset, rows, errors):
            with _lock, _running(self.settings["model"]), torch.inference_mode():
                tensors = {
                    name: torch.tensor(np.array(x), device=network.device) for name, x in inputs.items()
                }
                features.update(zip(places, self._features(tensors), strict=True))
        blank = 0 * next(iter(features.values()), np.zeros(1))
        return np.array([features.get(place, blank) for place in range(len(rows))])

    def _batches(
        self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]
    ) -> Iterator[tuple[list[int], dict[str, Any]]]:
        text, places = self.settings["text"], np.arange(len(rows))
        if text:
            tokens = self._tokens(require_texts(dataset).take(rows))
            places = np.argsort([len(own) for own in tokens["input_ids"]])
        each = _BATCH if self._loaded[0].device.type == "cpu" else _BATCH_ON_GPU
        for some in track(np.split(places, range(each, len(rows), each)), "Features", len(rows), each=each):
            alike: dict[Any, dict[int, Any]] = {}
            for place in some:
                if text:
                    own = {name: values[place] for name, values in tokens.items()}
                elif (pixels := read_whole(require_images(dataset), int(rows[place]), errors)) is None:
                    continue
                else:
                    prepared = self._loaded[1](pixels, return_tensors="pt")
                    own = {name: values[0].numpy() for name, values in prepared.items()}
                alike.setdefault(tuple(map(np.shape, own.values())), {})[place] = own
            for batch in alike.values():
                yield list(batch), {name: [each[name] for each in batch.values()] for name in own}

    def _features(self, inputs: dict[str, Any]) -> Any:
        """The model's own embedding if it has one. Otherwise texts are pooled by their recipe."""
        (network, _, has_pooler), text = self._loaded, self.settings["text"]
        paired = hasattr(network, "get_image_features") and hasattr(network, "get_text_features")
        call = network if not paired else network.get_text_features if text else network.get_image_features
        output = call(**inputs)
        if text and not paired:
            states = output.last_hidden_state.cpu().numpy()
            whole_row = np.ones((1, states.shape[1]), bool)
            return pooled(self.settings, self.arrays["dense"], states, whole_row)[:, 0]
        if has_pooler and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1).cpu().numpy()
        states = output.last_hidden_state
        features = states.mean((2, 3)) if states.ndim == 4 else states.mean(1) if has_pooler else states[:, 0]
        return features.cpu().numpy()


def _require_extra(cause: object) -> None:
    try:
        import torch  # noqa: F401
        import transformers  # noqa: F401
    except ImportError:
        raise InputError(f"{cause} It can run in PyTorch, with transformers: {INSTALL}") from None


@contextmanager
def _running(name: str) -> Iterator[None]:
    """Silences the logs of transformers, and turns its errors, of any type, into an InputError."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if not sys.stderr.isatty():
        logging.disable_progress_bar()
    try:
        yield
    except Exception as error:
        if "trust_remote_code" in str(error):
            cause = "It needs its repository's own code, which jaxtask never runs. Give its features as .npy."
        else:
            remedy = INSTALL if isinstance(error, ImportError) else "Give its features as an .npy file."
            cause = f"{' '.join(str(error).split())[:300].rstrip('.')}. {remedy}"
        raise InputError(f"transformers cannot run {name}. {cause}") from error
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def _digest_of(folder: Path) -> str:
    files = sorted(path for path in folder.iterdir() if path.suffix in (".json", ".safetensors", ".bin"))
    return digest(*(np.memmap(path, np.uint8, "r") for path in files if path.stat().st_size))
