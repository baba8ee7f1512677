"""Nodes of one name are one member, which keeps its record when it returns under a new id."""

from collections import defaultdict
from collections.abc import Collection

from flwr_freerider.detection.standing import Standing
from flwr_freerider.screening.recorder import Recorder
from flwr_freerider.state import Saved, Stateful


class Members(Stateful):
    _last_seen: Saved[dict[int, int]]  # the round in which each node was last connected

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._last_seen = recorder, {}

    @property
    def share_names(self) -> bool:
        names = [name for name in self._recorder.names.values() if name]
        return len(set(names)) < len(names)

    def nodes(self) -> dict[str, list[int]]:
        """Each member's nodes, whether they have connected or only have a name."""
        found = defaultdict(list)
        for node in sorted({*self._known(), *self._recorder.names}):
            found[self._recorder.member(node)].append(node)
        return dict(found)

    def latest_nodes(self) -> dict[str, list[int]]:
        """Each member's nodes in the last round in which it had any."""
        known, found = self._known(), {}
        for member, nodes in self.nodes().items():
            if rounds := [known[node] for node in nodes if node in known]:
                found[member] = [node for node in nodes if known.get(node) == max(rounds)]
        return found

    def namesakes(self, node_id: int) -> list[int]:
        """Its member's nodes, itself included."""
        return self.nodes().get(self._recorder.member(node_id), [node_id])

    def heirs_of_convicts(self) -> dict[int, int]:
        """Nodes that are yet to connect, each with a convicted one of the same name."""
        convicts = {
            self._recorder.member(node): node for node in self._recorder.having(Standing.CONVICTED)
        }
        unseen = self._recorder.names.keys() - self._known().keys() if convicts else ()
        return {
            node: convicts[self._recorder.member(node)]
            for node in unseen
            if self._recorder.member(node) in convicts
        }

    def welcome(self, connected: Collection[int]) -> dict[int, int]:
        """Note who is there. Returns each new node that takes the place of one which has gone."""
        recorder, successions = self._recorder, dict[int, int]()
        if self.share_names and (new := set(connected) - self._known().keys()):
            known = self._known()
            for node, convict in self.heirs_of_convicts().items():
                if node in new:
                    recorder.inherit_conviction(node, convict)
            for nodes in self.nodes().values():
                gone = sorted(set(nodes) & known.keys() - set(connected), key=lambda n: -known[n])
                successions |= dict(zip(sorted(new & set(nodes)), gone, strict=False))
        self._last_seen |= dict.fromkeys(connected, recorder.round)
        return successions

    def _known(self) -> dict[int, int]:
        """Earlier formats have only the assessments."""
        return dict.fromkeys(self._recorder.assessments, 0) | self._last_seen
