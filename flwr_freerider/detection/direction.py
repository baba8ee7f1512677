"""The direction test, for noise that has been given a trained look.

Training moves a layer along its inputs on one side and along its errors on the other. Clients share
a model, so these overlap with the global steps' even when their data differ, and a client's own
recur from round to round. Random outer products overlap with nothing beyond chance.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from flwr_freerider.detection.history import History
from flwr_freerider.detection.layer import Layer, mixing, ratio

UNRELATED, WITNESS = 2.0, 4.0  # chance is 1
RECURRING = 6.0
STEPS, REFERENCES, LEADING = 4, 32, 4
SHORTEST_SIDE = 32
SIDES_REMEMBERED = 3

Side = tuple[str, int]  # a layer and one of its two axes


@dataclass(frozen=True)
class Bearing:
    overlap: float  # with the recent global steps, in multiples of chance; NaN if unmeasurable
    leading: dict[Side, np.ndarray]

    def outline(self) -> list[list[float]]:
        """The strongest direction of a few sides: small enough to keep for the next round."""
        sides = list(self.leading.values())
        kept = sides[:1] + sides[1:][1 - SIDES_REMEMBERED :]
        return [
            np.round(rows[0].astype(float) / np.abs(rows[0]).max(), 2).tolist() for rows in kept
        ]

    def recurs(self, earlier: Sequence[Sequence[float]]) -> bool:
        now = self.outline()
        if list(map(len, now)) != list(map(len, earlier)):
            return True
        pairs = zip(now, earlier, strict=True)
        return any(_overlap(np.array([[a]]), np.array([b]))[0] > RECURRING for a, b in pairs)


NO_BEARING = Bearing(np.nan, {})


class Compass:
    """One round's references: random mixes of the rows, or the columns, of the last steps."""

    def __init__(self, history: History, probe: Mapping[str, np.ndarray]) -> None:
        recent = list(history.versions)[-STEPS - 1 :]
        self._references: dict[Side, np.ndarray] = {}
        for key, index in probe.items() if len(recent) > 1 else ():
            steps = _unit(np.stack([b.blocks[key] - a.blocks[key] for a, b in pairwise(recent)]))
            steps = steps.reshape(-1, *index.shape)
            for axis, lines in enumerate((steps.mT, steps)):
                if lines.shape[2] >= SHORTEST_SIDE and steps.any():
                    rows = lines.reshape(-1, lines.shape[2])
                    self._references[key, axis] = mixing(REFERENCES, len(rows)) @ rows

    def bearings(self, layers: Sequence[Layer]) -> list[Bearing]:
        leading: dict[Side, np.ndarray] = {}
        for layer in layers:
            # Sparsifying scatters an update's directions, so a sparse one is not measured.
            update = _unit(layer.delta, where=layer.density > 0.5).reshape(-1, *layer.shape)
            # Power iteration, so that an honest client's privacy noise does not dilute the overlap
            left = (mixing(LEADING, layer.shape[0]) @ update) @ update.mT
            right = left @ update
            leading |= {(layer.key, 0): right @ update.mT, (layer.key, 1): right}
        overlaps = {side: _overlap(leading[side], rows) for side, rows in self._references.items()}
        bearings = []
        for row in range(len(layers[0].reply)):
            sides = [side for side in overlaps if leading[side][row, 0].any()]
            # In a single layer, a client with classes and features of its own may share nothing.
            measurable = len({key for key, _ in sides}) > 1
            overlap = np.mean([overlaps[side][row] for side in sides]) if measurable else np.nan
            bearings.append(Bearing(float(overlap), {side: leading[side][row] for side in sides}))
        return bearings


def _overlap(directions: np.ndarray, references: np.ndarray) -> np.ndarray:
    shared = np.square(directions @ references.T).sum(axis=(1, 2)) * references.shape[1]
    return ratio(shared, np.square(directions).sum(axis=(1, 2)) * np.square(references).sum())


def _unit(rows: np.ndarray, where: np.ndarray | bool = True) -> np.ndarray:
    scale = ratio(np.asarray(where), np.sqrt(np.vecdot(rows, rows))).astype(np.float32)
    return np.asarray(rows * scale[:, None])
