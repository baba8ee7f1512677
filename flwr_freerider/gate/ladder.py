"""The earlier models, and each client's place among them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from flwr_freerider.detection.base import Update
from flwr_freerider.detection.past import Past
from flwr_freerider.gate.entrance import Entrance
from flwr_freerider.gate.holds import Cause, Hold
from flwr_freerider.gate.rung import Rung
from flwr_freerider.state import Nested, Saved, Stateful

PEERS_STORED = 8  # with each rung
# An unproven client is held for so many kept updates, and then has so many turns to show its work.
PROBATION, GRACE = 3, 10
CHURNING_ROUNDS = 2  # in a row, in which most of those that were asked had only just connected


@dataclass
class Place:
    """One client's."""

    earned: int | None = None  # the newest model that it may have, or None for the current one
    since: int = 0  # the round in which it fell behind
    cause: str = ""
    newest_sent: int | None = None
    has_arrived: bool = False  # it has had no turn since it connected
    unproven_turns: int = 0  # with a kept update, since it last showed training


@dataclass(frozen=True)
class Turn:
    """What came of asking a client to train."""

    node_id: int
    rung: int | None  # the number of the earlier model that it answered
    failure: Cause | None
    update: Update | None = None  # if the reply could be read as weights
    is_unproven: bool = False


class Ladder(Stateful):
    """It keeps the models of the 1st, 2nd, 4th, 8th, ... round in which anyone trained."""

    rungs: Saved[list[Rung]]
    places: Saved[dict[int, Place]]
    latest: Saved[dict[str, bytes]]
    entrance: Nested[Entrance]
    _round: Saved[int] = 0
    _steps: Saved[int] = 0  # rounds in which anyone earned the next model
    _churning: Saved[int] = 0  # rounds

    def __init__(self, trusted: Collection[int], *, tests_likeness: bool) -> None:
        self.rungs, self.places, self.latest, self.entrance = [], {}, {}, Entrance()
        self._trusted, self._tests_likeness = trusted, tests_likeness
        self._candidate: Rung | None = None

    @property
    def wants_rung(self) -> bool:
        """Whether the model that is going out is due to be kept."""
        return self._steps + 1 >= 2 ** len(self.rungs) or not self._steps

    @property
    def is_churning(self) -> bool:
        return self._churning >= CHURNING_ROUNDS

    def open(
        self, round: int, asked: Collection[int], connected: Collection[int], rung: Rung | None
    ) -> None:
        """Begin a training round. `rung` holds its model, if that may be kept."""
        self._round, self._candidate = round, rung
        if rung and not self._steps:
            self.rungs = [rung]
        here = {*asked, *connected}
        for node in here - self.places.keys():
            self._enrol(node)
        for node in self.places.keys() - here:
            self.places[node].has_arrived = bool(self._steps)
            if self._steps and self.places[node].earned is None:
                self.hold(node, Cause.AWAY)
        arrivals = [node for node in asked if self.places[node].has_arrived]
        self._churning = self._churning + 1 if 2 * len(arrivals) > len(asked) else 0
        if self.is_churning and all(map(self.rung_for, asked)):  # nobody would train the model
            for node in arrivals:
                if self.places[node].cause in (Cause.LATE, Cause.AWAY):
                    self.places[node].earned = None

    def rung_for(self, node_id: int) -> Rung | None:
        """The newest kept model that a client has earned, or None if that is the current one."""
        place = self.places.get(node_id) or Place(earned=0 if self._steps else None)
        if place.earned is None or node_id in self._trusted:
            return None
        return [self.rungs[0], *(rung for rung in self.rungs if rung.number <= place.earned)][-1]

    def note_sent(self, node_id: int, model: int) -> None:
        if node_id not in self.places:
            self._enrol(node_id)
        place = self.places[node_id]
        place.newest_sent = max(model, place.newest_sent or 0)

    def close(self, turns: Sequence[Turn]) -> None:
        """End a training round: each turn moves its client up a step, or holds it back."""
        by_model = defaultdict(list)
        for turn in turns:
            by_model[turn.rung].append(turn)
        turns = [turn for group in by_model.values() for turn in self._tested(group)]
        trained = [turn for turn in turns if turn.rung is None and not turn.failure]
        # If nobody has trained, the next model holds nothing that they have not earned. But where
        # clients take turns one by one, others train before this one is asked again.
        moves_on = bool(trained) or len(turns) == 1 < len(self.places)
        for turn in turns:
            place = self.places[turn.node_id]
            place.has_arrived = False
            if not turn.failure:
                self._move_up(place, turn.rung)
            elif moves_on or place.earned is not None or turn.failure == Cause.CONVICTED:
                self.hold(turn.node_id, turn.failure)
        if trained:
            self._keep_candidate([turn.update for turn in trained if turn.update])
            self._steps += 1

    def hold(self, node_id: int, cause: Cause) -> None:
        place = self.places[node_id]
        if place.earned is None:
            place.earned, place.since = self._round - 1, self._round
        place.cause = cause.value

    def hand_over(self, old: int, new: int) -> None:
        if old in self.places:
            self.places[new] = self.places.pop(old)
        if old in self.entrance.passed:
            self.entrance.admit(new)

    def holds(self) -> dict[int, Hold]:
        return {
            node: Hold(place.since, place.cause, place.newest_sent)
            for node, place in self.places.items()
            if place.earned is not None and node not in self._trusted
        }

    def _enrol(self, node_id: int) -> None:
        late = Place(0, self._round, Cause.LATE.value, has_arrived=True)
        self.places[node_id] = late if self._steps else Place()

    def _tested(self, turns: list[Turn]) -> list[Turn]:
        """One model's turns. A client must show training once, and again while it is unproven."""
        kept = [turn for turn in turns if not turn.failure]
        due = {t.node_id for t in kept if t.is_unproven or t.node_id not in self.entrance.passed}
        updates, is_like = [turn.update for turn in kept if turn.update], None
        if due and updates and self._tests_likeness:
            is_like = self.entrance.test(updates, due, self._trusted)
        failures = {t.node_id: self._failure(t, is_like) for t in kept if t.node_id in due}
        return [replace(t, failure=t.failure or failures.get(t.node_id)) for t in turns]

    def _failure(self, turn: Turn, is_like: dict[int, bool] | None) -> Cause | None:
        node, place = turn.node_id, self.places[turn.node_id]
        if node in self._trusted or (is_like and is_like.get(node)):
            self.entrance.admit(node)
            place.unproven_turns = 0
            return None
        if node in self.entrance.passed:
            place.unproven_turns = (place.unproven_turns + 1) % (PROBATION + GRACE)
            return Cause.UNPROVEN if 0 < place.unproven_turns <= PROBATION else None
        if is_like is not None:
            return Cause.UNLIKE
        self.entrance.admit(node)  # nothing can be told here, so a kept update must do
        return None

    def _move_up(self, place: Place, answered: int | None) -> None:
        above = [r.number for r in self.rungs if answered is not None and r.number > answered]
        place.earned = max(above[0], place.earned) if above and place.earned is not None else None

    def _keep_candidate(self, updates: list[Update]) -> None:
        if self._candidate:
            chosen = sorted(updates, key=lambda update: update.history.rank(update.node_id, 0))
            rung = replace(self._candidate, past=Past.of(chosen[:PEERS_STORED]))
            self.rungs = [*self.rungs, rung] if self._steps else [rung]
