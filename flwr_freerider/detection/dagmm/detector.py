"""Delta-DAGMM (Huang et al., 2022) and the baselines that are the same code with parts off."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from flwr_freerider.detection.base import Detector, Finding, Update
from flwr_freerider.detection.dagmm.network import Dagmm
from flwr_freerider.detection.weights import weight_matrices
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.state import Nested, Saved, Stateful
from flwr_freerider.storage import State

OFFSET = 0.05  # b in equation 5
WIDEST_SAMPLE = 1024
LARGEST_VALUE = 1e4  # keeps the mixture's covariances within double precision
EXTRA_RESOLUTION = {"mean": 1e-4, "std": 0.1}
WINDOW, NEW_A_ROUND = 96, 32
FIRST_STEPS, STEPS = 20, 8
MADS = 8.0
# Zoom and margin, tuned for each. Without the mean, the other features must be read more finely.
WITH_MEAN, WITHOUT_MEAN = (1.0, 15.0), (10.0, 8.0)
PAPER_FACTOR = 1.08


class DeltaDagmm(Stateful, Detector):
    """Flags updates whose output layer is unusual. docs/detection.md explains each choice.

    Args:
        treatment: Read the change from the global model (equation 5), not the raw weights.
        extra: The feature that joins the code and the reconstruction errors.
        rule: "paper" is the literal E > 1.08·mean(E), fitted on each round by itself.
    """

    _layer: Saved[str | None]
    _seed: Saved[int]
    _window: Saved[np.ndarray]
    _network: Nested[Dagmm | None] = None

    def __init__(
        self,
        *,
        treatment: bool = True,
        extra: Literal["mean", "std"] | None = "mean",
        rule: Literal["robust", "paper"] = "robust",
        output_layer: str | None = None,
        seed: int = 0,
    ) -> None:
        self._treatment, self._extra, self._rule, self._seed = treatment, extra, rule, seed
        self._zoom, self._margin = WITH_MEAN if extra == "mean" else WITHOUT_MEAN
        self._named, self._layer = output_layer, output_layer
        self._window = np.empty((0, 0))

    def inspect(self, updates: Sequence[Update]) -> list[Finding]:
        return self.score(updates, cleared=None)

    def score(self, updates: Sequence[Update], cleared: Sequence[bool] | None) -> list[Finding]:
        """Learn from the `cleared` updates or, given None, from those that look normal."""
        trusted = (
            np.ones(len(updates), bool)
            if cleared is None or not any(cleared)
            else np.array(cleared)
        )
        x = self._samples(updates, trusted)
        if self._network is None or x.shape[1] != self._window.shape[1]:
            self._network = self._new_network(x.shape[1], self._seed)
            self._window = x[:0]
        network = self._network
        z = network.features(x, self._extras(x))

        if self._rule == "paper":
            self._window = x[:0]
            self._learn(network, x, np.ones(len(x), bool))
            z = network.features(x, self._extras(x))
            energy = network.energy(z, z)
            threshold = PAPER_FACTOR * float(energy.mean())
        else:
            if not len(self._window):
                self._learn(network, x, _core(z) if cleared is None else trusted)
                z = network.features(x, self._extras(x))
            # The round's own core joins the reference, so that it follows training as it drifts.
            core = z[_core(z) if cleared is None else trusted][:NEW_A_ROUND]
            past = network.features(self._window, self._extras(self._window))
            energy = network.energy(z, np.vstack([past, core]))
            middle = float(np.median(energy[trusted]))
            spread = float(np.median(np.abs(energy[trusted] - middle)))
            threshold = middle + max(MADS * spread, self._margin)
            self._learn(network, x, energy <= threshold if cleared is None else np.array(cleared))
        return [_finding(float(value), threshold) for value in energy]

    def kind(self) -> str:
        parts = [f"{self._extra or 'no'} feature", f"{self._rule} rule"]
        return f"DeltaDagmm ({', '.join(['changes' if self._treatment else 'weights', *parts])})"

    def restore(self, state: State) -> None:
        width = state["window"].shape[1]
        self._network = self._new_network(width, state["seed"]) if state["network"] else None
        if self._network and self._network.parameters.shape != state["network"]["parameters"].shape:
            raise FreeRiderError("the state was saved with another kind of DAGMM detector")
        super().restore(state)

    def _new_network(self, width: int, seed: int) -> Dagmm:
        return Dagmm(width, self._extra is not None, seed, self._zoom)

    def _samples(self, updates: Sequence[Update], trusted: np.ndarray) -> np.ndarray:
        """Equation 5, with k the inverse of the round's median RMS."""
        key = self._output_layer(updates)
        rows = (_thinned(u.delta(key) if self._treatment else u.reply[key]) for u in updates)
        width = min(updates[0].sent[key].size, WIDEST_SAMPLE)
        x: np.ndarray = np.fromiter(rows, np.dtype((float, (width,))), len(updates))
        sizes = np.sqrt(np.vecdot(x, x)[trusted] / x.shape[1])
        scale = np.median(sizes) or sizes.max() or 1.0
        x /= scale
        np.clip(x, -LARGEST_VALUE, LARGEST_VALUE, out=x)
        x += OFFSET * self._treatment
        return x

    def _extras(self, x: np.ndarray) -> np.ndarray:
        if self._extra is None:
            return x[:, :0]
        statistic = np.mean if self._extra == "mean" else np.std
        return np.asarray(statistic(x, axis=1, keepdims=True) / EXTRA_RESOLUTION[self._extra])

    def _output_layer(self, updates: Sequence[Update]) -> str:
        """The last weight matrix that most clients change, since a head may be frozen.

        One that disappears in mid-run is found anew. A name that was never there is a mistake.
        """
        sent = updates[0].sent
        if self._layer not in sent and (self._named is None or self._network):
            matrices = weight_matrices(sent)
            changed = (
                key
                for key in reversed(matrices)
                if 2 * sum(update.delta(key).any() for update in updates) > len(updates)
            )
            self._layer = next(changed, matrices[-1])
        if self._layer is None or self._layer not in sent:
            raise FreeRiderError(
                f"output layer {self._layer!r} is not among the model's arrays: {', '.join(sent)}"
            )
        return self._layer

    def _learn(self, network: Dagmm, x: np.ndarray, normal: np.ndarray) -> None:
        if len(rows := np.flatnonzero(normal)):
            steps = STEPS if len(self._window) else FIRST_STEPS
            spread = x[rows[:: math.ceil(len(rows) / NEW_A_ROUND)]]
            self._window = np.vstack([self._window, spread])[-WINDOW:]
            network.train(self._window, self._extras(self._window), steps)


def _thinned(array: np.ndarray) -> np.ndarray:
    """A bounded sample of a layer, with the whole layer's mean."""
    if array.size <= WIDEST_SAMPLE:
        return array.ravel().astype(np.float64)
    sample = array.take(np.linspace(0, array.size - 1, WIDEST_SAMPLE).astype(int)).astype(
        np.float64
    )
    return np.asarray(sample + (array.mean(dtype=np.float64) - sample.mean()))


def _core(z: np.ndarray) -> np.ndarray:
    """The majority of the samples that lies nearest the median."""
    offsets = np.abs(z - np.median(z, axis=0))
    distances = (offsets / np.maximum(np.median(offsets, axis=0), 1)).max(axis=1)
    return np.asarray(distances <= max(np.median(distances), 3))


def _finding(energy: float, threshold: float) -> Finding:
    scores = {"energy": energy, "threshold": threshold}
    if not energy > threshold:
        return Finding(scores=scores)
    figures = f"it scored {energy:.3g} for being unusual, where the limit was {threshold:.3g}"
    return Finding(True, "its output layer was unusual", scores, figures=figures)
