"""Flower's serialised arrays, read without copying and without trusting their headers."""

import io
import math
import struct
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

import numpy as np
from numpy.lib import format as npy

from flwr_freerider.detection.weights import Weights

NUMPY = "numpy.ndarray"
MAX_HEADER = 1024

Tensors = Mapping[str, bytes]
Returned = Mapping[str, bytes | np.ndarray]  # stacked replies are never serialised


class MalformedError(Exception):
    """A reply cannot be used. The message completes "the reply was rejected because ..."."""


class ForeignBytes(bytes):
    """An array that is declared to be in another format than NumPy's."""


def decode(data: bytes | np.ndarray) -> np.ndarray:
    """A read-only view of a .npy file's numbers, once its header is shown to match its length."""
    if isinstance(data, np.ndarray):
        return data
    if isinstance(data, ForeignBytes) or len(data) < 12 or data[:6] != npy.MAGIC_PREFIX:
        raise MalformedError("is not a NumPy array")
    width, start = ("<H", 10) if data[6] == 1 else ("<I", 12)
    start += struct.unpack_from(width, data, 8)[0]
    if start > MAX_HEADER:
        raise MalformedError("has no valid header")
    shape, fortran, dtype = _layout(bytes(data[:start]), len(data) - start)
    try:
        return np.ndarray(shape, dtype, data, start, order="F" if fortran else "C")
    except (ValueError, TypeError) as error:
        raise MalformedError("has an impossible shape") from error


def encode(array: np.ndarray) -> bytes:
    """The bytes of `np.save`, at a fraction of its cost for small arrays."""
    return _header(array.shape, array.dtype.str) + np.ascontiguousarray(array).data


@lru_cache(maxsize=64)
def type_name(dtype: np.dtype) -> str:
    """NumPy works it out anew each time, which takes longer than decoding an array."""
    return dtype.name


@lru_cache(maxsize=4096)
def _layout(header: bytes, size: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    shape, fortran, dtype = _parse_header(header)
    if dtype.kind not in "buif" or dtype.itemsize > 8:
        raise MalformedError("is not of a real number type")
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != size:
        raise MalformedError(f"has {size} bytes, which its header contradicts")
    return shape, fortran, dtype


def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    stream = io.BytesIO(header)
    readers = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
    try:
        return readers[npy.read_magic(stream)](stream)
    except Exception as error:  # NumPy lets the errors of Python's parser through
        raise MalformedError("has no valid header") from error


@lru_cache(maxsize=4096)
def _header(shape: tuple[int, ...], dtype: str) -> bytes:
    stream = io.BytesIO()
    npy.write_array_header_1_0(stream, {"descr": dtype, "fortran_order": False, "shape": shape})
    return stream.getvalue()


def readable(tensors: Returned) -> Weights:
    """Those of the tensors that are arrays of numbers."""
    arrays = {}
    for key, data in tensors.items():
        with suppress(MalformedError):
            arrays[key] = decode(data)
    return arrays


def serialised(tensors: Returned) -> dict[str, bytes]:
    return {
        key: encode(one) if isinstance(one, np.ndarray) else one for key, one in tensors.items()
    }


def blanked(data: bytes) -> bytes:
    """An array of zeros in its form, or no bytes if it is no array."""
    try:
        return encode(np.zeros_like(decode(data)))
    except MalformedError:
        return b""
