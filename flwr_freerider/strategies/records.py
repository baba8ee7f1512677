"""Between Flower's records of arrays and plain ones."""

import numpy as np
from flwr.app import Array, ArrayRecord

from flwr_freerider.detection.weights import Weights
from flwr_freerider.screening.codec import (
    NUMPY,
    ForeignBytes,
    MalformedError,
    Returned,
    Tensors,
    decode,
    encode,
    type_name,
)


def tensors_of(record: ArrayRecord) -> Tensors:
    return {
        key: array.data if array.stype == NUMPY else ForeignBytes(array.data)
        for key, array in record.items()
    }


def to_array(array: np.ndarray) -> Array:
    return Array(type_name(array.dtype), array.shape, NUMPY, encode(array))


def from_bytes(data: bytes, like: Array | None = None) -> Array:
    """Bytes that are no NumPy array are declared as `like` is."""
    try:
        array = decode(data)
    except MalformedError:
        return Array(*((like.dtype, like.shape, like.stype) if like else ("", (), "bytes")), data)
    return Array(type_name(array.dtype), array.shape, NUMPY, data)


def to_record(arrays: Returned) -> ArrayRecord:
    record = ArrayRecord()
    for key, array in arrays.items():
        record[key] = from_bytes(array) if isinstance(array, bytes) else to_array(array)
    return record


def to_weights(record: ArrayRecord) -> Weights:
    return {key: decode(array.data) for key, array in record.items()}
