"""Programs written for a release keep working. Never write its file of names again: add another."""

import json
from pathlib import Path

import pytest

import jaxtask
from tests.released import surface

# Every call that worked still does. An image size of None is the model's own, and 224 gives what it gave.
WIDENED = {
    "/jaxtask.studies.features extract_features/parameters/image_size/default was 224 and is None",
    "/jaxtask.studies.ranking RankingSettings/parameters/image_size/default was 224 and is None",
    "/command rank/parameters/--image-size/default was 224 and is None",
    "/command rank/parameters/--task/several was False and is True",
    "/command train/parameters/--task/several was False and is True",
    "/command sweep/parameters/--task/several was False and is True",
    # It takes the value "tran", as in train. The bare flag still works, which tests/cli/test_help.py checks.
    "/command transfer/parameters/--paper/takes has lost 'bool'",
    "/command transfer/parameters/--paper/default was False and is None",
    # The default is the same for images, and another for text.
    "/command estimate/parameters/--model/default was 'facebook/dinov2-small' and is None",
    # The order follows the head that is kept. "knn" is still a choice, and a column.
    "/jaxtask.studies.ranking RankingSettings/parameters/by/default was 'knn' and is 'accuracy'",
    "/command rank/parameters/--by/default was 'knn' and is 'accuracy'",
}
RELEASES = sorted((Path(__file__).parents[1] / "fixtures").glob("api-*.json"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_no_released_name_argument_field_or_flag_has_gone_or_changed(release):
    released, commands, exported = json.loads(release.read_text()), surface.commands(), surface.modules()
    now = {f"command {name}": entry for name, entry in commands.items()}
    for module, names in exported.items():
        now |= {f"{module} {name}": entry for name, entry in surface.of_module(module, names).items()}
    assert set(surface.breaks(released, json.loads(json.dumps(now)))) <= WIDENED
    assert jaxtask.metrics.__all__ == jaxtask.__all__


def released(a, b=1, *, c=2): ...


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        (lambda a, b=1, d=0, *, e=0, c=2: None, []),
        (lambda a, *, c=2: None, ["/parameters/b is gone"]),
        (lambda a, b=5, *, c=2: None, ["/parameters/b/default was 1 and is 5"]),
        (lambda a, d=0, b=1, *, c=2: None, ["/parameters/b/position was 1 and is 2"]),
        (lambda a, b=1, *, c=2, d: None, ["/parameters/d is new and required"]),
    ],
)
def test_additions_pass_and_changes_do_not(now, expected):
    assert list(surface.breaks(surface.describe(released), surface.describe(now))) == expected
