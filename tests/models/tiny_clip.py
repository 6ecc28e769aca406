"""A tiny CLIP with random weights, in the files that transformers reads, written without it."""

import json

import numpy as np
from safetensors.numpy import save_file

START, END = "<|startoftext|>", "<|endoftext|>"
MERGES = [("t", "h"), ("p", "h"), ("ph", "o"), ("t", "o</w>"), ("pho", "to</w>"), ("o", "f</w>"), ("n", "o")]
CONTEXT = 64


def write_clip(folder, *, activation="quick_gelu", seed=0):
    """Writes the model and returns its folder. It takes images of 16 px."""
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = _tokenizer()
    vocabulary = len(tokenizer["model"]["vocab"])
    tower = {
        "intermediate_size": 20,
        "num_attention_heads": 2,
        "num_hidden_layers": 2,
        "hidden_act": activation,
    }
    text = {"hidden_size": 8, "vocab_size": vocabulary, "max_position_embeddings": CONTEXT}
    files = {
        "config": {
            "model_type": "clip",
            "projection_dim": 6,
            "text_config": tower | text | {"bos_token_id": vocabulary - 2, "eos_token_id": vocabulary - 1},
            "vision_config": tower | {"hidden_size": 12, "image_size": 16, "patch_size": 4},
        },
        "preprocessor_config": {"size": 18, "crop_size": 16},
        "tokenizer": tokenizer,
    }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    rng = np.random.default_rng(seed)
    tensors = {name: rng.normal(0, 0.4, shape).astype("f") for name, shape in _shapes(vocabulary).items()}
    tensors |= {name: 1 + tensor for name, tensor in tensors.items() if "norm" in name and "weight" in name}
    save_file(tensors | {"logit_scale": np.array(2.5, "f")}, folder / "model.safetensors", {"format": "pt"})
    return folder


def _shapes(vocabulary):
    shapes = {
        "text_model.embeddings.token_embedding.weight": (vocabulary, 8),
        "text_model.embeddings.position_embedding.weight": (CONTEXT, 8),
        "text_projection.weight": (6, 8),
        "vision_model.embeddings.class_embedding": (12,),
        "vision_model.embeddings.patch_embedding.weight": (12, 3, 4, 4),
        "vision_model.embeddings.position_embedding.weight": (17, 12),
        "visual_projection.weight": (6, 12),
    }
    biased = {"text_model.final_layer_norm": (8,), "vision_model.pre_layrnorm": (12,)}
    biased["vision_model.post_layernorm"] = (12,)
    for tower, width in (("text", 8), ("vision", 12)):
        parts = {
            "layer_norm1": (width,),
            "layer_norm2": (width,),
            "mlp.fc1": (20, width),
            "mlp.fc2": (width, 20),
        }
        parts |= {f"self_attn.{role}_proj": (width, width) for role in ("q", "k", "v", "out")}
        biased |= {f"{tower}_model.encoder.layers.{i}.{part}": parts[part] for i in (0, 1) for part in parts}
    for name, shape in biased.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def _tokenizer():
    alphabet = [chr(code) for code in (*range(33, 127), *range(161, 173), *range(174, 324))]  # one per byte
    tokens = [*alphabet, *(f"{letter}</w>" for letter in alphabet), *map("".join, MERGES), START, END]
    ids = {token: index for index, token in enumerate(tokens)}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    words = r"'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"
    offsets = {"add_prefix_space": False, "trim_offsets": False}
    spaces = {"type": "Replace", "pattern": {"Regex": r"\s+"}, "content": " "}
    split = {"type": "Split", "pattern": {"Regex": words}, "behavior": "Removed", "invert": True}
    marks = {"cls": [START, ids[START]], "sep": [END, ids[END]]}
    return {
        "version": "1.0",
        "added_tokens": [{"id": ids[token], "content": token} | flags for token in (START, END)],
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, spaces, {"type": "Lowercase"}]},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, {"type": "ByteLevel"} | offsets]},
        "post_processor": {"type": "RobertaProcessing"} | marks | offsets,
        "model": {
            "type": "BPE",
            "unk_token": END,
            "continuing_subword_prefix": "",
            "end_of_word_suffix": "</w>",
            "vocab": ids,
            "merges": [" ".join(pair) for pair in MERGES],
        },
    }
