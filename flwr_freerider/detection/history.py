"""The models that the server sent lately, and the secret marks that it put on them."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from flwr_freerider.detection.marks import draw_marks, keyed_words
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
    marks: Weights  # only for the layers that were marked

    def sent(self, key: str) -> np.ndarray:
        return self.blocks[key] + self.marks[key] if key in self.marks else self.blocks[key]


class History(Stateful):
    """Checks read a secret block of each layer, the probe, so their cost is bounded.

    Every client gets the same marks. Colluders then gain nothing by comparing their copies, and
    all messages share one model.
    """

    versions: Saved[list[Version]]
    _secret: Saved[bytes]
    _fingerprints: Saved[list[str]]
    _layout: Saved[dict[str, list[int]]]
    _digest: Saved[str] = ""
    _largest_block: Saved[int] = LARGEST_BLOCK

    def __init__(self, secret: bytes = b"", *, marking: bool = False) -> None:
        self._secret, self.marking = secret, marking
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

    def steps(self, key: str, *, as_sent: bool = False) -> list[np.ndarray]:
        """A layer's global steps, the latest first: the true ones, or those that clients saw."""
        models = [v.sent(key) if as_sent else v.blocks[key] for v in reversed(self.versions)]
        return [newer - older for newer, older in pairwise(models)]

    def forget_steps(self) -> None:
        """Start afresh, when there is no one global model to follow."""
        self.versions.clear()
        self._digest = ""

    def publish(self, model: Weights, digest: str, unmarkable: Collection[str] = ()) -> Weights:
        """Note the model that is going out, and return the marked form of its marked layers.

        The same model always gets the same marks: two markings would reveal each other.
        """
        probe = self.probe(model)
        is_new = digest != self._digest
        if is_new:
            blocks = {key: gather(model[key], index) for key, index in probe.items()}
            number = len(self._fingerprints) + 1
            marks: Weights = {}
            if self.marking and self.versions:
                markable = {key: block for key, block in blocks.items() if key not in unmarkable}
                marks = draw_marks(self._secret, number, model, markable, self.versions[-1].blocks)
            self.versions = [*self.versions, Version(number, blocks, marks)][-VERSIONS_KEPT:]
            self._digest = digest
        elif not self.marking or self.versions[-1].marks.keys() <= set(unmarkable):
            self.versions[-1].marks.clear()
        marked = {key: np.array(model[key], order="C") for key in self.versions[-1].marks}
        for key, array in marked.items():
            array.reshape(-1)[probe[key].ravel()] += self.versions[-1].marks[key]
        if is_new:
            self._fingerprints.append(_fingerprint(model | marked, probe))
        return marked

    def models_ago(self, reply: Weights) -> int:
        """How many models ago this very one was sent; 0 if never, or if it is the latest."""
        if len(self._fingerprints) < 2 or not self._probe:
            return 0
        found = _fingerprint(reply, self._probe)
        return self._fingerprints[::-1].index(found) if found in self._fingerprints else 0

    def rank(self, node_id: int, draw: int) -> int:
        """A place in one of the secret orders of the clients."""
        return int(keyed_words(self._secret, f"rank/{draw}/{node_id}", 1)[0])

    def restore(self, state: State) -> None:
        super().restore(state)
        self._probe = {}

    def _choose_block(self, key: str, array: np.ndarray, size: int) -> np.ndarray:
        shape = as_matrix(array).shape
        short, long = np.argsort(shape, kind="stable")
        rows = min(shape[short], int(np.sqrt(size) / 2))
        counts = {short: rows, long: size // rows}
        rng = np.random.default_rng(keyed_words(self._secret, f"probe/{key}", 8))
        picks = [np.sort(rng.permutation(shape[axis])[: counts[axis]]) for axis in (0, 1)]
        block = picks[0][:, None] * shape[1] + picks[1]
        return np.ascontiguousarray(block.T if short else block)


def gather(array: np.ndarray, index: np.ndarray) -> np.ndarray:
    return array.take(index.ravel()).astype(np.float32, copy=False)


def _fingerprint(model: Weights, probe: Weights) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for key, index in probe.items():
        digest.update(gather(model[key], index.ravel()[:: max(1, index.size // 256) | 1]).data)
    return digest.hexdigest()
