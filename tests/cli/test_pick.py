import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxtask import fit_head
from jaxtask.data import load
from jaxtask.studies.estimate import EstimateSettings, estimate
from jaxtask.studies.picking import PickSettings, pick
from tests.messages import messages
from tests.pretrained import write_photos

JSON = ("--format", "json")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sheet_of(outcome):
    assert outcome.status == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out))


def clusters(count, each, noise):
    rng, labels = np.random.default_rng(0), np.arange(count * each) % count
    return rng.normal(size=(count, 32))[labels] + rng.normal(0, noise, (len(labels), 32)), labels


def test_picks_cover_the_pool_and_go_on_from_a_filled_sheet(cli):
    features, labels = clusters(40, 30, 0.1)
    np.save("pool.npy", features)
    command = ["pick", "pool.npy", "--count", "25", "--format", "csv"]
    first = sheet_of(cli(*command))
    assert list(first) == ["row", "file", "label", "reason"] and first.label.isna().all()
    assert (first.reason == "random").sum() == 5 and (first.reason[:10] == "random").sum() == 2
    assert first.equals(sheet_of(cli(*command))) and not first.equals(sheet_of(cli(*command, "--seed", "1")))
    first.assign(label=labels[first.row]).to_csv("sheet.csv", index=False)
    both = pd.concat([first, sheet_of(cli(*command, "--labelled", "sheet.csv"))])
    assert both.row.is_unique and sorted(labels[both.row[both.reason != "random"]]) == list(range(40))

    sides = features @ features[0] > 0
    both.assign(label=sides[both.row]).to_csv("sheet.csv", index=False)
    assert cli("train", "sheet.csv", "--model", "pool.npy", "--freeze", "--out", "run").status == 0
    called = np.array([row["label"] == "yes" for row in cli("predict", "run", "pool.npy", *JSON).rows])
    assert np.mean(called == sides) > 0.85


def test_with_labels_picks_go_to_the_boundary():
    features = np.random.default_rng(0).normal(size=(2000, 3))
    labels = pd.Series(features[:, 0] > 0, dtype=object).where(np.arange(2000) < 100)
    rows = pick(load(labels.to_frame("class")), PickSettings(40, features, random_share=0)).rows
    blind = pick(features, PickSettings(40, random_share=0)).rows
    assert rows.row.min() >= 100 and (rows.reason == "uncertain").sum() > 5
    assert np.median(np.abs(features[rows.row, 0])) < 0.6 * np.median(np.abs(features[blind.row, 0]))


def test_an_estimate_of_a_sheet_is_that_of_its_random_rows():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(5000, 6))
    labels = features[:, 0] + rng.normal(0, 0.3, 5000) > 0
    rows = np.r_[:300, 300 + np.argsort(np.abs(features[300:, 0]))[:400]]
    sheet = pd.DataFrame(
        {"Row": rows * 1.0, "label": labels[rows], "Reason": ["Random"] * 300 + ["uncertain"] * 400}
    )
    truth = np.mean(fit_head(features[rows], labels[rows]).predict(features) == labels)
    found = estimate(load(sheet), EstimateSettings(features)).tasks.iloc[0]
    naive = estimate(load(sheet[["label"]]), EstimateSettings(features[rows])).tasks.iloc[0]
    edited = load(sheet.assign(Reason=[*sheet.Reason[:-1], "ask Bob"]))
    assert edited.tasks == ("label",) and edited.sampled_at_random(edited.rows()).sum() == 300
    with pytest.raises(ValueError, match="'row' twice"):
        estimate(load(pd.concat([sheet, sheet[:1]])), EstimateSettings(features))
    assert found.low < truth < found.high and naive.high < truth - 0.1 and found.rows == 700
    assert any(
        note.kind == "warning" and "random rows" in note
        for note in estimate(load(sheet[300:]), EstimateSettings(features)).notes
    )


def test_a_sheet_of_images_is_shown_filled_in_and_used_anywhere(cli):
    write_photos(Path("inbox"), (12, 12, 12))
    Path("inbox/blue/00.png").write_bytes(b"")
    model = ["--model", "untrained:conv4", "--image-size", "16"]
    assert "Left out 1 row" in cli("pick", "inbox", "--count", "15", *model, "--out", "out").err
    sheet = pd.read_csv("out/picks.csv")
    assert sheet.file.tolist() == [load("inbox").images.name(row) for row in sheet.row]
    assert Path("out/picks.html").read_text().count("<img") == 15
    sheet.assign(label=[Path(file).parent.name for file in sheet.file]).to_csv("out/picks.csv", index=False)
    assert [row["task"] for row in cli("hardness", "out/picks.csv", *JSON).rows] == ["label"]
    assert cli("estimate", "out/picks.csv", *model, *JSON).rows[0]["rows"] == 15
    again = ["pick", "inbox", "--count", "30", *model, "--labelled", "out/picks.csv"]
    assert "Nothing was overwritten" in cli(*again, "--out", "out").err
    assert sorted([*sheet.row, *(row["row"] for row in cli(*again, *JSON).rows)]) == list(range(1, 36))


