"""Tables 1 to 3: each method's 5-way accuracy on 600 novel tasks, in percent, beside the paper's.

Table 1 is CUB and SUN. Table 2 is miniImageNet, alone and with --target CUB. Table 3 is --backbone resnet18.
"""

import pandas as pd
from hu_published import ACCURACY
from hu_setup import parser, show, study

rows = []
for setting, result in study(parser(__doc__, episodes=600).parse_args(), "accuracy"):
    for run in result.summary.itertuples():
        ours = 100 * run.accuracy, 50 * (run.high - run.low)
        paper = ACCURACY.get(setting, {}).get(run.method, (None, None))
        rows.append((run.method, run.shot, *ours, *paper, run.transductive, run.uses_parts))
columns = "method shot accuracy interval paper paper_interval transductive uses_parts"
show(pd.DataFrame(rows, columns=columns.split()))
