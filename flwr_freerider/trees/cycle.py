"""The new trees that are valued together.

Shares compare sites on one model. Under bagging that is a round's. Under the cyclic strategy a
round has one site, so trees wait until each site has had its turn.
"""

from collections.abc import Sequence

from flwr_freerider.state import Saved, Stateful
from flwr_freerider.trees.directions import Directions
from flwr_freerider.trees.forest import Forest
from flwr_freerider.trees.growth import Growth


class Cycle(Stateful):
    turns: Saved[int] = 0
    counts: Saved[dict[str, float]]  # of each member's examples
    _waiting: Saved[dict[str, list[bytes]]]  # each member's new trees, as models of their own
    _start: Saved[int] = 0  # the number of trees in the model when it began
    _last_start: Saved[int] = 0

    def __init__(self) -> None:
        self.counts, self._waiting = {}, {}

    @property
    def began_empty(self) -> bool:
        return not self._start

    def add_round(self, sent: Forest | None, grown: Sequence[tuple[str, Growth, float]]) -> None:
        """Each reply is given with its member and its count of examples."""
        if not self.turns:
            self._last_start, self._start = self._start, len(sent.trees) if sent else 0
            self.counts, self._waiting = {}, {}
        self.turns += 1
        for member, growth, count in grown:
            if growth.reply:
                data = growth.reply.written_with([(t.fields, t.output) for t in growth.trees])
                self._waiting[member] = [*self._waiting.get(member, []), data]
                self.counts[member] = self.counts.get(member, 0) + count

    def close(self, sent: Forest | None, members: Sequence[str]) -> Directions | None:
        """The directions of these members' trees, from the model at which the cycle began."""
        self.turns = 0
        forests = {member: [*map(Forest.parse, self._waiting[member])] for member in members}
        self._waiting = {}
        replies = sorted((one for own in forests.values() for one in own), key=lambda f: f.base)
        if not replies:
            return None
        new = {member: [t for one in own for t in one.trees] for member, own in forests.items()}
        model = sent.trees[: self._start] if sent else []
        recent = max(0, len(model) - self._last_start)
        # Before any tree, each site has a base score of its own.
        return Directions(
            sent if sent and model else replies[len(replies) // 2], model, recent, new
        )
