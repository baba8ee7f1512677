"""Reading a stored model's weights, from one file or from its shards."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import safetensors

from flwr_freerider.auditing.limits import Allowance
from flwr_freerider.auditing.torch_files import read_torch
from flwr_freerider.detection.weights import Weights
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.text import natural

SUFFIXES = (".npz", ".safetensors", ".pt", ".pth", ".bin", ".ckpt")
KINDS = {"F": "f", "I": "i", "U": "u"}  # safetensors' letters, and NumPy's


def read_weights(*shards: Path, allowance: Allowance | None = None) -> Weights:
    with _blaming(shards[0]):
        stored = sum(path.stat().st_size for path in shards)
        check_size = partial((allowance or Allowance()).check, stored=stored)
    unpacked = 0
    for path in shards:
        with _blaming(path):
            check_size(unpacked := unpacked + _unpacked_size(path))
    weights: Weights = {}
    for path in shards:
        with _blaming(path):
            weights |= _read(path, check_size)
    # That format keeps no order, so layers are taken in that of their names.
    order = sorted(weights, key=natural) if path.suffix.lower() == ".safetensors" else weights
    return {key: weights[key] for key in order}


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FreeRiderError(f"cannot read {path}: {error.strerror or error}") from error
    except (zipfile.BadZipFile, EOFError, safetensors.SafetensorError) as error:
        raise FreeRiderError(f"cannot read {path}: it is truncated or damaged ({error})") from error
    except Exception as error:  # each library has its own for a damaged file
        cause = str(error).partition("\n")[0] or "it is truncated or damaged"
        raise FreeRiderError(f"cannot read {path}: {cause}") from error


def _unpacked_size(path: Path) -> int:
    with path.open("rb") as file:
        if file.read(4) != b"PK\3\4" and path.suffix.lower() != ".npz":
            return path.stat().st_size
        return sum(member.file_size for member in zipfile.ZipFile(file).infolist())


def _read(path: Path, check_size: Callable[[int], None]) -> Weights:
    reader = {".npz": _npz, ".safetensors": _safetensors}.get(path.suffix.lower())
    if weights := reader(path) if reader else read_torch(path, check_size):
        return weights
    raise ValueError("it holds no arrays")


def _npz(path: Path) -> Weights:
    """A single date or text is a remark on the weights, and is left out."""
    weights = {}
    with open(path, "rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
        for key, array in file.items():
            if not isinstance(array, np.ndarray):
                raise ValueError("it is an archive of something other than NumPy arrays")
            if array.dtype == "V2":  # as NumPy saves the bfloat16 of JAX and ml_dtypes
                weights[key] = _from_bfloat16(array)
            elif array.dtype.kind in "buifc":
                weights[key] = array
            elif array.size > 1:
                raise ValueError(f"its array {key!r} holds {array.dtype}, not numbers")
    return weights


def _safetensors(path: Path) -> Weights:
    tensors = safetensors.deserialize(path.read_bytes())  # type: ignore[no-untyped-call]
    return {key: _numbers(one["dtype"], one["data"]).reshape(one["shape"]) for key, one in tensors}


def _numbers(dtype: str, data: bytes) -> np.ndarray:
    """The library's own reader for NumPy refuses bfloat16."""
    if dtype == "BF16":
        return _from_bfloat16(np.frombuffer(data, "<u2"))
    if dtype == "BOOL":
        return np.frombuffer(data, bool)
    if dtype[0] not in KINDS or not dtype[1:].isdecimal():
        raise ValueError(f"its type {dtype} is not supported")
    return np.frombuffer(data, f"<{KINDS[dtype[0]]}{int(dtype[1:]) // 8}")


def _from_bfloat16(data: np.ndarray) -> np.ndarray:
    """NumPy has no such type. It is the upper half of a float32."""
    return np.asarray(data.view("<u2").astype(np.uint32) << 16).view(np.float32)
