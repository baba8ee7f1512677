"""The two papers' own results, in percent."""

from collections.abc import Sequence

# Delta-DAGMM's plain attacks (i) to (iii), and its disguised attacks (i) and (ii)
ATTACKS = ("constant", "uniform", "echo", "linear", "exponential")
Figures = tuple[Sequence[float], Sequence[float]]  # single-round and overall, for each attack

# Tables 3 and 4
BY_MODEL: dict[str, dict[str, Figures]] = {
    "precision": {
        "mlp": ((98.2, 95.7, 100, 83.9, 83.3), (100, 99.8, 100, 96.6, 96.0)),
        "cnn": ((98.4, 95.2, 100, 82.9, 83.2), (100, 99.6, 100, 95.8, 96.4)),
    },
    "f1": {
        "mlp": ((98.5, 95.4, 100, 87.2, 86.5), (100, 99.8, 100, 96.4, 95.7)),
        "cnn": ((98.7, 95.2, 100, 85.7, 86.6), (100, 99.7, 100, 95.6, 96.3)),
    },
}

# Tables 5 and 6
BY_DETECTOR: dict[str, dict[str, Figures]] = {
    "precision": {
        "delta-dagmm": ((98.3, 95.5, 100, 83.4, 83.3), (100, 99.7, 100, 96.2, 96.2)),
        "dagmm": ((95.7, 94.6, 62.4, 53.6, 52.7), (99.6, 99.3, 77.2, 69.1, 67.7)),
        "dagmm-st": ((97.2, 95.4, 100, 64.3, 65.1), (99.8, 99.6, 100, 80.1, 81.3)),
    },
    "f1": {
        "delta-dagmm": ((98.6, 95.3, 100, 86.4, 86.6), (100, 99.8, 100, 96, 96)),
        "dagmm": ((96.1, 93.8, 63.6, 54, 52.5), (99.7, 99.2, 78.1, 69.3, 68)),
        "dagmm-st": ((97.4, 95.1, 100, 65.2, 66.6), (99.8, 99.6, 100, 80.9, 81.8)),
    },
}

# Table 7: precision with 1,000 participants
LARGE: dict[str, Figures] = {
    "delta-dagmm": ((98.9, 97.1, 100, 87.8, 86.3), (100, 99.9, 100, 97.3, 97)),
    "dagmm": ((95.9, 95.2, 62.4, 57.2, 55.7), (99.6, 99.3, 77.2, 72.1, 69.9)),
    "dagmm-st": ((97.1, 96.1, 100, 70.3, 68.5), (99.8, 99.7, 100, 82.6, 81.6)),
}

# The MOON paper's Table 1: global and local accuracy by round
MOON = {
    1: (5.83, 96.13),
    5: (72.47, 98.96),
    10: (76.88, 98.72),
    20: (82.26, 99.45),
    50: (90.10, 99.77),
    100: (94.03, 99.83),
    150: (95.06, 99.78),
    200: (95.72, 99.78),
    220: (96.00, 99.85),
}
