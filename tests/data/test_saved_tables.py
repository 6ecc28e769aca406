"""A random table, saved in a random way, reads as the table that it was."""

import csv
import gzip
import io
import random

import numpy as np
import pandas as pd
import pytest

from jaxtask.data import Reading, load, load_class_table

WORDS = ["red fox", "émeu", "crow", "a,b", 'say "hi"', "x;y", "<b>", "$x$", "zebra", "long-tailed", "it's"]
SPELLINGS = [("0", "1"), ("-1", "+1"), ("no", "yes"), ("FALSE", "True"), ("N", "Y"), ("0.0", "1.0")]
TITLES = [[], [], [["Survey"], []], [["Survey of animals"], ["Made in May"]], [[], []]]


def with_gaps(rng, column):
    """The first two cells stay, so that no column loses its kind."""
    return column[:2] + [None if rng.random() < 0.1 else cell for cell in column[2:]]


def random_column(rng, rows):
    values = rng.choice([["no", "yes"], rng.sample(WORDS, 3), [str(n) for n in rng.sample(range(2, 11), 4)]])
    return with_gaps(rng, values[:2] + rng.choices(values, k=rows - 2))


def respell(rng, column, decimal):
    no, yes = rng.choice(SPELLINGS)
    gap, zeros = rng.choice(["", "", "N/A", "NaN"]), rng.choice(["", ".0"])
    spelled = [
        {"no": no, "yes": yes, None: gap}.get(c, f"{c}{zeros}" if str(c).isdigit() else c) for c in column
    ]
    return [cell.replace(".", decimal) if cell[-1:].isdigit() else cell for cell in spelled]


def save(rng, columns, folder):
    """A DataFrame, or a file in one of the formats and one of their dialects."""
    kind = rng.choice(["text"] * 8 + ["xlsx", "parquet", "npz", "frame"])
    delimiter = rng.choice(",;\t|")
    decimal = rng.choice(".,") if delimiter == ";" else "."
    frame = pd.DataFrame({name: respell(rng, column, decimal) for name, column in columns.items()})
    path = folder / f"table.{kind.replace('text', rng.choice(['csv', 'txt', 'tsv']))}"
    if kind == "frame":
        return frame
    if kind == "xlsx":
        frame.to_excel(path, index=False, startrow=rng.randrange(3), startcol=rng.randrange(3))
    elif kind == "parquet":
        frame.to_parquet(path)
    elif kind == "npz":
        np.savez(path, **{name: column.to_numpy(str) for name, column in frame.items()})
    else:
        pad, trailing = rng.choice(["", "", " "]), [""] * rng.choice([0, 0, 2])
        rows = [[f"{pad}{cell}{pad}" for cell in row] + trailing for row in [list(frame), *frame.to_numpy()]]
        rows.insert(rng.randrange(1, len(rows) + 1), rng.choice([[], [""] * len(rows[0])]))
        text = io.StringIO()
        quoting, end = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), rng.choice(["\n", "\r\n", "\r"])
        csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=end).writerows(
            rng.choice(TITLES) + rows
        )
        content = text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]))
        path.write_bytes(gzip.compress(content) if rng.random() < 0.2 else content)
    return path


@pytest.mark.parametrize("seed", range(150))
def test_label_tables(seed, tmp_path):
    rng = random.Random(seed)
    rows = rng.choice([6, 15, 40, 250])
    tasks = {f"task {i}": random_column(rng, rows) for i in range(rng.randint(1, 5))}
    split = ["train", "test", *rng.choices(["train", "val", "test"], k=rows - 2)]
    ids = (
        {rng.choice(["id", "filename"]): [f"item_{row}" for row in range(rows)]} if rng.random() < 0.5 else {}
    )
    data = load(save(rng, ids | tasks | {"split": split}, tmp_path))

    assert data.tasks == tuple(tasks)
    for names, codes, column in zip(data.label_names, data.labels.T, tasks.values(), strict=True):
        assert [names[code] if code >= 0 else None for code in codes] == column
        assert list(names) == sorted(set(column) - {None}, key=lambda name: name.zfill(2))
    assert {name: held.tolist() for name, held in data.splits.items()} == {
        name: [row for row in range(rows) if split[row] == name] for name in set(split)
    }


@pytest.mark.parametrize("seed", range(60))
def test_class_tables(seed, tmp_path):
    rng = random.Random(seed)
    classes = rng.sample(WORDS, rng.randint(3, len(WORDS)))
    columns, expected = {rng.choice(["class", "name", "animal"]): classes}, []
    for i in range(rng.randint(1, 5)):
        write, step = rng.choice(
            [(str, 1), (lambda p: f"{100 * p}%", 1), (lambda p: ["no", "yes"][int(p)], 8)]
        )
        values = with_gaps(rng, [rng.randrange(0, 9, step) / 8 for _ in classes])
        columns[f"attribute {i}"] = [None if value is None else write(value) for value in values]
        expected.append(values)
    table = load_class_table(save(rng, columns, tmp_path))

    assert (table.class_names, table.attributes.names) == (tuple(classes), tuple(columns)[1:])
    np.testing.assert_array_equal(table.attributes.values, np.array(expected, float).T)


AWKWARD = [
    *"+ - 0 1 -1 +1 1.0 1,0 01 2.1 2.10 1,2 1,20 1e3 1000 1,000 999 yes Y y no N T t true ja si".split(),  # noqa: SIM905
    *(
        "NA",
        "None",
        "?",
        "null",
        "cat",
        "Cat",
        "cat.",
        "cat ",
        "AaBb",
        "aabb",
        "AABB",
        "roe deer",
        "roe-deer",
    ),
    *("é", "e\u0301", "\uff11", "A+", "A-", "Total", "kg", "# x", 'a"b', "a\nb"),
]


def partition(labels):
    return pd.factorize(np.array(labels, object))[0].tolist()


@pytest.mark.parametrize("seed", range(300))
def test_any_labels_keep_their_partition_or_a_note_names_the_option_that_does(seed, tmp_path):
    rng = random.Random(seed)
    start = rng.randrange(len(AWKWARD))
    values = rng.sample((AWKWARD * 2)[start : start + rng.choice([6, len(AWKWARD)])], rng.randint(2, 5))
    labels = ["9", *rng.choices(values, k=rng.choice([8, 40]))]
    frame = pd.DataFrame({"id": range(len(labels)), "class": labels})
    path = tmp_path / "labels"
    rng.choice(
        [
            lambda: frame.to_csv(path, index=False, sep=rng.choice(",;\t")),
            lambda: frame.to_json(path, orient="records", lines=True),
            lambda: frame.to_parquet(path),
        ]
    )()

    def read(**options):
        data = load(path, class_column="class", reading=Reading(**options))
        return partition([code if code >= 0 else None for code in data.classes]), " ".join(data.notes)

    found, notes = read()
    assert found == partition(labels) or "--literal keeps" in notes or "--missing ''" in notes
    assert read(literal=True)[0] == partition(labels)
