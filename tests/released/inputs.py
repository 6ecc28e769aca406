"""Writes the data and the tiny published models that a release's stored work is made from."""

import shutil

import numpy as np
import pandas as pd
from PIL import Image

from tests.data.layouts import write_cub
from tests.few_shot import write_probe
from tests.messages import FILLERS, TOPICS, messages
from tests.models.tiny_clip import write_clip
from tests.pretrained import COLOURS, write_deep


def write_inputs(root):
    rng = np.random.default_rng(0)
    _write_images(root, rng)
    _write_tables(root, rng)
    write_deep(root / "twelve-bit", 12)
    write_deep(root / "darker", 11, each=2)
    (root / "models/resnet").mkdir(parents=True)
    write_probe(root / "models/resnet")
    write_clip(root / "models/transformer")
    _write_bert(root / "models/bert")


def _write_picture(path, colour, rng):
    """Blocks about a colour. It is a PNG whatever its name, so that every machine decodes the same pixels."""
    blocks = (colour + rng.normal(0, 45, 3) + rng.normal(0, 50, (4, 5, 3))).clip(0, 255).astype(np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(blocks.repeat(5, 0).repeat(5, 1)).save(path, "PNG")


def _write_images(root, rng):
    counts = {"photos": 10, "copied": 6, "new": 2}
    counts |= {f"untidy/{folder}": 4 for folder in ("train/train", "eval", "train/train/red/from phone")}
    for folder, count in counts.items():
        for name, colour in COLOURS.items():
            for number in range(count):
                _write_picture(root / folder / name / f"{number:02}.png", colour, rng)
    for path in sorted(root.glob("copied/*/*")):
        shutil.copy(path, path.with_stem(f"{path.stem}-copy"))

    birds = write_cub(root / "birds", classes=20, attributes=6, parts=3, images=True)
    for folder in sorted(birds.glob("images/*")):
        colour = rng.integers(30, 226, 3)
        for path in sorted(folder.iterdir()):
            _write_picture(path, colour, rng)


def _write_tables(root, rng):
    files = [path.relative_to(root).as_posix() for path in sorted(root.glob("photos/*/*"))]
    row = np.arange(len(files))
    tasks = {"file": files, "class": np.repeat([*COLOURS], 10), "warm": row >= 20, "odd": row % 2}
    pd.DataFrame(tasks).to_csv(root / "tasks.csv", index=False)
    signs = pd.DataFrame({"file": files, "class": np.array(list("+0-"))[row % 3], "odd": row % 2})
    pd.concat([signs, signs]).to_csv(root / "signs.csv", index=False)

    labels = np.arange(60) % 3
    pd.DataFrame({"class": np.array(list("xyz"))[labels]}).to_csv(root / "labels.csv", index=False)
    pd.DataFrame({"class": labels, "is_valid": np.arange(60) > 49}).to_csv(root / "valid.csv", index=False)
    for name, rows in {"models/features": labels, "new": labels[:6]}.items():
        (root / name).parent.mkdir(exist_ok=True)
        np.save(root / f"{name}.npy", np.eye(3)[rows] + rng.normal(0, 0.5, (len(rows), 3)))

    messages().to_csv(root / "messages.csv", index=False)
    messages(2, seed=1)[["text"]].to_csv(root / "new.csv", index=False)


def _write_bert(folder):
    import torch
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLERS, *np.ravel([*TOPICS.values()]).tolist()]
    transformers.BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 20}
    config = transformers.BertConfig(
        **sizes, vocab_size=len(words), max_position_embeddings=40, initializer_range=0.5
    )
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(folder)
