import json
import re
from functools import cache, partial

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from huggingface_hub import errors
from safetensors.numpy import load_file, save_file

from jaxtask.models import hub, load_encoder, load_resnet
from tests.models.tiny_clip import write_clip

RESNET18 = {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
# A stem and one block.
TINY_CONFIG = {"model_type": "resnet", "depths": [1], "embedding_size": 4, "layer_type": "basic"}
TINY_LAYERS = {"embedder.embedder": (4, 3, 7, 7)}
TINY_LAYERS |= {f"encoder.stages.0.layers.0.layer.{index}": (4, 4, 3, 3) for index in (0, 1)}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def transformers(torch):
    return pytest.importorskip("transformers")


@pytest.fixture
def assert_matches(torch):
    def check(pretrained, reference, shape):
        images = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
        backbone, variables, head = pretrained
        features = backbone.pool(jax.jit(partial(backbone.apply, train=False))(variables, images))
        with torch.no_grad():
            expected = reference.eval().resnet(torch.from_numpy(images).permute(0, 3, 1, 2)).pooler_output
            np.testing.assert_allclose(features, expected.flatten(1), rtol=0, atol=1e-4)
            np.testing.assert_allclose(head(features), reference.classifier(expected), rtol=0, atol=1e-4)
        assert features.std() > 0.01

    return check


def downloaded(name):
    try:
        return load_resnet(name)
    except ConnectionError as error:
        pytest.skip(str(error))


def as_transformers(name):
    """A name of timm's, as transformers spells it."""
    for pattern, replacement in [
        (r"^fc", "classifier.1"),
        (r"^conv1", "resnet.embedder.embedder.convolution"),
        (r"^bn1", "resnet.embedder.embedder.normalization"),
        (r"^layer(\d)", lambda found: f"resnet.encoder.stages.{int(found[1]) - 1}.layers"),
        (r"conv(\d)", lambda found: f"layer.{int(found[1]) - 1}.convolution"),
        (r"bn(\d)", lambda found: f"layer.{int(found[1]) - 1}.normalization"),
        (r"downsample\.0", "shortcut.convolution"),
        (r"downsample\.1", "shortcut.normalization"),
    ]:
        name = re.sub(pattern, replacement, name)
    return name


def write_tiny(folder, config=(), dtype=np.float32, extra=()):
    tensors = dict(extra)
    for layer, shape in TINY_LAYERS.items():
        tensors[f"{layer}.convolution.weight"] = (
            (np.arange(np.prod(shape)) % 100).reshape(shape).astype(dtype)
        )
        for value, name in enumerate(("weight", "bias", "running_mean", "running_var")):
            tensors[f"{layer}.normalization.{name}"] = np.full(4, value, dtype)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(TINY_CONFIG | dict(config)))
    return tensors


def test_timms_resnet18_matches_pytorch(torch, transformers, assert_matches):
    pretrained = downloaded("timm/resnet18.a1_in1k")
    weights = huggingface_hub.try_to_load_from_cache("timm/resnet18.a1_in1k", "model.safetensors")
    reference = transformers.ResNetForImageClassification(
        transformers.ResNetConfig(**RESNET18, num_labels=1000)
    )
    reference.load_state_dict(
        {as_transformers(k): torch.from_numpy(v) for k, v in load_file(weights).items()}
    )
    assert_matches(pretrained, reference, (1, 224, 224, 3))


def test_microsofts_resnet50_matches_pytorch(transformers, assert_matches, large):
    pretrained = downloaded("microsoft/resnet-50")
    folder = huggingface_hub.try_to_load_from_cache("microsoft/resnet-50", "config.json").removesuffix(
        "config.json"
    )
    assert_matches(
        pretrained, transformers.ResNetForImageClassification.from_pretrained(folder), (1, 224, 224, 3)
    )


