"""One layer's probed block, for all of a round's clients at once."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from flwr_freerider.detection.base import Update
from flwr_freerider.detection.batches import fill, in_batches
from flwr_freerider.detection.geometry import norm, project_out, ratio, rows_of
from flwr_freerider.detection.history import gather
from flwr_freerider.detection.past import StoredUpdate
from flwr_freerider.detection.rounding import ROUNDING, SINGLE_PRECISION, is_rounded


class Layer:
    """Each array has a row for each client.

    Attributes:
        shape: The block as a matrix, with its shorter side first.
        sent: The block of the model that the client was sent.
        unit: The direction of its update.
        norm: The norm of its update.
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
        self.sent_norm = np.broadcast_to(norm(sent), len(updates))

        self.unit = np.empty(self.sent.shape, np.float32)
        bits, constant, self.norm, changed = in_batches(len(updates), self._read).T.copy()
        bits = bits.astype(np.uint32)
        self.precision = np.select(
            [bits & 0x1FFF != 0, bits & 0xFFFF != 0], [SINGLE_PRECISION, 2**-10], 2**-7
        )
        self.constant, self.density = constant > 0, changed / self.weights

    def reply(self, row: int) -> np.ndarray:
        update = self._updates[row]
        if isinstance(update, StoredUpdate):
            return update.blocks[self.key]
        return gather(update.reply[self.key], self._index)

    def updates(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.unit[rows] * self.norm[rows, None].astype(np.float32))

    def unpruned(self, rows: np.ndarray | slice, columns: int | None = None) -> np.ndarray:
        """Each update's direction as a matrix, without the weights that were merely set to zero.

        A mask is neither training nor noise, but it would drown both.
        """
        directions, sent = (
            block.reshape(-1, *self.shape)[:, :, :columns]
            for block in (self.unit[rows], self.sent[slice(1) if self.shared else rows])
        )
        replies = directions * self.norm[rows, None, None].astype(np.float32)
        replies += sent
        return np.asarray(directions * (np.abs(replies, out=replies) >= 1e-5 * abs(sent)))

    def along(self, vectors: np.ndarray) -> np.ndarray:
        """Each direction's dot product with a vector, or with each of several rows."""
        return np.asarray(self.unit @ vectors.astype(np.float32, copy=False).T)

    def _read(self, rows: slice) -> np.ndarray:
        """These rows hold the replies, then their changes, then those changes' directions."""
        block = self.unit[rows]
        fill(block, [u.reply[self.key] for u in self._updates[rows]], self._index.ravel())
        for row, update in zip(block, self._updates[rows], strict=True):
            if isinstance(update, StoredUpdate):
                row[:] = update.blocks[self.key]
        bits = np.bitwise_or.reduce(block.view(np.uint32), axis=1)
        constant = (block[:, 0] == block[:, -1]) & (self.weights > 4)
        constant[constant] = np.ptp(block[constant], axis=1) == 0
        block -= self.sent[rows]
        norms = norm(block)
        block *= ratio(1, norms).astype(np.float32)[:, None]
        changed = list(map(np.count_nonzero, block != 0))
        return np.column_stack([bits, constant, norms, changed])

    @cached_property
    def unchanged(self) -> np.ndarray:
        """Whether each reply is what was sent, but for rounding."""
        same = self.norm <= np.maximum(ROUNDING, self.precision) * self.sent_norm
        for row in rows_of(same & (self.norm > 0)):
            same[row] = is_rounded(self.sent[row], self.reply(row))
        return np.asarray(same)

    @cached_property
    def beyond_last_digits(self) -> np.ndarray:
        """Of a smaller update, rounding can leave the same few digits for any round or client."""
        return np.asarray(self.norm > self.precision * self.sent_norm)

    def explained_by(self, basis: np.ndarray) -> np.ndarray:
        """Whether each update is well above rounding, and only rounding lies outside the basis."""
        found = norm(self.along(basis)) > 0.999
        residuals = norm(project_out(self.unit[found], basis))
        found[found] = residuals <= self.tolerance[found]
        return np.asarray(found)

    @cached_property
    def tolerance(self) -> np.ndarray:
        """The share of each update's norm that an exact fit may leave."""
        return np.asarray(np.minimum(self.rounding, 0.002))

    @cached_property
    def rounding(self) -> np.ndarray:
        """The share of each update's norm that may be rounding error."""
        return np.asarray(ratio(ROUNDING * self.sent_norm, self.norm, np.inf) + 1e-5)
