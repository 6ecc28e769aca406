"""Each guess is right or visible, and an option overrules it."""

import io
import json
import lzma
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from scipy.io import savemat
from xopen import xopen

from jaxtask import InputError
from jaxtask.data import Reading, load, load_class_table, load_images
from jaxtask.data.loading import load_new
from jaxtask.report.text import to_csv
from tests.data.test_label_table import cells


@pytest.fixture
def read(tmp_path):
    def read(content, name="labels.csv", class_column=None, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load(tmp_path / name, class_column=class_column, reading=Reading(**options))

    return read


def says(data, option):
    return any(option in note for note in data.notes)


@pytest.mark.parametrize(
    "labels",
    [
        ["+", "0", "-"],
        ["+", "1"],
        ["-1", "0", "-"],
        ["2.1", "2.10", "2.2", "2.20"],
        ["1,2", "1,20"],
        ["1", "1,0", "2"],
        ["AABB", "AaBb", "aabb"],
        ["T", "t"],
        ["ja", "no", "si"],
        ["CO2", "Co2"],
        ["black bird", "blackbird"],
        ["Maße", "Masse"],
    ],
    ids="|".join,
)
def test_spellings_that_could_differ_stay_apart(labels):
    found = cells(load({"a": labels * 12}, reading=Reading(missing=())))["a"]
    assert sorted(found) == sorted(labels * 12)


@pytest.mark.parametrize(
    ("labels", "option", "overrule"),
    [
        (["1", "1.0", "2"], "--literal", {"literal": True}),
        (["Cat", "cat", "dog"], "--literal", {"literal": True}),
        (["yes", "Y", "no"], "--literal", {"literal": True}),
        (["cat ", "cat", "dog"], "--literal", {"literal": True}),
        (["\uff14", "4", "5"], "--literal", {"literal": True}),
        (["Europe", "NA", "Asia"], "--missing ''", {"missing": ""}),
        (["3", "none", "4"], "--missing ''", {"literal": True}),
    ],
)
def test_each_merge_and_missing_word_names_the_option_that_overrules_it(labels, option, overrule):
    guessed = load({"a": labels})
    assert len(guessed.label_names[0]) == 2 and says(guessed, option)
    assert cells(load({"a": labels}, reading=Reading(**overrule))) == {"a": labels}


def test_named_words_alone_are_missing():
    data = load({"a": ["-1", "-1.0", "0", "1", "NA"]}, reading=Reading(missing=["-1"]))
    assert cells(data) == {"a": [None, None, "0", "1", "NA"]}


def test_categories_and_dictionaries_are_literal_and_their_nulls_missing(tmp_path):
    labels = ["NA", "Cat", "cat", None, "1.0", "1", "cat "]
    coded = pa.array(labels).dictionary_encode()
    pq.write_table(pa.table({"a": coded}), tmp_path / "a.parquet")
    frame = pd.DataFrame({"a": pd.arrays.ArrowExtensionArray(coded)})
    for source in {"a": pd.Categorical(labels)}, {"a": coded}, frame, tmp_path / "a.parquet":
        assert cells(load(source)) == {"a": labels}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("A+", "A-"), ("<5", ">5"), ("1-2", "12"), ("2.1", "2.10"), ("C++", "C"), ("कम", "काम"), ("aa", "AA")],
)
def test_a_join_never_drops_a_sign_a_separator_or_a_mark(ours, theirs):
    with pytest.raises(InputError, match="has no row"):
        load({"class": [ours, "other"]}, attributes={"class": [theirs, "other"], "x": [0, 1]})


def test_a_loose_join_is_noted():
    tables = {"class": ["Polar Bear", "fox"]}, {"class": ["fox", "polar+bear"], "white": [0, 1]}
    data = load(tables[0], attributes=tables[1])
    assert data.attributes.values.tolist() == [[1], [0]] and says(data, "--literal")
    with pytest.raises(InputError, match="has no row"):
        load(tables[0], attributes=tables[1], reading=Reading(literal=True))


def test_signs_and_percentages_in_a_class_table():
    signs = load_class_table({"class": list("abc"), "growth": ["+", "0", "-"]})
    assert sorted(signs.attributes.value_names[0]) == ["+", "-", "0"]
    shares = load_class_table({"class": list("abc"), "x": ["33.333", "100", "66.667"]})
    np.testing.assert_allclose(shares.attributes.values[:, 0], [0.33333, 1, 0.66667])


