"""Finding the rounds in a folder: a subfolder for each, with the model sent and the replies."""

import json
import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import PositiveInt, TypeAdapter, ValidationError

from flwr_freerider.auditing.files import SUFFIXES
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.text import counted, natural

GLOBAL = ("global", "global_model", "global-model")
EXAMPLES, UNSAMPLED = "examples.json", "unsampled.json"
LAYOUT = "each round needs a folder with global.npz and a file for each client, such as a.npz"
SHARD = re.compile(r"(.+)-(\d+)-of-(\d+)")
# As `save_pretrained` names the weights, which lie beside an optimizer's state and the like
PRETRAINED = ("model", "pytorch_model", "adapter_model", "diffusion_pytorch_model")

Shards = list[Path]  # the files of one model: mostly one


@dataclass(frozen=True)
class StoredRound:
    number: int
    model: Shards
    replies: dict[str, Shards]  # by the client's name


class Archive:
    """It lists every round at once, so that a fault in the layout shows before any is judged.

    Attributes:
        examples: Each client's count of examples, if the folder gives them.
        unsampled: By round, the clients that were there but not asked, if the folder gives them.
        notes: What the user should know of how the folder was read.
    """

    def __init__(self, folder: Path) -> None:
        self.notes: list[str] = []
        listings = {path: _listing(path) for path in _listing(folder) if path.is_dir()}
        folders = [path for path, files in listings.items() if any(map(_is_model, files))]
        if not folders:
            raise FreeRiderError(f"{folder} holds no rounds: {LAYOUT} ({', '.join(SUFFIXES)})")
        self.rounds = [
            _round(number, path, listings[path])
            for number, path in zip(self._numbers(folders), folders, strict=True)
        ]
        beside = [f for files in listings.values() for f in files if not _is_model(f)]
        if others := [path for path in beside if not path.name.endswith(".index.json")]:
            self.notes.append(
                f"The audit passed over {counted(len(others), 'file')} in no format that it reads, "
                f"such as {others[0].relative_to(folder).as_posix()}."
            )
        clients = {name for stored in self.rounds for name in stored.replies}
        self.examples = _examples(folder / EXAMPLES, clients)
        form = "each round's number a list of names"
        self.unsampled = _json(folder / UNSAMPLED, dict[int, list[str]], form)

    def _numbers(self, folders: list[Path]) -> list[int]:
        """Those in the folders' names, if they can serve."""
        found = [re.findall("[0-9]+", folder.name) for folder in folders]
        numbers = [int(digits[0]) for digits in found if len(digits) == 1]
        if len(numbers) == len(folders) and numbers == sorted(set(numbers) - {0}):
            return numbers
        self.notes.append(f"Rounds are counted from 1, which is the folder {folders[0].name}.")
        return list(range(1, len(folders) + 1))


def _listing(folder: Path) -> list[Path]:
    try:
        paths = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))]
    except OSError as error:
        raise FreeRiderError(f"cannot read {folder}: {error.strerror}") from error
    return sorted(paths, key=lambda path: (natural(path.name), path.name))


def _holds_weights(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def _is_model(path: Path) -> bool:
    return any(map(_holds_weights, _listing(path) if path.is_dir() else [path]))


def _round(number: int, folder: Path, paths: list[Path]) -> StoredRound:
    models = [(name, shards) for (name, _), shards in _by_model(paths).items()]
    models += [(path.name, _in_folder(path)) for path in paths if path.is_dir() and _is_model(path)]
    named: dict[str, Shards] = {}
    for name, shards in sorted(models, key=lambda model: natural(model[0])):
        name = GLOBAL[0] if name.lower() in GLOBAL else name
        if named.setdefault(name, shards) != shards:
            raise FreeRiderError(f"{named[name][0]} and {shards[0]} are both for {name}: keep one")
    if GLOBAL[0] not in named:
        raise FreeRiderError(f"{folder} has no global model: {LAYOUT}")
    return StoredRound(number, named.pop(GLOBAL[0]), named)


def _by_model(paths: list[Path]) -> dict[tuple[str, str], Shards]:
    """By name and suffix."""
    models: dict[tuple[str, str], Shards] = {}
    for path in filter(_holds_weights, paths):
        shard = SHARD.fullmatch(path.stem)
        models.setdefault((shard[1] if shard else path.stem, path.suffix), []).append(path)
    for (name, _), files in models.items():
        shards = [shard for path in files if (shard := SHARD.fullmatch(path.stem))]
        if shards and {int(shard[3]) for shard in shards} != {len(files)}:
            raise FreeRiderError(
                f"{files[0]} is a shard of {name}, which has {counted(len(files), 'file')} here "
                f"and needs {int(shards[0][3])}"
            )
    return models


def _in_folder(folder: Path) -> Shards:
    models = _by_model(_listing(folder))
    usual = [key for key in product(PRETRAINED, SUFFIXES) if key in models]
    if not usual and len(models) > 1:
        raise FreeRiderError(
            f"{folder} holds several files of weights: keep one, or name the right one `model`"
        )
    return models[usual[0] if usual else min(models)]


def _json(path: Path, kind: Any, form: str) -> Any:
    """An optional file's table."""
    if not path.exists():
        return {}
    try:
        return TypeAdapter(kind).validate_python(json.loads(path.read_bytes()))
    except OSError as error:
        raise FreeRiderError(f"cannot read {path}: {error.strerror}") from error
    except ValidationError as error:
        where = "".join(f", and {name!r} has none" for name in error.errors()[0]["loc"][:1])
        raise FreeRiderError(f"{path} must give {form}{where}") from error
    except (ValueError, RecursionError) as error:
        raise FreeRiderError(f"{path} is not JSON: {error}") from error


def _examples(path: Path, clients: set[str]) -> dict[str, int]:
    counts: dict[str, int] = _json(path, dict[str, PositiveInt], "each name a whole number above 0")
    if path.exists() and (missing := clients - counts.keys()):
        raise FreeRiderError(f"{path} has no count for {min(missing)!r}")
    return counts
