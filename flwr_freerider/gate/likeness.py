"""Does an update have anything in common with those of the clients that train?

Most of a model is won in its first rounds, before the detector can tell a careful forgery. So a
client must once show the opposite: that its update holds something which only data could give.

A layer's update has a column for each of its inputs. Two updates agree or disagree across many
columns at once, since their data is alike. A forger does not know the data, so the sign of each
column's product with an honest update is a coin's toss, however it shapes its noise. The sum of
those products, over their root sum of squares, is then about standard normal. What a forger could
copy from the model or its last step is taken out first.
"""

import math
from collections.abc import Sequence

import numpy as np

from flwr_freerider.detection.base import Update
from flwr_freerider.detection.batches import in_batches
from flwr_freerider.detection.chance import sum_of_squares_z, z_for
from flwr_freerider.detection.geometry import orthonormal, project_out, ratio, rows_of, unit
from flwr_freerider.detection.history import gather
from flwr_freerider.detection.past import Peer
from flwr_freerider.detection.weights import Weights

LINKED = z_for(1 / 4000)
# The usual z of those that train. Under this, an honest update could well fall short.
CLEAR, CLEAR_IN_A_PAIR = 4.5, 7.0
# The z that passes is a share of that usual one, up to a limit. Each try gives luck a chance.
FIRST_TRY, LATER_TRY = (0.4, z_for(1e-5)), (0.55, z_for(1e-7))
SMALLEST_GROUP = 0.25  # of the panel. A smaller one may be a few sites that happen to be alike
FEWEST_COLUMNS, MOST_POOLED = 8, 8
COPY = 0.999  # a cosine


class Likeness:
    """For updates of one model. Each is given as its `change`."""

    def __init__(self, like: Update) -> None:
        history, probe = like.history, like.history.probe(like.sent)
        self._models = {
            key: gather(like.sent[key], index).reshape(index.shape)
            for key, index in probe.items()
            if index.shape[1] >= FEWEST_COLUMNS
        }
        self._known = {
            key: _Known(model, history.steps(key, 1)) for key, model in self._models.items()
        }

    def change(self, peer: Peer) -> Weights:
        """Each layer's direction, without the weights that were merely set to zero."""
        changes = {}
        for key, model in self._models.items():
            reply = peer.blocks[key]
            changes[key] = unit((reply - model.ravel()) * (reply != 0)).reshape(model.shape)
        return changes

    def links(self, changes: Sequence[Weights], panel: Sequence[Weights]) -> np.ndarray:
        """A z for each change and each of the panel's. A change has no link with itself."""
        theirs = {key: known.removed(panel, key) for key, known in self._known.items()}
        squares, terms = self._compared(changes, theirs)
        is_itself = [[change is other for other in panel] for change in changes]
        return np.where(is_itself, 0, sum_of_squares_z(squares, np.maximum(terms, 1)))

    def largest_group(self, panel: Sequence[Weights], trusted: np.ndarray) -> list[Weights]:
        """Those that are linked, directly or through others, with the most.

        Colluders are linked too, but not with honest clients. A trusted client's group comes first,
        and copies of one update count once.
        """
        if not self._models:
            return []
        groups = (self.links(panel, panel) > LINKED) | np.eye(len(panel), dtype=bool)
        for _ in range(math.ceil(math.log2(len(panel)))):
            groups = groups @ groups
        flat = unit(np.array([np.hstack([one.ravel() for one in c.values()]) for c in panel]))
        is_original = ~np.tril(flat @ flat.T > COPY, -1).any(axis=1)
        merits = [(trusted[g].any(), is_original[g].sum(), g.sum()) for g in groups]
        group = [one for one, merit in zip(panel, merits, strict=True) if merit == max(merits)]
        return group if len(group) >= SMALLEST_GROUP * len(panel) else []

    def are_like(
        self, changes: Sequence[Weights], trainers: Sequence[Weights], is_retry: np.ndarray
    ) -> np.ndarray | None:
        """Whether each has something in common with a trainer's. None if that cannot be told."""
        usual = np.median(self._z(trainers, trainers)) if self._models and trainers[1:] else 0
        if usual < (CLEAR if len(trainers) > 2 else CLEAR_IN_A_PAIR):
            return None
        first, later = (min(share * usual, most) for share, most in (FIRST_TRY, LATER_TRY))
        needed = np.where(is_retry, later, first)
        return np.asarray(self._z(changes, trainers) > needed if changes else [], bool)

    def _z(self, changes: Sequence[Weights], trainers: Sequence[Weights]) -> np.ndarray:
        """By its best link, or by all of them together, as under skewed data each is weak."""
        found = self.links(changes, trainers).max(axis=1)
        pool = trainers[: MOST_POOLED + 1]
        places = np.array([next((n for n, t in enumerate(pool) if t is c), -1) for c in changes])
        for place in np.unique(places):
            others = [one for n, one in enumerate(pool) if n != place][:MOST_POOLED]
            # Directions at right angles give independent terms.
            basis = {key: _basis(known.removed(others, key)) for key, known in self._known.items()}
            rows = rows_of(places == place)
            squares, terms = self._compared([changes[row] for row in rows], basis).sum(axis=2)
            found[rows] = np.maximum(found[rows], sum_of_squares_z(squares, np.maximum(terms, 1)))
        return np.asarray(found)

    def _compared(self, changes: Sequence[Weights], references: Weights) -> np.ndarray:
        """By change and reference: the sum of the layers' squared z, and the number of layers."""

        def compare(rows: slice) -> np.ndarray:
            total = np.zeros(1)
            for key, known in self._known.items():
                own = known.removed(changes[rows], key)
                products = own.transpose(2, 0, 1) @ references[key].transpose(2, 1, 0)  # by column
                spread = np.square(products, dtype=float).sum(axis=0)
                total = total + np.stack([ratio(products.sum(axis=0) ** 2, spread), spread > 0], 1)
            return total

        return np.moveaxis(in_batches(len(changes), compare), 1, 0)


class _Known:
    """What a forger knows of a layer: mixes of the model's or the step's rows, and weight decay."""

    def __init__(self, model: np.ndarray, steps: list[np.ndarray]) -> None:
        columns = model.shape[1]
        rows = [_row_space(one.reshape(model.shape))[: columns // 4] for one in [model, *steps]]
        self._rows = _row_space(np.vstack([np.ones(columns, np.float32), *rows]))
        decays = np.stack([model, np.sign(model), model * abs(model)], axis=1)
        _, sizes, decays = np.linalg.svd(project_out(unit(decays), self._rows), False)
        self._decays = decays * (sizes > 1e-4)[:, :, None]  # a basis for each row

    def removed(self, changes: Sequence[Weights], key: str) -> np.ndarray:
        rest = project_out(np.array([change[key] for change in changes]), self._rows)
        along = np.einsum("nrc,rkc->nrk", rest, self._decays)
        return np.asarray(rest - np.einsum("nrk,rkc->nrc", along, self._decays))


def _basis(matrices: np.ndarray) -> np.ndarray:
    """As many orthonormal matrices with the same span, of which the spare ones are zero."""
    rows = orthonormal(matrices.reshape(len(matrices), -1))
    return np.pad(rows, [(0, len(matrices) - len(rows)), (0, 0)]).reshape(matrices.shape)


def _row_space(matrix: np.ndarray) -> np.ndarray:
    """An orthonormal basis, the strongest direction first."""
    _, sizes, directions = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(directions[sizes > 1e-5 * sizes[0]])