def test_encodings(read):
    text = "name,kind\nx,кот\ny,пёс\n"
    assert says(read(text.encode("cp1251")), "--encoding") and not says(read(text), "--encoding")
    assert cells(read(text.encode("cp1251"), encoding="cp1251")) == {"kind": ["кот", "пёс"]}
    assert cells(read("kind\ntea\ntea\ncafé".encode("cp1252")))["kind"][-1] == "café"
    with pytest.raises(InputError, match="no encoding 'klingon'"):
        Reading(encoding="klingon")


@pytest.mark.parametrize(
    "content",
    [b"a,b\n1,0\n0,0\n" + bytes(50), b"a,b\n1,0\n0,0\n\x1a", "a,b\n1,0\n0,0\n".encode("utf-16-le")],
)
def test_padding_and_a_misleading_name_change_nothing(read, content):
    assert cells(read(content, "labels.csv.gz")) == {"a": ["yes", "no"], "b": ["no", "no"]}


@pytest.mark.parametrize("ending", ["", ".gz", ".bz2", ".xz", ".zst", ".ZST"])
def test_a_table_is_named_without_its_endings(ending, tmp_path):
    with xopen(path := tmp_path / f"my.labels.csv{ending}", "wb", threads=0) as file:
        file.write(b"a,b\n1,0\n0,0\n")
    assert (load(path).name, cells(load(path))) == ("my.labels", {"a": ["yes", "no"], "b": ["no", "no"]})


@pytest.mark.parametrize("literal", [False, True])
def test_rows_that_jaxtask_wrote_can_be_appended_to_a_table(literal, read, tmp_path):
    texts = ["@bank my card is lost", "- a loan please", "'tis fine\n'-)"]
    rows = pd.DataFrame({"text": texts, "label": ["+ve", "-ve", "'flat'"], "=sum": ["=a", "b", "b"]})
    ours = to_csv(rows)
    assert "'+ve" in ours and "'=sum" in ours
    data = read(ours + rows.to_csv(index=False, header=False), text="text", literal=literal)
    again = load(pd.read_csv(tmp_path / "labels.csv"), reading=Reading(text="text", columns=["=sum"]))
    assert cells(data) == {name: rows[name].tolist() * 2 for name in ("label", "=sum")}
    assert data.texts == again.texts == tuple(texts * 2) and len(data.class_names) == 3
    assert again.label_names == (("=a", "b"),)


def test_guarded_names_in_a_class_table_are_joined():
    data = load({"class": ["+ve", "-ve"]}, attributes={"class": ["'-ve", "'+ve"], "up": [0, 1]})
    assert data.attributes.values.tolist() == [[1], [0]]


def test_headers(read):
    assert cells(read(",0\n0,1\n1,0\n2,1\n3,1\n")) == {"0": ["yes", "no", "yes", "yes"]}
    lines = "It is late\t0\tkab\nWe won\t1\tkcd\nIt may snow\t0\tkef\n"
    assert says(read(lines, "a.tsv"), "--no-header")
    assert cells(read(lines, "a.tsv", header=False))["column 2"] == ["no", "yes", "no"]
    assert says(read("1,0\n0,0\n1,1\n"), "--header")
    assert cells(read("1,0\n0,0\n1,1\n", header=True)) == {"1": ["no", "yes"], "0": ["no", "yes"]}
    totals = "kind,n\na,1\nb,1\nTotal,2\n"
    assert says(read(totals), "--literal") and len(read(totals, literal=True).labels) == 3


def test_a_stray_quotation_mark_swallows_no_row(read):
    rows = 'id,text,x\n0,calm,0\n1,"it rains,1\n2,it pours,1\n3,it stops",0\n'
    assert cells(read(rows.replace(",", "\t"), "a.tsv"))["x"] == ["no", "yes", "yes", "no"]
    with pytest.raises(InputError, match="line 3: a quotation mark"):
        read(rows)
    for mark in ",\t":
        quoted = 'id,text,x\n0,"two\nlines",0\n1,5" wide,1\n2,6" wide,1\n'.replace(",", mark)
        assert cells(read(quoted))["x"] == ["no", "yes", "yes"]


def test_a_very_long_cell(read):
    for cell in "7" * 140_000, f'"{"word " * 28_000}"':
        assert cells(read(f"x,text\n1,{cell}\n0,b\n\n# end\n"))["x"] == ["yes", "no"]


TAGS = [["sun"], ["sun", "wind"], ["rain", "wind"], ["wind", "sun"]]


@pytest.mark.parametrize("write", [" ".join, "|".join, ", ".join, "; ".join, str, json.dumps, list])
def test_tags(write):
    table = {"id": range(5), "sky": pd.Series([*map(write, TAGS), None], dtype=object)}
    table["other"] = [0, 1, 0, 1, 0]
    assert says(load(table), "--tags")
    found = cells(load(table, reading=Reading(tags="sky")))
    assert list(found) == ["rain", "sun", "wind", "other"]
    assert all(found[tag] == [*(["no", "yes"][tag in row] for row in TAGS), None] for tag in list(found)[:3])
    assert cells(load(table, reading=Reading(tags="sky", blank="0")))["sun"][-1] == "no"


