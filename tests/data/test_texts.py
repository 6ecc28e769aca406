import csv
import pickle

import numpy as np
import pandas as pd
import pytest

from jaxtask import InputError
from jaxtask.data import Dataset, Reading, load, load_images
from jaxtask.data.loading import load_new
from tests.messages import messages

AWKWARD = [
    "=SUM(A1:A9) is what it shows",
    'He said "no, thanks", and left',
    "first line\nsecond, with a comma\n\n# third",
    "  two  spaces; a | bar\tand a tab",
    "<b>bold</b> &amp; [red]rich[/red]",
    "N/A",
    "Où est le café? 我的卡丢了 👨\u200d👩\u200d👧",
    '5" is the size',
    "# not a comment",
    "",
    "(Total) and then a last message, which is a good deal longer than any of the others before it",
]
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "quoted.csv": lambda frame, path: frame.to_csv(path, index=False, quoting=csv.QUOTE_ALL),
    "semicolons.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", encoding="utf-8-sig"),
    "tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("order", [["text", "label"], ["label", "text"], ["label", "complaint"], ["text"]])
def test_every_cell_comes_back_as_it_was_written(form, order, tmp_path):
    labels = ["a", "b"] * 5 + [None]
    frame = pd.DataFrame({"text": AWKWARD, "complaint": AWKWARD, "label": labels})[order]
    WRITERS[form](frame, path := tmp_path / f"table.{form}")
    # A reader of CSV may skip the spaces after a separator.
    expected = [text.lstrip() for text in AWKWARD]
    assert [text.lstrip() for text in load_new(path, Reading(), ()).dataset.texts] == expected
    if "label" in order:
        data = load(path)
        assert [text.lstrip() for text in data.texts] == expected
        assert (data.tasks, data.labels[:, 0].tolist()) == (("label",), [0, 1] * 5 + [-1])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("text\nlost it, sadly\n\nwhere, and when\n\n\n", ["lost it, sadly", "", "where, and when"]),
        ('text\n"Hi" she said\n"never closed\nfine\n', ['"Hi" she said', '"never closed', "fine"]),
        ('text\tlabel\n"Hi" she said\ta\nit is "so"\tb\n', ['"Hi" she said', 'it is "so"']),
        ('label,text\na,"one two\nthree, four"\nb,five six\n', ["one two\nthree, four", "five six"]),
    ],
)
def test_tables_as_people_type_them(content, expected, tmp_path):
    (path := tmp_path / "typed.csv").write_text(content)
    assert list(load_new(path, Reading(), ["text"]).dataset.texts) == expected


@pytest.mark.parametrize("name", ["text", "complaint"])
def test_a_message_after_an_empty_row_is_no_header(name, tmp_path):
    frame = messages().rename(columns={"text": name}).assign(topic=["x", "y", *"ab" * 17])
    lines = frame.to_csv(index=False).splitlines()
    (path := tmp_path / "gap.csv").write_text("\n".join([*lines[:2], ",", *lines[2:]]))
    assert list(load(path).texts) == list(frame[name])


@pytest.mark.parametrize("columns", [["text"], ["text", "topic"], ["topic", "text"]])
def test_a_first_message_is_no_header(columns, tmp_path):
    messages()[columns].to_csv(path := tmp_path / "bare.csv", index=False, header=False)
    assert list(load_new(path, Reading(), ["text"]).dataset.texts) == list(messages().text)


def test_categories_and_scripts_without_spaces_can_be_text():
    assert load(messages().astype("category")).texts.columns == ("text",)
    assert load({"内容": [f"第{row}次刷卡失败了怎么办" for row in range(30)], "类别": [0, 1] * 15}).texts


def test_an_unquoted_comma_is_refused_with_its_line(tmp_path):
    (path := tmp_path / "typed.csv").write_text("text,label\nlost it,a\nwhere, and when,b\nso it is,a\n")
    with pytest.raises(InputError, match=r"line 3 .* quotation marks"):
        load(path)


def test_text_is_found_only_where_one_column_can_be_meant():
    frame = messages().rename(columns={"text": "complaint"})
    frame["reason"] = ["the card was lost abroad", "a fee was charged twice"] * 18
    frame["body"] = ["long and thin", "short and round"] * 18
    frame["notes"] = ["called back on the day"] + [None] * 35
    data = load(frame)
    assert (data.texts.columns, data.tasks) == (("complaint",), ("topic", "reason", "body"))
    assert any("'complaint'" in note and "--text" in note for note in data.notes)

    frame["subject"] = [f"Ticket about case {row}" if row else None for row in range(36)]
    assert load(frame).texts is None
    with pytest.raises(InputError, match=r"'complaint', 'subject' .* --text"):
        load_images(load(frame), size=8)
    joined = load(frame, reading=Reading(text=("subject", "complaint"), columns="topic")).texts
    assert joined[:2] == (frame.complaint[0], f"Ticket about case 1\n{frame.complaint[1]}")


def test_images_come_before_a_caption_unless_it_is_named():
    frame = messages().assign(file=[f"{row}.jpg" for row in range(36)])
    assert load(frame).texts is None
    named = load(frame, reading=Reading(text="text"))
    assert named.images is None and list(named.texts) == list(frame.text)


def test_shards_keep_their_line_breaks(tmp_path):
    for split, text in (("train", "one\ntwo three"), ("test", "four five")):
        pd.DataFrame({"text": [text, "six seven"], "label": [0, 1]}).to_parquet(tmp_path / f"{split}.parquet")
    data = load(tmp_path)
    assert data.subset(data.rows("train")).texts == ("one\ntwo three", "six seven")


def test_a_folder_for_each_class_of_text_files(tmp_path):
    files = {"train/ham/1.txt": "Café at\r\nnoon?\r\n".encode("utf-16"), "train/spam/1.TXT": b"WIN\n"}
    for name, content in (files | {"test/spam/2.txt": bytes(range(256)), "README.txt": b"about"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    data = load(tmp_path)
    assert (data.texts, data.class_names) == (("", "Café at\nnoon?", "WIN"), ("ham", "spam"))
    assert data.subset(data.rows("train")).texts.files == tuple(str(tmp_path / name) for name in files)
    assert any(note.kind == "warning" and "2.txt" in note for note in data.notes)
    assert pickle.loads(pickle.dumps(data.texts)).files == data.texts.files


def test_texts_in_memory_are_checked():
    def with_texts(texts):
        return Dataset("mine", ("a",), np.zeros((3, 1), int), (("x",),), texts=texts)

    assert with_texts(["cut \ud83d", None, np.nan]).texts == ("cut ?", "", "")
    for texts, cause in [(["a"], "each of the 3 rows"), ("abc", "list of strings"), ([1, 2, 3], "not 1")]:
        with pytest.raises(InputError, match=cause):
            with_texts(texts)


def test_banking77_reads_as_pandas_reads_it(real_data):
    if not (path := real_data / "banking_data" / "train.csv").exists():
        pytest.skip("Banking77 is not there")
    assert list(load(path).texts) == list(pd.read_csv(path).text)
