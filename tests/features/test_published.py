"""Models of text against sentence-transformers, and other models against transformers."""

import json
import re
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

from jaxtask import InputError
from jaxtask._core import defaults
from jaxtask.data import Dataset, load
from jaxtask.features.opening import open_encoder
from jaxtask.features.pytorch import PyTorchEncoder
from jaxtask.features.text import SentenceEncoder
from jaxtask.runs import TrainSettings, extract_features, open_run, train
from jaxtask.studies.embedding import embed
from jaxtask.studies.estimate import estimate
from jaxtask.studies.picking import PickSettings, pick
from tests.messages import FILLERS, TOPICS, messages
from tests.pretrained import write_photos

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
peer = pytest.importorskip("sentence_transformers")

TEXTS = [
    "",
    "card " * 2000,
    "Où est le café?",
    "我的银行卡丢了",
    "love it 😍🎉",
    " My\nPIN ",
    "<pad> [PAD] loan",
]
TINY = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 20}


def as_data(texts):
    return Dataset("texts", (), np.empty((len(texts), 0), int), (), texts=texts)


def saved(model, folder):
    torch.manual_seed(0)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, 0, 0.5)
    model.eval().save_pretrained(folder)
    return model


def write_text_model(folder, family="Bert"):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLERS, *np.ravel([*TOPICS.values()]).tolist()]
    vocabulary = {word: number for number, word in enumerate(words)}
    transformers.BertTokenizer(vocabulary, do_lower_case=False).save_pretrained(folder)
    config = getattr(transformers, f"{family}Config")(
        **TINY, vocab_size=len(words), max_position_embeddings=40
    )
    saved(transformers.AutoModel.from_config(config), folder)
    return str(folder)


def opened(name, data):
    try:
        return open_encoder(name, data)
    except ConnectionError:
        pytest.skip(f"{name} cannot be downloaded")


@pytest.mark.parametrize(
    "name", ["all-MiniLM-L6-v2", "all-distilroberta-v1", "paraphrase-multilingual-MiniLM-L12-v2"]
)
def test_published_models_match_whatever_shares_the_batch(name, large):
    name, data = f"sentence-transformers/{name}", as_data(TEXTS)
    encoder = opened(name, data)
    together = encoder.encode(data, data.rows(), {})
    np.testing.assert_allclose(encoder.encode(data, np.array([2]), {}), together[[2]], atol=1e-5)
    assert (
        isinstance(encoder, SentenceEncoder)
        and "1 of 7 texts were cut" in encoder.input_notes(data, data.rows())[0]
    )
    del encoder  # One model at a time.
    np.testing.assert_allclose(together, peer.SentenceTransformer(name).encode(TEXTS), atol=1e-4)


@pytest.mark.parametrize(
    ("family", "kind"),
    [("Bert", SentenceEncoder), ("XLMRoberta", SentenceEncoder), ("Electra", PyTorchEncoder)],
)
def test_a_plain_model_gives_the_mean_over_its_tokens(family, kind, tmp_path):
    folder, data = write_text_model(tmp_path, family), as_data(TEXTS)
    theirs = peer.SentenceTransformer(folder)
    theirs.max_seq_length = 38 if family == "XLMRoberta" else 40
    encoder = open_encoder(folder, data)
    assert isinstance(encoder, kind)
    np.testing.assert_allclose(extract_features(data, encoder).values, theirs.encode(TEXTS), atol=1e-4)
    assert any(note.kind == "warning" for note in encoder.input_notes(data, data.rows()[2:]))


