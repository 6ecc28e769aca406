import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from jaxtask import InputError
from jaxtask.data import Reading, load, load_images
from jaxtask.data.inputs import read_image
from jaxtask.data.loading import Typed, from_examples, load_new, load_unlabelled

RGB = np.random.default_rng(0).integers(0, 256, (9, 7, 3), np.uint8)
TEXTS = ["my card is lost", "can I get a loan", "my card is lost"]


@pytest.fixture
def inbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("inbox", "mail"):
        (tmp_path / name).mkdir()
    for name in "ab":
        Image.fromarray(RGB).save(f"inbox/{name}.png")
        (tmp_path / f"mail/{name}.txt").write_text(f"letter {name}\nfor you")
    (tmp_path / "inbox/notes.txt").write_text("not an image")
    return tmp_path


def shapes(data):
    return [read_image(data.images, row, None, False).shape[:2] for row in data.rows()]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (RGB, [(9, 7)]),
        (RGB[..., 0], [(9, 7)]),
        (RGB[..., :1], [(9, 7)]),
        (np.stack([RGB] * 2), [(9, 7)] * 2),
        (np.stack([RGB[..., 0]] * 2), [(9, 7)] * 2),
        (Image.fromarray(RGB), [(9, 7)]),
        ([Image.fromarray(RGB).convert("P"), RGB[:5], RGB[:, :5, 0]], [(9, 7), (5, 7), (9, 5)]),
        ("inbox", [(9, 7)] * 2),
        ("inbox/a.png", [(9, 7)]),
        (["inbox/b.png", "inbox", "inbox/b.png"], [(9, 7)] * 4),
        ({"file": ["inbox/a.png"] * 3}, [(9, 7)] * 3),
    ],
)
def test_images_in_any_form(given, expected, inbox):
    for data in (load(given, labelled=False), load_new(given, Reading(), None).dataset):
        assert (data.tasks, shapes(data)) == ((), expected)
        assert len(load_images(data, size=4).pixels) == len(expected)


def test_a_pil_image_reads_as_its_file(inbox):
    turned = Image.Exif()
    turned[274] = 6
    Image.fromarray(RGB).save("turned.png", exif=turned)
    Image.fromarray(RGB[..., 0].astype(np.uint16) * 16).save("twelve bits.png")
    for name in ("turned.png", "twelve bits.png"):
        with Image.open(name) as image:
            ours, theirs = (load(given, labelled=False).images for given in (image, name))
        assert np.array_equal(read_image(ours, 0, None, False), read_image(theirs, 0, None, False))


@pytest.mark.parametrize(
    ("given", "cause"), [(RGB / 255, "uint8"), (["a.png", RGB], "paths, or else"), ([], "no images")]
)
def test_what_is_no_image_is_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        load(given, labelled=False)


def test_texts_and_tables_need_no_labels(inbox):
    assert load("mail", labelled=False).texts == ("letter a\nfor you", "letter b\nfor you")
    assert load("mail/b.txt", labelled=False).texts == ("letter b\nfor you",)
    assert load({"id": [1, 2, 3], "text": [*TEXTS[:2], None]}, labelled=False).texts == (*TEXTS[:2], "")
    assert load({"text": TEXTS[:2], "label": ["a", None]}, labelled=False).tasks == ("label",)
    bare = load({"id": [1, 2, 3], "mass": [0.5, 0.7, 0.9]}, labelled=False)
    assert (bare.labels.shape, bare.images, bare.texts) == ((3, 0), None, None)
    both = {"title": ["a lost card", "a new loan"], "body": TEXTS[:2]}
    assert load_unlabelled(both, text=["body"]).texts == tuple(TEXTS[:2])
    with pytest.raises(InputError, match="no class folders"):
        load("inbox")


@pytest.mark.parametrize(
    "options", [{"columns": "topic"}, {"tags": "topic"}, {"group": "by"}, {"one_hot": True}]
)
def test_options_for_labels_do_not_apply_to_rows_without_them(options, inbox):
    pool = {"id": [1, 2], "text": TEXTS[:2]}
    assert load(pool, reading=Reading(**options), labelled=False).texts == tuple(TEXTS[:2])
    flat = load("mail", reading=Reading(class_depth=1, **options), labelled=False)
    assert (len(flat.texts), flat.notes) == (2, ())
    with pytest.raises(InputError, match="no column 'txet'"):
        load(pool, reading=Reading(text="txet", **options), labelled=False)


@pytest.mark.parametrize("name", ["rows.ndjson", "rows.zip", "rows"])
def test_a_table_of_new_images_may_have_any_name(name, inbox):
    rows = pd.DataFrame({"file": ["inbox/b.png", "inbox/a.png", "inbox/b.png"], "id": ["007", "008", "009"]})
    if name.endswith("zip"):
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr("rows.csv", rows.to_csv(index=False))
    else:
        rows.to_json(name, orient="records", lines=True)
    (inbox / "photo").write_bytes((inbox / "inbox/a.png").read_bytes())
    new = load_new([Typed("./inbox/a.png"), Typed(name), Typed("photo")], Reading(), None)
    assert new.names == ["./inbox/a.png", *rows.file, "photo"]
    assert new.table["id"].fillna("").tolist() == ["", *rows["id"], ""]
    assert shapes(new.dataset) == [(9, 7)] * 5


def test_new_texts_keep_their_order_and_their_labels(inbox):
    assert load_new(TEXTS, Reading(), ()).dataset.texts == tuple(TEXTS)
    pd.DataFrame({"body": TEXTS, "label": ["Card", None, "loan"]}).to_csv("new.csv", index=False)
    new = load_new(["new.csv", "new.csv"], Reading(), ["body"])
    assert new.dataset.texts == tuple(TEXTS * 2)
    assert new.given_labels("topic", ["card", "loan"], True)[0].tolist() == ["card", None, "loan"] * 2
    with pytest.raises(InputError, match="either tables or"):
        load_new([Typed("new.csv"), Typed("mail")], Reading(), ["body"])


def test_examples_with_their_labels(inbox):
    labels = pd.Series(["x", "y", None], index=[7, 8, 9])
    data = from_examples(pd.Series(TEXTS), labels)
    assert (data.texts, data.tasks, data.classes.tolist()) == (tuple(TEXTS), ("class",), [0, 1, -1])
    for images in (["inbox/a.png"] * 3, [RGB] * 3, np.stack([RGB] * 3), [Image.fromarray(RGB)] * 3):
        assert shapes(from_examples(images, labels)) == [(9, 7)] * 3
    for features in (np.eye(3), pd.DataFrame(np.eye(3)), np.eye(3).tolist()):
        data = from_examples(features, {"size": list("SML"), "red": [1, 0, 1]})
        assert (data.tasks, data.images, data.texts) == (("size", "red"), None, None)
    with pytest.raises(InputError, match="3 inputs and 2 labels"):
        from_examples(TEXTS, np.array([0, 1]))
