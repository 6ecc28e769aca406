import io
import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from jaxtask import fit_head
from jaxtask.data import load
from jaxtask.runs import TrainSettings, open_run, train
from jaxtask.studies.ranking import rank_models
from tests.messages import messages

NEW = ["=1+1 stolen card pin", "", 'the "hotel", and\n<b>flight</b>', "mortgage interest"]
LABELS = ["card", None, "trip", "loan"]


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.concat([messages(), pd.DataFrame({"text": [" "], "topic": ["loan"]})]).to_csv("known.csv", index=False)
    pd.DataFrame({"id": ["01", "02", "03", "04"], "text": NEW}).to_csv("new.csv", index=False)


def reference(known, texts):
    kinds = [{"analyzer": "char_wb", "ngram_range": (2, 5)}, {"ngram_range": (1, 2), "token_pattern": r"\w+"}]
    fitted = [TfidfVectorizer(**kind, sublinear_tf=True).fit(known) for kind in kinds]
    return np.hstack([each.transform(texts).toarray() for each in fitted]) / 2**0.5


def test_the_estimates_command_keeps_a_run_that_labels_new_messages(cli, tmp_path):
    estimated = cli("estimate", "known.csv", "--text", "text", "--model", "tfidf")
    assert "Left out 1 row with no text" in estimated.err
    assert cli(*shlex.split(estimated.out.strip().splitlines()[-1])[1:]).status == 0
    supported = cli("predict", "tfidf", "new.csv", "--support", "known.csv", "--format", "json").rows
    (tmp_path / "known.csv").unlink()
    kept = cli("predict", "run", "new.csv", "--format", "json").rows

    known = messages()
    head = fit_head(reference(known.text, known.text), known.topic)
    expected = head.probabilities(reference(known.text, NEW)).max(1)
    for rows in map(pd.DataFrame, (kept, supported)):
        assert list(rows) == ["text", "label", "confidence", "error", "novelty", "unknown", "id"]
        assert (list(rows.text), list(rows.label.dropna())) == (NEW, ["card", "trip", "loan"])
        np.testing.assert_allclose(rows.confidence.drop(1), np.delete(expected, 1), atol=1e-3)
        assert rows.error.notna().tolist() == [False, True, False, False] and rows.id[0] == "01"
    sheet = pd.read_csv(io.StringIO(cli("predict", "run", "new.csv", "--format", "csv").out))
    assert list(sheet.text[[0, 2]]) == [f"'{NEW[0]}", NEW[2]]
    assert list(open_run("run").predict(["hotel", "debt"]).label) == ["trip", "loan"]
    assert "does not exist" in cli("predict", "run", "new").err


def test_a_run_reads_the_columns_that_it_learned_from(cli):
    frame = messages().rename(columns={"text": "body"}).assign(subject="Re: a question")
    frame.to_csv("both.csv", index=False)
    frame.drop(columns="subject").to_csv("bodies.csv", index=False)
    given = "--text subject --text body --freeze --model tfidf --out run"
    assert cli("train", "both.csv", *given.split()).status == 0
    first = cli("predict", "run", "both.csv", "--format", "json").rows[0]
    assert (first["text"], first["body"]) == (f"Re: a question\n{frame.body[0]}", frame.body[0])
    assert (
        cli("embed", "both.csv", "--model", "run", "--out", "a.npy", "--format", "json").rows[0]["text"]
        == first["text"]
    )
    assert "--text" in cli("predict", "run", "bodies.csv").err
    assert (
        cli("predict", "run", "bodies.csv", "--text", "body", "--format", "json").rows[0]["label"] == "card"
    )


def test_text_files_serve_as_data_and_as_new_rows(cli, tmp_path):
    for row, text, topic in messages().itertuples():
        (tmp_path / "mail" / topic).mkdir(parents=True, exist_ok=True)
        (tmp_path / "mail" / topic / f"{row}.txt").write_text(text)
    rows = cli("predict", "tfidf", "mail/loan", "--support", "mail", "--format", "json").rows
    assert {row["label"] for row in rows} == {"loan"} and rows[0]["file"].endswith("12.txt")


def test_embed_has_a_row_for_each_and_a_run_lends_its_vocabulary(cli):
    assert cli("train", "known.csv", "--freeze", "--model", "tfidf", "--out", "run").status == 0
    done = cli("embed", "new.csv", "--model", "run", "--out", "new.npy", "--format", "json")
    assert [row["text"] for row in done.rows] == NEW and "1 of 4 rows have no text" in done.err
    np.testing.assert_allclose(np.load("new.npy"), reference(messages().text, NEW), atol=1e-6)


def test_a_disputed_message_is_shown_as_text(cli, tmp_path):
    planted = pd.DataFrame({"text": ["=x <script>card</script> pin stolen chip wallet"], "topic": ["trip"]})
    pd.concat([messages(20), planted]).to_csv("noisy.csv", index=False)
    assert "<script>card" in cli("estimate", "noisy.csv", "--model", "tfidf", "--out", "report").out
    first = pd.read_csv("report/estimate-disputed.csv").iloc[0]
    assert (first.row, first.text, first.suggested) == (60, f"'{planted.text[0]}", "card")
    page = (tmp_path / "report" / "estimate.html").read_text()
    assert "&lt;script&gt;card" in page and "<script>card" not in page


def lengths(texts):
    return [[len(text), text.count("e")] for text in texts]


def test_tfidf_is_the_baseline_and_a_function_gets_strings():
    data = load("known.csv")
    assert list(rank_models(data, {"lengths": lengths}).models.model) == ["tfidf", "lengths"]
    run = train(data, TrainSettings(backbone=lengths, freeze=True), "run")
    assert len(run.heads["topic"].held_out.predictions) == 36
    assert run.predict(NEW).error.notna().tolist() == [False, True, False, False]


def test_features_of_a_file_count_for_rows_without_text(cli):
    np.save("features.npy", np.eye(3)[load("known.csv").labels[:, 0]])
    assert cli("estimate", "known.csv", "--model", "features.npy", "--format", "json").rows[0]["rows"] == 37


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("train known.csv --model conv4 --out run", "reads images"),
        ("transfer two.csv --model conv4 --out results", "reads images"),
        ("estimate known.csv --model untrained:conv4", "needs pixels"),
        ("annotate known.csv --class-column topic --attribute red --out table.csv", "needs pixels"),
        ("estimate known.csv --text txet", "Did you mean 'text'"),
    ],
)
def test_what_needs_pixels_says_so(cli, command, remedy):
    messages().assign(urgent=[0, 1] * 18).to_csv("two.csv", index=False)
    outcome = cli(*command.split())
    assert outcome.status == 1 and remedy in outcome.err


def test_new_rows_may_have_their_text_in_another_column(cli):
    messages().rename(columns={"text": "question"}).to_csv("other.csv", index=False)
    outcome = cli(
        "predict", "tfidf", "other.csv", "--support", "known.csv", "--text", "text", "--format", "json"
    )
    assert "warning: Column 'question'" in outcome.err and outcome.rows[0]["label"] == "card"


def test_a_few_attachments_do_not_hide_the_text(cli):
    messages().assign(attachment=["shot.png"] + [None] * 35).to_csv("attached.csv", index=False)
    assert "--text" in cli("estimate", "attached.csv", "--model", "untrained:conv4", "--image-size", "16").err
