"""One tree of XGBoost's JSON, checked so far that XGBoost can load and walk it."""

from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Self

import numpy as np

MAX_DEPTH, LARGEST_LEAF = 500, 1e30
# The lists with an entry for each node
WHOLE = (
    "left_children",
    "right_children",
    "parents",
    "split_indices",
    "default_left",
    "split_type",
)
REAL = ("split_conditions", "base_weights", "loss_changes", "sum_hessian")

CATEGORICAL = ("categories", "categories_nodes", "categories_segments", "categories_sizes")
PRUNED = 2**31 - 1  # in place of a feature

Json = dict[str, Any]


class DamageError(Exception):
    """The message completes "its model ..."."""


@dataclass(frozen=True, eq=False)
class Tree:
    """
    Attributes:
        output: The class or target that it adds to.
        splits: A digest of its shape, features and thresholds.
        leaves: Their places among its nodes, in the order of the arrays below.
        values: What each leaf adds to the margin.
        covers: Each leaf's weight of examples, which is their sum of Hessians.
        gains: How far each split lowered the site's training loss.
    """

    fields: Json
    output: int
    splits: str
    leaves: list[int]
    values: np.ndarray
    covers: np.ndarray
    gains: np.ndarray

    @classmethod
    def parse(cls, fields: Json, output: int, features: int) -> Self:
        _check_lists(fields)
        _check_counts(fields, features)
        nodes, left = _walk(fields), fields["left_children"]
        leaves, forks = [n for n in nodes if left[n] == -1], [n for n in nodes if left[n] != -1]

        def at(key: str, places: list[int]) -> np.ndarray:
            with np.errstate(over="ignore"):
                return np.array(fields.get(key, [0] * len(left)), np.float32)[places]

        values, indices = at("split_conditions", leaves), at("split_indices", forks)
        thresholds = np.where(at("split_type", forks), 0, at("split_conditions", forks))
        if not (abs(values) < LARGEST_LEAF).all() or np.isnan(thresholds).any():
            raise DamageError("has a leaf or a threshold that is NaN, infinite or far too large")
        if not ((indices >= 0) & (indices < features)).all():
            raise DamageError(f"splits on a feature beyond its {features}")
        shape = [left[node] == -1 for node in nodes], fields.get("categories") or []
        splits = repr(shape).encode() + indices.tobytes() + thresholds.tobytes()
        digest = blake2b(splits + at("default_left", forks).tobytes(), digest_size=8).hexdigest()
        statistics = np.nan_to_num(at("sum_hessian", leaves)), at("loss_changes", forks)
        return cls(fields, output, digest, leaves, values.astype(float), *statistics)

    def is_same_as(self, other: "Tree") -> bool:
        is_alike = (self.output, self.splits) == (other.output, other.splits)
        return is_alike and np.array_equal(self.values, other.values)

    def with_values(self, values: np.ndarray) -> Json:
        conditions = np.array(self.fields["split_conditions"], float)
        conditions[self.leaves] = values
        return self.fields | {"split_conditions": conditions.tolist()}


def _check_lists(fields: Json) -> None:
    """XGBoost trusts their lengths and the places in them."""
    count = len(fields["split_conditions"])
    for key in fields.keys() & {*WHOLE, *REAL}:
        kinds = {float} if key in REAL else {int, bool}
        if len(fields[key]) != count or not kinds.issuperset(map(type, fields[key])):
            raise DamageError(f"has a tree whose {key} are not one number for each node")
    if not all({int}.issuperset(map(type, fields.get(key, []))) for key in CATEGORICAL):
        raise DamageError("has a tree whose categories are not whole numbers")
    places = [0, *fields.get("parents", [])[1:], *fields.get("categories_nodes", [])]
    spans = zip(*(fields.get(f"categories_{n}", []) for n in ("segments", "sizes")), strict=True)
    ends = [start + size for start, size in spans if min(start, size) >= 0]
    if (
        not 0 <= min(places) <= max(places) < count
        or not len(ends) == len(fields.get("categories_nodes", []))
        or max(ends, default=0) > len(fields.get("categories", []))
    ):
        raise DamageError("has a tree whose lists contradict each other")


def _check_counts(fields: Json, features: int) -> None:
    indices = fields["split_indices"]
    if (stated := fields.get("tree_param")) is not None and not (
        stated["num_nodes"] == str(len(indices))
        and stated.get("num_deleted", "0") == str(indices.count(PRUNED))
        and stated["size_leaf_vector"] in ("0", "1")
        and stated["num_feature"].isdecimal()
        and int(stated["num_feature"]) <= features
    ):
        raise DamageError("has a tree with other numbers of nodes or features than it states")


def _walk(fields: Json) -> list[int]:
    """The nodes that can be reached, level by level. Pruning leaves others behind."""
    left, right = fields["left_children"], fields["right_children"]
    nodes, level = {0: None}, [0]
    for _ in range(MAX_DEPTH + 1):
        level = [child for n in level if left[n] != -1 for child in (left[n], right[n])]
        if not level:
            return list(nodes)
        for child in level:
            if child in nodes or not 0 <= child < len(left):
                raise DamageError("has a tree that loops, or leads to a node that it lacks")
            nodes[child] = None
    raise DamageError(f"has a tree that is deeper than the limit of {MAX_DEPTH}")
