"""Published text models: the steps that sentence-transformers takes, and the weights of BERT and its kin."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask.models import hub
from jaxtask.models.transformer import Bert, Tower

# In the order in which several are joined.
_POOLINGS = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
_DEFAULT_CONFIG = Tower(768, 3072, 12, 12, "gelu", 1e-12)._asdict() | {
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
}
_E5 = re.compile(r"(?<![a-z0-9])e5[-_](small|base|large)(?!.*instruct)[^/\\]*(.snapshots.\w+)?.?$", re.I)
_PREFIXED = ("query:", "passage:")
_BERT_NORMALISER = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_OVERRIDES = "processing_kwargs processor_kwargs tokenizer_args config_kwargs config_args"
_REMEDY = "Give its features as .npy."
_ROBERTAS = ("roberta", "xlm-roberta", "camembert")
_AS_CLIP = {r"^(bert|roberta)\.": "", r"\.gamma$": ".weight", r"\.beta$": ".bias", **hub.LAYER_NAMES}


def read_recipe(source: hub.Source, config: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The steps before and after a text model's network, as plain values, and any dense layers' weights.

    As in sentence-transformers, a model that was not saved as an embedding model gives the mean over its
    tokens, or its last token if it is a causal language model.
    """
    modules, general, stated = _saved(source, config)
    limit = stated.get("max_seq_length")
    limit = limit or hub.optional_config(source, "tokenizer_config.json").get("model_max_length", np.inf)
    unused = 2 if config.get("model_type") in (*_ROBERTAS, "mpnet") else 0  # Their positions start at 2.
    positions = config.get("max_position_embeddings", config.get("n_positions", 512)) - unused
    causal = (config.get("architectures") or [""])[0].endswith("ForCausalLM") and config.get("is_causal", 1)
    recipe = {
        "limit": int(min(limit, positions)),
        "prompt": general.get("prompts", {}).get(general.get("default_prompt_name")) or "",
        "lower_case": stated.get("do_lower_case", False),
        "pooling": ["lasttoken" if causal else "mean"],
        "steps": [],
    }
    if "truncate_dim" in general:
        recipe["width"] = general["truncate_dim"]
    if not recipe["prompt"] and any(_E5.search(str(name)) for name in (source, config.get("_name_or_path"))):
        recipe["prefix"] = "query: "  # They were trained with it, but their files do not say so.
    weights = {}
    for kind, folder in modules:
        read = hub.optional_config if kind == "Normalize" else hub.read_config
        module = read(source, f"{folder}/config.json") if kind in ("Pooling", "Dense", "Normalize") else {}
        activation = module.get("activation_function", "Tanh").rpartition(".")[2]
        if {module.get("module_input_name"), module.get("module_output_name")} - {None, "sentence_embedding"}:
            raise InputError(f"The {kind} module of {source} does not act on a text's embedding. {_REMEDY}")
        if kind == "Pooling":
            recipe["pooling"] = _pooling(module)
            skips_prompt = recipe["prompt"] and not module.get("include_prompt", True)
            if skips_prompt or set(recipe["pooling"]) - set(_POOLINGS):
                raise InputError(f"jaxtask cannot pool as {source} does ({module}). {_REMEDY}")
        elif kind == "Dense" and activation in ("Tanh", "Identity"):
            path = hub.require_file(source, f"{folder}/model.safetensors")
            weights[str(len(recipe["steps"]))] = hub.read_tensors(path)
            recipe["steps"].append(f"Residual{activation}" if module.get("use_residual") else activation)
        elif kind == "Normalize":
            recipe["steps"].append(kind)
        elif kind != "Transformer" or folder:
            raise InputError(f"jaxtask cannot follow the {kind} module of {source}. {_REMEDY}")
    return recipe, weights


def _saved(source: hub.Source, config: Mapping[str, Any]) -> tuple[list[tuple[str, str]], Any, Any]:
    """Each module's kind and folder, and the settings of the whole and of its network, if it has modules."""
    path = hub.find_file(source, "modules.json")
    general = hub.optional_config(source, "config_sentence_transformers.json") if path else {}
    if not path or general.get("model_type", "SentenceTransformer") != "SentenceTransformer":
        return [], {}, {}
    stated = hub.optional_config(source, "sentence_bert_config.json")
    stated = stated or hub.optional_config(source, f"sentence_{config.get('model_type')}_config.json")
    inputs = stated.get("modality_config", {})
    changed = [key for key in _OVERRIDES.split() if stated.get(key)]
    text = inputs.get("text", {})
    if "message" in inputs or (text.get("method") == "forward" and "last_hidden_state" not in text.values()):
        changed.append("modality_config")  # A chat template, or another output than the tokens' states.
    if changed:
        raise InputError(f"jaxtask cannot follow the {changed[0]} of {source}. {_REMEDY}")
    with hub.parsing(path):
        modules = json.loads(path.read_bytes())
        return [(module["type"].rpartition(".")[2], module["path"]) for module in modules], general, stated


def tokenizer_changes(source: hub.Source, tokenizer: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords for ``read_tokenizer``, where ``tokenizer_config.json`` overrules this ``tokenizer.json``."""
    stated, own = hub.optional_config(source, "tokenizer_config.json"), tokenizer.get("normalizer") or {}
    wanted = {name: stated[key] for key, name in _BERT_NORMALISER.items() if key in stated and name in own}
    changes = {name: value for name, value in wanted.items() if value != own[name]}
    side = stated.get("truncation_side") or (tokenizer.get("truncation") or {}).get("direction", "")
    return changes | ({"side": "Left"} if side.lower() == "left" else {})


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


def pooled(recipe: Mapping[str, Any], weights: Mapping[str, Any], states: Any, member: Any) -> Any:
    """Features ``[..., texts, features]`` from the tokens' ``states [..., length, width]``, in NumPy or JAX.

    ``member [..., texts, length]`` marks the tokens of each text. One without any gets finite values.
    """
    xp, own = states.__array_namespace__(), member.astype(states.dtype)
    rank, count = own * own.cumsum(-1), xp.maximum(own.sum(-1, keepdims=True), 1)
    shares = {
        "cls": rank == 1,
        "mean": own / count,
        "mean_sqrt_len_tokens": own / count**0.5,
        "weightedmean": rank / (count * (count + 1) / 2),
        "lasttoken": rank == count,
    }

    def pool(mode: str) -> Any:
        if mode == "max":
            return xp.where(member[..., None], states[..., None, :, :], -1e9).max(-2)
        return shares[mode].astype(states.dtype) @ states

    x = xp.concatenate([pool(mode) for mode in recipe["pooling"]], -1)
    for place, step in enumerate(recipe["steps"]):
        if step == "Normalize":
            x = x / xp.sqrt(xp.maximum((x * x).sum(-1, keepdims=True), 1e-24))
            continue
        layer = weights[str(place)]
        y = x @ layer["linear.weight"].T
        y += xp.broadcast_to(layer.get("linear.bias", 0), y.shape)
        y = xp.tanh(y) if step.endswith("Tanh") else y
        if step.startswith("Residual"):
            y += x @ layer["residual.weight"].T if "residual.weight" in layer else x
        x = y
    return x[..., : recipe.get("width")]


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
