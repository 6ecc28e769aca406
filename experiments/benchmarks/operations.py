"""Profiles a warm call of a benchmark, and prints the share of XLA's time that each kind of operation takes.

    python -m experiments.benchmarks.operations TEXT

It takes the first case with this text in its name. On a CPU, ``ynn_fusion`` is a product, a convolution or a
sum in the YNNPACK library.
"""

import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import jax

from experiments.benchmarks.__main__ import BENCHMARKS

_WARMING_CALLS = 4  # The heap goes on growing after the first.


def main(text: str) -> None:
    chosen = [each for each in BENCHMARKS if text in each.work]
    if not chosen:
        sys.exit(f"No case has {text!r} in its name.")
    with tempfile.TemporaryDirectory() as folder:
        call = chosen[0].build(Path(folder), False, *chosen[0].options).ours
        for _ in range(_WARMING_CALLS):
            call()
        with jax.profiler.trace(folder):
            call()
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    times = Counter()
    for event in (event for plane in trace.planes for line in plane.lines for event in line.events):
        name = dict(event.stats).get("hlo_op")
        if name and not name.startswith("while"):  # A loop's time is that of the operations in it.
            times[re.sub(r"\.\d+", "", name)] += event.duration_ns
    print(chosen[0].work)
    for kind, nanoseconds in times.most_common(15):
        print(f"{nanoseconds / times.total():4.0%}  {kind}")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
