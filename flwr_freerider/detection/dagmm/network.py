"""DAGMM (Zong et al., 2018): a compression network and an estimation network, trained together.

It is written in NumPy so that a server needs no deep-learning framework in memory. The tests check
its gradients against PyTorch's.
"""

from itertools import accumulate, pairwise

import numpy as np

from flwr_freerider.detection.batches import in_batches
from flwr_freerider.detection.dagmm.mixture import Mixture
from flwr_freerider.state import Saved, Stateful

HIDDEN, ESTIMATOR, COMPONENTS, DROPOUT = 16, 10, 2, 0.5
BATCH, LEARNING_RATE = 32, 0.003
# The smallest difference that counts in the code, the relative error and the cosine
RESOLUTION = np.array([1.0, 0.1, 0.1])
TINY = 1e-12


class Dagmm(Stateful):
    parameters: Saved[np.ndarray]
    _moments: Saved[np.ndarray]
    _steps: Saved[int]

    def __init__(self, width: int, extra_features: int, seed: int, zoom: float = 1) -> None:
        self._seed, self._steps, self._resolution = seed, 0, RESOLUTION / zoom
        sizes = [
            *pairwise([width, HIDDEN, 1, HIDDEN, width]),
            *pairwise([len(RESOLUTION) + extra_features, ESTIMATOR, COMPONENTS]),
        ]
        # One flat vector holds every layer, as a matrix whose last row is the bias.
        self._shapes = [(inputs + 1, outputs) for inputs, outputs in sizes]
        rng = np.random.default_rng([seed, 7])
        self.parameters = np.concatenate(
            [rng.uniform(-1, 1, rows * columns) / np.sqrt(rows) for rows, columns in self._shapes]
        )
        self._moments = np.zeros((2, len(self.parameters)))

    def layers(self) -> list[np.ndarray]:
        spans = pairwise(accumulate((rows * columns for rows, columns in self._shapes), initial=0))
        return [
            self.parameters[start:stop].reshape(shape)
            for (start, stop), shape in zip(spans, self._shapes, strict=True)
        ]

    def features(self, x: np.ndarray, extra: np.ndarray) -> np.ndarray:
        """Equations 6 and 7: Z = [code, reconstruction errors, extra features]."""
        layers, resolution = self.layers(), self._resolution
        return in_batches(
            len(x), lambda at: _features(x[at], _compress(layers, x[at]), extra[at], resolution)
        )

    def energy(self, z: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """The energy of `z` under the mixture that the estimation network finds in `reference`."""
        _, _, membership = _estimate(self.layers(), reference, dropout=1.0)
        return Mixture.estimate(reference, membership).energy(z)

    def train(self, x: np.ndarray, extra: np.ndarray, steps: int) -> None:
        """Adam on ‖x - x'‖² + λ1·energy + λ2·Σ 1/diag(Σ)."""
        for _ in range(steps):
            self._steps += 1
            rng = np.random.default_rng([self._seed, 8, self._steps])
            rows = rng.permutation(len(x))[:BATCH]
            dropout = (rng.random((len(rows), ESTIMATOR)) > DROPOUT) / (1 - DROPOUT)
            gradient = self.gradient(x[rows], extra[rows], dropout)
            first, second = self._moments = self._moments.copy()  # a saved state may hold it
            first += 0.1 * (gradient - first)
            second += 0.001 * (gradient**2 - second)
            rate = LEARNING_RATE * np.sqrt(1 - 0.999**self._steps) / (1 - 0.9**self._steps)
            self.parameters = self.parameters - rate * first / (np.sqrt(second) + 1e-8)

    def gradient(self, x: np.ndarray, extra: np.ndarray, dropout: np.ndarray) -> np.ndarray:
        layers = self.layers()
        _, encoded, code, decoded, rebuilt = activations = _compress(layers, x)
        z = _features(x, activations, extra, self._resolution)
        squashed, hidden, membership = _estimate(layers, z, dropout)
        by_z, by_membership = Mixture.estimate(z, membership).gradients(z, membership)
        gradients = []

        def back(layer: int, inputs: np.ndarray, by_output: np.ndarray) -> np.ndarray:
            gradients.append(np.vstack([inputs.T @ by_output, by_output.sum(axis=0)]).ravel())
            return np.asarray(by_output @ layers[layer][:-1].T) if layer else by_output

        by_logits = membership * (by_membership - np.vecdot(by_membership, membership)[:, None])
        by_hidden = back(5, hidden * dropout, by_logits) * dropout * (1 - hidden**2)
        by_z += back(4, squashed, by_hidden) / np.sqrt(1 + z**2)
        by_code, by_error, by_cosine = (by_z[:, :3] / self._resolution).T[:, :, None]
        miss = rebuilt - x
        x_length, miss_length, length = (_length(rows)[:, None] for rows in (x, miss, rebuilt))
        cosine = z[:, 2:3] * self._resolution[2]
        by_rebuilt = miss * (2 / len(x) + by_error / (miss_length * x_length))
        by_rebuilt += x * (by_cosine / (x_length * length)) - rebuilt * (
            by_cosine * cosine / length**2
        )
        by_code = by_code + back(2, code, back(3, decoded, by_rebuilt) * (1 - decoded**2))
        back(0, x, back(1, encoded, by_code) * (1 - encoded**2))
        return np.concatenate(gradients[::-1])


def _dense(layer: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    return np.asarray(inputs @ layer[:-1] + layer[-1])


def _compress(layers: list[np.ndarray], x: np.ndarray) -> list[np.ndarray]:
    encoded = np.tanh(_dense(layers[0], x))
    code = _dense(layers[1], encoded)
    decoded = np.tanh(_dense(layers[2], code))
    return [x, encoded, code, decoded, _dense(layers[3], decoded)]


def _features(
    x: np.ndarray, activations: list[np.ndarray], extra: np.ndarray, resolution: np.ndarray
) -> np.ndarray:
    code, rebuilt = activations[2], activations[4]
    error = _length(x - rebuilt) / _length(x)
    cosine = np.vecdot(x, rebuilt) / (_length(x) * _length(rebuilt))
    return np.hstack([np.column_stack([code, error, cosine]) / resolution, extra])


def _estimate(
    layers: list[np.ndarray], z: np.ndarray, dropout: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Equation 8. Features differ vastly in range, so the network sees them through asinh."""
    squashed = np.arcsinh(z)
    hidden = np.tanh(_dense(layers[4], squashed))
    logits = _dense(layers[5], hidden * dropout)
    return squashed, hidden, np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


def _length(rows: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.vecdot(rows, rows)) + TINY)
