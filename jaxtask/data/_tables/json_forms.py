"""JSON as a table: records, columns, and the files of COCO and FiftyOne."""

import io
import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from jaxtask._core.errors import InputError, listing
from jaxtask.data._tables.cells import as_number, cell_text, is_file_name, parsing, require_within
from jaxtask.data._tables.exports import label_studio_rows

Columns = dict[str, Any]


def read_json(text: bytes, origin: str) -> Columns:
    """The columns in a JSON document, or in JSON Lines."""
    text = re.sub(rb"(?m)^[ \t]*(#|//).*", b"", text)  # No string of JSON spans lines.
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith(b"[") or text.lstrip().partition(b"\n")[0].strip() == b"{":
            remedy = "It may be cut short: export it again."
            raise InputError(f"{origin} is not valid JSON ({error}). {remedy}") from None
        document = _lines(text, origin)
    with parsing(origin):
        if isinstance(document, list):
            return _columns(document, origin)
        if {"images", "annotations", "categories"} <= document.keys():
            return _coco(document, origin)
        if isinstance(document.get("labels"), dict):
            return _fiftyone(document, origin)
        if all(map(is_file_name, document)):
            return {"file": list(document), "label": list(document.values())}
        match [*document.values()]:
            case [[dict(), *_] as records]:
                return _columns(records, origin)
            case values if all(isinstance(value, dict) for value in values):  # As pandas writes columns.
                frame = pd.DataFrame(document, dtype=object)
                return dict((frame.T if frame.shape[1] > frame.shape[0] else frame).items())
            case values if all(isinstance(value, list) for value in values):
                return document
        return _columns([document], origin)


def _lines(text: bytes, origin: str) -> list[Any]:
    require_within(origin, rows=text.count(b"\n"))
    rows = []
    for number, line in enumerate(io.BytesIO(text), 1):
        with parsing(f"{origin}, line {number}, as JSON Lines,"):
            rows += [{**json.loads(line)}] if line.strip() else []
    return rows


def _columns(records: list[Any], origin: str) -> Columns:
    if not all(isinstance(record, dict) for record in records):
        raise InputError(
            f"{origin} holds JSON whose rows have no names. Write each as an object, or save it as CSV."
        )
    if any("annotations" in own for own in records) and all(isinstance(r.get("data"), dict) for r in records):
        records = label_studio_rows(records)
    names = dict.fromkeys(name for record in records for name in record)
    require_within(origin, rows=len(records), columns=len(names))
    return {name: [record.get(name) for record in records] for name in names}


def _coco(document: dict[str, Any], origin: str) -> Columns:
    names = {each["id"]: cell_text(each["name"]) or str(each["id"]) for each in document["categories"]}
    labels: dict[Any, set[str]] = {image["id"]: set() for image in document["images"]}
    for each in document["annotations"]:
        if each["image_id"] not in labels or each["category_id"] not in names:
            raise InputError(
                f"{origin} annotates an image or a category that it does not list: {listing([each])}."
            )
        labels[each["image_id"]].add(names[each["category_id"]])
    files = [image["file_name"] for image in document["images"]]
    named = Path(origin).stem.rpartition("_")[2]  # As in annotations/instances_val2017.json, beside val2017.
    for folder in (f"../{named}", f"../images/{named}", "../images", "data"):
        if files and (Path(origin).parent / folder / files[0]).is_file():
            files = [f"{folder}/{file}" for file in files]
    return {"file": files, **_labels([labels[image["id"]] or None for image in document["images"]])}


def _fiftyone(document: dict[str, Any], origin: str) -> Columns:
    """The columns of a FiftyOne export, whose images are in ``data``, named by their ids."""
    classes, folder = [*map(cell_text, document.get("classes") or ())], Path(origin).parent / "data"

    def names(value: Any) -> set[str]:
        if isinstance(value, list):
            return set().union(*map(names, value))
        name = cell_text(value["label"] if isinstance(value, dict) else value)
        if not classes or (name in classes and not isinstance(value, int)):
            return {name}
        if (number := as_number(name)) not in range(len(classes)):
            raise InputError(
                f"{origin} has the label {name!r}, which is none of its classes. Write null if it has none."
            )
        return {classes[int(number or 0)]}

    ids, files = document["labels"], {file.stem: f"data/{file.name}" for file in sorted(folder.glob("*.*"))}
    labels = _labels([None if value is None else names(value) for value in ids.values()])
    if files.keys() & ids:
        return {"file": [files.get(name, f"data/{name}") for name in ids], **labels}
    return {"id": [*ids], **labels}


def _labels(rows: list[set[str] | None]) -> Columns:
    """The column ``label``; or, if a row has several, a yes/no column for each. None is missing."""
    if all(len(own or ()) < 2 for own in rows):
        return {"label": pd.Categorical([min(own) if own else None for own in rows])}
    tags = sorted(set().union(*filter(None, rows)))
    return {tag: [None if own is None else tag in own for own in rows] for tag in tags}
