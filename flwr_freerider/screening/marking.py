"""Marking only what is known to come back, and taking out again only what did come back."""

import zlib
from collections import Counter
from functools import partial

from flwr_freerider.detection.history import History
from flwr_freerider.screening.codec import Tensors, decode, encode
from flwr_freerider.screening.decoders import Decoder, Step
from flwr_freerider.screening.reply_kind import carries
from flwr_freerider.screening.sent import Mark, Payload, SentModel
from flwr_freerider.screening.stages import Decision, is_quorum, kept
from flwr_freerider.screening.traces import Trace, difference, returned, without
from flwr_freerider.screening.unmarkable import copied, delicate, is_remasked, masked
from flwr_freerider.state import Saved, Stateful
from flwr_freerider.storage import State

MOST_CREDIT = 3  # rounds in which marks came back, to be set against rounds in which they did not


class Marker(Stateful):
    _carried: Saved[set[str]]  # arrays that replies build on
    _born_zero: Saved[set[str]]  # their zeros are weights that nothing has moved yet
    _credit: Saved[dict[str, int]]

    def __init__(self, history: History, decoder: Decoder | None) -> None:
        self._history = history
        self._step = decoder if isinstance(decoder, Step) else None
        # Nothing can be taken out of a user's own code.
        history.marking &= decoder is None or self._step is not None
        self._carried, self._born_zero, self._credit = set(), set(), {}
        self._latest: tuple[Tensors, SentModel, dict[str, bytes]] = ({}, SentModel(), {})
        self._measured: tuple[object, dict[str, Trace]] = None, {}

    @property
    def forgotten(self) -> set[str]:
        """Arrays whose marks the clients do not bring back."""
        return {key for key, credit in self._credit.items() if credit < 0}

    def would_reveal(self, payload: Payload) -> bool:
        """Evaluation gets the marks of the model that is trained: a clean copy would show them."""
        trained = self._latest[0].keys() or payload.model.keys()
        return self._history.marking and bool(payload.model) and payload.model.keys() == trained

    def mark(
        self, payload: Payload, model: SentModel, *, allowed: bool
    ) -> tuple[SentModel, Tensors]:
        """The model as it goes out, and the arrays to swap into the messages for that."""
        if not model.matrices:
            self._history.forget_steps()
            return model, {}
        allowed &= self._history.marking
        withdrawn = self._latest[2] and not allowed
        if payload.model != self._latest[0] or not self._history.versions or withdrawn:
            self._born_zero |= {key for key in model.matrices if not model.samples[key].any()}
            markable = self._carried - self.forgotten if allowed and payload.markable else set()
            if markable:
                markable -= delicate(model, payload.others) | (masked(model) - self._born_zero)
            digest = " ".join(f"{zlib.crc32(data):x}" for data in payload.model.values())
            marked = self._history.publish(model.weights, digest, model.weights.keys() - markable)
            swaps = {key: encode(marked.pop(key)) for key in list(marked)}
            weights = model.weights | {key: decode(data) for key, data in swaps.items()}
            marks = {key: difference(weights[key], model.weights[key]) for key in swaps}
            self._latest = payload.model, SentModel(model.keys, model.arrays, weights, marks), swaps
        return self._latest[1:]

    def learn(self, unsuspected: list[Decision]) -> None:
        """See which arrays these aggregated replies build on, and which marks they bring back."""
        if self._history.marking and unsuspected:
            sent = min((decision.read for decision in unsuspected), key=lambda r: r.is_late).sent
            self._learn(sent, [decision for decision in unsuspected if decision.read.sent is sent])
        self._measured = None, {}  # it holds the round's replies

    def take_out(
        self, decisions: list[Decision], *, averaged: bool
    ) -> tuple[list[Decision], dict[str, Mark]]:
        """The decisions, so changed that the wrapped strategy gets the replies without the marks.

        If all it does is average them, most marks stay in, and their average is returned too.
        """
        usable, left_in, changed = kept(decisions), {}, dict[Decision, Decision]()
        averaged = averaged and not self._step and all(map(_is_regular, usable))
        for sent in {decision.read.sent for decision in usable if decision.read.sent.marks}:
            group = _builders([decision for decision in usable if decision.read.sent is sent])
            for key, trace in self._returned(sent, group).items():
                # A step from a marked model holds, with the other sign, what did not come back.
                amount = (trace.share - 1) / self._step.scale if self._step else trace.share
                mark = Mark(sent.marks[key].places, amount * sent.marks[key].offsets)
                if averaged and len(group) == len(usable) and _survives_averaging(sent, key):
                    left_in[key] = Mark(mark.places, trace.present * mark.offsets)
                elif amount:
                    for one in (one for one in group if key in one.read.weights):
                        changed[one] = _unmarked(changed.get(one, one), key, mark)
        return [changed.get(decision, decision) for decision in decisions], left_in

    def restore(self, state: State) -> None:
        super().restore(state)
        self._latest = {}, SentModel(), {}

    def _learn(self, sent: SentModel, decisions: list[Decision]) -> None:
        replies = [decision.read for decision in decisions]
        for key in sent.matrices:
            votes = Counter(carries(one, [key]) for one in replies)
            if any(key in one.reply.tensors and key not in one.weights for one in replies):
                self._carried.discard(key)
            elif is_quorum(votes[True], votes[True] + votes[False]):
                self._carried.add(key)
            elif votes[False]:
                self._carried.discard(key)
        self._born_zero -= {
            k for k in self._born_zero & sent.marks.keys() if is_remasked(replies, k)
        }
        beside = [one for one in replies if one.reply.others or one.mismatches]
        if 2 * len(beside) > len(replies):
            self._carried -= copied(beside[0])
        for key, trace in self._returned(sent, _builders(decisions)).items():
            credit = self._credit.get(key, 0) + (1 if trace.share else -1)
            self._credit[key] = min(credit, MOST_CREDIT)

    def _returned(self, sent: SentModel, decisions: list[Decision]) -> dict[str, Trace]:
        """Those that are aggregated are usually those that are learned from."""
        terms = sent, [(decision.read, decision.weight) for decision in decisions]
        if terms != self._measured[0]:
            self._measured = terms, returned(sent, decisions)
        return self._measured[1]


def _unmarked(decision: Decision, key: str, mark: Mark) -> Decision:
    array = decision.read.arrays[key]
    dtype = decision.replacements.get(key, (array.dtype,))[0]
    return decision.replacing({key: (dtype, partial(without, mark, array, dtype))})


def _is_regular(decision: Decision) -> bool:
    """So that its part in an average is known."""
    return not (decision.read.mismatches or decision.doubt or decision.remarks)


def _survives_averaging(sent: SentModel, key: str) -> bool:
    """Rounding would lose a mark in half precision, and leave specks where zeros were."""
    array = sent.arrays[key]
    return array.itemsize > 2 and bool(array.take(sent.marks[key].places).all())


def _builders(decisions: list[Decision]) -> list[Decision]:
    """A reply that does not hold the model cannot hold its marks."""
    return [d for d in decisions if carries(d.read, d.read.sent.matrices) is not False]
