import inspect
import pkgutil
import re
import runpy
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import jaxtask

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    return re.findall(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def test_importing_loads_no_heavy_library_and_changes_no_setting():
    program = """
import sys, jax
before = dict(jax.config.values)
import jaxtask
jaxtask.hardness([0, 1])
assert {name: jax.config.values[name] for name in before} == before
print(*{"flax", "sklearn", "pandas", "matplotlib", "tensorflow_datasets", "torch"} & set(sys.modules))
"""
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.strip() == b""
    )


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_every_export_is_in_the_api_page():
    named = re.findall(r"`(\w+)[`(]", (ROOT / "docs" / "api.md").read_text("utf-8"))
    assert set(jaxtask.__all__) - set(named) == set()


def classes_in(annotation):
    return (
        [annotation]
        if inspect.isclass(annotation) and not get_args(annotation)
        else [found for part in get_args(annotation) for found in classes_in(part)]
    )


def test_the_types_that_public_functions_return_are_exported():
    inner = [
        each.name for each in pkgutil.walk_packages(jaxtask.__path__, "jaxtask.") if "._" not in each.name
    ]
    modules = [jaxtask, *map(import_module, inner)]
    exported = [getattr(module, name) for module in modules for name in getattr(module, "__all__", ())]
    returned = {
        found
        for thing in exported
        for found in classes_in(getattr(thing, "__annotations__", {}).get("return"))
        if found.__module__.startswith("jaxtask")
    }
    assert len(returned) > 20 and [found for found in returned if found not in exported] == []


def test_the_readme_states_what_its_example_gives():
    (example,), names = examples(ROOT / "README.md"), {}
    exec(example, names)
    stated = re.findall(r"^(jaxtask\..*)  # ([\d.]+)", example, re.M)
    assert len(stated) == 3
    for call, value in stated:
        assert float(eval(call, names)) == pytest.approx(float(value), abs=0.005)


@pytest.fixture
def printed(tmp_path, monkeypatch, capsys):
    def run(name):
        monkeypatch.chdir(tmp_path)
        runpy.run_path(str(ROOT / "docs" / "examples" / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_every_example_has_a_test():
    assert all(
        f"test_the_{path.stem}_example" in globals() for path in (ROOT / "docs" / "examples").glob("*.py")
    )


def test_the_spreadsheet_example(printed):
    assert "To tell Night, pretrain on Animal: it explains 40%" in printed("spreadsheet")


def test_the_images_example(printed):
    hard, easy = np.array(re.findall(r"forecast (\d+)%, measured (\d+)%", printed("images")), int)
    assert (easy - hard > 10).all() and abs(hard[0] - hard[1]) < 10 and abs(easy[0] - easy[1]) < 10


def test_the_training_loop_example(printed):
    label, given, distance = np.array(re.findall(r"\d\.\d+", printed("training_loop")), float).reshape(4, 3).T
    np.testing.assert_allclose(label, np.log(5), atol=0.01)
    assert given[-1] < 0.2 < given[0] and distance[-1] < 0.03 < distance[0]


def test_the_nnx_sharding_example(printed):
    pytest.importorskip("flax.nnx", exc_type=ImportError)  # Flax 0.12.12 cannot import it with JAX 0.12.2.
    label, given, score = np.array(re.findall(r"\d\.\d+", printed("nnx_sharding")), float).reshape(3, 3).T
    np.testing.assert_allclose(label, np.log(4), atol=0.01)
    assert given[-1] < 0.15 < given[0] and 1.5 < score[-1] <= 3  # An H-score is at most the classes less one.


def test_the_photographs_example(printed):
    text = printed("photographs")
    answers = re.findall(r"new (\w+)\.jpg: (\w+), (\d+)% sure", text)
    assert len(answers) == 3 and all(truth == label and int(sure) > 60 for truth, label, sure in answers)
    assert "Accuracy 100.0%" in text and "torn.jpg: unreadable" in text
