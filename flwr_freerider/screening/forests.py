"""Between a round's replies and the package `trees`, for Flower's XGBoost strategies."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from flwr_freerider.contribution.meter import LossFunction, Meter
from flwr_freerider.detection.base import Finding
from flwr_freerider.detection.reasons import NOTHING_FOUND
from flwr_freerider.detection.standing import Assessment
from flwr_freerider.screening.codec import Returned, Tensors, readable, serialised
from flwr_freerider.screening.options import Options
from flwr_freerider.screening.reasons import TRUSTED, Note, Problem, Remark
from flwr_freerider.screening.recorder import Recorder
from flwr_freerider.screening.sent import SentModel, Swap
from flwr_freerider.screening.stages import Judged, Read, weight_of
from flwr_freerider.state import Nested, Stateful
from flwr_freerider.trees.copies import FLAT_OBJECTIVES, Sources
from flwr_freerider.trees.cycle import Cycle
from flwr_freerider.trees.directions import Directions
from flwr_freerider.trees.forest import ForeignError, Forest
from flwr_freerider.trees.growth import Growth, Scheme, growth_of, read_reply, usual_of
from flwr_freerider.trees.judge import CHECK, TreeJudge
from flwr_freerider.trees.tree import DamageError

MISPLACED = (
    Problem.ABSENT,
    Problem.UNKNOWN,
    Problem.UNREADABLE,
    Problem.MISNAMED,
    Problem.NO_MODEL,
)


class Forests(Stateful):
    """It stands in for the detector, and for a network's directions in measuring contribution."""

    judge: Nested[TreeJudge]
    _cycle: Nested[Cycle]

    def __init__(self, options: Options, recorder: Recorder) -> None:
        self.judge = TreeJudge(options.false_accusation_rate, options.require_work)
        self._options, self._recorder, self._cycle = options, recorder, Cycle()
        self._growths: dict[Read, Growth] = {}  # the latest round's
        self._scheme: Scheme = "bagging"

    def examine(self, replies: Sequence[Read], scheme: Scheme, *, is_flowers: bool) -> list[Judged]:
        """`is_flowers` tells that the aggregation is Flower's own, so that its needs are known."""
        self._scheme, self._growths = scheme, {}
        unjudged = {read: obstacle for read in replies if (obstacle := _obstacle(read))}
        found = {read: _forests_in(read) for read in replies if read not in unjudged}
        sound = [forest for own in found.values() if isinstance(own, list) for forest in own]
        usual = usual_of([forest for forest in sound if forest.trees])
        if usual and usual.objective in FLAT_OBJECTIVES:
            self._recorder.note(Note.FLAT_OBJECTIVE)
        is_xgboost, sources = bool(usual) or self.judge.has_seen_trees, cache(Sources)

        def damaged(read: Read, damage: DamageError) -> Judged:
            """Until a site has sent trees, another format may be this project's own."""
            if not (is_xgboost or (is_flowers and not isinstance(damage, ForeignError))):
                return Judged(read, unjudged=Note.OTHER_TREES)
            fault = Remark(Problem.BAD_TREES, detail=str(damage))
            return Judged(replace(read, fault=fault), unjudged=fault)

        def examined(read: Read) -> Judged:
            if isinstance(own := found[read], DamageError):
                return damaged(read, own)
            try:
                growth = growth_of(sent := _sent(read.sent), own, sent or usual, scheme)
            except DamageError as damage:
                return damaged(read, damage)
            if scheme == "bagging" and is_flowers and growth.what_bagging_loses:
                self._recorder.note(growth.what_bagging_loses)
            return self._judged(read, growth, sources(sent) if sent else None)

        judged = [
            examined(read) if read in found else Judged(read, unjudged=unjudged[read])
            for read in replies
        ]
        if self._growths:
            self._recorder.add_checks({CHECK: None})
        return judged

    def measure(
        self, meter: Meter, loss: LossFunction, model: SentModel, trained: list[Read], nodes: int
    ) -> None:
        """`nodes` is the number that are connected. It may raise `LossError`."""
        grown = {
            read: (
                self._recorder.member(read.node_id),
                self._growths[read],
                weight_of(read.reply.count),
            )
            for read in sorted(trained, key=lambda read: read.node_id)
            if read in self._growths and not read.is_late
        }
        try:
            sent = _sent(model)
        except DamageError:
            return
        cycle = self._cycle
        cycle.add_round(sent, [grown[read] for read in grown if not read.sent.rung])
        if self._scheme == "bagging" or cycle.turns >= nodes:
            directions = cycle.close(sent, meter.next_in_turn(cycle.counts.keys()))
            # In a first cycle, each site's trees mostly repeat what the site before it found.
            is_fair = self._scheme == "bagging" or not cycle.began_empty
            if is_fair and directions and directions.landscape.updates:
                meter.measure(_along(directions, loss, model), directions.landscape, cycle.counts)
        for read, (member, growth, _) in grown.items():
            # A member that catches up is measured on the early models, as the others were.
            round = read.sent.rung.number + 1 if read.sent.rung else 0
            if self._scheme == "bagging" and growth.reply and meter.lacking(round, [member]):
                trees = growth.sent.trees if growth.sent else []
                late = Directions(growth.sent or growth.reply, trees, 0, {member: growth.trees})
                if late.landscape.updates:
                    meter.measure_late(_along(late, loss, model), late.landscape, round)

    def _judged(self, read: Read, growth: Growth, sources: Sources | None) -> Judged:
        # Flower's bagging breaks on a reply without trees, even if the guard only monitors.
        if self._scheme == "bagging" and not (growth.reply and growth.reply.trees):
            read = replace(read, doubt=Remark(Problem.BAD_TREES, detail="has no tree"))
        self._growths[read := replace(read, mismatches=())] = growth
        is_trusted = read.node_id in self._options.trusted
        if is_trusted or self._options.detector == "none":
            assessment = Assessment(reason=TRUSTED if is_trusted else NOTHING_FOUND)
            return Judged(read, None, Finding(unchanged=not growth.trees), assessment)
        found = self.judge.judge(self._recorder.round, read.node_id, growth, sources)
        return Judged(read, None, *found)


