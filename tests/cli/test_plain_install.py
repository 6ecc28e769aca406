"""What a new user does first. It needs no extra and no peer, so it also runs on the newest libraries."""

import json
import subprocess
import sys

import numpy as np
import pytest

import jaxtask
from jaxtask.models.hub import read_tokenizer
from tests.messages import messages
from tests.pretrained import write_photos


@pytest.mark.parametrize(
    ("limit", "side", "ids"), [(None, "Right", [1, 2, 3, 0]), (2, "Right", [1, 2]), (2, "Left", [3, 0])]
)
def test_a_tokenizer_splits_words_and_cuts_either_side(limit, side, ids):
    model = {
        "type": "WordPiece",
        "vocab": {"[UNK]": 0, "my": 1, "card": 2, "##s": 3},
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    }
    content = json.dumps({"version": "1.0", "pre_tokenizer": {"type": "BertPreTokenizer"}, "model": model})
    tokenizer = read_tokenizer(content.encode(), "tokenizer.json", limit, side)
    assert [each.ids for each in tokenizer.encode_batch(["my cards vanished"])] == [ids]


def test_the_default_model_of_text_gives_its_published_similarities(tmp_path):
    """They are those of the quick start of sentence-transformers."""
    texts = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    try:
        jaxtask.embed(texts, out=tmp_path / "features.npy")
    except ConnectionError as error:
        pytest.skip(str(error))
    features = np.load(tmp_path / "features.npy")
    similarities = (features @ features.T)[np.triu_indices(3, 1)]
    np.testing.assert_allclose(similarities, [0.6660, 0.1046, 0.1411], atol=1e-3)
    run = jaxtask.train(messages(), freeze=True, out=tmp_path / "run")
    new = ["Someone took my purse", "I need a plane ticket", "mortgage " * 1000]
    assert jaxtask.predict(run, new).rows.label.tolist() == ["card", "trip", "loan"]


def test_a_frozen_run_prints_no_warning_of_a_library(tmp_path):
    photos = write_photos(tmp_path / "photos", noise=5)
    options = ["--freeze", "--model", "untrained:conv4", "--image-size", "16", "--out", tmp_path / "run"]
    done = subprocess.run(
        [sys.executable, "-m", "jaxtask", "train", photos, *options], capture_output=True, text=True
    )
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
    assert jaxtask.predict(tmp_path / "run", [photos / "blue/00.png"]).rows.label.tolist() == ["blue"]
