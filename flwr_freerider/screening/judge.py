"""Putting a round's replies before the detector, as far as they can be compared."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from logging import getLogger

import numpy as np

from flwr_freerider.detection.base import Finding, Update
from flwr_freerider.detection.history import History
from flwr_freerider.detection.standing import Assessment, Standing
from flwr_freerider.detection.tracked import TrackedDetector
from flwr_freerider.detection.weights import Weights, weight_matrices
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.screening.reasons import TRUSTED, Note, Problem, Remark, detector_failed
from flwr_freerider.screening.sent import SentModel
from flwr_freerider.screening.stages import UNWEIGHTED, Judged, Read, is_quorum, weight_of
from flwr_freerider.screening.traces import without_own_marks

Layout = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Judge:
    detector: TrackedDetector
    history: History
    trusted: Collection[int]

    def judge(
        self, round: int, replies: Sequence[Read], models: list[SentModel], *, are_weights: bool
    ) -> list[Judged]:
        """Give each reply a finding, or the reason why it has none."""
        layout = _shared_layout(models or [one.sent for one in replies if one.is_usable])
        obstacle = Note.NO_WEIGHTS if not layout else "" if are_weights else Note.NOT_WEIGHTS
        unjudged: dict[Read, Remark | str] = {
            one: one.reply.error or one.fault or (Note.UNMATCHED if one.is_guess else obstacle)
            for one in replies
        }
        # Replies arrive in any order, and verdicts must not depend on it.
        ordered = sorted(replies, key=lambda one: (one.node_id, one.is_late))
        unjudged |= _uncomparable([one for one in ordered if not unjudged[one]], layout)
        heard = [one for one in ordered if not unjudged[one]]
        judged = {one.read: one for one in self._inspect(round, heard, layout)} if heard else {}
        return [judged.get(one) or Judged(one, unjudged=unjudged[one]) for one in replies]

    def _inspect(self, round: int, replies: list[Read], layout: Layout) -> list[Judged]:
        sents = {
            (sent, is_late): _cut(sent.unmarked if is_late else sent.weights, layout)
            for sent, is_late in {(one.sent, one.is_late) for one in replies}
        }
        updates = [self._update(one, sents[one.sent, one.is_late], layout) for one in replies]
        try:
            findings = self.detector.inspect(round, updates)
        except Exception as error:
            is_ours = type(self.detector.detector).__module__.startswith("flwr_freerider.")
            if isinstance(error, FreeRiderError) or not is_ours:
                raise
            getLogger("flwr").debug("The detector raised:", exc_info=error)
            return [Judged(one, unjudged=detector_failed(error)) for one in replies]
        return list(map(partial(self._judged, round), replies, updates, findings))

    def _update(self, one: Read, sent: Weights, layout: Layout) -> Update:
        # To damp the marks of an earlier model would look like replay.
        weights, count = without_own_marks(one) if one.is_late else one.weights, one.reply.count
        examples = None if count is UNWEIGHTED else weight_of(count) or None
        reply = sent | _cut(weights, layout)
        return Update(
            one.node_id, sent, reply, examples, history=self.history, answered=one.answered
        )

    def _judged(self, round: int, one: Read, update: Update, finding: Finding) -> Judged:
        assessment = self.detector.assess_with_date(one.node_id, round)
        if one.node_id in self.trusted:
            finding = Finding(scores=finding.scores)
            if assessment.standing != Standing.WORKING:
                assessment = Assessment(Standing.UNDECIDED, TRUSTED, assessment.work)
        return Judged(one, update, finding, assessment)


def _shared_layout(models: list[SentModel]) -> Layout:
    """What all the models have: the leading corner of each array, if their widths differ."""
    layout: Layout = {}
    for key, array in models[0].weights.items() if models else ():
        shapes = {model.weights[key].shape if key in model.weights else None for model in models}
        known = [shape for shape in shapes if shape is not None and len(shape) == array.ndim]
        if len(known) == len(shapes):
            layout[key] = tuple(map(min, zip(*known, strict=True)))
    return layout if layout and weight_matrices(_cut(models[0].weights, layout)) else {}


def _cut(weights: Weights, layout: Layout) -> Weights:
    return {
        key: weights[key] if weights[key].shape == shape else weights[key][tuple(map(slice, shape))]
        for key, shape in layout.items()
        if key in weights
    }


def _uncomparable(replies: list[Read], layout: Layout) -> dict[Read, Note]:
    fitting = {sent: _covers(sent, layout) for sent in {one.sent for one in replies}}
    wider = {sent: _reaches_beyond(sent, layout) for sent in fitting}
    hiding = {one for one in replies if one.reply.others or one.mismatches or wider[one.sent]}
    # Arrays that stay as they were sent say nothing of a reply whose training lies in others.
    moved = {one: _moved(one, layout) if hiding and fitting[one.sent] else [] for one in replies}
    moves = Counter(key for keys in moved.values() for key in keys)
    found, heard = {}, dict[int, Read]()
    for one in replies:
        keys = [key for key in one.sent.matrices if key in one.weights and key in layout]
        if one in hiding:
            keys = moved[one] or [key for key in keys if is_quorum(moves[key], len(replies))]
        # A client whose training diverged is broken, which is no evidence of riding.
        diverged = any(bad.key in one.sent.matrices for bad in one.having(Problem.NON_FINITE))
        if one.having(Problem.UNDECODED):
            found[one] = Note.UNDECODED
        elif not keys or not fitting[one.sent] or diverged:
            found[one] = Note.UNCOMPARABLE
        elif heard.setdefault(one.node_id, one) is not one:
            found[one] = Note.SECOND
    return found


def _covers(sent: SentModel, layout: Layout) -> bool:
    """A late reply may answer a model of another layout than this round's."""
    cut = _cut({k: v for k, v in sent.weights.items() if v.ndim == len(layout.get(k, ()))}, layout)
    return {key: array.shape for key, array in cut.items()} == layout


def _reaches_beyond(sent: SentModel, layout: Layout) -> bool:
    return len(sent.arrays) < len(sent.keys) or any(
        layout.get(key) != sent.weights[key].shape for key in sent.matrices
    )


def _moved(one: Read, layout: Layout) -> list[str]:
    own, sent = _cut(one.weights, layout), _cut(one.sent.weights, layout)
    return [k for k in one.sent.matrices if k in own and not np.array_equal(own[k], sent[k])]
