"""What a reply adds to the model that it was sent, under each of Flower's two strategies."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from flwr_freerider.trees.forest import Forest
from flwr_freerider.trees.tree import DamageError, Tree

Scheme = Literal["bagging", "cyclic"]
MAX_BYTES = 64 * 2**20  # of a reply, beyond twice the model that it answers

DROPPED_ROUNDS = (
    "Flower's FedXgbBagging keeps only the first round of boosting in each reply, and drops the "
    "sites' further local rounds. Train one local round, or use FedXgbCyclic."
)
WHOLE_MODEL = (
    "A site sends its whole model, of which Flower's FedXgbBagging keeps only the oldest tree. "
    "Have it send its new trees alone, as Flower's XGBoost quickstart does."
)
SEVERAL_OUTPUTS = (
    "Flower's FedXgbBagging keeps only the trees of the first class or target, so this model of "
    "several comes out wrong. Use FedXgbCyclic."
)


@dataclass(frozen=True, eq=False)
class Growth:
    sent: Forest | None  # the first model is empty
    reply: Forest | None
    trees: list[Tree]  # the new ones

    @property
    def what_bagging_loses(self) -> str:
        """A note for the user, if Flower's own bagging would not keep all of the new trees."""
        if not (self.reply and self.trees):
            return ""
        if self.reply.outputs > 1:
            return SEVERAL_OUTPUTS
        if len(self.trees) < len(self.reply.trees):
            return WHOLE_MODEL
        return DROPPED_ROUNDS if len(self.reply.trees) > self.reply.parallel else ""


def read_reply(data: bytes, sent_size: int) -> Forest | None:
    if len(data) > MAX_BYTES + 2 * sent_size:
        raise DamageError(f"has {len(data) / 2**20:,.0f} MiB, which is past the limit")
    return Forest.parse(data) if data else None


def usual_of(replies: Sequence[Forest]) -> Forest | None:
    """One with the commonest layout, to stand in for a first model that is empty."""
    layouts = Counter(map(_layout, replies))
    return max(replies, key=lambda one: (layouts[_layout(one)], -len(one.lacking)), default=None)


def growth_of(
    sent: Forest | None, replies: Sequence[Forest], usual: Forest | None, scheme: Scheme
) -> Growth:
    """Of one reply, which may hold several forests on Flower's legacy API."""
    old, trees = sent.trees if sent else [], [tree for one in replies for tree in one.trees]
    for reply in replies:
        _check_layout(reply, usual or reply)
    has_old = len(trees) >= len(old) and all(map(Tree.is_same_as, old, trees))
    if scheme == "cyclic" and not has_old:
        raise DamageError("alters or drops trees of the model that it was sent")
    # Bagging numbers the trees itself.
    if scheme == "cyclic" and any(tree.fields.get("id", n) != n for n, tree in enumerate(trees)):
        raise DamageError("has trees that are not numbered in order")
    return Growth(sent, replies[0] if replies else None, trees[len(old) :] if has_old else trees)


def _layout(forest: Forest) -> tuple[int, int, frozenset[str]]:
    return forest.features, forest.outputs, forest.lacking


def _check_layout(reply: Forest, usual: Forest) -> None:
    if reply.features != usual.features:
        raise DamageError(f"has {reply.features} features, not {usual.features}")
    if reply.outputs != usual.outputs:
        raise DamageError(f"has {reply.outputs} classes or targets, not {usual.outputs}")
    if lacking := reply.lacking - usual.lacking:
        raise DamageError(f"has a tree without its {min(lacking)}")
    if not _is_like(reply.document, usual.document):
        raise DamageError("has settings of another form than the other sites'")


def _is_like(own: object, usual: object) -> bool:
    """In the types of the values that both have. Versions of XGBoost differ in their keys."""
    if isinstance(own, dict) and isinstance(usual, dict):
        return all(_is_like(own[key], usual[key]) for key in own.keys() & usual.keys())
    return type(own) is type(usual)
