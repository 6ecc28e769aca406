"""Encoders on one input, on many devices, in threads, and from one commit."""

import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

import jaxtask
from jaxtask.data import digits
from jaxtask.features import text
from jaxtask.features.opening import as_begun, open_encoder
from jaxtask.features.text import as_inputs, embed_packed, packed
from jaxtask.models import Framing, hub
from jaxtask.training import inference
from tests.messages import messages

pytest.importorskip("sentence_transformers")  # It and PyTorch write the models.

from tests.features.test_published import TEXTS, as_data, edit, write_text_model


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return write_text_model(tmp_path_factory.mktemp("bert"))


@pytest.mark.parametrize(("budget", "devices", "waste"), [(1024, 1, 1.05), (2**14, 2, 1.15)])
def test_packing_places_every_text_once_and_wastes_little(budget, devices, waste):
    lengths = np.random.default_rng(0).geometric(1 / 15, 20 * budget // 10 * devices).tolist()
    batches, tokens = list(packed(lengths, budget, devices)), [[size] * size for size in lengths]
    assert sorted(np.concatenate([own[own >= 0] for _, own in batches])) == list(range(len(lengths)))
    assert {length * len(own) for length, own in batches} == {budget * devices}
    assert len(batches) * budget * devices < waste * sum(lengths)
    assert len({length for length, _ in batches}) <= 3
    length, members = batches[0]
    for (ids, positions, slots), row in zip(as_inputs(tokens, members, length, None), members, strict=True):
        for slot, own in enumerate(row[row >= 0], 1):
            assert ids[slots == slot].tolist() == tokens[own]
            assert positions[slots == slot].tolist() == [*range(lengths[own])]


def test_few_texts_get_small_batches_of_few_shapes():
    shapes = {
        (count, size): {(len(own), length) for length, own in packed([size] * count, 1024)}
        for count in (1, 2, 3, 5, 8, 13, 50, 100)
        for size in range(3, 257)
    }
    assert shapes[1, 12] == {(1, 16)} and shapes[1, 100] == {(1, 128)}
    assert len(set().union(*shapes.values())) == 10


def test_an_accelerator_gets_large_batches_on_all_devices_and_pools_there(bert, monkeypatch):
    data, embed, calls = as_data(TEXTS * 700), text._embed, []
    encoder = open_encoder(bert, data)
    alone = encoder.encode(data, np.arange(len(TEXTS)), {})
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(text, "_embed", lambda *given: calls.append(given) or embed(*given))
    np.testing.assert_allclose(encoder.encode(data, data.rows(), {}), np.tile(alone, (700, 1)), atol=1e-5)
    settings, precision, weights, inputs = calls[0]
    assert [shard.data.shape for shard in inputs.addressable_shards] == [(256, 3, 64)] * jax.device_count()
    program = jax.jit(partial(embed, settings, precision))
    exported = jax.export.export(program, platforms=["cuda", "tpu"])(weights, inputs)
    assert exported.out_avals[0].shape == (len(inputs), text.TEXTS_PER_ROW, 12)


def test_images_are_pooled_on_an_accelerator():
    model = open_encoder("untrained:conv4", image_size=16).model
    program = jax.jit(lambda weights, x: inference._embed(model._replace(variables=weights), (x, None)))
    pixels = np.zeros((8, 16, 16, 3), np.uint8)
    exported = jax.export.export(program, platforms=["cuda", "tpu"])(model.variables, pixels)
    assert exported.out_avals[0].shape == (8, 64)


def test_empty_slots_leave_the_gradient_finite(bert):
    encoder = open_encoder(bert, as_data(TEXTS))
    settings = encoder.settings | {"pooling": ["mean", "weightedmean"], "steps": ["Normalize"]}
    inputs = as_inputs(encoder.tokenise(["card"]), np.array([[0] + [-1] * 15]), 16, None)
    weights = {"network": encoder.arrays["network"], "dense": {}}
    slopes = jax.jit(jax.grad(lambda own: embed_packed(settings, "float32", own, inputs)[0, 0, 0]))(weights)
    assert 0 < sum(np.abs(slope).sum() for slope in jax.tree.leaves(slopes)) < np.inf


@pytest.mark.parametrize("kind", ["Bert", "Electra", "tfidf", "untrained:conv4"])
def test_a_used_encoder_is_pickled_and_shared_by_threads(kind, tmp_path):
    data = digits() if "conv4" in kind else as_data(TEXTS)
    model = write_text_model(tmp_path, kind) if kind.istitle() else kind
    encoder = open_encoder(model, data, image_size=16)
    expected = encoder.encode(data, np.arange(7), {})
    copy = pickle.loads(pickle.dumps(encoder))

    def one(row):
        copy.input_notes(data, np.array([row]))
        return copy.encode(data, np.array([row]), {})[0]

    with ThreadPoolExecutor(4) as pool:
        found = [*pool.map(one, [*range(7)] * 4)]
    np.testing.assert_allclose(found, np.tile(expected, (4, 1)), atol=1e-4)
    assert copy.identity == encoder.identity


def test_the_tokenizer_is_read_once(bert, monkeypatch):
    encoder = open_encoder(bert, data := as_data(TEXTS))
    notes = encoder.input_notes(data, data.rows())
    monkeypatch.setattr(hub, "read_tokenizer", None)
    assert encoder.input_notes(data, data.rows()) == notes and "1 of 7 texts were cut" in notes[0]
    assert encoder.encode(data, data.rows(), {}).shape == (7, 12)


@pytest.fixture
def commits(bert, tmp_path, monkeypatch):
    """An offline copy of someone/net with two commits, and the file that says which of them is main."""
    repository = tmp_path / "models--someone--net"
    for letter in "ab":
        shutil.copytree(bert, repository / "snapshots" / (letter * 40))
    edit(repository / "snapshots" / ("b" * 40) / "tokenizer_config.json", model_max_length=4)
    (main := repository / "refs" / "main").parent.mkdir()
    main.write_text("a" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub, "is_offline", lambda repository: True)
    return main


def test_a_branch_that_moves_meanwhile_does_not_mix_commits(bert, commits, monkeypatch):
    read = hub.read_weights
    monkeypatch.setattr(hub, "read_weights", lambda source: commits.write_text("b" * 40) and read(source))
    first, second = (open_encoder("someone/net", as_data(TEXTS)) for _ in range(2))
    assert (first.settings["source"], first.settings["limit"]) == (f"someone/net@{'a' * 40}", 40)
    assert (second.settings["source"], second.settings["limit"]) == (f"someone/net@{'b' * 40}", 4)
    assert first.digest == open_encoder(bert, as_data(TEXTS)).digest != second.digest


def test_a_run_goes_on_reading_its_weights_as_it_began(bert):
    now = open_encoder(bert, as_data(TEXTS))
    then = replace(now, settings=now.settings | {"pooling": ["cls"]})
    stored = {"kind": then.kind, **then.settings}
    assert as_begun(now, stored, then.digest).settings == then.settings
    assert as_begun(now, stored, "of other weights") is now

    network = open_encoder("untrained:conv4").with_framing(Framing(16, 19, rounds=True), 16)
    stored = json.loads(json.dumps({"kind": "network", **network.settings, "framing": [16, 19, 2]}))
    assert as_begun(network, stored, network.digest).framing == Framing(16, 19)


def test_a_run_is_resumed_at_its_own_commit(commits, tmp_path):
    train = partial(jaxtask.train, messages(), model="someone/net", freeze=True, out=tmp_path / "run")
    first = train()
    commits.write_text("b" * 40)
    assert train().base_settings == first.base_settings
    assert jaxtask.open_run(first.folder).base.settings["source"] == f"someone/net@{'a' * 40}"
