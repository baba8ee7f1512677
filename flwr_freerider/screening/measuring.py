"""Handing a round's replies to the contribution meter, member by member."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from flwr_freerider.contribution.account import Contribution
from flwr_freerider.contribution.landscape import of_network
from flwr_freerider.contribution.meter import LossFunction, Meter, Roll
from flwr_freerider.contribution.resampling import LossError
from flwr_freerider.detection.standing import Standing
from flwr_freerider.detection.weights import Weights
from flwr_freerider.gate.rung import Rung
from flwr_freerider.screening.forests import Forests
from flwr_freerider.screening.members import Members
from flwr_freerider.screening.reasons import Note, loss_failed
from flwr_freerider.screening.recorder import Recorder
from flwr_freerider.screening.sent import SentModel
from flwr_freerider.screening.stages import Decision, Judged, Read, weight_of
from flwr_freerider.screening.withholding import failure_of
from flwr_freerider.state import Nested, Saved, Stateful

STEPS_KNOWN = 2

Replies = dict[str, list[Read]]  # by member


class Measuring(Stateful):
    """It comes after the aggregate, and the detector never sees it, so it changes no model."""

    meter: Nested[Meter]
    _earlier: Saved[list[Weights]]  # the last models that were sent, the latest first
    _names: Saved[dict[int, str]]  # of each node's member, as the books have it

    def __init__(self, loss: LossFunction | None, recorder: Recorder, members: Members) -> None:
        self._loss, self._recorder, self._members = loss, recorder, members
        self.meter, self._earlier, self._names = Meter(), [], {}

    def measure(
        self,
        models: Sequence[SentModel],
        rungs: Sequence[Rung],
        connected: Collection[int],
        judged: Sequence[Judged],
        decisions: Sequence[Decision],
        forests: Forests | None,
    ) -> None:
        if not self._loss:
            return
        recorder, name = self._recorder, self._recorder.member
        convicted = recorder.having(Standing.CONVICTED)
        trained = [
            one
            for one, decision in zip(judged, decisions, strict=True)
            if not (failure_of(one, decision) or one.read.node_id in convicted)
        ]
        self._follow_names()
        asked = {name(one.read.node_id) for one in judged if _was_asked(one.read, connected)}
        worked = {name(one.read.node_id) for one in trained}
        roll = Roll(self._members.nodes().keys(), {*map(name, connected), *asked}, asked, worked)
        self.meter.call_roll(recorder.round, roll)

        by_model = defaultdict[SentModel, Replies](lambda: defaultdict(list))
        for one in sorted(trained, key=lambda one: one.read.node_id):
            if one.update and not one.read.is_late:
                by_model[one.read.sent][name(one.read.node_id)].append(one.read)
        recorder.unmeasured = Note.SEVERAL_MODELS.value if len(models) > 1 else ""
        if trained and not any(one.assessment for one in trained):
            recorder.unmeasured = Note.UNREAD.value
        try:
            if len(models) == 1 and forests:
                grown = [one.read for one in trained]
                forests.measure(self.meter, self._loss, models[0], grown, len(connected))
            elif len(models) == 1:
                self._measure_current(self._loss, models[0], by_model.pop(models[0], {}))
                for model, replies in by_model.items():
                    self._measure_late(self._loss, model, replies, rungs)
        except LossError as error:
            recorder.unmeasured = loss_failed(error)
        if recorder.unmeasured:
            recorder.note(recorder.unmeasured)
        self.meter.keep_yardsticks([rung.number + 1 for rung in rungs] + [recorder.round])

        assessed = {one.read.node_id: one.assessment for one in judged if one.assessment}
        assessed = {node: assessed[node] for node in assessed.keys() - convicted}
        recorder.assessments |= self.meter.informed(assessed, {n: name(n) for n in assessed})
        self.publish()

    def publish(self) -> None:
        """A member's share is divided evenly among its nodes."""
        self._follow_names()
        found, nodes = self.meter.contributions(), self._members.latest_nodes()
        self._recorder.books = self.meter.books
        self._recorder.contributions = {
            node: _part(whole, len(nodes[member]))
            for member, whole in found.items()
            for node in nodes.get(member, ())
        }

    def _follow_names(self) -> None:
        """A node that is given a name, or another one, keeps its account."""
        now = {node: member for member, nodes in self._members.nodes().items() for node in nodes}
        for node, old in self._names.items():
            if now.get(node, old) != old and old not in now.values():
                self.meter.rename(old, now[node])
        self._names = now

    def _measure_current(self, loss: LossFunction, sent: SentModel, replies: Replies) -> None:
        model = sent.arrays | sent.weights
        earlier, self._earlier = self._earlier, [model, *self._earlier][:STEPS_KNOWN]
        joint = {m: _joint(model, replies[m]) for m in self.meter.next_in_turn(replies.keys())}
        if (landscape := of_network(model, earlier, joint)).updates:
            counts = {m: sum(weight_of(read.reply.count) for read in replies[m]) for m in joint}
            self.meter.measure(_in_types_of(model, loss), landscape, counts)

    def _measure_late(
        self, loss: LossFunction, sent: SentModel, replies: Replies, rungs: Sequence[Rung]
    ) -> None:
        """A member that catches up is measured on the early models, as the others were."""
        round, model = sent.rung.number + 1 if sent.rung else 0, sent.arrays | sent.weights
        joint = {m: _joint(model, replies[m]) for m in self.meter.lacking(round, replies.keys())}
        below = [rung for rung in rungs[::-1] if rung.number + 1 < round][:STEPS_KNOWN]
        earlier = [SentModel.of(rung.model).weights for rung in below] if joint else []
        if (landscape := of_network(model, earlier, joint)).updates:
            self.meter.measure_late(_in_types_of(model, loss), landscape, round)


def _was_asked(read: Read, connected: Collection[int]) -> bool:
    """In this round. Flower's error for a dead node may come from no client at all."""
    return not read.is_late and read.node_id in connected


def _joint(model: Weights, replies: list[Read]) -> Weights:
    """A member's nodes' replies, averaged as a server would."""
    wholes = [model | reply.weights for reply in replies]
    if len(wholes) == 1:
        return wholes[0]
    counts = [weight_of(reply.reply.count) + 1e-30 for reply in replies]
    floats = [key for key, array in model.items() if array.dtype.kind == "f"]
    return model | {key: np.average([one[key] for one in wholes], 0, counts) for key in floats}


def _in_types_of(model: Mapping[str, np.ndarray], loss: LossFunction) -> LossFunction:
    def in_its_types(tried: Mapping[str, np.ndarray]) -> ArrayLike:
        return loss({key: tried[key].astype(one.dtype, copy=False) for key, one in model.items()})

    return in_its_types


def _part(whole: Contribution, parts: int) -> Contribution:
    if whole.low is None or whole.high is None:
        return replace(whole, share=whole.share / parts)
    return Contribution(whole.share / parts, whole.low / parts, whole.high / parts, whole.harmful)
