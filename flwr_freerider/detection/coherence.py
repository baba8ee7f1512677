"""How much an update looks like a sum of outer products.

A trained layer's update is a sum of outer products. The four corners of any rectangle in an outer
product multiply to a positive number; in independent noise, to either sign alike. Coherence is the
sum of those products over the sum of their sizes: 1 for one outer product and 0 for noise, whatever
each entry's scale, however sparse the update, and whichever side holds the units.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flwr_freerider.detection.base import Update
from flwr_freerider.detection.batches import in_batches
from flwr_freerider.detection.chance import SURE
from flwr_freerider.detection.geometry import norm, ratio, rows_of
from flwr_freerider.detection.layer import Layer
from flwr_freerider.detection.weights import as_matrix

WHITE = 0.004
WITNESS = 0.03  # so far above WHITE that updates of this kind cannot be mistaken for noise
COARSEST_ERROR = 0.012  # with a larger standard error, coherence could hide
FEWEST_WEIGHTS = 450  # about where a dense layer reaches that error
FIRST_LOOK = 1024  # weights
SPARSEST = 0.02


@dataclass(frozen=True)
class Coherence:
    value: np.ndarray
    error: np.ndarray  # the value's standard error, were the update noise

    @property
    def trained(self) -> np.ndarray:
        return np.asarray(self.value > np.maximum(WHITE, SURE * self.error))

    @property
    def witness(self) -> np.ndarray:
        return np.asarray(self.trained & (self.value > WITNESS))

    @property
    def measurable(self) -> np.ndarray:
        return self.error < COARSEST_ERROR

    @property
    def noise_like(self) -> np.ndarray:
        return np.asarray(self.measurable & ~self.trained & (self.value < 2 / 3 * WITNESS))


def coherence(layer: Layer, updates: Sequence[Update]) -> Coherence:
    """Training is usually plain from a few columns, so the rest are read only when it is not."""
    columns = max(FIRST_LOOK // layer.shape[0], layer.shape[0] // 2)
    delta, sent = (rows.reshape(-1, *layer.shape) for rows in (layer.unit, layer.sent))
    found = measure(delta[:, :, :columns], sent[:, :, :columns])
    unsure = np.flatnonzero(~(found.value > np.maximum(2 * WITNESS, 8 * found.error)))
    if columns < layer.shape[1] and len(unsure):
        full = in_batches(len(unsure), lambda at: _measure_unpruned(layer, unsure[at]))
        found.value[unsure], found.error[unsure] = full.T
    # A sparse update is measured again on far more of the layer than the probe holds.
    sparse = (layer.density > SPARSEST) & (layer.density < 0.5)
    for row in rows_of(sparse & ~found.measurable & ~found.trained):
        update = updates[row]
        if update.sent[layer.key].size > layer.weights:
            wide = measure(_corner(update.delta(layer.key)), _corner(update.sent[layer.key]))
            found.value[row], found.error[row] = wide.value[0], wide.error[0]
    return found


def measure(delta: np.ndarray, sent: np.ndarray) -> Coherence:
    """Both hold a matrix for each client."""
    return Coherence(*in_batches(len(delta), lambda rows: _measure(delta[rows], sent[rows])).T)


def _measure_unpruned(layer: Layer, rows: np.ndarray) -> np.ndarray:
    return _measure(layer.unpruned(rows), layer.sent[rows].reshape(-1, *layer.shape))


def _measure(delta: np.ndarray, sent: np.ndarray) -> np.ndarray:
    flat = _own_part(delta.reshape(len(delta), -1), sent.reshape(len(sent), -1))
    update = flat.reshape(delta.shape)
    sizes = np.abs(update)
    squares = sizes * sizes
    terms = _within_lines(squares)
    products, total = _gram_energy(update) - terms, _gram_energy(sizes) - terms
    spread = np.maximum(_gram_energy(squares) - _within_lines(squares * squares), 0)
    # With hardly a rectangle to go on, the subtractions above leave only rounding error.
    total[total < 1e-3 * terms] = 0
    # Each rectangle is counted four times, and every pair of them is uncorrelated in noise.
    error = ratio(2 * np.sqrt(spread), total, otherwise=np.inf)
    return np.column_stack([ratio(products, total), np.maximum(error, ratio(1, total, np.inf))])


def _corner(array: np.ndarray) -> np.ndarray:
    matrix = as_matrix(array)
    wide = matrix if len(matrix) <= matrix.shape[1] else matrix.T
    return wide[None, :256, :1024].astype(np.float32)


def _own_part(delta: np.ndarray, sent: np.ndarray) -> np.ndarray:
    """The changed entries at unit RMS, less their mean and any multiple of the model itself.

    Random weights, unlike a random update, would otherwise carry the model's structure.
    """
    changed = (delta != 0).astype(np.float32)
    count = changed.sum(axis=1)

    def centred(rows: np.ndarray) -> np.ndarray:
        rows = np.multiply(rows, changed)
        rows -= ratio(rows.sum(axis=1), count).astype(np.float32)[:, None]
        rows *= changed
        return np.asarray(rows)

    update, model = centred(delta), centred(sent)
    model *= ratio(np.vecdot(update, model), np.vecdot(model, model)).astype(np.float32)[:, None]
    update -= model
    update *= ratio(update.shape[1] ** 0.5, norm(update)).astype(np.float32)[:, None]
    return np.asarray(update)


def _gram_energy(matrices: np.ndarray) -> np.ndarray:
    """Either side's Gram matrix has the same energy, so the smaller is taken."""
    if matrices.shape[1] > matrices.shape[2]:
        matrices = matrices.mT
    gram = (matrices @ matrices.mT).reshape(len(matrices), -1).astype(np.float64)
    return np.asarray(np.vecdot(gram, gram))


def _within_lines(squares: np.ndarray) -> np.ndarray:
    """The part of the Gram energy from corners that share a row or a column: no rectangles."""
    down, across = (np.ones(side, squares.dtype) for side in squares.shape[1:])
    rows, columns = (squares @ across).astype(float), (down @ squares).astype(float)
    flat = squares.reshape(len(squares), -1)
    return np.asarray(np.vecdot(rows, rows) + np.vecdot(columns, columns) - np.vecdot(flat, flat))