@pytest.mark.parametrize(("layers", "widths"), [("basic", [4, 8]), ("bottleneck", [16, 32])])
def test_a_random_resnet_matches_pytorch(layers, widths, torch, transformers, assert_matches, tmp_path):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=widths, depths=[2, 1], layer_type=layers
    )
    reference = transformers.ResNetForImageClassification(config)
    for name, tensor in reference.state_dict().items():
        if "normalization" in name and tensor.ndim:
            tensor.uniform_(0.5 if name.endswith("var") else -0.5, 1)
    reference.save_pretrained(tmp_path)
    assert_matches(load_resnet(tmp_path), reference, (2, 21, 14, 3))


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_half_precision_weights_without_a_head_become_float32(dtype, tmp_path):
    stored = write_tiny(tmp_path, dtype=dtype)["embedder.embedder.convolution.weight"]
    _, variables, head = load_resnet(tmp_path)
    assert head is None
    assert {leaf.dtype for leaf in jax.tree.leaves(variables)} == {np.dtype("float32")}
    assert variables["params"]["conv1"]["kernel"][5, 6, 1, 2] == float(stored[2, 1, 5, 6])
    assert (variables["batch_stats"]["bn1"]["mean"][0], variables["batch_stats"]["bn1"]["var"][0]) == (2, 3)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "vit"}, "model_type is 'vit'"),
        ({"downsample_in_bottleneck": True}, "downsample_in_bottleneck is True"),
        ({"architecture": "resnetblur18"}, "architecture is 'resnetblur18'"),
        ({"architecture": "resnet18", "model_args": {"act_layer": "silu"}}, "model_args"),
        ({"architecture": "resnet18", "pretrained_cfg": {"mean": [0.5] * 3}}, "normalises pixels with"),
        ({"depths": [2]}, r"layers.1.layer.0.\S+ is missing"),
        ({"embedding_size": 8}, "has the shape"),
    ],
)
def test_a_network_that_would_compute_something_else_is_refused(config, message, tmp_path):
    write_tiny(tmp_path, config)
    with pytest.raises(ValueError, match=message):
        load_resnet(tmp_path)


def test_a_tensor_with_no_place_is_refused(tmp_path):
    write_tiny(tmp_path, extra={"attention.weight": np.zeros(2)})
    with pytest.raises(ValueError, match=r"attention\.weight has no place"):
        load_resnet(tmp_path)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_cut_or_missing_file_is_named(name, tmp_path):
    write_tiny(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
    with pytest.raises(ValueError, match=f"{name} is .* save the model again"):
        load_resnet(tmp_path)
    with pytest.raises(NotADirectoryError, match="Give the folder"):
        load_resnet(tmp_path / name)
    (tmp_path / name).unlink()
    with pytest.raises(FileNotFoundError, match=f"has no {name}"):
        load_resnet(tmp_path)


def test_only_a_name_goes_to_the_hub_and_being_offline_is_explained(monkeypatch, tmp_path):
    def offline(repository, revision, allow_patterns):
        raise errors.LocalEntryNotFoundError("No connection.")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", offline)
    with pytest.raises(ConnectionError, match=r"someone/net .*\(No connection\).*give a folder"):
        load_resnet("someone/net")
    for folder in (tmp_path / "absent", "./absent", "resnet18"):
        with pytest.raises(FileNotFoundError, match="There is no model folder"):
            load_resnet(folder)


def test_a_downloaded_model_opens_offline_though_it_lacks_optional_files(monkeypatch, tmp_path, caplog):
    commit, repository = "a" * 40, tmp_path / "models--someone--net"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text(commit)
    (write_clip(repository / "snapshots" / commit) / "preprocessor_config.json").unlink()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert load_encoder("someone/net").framing[:2] == (16, None)
    assert "has no preprocessor_config.json" in caplog.text


@pytest.mark.parametrize("recorded", [True, False])
def test_a_copy_from_another_program_opens_without_a_connection(recorded, monkeypatch, tmp_path):
    """With a record of the files that the model lacks, the Hub is not asked. Otherwise it is asked once."""

    def silent(self, repo_id, timeout=None, **_):
        waits.append(timeout)
        raise TimeoutError

    commit, repository, waits = "a" * 40, tmp_path / "models--someone--net", []
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text(commit)
    (write_clip(repository / "snapshots" / commit) / "preprocessor_config.json").unlink()
    if recorded:
        (repository / ".no_exist" / commit).mkdir(parents=True)
        for name in ("preprocessor_config.json", "processor_config.json"):
            (repository / ".no_exist" / commit / name).touch()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.HfApi.model_info", silent)
    monkeypatch.setattr("huggingface_hub.model_info", partial(silent, None))
    monkeypatch.setattr(hub, "is_offline", cache(hub.is_offline.__wrapped__))
    for _ in range(2):
        assert load_encoder("someone/net").framing[:2] == (16, None)
    assert waits == ([] if recorded else [5])


def test_a_download_needs_the_hub_once_and_an_unfinished_one_is_not_taken_for_whole(
    monkeypatch, tmp_path, caplog
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    name = "sentence-transformers/all-MiniLM-L6-v2"
    try:
        assert hub.read_config(name)["model_type"] == "bert"
    except ConnectionError as error:
        pytest.skip(str(error))
    assert {path.name for path in tmp_path.glob("*/snapshots/*/*")} == {"config.json"}
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert hub.find_file(name, "preprocessor_config.json") is None and "has no" not in caplog.text
    with pytest.raises(ConnectionError, match=r"modules\.json of sentence-transformers"):
        hub.find_file(name, "modules.json")