@pytest.mark.parametrize("pooling", ["cls", ("max", "mean_sqrt_len_tokens"), ("weightedmean", "lasttoken")])
def test_a_folders_own_steps_are_followed(pooling, tmp_path):
    from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer

    network = Transformer(write_text_model(tmp_path / "plain"), max_seq_length=9, do_lower_case=True)
    pooler = Pooling(12, pooling)
    modules = [network, pooler, Dense(pooler.pooling_output_dimension, 5), Normalize()]
    model = peer.SentenceTransformer(modules=modules, prompts={"query": "help "}, default_prompt_name="query")
    model.save(folder := str(tmp_path / "own"), create_model_card=False)
    expected = model.encode(TEXTS)
    np.testing.assert_allclose(extract_features(as_data(TEXTS), folder).values, expected, atol=1e-4)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture(scope="module")
def with_modules(tmp_path_factory):
    from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer

    folder = tmp_path_factory.mktemp("modules")
    network = Transformer(write_text_model(folder / "plain"), max_seq_length=6)
    modules = [network, Pooling(12), Dense(12, 12, use_residual=True), Dense(12, 7, use_residual=True)]
    peer.SentenceTransformer(modules=modules, truncate_dim=5).save(
        str(folder / "own"), create_model_card=False
    )
    return folder / "own"


