import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from jaxtask.data import load

CLEAN = "class,flies,legs\nfox,no,4\ncrow,yes,2\némeu,no,\nfox,,4\ncrow,yes,2\n"
EXPECTED = {
    "class": ["fox", "crow", "émeu", "fox", "crow"],
    "flies": ["no", "yes", "no", None, "yes"],
    "legs": ["4", "2", None, "4", "2"],
}


def cells(data):
    columns = zip(data.tasks, data.label_names, data.labels.T, strict=True)
    return {task: [names[code] if code >= 0 else None for code in codes] for task, names, codes in columns}


@pytest.fixture
def read(tmp_path):
    def read(content, name="labels.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load(tmp_path / name)

    return read


SAVED = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace("4", "4,0").replace("2", "2,00"),
    "stated separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", " ,\u00a0 ").replace("\n", " \n"),
    "space before quotes": CLEAN.replace(",no", ', "no"'),
    "title": "Survey of animals\n\n" + CLEAN,
    "padded titles": "Survey,,\nExported:,2024-01-01,\n,,\n" + CLEAN,
    "title as wide as the table": "Animals, birds, and others\n" + CLEAN,
    "comments": "# made by hand\n" + CLEAN.replace("émeu", "# checked\némeu"),
    "units": CLEAN.replace("legs\n", "legs\n,,(count)\n"),
    "empty rows": "\n\n" + CLEAN.replace("\n", "\n\n") + ",,\n  \n",
    "trailing columns": CLEAN.replace("\n", ",,\n"),
    "one trailing separator": CLEAN.replace("4\n", "4,\n", 1),
    "leading column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "repeated header": CLEAN.replace("émeu", "class,flies,legs\némeu"),
    "totals": CLEAN + "Total,,12\n",
    "footer": CLEAN + "\nExported by the survey team\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "full-width digit": CLEAN.replace("4", "\uff14", 1),
    "padded with NUL": CLEAN.replace("fox", "fox\0", 1),
    "letter case": CLEAN.replace("fox", "Fox", 1),
    "words for missing": CLEAN.replace(",,", ",N/A,").replace(",\n", ",None\n"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_messy_files_read_like_the_clean_one(read, content):
    data = read(content)
    assert cells(data) == EXPECTED
    assert data.class_task == "class"


@pytest.mark.parametrize(
    "text",
    [
        "a b\n1 0\n0 0\n1 1\n",
        "  a \t  b \n  1   0\n\n  0   0\n  1   1  \n\n",
        "Labels of the small survey\na b\n1 0\n0 0\n1 1\n",
        "Small survey\na b\n1 0\n0 0\n1 1\n",
        "# a b\n1.0e+00 0.0e+00\n0.0e+00 0.0e+00\n1.0e+00 1.0e+00\n",
        "a b\n1,0 0,0\n0,0 0,0\n1,0 1,0\n",
        "3\na b \n1.jpg  1 -1\n2.jpg -1 -1\n3.jpg  1  1\n",
        '"a" "b"\n"1" TRUE FALSE\n"2" FALSE FALSE\n"3" TRUE TRUE\n',
        ",a,b\n0,1,0\n1,0,0\n2,1,1\n",
        "# a,b\n1,0\n0,0\n1,1\n",
    ],
)
def test_tables_as_programs_write_them(read, text):
    assert cells(read(text, "labels.txt")) == {"a": ["yes", "no", "yes"], "b": ["no", "no", "yes"]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,0\n0,0\n1,1\n", {"column 1": ["yes", "no", "yes"], "column 2": ["no", "no", "yes"]}),
        ("a.jpg,cat\nb.jpg,dog\nc.jpg,cat\n", {"column 2": ["cat", "dog", "cat"]}),
        ("a.jpg,cat\nb.jpg,dog\nc.jpg,dog\n", {"column 2": ["cat", "dog", "dog"]}),
        ("cat,3\ndog,2\ndog,2\n", {"column 1": ["cat", "dog", "dog"], "column 2": ["3", "2", "2"]}),
        ("cat\ndog\ncat\n", {"column 1": ["cat", "dog", "cat"]}),
        ("0,1,2\n1,0,0\n0,1,0\n", {"0": ["yes", "no"], "1": ["no", "yes"], "2": ["no", "no"]}),
        ("2020,2021\n1,0\n1,0\n", {"2020": ["yes", "yes"], "2021": ["no", "no"]}),
        ("id,male\n1,male\n2,female\n3,male\n", {"male": ["male", "female", "male"]}),
        ("hair colour\ndark brown\nlight red\n", {"hair colour": ["dark brown", "light red"]}),
        ("x,y\nN,Y\nY,N\n", {"x": ["no", "yes"], "y": ["yes", "no"]}),
        ("name,0,1\nfox,0,1\ncat,1,1\n", {"0": ["no", "yes"], "1": ["yes", "yes"]}),
        ("Title\nby me\n\npet\ncat\ndog\ncat\n", {"pet": ["cat", "dog", "cat"]}),
        ("pet\ncat\n\nfox\ncat\ncat\n", {"pet": ["cat", "fox", "cat", "cat"]}),
        ("a,b\ncat,red\n1,0\n1,0\n", None),
    ],
)
def test_a_header_is_told_from_data(read, text, expected):
    data = read(text)
    if expected is None:  # Two rows could be the header, so the user hears which was taken.
        assert "Skipped 1 line above the table" in data.notes[0]
    else:
        assert cells(data) == expected


