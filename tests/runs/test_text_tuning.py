"""Fine-tuning a tiny BERT, against transformers, and through every command."""

import pickle
import shlex
import shutil
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import chex
import jax
import numpy as np
import optax
import pandas as pd
import pytest
from scipy.special import softmax

import jaxtask
from jaxtask import InputError
from jaxtask._core import sampling
from jaxtask.cli import main
from jaxtask.runs import held_out
from jaxtask.runs.text import by_length
from jaxtask.settings.few_shot import EvaluationSettings
from jaxtask.studies._classifiers import as_tested
from jaxtask.studies.estimate import _tuning
from jaxtask.training import loop
from jaxtask.training.devices import Layout
from tests.messages import FILLERS, TOPICS, messages

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")


def write_model(folder, family="Bert"):
    words = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", "unused", *FILLERS, *np.ravel([*TOPICS.values()])]
    transformers.BertTokenizer({str(word): number for number, word in enumerate(words)}).save_pretrained(
        folder
    )
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**sizes, vocab_size=len(words), initializer_range=0.3)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Messages of many lengths. Whether one is short is a second task."""
    rows, rng = messages(50), np.random.default_rng(0)
    extra = rng.integers(0, 9, len(rows))
    rows["text"] += [" ".join(["", *rng.choice(FILLERS, count)]) for count in extra]
    rows.assign(short=extra < 4).to_csv(path := tmp_path_factory.mktemp("data") / "tickets.csv", index=False)
    return str(path)


@pytest.fixture(scope="module")
def tune(table, model):
    return partial(jaxtask.train, table, model=model, task="topic", learning_rate=0.01, schedule="constant")


@pytest.fixture(scope="module")
def run(tune, tmp_path_factory):
    return tune(out=tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize(("count", "batch"), [(5, 8), (48, 16), (101, 6)])
def test_every_row_comes_in_each_epoch_and_fits_its_place(count, batch):
    lengths = np.random.default_rng(count).geometric(0.05, count)
    sample, places = by_length(7 + np.arange(count), lengths, batch, 0)
    steps = -(-count // batch)
    epochs = np.array([sample(step) for step in range(3 * steps)]).reshape(3, steps, batch) - 7
    assert (lengths[epochs] <= np.array(places)).all() and not np.array_equal(epochs[0], epochs[1])
    assert all({*epoch.flat} == {*range(count)} for epoch in epochs)


@pytest.mark.parametrize("family", ["Bert", "XLMRoberta"])
def test_steps_on_packed_texts_over_four_devices_equal_those_of_transformers(family, table, tmp_path):
    name, rows = write_model(tmp_path / "model", family), pd.read_csv(table)[::10]
    data = jaxtask.load(rows[["text", "topic"]].assign(split=["train"] * 12 + ["test"] * 3))
    given = {
        "model": name,
        "batch_size": 12,
        "optimiser": optax.sgd,
        "out": tmp_path / "run",
        "keep_copies": True,
    }
    start = jaxtask.train(data, steps=1, learning_rate=1e-30, **given | {"out": tmp_path / "start"})
    ours = jaxtask.train(data, steps=3, learning_rate=0.03, **given)

    peer, head = transformers.AutoModel.from_pretrained(name).eval(), start.variables["params"]["head"]
    kernel, bias = (torch.tensor(head[key], requires_grad=True) for key in ("kernel", "bias"))
    tokens = transformers.AutoTokenizer.from_pretrained(name, tokenizer_type="bert")(
        [*rows.text], padding=True, return_tensors="pt"
    )

    def embedded():
        states = peer(tokens["input_ids"], attention_mask=(mask := tokens["attention_mask"]))[0]
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    before, optimiser = embedded().detach(), torch.optim.SGD([*peer.encoder.parameters(), kernel, bias], 0.03)
    for _ in range(3):
        optimiser.zero_grad()
        features, labels = embedded()[:12], torch.tensor(data.labels[:12, 0]).long()
        loss = torch.nn.functional.cross_entropy(features @ kernel + bias, labels)
        for row, cosines in enumerate(torch.cosine_similarity(features[:, None], features[None], dim=-1)):
            rest = torch.arange(12) != row
            loss -= (10 * cosines[rest]).log_softmax(0)[labels[rest] == labels[row]].mean() / 12
        loss.backward()
        optimiser.step()
    np.testing.assert_allclose(ours.features(), embedded().detach(), atol=2e-4)
    assert (embedded() - before).abs().max() > 0.002


def test_a_tuned_run_learns_and_opens_without_its_model(run, table, model, tmp_path):
    frozen = jaxtask.train(
        table, model=model, task="topic", freeze=True, split="train", out=tmp_path / "frozen"
    )
    accuracy = jaxtask.evaluate(run).summary.accuracy[0]
    assert accuracy > jaxtask.evaluate(frozen).summary.accuracy[0] + 0.1
    assert (run.step, run.settings.batch_size, run.settings.optimiser) == (100, 16, "adamw")
    new, away = [*messages(3, seed=9).text], shutil.move(model, tmp_path / "away")
    try:
        found = jaxtask.open_run(run.folder).predict(new)
        embedding = jaxtask.embed(table, model=run.folder, out=tmp_path / "tuned.npy")
    finally:
        shutil.move(away, model)
    pd.testing.assert_frame_equal(found, pickle.loads(pickle.dumps(run)).predict(new))
    np.testing.assert_allclose(np.load(tmp_path / "tuned.npy"), run.features(), atol=1e-5)
    assert embedding and (found.label == messages(3, seed=9).topic).mean() > 0.6


def test_confidence_and_checks_come_from_rows_that_did_not_tune_it(run):
    rows, trust = run.dataset.splits["test"], run.classifier.trust
    logits, labels = run.logits(rows), run.dataset.labels[rows, 0]
    assert trust.measured == len(rows) == np.isfinite(trust.answers.confidence).sum()
    found = run.predict([*run.dataset.texts.take(rows)])
    np.testing.assert_allclose(found.confidence, softmax(run.held_out["slope"] * logits, 1).max(1), atol=1e-4)
    assert (found.label == np.array(run.class_names)[logits.argmax(1)]).all() and labels.min() >= 0
    assert run.predict(["unused unused unused"]).unknown[0] and found.unknown.mean() < 0.15


def test_a_resumed_run_equals_a_whole_one_and_is_calibrated_again(run, tune, tmp_path):
    assert tune(steps=37, out=tmp_path).held_out["slope"] != run.held_out["slope"]
    stale = (tmp_path / "held-out.msgpack").read_bytes()
    resumed = tune(out=tmp_path)
    chex.assert_trees_all_equal(resumed.variables, run.variables)
    assert resumed.held_out["slope"] == pytest.approx(run.held_out["slope"])
    (tmp_path / "held-out.msgpack").write_bytes(stale)
    assert jaxtask.open_run(tmp_path).classifier.trust is None
    shutil.rmtree(tmp_path / "checkpoints")
    assert (
        tune(steps=37, seed=1, out=tmp_path).held_out
        and (tmp_path / "held-out.msgpack").read_bytes() != stale
    )


@pytest.mark.parametrize(("every", "split"), [(2, "test"), (4, "val")])
def test_rows_that_chose_the_weights_or_repeat_any_training_row_do_not_calibrate(
    every, split, table, model, tmp_path, monkeypatch
):
    monkeypatch.setattr(held_out, "_MOST_TRAINING_ROWS", 6)
    rows = pd.read_csv(table)[["text", "topic"]].assign(
        split=np.resize(["train", "train", "val", "test"], 150)
    )
    again = rows[rows.split == "train"].assign(split=split)
    data = pd.concat([rows, again], ignore_index=True)
    run = jaxtask.train(data, model=model, steps=4, validate_every=every, out=tmp_path)
    assert (run.held_out["split"], run.classifier.trust.measured) == (split, 37)
    assert run.classifier.trust.rows == 37 + 2 * len(again)


def test_a_tuned_run_is_a_model_of_its_own(run, table, tmp_path):
    published = replace(run.base, settings=run.base.settings | {"source": "owner/model"})
    assert "source" not in replace(run, base=published).tuned.settings
    for split, warned in (("all", True), (None, False), (None, False)):
        head = jaxtask.train(
            table, model=run.folder, task="topic", freeze=True, split=split, out=tmp_path / str(split)
        )
        assert any("of these rows, which flatters" in note for note in head.notes) == warned
    assert head.dataset.splits["train"].tolist() == run.dataset.splits["test"].tolist()


def test_a_tuned_run_knows_its_texts_in_a_sorted_and_extended_table(run, table):
    rows = pd.concat([pd.read_csv(table), messages(10, seed=1)]).sort_values("text")[["text", "topic"]]
    assert jaxtask.estimate(rows, model=run.folder, tune=False).tasks.rows[0] == 30 + 30


def test_a_classifier_on_a_tuned_run_meets_no_row_that_tuned_it(tune, tmp_path):
    run = tune(class_column="topic", steps=2, out=tmp_path)
    tested = as_tested(run, EvaluationSettings(method="simpleshot"))
    assert np.flatnonzero(tested.images().readable).tolist() == run.dataset.splits["test"].tolist()
    assert jaxtask.evaluate(run, method="simpleshot", way=2, query=2, episodes=5).summary.episodes[0] == 5


def test_devices_that_repeat_a_share_of_the_batch_leave_the_loss_as_it_is(tune, tmp_path, monkeypatch):
    """Three hosts would, for a batch of 16."""
    usual = tune(steps=2, batch_size=2, out=tmp_path / "usual")
    monkeypatch.setattr(loop, "plan", lambda *_: Layout(tuple(jax.devices()), 2))
    repeated = tune(steps=2, batch_size=2, out=tmp_path / "repeated")
    assert repeated.log.loss[0] == pytest.approx(usual.log.loss[0], abs=1e-4)


def test_sweep_and_transfer_tune_text(run, table, model, tmp_path):
    shared = {"model": model, "learning_rate": 0.01, "steps": 100}
    swept = jaxtask.sweep(
        table, vary={"seed": [0]}, task="topic", schedule="constant", out=tmp_path, **shared
    )
    assert swept.summary.accuracy[0] == jaxtask.evaluate(run).summary.accuracy[0]
    moved = jaxtask.transfer(table, source="topic", target="short", out=tmp_path / "transfer", **shared)
    assert moved.sources.dedicated_error[0] < 1 / 3 and 0 <= moved.pairs.test_error[0] < 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"model": "conv4"}, "reads images"),
        ({"model": "tfidf"}, "Add --freeze"),
        ({"method": "protonet"}, "Add --freeze"),
    ],
)
def test_what_cannot_be_tuned_is_refused(given, message, model, tmp_path):
    with pytest.raises(InputError, match=message):
        jaxtask.train(messages(), out=tmp_path, **{"model": model} | given)


@pytest.fixture
def fast(monkeypatch):
    """One fold, at a rate that suits a tiny model with random weights."""
    monkeypatch.setattr(_tuning, "_BUDGET", 1.1 * _tuning._TO_START)
    monkeypatch.setattr(_tuning, "TrainSettings", partial(_tuning.TrainSettings, learning_rate=0.01))


def test_estimate_tunes_hard_text_and_advises_the_better_model(
    table, model, fast, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    row = jaxtask.estimate(table, model=model, task="topic").tasks.iloc[0]
    assert row.tuned_low < row.tuned_accuracy <= row.tuned_high and row.tuned_accuracy > row.high
    assert (
        row.tuned_gain > 0
        and row.tuned_gain_low < row.tuned_gain < row.tuned_gain_high
        and 20 < row.tuned_rows < 40
    )
    monkeypatch.setattr(_tuning, "train", None)  # It is cached.
    assert main(["estimate", table, "--model", model, "--task", "topic"]) == 0
    out, err = capsys.readouterr()
    advised = shlex.split(out[out.index("jaxtask train ") :].splitlines()[0])
    assert "With the frozen encoder, expect" in err and "--freeze" not in advised
    assert main([*advised[1:], "--steps", "1"]) == 0 and jaxtask.open_run("tuned").tuned
    floor = jaxtask.estimate(table, model=model, task="topic", tune=False)
    assert "tuned_accuracy" not in floor.tasks and "floor: add --tune" in " ".join(str(floor).split())


def test_tuning_on_noise_gives_chance_and_keeps_groups_apart(table, model, fast, monkeypatch):
    rows, seen, train = pd.read_csv(table), [], _tuning.train
    rows = rows.assign(label=np.random.default_rng(1).choice(["a", "b"], len(rows)), who=range(len(rows)))
    twice = pd.concat([rows, rows.assign(text=rows.text + " please")])[["text", "label", "who"]]
    monkeypatch.setattr(
        _tuning, "train", lambda data, *more, **rest: seen.append(data) or train(data, *more, **rest)
    )
    row = jaxtask.estimate(twice.reset_index(drop=True), model=model, group="who").tasks.iloc[0]
    assert row.tuned_low < 0.5 < row.tuned_high
    assert not np.intersect1d(*(seen[0].groups[own] for own in seen[0].splits.values())).size


@pytest.mark.parametrize(("rate", "trend"), [(0.0003, "was still rising"), (1e-30, "had stopped rising")])
def test_a_training_that_is_cut_short_says_how_it_was_going(rate, trend, table, model, monkeypatch):
    monkeypatch.setattr(_tuning, "_plan", lambda rows, step, whole: _tuning.Plan(100, 400, 1, 1.0))
    given = partial(_tuning.TrainSettings, learning_rate=rate, schedule="constant")
    monkeypatch.setattr(_tuning, "TrainSettings", given)
    text = " ".join(str(jaxtask.estimate(table, model=model, task="topic")).split())
    assert f"25% of a whole training, and its accuracy {trend}" in text


def test_a_failure_of_the_default_tuning_leaves_the_frozen_estimate(table, model, monkeypatch, caplog):
    monkeypatch.setattr(_tuning, "train", Mock(side_effect=FloatingPointError("It diverged.")))
    result = jaxtask.estimate(table, model=model, task="topic", seed=7)
    assert "tuned_accuracy" not in result.tasks and "It diverged." in caplog.text
    with pytest.raises(FloatingPointError):
        jaxtask.estimate(table, model=model, task="topic", seed=7, tune=True)


def test_a_fold_that_holds_out_all_of_a_rare_class_counts_it_wrong(table, model, monkeypatch):
    rows = pd.read_csv(table)[["text"]]
    folds = sampling.folds(np.zeros(len(rows), int)) % 5
    monkeypatch.setattr(_tuning, "_plan", lambda rows, step, whole: _tuning.Plan(100, 100, 1, 1.0))
    data = rows.assign(label=np.where((folds == 0) & (np.arange(len(rows)) < 75), "rare", "usual"))
    row = jaxtask.estimate(data, model=model, tune=True, keep_copies=True).tasks.iloc[0]
    assert row.tuned_accuracy == pytest.approx((data.label[folds == 0] == "usual").mean())


def test_the_budget_cuts_long_training_short():
    assert _tuning._plan(400, 1e9, whole=False)[:3] == (100, 100, 5)
    assert _tuning._plan(5000, 2.5e10, whole=False)[:3] == (300, 1000, 1)
    assert _tuning._plan(5000, 2.5e10, whole=True)[:3] == (1000, 1000, 1)


def test_a_sheet_of_random_rows_alone_can_be_tuned(table, model, tmp_path):
    rows = pd.read_csv(table)
    rows[["text"]].assign(row=rows.index, label=rows.topic, reason="random").to_csv(
        tmp_path / "s.csv", index=False
    )
    assert jaxtask.load(tmp_path / "s.csv").sheet
    assert jaxtask.estimate(tmp_path / "s.csv", model=model, tune=False).minutes_to_tune > 0


def test_tune_refuses_what_has_no_weights(table):
    with pytest.raises(InputError, match="no pretrained network"):
        jaxtask.estimate(table, model="tfidf", task="topic", tune=True)
