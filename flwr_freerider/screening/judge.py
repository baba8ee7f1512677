"""Putting a round's replies before the detector, as far as they can be compared."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from flwr_freerider.detection.base import Detector, Finding, Update
from flwr_freerider.detection.casebook import Casebook
from flwr_freerider.detection.history import History
from flwr_freerider.detection.standing import Assessment, Standing
from flwr_freerider.detection.weights import Weights, weight_matrices
from flwr_freerider.drill.play import Drill
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.report.entry import CheckTally
from flwr_freerider.report.record import Report
from flwr_freerider.screening.log import log
from flwr_freerider.screening.marks import measure, without
from flwr_freerider.screening.reply import UNWEIGHTED, Reply, is_quorum, quoted
from flwr_freerider.screening.sent import Mark, SentModel

Layout = dict[str, tuple[int, ...]]

NO_WEIGHTS = (
    "Nobody was judged: detection needs floating-point weights that all clients are sent, which "
    "tree models, ciphertext and other serialised objects are not. No option changes that."
)
NOT_WEIGHTS = (
    "Nobody was judged: the replies do not build on the model that was sent. If they are changes "
    "or gradients, set decode=from_changes or decode=from_gradients(learning_rate)."
)
UNCOMPARABLE = (
    "Replies were not judged: what they train has no counterpart in the model that was sent. If "
    "clients send a code or a part of their weights, say how to read it with decode=."
)
UNDECODED = "Replies were not judged: decode= failed on them. Their entries in the ledger say how."
SECOND = "A node's further replies in one round were not judged: only its newest one is."


class Judge:
    def __init__(
        self,
        detector: Detector,
        history: History,
        report: Report,
        trusted: frozenset[int],
        note: Callable[[str], None],
        drill: Drill | None,
    ) -> None:
        self.casebook, self.drill = Casebook(detector), drill
        self._history, self._report, self._trusted, self._note = history, report, trusted, note

    def hear(
        self, round: int, replies: list[Reply], models: list[SentModel], *, are_weights: bool
    ) -> None:
        """Give each reply a finding, or the reason why it has none, and update the verdicts."""
        layout = _shared_layout(models or [reply.sent for reply in replies])
        excuse = NO_WEIGHTS * (not layout) or NOT_WEIGHTS * (not are_weights)
        for reply in replies:
            reply.unjudged = reply.unjudged or excuse
        # Replies arrive in any order, and verdicts must not depend on it.
        ordered = sorted(replies, key=lambda reply: (reply.node_id, reply.late))
        if heard := _comparable([reply for reply in ordered if not reply.unjudged], layout):
            self._inspect(round, heard, layout)
        for reason in dict.fromkeys(reply.unjudged for reply in ordered if reply.unjudged):
            self._note(reason)

    def note_unjudged(self, replies: list[Reply]) -> None:
        """Give a standing to each node that had no reply judged in this round."""
        judged, convicted = {r.node_id for r in replies if r.finding}, self._report.verdicts
        for reply in (r for r in replies if r.node_id not in judged and r.node_id not in convicted):
            if reply.status == "missing":
                if reply.node_id not in self._report._standings:
                    self._report._assess(reply.node_id, Assessment())
            else:
                cause = reply.unjudged
                cause = cause if cause.endswith(".") else f"Its latest reply was not read: {cause}."
                self._report._assess(reply.node_id, Assessment(Standing.UNJUDGED, cause))

    def _inspect(self, round: int, replies: list[Reply], layout: Layout) -> None:
        sents = {
            (sent, late): _cut(sent.unmarked if late else sent.weights, layout)
            for sent, late in {(reply.sent, reply.late) for reply in replies}
        }
        updates = [
            Update(
                reply.node_id,
                sents[reply.sent, reply.late],
                sents[reply.sent, reply.late] | _cut(_weights(reply), layout),
                None if reply.count is UNWEIGHTED or not reply.weight else reply.weight,
                history=self._history,
                answered=reply.answered,
            )
            for reply in replies
        ]
        try:
            findings = self.casebook.inspect(round, updates)
        except Exception as error:
            is_ours = type(self.casebook.detector).__module__.startswith("flwr_freerider.")
            if isinstance(error, FreeRiderError) or not is_ours:
                raise
            log.debug("The detector raised:", exc_info=error)
            for reply in replies:
                reply.unjudged = (
                    f"Nobody was judged: the detector failed on this model with "
                    f"{type(error).__name__}: {quoted(str(error))}. Please report this as a bug."
                )
            return
        for reply, finding in zip(replies, findings, strict=True):
            trusted = reply.node_id in self._trusted
            reply.finding = Finding(scores=finding.scores) if trusted else finding
            self._pronounce(reply.node_id, self.casebook.assess(reply.node_id))
        for name, reason in self.casebook.detector.abstentions().items():
            self._report.checks.setdefault(name, CheckTally()).add(reason)
        for text in self.casebook.detector.notes():
            self._note(text)
        if self.drill:
            self.drill.play(round, updates)

    def _pronounce(self, node_id: int, assessment: Assessment) -> None:
        if node_id in self._trusted and assessment.standing != Standing.WORKING:
            assessment = Assessment(work=assessment.work)
        self._report._assess(node_id, assessment)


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


def _comparable(replies: list[Reply], layout: Layout) -> list[Reply]:
    """The replies that can be judged. Each of the others is told why not."""
    fitting = {sent: _covers(sent, layout) for sent in {reply.sent for reply in replies}}
    wider = {sent: _reaches_beyond(sent, layout) for sent in fitting}
    hiding = {reply for reply in replies if reply.others or reply.oddities or wider[reply.sent]}
    # Arrays that stay as they were sent say nothing of a reply whose training lies in others.
    moved = {r: _moved(r, layout) if hiding and fitting[r.sent] else [] for r in replies}
    moves = Counter(key for keys in moved.values() for key in keys)
    heard: dict[int, Reply] = {}
    for reply in replies:
        keys = [key for key in reply.sent.matrices if key in reply.weights and key in layout]
        if reply in hiding:
            keys = moved[reply] or [key for key in keys if is_quorum(moves[key], len(replies))]
        failures = [text for odd, text in reply.oddities.items() if odd.kind == "undecoded"]
        if failures:
            reply.unjudged = UNDECODED
            reply.remark(failures[0])
        elif not keys or not fitting[reply.sent] or _is_spoiled(reply):
            reply.unjudged = UNCOMPARABLE
        elif heard.setdefault(reply.node_id, reply) is not reply:
            reply.unjudged = SECOND
    return list(heard.values())


def _is_spoiled(reply: Reply) -> bool:
    """A client whose training diverged is broken, which is no evidence of riding."""
    return any(
        odd.kind == "non-finite" and odd.key in reply.sent.matrices for odd in reply.oddities
    )


def _covers(sent: SentModel, layout: Layout) -> bool:
    """A late reply may answer a model of another layout than this round's."""
    return all(
        key in sent.weights
        and sent.weights[key].ndim == len(shape)
        and all(own >= side for own, side in zip(sent.weights[key].shape, shape, strict=True))
        for key, shape in layout.items()
    )


def _reaches_beyond(sent: SentModel, layout: Layout) -> bool:
    return len(sent.arrays) < len(sent.keys) or any(
        layout.get(key) != sent.weights[key].shape for key in sent.matrices
    )


def _moved(reply: Reply, layout: Layout) -> list[str]:
    own, sent = _cut(reply.weights, layout), _cut(reply.sent.weights, layout)
    return [k for k in reply.sent.matrices if k in own and not np.array_equal(own[k], sent[k])]


def _weights(reply: Reply) -> Weights:
    """A late reply is cleared of its marks: to damp an earlier model's would look like replay."""
    weights = dict(reply.weights)
    for key, mark in reply.sent.marks.items() if reply.late else ():
        if key in weights:
            own = Mark(mark.places, measure(reply.sent, [reply], key).share * mark.offsets)
            weights[key] = without(own, weights[key], weights[key].dtype)
    return weights
