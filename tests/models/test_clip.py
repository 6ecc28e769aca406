import json

import numpy as np
import pytest
from flax.serialization import msgpack_serialize
from flax.traverse_util import unflatten_dict
from PIL import Image
from safetensors.numpy import load_file

from jaxtask.models import load_clip
from tests.models.tiny_clip import write_clip

TEXTS = ["a photo of  the THING", "it's not wet, 42%!", "café\tcafe\u0301 鳥", ""]
SHAPES = [(31, 20), (18, 45), (7, 9), (18, 18)]
PICTURES = [np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8) for shape in SHAPES]


def logits(clip):
    images = clip.embed_images(np.stack([clip.prepare(picture) for picture in PICTURES]))
    return clip.scale * images @ clip.embed_texts(TEXTS).T


def edit(path, change):
    settings = json.loads(path.read_text())
    change(settings)
    path.write_text(json.dumps(settings))


@pytest.mark.parametrize("activation", ["quick_gelu", "gelu"])
def test_tokens_pixels_and_logits_equal_those_of_transformers(activation, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    folder = write_clip(tmp_path / "written", activation=activation)
    model = transformers.CLIPModel.from_pretrained(folder)
    tokenizer = transformers.CLIPTokenizer.from_pretrained(folder)
    images = transformers.CLIPImageProcessorPil.from_pretrained(folder)
    pixels = images([Image.fromarray(picture) for picture in PICTURES], return_tensors="pt").pixel_values
    with torch.no_grad():
        expected = model(**tokenizer(TEXTS, padding=True, return_tensors="pt"), pixel_values=pixels)
    for part in (model, transformers.CLIPProcessor(images, tokenizer)):
        part.save_pretrained(tmp_path / "saved")

    for clip in (load_clip(folder), load_clip(tmp_path / "saved")):
        assert [clip.tokenize(text) for text in TEXTS] == tokenizer(TEXTS).input_ids
        prepared = [clip.prepare(picture) for picture in PICTURES]
        np.testing.assert_allclose(prepared, pixels.permute(0, 2, 3, 1), atol=1e-6)
        np.testing.assert_allclose(logits(clip), expected.logits_per_image, atol=1e-4)


def test_tokens_are_merged_bytes_between_two_marks(tmp_path):
    vocabulary = json.loads((write_clip(tmp_path) / "tokenizer.json").read_text())["model"]["vocab"]
    expected = ["<|startoftext|>", "photo</w>", "no", "t</w>", "4</w>", "2</w>", "<|endoftext|>"]
    assert load_clip(tmp_path).tokenize("Photo  not 42") == [vocabulary[token] for token in expected]


def test_a_long_text_is_refused_even_if_the_tokenizer_would_cut_it(tmp_path):
    cut = {"max_length": 8, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    edit(write_clip(tmp_path) / "tokenizer.json", lambda settings: settings.update(truncation=cut))
    with pytest.raises(ValueError, match="has 72 tokens, but CLIP reads 64"):
        load_clip(tmp_path).embed_texts(["z" * 70])


def test_weights_in_flaxs_format_give_the_same_logits(tmp_path):
    expected = logits(load_clip(write_clip(tmp_path)))
    params = {}
    for name, tensor in load_file(tmp_path / "model.safetensors").items():
        if "norm" in name:
            name = name.replace("weight", "scale")
        elif name.endswith(("token_embedding.weight", "position_embedding.weight")):
            name = name.replace("weight", "embedding")
        elif name.endswith("weight"):
            name, tensor = name.replace("weight", "kernel"), tensor.transpose(*range(2, tensor.ndim), 1, 0)
        params[name] = tensor
    (tmp_path / "model.safetensors").unlink()
    (tmp_path / "flax_model.msgpack").write_bytes(msgpack_serialize(unflatten_dict(params, sep=".")))
    np.testing.assert_array_equal(logits(load_clip(tmp_path)), expected)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config", {"model_type": "siglip"}, "model_type is 'siglip'"),
        ("config", {"text_config": {"hidden_act": "relu"}}, "hidden_act is 'relu'"),
        ("config", {"projection_dim": 7}, r"visual_projection.weight has the shape \(6, 12\)"),
        ("preprocessor_config", {"size": {"height": 16, "width": 20}}, "neither a square nor a short side"),
        ("preprocessor_config", {"do_center_crop": False}, "not cropped to a square"),
        ("tokenizer", {"model": {"type": "Unheard"}}, "is not a tokenizer"),
    ],
)
def test_a_model_that_would_compute_something_else_is_refused(file, change, message, tmp_path):
    edit(write_clip(tmp_path) / f"{file}.json", lambda settings: settings.update(change))
    with pytest.raises(ValueError, match=message):
        load_clip(tmp_path)
