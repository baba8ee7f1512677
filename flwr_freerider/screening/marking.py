"""Marking only what is known to come back, and taking out again only what did come back."""

import zlib
from collections import Counter
from functools import partial

from flwr_freerider.detection.history import History
from flwr_freerider.screening.codec import Tensors, decode, encode
from flwr_freerider.screening.decoders import Decoder, Step
from flwr_freerider.screening.marks import Trace, difference, returned, without
from flwr_freerider.screening.meaning import carries
from flwr_freerider.screening.reply import Reply, is_quorum
from flwr_freerider.screening.sent import Mark, Parcel, SentModel
from flwr_freerider.screening.unmarkable import copied, delicate, is_remasked, masked
from flwr_freerider.storage import State

MOST_CREDIT = 3  # rounds in which marks came back, to be set against rounds in which they did not


class Marker:
    def __init__(self, history: History, decoder: Decoder | None) -> None:
        self._history = history
        self._step = decoder if isinstance(decoder, Step) else None
        # Nothing can be taken out of a user's own code.
        history.marking &= decoder is None or self._step is not None
        self._carried: set[str] = set()  # arrays that replies build on
        self._born_zero: set[str] = set()  # their zeros are weights that nothing has moved yet
        self._credit: dict[str, int] = {}
        self._latest: tuple[Tensors, SentModel, dict[str, bytes]] = ({}, SentModel(), {})
        self._measured: tuple[object, dict[str, Trace]] = None, {}

    @property
    def forgotten(self) -> set[str]:
        """Arrays whose marks the clients do not bring back."""
        return {key for key, credit in self._credit.items() if credit < 0}

    def would_reveal(self, parcel: Parcel) -> bool:
        """Evaluation gets the marks of the model that is trained: a clean copy would show them."""
        trained = self._latest[0].keys() or parcel.model.keys()
        return self._history.marking and bool(parcel.model) and parcel.model.keys() == trained

    def mark(self, parcel: Parcel, model: SentModel, *, allowed: bool) -> tuple[SentModel, Tensors]:
        """The model as it goes out, and the arrays to swap into the messages for that."""
        if not model.matrices:
            self._history.forget_steps()
            return model, {}
        allowed &= self._history.marking
        withdrawn = self._latest[2] and not allowed
        if parcel.model != self._latest[0] or not self._history.versions or withdrawn:
            self._born_zero |= {key for key in model.matrices if not model.samples[key].any()}
            markable = self._carried - self.forgotten if allowed and parcel.markable else set()
            if markable:
                markable -= delicate(model, parcel.others) | (masked(model) - self._born_zero)
            digest = " ".join(f"{zlib.crc32(data):x}" for data in parcel.model.values())
            marked = self._history.publish(model.weights, digest, model.weights.keys() - markable)
            swaps = {key: encode(marked.pop(key)) for key in list(marked)}
            weights = model.weights | {key: decode(data) for key, data in swaps.items()}
            marks = {key: difference(weights[key], model.weights[key]) for key in swaps}
            self._latest = parcel.model, SentModel(model.keys, model.arrays, weights, marks), swaps
        return self._latest[1:]

    def learn(self, replies: list[Reply]) -> None:
        """See which arrays these unsuspected replies build on, and which marks they bring back."""
        if self._history.marking and replies:
            self._learn(replies)
        self._measured = None, {}  # it holds the round's replies

    def _learn(self, replies: list[Reply]) -> None:
        sent = min(replies, key=lambda reply: reply.late).sent
        replies = [reply for reply in replies if reply.sent is sent]
        for key in sent.matrices:
            votes = Counter(carries(reply, [key]) for reply in replies)
            if any(key in reply.tensors and key not in reply.weights for reply in replies):
                self._carried.discard(key)
            elif is_quorum(votes[True], votes[True] + votes[False]):
                self._carried.add(key)
            elif votes[False]:
                self._carried.discard(key)
        self._born_zero -= {
            key for key in self._born_zero & sent.marks.keys() if is_remasked(replies, key)
        }
        beside = [reply for reply in replies if reply.others or reply.oddities]
        if 2 * len(beside) > len(replies):
            self._carried -= copied(beside[0])
        for key, trace in self._returned(sent, _builders(replies)).items():
            credit = self._credit.get(key, 0) + (1 if trace.share else -1)
            self._credit[key] = min(credit, MOST_CREDIT)

    def take_out(self, replies: list[Reply], averaged: bool) -> dict[str, Mark]:
        """Arrange for the wrapped strategy to get these replies without the marks.

        If all it does is average them, most marks stay in, and their average is returned instead.
        """
        averaged = averaged and not self._step and _are_regular(replies)
        left_in = {}
        for sent in {reply.sent for reply in replies if reply.sent.marks}:
            group = _builders([reply for reply in replies if reply.sent is sent])
            for key, trace in self._returned(sent, group).items():
                # A step from a marked model holds, with the other sign, what did not come back.
                amount = (trace.share - 1) / self._step.scale if self._step else trace.share
                mark = Mark(sent.marks[key].places, amount * sent.marks[key].offsets)
                if averaged and len(group) == len(replies) and _survives_averaging(sent, key):
                    left_in[key] = Mark(mark.places, trace.present * mark.offsets)
                    continue
                for reply in group:
                    if key in reply.weights and (amount or key in reply.replacements):
                        array = reply.arrays[key]
                        dtype = reply.replacements.get(key, (array.dtype,))[0]
                        reply.replacements[key] = dtype, partial(without, mark, array, dtype)
        return left_in

    def state(self) -> State:
        return {
            "carried": sorted(self._carried),
            "born_zero": sorted(self._born_zero),
            "credit": list(self._credit.items()),
        }

    def restore(self, state: State) -> None:
        self._carried, self._credit = set(state["carried"]), dict(state["credit"])
        self._born_zero = set(state["born_zero"])
        self._latest = {}, SentModel(), {}

    def _returned(self, sent: SentModel, replies: list[Reply]) -> dict[str, Trace]:
        """Those that are aggregated are usually those that are learned from."""
        terms = sent, replies, [reply.weight for reply in replies]
        if terms != self._measured[0]:
            self._measured = terms, returned(sent, replies)
        return self._measured[1]


def _are_regular(replies: list[Reply]) -> bool:
    """So that each one's part in an average is known."""
    return not any(r.oddities or r.doubt or r.remarks or r.replacements for r in replies)


def _survives_averaging(sent: SentModel, key: str) -> bool:
    """Rounding would lose a mark in half precision, and leave specks where zeros were."""
    array = sent.arrays[key]
    return array.itemsize > 2 and bool(array.take(sent.marks[key].places).all())


def _builders(replies: list[Reply]) -> list[Reply]:
    """A reply that does not hold the model cannot hold its marks."""
    return [reply for reply in replies if carries(reply, reply.sent.matrices) is not False]
