"""Encoders against transformers, in PyTorch."""

import json

import jax
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

from jaxtask import InputError
from jaxtask.data import Dataset, ImageFiles, load_images
from jaxtask.models import Framing, load_encoder, normalise
from jaxtask.models.hub.preprocessing import read_preprocessing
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


def shuffled(model):
    torch.manual_seed(0)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, 0, 0.5)
    return model


def theirs(model, pixels):
    """The features of normalised ``[N, 3, H, W]`` pixels."""
    kind = model.config.model_type
    with torch.no_grad():
        if kind == "clip":
            return model.visual_projection(
                model.vision_model(pixels, interpolate_pos_encoding=True).pooler_output
            )
        if kind in ("vit", "deit", "vit_mae"):
            return model.base_model(pixels, interpolate_pos_encoding=True).last_hidden_state[:, 0]
        tokens = model.base_model(pixels).last_hidden_state
        return torch.cat(
            [tokens[:, 0], tokens[:, 1 + getattr(model.config, "num_register_tokens", 0) :].mean(1)], 1
        )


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
def test_published_models_match_at_two_sizes(name, large):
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
def test_published_models_frame_images_as_their_processors_do(name, processor, photos, large):
    framing, processor = published(name).framing, getattr(transformers, f"{processor}ImageProcessorPil")
    expected = processor.from_pretrained(name)(photos[0], do_rescale=False, do_normalize=False).pixel_values
    np.testing.assert_array_equal(load_images(photos[1], size=framing).pixels, np.moveaxis(expected, 1, -1))


@pytest.mark.parametrize(("width", "left"), [(235, 6), (237, 6), (238, 7), (239, 8)])
def test_timms_crop_rounds_as_torchvisions_does(width, left):
    """Margins of 5.5, 6.5 and 7.5 pixels go to the even neighbour."""
    framing = published("timm/resnet18.a1_in1k").framing
    assert framing == Framing(224, 235, Image.Resampling.BICUBIC, rounds=True)
    pixels = np.random.default_rng(0).integers(0, 256, (235, width, 3), np.uint8)
    np.testing.assert_array_equal(framing.apply(Image.fromarray(pixels)), pixels[6:230, left : left + 224])


