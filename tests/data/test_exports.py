"""Tables as labelling tools and data hubs export them."""

import json

import numpy as np
import pandas as pd
import pytest

from jaxtask.data import Reading, load
from jaxtask.runs import extract_features

FILES = ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]
KINDS = ["cup", "pot", "cup", None]
TAGS = [["heavy rain", "wind"], ["sun"], ["heavy rain"], ["sun", "wind"]]


def columns(dataset):
    return {
        task: [names[code] if code >= 0 else None for code in own]
        for task, names, own in zip(dataset.tasks, dataset.label_names, dataset.labels.T, strict=True)
    }


def coco(rows):
    ids = {name: 90 - i for i, name in enumerate(sorted({name for own in rows for name in own}))}
    return {
        "images": [{"id": 7 * i, "file_name": file} for i, file in enumerate(FILES)],
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
        "annotations": [
            {"image_id": 7 * i, "category_id": ids[n]} for i, own in enumerate(rows) for n in own * 2
        ][::-1],
    }


RECORDS = [{"file": file, "label": kind} for file, kind in zip(FILES, KINDS, strict=True)]
FORMS = {
    "records": RECORDS,
    "wrapped": {"data": RECORDS},
    "by file": dict(zip(FILES, KINDS, strict=True)),
    "columns": {"file": FILES, "label": KINDS},
    "pandas": json.loads(pd.DataFrame(RECORDS).to_json()),
    "pandas by index": json.loads(pd.DataFrame(RECORDS).to_json(orient="index")),
    "coco": coco([[kind] if kind else [] for kind in KINDS]),
    "fiftyone": {"classes": ["pot", "cup"], "labels": {"a": 1.0, "b": "0", "c": {"label": 1}, "d": None}},
    "fiftyone by name": {"classes": None, "labels": dict(zip("abcd", KINDS, strict=True))},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("indent", [None, 1])
def test_json_of_classes(tmp_path, form, indent):
    (tmp_path / "data").mkdir()
    for file in FILES:
        (tmp_path / "data" / file).touch()
    (tmp_path / "labels.json").write_text(
        "// exported\n" * bool(indent) + json.dumps(FORMS[form], indent=indent)
    )
    dataset = load(tmp_path / "labels.json")
    assert columns(dataset) == {"label": KINDS} and dataset.images.name(1).endswith("b.jpg")


def studio(own):
    return own[0] if len(own) == 1 else {"choices": own}


WRITERS = {
    "a row for each tag": lambda path: (
        pd.DataFrame({"image": FILES, "sky": TAGS})
        .explode("sky")
        .sort_values("sky")
        .sort_index(kind="stable")
        .assign(id=range(6))
        .to_csv(path, index=False)
    ),
    "label studio csv": lambda path: pd.DataFrame(
        {"image": FILES, "sky": [own[0] if len(own) == 1 else json.dumps(studio(own)) for own in TAGS]}
    ).to_csv(path, index=False),
    "label studio json": lambda path: path.write_text(
        json.dumps([{"image": f, "sky": studio(own)} for f, own in zip(FILES, TAGS, strict=True)])
    ),
    "coco": lambda path: path.write_text(json.dumps(coco(TAGS))),
}


@pytest.mark.parametrize("form", WRITERS)
def test_tags(tmp_path, form):
    WRITERS[form](path := tmp_path / "tags")
    found = columns(load(path, reading=Reading(tags=[] if form == "coco" else ["sky"])))
    assert found == {
        tag: ["yes" if tag in own else "no" for own in TAGS] for tag in ("heavy rain", "sun", "wind")
    }


def test_rows_of_tags_are_joined_only_where_each_has_one():
    table = {"image": ["a.jpg", "a.jpg", "b.jpg"], "sky": ["rain", "wind", "sun"]}
    assert "--tags" in str(load(table).notes)
    assert len(load(table, reading=Reading(tags=["sky"], literal=True)).labels) == 3
    assert (
        len(load(table | {"sky": ["rain|wind", "rain|sun", "sun"]}, reading=Reading(tags=["sky"])).labels)
        == 3
    )


@pytest.mark.parametrize(
    ("name", "splits"),
    [
        ("is_valid", {"train": [0, 1], "val": [2]}),
        ("isTest", {"train": [0, 1], "test": [2]}),
        ("is_training_image", {"test": [0, 1], "train": [2]}),
    ],
)
def test_a_column_of_yes_and_no_may_be_the_split(name, splits):
    table = {"path": FILES[:3], "kind": ["cup", "pot", "cup"], name: [False, False, True]}
    dataset = load(table)
    assert (
        dataset.tasks == ("kind",) and {key: rows.tolist() for key, rows in dataset.splits.items()} == splits
    )
    assert load(table, reading=Reading(columns=[name])).tasks == (name,)
    del table["kind"]
    assert load(table).tasks == (name,)


@pytest.mark.parametrize(
    ("files", "splits"),
    [
        (["kitchen-train", "kitchen-test"], {"test": 2, "train": 2}),
        (
            ["train-00000-of-00002", "train-00001-of-00002", "test", "test_ood"],
            {"test": 2, "test_ood": 2, "train": 4},
        ),
        (["partial-train/0000", "partial-train/0001", "validation/0000"], {"train": 4, "val": 2}),
        (["train", "val", "eval", "extra"], {"eval": 2, "extra": 2, "train": 2, "val": 2}),
        (["part-0", "part-1"], {}),
    ],
)
def test_parquet_files_are_named_for_their_splits(tmp_path, files, splits):
    for file in files:
        (tmp_path / file).parent.mkdir(exist_ok=True)
        pd.DataFrame({"label": ["cup", "pot"]}).to_parquet(tmp_path / f"{file}.parquet")
    assert {name: len(rows) for name, rows in load(tmp_path).splits.items()} == splits


def test_a_blank_label_in_the_only_column_is_a_row(tmp_path):
    labels, path = [None, "cup", None, "pot", "cup", None], tmp_path / "labels.csv"
    pd.DataFrame({"label": labels}).to_csv(path, index=False)
    assert columns(load(path)) == {"label": labels}
    path.write_text("label\ncup\n\npot\n")
    with pytest.raises(ValueError, match=r"Skipped 1 empty row.*write NA"):
        extract_features(load(path), np.eye(3))
    path.write_text("label\ncup\nNA\npot\n")
    assert len(extract_features(load(path), np.eye(3)).values) == 3


def test_several_columns_of_yes_and_no_give_one_split():
    dataset = load({"kind": KINDS, "is_valid": [0, 1, 0, 0], "is_test": [0, 0, 1, 0]})
    assert dataset.tasks == ("kind",)
    assert {name: rows.tolist() for name, rows in dataset.splits.items()} == {
        "train": [0, 3],
        "val": [1],
        "test": [2],
    }


def test_joining_rows_keeps_the_split_and_warns_of_what_it_drops():
    table = {
        "image": ["a.jpg"] * 3,
        "sky": ["rain", "wind", "sun"],
        "split": ["train", "train", "test"],
        "sure": [1, 0, 1],
    }
    dataset = load(table, reading=Reading(tags=["sky"]))
    assert columns(dataset)["sun"] == ["no", "yes"] and list(dataset.splits) == ["train", "test"]
    assert any(note.kind == "warning" and "'sure'" in note for note in dataset.notes)


@pytest.mark.parametrize(
    "cell", [{"_cls": "Classification", "label": "cup"}, [{"result": [{"choices": ["cup"]}]}]]
)
def test_objects_are_no_tags(cell):
    with pytest.raises(ValueError, match="holds objects"):
        load({"file": FILES[:2], "truth": [cell, cell]}, reading=Reading(tags=["truth"]))


def test_cocos_images_lie_beside_its_annotations_and_unlisted_images_are_named(tmp_path):
    for folder in ("annotations", "val2017"):
        (tmp_path / folder).mkdir()
    for file in FILES:
        (tmp_path / "val2017" / file).write_bytes(file.encode())
    (path := tmp_path / "annotations/instances_val2017.json").write_text(json.dumps(coco(TAGS)))
    assert load(path).images.read(1) == b"b.jpg"
    pd.DataFrame({"file_name": FILES[:3], "label": KINDS[:3]}).to_csv(
        tmp_path / "val2017/metadata.csv", index=False
    )
    assert "1 image that no file of metadata lists: 'val2017/d.jpg'" in str(load(tmp_path).notes)


def test_a_row_that_marks_its_tag_as_absent_gives_no_tag():
    table = {"ImageID": [*"aabb"], "LabelName": ["cat", "dog"] * 2, "Confidence": [1.0, 0.0, 0.0, 1.0]}
    dataset = load(table, reading=Reading(tags=["LabelName"]))
    assert (dataset.tasks, dataset.labels.tolist()) == (("cat", "dog"), [[1, 0], [0, 1]])
