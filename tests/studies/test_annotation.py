from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import softmax

from jaxtask.data import Attributes, Dataset, ImageArrays, load
from jaxtask.models import Clip, load_clip
from jaxtask.studies.annotation import ATTRIBUTES, COLOURS, AnnotationSettings, Prompt, annotate, read_prompts
from tests.models.tiny_clip import write_clip

ROWS = 150
PIXELS = np.random.default_rng(0).integers(0, 256, (ROWS, 5, 8, 3), np.uint8)
CLASSES = np.arange(ROWS) % 4 - 1  # Class "d" has no image, and a quarter of the rows have no class.
WET = Prompt("wet", "a wet thing", "dry")
DATA = Dataset(
    name="things",
    tasks=("class",),
    labels=CLASSES[:, None],
    label_names=(("a", "b", "c", "d"),),
    class_task="class",
    class_splits={"base": np.array([0, 2]), "novel": np.array([1])},
    images=ImageArrays(PIXELS),
)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return AnnotationSettings(write_clip(tmp_path_factory.mktemp("clip")), ("very_round", WET))


@pytest.fixture(scope="module")
def by_image(settings):
    clip = load_clip(settings.model)
    texts = [f"a photo of something that {verb} very round" for verb in ("is", "is not")] + list(WET[1:])
    images = clip.embed_images(np.stack([clip.prepare(image) for image in PIXELS]))
    return softmax((clip.scale * images @ clip.embed_texts(texts).T).reshape(ROWS, 2, 2), axis=-1)[..., 0]


@pytest.fixture
def batches(monkeypatch, tmp_path):
    """An empty cache, and a list that grows by one with each batch that CLIP embeds."""
    monkeypatch.setenv("JAXTASK_CACHE", str(tmp_path / "cache"))
    calls, embed = [], Clip.embed_images
    monkeypatch.setattr(Clip, "embed_images", lambda clip, images: calls.append(1) or embed(clip, images))
    return calls


