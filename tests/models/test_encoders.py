"""Encoders against transformers, in PyTorch."""

import json

import jax
import numpy as np
import pytest
from PIL import Image

from jaxtask import InputError
from jaxtask.data import Dataset, ImageFiles, load_images
from jaxtask.models import Framing, load_encoder, normalise
from jaxtask.runs import extract_features
from tests.models.tiny_clip import write_clip

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

TINY = {
    "hidden_size": 12,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 16,
    "patch_size": 4,
}


def published(name):
    try:
        return load_encoder(name)
    except ConnectionError:
        pytest.skip(f"{name} cannot be downloaded")


def theirs(model, pixels):
    """The features of normalised ``[N, 3, H, W]`` pixels."""
    kind = model.config.model_type
    with torch.no_grad():
        if kind == "clip":
            return model.visual_projection(
                model.vision_model(pixels, interpolate_pos_encoding=True).pooler_output
            )
        if kind == "vit":
            return model.base_model(pixels, interpolate_pos_encoding=True).last_hidden_state[:, 0]
        tokens = model.base_model(pixels).last_hidden_state
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)


def assert_matches(encoder, model, shape, atol=1e-4):
    backbone, variables = encoder[:2]
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3))
    found = jax.jit(lambda v, x: backbone.pool(backbone.apply(v, normalise(x), False)))(variables, pixels)
    given = torch.tensor((pixels / 255 - backbone.mean) / backbone.deviation).float().permute(0, 3, 1, 2)
    np.testing.assert_allclose(found, theirs(model.eval(), given), atol=atol, rtol=0)
    return found, given


@pytest.fixture
def photos(tmp_path):
    rng = np.random.default_rng(0)
    pictures = [
        Image.fromarray(rng.integers(0, 256, (*shape, 3), np.uint8)) for shape in [(301, 200), (90, 333)]
    ]
    for number, picture in enumerate(pictures):
        picture.save(tmp_path / f"{number}.png")
    files = ImageFiles(tmp_path, ["0.png", "1.png"])
    return pictures, Dataset("photos", ("class",), np.array([[0], [1]]), (("a", "b"),), "class", images=files)


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "google/vit-base-patch16-224"])
def test_published_models_match_at_two_sizes(name):
    encoder, model = published(name), transformers.AutoModel.from_pretrained(name)
    for size in (224, 112):
        assert_matches(encoder, model, (1, size, size))


@pytest.mark.parametrize(
    ("name", "processor"),
    [
        ("facebook/dinov2-small", "Bit"),
        ("google/vit-base-patch16-224", "ViT"),
        ("microsoft/resnet-50", "ConvNext"),
    ],
)
def test_published_models_frame_images_as_their_processors_do(name, processor, photos):
    framing, processor = published(name).framing, getattr(transformers, f"{processor}ImageProcessorPil")
    expected = processor.from_pretrained(name)(photos[0], do_rescale=False, do_normalize=False).pixel_values
    np.testing.assert_array_equal(load_images(photos[1], size=framing).pixels, np.moveaxis(expected, 1, -1))


def test_timms_framing():
    assert published("timm/resnet18.a1_in1k").framing == Framing(224, 235, Image.Resampling.BICUBIC)


@pytest.mark.parametrize("family", ["ViT", "Dinov2"])
def test_a_sharded_classifier_matches_at_any_shape(family, tmp_path):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**TINY, intermediate_size=20, num_labels=3)
    model = getattr(transformers, f"{family}ForImageClassification")(config)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, 0, 0.5)
    model.save_pretrained(tmp_path, max_shard_size="4KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    encoder = load_encoder(tmp_path)
    for shape in [(2, 10, 10), (2, 24, 36)]:
        assert_matches(encoder, model, shape)
    features, given = assert_matches(encoder, model, (2, 16, 16))
    np.testing.assert_allclose(encoder.head(features), model(given).logits.detach(), atol=1e-4)


def test_clips_image_tower_is_an_encoder_with_its_own_preparation(tmp_path, photos):
    folder = write_clip(tmp_path / "clip")
    model = transformers.CLIPModel.from_pretrained(folder)
    assert_matches(load_encoder(folder), model, (2, 24, 24))
    prepared = transformers.CLIPImageProcessorPil.from_pretrained(folder)(photos[0], return_tensors="pt")
    np.testing.assert_allclose(
        extract_features(photos[1], folder).values, theirs(model, prepared.pixel_values), atol=1e-4
    )
    whole = torch.tensor(
        np.array([picture.resize((8, 8), Image.Resampling.BILINEAR) for picture in photos[0]])
    )
    backbone = load_encoder(folder).backbone
    given = ((whole / 255 - torch.tensor(backbone.mean)) / torch.tensor(backbone.deviation)).permute(
        0, 3, 1, 2
    )
    np.testing.assert_allclose(
        extract_features(photos[1], folder, image_size=8).values, theirs(model, given), atol=1e-4
    )


def test_a_revision_is_asked_of_the_hub(monkeypatch, tmp_path):
    def download(repository, name, revision):
        asked.add((repository, revision))
        return folder / name

    asked, folder = set(), write_clip(tmp_path)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert load_encoder("someone/model@refs/pr/4").framing.size == 16
    assert asked == {("someone/model", "refs/pr/4")}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "swin"}, "model_type is 'swin'.*npy"),
        ({"model_type": "dinov2", "use_swiglu_ffn": True}, "use_swiglu_ffn is True"),
        ({"model_type": "vit", "patch_size": [4, 8]}, "not square"),
    ],
)
def test_other_networks_are_refused_by_name(tmp_path, config, message):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=message):
        load_encoder(tmp_path)