@pytest.mark.parametrize("stated_in", ["tokenizer_config.json", "tokenizer.json"])
def test_residuals_a_width_and_left_truncation_are_followed(stated_in, with_modules, tmp_path):
    folder, texts = shutil.copytree(with_modules, tmp_path / "own"), [" ".join(FILLERS), "card"]
    left = {"direction": "Left", "max_length": 6, "strategy": "LongestFirst", "stride": 0}
    edit(
        folder / stated_in, **({"truncation_side": "left"} if "config" in stated_in else {"truncation": left})
    )
    found = extract_features(as_data(texts), folder).values
    np.testing.assert_allclose(found, peer.SentenceTransformer(str(folder)).encode(texts), atol=1e-4)
    assert found.shape == (2, 5)
    assert not np.allclose(found[0], extract_features(as_data(texts), with_modules).values[0], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("config_sentence_transformers.json", {"model_type": "MultiVectorEncoder"}),
        ("tokenizer_config.json", {"do_lower_case": True}),
    ],
)
def test_what_overrules_a_folders_files_is_followed(name, change, with_modules, tmp_path):
    edit((folder := shutil.copytree(with_modules, tmp_path / "own")) / name, **change)
    expected = peer.SentenceTransformer(str(folder)).encode(["My CARD"])
    np.testing.assert_allclose(extract_features(as_data(["My CARD"]), folder).values, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (
            "sentence_bert_config.json",
            {"processing_kwargs": {"text": {"max_length": 3}}},
            "processing_kwargs",
        ),
        ("sentence_bert_config.json", {"modality_config": {"message": {}}}, "modality_config"),
        ("2_Dense/config.json", {"module_input_name": "token_embeddings"}, "Dense module"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(name, change, cause, with_modules, tmp_path):
    edit((folder := shutil.copytree(with_modules, tmp_path / "own")) / name, **change)
    with pytest.raises(InputError, match=f"{cause} of .*npy"):
        open_encoder(folder, as_data(TEXTS))


def test_a_causal_model_gives_its_last_token(tmp_path):
    config = transformers.LlamaConfig(**TINY, vocab_size=200, max_position_embeddings=40)
    write_text_model(tmp_path)
    saved(transformers.LlamaForCausalLM(config), tmp_path)
    edit(tmp_path / "tokenizer_config.json", model_input_names=["input_ids", "attention_mask"])
    theirs = peer.SentenceTransformer(str(tmp_path))
    assert theirs[1].pooling_mode == "lasttoken"
    np.testing.assert_allclose(
        extract_features(as_data(TEXTS), tmp_path).values, theirs.encode(TEXTS), atol=1e-4
    )


def test_a_run_holds_its_model_of_text(tmp_path):
    data, folder = load(messages()), write_text_model(tmp_path / "model")
    run = train(data, TrainSettings(backbone=folder, freeze=True), tmp_path / "run")
    expected = run.heads["topic"].probabilities(peer.SentenceTransformer(folder).encode(TEXTS[1:])).max(1)
    shutil.rmtree(folder)
    np.testing.assert_allclose(open_run(run.folder).predict(TEXTS[1:]).confidence, expected, atol=1e-3)
    record = run.folder / "run.json"
    record.write_text(record.read_text().replace('"mean"', '"max"'))
    with pytest.raises(InputError, match="damaged"):
        open_run(run.folder)


@pytest.mark.parametrize("kind", ["text", "images"])
def test_bfloat16_moves_the_features_a_little_and_a_run_keeps_it(kind, tmp_path):
    if kind == "text":
        data, folder = load(messages()), write_text_model(tmp_path / "model")
    else:
        data, folder = load(write_photos(tmp_path / "photos")), str(tmp_path / "model")
        saved(transformers.ViTModel(transformers.ViTConfig(**TINY, image_size=16, patch_size=4)), folder)
    exact, rounded = (
        extract_features(data, folder, precision=name).values for name in ("float32", "bfloat16")
    )
    assert 1e-4 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.03
    train(data, TrainSettings(backbone=folder, freeze=True, bfloat16=True), tmp_path / "run")
    np.testing.assert_array_equal(open_run(tmp_path / "run").base.encode(data, data.rows(), {}), rounded)
    with pytest.raises(InputError, match="bfloat16"):
        extract_features(data, folder, precision="float16")


def test_text_gets_its_own_default_model():
    opened("sentence-transformers/all-MiniLM-L6-v2", data := load(messages()))
    result = estimate(data)
    assert result.model.endswith("all-MiniLM-L6-v2") and result.tasks.accuracy[0] > 0.9


@pytest.fixture
def photos(tmp_path):
    return load(write_photos(tmp_path / "photos", (4, 4, 4)))


@pytest.fixture
def convnext(tmp_path):
    config = transformers.ConvNextConfig(num_stages=2, hidden_sizes=[4, 8], depths=[1, 1])
    saved(transformers.ConvNextModel(config), folder := tmp_path / "convnext")
    transformers.ConvNextImageProcessorPil(size={"shortest_edge": 16}).save_pretrained(folder)
    return folder


def by_transformers(folder, photos):
    pictures = [Image.open(photos.images.name(row)) for row in photos.rows()]
    inputs = transformers.ConvNextImageProcessorPil.from_pretrained(folder)(pictures, return_tensors="pt")
    return transformers.AutoModel.from_pretrained(folder)(**inputs).pooler_output.detach().flatten(1).numpy()


def test_a_run_on_another_model_names_it_and_says_what_it_needs(photos, convnext, tmp_path, monkeypatch):
    features = by_transformers(convnext, photos)
    run = train(photos, TrainSettings(backbone=convnext, freeze=True), tmp_path / "run")
    (broken := tmp_path / "broken.png").write_text("no image")
    rows = open_run(run.folder).predict([photos.images.name(0), broken])
    assert rows.confidence[0] == pytest.approx(run.heads["class"].probabilities(features)[0].max(), abs=1e-4)
    assert "not an image" in rows.error[1]
    assert any(
        str(convnext) in note and "revision" in note and "jaxtask[torch]" in note for note in run.notes
    )

    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "torch", None)
        for call in (lambda: open_run(run.folder).predict([broken]), lambda: open_encoder(convnext, photos)):
            with pytest.raises(InputError, match=r"convnext.*pip install 'jaxtask\[torch\]'"):
                call()
    (convnext / "preprocessor_config.json").write_text("{}")
    with pytest.raises(InputError, match="moved or changed"):
        open_run(run.folder).predict([broken])


@pytest.mark.parametrize("stated", [{"do_normalize": False}, {"rescale_factor": 0.01}])
def test_a_resnet_with_other_pixels_goes_to_its_own_processor(stated, photos, tmp_path):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic")
    saved(transformers.ResNetModel(config), folder := tmp_path / "resnet")
    imagenet = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    transformers.ConvNextImageProcessorPil(size={"shortest_edge": 16}, **imagenet, **stated).save_pretrained(
        folder
    )
    np.testing.assert_allclose(
        extract_features(photos, folder).values, by_transformers(folder, photos), atol=1e-4
    )


def test_a_repositorys_own_code_is_never_run(photos, convnext):
    (convnext / "own.py").write_text(f"open({str(convnext / 'ran')!r}, 'w')")
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (convnext / "config.json").write_text(json.dumps(own))
    with pytest.raises(InputError, match="own code"):
        extract_features(photos, convnext)
    assert not (convnext / "ran").exists()


def test_weights_that_are_missing_are_not_made_up(photos, convnext):
    config = json.loads((convnext / "config.json").read_text())
    (convnext / "config.json").write_text(json.dumps(config | {"depths": [1, 2]}))
    with pytest.raises(InputError, match="lack encoder"):
        extract_features(photos, convnext)


def test_a_model_of_the_other_kind_is_refused(photos, convnext, tmp_path):
    with pytest.raises(InputError, match="reads images"):
        extract_features(as_data(TEXTS), convnext)
    with pytest.raises(InputError, match="has no text"):
        extract_features(photos, write_text_model(tmp_path / "bert"))


def test_e5_gets_its_prefix_once_and_a_run_keeps_what_it_began_with(tmp_path, monkeypatch):
    plain = write_text_model(tmp_path / "e5-small" / "plain")
    e5, texts = shutil.copytree(plain, tmp_path / "e5-small-v2"), ["card pin", "query: loan", "passage: card"]
    expected = peer.SentenceTransformer(plain, device="cpu").encode(["query: card pin", *texts[1:], texts[0]])
    np.testing.assert_allclose(extract_features(as_data(texts), e5).values, expected[:3], atol=1e-4)
    np.testing.assert_allclose(extract_features(as_data(texts[:1]), plain).values, expected[3:], atol=1e-4)
    settings = TrainSettings(backbone=e5, freeze=True)
    with monkeypatch.context() as earlier:
        earlier.setattr("jaxtask.models.hub.sentences._E5", re.compile("never"))
        train(messages(), settings, tmp_path / "old")
    for name, row in (("old", 3), ("new", 0), ("new", 0)):
        for run in (train(messages(), settings, tmp_path / name), open_run(tmp_path / name)):
            np.testing.assert_allclose(
                extract_features(as_data(texts), run).values[0], expected[row], atol=1e-4
            )


def test_every_study_reads_other_languages_with_the_multilingual_model(tmp_path, monkeypatch):
    english, other = write_text_model(tmp_path / "english"), write_text_model(tmp_path / "other", "Roberta")
    monkeypatch.setattr(defaults, "TEXT_ENCODER", english)
    monkeypatch.setattr(defaults, "MULTILINGUAL_ENCODER", other)
    table, frozen = (
        messages().assign(text=lambda rows: rows.text + " где моя карта"),
        TrainSettings(freeze=True),
    )
    assert (estimate(messages()).model, estimate(table).model) == (english, other)
    assert train(table, frozen, tmp_path / "new").settings.backbone == other
    assert other in pick(table[["text"]], PickSettings(count=2)).notes[-1]
    embedded = np.load(embed(table, None, tmp_path / "f.npy").path)
    np.testing.assert_array_equal(embedded, extract_features(table, other).values)

    as_released = TrainSettings(freeze=True, backbone=english, recompute_statistics=False)
    train(table, as_released, old := tmp_path / "old")
    record = json.loads((old / "run.json").read_text())
    record["about"]["begun_by"] = "0.3.0"
    (old / "run.json").write_text(json.dumps(record))
    monkeypatch.setattr("jaxtask.legacy._DEFAULT_BACKBONES", [english])
    assert train(table, frozen, old).settings.backbone == english
