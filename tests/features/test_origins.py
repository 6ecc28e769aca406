"""A file from ``embed`` gives each row its own features, or is refused."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxtask import InputError
from jaxtask._core import files
from jaxtask.data import digits, load
from jaxtask.report import save
from jaxtask.runs import TrainSettings, open_run, train
from jaxtask.runs.opening import extract_features
from jaxtask.studies.embedding import embed
from jaxtask.studies.estimate import EstimateSettings, estimate
from jaxtask.studies.evaluation import evaluate
from jaxtask.studies.picking import PickSettings, pick
from jaxtask.studies.prediction import predict
from jaxtask.studies.ranking import rank_models
from tests.pretrained import write_photos

TOPICS = {"card": "card pin chip wallet", "loan": "loan rate debt bank", "trip": "trip hotel train visa"}
FROZEN = TrainSettings(backbone="f.npy", freeze=True)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def messages(rows=60, start=0):
    """Each text ends in its id."""
    rng, ids = np.random.default_rng(start), range(start, start + rows)
    labels = rng.choice([*TOPICS], rows)
    texts = [f"{' '.join(rng.choice(TOPICS[x].split(), 8))} {i}" for i, x in zip(ids, labels, strict=True)]
    return pd.DataFrame({"id": ids, "text": texts, "label": labels})


def ids_in(texts):
    return np.array([[int(text.split()[-1]), 1] for text in texts])


def colours(pixels):
    return pixels.mean((1, 2))


def found(data, **options):
    return extract_features(load(data, **options), "f.npy").values


def test_a_sorted_or_filtered_table_gets_its_own_features():
    embed(table := messages(), ids_in, "f.npy")
    for other in (
        table,
        table.sort_values("label"),
        table[table.label != "loan"],
        table.iloc[[5, 5, *range(30)]],
    ):
        assert found(other)[:, 0].tolist() == other.id.tolist()
        assert found(other.drop(columns="id").rename(columns={"text": "message"}))[:, 0].tolist() == [
            *other.id
        ]


def test_rows_that_were_not_embedded_are_named_if_they_are_needed():
    embed(table := messages(), ids_in, "f.npy")
    longer = pd.concat([messages(1, 77), table])
    with pytest.raises(InputError, match=r"no features for 1 row of .* 77'"):
        found(longer)
    with pytest.raises(InputError, match="no features for 60 rows"):
        found(messages(start=100))
    assert extract_features(load(longer), "f.npy", rows=np.array([1, 60])).values[:, 0].tolist() == [0, 59]


def test_a_table_without_the_texts_is_matched_by_its_ids_or_checked_by_its_labels():
    embed(table := messages(), ids_in, "f.npy")
    ordered = table.sort_values("label").drop(columns="text")
    for other in (ordered, ordered[10:], ordered.reset_index(names="index")):
        assert found(other)[:, 0].tolist() == other.id.tolist()
    corrected = table[["label"]].assign(label=["other", *table.label[1:]])
    for other in (table[["label"]], corrected, table.assign(text=table.text.str.upper()).add_prefix("new ")):
        assert found(other)[:, 0].tolist() == table.id.tolist()
    for other in (ordered[["label"]], ordered.assign(id=range(60))):
        with pytest.raises(InputError, match="in another order"):
            found(other)
    with pytest.raises(InputError, match="has 60 rows, but"):
        found(ordered[10:].assign(id=range(50)))
    with pytest.raises(InputError, match=r"1 row of .*'99'"):
        found(ordered.replace({"id": {4: 99}}))


def test_images_are_known_by_their_content_or_else_by_their_path():
    paths = sorted(write_photos(Path("photos")).glob("*/*"))
    values = np.load(embed("photos", colours, "f.npy", image_size=8).path)
    pd.DataFrame({"file": paths, "label": [path.parent.name for path in paths]})[::-1].to_csv("t.csv")
    np.testing.assert_array_equal(found("t.csv"), values[::-1])
    paths[0].rename(paths[-1].with_name("zz.png"))
    np.testing.assert_array_equal(found("photos"), np.roll(values, -1, 0))
    paths[1].write_bytes(paths[1].read_bytes() + b"changed")
    with pytest.raises(InputError, match=f"1 row of .*{paths[1].name}"):
        found("photos")
    shutil.rmtree("photos")
    np.testing.assert_array_equal(found("t.csv"), values[::-1])


def test_every_study_matches_the_rows():
    embed(table := messages(), "tfidf", "f.npy")
    ordered = table.sort_values("label")
    assert estimate(ordered, EstimateSettings(model="f.npy", curve=False)).tasks.accuracy[0] == 1
    assert rank_models(ordered, ["f.npy"]).models.accuracy[0] == 1
    run = train(ordered, FROZEN, "run")
    assert evaluate(run).summary.accuracy[0] == 1
    for result in (predict("run", "f.npy"), predict("f.npy", "f.npy", support=ordered)):
        assert result.rows.label.tolist() == table.label.tolist()


@pytest.mark.parametrize("pool", ["pool.csv", "f.npy"])
def test_a_sheet_outlives_a_change_of_its_pool(pool):
    table = messages().drop(columns="label")
    table["text"] = [
        f"{start}{text}" for start, text in zip(["@a ", "- b\r\n", "\x92c  "] * 20, table.text, strict=True)
    ]
    table.assign(row=range(1, 61)).to_csv("pool.csv", index=False)
    embed("pool.csv", ids_in, "f.npy")
    save(pick(pool, PickSettings(count=20, model="f.npy")), "first")
    sheet = pd.read_csv("first/picks.csv").assign(label=["a", "b"] * 10)
    sheet.to_csv("sheet.csv", index=False)
    pd.concat([messages(1, 77)[["id", "text"]], table]).assign(row=range(1, 62)).to_csv(
        "pool.csv", index=False
    )
    embed("pool.csv", ids_in, "f.npy")
    assert found("sheet.csv")[:, 0].tolist() == sheet.row.tolist() and load("sheet.csv").tasks == ("label",)
    second = pick(pool, PickSettings(count=5, model="f.npy"), labelled="sheet.csv")
    assert found(second.combined)[:, 0].tolist() == [*(second.rows.row - 1).replace(-1, 77), *sheet.row]


def test_a_sheet_of_images_without_files_is_matched():
    pool = digits().subset(np.arange(40))
    sheet = pick(pool, PickSettings(count=10, model=colours, image_size=8)).rows.assign(label=["a", "b"] * 5)
    values = np.load(embed(pool.subset(np.arange(40)[::-1]), colours, "f.npy", image_size=8).path)
    np.testing.assert_array_equal(found(sheet), values[::-1][sheet.row])


def test_features_of_two_encoders_are_refused():
    table, new = messages(), messages(20, 100)
    train(table, TrainSettings(backbone="tfidf", freeze=True), "words")
    embed(table, "tfidf", "f.npy")
    embed(table.assign(text=table.text.str.replace("a", "y")), "tfidf", "other.npy")
    assert np.load("f.npy").shape == np.load("other.npy").shape
    train(table, FROZEN, "run")
    for attempt in (
        lambda: predict("run", "other.npy"),
        lambda: open_run("run").predict(["other.npy"]),
        lambda: predict("f.npy", "other.npy", support=table),
        lambda: pick("other.npy", PickSettings(count=2, model="f.npy"), labelled=table),
    ):
        with pytest.raises(InputError, match="different encoders"):
            attempt()
    embed(new, "words", "new.npy")
    np.save("plain.npy", np.load("new.npy"))
    for name in ("new.npy", "plain.npy"):
        assert predict("run", name).rows.label.tolist() == new.label.tolist()


def test_a_network_is_the_same_in_a_run_and_in_any_precision_but_not_at_another_size():
    def origin(model, **options):
        embed(data, model, "f.npy", **options)
        return json.loads(Path("f.npy.rows.json").read_text())["origin"]

    data, name = digits().subset(np.arange(30)), "untrained:conv4"
    run = train(data, TrainSettings(backbone=name, freeze=True, image_size=16), "run")
    assert origin(run) == origin(name, image_size=16) == origin(name, image_size=16, precision="bfloat16")
    assert origin(name, image_size=16, seed=1) != origin(run) != origin(name, image_size=20)


def test_a_file_that_was_written_over_is_a_plain_array(caplog):
    embed(table := messages(), ids_in, "f.npy")
    ordered = table.sort_values("label")
    np.save("f.npy", ids_in(ordered.text).astype(np.float32))
    assert found(ordered)[:, 0].tolist() == ordered.id.tolist() and "by position" in caplog.text
    Path("f.npy.rows.json").write_text("{")
    with pytest.raises(InputError, match=r"damaged.*delete f\.npy\.rows\.json"):
        found(ordered)


def test_skipped_rows_keep_their_places(monkeypatch):
    monkeypatch.setattr("jaxtask.features.extraction._CHUNK", 4)
    expected = ids_in(messages(20).text).astype(float)
    expected[[0, 1, 2, 3, 6, 11, 12, 13, 14, 15, 19]] = np.nan
    embed(messages(20), lambda texts: expected[ids_in(texts)[:, 0]], "f.npy", skip_unreadable=True)
    np.testing.assert_array_equal(np.load("f.npy"), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="It limits the size of files.")
def test_a_full_disk_is_an_error_that_keeps_the_earlier_file():
    import resource

    embed(table := messages(), ids_in, "f.npy")
    before, limits = (
        {path: path.read_bytes() for path in Path().iterdir()},
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, limits[1]))
    try:
        with pytest.raises(OSError, match=r"There is no room in .* Free some space"):
            embed(table, lambda texts: np.ones((len(texts), 10**5)), "f.npy")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("nameless", [True, False])
def test_no_scratch_file_outlives_a_kill_and_the_next_write(nameless, monkeypatch):
    if nameless and not hasattr(os, "O_TMPFILE"):
        pytest.skip("Only Linux has files without a name.")
    script = f"""
import os, pathlib
from jaxtask._core.files import atomic
{"" if nameless else "vars(os).pop('O_TMPFILE', None)"}
with atomic(pathlib.Path({str(Path.cwd() / "a.npy")!r})) as scratch:
    scratch.write_bytes(b"half")
    os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2]).returncode == 9
    assert len([*Path().iterdir()]) == (0 if nameless else 1)
    if not nameless:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    with files.atomic(Path("a.npy")) as scratch:
        scratch.write_bytes(b"whole")
        files.write_whole(Path("b.npy"), b"meanwhile")
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {
        "a.npy": b"whole",
        "b.npy": b"meanwhile",
    }
