"""Makes a release write the fixtures that it lacks: ``python -m tests.released.write COMMIT``.

Add the release's cases to ``cases.py`` first. ``tests/fixtures/COMMIT`` gets an archive of the inputs, and
one for each case, with the folder that the release wrote and the answers that it gave. Archives that exist
are kept.

A network with random weights starts with all but four of each convolution's channels at zero. These get no
gradient, so its checkpoint compresses to a few kilobytes. Nothing is changed once the release has written it.
"""

import json
import lzma
import os
import shutil
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import flax.linen as nn

import jaxtask
from jaxtask.data import load, save_episodes
from tests.released import cases
from tests.released.cases import FIXTURES, PLACE, runs

CHECKOUT = Path(__file__).parents[2]
LIVE_CHANNELS = 4
FOR_FLOATS = [{"id": lzma.FILTER_LZMA2, "lc": 0, "lp": 2, "pb": 2}]


def main(commit):
    """Lays out the inputs and the release's source, and runs this file again with that source."""
    from tests.released.inputs import write_inputs  # It imports names that a release may lack.

    place = PLACE / commit
    work, inputs = place / "work", FIXTURES / commit / "inputs.tar.xz"
    work.mkdir(parents=True)
    try:
        if inputs.exists():
            shutil.unpack_archive(inputs, work, filter="data")
        else:
            write_inputs(work)
            pack(inputs, sorted(work.iterdir()))
        source = place / "source.tar"
        subprocess.run(["git", "archive", "-o", source, commit, "jaxtask"], cwd=CHECKOUT, check=True)
        shutil.unpack_archive(source, place, filter="data")
        paths = {"PYTHONPATH": f"{place}{os.pathsep}{CHECKOUT}", "JAXTASK_CACHE": str(place / "cache")}
        code = f"from tests.released.write import write_cases; write_cases({commit!r})"
        subprocess.run([sys.executable, "-P", "-c", code], cwd=work, env=os.environ | paths, check=True)
    finally:
        shutil.rmtree(place)


def write_cases(commit):
    if not Path(jaxtask.__file__).is_relative_to(PLACE):
        sys.exit(f"{jaxtask.__file__} is not the release in {PLACE}.")
    work = [(name, write_run, case) for name, case in cases.RUNS[commit].items()]
    work += [(name, write_transfer, case) for name, case in cases.TRANSFERS[commit].items()]
    work += [(name, write_sweep, case) for name, case in cases.SWEEPS.get(commit, {}).items()]
    for name, write, case in [*work, ("episodes", write_episodes, cases.Case(cases.BIRDS, {}))]:
        if not (archive := FIXTURES / commit / f"{name}.tar.xz").exists():
            print(f"Writing {commit}/{archive.name}", flush=True)
            folder, answers = Path("stored"), Path("answers.json")
            with few_live_channels():
                answers.write_text(json.dumps(write(case, folder)))
            pack(archive, [folder, answers])
            shutil.rmtree(folder)


def write_run(case, folder):
    if case.interrupted:
        with suppress(KeyboardInterrupt):
            runs.train(case.data, case.settings(), folder, callback=interrupt, checkpoint_seconds=0)
    else:
        runs.train(case.data, case.settings(), folder)
    run = runs.open_run(folder)
    answers = {
        "history": cases.history(run),
        "measurements": cases.measurements(run, case),
        "predictions": cases.predictions(run, case),
    }
    if run.step:
        copy = shutil.copytree(folder, "resumed")
        resumed = runs.train(case.data, case.settings(steps=case.next_steps), copy)
        answers["next_loss"] = resumed.log.loss.iloc[-1]
        shutil.rmtree(copy)
    return answers


def interrupt(step, variables):
    if step == 100:
        raise KeyboardInterrupt


def write_transfer(case, folder):
    result = cases.transfer(case, folder)
    return {"pairs": cases.columns(result.pairs), "sources": cases.columns(result.sources)}


def write_sweep(case, folder):
    return cases.sweep_tables(cases.swept(case, folder))


def write_episodes(case, folder):
    episodes = cases.episodes_of(load(case.data))
    folder.mkdir()
    save_episodes(folder / "episodes.npz", episodes)
    return {name: getattr(episodes, name).tolist() for name in ("classes", "support", "query")}


def few_live_channels():
    """Within it, a new convolution's kernel is zero beyond its first few inputs and outputs."""
    param = nn.Module.param

    def thinned(module, name, initialise, *args, **kwargs):
        def initialise_few(*args, **kwargs):
            x = initialise(*args, **kwargs)
            if getattr(x, "ndim", None) != 4:
                return x
            return x.at[:, :, LIVE_CHANNELS:].set(0).at[..., LIVE_CHANNELS:].set(0)

        return param(module, name, initialise_few, *args, **kwargs)

    return mock.patch.object(nn.Module, "param", thinned)


def pack(archive, paths):
    def without_owner(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    archive.parent.mkdir(exist_ok=True)
    with lzma.open(archive, "wb", filters=FOR_FLOATS) as file, tarfile.open(fileobj=file, mode="w") as tar:
        for path in paths:
            tar.add(path, path.name, filter=without_owner)


if __name__ == "__main__":
    main(sys.argv[1])
