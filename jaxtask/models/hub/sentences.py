"""Published text models: the steps that sentence-transformers takes, and the weights of BERT and its kin."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask.models import hub
from jaxtask.models.transformer import Bert, Tower

# By name, from a text's states [tokens, width]; in the order in which several are joined.
_POOLINGS: dict[str, Any] = {
    "cls": lambda states: states[0],
    "max": lambda states: states.max(0),
    "mean": lambda states: states.mean(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / len(states) ** 0.5,
    "weightedmean": lambda states: np.average(states, 0, np.arange(len(states)) + 1),
    "lasttoken": lambda states: states[-1],
}
_DEFAULT_CONFIG = Tower(768, 3072, 12, 12, "gelu", 1e-12)._asdict() | {
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
}
_E5 = re.compile(r"(?<![a-z0-9])e5[-_](small|base|large)(?!.*instruct)[^/\\]*(.snapshots.\w+)?.?$", re.I)
_PREFIXED = ("query:", "passage:")
_REMEDY = "Give its features as .npy."
_ROBERTAS = ("roberta", "xlm-roberta", "camembert")
_AS_CLIP = {r"^(bert|roberta)\.": "", r"\.gamma$": ".weight", r"\.beta$": ".bias", **hub.LAYER_NAMES}


def read_recipe(source: hub.Source, config: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The steps before and after a text model's network, as plain values, and any dense layers' weights.

    A model without ``modules.json`` gives the mean over tokens, as it does in sentence-transformers.
    """
    general = hub.optional_config(source, "config_sentence_transformers.json")
    stated = hub.optional_config(source, "sentence_bert_config.json")
    limit = stated.get("max_seq_length")
    limit = limit or hub.optional_config(source, "tokenizer_config.json").get("model_max_length", np.inf)
    unused = 2 if config.get("model_type") in (*_ROBERTAS, "mpnet") else 0  # Their positions start at 2.
    recipe = {
        "limit": int(min(limit, config.get("max_position_embeddings", 512) - unused)),
        "prompt": general.get("prompts", {}).get(general.get("default_prompt_name")) or "",
        "lower_case": stated.get("do_lower_case", False),
        "pooling": ["mean"],
        "steps": [],
    }
    if not recipe["prompt"] and any(_E5.search(str(name)) for name in (source, config.get("_name_or_path"))):
        recipe["prefix"] = "query: "  # They were trained with it, but their files do not say so.
    weights = {}
    for kind, folder in _modules(source):
        module = hub.read_config(source, f"{folder}/config.json") if kind in ("Pooling", "Dense") else {}
        activation = module.get("activation_function", "Tanh").rpartition(".")[2]
        if kind == "Pooling":
            recipe["pooling"] = _pooling(module)
            skips_prompt = recipe["prompt"] and not module.get("include_prompt", True)
            if skips_prompt or set(recipe["pooling"]) - set(_POOLINGS):
                raise InputError(f"jaxtask cannot pool as {source} does ({module}). {_REMEDY}")
        elif kind == "Dense" and activation in ("Tanh", "Identity"):
            path = hub.require_file(source, f"{folder}/model.safetensors")
            weights[str(len(recipe["steps"]))] = hub.read_tensors(path)
            recipe["steps"].append(activation)
        elif kind == "Normalize":
            recipe["steps"].append(kind)
        elif kind != "Transformer" or folder:
            raise InputError(f"jaxtask cannot follow the {kind} module of {source}. {_REMEDY}")
    return recipe, weights


def _modules(source: hub.Source) -> list[tuple[str, str]]:
    """The kind and the folder of each module in ``modules.json``."""
    if not (path := hub.find_file(source, "modules.json")):
        return []
    with hub.parsing(path):
        return [
            (module["type"].rpartition(".")[2], module["path"]) for module in json.loads(path.read_bytes())
        ]


def _pooling(stated: Mapping[str, Any]) -> list[str]:
    """The pooling modes that a configuration states. Older ones have a flag for each mode."""
    switches = [
        (f"pooling_mode_{mode}{end}", mode) for mode in _POOLINGS for end in ("", "_token", "_tokens")
    ]
    modes = stated.get("pooling_mode") or [mode for switch, mode in switches if stated.get(switch)] or "mean"
    return [modes] if isinstance(modes, str) else modes


def prompted(recipe: Mapping[str, Any], texts: Sequence[str]) -> list[str]:
    """The texts as the tokenizer gets them: after the model's prompt, and in lower case if it asks."""
    prefix = recipe.get("prefix", "")
    whole = [recipe["prompt"] + ("" if text.startswith(_PREFIXED) else prefix) + text for text in texts]
    return [text.lower() for text in whole] if recipe["lower_case"] else whole


def pooled(recipe: Mapping[str, Any], weights: Mapping[str, Any], states: np.ndarray) -> np.ndarray:
    """One text's features, from the states ``[tokens, width]`` of its own tokens."""
    x = np.concatenate([_POOLINGS[mode](states) for mode in recipe["pooling"]])
    for place, step in enumerate(recipe["steps"]):
        if step == "Normalize":
            x = x / max(np.linalg.norm(x), 1e-12)
        else:
            x = weights[str(place)]["linear.weight"] @ x + weights[str(place)].get("linear.bias", 0)
            x = np.tanh(x) if step == "Tanh" else x
    return x


def read_bert(source: hub.Source, config: Mapping[str, Any]) -> tuple[Bert, dict[str, Any], int | None]:
    """The network, its variables and, for a RoBERTa, the padding token after whose number positions start."""
    if (kind := config.get("model_type")) not in ("bert", *_ROBERTAS):
        raise hub.unsupported(source, f"its model_type is {kind!r}")
    sizes = _DEFAULT_CONFIG | dict(config)
    tower = hub.read_tower(sizes, source)
    network = Bert(tower, sizes["vocab_size"], sizes["max_position_embeddings"], sizes["type_vocab_size"])
    tensors = {
        name: tensor
        for name, tensor in hub.renamed(hub.read_weights(source), _AS_CLIP).items()
        if name.startswith(("embeddings.", "encoder.")) and not name.endswith("token_type_ids")
    }
    variables = hub.from_torch(network.init, [np.zeros((1, 1), int)] * 3, tensors, source)
    return network, variables, sizes.get("pad_token_id", 1) if kind in _ROBERTAS else None
