"""No damage to a run folder gives wrong weights, and nothing else is taken for damage."""

import json
import resource
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import chex
import numpy as np
import pytest

from jaxtask import InputError
from jaxtask.training.folder import RunFolder
from tests.training import toy

RELEASED = Path(__file__).parents[1] / "fixtures" / "run-v1"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, toy.train(steps=4, folder=folder), toy.train(steps=8, folder=folder)


@pytest.fixture
def folder(sound, tmp_path):
    return shutil.copytree(sound[0], tmp_path / "run")


def flip(path, place):
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("name", ["arrays/state.msgpack", "arrays/best.msgpack", "progress.json"])
def test_any_wrong_bit_or_lost_file_falls_back_with_a_warning(sound, folder, caplog, name):
    path = folder / "checkpoints" / "8" / name
    for place in np.random.default_rng(0).integers(path.stat().st_size, size=40):
        flip(path, place)
        found = RunFolder(folder).restore()
        if found.step == 8:  # The last digit of a logged number can change without changing the number.
            assert found.log == sound[2].log
        chex.assert_trees_all_equal(found.state["variables"], sound[found.step // 4].last)
        flip(path, place)
    path.unlink()
    caplog.clear()
    assert RunFolder(folder).restore().step == 4
    assert "checkpoints/8 is damaged" in caplog.text and "step 4" in caplog.text


def test_training_goes_on_from_the_older_checkpoint_and_keeps_the_damaged_one(sound, folder):
    flip(folder / "checkpoints/8/arrays/state.msgpack", -9)
    chex.assert_trees_all_equal(toy.train(steps=8, folder=folder)[:3], sound[2][:3])
    assert sorted(path.name for path in (folder / "checkpoints").iterdir()) == ["4", "8", "8.damaged"]
    assert RunFolder(folder).restore().step == 8


def test_without_a_sound_checkpoint_nothing_is_touched(folder):
    for step in (4, 8):
        flip(folder / f"checkpoints/{step}/arrays/state.msgpack", -9)
    before = {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}
    with pytest.raises(InputError, match=r"8 is damaged.*4 is damaged.*no sound checkpoint"):
        toy.train(folder=folder)
    assert {path: path.read_bytes() for path in before} == before


def test_a_zeroed_block_of_a_released_checkpoint_is_refused_or_warned_of(tmp_path, caplog):
    folder = shutil.copytree(RELEASED, tmp_path / "run")
    path = max(filter(Path.is_file, folder.rglob("*")), key=lambda path: path.stat().st_size)
    content = path.read_bytes()
    for start in range(0, len(content) - 4096, 8192):
        path.write_bytes(content[:start] + bytes(4096) + content[start + 4096 :])
        caplog.clear()
        try:
            RunFolder(folder).restore()
        except InputError as error:
            assert "cannot be decoded" in str(error)
        else:
            assert f"{path.name} is all zeros" in caplog.text
    path.write_bytes(content[:1000])
    with pytest.raises(InputError, match="cannot be decoded"):
        RunFolder(folder).restore()


def test_a_refused_read_or_a_broken_import_is_reported_as_itself(folder, monkeypatch):
    def refuse(path, read=Path.read_bytes):
        if "arrays" in path.parts:
            raise PermissionError(13, "Permission denied", str(path))
        return read(path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", refuse)
        for run in folder, RELEASED:
            with pytest.raises(PermissionError):
                RunFolder(run).restore()
    monkeypatch.setitem(sys.modules, "tensorstore", None)
    with pytest.raises(ImportError):
        RunFolder(RELEASED).restore()


def test_a_full_disk_leaves_no_part_of_a_line_in_the_log(tmp_path):
    store, lines = RunFolder(tmp_path), [{"step": 1, "loss": 0.5}, {"step": 2, "loss": 0.125}]
    store.extend_log(lines[:1])
    before, limits = (tmp_path / "metrics.csv").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 5, limits[1]))
    try:
        with pytest.raises(OSError, match="make room"):
            store.extend_log(lines)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "metrics.csv").read_bytes() == before


def test_a_run_from_before_a_setting_existed_resumes_only_at_its_default(folder):
    record = json.loads((folder / "run.json").read_text())
    del record["fixed"]["recipe"]["jitter"]
    (folder / "run.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match=r"jitter was 0\.0 and is now 0\.1"):
        toy.train(folder=folder, augmentation=replace(toy.AUGMENTATIONS["shift-flip"], jitter=0.1))
    assert toy.train(folder=folder).log[-1]["step"] == 12
