import numpy as np
import pandas as pd
import pytest

from jaxtask.data import load, load_class_table
from jaxtask.studies.annotation import ATTRIBUTES, COLOURS
from tests.data.layouts import write_images, write_mini_imagenet
from tests.models.tiny_clip import write_clip


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_mini_imagenet(tmp_path_factory.mktemp("data"), per_class=4, images=True)


def test_distance_reads_the_table_that_is_written(cli, model, data, tmp_path):
    outcome = cli("annotate", data, "--model", model, "--out", tmp_path)
    assert outcome.status == 0, outcome.err
    assert "no true labels" in outcome.out and "model-labelled" in outcome.err
    written, table = pd.read_csv(tmp_path / "attributes.csv"), load_class_table(tmp_path / "attributes.csv")
    assert table.attributes.names == ATTRIBUTES and table.class_names == load(data).class_names
    np.testing.assert_allclose(table.attributes.values, written[list(ATTRIBUTES)])
    assert {name: len(held) for name, held in table.class_splits.items()} == {"base": 6, "val": 5, "novel": 5}
    assert cli("distance", tmp_path / "attributes.csv", "--format", "json").rows


def test_own_attributes_replace_the_papers_and_colours_add(cli, model, data, tmp_path):
    (tmp_path / "own.csv").write_text("attribute,present,absent\nflies,a bird,a fish\n")
    asked = ("--attribute", "old", "--prompts", tmp_path / "own.csv", "--colours")
    rows = cli("annotate", data, "--model", model, *asked, "--format", "json").rows
    assert list(rows[0]) == ["class", "split", "old", "flies", *COLOURS]


def test_true_attributes_are_scored_and_names_stay_text(cli, model, tmp_path):
    names = ["<script>", "=$x$"]
    write_images(tmp_path / "data", [f"{name}/{i}.png" for name in names for i in (0, 1)], [0, 0, 1, 1])
    (tmp_path / "truth.csv").write_text(f"class,furry\n{names[0]},yes\n{names[1]},no\n")
    arguments = ("--model", model, "--truth", tmp_path / "truth.csv", "--out", tmp_path / "out")
    outcome = cli("annotate", tmp_path / "data", *arguments)
    assert "against 50.0% for always giving the commoner answer" in " ".join(outcome.out.split()), outcome.err
    assert "&lt;script&gt;" in (tmp_path / "out" / "attributes.html").read_text()
    joined = load(tmp_path / "data", attributes=tmp_path / "out" / "attributes.csv")
    assert joined.attributes.known.all()


def test_data_without_its_pictures_gets_one_message(cli, model, tmp_path):
    outcome = cli("annotate", write_mini_imagenet(tmp_path), "--model", model)
    assert outcome.status == 1 and outcome.err.startswith("error:") and "images" in outcome.err
