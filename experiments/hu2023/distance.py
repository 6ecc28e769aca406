"""Figure 2: accuracy against TAD on 2,400 novel tasks, as accuracy-tad.png and accuracy-marginal_tad.png.

The paper preset has ResNet-18, and the small one Conv4. The paper gives no slopes, only that accuracy falls.
miniImageNet needs --attributes, and with --target CUB also --target-attributes, both from jaxtask annotate.
"""

import pandas as pd
from hu_setup import parser, show, study

from jaxtask.data import load

options = parser(__doc__, episodes=2400)
arguments = options.parse_args()
if not arguments.attributes and load(arguments.data).attributes is None:
    options.error("this data has no attributes: make a table with jaxtask annotate, and give --attributes")
if arguments.target and not (arguments.attributes and arguments.target_attributes):
    options.error(
        "describe both data sets alike with jaxtask annotate: give --attributes and --target-attributes"
    )
results = study(arguments, "distance", backbone="resnet18" if arguments.preset == "paper" else "conv4")
lines = pd.concat(result.effects.assign(shot=shot) for (*_, shot), result in results)
show(
    lines[["run", "shot", "distance", "slope", "slope_low", "slope_high", "r"]].assign(paper_slope="negative")
)
