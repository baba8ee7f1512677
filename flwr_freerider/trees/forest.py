"""A model in XGBoost's JSON: reading it, and writing it with other trees."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from flwr_freerider.trees.tree import CATEGORICAL, REAL, WHOLE, DamageError, Json, Tree

# How XGBoost's binary formats, LightGBM's text and pickles begin
OTHER_FORMATS = (b"{L", b"{i", b"binf", b"tree\n", b"\x80\x04", b"\x80\x05")
NEEDED = {*WHOLE, *REAL, *CATEGORICAL, "id", "tree_param"}  # for XGBoost to load a tree


class ForeignError(DamageError):
    """It may be a sound model, but of a kind that is not read here."""


@dataclass(frozen=True, eq=False)
class Forest:
    """
    Attributes:
        outputs: Its number of classes or targets, with a tree for each in a round of boosting.
        parallel: Its number of trees for each output in such a round.
        base: Its prediction before any tree, for the first output.
    """

    document: Json
    trees: list[Tree]
    features: int
    outputs: int
    parallel: int
    base: float
    objective: str

    @classmethod
    def parse(cls, data: bytes) -> Self:
        if data.startswith(OTHER_FORMATS):
            raise ForeignError("is not in XGBoost's JSON format")
        try:
            return cls._of(json.loads(data))
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            ArithmeticError,
            RecursionError,
        ) as error:
            raise DamageError("is not an XGBoost model in JSON") from error

    @classmethod
    def _of(cls, document: Json) -> Self:
        learner = document["learner"]
        booster, settings = learner["gradient_booster"], learner["learner_model_param"]
        if booster.get("name") in ("dart", "gblinear") or "weight_drop" in booster:
            raise ForeignError("is not of the booster gbtree")
        model, features = booster["model"], int(settings["num_feature"])
        if any(
            int(one.get("tree_param", {}).get("size_leaf_vector", 0)) > 1 for one in model["trees"]
        ):
            raise ForeignError("has vectors for leaves")
        outputs = max(1, *(int(settings.get(key, 0)) for key in ("num_class", "num_target")))
        pairs = zip(model["trees"], model["tree_info"], strict=True)
        trees = [Tree.parse(fields, output, features) for fields, output in pairs]
        stated = model["gbtree_model_param"]
        parallel = int(stated["num_parallel_tree"])
        bases = [float(one) for one in settings.get("base_score", "0").strip("[]").split(",")]
        if not all(abs(base) < 1e38 for base in bases):
            raise DamageError("has a base score that is NaN or infinite")
        if (
            {int(stated["num_trees"]), model.get("iteration_indptr", [len(trees)])[-1]}
            != {len(trees)}
            or not 1 <= parallel <= (len(trees) or parallel)
            or not all(tree.output in range(outputs) for tree in trees)
        ):
            raise DamageError("has other trees than it states")
        objective = str(learner.get("objective", {}).get("name", ""))
        return cls(document, trees, features, outputs, parallel, bases[0], objective)

    @cached_property
    def lacking(self) -> frozenset[str]:
        """The fields that some of its trees are without."""
        return frozenset().union(*(NEEDED - tree.fields.keys() for tree in self.trees))

    def written_with(self, trees: Sequence[tuple[Json, int]]) -> bytes:
        """The same settings with these trees, each given with its output."""
        learner = self.document["learner"]
        model = learner["gradient_booster"]["model"]
        model = model | {
            "gbtree_model_param": {"num_trees": str(len(trees)), "num_parallel_tree": "1"},
            "iteration_indptr": list(range(len(trees) + 1)),
            "tree_info": [output for _, output in trees],
            "trees": [fields | {"id": n} for n, (fields, _) in enumerate(trees)],
        }
        booster = learner["gradient_booster"] | {"model": model}
        # An early stop's best iteration would cut predictions short.
        learner = learner | {"attributes": {}, "gradient_booster": booster}
        return json.dumps(self.document | {"learner": learner}).encode()
