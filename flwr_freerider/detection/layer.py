"""One layer's probed block, for all of a round's clients at once."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from flwr_freerider.detection.base import Update
from flwr_freerider.detection.batches import fill, in_batches
from flwr_freerider.detection.geometry import length, outside, ratio, rows_of
from flwr_freerider.detection.history import gather

SINGLE_PRECISION = float(np.finfo(np.float32).eps)
ROUNDING = 4 * SINGLE_PRECISION  # of a few arithmetic operations
HALF_PRECISION_FLOOR = 2**-25  # half the smallest float16


class Layer:
    """Each array has a row for each client.

    Attributes:
        shape: The block as a matrix, with its shorter side first.
        sent: The block of the model that the client was sent.
        unit: The direction of its update.
        length: The length of its update.
        precision: The relative spacing of its reply's numbers: single, half or bfloat16.
        constant: Whether its reply is one number repeated.
        density: The share of the weights that changed.
    """

    def __init__(self, updates: Sequence[Update], key: str, index: np.ndarray) -> None:
        self.key, self.shape, self.weights = key, index.shape, index.size
        self._updates, self._index = updates, index
        self.shared = all(update.sent is updates[0].sent for update in updates)
        sent = np.stack([gather(u.sent[key], index) for u in updates[: self.shared or None]])
        self.sent = np.broadcast_to(sent, (len(updates), index.size))
        self.sent_length = np.broadcast_to(length(sent), len(updates))

        self.unit = np.empty(self.sent.shape, np.float32)
        bits, constant, self.length, changed = in_batches(len(updates), self._read).T.copy()
        bits = bits.astype(np.uint32)
        self.precision = np.select(
            [bits & 0x1FFF != 0, bits & 0xFFFF != 0], [SINGLE_PRECISION, 2**-10], 2**-7
        )
        self.constant, self.density = constant > 0, changed / self.weights

    def reply(self, row: int) -> np.ndarray:
        return gather(self._updates[row].reply[self.key], self._index)

    def along(self, vectors: np.ndarray) -> np.ndarray:
        """Each direction's dot product with a vector, or with each of several rows."""
        return np.asarray(self.unit @ vectors.astype(np.float32, copy=False).T)

    def _read(self, rows: slice) -> np.ndarray:
        """These rows hold the replies, then their changes, then those changes' directions."""
        block = self.unit[rows]
        fill(block, [u.reply[self.key] for u in self._updates[rows]], self._index.ravel())
        bits = np.bitwise_or.reduce(block.view(np.uint32), axis=1)
        constant = (block[:, 0] == block[:, -1]) & (self.weights > 4)
        constant[constant] = np.ptp(block[constant], axis=1) == 0
        block -= self.sent[rows]
        lengths = length(block)
        block *= ratio(1, lengths).astype(np.float32)[:, None]
        changed = list(map(np.count_nonzero, block != 0))
        return np.column_stack([bits, constant, lengths, changed])

    @cached_property
    def unchanged(self) -> np.ndarray:
        """Equal to what was sent, but for rounding to the reply's own precision."""
        same = self.length <= ROUNDING * self.sent_length
        for row in rows_of(self.precision > SINGLE_PRECISION):
            reply = self.reply(row)
            half_step = np.abs(reply) * self.precision[row] / 2 + HALF_PRECISION_FLOOR
            same[row] |= (np.abs(reply - self.sent[row]) <= half_step).all()
        return np.asarray(same)

    @cached_property
    def beyond_last_digits(self) -> np.ndarray:
        """Of a smaller update, rounding can leave the same few digits for any round or client."""
        return np.asarray(self.length > self.precision * self.sent_length)

    def explained_by(self, basis: np.ndarray) -> np.ndarray:
        """Whether each update is well above rounding, and only rounding lies outside the basis."""
        found = length(self.along(basis)) > 0.999
        rest = length(outside(self.unit[found], basis))
        found[found] = rest <= np.minimum(self.rounding[found], 0.002)
        return np.asarray(found)

    @cached_property
    def rounding(self) -> np.ndarray:
        """The share of each update's length that may be rounding error."""
        return np.asarray(ratio(ROUNDING * self.sent_length, self.length, np.inf) + 1e-5)
