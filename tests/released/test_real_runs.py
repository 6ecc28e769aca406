"""Runs that the released commits write, here and now, open with the same answers and resume.

Every method is tried, on one backbone. ``JAXTASK_EVERY_BACKBONE=1`` tries every backbone instead.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxtask.models import BACKBONES
from jaxtask.runs import TrainSettings, open_run, train
from tests.few_shot import write_birds, write_probe
from tests.pretrained import write_deep, write_photos, write_scenes
from tests.released import write_runs

FIRST, SECOND = "57d67fe", "b227196"
FEW_SHOT = ("protonet", "matchingnet", "relationnet", "maml", "baseline++", "apnet")
EVERY = bool(os.environ.get("JAXTASK_EVERY_BACKBONE"))
SHORT = {"image_size": 16, "steps": 4, "augmentation": "none"}
EPISODES = {"way": 2, "query": 2, "validation_episodes": 2, "inner_steps": 1}


def cases(commit, root):
    """Paths are below ``root``."""
    found = {}
    for backbone in BACKBONES if EVERY else ["resnet18v2" if commit == FIRST else "conv4"]:
        found[backbone] = {"data": "digits", "settings": SHORT | {"backbone": backbone, "batch_size": 8}}
    if EVERY:
        return found
    for method in FEW_SHOT:
        settings = SHORT | EPISODES | {"method": method, "batch_size": 1}
        found[method] = {"data": f"{root}/birds/CUB_200_2011", "settings": settings}
    found["of-copied"] = {
        "data": f"{root}/copied",
        "settings": SHORT | {"batch_size": 8},
    }  # Its split divides them.
    for name in ("untidy", "twelve-bit"):
        found[f"of-{name}"] = {"data": f"{root}/{name}", "settings": SHORT | {"batch_size": 8}}
    if commit == FIRST:  # It merged "0" with "-", and divided the rows of one image.
        return found | {"misread": {"data": f"{root}/signs.csv", "settings": SHORT | {"batch_size": 8}}}
    photos = {"data": f"{root}/photos", "new": f"{root}/photos/red"}
    table = {"data": f"{root}/labels.csv", "new": f"{root}/features.npy"}
    model, file = ({"backbone": f"{root}/{name}", "image_size": 16} for name in ("model", "features.npy"))
    frozen = {"freeze": True}
    return found | {
        "frozen-twelve-bit": {
            "data": f"{root}/twelve-bit",
            "new": f"{root}/twelve-bit/dark",
            "settings": model | frozen,
        },
        "valid": {"data": f"{root}/valid.csv", "settings": file | frozen},
        "frozen": photos | {"settings": model | frozen},
        "frozen-protonet": photos | {"settings": model | frozen | {"method": "protonet"}},
        "frozen-apnet": found["apnet"]
        | {"settings": model | frozen | SHORT | EPISODES | {"method": "apnet"}},
        "fine-tuned": photos | {"settings": model | SHORT | {"batch_size": 4}},
        "file": table | {"settings": file | frozen},
        "file-protonet": table | {"settings": file | frozen | {"method": "protonet"}},
    }


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """From a commit to the folder in which it has written its runs, once."""
    return cache(lambda commit: write(commit, tmp_path_factory.mktemp("release")))


def write(commit, root):
    command = ["git", "archive", "-o", root / "source.tar", commit, "jaxtask"]
    if not shutil.which("git") or subprocess.run(command, cwd=Path(__file__).parents[2]).returncode:
        pytest.skip("The released commits are not in this copy")
    with tarfile.open(root / "source.tar") as source:
        source.extractall(root, filter="data")
    write_birds(root / "birds")
    write_photos(root / "photos", noise=70)
    write_scenes(root / "copied", photos=15, copies=1)
    write_deep(root / "twelve-bit", 12)
    for folder in ("train/train", "eval", "train/train/red/from phone"):
        write_photos(root / "untidy" / folder, (4, 4, 4), seed=len(folder))
    (root / "model").mkdir()
    write_probe(root / "model")
    signs = [(file.relative_to(root), "+0-"[i % 3]) for i, file in enumerate(sorted(root.glob("photos/*/*")))]
    pd.DataFrame(2 * signs, columns=["file", "class"]).to_csv(root / "signs.csv", index=False)
    labels = np.arange(60) % 3
    pd.DataFrame({"class": np.array(list("xyz"))[labels]}).to_csv(root / "labels.csv", index=False)
    pd.DataFrame({"class": labels, "is_valid": np.arange(60) > 49}).to_csv(root / "valid.csv", index=False)
    np.save(root / "features.npy", np.eye(3)[labels] + np.random.default_rng(0).normal(0, 0.5, (60, 3)))
    (root / "cases.json").write_text(json.dumps(cases(commit, root)))
    environment = os.environ | {"PYTHONPATH": str(root), "JAXTASK_CACHE": str(root / "cache")}
    subprocess.run([sys.executable, "-P", write_runs.__file__, root], env=environment, check=True)
    shutil.rmtree(root / "model")
    return root


@pytest.mark.parametrize(("commit", "name"), [(c, name) for c in (FIRST, SECOND) for name in cases(c, "")])
def test_a_released_run_gives_its_answers_and_resumes(release, commit, name, request):
    if name.startswith("resnet"):
        request.getfixturevalue("large")
    written = release(commit)
    case, folder = json.loads((written / "cases.json").read_text())[name], written / name
    data, settings = write_runs.data_of(case), case["settings"]

    def check(run):
        found = write_runs.answers(run, case)
        for key, expected in np.load(written / f"{name}.npz").items():
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(found[key], expected, rtol=2e-3, atol=2e-3, err_msg=key)
            else:
                np.testing.assert_array_equal(found[key], expected)

    check(open_run(folder, data))
    if "steps" in settings:
        assert train(data, TrainSettings(**settings | {"steps": 5}), folder).log.step.iloc[-1] == 5
        assert open_run(folder).step == 5
    else:
        check(train(data, TrainSettings(**settings), folder))
        check(open_run(folder))
    shutil.rmtree(folder)
