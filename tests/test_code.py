"""Which edits to a user's code change its digest."""

import subprocess
import sys
from types import ModuleType

import cloudpickle
import pytest

from jaxtask._core.digests import code_digest, has_changed

IDEA = """
from dataclasses import dataclass
from functools import wraps
from types import SimpleNamespace
import flax.linen as nn, jax, jax.numpy as jnp, numpy as np
import helpers
from jaxtask.methods import Network, from_network

POWER, WEIGHTS, KEY, ACT = 2, np.ones(3), jax.random.key(0), nn.relu
CONFIG = SimpleNamespace(margin=0.5, unused=1)
HANDED_ON, LAYER = SimpleNamespace(slope=0.1), nn.Dropout(0.2)

class Options(dict):
    __getattr__ = dict.__getitem__

@dataclass
class Warmth:
    degrees: int
    idle: int

    def apply(self, x):
        return x / self.degrees

OPTIONS, WARM = Options(floor=0.3), Warmth(20, idle=1).apply

def doubled(function):
    return wraps(function)(lambda *given: 22 * function(*given))

@doubled
def sloped(x, config):
    return config.slope * LAYER(WARM(x)) + OPTIONS.floor

@jax.jit
def distance(a, b):
    return ((a - b) ** POWER).sum(axis=-1, keepdims=False)

class Mine(Network):
    scale: float = 1.0

    @property
    def factor(self):
        return sloped(3 * self.scale, HANDED_ON)

    def _shift(self, x):
        from lazy import offset
        return x + offset() + WEIGHTS[0] + CONFIG.margin + 0 * jax.random.normal(KEY)

    def score(self, query, support, train):
        assert train in {"a", "b", True, False}
        return -self.factor * self._shift(distance(helpers.unit(ACT(query))[:, None], support.mean(1)[None]))

def mine(backbone, *, shot):
    return from_network(Mine(backbone), shot=shot)

def other():
    return 7
"""
FILES = {
    "idea": IDEA,
    "helpers": "def unit(x):\n    return x / 4\nSPARE = 8\n",
    "lazy": "def offset():\n    return 9\n",
}


@pytest.fixture
def digest_after(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def digest(old="", new=""):
        assert not old or sum(text.count(old) for text in FILES.values()) == 1
        for name, text in FILES.items():
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
            sys.modules.pop(name, None)
        monkeypatch.syspath_prepend(tmp_path)
        return code_digest(__import__("idea").mine)

    yield digest
    for name in FILES:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "edit",
    [
        ("(a - b)", "(a + b)"),
        ("ACT = 2", "ACT = 3"),
        ("np.ones", "np.zeros"),
        ("22 * function", "23 * function"),
        ("nn.relu", "nn.gelu"),
        ("margin=0.5", "margin=0.6"),
        ("slope=0.1", "slope=0.2"),
        ("Dropout(0.2)", "Dropout(0.4)"),
        ("floor=0.3", "floor=0.4"),
        ("Warmth(20", "Warmth(30"),
        ("x / self", "x * self"),
        ("axis=-1, keepdims=False", "keepdims=-1, axis=False"),
        ("float = 1.0", "float = 2.0"),
        ("3 * self", "5 * self"),
        ("x + offset", "x - offset"),
        ("x / 4", "x / 5"),
        ("return 9", "return 10"),
        ("support.mean", "support.max"),
        ("shot=shot", "shot=shot, transductive=True"),
    ],
)
def test_an_edit_to_anything_that_it_uses_counts(digest_after, edit):
    assert digest_after() != digest_after(*edit)


@pytest.mark.parametrize(
    "edit",
    [
        ("def distance(a, b):\n", '\n\ndef distance(a, b):\n    """Far."""\n    # Or near.\n'),
        ("class Mine(Network):\n", 'class Mine(Network):\n    """Mine."""\n'),
        ("return 7", "return 6"),
        ("SPARE = 8", "SPARE = 1"),
        ("unused=1", "unused=2"),
        ("idle=1", "idle=2"),
    ],
)
def test_no_other_edit_counts(digest_after, edit):
    assert digest_after() == digest_after(*edit)


def test_another_process_a_notebook_and_a_worker_agree(digest_after, tmp_path):
    expected, notebook = digest_after(), ModuleType("__main__")
    program = "import idea; from jaxtask._core.digests import code_digest; print(code_digest(idea.mine))"
    path = {"PYTHONPATH": ":".join(sys.path), "PYTHONHASHSEED": "1"}
    assert subprocess.check_output([sys.executable, "-c", program], env=path, text=True).strip() == expected
    for cell in IDEA.split("\n\n", 1):
        exec(cell, vars(notebook))
    assert (
        code_digest(notebook.mine)
        == code_digest(cloudpickle.loads(cloudpickle.dumps(notebook.mine)))
        == expected
    )
    assert has_changed(expected, notebook.other) and not has_changed("cpython-27 abc", notebook.other)
