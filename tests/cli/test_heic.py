"""HEIC needs an extra. Without it, such files stop a command, and are never left out."""

import io
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

import jaxtask
from jaxtask.data import load_images
from tests.pretrained import write_photos

HEIC = Path(__file__).parents[1] / "fixtures" / "turned.heic"
MODEL = "--model untrained:conv4 --image-size 16"


@pytest.fixture
def without_extra(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    return write_photos(Path("photos"), (6, 6, 6))


@pytest.mark.parametrize(
    "command",
    [
        f"estimate photos {MODEL} --skip-unreadable",
        f"rank photos {MODEL} --skip-unreadable",
        f"pick photos {MODEL} --count 3",
        f"embed photos {MODEL} --out features.npy",
        f"train photos {MODEL} --freeze --skip-unreadable --out run",
        "train photos --model conv4 --image-size 16 --steps 1 --skip-unreadable --out run",
        "predict untrained:conv4 photos --support pilot --image-size 16",
    ],
)
def test_a_command_names_the_file_and_the_extra(cli, without_extra, command):
    shutil.copytree(without_extra, "pilot")
    shutil.copy(HEIC, without_extra / "blue/IMG_1.jpg")  # As a phone's export may name it.
    outcome = cli(*command.split())
    assert outcome.status == 1 and "IMG_1.jpg" in outcome.err
    assert "pip install 'jaxtask[heic]'" in " ".join(outcome.err.split())


def test_files_that_only_start_like_heic_need_no_extra(without_extra):
    Image.new("RGB", (8, 8), "red").save(avif := io.BytesIO(), "AVIF")
    (without_extra / "blue/00.png").write_bytes(avif.getvalue().replace(b"ftypavif", b"ftypmif1"))
    (without_extra / "blue/01.png").write_bytes(b"\0\0\0\x14ftypqt  " + bytes(40))  # A video.
    images = load_images(jaxtask.load("photos"), size=4, skip_unreadable=True)
    assert images.readable[:3].tolist() == [True, False, True] and images.pixels[0, 0, 0, 0] > 250