def write_folder(folder):
    for row in range(4):
        (folder / "ab"[row // 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS[row]).save(folder / "ab"[row // 2] / f"{row}.png")
    return folder


def test_the_paper_has_25_attributes_of_which_11_are_colours():
    assert (len({*ATTRIBUTES, *COLOURS}), len(COLOURS)) == (25, 11)


def test_a_class_has_the_mean_of_its_images_two_way_softmax(settings, by_image):
    result = annotate(DATA, settings)
    assert list(result.table) == ["class", "split", "very_round", "wet"]
    assert result.table.iloc[:, :2].to_numpy().tolist() == [["a", "base"], ["b", "novel"], ["c", "base"]]
    expected = [by_image[label == CLASSES].mean(0) for label in range(3)]
    np.testing.assert_allclose(result.table.iloc[:, 2:], expected, atol=1e-5)
    assert result.accuracy.empty
    assert "model-labelled" in result.notes[0] and "no image: 'd'" in result.notes[1]


def test_accuracy_is_by_image_where_images_have_labels_and_else_by_class(settings, by_image):
    wet = np.where(np.arange(ROWS) < 10, -1, by_image[:, 1] > np.quantile(by_image[:, 1], 0.7))
    labelled = replace(
        DATA,
        tasks=("Wet", "class"),
        labels=np.stack([wet, CLASSES], 1),
        label_names=(("no", "yes"), *DATA.label_names),
        attributes=Attributes(("very round", "wet"), np.array([[0.9, 0], [np.nan, 0], [0.6, 0], [0, 0]])),
    )
    result = annotate(labelled, settings)
    by_class, scored = result.accuracy.to_dict("records")
    assert (by_class["level"], by_class["count"], by_class["majority_accuracy"]) == ("class", 2, 1)
    assert by_class["accuracy"] == (result.table["very_round"][[0, 2]] >= 0.5).mean()
    assert np.isnan(by_class["auc"])
    used = (wet >= 0) & (CLASSES >= 0)
    assert (scored["level"], scored["count"], scored["auc"]) == ("image", used.sum(), 1)
    assert scored["accuracy"] == pytest.approx(np.mean((by_image[used, 1] >= 0.5) == wet[used]))
    assert scored["majority_accuracy"] == pytest.approx(np.mean(wet[used] == 0))


def test_an_interrupted_call_resumes_and_new_prompts_embed_nothing(settings, by_image, batches, monkeypatch):
    def interrupted(clip, images):
        if batches:
            raise KeyboardInterrupt
        return embed(clip, images)

    embed = Clip.embed_images
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Clip, "embed_images", interrupted)
        annotate(DATA, settings)
    assert annotate(DATA, settings).table["wet"][0] == pytest.approx(
        by_image[CLASSES == 0, 1].mean(), abs=1e-5
    )
    annotate(DATA, replace(settings, attributes=["furry"]))
    assert len(batches) == 2


def test_other_images_or_weights_are_embedded_anew(settings, batches, tmp_path):
    own = replace(settings, model=write_clip(tmp_path / "clip"))
    annotate(DATA, own)
    annotate(replace(DATA, images=ImageArrays(255 - PIXELS)), own)
    write_clip(tmp_path / "clip", seed=1)
    annotate(DATA, own)
    assert len(batches) == 6


def test_per_class_draws_from_each_class_by_the_seed(settings, by_image):
    first, again, other = (annotate(DATA, replace(settings, per_class=1, seed=s)).table for s in (0, 0, 1))
    assert first.equals(again) and not first.equals(other)
    for label, value in enumerate(first["wet"]):
        assert np.abs(by_image[label == CLASSES, 1] - value).min() < 1e-5


def test_a_damaged_image_is_skipped_only_on_request(settings, by_image, tmp_path):
    (write_folder(tmp_path) / "b" / "3.png").write_text("<html>")
    result = annotate(load(tmp_path), replace(settings, skip_unreadable=True))
    np.testing.assert_allclose(result.table["wet"], [by_image[:2, 1].mean(), by_image[2, 1]], atol=1e-5)
    assert "3.png" in result.notes[-1]
    with pytest.raises(ValueError, match=r"3\.png .*--skip-unreadable"):
        annotate(load(tmp_path), settings)


def test_a_folder_takes_the_command_s_options(settings, by_image, tmp_path):
    (truth := tmp_path / "truth.csv").write_text("class,very_round\na,yes\nb,no\n")
    folder = write_folder(tmp_path / "things")
    for data in folder, load(folder):
        result = annotate(data, model=settings.model, attribute="very_round", truth=truth)
        np.testing.assert_allclose(result.table.very_round, by_image[:4, 0].reshape(2, 2).mean(1), atol=1e-5)
        assert result.name == "things" and result.accuracy["count"].tolist() == [2]


def test_a_photo_is_turned_upright_before_it_is_cropped(settings, tmp_path):
    expected = annotate(load(write_folder(tmp_path)), settings).table
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS[0])).save(tmp_path / "a" / "0.png", exif=exif)
    pd.testing.assert_frame_equal(annotate(load(tmp_path), settings).table, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"attributes": []}, "no attribute"),
        ({"attributes": ["Split"]}, "cannot be named 'Split'"),
        ({"attributes": ["wet", WET]}, "cannot be named 'wet'"),
        ({"attributes": [Prompt("wet", "Wet", "wet")]}, "are the same"),
        ({"per_class": 0}, "at least 1"),
    ],
)
def test_bad_settings_are_refused(change, message, settings):
    with pytest.raises(ValueError, match=message):
        annotate(DATA, replace(settings, **change))


def test_prompts_are_read_from_csv(tmp_path):
    path = tmp_path / "prompts.csv"
    path.write_text('\ufeffAttribute, present, absent\r\n\r\nwet, "wet, dripping", dry\r\n', "utf-8")
    assert read_prompts(path) == (Prompt("wet", "wet, dripping", "dry"),)
    path.write_text("attribute,present,absent\nwet,wet, dripping,dry\n")
    with pytest.raises(ValueError, match="row 2: give three cells"):
        read_prompts(path)
    path.write_text("attribute,absent,present\nwet,dry,wet\n")
    with pytest.raises(ValueError, match="the columns attribute, present, absent"):
        read_prompts(path)
