"""Is a new tree a copy of one that its site was sent?

Neither splits nor leaves can tell. Honest boosting repeats splits, and under squared error their
leaves are then the old ones rescaled. But a tree also records how far each split lowered the loss.
Once a tree is in the model, that gain changes by about twice the learning rate. A copy's does not.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from flwr_freerider.trees.forest import Forest
from flwr_freerider.trees.tree import Tree

MARGIN = 1e-5  # the relative difference below which two trees' figures are the same
NEGLIGIBLE = 1e-4  # of the model's scale. Smaller leaves may be lost in single precision
EVEN_SHIFT = 0.05  # of a shift, by which the leaves may differ in it
FEWEST_VALUES = 8  # of leaves, for a tree that states no gains
# Their gradients are flat, so that honest training can find the very same gains again.
FLAT_OBJECTIVES = ("reg:absoluteerror", "reg:quantileerror", "reg:pseudohubererror", "binary:hinge")


class Sources:
    """The trees of a sent model that could be told from an honest repeat."""

    def __init__(self, sent: Forest) -> None:
        self._by_splits = defaultdict[str, list[Tree]](list)
        scale = max([abs(sent.base), *(abs(tree.values).max() for tree in sent.trees)])
        for tree in sent.trees if sent.objective not in FLAT_OBJECTIVES else ():
            if len(tree.leaves) > 1 and abs(tree.values).max() > NEGLIGIBLE * scale:
                self._by_splits[tree.splits].append(tree)

    def distance(self, tree: Tree) -> float:
        """To the nearest with the same splits. Under `MARGIN`, the tree is a copy."""
        return min((_distance(tree, one) for one in self._by_splits[tree.splits]), default=np.inf)

    def are_copied_by(self, trees: Sequence[Tree]) -> bool:
        forked = [tree for tree in trees if len(tree.leaves) > 1]
        return bool(forked) and all(self.distance(tree) < MARGIN for tree in forked)


def _distance(tree: Tree, source: Tree) -> float:
    if (tree.gains > 0).any():
        # Where a site's residuals have all moved by one amount, its leaves do, and its gains stay.
        shifts = tree.values - source.values
        if np.ptp(shifts) < EVEN_SHIFT * abs(shifts.mean()):
            return np.inf
        return max(_gap(tree.gains, source.gains), _gap(tree.covers, source.covers))
    if len(np.unique(tree.values)) < FEWEST_VALUES:
        return np.inf
    factor = tree.values @ source.values / (source.values @ source.values)
    return _gap(tree.values, factor * source.values)


def _gap(own: np.ndarray, other: np.ndarray) -> float:
    """The largest relative difference."""
    with np.errstate(all="ignore"):
        gaps = np.where(own == other, 0, abs(own - other) / np.maximum(abs(own), abs(other)))
    return float(np.nan_to_num(gaps, nan=np.inf).max())
