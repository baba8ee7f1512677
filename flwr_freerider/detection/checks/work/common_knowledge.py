"""What any rider can know of a layer, and taking it out of updates."""

import math
from itertools import product

import numpy as np

from flwr_freerider.detection.batches import in_batches
from flwr_freerider.detection.geometry import norm, orthonormal, project_out, ratio, unit
from flwr_freerider.detection.history import History
from flwr_freerider.detection.layer import Layer
from flwr_freerider.detection.rounding import ROUNDING

COMPONENTS = 8
SHORTEST_LINE = 12  # in a shorter row or column, a projection would take too much of the update


class CommonKnowledge:
    """The model, the global steps, and the likeliest functions of them.

    It reads the first `columns` of the layer's block.
    """

    def __init__(self, history: History, layer: Layer, columns: int) -> None:
        self._layer, self._columns = layer, columns
        model, *steps = map(self._narrowed, [layer.sent[0], *history.steps(layer.key)])
        # Scaling the model or the step unit by unit couples two layers, as training does.
        self._lines = [
            (axis, unit(matrix) if axis else unit(matrix.T).T.copy())
            for matrix in [model, *steps[:1]]
            for axis in (0, 1)
            if matrix.shape[axis] >= SHORTEST_LINE
        ]
        known = [*steps[:1], model, *steps[1:]]
        self._plain = orthonormal([matrix.ravel() for matrix in known])
        for step in steps[:1]:
            known += _functions_of(step, model)
        known += [a @ b.T @ c for a, b, c in product(steps[:2], repeat=3)]
        self._basis = orthonormal(self._without_lines(np.array(known, np.float32)))

    def removed(self, matrices: np.ndarray) -> np.ndarray:
        """The residual of each matrix, as a flat row. The matrices are overwritten."""
        return project_out(self._without_lines(matrices), self._basis)

    def compared(self, peers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each update's residual: its cosines with the peers' residuals, and its energy.

        That is a share of the energy beyond the steps and the model themselves. Momentum adds those
        to an honest update, and the update of a site with most of the data is much like them.
        """
        references = np.vstack([peers, self._basis]).T

        def compare(rows: slice) -> np.ndarray:
            matrices = cut(self._layer, rows, self._columns)
            plain = norm(matrices.reshape(len(matrices), -1) @ self._plain.T) ** 2
            updates = self._without_lines(matrices)
            # The peers lie outside the basis, so an update's part in it need only be counted.
            dots, known = np.hsplit(updates @ references, [len(peers)])
            energy = np.maximum(np.vecdot(updates, updates) - np.vecdot(known, known), 0)
            cosines = dots / np.sqrt(np.maximum(energy, ROUNDING))[:, None]
            return np.column_stack([cosines, np.minimum(ratio(energy, 1 - plain), 1)])

        compared = in_batches(len(self._layer.unit), compare)
        return compared[:, :-1], compared[:, -1]

    def _narrowed(self, block: np.ndarray) -> np.ndarray:
        matrix = block.reshape(self._layer.shape)[:, : self._columns]
        return np.asarray(matrix / (np.linalg.norm(matrix) or 1))

    def _without_lines(self, matrices: np.ndarray) -> np.ndarray:
        """Take out, in place, each row's and column's part along the model's and the step's."""
        scratch = np.empty_like(matrices)
        for axis, lines in self._lines:
            along = np.einsum("nrc,rc->nr" if axis else "nrc,rc->nc", matrices, lines)
            matrices -= np.multiply(np.expand_dims(along, axis + 1), lines, out=scratch)
        return matrices.reshape(len(matrices), math.prod(matrices.shape[1:]))


def _functions_of(step: np.ndarray, model: np.ndarray) -> list[np.ndarray]:
    """Bends of the step, weight by weight, and its main singular components, plain and bent."""
    left, values, right = np.linalg.svd(step, full_matrices=False)
    components = np.einsum(
        "rk,k,kc->krc", left[:, :COMPONENTS], values[:COMPONENTS], right[:COMPONENTS]
    )
    smoothed = components[: COMPONENTS // 2].sum(axis=0)
    bends = [np.sign(step), step * abs(step), step * abs(model), abs(step) * np.sign(model)]
    return [*bends, *components, np.sign(smoothed), smoothed * abs(smoothed)]


def cut(layer: Layer, rows: slice | np.ndarray, columns: int) -> np.ndarray:
    """Updates as matrices of norm 1, without the weights that were merely set to zero."""
    matrices = layer.unpruned(rows, columns)
    matrices[layer.unchanged[rows]] = 0
    flat = matrices.reshape(len(matrices), math.prod(matrices.shape[1:]))
    return unit(flat, out=flat).reshape(matrices.shape)
