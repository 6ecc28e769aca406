"""Python's front door gives what the command line does, and also takes data in memory."""

import inspect
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jaxtask
from jaxtask import InputError, report
from tests.cli.conftest import cli  # noqa: F401
from tests.pretrained import write_photos
from tests.studies.test_agreement import messages

SMALL = {"model": "untrained:conv4", "image_size": 16}
FEW_SHOT = {"method": "protonet", "image_size": 16, "steps": 1, "way": 2, "query": 2, "augmentation": "none"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Photographs with a frozen run, features with two tasks, and classes with attributes and a ProtoNet."""
    root, rng, rows = tmp_path_factory.mktemp("front"), np.random.default_rng(0), []
    write_photos(root / "photos")
    jaxtask.train(root / "photos", freeze=True, out=root / "frozen", **SMALL)
    codes = rng.integers(0, 2, (60, 2))
    pd.DataFrame(np.array(["a", "b"])[codes], columns=["class", "size"]).to_csv(
        root / "shop.csv", index=False
    )
    np.save(root / "good.npy", codes + rng.normal(0, 0.4, codes.shape))
    np.save(root / "poor.npy", rng.normal(size=codes.shape))
    for number in range(14):
        colour, place = rng.random(3), root / "kinds" / ("train" if number < 6 else "test") / f"k{number}"
        place.mkdir(parents=True)
        rows.append([place.name, *colour.round(2)])
        for i in range(6):
            pixels = np.broadcast_to(150 * colour + rng.uniform(0, 100, 3), (16, 16, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(place / f"{i}.png")
    pd.DataFrame(rows, columns=["class", "red", "green", "blue"]).to_csv(root / "kinds.csv", index=False)
    jaxtask.train(root / "kinds", out=root / "protonet", **FEW_SHOT)
    files = sorted(path.relative_to(root) for path in (root / "photos").rglob("*.*"))
    tasks = {"first": [i % 2 for i in range(len(files))], "second": [i // 2 % 2 for i in range(len(files))]}
    pd.DataFrame({"image": files, **tasks}).to_csv(root / "photos.csv", index=False)
    return root


@pytest.fixture(autouse=True)
def in_root(root, monkeypatch):
    monkeypatch.chdir(root)


def as_options(keywords):
    for name, value in keywords.items():
        for each in value if isinstance(value, list) else [value]:
            yield f"--{name.replace('_', '-')}" + ("" if each is True else f"={each}")


@pytest.mark.parametrize(
    ("name", "arguments", "keywords"),
    [
        ("estimate", ["shop.csv"], {"model": "good.npy", "task": "size", "at": 100, "head": "linear"}),
        ("rank", ["shop.csv"], {"model": ["poor.npy", "good.npy"], "rank_by": "knn", "subsamples": 2}),
        ("rank", ["shop.csv"], {"model": "good.npy", "task": ["class", "size"], "subsamples": 2}),
        ("pick", ["good.npy"], {"count": 5, "seed": 3}),
        ("predict", ["frozen", "photos"], {"accuracy": 0.9}),
        ("embed", ["photos"], {**SMALL, "out": "features.npy"}),
        ("train", ["shop.csv"], {"model": "good.npy", "freeze": True, "columns": "size", "out": "run"}),
        ("evaluate", ["frozen"], {}),
        ("evaluate", ["protonet"], {"episodes": 10, "query": 3, "attributes": "kinds.csv"}),
        ("sweep", ["kinds"], {**FEW_SHOT, "vary": "seed=0,1", "episodes": 4, "test_way": 3, "out": "sweep"}),
        ("transfer", ["photos.csv"], {"source": "first", "image_size": 16, "steps": 1, "out": "transfer"}),
        (
            "forecast",
            ["protonet"],
            {"attributes": "kinds.csv", "classes": "k7,k8", "validation_tasks": 20, "query": 3},
        ),
    ],
)
def test_python_and_the_command_line_give_one_answer(cli, name, arguments, keywords):  # noqa: F811
    result = getattr(jaxtask, name)(*arguments, **keywords)
    typed = cli(name, *arguments, *as_options(keywords), "--format", "json")
    assert typed.rows and typed.out == report.show(result).formatted("json")
    assert str(result) == str(report.show(result)) and "<" in result._repr_html_()


def test_a_table_may_be_a_path_a_frame_a_dict_or_a_data_set(root):
    frame, features = pd.read_csv("shop.csv"), np.load("good.npy")
    expected = jaxtask.estimate("shop.csv", model="good.npy", task="size").tasks
    for data in root / "shop.csv", frame, frame.to_dict("list"), jaxtask.load("shop.csv"):
        pd.testing.assert_frame_equal(jaxtask.estimate(data, model=features, task=["size"]).tasks, expected)
    pd.testing.assert_frame_equal(jaxtask.estimate(features, frame, task="size").tasks, expected)
    assert jaxtask.load(frame, columns="size").tasks == ("size",)
    assert jaxtask.estimate(frame, model=features, columns="size").tasks.task.tolist() == ["size"]


def test_features_with_their_labels_are_the_model(tmp_path):
    features, labels = np.load("good.npy"), pd.read_csv("shop.csv")["class"]
    estimated = jaxtask.estimate(features, labels, out=tmp_path / "report")
    assert estimated.tasks.accuracy[0] > 0.75 and (tmp_path / "report" / "estimate.html").exists()
    assert "in place of data, and leave out the model" in " ".join(str(estimated).split())
    run = jaxtask.train(features, labels, freeze=True, task=["class"], out=tmp_path / "advised")
    assert jaxtask.evaluate(run).summary.accuracy[0] == pytest.approx(estimated.tasks.accuracy[0])
    run = jaxtask.train(features, labels, out=tmp_path / "run")
    assert jaxtask.evaluate(run).summary.accuracy[0] == pytest.approx(estimated.tasks.accuracy[0])
    assert jaxtask.predict(run, np.array([[-1.0, 0], [2, 0]])).rows.label.tolist() == ["a", "b"]
    for models in ["poor.npy"], {"poor": np.load("poor.npy")}:
        assert "poor" in jaxtask.rank(features, labels, models=models, subsamples=2).models.model.iloc[1]
    with pytest.raises(InputError, match="features already"):
        jaxtask.estimate(features, labels, model="tfidf")


def test_inputs_without_labels_are_told_where_the_labels_go():
    with pytest.raises(InputError, match="labels as the second argument"):
        jaxtask.estimate(["my card is lost", "can I get a loan"])
    with pytest.raises(InputError, match=r"jaxtask\.estimate\(features, labels\)"):
        jaxtask.estimate(pd.DataFrame(np.load("good.npy")).assign(label=pd.read_csv("shop.csv")["class"]))


def test_a_list_of_texts_is_a_pool_and_a_mistyped_path_is_not(tmp_path):
    texts = ["my card is lost", "can I get a loan?", "我的卡丢了", "hello", "why " * 2000]
    assert sorted(jaxtask.pick(texts, count=5, model="tfidf").rows.text) == sorted(texts)
    assert len(np.load(jaxtask.embed(texts, model="tfidf", out=tmp_path / "texts.npy").path)) == 5
    for paths in "my fotos", ["fotos", "inbx"], ["my fotos/1.txt", "my fotos/2.txt"]:
        with pytest.raises(FileNotFoundError):
            jaxtask.load(paths, labelled=False)


def test_texts_with_their_labels(tmp_path):
    texts, labels = ["my card is lost", "can I get a loan"] * 10, ["card", "loan"] * 10
    texts = [f"{text} on day {'x' * day}" for day, text in enumerate(texts)]
    assert jaxtask.estimate(texts, labels, model="tfidf", keep_copies=True).tasks.accuracy[0] == 1
    run = jaxtask.train(texts, labels, model="tfidf", freeze=True, keep_copies=True, out=tmp_path)
    assert jaxtask.predict(run, ["a loan", "lost card"]).rows.label.tolist() == ["loan", "card"]
    assert jaxtask.predict(tmp_path, ["lost card"]).rows.label.tolist() == ["card"]


def test_images_in_memory_are_read_as_their_files_are(root):
    paths = sorted((root / "photos").rglob("*.*"))
    images, labels = [Image.open(path).convert("RGB") for path in paths], [path.parent.name for path in paths]
    of_files = jaxtask.estimate("photos", **SMALL).tasks.accuracy[0]
    assert jaxtask.estimate(images, labels, **SMALL).tasks.accuracy[0] == pytest.approx(of_files)
    expected = jaxtask.predict("frozen", paths).rows.label.tolist()
    for given in images, [np.asarray(image) for image in images]:
        assert jaxtask.predict(jaxtask.open_run("frozen"), given).rows.label.tolist() == expected
    for one in paths[-1], images[-1], np.asarray(images[-1]):
        assert jaxtask.predict("frozen", one).rows.label.tolist() == expected[-1:]


def test_vary_and_option_may_be_dicts(monkeypatch, tmp_path):
    monkeypatch.setattr("jaxtask.studies.sweep.sweep", lambda data, settings, *_, **__: settings)
    monkeypatch.setattr("jaxtask.report.save", lambda *_: None)
    settings = jaxtask.sweep(
        "photos", vary={"model": ["conv4"], "seed": range(2)}, option={"a-b": 3}, out=tmp_path
    )
    assert settings.vary == {"backbone": ["conv4"], "seed": [0, 1]} and settings.training({}).options == {
        "a_b": 3
    }


@pytest.mark.parametrize(
    ("name", "wrong", "right"),
    [
        ("estimate", "tasks", "task"),
        ("train", "backbone", "model"),
        ("rank", "by", "rank_by"),
        ("load", "grup", "group"),
    ],
)
def test_an_unknown_keyword_gets_the_right_one(name, wrong, right):
    with pytest.raises(TypeError, match=f"{name} has no keyword '{wrong}'. Did you mean '{right}'"):
        getattr(jaxtask, name)("photos", **{wrong: "x"})


def test_help_shows_the_keywords():
    parameters = inspect.signature(jaxtask.estimate).parameters
    assert parameters["head"].default == "auto" and {"task", "group", "out"} <= set(parameters)
    assert "at: Also project the accuracy" in jaxtask.estimate.__doc__


def test_the_front_door_loads_nothing_heavy():
    program = "import sys, jaxtask; jaxtask.estimate; print(*{'jax', 'numpy', 'pandas'} & set(sys.modules))"
    assert not subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.strip()


def test_a_head_on_a_frame_refuses_its_columns_in_another_order(tmp_path):
    labels = np.array(["a", "b", "c"] * 20)
    values = np.eye(3)[np.arange(60) % 3] + np.random.default_rng(0).normal(0, 0.1, (60, 3))
    jaxtask.train(frame := pd.DataFrame(values, columns=["x", "y", "z"]), labels, out=tmp_path)
    assert jaxtask.estimate(frame, labels).tasks.accuracy.item() > 0.9
    assert jaxtask.rank(frame, labels).models.accuracy.item() == 1
    for given in (frame, values, values[:1].tolist()):
        assert jaxtask.predict(tmp_path, given).rows.label.tolist() == labels[: len(given)].tolist()
    with pytest.raises(InputError, match="another order"):
        jaxtask.predict(tmp_path, frame[["z", "y", "x"]])


def test_a_sweep_of_a_table_in_memory_may_learn_an_id(tmp_path):
    frame = pd.DataFrame(messages()).assign(patient_id=np.arange(60) // 6)
    options = {"task": "patient_id", "freeze": True, "model": "tfidf"}
    assert "patient_id" in jaxtask.sweep(frame, vary={"seed": [0]}, out=tmp_path, **options).description


@pytest.mark.parametrize("values", [[3, 10, -2], [0, 1], [False, True]])
def test_labels_that_were_given_as_numbers_are_predicted_as_numbers(values, tmp_path):
    codes = np.arange(60) % len(values)
    features, labels = (
        9 * np.eye(3)[codes] + np.random.default_rng(0).normal(size=(60, 3)),
        np.array(values)[codes],
    )
    jaxtask.train(features, labels, out=tmp_path)
    result = jaxtask.predict(tmp_path, features)
    assert result.rows.label.dtype == labels.dtype and (result.rows.label == labels).all()
    assert str(values[1]) in repr(result) or "yes" in repr(result)
    assert "Labelled 60 rows" in result._repr_html_()