def has_weights(models: Sequence[SentModel]) -> bool:
    """The cyclic strategy can pass a network around too."""
    return any(one.size and one.dtype.kind == "f" for m in models for one in m.arrays.values())


def loadable(swap: Swap, current: Tensors) -> Swap:
    """With a model of no trees in place of an empty first one.

    Clients expect an empty model only in round 1, and XGBoost cannot load it.
    """
    if len(current) == 1 and not any(_payloads(swap.model)):
        with suppress(DamageError):
            bare = _parsed(_payloads(current)[0]).written_with([])
            return swap._replace(model=serialised(_like(current, bare)))
    return swap


def _obstacle(read: Read) -> Remark | Note | None:
    if not read.is_usable:
        return read.reply.error or read.fault
    try:
        _sent(read.sent)
    except DamageError:  # the server's own model is no site's fault
        return Note.OTHER_TREES
    return Note.UNMATCHED if read.is_guess else None


def _forests_in(read: Read) -> list[Forest] | DamageError:
    try:
        sent_size = sum(map(len, read.sent.tensors.values()))
        if any(array.dtype.kind == "f" for array in read.arrays.values()):
            raise ForeignError("is an array of numbers, not of bytes")
        # On the legacy API a model is no array, and the first one has no place at all.
        if read.sent.arrays and (misplaced := read.having(*MISPLACED)):
            raise DamageError(f"is not where it was sent: {misplaced[0]}")
        found = [read_reply(data, sent_size) for data in _payloads(read.reply.tensors)]
    except DamageError as damage:
        return damage
    return [forest for forest in found if forest]


def _sent(model: SentModel) -> Forest | None:
    data = b"".join(_payloads(model.tensors))
    return _parsed(data) if data else None


_parsed = lru_cache(maxsize=2)(Forest.parse)


def _payloads(tensors: Returned) -> list[bytes]:
    """The Message API has a model's bytes in an array, and the legacy API has them bare."""
    found = {**tensors, **readable(tensors)}.values()
    return [data if isinstance(data, bytes) else data.tobytes() for data in found]


def _like(tensors: Tensors, data: bytes) -> Returned:
    key = next(iter(tensors), "0")
    return {key: np.frombuffer(data, np.uint8) if readable(tensors) else data}


def _along(directions: Directions, loss: LossFunction, like: SentModel) -> LossFunction:
    return lambda point: loss(_like(like.tensors, directions.model_at(point)))
