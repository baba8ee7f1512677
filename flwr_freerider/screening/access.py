"""Who may be sent the current model: bans, pardons, and the ladder of `action="withhold"`."""

from collections.abc import Collection, Sequence
from logging import getLogger

from flwr_freerider.detection.standing import Assessment, Standing
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.events import Banned
from flwr_freerider.gate.holds import Cause
from flwr_freerider.gate.ladder import Ladder
from flwr_freerider.report.entry import Phase
from flwr_freerider.screening import withholding
from flwr_freerider.screening.announcer import Announcer
from flwr_freerider.screening.codec import Returned, Tensors, serialised
from flwr_freerider.screening.members import Members
from flwr_freerider.screening.options import Action, Options
from flwr_freerider.screening.reasons import BANNED, Note, now_served, still_kept_away
from flwr_freerider.screening.sent import Request, SentModel, Swap
from flwr_freerider.screening.stages import Decision, Judged
from flwr_freerider.state import Nested, Saved, Stateful
from flwr_freerider.storage import State


class Access(Stateful):
    action: Saved[Action]
    ladder: Nested[Ladder]  # empty under the other actions

    def __init__(self, options: Options, announcer: Announcer, members: Members) -> None:
        self.action, self._options = options.action, options
        self._announcer, self._recorder = announcer, announcer.recorder
        self._members = members
        self.ladder = self._new_ladder()

    @property
    def withholds(self) -> bool:
        return self.action == "withhold"

    def banned(self) -> set[int]:
        """Those that are sent nothing."""
        return self._banned_under(self.action)

    def set_action(self, action: Action) -> None:
        if served := self._served_under(action):
            self._recorder.note(now_served(action, list(map(self._recorder.who, sorted(served)))))
        self.action = action
        if not self.withholds:
            self.ladder, self._recorder.holds = self._new_ladder(), {}

    def restore(self, state: State) -> None:
        """A model that has gone out cannot be called back, so a forgotten option serves nobody."""
        given = self.action
        super().restore(state)
        if served := self._served_under(given):
            self._recorder.note(still_kept_away(self.action, given, len(served)))
        else:
            self.set_action(given)

    def ban(self, node_id: int, reason: str) -> None:
        if node_id in self._options.trusted:
            raise FreeRiderError(f"node {node_id} cannot be banned while it is in trusted=")
        recorder = self._recorder
        before = recorder.assessments.get(node_id) or Assessment()
        ban = Banned(recorder.round, node_id, recorder.names.get(node_id, ""), reason)
        recorder.bans[node_id] = ban
        recorder.assessments[node_id] = Assessment(Standing.CONVICTED, f"{BANNED} {reason}".strip())
        getLogger("flwr").warning("Node %s is banned.", node_id)
        self._announcer.tell(ban)
        for change in self._announcer.changes({node_id: before}):
            self._announcer.tell(change)
        if node_id in self.ladder.places:
            self.ladder.hold(node_id, Cause.CONVICTED)
            self._publish_holds()

    def earned(self, node_id: int) -> Tensors | None:
        if not self.withholds:
            raise FreeRiderError(
                'only a guard with action="withhold" knows what a client has earned'
            )
        if not self.ladder.rungs:
            raise FreeRiderError("no model has been earned before the first training round")
        if node_id in self.banned() and node_id not in self.ladder.places:
            return None
        rung = self.ladder.rung_for(node_id)
        return rung.model if rung else self.ladder.latest

    def swaps(
        self,
        phase: Phase,
        model: Tensors,
        requests: Sequence[Request],
        connected: Collection[int],
    ) -> dict[Request, tuple[Swap, SentModel]]:
        """The earlier models that go out in place of `model`."""
        ladder, round = self.ladder, self._recorder.round
        if not self.withholds or not (ladder.rungs or phase == "train"):
            return {}
        if phase == "train":
            ladder.latest = dict(model)
            rung = withholding.rung_of(round - 1, model, requests) if ladder.wants_rung else None
            asked = {request.node_id for request in requests}
            ladder.open(round, asked, set(connected) - self.banned(), rung)
            if ladder.is_churning:
                self._recorder.note(Note.CHURNING)
        found = withholding.swaps(ladder, phase, round - (phase == "train"), requests)
        self._publish_holds()
        return found

    def close(
        self, judged: Sequence[Judged], decisions: Sequence[Decision], next_model: Returned
    ) -> dict[str, int]:
        """End a training round. Returns the counts that join its metrics."""
        if not self.withholds:
            return {}
        turns = withholding.turns(judged, decisions, self._recorder.having(Standing.CONVICTED))
        self.ladder.close([turn for turn in turns if turn.node_id in self.ladder.places])
        self.ladder.latest = serialised(next_model) or self.ladder.latest
        self._publish_holds()
        return {"held-clients": len(self._recorder.holds)}

    def _new_ladder(self) -> Ladder:
        return Ladder(self._options.trusted, tests_likeness=not self._options.noisy_clients)

    def _publish_holds(self) -> None:
        before, self._recorder.holds = self._recorder.holds, self.ladder.holds()
        self._announcer.holds(before)

    def _banned_under(self, action: Action) -> set[int]:
        if action in ("monitor", "exclude") and not self._recorder.bans:
            return set()  # without going through every client that was ever seen
        bans, heirs = self._recorder.bans, self._members.heirs_of_convicts()
        convicted = self._recorder.having(Standing.CONVICTED) | heirs.keys()
        banned = {*bans, *(node for node, convict in heirs.items() if convict in bans)}
        if action == "withhold":  # one that was convicted before the first rung has earned none
            return banned | (convicted - self.ladder.places.keys())
        return banned | convicted if action == "ban" else banned

    def _served_under(self, action: Action) -> set[int]:
        """Those that do not get the current model now, but would."""
        held = set() if action == "withhold" else self.ladder.holds().keys()
        return (self.banned() | held) - self._banned_under(action) - self._options.trusted
