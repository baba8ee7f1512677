"""Translating between Flower's messages and the screening core's replies."""

import copy
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict

from flwr_freerider.strategies.codec import NUMPY, MalformedError, decode
from flwr_freerider.strategies.deferred import DeferredArray
from flwr_freerider.strategies.reply import UNWEIGHTED, Part, Reply, Tensors, metric_form, quoted


@dataclass(frozen=True)
class Form:
    """What the wrapped strategy expects of a reply."""

    model_key: str | None  # None for evaluation, where no model comes back
    count_key: str | None
    loss_key: str | None
    lists_must_match: bool

    def model_record(self, content: RecordDict) -> str | None:
        names = [name for name, record in content.items() if isinstance(record, ArrayRecord)]
        if self.model_key is None or self.model_key in names:
            return self.model_key
        return names[0] if len(names) == 1 else None

    def tensors(self, content: RecordDict) -> Tensors:
        name = self.model_record(content)
        record = content[name] if name is not None else None
        return tensors_of(record) if isinstance(record, ArrayRecord) else {}

    def read(self, message: Message, node_id: int) -> Reply:
        reply = Reply(message, node_id)
        if message.has_error():
            return reply.refuse(f"it reported an error: {quoted(message.error.reason)}", "missing")
        content = message.content
        model = self.model_record(content)
        if self.model_key is not None and model is None:
            return reply.refuse("it does not hold exactly one model")
        parts, counted_in = set(), None
        metrics: dict[str | None, object] = {}
        for name, record in content.items():
            if isinstance(record, MetricRecord):
                metrics |= dict(record.items())
                counted_in = name if self.count_key in record else counted_in
                parts.add(Part(name, None, "metric record"))
                parts |= {
                    Part(name, key, metric_form(value, with_length=self.lists_must_match))
                    for key, value in record.items()
                }
            elif isinstance(record, ArrayRecord) and self.model_key is not None:
                parts.add(Part(name, None, "model record" if name == model else _layout(record)))
        if self.loss_key is not None:
            loss = metrics.get(self.loss_key)
            if (
                not isinstance(loss, int | float)
                or metric_form(loss) != "finite metric"
                or loss < 0
            ):
                return reply.refuse(f"its {self.loss_key!r} is {quoted(loss)}")
        reply.tensors, reply.parts = self.tensors(content), frozenset(parts)
        reply.names = model, counted_in
        reply.count = UNWEIGHTED if self.count_key is None else metrics.get(self.count_key)
        return reply

    def mended(self, reply: Reply) -> Message:
        """A copy of the message as the wrapped strategy should see it, which it may empty."""
        original = reply.source.content
        model = self.model_record(original)
        surplus = {(part.record, part.key) for part in reply.surplus}
        if surplus:
            reply.remarks.append(f"its extra {min(map(str, reply.surplus))} was left out")
        content = RecordDict()
        for name, record in original.items():
            if (name, None) in surplus:
                continue
            if isinstance(record, MetricRecord):
                record = record.copy()
                for key in [key for key in record if (name, key) in surplus]:
                    del record[key]
                if self.count_key is not None and self.count_key in record:
                    record[self.count_key] = reply.count
                record.update({key: n for key, n in reply.overrides.items() if key in record})
            elif name == model and reply.weights:
                record = _restored(record, reply)
            content[name] = record
        return with_content(reply.source, content)


def tensors_of(record: ArrayRecord) -> Tensors:
    """Arrays in another format than NumPy's are left empty, which makes them unreadable."""
    return {key: array.data if array.stype == NUMPY else b"" for key, array in record.items()}


def with_content(message: Message, content: RecordDict) -> Message:
    twin = copy.copy(message)
    twin.content = content
    return twin


def with_arrays(messages: Iterable[Message], form: Form, swaps: Tensors) -> list[Message]:
    """Copies of the messages with some arrays swapped. Shared content stays shared."""
    contents: dict[int, RecordDict] = {}
    messages = list(messages)
    for message in messages if swaps else ():
        if id(message.content) not in contents:
            name = form.model_record(message.content)
            assert name is not None
            record = message.content.array_records[name].copy()
            for key, data in swaps.items():
                record[key] = Array(record[key].dtype, tuple(record[key].shape), NUMPY, data)
            contents[id(message.content)] = RecordDict({**message.content, name: record})
    return [with_content(m, contents[id(m.content)]) for m in messages] if swaps else messages


def _restored(record: ArrayRecord, reply: Reply) -> ArrayRecord:
    """In the order that was sent, since some strategies match arrays by position."""
    restored = ArrayRecord()
    for key, array in reply.weights.items():
        if key in reply.replacements:
            dtype, make = reply.replacements[key]
            restored[key] = DeferredArray(dtype, array.shape, make)
        else:
            restored[key] = record[key]
    return restored


def _layout(record: ArrayRecord) -> str:
    """Describes an array record other than the model, such as a control variate."""
    try:
        arrays = {key: decode(data) for key, data in tensors_of(record).items()}
    except MalformedError:
        return "unreadable array record"
    if not all(np.isfinite(array).all() for array in arrays.values()):
        return "non-finite array record"
    layout = sorted((key, array.shape) for key, array in arrays.items())
    return f"array record (layout {zlib.crc32(ascii(layout).encode()):x})"