def test_one_hot():
    table = {"wet": [1, 1, 0, 0], "oak": [1, 0, 0, 1], "elm": [0, 1, 0, 0], "ash": [0, 0, 1, 0]}
    assert says(load(table), "--one-hot")
    data = load(table, reading=Reading(one_hot=True))
    assert data.class_task == "class" and cells(data)["class"] == ["oak", "elm", "ash", "oak"]
    with pytest.raises(InputError, match=r"row 2, column 'oak': 'elm' holds too"):
        load({"oak": [1, 1, 0], "elm": [0, 1, 1]}, reading=Reading(one_hot=True))


@pytest.mark.parametrize("text", ["id,a,crack\n0,x,1.0\n1,x,0.0\n2,x,\n,z,\n", 'crack\n1\n0\n\n""\n'])
def test_blanks(read, text):
    assert cells(read(text, blank="0", columns=["crack"])) == {"crack": ["yes", "no", "no", "no"]}
    assert says(read(text), "--blank") or "id" not in text


def test_named_columns_are_the_tasks_and_keep_their_splits_and_images(read):
    text = "id,age,colour,file,split\n" + "".join(f"{i},{20 + i},red,{i}.png,train\n" for i in range(30))
    assert read(text).tasks == ("colour",)
    data = read(text, columns=["age"])
    assert (data.tasks, list(data.splits), len(data.images)) == (("age",), ["train"], 30)
    with pytest.raises(InputError, match="no column 'aeg'"):
        read(text, columns=["aeg"])


def test_images_by_a_pattern(read, tmp_path):
    data = read("id,label\n7,cat\n8,dog\n7,cat\n", images="pictures/{label}/{id:03d}.jpg")
    assert data.images.name(1) == str(tmp_path / "pictures/dog/008.jpg")
    assert data.tasks == ("label",) and data.groups.tolist() == [0, 1, 0]
    for pattern, cause in (
        ("a.jpg", "braces"),
        ("{id.jpg", "braces"),
        ("{ID}", "no column"),
        ("{label:d}", "line 2"),
    ):
        with pytest.raises(InputError, match=cause):
            read("id,label\n7,cat\n8,dog\n", images=pattern)


def test_json_lines_and_arff(read):
    lines = '{"label": "cup", "tags": ["a"]}\n\n{"label": "pot", "wet": true, "tags": []}\n'
    assert cells(read(lines, tags="tags")) == {
        "label": ["cup", "pot"],
        "a": ["yes", "no"],
        "wet": [None, "yes"],
    }
    assert cells(read(f"```json\n// made by hand\n{lines}```\n")) == cells(read(lines))
    with pytest.raises(InputError, match="line 4, as JSON Lines"):
        read(lines + '{"label": ')
    arff = "% toy\n@relation r\n@attribute a {0,1}\n@attribute b {x,y}\n@data\n1,x\n0,?\n"
    assert cells(read(arff)) == {"a": ["yes", "no"], "b": ["x", None]}


def png(grey):
    Image.new("L", (4, 4), grey).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_an_image_folder_with_metadata(tmp_path):
    for split, name, text in (
        ("train", "metadata.csv", "label,file_name\ncup,0.png\npot,1.png\n"),
        ("validation", "metadata.jsonl", '{"file_name": "0.png", "label": "pot"}\n'),
    ):
        (tmp_path / split).mkdir()
        (tmp_path / split / name).write_text(text)
        for row in range(2):
            (tmp_path / split / f"{row}.png").write_bytes(png(len(split) + row))
    data = load(tmp_path)
    assert cells(data) == {"label": ["cup", "pot", "pot"]} and data.groups is None
    assert {name: rows.tolist() for name, rows in data.splits.items()} == {"train": [0, 1], "val": [2]}
    assert load_images(data, size=2).pixels[:, 0, 0, 0].tolist() == [5, 6, 10]


def write_shard(path, labels, greys):
    features = {
        "image": {"_type": "Image"},
        "label": {"_type": "ClassLabel", "names": ["NA", "crane", "crane"]},
    }
    table = pa.table({"image": [{"bytes": png(grey), "path": None} for grey in greys], "label": labels})
    path.parent.mkdir(parents=True, exist_ok=True)
    stored = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(stored), path, row_group_size=2)


