"""The ways in which honest clients train."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Algorithm:
    """Functions are given by name, so that checking an option does not import PyTorch."""

    train: str
    stacked: str = ""  # the same for many clients at once, with plain SGD on a built-in model
    keeps_model: bool = False  # its jobs get the client's last model as `previous`


_PLAIN = "flwr_freerider.client.plain:train_each"
_STACKED = "flwr_freerider.client.stacked:train_stacked"
ALGORITHMS = {
    "sgd": Algorithm(_PLAIN, _STACKED),
    "moon": Algorithm(_PLAIN, _STACKED, keeps_model=True),
}
