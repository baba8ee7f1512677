"""The models that the server sent lately, as far as the checks read them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from flwr_freerider.detection.weights import Weights, as_matrix, weight_matrices
from flwr_freerider.state import Saved, Stateful
from flwr_freerider.storage import State

VERSIONS_KEPT = 24
PROBE_WEIGHTS = 65_536  # in all layers together, whatever the model's size
LARGEST_BLOCK, SMALLEST_BLOCK, SMALLEST_LAYER = 16_384, 256, 8
# A round's blocks are stacked, so in a crowd each is smaller.
LARGEST_STACK, BLOCK_IN_A_CROWD = 256 * LARGEST_BLOCK, 4_096


@dataclass(frozen=True)
class Version:
    """One global model, as the flat probed block of each layer."""

    number: int
    blocks: Weights


class History(Stateful):
    """Checks read a secret block of each layer, the probe, so their cost is bounded."""

    versions: Saved[list[Version]]
    seats: Saved[dict[int, int]]  # by node id: the order in which clients are compared
    _secret: Saved[bytes]
    _fingerprints: Saved[list[str]]
    _layout: Saved[dict[str, list[int]]]
    _largest_block: Saved[int] = LARGEST_BLOCK

    def __init__(self, secret: bytes = b"") -> None:
        self._secret, self.seats = secret, {}
        self.versions, self._fingerprints, self._layout = [], [], {}
        self._probe: Weights = {}

    def expect(self, replies: int) -> None:
        """Size the probe for rounds of so many replies, unless it has been chosen already."""
        if not self._layout:
            self._largest_block = min(
                max(LARGEST_STACK // replies, BLOCK_IN_A_CROWD), LARGEST_BLOCK
            )

    def probe(self, model: Weights) -> Weights:
        """For each weight matrix, a rectangle of flat indices with its shorter side first."""
        layout = {key: list(model[key].shape) for key in weight_matrices(model)}
        if layout != self._layout:
            self._layout, self._probe = layout, {}
            self.forget_steps()
        if not self._probe:
            keys = [key for key in layout if model[key].size >= SMALLEST_LAYER] or [*layout]
            size = min(max(PROBE_WEIGHTS // max(1, len(keys)), SMALLEST_BLOCK), self._largest_block)
            self._probe = {key: self._choose_block(key, model[key], size) for key in keys}
        return self._probe

    def steps(self, key: str, most: int = VERSIONS_KEPT) -> list[np.ndarray]:
        """A layer's global steps, the latest first."""
        models = [version.blocks[key] for version in self.versions[::-1][: most + 1]]
        return [newer - older for newer, older in pairwise(models)]

    def forget_steps(self) -> None:
        """Start afresh, when there is no one global model to follow."""
        self.versions = []

    def add(self, model: Weights) -> None:
        """Note the model that is going out, unless it is the last one again."""
        probe = self.probe(model)
        blocks = {key: gather(model[key], index) for key, index in probe.items()}
        last = self.versions[-1].blocks if self.versions else {}
        if not all(np.array_equal(block, last.get(key, ())) for key, block in blocks.items()):
            self._fingerprints += _fingerprints([model], probe)
            latest = Version(len(self._fingerprints), blocks)
            self.versions = [*self.versions, latest][-VERSIONS_KEPT:]

    def models_ago(self, replies: Sequence[Weights]) -> np.ndarray:
        """How many models ago each of these very ones was sent: 0 if never, or last."""
        if len(self._fingerprints) < 2 or not self._probe:
            return np.zeros(len(replies), int)
        latest = len(self._fingerprints) - 1
        ages = {found: latest - number for number, found in enumerate(self._fingerprints)}
        return np.array([ages.get(found, 0) for found in _fingerprints(replies, self._probe)])

    def rank(self, node_id: int, draw: int) -> int:
        """A place in one of the secret orders of the clients."""
        return int(self._secret_words(f"rank/{draw}/{self.seats.get(node_id, node_id)}", 1)[0])

    def restore(self, state: State) -> None:
        super().restore(state)
        self._probe = {}

    def _secret_words(self, label: str, count: int) -> np.ndarray:
        digest = hashlib.shake_256(self._secret + label.encode()).digest(4 * count)
        return np.frombuffer(digest, "<u4")

    def _choose_block(self, key: str, array: np.ndarray, size: int) -> np.ndarray:
        shape = as_matrix(array).shape
        short, long = np.argsort(shape, kind="stable")
        rows = min(shape[short], int(np.sqrt(size) / 2))
        counts = {short: rows, long: size // rows}
        rng = np.random.default_rng(self._secret_words(f"probe/{key}", 8))
        picks = [np.sort(rng.permutation(shape[axis])[: counts[axis]]) for axis in (0, 1)]
        block = picks[0][:, None] * shape[1] + picks[1]
        return np.ascontiguousarray(block.T if short else block)


def gather(array: np.ndarray, index: np.ndarray) -> np.ndarray:
    return array.take(index.ravel()).astype(np.float32, copy=False)


def _fingerprints(models: Sequence[Weights], probe: Weights) -> list[str]:
    places = {
        key: index.ravel()[:: max(1, index.size // 256) | 1].copy() for key, index in probe.items()
    }
    samples = (
        b"".join(gather(model[key], at).data for key, at in places.items()) for model in models
    )
    return [hashlib.blake2b(sample, digest_size=8).hexdigest() for sample in samples]
