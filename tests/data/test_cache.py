import dataclasses
import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jaxtask._core.cache import KINDS
from jaxtask.data import load_images
from jaxtask.data._readers.folder import read_image_folder
from jaxtask.data.sources import ImageFiles

ROWS = 40
# Prints each row that it reads. It can die at a given row, or be unable to write past a given size.
CHILD = """
import os, resource, signal, sys
from jaxtask.data import images as cache, sources as images
from jaxtask.data._readers import folder
path, fatal, limit = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
cache._BLOCK = 4
resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
read = images.ImageFiles.read
def spy(self, row):
    os.write(1, b"%d " % row)
    if row == fatal:
        os.kill(os.getpid(), signal.SIGKILL)
    return read(self, row)
images.ImageFiles.read = spy
assert list(cache.load_images(folder.read_image_folder(path), size=32).pixels[:, 0, 0, 0]) == list(range(40))
"""


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXTASK_CACHE", str(tmp_path / "cache"))
    (tmp_path / "data/a").mkdir(parents=True)
    for row in range(ROWS):
        Image.new("L", (10, 20), row).save(tmp_path / f"data/a/{row:02}.png")
    return read_image_folder(tmp_path / "data")


@pytest.fixture
def reads(monkeypatch):
    rows, read = [], ImageFiles.read
    monkeypatch.setattr(ImageFiles, "read", lambda self, row: rows.append(row) or read(self, row))
    return rows


def child(dataset, fatal=-1, limit=2**30):
    command = [sys.executable, "-c", CHILD, str(dataset.images.root), str(fatal), str(limit)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def assert_whole(dataset):
    pixels = load_images(dataset, size=32).pixels
    np.testing.assert_array_equal(
        pixels, np.broadcast_to(np.arange(ROWS)[:, None, None, None], (ROWS, 32, 32, 3))
    )


def test_images_are_decoded_once_and_mapped(dataset, reads):
    assert_whole(dataset)
    images = load_images(dataclasses.replace(dataset, parts=np.full((ROWS, 1, 2), 5.0)), size=32)
    assert sorted(reads) == list(range(ROWS))
    assert isinstance(images.pixels, np.memmap)
    assert not images.pixels.flags.writeable
    np.testing.assert_array_equal(images.parts[7], [[0.5, 0.25]])


def test_the_key_covers_size_content_and_format_version(dataset, reads, monkeypatch):
    assert_whole(dataset)
    assert load_images(dataset, size=5).pixels.shape == (ROWS, 5, 5, 3)
    path = Path(dataset.images.name(3))
    before = path.stat()
    Image.new("L", (10, 20), 99).save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load_images(dataset, size=5).pixels[3].max() == 99
    monkeypatch.setitem(KINDS, "images", KINDS["images"]._replace(version=0))
    load_images(dataset, size=5)
    assert len(reads) == 4 * ROWS


def test_unreadable_images_are_skipped_only_on_request(dataset, caplog):
    Path(dataset.images.name(5)).write_text("<html>")
    Path(dataset.images.name(9)).unlink()
    for _ in range(2):
        with pytest.raises(ValueError, match=r"05\.png.*skip_unreadable"):
            load_images(dataset, size=4)
        images = load_images(dataset, size=4, skip_unreadable=True)
        assert list(np.flatnonzero(~images.readable)) == [5, 9]
        assert images.pixels[10].min() == 10
    assert "Skipped 2" in caplog.text


def test_a_passing_fault_is_not_remembered(dataset, monkeypatch):
    def flaky(self, row, read=ImageFiles.read):
        if row == 2:
            raise OSError(errno.EIO, "Input/output error")
        return read(self, row)

    with monkeypatch.context() as patch:
        patch.setattr(ImageFiles, "read", flaky)
        assert not load_images(dataset, size=32, skip_unreadable=True).readable[2]
    assert_whole(dataset)


def test_no_images_at_all_is_an_error(dataset, tmp_path):
    with pytest.raises(ValueError, match="has no images"):
        load_images(dataclasses.replace(dataset, images=None), size=4)
    absent = dataclasses.replace(dataset, images=ImageFiles(tmp_path, ["x.png"] * ROWS))
    with pytest.raises(ValueError, match=r"x\.png"):
        load_images(absent, size=4, skip_unreadable=True)


def test_a_damaged_entry_is_rebuilt(dataset):
    os.truncate(load_images(dataset, size=32).pixels.filename, 100)
    assert_whole(dataset)


@pytest.mark.parametrize("name", ["pixels", "records"])
def test_an_entry_that_is_zeroed_in_part_is_rebuilt(dataset, name, caplog):
    path = Path(load_images(dataset, size=32).pixels.filename).with_name(name)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    assert_whole(dataset)
    assert "damaged" in caplog.text


def test_two_processes_share_the_work_of_one(dataset):
    children = [child(dataset), child(dataset)]
    rows = [int(row) for process in children for row in process.communicate()[0].split()]
    assert [process.returncode for process in children] == [0, 0]
    assert sorted(rows) == list(range(ROWS))


def test_a_killed_process_is_resumed(dataset, reads, tmp_path):
    with child(dataset, fatal=30) as process:
        assert process.wait() == -signal.SIGKILL
    assert {path.suffix for path in tmp_path.glob("cache/images/*")} <= {".partial", ".lock"}
    assert_whole(dataset)
    assert 20 < min(reads) <= 30


def test_running_out_of_room_is_a_message_and_loses_nothing(dataset, reads):
    process = child(dataset, limit=50_000)
    assert "JAXTASK_CACHE" in process.communicate()[1]
    assert process.returncode == 1
    assert_whole(dataset)
    assert min(reads) == 50_000 // (3 * 32 * 32)


def test_a_disk_that_is_too_small_is_refused_at_once(dataset, reads):
    with pytest.raises(OSError, match="no room"):
        load_images(dataset, size=10**7)
    assert not reads
