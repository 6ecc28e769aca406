import numpy as np
import pandas as pd
import pytest
from PIL import Image

from jaxtask.runs import TrainSettings, train

QUICK = ("--validation-tasks", 20, "--query", 3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A ProtoNet on a folder of images, which has neither attributes nor validation classes."""
    root, rng, rows = tmp_path_factory.mktemp("forecast"), np.random.default_rng(0), []
    for number in range(14):
        colour, place = rng.random(3), root / "data" / ("train" if number < 6 else "test") / f"kind {number}"
        place.mkdir(parents=True)
        rows.append([place.name, *colour.round(2)])
        for i in range(4):
            pixels = np.broadcast_to(200 * colour + rng.uniform(0, 55, 3), (16, 16, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(place / f"{i}.png")
    pd.DataFrame(rows, columns=["class", "red", "green", "blue"]).to_csv(root / "own.csv", index=False)
    (root / "new.csv").write_text("class,blue,red,green\n<b>sky,.9,.1,.4\nsea,.8,.1,.45\nfire,.1,.9,.3\n")
    settings = TrainSettings("protonet", image_size=16, steps=1, way=2, query=2, augmentation="none")
    train(root / "data", settings, root / "run")
    return root


def test_new_classes_in_a_table(cli, folder):
    command = (
        "forecast",
        folder / "run",
        *QUICK,
        "--attributes",
        folder / "own.csv",
        "--table",
        folder / "new.csv",
    )
    done = cli(*command, "--format", "json", "--out", folder / "report")
    assert len(done.rows) == 3 and done.rows[0]["confused_pair"] == "<b>sky, sea"
    assert all(r["low"] <= r["mean_low"] < r["accuracy"] < r["mean_high"] <= r["high"] for r in done.rows)
    assert "8 other novel classes stand in" in done.err
    page = (folder / "report" / "forecast.html").read_text()
    assert "&lt;b&gt;sky" in page and "<b>sky" not in page and page.count("data:image/png") == 2

    text = cli(*command, "--classes", "sea,fire").out
    assert "on this 2-way 1-shot task" in text and max(map(len, text.splitlines())) <= 80


def test_mistakes_get_one_message(cli, folder):
    for arguments, message in [
        ((), "no attributes"),
        (("--attributes", folder / "own.csv", "--classes", "kind 7,kin 8"), "Did you mean 'kind 8'"),
        (("--classes", "a"), "2 or more"),
    ]:
        done = cli("forecast", folder / "run", *QUICK, *arguments)
        assert done.status == 1 and message in done.err and not done.out
