import numpy as np
import pandas as pd
import pytest

from jaxtask.report.document import Figure
from jaxtask.report.transfer import transfer_report
from jaxtask.studies.transfer import Transfer


def report_of(r, p, gain=0.1):
    sources = pd.DataFrame({"r": r, "p": p, "targets": 10, "hardness_r": 0.5, "mean_gain": gain})
    sources = sources.assign(source="z", information_r=0.1, information_p=0.9, hardness=0.6, compared=True)
    hardness = pd.DataFrame({"r": [np.nan], "p": np.nan, "sources": 2})
    return transfer_report(Transfer("toy", pd.DataFrame(), sources, hardness, (), ()))


@pytest.mark.parametrize(
    ("r", "p", "gain", "said"),
    [
        ([0.9, 0.8], [0.001, 0.01], 0.1, "The prediction held."),
        ([0.9, 0.8], [0.001, 0.01], -0.02, "2.0 points worse than the majority class"),
        ([0.5, 0.4], [0.01, 0.01], 0.1, "held, but hardness alone predicts as well"),
        ([0.9, -0.9], [0.001, 0.001], 0.1, "held in part"),
        ([0.5, 0.4], [0.2, 0.3], 0.1, "was not confirmed"),
        ([0.5, 0.4], [0.2, 0.3], 0.1, "an r above 0.63"),  # Tables give 0.632 for 8 degrees of freedom.
        ([np.nan], [np.nan], 0.1, "No correlation can be given"),
    ],
)
def test_the_verdict_follows_the_correlations(r, p, gain, said):
    assert said in " ".join(
        block for block in report_of(r, p, gain).sections[0].blocks if isinstance(block, str)
    )


def test_many_sources_fill_several_figures():
    blocks = report_of([0.5] * 85, 0.01).sections[0].blocks
    assert len({block.name for block in blocks if isinstance(block, Figure)}) == 2 * 4
