"""Between Flower's records of arrays and plain ones."""

import numpy as np
from flwr.app import Array, ArrayRecord

from flwr_freerider.detection.weights import Weights
from flwr_freerider.screening.codec import NUMPY, ForeignBytes, Tensors, decode, encode, type_name


def tensors_of(record: ArrayRecord) -> Tensors:
    return {
        key: array.data if array.stype == NUMPY else ForeignBytes(array.data)
        for key, array in record.items()
    }


def to_array(array: np.ndarray) -> Array:
    return Array(type_name(array.dtype), array.shape, NUMPY, encode(array))


def to_record(weights: Weights) -> ArrayRecord:
    record = ArrayRecord()
    for key, array in weights.items():
        record[key] = to_array(array)
    return record


def to_weights(record: ArrayRecord) -> Weights:
    return {key: decode(array.data) for key, array in record.items()}