@pytest.mark.parametrize("family", ["ViT", "DeiT", "Dinov2", "Dinov2WithRegisters"])
def test_a_sharded_classifier_matches_at_any_shape(family, tmp_path):
    config = getattr(transformers, f"{family}Config")(**TINY, intermediate_size=20, num_labels=3)
    model = getattr(transformers, f"{family}ForImageClassification")(config)
    shuffled(model).save_pretrained(tmp_path, max_shard_size="4KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    encoder = load_encoder(tmp_path)
    for shape in [(2, 10, 10), (2, 24, 36)]:
        assert_matches(encoder, model, shape)
    features, given = assert_matches(encoder, model, (2, 16, 16))
    np.testing.assert_allclose(encoder.head(features), model(given).logits.detach(), atol=1e-4)


def test_mae_sees_every_patch(tmp_path):
    model = transformers.ViTMAEForPreTraining(
        transformers.ViTMAEConfig(
            **TINY, intermediate_size=20, decoder_hidden_size=16, decoder_num_hidden_layers=1
        )
    )
    shuffled(model).save_pretrained(tmp_path)
    model.config.mask_ratio = 0.0
    assert_matches(load_encoder(tmp_path), model, (2, 16, 16))


def test_timms_vit_is_the_same_network_under_other_names(tmp_path):
    config = transformers.ViTConfig(**TINY, intermediate_size=48, layer_norm_eps=1e-6)
    shuffled(model := transformers.ViTModel(config, add_pooling_layer=False)).save_pretrained(tmp_path)
    old = load_file(tmp_path / "model.safetensors")
    new = {"cls_token": old["embeddings.cls_token"], "pos_embed": old["embeddings.position_embeddings"]}
    layers = {"norm1": "layernorm_before", "attn.proj": "attention.output.dense", "norm2": "layernorm_after"}
    layers |= {"mlp.fc1": "intermediate.dense", "mlp.fc2": "output.dense"}
    for part in ("weight", "bias"):
        new[f"patch_embed.proj.{part}"] = old[f"embeddings.patch_embeddings.projection.{part}"]
        new[f"norm.{part}"] = old[f"layernorm.{part}"]
        for i in range(2):
            new |= {f"blocks.{i}.{a}.{part}": old[f"encoder.layer.{i}.{b}.{part}"] for a, b in layers.items()}
            roles = [
                f"encoder.layer.{i}.attention.attention.{role}.{part}" for role in ("query", "key", "value")
            ]
            new[f"blocks.{i}.attn.qkv.{part}"] = np.concatenate([old[role] for role in roles])
    save_file(new, tmp_path / "model.safetensors")
    inputs = {"input_size": [3, 16, 16], "crop_pct": 0.9, "interpolation": "bicubic", "mean": [0.4] * 3}
    sizes = {
        "embed_dim": 12,
        "depth": 2,
        "num_heads": 2,
        "img_size": [16, 16],
        "in_chans": 3,
        "patch_size": 4,
    }
    config = {"architecture": "vit_tiny_patch16_224", "model_args": sizes, "pretrained_cfg": inputs}
    (tmp_path / "config.json").write_text(json.dumps(config))
    encoder = load_encoder(tmp_path)
    assert (encoder.framing, encoder.backbone.mean) == ((16, 17, Image.Resampling.BICUBIC, True), (0.4,) * 3)
    assert_matches(encoder, model, (2, 16, 16))


@pytest.mark.parametrize(
    ("processor", "stated"),
    [
        ("ViT", {"size": 20, "image_mean": 0.3, "image_std": 0.2}),
        ("ViT", {"size": [12, 12], "do_normalize": False, "rescale_factor": 0.01}),
        ("ViT", {"size": 20, "do_rescale": False, "do_center_crop": True, "crop_size": 13}),
        ("DeiT", {"resample": 2}),
        ("Bit", {"size": 21, "crop_size": 16}),
        ("CLIP", {"size": {"height": 30, "width": 30}, "crop_size": {"height": 16, "width": 16}}),
        ("ConvNext", {"size": 32}),
        ("ConvNext", {"size": 32, "crop_pct": 0.5, "do_center_crop": True, "crop_size": 24}),
        ("ConvNext", {"size": {"shortest_edge": 384}, "crop_pct": 0.875}),
    ],
)
def test_images_are_prepared_as_the_models_own_processor_does(processor, stated, photos, tmp_path):
    stated = stated | {"image_processor_type": f"{processor}ImageProcessor"}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(stated))
    framing, mean, deviation = read_preprocessing(tmp_path, {"model_type": "vit"})
    found = [(np.asarray(framing.apply(picture)) / 255 - mean) / deviation for picture in photos[0]]
    expected = getattr(transformers, f"{processor}ImageProcessorPil").from_pretrained(tmp_path)(photos[0])
    np.testing.assert_allclose(found, np.moveaxis(expected.pixel_values, 1, -1), rtol=1e-5, atol=1e-5)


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


def test_a_revision_is_asked_once_and_all_files_come_from_its_commit(monkeypatch, tmp_path):
    def download(repository, revision, allow_patterns):
        asked.append((repository, revision))
        return folder

    asked, folder = [], write_clip(tmp_path / ("a" * 40))
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert load_encoder("someone/model@refs/pr/4").framing.size == 16
    assert asked[0] == ("someone/model", "refs/pr/4") and set(asked[1:]) == {("someone/model", "a" * 40)}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "swin"}, "model_type is 'swin'"),
        ({"model_type": "dinov2", "use_swiglu_ffn": True}, "use_swiglu_ffn is True"),
        ({"architecture": "vit_base_patch16_clip_224"}, "architecture is 'vit_base_patch16_clip_224'"),
        ({"architecture": "vit_base_patch16_224", "global_pool": "avg"}, "global_pool"),
        ({"model_type": "vit", "patch_size": [4, 8]}, "not square"),
    ],
)
def test_other_networks_are_refused_by_name(tmp_path, config, message):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=message):
        load_encoder(tmp_path)
