"""PyTorch's files are pickles. Its restricted loader builds only tensors and plain values."""

import warnings
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, BinaryIO

from flwr_freerider.auditing.pickles import in_protocol_2
from flwr_freerider.detection.weights import Weights

SAFE_VERSION = "2.10"  # before it, the restricted loader could be broken out of: CVE-2026-24747
USUAL_KEYS = ("state_dict", "model_state_dict", "model", "model_state", "net", "network", "weights")
# What checkpoints keep beside their weights. In PyTorch's old format, these cannot be looked up.
USUALLY_IGNORED = (
    "argparse.Namespace",
    "numpy.dtype",
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray.scalar",
)
REMEDY = "save model.state_dict() alone, with torch.save's defaults"


class Ignored:
    """It is built in place of every other object, so none of their code runs."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def read_torch(path: Path, check_size: Callable[[int], None]) -> Weights:
    try:
        import torch
    except ImportError:
        raise ValueError("it needs PyTorch: install torch, or store .npz or .safetensors") from None
    if torch.torch_version.TorchVersion(torch.__version__) < SAFE_VERSION:
        raise ValueError(
            f"PyTorch {torch.__version__} cannot load it safely (CVE-2026-24747): install torch "
            f"{SAFE_VERSION} or later, or store .npz or .safetensors"
        )
    saved = _load(path)
    under_usual_keys = [saved.get(key) for key in USUAL_KEYS] if isinstance(saved, Mapping) else []
    if isinstance(next((one for one in under_usual_keys if one is not None), saved), Ignored):
        raise ValueError(f"its model is a pickled object, which is not safe to load: {REMEDY}")
    if not isinstance(saved, Mapping | list | tuple):
        raise ValueError(f"it holds a {type(saved).__name__}, not a state_dict")
    tensors = _state_dict(saved, torch.Tensor)
    check_size(sum(tensor.nbytes for tensor in tensors.values()))  # one number can pose as many
    return {
        key: (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
        for key, value in tensors.items()
    }


def _load(path: Path) -> object:
    import torch

    with path.open("rb") as stored, warnings.catch_warnings(action="ignore"):
        try:
            file: BinaryIO = stored
            ignored: Sequence[str] = USUALLY_IGNORED
            if zipfile.is_zipfile(path):
                file = in_protocol_2(stored)
                ignored = torch.serialization.get_unsafe_globals_in_checkpoint(file)
                file.seek(0)
            with torch.serialization.safe_globals([(Ignored, name) for name in ignored]):
                return torch.load(file, map_location="cpu", weights_only=True)
        except UnpicklingError as error:
            # PyTorch's own advice, around the cause, is to load the file unsafely.
            cause = str(error.__context__ or error).strip().partition(". ")[0]
            if "Unsupported operand" in cause:
                cause = f"it has pickle instructions that PyTorch's safe loader lacks: {REMEDY}"
                raise ValueError(cause) from error
            raise ValueError(f"it is not safe to load, says PyTorch ({cause}): {REMEDY}") from error
        except Exception as error:
            raise ValueError("it is truncated or damaged, or is not a state_dict") from error


def _state_dict(saved: Mapping[Any, Any] | Sequence[Any], tensor: type) -> dict[str, Any]:
    """The tensors under a usual key or the only key that has any, unless more lie at the top."""
    if not isinstance(saved, Mapping):
        saved = {f"arr_{position}": value for position, value in enumerate(saved)}
    own = {str(key): value for key, value in saved.items() if isinstance(value, tensor)}
    nested = {
        key: found
        for key, value in saved.items()
        # An optimizer's state has numbers for keys.
        if isinstance(key, str) and isinstance(value, Mapping | list | tuple)
        if _size(found := _state_dict(value, tensor)) > _size(own)
    }
    if usual := [key for key in USUAL_KEYS if key in nested]:
        return nested[usual[0]]
    if len(nested) > 1:
        raise ValueError(
            f"it has weights under {' and '.join(map(repr, nested))}: save the model's alone, or "
            "under 'state_dict'"
        )
    return next(iter(nested.values()), own)


def _size(tensors: Mapping[str, Any]) -> int:
    """Without losses and a random generator's bytes, which are tensors too."""
    return sum(one.numel() for one in tensors.values() if one.is_floating_point() and one.ndim)
