"""Saved state: JSON and arrays in one versioned .npz, written atomically and without pickle."""

import base64
import io
import json
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from flwr_freerider.errors import FreeRiderError

FORMAT_VERSION, OLDEST_VERSION = 4, 1
LARGEST_POOLED = 4096  # bytes. Small arrays share an entry, since one for each client would be slow
State = dict[str, Any]
Migration = Callable[[State, int], State]  # from a state and its version, to this version's


@contextmanager
def replacing(path: Path, *, private: bool = False, durable: bool = True) -> Iterator[IO[bytes]]:
    """Write a file that takes the place of `path` whole, or not at all."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(partial, flags, 0o600 if private else 0o666), "wb") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise FreeRiderError(
            f"cannot write {path}: {error.strerror or error}. What was saved before is intact"
        ) from error
    finally:
        if partial.exists():
            partial.unlink()


def write_state(path: Path, kind: str, state: State, *, durable: bool = True) -> None:
    """Save JSON values with arrays, bytes and sets among them, for the owner's eyes alone."""
    with replacing(path, private=True, durable=durable) as file:
        _pack({"kind": kind, "format_version": FORMAT_VERSION, "state": state}, file)


def read_state(path: Path, kind: str, migrated: Migration | None = None) -> State:
    try:
        with open(path, "rb") as stream:
            manifest = _unpack(stream)
        found, version, state = manifest["kind"], manifest["format_version"], manifest["state"]
    except OSError as error:
        raise FreeRiderError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, KeyError, TypeError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise FreeRiderError(f"{path} is truncated, damaged or not a {kind} file") from error
    _check_version(path, version)
    if found != kind:
        raise FreeRiderError(f"{path} holds a {found}, not a {kind}")
    return migrated(state, version) if migrated else dict(state)


def to_bytes(state: State) -> bytes:
    _pack(state, stream := io.BytesIO())
    return stream.getvalue()


def from_bytes(data: bytes) -> State:
    return _unpack(io.BytesIO(data))


def _pack(manifest: State, file: IO[bytes]) -> None:
    arrays: dict[str, Any] = {}
    pool, names = bytearray(), dict[int, str]()

    def set_aside(value: np.ndarray | np.generic | bytes | set[Any]) -> Any:
        name = f"array{len(arrays)}"
        if isinstance(value, set):
            return sorted(value)
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, bytes):
            name = names.setdefault(id(value), name)  # a model that several parts hold
            arrays[name] = np.frombuffer(value, np.uint8)
            return {"$bytes": name}
        if value.nbytes <= LARGEST_POOLED:
            start = len(pool)
            pool.extend(value.tobytes())
            return {"$pooled": (start, len(pool), value.dtype.str, value.shape)}
        arrays[name] = value
        return {"$array": name}

    arrays["manifest"] = np.frombuffer(json.dumps(manifest, default=set_aside).encode(), np.uint8)
    np.savez(file, allow_pickle=False, pool=np.frombuffer(pool, np.uint8), **arrays)


def _unpack(stream: IO[bytes]) -> State:
    with np.lib.npyio.NpzFile(stream) as file:
        bytes_in = cache(lambda name: file[name].tobytes())
        pool = bytes_in("pool") if "pool" in file else b""

        def put_back(value: State) -> Any:
            if "$pooled" in value:
                start, end, dtype, shape = value["$pooled"]
                return np.frombuffer(bytearray(pool[start:end]), dtype).reshape(shape)
            if "$inline" in value:  # in format versions 1 to 3
                data = bytearray(base64.b64decode(value["$inline"]))
                return np.frombuffer(data, value["dtype"]).reshape(value["shape"])
            if "$bytes" in value:
                return bytes_in(value["$bytes"])
            return file[value["$array"]] if "$array" in value else value

        return dict(json.loads(file["manifest"].tobytes(), object_hook=put_back))


def read_json(path: Path) -> State:
    """One of a run folder's JSON files."""
    try:
        content = json.loads(path.read_bytes())
        version = content["format_version"]
    except OSError as error:
        raise FreeRiderError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise FreeRiderError(f"{path} is damaged, or is not from a run folder") from error
    _check_version(path, version)
    return dict(content)


def _check_version(path: Path, version: object) -> None:
    if version not in range(OLDEST_VERSION, FORMAT_VERSION + 1):
        raise FreeRiderError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}: "
            "upgrade flwr-freerider"
        )
