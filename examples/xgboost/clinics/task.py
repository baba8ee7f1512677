"""The data, and the model's way into a message and out of it."""

import numpy as np
import xgboost
from flwr.app import ArrayRecord
from sklearn.datasets import load_breast_cancer

SITES, SERVER_ROWS = 5, 150
OPTIONS = {"objective": "binary:logistic", "max_depth": 3, "eta": 0.05, "nthread": 1}


def load_rows(site: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """A site's part of the Wisconsin breast cancer data, or the server's."""
    x, y = load_breast_cancer(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    rows = order[:SERVER_ROWS] if site is None else order[SERVER_ROWS + site :: SITES]
    return x[rows], y[rows]


def to_booster(arrays: ArrayRecord) -> xgboost.Booster | None:
    """The first model is empty."""
    model = bytearray(arrays["0"].numpy().tobytes())
    return xgboost.Booster(OPTIONS, model_file=model) if model else None


def to_arrays(model: bytes | bytearray) -> ArrayRecord:
    return ArrayRecord([np.frombuffer(model, np.uint8)])
