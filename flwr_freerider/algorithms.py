"""The ways in which honest clients train. A new one is a trainer, and a line here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Algorithm:
    """Functions are given by name, so that checking an option does not import PyTorch."""

    train: str
    stacked: str = ""  # the same for many clients at once, with plain SGD on a built-in model
    mapped: str = ""  # and with any model and optimizer
    keeps_model: bool = False  # its jobs get the client's last model as `previous`


_PLAIN = "flwr_freerider.client.plain:train_each"
_STACKED = "flwr_freerider.client.stacked:train_stacked"
_MAPPED = "flwr_freerider.client.mapped:train_mapped"
ALGORITHMS = {
    "sgd": Algorithm(_PLAIN, _STACKED, _MAPPED),
    "moon": Algorithm(_PLAIN, _STACKED, _MAPPED, keeps_model=True),
}
