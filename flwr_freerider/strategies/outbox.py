"""The models that go out: marking them, and remembering who was sent which."""

import zlib
from collections.abc import Mapping

from flwr_freerider.detection.history import History
from flwr_freerider.detection.weights import Weights, weight_matrices
from flwr_freerider.strategies.codec import MalformedError, decode, encode
from flwr_freerider.strategies.reply import Tensors

NO_WEIGHTS = (
    "Nobody was judged: detection needs a model of floating-point weights of one shape for all "
    "clients, which tree models and other serialised objects are not."
)


class Outbox:
    def __init__(self, history: History) -> None:
        self._history = history
        self.sent: dict[int, Weights] = {}  # empty when the model cannot be read as weights
        self.unmarked: Weights = {}
        self.marks: Weights = {}
        self.counters: set[str] = set()  # arrays that have been seen to hold integers
        self._latest: tuple[Tensors, dict[str, bytes]] = ({}, {})

    def for_training(self, models: Mapping[int, Tensors]) -> dict[str, bytes]:
        """Note each node's model, and return the arrays to swap into all their messages."""
        self.sent, self.unmarked, self.marks = {}, {}, {}
        distinct = _distinct(models)
        readable = [_read(tensors) for tensors in distinct]
        shapes = [{key: array.shape for key, array in model.items()} for model in readable]
        if not readable or not all(readable) or any(shape != shapes[0] for shape in shapes):
            return {}
        self.unmarked = readable[0]
        self.counters |= {key for key, array in readable[0].items() if array.dtype.kind != "f"}
        if len(distinct) > 1:
            self._history.forget_steps()
            self.sent = {node: _read(tensors) for node, tensors in models.items()}
            return {}
        swaps = self._mark(distinct[0], readable[0])
        self.marks = self._history.versions[-1].marks
        self.sent = dict.fromkeys(models, readable[0] | _read(swaps))
        return swaps

    def for_evaluation(self, models: Mapping[int, Tensors]) -> dict[str, bytes]:
        """The same marks as for training: a clean copy would reveal them."""
        distinct = _distinct(models)
        if len(distinct) == 1 and self._history.marking and (model := _read(distinct[0])):
            return self._mark(distinct[0], model)
        return {}

    def _mark(self, tensors: Tensors, model: Weights) -> dict[str, bytes]:
        if tensors != self._latest[0]:
            digest = " ".join(f"{zlib.crc32(data):x}" for data in tensors.values())
            marked = self._history.publish(model, digest)
            self._latest = tensors, {key: encode(marked.pop(key)) for key in list(marked)}
        return self._latest[1]


def _distinct(models: Mapping[int, Tensors]) -> list[Tensors]:
    """One model if all are the same, and otherwise all of them."""
    every = list(models.values())
    return every[:1] if all(tensors == every[0] for tensors in every) else every


def _read(tensors: Tensors) -> Weights:
    try:
        model = {key: decode(data) for key, data in tensors.items()}
    except MalformedError:
        return {}
    return model if weight_matrices(model) else {}
