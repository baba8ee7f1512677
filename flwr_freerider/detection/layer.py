"""One layer's probed block for many clients at once: what the direct tests compute on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from flwr_freerider.detection.base import Update
from flwr_freerider.detection.history import gather

SINGLE_PRECISION = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Layer:
    """A row for each client. `sent` has a single row when all were sent the same."""

    key: str
    shape: tuple[int, ...]
    sent: np.ndarray
    reply: np.ndarray

    @classmethod
    def of(cls, updates: Sequence[Update], key: str, index: np.ndarray) -> "Layer":
        common = all(update.sent is updates[0].sent for update in updates)
        sent = [gather(update.sent[key], index) for update in (updates[:1] if common else updates)]
        reply = [gather(update.reply[key], index) for update in updates]
        return cls(key, index.shape, np.stack(sent), np.stack(reply))

    @cached_property
    def delta(self) -> np.ndarray:
        return np.asarray(self.reply - self.sent)

    @cached_property
    def change(self) -> np.ndarray:
        return row_rms(self.delta)

    @cached_property
    def density(self) -> np.ndarray:
        """The share of the weights that changed."""
        return np.asarray([np.count_nonzero(row) / len(row) for row in self.delta != 0])

    @cached_property
    def size(self) -> np.ndarray:
        return np.broadcast_to(row_rms(self.sent), self.change.shape)

    @cached_property
    def precision(self) -> np.ndarray:
        """The relative spacing of each reply's numbers: single, half or bfloat16 precision."""
        bits = np.bitwise_or.reduce(self.reply.view(np.uint32), axis=1)
        return np.select(
            [bits & 0x1FFF != 0, bits & 0xFFFF != 0], [SINGLE_PRECISION, 2**-10], 2**-7
        )


def row_rms(rows: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.vecdot(rows, rows) / rows.shape[-1]), np.float64)


def ratio(top: np.ndarray, bottom: np.ndarray, otherwise: float = 0.0) -> np.ndarray:
    """Division that gives `otherwise` where there is nothing to divide by."""
    result = np.full(np.broadcast(top, bottom).shape, otherwise)
    return np.asarray(np.divide(top, bottom, out=result, where=bottom > 0))


@cache
def mixing(mixes: int, lines: int) -> np.ndarray:
    """A fixed Gaussian matrix, for random mixes of so many lines."""
    return np.random.default_rng(0).standard_normal((mixes, lines), np.float32)


def orthonormal(vectors: Sequence[np.ndarray]) -> np.ndarray:
    """Rows that span the first of the vectors: never so many that they could fit anything."""
    rows = np.array(vectors[: len(vectors[0]) // 4], np.float64)
    rows *= ratio(np.ones(1), np.sqrt(np.vecdot(rows, rows)))[:, None]
    strengths, turns = np.linalg.eigh(rows @ rows.T)
    real = strengths > 1e-13
    return np.asarray((turns[:, real] / np.sqrt(strengths[real])).T @ rows, np.float32)


def outside(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """What is left of each row once its part in the basis is taken away."""
    inside = (rows @ basis.T) @ basis
    return np.asarray(np.subtract(rows, inside, out=inside))
