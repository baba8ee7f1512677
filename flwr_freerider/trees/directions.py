"""Trees as directions for the contribution meter.

A model's margin is a sum over its trees, so scaling some trees' leaves moves it along a line, as a
network's update does. The meter's weights are here one coordinate for each group of trees.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median_low

import numpy as np

from flwr_freerider.contribution.landscape import Axis, Landscape
from flwr_freerider.trees.forest import Forest
from flwr_freerider.trees.tree import Tree

KEY = "coordinates"
RIDGE = 0.1  # more would pay for guessed labels, and less would pay equal sites less evenly


@dataclass(frozen=True)
class Line:
    """A unit along it adds these trees with their leaves divided by `size`."""

    trees: Sequence[Tree]
    size: float


class Directions:
    """
    Args:
        settings: A forest whose base score and objective the tried models have.
        model: The trees that the sites built on.
        recent: How many of those came in the last step. Any rider has them, and the model.
        new: Each member's trees.
    """

    def __init__(
        self,
        settings: Forest,
        model: Sequence[Tree],
        recent: int,
        new: Mapping[str, Sequence[Tree]],
    ) -> None:
        self._settings, self._model = settings, model
        self._lines: list[Line] = []
        older, latest = model[: len(model) - recent], model[len(model) - recent :]
        known = [line for line in map(_line, (older, latest)) if line.size]
        updates = {member: line for member in new if (line := _line(_centred(new[member]))).size}
        step = median_low([line.size for line in updates.values()] or [1.0])
        offsets = {member: _offset(new[member], step) for member in updates}
        self._origin = {KEY: np.zeros(len(known) + 2 * len(updates))}
        self.landscape = Landscape(
            self._origin,
            [self._axis(line) for line in known],
            {member: self._axis(line) for member, line in updates.items()},
            {member: self._axis(line) for member, line in offsets.items() if line.size},
            RIDGE,
        )

    def model_at(self, point: Mapping[str, np.ndarray]) -> bytes:
        factors = dict.fromkeys(self._model, 1.0)
        for line, distance in zip(self._lines, point[KEY], strict=False):
            for tree in line.trees if distance else ():
                factors[tree] = factors.get(tree, 0) + distance / line.size
        return self._settings.written_with(
            [
                (tree.with_values(factor * tree.values), tree.output)
                for tree, factor in factors.items()
            ]
        )

    def _axis(self, line: Line) -> Axis:
        end = np.zeros_like(self._origin[KEY])
        end[len(self._lines)] = line.size
        self._lines.append(line)
        return Axis(None, {KEY: end}, [KEY])


def _line(trees: Sequence[Tree]) -> Line:
    """Its size is about how far the trees move an example's margin."""
    return Line(trees, math.sqrt(sum(_mean(tree, tree.values**2) for tree in trees)))


def _centred(trees: Sequence[Tree]) -> list[Tree]:
    forked = (tree for tree in trees if len(tree.leaves) > 1)
    return [replace(tree, values=tree.values - _mean(tree, tree.values)) for tree in forked]


def _offset(trees: Sequence[Tree], step: float) -> Line:
    """The shift of each output, which a site's share of each class causes. A unit is `step`."""
    shifts = dict.fromkeys((tree.output for tree in trees), 0.0)
    for tree in trees:
        shifts[tree.output] += _mean(tree, tree.values)
    if len(shifts) == 1:  # one output has only one direction, even if the site has not moved it
        shifts = dict.fromkeys(shifts, 1.0)
    flat = {t.output: replace(t, values=np.full_like(t.values, shifts[t.output])) for t in trees}
    return Line(list(flat.values()), math.hypot(*shifts.values()) / step)


def _mean(tree: Tree, values: np.ndarray) -> float:
    return float(np.average(values, weights=np.maximum(tree.covers.astype(float), 1e-12)))