def test_parquet_shards(tmp_path):
    write_shard(tmp_path / "data/test-00000-of-00001.parquet", [-1], [1])
    write_shard(tmp_path / "data/train-00000-of-00003.parquet", [0, 1, 2], [2, 3, 4])
    write_shard(tmp_path / "data/train-00001-of-00003.parquet", [2], [5])
    data = load(tmp_path)
    assert cells(data) == {"label": [None, "NA", "crane (1)", "crane (2)", "crane (2)"]}
    assert data.splits["train"].tolist() == [1, 2, 3, 4] and says(data, "2 of the 3 shards")
    assert load_images(data, size=2).pixels[:, 0, 0, 0].tolist() == [1, 2, 3, 4, 5]
    assert load(tmp_path / "data/train-00000-of-00003.parquet").images.read(2) == png(4)
    assert load_new(tmp_path / "data/test-00000-of-00001.parquet", Reading(), None).dataset.images.read(
        0
    ) == png(1)
    write_shard(tmp_path / "other/train-00000-of-00001.parquet", [0], [1])
    with pytest.raises(InputError, match="several data sets"):
        load(tmp_path)


def test_parquet_columns_that_are_not_needed_are_not_read(tmp_path):
    rng = np.random.default_rng(0)
    table = {"a": [0, 1], "audio": [rng.bytes(5000), rng.bytes(5000)], "text": ["x", "y"], "b": [1, 1]}
    pq.write_table(pa.table(table), path := tmp_path / "a.parquet")
    content = bytearray(path.read_bytes())
    for chunk in map(pq.read_metadata(path).row_group(0).column, (1, 2)):
        start = chunk.dictionary_page_offset
        content[start : start + chunk.total_compressed_size] = bytes(chunk.total_compressed_size)
    path.write_bytes(content)
    assert load(path, reading=Reading(columns=["b"])).tasks == ("b",)
    with pytest.raises(InputError, match="cannot be read"):
        load(path)


def test_att_splits(tmp_path):
    stored = {
        "original_att": [[0, 50, 100], [-1, 25, 0]],
        "allclasses_names": np.array([["a"], ["b"], ["c"]], object),
    }
    savemat(path := tmp_path / "att_splits.mat", stored | {"test_unseen_loc": [[1], [4]], "val_loc": [[2]]})
    table = load_class_table(path)
    np.testing.assert_array_equal(table.attributes.values, [[0, np.nan], [0.5, 0.25], [1, 0]])
    assert table.class_names == ("a", "b", "c") and not table.class_splits and says(table, "res101.mat")
    savemat(tmp_path / "res101.mat", {"labels": [[3], [1], [2], [3]]})
    assert {name: own.tolist() for name, own in load(path).class_splits.items()} == {
        "base": [1],
        "val": [0],
        "novel": [2],
    }


def test_a_styled_cell_in_the_far_corner(tmp_path):
    book = openpyxl.Workbook()
    for row in ("a", "b"), (0, 1), (1, 1):
        book.active.append(row)
    book.active["XFD1048576"].font = openpyxl.styles.Font(bold=True)
    book.save(tmp_path / "a.xlsx")
    assert cells(load(tmp_path / "a.xlsx")) == {"a": ["no", "yes"], "b": ["yes", "yes"]}


def packed_bomb(path):
    path.write_bytes(lzma.compress(b"0,1\n" * 2**22, preset=0) * 130)


def zipped_bomb(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.csv", "a")
        archive.infolist()[0].file_size = 3 * 2**30


def many_cells(path):
    pq.write_table(pa.table(dict.fromkeys(map(str, range(501)), pa.nulls(10**6, pa.int8()))), path)


@pytest.mark.skipif(sys.platform != "linux", reason="The cap is Linux's")
def test_what_is_past_a_limit_is_refused_under_a_cap_on_memory(tmp_path):
    makers = {
        "bytes": packed_bomb,
        "bytes.": zipped_bomb,
        "cells": many_cells,
        "columns": lambda path: path.write_bytes(b"1," * 10**7),
        "rows": lambda path: path.write_bytes(b"a\n" + b"1\n" * 51 * 10**6),
    }
    for number, make in enumerate(makers.values()):
        make(tmp_path / f"{number}.table")
    program = """
import resource, sys
from jaxtask.cli import main
import jaxtask.data, pyarrow.parquet
held = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (held + 2**29,) * 2)
print([main(["hardness", path]) for path in sys.argv[1:]])
"""
    found = subprocess.run(
        [sys.executable, "-c", program, *sorted(tmp_path.iterdir())], capture_output=True, text=True
    )
    assert found.stdout.strip() == "[1, 1, 1, 1, 1]", found.stderr
    for unit, line in zip(makers, found.stderr.splitlines(), strict=True):
        assert "passes the limit" in line and f" {unit}" in line