@pytest.mark.parametrize(
    "pair",
    [(0, 1), (-1, 1), ("-1", "+1"), (0.0, 1.0), (False, True), ("FALSE", "True"), ("No", "YES"), ("n", "Y")],
)
def test_no_is_zero_and_yes_is_one(pair):
    data = load({"a": [pair[1], pair[0], None], "always": [pair[1]] * 3, "never": [pair[0]] * 3})
    assert data.labels.T.tolist() == [[1, 0, -1], [1, 1, 1], [0, 0, 0]]
    assert data.label_names == (("no", "yes"),) * 3


@pytest.mark.parametrize(
    ("column", "labels", "note"),
    [
        (["yes", "Y", "0", "NO", "true"], ("no", "yes"), "--literal"),
        ([10, 2, 1, 2], ("1", "2", "10"), None),
        ([2**62, 2**62 + 1, 2**62], (str(2**62), str(2**62 + 1)), None),
        (["007", "7", "7"], ("007", "7"), None),
        (["1", "999", "1,000", "1000"], ("1", "999", "1000"), "--literal"),
        (["N", "T", "F"], ("F", "N", "T"), None),
        (["a", "A", "b"], ("A", "a", "b"), None),
        (["+", "-", "+"], ("no", "yes"), None),
        (["+", "-", "++"], ("+", "++", "-"), "'-' is a label"),
        ([-1, 0, 1], ("-1", "0", "1"), "'-1' is a label"),
        (["none", "short", "long"], ("long", "none", "short"), "'none' is a label"),
        (["EU", "NA", "SA"], ("EU", "NA", "SA"), "'NA' is a label"),
        (["cat", "NA", "dog"], ("cat", "dog"), "'NA' read as missing"),
        (["1", "None", "2", "?"], ("1", "2"), "read as missing"),
        (["yes", "no", "yse"], ("no", "yes", "yse"), "'yse' is a label of its own"),
        (["x", None, "x"], ("x",), "if they mean no"),
        (["Cat", "cat", "cat.", "cat"], ("cat",), "one label"),
        ([0.5, 1.0, 1.5] * 3, ("0.5", "1", "1.5"), "read as a class"),
        (["<script>", "$x$", "=1+1", "[red]"], ("$x$", "<script>", "=1+1", "[red]"), None),
    ],
)
def test_what_counts_as_a_label(column, labels, note):
    data = load({"a": column})
    assert data.label_names == (labels,)
    assert any(note in said for said in data.notes) if note else data.notes == ()


RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "column", "note"),
    [
        ("ImageID", np.arange(1000) * 7, "an id"),
        ("Unnamed: 0", np.arange(1000), "an id"),
        ("code", [f"s{i}" for i in range(1000)], "an id"),
        ("clip", [f"{i}.wav" for i in range(1000)], "an id"),
        ("photo", [f"{i // 2}.JPG" for i in range(1000)], "file names"),
        ("taken", pd.date_range("2024-01-01", periods=1000, freq="min"), "dates"),
        ("day", [f"{1 + i % 28}/3/2024" for i in range(1000)], "dates"),
        ("Notes", [None] * 996 + ["check", "check", "fogged", "ask Pat"], "free text"),
        ("comment", ["it may be a fox", "fine"] * 500, "free text"),
        ("signal", RANDOM.normal(size=1000), "measurements"),
        ("label", RANDOM.normal(size=1000), "measurements"),
        ("rounded", RANDOM.normal(size=1000).round(1), "measurements"),
        ("age", RANDOM.integers(18, 90, 1000), "measurements"),
        ("turnover", RANDOM.integers(0, 10**6, 700)[np.arange(1000) % 700], "measurements"),
        ("blank", [None] * 1000, "no label at all"),
        ("boxes", [[1, 2], [3]] * 500, "not one value"),
        ("pixels", np.zeros((1000, 2, 2)), "not one value"),
    ],
)
def test_columns_that_are_no_tasks_are_left_out_with_a_note(name, column, note):
    data = load({name: column, "a": np.arange(1000) % 2})
    assert data.tasks == ("a",)
    assert any(repr(name) in said and note in said for said in data.notes)


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("source", np.arange(4)),
        ("source", RANDOM.integers(0, 1000, 1000)),
        ("person_id", RANDOM.integers(0, 100, 1000) * 1000),
        ("person_id", RANDOM.integers(0, 1000, 1000)),
        ("identity", np.arange(1000)),
        ("age", pd.Categorical(RANDOM.integers(18, 90, 1000))),
        ("site", ["a.org", "b.org"] * 10),
    ],
)
def test_tasks_of_many_classes_stay(name, column):
    data = load({name: column})
    assert len(data.label_names[0]) == len(set(column))


def test_the_class_column_can_be_named():
    columns = {"Label": [0, 1] * 15, "who": np.arange(30)}
    assert (load(columns).class_task, load(columns).tasks) == ("Label", ("Label",))
    assert len(load(columns, class_column="who").class_names) == 30
    with pytest.raises(ValueError, match=r"no column 'whom'\. Did you mean 'who'"):
        load(columns, class_column="whom")


def lists(splits):
    return {name: held.tolist() for name, held in splits.items()}


def test_a_split_column_divides_rows_or_classes():
    shared = load({"class": list("abab"), "Set": ["Train", "training", "VALID", "test"]})
    assert (shared.tasks, shared.class_splits) == (("class",), {})
    assert lists(shared.splits) == {"train": [0, 1], "val": [2], "test": [3]}
    apart = load({"class": list("aabc"), "split": ["train", "train", "test", None]})
    assert lists(apart.class_splits) == {"base": [0], "novel": [1]}
    assert any("1 rows are in no split" in note for note in apart.notes)
    few_shot = load({"class": list("aabc"), "split": ["base", "base", "val", "novel"]})
    assert (few_shot.splits, lists(few_shot.class_splits)) == ({}, {"base": [0], "val": [1], "novel": [2]})
    with pytest.raises(ValueError, match="'a' in several"):
        load({"class": list("aab"), "split": ["base", "novel", "novel"]})


def test_a_train_can_be_a_label():
    assert load({"vehicle": ["train", "bus"], "mode": ["train", "train"]}).tasks == ("vehicle", "mode")


@pytest.mark.parametrize("folder", [".", "images"])
def test_image_paths_start_beside_the_table(read, tmp_path, folder):
    (tmp_path / folder / "cats").mkdir(parents=True)
    (tmp_path / folder / "cats" / "my  cat.jpg").write_bytes(b"picture")
    data = read("path,class\ncats\\my  cat.jpg,cat\ndogs/1.jpg,dog\n")
    assert (data.tasks, len(data.images), data.images.read(0)) == (("class",), 2, b"picture")


def test_arrays_and_frames(tmp_path):
    matrix = np.array([[0, 5], [1, 7], [1, 5]], ">i2")
    np.save(tmp_path / "matrix.npy", matrix)
    np.savez(tmp_path / "arrays.npz", a=matrix[:, 0], b=matrix)
    np.save(tmp_path / "records.npy", np.array([(b"x", 1), (b"z", 0)], [("a", "S1"), ("b", int)]))
    frame = pd.DataFrame({"a": pd.array([1, None], "Int64")}, index=["1.png", "2.png"])
    frame.to_parquet(tmp_path / "frame.parquet")
    assert cells(load(tmp_path / "matrix.npy")) == {"column 1": ["no", "yes", "yes"], "column 2": list("575")}
    assert load(tmp_path / "arrays.npz").tasks == ("a", "b 1", "b 2")
    assert cells(load(tmp_path / "records.npy")) == {"a": ["x", "z"], "b": ["yes", "no"]}
    assert cells(load({"a": np.ma.array([1, 0], mask=[0, 1])})) == {"a": ["yes", None]}
    for source in (frame, tmp_path / "frame.parquet"):
        assert cells(load(source)) == {"a": ["yes", None]}
        assert load(source).images.name(1).endswith("2.png")


