import numpy as np
import pandas as pd
from PIL import Image

from tests.models.tiny_clip import write_clip


def test_from_a_folder_of_images_to_a_report(cli, tmp_path):
    rng, names = np.random.default_rng(0), ["<b>$dark$", "grey", "light"]
    for level, name in enumerate(names):
        (tmp_path / "data" / name).mkdir(parents=True)
        for i in range(8):
            colour = np.eye(3)[2 if (level, i) == (0, 0) else level] * 200 + rng.integers(0, 30, (20, 20, 3))
            Image.fromarray(colour.astype(np.uint8)).save(tmp_path / "data" / name / f"{i}.png")
    (tmp_path / "data" / "grey" / "8.png").write_text("")
    command = ("estimate", tmp_path / "data", "--model", write_clip(tmp_path / "clip"))
    assert "8.png is not an image" in cli(*command).err

    command += ("--skip-unreadable",)
    shown = cli(*command, "--at", 48, "--out", tmp_path / "out")
    assert "That is a floor: add --tune" in " ".join(shown.out.split()) and "1 unreadable" in shown.err
    (row,) = pd.read_csv(tmp_path / "out" / "estimate.csv").itertuples()
    assert (row.rows, row.majority_accuracy) == (
        24,
        1 / 3,
    ) and row.low < 23 / 24 <= row.accuracy <= row.projected
    (disputed,) = pd.read_csv(tmp_path / "out" / "estimate-disputed.csv").itertuples()
    assert disputed.file.endswith(f"{names[0]}/0.png") and disputed.suggested == "light"
    page = (tmp_path / "out" / "estimate.html").read_text()
    assert page.count("<img") == 4 and "<b>$dark$" not in page

    (few,) = cli(*command, "--shot", 1, "--format", "json").rows
    assert few["linear_accuracy"] == row.accuracy and 0.75 < few["accuracy"] < 23 / 24