@pytest.mark.parametrize("kind", ["images", "texts"])
def test_the_combined_sheet_keeps_every_label_through_two_rounds(cli, kind):
    if kind == "images":
        pilot, pool = write_photos(Path("pilot"), (6, 6, 6)), write_photos(Path("pool"), (8, 8, 8), seed=1)
        model, column = ["--model", "untrained:conv4", "--image-size", "16"], "file"
        truth = {str(file.resolve()): file.parent.name for file in Path().glob("*/*/*.png")}
    else:
        table, pilot, pool = messages(14).sample(frac=1, random_state=0), "pilot.csv", "pool.csv"
        table[:18].to_csv(pilot, index=False)
        table[18:][["text"]].to_csv(pool, index=False)
        model, column, truth = ["--model", "tfidf"], "text", dict(zip(table.text, table.topic, strict=True))
    reasons = [""] * 18
    for out in ("first", "second"):
        said = cli("pick", pool, "--count", "5", "--labelled", pilot, *model, "--out", out).out
        picks, sheet = pd.read_csv(f"{out}/picks.csv"), pd.read_csv(pilot := f"{out}/combined.csv")
        reasons = [*picks.reason, *reasons]
        assert "combined.csv" in said and sheet.reason.fillna("").tolist() == reasons
        assert sheet.label[:5].isna().all() and sheet.label[5:].equals(sheet[column][5:].map(truth))
        sheet.assign(label=sheet[column].map(truth)).to_csv(pilot, index=False)
    assert sheet[column].is_unique and cli("estimate", pilot, *model, *JSON).rows[0]["rows"] == 28


def test_labels_and_texts_that_look_like_formulas_come_back_from_the_sheet(cli):
    table = messages(14).sample(frac=1, random_state=0)
    signs = dict(zip(table.topic.unique(), ["+", "-", "=same"], strict=True))
    table = table.assign(text="@bank " + table.text, topic=table.topic.map(signs))
    table[:18].to_csv("pilot.csv", index=False)
    table[18:][["text"]].to_csv("pool.csv", index=False)
    cli("pick", "pool.csv", "--count", "5", "--labelled", "pilot.csv", "--model", "tfidf", "--out", "out")
    sheet = pd.read_csv("out/combined.csv")
    assert sheet.text.str.startswith("'@").all() and sheet.label[5:].str.startswith("'").all()
    sheet.fillna({"label": "+"}).to_csv("filled.csv", index=False)
    filled = load("filled.csv")
    assert set(filled.class_names) == {"+", "-", "=same"} and list(filled.texts)[5:] == [*table.text[:18]]


def test_rounds_on_features_are_combined_by_their_rows():
    features, labels = clusters(4, 20, 0.1)
    first = pick(features, PickSettings(10)).rows
    second = pick(features, PickSettings(10), labelled=load(first.assign(label=labels[first.row])))
    sheet = second.combined.assign(label=labels[second.combined.row])
    assert sheet.row.tolist() == [*second.rows.row, *first.row]
    assert estimate(load(sheet), EstimateSettings(features)).tasks.accuracy[0] == 1


def test_labelled_rows_that_have_splits_are_not_combined_without_them():
    table = messages(14).assign(split=["train", "test"] * 21)
    picks = pick(table[20:][["text"]], PickSettings(5, "tfidf"), labelled=load(table[:20]))
    assert picks.combined is None and any("add the picks to" in note for note in picks.notes)


def test_blank_labels_are_the_pool_and_no_text_is_picked_twice(cli):
    table = messages(20).assign(channel=["web", "app"] * 30).rename(columns={"text": "message"})
    table = pd.concat([table, table.assign(message=table.message.str.upper())], ignore_index=True)
    table.assign(topic=table.topic.where((table.index < 60) & (table.index % 4 == 0))).to_csv(
        "all.csv", index=False
    )
    command = ["pick", "all.csv", "--text", "message", "--model", "tfidf", "--count", "30", "--format", "csv"]
    sheet = sheet_of(cli(*command))
    assert (
        list(sheet) == ["row", "text", "label", "reason"]
        and sheet.text.tolist() == table.message[sheet.row].tolist()
    )
    assert (sheet.row % 4 > 0).all() and (sheet.row % 60).is_unique
    sheet.assign(label=table.topic[sheet.row].to_numpy()).to_csv("sheet.csv", index=False)
    rest = sheet_of(cli(*command, "--labelled", "sheet.csv"))
    assert sorted(np.r_[sheet.row, rest.row] % 60) == [row for row in range(60) if row % 4]


def test_a_first_round_may_name_a_column_that_is_still_blank():
    table = messages().assign(topic=None)
    assert len(pick(table, PickSettings(5, "tfidf", tasks=["topic"])).rows) == 5


def test_a_table_with_no_label_at_all_is_a_pool_for_features(cli):
    np.save("pool.npy", clusters(5, 8, 0.3)[0])
    pd.DataFrame({"id": range(100, 140), "label": None}).to_csv("pool.csv", index=False)
    with_table, alone = (
        cli("pick", *given, "--count", "5", *JSON).rows
        for given in (["pool.csv", "--model", "pool.npy"], ["pool.npy"])
    )
    assert with_table == alone and len(alone) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--count", "0"], "at least 1"),
        (["--count", "9000"], "limit of count is 5,000"),
        (["--count", "3", "--random-share", "20"], "such as 0.2"),
        (["--count", "3", "--model", "tfidf"], "Leave out --model"),
    ],
)
def test_bad_options_are_refused(cli, options, message):
    np.save("pool.npy", np.eye(9))
    assert message in cli("pick", "pool.npy", *options).err
