"""Texts as public data sets and labelling tools give them. Each piece of advice is tested by following it."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from jaxtask import InputError
from jaxtask.data import Reading, ensure_class_splits, load, load_images
from jaxtask.data.loading import load_new
from tests.data.test_exports import FILES, TAGS, coco
from tests.data.test_label_table import cells
from tests.messages import messages

FRAME = messages(each=8).sample(frac=1, random_state=0)
TEXTS = [f"{text}{' please' * (row % 4)}" for row, text in enumerate(FRAME.text)]
TOPICS = list(FRAME.topic)
PAIRS = list(zip(TEXTS, TOPICS, strict=True))
SOME = [None if row % 3 == 0 else topic for row, topic in enumerate(TOPICS)]
SEVERAL = [sorted({topic, TOPICS[0]} if row % 5 == 0 else {topic}) for row, topic in enumerate(TOPICS)]
AS_TAGS = {tag: ["yes" if tag in own else "no" for own in SEVERAL] for tag in sorted(set(TOPICS))}


@pytest.fixture
def save(tmp_path):
    def save(content, name="data.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def says(data, words):
    return any(words in note for note in data.notes)


def lines(rows):
    return "".join(f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows)


def listed(labels):
    return [[label] if label else [] for label in labels]


def studio(labels, kind="choices"):
    def annotation(own, **more):
        return {"result": [{"from_name": "label", "type": kind, "value": {kind: own}}], **more}

    tasks = [
        {
            "id": row,
            "annotations": [annotation(["wrong"], was_cancelled=True), *([annotation(own)] if own else [])],
            "predictions": [annotation(["guessed"])],
            "data": {"text": text, "label": "imported"},
            "total_annotations": len(own),
        }
        for row, (text, own) in enumerate(zip(TEXTS, labels, strict=True))
    ]
    return json.dumps(tasks)


def fasttext(labels, form="{} {}"):
    marks = [" ".join(f"__label__{label}" for label in own) for own in labels]
    return lines(map(form.format, marks, TEXTS))


def records(labels, name="label", **more):
    return lines({"text": text, name: own, **more} for text, own in zip(TEXTS, labels, strict=True))


def table(labels, **more):
    return pd.DataFrame({"text": TEXTS, "label": labels, **more})


WRITERS = {
    "fastText": fasttext,
    "fastText with tabs": lambda labels: fasttext(labels, "{}\t{}").lstrip("\t"),
    "fastText with the labels last": lambda labels: fasttext(labels, "{1} {0}"),
    "Label Studio": studio,
    "Label Studio's JSON-MIN": lambda labels: records(
        [{"choices": own} if own[1:] else own[0] if own else None for own in labels], annotator=3
    ),
    "doccano": lambda labels: records(labels, Comments=[]),
    "doccano's CSV": lambda labels: table([*map("#".join, labels)]).to_csv(index=False),
    "semicolons": lambda labels: table([*map(";".join, labels)]).to_csv(index=False),
    "lists in CSV": lambda labels: table(labels).to_csv(index=False),
    "Parquet": lambda labels: table(labels).to_parquet(),
}


@pytest.mark.parametrize("form", WRITERS)
def test_one_label_or_none_is_a_class(form, save):
    path = save(WRITERS[form](listed(SOME)))
    for data in load(path), load(path, labelled=False), load(path, reading=Reading(columns="label")):
        assert (cells(data), list(data.texts)) == ({"label": SOME}, TEXTS)
        assert not says(data, "--blank")
    new = load_new(path, Reading(), ["text"])
    assert list(new.dataset.texts) == TEXTS
    assert new.given_labels("label", sorted(set(TOPICS)), True)[0].tolist() == SOME


@pytest.mark.parametrize("form", WRITERS)
def test_several_labels_are_tags(form, save):
    path = save(WRITERS[form](SEVERAL))
    assert cells(load(path)) == cells(load(path, reading=Reading(tags="label"))) == AS_TAGS
    assert says(load(path), "--literal") and load(path).tags == {"label": {tag: tag for tag in AS_TAGS}}
    for whole in load(path, reading=Reading(literal=True)), load(path, class_column="label"):
        assert len(whole.class_names) == len({*map(tuple, SEVERAL)})


def test_an_empty_list_among_tags():
    frame = table([[], *SEVERAL[1:]])
    assert cells(load(frame))["card"][0] is None and says(load(frame), "--blank 0")
    assert cells(load(frame, reading=Reading(blank="0")))["card"][0] == "no"
    named = load(frame, reading=Reading(tags="label"))
    assert cells(named)["card"][0] == "no" and says(named, "--missing '[]'")
    assert cells(load(frame, reading=Reading(tags="label", missing="[]")))["card"][0] is None


@pytest.mark.parametrize(
    ("labels", "tags"),
    [(["C#", "C##Java", "Java#C#", "F#"], ("C#", "F#", "Java")), (["C# Java", "C"], ("C", "C#", "Java"))],
)
def test_a_sharp_joins_nothing(labels, tags):
    assert load({"label": labels}, reading=Reading(tags="label")).tasks == tags


@pytest.mark.parametrize(
    "labels",
    [
        ["C", "C#", "F#"],
        ["1", "5", "1,5"],
        ["yes", "no", "yes, often", "no, never"],
        ["pet", "pet;cat", "pet;dog"],
        ["(0, 10]", "(10, 20]"],
    ],
)
def test_marks_within_a_label_make_no_tags(labels):
    assert cells(load({"label": labels * 8})) == {"label": labels * 8}


@pytest.mark.parametrize(
    "cell", [[[0, 1], [1, 0]], [[0, 0, 1], [1]], [[[0, 4, "ORG"]], []], [[0.5], [1.5, 2.0]]]
)
def test_vectors_and_spans_are_no_tags(cell):
    assert load(pd.DataFrame({"labels": cell * 3, "kind": [*"ab"] * 3})).tasks == ("kind",)


def test_a_text_that_looks_like_a_list_stays_as_it_is():
    texts = ["[1]", "two\nlines  here", *TEXTS[2:]]
    assert list(load(table(TOPICS).assign(text=texts)).texts) == texts


def spilling(rows, width=3):
    spilled = [f"{topic},{text}" + "," * width for text, topic in PAIRS]
    for row in rows:
        spilled[row] = f"{TOPICS[row]},{TEXTS[row]}, and {row}, more, words"
    return lines(["v1,v2" + "," * width, *spilled])


@pytest.mark.parametrize("header", [None, True])
@pytest.mark.parametrize("rows", [[0], [5, 16], [23]])
def test_a_text_that_spills_into_unnamed_columns_is_joined(header, rows, save):
    data = load(save(spilling(rows), "spam.csv"), reading=Reading(header=header))
    whole = [f"{text}, and {row}, more, words" if row in rows else text for row, text in enumerate(TEXTS)]
    assert (cells(data), list(data.texts)) == ({"v1": TOPICS}, whole)
    assert says(data, f"line {rows[0] + 2}")


def test_a_lone_column_that_spills(save):
    path = save(lines(row.partition(",")[2] for row in spilling([9]).split("\n")[:-1]), "new.csv")
    assert load(path, labelled=False).texts[:10] == (*TEXTS[:9], f"{TEXTS[9]}, and 9, more, words")


def test_a_row_with_too_many_cells_is_named(save):
    with pytest.raises(InputError, match="line 7 has 5 cells for 2 columns"):
        load(save(spilling([5], width=0), "a.csv"))
    rows = ["text,label,,", *(f"{text},{topic},," for text, topic in PAIRS)]
    with pytest.raises(InputError, match=r"line 26.*quotation marks"):
        load(save(lines([*rows, "well, it is lost,card,"]), "a.csv"))
    assert cells(load(save(lines([*rows, '"well, it is lost",card,,']), "a.csv")))["label"][-1] == "card"


def test_a_named_header_is_taken_however_few_columns_it_names(save):
    path = save(lines(["a,b,,,", *["x,1,p,q,r", "z,0,q,r,p"] * 4]), "a.csv")
    data = load(path, reading=Reading(header=True))
    assert (data.tasks[:2], len(data.labels)) == (("a", "b"), 8)


ANSWERS = [["reject", "ignore"][row % 2] if label is None else "accept" for row, label in enumerate(SOME)]


@pytest.mark.parametrize("name", ["label", "accept"])
def test_only_accepted_labels_count(name, save):
    rows = table(TOPICS if name == "label" else listed(TOPICS), answer=ANSWERS, _view_id="choice")
    rows = rows.assign(_session_id=["ann-1", "bob-2"] * 12).rename(columns={"label": name})
    path = save(rows.to_json(orient="records", lines=True))
    for data in load(path), load(rows), load(path, reading=Reading(columns=name)):
        assert (cells(data), data.groups) == ({name: SOME}, None)
    assert cells(load(path, reading=Reading(literal=True)))["answer"] == ANSWERS


def test_the_answers_on_a_single_label_are_yes_and_no():
    expected = [{"accept": "yes", "reject": "no"}.get(answer) for answer in ANSWERS]
    assert cells(load(table("SPAM", answer=ANSWERS))) == {"label": expected}
    assert cells(load({"text": TEXTS, "answer": ANSWERS})) == {"answer": ANSWERS}


@pytest.mark.parametrize(
    "more",
    [
        {"idx": [*range(16), *range(8)], "split": ["train"] * 16 + ["test"] * 8},
        {"annotator": [1, 2] * 12},
        {"Annotator_ID": ["ann", "bob", "cy"] * 8},
        {"lead_time": [2, 3] * 12},
    ],
)
def test_bookkeeping_is_no_task_unless_it_is_named(more):
    frame, name = table(TOPICS, annotator_2=TOPICS, **more), next(iter(more))
    assert (load(frame).tasks, load(frame).groups) == (("label", "annotator_2"), None)
    assert (
        load(frame, reading=Reading(columns=name)).tasks == (name,) and name in load(frame, tasks=name).tasks
    )


def test_label_studio_with_several_annotations_and_a_taxonomy(save):
    tasks = json.loads(studio([[["bank", topic]] for topic in TOPICS], "taxonomy"))
    tasks[0]["annotations"] *= 2
    data = load(save(json.dumps(tasks)))
    assert cells(data) == {"label": [f"bank/{topic}" for topic in (TOPICS[0], *TOPICS)]}
    assert data.groups[0] == data.groups[1] != data.groups[2]


@pytest.mark.parametrize("marks", [[*"012"] * 8, ["LOC:city", "NUM:date"] * 12])
def test_lines_that_start_with_their_class(marks, save):
    data = load(save(lines(map("{} {}".format, marks, TEXTS)), "questions.all"))
    assert (cells(data), list(data.texts)) == ({"label": marks}, TEXTS)


def test_tables_that_only_look_like_such_lines(save):
    assert cells(
        load(save(lines(f"{row % 2} {text},{topic}" for row, (text, topic) in enumerate(PAIRS))))
    ) == {"column 2": TOPICS}
    assert load(
        save(lines(["kind\tbody", *(f"__label__{topic}\t{text}" for text, topic in PAIRS)]))
    ).tasks == ("kind",)


@pytest.mark.parametrize("name", ["{}", "{}.", "0000{}." + "7c" * 16])
def test_texts_without_an_ending(name, tmp_path):
    for row, (text, topic) in enumerate(PAIRS):
        (tmp_path / topic).mkdir(exist_ok=True)
        (tmp_path / topic / name.format(row)).write_text(f"From: me, {row}\nLines: 1\n\n{text}")
    (tmp_path / "card/README").write_text("About these")
    Image.new("L", (2, 2)).save(tmp_path / "card/photo", "PNG")
    data = load(tmp_path)
    found = [
        (text.rpartition("\n")[2], topic)
        for text, topic in zip(data.texts, cells(data)["class"], strict=True)
    ]
    assert sorted(found) == sorted(PAIRS)
    assert load_new(tmp_path, Reading(), ()).dataset.texts == data.texts
    assert load(tmp_path / "card", labelled=False).texts == data.texts[:8]
    assert load_new(data.texts.files[0], Reading(), ()).dataset.texts == data.texts[:1]


@pytest.mark.parametrize(
    ("name", "kind"), [("nlu.yml", "YAML"), ("a.b.YAML.gz", "YAML"), ("a.pkl", "PKL"), ("a.conll", "CONLL")]
)
def test_other_formats_are_refused_by_name(name, kind, save):
    path = save(gzip.compress(b'version: "3.1"\nnlu:\n- intent: card\n'), name)
    for read in load, lambda path: load(path, labelled=False), lambda path: load_new(path, Reading(), ()):
        with pytest.raises(InputError, match=f"is {kind}, a format that is not read"):
            read(path)


@pytest.mark.parametrize(
    ("encoding", "text", "labels"),
    [
        ("gb18030", "我的银行卡丢了，请问第{}次应该怎么办", ["挂失", "贷款"]),  # noqa: RUF001
        ("euc-kr", "카드를 잃어버렸습니다 {}번째 어떻게 해야 하나요", ["분실", "대출"]),
        ("cp1251", "Я потерял карту номер {} что мне делать", ["карта", "кредит"]),
        ("cp1252", "A informação número {} não está aqui", ["ação", "crédito"]),
    ],
)
def test_encodings_of_other_scripts(encoding, text, labels, save):
    texts = [*map(text.format, range(12))]
    data = load(save(pd.DataFrame({"a": texts, "b": labels * 6}).to_csv(index=False).encode(encoding)))
    assert (list(data.texts), cells(data)) == (texts, {"b": labels * 6}) and says(data, "--encoding")


def test_fiftyone_puts_cocos_images_in_data(tmp_path, save):
    (tmp_path / "data").mkdir()
    for file in FILES:
        save(file, f"data/{file}")
    path = save(json.dumps(coco(TAGS)), "labels.json")
    with pytest.raises(InputError, match=r"give its file.*labels\.json"):
        load(tmp_path)
    assert load(path).images.read(1) == b"b.jpg"


@pytest.mark.parametrize("kind", [list, pd.Series, lambda images: [*map(np.asarray, images)], np.stack])
def test_a_column_of_images(kind):
    images = kind([Image.new("RGB", (5, 6), (grey,) * 3) for grey in (10, 20, 30)])
    data = load({"image": images, "label": [*"aba"]})
    assert cells(data) == {"label": [*"aba"]}
    for own in (
        data,
        load({"image": images}, labelled=False),
        load_new({"x": images}, Reading(), None).dataset,
    ):
        assert load_images(own, size=2).pixels[:, 0, 0, 0].tolist() == [10, 20, 30]
    with pytest.raises(InputError, match="3 images for 2 rows"):
        load({"image": images, "label": [*"ab"]})


def test_an_id_among_several_tasks_still_groups_the_rows():
    patient = np.arange(30).repeat(6)
    frame = pd.DataFrame({"patient": patient, "label": patient % 2})
    both = ["patient", "label"]
    for data in load(frame, tasks=both), load(frame, reading=Reading(columns=both)):
        assert data.tasks == tuple(both) and np.array_equal(data.groups, patient)
    assert load(frame, tasks="patient").groups is None
    assert load(frame, tasks=both, reading=Reading(group="")).groups is None


def test_two_classes_cannot_be_divided():
    with pytest.raises(InputError, match=r"divided into base.*without --method"):
        ensure_class_splits(load({"label": [*"ab"] * 6}), val=False)
