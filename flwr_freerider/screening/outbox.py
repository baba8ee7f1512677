"""The models that go out, and which of them each reply answers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from flwr_freerider.screening.reasons import Problem, Remark
from flwr_freerider.screening.sent import Request, SentModel
from flwr_freerider.screening.stages import Matched, Received

# What is kept for replies that come late
MOST_DISPATCHES, MOST_BYTES = 64, 2**28


@dataclass(eq=False)
class Dispatch:
    """One batch of messages."""

    models: dict[Request, SentModel] = field(default_factory=dict)
    closed: bool = False  # its round has been aggregated

    def size(self) -> int:
        distinct = set(self.models.values())
        return sum(array.nbytes for model in distinct for array in model.arrays.values())


Pending = list[tuple[Dispatch, Request]]


class Outbox:
    """Keeps one phase's messages until they are answered."""

    def __init__(self) -> None:
        self._dispatches = [Dispatch()]  # the latest comes first
        self.models: list[SentModel] = []  # the strategy's distinct ones in the latest dispatch

    def record(
        self,
        requests: Sequence[Request],
        models: Sequence[SentModel],
        earlier: Mapping[Request, SentModel],
    ) -> None:
        """`models` are the strategy's. Nodes that are held back get the `earlier` ones instead."""
        self.models = list(dict.fromkeys(models))
        waiting = [dispatch for dispatch in self._dispatches if dispatch.models][:MOST_DISPATCHES]
        while len(waiting) > 1 and sum(dispatch.size() for dispatch in waiting) > MOST_BYTES:
            waiting.pop()
        self._dispatches = [
            Dispatch({**dict(zip(requests, models, strict=True)), **earlier}),
            *waiting,
        ]

    def match(self, replies: Sequence[Received]) -> list[Matched]:
        """Give each reply the model that it answers, and add a reply for each silent node."""
        latest = self._dispatches[0]
        asked = {request.node_id: model for request, model in latest.models.items()}
        by_id, by_node = self._index()
        matched, answered = [], set[int]()
        for reply in replies:
            has_id = reply.message_id and by_id
            found = by_id[reply.message_id] if has_id else by_node[reply.node_id]
            if len(found) == 1 and reply.error:  # Flower answers for a dead node
                reply = replace(reply, node_id=found[0][1].node_id)
            node = reply.node_id
            if unanswered := [(d, r) for d, r in found if r in d.models and r.node_id == node]:
                dispatch, request = unanswered[0]
                is_late = dispatch is not latest
                stray = Remark(Problem.STALE) if is_late and not dispatch.closed else None
                matched.append(Matched(reply, dispatch.models.pop(request), is_late, stray=stray))
            elif reply.error:
                matched.append(Matched(reply))
            else:
                guess = asked.get(node) or next(iter(self.models), SentModel())
                problem = Problem.STALE if node in asked else Problem.UNASKED
                stray = Remark(Problem.SECOND_REPLY if found and node in answered else problem)
                matched.append(Matched(reply, guess, False, True, stray))
            answered.add(node)
        latest.closed = True
        # A project may send messages of its own, and use the guard only to aggregate.
        if all(one.is_guess or one.reply.error for one in matched):
            matched = [replace(one, stray=None) for one in matched]
        for node in sorted(asked.keys() - answered):
            silence = Received(None, node, error=Remark(Problem.NO_REPLY))
            matched.append(Matched(silence, asked[node] if asked[node].rung else SentModel()))
        return matched

    def _index(self) -> tuple[dict[str, Pending], dict[int, Pending]]:
        """The unanswered requests by message id and by node, the latest first."""
        by_id, by_node = defaultdict(list), defaultdict(list)
        for dispatch in self._dispatches:
            for request in dispatch.models:
                by_node[request.node_id].append((dispatch, request))
                if message_id := request.metadata and request.metadata.message_id:
                    by_id[message_id].append((dispatch, request))
        return by_id, by_node
