"""PyTorch's files are pickles. Its restricted loader builds only tensors and plain values."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from flwr_freerider.detection.weights import Weights

SAFE_VERSION = "2.10"  # before it, the restricted loader could be broken out of: CVE-2026-24747
USUAL_KEYS = ("state_dict", "model_state_dict", "model", "model_state", "net", "network", "weights")
# What checkpoints keep beside their weights
IGNORED = (
    "argparse.Namespace",
    "numpy.dtype",
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray.scalar",
)


class Ignored:
    """It is built in place of each of those, so none of their code runs on a stranger's data."""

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
    stand_ins = torch.serialization.safe_globals([(Ignored, name) for name in IGNORED])
    with path.open("rb") as file, stand_ins, warnings.catch_warnings(action="ignore"):
        try:
            saved = torch.load(file, map_location="cpu", weights_only=True)
        except UnpicklingError as error:
            raise ValueError(
                "it is damaged, or holds objects that are not safe to load: save model.state_dict()"
            ) from error
        except Exception as error:
            raise ValueError("it is truncated or damaged, or is not a state_dict") from error
    if not isinstance(saved, Mapping | list | tuple):
        raise ValueError(f"it holds a {type(saved).__name__}, not a state_dict")
    tensors = _state_dict(saved, torch.Tensor)
    check_size(sum(tensor.nbytes for tensor in tensors.values()))  # one number can pose as many
    return {
        key: (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
        for key, value in tensors.items()
    }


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
