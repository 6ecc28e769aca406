"""Figures printed in the supplement of Hu et al. (NeurIPS 2023), in percent."""

METHODS = ("matchingnet", "protonet", "relationnet", "maml", "baseline++", "apnet")


def _column(text):
    """Each method's accuracy, and the half-width of its 95% interval."""
    cells = (tuple(map(float, cell.split("±"))) for cell in text.split())
    return dict(zip(METHODS, cells, strict=False))


# By training data, target, backbone and shot.
ACCURACY = {
    # Table 1
    ("CUB", "CUB", "conv4", 1): _column("61.02±0.88 57.12±0.94 61.86±0.98 58.73±0.97 60.57±0.80 72.96±0.89"),
    ("CUB", "CUB", "conv4", 5): _column("79.99±0.75 76.67±0.65 76.63±0.71 76.20±0.69 80.17±0.61 85.48±0.55"),
    ("SUN", "SUN", "conv4", 1): _column("57.87±0.95 60.20±0.90 60.52±0.91 59.65±0.94 49.78±0.82 60.53±0.86"),
    ("SUN", "SUN", "conv4", 5): _column("76.80±0.68 76.75±0.65 76.49±0.65 76.82±0.68 74.09±1.11 76.35±0.63"),
    # Table 2
    ("miniImageNet", "miniImageNet", "conv4", 1): _column(
        "49.36±0.79 42.53±0.84 48.38±0.80 45.70±0.85 47.01±0.71"
    ),
    ("miniImageNet", "miniImageNet", "conv4", 5): _column(
        "62.77±0.69 62.89±0.72 64.37±0.72 62.64±0.72 66.72±0.62"
    ),
    ("miniImageNet", "CUB", "conv4", 1): _column("37.48±0.68 33.91±0.67 38.19±0.69 36.97±0.69 37.11±0.66"),
    ("miniImageNet", "CUB", "conv4", 5): _column("49.98±0.66 53.74±0.72 52.57±0.66 51.60±0.70 52.42±0.67"),
    # Table 3
    ("CUB", "CUB", "resnet18", 1): _column("74.62±0.87 74.04±0.88 70.37±0.98 70.76±1.04 70.20±0.93"),
    ("CUB", "CUB", "resnet18", 5): _column("85.02±0.54 87.30±0.49 84.41±0.57 81.31±0.70 84.11±0.57"),
    ("SUN", "SUN", "resnet18", 1): _column("67.42±0.90 67.71±0.87 63.85±0.93 61.47±0.98 53.06±0.77"),
    ("SUN", "SUN", "resnet18", 5): _column("78.30±0.67 81.68±0.60 79.60±0.67 75.24±0.73 74.21±0.68"),
}

# Table 4, on CUB at 1 shot: the farthest 5% less all, and seconds.
# Its TAD stands beside our marginal form, which is what the authors' code computes.
_COMPARED = ("matchingnet", "protonet", "relationnet", "baseline++", "apnet")
CHANGE = {
    "fid": dict(zip(_COMPARED, (-3.71, -1.78, -0.57, -0.33, -3.63), strict=True)),
    "emd": dict(zip(_COMPARED, (-0.24, -1.33, 1.60, -0.75, 1.17), strict=True)),
    "task2vec": dict(zip(_COMPARED, (-0.54, -0.30, -3.64, -0.54, -2.45), strict=True)),
    "marginal_tad": dict(zip(_COMPARED, (-8.23, -6.64, -7.39, -3.52, -7.24), strict=True)),
}
SECONDS = {"fid": 480, "emd": 22, "task2vec": 6000, "marginal_tad": 3}
