"""Ways to spoil a reply, as changes to its records on either API."""

import io

import numpy as np
from flwr.app import Array, ArrayRecord, MetricRecord
from numpy.lib import format as npy


def arrays(content):
    return next(iter(content.array_records.values()))


def first(content):
    return next(iter(arrays(content)))


def counted(content):
    """The record that holds the count, and its key."""
    return next(
        (record, key)
        for record in content.metric_records.values()
        for key in record
        if key in ("num-examples", "num_examples")
    )


def metrics(content):
    return next(record for name, record in content.items() if name.endswith("metrics"))


def values(change):
    def fault(content):
        old = arrays(content)[first(content)].numpy()
        arrays(content)[first(content)] = Array(np.asarray(change(old)))

    return fault


def raw(change):
    def fault(content):
        array = arrays(content)[first(content)]
        array.data = change(array.data)

    return fault


def count(value):
    def fault(content):
        record, key = counted(content)
        record[key] = value

    return fault


def with_one(value):
    def change(array):
        array.flat[7] = value
        return array

    return values(change)


def header(descr, shape):
    stream = io.BytesIO()
    npy.write_array_header_1_0(stream, {"descr": descr, "fortran_order": False, "shape": shape})
    return stream.getvalue()


def metric(value):
    def fault(content):
        record = metrics(content)
        key = next(key for key in record if key != "num-examples")
        del record[key]
        if value is not None:
            record[key] = value

    return fault


# Each fault comes with words from the reason that the guard must record.
IN_ARRAYS = {
    "nan": (with_one(np.nan), "NaN or infinity"),
    "infinity": (with_one(-np.inf), "NaN or infinity"),
    "overflow": (with_one(3e38), "overflow"),
    "overflow-in-double": (values(lambda a: a.astype(float) * 1e300), "overflow"),
    "huge": (with_one(1e9), "far too large"),
    "wrong-shape": (values(lambda a: a.T), "has shape (64, 10)"),
    "broadcastable": (values(lambda a: a[:1]), "has shape (1, 64)"),
    "scalar": (values(lambda a: a[0, 0]), "has shape ()"),
    "integers": (values(lambda a: a.astype(np.int8)), "has type int8"),
    "complex": (values(lambda a: a.astype(complex)), "real number type"),
    "text": (values(lambda a: a.astype(str)), "real number type"),
    "pickle": (raw(lambda _: header("|O", (10, 64)) + bytes(5120)), "real number type"),
    "truncated": (raw(lambda data: data[:-5]), "header contradicts"),
    "empty": (raw(lambda _: b""), "not a NumPy array"),
    "terabytes": (raw(lambda _: header("<f4", (10**6, 10**6)) + bytes(64)), "header contradicts"),
    "missing-layer": (lambda c: arrays(c).pop(list(arrays(c))[-1]), "lacks the array"),
    "extra-layer": (lambda c: arrays(c).update(spare=Array(np.ones(2))), "unknown array"),
}
IN_NUMBERS = {
    "negative-count": (count(-5), "count of examples is -5"),
    "zero-count": (count(0), "count of examples is zero"),
    "nan-count": (count(float("nan")), "count of examples is nan"),
    "infinite-count": (count(float("inf")), "count of examples is inf"),
    "list-count": (count([1, 2]), "count of examples is [1, 2]"),
    "missing-metric": (metric(None), "lacks the finite metric"),
    "nan-metric": (metric(float("nan")), "lacks the finite metric"),
}
# Flower's legacy server takes the records apart itself, before any strategy sees the reply.
IN_RECORDS = {
    "missing-count": (lambda c: metrics(c).pop("num-examples"), "no count"),
    "list-metric": (metric([1.0, 2.0]), "lacks the finite metric"),
    "missing-metrics": (lambda c: c.pop("metrics"), "no count"),
    "renamed-metrics": (lambda c: c.update(other=c.pop("metrics")), "not named"),
}
IN_MODEL_RECORD = {
    "missing-model": (lambda c: c.pop("arrays"), "exactly one model"),
    "renamed-model": (lambda c: c.update(other=c.pop("arrays")), "not named"),
    "other-format": (lambda c: setattr(arrays(c)["bias"], "stype", "torch"), "not a NumPy array"),
}
HARMLESS = {
    "double": (values(lambda a: a.astype(float)), "converted to float32"),
    "big-endian": (values(lambda a: a.astype(">f4")), "converted to float32"),
    "extra-metric": (lambda c: metrics(c).update(spare=1.0), "'spare' was left out"),
}
HARMLESS_RECORDS = {
    "extra-arrays": (lambda c: c.update(spare=ArrayRecord([np.ones(2)])), "'spare' was left out"),
    "extra-metrics": (lambda c: c.update(spare=MetricRecord({"a": 1})), "was left out"),
}


def spoiling(fault, phase="train"):
    def mod(message, context, call_next):
        reply = call_next(message, context)
        if message.metadata.message_type == phase:
            fault(reply.content)
        return reply

    return mod