def test_a_workbook_with_a_cover_sheet_and_merged_cells(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Labels")
    for row in (["Survey"], [], ["class", "flies"], ["crow", True], [None, "#N/A"], ["fox", False]):
        sheet.append(row)
    sheet.merge_cells("A4:A5")
    book.save(tmp_path / "book.xlsx")
    data = load(tmp_path / "book.xlsx")
    assert cells(data) == {"class": ["crow", "crow", "fox"], "flies": ["yes", None, "no"]}
    assert "'Labels', not 'Sheet'" in data.notes[0]


def test_a_zipped_table(tmp_path):
    with zipfile.ZipFile(tmp_path / "labels.csv.zip", "w") as archive:
        archive.writestr("labels.csv", CLEAN)
    data = load(tmp_path / "labels.csv.zip")
    assert (data.name, cells(data)) == ("labels", EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b,c\n1,0,1\n1,0\n0,0,1\n", "line 3 has 2 cells for 3 columns"),
        ("a,b,c\n" + "1,0,1\n" * 300 + "1", "line 302 has 1 cells"),
        ("a,b\ncat,1\ncat, big,1\ndog,0\n", "line 3 has 3 cells for 2 columns"),
        ('a,b\n1,x\n0,"z\n1,x\n0,z\n', "line 3: a quotation mark"),
        ("a,a\n1,0\n0,1\n", "several columns named 'a'"),
        ("id,mass\n1,0.5\n2,0.75\n", "no column of labels.*measurements"),
        ('[{"a": 1}', "not valid JSON"),
        ("[[1, 2], [3, 4]]", "rows have no names"),
        ("<!DOCTYPE html>\n<p>Not found</p>", "a web page"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\x08\x02", "not a table or text"),
        (b"\xd0\xcf\x11\xe0 old", "Save it as .xlsx"),
        (b"PK\x03\x04 cut short", "cannot be read"),
        (gzip.compress(CLEAN.encode())[:-9], "cut short"),
    ],
    ids=range(15),
)
def test_what_is_ambiguous_or_broken_names_the_file_and_the_cause(read, content, message):
    with pytest.raises(ValueError, match=rf"labels\.csv.*{message}"):
        read(content)


def test_pickles_are_never_run(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{"a": 1}], object))
    with pytest.raises(ValueError, match="cannot be read"):
        load(tmp_path / "objects.npy")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"a": [0, 1, 1], "b": [0, 1]}, "3 rows in 'a' but 2 in 'b'"),
        ({"a": pd.Series([0, 1]), "b": pd.Series([0, 1], index=[1, 0])}, "different indexes"),
        ({"a": []}, "no rows"),
        ({}, "no rows"),
        (3, "not a int"),
    ],
)
def test_bad_objects(source, message):
    with pytest.raises(ValueError, match=message):
        load(source)


def test_a_header_that_may_be_data_is_noted(tmp_path):
    path = tmp_path / "words.csv"
    path.write_text("cat,furry\ncrow,feathered\nfrog,slimy\n")
    assert any("Took 'cat furry' for the header" in note for note in load(path).notes)
    for plain in "species,skin\ncrow,feathered\nfrog,slimy\n", "animal,flies\ncrow,yes\nfrog,no\n":
        path.write_text(plain)
        assert not load(path).notes


def test_spaces_and_hyphens_make_no_new_word_but_codes_and_musical_notes_stay():
    data = load(
        {
            "animal": ["roe deer", "roe deer", "Roe-deer", "roe_deer", "fox"],
            "code": ["A-B1", "AB1", "A-B1", "AB1", "AB1"],
            "note": ["C", "D", "C", "E", "C"],
        }
    )
    assert data.label_names == (("fox", "roe deer"), ("A-B1", "AB1"), ("C", "D", "E"))
