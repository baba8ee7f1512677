"""Linear algebra on stacks of rows, one row for each client."""

from collections.abc import Sequence
from functools import cache

import numpy as np

SHORTEST = 1e-20  # a shorter row has no direction
STRIP = 1024  # columns


def ratio(top: np.ndarray | float, bottom: np.ndarray | float, otherwise: float = 0) -> np.ndarray:
    """Division that gives `otherwise` where there is nothing to divide by."""
    result = np.full(np.broadcast(top, bottom).shape, otherwise, float)
    return np.asarray(np.divide(top, bottom, out=result, where=np.greater(bottom, 0)))


def norm(rows: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.vecdot(rows, rows)), float)


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values, dtype=float).mean()))


def unit(rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Each row at norm 1, or zero if it is too short to have a direction."""
    norms = norm(rows)
    scale = ratio(1.0, norms * (norms > SHORTEST)).astype(rows.dtype)
    return np.asarray(np.multiply(rows, scale[..., None], out=out))


def orthonormal(vectors: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Rows that span the first of the vectors: never so many that they could fit anything."""
    width = len(vectors[0])
    rows = np.array(vectors[: max(1, width // 4)])
    # It takes double precision, but a whole copy in that would take longer than the arithmetic.
    strips = [slice(start, start + STRIP) for start in range(0, width, STRIP)]
    gram = sum(part @ part.T for part in (rows[:, strip].astype(float) for strip in strips))
    norms = np.sqrt(np.diagonal(gram))
    scale = ratio(1.0, norms * (norms > SHORTEST))[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(gram * scale * scale.T)
    real = eigenvalues > 1e-13
    mixes = (scale * eigenvectors[:, real] / np.sqrt(eigenvalues[real])).T
    for strip in strips:
        rows[: len(mixes), strip] = mixes @ rows[:, strip].astype(float)
    return rows[: len(mixes)].astype(np.float32, copy=False)


def project_out(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The residual of each row: what is left once its part in the basis is taken away."""
    inside = (rows @ basis.T) @ basis
    return np.asarray(np.subtract(rows, inside, out=inside))


@cache
def mixing(mixes: int, lines: int) -> np.ndarray:
    """A fixed Gaussian matrix, for random mixes of so many lines."""
    return np.random.default_rng(0).standard_normal((mixes, lines), np.float32)


def spread_evenly(rows: np.ndarray, most: int) -> np.ndarray:
    """
    >>> spread_evenly(np.arange(10), 4).tolist()
    [0, 3, 6, 9]
    """
    return rows.take(np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int))


def rows_of(chosen: np.ndarray) -> list[int]:
    rows: list[int] = np.flatnonzero(chosen).tolist()
    return rows
