"""The models that go out, and which of them each reply answers."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from flwr_freerider.screening.reply import Reply, kept
from flwr_freerider.screening.sent import Call, SentModel

# What is kept for replies that come late
MOST_DISPATCHES, MOST_BYTES = 64, 2**28
UNMATCHED = (
    "Some replies were not judged: they answer no message that the guard has seen. Make training "
    "messages with the guard's own configure_train or configure_fit."
)


@dataclass(eq=False)
class Dispatch:
    """One batch of messages."""

    models: dict[Call, SentModel] = field(default_factory=dict)
    closed: bool = False  # its round has been aggregated

    def size(self) -> int:
        distinct = set(self.models.values())
        return sum(array.nbytes for model in distinct for array in model.arrays.values())


Pending = list[tuple[Dispatch, Call]]


class Outbox:
    """Keeps one phase's messages until they are answered."""

    def __init__(self, *, stock: bool) -> None:
        self._stock = stock
        self._dispatches = [Dispatch()]  # the latest comes first
        self.models: list[SentModel] = []  # the distinct ones of the latest dispatch

    def record(self, calls: Sequence[Call], models: Sequence[SentModel]) -> None:
        self.models = list(dict.fromkeys(model.in_place_of or model for model in models))
        # Flower's own strategies never send twice before they aggregate.
        waiting = [d for d in self._dispatches if d.models and (d.closed or not self._stock)]
        del waiting[MOST_DISPATCHES:]
        while len(waiting) > 1 and sum(dispatch.size() for dispatch in waiting) > MOST_BYTES:
            waiting.pop()
        self._dispatches = [Dispatch(dict(zip(calls, models, strict=True))), *waiting]

    def match(self, replies: list[Reply]) -> list[Reply]:
        """Give each reply the model that it answers, and add a reply for each silent node."""
        latest = self._dispatches[0]
        asked = {call.node_id: model for call, model in latest.models.items()}
        by_id, by_node = self._index()
        answered, strays = set[int](), []
        for reply in replies:
            found = by_id[reply.answers] if reply.answers and by_id else by_node[reply.node_id]
            if len(found) == 1 and reply.status == "missing":  # Flower answers for a dead node
                reply.node_id = found[0][1].node_id
            unanswered = [(d, c) for d, c in found if c in d.models and c.node_id == reply.node_id]
            if unanswered:
                dispatch, call = unanswered[0]
                reply.sent, reply.late = dispatch.models.pop(call), dispatch is not latest
            elif reply.status == "kept":
                reply.sent = asked.get(reply.node_id) or next(iter(self.models), reply.sent)
                strays.append((reply, _why_stray(reply.node_id, asked, answered), bool(found)))
            answered.add(reply.node_id)
        # A project may send messages of its own, or keep replies for a later round.
        some_match = len(strays) < len(kept(replies))
        for reply, reason, is_repeat in strays:
            if some_match and (self._stock or is_repeat):
                reply.refuse(reason)
            else:
                reply.sent, reply.unjudged = replace(reply.sent, marks={}), UNMATCHED
        latest.closed = True
        silent = sorted(asked.keys() - answered)
        return replies + [Reply(None, n).refuse(_why_missing(asked[n]), "missing") for n in silent]

    def _index(self) -> tuple[dict[str, Pending], dict[int, Pending]]:
        """The unanswered calls by message id and by node, the latest first."""
        by_id, by_node = defaultdict(list), defaultdict(list)
        for dispatch in self._dispatches:
            for call in dispatch.models:
                by_node[call.node_id].append((dispatch, call))
                if message_id := call.metadata and call.metadata.message_id:
                    by_id[message_id].append((dispatch, call))
        return by_id, by_node


def _why_missing(model: SentModel) -> str:
    return "no reply came" + " to the damaged model that it was sent" * bool(model.in_place_of)


def _why_stray(node_id: int, asked: Collection[int], answered: Collection[int]) -> str:
    if node_id not in asked:
        return "nobody asked for it"
    if node_id in answered:
        return "it is the node's second reply in this round"
    return "it answers no message sent to this node in this round"
